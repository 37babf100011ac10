//! The floor: the CRI calls that a pod needs, back to back, with the configuration that podward sends.

use std::collections::HashMap;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};

use crate::cri::runtime_service_client::RuntimeServiceClient;
use crate::cri::security_profile::ProfileType;
use crate::cri::{self, NamespaceMode};
use crate::harness::*;

const MASKED_PATHS: &str = "/proc/asound /proc/acpi /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats \
    /proc/timer_list /proc/timer_stats /proc/sched_debug /proc/scsi /sys/firmware /sys/devices/virtual/powercap";
const READ_ONLY_PATHS: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";

pub struct Floor {
    runtime: Runtime,
    channel: Channel,
}

/// The ids of a pod's containers, in the order of their starts.
pub struct Running {
    sidecars: Vec<String>,
    apps: Vec<String>,
}

struct Plan {
    sandbox: cri::PodSandboxConfig,
    sidecars: Vec<cri::ContainerConfig>,
    apps: Vec<cri::ContainerConfig>,
}

pub fn event_loop() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a descriptor is free")
}

impl Floor {
    pub fn connect() -> Self {
        let (runtime, endpoint) = (event_loop(), Endpoint::from_static(paths::CONTAINERD_ENDPOINT));
        let channel = runtime.block_on(endpoint.connect()).expect("containerd listens");
        Self { runtime, channel }
    }

    fn cri(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.channel.clone())
    }

    /// Starts `width` pods at a time. The time is that of the first call: preparing files is an agent's work.
    pub fn start(&self, manifests: &[Manifest], width: usize) -> (f64, Vec<Running>) {
        let plans: Vec<Plan> = manifests.iter().map(plan).collect();
        let starts = stream::iter(plans).map(|plan| self.start_pod(plan)).buffer_unordered(width);
        (now(), self.runtime.block_on(starts.collect()))
    }

    async fn start_pod(&self, Plan { sandbox, sidecars, apps }: Plan) -> Running {
        let request = cri::RunPodSandboxRequest { config: Some(sandbox.clone()), ..Default::default() };
        let reply = self.cri().run_pod_sandbox(request).await.expect("the sandbox starts").into_inner();
        let start = async |configs: Vec<cri::ContainerConfig>| {
            let mut ids = Vec::new();
            for config in configs {
                let request = cri::CreateContainerRequest {
                    pod_sandbox_id: reply.pod_sandbox_id.clone(),
                    config: Some(config),
                    sandbox_config: Some(sandbox.clone()),
                };
                let id = self.cri().create_container(request).await.expect("it is created").into_inner().container_id;
                let request = cri::StartContainerRequest { container_id: id.clone() };
                self.cri().start_container(request).await.expect("the container starts");
                ids.push(id);
            }
            ids
        };
        Running { sidecars: start(sidecars).await, apps: start(apps).await }
    }

    /// The apps together, then the sidecars from last to first.
    pub fn stop(&self, pod: &Running) {
        let stop = async |id: &String| {
            let request = cri::StopContainerRequest { container_id: id.clone(), timeout: 30 };
            self.cri().stop_container(request).await.expect("the container stops");
        };
        self.runtime.block_on(async {
            join_all(pod.apps.iter().map(&stop)).await;
            for id in pod.sidecars.iter().rev() {
                stop(id).await;
            }
        });
    }

    pub fn sandboxes(&self) -> Vec<cri::PodSandbox> {
        let reply = self.runtime.block_on(self.cri().list_pod_sandbox(cri::ListPodSandboxRequest::default()));
        reply.expect("containerd lists").into_inner().items
    }

    /// Removes every pod, whoever made it. A removal fails while a dead agent's last call still runs.
    pub fn clear(&self) {
        let remove = async |sandbox: cri::PodSandbox| {
            let _ = self.cri().remove_pod_sandbox(cri::RemovePodSandboxRequest { pod_sandbox_id: sandbox.id }).await;
        };
        wait_until("an empty containerd", || {
            self.runtime.block_on(stream::iter(self.sandboxes()).for_each_concurrent(8, &remove));
            self.sandboxes().is_empty()
        });
    }
}

fn text(value: &Value) -> String {
    value.as_str().expect("the manifest has this field").to_owned()
}

