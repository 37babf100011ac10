//! What an object must remember that its pods cannot.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Change, CronStatus, History, JobStatus, Store};
use crate::disk::Unreadable;
use crate::spec::{Kind, ObjectKey};

/// Its object's kind tells which it is.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Status {
    Job(JobStatus),
    Workload(History),
    CronJob(CronStatus),
}

impl Status {
    pub(super) fn decode(kind: Kind, json: &RawValue) -> serde_json::Result<Self> {
        match kind {
            Kind::Job => serde_json::from_str(json.get()).map(Self::Job),
            Kind::CronJob => serde_json::from_str(json.get()).map(Self::CronJob),
            _ => serde_json::from_str(json.get()).map(Self::Workload),
        }
    }
}

/// A part of a document, as it was submitted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Json(pub Arc<RawValue>);

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.get() == other.0.get()
    }
}

impl Store {
    /// What is on disk, which is empty at first. `None` if that cannot be read, or is being removed.
    pub fn job_status(&self, key: &ObjectKey) -> Option<&JobStatus> {
        let file = self.status_file(key);
        let is_going = self.writes.statuses.latest(&file).is_some_and(|(_, status)| status.is_none());
        (!is_going && !self.unreadable.contains_key(&file)).then(|| match self.statuses.get(key) {
            Some(Status::Job(status)) => status,
            _ => &super::job_status::EMPTY,
        })
    }

    /// On disk or on its way there.
    pub(super) fn latest_status(&self, key: &ObjectKey) -> Option<&Status> {
        self.writes.statuses.latest(&self.status_file(key)).map_or(self.statuses.get(key), |(_, it)| it.as_ref())
    }

    /// Whether there is one on disk or on its way there, readable or not.
    pub fn has_status(&self, key: &ObjectKey) -> bool {
        self.statuses.contains_key(key)
            || self.is_status_pending(key)
            || self.unreadable.contains_key(&self.status_file(key))
    }

    pub fn is_status_pending(&self, key: &ObjectKey) -> bool {
        self.writes.statuses.latest(&self.status_file(key)).is_some()
    }

    /// Whether writing it would overwrite what a newer podward wrote.
    pub fn is_status_newer(&self, key: &ObjectKey) -> bool {
        !self.unreadable.is_empty() && matches!(self.unreadable.get(&self.status_file(key)), Some(Unreadable::Newer(_)))
    }

    /// It shows, with a change of the object, once it would survive a power cut.
    pub fn set_status(&mut self, key: ObjectKey, status: Option<Status>) {
        let (file, wanted) = (self.status_file(&key), (key, status));
        if self.writes.statuses.latest(&file) != Some(&wanted) {
            self.writes.statuses.add(file, wanted);
        }
    }

    /// For one that is on disk.
    pub(super) fn take_status(&mut self, key: ObjectKey, status: Option<Status>) {
        self.statuses.remove(&key);
        self.statuses.extend(status.map(|status| (key.clone(), status)));
        if key.kind == Kind::CronJob {
            self.commit_jobs_of(&key);
        }
        self.changes.push(Change::Object(key));
    }
}
