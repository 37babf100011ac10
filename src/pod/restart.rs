//! Whether a container that has exited runs again, and when.

use std::time::Duration;

use super::state::{Certainty, Delay, Ended, StopCause};
use super::{EventKind, Machine, Moment, Stage, human};
use crate::spec::{RestartPolicy, Role};

/// What a container's last exit means for it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fate {
    /// It runs, or is to run.
    Run,
    /// That depends on an exit code which may still turn up.
    Undecided,
    Succeeded,
    Failed,
    /// An ephemeral container has had its one run.
    Spent,
}

impl Machine {
    pub(super) fn fate(&self, index: usize) -> Fate {
        let state = &self.state.containers[index];
        let (None, Some(ended)) = (&state.live, &state.ended) else { return Fate::Run };
        let role = self.role(index);
        if role == Role::Ephemeral {
            Fate::Spent
        } else if self.always_restarts(index) || ended.awaits_restart() {
            Fate::Run
        } else if matches!(ended.exit.certainty, Certainty::AwaitsCode(_)) {
            Fate::Undecided
        } else if role == Role::Init {
            self.init_fate(index, ended)
        } else if self.matches_rule(index, ended.exit.code) {
            Fate::Run
        } else {
            match (self.policy(index), ended.exit.code) {
                (RestartPolicy::Never, 0) => Fate::Succeeded,
                (RestartPolicy::Never, _) => Fate::Failed,
                (_, 0) if !ended.was_cut_short() => Fate::Succeeded,
                _ => Fate::Run,
            }
        }
    }

    pub(super) fn always_restarts(&self, index: usize) -> bool {
        let role = self.role(index);
        role == Role::Sidecar || (role == Role::App && self.policy(index) == RestartPolicy::Always)
    }

    fn init_fate(&self, index: usize, ended: &Ended) -> Fate {
        if ended.exit.code == 0 && !ended.was_cut_short() {
            // Its work belongs to its sandbox. A pod that has ended needs it no more.
            let counts = self.sandbox_id() == Some(&ended.identity.sandbox) || self.stage() >= Stage::Terminating;
            if counts { Fate::Succeeded } else { Fate::Run }
        } else if self.policy(index) != RestartPolicy::Never || self.matches_rule(index, ended.exit.code) {
            Fate::Run
        } else {
            Fate::Failed
        }
    }

    pub(super) fn policy(&self, index: usize) -> RestartPolicy {
        self.spec(index).restart_policy.unwrap_or(self.pod.spec.restart_policy)
    }

    fn matches_rule(&self, index: usize, code: i32) -> bool {
        self.spec(index).restart_policy_rules.iter().any(|rule| rule.exit_codes.matches(code))
    }

    /// Works out the back-off for the exit that was just recorded.
    pub(super) fn schedule_restart(&mut self, index: usize, ran: Duration, exited: Moment) {
        // A sidecar that dies before its turn in a stop was not stopped by us.
        let (died_in_service, has_sandbox) = (self.still_serves(index), self.has_sandbox());
        let (role, state) = (self.role(index), &mut self.state.containers[index]);
        let Some(ended) = &state.ended else { return };
        let did_its_job = role == Role::Init && ended.exit.code == 0 && !ended.was_cut_short();
        // After a power cut an old record learns of earlier exits too, and those are no reason to wait now.
        let is_history = ended.started.is_none() && !has_sandbox;
        if did_its_job || is_history || (ended.awaits_restart() && !died_in_service) {
            state.backoff = Delay::default();
            return;
        }
        let cause = ended.describe();
        let wait = state.backoff.failures.after_crash(ran, self.settings.max_restart_delay);
        (state.backoff.from, state.backoff.until) = (exited, exited + wait);
        if !wait.is_zero() && self.fate(index) == Fate::Run && (self.stage() < Stage::Terminating || died_in_service) {
            let message = format!("crash loop: restarting in {}", human(wait));
            self.emit_for(index, EventKind::BackOff, message).warn().cause(cause);
        }
    }

    /// Why [`super::Input::Restart`] would do nothing.
    pub fn restart_refusal(&self, container: Option<usize>) -> Option<&'static str> {
        if self.deletion().is_some() || self.stage() >= Stage::Terminating {
            Some("the pod has ended or is being deleted")
        } else if !self.is_current() {
            Some("containerd is not answering")
        } else if self.state.stop.is_some() || !self.has_sandbox() {
            Some("the pod is already being started or restarted")
        } else if container.is_some_and(|index| self.role(index) == Role::Init && index < self.state.progress) {
            Some("that init container has done its work; it runs again only in a new sandbox")
        } else if container.is_some_and(|index| self.role(index) == Role::Ephemeral) {
            Some("an ephemeral container runs only once")
        } else {
            None
        }
    }

    pub(super) fn request_restart(&mut self, container: Option<usize>) {
        if self.restart_refusal(container).is_some() {
            return;
        }
        self.state.pulls.clear();
        self.calls.resume_all();
        let Some(index) = container else {
            return self.stop_pod(StopCause::Restart, self.grace());
        };
        let state = &mut self.state.containers[index];
        state.backoff = Delay::default();
        if let Some(stopping) = state.stopping_mut() {
            stopping.cause = StopCause::Restart;
        } else if state.running().is_some() {
            self.stop_container(index, StopCause::Restart, self.grace());
        } else if let (None, Some(ended)) = (&state.live, &mut state.ended) {
            ended.stopped_because = Some(StopCause::Restart);
        }
    }
}
