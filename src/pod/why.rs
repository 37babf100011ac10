//! One plain sentence on why the pod is as it is, and what happens next.

use std::fmt;

use super::calls::Slot;
use super::machine::RuntimeState;
use super::probe::times;
use super::restart::Fate;
use super::state::{HookState, PodStop, Running, StopStage, Stopping};
use super::{Call, Machine, Moment, Now, Phase, Stage, Verdict, human};
use crate::spec::{ProbeKind, Role};

pub struct Why {
    /// The pod's standing, such as `is not Ready`.
    pub standing: &'static str,
    pub reason: String,
    pub next: Option<String>,
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.standing, self.reason.trim_end_matches('.'))?;
        self.next.iter().try_for_each(|next| write!(f, "; {next}"))?;
        f.write_str(".")
    }
}

/// A reason, and what happens next.
type Clauses = (String, Option<String>);

fn within(moment: Moment, now: Moment) -> String {
    if moment > now { format!("in {}", human(moment.since(now))) } else { "now".to_owned() }
}

impl Machine {
    pub fn why(&self, now: Now) -> Why {
        let now = now.boot;
        let (standing, (reason, next)) = match (self.runtime, &self.state.stop) {
            _ if self.state.outcome.is_some() && self.deletion().is_none() => {
                (if self.phase() == Phase::Succeeded { "has succeeded" } else { "has failed" }, self.why_ended(now))
            }
            (RuntimeState::Away { since }, _) => {
                let reason = format!("containerd has not answered for {}", human(now.since(since)));
                ("is in an unknown state", (reason, Some("nothing is started or stopped until it is back".into())))
            }
            (RuntimeState::Unlisted(_), _) if let Some(obstacle) = &self.obstacle => {
                ("is in an unknown state", (obstacle.to_string(), Some("this is tried again until it works".into())))
            }
            (_, Some(stop)) if self.deletion().is_some() => ("is not gone yet", self.why_stopping(stop, now)),
            (_, Some(stop)) if self.stage() == Stage::Suspended => {
                ("is stopped", (stop.cause.to_string(), Some("it starts again after the next boot".into())))
            }
            (_, Some(stop)) => ("is stopping", self.why_stopping(stop, now)),
            _ if !self.has_sandbox() => ("is not Ready", self.why_no_sandbox(now)),
            _ => match self.first_in_the_way() {
                Some(index) => ("is not Ready", self.why_unready(index, now)),
                None if self.shown_unready().next().is_some() => {
                    ("is not Ready", ("containerd has yet to say how the last container to exit did so".into(), None))
                }
                None if !self.state.closed_gates.is_empty() => {
                    let reason = format!("its readiness gates are closed: {}", self.state.closed_gates.join(", "));
                    ("is not Ready", (reason, Some("a controller of the cluster has to set those conditions".into())))
                }
                None => ("is Ready", ("every container is running and ready".into(), self.why_unresized())),
            },
        };
        Why { standing, reason, next }
    }

    pub(super) fn names(&self, indexes: impl IntoIterator<Item = usize>) -> String {
        indexes.into_iter().map(|index| self.spec(index).name.as_str()).collect::<Vec<_>>().join(", ")
    }

    fn title(&self, index: usize) -> String {
        let role = match self.role(index) {
            Role::Init => "init container",
            Role::Sidecar => "sidecar",
            Role::App => "container",
            Role::Ephemeral => "ephemeral container",
        };
        format!("{role} {}", self.spec(index).name)
    }

    fn first_in_the_way(&self) -> Option<usize> {
        let at_init = Some(self.state.progress).filter(|progress| self.inits().contains(progress));
        at_init.or_else(|| self.unready().next())
    }

    fn why_ended(&self, now: Moment) -> Clauses {
        let failed = self.indexes().find(|&index| self.fate(index) == Fate::Failed);
        let reason = match (self.state.outcome.as_ref(), failed) {
            (Some(outcome), _) if outcome.succeeded => "every app exited with code 0".to_owned(),
            (Some(outcome), _) if let Some(message) = &outcome.message => message.clone(),
            (_, Some(index)) => format!("{}, and its restart policy allows no retry", self.last_exit(index)),
            _ => "its sandbox died, and restartPolicy Never allows no new one".to_owned(),
        };
        let stop = self.state.stop.as_ref().filter(|stop| stop.stage != StopStage::Over);
        (reason, stop.map(|stop| format!("what still runs is killed {} at the latest", within(stop.deadline, now))))
    }

    /// The attempt that ended last, and how it did.
    pub fn last_ending(&self, index: usize) -> Option<(u32, String)> {
        let ended = self.state.containers[index].ended.as_ref()?;
        let killed = if ended.killed { ", and killed when its time was up" } else { "" };
        let because = ended.stopped_because.map(|cause| format!(", stopped because {cause}")).unwrap_or_default();
        Some((ended.identity.attempt, format!("{}{because}{killed}", ended.describe())))
    }

    fn last_exit(&self, index: usize) -> String {
        format!("{} {}", self.title(index), self.last_ending(index).unwrap_or_default().1)
    }

    fn why_no_sandbox(&self, now: Moment) -> Clauses {
        let until = self.state.sandbox_backoff.until;
        let retry = [Slot::Host, Slot::Sandbox].into_iter().filter_map(|slot| self.calls.paused_until(slot)).max();
        match &self.obstacle {
            Some(obstacle) => {
                (obstacle.to_string(), Some(format!("the next try is {}", within(retry.unwrap_or(now), now))))
            }
            None if until > now => {
                ("its sandbox keeps dying".into(), Some(format!("a new one is made {}", within(until, now))))
            }
            None => ("its sandbox is being created".into(), None),
        }
    }

