//! Takes `:authority` out of a client's HTTP/2 requests.
//!
//! Go's gRPC puts a unix socket's path there, plain or percent-encoded, and `h2` resets a stream for either. Headers
//! are compressed against those before them, so every block is decoded here, and passed on uncompressed.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const PREFACE_BYTES: usize = 24;
/// The protocol's defaults, which the server does not raise.
const MAX_FRAME_BYTES: usize = 16 << 10;
const MAX_TABLE_BYTES: usize = 4096;

const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

struct Frame {
    kind: u8,
    flags: u8,
    stream: [u8; 4],
    payload: Vec<u8>,
}

fn malformed() -> io::Error {
    ErrorKind::InvalidData.into()
}

impl Frame {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut head = [0; 9];
        from.read_exact(&mut head).await?;
        let [high, middle, low, kind, flags, stream @ ..] = head;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(malformed());
        }
        let mut payload = vec![0; length];
        from.read_exact(&mut payload).await.map(|_| Self { kind, flags, stream, payload })
    }

    fn bytes(&self) -> Vec<u8> {
        let length = (self.payload.len() as u32).to_be_bytes();
        [&length[1..], &[self.kind, self.flags], &self.stream, &self.payload].concat()
    }

    /// Of a `HEADERS` frame, without its padding and priority.
    fn fragment(&self) -> Option<&[u8]> {
        let (padding, rest) = if self.flags & PADDED != 0 { self.payload.split_first()? } else { (&0, &*self.payload) };
        rest.get(if self.flags & PRIORITY != 0 { 5 } else { 0 }..rest.len().checked_sub((*padding).into())?)
    }
}

/// Copies what a client sends, until it ends or makes no sense.
pub async fn copy_without(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut preface = [0; PREFACE_BYTES];
    from.read_exact(&mut preface).await?;
    to.write_all(&preface).await?;
    let mut decoder = loona_hpack::Decoder::new();
    decoder.set_max_allowed_table_size(MAX_TABLE_BYTES);
    loop {
        let mut frame = Frame::read(&mut from).await?;
        if frame.kind == HEADERS {
            let (mut block, mut flags) = (frame.fragment().ok_or_else(malformed)?.to_vec(), frame.flags);
            while flags & END_HEADERS == 0 {
                let more = Frame::read(&mut from).await?;
                if (more.kind, more.stream) != (CONTINUATION, frame.stream) || block.len() > MAX_FRAME_BYTES {
                    return Err(malformed());
                }
                block.extend(more.payload);
                flags = more.flags;
            }
            frame.payload = rewrite(&mut decoder, &block).ok_or_else(malformed)?;
            frame.flags = frame.flags & END_STREAM | END_HEADERS;
        }
        to.write_all(&frame.bytes()).await?;
    }
}

fn rewrite(decoder: &mut loona_hpack::Decoder, block: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    let decoded = decoder.decode_with_cb(block, |name, value| {
        if *name != *b":authority" && plain.len() <= MAX_FRAME_BYTES {
            // A literal that is not indexed.
            plain.push(0);
            for text in [name, value] {
                plain.extend(loona_hpack::encoder::encode_integer(text.len(), 7));
                plain.extend_from_slice(&text);
            }
        }
    });
    (decoded.is_ok() && plain.len() <= MAX_FRAME_BYTES).then_some(plain)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

    fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
        Frame { kind, flags, stream: [0, 0, 0, stream], payload: payload.to_vec() }.bytes()
    }

    /// The second request refers to the first one's headers, and comes padded and in two frames.
    fn two_requests(authority: &str) -> Vec<u8> {
        let headers =
            [(":method", "POST"), (":scheme", "http"), (":authority", authority), (":path", "/a/B"), ("x", "y")];
        let mut encoder = loona_hpack::Encoder::new();
        let mut block = || encoder.encode(headers.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        let (first, second) = (block(), block());
        assert!(second.len() < first.len());
        let padded = [&[2, 0, 0, 0, 0, 16], &second[..2], &[0, 0]].concat();
        let frames = [
            frame(0x4, 0, 0, &[]),
            frame(HEADERS, END_HEADERS, 1, &first),
            frame(HEADERS, PADDED | PRIORITY | END_STREAM, 3, &padded),
            frame(CONTINUATION, END_HEADERS, 3, &second[2..]),
        ];
        [PREFACE, &frames.concat()].concat()
    }

    fn rewritten(sent: &[u8]) -> Vec<u8> {
        let mut passed = Vec::new();
        copy_without(sent, &mut passed).now_or_never().unwrap().unwrap_err();
        passed
    }

    async fn paths_taken(sent: &[u8]) -> Vec<String> {
        let (mut client, server) = tokio::io::duplex(1 << 16);
        client.write_all(sent).await.unwrap();
        let (mut connection, mut paths) = (h2::server::handshake(server).await.unwrap(), Vec::new());
        while let Some(Some(Ok((request, _)))) = connection.accept().now_or_never() {
            paths.push(format!("{} {:?}", request.uri().path(), request.headers()["x"]));
        }
        paths
    }

    #[tokio::test]
    async fn requests_that_name_a_socket_reach_the_server() {
        for authority in ["/var/lib/kubelet/device-plugins/kubelet.sock", "%2Fvar%2Flib%2Fkubelet.sock"] {
            let sent = two_requests(authority);
            assert_eq!(paths_taken(&sent).await, [""; 0], "h2 takes it now, so this file can go");
            assert_eq!(paths_taken(&rewritten(&sent)).await, ["/a/B \"y\""; 2]);
        }
    }

    #[test]
    fn damaged_requests_end_the_connection_and_nothing_else() {
        let (mut random, whole) = (fastrand::Rng::with_seed(1), two_requests("/a.sock"));
        for _ in 0..5000 {
            let mut sent = whole.clone();
            (0..random.usize(1..6)).for_each(|_| sent[random.usize(PREFACE_BYTES..whole.len())] = random.u8(..));
            assert!(rewritten(&sent).len() < 3 * MAX_FRAME_BYTES);
        }
    }
}
