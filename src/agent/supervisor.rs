//! Compares the pods that the catalog asks for with those that exist, and adds, updates and deletes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::admission::{Refusal, Usage};
use super::record::Origin;
use super::{Node, PodHandle, PodKey, Problem, Source};
use crate::clock;
use crate::host::Objects;
use crate::pod::{Grace, Input, Machine};
use crate::spec::{Kind, Object, ObjectKey, Pod};
use crate::text::fingerprint;
use crate::workload::{self, JobVerdict, Members};

/// What the last pass found.
#[derive(Default)]
pub struct Conclusions {
    has_run: bool,
    problems: BTreeSet<Problem>,
    jobs: BTreeMap<ObjectKey, Option<JobVerdict>>,
}

struct Wanted {
    pod: Arc<Pod>,
    origin: Origin,
    /// A cluster chooses its pods' UIDs.
    uid: Option<String>,
    /// Pods that were asked for earlier get room first.
    rank: usize,
}

#[derive(Default)]
struct Survey {
    pods: BTreeMap<PodKey, Wanted>,
    objects: Objects,
    problems: Vec<Problem>,
    jobs: BTreeMap<ObjectKey, Option<JobVerdict>>,
    review_in: Option<Duration>,
}

fn renamed(mut pod: Arc<Pod>, name: &str) -> Arc<Pod> {
    if pod.metadata.name != name {
        Arc::make_mut(&mut pod).metadata.name = name.to_owned();
    }
    pod
}

impl Node {
    pub(super) async fn supervise(self: &Rc<Self>) -> ! {
        loop {
            let review_in = self.reconcile();
            tokio::select! {
                () = self.review.notified() => {}
                () = clock::sleep_until(review_in.map(|wait| clock::now().boot + wait)) => {}
            }
            // A burst of changes becomes one pass.
            tokio::task::yield_now().await;
        }
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.conclusions.borrow().problems.iter().cloned().collect()
    }

    /// Each Job, with its verdict if it has one.
    pub fn jobs(&self) -> BTreeMap<ObjectKey, Option<JobVerdict>> {
        self.conclusions.borrow().jobs.clone()
    }

    /// Returns when to look again, should nothing else happen.
    pub fn reconcile(self: &Rc<Self>) -> Option<Duration> {
        let Survey { pods: mut wanted, objects, mut problems, jobs, review_in } = self.survey_catalog();
        // Set first, so that a new pod finds what came with it.
        let (objects_changed, is_first_pass) = (self.host.set_objects(objects), !self.conclusions.borrow().has_run);
        let (mut staying, mut present) = (Usage::default(), Usage::default());
        let mut refused = Vec::new();
        for pod in self.pods() {
            let wish = wanted.remove(&pod.key);
            if pod.is_of_cluster() {
                self.follow_assignment(&pod);
            } else {
                self.steer(&pod, wish.filter(|wish| wish.uid.is_none()), &jobs);
            }
            // The last agent may have died between a change and the files that follow from it.
            if is_first_pass || (objects_changed && !pod.is_of_cluster()) {
                pod.take_new_data();
            }
            let machine = pod.machine();
            if !pod.is_admitted {
                refused.push(pod.clone());
            } else if !machine.is_released() {
                present.add(machine.pod());
                if !pod.is_leaving() && !machine.state().has_ended() {
                    staying.add(machine.pod());
                }
            }
        }
        for pod in refused.iter().filter(|pod| !pod.is_leaving() && !pod.is_of_cluster()) {
            let spec = pod.host.pod();
            if present.refusal(&spec, &self.host).is_none() {
                // It comes back as a new pod, and its room is kept until then.
                present.add(&spec);
                pod.send(Input::Delete(Grace::FromSpec));
            }
        }
        let mut new: Vec<Wanted> = wanted.into_values().collect();
        new.sort_by_key(|wanted| wanted.rank);
        new.into_iter().for_each(|wanted| self.admit(wanted, &mut staying, &mut present));

        problems.extend(self.unreadable.borrow().iter().map(|held| held.problem(self)));
        problems.extend(self.reported.borrow().values().cloned());
        problems.extend(self.stranded_pods());
        self.conclude(problems.into_iter().collect(), jobs);
        review_in
    }

