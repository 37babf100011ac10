//! Accepting connections and speaking HTTP on them, for the socket and every port.

use std::convert::Infallible;
use std::net::IpAddr;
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
use tokio::net::{TcpListener, TcpStream};
use tower::ServiceExt;

use super::clients::{Clients, Limits, Place};

/// After a failure to accept a client, as for want of descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub async fn accept_all<C, F: Future<Output = ()> + 'static>(
    limits: Limits,
    mut accept: impl AsyncFnMut() -> std::io::Result<(C, Option<IpAddr>)>,
    mut serve: impl FnMut(C, Place) -> F,
) {
    let clients = Clients::new(limits);
    loop {
        match accept().await {
            Ok((stream, address)) => clients.admit(address, |place| serve(stream, place)),
            Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
        }
        // A request that is there is read before the next client can take its place.
        tokio::task::yield_now().await;
    }
}

pub async fn accept_tcp(listener: &TcpListener) -> std::io::Result<(TcpStream, Option<IpAddr>)> {
    listener.accept().await.map(|(stream, peer)| (stream, Some(peer.ip())))
}

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Settings under which a client has `head_timeout` for the head of each request.
pub fn http(head_timeout: Duration, max_head_bytes: usize) -> Builder {
    let mut settings = Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(head_timeout).max_buf_size(max_head_bytes);
    settings
}

/// Returns when the connection ends or is upgraded. It is not generic, so the binary holds hyper's server once.
pub async fn serve_http<'a>(
    settings: &Builder,
    transport: Box<dyn Transport>,
    place: &Place,
    answer: &dyn Fn(Request) -> LocalBoxFuture<'a, Response>,
) {
    let service = hyper::service::service_fn(|mut request: http::Request<_>| {
        place.note_request();
        request.extensions_mut().insert(place.clone());
        answer(request.map(Body::new)).map(Ok::<_, Infallible>)
    });
    // A broken connection is its client's concern.
    let _ = settings.serve_connection(TokioIo::new(transport), service).with_upgrades().await;
}

pub fn route(router: &Router, request: Request) -> LocalBoxFuture<'static, Response> {
    router.clone().oneshot(request).map(|Ok(response)| response).boxed_local()
}
