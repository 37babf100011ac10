//! The figures of a summary that containerd does not have: file systems, volumes and traffic.

use futures_util::future::join_all;

use super::{Sample, Sampler};
use crate::blocking::blocking;
use crate::host::{CgroupReader, Filesystem, Folders, Space, Traffic, disks_beneath};
use crate::server::monitoring::Look;

impl Sampler {
    pub async fn add_disks_and_traffic(&self, sample: &mut Sample) {
        let driver = self.agent.cgroup_driver();
        let sandboxes: Vec<_> =
            sample.pods.iter().map(|pod| Some(pod.host.cgroup(driver).child(&pod.sandbox.as_ref()?.0))).collect();
        let traffic;
        (sample.traffic, sample.process_ids, traffic) = blocking(move || {
            let mut reader = CgroupReader::of_machine();
            let of_pod = |sandbox: Option<String>| reader.process_in(&sandbox?).map(Traffic::seen_by);
            let pods: Vec<_> = sandboxes.into_iter().map(of_pod).collect();
            (Traffic::seen_by(std::process::id()), Space::of_process_ids(), pods)
        })
        .await;

        let images = self.agent.runtime().image_usage().await.ok().flatten();
        let folders = [Some(self.agent.host.layout.root().to_owned()), images.as_ref().map(|it| it.0.clone())];
        let mut looks = Vec::new();
        for (key, folder) in ["root", "images"].into_iter().zip(folders) {
            let look: Look = Box::new(move || Folders { volumes: disks_beneath(folder.as_slice()), logs: Vec::new() });
            looks.push((key.to_owned(), look));
        }
        let of_drivers = join_all(sample.pods.iter().map(|pod| self.agent.csi_use(&pod.host))).await;
        for (host, of_drivers) in sample.pods.iter().map(|pod| pod.host.clone()).zip(of_drivers) {
            let key = host.uid.clone();
            let look: Look = Box::new(move || {
                let mut found = host.folder_use();
                found.volumes.extend(host.claim_use().into_iter().chain(of_drivers));
                found
            });
            looks.push((key, look));
        }
        let mut found = self.disks.take(looks).await.into_iter();
        let mut next_disk = || Some(found.next()??.volumes.first()?.space);
        sample.disk = next_disk();
        sample.image_disk =
            next_disk().zip(images).map(|(disk, (_, used, inodes_used))| Filesystem { used, inodes_used, ..disk });
        for ((pod, disks), traffic) in sample.pods.iter_mut().zip(found).zip(traffic) {
            (pod.disks, pod.traffic) = (disks, traffic.unwrap_or_default());
        }
    }
}
