//! Connections for probes and hooks.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use nix::errno::Errno;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::Attempt;
use crate::pod::{Answer, Failure, FailureKind, Verdict};

/// Why there was no answer.
pub enum Trouble {
    /// The agent is short of descriptors, ports or memory.
    Ours(io::Error),
    /// The server does not speak TLS.
    NotTls,
    /// The kubelet might have got one. It says nothing of the server's health.
    Unsupported(String),
    Theirs(String),
}

impl Trouble {
    pub fn theirs(error: impl std::error::Error) -> Self {
        match std::iter::successors(error.source(), |error| error.source()).last() {
            Some(root) => Self::Theirs(format!("{error}: {root}")),
            None => Self::Theirs(error.to_string()),
        }
    }

    pub fn into_attempt(self) -> Attempt {
        match self {
            Self::Ours(error) => {
                Err(Failure::new(FailureKind::Interrupted, format!("podward cannot open a connection: {error}")))
            }
            Self::NotTls => Ok(Answer::new(Verdict::Failed, "the server does not speak TLS; set scheme: HTTP")),
            Self::Unsupported(summary) => Ok(Answer::new(Verdict::Error, summary)),
            Self::Theirs(summary) => Ok(Answer::new(Verdict::Failed, summary)),
        }
    }
}

/// `host:port`, as a URL has it.
pub fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub async fn connect(host: &str, port: u16) -> Result<Connection, Trouble> {
    let connected = match host.parse::<IpAddr>() {
        Ok(address) => TcpStream::connect((address, port)).await,
        Err(_) => TcpStream::connect((host, port)).await,
    };
    let stream = connected.map_err(|error| match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOBUFS | Errno::ENOMEM | Errno::EADDRNOTAVAIL | Errno::ENOSPC) => {
            Trouble::Ours(error)
        }
        Some(errno) => {
            Trouble::Theirs(format!("cannot connect to {}: {}", authority(host, port), errno.desc().to_lowercase()))
        }
        None => Trouble::Theirs(format!("cannot connect to {}: {error}", authority(host, port))),
    })?;
    // This fails only on a connection that is already reset, which leaves nothing behind either.
    let _ = stream.set_zero_linger().and(stream.set_nodelay(true));
    Ok(Connection(stream))
}

/// A connection that ends with a reset and never with a FIN, so that it leaves no socket in TIME_WAIT.
pub struct Connection(TcpStream);

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
