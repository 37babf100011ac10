//! The node's settings: a `KubeletConfiguration` file, under the flags.

mod cluster;
mod fields;
mod shutdown;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub use cluster::{ClusterConfig, ServerConfig, Taint};
use fields::Fields;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub use shutdown::ShutdownPlan;

use crate::spec::{Quantity, Resource, ResourceList};
use crate::{manifest, pod};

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

#[derive(Debug, Clone)]
pub struct Config {
    pub manifest_path: Option<PathBuf>,
    pub file_check_interval: Duration,
    pub runtime_socket: Option<PathBuf>,
    pub request_timeout: Duration,
    pub node_name: Option<String>,
    pub node_ip: Option<IpAddr>,
    pub read_only_address: Option<SocketAddr>,
    pub logs: LogConfig,
    pub dns: DnsSettings,
    pub cgroup_driver: Option<CgroupDriver>,
    pub cgroup_root: String,
    pub single_process_oom_kill: bool,
    pub max_pods: usize,
    reserved: [ResourceList; 2],
    pub enable_local_services: bool,
    pub seccomp_default: bool,
    pub allowed_unsafe_sysctls: Vec<String>,
    pub pods: pod::Settings,
    pub shutdown: ShutdownPlan,
    pub images: ImagePolicy,
    pub cluster: ClusterConfig,
    /// The file's fields that matter only to a Node, and those for features that podward does not have.
    cluster_only: Vec<String>,
    unknown: Vec<String>,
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
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else { return Self::from_fields(Fields::default(), Path::new("/")) };
        let name = file.display().to_string();
        let bytes = std::fs::read(file).with_context(|| format!("cannot read the config file {name}"))?;
        let fields = match manifest::parse_json_value(&name, &bytes).map_err(|fault| anyhow::anyhow!("{fault}"))? {
            Value::Object(fields) => fields,
            Value::Null => Map::new(),
            _ => bail!("{name} is not a KubeletConfiguration: it must be a mapping of fields"),
        };
        let file = std::path::absolute(file)?;
        Self::from_fields(Fields { rest: fields, faults: Vec::new() }, file.parent().unwrap_or(&file)).context(name)
    }

    /// As with the kubelet, a relative path starts at the file's folder, and a zero stands for the default.
    fn from_fields(mut fields: Fields, folder: &Path) -> Result<Self> {
        fields.take::<String>("apiVersion");
        if let Some(kind) = fields.take::<String>("kind") {
            ensure!(kind == "KubeletConfiguration", "kind is {kind:?}, but --config takes a KubeletConfiguration");
        }
        let max_restart_delay = fields.section("crashLoopBackOff", |fields| {
            let delay = fields.duration("maxContainerRestartPeriod", 300);
            fields.require((1..=300).contains(&delay.as_secs()), "maxContainerRestartPeriod: must be from 1s to 300s");
            delay
        });
        let address: Option<IpAddr> = fields.take("address");
        let before: Vec<String> = fields.rest.keys().cloned().collect();
        let cluster = ClusterConfig::read(&mut fields, folder, address);
        let cluster_only = before.into_iter().filter(|name| !fields.rest.contains_key(name)).collect();
        let path = |text: String| if text.is_empty() { PathBuf::new() } else { folder.join(text) };
        let address = address.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let config = Self {
            manifest_path: fields.path("staticPodPath", folder),
            file_check_interval: fields.duration("fileCheckFrequency", 20),
            runtime_socket: fields.parsed("containerRuntimeEndpoint", parse_endpoint),
            request_timeout: fields.duration("runtimeRequestTimeout", 120),
            node_name: None,
            node_ip: None,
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
            shutdown: ShutdownPlan::read(&mut fields),
            images: ImagePolicy {
                high_percent: fields.take("imageGCHighThresholdPercent").unwrap_or(85),
                low_percent: fields.take("imageGCLowThresholdPercent").unwrap_or(80),
                min_age: fields.duration("imageMinimumGCAge", 120),
            },
            cluster,
            cluster_only,
            unknown: fields.rest.keys().cloned().collect(),
        };
        fields.require(config.logs.max_files >= 2, "containerLogMaxFiles: must be at least 2, as the live file counts");
        fields.require(config.cgroup_root.split('/').all(|part| part != ".."), "cgroupRoot: must not contain \"..\"");
        fields.require(
            config.images.low_percent <= config.images.high_percent && config.images.high_percent <= 100,
            "imageGCHighThresholdPercent: must be from imageGCLowThresholdPercent, which is 80 by default, to 100",
        );
        ensure!(fields.faults.is_empty(), fields.faults.join("; "));
        Ok(config)
    }

    /// The file's fields that have no effect.
    pub fn ignored(&self) -> Vec<&str> {
        let cluster_only = self.cluster_only.iter().filter(|_| self.cluster.kubeconfig.is_none());
        cluster_only.chain(&self.unknown).map(String::as_str).collect()
    }

    /// In a cluster they are the control plane's work.
    pub fn has_local_services(&self) -> bool {
        self.enable_local_services && self.cluster.kubeconfig.is_none()
    }

    /// What is kept back from pods.
    pub fn reserved(&self, resource: Resource) -> u64 {
        self.reserved.iter().filter_map(|list| list.amount(resource)).fold(0, u64::saturating_add)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Config> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("config.yaml"), text)?;
        Config::load(Some(&folder.path().join("config.yaml")))
    }

    #[test]
    fn a_kubelets_file_works_as_it_is() {
        let config = load(
            "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncgroupDriver: systemd\n\
             containerRuntimeEndpoint: \"\"\ncrashLoopBackOff: {}\nfileCheckFrequency: 0s\nhealthzPort: 10248\n\
             rotateCertificates: true\naddress: \"\"\nstaticPodPath: manifests\nreadOnlyPort: 10255\nclusterDNS: [10.96.0.10]\n\
             systemReserved: {cpu: 100m, pid: \"100\"}\nkubeReserved: {cpu: 50m}\n",
        )
        .unwrap();
        assert_eq!(config.ignored(), ["healthzPort", "rotateCertificates"]);
        assert_eq!(config.file_check_interval, Duration::from_secs(20));
        assert_eq!(config.read_only_address, Some("127.0.0.1:10255".parse().unwrap()));
        assert_eq!(config.reserved(Resource::Cpu), 150);
        assert_eq!(config.runtime_socket, None);
        assert!(config.manifest_path.is_some_and(|path| path.is_absolute() && path.ends_with("manifests")));
    }

    #[test]
    fn every_fault_is_named_at_once() {
        let error = load(
            "maxPods: many\ncontainerRuntimeEndpoint: tcp://x\ncrashLoopBackOff: {maxContainerRestartPeriod: 10m}",
        );
        let error = format!("{:#}", error.unwrap_err());
        for part in ["config.yaml", "maxPods:", "is not a Unix socket", "from 1s to 300s"] {
            assert!(error.contains(part), "{error}");
        }
    }
}
