//! The Node and its Lease.

use serde::{Deserialize, Serialize};

use super::document::or_default;
use super::{Condition, Conditions, Metadata};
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
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct NodeStatus {
    pub conditions: Conditions,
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
    pub addresses: [NodeAddress; 2],
    pub daemon_endpoints: DaemonEndpoints,
    pub node_info: NodeSystemInfo<'a>,
    pub images: Option<&'a [ContainerImage]>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct NodeResources {
    pub cpu: String,
    pub memory: String,
    pub ephemeral_storage: String,
    pub pods: String,
}

#[derive(Serialize)]
pub struct NodeAddress {
    pub r#type: AddressType,
    pub address: Option<String>,
}

#[derive(Serialize)]
pub enum AddressType {
    #[serde(rename = "InternalIP")]
    InternalIp,
    Hostname,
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
