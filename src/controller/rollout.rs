//! What goes with a workload's rule: its history, its progress deadline and its events.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::admission::Verdict;
use super::plan::{Member, Outdated, Plan};
use super::queue::Owner;
use super::{Controller, Obstacle, Report, Rollout, RolloutStage, replicas, template};
use crate::pod::{Event, EventKind, Moment, Now, human};
use crate::spec::{Kind, Object, ObjectKey, WorkloadSpec};
use crate::store::{History, Revision, Slot, Source, Status, Store, Stored};

/// What this agent has seen of a workload's way to its present version.
pub struct Watch {
    target: (Option<Revision>, u32),
    stage: RolloutStage,
    /// The progress deadline runs from this, or from the latest new pod.
    began: Moment,
    /// When pods of an earlier version were first found.
    rolling_since: Option<Moment>,
}

impl Controller {
    pub(super) fn plan_workload(
        &self,
        store: &Store,
        stored: &Stored,
        object: &Object,
        members: &[Member],
        now: Now,
    ) -> Plan {
        let (Some(key), Some(workload)) = (stored.key.known(), object.workload()) else { return Plan::default() };
        let (spec, before) = (&workload.spec, store.history(key));
        let is_replacing = members.iter().any(|member| !member.is_current() && !member.is_deleted);
        let is_refused = |pod| matches!(self.admission.judge(&pod), Verdict::Refuse(_));
        let facts = replicas::Facts {
            kind: key.kind,
            has_room: !(is_replacing && template::pod(object, Slot::default(), "").is_some_and(is_refused)),
            has_settled: before.is_some_and(|it| it.settled.is_some()) || members.iter().any(Member::is_current),
            is_unproven: before.is_some_and(|it| it.settled.is_some() && it.settled != stored.revision),
            min_ready_without_probe: self.settings.min_ready_without_probe,
            now: now.boot,
        };
        let (mut plan, report) = replicas::plan(spec, members, &facts);
        // A `run` has one version, and leaves nothing behind.
        if stored.source != Source::Run && !store.is_status_newer(key) {
            let mut history = before.cloned().unwrap_or_default();
            let is_everywhere = report.stage == RolloutStage::Complete && report.updated == report.desired;
            if is_everywhere || (history.settled.is_none() && !spec.paused && !is_replacing) {
                history.settled = stored.revision.clone();
            }
            history.record(stored);
            history.restarts = self.restarts(store, key);
            let is_news = before.map_or(history != History::default(), |before| *before != history);
            plan.status = is_news.then_some(Some(Status::Workload(history)));
        }
        Plan { report: Some(Report::Rollout(report)), ..plan }
    }

    /// The pods know too, in case the disk has not taken the history.
    pub(super) fn restarts(&self, store: &Store, key: &ObjectKey) -> u32 {
        let of_pods =
            self.pods.of_owner(key).filter(|(_, pod)| !pod.info.is_deleted).map(|it| it.1.info.origin.restarts);
        of_pods.fold(store.history(key).map_or(0, |history| history.restarts), u32::max)
    }

    /// The status that has every pod of the workload replaced.
    pub fn restart(&mut self, store: &Store, key: &ObjectKey) -> Result<Status> {
        let workload = store.get(key).and_then(|stored| stored.object()?.workload());
        let spec = &workload.with_context(|| key.not_found())?.spec;
        ensure!(!spec.paused, "{key} is paused; unset paused in its manifest first");
        ensure!(!store.is_status_newer(key), "{key} was rolled by a newer podward; use that one");
        self.queue.add(Owner::Local(key.clone()));
        let (history, restarts) = (store.history(key).cloned().unwrap_or_default(), self.restarts(store, key));
        Ok(Status::Workload(History { restarts: restarts.saturating_add(1), was_restarted: true, ..history }))
    }

    /// Returns when the progress deadline passes, if that is yet to come.
    pub(super) fn watch_rollout(
        &mut self,
        store: &Store,
        (key, stored, spec): (&ObjectKey, &Stored, &WorkloadSpec),
        members: &[Member],
        report: &mut Rollout,
        now: Now,
    ) -> Option<Moment> {
        let target = (stored.revision.clone(), self.restarts(store, key));
        let newest = members.iter().filter(|it| it.is_current() && !it.is_deleted).map(|it| it.accepted.boot).max();
        let before = self.tracked.get_mut(key)?.watch.take();
        let is_settled =
            store.history(key).is_some_and(|it| it.settled == stored.revision) && report.outdated.is_empty();
        let (began, mut rolling_since, was_stalled) = match &before {
            Some(it)
                if it.target == target && it.stage != RolloutStage::Complete && it.stage != RolloutStage::Paused =>
            {
                (it.began, it.rolling_since, it.stage == RolloutStage::Stalled)
            }
            // An earlier agent has begun it, and the deadline runs on. After a reboot it runs from the boot.
            None if newest.is_some() && !is_settled => {
                (Moment::default(), newest.filter(|_| !report.outdated.is_empty()), false)
            }
            _ => (now.boot, None, false),
        };
        let cause = members.iter().filter(|it| !it.is_deleted).filter_map(|it| it.outdated).min();
        let is_replacing = !report.outdated.is_empty() || (before.is_some() && report.updated == report.pods);
        if let Some(cause) = cause.filter(|_| rolling_since.is_none() && is_replacing) {
            let cause = match cause {
                Outdated::Template => "its template has changed",
                Outdated::Restart => "a restart was asked for",
                Outdated::Values => "a ConfigMap or Secret that it uses has changed",
            };
            rolling_since = Some(now.boot);
            self.emit(
                key,
                Event::new(now.wall, EventKind::RolloutStarted, format!("a rollout of {key} begins")).cause(cause),
            );
        }
        let limit = Duration::from_secs(spec.progress_deadline_seconds.into());
        let deadline = began.max(newest.unwrap_or(began)) + limit;
        // No other kind could set a longer one.
        let has_deadline = report.stage == RolloutStage::Progressing && key.kind == Kind::Deployment;
        if has_deadline && deadline <= now.boot {
            report.stage = RolloutStage::Stalled;
            if !was_stalled {
                let message = format!("the rollout of {key} has made no progress for {}", human(limit));
                let mut event = Event::new(now.wall, EventKind::RolloutStalled, message);
                event.cause = report.obstacle.as_ref().map(|obstacle| match obstacle {
                    Obstacle::Pod(pod) => format!("it waits for pod {}", pod.name),
                    Obstacle::Other(why) => why.clone(),
                });
                self.emit(key, event.warn());
            }
        }
        if let Some(since) = rolling_since.take_if(|_| report.stage == RolloutStage::Complete) {
            let took = now.boot.since(since);
            let message = format!("the rollout of {key} is complete, after {}", human(took));
            self.emit(key, Event::new(now.wall, EventKind::RolloutComplete, message).elapsed(took));
        }
        self.tracked.get_mut(key)?.watch = Some(Watch { target, stage: report.stage, began, rolling_since });
        (has_deadline && deadline > now.boot).then_some(deadline)
    }
}
