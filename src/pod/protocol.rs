//! What goes into the machine and what comes out.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Event, Eviction, ExitReason, PendingResize, ProbeAttempt, ResizeStep, Values, Wall};
use crate::spec::{HookKind, Pod, ProbeKind, Signal};

/// The runtime's id of a sandbox or container.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub Arc<str>);

impl From<&str> for Id {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Debug, Clone)]
pub enum Input {
    /// The machine's deadline has come.
    Tick,
    Reply(CallId, Result<Reply, Failure>),
    /// The main process of a container or sandbox ended. May come late, twice or never.
    Exited {
        id: Id,
        code: i32,
        at: Wall,
    },
    OutOfMemory {
        id: Id,
    },
    /// The runtime answers and its events flow. Whatever happened before may have been missed.
    RuntimeBack,
    RuntimeLost {
        silent_for: Duration,
    },
    /// A listing disagrees with the machine.
    ListingDiffers,
    /// Something that the pod may be waiting for has changed.
    Retry,
    Delete(Grace),
    /// The API server has the pod as Succeeded or Failed. Unless that is its own outcome, it is deleted.
    EndedElsewhere,
    /// Whether someone still waits to hear how the pod ended. Until then a deleted pod keeps its record.
    StatusOwed(bool),
    /// The pod's Job has failed, so the pod fails and stops, but stays on view. A pod that is ending ignores it.
    Fail {
        reason: &'static str,
        message: String,
    },
    Evict(Eviction),
    /// Restart one container, by index, or all that run.
    Restart(Option<usize>),
    /// The host is going down, and leaves the pod at most this long.
    Shutdown(Duration),
    ShutdownCalledOff,
    /// The names of the Services that select the pod now.
    Services(Vec<String>),
    /// For each container, what its ConfigMaps and Secrets hold now. The pod may have been waiting for one of them.
    Values(Vec<Vec<Values>>),
    /// Why the pod is not given the size that is asked for, if it is not.
    ResizePending(Option<PendingResize>),
    /// The readiness gates whose conditions do not hold now.
    Gates {
        closed: Vec<String>,
    },
}

/// How long a delete leaves the containers.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Grace {
    FromSpec,
    Seconds(u32),
    /// SIGKILL now, with no hook and no order.
    Kill,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Do this and answer with [`Input::Reply`]. The state must be on record first.
    Call(CallId, Call),
    /// Drop the call; no reply is wanted.
    Cancel(CallId),
    Emit(Event),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub(super) u64);

/// Work for the outside world. `container` is an index into [`crate::spec::PodSpec::all_containers`].
/// A call that names no reply is answered with [`Reply::Done`].
#[derive(Debug, Clone, PartialEq)]
pub enum Call {
    /// List the pod's sandboxes and containers: [`Reply::Listing`].
    List,
    /// Answer once the record is that safe. A failure is of kind [`FailureKind::Config`].
    Record(Durability),
    /// Make the pod's folders, volumes and cgroup. Harmless when they exist.
    Prepare {
        /// The pod has a sandbox, so its volumes may be in use.
        is_running: bool,
    },
    /// [`Reply::Sandbox`].
    RunSandbox {
        attempt: u32,
    },
    StopSandbox {
        id: Id,
        /// It died by itself, which can leave processes behind that the runtime takes for dead.
        has_died: bool,
    },
    RemoveSandbox {
        id: Id,
        /// It was stopped without having died, so the runtime has surely ended its shim.
        stopped_cleanly: bool,
    },
    /// [`Reply::Image`].
    FindImage {
        container: usize,
    },
    /// [`Reply::Image`].
    PullImage {
        container: usize,
    },
    /// [`Reply::Created`].
    Create {
        container: usize,
        attempt: u32,
        sandbox: Sandbox,
        image: Image,
        /// The container whose processes an ephemeral container is to see.
        target: Option<Id>,
    },
    Start {
        container: usize,
        id: Id,
        sandbox: Id,
        /// It matters how often it runs, and with which code it exits.
        runs_count: bool,
    },
    /// [`Reply::Seen`].
    Inspect {
        container: usize,
        id: Id,
        /// The code that an event has told, which the runtime's status may have lost.
        code: Option<i32>,
    },
    /// Look for the container in the kernel's log: [`Reply::OomKilled`].
    FindOomKill(Id),
    /// [`Reply::Answer`].
    Hook {
        container: usize,
        id: Id,
        /// `None` on the host network.
        address: Option<IpAddr>,
        kind: HookKind,
    },
    /// [`Reply::Probe`].
    Probe {
        container: usize,
        id: Id,
        /// `None` on the host network.
        address: Option<IpAddr>,
        kind: ProbeKind,
        early: bool,
        /// Find out whether the runtime stalls meanwhile.
        watch_runtime: bool,
    },
    Signal {
        container: usize,
        id: Id,
        signal: Signal,
    },
    Kill {
        container: usize,
        id: Id,
    },
    RemoveContainer(Id),
    /// One step towards the size that this version of the pod has.
    Resize {
        pod: Arc<Pod>,
        step: ResizeStep,
    },
    /// Answer once the packet rules know that the pod is stopping.
    LeaveServices,
    /// Undo [`Call::Prepare`].
    Release,
    /// Remove the pod's logs and its record.
    Purge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Some version of the record is on disk.
    Written,
    /// Some version of it survives a power cut.
    FlushedOnce,
    /// The state as of the call survives a power cut.
    Flushed,
}