    fn why_stopping(&self, stop: &PodStop, now: Moment) -> Clauses {
        let stopping = |index: usize| self.state.containers[index].running()?.stopping.as_ref();
        let has_the_turn =
            self.indexes().rev().find(|&index| self.is_up(index) && self.waits_for(index).next().is_none());
        let (what, next) = match (has_the_turn, &self.obstacle) {
            (Some(index), _) if let Some(stopping) = stopping(index) => self.why_still_running(index, stopping, now),
            (Some(index), _) => (format!("{} is still being started", self.title(index)), None),
            (None, Some(obstacle)) => (obstacle.to_string(), Some("this is tried again until it works".into())),
            (None, None) if self.stage() >= Stage::Terminating => {
                ("its sandbox and volumes are being removed".into(), None)
            }
            (None, None) => ("its sandbox is being removed".into(), None),
        };
        (format!("{}, and {what}", stop.cause), next)
    }

    fn why_still_running(&self, index: usize, stopping: &Stopping, now: Moment) -> Clauses {
        let title = self.title(index);
        let signal =
            self.state.containers[index].live.as_ref().map(|live| live.stop_signal.to_string()).unwrap_or_default();
        match (stopping.pre_stop, stopping.signalled) {
            _ if stopping.killed => (format!("{title} has been sent SIGKILL but has not exited"), None),
            (HookState::Begun(began), _) => (
                format!("the preStop hook of {title} has been running for {}", human(now.since(began))),
                Some(format!("it gets {signal} when the hook ends, or {}", within(stopping.deadline, now))),
            ),
            (_, Some(signalled)) => (
                format!("{title} has not exited in the {} since {signal}", human(now.since(signalled))),
                Some(format!("it is killed {}", within(stopping.kill_time(signalled), now))),
            ),
            _ => (format!("{title} is being sent {signal}"), None),
        }
    }

    fn why_unready(&self, index: usize, now: Moment) -> Clauses {
        let (state, title) = (&self.state.containers[index], self.title(index));
        if let Some(running) = state.running() {
            return self.why_running_unready(index, running, now);
        }
        let retry = |moment| Some(format!("the next try is {}", within(moment, now)));
        let image = &self.spec(index).image;
        let paused = self.calls.paused_until(Slot::Launch(index)).unwrap_or(now);
        match (self.fate(index), self.calls.get(Slot::Launch(index))) {
            (Fate::Succeeded | Fate::Failed | Fate::Spent, _) => {
                (self.last_exit(index), Some("it is not restarted".into()))
            }
            (Fate::Undecided, _) => (self.last_exit(index), Some("its true exit code may still turn up".into())),
            _ if state.backoff.until > now => (
                format!("{} and is in a crash loop ({} so far)", self.last_exit(index), times(state.next_attempt())),
                Some(format!("it restarts {}", within(state.backoff.until, now))),
            ),
            (_, Some(open)) if matches!(open.call, Call::PullImage { .. }) => {
                (format!("image {image} of {title} has been pulling for {}", human(now.since(open.since))), None)
            }
            _ if let Some(failed) = self.failed_pull(index) => {
                (format!("image {image} of {title} cannot be pulled: {}", failed.error), retry(failed.delay.until))
            }
            _ if let Some(waiting) = &self.scratch[index].waiting => {
                (format!("{title} cannot start: {}", waiting.message), retry(paused))
            }
            _ if let Some(obstacle) = &self.obstacle => (obstacle.to_string(), None),
            _ if state.ended.is_some() => (self.last_exit(index), Some("it is being restarted".into())),
            _ => (format!("{title} is being started"), None),
        }
    }

    fn why_running_unready(&self, index: usize, running: &Running, now: Moment) -> Clauses {
        let title = self.title(index);
        if let Some(stopping) = &running.stopping {
            let (what, next) = self.why_still_running(index, stopping, now);
            return (format!("{what} ({})", stopping.cause), next);
        }
        if let HookState::Begun(began) = running.post_start {
            let reason = format!("the postStart hook of {title} has been running for {}", human(now.since(began)));
            return (reason, Some("it has no time limit, and later containers wait for it".into()));
        }
        let kind = match (running.startup_passed, self.role(index)) {
            (false, _) => ProbeKind::Startup,
            (true, Role::Init) => {
                let reason = format!("{title} has been running for {}", human(now.since(running.since.boot)));
                return (reason, Some("the next container starts when it exits with code 0".into()));
            }
            (true, _) => ProbeKind::Readiness,
        };
        let report = self.probe_report(index, kind).filter(|report| report.at >= running.since.wall);
        let reason = match report.map(|report| (report.answer.verdict, &report.answer)) {
            None => format!("the {kind} probe of {title} has not answered yet"),
            Some((Verdict::Error, answer)) => format!("the {kind} probe of {title} cannot be carried out ({answer})"),
            Some((Verdict::Failed, answer)) => format!("the {kind} probe of {title} fails ({answer})"),
            Some(_) => format!("the {kind} probe of {title} has not reached its successThreshold"),
        };
        let next = self.probe_outlook(index, kind).map(|(next, failures)| {
            let threshold = self.spec(index).probe(kind).map_or(0, |probe| probe.failure_threshold);
            let next = format!("the next try is {}", within(next, now));
            match kind {
                ProbeKind::Startup => {
                    format!("{next}, and it is stopped after {} more", threshold.saturating_sub(failures))
                }
                _ => next,
            }
        });
        (reason, next)
    }
}
