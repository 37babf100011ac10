//! The connection to containerd, and what its errors mean.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::UnixStream;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};

use super::cri::image_service_client::ImageServiceClient;
use super::cri::runtime_service_client::RuntimeServiceClient;
use super::starter::Starter;
use super::{StoredImage, cri, durability, images};
use crate::config::CgroupDriver;
use crate::metrics;
use crate::pod::{ContainerUser, Failure, FailureKind, human};

/// containerd's own limit on a message.
pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The containerd namespace that CRI uses.
pub const NAMESPACE: &str = "k8s.io";

const STILL_STARTING: &str = "server is not initialized yet";

pub struct Runtime {
    pub(super) channel: Channel,
    pub(super) pulls: images::Pulls,
    pub(super) execs: super::exec_remains::Execs,
    pub(super) starter: Starter,
    pub(super) writes: durability::Writes,
    socket: PathBuf,
    pub(super) timeout: Duration,
}

/// What containerd says of itself.
#[derive(Debug, Clone)]
pub struct Facts {
    pub version: String,
    pub cgroup_driver: CgroupDriver,
    /// Why pods cannot get an address, if they cannot.
    pub network_trouble: Option<String>,
    /// containerd 2 does not tell.
    pub pause_image: Option<String>,
    /// Only containerd 2 tells.
    pub handlers: Vec<Handler>,
    pub light_parts: Option<super::Parts>,
    pub tells_features: bool,
    /// Whether it gives a container the CDI devices that are named for it.
    pub has_cdi: bool,
}

/// What a RuntimeClass can ask for. The default's name is empty.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handler {
    pub name: String,
    pub has_user_namespaces: bool,
}

