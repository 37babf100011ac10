//! When probes run, what their answers add up to, and what follows.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::Slot;
use super::state::{HookState, Readiness, StopCause};
use super::time::seconds;
use super::{Answer, Call, Event, EventKind, Failure, Machine, Moment, Verdict, Wall};
use crate::spec::{Probe, ProbeHandler, ProbeKind};

/// The gap between early tries is this, or a hundredth of the time spent trying if that is longer.
const EARLY_GAP: Duration = Duration::from_millis(100);

const STEP_MILLIS: i64 = 50;

#[derive(Debug, Default)]
pub(super) struct Probers([Prober; 3]);

#[derive(Debug, Default)]
struct Prober {
    /// `None` until the probe applies to the running instance.
    schedule: Option<Schedule>,
    /// Scheduled tries that count, in a row.
    failures: u32,
    successes: u32,
    /// Kept past the instance's end, to explain it.
    last: Option<ProbeReport>,
    /// The verdict and summary last logged for this instance.
    logged: Option<(Verdict, String)>,
}

#[derive(Debug, Clone, Copy)]
struct Schedule {
    first: Moment,
    next: Moment,
    next_early: Moment,
    /// Scheduled tries begun so far.
    tries: u32,
}

/// What one try of a probe came to.
#[derive(Debug, Clone)]
pub struct ProbeAttempt {
    pub answer: Answer,
    /// The runtime was seen not to answer meanwhile.
    pub runtime_stalled: bool,
}

impl ProbeAttempt {
    /// While containerd stands still, a container blocks on its output, well before containerd counts as away.
    fn is_excused(&self) -> bool {
        self.runtime_stalled && self.answer.verdict == Verdict::Failed
    }

    /// What it counts as.
    pub fn verdict(&self) -> Verdict {
        if self.is_excused() { Verdict::Error } else { self.answer.verdict }
    }
}

/// A probe's last answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeReport {
    pub answer: Answer,
    pub at: Wall,
    /// How often in a row it has answered so.
    pub repeats: u32,
}

impl Machine {
    fn prober(&mut self, index: usize, kind: ProbeKind) -> &mut Prober {
        &mut self.scratch[index].probers.0[kind as usize]
    }

    pub fn probe_report(&self, index: usize, kind: ProbeKind) -> Option<&ProbeReport> {
        self.scratch[index].probers.0[kind as usize].last.as_ref()
    }

    /// When the next scheduled try is due, and how many failures have been counted.
    pub(super) fn probe_outlook(&self, index: usize, kind: ProbeKind) -> Option<(Moment, u32)> {
        let prober = &self.scratch[index].probers.0[kind as usize];
        Some((prober.schedule?.next, prober.failures))
    }

    pub(super) fn run_probes(&mut self) {
        let pod = self.pod.clone();
        for (index, container) in pod.spec.all_containers().enumerate() {
            for kind in ProbeKind::ALL {
                match container.probe(kind) {
                    Some(probe) if self.probe_applies(index, kind) => self.run_probe(index, kind, probe),
                    Some(_) => self.end_probe(index, kind),
                    None => {}
                }
            }
        }
    }

    fn probe_applies(&self, index: usize, kind: ProbeKind) -> bool {
        let Some(running) = self.state.containers[index].running() else { return false };
        let may_kill = running.stopping.is_none() && self.state.stop.is_none();
        match kind {
            ProbeKind::Startup => may_kill && running.post_start == HookState::Done && !running.startup_passed,
            ProbeKind::Liveness => may_kill && running.is_started(),
            ProbeKind::Readiness => running.is_started(),
        }
    }

    fn end_probe(&mut self, index: usize, kind: ProbeKind) {
        self.cancel(Slot::Probe(index, kind));
        let prober = self.prober(index, kind);
        *prober = Prober { last: prober.last.take(), ..Prober::default() };
    }

    pub(super) fn end_probes(&mut self, index: usize) {
        ProbeKind::ALL.into_iter().for_each(|kind| self.end_probe(index, kind));
    }

    /// Failures around an outage may be the outage's doing, so counts start afresh.
    pub(super) fn forget_probe_failures(&mut self) {
        for index in self.indexes() {
            for kind in [ProbeKind::Startup, ProbeKind::Liveness] {
                self.cancel(Slot::Probe(index, kind));
                self.prober(index, kind).failures = 0;
            }
        }
    }

