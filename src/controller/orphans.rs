//! Pods without a usable record. One that is still asked for is adopted, and none is started twice. The rest are
//! removed, once it is certain that nothing asks for them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::queue::Wait;
use super::{Action, Controller, Request};
use crate::disk::Unreadable;
use crate::pod::Id;
use crate::problem::Problem;
use crate::spec::PodKey;
use crate::store::{Source, Store};

/// This owner's pods in the runtime, by UID.
pub type Inventory = BTreeMap<String, PodResources>;

/// Ids, each with whether it is up.
#[derive(Debug, Clone)]
pub struct PodResources {
    pub key: PodKey,
    pub sandboxes: Vec<(Id, bool)>,
    pub containers: Vec<(Id, bool)>,
}

impl PodResources {
    pub fn none(key: PodKey) -> Self {
        Self { key, sandboxes: Vec::new(), containers: Vec::new() }
    }

    pub(super) fn is_up(&self) -> bool {
        self.sandboxes.iter().chain(&self.containers).any(|(_, is_up)| *is_up)
    }
}

#[derive(Debug, Clone)]
pub struct Orphan {
    pub uid: String,
    /// As of the last listing. Without one, the name may be cut short.
    pub resources: PodResources,
    /// Its folder, and why its record cannot be read. `None` if it has no record.
    pub record: Option<(PathBuf, Unreadable)>,
    state: State,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Kept,
    /// The user has deleted it, or another pod needs its name.
    ToRemove,
    /// A request about it is under way.
    Busy,
}

impl Orphan {
    pub fn new(uid: String, key: PodKey, record: Option<(PathBuf, Unreadable)>) -> Self {
        Self { uid, resources: PodResources::none(key), record, state: State::Kept }
    }

    pub fn is_named(&self, key: &PodKey) -> bool {
        self.resources.key.folder_name("") == key.folder_name("")
    }

    fn is_newer(&self) -> bool {
        matches!(self.record, Some((_, Unreadable::Newer(_))))
    }

    fn problem(&self) -> Action {
        let problem = self.record.iter().map(|(folder, why)| {
            let fix = match why {
                Unreadable::Newer(_) => "run that newer podward again",
                Unreadable::Damaged(_) => "restore its manifest as it was, or stop it with `podward delete`",
            };
            Problem::new("record_unreadable", format!("the pod of {} is left as it is; {fix}", folder.display()), why)
        });
        Action::Problems(format!("orphan {}", self.uid), problem.collect())
    }
}

#[derive(Default)]
pub struct Orphans {
    by_uid: BTreeMap<String, Orphan>,
    listing: Listing,
    /// What went while the runtime was being listed may be in that listing, and is not left over.
    gone_meanwhile: BTreeSet<String>,
    /// The runtime was listed before the folder was read, so the folder's pods have yet to claim theirs.
    is_folder_late: bool,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Listing {
    /// No pod is made until it is known whether it runs already, or that this cannot be known now.
    #[default]
    Awaited,
    /// Orphans have yet to be removed by it.
    Fresh,
    Stale,
}

pub enum Claimed {
    Nothing,
    /// It is this pod, and has no record in the way.
    Same {
        uid: String,
        is_up: bool,
    },
    Wait,
}

impl Orphans {
    pub fn has_named(&self, key: &PodKey) -> bool {
        self.by_uid.values().any(|orphan| orphan.is_named(key))
    }

    pub fn adopt(&mut self, uid: &str) {
        self.by_uid.remove(uid);
    }

    pub fn pod_gone(&mut self, uid: &str) {
        self.gone_meanwhile.insert(uid.to_owned());
    }

    pub fn is_due(&self) -> bool {
        self.listing == Listing::Fresh
    }
}

impl Controller {
    /// For a folder that was found without a usable record.
    pub fn add_orphan(&mut self, orphan: Orphan) {
        self.actions.push(orphan.problem());
        self.orphans.by_uid.insert(orphan.uid.clone(), orphan);
    }

    pub fn listing_began(&mut self) {
        self.orphans.gone_meanwhile.clear();
    }

    /// `None` if the runtime cannot be listed.
    pub fn listed(&mut self, inventory: Option<Inventory>) {
        if inventory.is_none() && self.kubelet.is_awaited() {
            return;
        }
        // A workload's later pods are asked for only once its first have been adopted.
        let is_too_early = self.orphans.listing == Listing::Awaited && self.queue.is_awaited(&Wait::Orphans);
        self.orphans.listing = if inventory.is_none() || is_too_early { Listing::Stale } else { Listing::Fresh };
        self.queue.wake(&Wait::Orphans);
        self.admission.look_again();
        let Some(inventory) = inventory else { return };
        for orphan in self.orphans.by_uid.values_mut() {
            orphan.resources = PodResources::none(orphan.resources.key.clone());
        }
        for (uid, resources) in inventory {
            let is_under =
                |name: &PodKey| self.pods.get(name).is_some_and(|it| it.info.uid == uid && !it.info.is_refused);
            let is_in_use = is_under(&resources.key) || is_under(&resources.key.as_predecessor(&uid));
            if !is_in_use && !self.orphans.gone_meanwhile.contains(&uid) {
                let new = || Orphan::new(uid.clone(), resources.key.clone(), None);
                self.orphans.by_uid.entry(uid.clone()).or_insert_with(new).resources = resources.clone();
            }
        }
    }

