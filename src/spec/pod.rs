//! The pod and its pod-wide settings.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Container, Meta, PodSecurity, Port, ResourceList, Resources, Volume, is_default};

pub const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    pub metadata: Meta,
    pub spec: PodSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSpec {
    #[serde(default, skip_serializing_if = "is_default")]
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    /// Only a cluster adds these, to a pod that exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ephemeral_containers: Vec<Container>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: Vec<Volume>,
    pub restart_policy: RestartPolicy,
    pub termination_grace_period_seconds: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub active_deadline_seconds: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_network: bool,
    #[serde(rename = "hostPID", default, skip_serializing_if = "is_default")]
    pub host_pid: bool,
    #[serde(rename = "hostIPC", default, skip_serializing_if = "is_default")]
    pub host_ipc: bool,
    /// Only ever `false`, or unset.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_users: Option<bool>,
    /// What the containers share. Each amount here takes the place of the sum of theirs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_default")]
    pub share_process_namespace: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub security_context: PodSecurity,
    #[serde(default, skip_serializing_if = "is_default")]
    pub runtime_class_name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_pull_secrets: Vec<NameRef>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub subdomain: Option<String>,
    #[serde(rename = "setHostnameAsFQDN", default, skip_serializing_if = "is_default")]
    pub set_hostname_as_fqdn: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_aliases: Vec<HostAlias>,
    pub dns_policy: DnsPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dns_config: DnsConfig,
    /// Without a cluster only the downward API reads this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account_name: Option<String>,
    /// Higher ones stop later in a shutdown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    /// Without a cluster only the two `system-` classes are known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority_class_name: Option<String>,
    /// Unset it is on for a local pod, and off for a cluster's, as their records have always had it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub enable_service_links: Option<bool>,
    /// Set for a pod that a cluster has bound to this node, and only there. So are the fields that follow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub readiness_gates: Vec<ReadinessGate>,
    /// What the pod's RuntimeClass needs besides the containers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overhead: ResourceList,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: String,
}

/// What a container is to its pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Init,
    Sidecar,
    App,
    /// Added by `kubectl debug`. It runs once, and has no bearing on the pod's phase or readiness.
    Ephemeral,
}

impl Role {
    /// Whether it is meant to run for as long as the pod does.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Sidecar | Self::App)
    }
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl PodSpec {
    /// Whether it can end by itself, so that it matters how often it is run.
    pub fn can_finish(&self) -> bool {
        self.restart_policy != RestartPolicy::Always
    }

    /// Every container in start order. A container's position here is its index throughout podward.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> + Clone {
        self.own_containers().chain(&self.ephemeral_containers)
    }

    /// Those that the pod was made with.
    pub fn own_containers(&self) -> impl Iterator<Item = &Container> + Clone {
        self.init_containers.iter().chain(&self.containers)
    }

    pub fn container_count(&self) -> usize {
        self.init_containers.len() + self.containers.len() + self.ephemeral_containers.len()
    }

    pub fn container(&self, index: usize) -> &Container {
        self.all_containers().nth(index).expect("an index comes from this spec")
    }

    pub fn effective_priority(&self) -> i32 {
        match self.priority_class_name.as_deref() {
            Some("system-node-critical") => CRITICAL_PRIORITY + 1000,
            Some("system-cluster-critical") => CRITICAL_PRIORITY,
            _ => self.priority,
        }
    }

    pub fn has_user_namespace(&self) -> bool {
        self.host_users == Some(false)
    }

    pub fn wants_service_links(&self) -> bool {
        self.enable_service_links.unwrap_or(self.node_name.is_none())
    }

    pub fn wants_cluster_dns(&self) -> bool {
        self.dns_policy == DnsPolicy::ClusterFirstWithHostNet
            || (self.dns_policy == DnsPolicy::ClusterFirst && !self.host_network)
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.all_containers().position(|container| container.name == name)
    }

    /// The ports of the apps and sidecars.
    pub fn lasting_ports(&self) -> impl Iterator<Item = &Port> {
        let lasting = self.all_containers().enumerate().filter(|&(index, _)| self.role(index).is_lasting());
        lasting.flat_map(|(_, container)| &container.ports)
    }

    /// A volume that no container mounts is not set up, and so cannot hold the pod back.
    pub fn mounted_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.volumes.iter().filter(|volume| self.all_containers().any(|container| container.uses_volume(&volume.name)))
    }

    pub fn container_names(&self) -> String {
        self.all_containers().map(|container| container.name.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// For a name that a user typed.
    pub fn find_container(&self, name: &str) -> Result<usize, String> {
        self.index_of(name)
            .ok_or_else(|| format!("the pod has no container {name:?}; it has {}", self.container_names()))
    }

    pub fn role(&self, index: usize) -> Role {
        match self.init_containers.get(index) {
            None if index < self.init_containers.len() + self.containers.len() => Role::App,
            None => Role::Ephemeral,
            Some(container) if container.restart_policy == Some(RestartPolicy::Always) => Role::Sidecar,
            Some(_) => Role::Init,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NameRef {
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostAlias {
    pub ip: IpAddr,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostnames: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DnsPolicy {
    #[default]
    ClusterFirst,
    ClusterFirstWithHostNet,
    Default,
    None,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DnsConfig {
    #[serde(default, skip_serializing_if = "is_default")]
    pub nameservers: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub searches: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Vec<DnsOption>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DnsOption {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Option<String>,
}
