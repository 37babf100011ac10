//! From a claim to what its PersistentVolume names: a path of this machine, or a volume of a CSI driver.

use anyhow::{Context, Result, bail, ensure};

use super::Cluster;
use super::api::{Outcome, path_in};
use super::objects::{ClaimPhase, PersistentVolume, PersistentVolumeClaim, VolumeMode, VolumeSpec};
use super::placement::selects;
use crate::host::BoundVolume;
use crate::manifest::is_object_name;
use crate::spec::*;
use crate::text::fingerprint;

pub(super) enum Backing {
    Path(BoundVolume),
    Csi(Box<CsiVolume>),
}

impl Cluster {
    pub(super) async fn volume_of(&self, pod: &Pod, uid: &str, volume: &Volume, wanted: &ClaimRef) -> Result<Backing> {
        let path = format!("{}/{}", path_in(&pod.metadata.namespace, "persistentvolumeclaims"), wanted.claim_name);
        let claim = self.api.get(&path).await.unless(404)?.context("it does not exist; create it")?;
        let claim: PersistentVolumeClaim = claim.parse()?;
        let is_own = claim.metadata.owner_references.iter().any(|owner| owner.controller && owner.uid == uid);
        ensure!(
            is_own || !matches!(volume.source, VolumeSource::Ephemeral {}),
            "it was not made for this pod; delete it, or rename the pod or its ephemeral volume"
        );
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
        check_use(pod, volume, spec.volume_mode == VolumeMode::Block)?;
        backing_of(&name, spec, wanted).with_context(|| format!("PersistentVolume {name}"))
    }
}

pub(super) fn inline_volume(pod: &Pod, uid: &str, name: &str, source: &InlineCsi) -> CsiVolume {
    let InlineCsi { driver, read_only, fs_type, volume_attributes: attributes, node_publish_secret_ref } =
        source.clone();
    let id = VolumeId { driver, handle: format!("csi-{}", fingerprint(format!("{uid}{name}"), 64)) };
    let in_pods_namespace =
        |it: SecretName| SecretReference { namespace: pod.metadata.namespace.clone(), name: it.name };
    CsiVolume {
        identity: CsiIdentity { id, name: name.to_owned(), kind: CsiKind::Inline },
        publish_secret: node_publish_secret_ref.map(in_pods_namespace),
        read_only,
        fs_type,
        attributes,
        ..CsiVolume::default()
    }
}

fn backing_of(name: &str, spec: VolumeSpec, claim: &ClaimRef) -> Result<Backing> {
    let is_block = spec.volume_mode == VolumeMode::Block;
    let on_machine = |path, kind, is_local| Backing::Path(BoundVolume { source: HostPath { path, kind }, is_local });
    Ok(match (spec.local, spec.host_path, spec.csi) {
        (Some(local), _, _) if is_block => on_machine(local.path, Some(HostPathKind::BlockDevice), false),
        (Some(local), _, _) => on_machine(local.path, Some(HostPathKind::Directory), true),
        (_, Some(host), _) if !is_block => {
            let kind = if host.r#type.is_empty() { None } else { Some(serde_json::from_value(host.r#type.into())?) };
            on_machine(host.path, kind, false)
        }
        (_, _, Some(csi)) => {
            // Both become parts of paths.
            ensure!(is_driver_name(&csi.driver) && is_object_name(name), "its name or its driver's is not valid");
            let (id, name) = (VolumeId { driver: csi.driver, handle: csi.volume_handle }, name.to_owned());
            Backing::Csi(Box::new(CsiVolume {
                identity: CsiIdentity { id, name, kind: if is_block { CsiKind::Block } else { CsiKind::Filesystem } },
                claim: Some(claim.claim_name.clone()),
                // The PersistentVolume's own flag is for the driver's controller.
                read_only: claim.read_only,
                fs_type: csi.fs_type,
                attributes: csi.volume_attributes,
                mount_options: spec.mount_options,
                access_modes: spec.access_modes,
                stage_secret: csi.node_stage_secret_ref,
                publish_secret: csi.node_publish_secret_ref,
                expand_secret: csi.node_expand_secret_ref,
            }))
        }
        _ => {
            bail!("podward supports only csi, local and hostPath volumes; schedule the pod onto a node with a kubelet")
        }
    })
}

/// A block volume can only be a device, and any other only a mount.
fn check_use(pod: &Pod, volume: &Volume, is_block: bool) -> Result<()> {
    let is_mount = pod.spec.all_containers().flat_map(|it| &it.volume_mounts).any(|it| it.name == volume.name);
    let is_device = pod.spec.all_containers().flat_map(|it| &it.volume_devices).any(|it| it.name == volume.name);
    ensure!(!(is_block && is_mount), "its volumeMode is Block; list it under volumeDevices, not volumeMounts");
    ensure!(is_block || !is_device, "its volumeMode is Filesystem; list it under volumeMounts, not volumeDevices");
    Ok(())
}
