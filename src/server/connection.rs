//! Accepting connections and speaking HTTP on them, for the socket and every port.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tower::ServiceExt;

/// So that clients cannot take the pods' descriptors.
pub const MAX_CLIENTS: usize = 256;
/// After a failure to accept a client, as for want of descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Serves each client in a task of its own, so a slow one stalls no other. Beyond `max_clients` they wait.
pub async fn accept_all<C, F: Future<Output = ()> + 'static>(
    max_clients: usize,
    mut accept: impl AsyncFnMut() -> std::io::Result<C>,
    mut serve: impl FnMut(C) -> F,
) {
    let places = Arc::new(Semaphore::new(max_clients));
    while let Ok(place) = places.clone().acquire_owned().await {
        match accept().await.map(&mut serve) {
            Ok(serving) => drop(tokio::task::spawn_local(serving.map(move |()| drop(place)))),
            Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Settings under which a client has `head_timeout` for the head of each request.
pub fn http(head_timeout: Duration) -> Builder {
    let mut settings = Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(head_timeout);
    settings
}

/// Returns when the connection ends or is upgraded. It is not generic, so the binary holds hyper's server once.
pub async fn serve_http<'a>(
    settings: &Builder,
    transport: Box<dyn Transport>,
    answer: &dyn Fn(Request) -> LocalBoxFuture<'a, Response>,
) {
    let service = hyper::service::service_fn(|request| answer(request.map(Body::new)).map(Ok::<_, Infallible>));
    // A broken connection is its client's concern.
    let _ = settings.serve_connection(TokioIo::new(transport), service).with_upgrades().await;
}

pub fn route(router: &Router, request: Request) -> LocalBoxFuture<'static, Response> {
    router.clone().oneshot(request).map(|Ok(response)| response).boxed_local()
}
