//! The command of a probe or hook. Its answer can hold 16 MiB of output, so it is decoded as it arrives.

use std::time::Duration;

use bytes::BufMut;
use http_body_util::{BodyExt, Full};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use tonic::{Code, Response, Status};
use tower::ServiceExt;

use super::client::{counted, failure};
use super::containers::whole_seconds;
use super::{Runtime, cri};
use crate::pod::{Failure, Id};

const MAX_OUTPUT_BYTES: usize = 1024;
/// Before a gRPC message: a flag for compression, then the length.
const FRAME_HEADER_BYTES: u64 = 5;

/// How a command in a container ended.
pub enum Executed {
    /// With the start of its stdout and stderr.
    Exited {
        code: i32,
        output: Vec<u8>,
    },
    TimedOut,
}

impl Runtime {
    /// The timeout kills the process but does not bound the call. Dropping the future does both. Either way, what the
    /// process has started is killed too.
    pub async fn exec_sync(&self, id: &Id, cmd: Vec<String>, timeout: Option<Duration>) -> Result<Executed, Failure> {
        let request =
            cri::ExecSyncRequest { container_id: id.to_string(), cmd, timeout: timeout.map_or(0, whole_seconds) };
        let remains = self.execs.begin(id, timeout);
        let reply = match counted("ExecSync", self.send_exec_sync(request)).await {
            Err(status) if status.code() == Code::DeadlineExceeded => return Ok(Executed::TimedOut),
            reply => reply,
        };
        remains.spare();
        reply.map(|Reply { code, output, .. }| Executed::Exited { code, output }).map_err(|status| failure(&status))
    }

    async fn send_exec_sync(&self, request: cri::ExecSyncRequest) -> Result<Response<Reply>, Status> {
        let mut frame = vec![0];
        frame.put_u32(request.encoded_len() as u32);
        request.encode(&mut frame).map_err(|error| Status::from_error(error.into()))?;
        let request = http::Request::post("/runtime.v1.RuntimeService/ExecSync")
            .version(http::Version::HTTP_2)
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(tonic::body::Body::new(Full::<bytes::Bytes>::from(frame)))
            .map_err(|error| Status::from_error(error.into()))?;
        let response = self.channel.clone().oneshot(request).await.map_err(|error| Status::from_error(error.into()))?;
        let (head, mut body) = response.into_parts();
        // An error comes in the headers if there is no message.
        let (mut status, mut reply) = (Status::from_header_map(&head.headers), Reply::new());
        let malformed = || Status::internal("the answer to ExecSync is malformed");
        while let Some(frame) = body.frame().await {
            match frame?.into_data() {
                Ok(data) => reply.take_in(&data).ok_or_else(malformed)?,
                Err(frame) => status = frame.trailers_ref().and_then(Status::from_header_map),
            }
        }
        match status {
            Some(status) if status.code() != Code::Ok => Err(status),
            Some(_) if reply.is_whole() => Ok(Response::new(reply)),
            Some(_) => Err(malformed()),
            None => Err(Status::unavailable("the answer to ExecSync broke off")),
        }
    }
}

/// An `ExecSyncResponse` in its frame, as far as it has come.
struct Reply {
    code: i32,
    output: Vec<u8>,
    /// The next field's key, and its value or length.
    field_head: Vec<u8>,
    /// Of the present field.
    bytes_left: u64,
    is_output: bool,
}

impl Reply {
    fn new() -> Self {
        Self { code: 0, output: Vec::new(), field_head: Vec::new(), bytes_left: FRAME_HEADER_BYTES, is_output: false }
    }

    fn is_whole(&self) -> bool {
        self.bytes_left == 0 && self.field_head.is_empty()
    }

    fn take_in(&mut self, mut data: &[u8]) -> Option<()> {
        const MAX_HEAD_BYTES: usize = 20;
        loop {
            let (part, rest) = data.split_at(self.bytes_left.min(data.len() as u64) as usize);
            self.bytes_left -= part.len() as u64;
            if self.is_output {
                self.output.extend(part.iter().take(MAX_OUTPUT_BYTES - self.output.len()));
            }
            let Some((&byte, rest)) = rest.split_first() else { return Some(()) };
            data = rest;
            self.field_head.push(byte);
            // A number ends with a byte whose top bit is clear.
            if self.field_head.iter().filter(|byte| byte.is_ascii()).count() == 2 {
                let head = &mut &std::mem::take(&mut self.field_head)[..];
                match (decode_key(head).ok()?, decode_varint(head).ok()?) {
                    ((3, WireType::Varint), code) => self.code = code as i32,
                    ((_, WireType::Varint), _) => {}
                    ((field, WireType::LengthDelimited), length) => {
                        (self.bytes_left, self.is_output) = (length, field <= 2)
                    }
                    _ => return None,
                }
            } else if self.field_head.len() > MAX_HEAD_BYTES {
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::fuzz;

    #[test]
    fn fuzz_a_reply_reads_as_prost_wrote_it_however_it_is_split() {
        fuzz(1000, |rng| {
            let mut bytes = || (0..rng.usize(..3000) >> rng.u8(..12)).map(|_| rng.u8(..)).collect::<Vec<_>>();
            let (stdout, stderr, noise) = (bytes(), bytes(), bytes());
            let sent = cri::ExecSyncResponse { stdout, stderr, exit_code: rng.i32(..) >> rng.u8(..32) };
            let wire = [vec![0; FRAME_HEADER_BYTES as usize], sent.encode_to_vec()].concat();
            let mut reply = Reply::new();
            wire.chunks(rng.usize(1..40)).try_for_each(|chunk| reply.take_in(chunk)).unwrap();
            let output: Vec<u8> = sent.stdout.into_iter().chain(sent.stderr).take(MAX_OUTPUT_BYTES).collect();
            assert!(reply.is_whole());
            assert_eq!((reply.code, &reply.output), (sent.exit_code, &output));

            let mut cut_short = Reply::new();
            cut_short.take_in(&wire[..wire.len() - 1]).unwrap();
            assert!(!cut_short.is_whole());
            reply.take_in(&noise);
            assert!(reply.output.len() <= MAX_OUTPUT_BYTES);
        });
    }
}
