//! containerd: CRI and its own API, over one connection.

mod catalogue;
mod choice;
mod client;
mod cni;
#[cfg(test)]
mod connection_tests;
mod containers;
mod credential_plugins;
mod credentials;
mod durability;
mod exec;
mod exec_remains;
mod exec_sync;
mod footprint;
#[cfg(test)]
mod fuzz;
mod image_names;
mod images;
mod import;
mod kubelet;
mod kubelet_pods;
mod light_parts;
mod listing;
mod monitor;
mod private;
mod processes;
mod provenance;
mod security;
mod shim;
mod starter;
mod stats;
mod streams;
mod task;
mod translate;
mod trial;
mod user_namespace;
#[cfg(test)]
mod wire_tests;

pub use catalogue::ListedImage;
pub use choice::{Choice, Connection, SYSTEM_SOCKET, first_answer};
pub use client::{Facts, Handler, Runtime};
pub use credentials::Credentials;
pub use exec::{ExecProcess, ExecRequest};
pub use exec_sync::Executed;
pub use images::{Download, StoredImage};
pub use import::plain_file;
pub use kubelet::kubelet_using;
pub use light_parts::{Parts, version_in};
pub use listing::Inventory;
pub use monitor::RuntimeEvent;
pub use private::{InstalledParts, Private};
pub use provenance::Provenance;
pub use starter::{STARTER_COMMAND, Start, remove_notes, serve_starts};
pub use stats::Usage;
pub use streams::{Channels, Stream};
pub use task::Task;
pub use translate::{ContainerPlan, PodPlan};

/// Runs file work off the thread that drives the pods.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        // tokio is shutting down. A panic would have ended the process already.
        Err(_) => std::future::pending().await,
    }
}

#[allow(clippy::enum_variant_names, reason = "the names are the wire format's")]
mod cri {
    use std::fmt;

    tonic::include_proto!("runtime.v1");

    impl fmt::Debug for AuthConfig {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("<credentials>")
        }
    }

    impl fmt::Debug for KeyValue {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "{}=<value>", self.key)
        }
    }
}
