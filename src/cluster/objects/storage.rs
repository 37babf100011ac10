//! Claims and their volumes.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::spec::{AccessMode, Quantity, SecretReference};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct PersistentVolumeClaim {
    pub metadata: ClaimMetadata,
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub volume_name: String,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimMetadata {
    pub uid: String,
    pub resource_version: String,
    pub owner_references: Vec<ClaimOwner>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct ClaimOwner {
    pub uid: String,
    pub controller: bool,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    pub phase: ClaimPhase,
    pub capacity: Storage<Quantity>,
    pub allocated_resources: Storage<Quantity>,
    pub allocated_resource_statuses: Storage<ResizeStatus>,
    pub conditions: Vec<ClaimCondition>,
}

/// A map by resource, of which only one matters.
#[derive(Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
pub struct Storage<T> {
    pub storage: Option<T>,
}

impl<T> Default for Storage<T> {
    fn default() -> Self {
        Self { storage: None }
    }
}

#[derive(Clone, Copy, serde::Serialize, Deserialize)]
pub enum ResizeStatus {
    NodeResizePending,
    NodeResizeInProgress,
    NodeResizeInfeasible,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct ClaimCondition {
    pub r#type: String,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
pub enum ClaimPhase {
    Bound,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct PersistentVolume {
    pub spec: VolumeSpec,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub claim_ref: Option<ClaimReference>,
    pub node_affinity: Option<VolumeNodeAffinity>,
    pub volume_mode: VolumeMode,
    pub capacity: Storage<Quantity>,
    pub access_modes: Vec<AccessMode>,
    pub mount_options: Vec<String>,
    pub local: Option<LocalSource>,
    pub host_path: Option<HostPathSource>,
    pub csi: Option<CsiSource>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct ClaimReference {
    pub uid: String,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
pub enum VolumeMode {
    Block,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct LocalSource {
    pub path: String,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct HostPathSource {
    pub path: String,
    /// Empty, or the name of a `spec::HostPathKind`.
    pub r#type: String,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct CsiSource {
    pub driver: String,
    pub volume_handle: String,
    pub fs_type: String,
    pub volume_attributes: BTreeMap<String, String>,
    pub node_stage_secret_ref: Option<SecretReference>,
    pub node_publish_secret_ref: Option<SecretReference>,
    pub node_expand_secret_ref: Option<SecretReference>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct VolumeNodeAffinity {
    pub required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    pub node_selector_terms: Option<Vec<NodeSelectorTerm>>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    pub match_expressions: Vec<Requirement>,
    pub match_fields: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    #[default]
    #[serde(other)]
    Other,
}