    /// For a pod that is about to be made, and that may have had one of these UIDs.
    pub(super) fn claim_orphan(&mut self, name: &PodKey, uids: &[String]) -> Claimed {
        if self.orphans.listing == Listing::Awaited {
            return Claimed::Wait;
        }
        let named = self.orphans.by_uid.values_mut().filter(|orphan| orphan.is_named(name));
        let Some(orphan) = named.max_by_key(|orphan| uids.contains(&orphan.uid)) else { return Claimed::Nothing };
        match (orphan.state, uids.contains(&orphan.uid), &orphan.record) {
            // The manifest is the one that it was started from, so the runtime can tell the rest.
            (State::Kept, true, None) => {
                return Claimed::Same { uid: orphan.uid.clone(), is_up: orphan.resources.is_up() };
            }
            (State::Kept, true, Some((_, Unreadable::Damaged(_)))) => {
                orphan.state = State::Busy;
                self.actions.push(Action::Request(Request::SetAside(orphan.clone())));
            }
            (State::Kept, false, None) => orphan.state = State::ToRemove,
            _ => {}
        }
        Claimed::Wait
    }

    pub fn record_set_aside(&mut self, uid: &str, has_succeeded: bool) {
        let Some(orphan) = self.orphans.by_uid.get_mut(uid) else { return };
        orphan.state = State::Kept;
        // After a failure, the next listing brings another try.
        if has_succeeded {
            orphan.record = None;
            self.actions.push(orphan.problem());
            self.queue.wake(&Wait::Orphans);
        }
    }

    pub(super) fn remove_orphans(&mut self, store: &Store) {
        self.orphans.is_folder_late |= self.orphans.listing != Listing::Awaited && !store.has_read_folder();
        if !self.orphans.is_due() {
            return;
        }
        self.orphans.listing = Listing::Stale;
        let is_too_early = std::mem::replace(&mut self.orphans.is_folder_late, !store.has_read_folder());
        let is_certain =
            store.is_whole() && (self.settings.node_name.is_none() || store.is_certain_of(&Source::Cluster));
        // One that a kubelet has run since shares its cgroup and its logs with that copy, and goes with it.
        for orphan in self.orphans.by_uid.values_mut().filter(|it| !it.is_newer() && !self.kubelet.has(&it.uid)) {
            // With nothing running, a damaged record protects nothing.
            let is_spared = is_too_early || (orphan.resources.is_up() && (orphan.record.is_some() || !is_certain));
            if orphan.state == State::ToRemove || (orphan.state == State::Kept && !is_spared) {
                orphan.state = State::Busy;
                self.actions.push(Action::Request(Request::Remove(orphan.clone())));
            }
        }
    }

    pub fn orphan_removed(&mut self, uid: &str, has_succeeded: bool) {
        if !has_succeeded {
            return self.orphans.by_uid.get_mut(uid).into_iter().for_each(|orphan| orphan.state = State::ToRemove);
        }
        self.actions.extend(self.orphans.by_uid.remove(uid).map(|gone| Orphan { record: None, ..gone }.problem()));
        self.orphans.pod_gone(uid);
        self.queue.wake(&Wait::Orphans);
    }

    pub fn has_orphan_named(&self, key: &PodKey) -> bool {
        self.orphans.has_named(key)
    }

    pub(super) fn has_damaged_record(&self, key: &PodKey) -> bool {
        self.orphans.by_uid.values().any(|it| it.is_named(key) && it.record.is_some() && !it.is_newer())
    }

    /// Has the next listing remove the orphans that `is_meant` picks. Returns whether there are any.
    pub fn mark_orphans(&mut self, is_meant: impl Fn(&Orphan) -> bool) -> bool {
        self.orphans.by_uid.values_mut().filter(|orphan| is_meant(orphan)).fold(false, |_, orphan| {
            if orphan.state == State::Kept && !orphan.is_newer() {
                orphan.state = State::ToRemove;
            }
            true
        })
    }

    pub fn is_removing_orphans(&self) -> bool {
        self.orphans.is_due() || self.orphans.by_uid.values().any(|orphan| orphan.state == State::Busy)
    }
}
