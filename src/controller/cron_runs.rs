//! A CronJob's Jobs, as they are made and removed by its rule or by a command. Each change is one of its status.

use anyhow::{Context, Result, ensure};

use super::cron_job::{Child, MAX_ACTIVE, Turn};
use super::plan::Plan;
use super::queue::{Owner, Wait};
use super::{Controller, CronReport, Report};
use crate::pod::{Event, EventKind, Grace, Now, Stage};
use crate::spec::{ConcurrencyPolicy, CronJob, Kind, Object, ObjectKey};
use crate::store::{CronStatus, Run, Source, Store, Stored};

impl Controller {
    fn cron_status<'a>(&'a self, store: &'a Store, key: &ObjectKey) -> Option<&'a CronStatus> {
        self.unsent_crons.get(key).or(store.cron_status(key))
    }

    fn is_busy(&self, cron: &ObjectKey) -> bool {
        self.pods.of_owner(cron).any(|(_, pod)| pod.info.stage < Stage::Stopped)
    }

    fn is_name_taken(&self, store: &Store, job: &ObjectKey) -> bool {
        store.get(job).is_some() || store.has_status(job) || self.pods.of_owner(job).next().is_some()
    }

    pub(super) fn reconcile_cron_job(&mut self, store: &Store, stored: &Stored, cron: &CronJob, now: Now) -> Plan {
        let key = &ObjectKey::new(Kind::CronJob, &cron.metadata.namespace, &cron.metadata.name);
        let before = store.cron_status(key);
        let child = |run: &Run| {
            let job = run.key(key);
            let is_ours =
                |it: &&std::sync::Arc<Stored>| it.source == Source::CronJob(key.clone()) && it.object().is_some();
            match (store.get(&job).filter(is_ours), self.report(&job)) {
                (None, _) => Some(Child::Finished { has_succeeded: false, at: run.created, is_expired: false }),
                (_, Some(Report::Job(it))) => {
                    Some(Child::of(it.verdict.as_ref(), store.job_status(&job).is_some_and(|it| it.expired.is_some())))
                }
                _ => None,
            }
        };
        // It is looked at again once its status is written, and once each of its Jobs has been looked at.
        let is_unsettled =
            store.is_status_pending(key) || self.unsent_crons.contains_key(key) || store.is_status_newer(key);
        let children = before.iter().flat_map(|status| &status.runs).map(child).collect::<Option<Vec<_>>>();
        let Some(children) = children.filter(|_| !is_unsettled) else {
            return Plan { report: self.report(key).cloned(), ..Plan::default() };
        };
        let mut turn = Turn {
            key,
            stored,
            spec: &cron.spec,
            zone: cron.spec.time_zone.as_ref().unwrap_or(&self.settings.time_zone),
            status: before.cloned().unwrap_or_else(|| CronStatus { number: stored.number, ..CronStatus::default() }),
            is_busy: self.is_busy(key),
            is_name_taken: &|name| self.is_name_taken(store, &ObjectKey::new(Kind::Job, &key.namespace, name)),
            now: now.wall,
            events: Vec::new(),
        };
        let (report, Turn { status, mut events, .. }) = (turn.take(&children), turn);
        let was_delayed =
            matches!(self.report(key), Some(Report::CronJob(CronReport { delay, .. })) if *delay == report.delay);
        if let Some(why) =
            report.delay.as_ref().filter(|_| !was_delayed && events.is_empty() && !report.active.is_empty())
        {
            events.push_mut(Event::new(now.wall, EventKind::TickDelayed, format!("{key} is late"))).warn().cause(why);
        }
        events.iter_mut().for_each(|event| self.emit(key, event));
        if before != Some(&status) {
            self.unsent_crons.insert(key.clone(), status);
        }
        self.queue.wait(&Owner::Local(key.clone()), Wait::ClockStep);
        let deadline = report.next_run.as_ref().map(|(next, _)| now.boot + next.since(now.wall));
        Plan { deadline, report: Some(Report::CronJob(report)), ..Plan::default() }
    }

    /// Whether this is a CronJob's Job that goes as soon as the disk has taken that.
    pub(super) fn is_being_removed(&self, store: &Store, job: &Stored) -> bool {
        let Source::CronJob(cron) = &job.source else { return false };
        let is_listed = |status: &CronStatus| status.runs.iter().any(|run| run.name == job.key.name());
        (store.get(cron).is_none() && store.is_whole()) || !self.cron_status(store, cron).is_some_and(is_listed)
    }

    /// Starts a Job now. Without a name it gets one from the time.
    pub fn run_cron_job(
        &mut self,
        store: &Store,
        key: &ObjectKey,
        name: Option<String>,
        now: Now,
    ) -> Result<ObjectKey> {
        let stored = store.get(key).with_context(|| key.not_found())?;
        let (Some(Object::CronJob(cron)), Some(Report::CronJob(report)), Some(status)) =
            (stored.object().map(|it| &**it), self.report(key), self.cron_status(store, key))
        else {
            anyhow::bail!("{key} is not in use; `podward get` lists what is wrong");
        };
        let name = name.unwrap_or_else(|| format!("{:.44}-manual-{}", key.name, now.wall.0 / 1000).replace(".-", "-"));
        let run = Run::new(stored, name, None, now.wall).with_context(|| key.not_found())?;
        let job = run.key(key);
        let is_listed = status.runs.iter().any(|it| it.name == run.name);
        ensure!(!is_listed && !self.is_name_taken(store, &job), "there is a {job} already; give another name");
        run.check(key).map_err(anyhow::Error::msg)?;
        let is_starting = status.runs.iter().any(|run| self.report(&run.key(key)).is_none());
        let (policy, is_active) =
            (cron.spec.concurrency_policy, is_starting || !report.active.is_empty() || self.is_busy(key));
        let fix = "wait for that, or delete it";
        ensure!(
            policy == ConcurrencyPolicy::Allow || !is_active,
            "a Job of {key} is active, and its concurrencyPolicy is {policy:?}; {fix}"
        );
        ensure!(report.active.len() < MAX_ACTIVE, "{MAX_ACTIVE} Jobs of {key} are active; delete some");
        let mut status = status.clone();
        status.runs.push(run);
        self.unsent_crons.insert(key.clone(), status);
        let message = format!("{key} starts Job {}", job.name);
        self.emit(key, Event::new(now.wall, EventKind::JobCreated, message).cause("it was asked for"));
        Ok(job)
    }

    /// For a `delete` of a CronJob or of one of its Jobs; returns whether it is such. Their pods go only once the status
    /// is written: after a crash in between, a Job without pods would run again.
    pub(super) fn delete_runs(&mut self, store: &Store, key: &ObjectKey, grace: Grace) -> bool {
        let jobs = match store.get(key).map(|stored| &stored.source) {
            Some(Source::CronJob(cron)) => {
                let Some(mut status) = self.cron_status(store, cron).cloned() else { return true };
                status.runs.retain(|run| run.name != key.name);
                self.unsent_crons.insert(cron.clone(), status);
                vec![key.clone()]
            }
            Some(_) if key.kind == Kind::CronJob => {
                self.cron_status(store, key).iter().flat_map(|it| &it.runs).map(|run| run.key(key)).collect()
            }
            _ => return false,
        };
        jobs.into_iter().for_each(|job| _ = self.tracked.entry(job).and_modify(|tracked| tracked.grace = grace));
        true
    }
}
