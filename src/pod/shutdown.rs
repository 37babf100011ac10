//! The host's shutdown. A cluster replaces its pods elsewhere, so they end. A local pod is back after the boot.

use std::time::Duration;

use super::state::StopCause;
use super::stop::MIN_GRACE;
use super::{Machine, Moment, Stage};

/// Jobs' failure policies and users' scripts know a shutdown by these words.
pub const SHUTDOWN_REASON: &str = "Terminated";
const SHUTDOWN_MESSAGE: &str = "Pod was terminated in response to imminent node shutdown.";

impl Machine {
    /// The pod has its own grace period, if that is within `limit`.
    pub(super) fn request_shutdown(&mut self, limit: Duration) {
        self.state.shutdown.get_or_insert(self.now.boot + limit.min(self.grace()));
    }

    pub(super) fn stop_for_shutdown(&mut self, deadline: Moment) {
        let is_final = self.settings.is_replaced_elsewhere;
        if is_final && self.stage() < Stage::Terminating {
            self.conclude(false, Some((SHUTDOWN_REASON, SHUTDOWN_MESSAGE)));
        }
        // A stop with no grace at all would skip the hooks.
        let deadline = if deadline <= self.resumed { self.resumed + MIN_GRACE } else { deadline };
        self.stop_pod(
            if is_final { StopCause::Terminated } else { StopCause::Suspended },
            deadline.since(self.now.boot),
        );
    }

    /// After the boot, or when the shutdown was called off, the pod starts anew as it does when its sandbox has died.
    pub(super) fn end_suspension(&mut self) {
        let is_suspended = self.state.stop.as_ref().is_some_and(|stop| stop.cause == StopCause::Suspended);
        if is_suspended && self.stage() == Stage::Suspended {
            (self.state.stop, self.state.progress) = (None, 0);
        }
    }

    pub fn is_shutting_down(&self) -> bool {
        self.state.shutdown.is_some()
    }
}
