//! The agent's end of one exchange on the socket: a request is read, and its answers are streamed.

use std::marker::PhantomData;
use std::rc::Rc;

use anyhow::Result;
use axum::body::{Body, HttpBody};
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::mpsc;

use super::REQUEST_TIMEOUT;
use super::protocol::Request;
use crate::agent::Agent;
use crate::server::clients::{Held, Place};
use crate::server::local;
use crate::server::response::with_type;
use crate::{heap, manifest};

const MAX_REQUEST_BYTES: usize = 128 << 20;

type Rejection = (StatusCode, String);

pub fn not_understood() -> Rejection {
    (StatusCode::BAD_REQUEST, "the agent does not understand the request; if podward was upgraded, restart it".into())
}

/// Where the answers to an `R` go. Sending waits for a client that is slow.
pub struct Answers<R> {
    pub place: Place,
    lines: mpsc::Sender<Held>,
    request: PhantomData<R>,
}

impl<R: Request> Answers<R> {
    pub async fn send(&self, answer: &R::Answer) -> Result<()> {
        self.send_line(line(&self.place, Ok(answer))).await
    }

    pub async fn send_line(&self, line: Held) -> Result<()> {
        self.lines.send(line).await.map_err(|_| anyhow::anyhow!("the client has left"))
    }
}

pub fn line(place: &Place, answer: Result<&impl serde::Serialize, String>) -> Held {
    let failed = |error: serde_json::Error| serde_json::json!({"Err": error.to_string()}).to_string().into_bytes();
    let mut line = serde_json::to_vec(&answer).unwrap_or_else(failed);
    line.push(b'\n');
    place.hold(line)
}

/// `answer` runs at least to its first wait, and is dropped when the client leaves. Its error is the last answer.
pub fn route<R: Request + 'static, F: Future<Output = Result<()>> + 'static>(
    agent: &Rc<Agent>,
    answer: impl Fn(Rc<Agent>, R, Answers<R>) -> F + Copy + 'static,
) -> MethodRouter {
    post(local::handler(agent, move |agent, request| async move {
        let place = Place::of(&request);
        let body = read(request.into_body(), &place).await?;
        // The parser's own message may quote a Secret.
        let request: R = serde_json::from_slice(body.as_ref()).map_err(|_| not_understood())?;
        if request.is_lasting() {
            place.make_lasting().map_err(|most| {
                (StatusCode::SERVICE_UNAVAILABLE, format!("{most} commands follow, watch or wait already; end some"))
            })?;
        }
        // A large request stands for as much memory until it is answered.
        let body = (!request.is_lasting()).then_some(body);
        let (sender, lines) = mpsc::channel(1);
        let work =
            answer(agent, request, Answers { place: place.clone(), lines: sender.clone(), request: PhantomData });
        Ok::<_, Rejection>(stream_answers(work.inspect(|_| drop(body)).boxed_local(), place, sender, lines))
    }))
}

async fn read(mut body: Body, place: &Place) -> Result<Held, Rejection> {
    let (most, mut bytes) = (heap::quota().min(MAX_REQUEST_BYTES), place.hold(Vec::new()));
    let too_large = || {
        let why = format!("the request is larger than the {} MiB that this agent takes at once", most >> 20);
        (StatusCode::PAYLOAD_TOO_LARGE, why + "; send fewer objects")
    };
    let arrival = async {
        while bytes.as_ref().len() as u64 + body.size_hint().lower().min(most as u64 + 1) <= most as u64 {
            // The only failure is that the client has left.
            let Some(frame) = body.frame().await.transpose().map_err(|_| not_understood())? else { return Ok(()) };
            bytes.append(&frame.into_data().unwrap_or_default());
        }
        Err(too_large())
    };
    let late = |_| (StatusCode::REQUEST_TIMEOUT, "the request took too long to arrive".to_owned());
    tokio::time::timeout(REQUEST_TIMEOUT, arrival).await.map_err(late)??;
    if manifest::size_of(bytes.as_ref()) > heap::quota() { Err(too_large()) } else { Ok(bytes) }
}

fn stream_answers(
    work: LocalBoxFuture<'static, Result<()>>,
    place: Place,
    sender: mpsc::Sender<Held>,
    mut lines: mpsc::Receiver<Held>,
) -> Response {
    tokio::task::spawn_local(async move {
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            () = sender.closed() => return,
        };
        if let Err(error) = outcome {
            let _ = sender.send(line(&place, Err::<&(), _>(format!("{error:#}")))).await;
        }
    });
    with_type("application/jsonl", local::body(stream::poll_fn(move |context| lines.poll_recv(context))))
}
