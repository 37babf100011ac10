//! The node's settings: a `KubeletConfiguration` file, under the flags.

mod cluster;
mod credential_providers;
mod eviction;
mod fields;
mod flags;
mod layers;
mod safeguards;
mod shutdown;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
pub use cluster::{ClusterConfig, NodeIps, ServerConfig, Taint};
pub use credential_providers::CredentialProvider;
pub use eviction::EvictionConfig;
use fields::Fields;
pub use flags::{FLAGS, Flag, Form};
pub use layers::Sources;
use serde::{Deserialize, Serialize};
pub use shutdown::ShutdownPlan;

use crate::controller::eviction::Policy;
use crate::pod;
use crate::runtime::SYSTEM_SOCKET;
use crate::spec::{Quantity, Resource, ResourceList};

/// The Kubernetes that podward is tested against. kubeadm and the control plane check it for skew.
pub const KUBELET_VERSION: &str = concat!("v1.34.3+podward-", env!("CARGO_PKG_VERSION"));

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CgroupDriver {
    Cgroupfs,
    Systemd,
}

impl std::fmt::Display for CgroupDriver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The shim and OCI runtime that new pods get.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuntimeParts {
    /// Where containerd offers them.
    Light,
    Usual,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub manifest_path: Option<PathBuf>,
    pub file_check_interval: Duration,
    pub runtime_socket: Option<PathBuf>,
    pub runtime_parts: RuntimeParts,
    pub request_timeout: Duration,
    pub node_name: Option<String>,
    pub node_ips: NodeIps,
    pub read_only_address: Option<SocketAddr>,
    pub logs: LogConfig,
    pub dns: DnsSettings,
    pub cgroup_driver: Option<CgroupDriver>,
    pub cgroup_root: String,
    pub single_process_oom_kill: bool,
    pub max_pods: usize,
    /// `systemReserved` and `kubeReserved`.
    pub reserved: [ResourceList; 2],
    pub enable_local_services: bool,
    pub seccomp_default: bool,
    pub allowed_unsafe_sysctls: Vec<String>,
    pub pods: pod::Settings,
    pub shutdown: ShutdownPlan,
    pub images: ImagePolicy,
    pub eviction: EvictionConfig,
    pub cluster: ClusterConfig,
    pub is_kubelet: bool,
    /// The flags and fields that were given and have no effect.
    pub ignored: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct LogConfig {
    pub dir: PathBuf,
    pub max_size: u64,
    pub max_files: usize,
    pub check_interval: Duration,
}

/// When a disk is as full as `high_percent`, unused images are removed until it is down to `low_percent`.
#[derive(Debug, Clone, Copy)]
pub struct ImagePolicy {
    /// 100 turns the collection off.
    pub high_percent: u8,
    pub low_percent: u8,
    pub min_age: Duration,
}

#[derive(Debug, Clone)]
pub struct DnsSettings {
    /// `None` is the machine's own file, and an empty path is no file.
    pub resolv_conf: Option<PathBuf>,
    pub cluster_servers: Vec<IpAddr>,
    pub cluster_domain: String,
}

impl DnsSettings {
    /// The zone of local Services, and of pods' full names.
    pub fn domain(&self) -> &str {
        Some(self.cluster_domain.trim_end_matches('.')).filter(|domain| !domain.is_empty()).unwrap_or("cluster.local")
    }
}

impl Config {
    #[cfg(test)]
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Self::read(&Sources { file: file.map(Path::to_owned), ..Sources::default() }, |_| Ok(()))
    }

    /// `own_flags` sets what no field stands for.
    pub fn read(sources: &Sources, own_flags: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let (rest, origins) = sources.merge()?;
        let mut fields = Fields { rest, faults: Vec::new() };
        if sources.is_kubelet {
            add_kubelets_defaults(&mut fields);
        }
        let file = sources.file.as_ref().map(std::path::absolute).transpose()?;
        let folder = file.as_deref().and_then(Path::parent).unwrap_or(Path::new("/"));
        let (mut config, mut idle) = Self::from_fields(&mut fields, folder, sources.is_kubelet);
        config.runtime_socket = sources.runtime_socket.clone().or(config.runtime_socket);
        own_flags(&mut config)?;
        // A file that `podward agent` has always taken with a warning still is.
        let is_refused = |fault: &String| sources.is_kubelet || origins.as_flag(fault).is_some();
        fields.faults.extend(safeguards::lacking(&fields.rest, &config).into_iter().filter(is_refused));
        ensure!(fields.faults.is_empty(), origins.explain(&fields.faults));

        let is_served = |name: &str| sources.is_kubelet && name.starts_with("healthz");
        idle.retain(|name| config.cluster.kubeconfig.is_none() && !is_served(name));
        let without_field = sources.flags.iter().filter(|(flag, _)| flag.2.is_empty());
        config.ignored.extend(idle.iter().chain(fields.rest.keys()).flat_map(|name| origins.names_of(name)));
        config.ignored.extend(without_field.map(|(flag, _)| format!("--{}", flag.0)));
        config.ignored.sort();
        Ok(config)
    }

