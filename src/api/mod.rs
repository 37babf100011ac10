//! What the agent serves: the local socket for commands, and the read-only port.

mod client;
mod protocol;
mod read_only;
mod server;
mod view;

use std::sync::Arc;
use std::time::Duration;

pub use client::Client;
pub use protocol::*;
pub use read_only::{answer_read_only, listen_on, respond, serve_healthz, serve_read_only};
pub use server::{listen, serve_socket};
use tokio::sync::Semaphore;
pub use view::{PodList, PodView};

/// After a failure to accept a client, as for want of descriptors.
pub const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Serves each client in a task of its own. Their number is bounded, so they cannot take the pods' descriptors.
async fn serve_clients<C, F: Future<Output = ()> + 'static>(
    mut accept: impl AsyncFnMut() -> std::io::Result<C>,
    serve: impl Fn(C) -> F,
) {
    const MAX_CLIENTS: usize = 256;
    let places = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(place) = places.clone().acquire_owned().await {
        match accept().await.map(&serve) {
            Ok(serving) => drop(tokio::task::spawn_local(async move { (serving.await, drop(place)) })),
            Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}
