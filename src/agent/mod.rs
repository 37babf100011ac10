//! Wires sources, pod machines, the runtime and the host together. Holds no lifecycle policy.
//!
//! Everything runs on one thread. Each pod has one task, which alone changes its machine; file work goes to others.

mod admission;
mod assignments;
mod catalog;
mod disk;
mod driver;
mod folder;
#[cfg(test)]
mod format_tests;
mod history;
mod housekeeping;
mod images;
mod node;
mod perform;
mod record;
mod redact;
mod rotation;
mod runs;
mod shutdown;
mod store;
mod supervisor;
mod unreadable;

pub use assignments::Assignment;
pub use catalog::Source;
pub use driver::PodHandle;
pub use history::PodEvent;
pub use node::{Node, PodKey, Problem};
#[cfg(test)]
pub use record::{FORMAT, Origin, Record, decode};
pub use runs::{Run, collect_dead_runs};

/// Runs file work off the thread that drives the pods.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        // The runtime is shutting down. A panic would have ended the process already.
        Err(_) => std::future::pending().await,
    }
}
