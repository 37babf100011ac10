//! A Job. Completion `i` runs as `<name>-<i>`, and its retries as `<name>-<i>-1`, `<name>-<i>-2` and so on.
//!
//! Finished pods stay until the Job goes, since they are its only ledger.

use std::sync::Arc;
use std::time::Duration;

use super::{JobVerdict, Members, Plan, from_template};
use crate::pod::{Progress, doubled};
use crate::spec::{CompletionMode, EnvValue, EnvVar, Job, Pod};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);
const TOO_MANY_FAILURES: &str = "BackoffLimitExceeded";

pub fn plan(job: &Job, members: &Members, longest_delay: Duration) -> Plan {
    let spec = &job.spec;
    let mut plan = Plan::default();
    let is_current =
        |name: &str, pod: &Pod| place_of(job, name).is_some_and(|(index, retry)| *pod == attempt(job, index, retry));
    if !members.iter().all(|(name, (pod, _))| is_current(name, pod))
        || (members.values().any(|(_, progress)| progress.is_deleted && progress.end.is_some()))
    {
        // The template was edited: the old run is cleared away, and then the Job runs anew.
        return plan;
    }
    let kept = members.values().filter(|(_, progress)| !spec.suspend || progress.end.is_some());
    plan.pods.extend(kept.map(|(pod, _)| pod.clone()));

    let all = || members.values().map(|(_, progress)| progress);
    let ends = || all().filter_map(|progress| progress.end.as_ref());
    let (succeeded, failed) = (ends().filter(|end| end.succeeded).count(), ends().filter(|end| !end.succeeded).count());
    let mut active = members.len() - succeeded - failed;
    let is_enough = succeeded >= spec.completions.unwrap_or(1) as usize;
    if is_enough && active == 0 {
        plan.verdict = Some(JobVerdict::Complete);
        return plan;
    }
    plan.verdict = failure(job, &all().collect::<Vec<_>>(), failed, &mut plan);
    if plan.verdict.is_some() || is_enough || spec.suspend {
        return plan;
    }
    let since_failure = ends().filter(|end| !end.succeeded).map(|end| end.ago).min();
    let delay = doubled(FIRST_RETRY_DELAY, u32::try_from(failed.saturating_sub(1)).unwrap_or(u32::MAX), longest_delay);
    if let Some(since_failure) = since_failure.filter(|&since| since < delay) {
        plan.review_within(delay - since_failure);
        return plan;
    }
    for index in 0..spec.completions.unwrap_or(spec.parallelism) {
        if active >= spec.parallelism as usize {
            break;
        }
        let state = |retry| {
            members.get(&name(job, index, retry)).map(|(_, progress)| progress.end.as_ref().map(|end| end.succeeded))
        };
        if let Some(retry) =
            (0..).find(|&retry| state(retry) != Some(Some(false))).filter(|&retry| state(retry).is_none())
        {
            plan.pods.push(Arc::new(attempt(job, index, retry)));
            active += 1;
        }
    }
    plan
}

fn failure(job: &Job, pods: &[&Progress], failed: usize, plan: &mut Plan) -> Option<JobVerdict> {
    let limit = job.spec.backoff_limit;
    let deadline = job.spec.active_deadline_seconds.map(|seconds| Duration::from_secs(seconds.into()));
    let age = pods.iter().map(|pod| pod.age).max().unwrap_or_default();
    let was_failed_for =
        |reason: &str| pods.iter().any(|pod| pod.end.as_ref().is_some_and(|end| end.reason.as_deref() == Some(reason)));
    let retries: u64 = pods.iter().filter(|pod| pod.end.is_none()).map(|pod| u64::from(pod.retries)).sum();
    let is_late = deadline.is_some_and(|deadline| age >= deadline);
    let too_many = failed > limit as usize || retries > limit.into() || was_failed_for(TOO_MANY_FAILURES);
    if too_many && !(is_late && was_failed_for("DeadlineExceeded")) {
        let message = format!("the Job has failed more often than its backoffLimit of {limit} allows");
        Some(JobVerdict::Failed { reason: TOO_MANY_FAILURES, message })
    } else if is_late {
        Some(JobVerdict::Failed {
            reason: "DeadlineExceeded",
            message: "the Job was active longer than its deadline".into(),
        })
    } else {
        deadline.into_iter().for_each(|deadline| plan.review_within(deadline - age));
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
