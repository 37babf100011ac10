//! A device plugin that does as the files in its folder say, and a client of the pod resources socket.
//!
//! `device-plugin serve NAME FOLDER` offers `example.com/NAME`. The file `devices` has a line `ID HEALTH` for each, and
//! `mode` has any of the words that `Plugin::has` is asked for. Each call is added to `calls`.
//!
//! `device-plugin list SOCKET` prints who has which device.

use std::convert::Infallible;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixListener;
use tokio::time::sleep;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use self::plugin::*;

#[allow(dead_code, reason = "the clients are for the agent")]
mod plugin {
    tonic::include_proto!("v1beta1");
}

#[allow(dead_code, reason = "only the messages are used")]
mod pod_resources {
    tonic::include_proto!("v1");
}

const FOLDER: &str = "/var/lib/kubelet/device-plugins";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

struct Plugin {
    name: String,
    folder: PathBuf,
}

impl Plugin {
    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap_or_default()
    }

    fn has(&self, mode: &str) -> bool {
        self.read("mode").split_whitespace().any(|word| word == mode)
    }

    async fn begin(&self, method: &str, ids: &[String]) -> Result<(), Status> {
        let mut calls = fs::File::options().create(true).append(true).open(self.folder.join("calls"))?;
        calls.write_all(format!("{method} {}\n", sorted(ids)).as_bytes())?;
        while self.has(&format!("hang-{method}")) {
            sleep(POLL_INTERVAL).await;
        }
        if self.has("slow") {
            sleep(Duration::from_millis(fastrand::u64(..150))).await;
        }
        if self.has(&format!("fail-{method}")) {
            Err(Status::internal("the \x1b[31mfirmware is on fire"))
        } else {
            Ok(())
        }
    }

    async fn next_list(&self, last: &mut Option<String>) -> ListAndWatchResponse {
        while last.as_ref() == Some(&self.read("devices")) {
            sleep(POLL_INTERVAL).await;
        }
        let devices =
            last.insert(self.read("devices")).lines().filter_map(|line| line.split_once(' ')).map(|(id, health)| {
                let topology = Some(TopologyInfo { nodes: vec![NumaNode { id: 0 }] });
                Device { id: id.into(), health: health.into(), topology }
            });
        ListAndWatchResponse { devices: devices.collect() }
    }

    /// It prefers the last, which an agent would hardly choose by itself.
    async fn prefer(&self, mut request: PreferredAllocationRequest) -> Result<PreferredAllocationResponse, Status> {
        let mut asked = request.container_requests.remove(0);
        self.begin("GetPreferredAllocation", &asked.available_device_i_ds).await?;
        let mut ids = asked.must_include_device_i_ds;
        asked.available_device_i_ds.sort();
        asked.available_device_i_ds.retain(|id| !ids.contains(id));
        ids.extend(asked.available_device_i_ds.into_iter().rev());
        ids.truncate(asked.allocation_size as usize);
        Ok(PreferredAllocationResponse {
            container_responses: vec![ContainerPreferredAllocationResponse { device_i_ds: ids }],
        })
    }

    async fn allocate(&self, mut request: AllocateRequest) -> Result<AllocateResponse, Status> {
        let (name, ids) = (&self.name, request.container_requests.remove(0).devices_ids);
        self.begin("Allocate", &ids).await?;
        let node = |id| DeviceSpec {
            host_path: if self.has("nonsense") { "zero" } else { "/dev/zero" }.into(),
            container_path: format!("/dev/{id}"),
            permissions: "rw".into(),
        };
        let library = self.folder.join("library").display().to_string();
        let cdi_names = ids.iter().filter(|_| self.has("cdi")).map(|id| format!("example.com/{name}={id}"));
        let answer = ContainerAllocateResponse {
            envs: [(name.to_uppercase(), sorted(&ids)), ("SET_BY".into(), "plugin".into())].into(),
            mounts: vec![Mount { host_path: library, container_path: format!("/opt/{name}"), read_only: true }],
            devices: ids.iter().map(node).collect(),
            annotations: [(format!("example.com/{name}"), sorted(&ids))].into(),
            cdi_devices: cdi_names.map(|name| CdiDevice { name }).collect(),
        };
        Ok(AllocateResponse { container_responses: Vec::from_iter((!self.has("empty")).then_some(answer)) })
    }

    async fn route(self: Arc<Self>, call: http::Request<hyper::body::Incoming>) -> http::Response<tonic::body::Body> {
        macro_rules! unary {
            (|$request:ident: $kind:ty| $answer:expr) => {{
                let service = service_fn(async |request: Request<$kind>| {
                    let $request = request.into_inner();
                    $answer.map(Response::new)
                });
                Grpc::new(ProstCodec::default()).unary(service, call).await
            }};
        }
        match call.uri().path().trim_start_matches("/v1beta1.DevicePlugin/") {
            "GetDevicePluginOptions" => unary!(|_request: Empty| {
                Ok(DevicePluginOptions {
                    pre_start_required: self.has("pre-start"),
                    get_preferred_allocation_available: true,
                })
            }),
            "GetPreferredAllocation" => unary!(|request: PreferredAllocationRequest| self.prefer(request).await),
            "Allocate" => unary!(|request: AllocateRequest| self.allocate(request).await),
            "PreStartContainer" => unary!(|request: PreStartContainerRequest| {
                self.begin("PreStartContainer", &request.devices_ids).await.map(|()| PreStartContainerResponse {})
            }),
            "ListAndWatch" => {
                let service = service_fn(async |_: Request<Empty>| {
                    let next = async |(plugin, mut last): (Arc<Self>, _)| {
                        Some((Ok(plugin.next_list(&mut last).await), (plugin, last)))
                    };
                    Ok(Response::new(futures_util::stream::unfold((self.clone(), None), next)))
                });
                Grpc::new(ProstCodec::default()).server_streaming(service, call).await
            }
            _ => Status::unimplemented("").into_http(),
        }
    }

    async fn serve(self: Arc<Self>, listener: UnixListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let plugin = self.clone();
            let service = hyper::service::service_fn(move |call| {
                let plugin = plugin.clone();
                async move { Ok::<_, Infallible>(plugin.route(call).await) }
            });
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::task::spawn_local(server.serve_connection(TokioIo::new(stream), service));
        }
    }

    /// An agent that starts deletes the plugins' sockets, and that is the sign to register again.
    async fn run(self: Arc<Self>) -> Result<()> {
        let (endpoint, resource_name) = (format!("{}.sock", self.name), format!("example.com/{}", self.name));
        let socket = Path::new(FOLDER).join(&endpoint);
        let request = RegisterRequest { version: "v1beta1".into(), endpoint, resource_name };
        fs::create_dir_all(FOLDER)?;
        loop {
            let _ = fs::remove_file(&socket);
            let server = tokio::task::spawn_local(self.clone().serve(UnixListener::bind(&socket)?));
            let mut is_registered = false;
            while socket.exists() {
                if !is_registered {
                    let (agent, request) = (format!("{FOLDER}/kubelet.sock"), request.clone());
                    let register = move || call::<Empty>(&agent, "/v1beta1.Registration/Register", request);
                    is_registered = tokio::task::spawn_blocking(register).await?.is_ok();
                }
                sleep(POLL_INTERVAL).await;
            }
            server.abort();
        }
    }
}

