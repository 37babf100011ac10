//! The starter's process. It takes requests on its stdin, and finishes what it has begun when the agent is gone.

use std::error::Error;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Mutex;
use tonic::{Code, Status};

use super::attempt::{Started, start};
use super::{Answer, Start};
use crate::pod::Id;
use crate::runtime::Runtime;
use crate::runtime::client::failure;

/// A pod's containers, and a burst of pods, share one starter.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
/// After SIGTERM, for the starts that are under way.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(socket: &Path) -> Result<()> {
    // It would be listed as `exe`.
    let _ = nix::sys::prctl::set_name(c"podward-starter");
    let mut terminate = signal(SignalKind::terminate())?;
    let link = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    link.set_nonblocking(true)?;
    let (requests, answers) = UnixStream::from_std(link)?.into_split();
    let (mut requests, answers) = (BufReader::new(requests).lines(), Mutex::new(answers));
    let runtime = Runtime::new(socket, STATUS_TIMEOUT);
    let (mut starts, mut waits) = (FuturesUnordered::new(), FuturesUnordered::new());
    let mut has_agent = true;
    while has_agent || !starts.is_empty() || !waits.is_empty() {
        tokio::select! {
            biased;
            Some(()) = waits.next() => {}
            Some(started) = starts.next() => waits.extend(Option::map(started, Started::note_exit)),
            line = requests.next_line(), if has_agent => match line.ok().flatten() {
                Some(line) => {
                    let request: Start = serde_json::from_str(&line)?;
                    let (id, answers) = (request.id.clone(), &answers);
                    starts.push(start(&runtime, request, async move |result| answer(answers, id, result).await));
                }
                None => has_agent = false,
            },
            _ = terminate.recv() => break,
            () = tokio::time::sleep(IDLE_TIMEOUT), if starts.is_empty() && waits.is_empty() => break,
        }
    }
    let _ = tokio::time::timeout(EXIT_TIMEOUT, starts.count()).await;
    Ok(())
}

async fn answer(answers: &Mutex<OwnedWriteHalf>, id: Id, result: Result<(), Status>) {
    let (code, message) = match result {
        Ok(()) => (Code::Ok, String::new()),
        Err(broken) if broken.source().is_some() => (Code::Unavailable, failure(&broken).message),
        Err(status) => (status.code(), status.message().to_owned()),
    };
    if let Ok(line) = serde_json::to_string(&Answer { id, code: code.into(), message }) {
        // The agent may have died.
        let _ = answers.lock().await.write_all((line + "\n").as_bytes()).await;
    }
}
