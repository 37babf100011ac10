//! A Job. Completion `i` runs as `<name>-<i>`, and its retries as `<name>-<i>-1`, `<name>-<i>-2` and so on.
//!
//! Finished pods stay until the Job goes, since they are its only ledger.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{JobVerdict, Members, Plan, from_template};
use crate::pod::{Progress, doubled};
use crate::spec::{CompletionMode, EnvValue, EnvVar, Job, Pod};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);
const TOO_MANY_FAILURES: &str = "BackoffLimitExceeded";
const TOO_LATE: &str = "DeadlineExceeded";

pub fn plan(job: &Job, members: &Members, max_delay: Duration) -> Plan {
    let spec = &job.spec;
    let mut plan = Plan::default();
    let place =
        |name: &str, pod: &Pod| place_of(job, name).filter(|&(index, retry)| *pod == attempt(job, index, retry));
    let places = members.iter().map(|(name, (pod, progress))| Some((place(name, pod)?, progress)));
    let Some(mut attempts) = places.collect::<Option<BTreeMap<_, _>>>() else {
        // The template was edited: the old run is cleared away, and then the Job runs anew.
        return plan;
    };
    // How a pod ends once it is deleted says nothing about its work.
    attempts.retain(|_, progress| !progress.is_deleted);
    let kept = members.values().filter(|(_, progress)| !spec.suspend || progress.end.is_some());
    plan.pods.extend(kept.map(|(pod, _)| pod.clone()));

    let pods: Vec<&Progress> = attempts.values().copied().collect();
    let failures = || pods.iter().filter_map(|pod| pod.end.as_ref()).filter(|end| !end.succeeded);
    let (failed, active) = (failures().count(), pods.iter().filter(|pod| pod.end.is_none()).count());
    let is_enough = pods.len() - failed - active >= spec.completions.unwrap_or(1) as usize;
    let is_done = is_enough && active == 0;
    plan.verdict = failure(job, &pods, failed, is_done, &mut plan).or(is_done.then_some(JobVerdict::Complete));
    if plan.verdict.is_some() || is_enough || spec.suspend || pods.len() < members.len() {
        return plan;
    }
    let delay = doubled(FIRST_RETRY_DELAY, u32::try_from(failed.saturating_sub(1)).unwrap_or(u32::MAX), max_delay);
    if let Some(since_failure) = failures().map(|end| end.ago).min().filter(|&since| since < delay) {
        plan.review_within(delay - since_failure);
        return plan;
    }
    let next_attempt = |index| match attempts.range((index, 0)..=(index, u32::MAX)).next_back() {
        None => Some(attempt(job, index, 0)),
        Some(((_, retry), last)) => {
            last.end.as_ref().filter(|end| !end.succeeded).map(|_| attempt(job, index, retry + 1))
        }
    };
    let open = (0..spec.completions.unwrap_or(spec.parallelism)).filter_map(next_attempt);
    plan.pods.extend(open.take((spec.parallelism as usize).saturating_sub(active)).map(Arc::new));
    plan
}

/// The verdict is worked out anew each time, so nothing that happens later may change it.
fn failure(job: &Job, pods: &[&Progress], failed: usize, is_done: bool, plan: &mut Plan) -> Option<JobVerdict> {
    let limit = job.spec.backoff_limit;
    let deadline = job.spec.active_deadline_seconds.map(|seconds| Duration::from_secs(seconds.into()));
    let age = pods.iter().map(|pod| pod.age).max().unwrap_or_default();
    let is_late = |ago| deadline.is_some_and(|deadline| age.saturating_sub(ago) >= deadline);
    let failed_for = |reason| {
        pods.iter().filter_map(|pod| pod.end.as_ref()).filter(move |end| end.reason.as_deref() == Some(reason))
    };
    let retries: u64 = pods.iter().filter(|pod| pod.end.is_none()).map(|pod| u64::from(pod.retries)).sum();
    let too_many = failed > limit as usize || retries > limit.into() || failed_for(TOO_MANY_FAILURES).next().is_some();
    // A pod's own deadline gives the same reason, but earlier.
    let was_cut_off = failed_for(TOO_LATE).any(|end| is_late(end.ago));
    if too_many && !was_cut_off {
        let message = format!("the Job has failed more often than its backoffLimit of {limit} allows");
        Some(JobVerdict::Failed { reason: TOO_MANY_FAILURES, message })
    } else if was_cut_off || (!is_done && is_late(Duration::ZERO)) {
        Some(JobVerdict::Failed { reason: TOO_LATE, message: "the Job was active longer than its deadline".into() })
    } else {
        deadline.filter(|_| !is_done).into_iter().for_each(|deadline| plan.review_within(deadline - age));
        None
    }
}

fn name(job: &Job, index: u32, retry: u32) -> String {
    let job = &job.metadata.name;
    if retry == 0 { format!("{job}-{index}") } else { format!("{job}-{index}-{retry}") }
}

fn place_of(job: &Job, pod_name: &str) -> Option<(u32, u32)> {
    let place = pod_name.strip_prefix(&job.metadata.name)?.strip_prefix('-')?;
    let (index, retry) = place.split_once('-').unwrap_or((place, "0"));
    Some((index.parse().ok()?, retry.parse().ok()?))
}

fn attempt(job: &Job, index: u32, retry: u32) -> Pod {
    let mut pod = from_template(&job.metadata, &job.spec.template, name(job, index, retry));
    for label in ["job-name", "batch.kubernetes.io/job-name"] {
        pod.metadata.labels.insert(label.into(), job.metadata.name.clone());
    }
    if job.spec.completion_mode == CompletionMode::Indexed {
        for map in [&mut pod.metadata.labels, &mut pod.metadata.annotations] {
            map.insert("batch.kubernetes.io/job-completion-index".into(), index.to_string());
        }
        pod.spec.hostname = Some(name(job, index, 0));
        for container in pod.spec.init_containers.iter_mut().chain(&mut pod.spec.containers) {
            container
                .env
                .insert(0, EnvVar { name: "JOB_COMPLETION_INDEX".into(), source: EnvValue::Value(index.to_string()) });
        }
    }
    pod
}
