//! Lifecycle events: the one stream behind the log, `events`, `describe`, `timeline` and the metrics.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Phase, Wall};
use crate::spec::{HookKind, ProbeKind, Role, Signal};

/// The serialized names are the log's `event` values, which are a promise to users.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    PodAdded,
    PodAdopted,
    PodRefused,
    PodEvicted,
    PodBlocked,
    PhaseChanged,
    PodReady,
    PodNotReady,
    PodStopping,
    ServicesLeft,
    GraceShortened,
    GraceExpired,
    PodStopped,
    CleanupFailed,
    PodRemoved,
    SandboxCreated,
    SandboxFailed,
    SandboxLost,
    Pulling,
    Pulled,
    PullFailed,
    ContainerFailed,
    ContainerStarted,
    ContainerStopping,
    SignalSent,
    SignalFailed,
    ContainerKilled,
    ContainerExited,
    ExitCorrected,
    OomKilled,
    BackOff,
    HookStarted,
    HookFinished,
    HookWarning,
    HookFailed,
    HookAbandoned,
    ProbePassed,
    ProbeFailed,
    ProbeError,
    ProbeWarning,
    ProbeVerdict,
    ValuesChanged,
    ResizeStarted,
    ResizeCompleted,
    ResizeDeferred,
    ResizeInfeasible,
    ResizeFailed,
    // The rest are of a pod's owner.
    RolloutStarted,
    RolloutComplete,
    RolloutStalled,
    JobCreated,
    JobFinished,
    JobRemoved,
    TickDelayed,
    TickSkipped,
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Info,
    Warn,
}

/// The field names are the log's keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub timestamp: Wall,
    pub level: Level,
    pub event: EventKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<HookKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<ProbeKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<Signal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart_count: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elapsed_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_left_ms: Option<u64>,
}

impl Event {
    pub fn new(timestamp: Wall, event: EventKind, message: String) -> Self {
        Self {
            timestamp,
            level: Level::Info,
            event,
            message,
            container: None,
            role: None,
            cause: None,
            phase: None,
            hook: None,
            probe: None,
            signal: None,
            exit_code: None,
            restart_count: None,
            elapsed_ms: None,
            grace_left_ms: None,
        }
    }

    pub fn warn(&mut self) -> &mut Self {
        self.warn_if(true)
    }

    pub fn warn_if(&mut self, trouble: bool) -> &mut Self {
        self.level = if trouble { Level::Warn } else { Level::Info };
        self
    }

    pub fn cause(&mut self, cause: impl fmt::Display) -> &mut Self {
        self.cause = Some(cause.to_string());
        self
    }

    pub fn elapsed(&mut self, span: Duration) -> &mut Self {
        self.elapsed_ms = u64::try_from(span.as_millis()).ok();
        self
    }

    pub(super) fn grace_left(&mut self, span: Duration) -> &mut Self {
        self.grace_left_ms = u64::try_from(span.as_millis()).ok();
        self
    }
}
