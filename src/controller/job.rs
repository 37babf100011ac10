//! A Job. Completion `i` runs as `<name>-<i>`, and its retries as `<name>-<i>-1`, `<name>-<i>-2` and so on.
//!
//! Its finished pods are the proof of its progress. So that a long Job's cost stays flat, the older ones are counted
//! into its status, and are deleted once that is on disk. The same goes for all of them once its time to live is over.

use std::time::Duration;

use super::plan::{Member, Plan};
use super::{Report, Settings};
use crate::pod::{End, EvictionKind, Moment, Now, doubled};
use crate::spec::{self, FailureAction, JobSpec, Matched};
use crate::store::{Expired, JobFailure, JobStatus, JobSummary, JobVerdict, Slot, Source, Status, Store, Stored};
use crate::text::fingerprint;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);

struct Job<'a> {
    spec: &'a JobSpec,
    /// How a pod ends once it is deleted says nothing about its work, so those are left out.
    pods: Vec<&'a Member>,
    /// Of all attempts, those that still have a pod too.
    total: JobStatus,
}

fn with_report(summary: JobSummary, plan: Plan) -> Plan {
    Plan { report: Some(Report::Job(summary)), ..plan }
}

pub fn plan(
    store: &Store,
    stored: &Stored,
    job: &spec::Job,
    members: &[Member],
    settings: &Settings,
    now: Now,
) -> Plan {
    let (key, spec) = (spec::ObjectKey::new(spec::Kind::Job, &job.metadata.namespace, &job.metadata.name), &job.spec);
    let status = store.job_status(&key);
    let decoded = || fingerprint(serde_json::to_vec(&(&spec.template, spec.completion_mode)).unwrap_or_default(), 32);
    let is_edited = match status.and_then(|status| status.expired.as_ref()) {
        Some(it) if (it.revision.is_some() && it.revision == stored.revision) || it.decoded_template == decoded() => {
            let expired = Expired { revision: stored.revision.clone(), decoded_template: decoded(), ..it.clone() };
            let update = (expired != *it).then(|| Some(Status::Job(expired.into())));
            return with_report(it.summary.clone(), Plan { status: update, ..Plan::delete_all(members) });
        }
        Some(_) => true,
        None => members.iter().any(|member| !member.is_current()),
    };
    // The old run is cleared away, and then the Job runs anew. A status belongs to the run that the pods are of.
    // One that cannot be read may be all that is left of a finished run.
    let is_over = members.iter().all(|member| member.is_deleted) && (status.is_some() || !members.is_empty());
    if is_edited || (is_over && store.has_status(&key)) {
        let plan = Plan { status: store.has_status(&key).then_some(None), ..Plan::delete_all(members) };
        return with_report(JobSummary::default(), plan);
    }
    let Some(status) = status else { return with_report(JobSummary::default(), Plan::default()) };
    let (mut plan, summary) = run(spec, members, status, settings, now);
    // A `run` needs the pods for its exit code, and removes them itself.
    let ttl = spec
        .ttl_seconds_after_finished
        .filter(|_| summary.active == 0 && summary.started.is_some() && stored.source != Source::Run);
    if let Some((ttl, (_, finished))) = ttl.zip(summary.verdict.as_ref()) {
        let left = Duration::from_secs(ttl.into()).saturating_sub(now.wall.since(*finished));
        if left.is_zero() {
            let expired =
                Expired { revision: stored.revision.clone(), decoded_template: decoded(), summary: summary.clone() };
            plan.status = Some(Some(Status::Job(expired.into())));
        } else {
            plan.review_at(now.boot + left);
        }
    }
    with_report(summary, plan)
}

fn run(spec: &JobSpec, members: &[Member], status: &JobStatus, settings: &Settings, now: Now) -> (Plan, JobSummary) {
    // A power cut can bring back an early record of a pod that was counted and was being removed.
    let (revived, pods): (Vec<_>, Vec<_>) =
        members.iter().filter(|pod| !pod.is_deleted).partition(|pod| pod.end.is_none() && status.covers(pod.slot));
    let total = with_ends(status, &pods, &pods);
    let (job, mut plan) = (Job { spec, pods, total }, Plan::default());

    plan.delete.extend(revived.iter().map(|pod| pod.name.clone()));
    let is_enough = job.total.succeeded() >= spec.completions.unwrap_or(1);
    let is_done = is_enough && job.active().next().is_none();
    let verdict = job.failure(is_done, &mut plan, now.boot).or(is_done.then_some(JobVerdict::Complete));
    if verdict.is_none() {
        job.trim(status, settings.max_finished_pods, &mut plan);
    }
    if spec.suspend {
        plan.delete.extend(job.active().map(|pod| pod.name.clone()));
    }
    let awaits_removal = members.iter().any(|pod| pod.is_deleted && !status.covers(pod.slot));
    if !(verdict.is_some() || is_enough || spec.suspend || awaits_removal) {
        let delay = doubled(FIRST_RETRY_DELAY, job.total.failed.saturating_sub(1), settings.max_restart_delay);
        match job.failures().map(|end| end.at + delay).max().filter(|&at| at > now.boot) {
            Some(retry) => plan.review_at(retry),
            None => plan.create = job.next_attempts(members),
        }
    }
    let finished = job.pods.iter().filter_map(|pod| Some(pod.end.as_ref()?.finished)).max();
    let summary = JobSummary {
        // A refused one holds up nothing once there is a verdict.
        active: job.active().filter(|pod| verdict.is_none() || !pod.is_refused).count() as u32,
        succeeded: job.total.succeeded(),
        failed: job.total.failed.saturating_sub(job.total.ignored),
        started: job.pods.iter().map(|pod| pod.accepted.wall).min(),
        verdict: verdict.map(|verdict| (verdict, finished.unwrap_or(now.wall))),
    };
    (plan, summary)
}

