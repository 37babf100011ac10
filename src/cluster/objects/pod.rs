//! Pods, and the RuntimeClasses that they name. `manifest` reads the rest of a pod's spec.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::document::or_default;
use super::{Condition, ConditionType, Conditions, Edit, Metadata, NodeSelector, Operator, Replace, TaintEffect};
use crate::pod::{ContainerStatus, Phase, Wall};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub readiness_gates: Vec<ReadinessGate>,
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Affinity,
    pub tolerations: Vec<PodToleration>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
}

/// An empty key, and no effect, stand for all.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct PodToleration {
    pub key: String,
    pub operator: Option<Operator>,
    pub value: String,
    pub effect: Option<TaintEffect>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: ConditionType,
}

/// A phase or a list of containers that podward would not have written counts as absent, so that it is overwritten.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Clone, Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    #[serde(deserialize_with = "or_default")]
    pub phase: Option<Phase>,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub observed_generation: Option<i64>,
    pub conditions: Conditions,
    #[serde(rename = "hostIP")]
    pub host_ip: Option<String>,
    #[serde(rename = "hostIPs")]
    pub host_ips: Vec<Ip>,
    #[serde(rename = "podIP")]
    pub pod_ip: Option<String>,
    #[serde(rename = "podIPs")]
    pub pod_ips: Vec<Ip>,
    #[serde(deserialize_with = "or_default")]
    pub start_time: Option<Wall>,
    #[serde(deserialize_with = "or_default")]
    pub init_container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "or_default")]
    pub container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "or_default")]
    pub ephemeral_container_statuses: Vec<ContainerStatus>,
}

impl PodStatus {
    pub fn has_ended(&self) -> bool {
        self.phase.is_some_and(Phase::is_terminal)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ip {
    pub ip: String,
}

/// `None` keeps a field. Conditions merge by type, and a list of containers is replaced whole.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatusPatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    #[serde(skip_serializing_if = "Edit::is_keep")]
    pub reason: Edit<String>,
    #[serde(skip_serializing_if = "Edit::is_keep")]
    pub message: Edit<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(rename = "hostIP", skip_serializing_if = "Option::is_none")]
    pub host_ip: Option<String>,
    #[serde(rename = "hostIPs", skip_serializing_if = "Edit::is_keep")]
    pub host_ips: Edit<Replace<Ip>>,
    #[serde(rename = "podIP", skip_serializing_if = "Edit::is_keep")]
    pub pod_ip: Edit<String>,
    #[serde(rename = "podIPs", skip_serializing_if = "Edit::is_keep")]
    pub pod_ips: Edit<Replace<Ip>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Wall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub init_container_statuses: Option<Vec<ContainerStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_statuses: Option<Vec<ContainerStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ephemeral_container_statuses: Option<Vec<ContainerStatus>>,
}

#[derive(Serialize)]
pub struct MirrorPod {
    pub metadata: Metadata,
    pub spec: MirrorPodSpec,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MirrorPodSpec {
    #[serde(flatten)]
    pub local: crate::spec::PodSpec,
    pub tolerations: &'static [Toleration],
}

#[derive(Serialize)]
pub struct Toleration {
    pub operator: &'static str,
    pub effect: &'static str,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(Serialize))]
pub struct RuntimeClass {
    pub handler: String,
}
