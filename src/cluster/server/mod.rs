//! Port 10250, through which the API server reaches into pods. Nothing is served before the caller is cleared.

mod logs;
mod stats;
mod streams;
mod tls;
mod unauthenticated;

use std::cell::Cell;
use std::convert::Infallible;
use std::net::Ipv6Addr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use http::header::CONNECTION;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::Cluster;
use super::auth::{self, Guard, User};
use crate::agent::{Node, PodHandle, PodKey};
use crate::api::{PAUSE_AFTER_ERROR, answer_read_only, listen_on, respond};
use crate::config::ServerConfig;
use crate::host::Host;

use unauthenticated::{Place, Unauthenticated};

/// For a handshake, and for the head of each request.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

type Request = http::Request<Incoming>;
type Chunks = LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>;
type Response = http::Response<Either<Full<Bytes>, StreamBody<Chunks>>>;

/// An answer other than the one that was asked for. Its text reaches kubectl's user.
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    fn bad_request(why: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, why.into())
    }

    pub fn of_runtime(error: impl std::fmt::Display) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

pub struct Server {
    listener: TcpListener,
    tls: TlsAcceptor,
    config: ServerConfig,
}

struct Routes {
    node: Rc<Node>,
    guard: Guard,
    stats: stats::Sampler,
    serves_debugging: bool,
}

impl Server {
    pub fn bind(config: &ServerConfig, host: &Host, cert_dir: &Path) -> Result<Self> {
        let tls = tls::acceptor(config, host, cert_dir)?;
        if config.allows_anonymous && config.verdict_memory.is_none() {
            let message = format!("anyone who reaches {} can run commands in every container", config.address);
            let cause = "authentication.anonymous.enabled is true and authorization.mode is AlwaysAllow";
            tracing::warn!(event = "port_unguarded", cause, message);
        }
        // To the kubelet, 0.0.0.0 covers IPv6 too.
        let mut address = config.address;
        if address.ip().is_unspecified() && host.ip().is_ipv6() {
            address.set_ip(Ipv6Addr::UNSPECIFIED.into());
        }
        Ok(Self { listener: listen_on(address, "port or address")?, tls, config: config.clone() })
    }

    pub async fn serve(self, cluster: Rc<Cluster>) {
        let routes = Rc::new(Routes {
            node: cluster.node.clone(),
            serves_debugging: self.config.serves_debugging,
            guard: Guard::new(self.config, cluster.api.own_lane(), cluster.name()),
            stats: stats::Sampler::default(),
        });
        let mut unauthenticated = Unauthenticated::default();
        loop {
            match self.listener.accept().await {
                Ok((stream, peer)) => {
                    let serve = |place| serve_client(stream, self.tls.clone(), routes.clone(), place);
                    unauthenticated.admit(peer.ip()).map(|place| tokio::task::spawn_local(serve(place)));
                }
                Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    }
}

async fn serve_client(stream: TcpStream, tls: TlsAcceptor, routes: Rc<Routes>, place: Place) {
    let place = Cell::new(Some(place));
    // A terminal's keystrokes must not wait for each other.
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = tokio::time::timeout(CLIENT_TIMEOUT, tls.accept(stream)).await else { return };
    let certified = stream.get_ref().1.peer_certificates().and_then(|chain| User::of_certificate(chain.first()?));
    let service = hyper::service::service_fn(|request| async {
        Ok::<_, Infallible>(routes.answer(request, certified.as_ref(), &place).await.unwrap_or_else(refuse))
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(CLIENT_TIMEOUT);
    let _ = builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}

fn refuse(Refusal(status, why): Refusal) -> Response {
    let mut response = whole(status, "text/plain; charset=utf-8", why);
    // A caller who is turned away keeps none of the few places for connections.
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

fn whole(status: StatusCode, content_type: &'static str, body: String) -> Response {
    respond(status, content_type, body).map(Either::Left)
}

impl Routes {
    async fn answer(
        &self,
        request: Request,
        certified: Option<&User>,
        place: &Cell<Option<Place>>,
    ) -> Result<Response, Refusal> {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let parts: Vec<&str> = uri.path().split('/').filter(|part| !part.is_empty()).collect();
        self.guard.clear(request.headers(), certified, auth::Need::of(&method, &parts)).await?;
        place.take();
        let query = Query(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect());
        match (&method, &parts[..]) {
            (_, ["containerLogs" | "exec" | "attach" | "portForward", ..]) if !self.serves_debugging => {
                Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "enableDebuggingHandlers is false on this node".into()))
            }
            (_, [route @ ("healthz" | "pods" | "metrics")]) => {
                Ok(answer_read_only(&self.node, &method, &format!("/{route}")).map(Either::Left))
            }
            (&Method::GET, ["metrics", "resource"]) => {
                Ok(whole(StatusCode::OK, "text/plain; version=0.0.4", self.stats.take(&self.node).await?.metrics()))
            }
            (&Method::GET, ["stats", "summary"]) => {
                Ok(whole(StatusCode::OK, "application/json", self.stats.take(&self.node).await?.summary().to_string()))
            }
            (&Method::GET, ["containerLogs", namespace, pod, container]) => {
                logs::serve(self.pod(namespace, pod)?, container, &query).await
            }
            (&Method::GET | &Method::POST, [route @ ("exec" | "attach"), namespace, pod, container]) => {
                let stream = streams::into_container(&*self.pod(namespace, pod)?, container, *route == "exec", &query)?;
                streams::relay(&self.node, stream, request).await
            }
            (&Method::GET | &Method::POST, ["portForward", namespace, pod]) => {
                streams::relay(&self.node, streams::into_sandbox(&*self.pod(namespace, pod)?, &query)?, request).await
            }
            _ => Err(Refusal(StatusCode::NOT_FOUND, "podward does not serve this route".into())),
        }
    }

    fn pod(&self, namespace: &str, name: &str) -> Result<Rc<PodHandle>, Refusal> {
        let key = PodKey { namespace: namespace.to_owned(), name: name.to_owned() };
        self.node.pod(&key).ok_or_else(|| Refusal(StatusCode::NOT_FOUND, format!("this node has no pod {key}")))
    }
}

struct Query(Vec<(String, String)>);

impl Query {
    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    fn flag(&self, name: &str) -> bool {
        self.all(name).any(|value| matches!(value, "1" | "true"))
    }

    fn parsed<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let parse =
            |value: &str| value.parse().map_err(|_| Refusal::bad_request(format!("{name} cannot be {value:?}")));
        self.all(name).next().map(parse).transpose()
    }
}
