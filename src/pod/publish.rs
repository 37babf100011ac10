//! From state to phase, conditions and container statuses.

use std::net::IpAddr;
use std::time::Duration;

use super::exit::SIGKILL_CODE;
use super::machine::RuntimeState;
use super::restart::Fate;
use super::shown::Shown;
use super::state::{Certainty, Ended, Flag, Running};
use super::status::*;
use super::{EventKind, ExitReason, Id, Machine, Moment, Stage, Wall, human};
use crate::spec::{Role, is_default};

/// The phase turns `Unknown` once containerd has been silent for this long.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
/// A failed pull reads `ErrImagePull` for this long, and then `ImagePullBackOff`.
const PULL_ERROR_SHOWN: Duration = Duration::from_secs(2);
const INITIALIZING: &str = "PodInitializing";

impl Machine {
    /// Brings the phase and the conditions up to date, and announces what changed.
    pub(super) fn publish(&mut self) {
        let is_silent =
            if let RuntimeState::Away { since } = self.runtime { self.due(since + SILENCE_TIMEOUT) } else { false };
        let phase = match &self.state.outcome {
            Some(outcome) if outcome.succeeded => Phase::Succeeded,
            Some(_) => Phase::Failed,
            None if is_silent => Phase::Unknown,
            None if self.unshown_init_exit().is_some() => Phase::Pending,
            None if !self.is_current() => self.phase(),
            None if self.is_pending() => Phase::Pending,
            // Its result follows in a moment, and nothing has been seen to run.
            None if self.phase() == Phase::Pending && self.has_nothing_left_to_run() => Phase::Pending,
            None => Phase::Running,
        };
        if phase != self.phase() {
            self.state.published.phase = phase;
            let cause = matches!(phase, Phase::Failed | Phase::Unknown).then(|| self.why(self.now).reason);
            let event = self.emit(EventKind::PhaseChanged, format!("phase is {phase}")).warn_if(cause.is_some());
            (event.phase, event.cause) = (Some(phase), cause);
        }

        let now = self.now.wall;
        let has_sandbox = self.has_sandbox();
        let initialized = match self.unshown_init_exit() {
            Some(_) => self.state.published.initialized.holds,
            None => self.state.progress >= self.inits().end || self.has_any_app_run(),
        };
        let containers_ready = !phase.is_terminal() && self.shown_unready().next().is_none();
        let ready = containers_ready && self.state.closed_gates.is_empty();
        let published = &mut self.state.published;
        if let Some(flag) = &mut published.containers_ready {
            flag.set(containers_ready, now);
        }
        published.sandbox_ready.set(has_sandbox, now);
        published.initialized.set(initialized, now);
        if !published.ready.set(ready, now) {
            return;
        }
        if !ready {
            let is_expected = self.stage() >= Stage::Terminating || self.is_shutting_down();
            let cause = self.why(self.now).reason;
            self.emit(EventKind::PodNotReady, "not ready").cause(cause).warn_if(!is_expected);
        } else if !std::mem::replace(&mut self.state.published.was_ever_ready, true) {
            let took = self.now.boot.since(self.state.accepted.boot);
            self.emit(EventKind::PodReady, format!("ready, {} after it was accepted", human(took))).elapsed(took);
        } else {
            self.emit(EventKind::PodReady, "ready");
        }
    }

    pub fn phase(&self) -> Phase {
        self.state.published.phase
    }

    /// Whether that run of the container goes on, or the runtime is still draining its output.
    pub fn may_write_output(&self, index: usize, attempt: u32) -> bool {
        let state = &self.state.containers[index];
        let is_draining = |ended: &Ended| matches!(ended.exit.certainty, Certainty::AwaitsReason(_));
        (state.running().is_some() && state.next_attempt() == attempt)
            || state.ended.as_ref().is_some_and(|ended| ended.identity.attempt == attempt && is_draining(ended))
    }

    pub fn accepted(&self) -> Wall {
        self.state.accepted.wall
    }

    /// When the pod was deleted, and with how many seconds of grace.
    pub fn deletion(&self) -> Option<(Wall, u32)> {
        self.state.deletion.as_ref().map(|deletion| (deletion.requested, deletion.grace_seconds))
    }

    fn has_any_app_run(&self) -> bool {
        self.apps().any(|index| self.state.containers[index].has_run())
    }

    fn has_nothing_left_to_run(&self) -> bool {
        self.apps().all(|index| self.fate(index) != Fate::Run)
            && self.state.containers.iter().all(|it| it.live.is_none())
    }

