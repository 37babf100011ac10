//! What the Node says of itself.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use super::objects::{
    self, Addresses, Condition, ConditionType, ContainerImage, DaemonEndpoint, DaemonEndpoints, HandlerFeatures,
    NodeFeatures, NodeResources, NodeStatusPatch, NodeSystemInfo, Replace, RuntimeHandler,
};
use super::{addresses, named_resources};
use crate::agent::Agent;
use crate::blocking::blocking;
use crate::clock;
use crate::controller::eviction::Pressure;
use crate::host::{Host, architecture};
use crate::pod::SILENCE_TIMEOUT;
use crate::runtime::Handler;
use crate::spec::{Resource, is_extended_resource};

/// The kubelet that podward stands in for. Tools compare this with the control plane's version.
const KUBELET_VERSION: &str = crate::config::KUBELET_VERSION;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_IMAGES: usize = 50;
const MAX_NAMES_OF_AN_IMAGE: usize = 5;

/// What can change while the agent runs.
#[derive(Clone, PartialEq)]
pub struct NodeStatus {
    pub not_ready: Option<String>,
    pub pressures: Vec<Pressure>,
    /// The capacity and the allocatable amount of each device plugin's resource.
    devices: BTreeMap<String, (u64, u64)>,
    runtime: String,
    handlers: Vec<Handler>,
    tells_features: bool,
    images: Option<Vec<ContainerImage>>,
}

impl Default for NodeStatus {
    fn default() -> Self {
        let not_ready = Some("containerd has not answered yet".to_owned());
        let (pressures, devices, runtime, handlers, tells_features, images) = Default::default();
        Self { not_ready, pressures, devices, runtime, handlers, tells_features, images }
    }
}

impl NodeStatus {
    pub fn is_ready(&self) -> bool {
        self.not_ready.is_none()
    }

    /// What containerd said last stands through a short outage, so that its restart moves no pod.
    pub async fn update(&mut self, agent: &Agent) {
        self.pressures = agent.core().controller.pressures();
        self.devices = agent.core().devices.capacities(clock::now().boot);
        if agent.is_shutting_down() {
            self.not_ready = Some("the node is shutting down".into());
        } else if agent.is_runtime_up() {
            let _ = tokio::time::timeout(ANSWER_TIMEOUT, self.ask_runtime(agent)).await;
        } else if agent.runtime_silence() >= Some(SILENCE_TIMEOUT) {
            self.not_ready = Some("containerd is not answering".into());
        }
    }

    async fn ask_runtime(&mut self, agent: &Agent) -> Option<()> {
        let facts = agent.runtime().facts(ANSWER_TIMEOUT).await.ok()?;
        self.not_ready = facts.network_trouble.map(|trouble| format!("containerd has no pod network: {trouble}"));
        self.runtime = facts.version.replacen(" v", " ", 1).replacen(' ', "://", 1);
        (self.handlers, self.tells_features) = (facts.handlers, facts.tells_features);
        self.handlers.sort();
        let mut images = agent.runtime().images().await.ok()?;
        images.sort_by(|a, b| (b.size, &a.tags, &a.digests).cmp(&(a.size, &b.tags, &b.digests)));
        let images = images.iter().take(MAX_IMAGES).map(|image| {
            let names = image.digests.iter().chain(&image.tags).take(MAX_NAMES_OF_AN_IMAGE).cloned().collect();
            ContainerImage { names, size_bytes: image.size }
        });
        self.images = Some(images.collect());
        Some(())
    }

    fn conditions(&self) -> impl Iterator<Item = Condition> {
        use ConditionType::{DiskPressure, MemoryPressure, PidPressure, Ready};
        let kinds = [(MemoryPressure, "memory"), (DiskPressure, "disk space"), (PidPressure, "process ids")];
        let pressures = kinds.into_iter().zip(Pressure::ALL).map(|((kind, what), pressure)| {
            let is_short = self.pressures.contains(&pressure);
            let (reason, amount) = if is_short { ("Has", "too little") } else { ("HasNo", "enough") };
            let (reason, message) = (format!("Kubelet{reason}{kind}"), format!("the node has {amount} {what}"));
            Condition::new(kind, is_short, Some(reason), Some(message))
        });
        let reason = if self.is_ready() { "KubeletReady" } else { "KubeletNotReady" };
        let message = self.not_ready.clone().unwrap_or_else(|| "podward is ready".into());
        pressures.chain([Condition::new(Ready, self.is_ready(), Some(reason.into()), Some(message))])
    }

