//! What an exit means: its codes and reasons, its wording, and whether it counts as a failure.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::state::{Ended, Exit, StopCause};
use super::{SeenExit, Wall};
use crate::spec::Signal;

pub const SIGKILL_CODE: i32 = 137;
/// What containerd reports, with [`ExitReason::Unknown`], for an exit that it missed.
const LOST_CODE: i32 = 255;

/// The `reason` of a terminated container. It is stored and shown in Kubernetes' words.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum ExitReason {
    Completed,
    Error,
    OomKilled,
    StartError,
    Unknown,
    /// The container vanished from the runtime, or never was in it.
    StatusUnknown,
    Other(String),
}

impl ExitReason {
    pub fn of_code(code: i32) -> Self {
        if code == 0 { Self::Completed } else { Self::Error }
    }

    fn as_str(&self) -> &str {
        match self {
            Self::Completed => "Completed",
            Self::Error => "Error",
            Self::OomKilled => "OOMKilled",
            Self::StartError => "StartError",
            Self::Unknown => "Unknown",
            Self::StatusUnknown => "ContainerStatusUnknown",
            Self::Other(reason) => reason,
        }
    }
}

impl From<String> for ExitReason {
    fn from(text: String) -> Self {
        let known =
            [Self::Completed, Self::Error, Self::OomKilled, Self::StartError, Self::Unknown, Self::StatusUnknown];
        known.into_iter().find(|reason| reason.as_str() == text).unwrap_or(Self::Other(text))
    }
}

impl From<ExitReason> for String {
    fn from(reason: ExitReason) -> Self {
        reason.as_str().to_owned()
    }
}

impl fmt::Display for ExitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl SeenExit {
    /// One whose code nobody knows.
    pub fn lost(message: &str, started: Option<Wall>, finished: Wall) -> Self {
        Self { code: LOST_CODE, reason: ExitReason::Unknown, message: message.to_owned(), started, finished }
    }

    /// Whether the kernel's log may know more than the runtime does.
    pub fn is_unexplained_kill(&self) -> bool {
        self.code == SIGKILL_CODE && self.reason != ExitReason::OomKilled
    }
}

impl Exit {
    pub fn has_lost_code(&self) -> bool {
        self.code == LOST_CODE && self.reason == ExitReason::Unknown
    }
}

impl Ended {
    /// Such as `exited with code 137 (OOMKilled)`.
    pub fn describe(&self) -> String {
        let Exit { code, reason, message, .. } = &self.exit;
        let signal = Signal::from_number(code.saturating_sub(128));
        match (reason, signal) {
            (ExitReason::StartError, _) => format!("could not be started: {message}"),
            (ExitReason::OomKilled, _) => format!("ran out of memory and exited with code {code} (OOMKilled)"),
            _ if self.exit.has_lost_code() && self.started.is_none() => "may or may not have run (code 255)".to_owned(),
            _ if self.exit.has_lost_code() => "ended while containerd or its shim was down (code 255)".to_owned(),
            (ExitReason::StatusUnknown, _) => "vanished from the runtime".to_owned(),
            (_, Some(signal)) => format!("exited with code {code} ({signal})"),
            _ => format!("exited with code {code}"),
        }
    }

    /// Whether podward cut it short, so that even a clean exit is not a job done.
    pub fn was_cut_short(&self) -> bool {
        use StopCause::{LivenessFailed, SandboxLost, StartupFailed};
        self.awaits_restart() || matches!(self.stopped_because, Some(LivenessFailed | StartupFailed | SandboxLost))
    }

    /// A stop that was asked for is no failure, whatever the exit code.
    pub fn has_failed(&self) -> bool {
        !self.awaits_restart() && (self.exit.code != 0 || self.was_cut_short())
    }

    pub fn awaits_restart(&self) -> bool {
        self.stopped_because.is_some_and(StopCause::asks_for_restart)
    }
}
