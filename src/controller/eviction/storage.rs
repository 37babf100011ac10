//! What a pod has on disk, held against its own limits on `ephemeral-storage` and `emptyDir`.

use std::collections::BTreeMap;

use super::policy::{Signal, show_bytes};
use crate::spec::{EmptyDir, PodSpec, Resource, VolumeSource};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stored {
    pub bytes: u64,
    pub inodes: u64,
}

#[derive(Debug, Clone, Default)]
pub struct StorageUse {
    /// The emptyDirs and the other ephemeral volumes on disk, by name.
    pub volumes: BTreeMap<String, Stored>,
    /// These two are by container.
    pub logs: BTreeMap<String, Stored>,
    pub layers: BTreeMap<String, Stored>,
    /// The writable layers are on another file system than the root dir.
    pub has_image_disk: bool,
}

fn sum<'a>(parts: impl IntoIterator<Item = &'a Stored>, amount: fn(&Stored) -> u64) -> u64 {
    parts.into_iter().map(amount).fold(0, u64::saturating_add)
}

fn size_limits(spec: &PodSpec) -> impl Iterator<Item = (&String, u64)> {
    spec.volumes.iter().filter_map(|volume| match &volume.source {
        // The kernel holds one in memory to its size.
        VolumeSource::EmptyDir(EmptyDir { medium: None, size_limit }) => {
            Some((&volume.name, size_limit.as_ref()?.value()))
        }
        _ => None,
    })
}

pub fn has_limits(spec: &PodSpec) -> bool {
    size_limits(spec).next().is_some() || spec.sum_of_limits(Resource::EphemeralStorage).is_some()
}

impl StorageUse {
    /// What its eviction would give back of that signal.
    pub fn amount(&self, signal: Signal) -> u64 {
        let is_of_images = matches!(signal, Signal::ImageDisk | Signal::ImageInodes);
        let own = self.volumes.values().chain(self.logs.values()).filter(|_| !(self.has_image_disk && is_of_images));
        let layers = self.layers.values().filter(|_| !self.has_image_disk || is_of_images);
        match signal {
            Signal::NodeInodes | Signal::ImageInodes => sum(own.chain(layers), |it| it.inodes),
            _ => sum(own.chain(layers), |it| it.bytes),
        }
    }

    /// The first limit that it is over.
    pub fn excess(&self, spec: &PodSpec) -> Option<String> {
        let over = |what: String, used: u64, limit: u64, name: &str| {
            (used > limit)
                .then(|| format!("{what} used {}, over its {name} of {}.", show_bytes(used), show_bytes(limit)))
        };
        let of_volume = |(name, limit): (&String, u64)| {
            over(format!("The emptyDir {name}"), self.volumes.get(name)?.bytes, limit, "sizeLimit")
        };
        let of_pod = || {
            let used =
                sum([&self.volumes, &self.logs, &self.layers].into_iter().flat_map(|it| it.values()), |it| it.bytes);
            let what = "With its logs, writable layers and emptyDirs, the pod".into();
            over(what, used, spec.sum_of_limits(Resource::EphemeralStorage)?, "ephemeral-storage limit")
        };
        let of_containers = || {
            spec.containers.iter().find_map(|container| {
                // As with the kubelet, a layer on a disk of its own counts only for the pod.
                let layer = self.layers.get(&container.name).filter(|_| !self.has_image_disk);
                let used = sum(self.logs.get(&container.name).into_iter().chain(layer), |it| it.bytes);
                let limit = container.resources.limits.amount(Resource::EphemeralStorage)?;
                over(format!("Container {}", container.name), used, limit, "ephemeral-storage limit")
            })
        };
        size_limits(spec).find_map(of_volume).or_else(of_pod).or_else(of_containers)
    }
}