    fn run_probe(&mut self, index: usize, kind: ProbeKind, probe: &Probe) {
        let state = &self.state.containers[index];
        let (Some(id), Some(running)) = (state.running_id().cloned(), state.running()) else { return };
        let is_exec = matches!(probe.handler, ProbeHandler::Exec(_));
        if is_exec && !self.is_current() {
            return;
        }
        let awaits_first_pass = match kind {
            ProbeKind::Startup => true,
            ProbeKind::Liveness => false,
            ProbeKind::Readiness => running.readiness == Readiness::NeverPassed,
        };
        let (now, period, slot) = (self.now.boot, seconds(probe.period_seconds), Slot::Probe(index, kind));
        let first = now.max(running.since.boot + seconds(probe.initial_delay_seconds));
        let mut schedule =
            self.prober(index, kind).schedule.unwrap_or(Schedule { first, next: first, next_early: first, tries: 0 });

        let address = self.ips().first().copied();
        let scheduled_in_flight = matches!(self.calls.call(slot), Some(Call::Probe { early: false, .. }));
        if !scheduled_in_flight && self.due(schedule.next) {
            self.cancel(slot);
            self.call(Call::Probe {
                container: index,
                id,
                address,
                kind,
                early: false,
                watch_runtime: kind != ProbeKind::Readiness,
            });
            // A little lateness keeps the beat. After a stall the beat starts anew, so nothing is made up for.
            let beat = if now.since(schedule.next) > period / 2 { now } else { schedule.next };
            (schedule.next, schedule.tries) = (beat + period, schedule.tries.saturating_add(1));
            schedule.next_early = now + early_gap(schedule, now);
        } else if awaits_first_pass
            && !is_exec
            && probe.success_threshold == 1
            && schedule.tries > 0
            && schedule.next_early < schedule.next
            && self.calls.get(slot).is_none()
            && self.due(schedule.next_early)
        {
            self.call(Call::Probe { container: index, id, address, kind, early: true, watch_runtime: false });
            schedule.next_early = now + early_gap(schedule, now);
        }
        self.prober(index, kind).schedule = Some(schedule);
    }

    pub(super) fn probe_not_run(&mut self, index: usize, kind: ProbeKind, early: bool, failure: Failure) {
        self.probe_answered(index, kind, early, Answer::new(Verdict::Error, failure.message));
    }

    pub(super) fn probe_returned(&mut self, index: usize, kind: ProbeKind, early: bool, mut attempt: ProbeAttempt) {
        if attempt.is_excused() {
            self.prober(index, kind).failures = 0;
            attempt.answer = Answer::new(Verdict::Error, "containerd was not answering, which can block a container");
        }
        self.probe_answered(index, kind, early, attempt.answer);
    }

    fn probe_answered(&mut self, index: usize, kind: ProbeKind, early: bool, answer: Answer) {
        let pod = self.pod.clone();
        let Some(probe) = pod.spec.container(index).probe(kind) else { return };
        // Only an early success counts. And while containerd is away, a container may just be blocked on its output.
        let is_excused = kind != ProbeKind::Readiness && !self.is_current();
        if !answer.passed() && (early || is_excused) {
            return;
        }
        let now = self.now.wall;
        let prober = self.prober(index, kind);
        let is_warm_up = kind != ProbeKind::Readiness && prober.schedule.is_some_and(|schedule| schedule.tries == 1);
        match answer.verdict {
            Verdict::Passed | Verdict::Warning => {
                (prober.successes, prober.failures) = (prober.successes.saturating_add(1), 0);
            }
            Verdict::Failed if !is_warm_up => {
                (prober.successes, prober.failures) = (0, prober.failures.saturating_add(1))
            }
            Verdict::Failed | Verdict::Error => {}
        }
        // Probes that pass fall into step, so that the node wakes once for many. Moving one earlier keeps every bound.
        if let Some(schedule) = prober.schedule.as_mut().filter(|schedule| answer.passed() && schedule.tries > 1) {
            schedule.next.0 -= schedule.next.0.rem_euclid(STEP_MILLIS);
        }
        let (successes, failures) = (prober.successes, prober.failures);
        let same_as = |verdict: Verdict, summary: &str| verdict == answer.verdict && summary == answer.summary;
        let repeated = prober
            .last
            .take()
            .map_or((false, 0), |last| (same_as(last.answer.verdict, &last.answer.summary), last.repeats));
        let logged = prober.logged.as_ref().map(|(verdict, summary)| (*verdict, same_as(*verdict, summary)));
        let repeats = if repeated.0 && logged.is_some() { repeated.1.saturating_add(1) } else { 1 };
        prober.last = Some(ProbeReport { answer: answer.clone(), at: now, repeats });
        if !logged.is_some_and(|(_, same)| same) {
            prober.logged = Some((answer.verdict, answer.summary.clone()));
            let before = logged.map(|(verdict, _)| (verdict, repeated.1));
            self.report_answer(index, kind, &answer, before, (failures, probe.failure_threshold));
        }

        if answer.passed() && successes >= probe.success_threshold {
            self.probe_passes(index, kind, &answer);
        } else if answer.verdict == Verdict::Failed && failures >= probe.failure_threshold {
            self.probe_fails(index, kind, probe, &answer);
        }
    }

