//! The Node and its Lease.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::document::or_default;
use super::{Condition, Conditions, Metadata, Replace};
use crate::config::Taint;

/// Its UID must get through whatever the rest holds, or the agent could not register.
#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    pub spec: NodeSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: NodeStatus,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<String>,
    pub taints: Vec<NodeTaint>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct NodeTaint {
    pub key: String,
    pub value: String,
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
pub enum TaintEffect {
    NoExecute,
    NoSchedule,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub conditions: Conditions,
    pub addresses: Vec<NodeAddress>,
    pub capacity: NodeResources,
    pub allocatable: NodeResources,
    pub volumes_in_use: Vec<String>,
    pub volumes_attached: Vec<super::AttachedVolume>,
}

/// `None` removes an annotation.
#[derive(Serialize)]
pub struct NodePatch<'a> {
    pub metadata: NodeMetadataPatch<'a>,
}

#[derive(Serialize)]
pub struct NodeMetadataPatch<'a> {
    pub labels: &'a BTreeMap<String, String>,
    pub annotations: BTreeMap<&'a str, Option<String>>,
}

#[derive(Serialize)]
pub struct NewNode<'a> {
    pub metadata: Metadata,
    pub spec: NewNodeSpec<'a>,
    pub status: NodeStatusPatch<'a>,
}

#[derive(Serialize)]
pub struct NewNodeSpec<'a> {
    pub taints: &'a [Taint],
    #[serde(rename = "providerID")]
    pub provider_id: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatusPatch<'a> {
    pub capacity: NodeResources,
    pub allocatable: NodeResources,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addresses: Option<Addresses>,
    pub daemon_endpoints: DaemonEndpoints,
    pub node_info: NodeSystemInfo<'a>,
    pub images: Option<&'a [ContainerImage]>,
    pub runtime_handlers: Vec<RuntimeHandler<'a>>,
    pub features: Option<NodeFeatures>,
}

pub type NodeResources = BTreeMap<String, String>;

/// A patch would merge them by type, which two of them can share.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Addresses {
    OfNewNode(Vec<NodeAddress>),
    Replacing(Replace<NodeAddress>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeAddress {
    pub r#type: AddressType,
    pub address: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum AddressType {
    #[serde(rename = "InternalIP")]
    InternalIp,
    #[serde(rename = "ExternalIP")]
    ExternalIp,
    Hostname,
    #[serde(rename = "InternalDNS")]
    InternalDns,
    #[serde(rename = "ExternalDNS")]
    ExternalDns,
    #[serde(other)]
    Other,
}

#[derive(Serialize)]
pub struct RuntimeHandler<'a> {
    pub name: &'a str,
    pub features: HandlerFeatures,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HandlerFeatures {
    pub recursive_read_only_mounts: bool,
    pub user_namespaces: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeFeatures {
    supplemental_groups_policy: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DaemonEndpoints {
    pub kubelet_endpoint: DaemonEndpoint,
}

#[derive(Serialize)]
pub struct DaemonEndpoint {
    #[serde(rename = "Port")]
    pub port: u16,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSystemInfo<'a> {
    #[serde(rename = "machineID")]
    pub machine_id: String,
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
    #[serde(rename = "bootID")]
    pub boot_id: &'a str,
    pub kernel_version: String,
    pub os_image: String,
    pub container_runtime_version: &'a str,
    pub kubelet_version: &'a str,
    pub operating_system: &'a str,
    pub architecture: &'a str,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerImage {
    pub names: Vec<String>,
    pub size_bytes: u64,
}

#[derive(Serialize)]
pub struct Lease<'a> {
    pub metadata: Metadata,
    pub spec: LeaseSpec<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseSpec<'a> {
    pub holder_identity: &'a str,
    pub lease_duration_seconds: u64,
    /// The API server insists on six decimals.
    pub renew_time: String,
}
