//! From a claim to the folder of this machine that its PersistentVolume names.

use anyhow::{Context, Result, bail, ensure};

use super::Cluster;
use super::api::{Outcome, path_in};
use super::objects::{ClaimPhase, PersistentVolume, PersistentVolumeClaim, VolumeMode, VolumeSpec};
use super::placement::selects;
use crate::host::BoundVolume;
use crate::spec::{HostPath, HostPathKind};

const ONLY_FOLDERS: &str =
    "podward supports only hostPath and local volumes; schedule the pod onto a node with a kubelet";

impl Cluster {
    pub(super) async fn volume_of(&self, namespace: &str, claim: &str) -> Result<BoundVolume> {
        let path = format!("{}/{claim}", path_in(namespace, "persistentvolumeclaims"));
        let claim = self.api.get(&path).await.unless(404)?.context("it does not exist; create it")?;
        let claim: PersistentVolumeClaim = claim.parse()?;
        ensure!(claim.status.phase == ClaimPhase::Bound, "it is not bound to a PersistentVolume yet");
        let name = claim.spec.volume_name;
        let PersistentVolume { spec } = self.api.get(&format!("/api/v1/persistentvolumes/{name}")).await?.parse()?;
        ensure!(
            spec.claim_ref.as_ref().is_some_and(|owner| owner.uid == claim.metadata.uid),
            "PersistentVolume {name} belongs to another claim"
        );
        let selector = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        if let Some(terms) = selector.and_then(|selector| selector.node_selector_terms.as_ref()) {
            let node = self.api.get(&self.node_path()).await?.metadata();
            ensure!(
                terms.iter().any(|term| selects(term, &node)),
                "PersistentVolume {name} belongs to another node; let the scheduler place the pod"
            );
        }
        folder_of(spec).with_context(|| format!("PersistentVolume {name}"))
    }
}

fn folder_of(spec: VolumeSpec) -> Result<BoundVolume> {
    let is_block = spec.volume_mode == VolumeMode::Block;
    match (spec.local, spec.host_path, spec.csi) {
        (Some(local), _, _) if !is_block => Ok(BoundVolume {
            source: HostPath { path: local.path, kind: Some(HostPathKind::Directory) },
            is_local: true,
        }),
        (_, Some(host), _) if !is_block => {
            let kind = if host.r#type.is_empty() { None } else { Some(serde_json::from_value(host.r#type.into())?) };
            Ok(BoundVolume { source: HostPath { path: host.path, kind }, is_local: false })
        }
        (_, _, Some(csi)) => bail!("it needs the CSI driver {}, and {ONLY_FOLDERS}", csi.driver),
        _ => bail!("it is no folder of this machine, and {ONLY_FOLDERS}"),
    }
}
