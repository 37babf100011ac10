//! The objects of `storage.k8s.io`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Metadata;
use super::document::or_default;
use crate::spec::{FsGroupPolicy, is_default};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct CsiDriver {
    pub spec: CsiDriverSpec,
}

/// The default is what holds for a driver that has no such object.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct CsiDriverSpec {
    pub attach_required: Option<bool>,
    pub pod_info_on_mount: bool,
    pub requires_republish: bool,
    pub fs_group_policy: FsGroupPolicy,
    pub volume_lifecycle_modes: Vec<LifecycleMode>,
    pub token_requests: Vec<DriverTokenRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
pub enum LifecycleMode {
    Persistent,
    Ephemeral,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct DriverTokenRequest {
    pub audience: String,
    pub expiration_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(Serialize))]
pub struct DriverToken {
    pub status: DriverTokenStatus,
}

/// A driver is given this as it is.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverTokenStatus {
    pub token: String,
    pub expiration_timestamp: String,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct VolumeAttachment {
    pub metadata: Metadata,
    pub status: AttachmentStatus,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentStatus {
    pub attached: bool,
    pub attachment_metadata: BTreeMap<String, String>,
    pub attach_error: Option<AttachError>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct AttachError {
    pub message: String,
}

/// Also serves as a patch, which merges drivers by name.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CsiNode {
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    pub spec: CsiNodeSpec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CsiNodeSpec {
    #[serde(deserialize_with = "or_default")]
    pub drivers: Vec<CsiNodeDriver>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiNodeDriver {
    pub name: String,
    #[serde(rename = "nodeID")]
    pub node_id: String,
    #[serde(deserialize_with = "or_default")]
    pub topology_keys: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub allocatable: Option<VolumeCount>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeCount {
    pub count: i32,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(Serialize))]
#[serde(default)]
pub struct AttachedVolume {
    pub name: String,
}

/// The list is replaced whole.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumesInUsePatch<'a> {
    pub volumes_in_use: Vec<&'a str>,
}
