//! A CronJob's status is the source of its Jobs. So one write both uses a tick up and makes its Job.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::{Json, Source, Status, Store, Stored};
use crate::pod::Wall;
use crate::spec::{AnyKey, Kind, ObjectKey};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CronStatus {
    /// The CronJob's in the store, which its Jobs share.
    pub number: u64,
    /// With its time zone.
    pub schedule: String,
    /// The tick that was dealt with last.
    pub last_tick: Wall,
    /// Stretches of ticks that were dealt with, in order, both ends included. A clock that is set back meets them again.
    pub used: Vec<(Wall, Wall)>,
    /// The tick for which an active Job was removed. It runs however long that one takes to stop.
    pub replacing: Option<Wall>,
    pub last_schedule_time: Option<Wall>,
    pub last_successful_time: Option<Wall>,
    /// Oldest first.
    pub runs: Vec<Run>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub name: String,
    pub created: Wall,
    /// `None` for one that was started by hand.
    pub tick: Option<Wall>,
    /// An edit of the CronJob changes no Job that exists.
    pub job_template: Json,
}

impl Run {
    pub fn new(cron: &Stored, name: String, tick: Option<Wall>, created: Wall) -> Option<Self> {
        Some(Self { name, created, tick, job_template: cron.spec_field("jobTemplate")? })
    }

    pub fn key(&self, cron: &ObjectKey) -> ObjectKey {
        ObjectKey::new(Kind::Job, &cron.namespace, &self.name)
    }

    /// Why its Job would be refused, as for its name.
    pub fn check(&self, cron: &ObjectKey) -> Result<(), String> {
        self.job(cron, 0).and_then(|job| job.problem()).map_or(Ok(()), |problem| Err(problem.cause))
    }

    fn job(&self, cron: &ObjectKey, number: u64) -> Option<Stored> {
        let template: Value = serde_json::from_str(self.job_template.0.get()).ok()?;
        let mut annotations = template["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        match self.tick {
            Some(tick) => annotations.insert("batch.kubernetes.io/cronjob-scheduled-timestamp".into(), json!(tick)),
            None => annotations.insert("cronjob.kubernetes.io/instantiate".into(), json!("manual")),
        };
        let labels = template["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        let metadata =
            json!({"name": self.name, "namespace": cron.namespace, "labels": labels, "annotations": annotations});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": template["spec"]});
        let (source, key) = (Source::CronJob(cron.clone()), AnyKey::Known(self.key(cron)));
        let mut stored = Stored::recover(source, number, 1, key, to_raw_value(&job).ok()?.into());
        stored.created = Some(self.created);
        Some(stored)
    }
}

impl Store {
    /// On disk or on its way there.
    pub fn cron_status(&self, key: &ObjectKey) -> Option<&CronStatus> {
        if let Status::CronJob(status) = self.latest_status(key)? { Some(status) } else { None }
    }

    /// The object itself if it is one, or the CronJob whose Job it is.
    pub fn cron_job_of(&self, key: &ObjectKey) -> Option<ObjectKey> {
        match &self.get(key)?.source {
            Source::CronJob(cron) => Some(cron.clone()),
            _ => (key.kind == Kind::CronJob).then(|| key.clone()),
        }
    }

    pub(super) fn commit_jobs_of(&mut self, cron: &ObjectKey) {
        let source = Source::CronJob(cron.clone());
        let Some(Status::CronJob(status)) = self.statuses.get(cron) else { return self.commit(source, None) };
        let job = |run: &Run| {
            let mut known = self.sources.get(&source).into_iter().flatten();
            let known = known.find(|job| job.key.name() == run.name && job.created == Some(run.created)).cloned();
            known.or_else(|| run.job(cron, status.number).map(Arc::new))
        };
        let jobs = status.runs.iter().filter_map(job).collect();
        self.commit(source, Some(jobs));
    }
}
