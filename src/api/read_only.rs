//! `/healthz`, `/metrics` and `/pods` over plain HTTP, for whoever sets `readOnlyPort`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use super::view::{PodList, PodView};
use crate::agent::Node;
use crate::metrics;

const TEXT: &str = "text/plain; charset=utf-8";
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// `fields` are the config fields that name the port and the address.
pub fn listen_on(address: SocketAddr, fields: &str) -> Result<TcpListener> {
    let listen = || {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    };
    listen().with_context(|| format!("cannot listen on {address}; change {fields}"))
}

pub async fn serve_read_only(listener: TcpListener, node: Rc<Node>) {
    serve_all(listener, Rc::new(move |method, path| answer_read_only(&node, method, path))).await;
}

/// kubeadm waits for this port.
pub async fn serve_healthz(listener: TcpListener, node: Rc<Node>) {
    let answer = move |method: &Method, path: &str| match path {
        "/healthz" => answer_read_only(&node, method, path),
        _ => respond(StatusCode::NOT_FOUND, TEXT, "this port serves /healthz\n".into()),
    };
    serve_all(listener, Rc::new(answer)).await;
}

type Answer = Rc<dyn Fn(&Method, &str) -> Response<Full<Bytes>>>;

async fn serve_all(listener: TcpListener, answer: Answer) {
    super::serve_clients(async || listener.accept().await, |(stream, _)| serve(stream, answer.clone())).await;
}

async fn serve(stream: TcpStream, answer: Answer) {
    let service = hyper::service::service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(answer(request.method(), request.uri().path())))
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    let connection = builder.keep_alive(false).max_buf_size(16 << 10).serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(CLIENT_TIMEOUT, connection).await;
}

pub fn answer_read_only(node: &Node, method: &Method, path: &str) -> Response<Full<Bytes>> {
    let (status, content_type, body) = match path {
        _ if !matches!(*method, Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "this route is read-only\n".into())
        }
        "/healthz" => (StatusCode::OK, TEXT, "ok".into()),
        "/pods" | "/pods/" => {
            let list = PodList::new(node.pods().iter().map(|pod| PodView::of(pod)).collect());
            (StatusCode::OK, "application/json", serde_json::to_string(&list).unwrap_or_default())
        }
        "/metrics" => {
            let phases: Vec<_> = node.pods().iter().map(|pod| pod.machine().phase()).collect();
            let text = metrics::render(&phases, node.problems().len(), node.is_runtime_up());
            (StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text)
        }
        _ => (StatusCode::NOT_FOUND, TEXT, "this port serves /healthz, /metrics and /pods\n".into()),
    };
    respond(status, content_type, body)
}

pub fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