    /// As with the kubelet, a relative path starts at the file's folder, and a zero stands for the default.
    /// Also returns the fields that matter only to a Node.
    fn from_fields(fields: &mut Fields, folder: &Path, is_kubelet: bool) -> (Self, Vec<String>) {
        let max_restart_delay = fields.section("crashLoopBackOff", |fields| {
            let delay = fields.duration("maxContainerRestartPeriod", 300);
            fields.require((1..=300).contains(&delay.as_secs()), "maxContainerRestartPeriod: must be from 1s to 300s");
            delay
        });
        let address: Option<IpAddr> = fields.take("address");
        let before: Vec<String> = fields.rest.keys().cloned().collect();
        let cluster = ClusterConfig::read(fields, folder, address);
        let mut cluster_only: Vec<_> = before.into_iter().filter(|name| !fields.rest.contains_key(name)).collect();
        let (eviction, on_eviction) = EvictionConfig::read(fields);
        cluster_only.extend(on_eviction.into_iter().filter(|_| !eviction.is_asked_for));
        let path = |text: String| if text.is_empty() { PathBuf::new() } else { folder.join(text) };
        let address = address.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let config = Self {
            manifest_path: fields.path("staticPodPath", folder),
            file_check_interval: fields.duration("fileCheckFrequency", 20),
            runtime_socket: fields.parsed("containerRuntimeEndpoint", parse_endpoint),
            runtime_parts: fields.take("runtimeParts").unwrap_or(RuntimeParts::Light),
            request_timeout: fields.duration("runtimeRequestTimeout", 120),
            node_name: None,
            node_ips: NodeIps::default(),
            read_only_address: fields.take_set("readOnlyPort").map(|port| SocketAddr::new(address, port)),
            logs: LogConfig {
                dir: fields.path("podLogsDir", folder).unwrap_or("/var/log/pods".into()),
                max_size: fields
                    .parsed("containerLogMaxSize", str::parse::<Quantity>)
                    .map_or(10 << 20, |size| size.value()),
                max_files: fields.take_set("containerLogMaxFiles").unwrap_or(5),
                check_interval: fields.duration("containerLogMonitorInterval", 10),
            },
            dns: DnsSettings {
                resolv_conf: fields.take("resolvConf").map(path),
                cluster_servers: fields.take("clusterDNS").unwrap_or_default(),
                cluster_domain: fields.take("clusterDomain").unwrap_or_default(),
            },
            cgroup_driver: fields.take("cgroupDriver"),
            cgroup_root: fields.take("cgroupRoot").unwrap_or_default(),
            single_process_oom_kill: fields.take("singleProcessOOMKill").unwrap_or(false),
            max_pods: fields.take_set("maxPods").unwrap_or(110),
            reserved: ["systemReserved", "kubeReserved"].map(|name| fields.take(name).unwrap_or_default()),
            enable_local_services: fields.take("enableLocalServices").unwrap_or(true),
            seccomp_default: fields.take("seccompDefault").unwrap_or(false),
            allowed_unsafe_sysctls: fields.take("allowedUnsafeSysctls").unwrap_or_default(),
            pods: pod::Settings { max_restart_delay, ..Default::default() },
            shutdown: ShutdownPlan::read(fields),
            images: ImagePolicy {
                high_percent: fields.take("imageGCHighThresholdPercent").unwrap_or(85),
                low_percent: fields.take("imageGCLowThresholdPercent").unwrap_or(80),
                min_age: fields.duration("imageMinimumGCAge", 120),
            },
            eviction,
            cluster,
            is_kubelet,
            ignored: Vec::new(),
        };
        fields.require(config.logs.max_files >= 2, "containerLogMaxFiles: must be at least 2, as the live file counts");
        fields.require(config.cgroup_root.split('/').all(|part| part != ".."), "cgroupRoot: must not contain \"..\"");
        fields.require(
            config.images.low_percent <= config.images.high_percent && config.images.high_percent <= 100,
            "imageGCHighThresholdPercent: must be from imageGCLowThresholdPercent, which is 80 by default, to 100",
        );
        (config, cluster_only)
    }

    /// In a cluster they are the control plane's work.
    pub fn has_local_services(&self) -> bool {
        self.enable_local_services && self.cluster.kubeconfig.is_none()
    }

    /// Alone, nothing is evicted unless the config asks for it.
    pub fn eviction_policy(&self) -> Option<&Policy> {
        (self.eviction.is_asked_for || self.cluster.kubeconfig.is_some()).then_some(&self.eviction.policy)
    }

    /// What is kept back from pods.
    pub fn reserved(&self, resource: Resource) -> u64 {
        self.reserved.iter().filter_map(|list| list.amount(resource)).fold(0, u64::saturating_add)
    }
}

/// Where they differ from podward's. Not those that a kubelet has without `--config`, which let anyone run anything.
fn add_kubelets_defaults(fields: &mut Fields) {
    for (name, default) in [
        ("address", "0.0.0.0".into()),
        ("containerRuntimeEndpoint", SYSTEM_SOCKET.into()),
        ("enableLocalServices", false.into()),
        ("healthzPort", 10248.into()),
        ("rotateCertificates", false.into()),
    ] {
        let value = fields.rest.entry(name).or_insert(serde_json::Value::Null);
        if value.is_null() || value == "" {
            *value = default;
        }
    }
}

/// The socket of `unix:///path` or `/path`.
pub fn parse_endpoint(endpoint: &str) -> Result<PathBuf, String> {
    let path = Path::new(endpoint.strip_prefix("unix://").unwrap_or(endpoint));
    match path.is_absolute() {
        true => Ok(path.to_owned()),
        false => {
            Err(format!("{endpoint:?} is not a Unix socket; write it like unix:///run/containerd/containerd.sock"))
        }
    }
}