    /// Of the parts that others write too.
    pub fn agrees_with(&self, host: &Host, theirs: &objects::NodeStatus) -> bool {
        let is_there = |ours: Condition| theirs.conditions.get(&ours.r#type).is_some_and(|it| it.status == ours.status);
        self.conditions().all(is_there)
            && named_resources::agree(&self.devices, theirs)
            && addresses::correction(host, &theirs.addresses).is_none()
    }

    /// `theirs` is the API server's copy, which knows since when each condition has stood. A new Node has none.
    pub async fn to_patch<'a>(&'a self, host: &'a Host, theirs: Option<&objects::NodeStatus>) -> NodeStatusPatch<'a> {
        let node_info = self.system_info(host).await;
        let now = Some(clock::now().wall.whole_seconds());
        let conditions = self.conditions().map(|ours| {
            let unchanged =
                theirs.and_then(|it| it.conditions.get(&ours.r#type)).filter(|theirs| theirs.status == ours.status);
            let last_transition_time = unchanged.map_or(now, |theirs| theirs.last_transition_time);
            Condition { last_heartbeat_time: now, last_transition_time, ..ours }
        });
        let resources = |[millicores, memory, disk]: [u64; 3]| {
            NodeResources::from([
                ("cpu".into(), format!("{millicores}m")),
                ("memory".into(), format!("{}Ki", memory >> 10)),
                ("ephemeral-storage".into(), format!("{}Ki", disk >> 10)),
                ("pods".into(), host.config.max_pods.to_string()),
            ])
        };
        // A feature counts only if podward has it too.
        let handlers = self.handlers.iter().map(|Handler { name, has_user_namespaces }| RuntimeHandler {
            name,
            features: HandlerFeatures { user_namespaces: *has_user_namespaces, recursive_read_only_mounts: false },
        });
        let port = host.config.cluster.server.as_ref().map_or(0, |server| server.address.port());
        let mut patch = NodeStatusPatch {
            capacity: resources([host.millicores, host.memory, host.disk]),
            allocatable: resources(
                [Resource::Cpu, Resource::Memory, Resource::EphemeralStorage].map(|it| host.allocatable(it)),
            ),
            conditions: conditions.collect(),
            addresses: match theirs {
                Some(it) => addresses::correction(host, &it.addresses).map(Replace).map(Addresses::Replacing),
                None => addresses::correction(host, &[]).map(Addresses::OfNewNode),
            },
            daemon_endpoints: DaemonEndpoints { kubelet_endpoint: DaemonEndpoint { port } },
            node_info,
            images: self.images.as_deref(),
            runtime_handlers: handlers.collect(),
            features: self.tells_features.then(NodeFeatures::default),
        };
        named_resources::add_to(&mut patch, host, &self.devices, theirs);
        patch
    }

    async fn system_info<'a>(&'a self, host: &'a Host) -> NodeSystemInfo<'a> {
        let files =
            ["/etc/machine-id", "/sys/class/dmi/id/product_uuid", "/proc/sys/kernel/osrelease", "/etc/os-release"];
        let read = |file| fs::read_to_string(file).unwrap_or_default().trim().to_owned();
        let [machine_id, system_uuid, kernel_version, release] = blocking(move || files.map(read)).await;
        let system = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
        NodeSystemInfo {
            machine_id,
            system_uuid,
            boot_id: &host.boot_id,
            kernel_version,
            os_image: system.unwrap_or("Linux").trim_matches('"').to_owned(),
            container_runtime_version: &self.runtime,
            kubelet_version: KUBELET_VERSION,
            operating_system: "linux",
            architecture: architecture(),
        }
    }
}

/// What an earlier agent offered beyond podward's resources would draw pods that cannot run. Extended ones
/// may be anyone's.
pub fn withdraw_other_resources(patch: &mut NodeStatusPatch, theirs: &objects::NodeStatus) {
    for (ours, theirs) in [(&mut patch.capacity, &theirs.capacity), (&mut patch.allocatable, &theirs.allocatable)] {
        for name in theirs.keys().filter(|name| !is_extended_resource(name)) {
            ours.entry(name.clone()).or_insert_with(|| "0".into());
        }
    }
}
