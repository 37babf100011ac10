//! What the Node says of itself.

use std::fs;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::{Value, json};

use super::api::condition;
use crate::agent::Node;
use crate::clock;
use crate::host::{Host, Space, architecture};
use crate::pod::SILENCE_TIMEOUT;
use crate::spec::Resource;

/// The kubelet that podward stands in for. Tools compare this with the control plane's version.
const KUBELET_VERSION: &str = concat!("v1.34.0+podward-", env!("CARGO_PKG_VERSION"));
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_IMAGES: usize = 50;
const MAX_NAMES_OF_AN_IMAGE: usize = 5;
/// Of all process ids, in percent.
const MIN_FREE_IDS: u64 = 1;

/// What can change while the agent runs.
#[derive(Clone, PartialEq)]
pub struct NodeStatus {
    pub not_ready: Option<String>,
    /// Of memory, disk and process ids.
    shortages: [bool; 3],
    address: Option<IpAddr>,
    disk: u64,
    runtime: String,
    images: Value,
}

impl Default for NodeStatus {
    fn default() -> Self {
        let not_ready = Some("containerd has not answered yet".to_owned());
        Self { not_ready, shortages: [false; 3], address: None, disk: 0, runtime: String::new(), images: Value::Null }
    }
}

impl NodeStatus {
    pub fn is_ready(&self) -> bool {
        self.not_ready.is_none()
    }

    /// What containerd said last stands through a short outage, so that its restart moves no pod.
    pub async fn update(&mut self, node: &Node) {
        let (host, config) = (&node.host, &node.host.config.cluster);
        let (memory, ids) = (Space::of_memory(), Space::of_process_ids());
        let disk = Space::of_disk(host.layout.root());
        self.shortages = [
            memory.is_some_and(|memory| config.min_memory.is_crossed(memory.free, memory.all)),
            disk.is_some_and(|disk| config.min_disk.is_crossed(disk.free, disk.all)),
            ids.is_some_and(|ids| ids.free * 100 < ids.all * MIN_FREE_IDS),
        ];
        (self.address, self.disk) = (Some(host.ip()), disk.unwrap_or_default().all);
        if node.is_shutting_down() {
            self.not_ready = Some("the node is shutting down".into());
        } else if node.is_runtime_up() {
            let _ = tokio::time::timeout(ANSWER_TIMEOUT, self.ask_runtime(node)).await;
        } else if node.runtime_silence() >= Some(SILENCE_TIMEOUT) {
            self.not_ready = Some("containerd is not answering".into());
        }
    }

    async fn ask_runtime(&mut self, node: &Node) -> Option<()> {
        let facts = node.runtime().facts(ANSWER_TIMEOUT).await.ok()?;
        self.not_ready = facts.network_trouble.map(|trouble| format!("containerd has no pod network: {trouble}"));
        self.runtime = facts.version.replacen(" v", " ", 1).replacen(' ', "://", 1);
        let mut images = node.runtime().images().await.ok()?;
        images.sort_by(|a, b| (b.size, &a.tags, &a.digests).cmp(&(a.size, &b.tags, &b.digests)));
        let images = images.iter().take(MAX_IMAGES).map(|image| {
            let names: Vec<_> = image.digests.iter().chain(&image.tags).take(MAX_NAMES_OF_AN_IMAGE).collect();
            json!({"names": names, "sizeBytes": image.size})
        });
        self.images = images.collect();
        Some(())
    }

    /// Each as its type, whether it holds, its reason and its message.
    fn conditions(&self) -> impl Iterator<Item = (&'static str, &'static str, String, String)> {
        let truth = |holds| if holds { "True" } else { "False" };
        let kinds = [("MemoryPressure", "memory"), ("DiskPressure", "disk space"), ("PIDPressure", "process ids")];
        let pressures = kinds.into_iter().zip(self.shortages).map(move |((kind, what), is_short)| {
            let (reason, amount) = if is_short { ("Has", "too little") } else { ("HasNo", "enough") };
            (kind, truth(is_short), format!("Kubelet{reason}{kind}"), format!("the node has {amount} {what}"))
        });
        let reason = if self.is_ready() { "KubeletReady" } else { "KubeletNotReady" };
        let message = self.not_ready.clone().unwrap_or_else(|| "podward is ready".into());
        pressures.chain([("Ready", truth(self.is_ready()), reason.to_owned(), message)])
    }

    pub fn conditions_are_in(&self, theirs: &Value) -> bool {
        self.conditions().all(|(kind, truth, ..)| condition(theirs, kind)["status"] == truth)
    }

    /// `theirs` is the API server's copy, which knows since when each condition has stood.
    pub fn to_json(&self, host: &Host, theirs: &Value) -> Value {
        let now = json!(clock::now().wall.whole_seconds());
        let conditions = self.conditions().map(|(kind, truth, reason, message)| {
            let before = condition(theirs, kind);
            let since = if before["status"] == truth { &before["lastTransitionTime"] } else { &now };
            json!({
                "type": kind, "status": truth, "reason": reason, "message": message,
                "lastHeartbeatTime": now, "lastTransitionTime": since,
            })
        });
        let resources = |millicores: u64, memory: u64| {
            json!({
                "cpu": format!("{millicores}m"),
                "memory": format!("{}Ki", memory >> 10),
                "ephemeral-storage": format!("{}Ki", self.disk >> 10),
                "pods": host.config.max_pods.to_string(),
            })
        };
        let port = host.config.cluster.server.as_ref().map_or(0, |server| server.address.port());
        json!({
            "capacity": resources(host.millicores, host.memory),
            "allocatable": resources(host.allocatable(Resource::Cpu), host.allocatable(Resource::Memory)),
            "conditions": conditions.collect::<Value>(),
            "addresses": [{"type": "InternalIP", "address": self.address}, {"type": "Hostname", "address": host.name}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            "nodeInfo": self.info(host),
            "images": self.images,
        })
    }

    fn info(&self, host: &Host) -> Value {
        let read = |file| fs::read_to_string(file).unwrap_or_default().trim().to_owned();
        let release = read("/etc/os-release");
        let system = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
        json!({
            "machineID": read("/etc/machine-id"),
            "systemUUID": read("/sys/class/dmi/id/product_uuid"),
            "bootID": host.boot_id,
            "kernelVersion": read("/proc/sys/kernel/osrelease"),
            "osImage": system.unwrap_or("Linux").trim_matches('"'),
            "containerRuntimeVersion": self.runtime,
            "kubeletVersion": KUBELET_VERSION,
            "operatingSystem": "linux",
            "architecture": architecture(),
        })
    }
}
