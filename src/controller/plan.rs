//! What a kind's rule is given, and what it answers.

use std::collections::BTreeMap;

use crate::pod::{End, Moment};
use crate::store::{JobStatus, Slot};

/// One of an object's pods.
#[derive(Debug, Clone, Default)]
pub struct Member {
    /// Whether it is what the template calls for now.
    pub is_current: bool,
    pub is_deleted: bool,
    /// It waits for room, which is no failure at its work, so it has no `end`.
    pub is_refused: bool,
    pub accepted: Moment,
    pub ready_since: Option<Moment>,
    /// Failures of its containers that were, or will be, followed by a restart.
    pub retries: u32,
    pub end: Option<End>,
}

pub type Members = BTreeMap<Slot, Member>;

#[derive(Debug, Default)]
pub struct Plan {
    /// In order. A slot that still has a pod is skipped: the rule is asked again when that has gone.
    pub create: Vec<Slot>,
    pub delete: Vec<Slot>,
    pub verdict: Option<JobVerdict>,
    /// `Some(None)` removes it.
    pub status: Option<Option<JobStatus>>,
    /// The plan may be another by then, even if no pod changes.
    pub deadline: Option<Moment>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum JobVerdict {
    Complete,
    /// The pods that still run are failed with this reason.
    Failed {
        reason: &'static str,
        message: String,
    },
}

impl Plan {
    pub fn review_at(&mut self, moment: Moment) {
        self.deadline = Some(self.deadline.map_or(moment, |sooner| sooner.min(moment)));
    }

    /// Leaves out what could not be taken back: a stop, and a run of a pod that can finish. Returns whether there was any.
    pub fn keep_to_what_is_safe(&mut self, can_finish: bool) -> bool {
        let is_cut = !self.delete.is_empty() || (can_finish && !self.create.is_empty());
        (self.delete, self.status) = (Vec::new(), None);
        self.create.retain(|_| !can_finish);
        is_cut
    }

    pub fn delete_all(members: &Members) -> Self {
        Self { delete: members.keys().copied().collect(), ..Self::default() }
    }
}
