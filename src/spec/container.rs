//! One container of a pod.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{
    ContainerSecurity, ImageRef, Lifecycle, Probe, ProbeKind, Quantity, ResizePolicy, RestartPolicy, VolumeMount,
    is_default,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: ImageRef,
    pub image_pull_policy: PullPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub working_dir: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<Port>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env_from: Vec<EnvFrom>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Vec<EnvVar>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resize_policy: Vec<ResizePolicy>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_mounts: Vec<VolumeMount>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_devices: Vec<super::VolumeDevice>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart_policy: Option<RestartPolicy>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart_policy_rules: Vec<RestartRule>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub startup_probe: Option<Box<Probe>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub liveness_probe: Option<Box<Probe>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub readiness_probe: Option<Box<Probe>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifecycle: Lifecycle,
    #[serde(default, skip_serializing_if = "is_default")]
    pub security_context: ContainerSecurity,
    pub termination_message_path: String,
    pub termination_message_policy: TerminationMessagePolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdin: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdin_once: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tty: bool,
    /// The container whose processes an ephemeral one sees.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_container_name: Option<String>,
}

impl Container {
    pub fn uses_volume(&self, name: &str) -> bool {
        self.volume_mounts.iter().any(|it| it.name == name) || self.volume_devices.iter().any(|it| it.name == name)
    }

    pub fn probe(&self, kind: ProbeKind) -> Option<&Probe> {
        match kind {
            ProbeKind::Startup => self.startup_probe.as_deref(),
            ProbeKind::Liveness => self.liveness_probe.as_deref(),
            ProbeKind::Readiness => self.readiness_probe.as_deref(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TerminationMessagePolicy {
    #[default]
    File,
    FallbackToLogsOnError,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    pub container_port: u16,
    /// On the host network this defaults to `container_port`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_port: Option<u16>,
    #[serde(rename = "hostIP", default, skip_serializing_if = "is_default")]
    pub host_ip: Option<IpAddr>,
    pub protocol: Protocol,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestartRule {
    pub action: RestartAction,
    pub exit_codes: ExitCodes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestartAction {
    Restart,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "operator", content = "values")]
pub enum ExitCodes {
    In(Vec<i32>),
    NotIn(Vec<i32>),
}

impl ExitCodes {
    pub fn matches(&self, code: i32) -> bool {
        match self {
            Self::In(codes) => codes.contains(&code),
            Self::NotIn(codes) => !codes.contains(&code),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnvVar {
    pub name: String,
    #[serde(flatten)]
    pub source: EnvValue,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EnvValue {
    Value(String),
    ValueFrom(EnvSource),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EnvSource {
    #[serde(rename = "fieldRef")]
    Field(FieldRef),
    #[serde(rename = "resourceFieldRef")]
    Resource(ResourceFieldRef),
    #[serde(rename = "configMapKeyRef")]
    ConfigMapKey(KeyRef),
    #[serde(rename = "secretKeyRef")]
    SecretKey(KeyRef),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyRef {
    pub name: String,
    pub key: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnvFrom {
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: String,
    #[serde(flatten)]
    pub source: EnvFromSource,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EnvFromSource {
    ConfigMapRef(OptionalRef),
    SecretRef(OptionalRef),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OptionalRef {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldRef {
    pub field_path: PodField,
}

/// A field of the pod that the downward API can hand to a container.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum PodField {
    Name,
    Namespace,
    Uid,
    Labels,
    Annotations,
    Label(String),
    Annotation(String),
    NodeName,
    ServiceAccountName,
    HostIp,
    HostIps,
    PodIp,
    PodIps,
}

impl PodField {
    pub const PLAIN: [(&str, PodField); 11] = [
        ("metadata.name", Self::Name),
        ("metadata.namespace", Self::Namespace),
        ("metadata.uid", Self::Uid),
        ("metadata.labels", Self::Labels),
        ("metadata.annotations", Self::Annotations),
        ("spec.nodeName", Self::NodeName),
        ("spec.serviceAccountName", Self::ServiceAccountName),
        ("status.hostIP", Self::HostIp),
        ("status.hostIPs", Self::HostIps),
        ("status.podIP", Self::PodIp),
        ("status.podIPs", Self::PodIps),
    ];
}

impl TryFrom<String> for PodField {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        let key_of = |map: &str| path.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']").map(str::to_owned);
        (Self::PLAIN.into_iter().find(|(name, _)| *name == path).map(|(_, field)| field))
            .or_else(|| key_of("metadata.labels").map(Self::Label))
            .or_else(|| key_of("metadata.annotations").map(Self::Annotation))
            .ok_or_else(|| format!("{path:?} is not a field that the downward API offers"))
    }
}

impl From<PodField> for String {
    fn from(field: PodField) -> String {
        match field {
            PodField::Label(key) => format!("metadata.labels['{key}']"),
            PodField::Annotation(key) => format!("metadata.annotations['{key}']"),
            plain => PodField::PLAIN.iter().filter(|(_, field)| *field == plain).map(|(name, _)| *name).collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceFieldRef {
    /// Unset in `env`, it means the container itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_name: Option<String>,
    pub resource: ResourceField,
    /// Above zero.
    pub divisor: Quantity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResourceField {
    #[serde(rename = "limits.cpu")]
    CpuLimit,
    #[serde(rename = "limits.memory")]
    MemoryLimit,
    #[serde(rename = "limits.ephemeral-storage")]
    StorageLimit,
    #[serde(rename = "requests.cpu")]
    CpuRequest,
    #[serde(rename = "requests.memory")]
    MemoryRequest,
    #[serde(rename = "requests.ephemeral-storage")]
    StorageRequest,
    /// Of huge pages, a request is always the limit.
    #[serde(rename = "limits.hugepages-2Mi")]
    HugePages2MiLimit,
    #[serde(rename = "requests.hugepages-2Mi")]
    HugePages2MiRequest,
    #[serde(rename = "limits.hugepages-1Gi")]
    HugePages1GiLimit,
    #[serde(rename = "requests.hugepages-1Gi")]
    HugePages1GiRequest,
}

/// A limit without a request has already been copied to `requests`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: ResourceList,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: ResourceList,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceList {
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu: Option<Quantity>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Quantity>,
    #[serde(rename = "ephemeral-storage", default, skip_serializing_if = "is_default")]
    pub ephemeral_storage: Option<Quantity>,
    /// Extended resources and huge pages.
    #[serde(flatten)]
    pub named: std::collections::BTreeMap<String, Quantity>,
}
