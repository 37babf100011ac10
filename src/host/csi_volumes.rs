//! What a pod's containers get of the CSI volumes that have been published for it, and of block volumes.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::PodHost;
use super::ownership::give_to_group;
use crate::devices::DeviceNode;
use crate::spec::{Container, CsiIdentity, CsiKind, CsiVolume, Volume, VolumeDevice};

impl PodHost {
    pub(super) fn csi_volume(&self, volume: &Volume) -> Option<CsiVolume> {
        self.resolved().ok()?.csi.get(&volume.name).cloned()
    }

    pub(super) fn csi_path(&self, volume: &CsiIdentity) -> PathBuf {
        self.host.layout.csi_place(volume, Some(&self.uid)).path
    }

    /// containerd would make an empty folder in place of a missing one, and the pod's data would land on the node.
    pub(super) fn check_csi_volume(&self, volume: &CsiIdentity) -> Result<()> {
        let (path, driver) = (self.csi_path(volume), &volume.id.driver);
        let claim = || format!("CSI driver {driver} says that it is published at {}", path.display());
        let found = fs::metadata(&path).with_context(claim)?.file_type();
        ensure!(volume.kind != CsiKind::Block || found.is_block_device(), "{}, which is no block device", claim());
        Ok(())
    }

    /// For a volume that has just been published.
    pub fn take_csi_volume(&self, volume: &CsiIdentity, takes_group: bool) -> Result<()> {
        self.check_csi_volume(volume)?;
        let pod = self.pod();
        let security = &pod.spec.security_context;
        let give = |group| give_to_group(&self.csi_path(volume), group, security.fs_group_change_policy);
        security.fs_group.filter(|_| takes_group).map_or(Ok(()), give)
    }

    pub(super) fn block_devices(&self, container: &Container) -> Result<Vec<DeviceNode>> {
        let pod = self.pod();
        let device = |VolumeDevice { name, device_path }: &VolumeDevice| {
            let volume = pod.spec.volumes.iter().find(|volume| volume.name == *name);
            let volume = volume.with_context(|| format!("there is no volume {name}"))?;
            Ok(DeviceNode {
                host_path: self.volume_path(volume).display().to_string(),
                container_path: device_path.clone(),
                permissions: if self.is_read_only(volume) { "r" } else { "mrw" }.to_owned(),
            })
        };
        container.volume_devices.iter().map(device).collect()
    }
}
