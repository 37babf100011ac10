//! A pod that has to make way: it fails, and stops in the usual order within the time that it is given.

use std::time::Duration;

use super::state::StopCause;
use super::stop::MIN_GRACE;
use super::{Condition, ConditionKind, EventKind, Machine, Stage, Truth};

/// The reason of a pod that was evicted, or was refused because the node is under pressure.
pub const EVICTED: &str = "Evicted";

#[derive(Debug, Clone)]
pub struct Eviction {
    pub kind: EvictionKind,
    /// With the figures that chose this pod.
    pub message: String,
    /// `None` leaves the pod its own grace period.
    pub max_grace: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EvictionKind {
    Pressure,
    /// It has used more disk than its own manifest allows.
    StorageLimit,
    Preemption,
}

impl EvictionKind {
    /// Whether it is no fault of the pod's, so that a Job may want to overlook it.
    pub fn is_disruption(self) -> bool {
        self != Self::StorageLimit
    }
}

impl Machine {
    /// A pod that is ending already keeps its result, and only loses time.
    pub(super) fn evict(&mut self, Eviction { kind, message, max_grace }: Eviction) {
        let (cause, reason) = match kind {
            EvictionKind::Pressure => (StopCause::Evicted, EVICTED),
            EvictionKind::StorageLimit => (StopCause::OverStorageLimit, EVICTED),
            EvictionKind::Preemption => (StopCause::Preempted, "Preempting"),
        };
        if self.stage() < Stage::Terminating {
            self.emit(EventKind::PodEvicted, message.clone()).warn().cause(reason);
            self.conclude(false, Some((reason, &message)));
            self.state.evicted = Some(self.now.wall);
        }
        let grace = max_grace.map_or(self.grace(), |max| max.min(self.grace()));
        self.stop_pod(cause, grace.max(MIN_GRACE));
    }

    pub(super) fn eviction(&self) -> Option<EvictionKind> {
        match self.state.stop.as_ref()?.cause {
            StopCause::Evicted => Some(EvictionKind::Pressure),
            StopCause::OverStorageLimit => Some(EvictionKind::StorageLimit),
            StopCause::Preempted => Some(EvictionKind::Preemption),
            _ => None,
        }
    }

    pub(super) fn disruption_condition(&self) -> Option<Condition> {
        let (outcome, at) = self.state.outcome.as_ref().zip(self.state.evicted)?;
        self.eviction()?.is_disruption().then(|| Condition {
            r#type: ConditionKind::DisruptionTarget,
            status: Truth::True,
            last_transition_time: at.whole_seconds(),
            reason: Some("TerminationByKubelet".into()),
            message: outcome.message.clone(),
        })
    }
}
