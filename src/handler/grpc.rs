//! The `grpc` handler: one call of the standard health service, on a connection that ends with the attempt.

use bytes::{BufMut, Bytes};
use http::{HeaderMap, Request};
use prost::Message;
use tonic::{Code, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use super::net::{Trouble, authority, connect};
use crate::pod::{Answer, Verdict};
use crate::spec::Grpc;

/// A flag for compression, then the length.
const FRAME_HEADER: usize = 5;
const MAX_REPLY_BYTES: usize = 10 << 10;

pub async fn check(check: &Grpc, host: String) -> Result<Answer, Trouble> {
    let stream = connect(&host, check.port).await?;
    let mut builder = h2::client::Builder::new();
    builder.max_header_list_size(64 << 10).enable_push(false);
    let (client, connection) = builder.handshake(stream).await.map_err(Trouble::theirs)?;
    let request = Request::post(format!("http://{}/grpc.health.v1.Health/Check", authority(&host, check.port)))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("user-agent", "kube-probe/1.34")
        .body(())
        .map_err(Trouble::theirs)?;
    let carry = async {
        let _ = connection.await;
        std::future::pending().await
    };
    let answer =
        tokio::select! { biased; answer = call(client, request, &check.service) => answer, never = carry => never };
    answer.map_err(|error| Trouble::Theirs(format!("no gRPC answer: {error}")))
}

async fn call(
    client: h2::client::SendRequest<Bytes>,
    request: Request<()>,
    service: &str,
) -> Result<Answer, h2::Error> {
    let message = HealthCheckRequest { service: service.to_owned() }.encode_to_vec();
    let mut frame = vec![0];
    frame.put_u32(message.len() as u32);
    frame.extend(message);
    let (response, mut body) = client.ready().await?.send_request(request, false)?;
    body.send_data(frame.into(), true)?;

    let (head, mut body) = response.await?.into_parts();
    let mut reply = Vec::new();
    while let Some(chunk) = body.data().await {
        reply.extend(chunk?);
        if reply.len() > MAX_REPLY_BYTES {
            return Ok(Answer::new(Verdict::Failed, "the gRPC answer is too long for a health check"));
        }
    }
    // An error comes in the headers if there is no message.
    let trailers: HeaderMap = body.trailers().await?.unwrap_or(head.headers);
    let health = reply.get(FRAME_HEADER..).and_then(|message| HealthCheckResponse::decode(message).ok());
    Ok(match (Status::from_header_map(&trailers), health.map(|health| health.status())) {
        (Some(status), _) if status.code() != Code::Ok => Answer {
            verdict: Verdict::Failed,
            summary: format!("gRPC status {:?}", status.code()),
            output: super::start_of(status.message().as_bytes()),
        },
        (Some(_), Some(ServingStatus::Serving)) => Answer::new(Verdict::Passed, "SERVING"),
        (Some(_), Some(health)) => Answer::new(Verdict::Failed, health.as_str_name()),
        _ => Answer::new(Verdict::Failed, format!("HTTP {}, which is not a gRPC health answer", head.status.as_u16())),
    })
}
