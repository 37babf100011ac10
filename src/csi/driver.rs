//! Calls to one driver. Each use has a connection of its own, so an idle driver costs nothing and may restart freely.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};

use super::wire::node_client::NodeClient;
use super::wire::node_service_capability::rpc::Type as Capability;
use super::wire::{self, NodeGetCapabilitiesRequest};
use crate::pod::human;
use crate::text::{clipped, one_line};

/// As the kubelet's. A driver may format a disk in that time.
pub const WORK_TIMEOUT: Duration = Duration::from_secs(120);
/// For what a driver knows without any work.
pub const QUESTION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 64 << 10;

/// A driver that has registered.
#[derive(Debug, PartialEq)]
pub struct Driver {
    pub name: String,
    pub endpoint: PathBuf,
    /// What the driver's controller calls this node.
    pub node_id: String,
    pub max_volumes: Option<i32>,
    pub topology: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct CallError {
    message: String,
    /// `None` if there was no answer.
    pub(super) code: Option<Code>,
}

impl CallError {
    /// Whether the driver has turned the request down. Any other failure may have come halfway, or from the connection.
    pub(super) fn is_refusal(&self) -> bool {
        use Code::*;
        self.is_infeasible()
            || matches!(self.code, Some(PermissionDenied | Unauthenticated | Unimplemented | FailedPrecondition))
    }

    /// Whether asking again is of no use.
    pub fn is_infeasible(&self) -> bool {
        matches!(self.code, Some(Code::InvalidArgument | Code::OutOfRange | Code::NotFound))
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for CallError {}

/// Somebody at the other end of a socket.
pub struct Peer {
    /// Such as `CSI driver disk.example.com`.
    pub title: String,
    pub channel: Channel,
}

impl Peer {
    pub async fn connect(title: String, socket: &Path) -> Result<Self, CallError> {
        let path = socket.to_owned();
        let connector = tower::service_fn(move |_| {
            let path = path.clone();
            async move { UnixStream::connect(path).await.map(TokioIo::new) }
        });
        let endpoint = Endpoint::from_static("http://localhost");
        let cause = match timeout(QUESTION_TIMEOUT, endpoint.connect_with_connector(connector)).await {
            Ok(Ok(channel)) => return Ok(Self { title, channel }),
            Ok(Err(error)) => anyhow::Error::from(error).root_cause().to_string(),
            Err(_) => "it takes no connection".to_owned(),
        };
        let message = format!("{title} cannot be reached at {}: {cause}; check that its pod runs", socket.display());
        Err(CallError { message, code: None })
    }

    pub fn node(&self) -> NodeClient<Channel> {
        NodeClient::new(self.channel.clone()).max_decoding_message_size(MAX_ANSWER_BYTES)
    }

    /// A driver may quote its request, so the `secrets` are taken out of what it says.
    pub async fn call<T, U>(
        &self,
        (method, limit): (&str, Duration),
        message: T,
        secrets: &[String],
        send: impl AsyncFnOnce(Request<T>) -> Result<Response<U>, Status>,
    ) -> Result<U, CallError> {
        let mut request = Request::new(message);
        // A little later than ours, so that it is not the driver's answer to this that is reported.
        request.set_timeout(limit + Duration::from_secs(1));
        let (code, what) = match timeout(limit, send(request)).await {
            Ok(Ok(answer)) => return Ok(answer.into_inner()),
            Ok(Err(status)) => {
                let said = one_line(&clipped(&without(status.message(), secrets)));
                (Some(status.code()), format!("failed {method} with {:?}: {said}", status.code()))
            }
            Err(_) => (None, format!("did not answer {method} within {}", human(limit))),
        };
        Err(CallError { message: format!("{} {what}", self.title), code })
    }
}

fn without(text: &str, secrets: &[String]) -> String {
    // As it is, and as a quoted string would have it.
    let forms = secrets.iter().flat_map(|it| [it.trim().to_owned(), it.escape_debug().to_string()]);
    let mut forms: Vec<String> = forms.filter(|form| !form.is_empty()).collect();
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    forms.iter().fold(text.to_owned(), |text, form| text.replace(form, "***"))
}

/// A connection, with what the driver can do. That is asked each time, since an update may change it.
pub struct Connection {
    pub peer: Peer,
    capabilities: Vec<Capability>,
}

impl Driver {
    pub(super) async fn connect(&self) -> Result<Connection, CallError> {
        let peer = Peer::connect(format!("CSI driver {}", self.name), &self.endpoint).await?;
        let send = async |request| peer.node().node_get_capabilities(request).await;
        let answer: wire::NodeGetCapabilitiesResponse =
            peer.call(("NodeGetCapabilities", QUESTION_TIMEOUT), NodeGetCapabilitiesRequest {}, &[], send).await?;
        let capabilities = answer.capabilities.iter().filter_map(|it| Some(it.rpc?.r#type())).collect();
        Ok(Connection { peer, capabilities })
    }
}

impl Connection {
    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_a_driver_quotes_is_taken_out() {
        let secrets = ["pass", "password1\n", "a\"b", ""].map(String::from);
        assert_eq!(without(r#"bad key password1, or "a\"b""#, &secrets), r#"bad key ***, or "***""#);
    }
}
