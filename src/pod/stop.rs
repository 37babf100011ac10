//! Termination: why a pod or container stops, and the order of hooks and signals within one grace period.

use std::time::Duration;

use super::calls::{RetryDelay, Slot};
use super::restart::Fate;
use super::scratch::Tracking;
use super::state::{Certainty, Delay, Deletion, HookState, PodStop, StopCause, StopStage, Stopping};
use super::time::seconds;
use super::{Call, EventKind, Failure, FailureKind, Grace, Machine, Moment, Outcome, Stage, human};
use crate::spec::{HookKind, RestartPolicy, Role, Signal};

/// A signalled container lives at least this long, whatever the deadline.
const SIGNAL_FLOOR: Duration = Duration::from_secs(2);
/// A delete has at least this grace. Hooks and order get as much when the deadline passed during an outage.
pub(super) const MIN_GRACE: Duration = Duration::from_secs(1);

impl Stopping {
    pub fn kill_time(&self, signalled: Moment) -> Moment {
        self.deadline.max(signalled + SIGNAL_FLOOR)
    }
}

impl Machine {
    pub(super) fn grace(&self) -> Duration {
        seconds(self.pod.spec.termination_grace_period_seconds)
    }

    pub(super) fn request_deletion(&mut self, grace: Grace) {
        let grace_seconds = match grace {
            Grace::FromSpec => self.pod.spec.termination_grace_period_seconds,
            Grace::Seconds(seconds) => seconds,
            Grace::Kill => 0,
        };
        // A later request can only shorten the grace.
        match &mut self.state.deletion {
            None => {
                self.state.deletion = Some(Deletion { requested: self.now.wall, grace_seconds, waiting: Some(grace) });
            }
            Some(deletion) if grace == Grace::Kill || grace_seconds < deletion.grace_seconds => {
                (deletion.grace_seconds, deletion.waiting) = (grace_seconds, Some(grace));
            }
            Some(_) => {}
        }
    }

    /// Begins whichever pod-wide stop is called for.
    pub(super) fn begin_due_stop(&mut self) {
        if let Some(deletion) = &mut self.state.deletion
            && let Some(grace) = deletion.waiting.take()
        {
            let forced = grace == Grace::Kill;
            let length = if forced { Duration::ZERO } else { seconds(deletion.grace_seconds).max(MIN_GRACE) };
            self.stop_pod(StopCause::Deleted, length);
            if let Some(stop) = &mut self.state.stop {
                stop.forced |= forced;
            }
        }
        if self.stage() < Stage::Terminating {
            self.begin_own_stop();
        }
        // Last, so that a pod whose work is done keeps its result.
        match self.state.shutdown {
            Some(deadline) => self.stop_for_shutdown(deadline),
            None => self.end_suspension(),
        }
    }

    /// A stop whose cause lies in the pod itself.
    fn begin_own_stop(&mut self) {
        let is_done = |fate| matches!(fate, Fate::Succeeded | Fate::Failed);
        let active_deadline = self.pod.spec.active_deadline_seconds;
        if self.state.outcome.is_some() {
            // Only `Input::Fail` ends a pod that is not stopping.
            self.stop_pod(StopCause::JobFailed, self.grace());
        } else if self.inits().any(|index| self.fate(index) == Fate::Failed) {
            self.stop_pod(StopCause::InitFailed, self.grace());
        } else if self.apps().all(|index| is_done(self.fate(index))) {
            self.stop_pod(StopCause::Completed, self.grace());
        } else if active_deadline.is_some_and(|limit| self.due(self.state.accepted.boot + seconds(limit))) {
            let message = "Pod was active on the node longer than the specified deadline";
            self.conclude(false, Some(("DeadlineExceeded", message)));
            self.stop_pod(StopCause::DeadlineExceeded, self.grace());
        } else if self.state.sandbox.as_ref().is_some_and(|sandbox| sandbox.lost)
            && self
                .state
                .stop
                .as_ref()
                .is_none_or(|stop| !matches!(stop.cause, StopCause::SandboxLost | StopCause::Suspended))
        {
            self.stop_pod(StopCause::SandboxLost, self.grace());
        }
    }