fn list<T>(value: &Value, convert: impl Fn(&Value) -> T) -> Vec<T> {
    value.as_array().into_iter().flatten().map(convert).collect()
}

fn labels(pod: &str) -> HashMap<String, String> {
    let labels = [("name", pod), ("namespace", "default"), ("uid", pod)];
    labels.map(|(key, value)| (format!("io.kubernetes.pod.{key}"), value.to_owned())).into()
}

fn namespaces() -> Option<cri::NamespaceOption> {
    Some(cri::NamespaceOption { pid: NamespaceMode::Container.into(), ..Default::default() })
}

fn seccomp(kind: ProfileType) -> Option<cri::SecurityProfile> {
    Some(cri::SecurityProfile { profile_type: kind.into(), ..Default::default() })
}

fn best_effort(oom_score_adj: i64) -> Option<cri::LinuxContainerResources> {
    Some(cri::LinuxContainerResources { cpu_period: 100_000, cpu_shares: 2, oom_score_adj, ..Default::default() })
}

/// Understands only what the benchmark's manifests use.
fn plan(manifest: &Manifest) -> Plan {
    let name = manifest.name();
    let pod: Value = serde_json::from_str(&manifest.to_string()).expect("a manifest is JSON");
    let sandbox = cri::PodSandboxConfig {
        metadata: Some(cri::PodSandboxMetadata {
            name: name.into(),
            uid: name.into(),
            namespace: "default".into(),
            attempt: 0,
        }),
        hostname: name.into(),
        log_directory: format!("{}/default_{name}_{name}", paths::POD_LOGS),
        dns_config: Some(cri::DnsConfig { servers: vec![NEIGHBOUR_ADDRESS.into()], ..Default::default() }),
        labels: labels(name),
        linux: Some(cri::LinuxPodSandboxConfig {
            cgroup_parent: format!("/kubepods/besteffort/pod{name}"),
            security_context: Some(cri::LinuxSandboxSecurityContext {
                namespace_options: namespaces(),
                seccomp: seccomp(ProfileType::RuntimeDefault),
                ..Default::default()
            }),
            resources: best_effort(0),
            ..Default::default()
        }),
        ..Default::default()
    };
    let containers = |kind: &str| list(&pod["spec"][kind], |spec| container_config(name, spec));
    Plan { sandbox, sidecars: containers("initContainers"), apps: containers("containers") }
}

fn container_config(pod: &str, spec: &Value) -> cri::ContainerConfig {
    let name = text(&spec["name"]);
    let file = |file: &str| {
        let path = format!("{}/{pod}.{name}.{file}", paths::ROOT_DIR);
        std::fs::write(&path, "").expect("the root dir is writable");
        path
    };
    let mounts =
        [("/shared", paths::SHARED.into()), ("/etc/hosts", file("hosts")), ("/dev/termination-log", file("end"))]
            .map(|(inside, host_path)| cri::Mount { container_path: inside.into(), host_path, ..Default::default() });
    let processors = paths::entries("/sys/devices/system/cpu").into_iter();
    let throttles = processors.map(|cpu| cpu.join("thermal_throttle")).filter(|path| path.exists());
    let words = |words: &'static str| words.split(' ').map(String::from);
    cri::ContainerConfig {
        metadata: Some(cri::ContainerMetadata { name: name.clone(), attempt: 0 }),
        image: Some(cri::ImageSpec { image: text(&spec["image"]), ..Default::default() }),
        command: list(&spec["command"], text),
        args: list(&spec["args"], text),
        envs: list(&spec["env"], |entry| cri::KeyValue { key: text(&entry["name"]), value: text(&entry["value"]) }),
        mounts: mounts.into(),
        labels: labels(pod),
        log_path: format!("{name}/0.log"),
        linux: Some(cri::LinuxContainerConfig {
            resources: best_effort(1000),
            security_context: Some(cri::LinuxContainerSecurityContext {
                capabilities: Some(cri::Capability::default()),
                namespace_options: namespaces(),
                run_as_user: Some(cri::Int64Value { value: 0 }),
                masked_paths: words(MASKED_PATHS).chain(throttles.map(|path| path.display().to_string())).collect(),
                readonly_paths: words(READ_ONLY_PATHS).collect(),
                seccomp: seccomp(ProfileType::Unconfined),
                ..Default::default()
            }),
        }),
        ..Default::default()
    }
}
