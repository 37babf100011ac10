//! How far a pod is on its way out. This is the one answer to "has it ended?".

use super::Machine;
use super::machine::HostStage;
use super::state::StopStage;

/// In order, so that `stage >= Stage::Stopped` reads as "nothing runs any more".
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Starting, running, or in a stop that it comes back from.
    Active,
    /// Stopped for a host shutdown, sandbox and all, and back after the boot.
    Suspended,
    /// A final stop has begun.
    Terminating,
    /// Nothing runs or ever will.
    Stopped,
    /// The sandbox is stopped too.
    Releasing,
    /// It holds nothing but its record and logs.
    Released,
    Gone,
}

impl Machine {
    pub fn stage(&self) -> Stage {
        let Some(stop) = &self.state.stop else { return Stage::Active };
        let (is_complete, has_sandbox) = (stop.stage == StopStage::Over, self.state.sandbox.is_some());
        if !stop.cause.is_final() {
            return if is_complete && !has_sandbox { Stage::Suspended } else { Stage::Active };
        }
        match self.host {
            HostStage::Purged => Stage::Gone,
            HostStage::Refused | HostStage::Released if self.leftovers.is_empty() => Stage::Released,
            _ if !is_complete => Stage::Terminating,
            _ if has_sandbox => Stage::Stopped,
            _ => Stage::Releasing,
        }
    }
}