    /// Begins a pod-wide stop, or joins the one in progress: the earlier deadline and the graver cause win.
    pub(super) fn stop_pod(&mut self, cause: StopCause, grace: Duration) {
        let (now, deadline) = (self.now.boot, self.now.boot + grace);
        let Some(stop) = &mut self.state.stop else {
            self.state.stop = Some(PodStop { cause, since: now, deadline, forced: false, stage: StopStage::InGrace });
            let message = format!("stopping, with {} of grace", human(grace));
            self.emit(EventKind::PodStopping, message).cause(cause).grace_left(grace);
            return;
        };
        if !stop.cause.is_final() {
            stop.cause = cause;
        }
        if deadline < stop.deadline && stop.stage != StopStage::Over {
            stop.deadline = deadline;
            let message = format!("the grace period now ends in {}", human(grace));
            self.emit(EventKind::GraceShortened, message).cause(cause).grace_left(grace);
        }
    }

    /// Begins the stop of one running container, for a cause of its own.
    pub(super) fn stop_container(&mut self, index: usize, cause: StopCause, grace: Duration) {
        if self.mark_stopping(index, cause, self.now.boot + grace, !grace.is_zero()) {
            let message = format!("stopping, with {} of grace", human(grace));
            let event = self.emit_for(index, EventKind::ContainerStopping, message).cause(cause).grace_left(grace);
            event.warn_if(!cause.asks_for_restart());
        }
    }

    /// Returns whether the container runs and was not yet stopping.
    fn mark_stopping(&mut self, index: usize, cause: StopCause, deadline: Moment, with_hook: bool) -> bool {
        self.abandon_hook(index, HookKind::PostStart, &cause.to_string());
        let hooked = with_hook && self.spec(index).lifecycle.pre_stop.is_some();
        let Some(running) = self.state.containers[index].running_mut() else { return false };
        if let Some(stopping) = &mut running.stopping {
            stopping.deadline = stopping.deadline.min(deadline);
            return false;
        }
        let pre_stop = if hooked { HookState::Due } else { HookState::Done };
        running.stopping =
            Some(Stopping { cause, since: self.now.boot, deadline, pre_stop, signalled: None, killed: false });
        true
    }

    /// Whether the container runs, or may be about to.
    pub(super) fn is_up(&self, index: usize) -> bool {
        let state = &self.state.containers[index];
        let is_starting = matches!(self.calls.call(Slot::Launch(index)), Some(Call::Start { .. }));
        state.running().is_some()
            || (state.live.is_some() && (is_starting || self.scratch[index].tracking.is_polling()))
    }

    /// The containers that must have exited before this one gets its signal in a pod-wide stop.
    pub(super) fn waits_for(&self, index: usize) -> impl Iterator<Item = usize> {
        let is_sidecar = self.role(index) == Role::Sidecar;
        let goes_first = move |other: usize| other > index || self.role(other) != Role::Sidecar;
        (0..self.apps().end).filter(move |&other| is_sidecar && goes_first(other) && self.is_up(other))
    }

    /// Whether this is a sidecar whose turn to stop has not come, so that it is kept running.
    pub(super) fn still_serves(&self, index: usize) -> bool {
        self.has_sandbox()
            && self.state.stop.as_ref().is_some_and(|stop| self.now.boot < stop.deadline)
            && self.state.containers[index].has_run()
            && self.waits_for(index).next().is_some()
    }

