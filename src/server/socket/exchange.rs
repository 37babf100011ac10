//! The agent's end of one exchange on the socket: a request is read, and its answers are streamed.

use std::marker::PhantomData;
use std::rc::Rc;

use anyhow::Result;
use axum::body::Body;
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, stream};
use http::StatusCode;
use tokio::sync::mpsc;

use super::REQUEST_TIMEOUT;
use super::protocol::Request;
use crate::agent::Agent;
use crate::server::local;
use crate::server::response::with_type;

const MAX_REQUEST_BYTES: usize = 128 << 20;

type Rejection = (StatusCode, &'static str);

pub const NOT_UNDERSTOOD: Rejection =
    (StatusCode::BAD_REQUEST, "the agent does not understand the request; if podward was upgraded, restart it");

/// Where the answers to an `R` go. Sending waits for a client that is slow.
pub struct Answers<R>(mpsc::Sender<Vec<u8>>, PhantomData<R>);

impl<R: Request> Answers<R> {
    pub async fn send(&self, answer: &R::Answer) -> Result<()> {
        Ok(self.0.send(line(Ok(answer))?).await?)
    }
}

fn line(answer: Result<&impl serde::Serialize, String>) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&answer)?;
    line.push(b'\n');
    Ok(line)
}

/// `answer` runs at least to its first wait, and is dropped when the client leaves. Its error is the last answer.
pub fn route<R: Request + 'static, F: Future<Output = Result<()>> + 'static>(
    agent: &Rc<Agent>,
    answer: impl Fn(Rc<Agent>, R, Answers<R>) -> F + Copy + 'static,
) -> MethodRouter {
    post(local::handler(agent, move |agent, request| async move {
        // The parser's own message may quote a Secret.
        let request = serde_json::from_slice(&read(request.into_body()).await?).map_err(|_| NOT_UNDERSTOOD)?;
        let (sender, lines) = mpsc::channel(1);
        let work = answer(agent, request, Answers(sender.clone(), PhantomData));
        Ok::<_, Rejection>(stream_answers(work.boxed_local(), sender, lines))
    }))
}

async fn read(body: Body) -> Result<Bytes, Rejection> {
    let read = tokio::time::timeout(REQUEST_TIMEOUT, axum::body::to_bytes(body, MAX_REQUEST_BYTES)).await;
    // The only other failure is that the client has left.
    read.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the request took too long to arrive"))?
        .map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, "the request is larger than 128 MiB; send fewer objects at once"))
}

fn stream_answers(
    work: LocalBoxFuture<'static, Result<()>>,
    sender: mpsc::Sender<Vec<u8>>,
    mut lines: mpsc::Receiver<Vec<u8>>,
) -> Response {
    tokio::task::spawn_local(async move {
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            () = sender.closed() => return,
        };
        if let Err(error) = outcome
            && let Ok(line) = line(Err::<&(), _>(format!("{error:#}")))
        {
            let _ = sender.send(line).await;
        }
    });
    with_type("application/jsonl", local::body(stream::poll_fn(move |context| lines.poll_recv(context))))
}
