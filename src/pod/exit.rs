//! What an exit means: its codes and reasons, its wording, and whether it counts as a failure.

use super::SeenExit;
use super::state::{Ended, Exit, StopCause};
use crate::spec::Signal;

pub const SIGKILL_CODE: i32 = 137;
pub(super) const OOM_KILLED: &str = "OOMKilled";
pub(super) const START_ERROR: &str = "StartError";
pub(super) const STATUS_UNKNOWN: (i32, &str) = (SIGKILL_CODE, "ContainerStatusUnknown");

pub(super) fn is_lost_code(code: i32, reason: &str) -> bool {
    code == 255 && reason == "Unknown"
}

pub(super) fn plain_reason(code: i32) -> String {
    if code == 0 { "Completed" } else { "Error" }.to_owned()
}

impl SeenExit {
    pub fn is_unexplained_kill(&self) -> bool {
        self.code == SIGKILL_CODE && self.reason != OOM_KILLED
    }

    pub fn blame_memory(&mut self) {
        self.reason = OOM_KILLED.into();
    }
}

impl Ended {
    /// Such as `exited with code 137 (OOMKilled)`.
    pub fn describe(&self) -> String {
        let Exit { code, reason, message, .. } = &self.exit;
        let signal = Signal::from_number(code.saturating_sub(128));
        match (reason.as_str(), signal) {
            (START_ERROR, _) => format!("could not be started: {message}"),
            (OOM_KILLED, _) => format!("ran out of memory and exited with code {code} (OOMKilled)"),
            _ if is_lost_code(*code, reason) => "ended while containerd or its shim was down (code 255)".to_owned(),
            _ if reason == STATUS_UNKNOWN.1 => "vanished from the runtime".to_owned(),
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
