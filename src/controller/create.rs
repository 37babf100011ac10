//! Making a pod: its name, its UID, and whether it may start now.

use std::sync::Arc;

use super::admission::{Refusal, Verdict};
use super::orphans::Claimed;
use super::queue::{Owner, Wait};
use super::{Action, Controller, Entry, NewPod, PodInfo, Request, template};
use crate::pod::{Grace, Now, Progress, Stage};
use crate::problem::Problem;
use crate::spec::{Kind, ObjectKey, Pod, PodKey};
use crate::store::{Origin, Slot, Store, Stored, derive_uid, format1};

/// An owner's pods all ask for the same, so beyond this many its refused ones are not even made.
const MAX_REFUSED: usize = 16;

impl Controller {
    /// Each slot comes with the name of its refused pod, if it has one. Those come first.
    pub(super) fn create_local<'a>(
        &mut self,
        store: &Store,
        stored: &Stored,
        slots: impl Iterator<Item = (Slot, Option<&'a PodKey>)>,
        now: Now,
    ) -> Vec<Problem> {
        let Some((key, object)) = stored.key.known().zip(stored.object()) else { return Vec::new() };
        let (owner, mut refused, mut problems) = (Owner::Local(key.clone()), 0, Vec::new());
        for (slot, refused_name) in slots {
            if self.is_shutting_down {
                self.queue.wait(&owner, Wait::Shutdown);
                break;
            }
            let name = match refused_name.cloned().map_or_else(|| self.choose_name(store, key, slot), Ok) {
                Ok(name) => name,
                Err(clash) => {
                    problems.push(clash);
                    continue;
                }
            };
            let Some(pod) = template::pod(object, slot, &name.name).map(Arc::new) else { break };
            let (source, revision) = (stored.source.clone(), stored.revision.clone());
            let origin = Origin { source, owner: key.clone(), slot: Some(slot), revision };
            let Some((uid, entry)) = self.admit_local(store, &owner, &name, &pod, &origin) else {
                // Whatever else holds one pod back holds back the rest too.
                if self.orphans.has_named(&name) { continue } else { break }
            };
            match (&entry, refused_name) {
                (Entry::Refused(_), Some(_)) => {
                    refused += 1;
                    continue;
                }
                (Entry::Refused(refusal), None) if refused >= MAX_REFUSED => {
                    let message = format!("further pods of {key} are not listed, and start when there is room");
                    problems.push(Problem::new("pod_refused", message, refusal.reason));
                    break;
                }
                (Entry::Refused(_), None) => refused += 1,
                // It comes back as a new pod.
                (_, Some(_)) => self.delete_pod(&name, Grace::FromSpec),
                (_, None) => {}
            }
            self.create(&name, NewPod { uid, pod, origin, entry }, now);
        }
        problems
    }

    /// A pod that has its name keeps it. A Pod object has no second name, so it has first call on a free one.
    fn choose_name(&mut self, store: &Store, owner: &ObjectKey, slot: Slot) -> Result<PodKey, Problem> {
        let suffix = self.name_suffix();
        let names = template::names(owner, slot, &suffix);
        let is_reserved = |name: &PodKey| {
            let bare = name.name.strip_suffix(&suffix).unwrap_or(&name.name);
            owner.kind != Kind::Pod && store.get(&ObjectKey::new(Kind::Pod, &name.namespace, bare)).is_some()
        };
        let mut free = names.iter().filter(|name| self.pods.get(name).is_none() && !is_reserved(name));
        // It may be running under its second name, with its record lost.
        let orphaned = free.clone().skip(1).find(|name| self.orphans.has_named(name));
        if let Some(name) = orphaned.or(free.next()) {
            return Ok(name.clone());
        }
        let waiter = Owner::Local(owner.clone());
        names.iter().for_each(|name| self.queue.wait(&waiter, Wait::Name(name.clone())));
        self.queue.wait(&waiter, Wait::Sources);
        let holder = self.pods.get(&names[0]).map_or("a Pod".to_owned(), |pod| pod.info.origin.to_string());
        let cause = format!("{holder} has a pod of that name already; rename one of them");
        Err(Problem::new("manifest_clash", format!("pod {} of {owner} is not started", names[0]), cause))
    }

