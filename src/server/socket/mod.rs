//! The local socket, through which commands reach the agent. Only root may use it.

mod apply;
mod client;
mod exchange;
mod images;
mod objects;
pub mod protocol;
mod rollout;
mod routes;
mod usage;
mod wait;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::response::IntoResponse;
pub use client::Client;
use futures_util::FutureExt;
use http::StatusCode;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::clients::{Limits, Place};
use super::connection;
use crate::agent::Agent;
use crate::heap;
use crate::host::{Layout, make_private_dir};

/// For each of a request's first byte, head and body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_CLIENTS: usize = 256;
/// Besides those: the clients that follow, watch or wait.
const MAX_FOLLOWERS: usize = 256;
/// A client who is not root keeps a place only this long.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Commands of the first release send a line of JSON instead of HTTP, and print this.
const ANSWER_TO_OLD_COMMAND: &[u8] =
    b"{\"Err\":\"the agent does not understand the request; it is a newer podward than this command\"}\n";

pub struct Socket(std::os::unix::net::UnixListener);

impl Socket {
    /// Blocks on the disk, and works on any thread. The caller holds the root dir's lock, so a socket that is there is
    /// a dead agent's.
    pub fn bind(layout: &Layout) -> Result<Self> {
        layout.with_socket_path(Self::at).with_context(|| format!("cannot listen on {}", layout.socket().display()))
    }

    /// The same without the root dir's disk.
    pub fn bind_spare(layout: &Layout) -> Result<Self> {
        make_private_dir(&layout.run_dir())?;
        Self::at(layout.spare_socket()).with_context(|| format!("cannot listen on {}", layout.spare_socket().display()))
    }

    fn at(path: std::path::PathBuf) -> std::io::Result<Self> {
        let _ = fs::remove_file(&path);
        let listener = std::os::unix::net::UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| Self(listener))
    }

    /// Spawns the task that serves it.
    pub fn serve(self, agent: &Rc<Agent>) -> Result<()> {
        let (listener, router) = (UnixListener::from_std(self.0)?, routes::all(agent));
        let limits = Limits { passing: MAX_CLIENTS, lasting: MAX_FOLLOWERS, held_bytes: heap::quota() };
        let accept = async move || listener.accept().await.map(|(stream, _)| (stream, None));
        spawn_local(connection::accept_all(limits, accept, move |stream, it| serve_client(stream, it, router.clone())));
        Ok(())
    }
}

async fn serve_client(stream: UnixStream, place: Place, router: Router) {
    let mut settings = connection::http(REQUEST_TIMEOUT, MAX_HEAD_BYTES);
    settings.keep_alive(false);
    if !stream.peer_cred().is_ok_and(|peer| peer.uid() == 0) {
        let refuse =
            |_| async { (StatusCode::FORBIDDEN, "only root may use this socket").into_response() }.boxed_local();
        let _ = timeout(REFUSAL_TIMEOUT, connection::serve_http(&settings, Box::new(stream), &place, &refuse)).await;
        return;
    }
    let mut stream = BufReader::new(stream);
    match timeout(REQUEST_TIMEOUT, stream.fill_buf()).await {
        Ok(Ok([b'{' | b'"', ..])) => drop(stream.write_all(ANSWER_TO_OLD_COMMAND).await),
        Ok(Ok([_, ..])) => {
            // hyper drops an answer whose client has left. In a task, a request that came whole is still acted on.
            let answer =
                |request| spawn_local(connection::route(&router, request)).map(Result::unwrap_or_default).boxed_local();
            connection::serve_http(&settings, Box::new(stream), &place, &answer).await;
        }
        _ => {}
    }
}