#[derive(Debug, Clone)]
pub enum Reply {
    Done,
    Listing(Listing),
    Sandbox(SeenSandbox),
    Image(Option<Image>),
    Created(Id),
    Seen(Seen),
    OomKilled(bool),
    Answer(Answer),
    Probe(ProbeAttempt),
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// The call was cut off or could not be made. It may or may not have taken effect.
    Interrupted,
    /// An earlier call, perhaps of an agent that crashed, is in the way.
    Conflict,
    NotFound,
    /// The spec cannot be turned into a container as things stand.
    Config,
    Other,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Whether this says nothing about the pod, so that the call is simply made again.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, FailureKind::Interrupted | FailureKind::Conflict)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    pub id: Id,
    pub attempt: u32,
    /// Empty on the host network.
    pub ips: Vec<IpAddr>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Image {
    pub id: String,
    /// What the status shows as `imageID`.
    pub reference: String,
    pub stop_signal: Option<Signal>,
    pub user: ImageUser,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ImageUser {
    Uid(i64),
    Name(String),
}

#[derive(Debug, Clone, Default)]
pub struct Listing {
    pub sandboxes: Vec<SeenSandbox>,
    pub containers: Vec<SeenContainer>,
}

#[derive(Debug, Clone)]
pub struct SeenSandbox {
    pub sandbox: Sandbox,
    pub ready: bool,
}

#[derive(Debug, Clone)]
pub struct SeenContainer {
    pub id: Id,
    pub sandbox: Id,
    pub name: String,
    pub attempt: u32,
    pub image: String,
    /// The image's own stop signal.
    pub stop_signal: Option<Signal>,
    pub state: Seen,
}

/// A container's state as the runtime reports it, which lags behind its exit.
#[derive(Debug, Clone)]
pub enum Seen {
    Created,
    Running {
        started: Wall,
    },
    Exited(SeenExit),
    /// The runtime cannot tell whether it runs.
    Unknown,
    Absent,
}

#[derive(Debug, Clone)]
pub struct SeenExit {
    pub code: i32,
    pub reason: ExitReason,
    pub message: String,
    pub started: Option<Wall>,
    pub finished: Wall,
}

/// What one run of a probe or hook came to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub verdict: Verdict,
    /// Such as `HTTP 503` or `exit code 1`. Equal summaries count as repeats.
    pub summary: String,
    /// The first output, which is the container's text.
    pub output: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Passed,
    /// Passed, in a way that the user should hear of.
    #[serde(rename = "doubtful")]
    Warning,
    Failed,
    /// Could not be carried out. That fails a hook, and leaves a probe's count alone.
    Error,
}

impl Answer {
    pub fn new(verdict: Verdict, summary: impl Into<String>) -> Self {
        Self { verdict, summary: summary.into(), output: String::new() }
    }

    pub fn passed(&self) -> bool {
        matches!(self.verdict, Verdict::Passed | Verdict::Warning)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.output.as_str() {
            "" => f.write_str(&self.summary),
            output => write!(f, "{}: {output}", self.summary),
        }
    }
}
