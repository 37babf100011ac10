//! `/healthz`, `/pods` and the metrics, and the two ports that serve them without authentication.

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
use super::monitoring::Monitor;
use super::response::json;
use super::view::{PodList, PodView};
use crate::agent::Agent;
use crate::heap;

/// For the whole of a connection.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CLIENTS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 << 10;
const WRONG_METHOD: (StatusCode, &str) = (StatusCode::METHOD_NOT_ALLOWED, "this route is read-only\n");

/// The routes that the read-only port and the kubelet's API share.
pub fn routes(agent: &Rc<Agent>) -> Router {
    let monitor = Monitor::new(agent);
    healthz(&monitor)
        .route("/pods", read(agent, pods))
        .route("/pods/", read(agent, pods))
        .route("/metrics", read(&monitor, Monitor::metrics))
        .route("/metrics/cadvisor", read(&monitor, Monitor::cadvisor))
        .route("/metrics/probes", read(&monitor, Monitor::probes))
        .route("/metrics/slis", read(&monitor, Monitor::slis))
}

pub fn read_only_port(agent: &Rc<Agent>) -> Router {
    routes(agent).fallback(handler(&(), async |(), request: Request| match *request.method() {
        Method::GET | Method::HEAD => (StatusCode::NOT_FOUND, "this port serves /healthz, /metrics and /pods\n"),
        _ => WRONG_METHOD,
    }))
}

/// kubeadm waits for this port.
pub fn healthz_port(agent: &Rc<Agent>) -> Router {
    healthz(&Monitor::new(agent))
        .fallback(handler(&(), async |(), _| (StatusCode::NOT_FOUND, "this port serves /healthz\n")))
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

fn read<S: 'static, F: Future<Output = Response> + 'static>(
    state: &Rc<S>,
    answer: fn(Rc<S>, Place) -> F,
) -> MethodRouter {
    get(handler(state, move |state, request| answer(state, Place::of(&request))))
        .fallback(handler(&(), async |(), _| WRONG_METHOD))
}

fn healthz(monitor: &Rc<Monitor>) -> Router {
    let answer = |monitor: Rc<Monitor>, _| {
        monitor.health_checks.update(|count| count + 1);
        async { "ok".into_response() }
    };
    Router::new().route("/healthz", read(monitor, answer))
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