    /// The same revision gets the same UID, so that a pod can be found in the runtime even if its record is lost.
    fn admit_local(
        &mut self,
        store: &Store,
        owner: &Owner,
        name: &PodKey,
        pod: &Pod,
        origin: &Origin,
    ) -> Option<(String, Entry)> {
        let id = &self.settings.owner_id;
        let earlier = || format1::pod_uid(id, pod);
        let mut uids =
            vec![origin.revision.as_ref().map_or_else(earlier, |it| derive_uid(&(id, name, origin.owner.kind, it)))];
        uids.extend(self.orphans.has_named(name).then(earlier));
        if self.claims.are_used_by(pod) {
            self.queue.wait(owner, Wait::DeletedClaims);
            return None;
        }
        self.admit(store, owner, name, pod, uids)
    }

    /// `uids` are those that this pod may have had before, the one for a new pod first. `None` if it has to wait.
    pub(super) fn admit(
        &mut self,
        store: &Store,
        owner: &Owner,
        name: &PodKey,
        pod: &Pod,
        mut uids: Vec<String>,
    ) -> Option<(String, Entry)> {
        let (orphan, verdict) = match self.claim_orphan(name, &uids) {
            Claimed::Wait => {
                self.queue.wait(owner, Wait::Orphans);
                return None;
            }
            // It has its room already.
            Claimed::Same { uid, is_up: true } => (Some(uid), Verdict::Admit),
            Claimed::Same { uid, .. } => (Some(uid), self.admission.judge(pod)),
            Claimed::Nothing if self.is_shutting_down => {
                (None, Verdict::Refuse(Refusal { reason: "NodeShutdown", message: "the node is shutting down".into() }))
            }
            Claimed::Nothing => (None, self.admission.judge(pod)),
        };
        let wait = match (verdict, orphan) {
            (Verdict::Admit, None) => return Some((uids.swap_remove(0), Entry::Admitted)),
            (Verdict::Admit, Some(uid)) => {
                self.orphans.adopt(&uid);
                return Some((uid, Entry::Salvaged));
            }
            (Verdict::Refuse(refusal), None) => {
                // A cluster's pod has failed for good, and its controller makes another.
                if let Owner::Local(_) = owner {
                    self.admission.wait_for_room(owner, owner.rank(store), pod);
                }
                return Some((uids.swap_remove(0), Entry::Refused(refusal)));
            }
            // The next listing shows that it runs, or has it removed.
            (Verdict::Refuse(_), Some(_)) => Wait::Orphans,
            (Verdict::AwaitLeavingPods, _) => Wait::LeavingPods,
            (Verdict::AskOtherOwners, _) => {
                if !self.queue.is_awaited(&Wait::OtherOwners) {
                    self.actions.push(Action::Request(Request::ReadOthers));
                }
                Wait::OtherOwners
            }
        };
        self.queue.wait(owner, wait);
        None
    }

    /// The pod holds its name and its room from this instant.
    pub(super) fn create(&mut self, name: &PodKey, new: NewPod, now: Now) {
        let is_refused = matches!(new.entry, Entry::Refused(_));
        let info = PodInfo {
            uid: new.uid.clone(),
            pod: new.pod.clone(),
            origin: new.origin.clone(),
            is_refused,
            is_deleted: false,
            stage: if is_refused { Stage::Released } else { Stage::Active },
            progress: Progress { accepted: now.boot, ..Progress::default() },
        };
        self.pod_changed(name, Some(info), now);
        self.pods.get_mut(name).into_iter().for_each(|pod| pod.is_current = Some(true));
        self.actions.push(Action::Create(new));
    }

    /// The agent and every `run` share the machine's ports.
    pub fn others_read(&mut self, pods: &[Arc<Pod>]) {
        self.admission.set_others(pods);
        self.queue.wake(&Wait::OtherOwners);
    }
}