impl Runtime {
    /// Connects on first use, and again whenever the connection breaks.
    pub fn new(socket: &Path, timeout: Duration) -> Self {
        let path = socket.to_owned();
        let connector = tower::service_fn(move |_| {
            let path = path.clone();
            async move { UnixStream::connect(path).await.map(TokioIo::new) }
        });
        // By default h2 hangs up after 1,024 late answers to cancelled calls, which would cut off hooks and starts.
        let endpoint = Endpoint::from_static("http://localhost").http2_max_local_error_reset_streams(None);
        let channel = endpoint.connect_with_connector_lazy(connector);
        let (pulls, execs, starter, writes) = Default::default();
        Self { channel, pulls, execs, starter, writes, socket: socket.to_owned(), timeout }
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub(super) fn cri(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(super) fn cri_images(&self) -> ImageServiceClient<Channel> {
        ImageServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// Makes a call within the usual time limit.
    pub(super) async fn call<T>(
        &self,
        method: &'static str,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Failure> {
        within(self.timeout, method, call).await
    }

    /// Whether containerd answers within `limit`.
    pub async fn ping(&self, limit: Duration) -> Result<(), Failure> {
        within(limit, "Version", self.cri().version(cri::VersionRequest {})).await.map(drop)
    }

    /// The pause image's name, and whether it is here. containerd 2 keeps the name to itself, but pins the image.
    pub async fn pause_image(&self, facts: &Facts) -> Result<(String, bool), Failure> {
        if let Some(name) = &facts.pause_image {
            return Ok((name.clone(), self.find_image(name.clone()).await?.is_some()));
        }
        let name = self
            .images()
            .await?
            .into_iter()
            .filter(StoredImage::may_be_pause)
            .find_map(|image| image.tags.into_iter().next());
        Ok(name.map_or(("the sandbox image of containerd's config.toml".into(), false), |name| (name, true)))
    }

    /// `ranges` are joined by commas.
    pub async fn set_pod_network(&self, ranges: String) -> Result<(), Failure> {
        let runtime_config = Some(cri::RuntimeConfig { network_config: Some(cri::NetworkConfig { pod_cidr: ranges }) });
        let request = cri::UpdateRuntimeConfigRequest { runtime_config };
        self.call("UpdateRuntimeConfig", self.cri().update_runtime_config(request)).await.map(drop)
    }

    pub async fn facts(&self, limit: Duration) -> Result<Facts, Failure> {
        let version = within(limit, "Version", self.cri().version(cri::VersionRequest {})).await?;
        let status = within(limit, "Status", self.cri().status(cri::StatusRequest { verbose: true })).await?;
        let config = config_in(&status);
        let is_systemd =
            match within(limit, "RuntimeConfig", self.cri().runtime_config(cri::RuntimeConfigRequest {})).await {
                Ok(reply) => reply.linux.is_some_and(|linux| linux.cgroup_driver() == cri::CgroupDriver::Systemd),
                Err(failure) if failure.is_transient() => return Err(failure),
                Err(_) => has_systemd_driver(&config),
            };
        let handler = |cri::RuntimeHandler { name, features }| Handler {
            name,
            has_user_namespaces: features.is_some_and(|features| features.user_namespaces),
        };
        Ok(Facts {
            version: format!("{} {}", version.runtime_name, version.runtime_version),
            cgroup_driver: if is_systemd { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs },
            network_trouble: network_trouble(&status),
            pause_image: config["sandboxImage"].as_str().map(str::to_owned),
            handlers: status.runtime_handlers.into_iter().map(handler).collect(),
            light_parts: super::Parts::offered_in(&config, &version.runtime_version),
            has_cdi: config["enableCDI"].as_bool().unwrap_or(status.features.is_some()),
            tells_features: status.features.is_some(),
        })
    }

    /// `None` if the container is gone, or containerd does not tell.
    pub async fn user_of(&self, container_id: &str, limit: Duration) -> Result<Option<ContainerUser>, Failure> {
        let request = cri::ContainerStatusRequest { container_id: container_id.to_owned() };
        let status = match within(limit, "ContainerStatus", self.cri().container_status(request)).await {
            Err(failure) if failure.kind == FailureKind::NotFound => None,
            reply => reply?.status,
        };
        let user = status.and_then(|status| status.user?.linux);
        Ok(user.map(|it| ContainerUser::Linux {
            uid: it.uid,
            gid: it.gid,
            supplemental_groups: it.supplemental_groups,
        }))
    }

    /// The cause and the fix, for a containerd that cannot be used at all.
    pub fn explain(&self, failure: &Failure) -> String {
        let fix = match Cause::of(failure) {
            Some(Cause::CriOff) => {
                "its CRI plugin is off; remove \"cri\" from disabled_plugins in its config.toml and restart it"
            }
            Some(Cause::NoPermission) => "run podward as root",
            Some(Cause::NoSocket) => {
                "start containerd, correct the endpoint, or configure none so that podward runs a private one"
            }
            _ => "start or restart containerd, and look at its log",
        };
        format!("cannot reach containerd at {}: {failure}; {fix}", self.socket.display())
    }
}

/// Of containerd's CRI plugin, from a verbose status.
pub(super) fn config_in(status: &cri::StatusResponse) -> Value {
    status.info.get("config").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// For its default runtime.
pub(super) fn has_systemd_driver(config: &Value) -> bool {
    let default = config["containerd"]["defaultRuntimeName"].as_str().unwrap_or("runc");
    config["containerd"]["runtimes"][default]["options"]["SystemdCgroup"] == true
}

pub(super) fn network_trouble(status: &cri::StatusResponse) -> Option<String> {
    let mut conditions = status.status.iter().flat_map(|status| &status.conditions);
    conditions
        .find(|condition| condition.r#type == "NetworkReady" && !condition.status)
        .map(|unmet| unmet.message.clone())
}

/// A request to containerd's own API.
pub(super) fn native<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("containerd-namespace", MetadataValue::from_static(NAMESPACE));
    request
}

pub(super) async fn within<T>(
    limit: Duration,
    method: &'static str,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Failure> {
    let late = |_| Err(Status::deadline_exceeded(format!("no answer to {method} within {}", human(limit))));
    let call = tokio::time::timeout(limit, call).map(|result| result.unwrap_or_else(late));
    counted(method, call).await.map_err(|status| failure(&status))
}

/// Every call to containerd goes through here, for the metrics and the debug log.
pub(super) async fn counted<T>(
    method: &'static str,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let mut entry = CallEntry { method, began: Instant::now(), code: Code::Cancelled };
    let result = call.await;
    entry.code = result.as_ref().map_or_else(Status::code, |_| Code::Ok);
    metrics::count_call(method, result.is_ok(), entry.began.elapsed());
    result.map(Response::into_inner)
}

/// Logs a call when dropped, so one that is given up shows too. A request or an error's text could quote a Secret.
struct CallEntry {
    method: &'static str,
    began: Instant,
    code: Code,
}

impl Drop for CallEntry {
    fn drop(&mut self) {
        let (method, code, elapsed_ms) = (self.method, self.code, self.began.elapsed().as_millis() as u64);
        tracing::debug!(event = "cri_call", method, ?code, elapsed_ms, "{method}: {code:?} after {elapsed_ms} ms");
    }
}

/// Most of containerd's errors have the code `Unknown`, so the text has to tell.
pub(super) fn failure(status: &Status) -> Failure {
    let text = status.message();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    if let Some(source) = status.source() {
        let causes = std::iter::successors(Some(source), |&error| error.source());
        let root = causes.clone().find(|error| error.is::<io::Error>()).or(causes.last()).unwrap_or(source);
        return Failure::new(FailureKind::Interrupted, root.to_string());
    }
    let kind = match status.code() {
        Code::Unavailable | Code::Cancelled => FailureKind::Interrupted,
        _ if says(&[STILL_STARTING, "context canceled"]) => FailureKind::Interrupted,
        _ if says(&["is reserved for", "starting state", "removing state"]) => FailureKind::Conflict,
        Code::Aborted => FailureKind::Conflict,
        Code::NotFound => FailureKind::NotFound,
        _ => FailureKind::Other,
    };
    Failure::new(kind, without_ids(text))
}

/// The errors that have a fix or a handling of their own.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cause {
    StillStarting,
    CriOff,
    TornCniResult,
    NoPauseImage,
    UnknownRuntime,
    NoPermission,
    NoSocket,
}

impl Cause {
    pub fn of(failure: &Failure) -> Option<Self> {
        const PHRASES: [(&str, Cause); 7] = [
            (STILL_STARTING, Cause::StillStarting),
            ("unknown service", Cause::CriOff),
            ("cached result", Cause::TornCniResult),
            ("sandbox image", Cause::NoPauseImage),
            ("no runtime for", Cause::UnknownRuntime),
            ("Permission denied", Cause::NoPermission),
            ("No such file", Cause::NoSocket),
        ];
        PHRASES.into_iter().find(|(phrase, _)| failure.message.contains(phrase)).map(|(_, cause)| cause)
    }
}

/// Each try has a new id, which would make every repeat of an error look like news.
fn without_ids(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for piece in text.split_inclusive(|c: char| !c.is_ascii_hexdigit()) {
        let digits = piece.bytes().take_while(u8::is_ascii_hexdigit).count();
        if digits == 64 && !cleaned.ends_with("sha256:") {
            cleaned += "<id>";
            cleaned += &piece[digits..];
        } else {
            cleaned += piece;
        }
    }
    cleaned
}

/// For a stop or removal, it is success that the thing is gone.
pub(super) fn or_gone<T>(result: Result<T, Failure>) -> Result<(), Failure> {
    match result {
        Err(failure) if failure.kind != FailureKind::NotFound => Err(failure),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_told_apart_by_their_text() {
        let id = "ab".repeat(32);
        let clash = failure(&Status::unknown(format!("name \"x\" is reserved for \"{id}\"")));
        assert_eq!(
            (clash.kind, clash.message.as_str()),
            (FailureKind::Conflict, "name \"x\" is reserved for \"<id>\"")
        );
        assert_eq!(failure(&Status::unknown("server is not initialized yet")).kind, FailureKind::Interrupted);
        assert_eq!(failure(&Status::not_found(format!("sha256:{id}"))).message, format!("sha256:{id}"));
    }
}