    pub(super) fn stop_containers(&mut self) {
        if let Some(stop) = self.state.stop.clone().filter(|stop| stop.stage != StopStage::Over) {
            self.watch_grace(&stop);
            for index in self.indexes() {
                // A sidecar that was restarted during the stop is set up before it is asked to wind down.
                let is_late = self.state.containers[index].running().is_some_and(|run| run.since.boot > stop.since);
                let is_setting_up = is_late && self.is_hook_open(index, HookKind::PostStart);
                if self.state.containers[index].running().is_none() {
                    if !self.still_serves(index) {
                        self.call_off_launch(index);
                    }
                } else if !(is_setting_up && self.still_serves(index)) {
                    self.mark_stopping(index, stop.cause, stop.deadline, stop.deadline > stop.since);
                }
            }
        }
        let is_leaving = self.leave_services();
        // Backwards, so that signals which fall due together still go out in order.
        for index in self.ephemerals().chain(self.apps()).chain(self.inits().rev()) {
            self.wind_down(index, is_leaving);
        }
    }

    fn watch_grace(&mut self, stop: &PodStop) {
        let still_up: Vec<usize> = self.indexes().filter(|&index| self.is_up(index)).collect();
        if stop.stage == StopStage::InGrace && self.due(stop.deadline) && !still_up.is_empty() {
            let message = format!("the grace period of {} has run out", human(stop.deadline.since(stop.since)));
            let cause = format!("still running: {}", self.names(still_up));
            self.emit(EventKind::GraceExpired, message).warn().cause(cause).grace_left(Duration::ZERO);
            self.set_stop_stage(StopStage::OutOfGrace);
        }
    }

    fn set_stop_stage(&mut self, stage: StopStage) {
        if let Some(stop) = &mut self.state.stop {
            stop.stage = stage;
        }
    }

    /// Takes one stopping container through its hook, its turn, its signal and SIGKILL.
    fn wind_down(&mut self, index: usize, is_leaving_services: bool) {
        let Some(stopping) = self.state.containers[index].stopping_mut().cloned() else { return };
        if self.state.stop.as_ref().is_some_and(|stop| stop.forced) {
            self.abandon_hook(index, HookKind::PreStop, "the pod is being killed");
            return self.kill(index, "the pod was deleted by force".into());
        }
        if let Some(signalled) = stopping.signalled {
            if self.due(stopping.kill_time(signalled)) {
                let signal = self.state.containers[index].live.as_ref().map_or(Signal::TERM, |live| live.stop_signal);
                self.kill(index, format!("it ignored {signal} for {}", human(self.now.boot.since(signalled))));
            }
            return;
        }
        if is_leaving_services {
            return;
        }
        let slept_through = stopping.since < stopping.deadline && stopping.deadline <= self.resumed;
        let deadline = if slept_through { self.resumed + MIN_GRACE } else { stopping.deadline };
        self.run_hook(index, HookKind::PreStop);
        if self.due(deadline) {
            self.abandon_hook(index, HookKind::PreStop, "it used up the grace period");
        } else if self.is_hook_open(index, HookKind::PreStop)
            || (self.state.stop.is_some() && self.waits_for(index).next().is_some())
        {
            return;
        }
        if self.scratch[index].tracking == Tracking::SignalFailed && self.due(deadline + SIGNAL_FLOOR) {
            self.kill(index, "its stop signal could not be delivered".into());
        } else if let Some(live) = &self.state.containers[index].live {
            self.call(Call::Signal { container: index, id: live.identity.id.clone(), signal: live.stop_signal });
        }
    }

    fn kill(&mut self, index: usize, cause: String) {
        let state = &mut self.state.containers[index];
        let Some(id) = state.running_id().cloned() else { return };
        if state.stopping_mut().is_some_and(|stopping| !std::mem::replace(&mut stopping.killed, true)) {
            let event = self.emit_for(index, EventKind::ContainerKilled, "killing it with SIGKILL").warn();
            event.cause(cause).grace_left(Duration::ZERO).signal = Some(Signal::KILL);
        }
        self.call(Call::Kill { container: index, id });
    }

    pub(super) fn signal_confirmed(&mut self, index: usize, signal: Signal) {
        let now = self.now.boot;
        let Some(stopping) = self.state.containers[index].stopping_mut() else { return };
        stopping.signalled = Some(now);
        self.report_signal(index, signal);
    }

