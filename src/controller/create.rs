//! Making a pod: its name, its UID, and whether it may start now.

use std::cell::LazyCell;
use std::sync::Arc;

use super::admission::{Refusal, Verdict};
use super::kubelet::Inherited;
use super::orphans::Claimed;
use super::queue::{Owner, Wait};
use super::{Action, Controller, Entry, NewPod, PodInfo, Request, replicas, template};
use crate::pod::{Grace, Now, Progress, Stage};
use crate::problem::Problem;
use crate::spec::{Object, Pod, PodKey};
use crate::store::{Origin, Placement, Slot, Store, Stored, derive_uid, format1};

/// An owner's pods all ask for the same, so beyond this many its refused ones are not even made.
const MAX_REFUSED: usize = 16;

/// Of a workload's pod whose record is lost, the first few are tried.
const MAX_UIDS: usize = 4;

pub enum Wanted<'a> {
    New,
    IfThereIsRoom,
    InPlaceOfRefused(&'a PodKey),
}

impl Controller {
    pub(super) fn create_local<'a>(
        &mut self,
        store: &Store,
        present: &Stored,
        slots: impl Iterator<Item = (Slot, Wanted<'a>)>,
        now: Now,
    ) -> Vec<Problem> {
        let Some(key) = present.key.known() else { return Vec::new() };
        let (owner, mut refused, mut problems) = (Owner::Local(key.clone()), 0, Vec::new());
        let settled = LazyCell::new(|| {
            let version = store.history(key)?.settled_version();
            present.at(version.filter(|version| Some(&version.revision) != present.revision.as_ref())?)
        });
        let restarts = self.restarts(store, key);
        for (slot, wanted) in slots {
            if self.is_shutting_down {
                self.queue.wait(&owner, Wait::Shutdown);
                break;
            }
            let refused_name = if let Wanted::InPlaceOfRefused(name) = wanted { Some(name) } else { None };
            let name = match refused_name.cloned().map_or_else(|| self.choose_name(store, key, slot), Ok) {
                Ok(name) => name,
                Err(clash) => {
                    problems.push(clash);
                    continue;
                }
            };
            let workload = present.object().and_then(|object| object.workload());
            let is_pinned = workload.is_some_and(|workload| replicas::is_pinned(&workload.spec, slot.index));
            let stored = if is_pinned { settled.as_ref().unwrap_or(present) } else { present };
            let Some(object) = stored.object() else { break };
            let Some(pod) = template::pod(object, slot, &name.name).map(Arc::new) else { break };
            let promised = self.promised.iter().filter(|(other, _)| *other != key).flat_map(|(_, pods)| pods);
            // One that is refused takes nothing, and one that may be running has its room.
            let takes_room =
                || !self.orphans.has_named(&name) && !matches!(self.admission.judge(&pod), Verdict::Refuse(_));
            if (matches!(wanted, Wanted::IfThereIsRoom) || takes_room()) && !self.admission.leaves_room(&pod, promised)
            {
                self.queue.wait(&owner, Wait::Room);
                break;
            }
            let mut origin = Origin::new(stored.source.clone(), key.clone());
            (origin.slot, origin.revision, origin.restarts) = (Some(slot), stored.revision.clone(), restarts);
            if let Object::Job(job) = &**object {
                origin.failure_policy = job.spec.pod_failure_policy.clone();
            }
            let Some((uid, entry)) = self.admit_local(store, &owner, &name, &pod, &origin, now) else {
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
                    problems.push(Problem::new("pod_refused", message, &refusal.reason));
                    break;
                }
                (Entry::Refused(_), None) => refused += 1,
                // It comes back as a new pod.
                (_, Some(_)) => self.delete_pod(&name, Grace::FromSpec),
                (_, None) => {}
            }
            if refused_name.is_none() {
                self.make_way(&name, now);
            }
            self.create(&name, NewPod { uid, pod, origin, entry }, now);
            self.pods
                .get_mut(&name)
                .into_iter()
                .for_each(|pod| pod.fits_template = Some(std::ptr::eq(stored, present)));
        }
        problems
    }

    /// The same revision gets the same UID, so that a pod can be found in the runtime even if its record is lost.
    fn admit_local(
        &mut self,
        store: &Store,
        owner: &Owner,
        name: &PodKey,
        pod: &Pod,
        origin: &Origin,
        now: Now,
    ) -> Option<(String, Entry)> {
        let id = &self.settings.owner_id;
        let earlier = || format1::pod_uid(id, pod);
        let first = origin.revision.as_ref().map_or_else(earlier, |it| derive_uid(&(id, name, origin.owner.kind, it)));
        // A restart's predecessor is of the same revision.
        let has =
            |key: &PodKey, uid: &str| self.pods.get(key).is_some_and(|it| it.info.uid == uid && !it.info.is_refused);
        let all = std::iter::successors(Some(first), |last| Some(derive_uid(last)));
        let free = all.filter(|uid| !has(name, uid) && self.pods.get(&name.as_predecessor(uid)).is_none());
        let may_be_orphan = self.orphans.has_named(name);
        let mut uids: Vec<_> = free.take(if may_be_orphan { MAX_UIDS } else { 1 }).collect();
        uids.extend(may_be_orphan.then(earlier).filter(|uid| !has(name, uid)));
        if self.claims.are_used_by(pod) {
            self.queue.wait(owner, Wait::DeletedClaims);
            return None;
        }
        self.admit(store, owner, name, pod, uids, now)
    }

    /// `uids` are those that this pod may have had before, the one for a new pod first. `None` if it has to wait.
    pub(super) fn admit(
        &mut self,
        store: &Store,
        owner: &Owner,
        name: &PodKey,
        pod: &Pod,
        mut uids: Vec<String>,
        now: Now,
    ) -> Option<(String, Entry)> {
        let claimed = self.claim_orphan(name, &uids);
        // A local pod that podward runs already stays, and the kubelet's copy of it goes.
        let is_settled =
            matches!((&claimed, owner), (Claimed::Wait, _) | (Claimed::Same { is_up: true, .. }, Owner::Local(_)));
        if !is_settled {
            match self.claim_kubelet_pod(owner, name, pod, &uids[0]) {
                Inherited::Nothing => {}
                Inherited::Wait => return None,
                // The kubelet has found room for it.
                Inherited::Same(copy) => return Some((uids.swap_remove(0), Entry::Inherited(copy))),
            }
        }
        let (orphan, verdict) = match claimed {
            Claimed::Wait => {
                self.queue.wait(owner, Wait::Orphans);
                return None;
            }
            // It has its room already.
            Claimed::Same { uid, is_up: true } => (Some(uid), Verdict::Admit),
            Claimed::Same { uid, .. } => (Some(uid), self.admission.judge(pod)),
            Claimed::Nothing if self.is_shutting_down => (
                None,
                Verdict::Refuse(Refusal { reason: "NodeShutdown".into(), message: "the node is shutting down".into() }),
            ),
            Claimed::Nothing => match store.binding(name).map(|bound| &bound.placement) {
                Some(Placement::Refused { reason, message }) if matches!(owner, Owner::Bound(_)) => {
                    (None, Verdict::Refuse(Refusal { reason: (*reason).into(), message: message.clone() }))
                }
                _ => (None, self.judge_new(store, owner, pod, now)),
            },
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

    fn judge_new(&mut self, store: &Store, owner: &Owner, pod: &Pod, now: Now) -> Verdict {
        let is_tolerant =
            matches!(owner, Owner::Bound(key) if store.binding(key).is_some_and(|it| it.tolerates_memory_pressure));
        if let Some(refusal) = self.refusal_under_pressure(pod, is_tolerant) {
            self.queue.wait(owner, Wait::Pressure);
            return Verdict::Refuse(refusal);
        }
        match self.admission.judge(pod) {
            Verdict::Refuse(it) if it.reason.starts_with("OutOf") && self.preempt_for(pod, &it.message, now) => {
                Verdict::AwaitLeavingPods
            }
            verdict => verdict,
        }
    }

    /// The pod holds its name and its room from this instant.
    pub(super) fn create(&mut self, name: &PodKey, mut new: NewPod, now: Now) {
        if let Entry::Inherited(copy) = &new.entry {
            self.inherit(copy, &new.uid);
            new.origin.inherited = Some(Box::new(copy.clone()));
        }
        let is_refused = matches!(new.entry, Entry::Refused(_));
        let info = PodInfo {
            uid: new.uid.clone(),
            pod: new.pod.clone(),
            origin: new.origin.clone(),
            is_refused,
            is_deleted: false,
            stage: if is_refused { Stage::Released } else { Stage::Active },
            progress: Progress { accepted: now, ..Progress::default() },
        };
        self.pod_changed(name, Some(info), now);
        self.actions.push(Action::Create(new));
    }

    /// The agent and every `run` share the machine's ports.
    pub fn others_read(&mut self, pods: &[Arc<Pod>]) {
        self.admission.set_others(pods);
        self.queue.wake(&Wait::OtherOwners);
    }
}
