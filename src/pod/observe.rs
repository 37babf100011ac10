//! Learning what the runtime did: exit events, listings and single looks. News never moves an instance backwards.

use std::time::Duration;

use super::calls::{RetryDelay, Slot};
use super::exit::{OOM_KILLED, SIGKILL_CODE, START_ERROR, STATUS_UNKNOWN, is_lost_code, plain_reason};
use super::machine::Link;
use super::state::{Certainty, Ended, Exit, HookState, Identity, Instance, Readiness, Running, StopCause};
use super::time::seconds;
use super::{Call, EventKind, Id, Listing, Machine, Moment, Now, Seen, SeenContainer, SeenExit, Wall, human};
use crate::spec::{HookKind, Role, Signal};

/// How long a published exit waits for the runtime's reason and the drained log.
const REASON_WAIT: Duration = Duration::from_secs(2);
/// Shims resend an exit with pauses of up to 5 s.
const LOST_CODE_WAIT: Duration = Duration::from_secs(6);
const CLOCK_DRIFT_MILLIS: u64 = 250;
pub(super) const SURVEY_TROUBLE: &str = "cannot list the pod in containerd";

impl Machine {
    /// Whether an event about this sandbox or container is for this pod.
    pub fn knows(&self, id: &Id) -> bool {
        self.state.sandbox.as_ref().is_some_and(|state| state.sandbox.id == *id)
            || self.state.containers.iter().any(|container| {
                container.is_live(id) || container.ended.as_ref().is_some_and(|ended| ended.identity.id == *id)
            })
    }

    /// Whether a listing of the pod's sandboxes and containers, each with whether it is up, holds no news.
    pub fn agrees_with(&self, listed: &[(Id, bool)]) -> bool {
        let sandbox = self.state.sandbox.iter().filter(|state| !state.lost).map(|state| &state.sandbox.id);
        let up: Vec<&Id> = sandbox.chain(self.running().map(|(_, id, _)| id)).collect();
        up.iter().all(|id| listed.iter().any(|(listed, _)| listed == *id))
            && listed.iter().all(|(id, is_up)| self.knows(id) && *is_up == up.contains(&id))
    }

    pub(super) fn survey(&mut self) {
        self.give_up_on_sandbox();
        // What is being made may or may not be in a listing, which could then prove nothing by its absence.
        let making = self.calls.any(|call| matches!(call, Call::RunSandbox { .. } | Call::Create { .. }));
        if self.wants_survey && !making && !matches!(self.link, Link::Away { .. }) && self.call(Call::List) {
            self.wants_survey = false;
        }
    }

    /// Nothing is made or declared gone while this holds.
    pub(super) fn is_surveying(&self) -> bool {
        self.wants_survey || self.calls.get(Slot::List).is_some()
    }

    pub(super) fn merge_listing(&mut self, Listing { sandboxes, mut containers }: Listing) {
        self.calls.resume(Slot::List);
        self.obstacle.take_if(|obstacle| obstacle.starts_with(SURVEY_TROUBLE));
        if self.link == Link::Unsurveyed {
            (self.link, self.resumed) = (Link::Known, self.now.boot);
        }
        self.merge_sandboxes(sandboxes, &containers);
        for index in self.indexes() {
            let live = &self.state.containers[index].live;
            if live.as_ref().is_some_and(|live| containers.iter().all(|seen| seen.id != live.identity.id)) {
                self.see(index, Seen::Absent);
            }
        }
        containers.sort_by_key(|seen| seen.attempt);
        for seen in containers {
            self.merge_container(seen);
        }
        self.salvaging = false;
    }

    fn merge_container(&mut self, seen: SeenContainer) {
        let Some(index) = self.pod.spec.index_of(&seen.name) else {
            return self.leave_over(Call::RemoveContainer(seen.id));
        };
        let state = &mut self.state.containers[index];
        if state.is_live(&seen.id) {
            return self.see(index, seen.state);
        }
        if state.ended_as(&seen.id).is_some() {
            return;
        }
        let is_newer = seen.attempt >= state.next_attempt() && state.live.is_none();
        let removal = Call::RemoveContainer(seen.id.clone());
        if !is_newer || self.leftovers.contains(&removal) || self.is_over() {
            return self.leave_over(removal);
        }
        // It was made after the record was last written.
        if self.sandbox_id() == Some(&seen.sandbox) && self.role(index) != Role::Ephemeral {
            self.state.progress = self.state.progress.max(index);
        }
        let identity = Identity { id: seen.id, sandbox: seen.sandbox, attempt: seen.attempt, image: seen.image };
        self.take_instance(index, identity, seen.stop_signal);
        self.see(index, seen.state);
    }

