//! One plugin: its registration, and the calls to it. An error is the cause alone, fit to be shown.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

use super::server::decode;
use super::wire::device_plugin_client::DevicePluginClient;
use super::{sockets, wire};
use crate::devices::{Answer, Device, DeviceNode, Grant, HostMount, Options, Question};
use crate::manifest::is_qualified_name;
use crate::pod::human;
use crate::spec::is_extended_resource;
use crate::text::excerpt;

const VERSION: &str = "v1beta1";
/// These two are the kubelet's.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PRE_START_TIMEOUT: Duration = Duration::from_secs(30);
/// The kubelet waits for ever, and admits no other pod meanwhile.
const ALLOCATE_TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_INTERVAL: Duration = Duration::from_millis(50);
const MAX_LIST_BYTES: usize = 4 << 20;
/// A grant stays in memory for as long as its pod.
const MAX_ANSWER_BYTES: usize = 256 << 10;

pub struct Registration {
    pub resource: String,
    pub socket: PathBuf,
}

#[derive(Clone)]
pub struct Plugin {
    channel: Channel,
    pub options: Options,
}

impl Registration {
    pub const METHOD: &str = "/v1beta1.Registration/Register";

    pub fn decode(request: &[u8]) -> Result<Self, Status> {
        let wire::RegisterRequest { version, endpoint, resource_name } = decode(request)?;
        let refuse =
            |text: &str, why: &str| Status::invalid_argument(format!("\"{}\" {why}", excerpt(text.as_bytes())));
        if version != VERSION {
            return Err(refuse(&version, "is not a version that this node has; use v1beta1"));
        }
        let name = Path::new(endpoint.trim_start_matches('/'));
        if name.file_name().is_none() || name.components().any(|part| part == Component::ParentDir) {
            return Err(refuse(&endpoint, "is not the name of a socket beside kubelet.sock"));
        }
        Self::new(resource_name, Path::new(sockets::PLUGIN_DIR).join(name)).map_err(Status::invalid_argument)
    }

    pub fn new(resource: String, socket: PathBuf) -> Result<Self, String> {
        match is_qualified_name(&resource) && is_extended_resource(&resource) {
            true => Ok(Self { resource, socket }),
            false => Err(format!(
                "\"{}\" is not the name of an extended resource; use one like example.com/gpu",
                excerpt(resource.as_bytes())
            )),
        }
    }
}

