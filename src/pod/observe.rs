//! Learning what the runtime did: exit events, listings and inspections. None moves an instance backwards.

use std::time::Duration;

use super::calls::{RetryDelay, Slot};
use super::exit::SIGKILL_CODE;
use super::machine::{RecordStage, Relist, RuntimeState};
use super::obstacle::Operation;
use super::scratch::{EarlyEvents, OomRecheck, Scratch, Start, Tracking};
use super::state::{Certainty, Ended, Exit, HookState, Identity, Instance, Readiness, Running, StopCause};
use super::time::seconds;
use super::{
    Call, EventKind, ExitReason, Id, Listing, Machine, Moment, Now, Seen, SeenContainer, SeenExit, Stage, Wall, human,
};
use crate::spec::{HookKind, Role, Signal};

/// How long a published exit waits for the runtime's reason and the drained log.
const REASON_WAIT: Duration = Duration::from_secs(2);
/// Shims resend an exit with pauses of up to 5 s.
const LOST_CODE_WAIT: Duration = Duration::from_secs(6);
const CLOCK_DRIFT_MILLIS: u64 = 250;

impl Machine {
    /// The sandbox and the id of each container that runs, or whose start may be under way.
    pub fn live_instances(&self) -> impl Iterator<Item = (Id, Id)> {
        let live = self.state.containers.iter().filter_map(|container| container.live.as_ref());
        live.map(|live| (live.identity.sandbox.clone(), live.identity.id.clone()))
    }

    /// The sandbox and containers whose events are for this pod.
    pub fn ids(&self) -> impl Iterator<Item = &Id> {
        let instances = self.state.containers.iter().flat_map(|container| {
            let live = container.live.iter().map(|live| &live.identity.id);
            live.chain(container.ended.iter().map(|ended| &ended.identity.id))
        });
        self.sandbox_id().into_iter().chain(instances)
    }

    pub fn knows(&self, id: &Id) -> bool {
        self.ids().any(|known| known == id)
    }

    /// Whether a listing of the pod's sandboxes and containers, each with whether it is up, matches the state.
    pub fn agrees_with(&self, listed: &[(Id, bool)]) -> bool {
        let sandbox = self.state.sandbox.iter().filter(|state| !state.lost).map(|state| &state.sandbox.id);
        let up: Vec<&Id> = sandbox.chain(self.running().map(|(_, id, _)| id)).collect();
        up.iter().all(|id| listed.iter().any(|(listed, _)| listed == *id))
            && listed.iter().all(|(id, is_up)| self.knows(id) && *is_up == up.contains(&id))
    }

    pub(super) fn request_listing(&mut self) {
        self.set_relist(Relist::Due);
    }

    /// A runtime that is away is listed anyway when it is back.
    fn set_relist(&mut self, new: Relist) {
        if let RuntimeState::Unlisted(relist) | RuntimeState::Known(relist) = &mut self.runtime {
            *relist = new;
        }
    }

    fn is_listing_due(&self) -> bool {
        matches!(self.runtime, RuntimeState::Unlisted(Relist::Due) | RuntimeState::Known(Relist::Due))
    }

    pub(super) fn list_if_due(&mut self) {
        self.give_up_on_sandbox();
        // What is being made may or may not be in a listing, which could then prove nothing by its absence.
        let making = self.calls.any(|call| matches!(call, Call::RunSandbox { .. } | Call::Create { .. }));
        if self.is_listing_due() && !making && self.call(Call::List) {
            self.set_relist(Relist::NotDue);
        }
    }

    /// Nothing is made or declared gone while this holds.
    pub(super) fn awaits_listing(&self) -> bool {
        self.is_listing_due() || self.calls.get(Slot::List).is_some()
    }

