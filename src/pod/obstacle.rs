//! What holds up the pod as a whole.

use std::fmt;

use super::{EventKind, Failure, Machine};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Obstacle {
    operation: Operation,
    error: String,
}

/// The operation that fails.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Operation {
    List,
    Prepare,
    RunSandbox,
    Remove,
    CleanUp,
}

impl Operation {
    fn event(self) -> EventKind {
        match self {
            Self::List | Self::Prepare => EventKind::PodBlocked,
            Self::RunSandbox => EventKind::SandboxFailed,
            Self::Remove | Self::CleanUp => EventKind::CleanupFailed,
        }
    }

    fn complaint(self) -> &'static str {
        match self {
            Self::List => "cannot list the pod in containerd",
            Self::Prepare => "cannot prepare the pod",
            Self::RunSandbox => "cannot create the sandbox",
            Self::Remove => "cannot remove a dead container or sandbox",
            Self::CleanUp => "cannot clean up",
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.operation.complaint(), self.error)
    }
}

impl Machine {
    /// Shows what holds up the pod, and logs it unless it is a repeat.
    pub(super) fn note_obstacle(&mut self, operation: Operation, failure: &Failure) {
        let obstacle = Some(Obstacle { operation, error: failure.message.clone() });
        if !failure.is_transient() && self.obstacle != obstacle {
            self.obstacle = obstacle;
            self.emit(operation.event(), format!("{}; trying again", operation.complaint())).warn().cause(failure);
        }
    }

    pub(super) fn is_blocked_on(&self, operation: Operation) -> bool {
        self.obstacle.as_ref().is_some_and(|obstacle| obstacle.operation == operation)
    }

    pub(super) fn clear_obstacle(&mut self, operation: Operation) {
        self.obstacle.take_if(|obstacle| obstacle.operation == operation);
    }
}
