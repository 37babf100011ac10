//! What a Job must remember of the pods that it has no more.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Revision, Slot};
use crate::pod::Wall;
use crate::spec::is_default;

pub(super) static EMPTY: JobStatus =
    JobStatus { succeeded: BTreeMap::new(), retries: BTreeMap::new(), failed: 0, ignored: 0, expired: None };

/// The attempts of a Job that are counted here, so that their pods can go. Its size does not grow with their number.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    /// The indexes that have succeeded, as ranges from key to value, the value excluded.
    succeeded: BTreeMap<u32, u32>,
    /// How often each other index has failed.
    retries: BTreeMap<u32, u32>,
    pub failed: u32,
    /// Those of the failures that a podFailurePolicy does not count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored: u32,
    /// Set once its pods are due to go by `ttlSecondsAfterFinished`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expired: Option<Expired>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expired {
    /// As with a pod, it takes a change of both of these to run the Job again.
    pub revision: Option<Revision>,
    pub decoded_template: String,
    pub summary: JobSummary,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobSummary {
    pub active: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub started: Option<Wall>,
    /// With the time of it.
    pub verdict: Option<(JobVerdict, Wall)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JobVerdict {
    Complete,
    /// The pods that still run are failed with this reason.
    Failed {
        reason: JobFailure,
        message: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum JobFailure {
    BackoffLimitExceeded,
    DeadlineExceeded,
    PodFailurePolicy,
}

impl JobFailure {
    pub fn name(self) -> &'static str {
        match self {
            Self::BackoffLimitExceeded => "BackoffLimitExceeded",
            Self::DeadlineExceeded => "DeadlineExceeded",
            Self::PodFailurePolicy => "PodFailurePolicy",
        }
    }
}

impl From<Expired> for JobStatus {
    fn from(expired: Expired) -> Self {
        Self { expired: Some(expired), ..Self::default() }
    }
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
