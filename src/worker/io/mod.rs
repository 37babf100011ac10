//! Carries out the workers' effects: calls to the runtime, and file work, which never runs on the main thread.

mod fetch;
mod handle;
mod history;
mod perform;
mod redact;
mod resize;
mod rotation;

pub use handle::PodHandle;
pub use history::{History, PodEvent};
pub use perform::{LaunchStep, Performer};
pub use rotation::rotate_logs_regularly;
