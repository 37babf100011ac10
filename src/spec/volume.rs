//! Volumes and their mounts. Every `path` and `subPath` inside a volume is relative and has no `..`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{FieldRef, Quantity, ResourceFieldRef, is_default};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    #[serde(flatten)]
    pub source: VolumeSource,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VolumeSource {
    EmptyDir(EmptyDir),
    HostPath(HostPath),
    ConfigMap(ConfigMapVolume),
    Secret(SecretVolume),
    #[serde(rename = "downwardAPI")]
    DownwardApi(DownwardVolume),
    Projected(ProjectedVolume),
    PersistentVolumeClaim(ClaimRef),
    /// In a cluster, like the next.
    Csi(InlineCsi),
    /// The control plane makes a claim from its template, which the node does not need.
    Ephemeral {},
}

impl VolumeSource {
    /// Whether podward writes its files, and containers only read them.
    pub fn is_projection(&self) -> bool {
        matches!(self, Self::ConfigMap(_) | Self::Secret(_) | Self::DownwardApi(_) | Self::Projected(_))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EmptyDir {
    #[serde(default, skip_serializing_if = "is_default")]
    pub medium: Option<Medium>,
    /// On disk, it takes eviction to enforce this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub size_limit: Option<Quantity>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Medium {
    Memory,
    /// Of the one size that the pod asks for.
    HugePages,
    #[serde(rename = "HugePages-2Mi")]
    HugePages2Mi,
    #[serde(rename = "HugePages-1Gi")]
    HugePages1Gi,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostPath {
    pub path: String,
    #[serde(rename = "type", default, skip_serializing_if = "is_default")]
    pub kind: Option<HostPathKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostPathKind {
    DirectoryOrCreate,
    Directory,
    FileOrCreate,
    File,
    Socket,
    CharDevice,
    BlockDevice,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMapVolume {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: Vec<KeyToPath>,
    pub default_mode: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecretVolume {
    pub secret_name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: Vec<KeyToPath>,
    pub default_mode: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyToPath {
    pub key: String,
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DownwardVolume {
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: Vec<DownwardItem>,
    pub default_mode: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DownwardItem {
    pub path: String,
    #[serde(flatten)]
    pub source: DownwardSource,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DownwardSource {
    FieldRef(FieldRef),
    ResourceFieldRef(ResourceFieldRef),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProjectedVolume {
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Vec<Projection>,
    pub default_mode: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Projection {
    ConfigMap(KeyProjection),
    Secret(KeyProjection),
    #[serde(rename = "downwardAPI")]
    DownwardApi {
        items: Vec<DownwardItem>,
    },
    ServiceAccountToken {
        path: String,
        #[serde(flatten)]
        kind: TokenKind,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenKind {
    /// Unset, it is the API server's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audience: Option<String>,
    pub expiration_seconds: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyProjection {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: Vec<KeyToPath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimRef {
    pub claim_name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InlineCsi {
    pub driver: String,
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub fs_type: String,
    #[serde(skip_serializing_if = "is_default")]
    pub volume_attributes: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_publish_secret_ref: Option<SecretName>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretName {
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeDevice {
    pub name: String,
    pub device_path: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    #[serde(flatten)]
    pub sub_path: Option<SubPath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mount_propagation: Propagation,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SubPath {
    #[serde(rename = "subPath")]
    Literal(String),
    /// Checked again after `$(VAR)` expansion.
    #[serde(rename = "subPathExpr")]
    Expression(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Propagation {
    #[default]
    None,
    HostToContainer,
    Bidirectional,
}