    fn survey_catalog(&self) -> Survey {
        let (now, suffix) = (clock::now(), self.local_suffix());
        let mut members: BTreeMap<ObjectKey, Members> = BTreeMap::new();
        for pod in self.pods.borrow().values().filter(|pod| pod.origin().owner.kind != Kind::Pod) {
            let mut progress = pod.machine().progress(now);
            progress.is_deleted = pod.is_leaving();
            // A pod that waits for room has not failed at its work.
            progress.end.take_if(|_| !pod.is_admitted);
            let name = pod.key.name.strip_suffix(&suffix).unwrap_or(&pod.key.name);
            let member = (renamed(pod.host.pod(), name), progress);
            members.entry(pod.origin().owner.clone()).or_default().insert(name.to_owned(), member);
        }
        let catalog = self.catalog.borrow();
        let (in_use, problems) = catalog.resolve();
        let mut survey = Survey { problems, ..Survey::default() };
        for (source, object) in in_use {
            let owner = object.key();
            if object.pod_spec().is_none() {
                survey.objects.insert(owner, object.clone());
                continue;
            }
            let plan = workload::plan(
                object,
                &members.remove(&owner).unwrap_or_default(),
                self.host.config.pods.max_restart_delay,
            );
            survey.review_in = survey.review_in.into_iter().chain(plan.review_in).min();
            for claim in plan.claims.into_iter().map(Object::PersistentVolumeClaim) {
                survey.objects.insert(claim.key(), Arc::new(claim));
            }
            for pod in plan.pods {
                let name = format!("{}{suffix}", pod.metadata.name);
                let pod = renamed(pod, &name);
                let (key, rank) = (PodKey::of(&pod), survey.pods.len());
                let origin = Origin { source: source.clone(), owner: owner.clone() };
                let holder =
                    &survey.pods.entry(key.clone()).or_insert(Wanted { pod, origin, uid: None, rank }).origin.owner;
                if *holder != owner {
                    let cause = format!("{holder} has a pod of that name already; rename one of them");
                    survey.problems.push(Problem::new(
                        "manifest_clash",
                        format!("pod {key} of {owner} is not started"),
                        cause,
                    ));
                }
            }
            if owner.kind == Kind::Job {
                survey.jobs.insert(owner, plan.verdict);
            }
        }
        self.survey_assignments(&mut survey);
        survey
    }

    fn survey_assignments(&self, survey: &mut Survey) {
        let assignments = self.assignments.borrow();
        let mut oldest_first: Vec<_> = assignments.pods.iter().filter(|(_, bound)| bound.may_start()).collect();
        oldest_first.sort_by_key(|(_, bound)| bound.created);
        for (key, bound) in oldest_first {
            let Some(pod) = bound.pod.clone() else { continue };
            let origin =
                Origin { source: Source::Cluster, owner: ObjectKey::new(Kind::Pod, &key.namespace, &key.name) };
            let wanted = Wanted { pod, origin, uid: Some(bound.uid.clone()), rank: survey.pods.len() };
            let holder = &survey.pods.entry(key.clone()).or_insert(wanted).origin;
            if holder.source != Source::Cluster {
                let cause = format!("{holder} has a pod of that name too; rename one of them");
                survey.problems.push(Problem::new("manifest_clash", format!("the cluster has a pod {key}"), cause));
            }
        }
    }

    fn follow_assignment(&self, pod: &PodHandle) {
        let assignments = self.assignments.borrow();
        let Some(bound) = assignments.pods.get(&pod.key).filter(|bound| bound.uid == pod.host.uid) else {
            if assignments.is_listed && !pod.is_leaving() {
                pod.send(Input::Delete(Grace::FromSpec));
            }
            return;
        };
        let is_edit = |edited: &Arc<Pod>| *edited != pod.host.pod() && pod.machine().can_become(edited);
        if let Some(edited) = bound.pod.clone().filter(is_edit) {
            let origin = pod.origin().clone();
            pod.update(edited, origin);
        }
        if pod.machine().closed_gates() != bound.closed_gates {
            pod.send(Input::Gates { closed: bound.closed_gates.clone() });
        }
        // A second delete can only shorten the first.
        bound.delete_for(pod).into_iter().for_each(|grace| pod.send(Input::Delete(grace)));
    }

