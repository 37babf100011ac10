//! A gRPC server for calls of one message each way. It stands on `h2` alone, so tonic's stays out of the binary.

use std::rc::Rc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, Request, Response, header};
use prost::Message;
use tokio::io::DuplexStream;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::authority;

const MAX_CLIENTS: usize = 64;
const MAX_CALLS_OF_A_CLIENT: u32 = 16;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// After a failure to accept a client, as for want of descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// From a method's path and its encoded request to the encoded answer.
pub type Service = dyn Fn(String, Vec<u8>) -> LocalBoxFuture<'static, Result<Vec<u8>, Status>>;

pub fn decode<T: Message + Default>(request: &[u8]) -> Result<T, Status> {
    T::decode(request).map_err(|error| Status::invalid_argument(error.to_string()))
}

pub async fn serve(listener: UnixListener, service: Rc<Service>) -> ! {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if clients.len() < MAX_CLIENTS => match accepted {
                Ok((stream, _)) => drop(clients.spawn_local(serve_client(stream, service.clone()))),
                Err(_) => sleep(PAUSE_AFTER_ERROR).await,
            },
            Some(_) = clients.join_next() => {}
        }
    }
}

async fn serve_client(mut stream: UnixStream, service: Rc<Service>) {
    let (ours, servers) = tokio::io::duplex(MAX_REQUEST_BYTES);
    let ((from_client, mut to_client), (mut from_server, to_server)) = (stream.split(), tokio::io::split(ours));
    let answers =
        async { tokio::join!(answer_calls(servers, &*service), tokio::io::copy(&mut from_server, &mut to_client)) };
    // A broken connection is its client's concern.
    tokio::select! { _ = authority::copy_without(from_client, to_server) => {}, _ = answers => {} }
}

async fn answer_calls(transport: DuplexStream, service: &Service) -> Option<()> {
    let handshake = h2::server::Builder::new().max_concurrent_streams(MAX_CALLS_OF_A_CLIENT).handshake(transport);
    let mut connection = timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.ok()?;
    let mut calls = FuturesUnordered::new();
    loop {
        tokio::select! {
            call = connection.accept() => {
                let (request, respond) = call?.ok()?;
                // Those that the client has given up on count too.
                if calls.len() < 2 * MAX_CALLS_OF_A_CLIENT as usize {
                    calls.push(answer(request, respond, service));
                }
            }
            Some(_) = calls.next() => {}
        }
    }
}

async fn answer(request: Request<RecvStream>, mut respond: SendResponse<Bytes>, service: &Service) -> Option<()> {
    let path = request.uri().path().to_owned();
    let result = async { service(path, read_message(request.into_body()).await?).await }.await;
    let head = Response::builder().header(header::CONTENT_TYPE, "application/grpc").body(()).ok()?;
    let (mut body, mut trailers) = (respond.send_response(head, false).ok()?, HeaderMap::new());
    if let Ok(message) = &result {
        let mut framed = vec![0];
        framed.put_u32(message.len().try_into().ok()?);
        framed.extend(message);
        body.send_data(framed.into(), false).ok()?;
    }
    result.err().unwrap_or_else(|| Status::ok("")).add_header(&mut trailers).ok()?;
    body.send_trailers(trailers).ok()
}

async fn read_message(mut body: RecvStream) -> Result<Vec<u8>, Status> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk.map_err(|error| Status::cancelled(error.to_string()))?;
        let _ = body.flow_control().release_capacity(chunk.len());
        bytes.extend(chunk);
        if bytes.len() > MAX_REQUEST_BYTES {
            return Err(Status::resource_exhausted(format!("a request may have {MAX_REQUEST_BYTES} bytes")));
        }
    }
    match bytes.split_first_chunk::<5>() {
        Some(([0, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => {
            Ok(message.to_vec())
        }
        Some(([1, _, _, _, _], _)) => Err(Status::unimplemented("requests cannot be compressed")),
        _ => Err(Status::invalid_argument("the request is not one gRPC message")),
    }
}
