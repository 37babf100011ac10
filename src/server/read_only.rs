//! `/healthz`, `/metrics` and `/pods`, and the two ports that serve them without authentication.

use std::rc::Rc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use http::{Method, StatusCode};
use tokio::net::{TcpListener, TcpStream};

use super::clients::{Limits, Place};
use super::connection;
use super::local::handler;
use super::response::{json, with_type};
use super::view::{PodList, PodView};
use crate::agent::Agent;
use crate::{heap, metrics};

/// For the whole of a connection.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CLIENTS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 << 10;
const WRONG_METHOD: (StatusCode, &str) = (StatusCode::METHOD_NOT_ALLOWED, "this route is read-only\n");

/// The routes that the read-only port and the kubelet's API share.
pub fn routes(agent: &Rc<Agent>) -> Router {
    healthz(agent)
        .route("/pods", read(agent, pods))
        .route("/pods/", read(agent, pods))
        .route("/metrics", read(agent, metrics))
}

pub fn read_only_port(agent: &Rc<Agent>) -> Router {
    routes(agent).fallback(handler(&(), async |(), request: Request| match *request.method() {
        Method::GET | Method::HEAD => (StatusCode::NOT_FOUND, "this port serves /healthz, /metrics and /pods\n"),
        _ => WRONG_METHOD,
    }))
}

/// kubeadm waits for this port.
pub fn healthz_port(agent: &Rc<Agent>) -> Router {
    healthz(agent).fallback(handler(&(), async |(), _| (StatusCode::NOT_FOUND, "this port serves /healthz\n")))
}

pub async fn serve(listener: TcpListener, router: Router) {
    let limits = Limits { passing: MAX_CLIENTS, lasting: 0, held_bytes: heap::quota() };
    let serve = |stream, place| serve_client(stream, place, router.clone());
    connection::accept_all(limits, async || connection::accept_tcp(&listener).await, serve).await;
}

async fn serve_client(stream: TcpStream, place: Place, router: Router) {
    let mut settings = connection::http(CLIENT_TIMEOUT, MAX_HEAD_BYTES);
    settings.keep_alive(false);
    let answer = |request| connection::route(&router, request);
    let serving = connection::serve_http(&settings, Box::new(stream), &place, &answer);
    let _ = tokio::time::timeout(CLIENT_TIMEOUT, serving).await;
}

fn read<F: Future<Output = Response> + 'static>(agent: &Rc<Agent>, answer: fn(Rc<Agent>, Place) -> F) -> MethodRouter {
    get(handler(agent, move |agent, request| answer(agent, Place::of(&request))))
        .fallback(handler(&(), async |(), _| WRONG_METHOD))
}

fn healthz(agent: &Rc<Agent>) -> Router {
    Router::new().route("/healthz", read(agent, |_, _| async { "ok".into_response() }))
}

async fn pods(agent: Rc<Agent>, place: Place) -> Response {
    let list = || {
        let pods = agent.pods();
        (json(&place, &PodList::new(pods.iter().map(|pod| PodView::of(pod)).collect())), pods)
    };
    let (response, pods) = place.paced(list).await;
    agent.until_recorded(&pods).await;
    response
}

async fn metrics(agent: Rc<Agent>, _: Place) -> Response {
    let phases: Vec<_> = agent.pods().iter().map(|pod| pod.machine().phase()).collect();
    let text = metrics::render(&phases, agent.problems().len(), agent.is_runtime_up());
    with_type("text/plain; version=0.0.4; charset=utf-8", text)
}
