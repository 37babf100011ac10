//! Measures the disks and what pods have on them, and frees what can be had without stopping a pod.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tokio::time::{Instant, sleep};

use super::Agent;
use crate::blocking::blocking;
use crate::clock;
use crate::controller::eviction::{LOOK_INTERVAL, Look, Policy, Pressure, Reading, Signal, StorageUse, Stored};
use crate::host::{Filesystem, VolumeUse};
use crate::pod::Stage;
use crate::worker::io::PodHandle;

/// Of one pod's folders. Far more than for statistics, since a pod must not escape its limit by having many files.
const MAX_ENTRIES: usize = 2_000_000;
/// Counting files takes at most one part in this many of the time.
const REST: u32 = 20;

#[derive(Clone)]
struct Disks {
    root: PathBuf,
    /// `None` until containerd has named its folder.
    images: Option<PathBuf>,
    has_image_disk: bool,
}

fn are_on_one_disk(one: &Path, other: &Path) -> bool {
    one.metadata().ok().zip(other.metadata().ok()).is_some_and(|(one, other)| one.dev() == other.dev())
}

impl Disks {
    async fn look(&self) -> Look {
        let (began, Self { root, images, .. }) = (clock::now().boot, self.clone());
        let read = |folder: Option<PathBuf>, space, inodes| {
            let disk = Filesystem::at(&folder?)?;
            let space = Reading { signal: space, free: disk.available, all: disk.all };
            Some([space, Reading { signal: inodes, free: disk.inodes_free, all: disk.inodes }])
        };
        let both = move || {
            [
                read(Some(root), Signal::NodeDisk, Signal::NodeInodes),
                read(images, Signal::ImageDisk, Signal::ImageInodes),
            ]
        };
        // A file system such as btrfs has no fixed number of inodes.
        let readings = blocking(both).await.into_iter().flatten().flatten().filter(|it| it.all > 0).collect();
        Look { pressure: Pressure::Disk, began, readings }
    }

    fn folder_of(&self, signal: Signal) -> &PathBuf {
        let is_of_images = matches!(signal, Signal::ImageDisk | Signal::ImageInodes);
        self.images.as_ref().filter(|_| is_of_images).unwrap_or(&self.root)
    }
}

impl Agent {
    pub(super) fn pods_with_uids<'a>(&self, uids: impl IntoIterator<Item = &'a str>) -> Vec<Rc<PodHandle>> {
        let uids: BTreeSet<_> = uids.into_iter().collect();
        self.pods.borrow().values().filter(|pod| uids.contains(pod.host.uid.as_str())).cloned().collect()
    }

    async fn disks(&self, known: Option<Disks>) -> Disks {
        if let Some(known) = known.filter(|known| known.images.is_some()) {
            return known;
        }
        let root = self.host.layout.root().to_owned();
        let images = if self.is_runtime_up() { self.runtime().image_folder().await.ok().flatten() } else { None };
        blocking(move || {
            let has_image_disk = images.as_ref().is_some_and(|images| !are_on_one_disk(&root, images));
            Disks { root, images, has_image_disk }
        })
        .await
    }

    pub(super) async fn watch_disks(self: Rc<Self>, policy: Policy) {
        let mut known = None;
        loop {
            let disks = self.disks(known).await;
            let mut pause = None;
            if let Some(signal) = self.report_look(&disks.look().await) {
                let began = Instant::now();
                // With nothing left to free, only time can help.
                pause = (!self.relieve(&disks, signal).await).then(|| LOOK_INTERVAL.max(REST * began.elapsed()));
            }
            if policy.of(Pressure::Disk).next().is_none() {
                return;
            }
            let was_up = self.is_runtime_up();
            tokio::select! {
                () = sleep(pause.unwrap_or_else(|| self.next_look(Pressure::Disk))) => {}
                () = self.until(|| self.is_runtime_up().then_some(())), if !was_up => {}
            }
            known = Some(disks);
        }
    }

    /// Each step costs more than the one before it, and is taken only if a fresh look still calls for it.
    /// Returns whether there is hope.
    async fn relieve(self: &Rc<Self>, disks: &Disks, signal: Signal) -> bool {
        let is_short = async || self.report_look(&disks.look().await) == Some(signal);
        let folder = disks.folder_of(signal);
        if !disks.has_image_disk || *folder != disks.root {
            self.remove_unused_images().await;
        }
        if !is_short().await {
            return true;
        }
        self.remove_logs_of_ended_pods(folder).await;
        if !is_short().await {
            return true;
        }
        let (pods, mut used) = (self.pods_with_uids(self.core().controller.evictable_pods()), BTreeMap::new());
        for pod in pods {
            used.insert(pod.host.uid.clone(), self.storage_use(&pod, disks).await.amount(signal));
        }
        !is_short().await || self.evict(signal, &used)
    }

    /// A dead container is removed as soon as it has ended, so its log is all that is left of it.
    async fn remove_logs_of_ended_pods(&self, on_disk_of: &Path) {
        for pod in self.pods().into_iter().filter(|pod| pod.machine().stage() >= Stage::Stopped) {
            let (host, folder) = (pod.host.clone(), on_disk_of.to_owned());
            if blocking(move || are_on_one_disk(&host.log_dir, &folder) && host.purge_logs().is_ok()).await {
                let (namespace, uid, cause) = (&pod.key.namespace, &pod.host.uid, "the node is under DiskPressure");
                let message = "removed the logs of a pod that has ended";
                tracing::warn!(event = "logs_removed", namespace, pod = pod.key.name, uid, cause, message);
            }
        }
    }

    /// Counted now. containerd's own statistics are up to 10 s old, which would let a quick writer pass for idle.
    async fn storage_use(&self, pod: &PodHandle, disks: &Disks) -> StorageUse {
        let host = pod.host.clone();
        let folders = blocking(move || host.folder_use_within(MAX_ENTRIES)).await;
        let by_name = |all: Vec<VolumeUse>| {
            let stored = |it: VolumeUse| (it.name, Stored { bytes: it.space.used, inodes: it.space.inodes_used });
            all.into_iter().filter(|it| it.is_ephemeral).map(stored).collect()
        };
        let (spec, mut layers) = (&pod.host.pod().spec, BTreeMap::new());
        let running: Vec<_> = pod.machine().running().map(|(index, id, _)| (index, id.clone())).collect();
        for (container, id) in running.iter().filter_map(|(index, id)| Some((spec.all_containers().nth(*index)?, id))) {
            if let Ok((bytes, inodes)) = self.runtime().writable_layer(id).await {
                layers.insert(container.name.clone(), Stored { bytes, inodes });
            }
        }
        let has_image_disk = disks.has_image_disk;
        StorageUse { volumes: by_name(folders.volumes), logs: by_name(folders.logs), layers, has_image_disk }
    }

    pub(super) async fn watch_storage_limits(self: Rc<Self>) {
        let (mut known, mut pause) = (None, LOOK_INTERVAL);
        loop {
            sleep(pause).await;
            let (pods, began) =
                (self.pods_with_uids(self.core().controller.pods_with_storage_limits()), Instant::now());
            for pod in pods.iter().take_while(|_| self.may_evict()) {
                let disks = self.disks(known).await;
                let used = self.storage_use(pod, &disks).await;
                self.update(|core, _| core.controller.storage_measured(&pod.host.uid, &used));
                known = Some(disks);
            }
            pause = (REST * began.elapsed()).clamp(LOOK_INTERVAL, 6 * LOOK_INTERVAL);
        }
    }
}