fn sorted(ids: &[String]) -> String {
    let mut ids = ids.to_vec();
    ids.sort();
    ids.join(",")
}

/// Like a Go client, it gives the socket's path as the authority. No Rust client can, hence the bare frames.
fn call<T: Message + Default>(socket: &str, method: &str, request: impl Message) -> Result<T> {
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", method),
        (":authority", socket),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    ];
    let headers = loona_hpack::Encoder::new().encode(headers.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    let message = [&[0][..], &(request.encoded_len() as u32).to_be_bytes(), &request.encode_to_vec()].concat();
    let mut stream = UnixStream::connect(socket)?;
    stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")?;
    stream.write_all(&[frame(4, 0, 0, &[]), frame(1, 4, 1, &headers), frame(0, 1, 1, &message)].concat())?;
    let (mut answer, mut decoder) = (Vec::new(), loona_hpack::Decoder::new());
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head)?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        stream.read_exact(&mut payload)?;
        match head[3] {
            0 => answer.extend(payload),
            1 => {
                if let Some((_, code)) = decoder.decode(&payload)?.iter().find(|(name, _)| name == b"grpc-status") {
                    ensure!(code == b"0" && answer.len() >= 5, "status {}", String::from_utf8_lossy(code));
                    return Ok(T::decode(&answer[5..])?);
                }
            }
            3 | 7 => bail!("the call was cut off"),
            _ => {}
        }
    }
}

fn list(socket: &str) -> Result<()> {
    use pod_resources::*;
    let shown = |devices: &[ContainerDevices]| {
        let one = |it: &ContainerDevices| {
            let nodes: Vec<_> = it.topology.iter().flat_map(|it| &it.nodes).map(|node| node.id).collect();
            format!("{}={}{nodes:?}", it.resource_name, it.device_ids.join("+"))
        };
        sorted(&devices.iter().map(one).collect::<Vec<_>>())
    };
    let all: AllocatableResourcesResponse =
        call(socket, "/v1.PodResourcesLister/GetAllocatableResources", AllocatableResourcesRequest {})?;
    println!("allocatable {}", shown(&all.devices));
    let pods: ListPodResourcesResponse = call(socket, "/v1.PodResourcesLister/List", ListPodResourcesRequest {})?;
    for PodResources { name, namespace, containers } in pods.pod_resources {
        let request = GetPodResourcesRequest { pod_name: name.clone(), pod_namespace: namespace.clone() };
        let alone: GetPodResourcesResponse = call(socket, "/v1.PodResourcesLister/Get", request)?;
        let lines = |all: &[ContainerResources]| {
            Vec::from_iter(all.iter().map(|it| format!("{} {}", it.name, shown(&it.devices))))
        };
        ensure!(alone.pod_resources.map(|it| lines(&it.containers)) == Some(lines(&containers)), "Get and List differ");
        lines(&containers).iter().for_each(|line| println!("{namespace}/{name} {line}"));
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", name, folder] => {
            let plugin = Arc::new(Plugin { name: (*name).into(), folder: folder.into() });
            tokio::task::LocalSet::new().run_until(plugin.run()).await
        }
        ["list", socket] => list(socket),
        _ => bail!("usage: device-plugin serve NAME FOLDER | list SOCKET"),
    }
}