    /// Logs an answer that differs from the one `before`, which came with that many repeats.
    fn report_answer(
        &mut self,
        index: usize,
        kind: ProbeKind,
        answer: &Answer,
        before: Option<(Verdict, u32)>,
        (failures, threshold): (u32, u32),
    ) {
        let (event, what) = match (answer.verdict, before) {
            // The verdict's own event tells of a first pass.
            (Verdict::Passed, None | Some((Verdict::Passed, _))) => return,
            (Verdict::Passed, Some((_, repeats))) => {
                (EventKind::ProbePassed, format!("passed, after {repeats} that did not"))
            }
            (Verdict::Warning, _) => (EventKind::ProbeWarning, "passed with a warning".to_owned()),
            (Verdict::Error, _) => (EventKind::ProbeError, "could not be carried out, which is no failure".to_owned()),
            (Verdict::Failed, _) if failures == 0 => {
                (EventKind::ProbeFailed, "failed its first try, which does not count".to_owned())
            }
            (Verdict::Failed, _) => {
                (EventKind::ProbeFailed, format!("failed ({} of {threshold})", failures.min(threshold)))
            }
        };
        self.emit_probe(index, kind, event, &what, answer).warn_if(answer.verdict != Verdict::Passed);
    }

    fn probe_passes(&mut self, index: usize, kind: ProbeKind, answer: &Answer) {
        let Some(running) = self.state.containers[index].running_mut() else { return };
        let what = match kind {
            ProbeKind::Startup => {
                running.startup_passed = true;
                "passed: the container has started"
            }
            ProbeKind::Readiness if running.readiness != Readiness::Passing => {
                running.readiness = Readiness::Passing;
                "passed: the container is ready"
            }
            ProbeKind::Readiness | ProbeKind::Liveness => return,
        };
        self.emit_probe(index, kind, EventKind::ProbeVerdict, what, answer);
    }

    fn probe_fails(&mut self, index: usize, kind: ProbeKind, probe: &Probe, answer: &Answer) {
        let Some(running) = self.state.containers[index].running_mut() else { return };
        let (cause, consequence) = match kind {
            ProbeKind::Startup => (Some(StopCause::StartupFailed), "the container never started"),
            ProbeKind::Liveness => (Some(StopCause::LivenessFailed), "the container is not alive"),
            ProbeKind::Readiness if running.readiness == Readiness::Passing => {
                running.readiness = Readiness::Failing;
                (None, "the container is not ready")
            }
            ProbeKind::Readiness => return,
        };
        let what = format!("failed {} in a row: {consequence}", times(probe.failure_threshold));
        self.emit_probe(index, kind, EventKind::ProbeVerdict, &what, answer).warn();
        if let Some(cause) = cause {
            self.stop_container(index, cause, probe.termination_grace_period_seconds.map_or(self.grace(), seconds));
        }
    }

    fn emit_probe(
        &mut self,
        index: usize,
        kind: ProbeKind,
        event: EventKind,
        what: &str,
        answer: &Answer,
    ) -> &mut Event {
        let event = self.emit_for(index, event, format!("{kind} probe {what}")).cause(answer);
        event.probe = Some(kind);
        event
    }
}

fn early_gap(schedule: Schedule, now: Moment) -> Duration {
    EARLY_GAP.max(now.since(schedule.first) / 100)
}

pub(super) fn times(count: u32) -> String {
    if count == 1 { "once".to_owned() } else { format!("{count} times") }
}
