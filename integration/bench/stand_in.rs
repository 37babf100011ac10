//! A CRI server that runs nothing and answers at once, for more pods than a small machine can hold.
//!
//! It writes each start and exit to the journal, as the workload would. A container with `--exits` exits 0 at once.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::File;
use std::future::ready;
use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use containerd_client::events::TaskExit;
use containerd_client::services::v1::{KillRequest, SubscribeRequest};
use containerd_client::types::Envelope;
use futures_util::stream;
use prost::Message;
use tokio::net::UnixListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::cri::*;
use crate::floor::event_loop;
use crate::harness::{now, paths};

const UID_LABEL: &str = "io.kubernetes.pod.uid";
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 245, 0, 0);

type Shared = Arc<Mutex<State>>;
type Labels = HashMap<String, String>;

#[derive(Default)]
struct State {
    sandboxes: HashMap<String, (PodSandbox, Ipv4Addr)>,
    containers: HashMap<String, Process>,
    /// The ids of each pod, so that listing one pod does not cost more as their number grows.
    ids_by_uid: HashMap<String, Vec<String>>,
    ids_made: u32,
    subscribers: Vec<UnboundedSender<Result<Envelope, Status>>>,
}

struct Process {
    sandbox: String,
    /// As the journal has it.
    name: String,
    exits_at_once: bool,
    status: ContainerStatus,
}

/// Serves until the program ends, and returns the endpoint.
pub fn serve(socket: &str) -> String {
    let runtime = event_loop();
    let listener = runtime.block_on(async { UnixListener::bind(socket) }).expect("the path is free");
    let clients = stream::poll_fn(move |context| listener.poll_accept(context).map_ok(|(client, _)| client).map(Some));
    let state = Shared::default();
    let service = service_fn(move |request| route(state.clone(), request));
    std::thread::spawn(move || {
        let serving = async { tonic::transport::Server::builder().serve_with_incoming(service, clients).await };
        runtime.block_on(serving).expect("the stand-in serves");
    });
    format!("unix://{socket}")
}

async fn route(state: Shared, request: http::Request<Body>) -> Result<http::Response<Body>, Infallible> {
    let method = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
    let call = Call { state, request };
    Ok(match method.as_str() {
        "Version" => call.answer(|_, ()| Some(version())).await,
        "Status" => call.answer(|_, ()| Some(StatusResponse::default())).await,
        "RuntimeConfig" => call.answer(|_, ()| Some(RuntimeConfigResponse::default())).await,
        "ImageStatus" => call.answer(|_, ()| Some(ImageStatusResponse { image: Some(image()), info: [].into() })).await,
        "ListImages" => call.answer(|_, ()| Some(ListImagesResponse { images: vec![image()] })).await,
        "RunPodSandbox" => call.answer(State::run_sandbox).await,
        "PodSandboxStatus" => call.answer(State::sandbox_status).await,
        "StopPodSandbox" => call.answer(State::stop_sandbox).await,
        "RemovePodSandbox" => call.answer(State::remove_sandbox).await,
        "ListPodSandbox" => call.answer(State::list_sandboxes).await,
        "CreateContainer" => call.answer(State::create).await,
        "StartContainer" => call.answer(State::start).await,
        "ContainerStatus" => call.answer(State::container_status).await,
        "StopContainer" => call.answer(|state, stop: StopContainerRequest| state.end(&stop.container_id)).await,
        "Kill" => call.answer(|state, kill: KillRequest| state.end(&kill.container_id)).await,
        "RemoveContainer" => call.answer(State::remove).await,
        "ListContainers" => call.answer(State::list_containers).await,
        "Subscribe" => call.subscribe().await,
        _ => Status::unimplemented(method).into_http(),
    })
}

fn version() -> VersionResponse {
    VersionResponse { runtime_name: "containerd".into(), runtime_version: "2.1.0-stand-in".into() }
}

fn image() -> Image {
    Image { id: format!("sha256:{:064}", 0), repo_tags: vec!["stand-in".into()], pinned: true, ..Default::default() }
}

fn unix_nanos() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as i64)
}

struct Call {
    state: Shared,
    request: http::Request<Body>,
}

impl Call {
    /// `None` is NotFound.
    async fn answer<Q, A>(self, handle: fn(&mut State, Q) -> Option<A>) -> http::Response<Body>
    where
        Q: Message + Default + 'static,
        A: Message + 'static,
    {
        let service = service_fn(|request: Request<Q>| {
            let answer = handle(&mut self.state.lock().expect("no holder panics"), request.into_inner());
            ready(answer.map(Response::new).ok_or_else(|| Status::not_found("no such id")))
        });
        Grpc::new(ProstCodec::<A, Q>::default()).unary(service, self.request).await
    }

    async fn subscribe(self) -> http::Response<Body> {
        let service = service_fn(|_: Request<SubscribeRequest>| {
            let (sender, mut events) = unbounded_channel();
            self.state.lock().expect("no holder panics").subscribers.push(sender);
            ready(Ok(Response::new(stream::poll_fn(move |context| events.poll_recv(context)))))
        });
        Grpc::new(ProstCodec::<Envelope, SubscribeRequest>::default()).server_streaming(service, self.request).await
    }
}

impl Process {
    fn record(&self, event: &str) {
        let line = format!("{:.6} {} {event}\n", now(), self.name);
        let journal = File::options().append(true).open(paths::JOURNAL);
        journal.and_then(|mut journal| journal.write_all(line.as_bytes())).expect("the journal is writable");
    }
}

