//! The kinds that keep a template running, and how they go from one version to the next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Claim, Meta, PodSpec, is_default};

/// A template that is kept running `replicas` times.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    pub metadata: Meta,
    pub spec: WorkloadSpec,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadSpec {
    /// 1 for a DaemonSet.
    pub replicas: u32,
    pub template: Template,
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_ready_seconds: u32,
    /// A Deployment's, whatever the kind calls it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strategy: Strategy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    #[serde(default = "constant::<{ WorkloadSpec::PROGRESS_DEADLINE_SECONDS }>")]
    pub progress_deadline_seconds: u32,
    #[serde(default = "constant::<{ WorkloadSpec::REVISION_HISTORY_LIMIT }>")]
    pub revision_history_limit: u32,
    /// A StatefulSet's subdomain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_name: Option<String>,
    /// Set for a StatefulSet, and only there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_management_policy: Option<PodManagementPolicy>,
    /// A StatefulSet's claims. The template may mount them without declaring a volume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_claim_templates: Vec<Claim>,
}

fn constant<const VALUE: u32>() -> u32 {
    VALUE
}

impl WorkloadSpec {
    pub const PROGRESS_DEADLINE_SECONDS: u32 = 600;
    pub const REVISION_HISTORY_LIMIT: u32 = 10;

    /// The replicas below this keep their version.
    pub fn partition(&self) -> u32 {
        if let Strategy::RollingUpdate(rolling) = &self.strategy { rolling.partition } else { 0 }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "rollingUpdate")]
pub enum Strategy {
    RollingUpdate(RollingUpdate),
    Recreate,
    OnDelete,
}

impl Default for Strategy {
    fn default() -> Self {
        Self::RollingUpdate(RollingUpdate::default())
    }
}

/// What is unset depends on the kind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RollingUpdate {
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_surge: Option<Share>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_unavailable: Option<Share>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub partition: u32,
}

/// Some of a workload's replicas.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Share {
    Count(u32),
    Percent(Percent),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Percent(pub u32);

impl TryFrom<String> for Percent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.strip_suffix('%').and_then(|number| number.parse().ok()).map(Self).ok_or("it is no percentage")
    }
}

impl From<Percent> for String {
    fn from(Percent(number): Percent) -> Self {
        format!("{number}%")
    }
}

impl Share {
    pub fn rounded_up(self, replicas: u32) -> u32 {
        self.of(replicas, 99)
    }

    pub fn rounded_down(self, replicas: u32) -> u32 {
        self.of(replicas, 0)
    }

    fn of(self, replicas: u32, bias: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(Percent(percent)) => percent.saturating_mul(replicas).saturating_add(bias) / 100,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodManagementPolicy {
    OrderedReady,
    Parallel,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    pub spec: PodSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateMeta {
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
}
