//! CRI's streaming server, which serves `kubectl exec`, `attach` and `port-forward`.

use super::{Runtime, cri};
use crate::pod::{Failure, Id};

#[derive(Debug, Clone, Copy)]
pub struct Channels {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub tty: bool,
}

pub enum Stream {
    Exec { container: Id, command: Vec<String>, channels: Channels },
    Attach { container: Id, channels: Channels },
    PortForward { sandbox: Id, ports: Vec<u16> },
}

impl Runtime {
    /// The URL needs no credentials, so it must reach neither a client nor the log.
    pub async fn stream_url(&self, stream: Stream) -> Result<String, Failure> {
        Ok(match stream {
            Stream::Exec { container, command: cmd, channels: Channels { stdin, stdout, stderr, tty } } => {
                let request = cri::ExecRequest { container_id: container.to_string(), cmd, tty, stdin, stdout, stderr };
                self.call("Exec", self.cri().exec(request)).await?.url
            }
            Stream::Attach { container, channels: Channels { stdin, stdout, stderr, tty } } => {
                let request = cri::AttachRequest { container_id: container.to_string(), tty, stdin, stdout, stderr };
                self.call("Attach", self.cri().attach(request)).await?.url
            }
            Stream::PortForward { sandbox, ports } => {
                let port = ports.into_iter().map(i32::from).collect();
                let request = cri::PortForwardRequest { pod_sandbox_id: sandbox.to_string(), port };
                self.call("PortForward", self.cri().port_forward(request)).await?.url
            }
        })
    }
}
