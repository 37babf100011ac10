//! What the agent serves: the local socket for commands, and the read-only port.

mod client;
mod protocol;
mod read_only;
mod server;
mod view;

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use client::Client;
pub use protocol::*;
pub use read_only::{answer_read_only, listen_on, respond, serve_healthz, serve_read_only};
pub use server::{listen, serve_socket};
use tokio::sync::Semaphore;
pub use view::{PodList, PodView};

use crate::host::Layout;

/// A socket's path may have only 107 bytes, so it is reached through a handle on the root dir.
fn with_socket_path<T>(layout: &Layout, act: impl FnOnce(PathBuf) -> std::io::Result<T>) -> std::io::Result<T> {
    let root = std::fs::File::open(layout.root())?;
    act(Layout::at(format!("/proc/self/fd/{}", root.as_raw_fd()).as_ref()).socket())
}

/// Serves each client in a task of its own. Their number is bounded, so they cannot take the pods' descriptors.
pub async fn serve_clients<C, F: Future<Output = ()> + 'static>(
    mut accept: impl AsyncFnMut() -> std::io::Result<C>,
    serve: impl Fn(C) -> F,
) {
    const MOST_CLIENTS: usize = 256;
    const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
    let places = Arc::new(Semaphore::new(MOST_CLIENTS));
    while let Ok(place) = places.clone().acquire_owned().await {
        match accept().await.map(&serve) {
            Ok(serving) => drop(tokio::task::spawn_local(async move { (serving.await, drop(place)) })),
            Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}
