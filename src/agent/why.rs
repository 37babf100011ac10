//! One sentence on why an object with pods is as it is. Where a pod is the reason, the pod speaks.

use super::Agent;
use crate::clock;
use crate::controller::{CronReport, JobVerdict, Obstacle, Report, Rollout, RolloutStage};
use crate::pod::human;
use crate::spec::{Object, ObjectKey, PodKey};
use crate::store::JobSummary;

impl Agent {
    /// `None` for what has no pods.
    pub fn why(&self, key: &ObjectKey) -> Option<String> {
        let core = self.core();
        let stored = core.store.get(key)?;
        let standing = match (core.controller.report(key)?, &**stored.object()?) {
            (Report::Rollout(rollout), object) => self.why_rollout(rollout, object),
            (Report::Job(summary), Object::Job(job)) => self.why_job(key, summary, &job.spec),
            (Report::CronJob(CronReport { delay: Some(delay), .. }), _) => format!("is late: {delay}"),
            (Report::CronJob(CronReport { next_run: Some((at, shown)), .. }), _) => {
                let wait = std::time::Duration::from_secs(at.since(clock::now().wall).as_secs() + 1);
                format!("runs next in {}, on {shown}", human(wait))
            }
            _ => "is suspended".to_owned(),
        };
        let refusal = (core.store.is_refused(&stored.source))
            .then(|| format!(" This is its last good version: {} is refused.", stored.source));
        Some(format!("{key} {}.{}", standing.trim_end_matches('.'), refusal.unwrap_or_default()))
    }

    /// Such as `pod web-0 is not Ready: …`.
    pub fn why_pod(&self, key: &PodKey) -> Option<String> {
        Some(format!("pod {} {}", key.name, self.pod(key)?.machine().why(clock::now())))
    }

    pub fn why_obstacle(&self, obstacle: &Obstacle) -> Option<String> {
        match obstacle {
            Obstacle::Other(why) => Some(why.clone()),
            Obstacle::Pod(key)
                if self
                    .pod(key)
                    .is_some_and(|it| it.machine().progress().ready_since.is_some() && !it.is_deleted()) =>
            {
                Some(format!("pod {} has not been Ready for long enough yet", key.name))
            }
            Obstacle::Pod(key) => self.why_pod(key),
        }
    }

    fn why_rollout(&self, rollout: &Rollout, object: &Object) -> String {
        let Rollout { stage, desired, updated, available, outdated, obstacle, .. } = rollout;
        let standing = match (stage, object.workload()) {
            (_, None) => "is not updated yet".to_owned(),
            (RolloutStage::Complete, _) if updated < desired => {
                return format!(
                    "is rolled out as far as its updateStrategy goes: {updated} of {desired} replicas are updated"
                );
            }
            (RolloutStage::Complete, _) => {
                return format!("is rolled out: {available} of {desired} replicas are available");
            }
            (RolloutStage::Paused, _) => return format!("is paused, with {updated} of {desired} replicas updated"),
            (RolloutStage::Stalled, Some(workload)) => {
                let limit = std::time::Duration::from_secs(workload.spec.progress_deadline_seconds.into());
                format!("has exceeded its progress deadline of {}", human(limit))
            }
            (RolloutStage::Progressing, _) if outdated.is_empty() => {
                format!("has {available} of {desired} replicas available")
            }
            (RolloutStage::Progressing, _) => {
                format!("is being rolled out, with {} of {desired} replicas to go", outdated.len())
            }
        };
        crate::log::with_cause(&standing, obstacle.as_ref().and_then(|it| self.why_obstacle(it)).as_deref())
    }

    fn why_job(&self, key: &ObjectKey, summary: &JobSummary, spec: &crate::spec::JobSpec) -> String {
        let pods: Vec<_> = self.core().controller.pods_of(key).filter_map(|pod| self.pod(pod)).collect();
        let ends =
            pods.iter().map(|pod| (pod.machine().progress().end.filter(|_| !pod.is_refused()), pod.listed_key()));
        let (active, ended): (Vec<_>, Vec<_>) = ends.partition(|(end, _)| end.is_none());
        let failed = ended
            .into_iter()
            .filter_map(|(end, pod)| Some((end.filter(|it| !it.succeeded && it.reason.is_none())?.finished, pod)))
            .max();
        let failure = failed.and_then(|(_, pod)| self.why_pod(&pod));
        let done = format!("{} of {} completions", summary.succeeded, spec.completions.unwrap_or(1));
        match (&summary.verdict, active.first()) {
            (Some((JobVerdict::Complete, _)), _) => format!("is complete, with {done}"),
            (Some((JobVerdict::Failed { message, .. }, _)), _) => {
                format!("has failed: {message}{}", failure.map(|why| format!("; {why}")).unwrap_or_default())
            }
            _ if spec.suspend => format!("is suspended, with {done}"),
            (None, Some((_, pod))) => crate::log::with_cause(&format!("has {done}"), self.why_pod(pod).as_deref()),
            (None, None) if failure.is_some() => {
                crate::log::with_cause(&format!("has {done}, and waits to try again"), failure.as_deref())
            }
            (None, None) => format!("has {done}"),
        }
    }
}