    pub(super) fn take_instance(&mut self, index: usize, identity: Identity, image_signal: Option<Signal>) {
        let stop_signal = self.spec(index).lifecycle.stop_signal.or(image_signal).unwrap_or(Signal::TERM);
        self.state.containers[index].live = Some(Instance { identity, stop_signal, running: None });
        self.calls.resume(Slot::Launch(index));
    }

    pub(super) fn inspected(&mut self, index: usize, id: &Id, seen: Seen) {
        if self.state.containers[index].is_live(id) {
            let is_running = self.state.containers[index].running().is_some();
            self.scratch[index].in_doubt &= is_running;
            self.see(index, seen);
        } else {
            self.settle(index, id, seen);
        }
        self.calls.pause(Slot::Inspect(index), RetryDelay::FAST, self.now.boot);
    }

    /// Applies the runtime's word on the live instance.
    fn see(&mut self, index: usize, seen: Seen) {
        let is_running = self.state.containers[index].running().is_some();
        if !is_running && matches!(self.calls.call(Slot::Launch(index)), Some(Call::Start { .. })) {
            // The start's own reply will tell more.
            return;
        }
        match seen {
            Seen::Created => {}
            Seen::Running { started } if !is_running => self.mark_running(index, started),
            // A status lags behind a signal, so a stopping container stays in doubt.
            Seen::Running { .. } => {
                self.scratch[index].in_doubt &= self.state.containers[index].stopping_mut().is_some()
            }
            Seen::Unknown if is_running => {
                if !std::mem::replace(&mut self.scratch[index].in_doubt, true) {
                    let message = "containerd cannot tell whether it still runs; `podward restart` replaces it";
                    self.emit_for(index, EventKind::ContainerFailed, message).warn();
                }
            }
            Seen::Unknown | Seen::Absent if !is_running => self.discard_instance(index),
            Seen::Unknown | Seen::Absent => {
                let (code, reason) = STATUS_UNKNOWN;
                let message = "the container vanished from the runtime".to_owned();
                let exit =
                    Exit { code, reason: reason.into(), message, finished: self.now.wall, certainty: Certainty::Final };
                self.end_instance(index, exit, self.now.boot);
            }
            // A start that a crash cut off is not the container's failure.
            Seen::Exited(exit) if exit.reason == START_ERROR && !is_running && !self.scratch[index].start_refused => {
                self.discard_instance(index);
            }
            Seen::Exited(exit) => self.see_exit(index, exit),
        }
    }

    fn see_exit(&mut self, index: usize, SeenExit { code, reason, message, started, finished }: SeenExit) {
        let mut exit = Exit { code, reason, message, finished, certainty: Certainty::Final };
        if is_lost_code(code, &exit.reason) {
            exit.message = "the exit code was lost: containerd or its shim was down when the container ended".into();
            match self.scratch[index].early_exit {
                Some((code, _)) => (exit.code, exit.reason, exit.message) = (code, plain_reason(code), String::new()),
                None if self.has_sandbox() => exit.certainty = Certainty::AwaitsCode(self.now.boot + LOST_CODE_WAIT),
                None => {}
            }
        }
        let at = self.moment_of(index, finished);
        self.end_instance(index, exit, at);
        if let Some(ended) = &mut self.state.containers[index].ended {
            ended.started = started.or(ended.started);
        }
    }

    /// When a running container exited. The runtime has only the wall time, which is no use if that clock has jumped.
    fn moment_of(&self, index: usize, finished: Wall) -> Moment {
        let Now { boot: now, wall } = self.now;
        match self.state.containers[index].running().map(|running| running.since) {
            Some(since) if (wall.0 - since.wall.0).abs_diff(now.0 - since.boot.0) <= CLOCK_DRIFT_MILLIS => {
                now.minus(wall.since(finished)).max(since.boot)
            }
            _ => now,
        }
    }

