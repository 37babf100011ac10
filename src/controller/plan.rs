//! What a kind's rule is given, and what it answers.

use super::Report;
use crate::pod::{End, Moment, Now};
use crate::spec::{PodFailurePolicy, PodKey};
use crate::store::{Slot, Status};

/// One of an object's pods.
#[derive(Debug, Clone)]
pub struct Member {
    pub name: PodKey,
    pub slot: Slot,
    /// Why it is not what its owner calls for now.
    pub outdated: Option<Outdated>,
    pub is_deleted: bool,
    /// It waits for room, which is no failure at its work, so it has no `end`.
    pub is_refused: bool,
    /// It may not run beside the pod that replaces it.
    pub is_exclusive: bool,
    /// Whether a probe stands behind the readiness of each of its apps.
    pub is_probed: bool,
    pub accepted: Now,
    pub ready_since: Option<Moment>,
    /// Its readiness is only what was known earlier.
    pub is_in_doubt: bool,
    /// Failures of its containers that were, or will be, followed by a restart.
    pub retries: u32,
    pub end: Option<End>,
    pub failure_policy: PodFailurePolicy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outdated {
    Template,
    Restart,
    Values,
}

impl Member {
    pub fn is_current(&self) -> bool {
        self.outdated.is_none()
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    /// In order.
    pub create: Vec<Slot>,
    /// Like `create`, but beside a predecessor that stays. One that finds no room is not made.
    pub surge: Vec<Slot>,
    pub delete: Vec<PodKey>,
    /// Like `delete`, but with no successor to take over yet. So each stays until its successor would be able to start.
    pub stop_first: Vec<PodKey>,
    /// `Some(None)` removes it.
    pub status: Option<Option<Status>>,
    /// The plan may be another by then, even if no pod changes.
    pub deadline: Option<Moment>,
    pub report: Option<Report>,
}

impl Plan {
    pub fn review_at(&mut self, moment: Moment) {
        self.deadline = Some(self.deadline.map_or(moment, |sooner| sooner.min(moment)));
    }

    /// Leaves out what could not be taken back: a stop, and a run of a pod that can finish. Returns whether there was any.
    pub fn keep_to_what_is_safe(&mut self, can_finish: bool) -> bool {
        let replaces = !(self.delete.is_empty() && self.stop_first.is_empty() && self.surge.is_empty());
        let is_cut = replaces || (can_finish && !self.create.is_empty());
        (self.delete, self.stop_first, self.surge, self.status) = Default::default();
        self.create.retain(|_| !can_finish);
        is_cut
    }

    pub fn delete_all(members: &[Member]) -> Self {
        Self { delete: members.iter().map(|member| member.name.clone()).collect(), ..Self::default() }
    }
}