impl State {
    fn new_id(&mut self, labels: &Labels) -> Option<String> {
        self.ids_made += 1;
        let id = format!("{:064x}", self.ids_made);
        self.ids_by_uid.entry(labels.get(UID_LABEL)?.clone()).or_default().push(id.clone());
        Some(id)
    }

    /// There is one owner, so only the UID narrows a listing.
    fn select<'a, T>(&self, all: &'a HashMap<String, T>, selector: &Labels) -> Vec<(String, &'a T)> {
        let ids = match selector.get(UID_LABEL) {
            Some(uid) => self.ids_by_uid.get(uid).cloned().unwrap_or_default(),
            None => all.keys().cloned().collect(),
        };
        ids.into_iter().filter_map(|id| all.get(&id).map(|found| (id, found))).collect()
    }

    fn run_sandbox(&mut self, request: RunPodSandboxRequest) -> Option<RunPodSandboxResponse> {
        let PodSandboxConfig { metadata, labels, .. } = request.config?;
        let id = self.new_id(&labels)?;
        let sandbox = PodSandbox { id: id.clone(), metadata, labels, state: PodSandboxState::SandboxReady.into() };
        self.sandboxes.insert(id.clone(), (sandbox, Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + self.ids_made)));
        Some(RunPodSandboxResponse { pod_sandbox_id: id })
    }

    fn sandbox_status(&mut self, request: PodSandboxStatusRequest) -> Option<PodSandboxStatusResponse> {
        let (sandbox, address) = self.sandboxes.get(&request.pod_sandbox_id)?;
        let network = Some(PodSandboxNetworkStatus { ip: address.to_string(), ..Default::default() });
        let status = PodSandboxStatus { metadata: sandbox.metadata.clone(), state: sandbox.state, network };
        Some(PodSandboxStatusResponse { status: Some(status) })
    }

    fn stop_sandbox(&mut self, request: StopPodSandboxRequest) -> Option<()> {
        self.sandboxes.get_mut(&request.pod_sandbox_id)?.0.set_state(PodSandboxState::SandboxNotready);
        Some(())
    }

    fn remove_sandbox(&mut self, request: RemovePodSandboxRequest) -> Option<()> {
        self.containers.retain(|_, process| process.sandbox != request.pod_sandbox_id);
        self.sandboxes.remove(&request.pod_sandbox_id).map(drop)
    }

    fn list_sandboxes(&mut self, request: ListPodSandboxRequest) -> Option<ListPodSandboxResponse> {
        let found = self.select(&self.sandboxes, &request.filter.unwrap_or_default().label_selector);
        Some(ListPodSandboxResponse { items: found.into_iter().map(|(_, (sandbox, _))| sandbox.clone()).collect() })
    }

    fn create(&mut self, request: CreateContainerRequest) -> Option<CreateContainerResponse> {
        let ContainerConfig { metadata, labels, annotations, envs, args, log_path, .. } = request.config?;
        // Without it the agent would ask again and again for the log to be reopened.
        std::fs::write(format!("{}/{log_path}", request.sandbox_config?.log_directory), "").ok()?;
        let id = self.new_id(&labels)?;
        let name = envs.into_iter().find(|variable| variable.key == "WORKLOAD_NAME")?.value;
        let status = ContainerStatus { metadata, annotations, image_ref: image().id, ..Default::default() };
        let exits_at_once = args.iter().any(|arg| arg == "--exits");
        self.containers.insert(id.clone(), Process { sandbox: request.pod_sandbox_id, name, exits_at_once, status });
        Some(CreateContainerResponse { container_id: id })
    }

    fn start(&mut self, request: StartContainerRequest) -> Option<()> {
        let process = self.containers.get_mut(&request.container_id)?;
        process.status.set_state(ContainerState::ContainerRunning);
        process.status.started_at = unix_nanos();
        process.record("start");
        if process.exits_at_once { self.end(&request.container_id) } else { Some(()) }
    }

    fn end(&mut self, id: &str) -> Option<()> {
        let process = self.containers.get_mut(id).filter(|it| it.status.state() == ContainerState::ContainerRunning)?;
        process.status.set_state(ContainerState::ContainerExited);
        process.status.finished_at = unix_nanos();
        process.status.reason = "Completed".into();
        process.record("exit 0");
        let value = TaskExit { container_id: id.into(), id: id.into(), ..Default::default() }.encode_to_vec();
        let event = Some(prost_types::Any { type_url: "containerd.events.TaskExit".into(), value });
        let envelope = Envelope { topic: "/tasks/exit".into(), event, ..Default::default() };
        self.subscribers.retain(|subscriber| subscriber.send(Ok(envelope.clone())).is_ok());
        Some(())
    }

    fn container_status(&mut self, request: ContainerStatusRequest) -> Option<ContainerStatusResponse> {
        Some(ContainerStatusResponse { status: Some(self.containers.get(&request.container_id)?.status.clone()) })
    }

    fn remove(&mut self, request: RemoveContainerRequest) -> Option<()> {
        self.containers.remove(&request.container_id).map(drop)
    }

    fn list_containers(&mut self, request: ListContainersRequest) -> Option<ListContainersResponse> {
        let found = self.select(&self.containers, &request.filter.unwrap_or_default().label_selector);
        let brief = |(id, process): (String, &Process)| Container {
            image_ref: String::new(),
            id,
            pod_sandbox_id: process.sandbox.clone(),
            state: process.status.state,
        };
        Some(ListContainersResponse { containers: found.into_iter().map(brief).collect() })
    }
}
