//! A pod's status, in Kubernetes' words and wire format.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Wall;
use crate::spec::{QosClass, ResourceList, Resources, VolumeMount, is_default};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

impl Phase {
    pub const ALL: [Self; 5] = [Self::Pending, Self::Running, Self::Succeeded, Self::Failed, Self::Unknown];

    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: Phase,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<String>,
    pub conditions: Vec<Condition>,
    #[serde(rename = "hostIP", default, skip_serializing_if = "is_default")]
    pub host_ip: Option<IpAddr>,
    #[serde(rename = "hostIPs", default, skip_serializing_if = "is_default")]
    pub host_ips: Vec<PodIp>,
    #[serde(rename = "podIP", default, skip_serializing_if = "is_default")]
    pub pod_ip: Option<IpAddr>,
    #[serde(rename = "podIPs", default, skip_serializing_if = "is_default")]
    pub pod_ips: Vec<PodIp>,
    pub start_time: Wall,
    #[serde(default, skip_serializing_if = "is_default")]
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ephemeral_container_statuses: Vec<ContainerStatus>,
    pub qos_class: QosClass,
}

impl PodStatus {
    pub fn all_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses).chain(&self.ephemeral_container_statuses)
    }

    pub fn container(&self, name: &str) -> Option<&ContainerStatus> {
        self.all_containers().find(|container| container.name == name)
    }

    #[cfg(test)]
    pub fn holds(&self, kind: ConditionKind) -> bool {
        self.conditions.iter().any(|condition| condition.r#type == kind && condition.status == Truth::True)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodIp {
    pub ip: IpAddr,
}

/// The first address of each family, that of `leader`'s first. The API server takes no more.
pub fn one_per_family(ips: &[IpAddr], leader: Option<IpAddr>) -> Vec<IpAddr> {
    let leads_with_ipv4 = leader.or(ips.first().copied()).is_some_and(|leader| leader.is_ipv4());
    let first = |is_ipv4| ips.iter().copied().find(|ip| ip.is_ipv4() == is_ipv4);
    first(leads_with_ipv4).into_iter().chain(first(!leads_with_ipv4)).collect()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: ConditionKind,
    pub status: Truth,
    pub last_transition_time: Wall,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionKind {
    PodReadyToStartContainers,
    Initialized,
    Ready,
    ContainersReady,
    PodScheduled,
    DisruptionTarget,
    PodResizePending,
    PodResizeInProgress,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Truth {
    True,
    False,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub state: ContainerPhase,
    pub last_state: LastState,
    pub ready: bool,
    pub started: bool,
    pub restart_count: u32,
    pub image: String,
    #[serde(rename = "imageID")]
    pub image_id: String,
    #[serde(rename = "containerID", default, skip_serializing_if = "is_default")]
    pub container_id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_mounts: Vec<MountStatus>,
    /// These two are known once the container exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Option<Box<Resources>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allocated_resources: Option<Box<ResourceList>>,
    /// Only containerd 2 tells, and it is asked only for a cluster's sake.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<ContainerUser>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MountStatus {
    name: String,
    mount_path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    read_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    recursive_read_only: Option<RecursiveReadOnly>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum RecursiveReadOnly {
    Disabled,
}

impl From<&VolumeMount> for MountStatus {
    fn from(VolumeMount { name, mount_path, read_only, .. }: &VolumeMount) -> Self {
        let recursive_read_only = read_only.then_some(RecursiveReadOnly::Disabled);
        Self { name: name.clone(), mount_path: mount_path.clone(), read_only: *read_only, recursive_read_only }
    }
}

/// Whom the container's first process began as.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ContainerUser {
    Linux {
        uid: i64,
        gid: i64,
        #[serde(default, skip_serializing_if = "is_default")]
        supplemental_groups: Vec<i64>,
    },
}

impl ContainerStatus {
    /// The attempt whose log is meant, given the one that `ended` last.
    pub fn logged_attempt(&self, ended: Option<u32>, previous: bool) -> Option<u32> {
        // As with kubectl, a container that waits to restart has its last run under both names.
        match (&self.state, previous) {
            (ContainerPhase::Waiting { .. }, _) => ended,
            (_, false) => self.container_id.as_ref().map(|_| self.restart_count),
            (_, true) => self.restart_count.checked_sub(1),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ContainerPhase {
    Waiting {
        reason: String,
        #[serde(default, skip_serializing_if = "is_default")]
        message: Option<String>,
    },
    Running {
        started_at: Wall,
    },
    Terminated(Terminated),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastState {
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminated: Option<Terminated>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terminated {
    pub exit_code: i32,
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Wall>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished_at: Option<Wall>,
    #[serde(rename = "containerID", default, skip_serializing_if = "is_default")]
    pub container_id: Option<String>,
}