    pub(super) fn mark_running(&mut self, index: usize, started: Wall) {
        let spec = self.spec(index);
        let age = self.now.wall.since(started);
        let outlived_startup = |probe: &crate::spec::Probe| {
            age > seconds(probe.initial_delay_seconds) + seconds(probe.period_seconds) * probe.failure_threshold
        };
        let hooked = spec.lifecycle.post_start.is_some() && !self.salvaging;
        let out_of_memory = self.scratch[index].early_oom;
        let running = Running {
            since: Now { boot: self.now.boot, wall: started },
            post_start: if hooked { HookState::Due } else { HookState::Done },
            startup_passed: spec.startup_probe.as_deref().is_none_or(|probe| self.salvaging && outlived_startup(probe)),
            readiness: if spec.readiness_probe.is_some() { Readiness::NeverPassed } else { Readiness::Passing },
            out_of_memory,
            stopping: None,
        };
        let Some(live) = &mut self.state.containers[index].live else { return };
        live.running = Some(running);
        let attempt = live.identity.attempt;
        let message = match attempt {
            0 => "started".to_owned(),
            restart => format!("started (restart {restart})"),
        };
        self.calls.resume(Slot::Launch(index));
        self.emit_for(index, EventKind::ContainerStarted, message).restart_count = Some(attempt);
        if out_of_memory {
            self.report_out_of_memory(index);
        }
        let scratch = &mut self.scratch[index];
        (scratch.obstacle, scratch.in_doubt) = (None, false);
        if let Some((code, at)) = scratch.early_exit.take() {
            self.end_by_event(index, code, at);
        }
    }

    pub(super) fn hear_exit(&mut self, id: &Id, code: i32, at: Wall) {
        if self.sandbox_id() == Some(id) {
            return self.lose_sandbox(&format!("its pause process exited with code {code}"));
        }
        for index in self.indexes() {
            let state = &mut self.state.containers[index];
            if state.running_id() == Some(id) {
                self.end_by_event(index, code, at);
            } else if state.is_live(id) {
                (self.scratch[index].early_exit, self.scratch[index].in_doubt) = (Some((code, at)), true);
            } else if let Some(Ended { exit, .. }) = state.ended_as(id)
                && is_lost_code(exit.code, &exit.reason)
                && self.state.outcome.is_none()
            {
                let (reason, message) = (plain_reason(code), String::new());
                *exit = Exit { code, reason, message, finished: at, certainty: Certainty::Final };
                let message = format!("the lost exit code was {code}");
                self.emit_for(index, EventKind::ExitCorrected, message).exit_code = Some(code);
            }
        }
    }

    fn end_by_event(&mut self, index: usize, code: i32, finished: Wall) {
        let certainty = Certainty::AwaitsReason(self.now.boot + REASON_WAIT);
        let exit = Exit { code, reason: plain_reason(code), message: String::new(), finished, certainty };
        self.end_instance(index, exit, self.now.boot);
    }

    pub(super) fn hear_out_of_memory(&mut self, id: &Id) {
        for index in self.indexes() {
            let state = &mut self.state.containers[index];
            let is_news = if state.running_id() == Some(id) {
                state.running_mut().is_some_and(|running| !std::mem::replace(&mut running.out_of_memory, true))
            } else if state.is_live(id) {
                self.scratch[index].early_oom = true;
                false
            } else {
                let exit = state.ended_as(id).map(|ended| &mut ended.exit).filter(|exit| exit.code != 0);
                exit.is_some_and(|exit| std::mem::replace(&mut exit.reason, OOM_KILLED.into()) != OOM_KILLED)
            };
            if is_news {
                self.report_out_of_memory(index);
            }
        }
    }

    fn report_out_of_memory(&mut self, index: usize) {
        let message = match &self.spec(index).resources.limits.memory {
            Some(limit) => format!("a process was killed for want of memory; the limit is {limit}"),
            None => "a process was killed for want of memory; the container has no limit of its own".to_owned(),
        };
        self.emit_for(index, EventKind::OomKilled, message).warn().cause(OOM_KILLED);
    }

    /// Drops an instance that never ran. Its attempt number is used again.
    pub(super) fn discard_instance(&mut self, index: usize) {
        if let Some(live) = self.state.containers[index].live.take() {
            self.leave_over(Call::RemoveContainer(live.identity.id));
            self.forget_instance(index);
        }
    }

    fn forget_instance(&mut self, index: usize) {
        for slot in [Slot::Inspect(index), Slot::Hook(index), Slot::Signal(index), Slot::Kill(index)] {
            self.cancel(slot);
        }
        self.calls.resume(Slot::Launch(index));
        self.end_probes(index);
        let probers = std::mem::take(&mut self.scratch[index].probers);
        self.scratch[index] = super::machine::Scratch { probers, ..Default::default() };
    }

