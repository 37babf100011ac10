//! One local object: holds its pods against its template, asks its kind's rule, and carries out the plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::plan::{JobVerdict, Member, Members, Plan};
use super::queue::{Owner, Wait};
use super::{Action, Controller, PodInfo, bare_pod, job, replicas, template};
use crate::pod::{Grace, Input, Now};
use crate::problem::Problem;
use crate::spec::{Kind, Object, ObjectKey, PodKey};
use crate::store::{Origin, Slot, Store, Stored, format1};

fn awaits_file(Stored { key, source, .. }: &Stored) -> Problem {
    let message = format!("{key} stops no pod, and starts none that runs to an end, until {source} can be read");
    Problem::new(
        "manifest_refused",
        message,
        "its stored version may be older than one that was in use; correct the file",
    )
}

impl Controller {
    pub(super) fn reconcile_local(&mut self, store: &Store, key: &ObjectKey, now: Now) {
        let owner = Owner::Local(key.clone());
        self.admission.stop_waiting(&owner);
        let (mut deadline, mut problems) = (None, Vec::new());
        match store.get(key).map(|stored| (stored, stored.object())) {
            None => self.delete_unowned(store, key),
            Some((stored, Some(object))) if let Some(spec) = object.pod_spec() => {
                if store.is_changing(&stored.source) || (key.kind == Kind::Job && !store.are_statuses_flushed()) {
                    return self.queue.wait(&owner, Wait::Sources);
                }
                let (members, names) = self.members(stored, key, object);
                let mut plan = self.plan(store, key, object, &members, now);
                if !store.is_certain_of(&stored.source) {
                    self.queue.wait(&owner, Wait::Sources);
                    problems.extend(plan.keep_to_what_is_safe(spec.can_finish()).then(|| awaits_file(stored)));
                }
                self.carry_out(key, &plan, &members, &names);
                let may_retry = |slot: &Slot| plan.verdict.is_none() && !plan.delete.contains(slot);
                let refused = members.iter().filter(|(slot, it)| it.is_refused && !it.is_deleted && may_retry(slot));
                let refused = refused.map(|(slot, _)| (*slot, names.get(slot)));
                let new = plan.create.iter().filter(|slot| !members.contains_key(slot)).map(|slot| (*slot, None));
                problems.extend(self.create_local(store, stored, refused.chain(new), now));
                deadline = plan.deadline;
            }
            // It has no pods, or this version refuses it, and then they are left as they are.
            Some(_) => {}
        }
        self.queue.set_deadline(&owner, deadline);
        self.set_problems(&owner, problems);
    }

    /// Every kind that has pods is listed here.
    fn plan(&self, store: &Store, key: &ObjectKey, object: &Object, members: &Members, now: Now) -> Plan {
        match object {
            Object::Pod(_) => bare_pod::plan(members),
            Object::Job(job) => {
                let is_edited = members.values().any(|member| !member.is_current);
                // A status belongs to the run that its Job's pods are of.
                if (is_edited || members.values().all(|member| member.is_deleted)) && store.has_status(key) {
                    return Plan { status: Some(None), ..Plan::delete_all(members) };
                }
                let plan = |status| job::plan(&job.spec, members, status, &self.settings, now.boot);
                store.status(key).map(plan).unwrap_or_default()
            }
            other => other.workload().map(|it| replicas::plan(&it.spec, members, now.boot)).unwrap_or_default(),
        }
    }

    fn delete_unowned(&mut self, store: &Store, key: &ObjectKey) {
        self.jobs.remove(key);
        let staying = self.pods.of_owner(key).filter(|(_, pod)| !pod.info.is_deleted);
        let (unwanted, unsure): (Vec<_>, Vec<_>) = staying
            .map(|(key, pod)| (key.clone(), store.is_certain_of(&pod.info.origin.source)))
            .partition(|(_, is_certain)| *is_certain);
        unwanted.iter().for_each(|(pod, _)| self.delete_pod(pod, Grace::FromSpec));
        if !unsure.is_empty() {
            self.queue.wait(&Owner::Local(key.clone()), Wait::Sources);
        } else if key.kind == Kind::Job && store.has_status(key) {
            self.actions.push(Action::SetStatus(key.clone(), None));
        }
    }