    fn is_pending(&self) -> bool {
        let holds_an_app = self.apps().any(|index| {
            let state = &self.state.containers[index];
            state.live.is_some()
                || state.ended.as_ref().is_some_and(|ended| Some(&ended.identity.sandbox) == self.sandbox_id())
        });
        (self.state.progress < self.inits().end && !holds_an_app)
            || self.indexes().any(|index| self.role(index).is_lasting() && !self.state.containers[index].has_run())
    }

    /// The apps and sidecars that are not ready.
    pub(super) fn unready(&self) -> impl Iterator<Item = usize> {
        let is_ready = |index: usize| self.state.containers[index].running().is_some_and(Running::is_ready);
        self.indexes().filter(move |&index| self.role(index).is_lasting() && !is_ready(index))
    }

    /// `host_ips` are also the addresses of a pod on the host network.
    pub fn status(&self, host_ips: impl IntoIterator<Item = IpAddr>, now: Moment) -> PodStatus {
        self.status_on(&Vec::from_iter(host_ips), now)
    }

    fn status_on(&self, host_ips: &[IpAddr], now: Moment) -> PodStatus {
        let mut container_statuses: Vec<_> = self.apps().map(|index| self.container_status(index, now)).collect();
        container_statuses.sort_by(|a, b| a.name.cmp(&b.name));
        let own = if self.ips().is_empty() { &self.state.last_ips } else { self.ips() };
        let host_ip = host_ips.first().copied();
        let ips = one_per_family(if self.pod.spec.host_network { host_ips } else { own }, host_ip);
        let outcome = self.state.outcome.as_ref();
        PodStatus {
            phase: self.phase(),
            reason: outcome.and_then(|outcome| outcome.reason.clone()),
            message: outcome.and_then(|outcome| outcome.message.clone()),
            conditions: self
                .conditions()
                .into_iter()
                .chain(self.resize_conditions())
                .chain(self.disruption_condition())
                .collect(),
            host_ip,
            host_ips: host_ips.iter().map(|&ip| PodIp { ip }).collect(),
            pod_ip: ips.first().copied(),
            pod_ips: ips.iter().map(|&ip| PodIp { ip }).collect(),
            start_time: self.accepted().whole_seconds(),
            init_container_statuses: self.inits().map(|index| self.container_status(index, now)).collect(),
            container_statuses,
            ephemeral_container_statuses: self.ephemerals().map(|index| self.container_status(index, now)).collect(),
            qos_class: self.pod.spec.qos_class(),
        }
    }

