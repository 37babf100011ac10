//! A Job. Completion `i` runs as `<name>-<i>`, and its retries as `<name>-<i>-1`, `<name>-<i>-2` and so on.
//!
//! Its finished pods are the proof of its progress. So that a long Job's cost stays flat, the older ones are counted
//! into its status, and are deleted once that is on disk.

use std::time::Duration;

use super::Settings;
use super::plan::{JobVerdict, Member, Members, Plan};
use crate::pod::{End, Moment, doubled};
use crate::spec::JobSpec;
use crate::store::{JobStatus, Slot};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);
const TOO_MANY_FAILURES: &str = "BackoffLimitExceeded";
const TOO_LATE: &str = "DeadlineExceeded";

struct Job<'a> {
    spec: &'a JobSpec,
    /// How a pod ends once it is deleted says nothing about its work, so those are left out.
    pods: Vec<(Slot, &'a Member)>,
    /// Of all attempts, those that still have a pod too.
    total: JobStatus,
}

pub fn plan(spec: &JobSpec, members: &Members, status: &JobStatus, settings: &Settings, now: Moment) -> Plan {
    if members.values().any(|member| !member.is_current) {
        // The template was edited: the old run is cleared away, and then the Job runs anew.
        return Plan::delete_all(members);
    }
    // A power cut can bring back an early record of a pod that was counted and was being removed.
    let (revived, pods): (Vec<_>, Vec<_>) = (members.iter().filter(|(_, pod)| !pod.is_deleted))
        .map(|(slot, pod)| (*slot, pod))
        .partition(|(slot, pod)| pod.end.is_none() && status.covers(*slot));
    let mut total = status.clone();
    pods.iter().for_each(|(slot, pod)| pod.end.iter().for_each(|end| total.add(*slot, end.succeeded)));
    let (job, mut plan) = (Job { spec, pods, total }, Plan::default());

    plan.delete.extend(revived.iter().map(|(slot, _)| *slot));
    let is_enough = job.total.succeeded() >= spec.completions.unwrap_or(1);
    let is_done = is_enough && job.active().next().is_none();
    plan.verdict = job.failure(is_done, &mut plan, now).or(is_done.then_some(JobVerdict::Complete));
    if plan.verdict.is_none() {
        job.trim(status, settings.max_finished_pods, &mut plan);
    }
    if spec.suspend {
        plan.delete.extend(job.active().map(|(slot, _)| slot));
    }
    let awaits_removal = members.iter().any(|(slot, pod)| pod.is_deleted && !status.covers(*slot));
    if plan.verdict.is_some() || is_enough || spec.suspend || awaits_removal {
        return plan;
    }
    let delay = doubled(FIRST_RETRY_DELAY, job.total.failed.saturating_sub(1), settings.max_restart_delay);
    match job.failures().map(|end| end.at + delay).max().filter(|&at| at > now) {
        Some(retry) => plan.review_at(retry),
        None => plan.create = job.next_attempts(members),
    }
    plan
}

impl Job<'_> {
    fn active(&self) -> impl Iterator<Item = (Slot, &Member)> {
        self.pods.iter().copied().filter(|(_, pod)| pod.end.is_none())
    }

    fn failures(&self) -> impl Iterator<Item = &End> {
        self.pods.iter().filter_map(|(_, pod)| pod.end.as_ref()).filter(|end| !end.succeeded)
    }

    fn next_attempts(&self, members: &Members) -> Vec<Slot> {
        let after = |index: &u32| Some(self.total.next_open(index.checked_add(1)?));
        let open = std::iter::successors(Some(self.total.next_open(0)), after)
            .take_while(|&index| index < self.spec.completions.unwrap_or(self.spec.parallelism))
            .map(|index| Slot { index, retry: self.total.retries(index) })
            .filter(|slot| members.range(slot..=&Slot { retry: u32::MAX, ..*slot }).next().is_none());
        open.take((self.spec.parallelism as usize).saturating_sub(self.active().count())).collect()
    }

    /// The first pod stays, since the Job's age is its age.
    fn trim(&self, status: &JobStatus, max_finished: usize, plan: &mut Plan) {
        let first = self.pods.iter().min_by_key(|(_, pod)| pod.accepted).map(|(slot, _)| *slot);
        let finished = self.pods.iter().filter_map(|(slot, pod)| Some((pod.end.as_ref()?, *slot)));
        let mut finished: Vec<_> = finished.filter(|(_, slot)| Some(*slot) != first).collect();
        finished.sort_by_key(|(end, _)| end.at);
        finished.truncate(finished.len().saturating_sub(max_finished));
        let mut counted = status.clone();
        for (end, slot) in finished {
            if status.covers(slot) { plan.delete.push(slot) } else { counted.add(slot, end.succeeded) }
        }
        plan.status = (counted != *status).then_some(Some(counted));
    }

    /// The verdict is worked out anew each time, so nothing that happens later may change it.
    fn failure(&self, is_done: bool, plan: &mut Plan, now: Moment) -> Option<JobVerdict> {
        let limit = self.spec.backoff_limit;
        let began = self.pods.iter().map(|(_, pod)| pod.accepted).min().unwrap_or(now);
        let deadline = self.spec.active_deadline_seconds.map(|seconds| began + Duration::from_secs(seconds.into()));
        let is_late = |at| deadline.is_some_and(|deadline| at >= deadline);
        let failed_for = |reason| self.failures().filter(move |end| end.reason.as_deref() == Some(reason));
        let retries: u64 = self.active().map(|(_, pod)| u64::from(pod.retries)).sum();
        let too_many =
            self.total.failed > limit || retries > limit.into() || failed_for(TOO_MANY_FAILURES).next().is_some();
        // A pod's own deadline gives the same reason, but earlier.
        let was_cut_off = failed_for(TOO_LATE).any(|end| is_late(end.at));
        if too_many && !was_cut_off {
            let message = format!("the Job has failed more often than its backoffLimit of {limit} allows");
            Some(JobVerdict::Failed { reason: TOO_MANY_FAILURES, message })
        } else if was_cut_off || (!is_done && is_late(now)) {
            Some(JobVerdict::Failed { reason: TOO_LATE, message: "the Job was active longer than its deadline".into() })
        } else {
            deadline.filter(|_| !is_done).into_iter().for_each(|deadline| plan.review_at(deadline));
            None
        }
    }
}