    fn end_instance(&mut self, index: usize, mut exit: Exit, at: Moment) {
        // The exit often overtakes the reply to the signal that caused it.
        if let Some(&Call::Signal { signal, .. }) = self.calls.call(Slot::Signal(index)) {
            self.report_signal(index, signal);
        }
        for kind in [HookKind::PostStart, HookKind::PreStop] {
            self.abandon_hook(index, kind, "the container has exited");
        }
        let Some(Instance { identity, running, .. }) = self.state.containers[index].live.take() else { return };
        self.forget_instance(index);
        let heard_oom = running.as_ref().is_some_and(|running| running.out_of_memory);
        if exit.reason == OOM_KILLED && !heard_oom {
            self.report_out_of_memory(index);
        } else if heard_oom && exit.code != 0 {
            exit.reason = OOM_KILLED.into();
        }
        let ran = running.as_ref().map_or(Duration::ZERO, |running| at.since(running.since.boot));
        let stopping = running.as_ref().and_then(|running| running.stopping.as_ref());
        // The host may have gone down before the stop was through.
        let suspension = self.state.stop.as_ref().map(|stop| stop.cause).filter(|&cause| cause == StopCause::Suspended);
        let ended = Ended {
            identity,
            started: running.as_ref().map(|running| running.since.wall),
            stopped_because: stopping.map(|stopping| stopping.cause).or(suspension.filter(|_| running.is_some())),
            killed: stopping.is_some_and(|stopping| stopping.killed) && exit.code == SIGKILL_CODE,
            exit,
        };
        let (code, reason) = (ended.exit.code, ended.exit.reason.clone());
        let message =
            if running.is_some() { format!("{} after {}", ended.describe(), human(ran)) } else { ended.describe() };
        let event = self.emit_for(index, EventKind::ContainerExited, message).cause(reason).elapsed(ran);
        event.warn_if(code != 0 && (stopping.is_none() || ended.killed)).exit_code = Some(code);
        if let Some(stopping) = stopping {
            event.grace_left(stopping.deadline.since(at));
        }

        let state = &mut self.state.containers[index];
        state.ended_before = state.ended.replace(ended);
        if let Some(before) = &mut state.ended_before {
            before.exit.certainty = Certainty::Final;
            state.earlier_failures = state.earlier_failures.saturating_add(before.has_failed().into());
            let removal = Call::RemoveContainer(before.identity.id.clone());
            self.leave_over(removal);
        }
        if self.state.progress == index && self.role(index) == Role::App {
            self.state.progress += 1;
        }
        self.schedule_restart(index, ran, at);
    }

    /// Asks after exits that lack their reason, and instances whose state is in doubt.
    pub(super) fn settle_exits(&mut self) {
        for index in self.indexes() {
            let state = &self.state.containers[index];
            let doubted = state.live.as_ref().filter(|_| self.scratch[index].in_doubt);
            let mut ask_about = doubted.map(|live| live.identity.id.clone());
            if let Some(Ended { identity, exit, .. }) = &state.ended
                && let Certainty::AwaitsReason(until) | Certainty::AwaitsCode(until) = exit.certainty
            {
                let awaited = matches!(exit.certainty, Certainty::AwaitsReason(_)).then(|| identity.id.clone());
                if !self.due(until) {
                    ask_about = awaited.or(ask_about);
                } else if let Some(ended) = &mut self.state.containers[index].ended {
                    ended.exit.certainty = Certainty::Final;
                }
            }
            if let Some(id) = ask_about {
                self.call(Call::Inspect { container: index, id });
            }
        }
    }

    fn settle(&mut self, index: usize, id: &Id, seen: Seen) {
        let Some(ended) = self.state.containers[index].ended_as(id) else { return };
        match seen {
            Seen::Exited(seen) => {
                // The news of an OOM kill travels apart from the exit.
                let unexplained = ended.exit.code == SIGKILL_CODE && !ended.killed && ended.exit.reason != OOM_KILLED;
                if unexplained && seen.reason != OOM_KILLED && !self.scratch[index].asked_twice {
                    self.scratch[index].asked_twice = true;
                    return;
                }
                let is_oom_news = seen.reason == OOM_KILLED && ended.exit.reason != OOM_KILLED;
                // The event's code wins over a status that may have lost it.
                if seen.code == ended.exit.code {
                    ended.exit.message = seen.message;
                    if ended.exit.reason != OOM_KILLED {
                        ended.exit.reason = seen.reason;
                    }
                }
                (ended.exit.certainty, ended.started) = (Certainty::Final, seen.started.or(ended.started));
                if is_oom_news {
                    self.report_out_of_memory(index);
                }
            }
            Seen::Absent => ended.exit.certainty = Certainty::Final,
            Seen::Created | Seen::Running { .. } | Seen::Unknown => {}
        }
    }
}
