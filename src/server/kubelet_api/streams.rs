//! `kubectl exec`, `attach` and `port-forward`.
//!
//! containerd speaks their protocols. The client's upgrade is repeated there, and then bytes are copied both ways.

use anyhow::{Context, Result, ensure};
use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use http::header::{CONNECTION, HOST, UPGRADE};
use http::{HeaderName, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::spawn_local;

use super::CLIENT_TIMEOUT;
use super::query::Query;
use crate::agent::Agent;
use crate::cluster::Refusal;
use crate::runtime::{Channels, Stream};
use crate::server::clients::Place;
use crate::worker::io::PodHandle;

const MAX_ERROR_BYTES: usize = 16 << 10;

pub fn into_container(pod: &PodHandle, name: &str, is_exec: bool, query: &Query) -> Result<Stream, Refusal> {
    let index = pod.host.pod().spec.find_container(name).map_err(Refusal::bad_request)?;
    let running = pod.machine().running_id(index).cloned();
    let container = running.ok_or_else(|| Refusal::bad_request(format!("container {name} is not running")))?;
    // One who attaches gets the terminal that the container has, whatever they ask for.
    let tty = if is_exec { query.flag("tty") } else { pod.host.pod().spec.container(index).tty };
    let channels =
        Channels { stdin: query.flag("input"), stdout: query.flag("output"), stderr: query.flag("error") && !tty, tty };
    let command: Vec<String> = query.all("command").map(str::to_owned).collect();
    match is_exec {
        _ if !(channels.stdin || channels.stdout || channels.stderr) => {
            Err(Refusal::bad_request("ask for at least one of input, output and error"))
        }
        true if command.is_empty() => Err(Refusal::bad_request("name a command")),
        true => Ok(Stream::Exec { container, command, channels }),
        false => Ok(Stream::Attach { container, channels }),
    }
}

pub fn into_sandbox(pod: &PodHandle, query: &Query) -> Result<Stream, Refusal> {
    let sandbox =
        pod.machine().live_sandbox().cloned().ok_or_else(|| Refusal::bad_request("the pod is not running"))?;
    // Only a WebSocket names its ports here.
    let ports = query.all("port").flat_map(|ports| ports.split(',')).map(str::parse).collect::<Result<_, _>>();
    Ok(Stream::PortForward { sandbox, ports: ports.map_err(|_| Refusal::bad_request("a port is not a number"))? })
}

pub async fn relay(agent: &Agent, stream: Stream, request: Request) -> Result<Response, Refusal> {
    if !request.headers().contains_key(UPGRADE) {
        return Err(Refusal::bad_request("this route needs an upgrade to SPDY or WebSocket"));
    }
    let url = agent.runtime().stream_url(stream).await.map_err(Refusal::of_runtime)?;
    let relayed = tokio::time::timeout(CLIENT_TIMEOUT, upgrade_at(&url, request)).await;
    let relayed = relayed.context("it does not answer").flatten();
    relayed.map_err(|error| Refusal::of_runtime(format!("containerd's streaming server: {error:#}")))
}

/// The caller's credentials are not among these.
fn belongs_to_upgrade(name: &HeaderName) -> bool {
    [CONNECTION, UPGRADE].contains(name)
        || name == "x-stream-protocol-version"
        || name.as_str().starts_with("sec-websocket-")
}

async fn upgrade_at(url: &str, request: Request) -> Result<Response> {
    let url: Uri = url.parse().ok().context("its address is malformed")?;
    ensure!(url.scheme_str() == Some("http"), "podward cannot reach it over TLS; turn enable_tls_streaming off");
    let authority = url.authority().context("its address has no host")?.as_str();
    let mut repeated = http::Request::builder().method(request.method()).uri(url.path()).header(HOST, authority);
    for (name, value) in request.headers().iter().filter(|(name, _)| belongs_to_upgrade(name)) {
        repeated = repeated.header(name, value);
    }
    let connection = TcpStream::connect(authority).await?;
    connection.set_nodelay(true)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
    spawn_local(connection.with_upgrades());
    let mut answer = sender.send_request(repeated.body(Empty::<Bytes>::new())?).await?;
    if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
        let place = Place::of(&request);
        let both = futures_util::future::try_join(hyper::upgrade::on(request), hyper::upgrade::on(&mut answer));
        spawn_local(async move {
            if let Ok((client, runtime)) = both.await {
                let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(runtime)).await;
            }
            drop(place);
        });
    }
    let (head, body) = answer.into_parts();
    let body = Limited::new(body, MAX_ERROR_BYTES).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    Ok(Response::from_parts(head, body.into()))
}
