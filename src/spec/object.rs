//! The kinds of object that podward acts on.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::*;

pub const RESTART_ON_CHANGE: &str = "podward.io/restart-on-change";

/// Names and namespaces are valid DNS names, so they are safe in paths.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Object {
    Pod(Pod),
    Deployment(Workload),
    ReplicaSet(Workload),
    ReplicationController(Workload),
    StatefulSet(Workload),
    DaemonSet(Workload),
    Job(Job),
    CronJob(Box<CronJob>),
    ConfigMap(ConfigMap),
    Secret(Secret),
    PersistentVolumeClaim(Claim),
    PersistentVolume(PersistentVolume),
    Service(Service),
    Endpoints(Endpoints),
    EndpointSlice(EndpointSlice),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Pod,
    Deployment,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
    ConfigMap,
    Secret,
    PersistentVolumeClaim,
    PersistentVolume,
    Service,
    Endpoints,
    EndpointSlice,
}

impl Kind {
    pub const ALL: [Self; 15] = [
        Self::Pod,
        Self::Deployment,
        Self::ReplicaSet,
        Self::ReplicationController,
        Self::StatefulSet,
        Self::DaemonSet,
        Self::Job,
        Self::CronJob,
        Self::ConfigMap,
        Self::Secret,
        Self::PersistentVolumeClaim,
        Self::PersistentVolume,
        Self::Service,
        Self::Endpoints,
        Self::EndpointSlice,
    ];

    pub fn is_for_services(self) -> bool {
        matches!(self, Self::Service | Self::Endpoints | Self::EndpointSlice)
    }

    /// Whether it keeps replicas running, and rolls them.
    pub fn is_workload(self) -> bool {
        use Kind::*;
        matches!(self, Deployment | ReplicaSet | ReplicationController | StatefulSet | DaemonSet)
    }

    pub fn lower_case(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Deployment | Self::ReplicaSet | Self::StatefulSet | Self::DaemonSet => "apps/v1",
            Self::Job | Self::CronJob => "batch/v1",
            Self::EndpointSlice => "discovery.k8s.io/v1",
            _ => "v1",
        }
    }
}

impl Object {
    pub fn key(&self) -> ObjectKey {
        let (kind, meta) = self.kind_and_metadata();
        ObjectKey::new(kind, &meta.namespace, &meta.name)
    }

    pub fn metadata(&self) -> &Meta {
        self.kind_and_metadata().1
    }

    fn kind_and_metadata(&self) -> (Kind, &Meta) {
        match self {
            Self::Pod(pod) => (Kind::Pod, &pod.metadata),
            Self::Deployment(workload) => (Kind::Deployment, &workload.metadata),
            Self::ReplicaSet(workload) => (Kind::ReplicaSet, &workload.metadata),
            Self::ReplicationController(workload) => (Kind::ReplicationController, &workload.metadata),
            Self::StatefulSet(workload) => (Kind::StatefulSet, &workload.metadata),
            Self::DaemonSet(workload) => (Kind::DaemonSet, &workload.metadata),
            Self::Job(job) => (Kind::Job, &job.metadata),
            Self::CronJob(cron) => (Kind::CronJob, &cron.metadata),
            Self::ConfigMap(map) => (Kind::ConfigMap, &map.metadata),
            Self::Secret(secret) => (Kind::Secret, &secret.metadata),
            Self::PersistentVolumeClaim(claim) => (Kind::PersistentVolumeClaim, &claim.metadata),
            Self::PersistentVolume(volume) => (Kind::PersistentVolume, &volume.metadata),
            Self::Service(service) => (Kind::Service, &service.metadata),
            Self::Endpoints(endpoints) => (Kind::Endpoints, &endpoints.metadata),
            Self::EndpointSlice(slice) => (Kind::EndpointSlice, &slice.metadata),
        }
    }

    pub fn service(&self) -> Option<&Service> {
        if let Self::Service(service) = self { Some(service) } else { None }
    }

    /// The labels that were written for this object's pods.
    pub fn pod_labels(&self) -> Option<&BTreeMap<String, String>> {
        match self {
            Self::Pod(pod) => Some(&pod.metadata.labels),
            other => Some(&other.template()?.metadata.labels),
        }
    }

    pub fn template(&self) -> Option<&Template> {
        match self {
            Self::Job(job) => Some(&job.spec.template),
            Self::CronJob(cron) => Some(&cron.spec.job_template.spec.template),
            other => Some(&other.workload()?.spec.template),
        }
    }

    /// Whether its pods are replaced when a ConfigMap or Secret that they use changes.
    pub fn restarts_on_change(&self) -> bool {
        let of_template = self.workload().map(|workload| &workload.spec.template.metadata.annotations);
        let mut annotations = of_template.into_iter().chain([&self.metadata().annotations]);
        self.pod_spec().is_some_and(|spec| !spec.can_finish())
            && annotations.any(|all| all.get(RESTART_ON_CHANGE).is_some_and(|value| value == "true"))
    }

    pub fn workload(&self) -> Option<&Workload> {
        match self {
            Self::Deployment(workload)
            | Self::ReplicaSet(workload)
            | Self::ReplicationController(workload)
            | Self::StatefulSet(workload)
            | Self::DaemonSet(workload) => Some(workload),
            _ => None,
        }
    }

    pub fn persistent_volume(&self) -> Option<&PersistentVolume> {
        if let Self::PersistentVolume(volume) = self { Some(volume) } else { None }
    }

    /// The spec of the pods that this object stands for, if any.
    pub fn pod_spec(&self) -> Option<&PodSpec> {
        match self {
            Self::Pod(pod) => Some(&pod.spec),
            other => Some(&other.template()?.spec),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMap {
    pub metadata: Meta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub binary_data: BTreeMap<String, Blob>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Secret {
    pub metadata: Meta,
    pub r#type: String,
    /// `stringData` has been merged in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: BTreeMap<String, Blob>,
}

/// A folder that outlives its pods.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub metadata: Meta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_name: Option<String>,
}

impl Claim {
    /// The volume that it cannot do without. One that a cluster once provisioned, as in an export, does not count.
    pub fn written_volume(&self) -> Option<&str> {
        self.volume_name.as_deref().filter(|name| !name.starts_with("pvc-"))
    }
}

/// It serves claims of every namespace. Its name is any text, and its namespace only says where it is stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PersistentVolume {
    pub metadata: Meta,
    /// `None` for storage that is no folder of this machine.
    pub folder: Option<HostPath>,
    /// `fsGroup` applies to a local volume, and not to a hostPath.
    pub is_local: bool,
    /// The claim that it is reserved for.
    pub claim: Option<ObjectKey>,
}

impl PersistentVolume {
    pub fn is_meant_by(&self, Claim { metadata, volume_name }: &Claim) -> bool {
        let is_owner = |owner: &ObjectKey| (&owner.namespace, &owner.name) == (&metadata.namespace, &metadata.name);
        volume_name.as_ref().map_or(self.claim.as_ref().is_some_and(is_owner), |name| *name == self.metadata.name)
    }
}

/// Bytes that are base64 in JSON, and that `Debug` never shows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Blob(pub Vec<u8>);

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

impl TryFrom<String> for Blob {
    type Error = &'static str;

    fn try_from(mut text: String) -> Result<Self, Self::Error> {
        text.retain(|c| c != '\n' && c != '\r');
        // The decoder's own error quotes a byte of the value.
        STANDARD.decode(text).map(Self).map_err(|_| "the value is not base64")
    }
}

impl From<Blob> for String {
    fn from(blob: Blob) -> String {
        STANDARD.encode(blob.0)
    }
}