/// The status with the `ended` pods counted. That counts the earlier attempts of their indexes too, which `all` may hold.
fn with_ends(status: &JobStatus, ended: &[&Member], all: &[&Member]) -> JobStatus {
    let mut total = status.clone();
    ended.iter().for_each(|pod| pod.end.iter().for_each(|end| total.add(pod.slot, end.succeeded)));
    let is_ignored = |pod: &Member| matches!(action_for(pod), Some((FailureAction::Ignore, _)));
    total.ignored +=
        all.iter().filter(|pod| !status.covers(pod.slot) && total.covers(pod.slot) && is_ignored(pod)).count() as u32;
    total
}

/// A pod that podward has stopped, and so has a reason, did not choose its exit code.
fn action_for(pod: &Member) -> Option<(FailureAction, Matched<'_>)> {
    let end = pod.end.as_ref().filter(|end| !end.succeeded)?;
    let failed = if end.reason.is_none() { &end.failed[..] } else { &[] };
    pod.failure_policy.action_for(failed, end.eviction.is_some_and(EvictionKind::is_disruption))
}

impl Job<'_> {
    fn active(&self) -> impl Iterator<Item = &Member> {
        self.pods.iter().copied().filter(|pod| pod.end.is_none())
    }

    fn failures(&self) -> impl Iterator<Item = &End> {
        self.pods.iter().filter_map(|pod| pod.end.as_ref()).filter(|end| !end.succeeded)
    }

    fn next_attempts(&self, members: &[Member]) -> Vec<Slot> {
        let next_from = |slot: &Slot| members.get(members.partition_point(|pod| pod.slot < *slot));
        let after = |index: &u32| Some(self.total.next_open(index.checked_add(1)?));
        let open = std::iter::successors(Some(self.total.next_open(0)), after)
            .take_while(|&index| index < self.spec.completions.unwrap_or(self.spec.parallelism))
            .map(|index| Slot { index, retry: self.total.retries(index) })
            .filter(|slot| next_from(slot).is_none_or(|pod| pod.slot.index != slot.index));
        open.take((self.spec.parallelism as usize).saturating_sub(self.active().count())).collect()
    }

    /// The first pod stays, since the Job's age is its age.
    fn trim(&self, status: &JobStatus, max_finished: usize, plan: &mut Plan) {
        let first = self.pods.iter().min_by_key(|pod| pod.accepted.boot).map(|pod| pod.slot);
        let mut finished: Vec<_> =
            self.pods.iter().copied().filter(|pod| pod.end.is_some() && Some(pod.slot) != first).collect();
        finished.sort_by_key(|pod| pod.end.as_ref().map(|end| end.at));
        finished.truncate(finished.len().saturating_sub(max_finished));
        plan.delete.extend(finished.iter().filter(|pod| status.covers(pod.slot)).map(|pod| pod.name.clone()));
        let counted = with_ends(status, &finished, &self.pods);
        plan.status = (counted != *status).then_some(Some(Status::Job(counted)));
    }

    /// The verdict is worked out anew each time, so nothing that happens later may change it.
    fn failure(&self, is_done: bool, plan: &mut Plan, now: Moment) -> Option<JobVerdict> {
        let limit = self.spec.backoff_limit;
        let began = self.pods.iter().map(|pod| pod.accepted.boot).min().unwrap_or(now);
        let deadline = self.spec.active_deadline_seconds.map(|seconds| began + Duration::from_secs(seconds.into()));
        let is_late = |at| deadline.is_some_and(|deadline| at >= deadline);
        let failed_for = |it: JobFailure| self.failures().filter(move |end| end.reason.as_deref() == Some(it.name()));
        let retries: u64 = self.active().map(|pod| u64::from(pod.retries)).sum();
        let too_many = self.total.failed.saturating_sub(self.total.ignored) > limit
            || retries > limit.into()
            || failed_for(JobFailure::BackoffLimitExceeded).next().is_some();
        // A pod's own deadline gives the same reason, but earlier.
        let was_cut_off = failed_for(JobFailure::DeadlineExceeded).any(|end| is_late(end.at));
        let mut matched = self.pods.iter().filter_map(|pod| Some((&pod.name.name, action_for(pod)?)));
        let (reason, message) = match matched.find(|(_, (action, _))| *action == FailureAction::FailJob) {
            Some((pod, (_, Matched::Disruption))) => (
                JobFailure::PodFailurePolicy,
                format!("pod {pod} was evicted, for which podFailurePolicy fails the Job"),
            ),
            Some((pod, (_, Matched::Exit { container, code }))) => (
                JobFailure::PodFailurePolicy,
                format!(
                    "container {container} of pod {pod} exited with code {code}, for which podFailurePolicy fails the Job"
                ),
            ),
            None if too_many && !was_cut_off => (
                JobFailure::BackoffLimitExceeded,
                format!("the Job has failed more often than its backoffLimit of {limit} allows"),
            ),
            None if was_cut_off || (!is_done && is_late(now)) => {
                (JobFailure::DeadlineExceeded, "the Job was active longer than its deadline".into())
            }
            None => {
                deadline.filter(|_| !is_done).into_iter().for_each(|deadline| plan.review_at(deadline));
                return None;
            }
        };
        Some(JobVerdict::Failed { reason, message })
    }
}
