//! A client for ttrpc, the shims' protocol, that makes one call at a time.
//!
//! The `ttrpc` crate would bring a second protobuf library, and the agent's code is most of its memory.

use std::io;
use std::path::Path;

use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::wire::{Request, Response};

const REQUEST: u8 = 1;
const RESPONSE: u8 = 2;
/// The replies in use hold a few paths at most.
const MAX_REPLY_BYTES: u32 = 64 << 10;

pub struct Client {
    socket: UnixStream,
    /// A client's streams have odd numbers, which must rise.
    next_stream: u32,
}

impl Client {
    pub async fn connect(socket: &Path) -> io::Result<Self> {
        Ok(Self { socket: UnixStream::connect(socket).await?, next_stream: 1 })
    }

    /// `None` if the shim answers with an error. Shims differ in their codes, so those tell nothing.
    pub async fn call<T: Message + Default>(
        &mut self,
        service: &str,
        method: &str,
        request: &impl Message,
    ) -> io::Result<Option<T>> {
        let body = Request { service: service.into(), method: method.into(), payload: request.encode_to_vec() };
        let (body, stream) = (body.encode_to_vec(), self.next_stream);
        self.next_stream += 2;
        let frame = [&(body.len() as u32).to_be_bytes()[..], &stream.to_be_bytes(), &[REQUEST, 0], &body];
        self.socket.write_all(&frame.concat()).await?;

        let mut header = [0; 10];
        self.socket.read_exact(&mut header).await?;
        let length = u32::from_be_bytes([header[0], header[1], header[2], header[3]]);
        if length > MAX_REPLY_BYTES || header[4..8] != stream.to_be_bytes() || header[8] != RESPONSE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut body = vec![0; length as usize];
        self.socket.read_exact(&mut body).await?;
        match Response::decode(&*body)? {
            Response { error: Some(error), .. } if error.code != 0 => Ok(None),
            Response { payload, .. } => Ok(Some(T::decode(&*payload)?)),
        }
    }
}
