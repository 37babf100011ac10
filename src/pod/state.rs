//! What the machine must remember through a crash. This is stored on disk: a change here is a change of format.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::backoff::Backoff;
use super::resize::{InProgress, Pending, Unresized};
use super::values::Given;
use super::{ExitReason, Grace, Id, Moment, Now, Phase, Sandbox, Wall};
use crate::spec::{PodSpec, Signal, is_default};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// When the pod was accepted; `activeDeadlineSeconds` counts from here.
    pub(super) accepted: Now,
    pub(super) sandbox: Option<SandboxState>,
    pub(super) next_sandbox_attempt: u32,
    /// The addresses that it had when it ended, which its status keeps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) last_ips: Vec<std::net::IpAddr>,
    pub(super) sandbox_backoff: Delay,
    /// The container that the start sequence has reached in this sandbox. Those before it have had their turn.
    pub(super) progress: usize,
    pub(super) containers: Vec<ContainerState>,
    /// Failed pulls, by image.
    pub(super) pulls: BTreeMap<String, FailedPull>,
    pub(super) deletion: Option<Deletion>,
    pub(super) stop: Option<PodStop>,
    pub(super) outcome: Option<Outcome>,
    pub(super) published: Published,
    /// The readiness gates whose conditions do not hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) closed_gates: Vec<String>,
    /// The host is going down, and this is the pod's deadline.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) shutdown: Option<Moment>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) evicted: Option<Wall>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) pending_resize: Option<Box<Pending>>,
    /// The cgroups have yet to get the size that the spec has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) resize: Option<Box<InProgress>>,
}

impl State {
    pub(super) fn new(spec: &PodSpec, now: Now) -> Self {
        let unmet = Flag { holds: false, since: now.wall };
        Self {
            accepted: now,
            sandbox: None,
            next_sandbox_attempt: 0,
            last_ips: Vec::new(),
            sandbox_backoff: Delay::default(),
            progress: 0,
            containers: vec![ContainerState::default(); spec.container_count()],
            pulls: BTreeMap::new(),
            deletion: None,
            stop: None,
            outcome: None,
            published: Published {
                phase: Phase::Pending,
                sandbox_ready: unmet,
                initialized: unmet,
                ready: unmet,
                was_ever_ready: false,
                containers_ready: (!spec.readiness_gates.is_empty()).then_some(unmet),
            },
            shutdown: None,
            evicted: None,
            pending_resize: None,
            resize: None,
            closed_gates: spec.readiness_gates.iter().map(|gate| gate.condition_type.clone()).collect(),
        }
    }

    /// Whether this can be the state of a pod with that spec.
    pub fn fits(&self, spec: &PodSpec) -> bool {
        self.containers.len() == spec.container_count() && self.progress <= self.containers.len()
    }

    /// `None` until the pod has succeeded or failed.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// Of two pods with one name, the greater is likely to be the one that is wanted.
    pub fn claim_to_name(&self) -> (bool, Wall) {
        (self.deletion.is_none(), self.accepted.wall)
    }

