//! One local object: holds its pods against its template, asks its kind's rule, and carries out the plan.

use std::collections::BTreeSet;

use super::create::Wanted;
use super::plan::{Member, Plan};
use super::preflight::{Hold, Preflight};
use super::queue::{Owner, Wait};
use super::rollout::Watch;
use super::{Action, Controller, JobVerdict, Obstacle, PodInfo, Report, bare_pod, job};
use crate::pod::{Event, EventKind, Grace, Input, Now};
use crate::problem::Problem;
use crate::spec::{Kind, Object, ObjectKey};
use crate::store::{Slot, Source, Store, Stored};

/// What is known of an object with pods, and may be lost in a crash.
pub struct Tracked {
    pub source: Source,
    pub report: Option<Report>,
    pub watch: Option<Watch>,
    pub preflight: Option<Box<Preflight>>,
    /// Of a `delete` that takes effect only once a status is written.
    pub grace: Grace,
}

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
        let stored = store.get(key);
        if stored.is_some_and(|stored| store.is_changing(&stored.source))
            || (matches!(key.kind, Kind::Job | Kind::CronJob) && !store.are_statuses_flushed())
        {
            return self.queue.wait(&owner, Wait::Sources);
        }
        let (mut deadline, mut problems) = (None, Vec::new());
        match stored.map(|stored| (stored, stored.object())) {
            None => self.delete_unowned(store, key),
            Some((stored, Some(object))) if object.pod_spec().is_some() => {
                let (source, grace) = (stored.source.clone(), Grace::FromSpec);
                let fresh = Tracked { source, report: None, watch: None, preflight: None, grace };
                self.tracked.entry(key.clone()).or_insert(fresh).source = stored.source.clone();
                let plan = match &**object {
                    Object::CronJob(cron) => self.reconcile_cron_job(store, stored, cron, now),
                    object => self.reconcile_pods(store, (key, stored, object), &mut problems, now),
                };
                deadline = plan.deadline;
                self.set_report(key, plan.report, now);
            }
            // It has no pods, or this version refuses it, and then they are left as they are.
            Some(_) => {}
        }
        self.promise_room(key, stored.and_then(|stored| stored.object()).map(|object| &**object));
        self.queue.set_deadline(&owner, deadline);
        self.set_problems(&owner, problems);
    }

    fn reconcile_pods(
        &mut self,
        store: &Store,
        (key, stored, object): (&ObjectKey, &Stored, &Object),
        problems: &mut Vec<Problem>,
        now: Now,
    ) -> Plan {
        let members = self.members(store, stored, key, object);
        // Every kind that has pods of its own is listed here.
        let mut plan = match object {
            Object::Pod(_) => bare_pod::plan(&members),
            Object::Job(job) => job::plan(store, stored, job, &members, &self.settings, now),
            _ => self.plan_workload(store, stored, object, &members, now),
        };
        self.replace_evicted(key, &members, &mut plan, now);
        if !store.is_certain_of(&stored.source) {
            self.queue.wait(&Owner::Local(key.clone()), Wait::Sources);
            let can_finish = object.pod_spec().is_some_and(|spec| spec.can_finish());
            problems.extend(plan.keep_to_what_is_safe(can_finish).then(|| awaits_file(stored)));
        }
        if self.is_being_removed(store, stored) {
            plan.create.clear();
        }
        if members.iter().all(|member| member.is_current() || member.is_deleted) {
            self.tracked.entry(key.clone()).and_modify(|tracked| tracked.preflight = None);
        }
        let hold = self.preflight(store, stored, &mut plan, now);
        if let Some(Hold::Lacks(why)) = &hold {
            problems.push(Problem::new("rollout_waiting", format!("{key} keeps its earlier version running"), why));
        }
        self.carry_out(key, &plan, &members, now);
        let is_over = matches!(&plan.report, Some(Report::Job(job)) if job.verdict.is_some());
        let may_retry = |it: &&Member| it.is_refused && !it.is_deleted && !is_over && !plan.delete.contains(&it.name);
        let refused = members.iter().filter(may_retry).map(|it| (it.slot, Wanted::InPlaceOfRefused(&it.name)));
        let new = plan.create.iter().map(|slot| (*slot, Wanted::New));
        let surge = plan.surge.iter().map(|slot| (*slot, Wanted::IfThereIsRoom));
        let earlier_actions = self.actions.len();
        problems.extend(self.create_local(store, stored, refused.chain(new).chain(surge), now));
        // A new pod has changed the names, and brings another look.
        if !self.actions[earlier_actions..].iter().any(|action| matches!(action, Action::Create(_))) {
            let current: BTreeSet<_> = members.iter().filter(|it| it.is_current()).map(|it| &it.name).collect();
            self.return_names(key, |name| current.contains(name), now);
        }
        if let Some(Report::Rollout(report)) = &mut plan.report {
            let other = match (hold, problems.first()) {
                (Some(Hold::Lacks(why)), _) => Some(why),
                (Some(Hold::Fetching), _) => Some("the images of the new version are being fetched".into()),
                (None, problem) => {
                    problem.filter(|_| report.obstacle.is_none()).map(|it| format!("{}: {}", it.message, it.cause))
                }
            };
            report.obstacle = other.map(Obstacle::Other).or(report.obstacle.take());
            let workload = object.workload().map(|workload| (key, stored, &workload.spec));
            let deadline = workload.and_then(|it| self.watch_rollout(store, it, &members, report, now));
            deadline.into_iter().for_each(|at| plan.review_at(at));
        }
        plan
    }

    fn promise_room(&mut self, key: &ObjectKey, object: Option<&Object>) {
        let pods = || self.pods.of_owner(key).map(|(_, pod)| &pod.info).filter(|pod| !pod.is_refused);
        let staying: BTreeSet<_> = pods().filter(|pod| !pod.is_deleted).map(|pod| pod.origin.slot).collect();
        let replicas =
            object.map_or(0, |it| it.workload().map_or((key.kind == Kind::Pod).into(), |it| it.spec.replicas));
        let is_replaced = |slot: Option<Slot>| slot.unwrap_or_default().index < replicas && !staying.contains(&slot);
        let leaving = pods().filter(|pod| is_replaced(pod.origin.slot));
        let leaving: Vec<_> = leaving.map(|pod| pod.pod.clone()).collect();
        if self.promised.remove(key).is_some_and(|before| before.len() > leaving.len()) {
            self.queue.wake(&Wait::Room);
        }
        self.promised.extend((!leaving.is_empty()).then(|| (key.clone(), leaving)));
    }

    fn carry_out(&mut self, key: &ObjectKey, plan: &Plan, members: &[Member], now: Now) {
        for name in &plan.delete {
            let Some(info) = self.pods.get(name).map(|pod| pod.info.clone()).filter(|it| !it.is_deleted) else {
                continue;
            };
            self.delete_pod(name, Grace::FromSpec);
            if key.kind.is_workload() {
                // The rule may be asked again before the worker has told, and must not spend its budget twice.
                self.pod_changed(name, Some(PodInfo { is_deleted: true, ..info }), now);
            }
        }
        self.actions.extend(plan.status.clone().map(|status| Action::SetStatus(key.clone(), status)));
        if let Some(Report::Job(job)) = &plan.report
            && let Some((JobVerdict::Failed { reason, message }, _)) = &job.verdict
        {
            let active = members.iter().filter(|pod| pod.end.is_none() && !pod.is_deleted && !pod.is_refused);
            let fail = || Input::Fail { reason: reason.name(), message: message.clone() };
            self.actions.extend(active.map(|pod| Action::Send(pod.name.clone(), fail())));
        }
    }

    fn set_report(&mut self, key: &ObjectKey, report: Option<Report>, now: Now) {
        let Some(tracked) = self.tracked.get_mut(key) else { return };
        if let (Source::CronJob(cron), true) = (&tracked.source, tracked.report != report) {
            self.queue.add(Owner::Local(cron.clone()));
        }
        tracked.report = report;
        if let Some(Report::Job(job)) = &tracked.report {
            let verdict = job.verdict.as_ref().map(|(verdict, _)| verdict.clone());
            // One that had finished before the agent started is no news.
            let was_running = self.jobs.insert(key.clone(), verdict.clone()) == Some(None);
            let event = |message| Event::new(now.wall, EventKind::JobFinished, message);
            match verdict.filter(|_| was_running) {
                Some(JobVerdict::Complete) => self.emit(key, &mut event(format!("{key} is complete"))),
                Some(JobVerdict::Failed { message, .. }) => {
                    self.emit(key, event(format!("{key} has failed")).warn().cause(message))
                }
                None => {}
            }
        }
    }

    fn delete_unowned(&mut self, store: &Store, key: &ObjectKey) {
        self.jobs.remove(key);
        let tracked = self.tracked.remove(key);
        let staying = self.pods.of_owner(key).filter(|(_, pod)| !pod.info.is_deleted && pod.info.origin.owner == *key);
        let (unwanted, unsure): (Vec<_>, Vec<_>) = staying
            .map(|(key, pod)| (key.clone(), store.is_certain_of(&pod.info.origin.source)))
            .partition(|(_, is_certain)| *is_certain);
        unwanted
            .iter()
            .for_each(|(pod, _)| self.delete_pod(pod, tracked.as_ref().map_or(Grace::FromSpec, |it| it.grace)));
        // With no pod, a status is all that keeps a Job from running again if its source turns up.
        let is_gone = !unwanted.is_empty() || tracked.map_or(store.is_whole(), |it| store.is_certain_of(&it.source));
        if !unsure.is_empty() || (store.has_status(key) && !is_gone) {
            self.queue.wait(&Owner::Local(key.clone()), Wait::Sources);
        } else if store.has_status(key) {
            self.unsent_crons.remove(key);
            self.actions.push(Action::SetStatus(key.clone(), None));
        }
    }
}
