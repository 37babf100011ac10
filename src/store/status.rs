//! What an object must remember that its pods cannot.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Slot, Store};
use crate::spec::ObjectKey;

/// The attempts of a Job that are counted here, so that their pods can go. Its size does not grow with their number.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    /// The indexes that have succeeded, as ranges from key to value, the value excluded.
    succeeded: BTreeMap<u32, u32>,
    /// How often each other index has failed.
    retries: BTreeMap<u32, u32>,
    pub failed: u32,
}

impl JobStatus {
    pub fn succeeded(&self) -> u32 {
        self.succeeded.iter().map(|(from, to)| to - from).sum()
    }

    /// The first index from this one on that has not succeeded.
    pub fn next_open(&self, index: u32) -> u32 {
        self.succeeded.range(..=index).next_back().map_or(index, |(_, &to)| to.max(index))
    }

    pub fn retries(&self, index: u32) -> u32 {
        self.retries.get(&index).copied().unwrap_or(0)
    }

    pub fn covers(&self, slot: Slot) -> bool {
        self.next_open(slot.index) != slot.index || slot.retry < self.retries(slot.index)
    }

    /// Counts an attempt, and the earlier ones of its index, which have all failed.
    pub fn add(&mut self, slot @ Slot { index, retry }: Slot, has_succeeded: bool) {
        if self.covers(slot) {
            return;
        }
        let failures = retry + u32::from(!has_succeeded);
        self.failed += failures - self.retries.remove(&index).unwrap_or(0);
        if has_succeeded {
            let to = self.succeeded.remove(&(index + 1)).unwrap_or(index + 1);
            let joined = self.succeeded.range(..index).next_back().filter(|(_, end)| **end == index);
            self.succeeded.insert(joined.map_or(index, |(from, _)| *from), to);
        } else {
            self.retries.insert(index, failures);
        }
    }
}

impl Store {
    /// What is on disk, which is empty at first. `None` if that cannot be read, or is being removed.
    pub fn status(&self, key: &ObjectKey) -> Option<&JobStatus> {
        static EMPTY: JobStatus = JobStatus { succeeded: BTreeMap::new(), retries: BTreeMap::new(), failed: 0 };
        let file = self.status_file(key);
        let is_going = self.writes.statuses.latest(&file).is_some_and(|(_, status)| status.is_none());
        (!is_going && !self.unreadable.contains_key(&file)).then(|| self.statuses.get(key).unwrap_or(&EMPTY))
    }

    /// Whether there is one on disk or on its way there, readable or not.
    pub fn has_status(&self, key: &ObjectKey) -> bool {
        let file = self.status_file(key);
        self.statuses.contains_key(key)
            || self.writes.statuses.latest(&file).is_some()
            || self.unreadable.contains_key(&file)
    }

    /// It shows, with a change of the object, once it would survive a power cut.
    pub fn set_status(&mut self, key: ObjectKey, status: Option<JobStatus>) {
        let (file, wanted) = (self.status_file(&key), (key, status));
        if self.writes.statuses.latest(&file) != Some(&wanted) {
            self.writes.statuses.add(file, wanted);
        }
    }
}
