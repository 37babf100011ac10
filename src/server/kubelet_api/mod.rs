//! Port 10250, through which the API server reaches into pods. Nothing is routed before the caller is cleared.

mod configz;
mod logs;
mod query;
mod routes;
mod stats;
mod streams;
mod tls;

use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use http::{StatusCode, Uri};
use tokio::net::{TcpListener, TcpStream};

use super::clients::{Limits, Place};
use super::{connection, listen_on};
use crate::agent::Agent;
use crate::cluster::{Guard, Permission, Refusal, User};
use crate::config::ServerConfig;
use crate::heap;
use crate::host::Host;
use tls::Tls;

/// For a handshake, and for the head of each request.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// The command of a `kubectl exec` is in the head.
const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_UNCLEARED: usize = 128;
const MAX_CLEARED: usize = 512;

pub struct KubeletApi {
    listener: TcpListener,
    tls: Tls,
    serves_debugging: bool,
}

impl KubeletApi {
    pub fn bind(config: &ServerConfig, host: &Host, cert_dir: &Path) -> Result<Self> {
        let tls = Tls::load(config, host, cert_dir)?;
        if config.allows_anonymous && config.verdict_memory.is_none() {
            let message = format!("anyone who reaches {} can run commands in every container", config.address);
            let cause = "authentication.anonymous.enabled is true and authorization.mode is AlwaysAllow";
            tracing::warn!(event = "port_unguarded", cause, message);
        }
        // To the kubelet, 0.0.0.0 covers IPv6 too.
        let mut address = config.address;
        if address.ip().is_unspecified() && host.ips().iter().any(IpAddr::is_ipv6) {
            address.set_ip(Ipv6Addr::UNSPECIFIED.into());
        }
        Ok(Self { listener: listen_on(address, "port or address")?, tls, serves_debugging: config.serves_debugging })
    }

    pub async fn serve(self, agent: Rc<Agent>, guard: Guard) {
        let router = Rc::new(GuardedRouter { guard, router: routes::all(&agent, self.serves_debugging) });
        let limits = Limits { passing: MAX_UNCLEARED, lasting: MAX_CLEARED, held_bytes: heap::quota() };
        let tls = Rc::new(self.tls);
        let serve = |stream, place| serve_client(stream, tls.clone(), router.clone(), place);
        connection::accept_all(limits, async || connection::accept_tcp(&self.listener).await, serve).await;
    }
}

async fn serve_client(stream: TcpStream, tls: Rc<Tls>, router: Rc<GuardedRouter>, place: Place) {
    // A terminal's keystrokes must not wait for each other.
    let _ = stream.set_nodelay(true);
    let settings = tls.settings().await;
    let Some(acceptor) = settings.acceptor() else { return };
    let Ok(Ok(stream)) = tokio::time::timeout(CLIENT_TIMEOUT, acceptor.accept(stream)).await else { return };
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    let certified = chain.first().and_then(|own| User::of_certificate(own));
    let answer = async |request| {
        let is_trusted = certified.is_some() && tls.settings().await.still_trusts(&settings, &chain);
        router.answer(request, certified.as_ref().filter(|_| is_trusted)).await.into_response()
    };
    let answer = |request| answer(request).boxed_local();
    connection::serve_http(&connection::http(CLIENT_TIMEOUT, MAX_HEAD_BYTES), Box::new(stream), &place, &answer).await;
}

/// The guard wraps the router as a whole, so no route or fallback can be added outside it.
struct GuardedRouter {
    guard: Guard,
    router: Router,
}

impl GuardedRouter {
    async fn answer(&self, mut request: Request, certified: Option<&User>) -> Result<Response, Refusal> {
        let uri = request.uri().clone();
        let segments: Vec<&str> = uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
        self.guard.clear(request.headers(), certified, Permission::of(request.method(), &segments)).await?;
        Place::of(&request).make_lasting().map_err(|most| {
            Refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("this node serves {most} logs and streams already; end some"),
            )
        })?;
        // The router sees exactly the segments that were authorized.
        let path = format!("/{}", segments.join("/"));
        let target = uri.query().into_iter().fold(path, |path, query| format!("{path}?{query}"));
        *request.uri_mut() = Uri::try_from(target).map_err(|_| Refusal::bad_request("the path is malformed"))?;
        Ok(connection::route(&self.router, request).await)
    }
}