    fn conditions(&self) -> Vec<Condition> {
        let published = &self.state.published;
        let condition = |r#type, flag: Flag, (reason, message): (Option<&str>, Option<String>)| Condition {
            r#type,
            status: if flag.holds { Truth::True } else { Truth::False },
            last_transition_time: flag.since.whole_seconds(),
            reason: reason.map(str::to_owned),
            message,
        };
        let list = |what: &str, indexes: &mut dyn Iterator<Item = usize>| {
            let names: Vec<&str> = indexes.map(|index| self.spec(index).name.as_str()).collect();
            Some(format!("containers with {what} status: [{}]", names.join(" ")))
        };
        let reached = self.unshown_init_exit().map_or(self.state.progress, |(init, _)| init);
        let why_initialized = match published.phase {
            Phase::Succeeded => (Some("PodCompleted"), None),
            _ if published.initialized.holds => (None, None),
            _ => (Some("ContainersNotInitialized"), list("incomplete", &mut (reached..self.inits().end))),
        };
        let containers_ready = published.containers_ready.unwrap_or(published.ready);
        let why_containers = match published.phase {
            Phase::Succeeded => (Some("PodCompleted"), None),
            Phase::Failed => (Some("PodFailed"), None),
            _ if containers_ready.holds => (None, None),
            _ => (Some("ContainersNotReady"), list("unready", &mut self.shown_unready())),
        };
        let why_ready = match self.state.closed_gates.join(" ") {
            gates if containers_ready.holds && !published.ready.holds => {
                (Some("ReadinessGatesNotReady"), Some(format!("readiness gates that are not True: [{gates}]")))
            }
            _ => why_containers.clone(),
        };
        vec![
            condition(ConditionKind::PodReadyToStartContainers, published.sandbox_ready, (None, None)),
            condition(ConditionKind::Initialized, published.initialized, why_initialized),
            condition(ConditionKind::Ready, published.ready, why_ready),
            condition(ConditionKind::ContainersReady, containers_ready, why_containers),
            condition(ConditionKind::PodScheduled, Flag { holds: true, since: self.accepted() }, (None, None)),
        ]
    }

    fn container_status(&self, index: usize, now: Moment) -> ContainerStatus {
        let (spec, state, shown) = (self.spec(index), &self.state.containers[index], self.shown(index));
        let runs_again =
            self.fate(index) == Fate::Run && (self.stage() < Stage::Terminating || self.still_serves(index));
        // The id and the restart count are those of the instance whose state is shown.
        let (phase, identity, last) = match (&shown, &state.ended) {
            (&Shown::Running { identity, since, last, .. }, _) => {
                (ContainerPhase::Running { started_at: since.whole_seconds() }, Some(identity), last)
            }
            (&Shown::Held { last }, _) => {
                let phase = ContainerPhase::Waiting { reason: INITIALIZING.to_owned(), message: None };
                (phase, last.map(|last| &last.identity), last)
            }
            (Shown::NotRunning, Some(ended)) if !runs_again => {
                (ContainerPhase::Terminated(ended.terminated()), Some(&ended.identity), state.ended_before.as_ref())
            }
            (Shown::NotRunning, None)
                if self.state.outcome.is_some()
                    && self.stage() >= Stage::Stopped
                    && self.state.published.initialized.holds =>
            {
                (ContainerPhase::Terminated(never_ran()), None, None)
            }
            (Shown::NotRunning, ended) => {
                let created = state.live.as_ref().map(|live| &live.identity);
                (self.waiting(index, now), created.or(ended.as_ref().map(|ended| &ended.identity)), ended.as_ref())
            }
        };
        let is_ready = match self.role(index) {
            Role::Init => self.fate(index) == Fate::Succeeded && matches!(phase, ContainerPhase::Terminated(_)),
            Role::Sidecar | Role::App => matches!(shown, Shown::Running { is_ready: true, .. }),
            Role::Ephemeral => false,
        };
        ContainerStatus {
            name: spec.name.clone(),
            state: phase,
            last_state: LastState { terminated: last.map(Ended::terminated) },
            ready: is_ready,
            started: matches!(shown, Shown::Running { is_started: true, .. }),
            restart_count: identity.map_or(0, |identity| identity.attempt),
            image: state.outdated_image().unwrap_or(spec.image.as_str()).to_owned(),
            image_id: identity.map(|identity| identity.image.clone()).unwrap_or_default(),
            container_id: identity.map(|identity| status_id(&identity.id)),
            volume_mounts: spec.volume_mounts.iter().map(Into::into).collect(),
            resources: identity.map(|identity| self.resources_of(index, identity.attempt).clone().into()),
            allocated_resources: identity
                .and(Some(&spec.resources.requests))
                .filter(|it| !is_default(*it))
                .map(|it| it.clone().into()),
            user: None,
        }
    }

    fn is_in_sequence(&self, index: usize) -> bool {
        index <= self.state.progress || self.role(index) == Role::Ephemeral
    }

    fn waiting(&self, index: usize, now: Moment) -> ContainerPhase {
        let (spec, meta) = (self.spec(index), &self.pod.metadata);
        let backoff = &self.state.containers[index].backoff;
        let (reason, message) = if backoff.until > now {
            let (delay, name, uid) = (human(backoff.until.since(backoff.from)), &spec.name, &self.uid);
            let pod = format!("{}_{}({uid})", meta.name, meta.namespace);
            ("CrashLoopBackOff", Some(format!("back-off {delay} restarting failed container={name} pod={pod}")))
        } else if let Some(failed) = self.failed_pull(index).filter(|_| self.is_in_sequence(index)) {
            match now.since(failed.delay.from) < PULL_ERROR_SHOWN {
                true => ("ErrImagePull", Some(failed.error.clone())),
                false => {
                    ("ImagePullBackOff", Some(format!("Back-off pulling image \"{}\": {}", spec.image, failed.error)))
                }
            }
        } else if let Some(waiting) = &self.scratch[index].waiting {
            (waiting.reason, Some(waiting.message.clone()))
        } else {
            (
                if self.inits().is_empty() { "ContainerCreating" } else { INITIALIZING },
                self.obstacle.as_ref().map(ToString::to_string),
            )
        };
        ContainerPhase::Waiting { reason: reason.to_owned(), message }
    }
}

fn status_id(id: &Id) -> String {
    format!("containerd://{id}")
}

fn never_ran() -> Terminated {
    Terminated {
        exit_code: SIGKILL_CODE,
        reason: ExitReason::StatusUnknown.to_string(),
        message: "the pod ended before this container had started".to_owned(),
        started_at: None,
        finished_at: None,
        container_id: None,
    }
}

impl Ended {
    fn terminated(&self) -> Terminated {
        Terminated {
            exit_code: self.exit.code,
            reason: self.exit.reason.to_string(),
            message: self.exit.message.clone(),
            started_at: self.started.map(Wall::whole_seconds),
            finished_at: Some(self.exit.finished.whole_seconds()),
            container_id: Some(status_id(&self.identity.id)),
        }
    }
}
