//! A pod as Kubernetes' `v1.Pod`.

use serde::{Deserialize, Serialize};

use crate::clock;
use crate::pod::{PodStatus, Wall};
use crate::spec::{Meta, PodSpec, is_default};
use crate::worker::io::PodHandle;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodView {
    api_version: String,
    kind: String,
    pub metadata: MetaView,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MetaView {
    #[serde(flatten)]
    pub meta: Meta,
    pub uid: String,
    pub creation_timestamp: Wall,
    /// As in Kubernetes, this is when the grace period ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_timestamp: Option<Wall>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_grace_period_seconds: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodList {
    api_version: String,
    kind: String,
    items: Vec<PodView>,
}

impl PodList {
    pub fn new(items: Vec<PodView>) -> Self {
        Self { api_version: "v1".into(), kind: "PodList".into(), items }
    }
}

impl PodView {
    pub fn of(pod: &PodHandle) -> Self {
        let machine = pod.machine();
        let deletion = machine.deletion();
        Self {
            api_version: "v1".into(),
            kind: "Pod".into(),
            metadata: MetaView {
                meta: Meta { name: pod.listed_key().name, ..machine.pod().metadata.clone() },
                uid: machine.uid().to_owned(),
                creation_timestamp: machine.accepted().whole_seconds(),
                deletion_timestamp: deletion
                    .map(|(asked, grace)| Wall(asked.0 + i64::from(grace) * 1000).whole_seconds()),
                deletion_grace_period_seconds: deletion.map(|(_, grace)| grace),
            },
            spec: machine.pod().spec.clone(),
            status: machine.status(pod.host.host.ips(), clock::now().boot),
        }
    }
}