    fn steer(&self, pod: &PodHandle, wanted: Option<Wanted>, jobs: &BTreeMap<ObjectKey, Option<JobVerdict>>) {
        let (current, origin) = (pod.host.pod(), pod.origin().clone());
        match wanted {
            _ if pod.is_leaving() => {}
            None if !self.catalog.borrow().is_certain_of(&origin.source) => {}
            // A workload's template rolls on any change, which is how its users ask for a restart.
            Some(wanted)
                if wanted.pod.spec == current.spec
                    && wanted.origin.owner == origin.owner
                    && (origin.owner.kind == Kind::Pod || wanted.pod == current) =>
            {
                if wanted.pod.metadata != current.metadata || wanted.origin != origin {
                    pod.update(wanted.pod, wanted.origin);
                    self.note_change();
                }
                if let Some(Some(JobVerdict::Failed { reason, message })) = jobs.get(&origin.owner)
                    && !pod.machine().state().has_ended()
                {
                    pod.send(Input::Fail { reason, message: message.clone() });
                }
            }
            _ => pod.send(Input::Delete(Grace::FromSpec)),
        }
    }

    fn admit(self: &Rc<Self>, Wanted { pod, origin, uid, .. }: Wanted, staying: &mut Usage, present: &mut Usage) {
        let (key, uid, now) = (PodKey::of(&pod), uid.unwrap_or_else(|| self.uid_for(&pod)), clock::now());
        if self.collecting.borrow().contains(&uid) {
            return;
        }
        let damaged = self
            .unreadable
            .borrow()
            .iter()
            .find(|held| held.is_named(&key))
            .map(|held| held.uid() == uid && held.is_damaged() && !held.is_doomed);
        let machine = Machine::new(pod.clone(), uid.clone(), self.host.config.pods, now);
        let refusal = match self.is_shutting_down() {
            true if !pod.spec.is_of_cluster() => return,
            true => Some(Refusal { reason: "NodeShutdown", message: "the node is shutting down".into() }),
            false => staying.refusal(&pod, &self.host),
        };
        let machine = match (damaged, refusal) {
            // The manifest is the one that it was started from, so the runtime can tell the rest.
            (Some(true), _) if self.give_up_records(|held| held.is_named(&key)).is_ok() => machine.salvaging(),
            (Some(_), _) => return,
            (None, Some(refusal)) => {
                return PodHandle::spawn(self, machine.refused(refusal.reason, refusal.message), origin, None, false);
            }
            // There will be room once the pods that are leaving have gone.
            (None, None) if present.refusal(&pod, &self.host).is_some() => return,
            (None, None) => machine,
        };
        staying.add(&pod);
        present.add(&pod);
        PodHandle::spawn(self, machine, origin, None, true);
        // Its gates may be open already.
        self.pod(&key).filter(|pod| pod.is_of_cluster()).into_iter().for_each(|pod| self.follow_assignment(&pod));
    }

    /// The same spec gets the same UID, so a pod can be found in the runtime even if its record is lost.
    fn uid_for(&self, Pod { metadata, spec }: &Pod) -> String {
        let identity = serde_json::json!([self.owner, metadata.namespace, metadata.name, spec]);
        let hex = fingerprint(identity.to_string(), 32);
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    fn conclude(&self, problems: BTreeSet<Problem>, jobs: BTreeMap<ObjectKey, Option<JobVerdict>>) {
        let before = self.conclusions.replace(Conclusions { has_run: true, problems, jobs });
        let after = self.conclusions.borrow();
        for Problem { event, message, cause } in after.problems.difference(&before.problems) {
            tracing::error!(event, cause, message);
        }
        for (job, verdict) in after.jobs.iter().filter(|(job, _)| before.jobs.get(job) == Some(&None)) {
            let namespace = &job.namespace;
            match verdict {
                Some(JobVerdict::Complete) => tracing::info!(event = "job_finished", namespace, "{job} is complete"),
                Some(JobVerdict::Failed { message, .. }) => {
                    tracing::warn!(event = "job_finished", namespace, cause = message, "{job} has failed")
                }
                None => {}
            }
        }
        if before.problems != after.problems || before.jobs != after.jobs || !before.has_run {
            self.note_change();
        }
    }
}