    /// Carries the state, last written at `written`, into a new boot, where its moments mean nothing.
    pub fn after_reboot(&mut self, written: Now, now: Now) {
        // Only the wall clock knows how long the machine was off.
        self.accepted.boot = now.boot.minus(written.boot.since(self.accepted.boot) + now.wall.since(written.wall));
        self.sandbox_backoff = Delay::default();
        self.pulls.clear();
        self.shutdown = None;
        if let Some(sandbox) = &mut self.sandbox {
            sandbox.since = now.boot;
        }
        if let Some(outcome) = &mut self.outcome {
            outcome.at = now.boot;
        }
        if let Some(stop) = &mut self.stop {
            (stop.since, stop.deadline) = (now.boot, now.boot);
        }
        for container in &mut self.containers {
            container.backoff = Delay::default();
            if let Some(running) = container.running_mut() {
                (running.since.boot, running.stopping, running.readiness) = (now.boot, None, Readiness::Failing);
                running.post_start = HookState::GivenUp;
            }
            if let Some(ended) = &mut container.ended {
                ended.exit.certainty = Certainty::Final;
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SandboxState {
    #[serde(flatten)]
    pub sandbox: Sandbox,
    pub since: Moment,
    pub lost: bool,
}

/// A back-off, and the wait that it last asked for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Delay {
    pub failures: Backoff,
    pub from: Moment,
    pub until: Moment,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct FailedPull {
    #[serde(flatten)]
    pub delay: Delay,
    pub error: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ContainerState {
    /// The instance that has not ended yet.
    pub live: Option<Instance>,
    /// The instance that ended last.
    pub ended: Option<Ended>,
    /// The one before that, for `lastState`.
    pub ended_before: Option<Ended>,
    pub backoff: Delay,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outdated: Option<Outdated>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unresized: Option<Box<Unresized>>,
    /// How many of the runs before `ended` failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_failures: u32,
    /// What its latest instance was made with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub given: Vec<Given>,
}

/// The last instance that was made before the container's image was edited.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outdated {
    pub attempt: u32,
    pub image: String,
}

impl ContainerState {
    /// Also the restart count of the live or next instance.
    pub fn next_attempt(&self) -> u32 {
        self.ended.as_ref().map_or(0, |ended| ended.identity.attempt.saturating_add(1))
    }

    pub fn running(&self) -> Option<&Running> {
        self.live.as_ref()?.running.as_ref()
    }

    pub fn running_mut(&mut self) -> Option<&mut Running> {
        self.live.as_mut()?.running.as_mut()
    }

    pub fn running_id(&self) -> Option<&Id> {
        self.live.as_ref().filter(|live| live.running.is_some()).map(|live| &live.identity.id)
    }

    pub fn stopping_mut(&mut self) -> Option<&mut Stopping> {
        self.running_mut()?.stopping.as_mut()
    }

    pub fn is_live(&self, id: &Id) -> bool {
        self.live.as_ref().is_some_and(|live| live.identity.id == *id)
    }

    pub fn ended_as(&mut self, id: &Id) -> Option<&mut Ended> {
        self.ended.as_mut().filter(|ended| ended.identity.id == *id)
    }

    /// The image of the live instance, if the spec has named another since.
    pub fn outdated_image(&self) -> Option<&str> {
        let attempt = self.live.as_ref()?.identity.attempt;
        self.outdated.as_ref().filter(|outdated| outdated.attempt == attempt).map(|outdated| outdated.image.as_str())
    }

    pub fn has_run(&self) -> bool {
        self.running().is_some() || self.ended.is_some()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Identity {
    pub id: Id,
    pub sandbox: Id,
    pub attempt: u32,
    pub image: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Instance {
    #[serde(flatten)]
    pub identity: Identity,
    pub stop_signal: Signal,
    /// `None` while it is only created.
    pub running: Option<Running>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Running {
    pub since: Now,
    pub post_start: HookState,
    /// True from the outset without a startup probe.
    pub startup_passed: bool,
    pub readiness: Readiness,
    pub out_of_memory: bool,
    pub stopping: Option<Stopping>,
}

impl Running {
    pub fn is_started(&self) -> bool {
        self.post_start == HookState::Done && self.startup_passed
    }

    pub fn is_ready(&self) -> bool {
        self.is_started() && self.readiness == Readiness::Passing
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Readiness {
    NeverPassed,
    Passing,
    Failing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum HookState {
    Due,
    Begun(Moment),
    /// Also when there is no such hook.
    Done,
    /// It failed or was abandoned.
    GivenUp,
}

impl HookState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Due | Self::Begun(_))
    }
}

/// One instance on its way down.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Stopping {
    pub cause: StopCause,
    pub since: Moment,
    pub deadline: Moment,
    pub pre_stop: HookState,
    /// When the runtime confirmed the stop signal.
    pub signalled: Option<Moment>,
    pub killed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum StopCause {
    Deleted,
    Completed,
    InitFailed,
    DeadlineExceeded,
    JobFailed,
    Evicted,
    OverStorageLimit,
    Preempted,
    /// The host shuts down. That ends a pod of a cluster, and suspends a local one until the next boot.
    Terminated,
    Suspended,
    SandboxLost,
    Restart,
    ImageChanged,
    Resized,
    LivenessFailed,
    StartupFailed,
    PostStartFailed,
}

impl StopCause {
    /// Whether the pod never runs again.
    pub fn is_final(self) -> bool {
        use StopCause::*;
        matches!(self, Deleted | Completed | InitFailed | DeadlineExceeded | JobFailed | Terminated)
            || matches!(self, Evicted | OverStorageLimit | Preempted)
    }

    /// Whether the container is to run again with no back-off, whatever its policy and its exit code.
    pub fn asks_for_restart(self) -> bool {
        matches!(self, Self::Restart | Self::ImageChanged | Self::Resized | Self::Suspended)
    }
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deleted => "the pod was deleted",
            Self::Completed => "every app has finished",
            Self::InitFailed => "an init container failed for good",
            Self::DeadlineExceeded => "activeDeadlineSeconds has passed",
            Self::JobFailed => "its Job has failed",
            Self::Evicted => "the pod was evicted",
            Self::OverStorageLimit => "the pod has used more disk than its limit",
            Self::Preempted => "a critical pod needs its room",
            Self::Terminated | Self::Suspended => "the host is shutting down",
            Self::SandboxLost => "the sandbox died",
            Self::Restart => "a restart was asked for",
            Self::ImageChanged => "its image was changed",
            Self::Resized => "its resizePolicy asks for a restart",
            Self::LivenessFailed => "its liveness probe failed",
            Self::StartupFailed => "its startup probe ran out of tries",
            Self::PostStartFailed => "its postStart hook failed",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Ended {
    #[serde(flatten)]
    pub identity: Identity,
    #[serde(flatten)]
    pub exit: Exit,
    pub started: Option<Wall>,
    /// Why podward stopped it, if it did.
    pub stopped_because: Option<StopCause>,
    /// Whether podward's SIGKILL ended it.
    pub killed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Exit {
    pub code: i32,
    pub reason: ExitReason,
    pub message: String,
    pub finished: Wall,
    pub certainty: Certainty,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Certainty {
    /// The code is known from an event. The runtime has until then to give the reason and drain the log.
    AwaitsReason(Moment),
    /// The runtime lost the code. A late event has until then to bring it.
    AwaitsCode(Moment),
    Final,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Deletion {
    pub requested: Wall,
    pub grace_seconds: u32,
    /// A request whose clock has not started, because the runtime is away.
    pub waiting: Option<Grace>,
}

/// The whole pod on its way down.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PodStop {
    pub cause: StopCause,
    pub since: Moment,
    pub deadline: Moment,
    pub forced: bool,
    pub stage: StopStage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum StopStage {
    InGrace,
    OutOfGrace,
    /// No container runs any more.
    Over,
}

/// How the pod ended. Once set, it stays.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub succeeded: bool,
    pub at: Moment,
    pub reason: Option<String>,
    pub message: Option<String>,
}

/// What was last announced, so that only changes are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Published {
    pub phase: Phase,
    pub sandbox_ready: Flag,
    pub initialized: Flag,
    pub ready: Flag,
    pub was_ever_ready: bool,
    /// Only with readiness gates can this differ from `ready`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub containers_ready: Option<Flag>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Flag {
    pub holds: bool,
    pub since: Wall,
}

impl Flag {
    /// Returns whether it flipped.
    pub fn set(&mut self, holds: bool, now: Wall) -> bool {
        let flipped = self.holds != holds;
        if flipped {
            *self = Self { holds, since: now };
        }
        flipped
    }
}