    pub(super) fn merge_listing(&mut self, Listing { sandboxes, mut containers }: Listing) {
        self.calls.resume(Slot::List);
        self.clear_obstacle(Operation::List);
        if let RuntimeState::Unlisted(relist) = self.runtime {
            (self.runtime, self.resumed) = (RuntimeState::Known(relist), self.now.boot);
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
        if self.record == RecordStage::Lost {
            self.record = RecordStage::Unwritten;
        }
    }

    fn merge_container(&mut self, seen: SeenContainer) {
        let Some(index) = self.pod.spec.index_of(&seen.name) else {
            return self.discard_container(seen.id);
        };
        let state = &mut self.state.containers[index];
        if state.is_live(&seen.id) {
            return self.see(index, seen.state);
        }
        if state.ended_as(&seen.id).is_some() {
            return;
        }
        let is_newer = seen.attempt >= state.next_attempt() && state.live.is_none();
        if !is_newer || self.is_leftover(&seen.id) || self.stage() >= Stage::Stopped {
            return self.discard_container(seen.id);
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
            if self.state.containers[index].running().is_none() {
                self.scratch[index].tracking = Tracking::Events;
            }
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
            Seen::Created => match self.scratch[index].early.exit() {
                // As it boots, containerd kills a task that was never started.
                Some((SIGKILL_CODE, _)) => self.scratch[index].early = EarlyEvents::None,
                // It has run, though containerd went down before it had noted the start.
                Some((_, at)) => self.mark_running(index, at),
                None => {}
            },
            Seen::Running { started } if !is_running => self.mark_running(index, started),
            // A status lags behind a signal, so a stopping container is still polled.
            Seen::Running { .. } => {
                if self.state.containers[index].stopping_mut().is_none() {
                    self.scratch[index].tracking = Tracking::Events;
                }
            }
            Seen::Unknown if is_running => {
                if !self.scratch[index].tracking.is_polling() {
                    self.scratch[index].tracking.poll();
                    let message = "containerd cannot tell whether it still runs; `podward restart` replaces it";
                    self.emit_for(index, EventKind::ContainerFailed, message).warn();
                }
            }
            Seen::Unknown | Seen::Absent if !is_running => self.discard_instance(index),
            Seen::Unknown | Seen::Absent => {
                let (code, reason) = (SIGKILL_CODE, ExitReason::StatusUnknown);
                let message = "the container vanished from the runtime".to_owned();
                let exit = Exit { code, reason, message, finished: self.now.wall, certainty: Certainty::Final };
                self.end_instance(index, exit, self.now.boot);
            }
            // A start that a crash cut off is not the container's failure.
            Seen::Exited(exit)
                if exit.reason == ExitReason::StartError
                    && !is_running
                    && self.scratch[index].start != Start::Refused =>
            {
                self.discard_instance(index);
            }
            Seen::Exited(exit) => self.see_exit(index, exit),
        }
    }

    fn see_exit(&mut self, index: usize, SeenExit { code, reason, message, started, finished }: SeenExit) {
        let mut exit = Exit { code, reason, message, finished, certainty: Certainty::Final };
        if exit.has_lost_code() {
            if exit.message.is_empty() {
                exit.message =
                    "the exit code was lost: containerd or its shim was down when the container ended".into();
            }
            match self.scratch[index].early.exit() {
                Some((code, _)) => {
                    (exit.code, exit.reason, exit.message) = (code, ExitReason::of_code(code), String::new())
                }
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
        let is_salvaged = self.record == RecordStage::Lost;
        let hooked = spec.lifecycle.post_start.is_some() && !is_salvaged;
        let out_of_memory = self.scratch[index].early.has_oom_kill();
        let running = Running {
            // One that has run for long must not turn unready for its probe's initial delay.
            since: Now { boot: if is_salvaged { self.now.boot.minus(age) } else { self.now.boot }, wall: started },
            post_start: if hooked { HookState::Due } else { HookState::Done },
            startup_passed: spec.startup_probe.as_deref().is_none_or(|probe| is_salvaged && outlived_startup(probe)),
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
        (scratch.waiting, scratch.tracking) = (None, Tracking::Events);
        if let Some((code, at)) = std::mem::take(&mut scratch.early).exit() {
            self.end_by_event(index, code, at);
        }
    }

    pub(super) fn hear_exit(&mut self, id: &Id, code: i32, at: Wall) {
        if self.sandbox_id() == Some(id) {
            return self.lose_sandbox(&format!("its pause process exited with code {code}"));
        }
        // The runtime can miss an OOM kill, and a busy one's status can come too late to be waited for.
        if code == SIGKILL_CODE && self.knows(id) {
            self.begin(Call::FindOomKill(id.clone()));
        }
        for index in self.indexes() {
            let state = &mut self.state.containers[index];
            if state.running_id() == Some(id) {
                self.end_by_event(index, code, at);
            } else if state.is_live(id) {
                self.scratch[index].early.add_exit(code, at);
                self.scratch[index].tracking.poll();
            } else if let Some(Ended { exit, .. }) = state.ended_as(id)
                && exit.has_lost_code()
                && self.state.outcome.is_none()
            {
                let (reason, message) = (ExitReason::of_code(code), String::new());
                *exit = Exit { code, reason, message, finished: at, certainty: Certainty::Final };
                let message = format!("the lost exit code was {code}");
                self.emit_for(index, EventKind::ExitCorrected, message).exit_code = Some(code);
            }
        }
    }

    fn end_by_event(&mut self, index: usize, code: i32, finished: Wall) {
        let certainty = Certainty::AwaitsReason(self.now.boot + REASON_WAIT);
        let exit = Exit { code, reason: ExitReason::of_code(code), message: String::new(), finished, certainty };
        self.end_instance(index, exit, self.now.boot);
    }

    pub(super) fn hear_out_of_memory(&mut self, id: &Id) {
        for index in self.indexes() {
            let state = &mut self.state.containers[index];
            let is_new = if state.running_id() == Some(id) {
                state.running_mut().is_some_and(|running| !std::mem::replace(&mut running.out_of_memory, true))
            } else if state.is_live(id) {
                self.scratch[index].early.add_oom_kill();
                false
            } else {
                let exit = state.ended_as(id).map(|ended| &mut ended.exit).filter(|exit| exit.code != 0);
                exit.is_some_and(|exit| {
                    std::mem::replace(&mut exit.reason, ExitReason::OomKilled) != ExitReason::OomKilled
                })
            };
            if is_new {
                self.report_out_of_memory(index);
            }
        }
    }

    fn report_out_of_memory(&mut self, index: usize) {
        let message = match &self.spec(index).resources.limits.memory {
            Some(limit) => format!("a process was killed for want of memory; the limit is {limit}"),
            None => "a process was killed for want of memory; the container has no limit of its own".to_owned(),
        };
        self.emit_for(index, EventKind::OomKilled, message).warn().cause(ExitReason::OomKilled);
    }

    /// Drops an instance that never ran. Its attempt number is used again.
    pub(super) fn discard_instance(&mut self, index: usize) {
        if let Some(live) = self.state.containers[index].live.take() {
            self.discard_container(live.identity.id);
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
        self.scratch[index] = Scratch { probers, ..Default::default() };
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
        if exit.reason == ExitReason::OomKilled && !heard_oom {
            self.report_out_of_memory(index);
        } else if heard_oom && exit.code != 0 {
            exit.reason = ExitReason::OomKilled;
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
            let id = before.identity.id.clone();
            self.discard_container(id);
        }
        if self.state.progress == index && self.role(index) == Role::App {
            self.state.progress += 1;
        }
        self.schedule_restart(index, ran, at);
    }

    /// Asks after exits that lack their reason, and instances whose state is uncertain.
    pub(super) fn settle_exits(&mut self) {
        for index in self.indexes() {
            let state = &self.state.containers[index];
            let polled = state.live.as_ref().filter(|_| self.scratch[index].tracking.is_polling());
            let mut ask_about = polled.map(|live| live.identity.id.clone());
            if let Some(Ended { identity, exit, .. }) = &state.ended
                && let Certainty::AwaitsReason(until) | Certainty::AwaitsCode(until) = exit.certainty
            {
                let awaited = matches!(exit.certainty, Certainty::AwaitsReason(_)).then(|| identity.id.clone());
                // The wait for the reason begins when the runtime can be asked.
                let until = if awaited.is_some() { until.max(self.resumed + REASON_WAIT) } else { until };
                if !self.due(until) {
                    ask_about = awaited.or(ask_about);
                } else if let Some(ended) = &mut self.state.containers[index].ended {
                    ended.exit.certainty = Certainty::Final;
                }
            }
            if let Some(id) = ask_about {
                let code = self.state.containers[index].ended_as(&id).map(|ended| ended.exit.code);
                self.call(Call::Inspect { container: index, id, code });
            }
        }
    }

    fn settle(&mut self, index: usize, id: &Id, seen: Seen) {
        let Some(ended) = self.state.containers[index].ended_as(id) else { return };
        match seen {
            Seen::Exited(seen) => {
                let unexplained =
                    ended.exit.code == SIGKILL_CODE && !ended.killed && ended.exit.reason != ExitReason::OomKilled;
                if unexplained
                    && seen.reason != ExitReason::OomKilled
                    && self.scratch[index].oom_recheck == OomRecheck::Available
                {
                    self.scratch[index].oom_recheck = OomRecheck::Used;
                    return;
                }
                let is_new_oom_kill =
                    seen.reason == ExitReason::OomKilled && ended.exit.reason != ExitReason::OomKilled;
                // The event's code wins over a status that may have lost it.
                if seen.code == ended.exit.code && ended.exit.reason != ExitReason::OomKilled {
                    ended.exit.reason = seen.reason;
                }
                // A later look may have given up on a slow disk.
                if !seen.message.is_empty() || ended.exit.certainty != Certainty::Final {
                    ended.exit.message = seen.message;
                }
                (ended.exit.certainty, ended.started) = (Certainty::Final, seen.started.or(ended.started));
                if is_new_oom_kill {
                    self.report_out_of_memory(index);
                }
            }
            Seen::Absent => ended.exit.certainty = Certainty::Final,
            Seen::Created | Seen::Running { .. } | Seen::Unknown => {}
        }
    }
}
