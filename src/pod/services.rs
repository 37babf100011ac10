//! A pod that stops leaves its Services first, so that no new connection meets a process that is winding down.

use std::time::Duration;

use super::calls::Slot;
use super::state::{HookState, StopStage};
use super::{Call, EventKind, Machine, human};

/// Rules that cannot be written hold a stop up no longer than this.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Membership {
    /// Of the Services that select the pod.
    pub names: Vec<String>,
    /// In the stop that is under way.
    has_left: bool,
}

impl Machine {
    /// Whether hooks and signals have to wait.
    pub(super) fn leave_services(&mut self) -> bool {
        let Some(stop) = self.state.stop.clone().filter(|stop| stop.stage != StopStage::Over) else {
            self.services.has_left = false;
            self.cancel(Slot::Services);
            return false;
        };
        let stopping = || self.state.containers.iter().filter_map(|it| it.running()?.stopping.as_ref());
        let is_own = |since| since >= stop.since;
        // An earlier agent has seen to it.
        let has_begun = stopping()
            .any(|it| is_own(it.since) && (it.signalled.is_some() || matches!(it.pre_stop, HookState::Begun(_))));
        if self.services.has_left || self.services.names.is_empty() || has_begun || stopping().next().is_none() {
            return false;
        }
        if self.due((stop.since.max(self.resumed) + LEAVE_TIMEOUT).min(stop.deadline.max(self.resumed))) {
            self.cancel(Slot::Services);
            self.left_services(Some(format!("the packet rules took more than {}", human(LEAVE_TIMEOUT))));
            return false;
        }
        self.call(Call::LeaveServices);
        true
    }

    pub(super) fn left_services(&mut self, trouble: Option<String>) {
        self.services.has_left = true;
        let names = self.services.names.join(", ");
        let took = self.state.stop.as_ref().map_or(Duration::ZERO, |stop| self.now.boot.since(stop.since));
        match trouble {
            None => self.emit(EventKind::ServicesLeft, format!("left its Services: {names}")).elapsed(took),
            Some(why) => {
                self.emit(EventKind::ServicesLeft, format!("may still get traffic of: {names}")).warn().cause(why)
            }
        };
    }
}
