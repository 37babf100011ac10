//! Running postStart and preStop. A hook that was cut off runs again; one that ended never does.

use super::calls::Slot;
use super::state::{HookState, StopCause};
use super::time::seconds;
use super::{Answer, Call, Event, EventKind, Machine, Verdict, human};
use crate::spec::{Hook, HookKind};

impl Machine {
    pub(super) fn run_post_starts(&mut self) {
        for index in self.indexes() {
            if self.state.stop.is_none() || self.still_serves(index) {
                self.run_hook(index, HookKind::PostStart);
            }
        }
    }

    fn hook_state(&mut self, index: usize, kind: HookKind) -> Option<&mut HookState> {
        let running = self.state.containers[index].running_mut()?;
        match kind {
            HookKind::PostStart => Some(&mut running.post_start),
            HookKind::PreStop => Some(&mut running.stopping.as_mut()?.pre_stop),
        }
    }

    pub(super) fn is_hook_open(&mut self, index: usize, kind: HookKind) -> bool {
        self.hook_state(index, kind).is_some_and(|state| state.is_open())
    }

    /// Begins the hook, or carries on with it, unless it has ended.
    pub(super) fn run_hook(&mut self, index: usize, kind: HookKind) {
        let now = self.now.boot;
        let Some(state) = self.hook_state(index, kind) else { return };
        let began = match *state {
            HookState::Done | HookState::GivenUp => return,
            HookState::Begun(began) => began,
            HookState::Due => {
                *state = HookState::Begun(now);
                self.emit_hook(index, kind, EventKind::HookStarted, "started".into());
                now
            }
        };
        if let Some(&Hook::Sleep { seconds: length }) = self.spec(index).lifecycle.hook(kind) {
            if self.due(began + seconds(length)) {
                self.hook_answered(index, kind, Answer::new(Verdict::Passed, "slept"));
            }
        } else if let Some(id) = self.state.containers[index].running_id().cloned() {
            self.call(Call::Hook { container: index, id, address: self.ips().first().copied(), kind });
        }
    }

    pub(super) fn hook_answered(&mut self, index: usize, kind: HookKind, answer: Answer) {
        let (event, verb) = match answer.verdict {
            Verdict::Passed => (EventKind::HookFinished, "finished"),
            Verdict::Warning => (EventKind::HookWarning, "got an error, which counts as success,"),
            Verdict::Failed | Verdict::Error => (EventKind::HookFailed, "failed"),
        };
        let outcome = if answer.passed() { HookState::Done } else { HookState::GivenUp };
        if let Some(event) = self.close_hook(index, kind, outcome, event, verb) {
            event.cause(&answer).warn_if(answer.verdict != Verdict::Passed);
        }
        if kind == HookKind::PostStart && !answer.passed() {
            self.stop_container(index, StopCause::PostStartFailed, self.grace());
        }
    }

    pub(super) fn abandon_hook(&mut self, index: usize, kind: HookKind, why: &str) {
        if let Some(event) = self.close_hook(index, kind, HookState::GivenUp, EventKind::HookAbandoned, "abandoned") {
            event.cause(why).warn();
        }
    }

    /// Ends an open hook. One that had begun gets an event.
    fn close_hook(
        &mut self,
        index: usize,
        kind: HookKind,
        outcome: HookState,
        event: EventKind,
        verb: &str,
    ) -> Option<&mut Event> {
        let state = self.hook_state(index, kind).filter(|state| state.is_open())?;
        let HookState::Begun(began) = std::mem::replace(state, outcome) else { return None };
        self.cancel(Slot::Hook(index));
        let took = self.now.boot.since(began);
        Some(self.emit_hook(index, kind, event, format!("{verb} after {}", human(took))).elapsed(took))
    }

    fn emit_hook(&mut self, index: usize, kind: HookKind, event: EventKind, what: String) -> &mut Event {
        let now = self.now.boot;
        let grace_left = self.state.containers[index].stopping_mut().map(|stopping| stopping.deadline.since(now));
        let event = self.emit_for(index, event, format!("{kind} hook {what}"));
        event.hook = Some(kind);
        match grace_left {
            Some(left) => event.grace_left(left),
            None => event,
        }
    }
}