fn cause(status: Status) -> String {
    match status.message() {
        _ if std::error::Error::source(&status).is_some() => "the connection to it broke".into(),
        "" => status.code().description().to_owned(),
        message => excerpt(message.as_bytes()),
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, String> {
    let answer = timeout(limit, call).await.map_err(|_| format!("no answer came within {}", human(limit)))?;
    answer.map(Response::into_inner).map_err(cause)
}

impl Plugin {
    /// A plugin may register a moment before it listens.
    pub async fn connect(socket: &Path) -> Result<Self, String> {
        let path = socket.to_owned();
        let connector = tower::service_fn(move |_| {
            let path = path.clone();
            async move { sockets::connect(path).await.and_then(UnixStream::from_std).map(TokioIo::new) }
        });
        let endpoint = Endpoint::from_static("http://localhost");
        let connected = async {
            loop {
                match endpoint.connect_with_connector(connector.clone()).await {
                    Ok(channel) => return channel,
                    Err(_) => sleep(CONNECT_INTERVAL).await,
                }
            }
        };
        let shown = || excerpt(socket.as_os_str().as_encoded_bytes());
        let channel =
            timeout(CONNECT_TIMEOUT, connected).await.map_err(|_| format!("nothing listens on {}", shown()))?;
        let plugin = Self { channel, options: Options::default() };
        let told = within(CONNECT_TIMEOUT, plugin.client().get_device_plugin_options(wire::Empty {})).await;
        let told = told.map_err(|cause| format!("it has failed GetDevicePluginOptions: {cause}"))?;
        let (needs_pre_start, has_preferences) = (told.pre_start_required, told.get_preferred_allocation_available);
        Ok(Self { options: Options { needs_pre_start, has_preferences }, ..plugin })
    }

    fn client(&self) -> DevicePluginClient<Channel> {
        DevicePluginClient::new(self.channel.clone()).max_decoding_message_size(MAX_ANSWER_BYTES)
    }

    /// Hands over each list of devices, and returns why no more come.
    pub async fn watch(&self, mut take: impl FnMut(Vec<(String, Device)>)) -> String {
        let device = |wire::Device { id, health, topology }| {
            let numa_nodes = topology.into_iter().flat_map(|it| it.nodes).map(|node| node.id).collect();
            (id, Device { is_healthy: health == "Healthy", numa_nodes })
        };
        let ended = async {
            let mut client = self.client().max_decoding_message_size(MAX_LIST_BYTES);
            let mut lists = client.list_and_watch(wire::Empty {}).await?.into_inner();
            while let Some(list) = lists.message().await? {
                take(list.devices.into_iter().map(device).collect());
                // One that lists without a pause must leave the thread to the pods.
                sleep(CONNECT_INTERVAL / 10).await;
            }
            Ok(())
        };
        ended.await.map_or_else(cause, |()| "it has ended ListAndWatch".into())
    }

    pub async fn ask(&self, question: Question) -> Result<Answer, String> {
        match question {
            Question::Prefer { available, included, count } => {
                let container_requests = vec![wire::ContainerPreferredAllocationRequest {
                    available_device_i_ds: available,
                    must_include_device_i_ds: included,
                    allocation_size: count.try_into().unwrap_or(i32::MAX),
                }];
                let request = wire::PreferredAllocationRequest { container_requests };
                let mut client = self.client().max_decoding_message_size(MAX_LIST_BYTES);
                let answers = within(ALLOCATE_TIMEOUT, client.get_preferred_allocation(request)).await?;
                Ok(Answer::Preferred(answers.container_responses.into_iter().flat_map(|it| it.device_i_ds).collect()))
            }
            Question::Allocate(devices_ids) => {
                let request =
                    wire::AllocateRequest { container_requests: vec![wire::ContainerAllocateRequest { devices_ids }] };
                let answers = within(ALLOCATE_TIMEOUT, self.client().allocate(request)).await?.container_responses;
                Ok(Answer::Allocated(answers.into_iter().next().ok_or("its answer is for no container")?.into()))
            }
        }
    }

    pub async fn pre_start(&self, devices_ids: Vec<String>) -> Result<(), String> {
        let request = wire::PreStartContainerRequest { devices_ids };
        within(PRE_START_TIMEOUT, self.client().pre_start_container(request)).await.map(drop)
    }
}

impl From<wire::ContainerAllocateResponse> for Grant {
    fn from(answer: wire::ContainerAllocateResponse) -> Self {
        let mount =
            |wire::Mount { host_path, container_path, read_only }| HostMount { host_path, container_path, read_only };
        let node = |wire::DeviceSpec { host_path, container_path, permissions }| DeviceNode {
            host_path,
            container_path,
            permissions,
        };
        Self {
            env: answer.envs.into_iter().collect(),
            mounts: answer.mounts.into_iter().map(mount).collect(),
            nodes: answer.devices.into_iter().map(node).collect(),
            annotations: answer.annotations.into_iter().collect(),
            cdi_devices: answer.cdi_devices.into_iter().map(|device| device.name).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn a_registration_needs_the_version_a_socket_in_the_folder_and_a_name_of_its_own() {
        let register = |version: &str, endpoint: &str, name: &str| {
            let request = wire::RegisterRequest {
                version: version.into(),
                endpoint: endpoint.into(),
                resource_name: name.into(),
            };
            Registration::decode(&request.encode_to_vec()).map(|it| it.socket).map_err(|it| it.message().to_owned())
        };
        assert_eq!(register(VERSION, "/a.sock", "a.io/b").unwrap(), Path::new(sockets::PLUGIN_DIR).join("a.sock"));
        assert!(register("v1alpha", "a.sock", "a.io/b").unwrap_err().contains("use v1beta1"));
        for endpoint in ["", "/", "../a.sock", "a/../../b"] {
            assert!(register(VERSION, endpoint, "a.io/b").unwrap_err().contains("beside kubelet.sock"), "{endpoint}");
        }
        for name in ["cpu", "hugepages-2Mi", "kubernetes.io/a", "requests.a.io/b", "a.io/b\nc", "a.io/"] {
            assert!(register(VERSION, "a.sock", name).unwrap_err().contains("extended resource"), "{name}");
        }
    }
}
