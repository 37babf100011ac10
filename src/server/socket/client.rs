//! A command's end of the local socket.
//!
//! The exchange runs on a thread of its own, so a command can block on it whether or not it has a runtime.

use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::body::Body;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWrite;
use tokio::net::unix::OwnedWriteHalf;

use super::protocol::Request;
use crate::host::Layout;

const OTHER_VERSION: &str = "the agent is another version of podward; restart it";

/// The answers to an `R`.
pub struct Client<R> {
    lines: Receiver<Result<Vec<u8>>>,
    /// Received, but not yet taken.
    next: Option<Result<Vec<u8>>>,
    first_answer_timeout: Option<Duration>,
    request: PhantomData<R>,
}

impl<R: Request> Client<R> {
    pub fn ask(layout: &Layout, request: &R) -> Result<Self> {
        let lines = start(layout, R::PATH, serde_json::to_vec(request)?)?;
        Ok(Self { lines, next: None, first_answer_timeout: request.first_answer_timeout(), request: PhantomData })
    }

    /// Waits for the next answer. `None` when the agent has said all.
    pub fn next(&mut self) -> Result<Option<R::Answer>> {
        if self.first_answer_timeout.take().is_some_and(|limit| !self.has_answer_within(limit)) {
            bail!("the agent does not answer; it may be frozen; restart it");
        }
        let Some(line) = self.next.take().or_else(|| self.lines.recv().ok()) else { return Ok(None) };
        // The parser's own message may quote a Secret.
        let answer: Result<_, String> = serde_json::from_slice(&line?).ok().context(OTHER_VERSION)?;
        answer.map(Some).map_err(anyhow::Error::msg)
    }

    pub fn one(&mut self) -> Result<R::Answer> {
        self.next()?.context("the agent gave no answer")
    }

    /// Whether an answer, or the end, comes within `limit`.
    pub fn has_answer_within(&mut self, limit: Duration) -> bool {
        if self.next.is_none() {
            match self.lines.recv_timeout(limit) {
                Err(RecvTimeoutError::Timeout) => return false,
                received => self.next = received.ok(),
            }
        }
        true
    }
}

fn start(layout: &Layout, path: &str, body: Vec<u8>) -> Result<Receiver<Result<Vec<u8>>>> {
    let socket = layout.socket();
    let stream = layout.connect().map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => anyhow!("only root may use {}; run this with sudo", socket.display()),
        _ => anyhow!("no agent answers at {}; start `podward agent`, or give its --root-dir", socket.display()),
    })?;
    stream.set_nonblocking(true)?;
    let request = http::Request::post(path).header(http::header::HOST, "podward").body(Body::from(body))?;
    let (sender, lines) = sync_channel(1);
    std::thread::Builder::new().spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
        let outcome = runtime.map_err(Into::into).and_then(|it| it.block_on(exchange(stream, request, &sender)));
        if let Err(error) = outcome {
            let _ = sender.send(Err(error));
        }
    })?;
    Ok(lines)
}

async fn exchange(stream: UnixStream, request: http::Request<Body>, lines: &SyncSender<Result<Vec<u8>>>) -> Result<()> {
    let (reader, writer) = tokio::net::UnixStream::from_std(stream)?.into_split();
    let transport = TokioIo::new(tokio::io::join(reader, IgnoreErrors(writer)));
    let (mut sender, connection) = hyper::client::conn::http1::handshake(transport).await.map_err(explain)?;
    tokio::spawn(connection);
    let (head, mut body) = sender.send_request(request).await.map_err(explain)?.into_parts();
    let mut unfinished = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(explain)?.into_data().unwrap_or_default();
        for piece in data.split_inclusive(|&byte| byte == b'\n') {
            unfinished.extend_from_slice(piece);
            let is_answer = head.status.is_success() && piece.ends_with(b"\n");
            if is_answer && lines.send(Ok(std::mem::take(&mut unfinished))).is_err() {
                return Ok(());
            }
        }
    }
    match unfinished[..] {
        [] if head.status.is_success() => Ok(()),
        [_, ..] if !head.status.is_success() => bail!("{}", String::from_utf8_lossy(&unfinished)),
        _ => bail!(OTHER_VERSION),
    }
}

fn explain(error: hyper::Error) -> anyhow::Error {
    anyhow::Error::msg(match error.is_parse() {
        // An agent of the first release answers with a line of JSON.
        true => OTHER_VERSION,
        false => "the agent has gone away, or has hung up on a slow reader; its pods are unharmed, so try again",
    })
}

/// An agent that hangs up before it has read all has said why, or has gone. Reading tells which.
struct IgnoreErrors(OwnedWriteHalf);

impl AsyncWrite for IgnoreErrors {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut task::Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes).map(|written| written.or(Ok(bytes.len())))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
