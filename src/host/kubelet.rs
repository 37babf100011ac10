//! What a kubelet has made on the machine for a pod that is now podward's. Its containers have those volumes mounted,
//! so they stay where they are, and go when the pod does.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::cgroup::PodCgroup;
use super::files::names_in;
use super::{DataSource, Host, PodHost, remove_tree};
use crate::config::CgroupDriver;
use crate::spec::{PodKey, QosClass, Volume, VolumeSource};

const KUBELET_PODS: &str = "/var/lib/kubelet/pods";

/// The kubelet's plugins whose volumes need no more than an unmount.
const PLAIN_PLUGINS: [&str; 7] =
    ["empty-dir", "configmap", "secret", "downward-api", "projected", "local-volume", "nfs"];

const KEEP_OUT: &str = "A kubelet leaves this folder alone while this is a file. `podward hand-over` removes both.\n";

impl Host {
    /// Whether this owner stands in a kubelet's place, and so takes over the pods that one has left.
    pub fn succeeds_kubelet(&self) -> bool {
        self.layout.home() == self.layout.root() && (self.config.cluster.kubeconfig.is_some() || self.config.is_kubelet)
    }
}

impl PodHost {
    /// A kubelet adds the host's name to a static pod's, also outside a cluster.
    pub fn kubelet_name(&self) -> PodKey {
        let (mut key, suffix) = (PodKey::of(&self.pod()), format!("-{}", self.host.name));
        if self.data_source == DataSource::Store && !key.name.ends_with(&suffix) {
            key.name += &suffix;
        }
        key
    }

    /// In the root dir if the two share one, or else where a kubelet has it by default.
    pub(super) fn kubelet_roots(&self) -> [PathBuf; 2] {
        [self.host.layout.root().join("pods"), KUBELET_PODS.into()]
    }

    pub(super) fn kubelet_folder(&self) -> Option<PathBuf> {
        let uid = self.kubelet_uid.as_ref()?;
        self.kubelet_roots().map(|it| it.join(uid)).into_iter().find(|it| it.is_dir())
    }

    pub(super) fn kubelet_volume(&self, volume: &Volume) -> Option<PathBuf> {
        let plugin = match volume.source {
            VolumeSource::EmptyDir(_) => "empty-dir",
            VolumeSource::ConfigMap(_) => "configmap",
            VolumeSource::Secret(_) => "secret",
            VolumeSource::DownwardApi(_) => "downward-api",
            VolumeSource::Projected(_) => "projected",
            VolumeSource::HostPath(_) | VolumeSource::PersistentVolumeClaim(_) => return None,
            VolumeSource::Csi(_) | VolumeSource::Ephemeral {} => return None,
        };
        let path = self.kubelet_folder()?.join(format!("volumes/kubernetes.io~{plugin}")).join(&volume.name);
        path.is_dir().then_some(path)
    }

    /// The termination message of the last instance that the kubelet made. It names those files at random.
    pub(super) fn kubelet_message(&self, container: &str) -> Option<PathBuf> {
        let folder = self.kubelet_folder()?.join("containers").join(container);
        let files = names_in(&folder).into_iter().map(|name| folder.join(name));
        files.max_by_key(|file| file.metadata().and_then(|found| found.modified()).ok())
    }

    pub(super) fn release_kubelets(&self, driver: CgroupDriver, is_inherited: bool) -> Result<()> {
        if let Some(folder) = self.kubelet_folder() {
            // Only its driver can take down such a volume as CSI's, and whichever agent asks it needs the folder.
            let volumes = folder.join("volumes");
            let is_plain =
                |name: &str| name.strip_prefix("kubernetes.io~").is_some_and(|it| PLAIN_PLUGINS.contains(&it));
            let (plain, other): (Vec<_>, Vec<_>) = names_in(&volumes).into_iter().partition(|name| is_plain(name));
            match other.iter().all(|name| names_in(&volumes.join(name)).is_empty()) {
                true => remove_tree(&folder)?,
                false => plain.iter().try_for_each(|name| remove_tree(&volumes.join(name)))?,
            }
        }
        let Some(uid) = self.kubelet_uid.as_ref().filter(|_| is_inherited) else { return Ok(()) };
        // A static pod's has another UID, and the class of a pod whose spec is lost is not known.
        [QosClass::Guaranteed, QosClass::Burstable, QosClass::BestEffort]
            .into_iter()
            .try_for_each(|qos| PodCgroup::new(driver, &self.host.config.cgroup_root, qos, uid).remove())
    }

    /// A kubelet that starts on this root dir takes podward's folders for those of deleted pods. It would delete the
    /// records and leave the mounts, but spares a folder whose `volumes` it cannot list.
    pub(super) fn keep_kubelet_out(&self) -> Result<()> {
        let sign = self.dir.join("volumes");
        if self.host.succeeds_kubelet() && !sign.exists() {
            fs::write(sign, KEEP_OUT)?;
        }
        Ok(())
    }
}