    pub(super) fn report_signal(&mut self, index: usize, signal: Signal) {
        let Some(&mut Stopping { cause, since, deadline, .. }) = self.state.containers[index].stopping_mut() else {
            return;
        };
        let now = self.now.boot;
        let event = self.emit_for(index, EventKind::SignalSent, format!("sent {signal}")).cause(cause);
        event.elapsed(now.since(since)).grace_left(deadline.since(now)).signal = Some(signal);
    }

    pub(super) fn kill_confirmed(&mut self, index: usize) {
        self.scratch[index].tracking.poll();
        self.calls.pause(Slot::Kill(index), RetryDelay::SLOW, self.now.boot);
    }

    pub(super) fn signal_failed(&mut self, index: usize, failure: &Failure) {
        self.scratch[index].tracking.poll();
        if !failure.is_transient()
            && std::mem::replace(&mut self.scratch[index].tracking, Tracking::SignalFailed) != Tracking::SignalFailed
            && failure.kind != FailureKind::NotFound
        {
            self.emit_for(index, EventKind::SignalFailed, "cannot signal it; trying again").warn().cause(failure);
        }
    }

    /// Once nothing runs, ends the stop: in a result, a new sandbox or a new start sequence.
    pub(super) fn finish_stop(&mut self) {
        let Some(stop) = self.state.stop.clone().filter(|stop| stop.stage != StopStage::Over) else { return };
        let is_settled = |index: usize| {
            self.state.containers[index].ended.as_ref().is_none_or(|ended| ended.exit.certainty == Certainty::Final)
        };
        let (inits_settled, all_settled) = (self.inits().all(is_settled), self.indexes().all(is_settled));
        if stop.cause == StopCause::InitFailed && inits_settled {
            self.conclude(false, None);
        }
        let is_busy =
            |index: usize| self.state.containers[index].live.is_some() || self.calls.get(Slot::Launch(index)).is_some();
        let needs_reasons = stop.cause != StopCause::Restart;
        if self.indexes().any(is_busy) || self.awaits_listing() || (needs_reasons && !all_settled) {
            return;
        }
        let took = self.now.boot.since(stop.since);
        self.emit(EventKind::PodStopped, format!("every container has stopped, after {}", human(took))).elapsed(took);
        match stop.cause {
            StopCause::Restart => {
                (self.state.stop, self.state.progress) = (None, 0);
                self.state.containers.iter_mut().for_each(|container| container.backoff = Delay::default());
                // The sandbox may have died meanwhile, or nothing may be left to run.
                return self.begin_due_stop();
            }
            StopCause::SandboxLost if self.deserves_new_sandbox() => {}
            StopCause::SandboxLost | StopCause::Completed => {
                self.stop_pod(StopCause::Completed, self.grace());
                self.conclude(self.apps().all(|index| self.fate(index) == Fate::Succeeded), None);
            }
            _ => {}
        }
        self.set_stop_stage(StopStage::Over);
    }

    /// A cluster's controllers wait for a phase, whatever the restart policy. The delete may come after the last exit.
    pub(super) fn conclude_deletion(&mut self) {
        if self.settings.is_replaced_elsewhere && self.stage() >= Stage::Stopped && self.state.outcome.is_none() {
            let code = |index: usize| self.state.containers[index].ended.as_ref().map(|ended| ended.exit.code);
            self.conclude(self.apps().all(|index| code(index) == Some(0)), None);
        }
    }

    fn deserves_new_sandbox(&self) -> bool {
        let has_begun = self.state.containers.iter().any(|container| container.has_run());
        let may_begin = |index: usize| {
            !has_begun
                || self.pod.spec.restart_policy != RestartPolicy::Never
                || self.policy(index) != RestartPolicy::Never
        };
        self.apps()
            .any(|index| self.fate(index) == Fate::Run && (self.state.containers[index].has_run() || may_begin(index)))
    }

    pub(super) fn conclude(&mut self, succeeded: bool, why: Option<(&str, &str)>) {
        let (reason, message) = why.map(|(reason, message)| (reason.to_owned(), message.to_owned())).unzip();
        self.state.outcome.get_or_insert(Outcome { succeeded, at: self.now.boot, reason, message });
    }
}
