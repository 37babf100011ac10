//! What each of a pod's volumes and logs takes, and how full the file system beneath it is.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, minor};

use super::disk_use::{MAX_ENTRIES, Walk};
use super::{DataSource, Devices, Filesystem, PodHost};
use crate::spec::{EmptyDir, Volume, VolumeSource};

pub struct VolumeUse {
    /// Of the volume, of a log's container, or of a file system's device.
    pub name: String,
    pub claim: Option<String>,
    /// Whether Kubernetes counts it as the pod's ephemeral storage.
    pub is_ephemeral: bool,
    /// For a folder, the used bytes and inodes are its own.
    pub space: Filesystem,
}

#[derive(Default)]
pub struct Folders {
    pub volumes: Vec<VolumeUse>,
    pub logs: Vec<VolumeUse>,
}

impl PodHost {
    /// As with the kubelet, a `local` volume is taken to have its file system to itself, and a hostPath has no figures.
    pub fn claim_use(&self) -> Vec<VolumeUse> {
        let of_claim = |volume: &Volume| {
            let claim = self.pod().claim_of(volume)?;
            let resolved = self.resolved().ok().filter(|_| self.data_source == DataSource::Cluster)?;
            let bound = resolved.volumes.get(&claim.claim_name).filter(|bound| bound.is_local)?;
            let (space, claim) = (Filesystem::at(bound.source.path.as_ref())?, Some(claim.claim_name.clone()));
            Some(VolumeUse { name: volume.name.clone(), claim, is_ephemeral: false, space })
        };
        self.pod().spec.mounted_volumes().filter_map(of_claim).collect()
    }

    /// Beyond the walk's bounds, figures are too low.
    pub fn folder_use(&self) -> Folders {
        self.folder_use_within(MAX_ENTRIES)
    }

    pub fn folder_use_within(&self, entries: usize) -> Folders {
        let (pod, mut walk) = (self.pod(), Walk::of_at_most(entries));
        let mut of_folder = |name: &String, path: &Path, is_ephemeral| {
            let (all, before) = (Filesystem::at(path)?, walk.entries_left);
            let used = walk.size_of(path).bytes;
            let space = Filesystem { used, inodes_used: (before - walk.entries_left) as u64 + 1, ..all };
            Some(VolumeUse { name: name.clone(), claim: None, is_ephemeral, space })
        };
        let mut found = Folders { volumes: Vec::new(), logs: Vec::new() };
        for container in pod.spec.all_containers() {
            found.logs.extend(of_folder(&container.name, &self.log_dir.join(&container.name), true));
        }
        for volume in pod.spec.mounted_volumes() {
            let is_ephemeral = match volume.source {
                VolumeSource::HostPath(_) | VolumeSource::PersistentVolumeClaim(_) => continue,
                VolumeSource::Csi(_) | VolumeSource::Ephemeral {} => continue,
                VolumeSource::EmptyDir(EmptyDir { medium: None, .. }) | VolumeSource::ConfigMap(_) => true,
                _ => false,
            };
            found.volumes.extend(of_folder(&volume.name, &self.volume_path(volume), is_ephemeral));
        }
        found
    }
}

/// Each file system once. One without a device is named after the first of its folders.
pub fn disks_beneath(folders: &[PathBuf]) -> Vec<VolumeUse> {
    let (devices, mut seen) = (Devices::of_machine(), Vec::new());
    let of_folder = |folder: &PathBuf| {
        let device = folder.metadata().ok().map(|found| found.dev()).filter(|device| !seen.contains(device))?;
        seen.push(device);
        let name = match major(device) {
            0 => folder.display().to_string(),
            major => devices.name(&format!("{major}:{}", minor(device))).to_owned(),
        };
        Some(VolumeUse { name, claim: None, is_ephemeral: false, space: Filesystem::at(folder)? })
    };
    folders.iter().filter_map(of_folder).collect()
}