    /// The owner's pods, and their names, by slot.
    fn members(&mut self, stored: &Stored, owner: &ObjectKey, object: &Object) -> (Members, BTreeMap<Slot, PodKey>) {
        let unchecked = self.pods.of_owner(owner).filter(|(_, pod)| pod.is_current.is_none());
        for (key, info) in unchecked.map(|(key, pod)| (key.clone(), pod.info.clone())).collect::<Vec<_>>() {
            let is_current = self.check_member(stored, object, &key, &info);
            self.pods.get_mut(&key).into_iter().for_each(|pod| pod.is_current = Some(is_current));
        }
        let (mut members, mut names, mut strays) = (Members::new(), BTreeMap::new(), Vec::new());
        for (key, pod) in self.pods.of_owner(owner) {
            let PodInfo { is_deleted, is_refused, ref progress, ref origin, .. } = pod.info;
            let Some(slot) = self.slot_of(key, origin).filter(|slot| !members.contains_key(slot)) else {
                strays.extend((!is_deleted).then(|| key.clone()));
                continue;
            };
            let member = Member {
                is_current: pod.is_current == Some(true),
                is_deleted,
                is_refused,
                accepted: progress.accepted,
                ready_since: pod.ready_since,
                retries: progress.retries,
                end: progress.end.clone().filter(|_| !is_refused),
            };
            members.insert(slot, member);
            names.insert(slot, key.clone());
        }
        strays.iter().for_each(|stray| self.delete_pod(stray, Grace::FromSpec));
        (members, names)
    }

    fn slot_of(&self, key: &PodKey, origin: &Origin) -> Option<Slot> {
        origin.slot.or_else(|| format1::slot(&origin.owner, &key.name, &self.name_suffix()))
    }

    /// Whether the pod can stay. If so, it takes what of its owner can change in place.
    ///
    /// It is replaced only if what was submitted has changed, and in a way that matters to it. So neither a version
    /// that honours more fields nor a default that is spelled out restarts anything.
    fn check_member(&mut self, stored: &Stored, object: &Object, key: &PodKey, info: &PodInfo) -> bool {
        let PodInfo { pod, origin, .. } = info;
        let Some(slot) = self.slot_of(key, origin) else { return false };
        let Some(mut wanted) = template::pod(object, slot, &key.name) else { return false };
        // A workload rolls on any change of its template, which is how its users ask for a restart.
        let looks_the_same = || {
            (origin.owner.kind == Kind::Pod || wanted.metadata == pod.metadata)
                && (wanted.spec == pod.spec || (origin.revision.is_none() && format1::is_same_spec(pod, &wanted)))
        };
        let is_same = (origin.revision.is_some() && origin.revision == stored.revision) || looks_the_same();
        // Joining or leaving a cluster renames pods, but must not run a Job again.
        if !is_same
            || (origin.owner.kind != Kind::Job
                && !template::names(&origin.owner, slot, &self.name_suffix()).contains(key))
        {
            return false;
        }
        let (source, revision) = (stored.source.clone(), stored.revision.clone().or(origin.revision.clone()));
        let updated = Origin { source, owner: origin.owner.clone(), slot: Some(slot), revision };
        let is_relabelled = origin.owner.kind == Kind::Pod && wanted.metadata != pod.metadata;
        if !info.is_deleted && (is_relabelled || updated != *origin) {
            wanted.spec = pod.spec.clone();
            let pod = if is_relabelled { Arc::new(wanted) } else { pod.clone() };
            self.actions.push(Action::Update { key: key.clone(), pod, origin: updated });
        }
        true
    }

    fn carry_out(&mut self, key: &ObjectKey, plan: &Plan, members: &Members, names: &BTreeMap<Slot, PodKey>) {
        for slot in plan.delete.iter().filter(|slot| !members[slot].is_deleted) {
            self.delete_pod(&names[slot], Grace::FromSpec);
        }
        self.actions.extend(plan.status.clone().map(|status| Action::SetStatus(key.clone(), status)));
        if let Some(JobVerdict::Failed { reason, message }) = &plan.verdict {
            let active = members.iter().filter(|(_, pod)| pod.end.is_none() && !pod.is_deleted && !pod.is_refused);
            let fail = || Input::Fail { reason, message: message.clone() };
            self.actions.extend(active.map(|(slot, _)| Action::Send(names[slot].clone(), fail())));
        }
        if key.kind == Kind::Job {
            // One that had finished before the agent started is no news.
            let was_running = self.jobs.insert(key.clone(), plan.verdict.clone()) == Some(None);
            let news = plan.verdict.clone().filter(|_| was_running);
            self.actions.extend(news.map(|verdict| Action::JobFinished(key.clone(), verdict)));
        }
    }
}
