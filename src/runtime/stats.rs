//! What containers use. It is read on request, and never in the background.

use std::collections::BTreeMap;
use std::path::PathBuf;

use containerd_client::services::v1::GetContainerRequest;
use containerd_client::services::v1::containers_client::ContainersClient;
use containerd_client::services::v1::snapshots::UsageRequest;

use super::client::native;
use super::{Runtime, cri};
use crate::pod::{Failure, Id, Wall};

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub at: Wall,
    pub cpu_nanoseconds: u64,
    pub nano_cores: Option<u64>,
    pub working_set: u64,
    pub memory: Option<u64>,
    pub resident: Option<u64>,
    pub writable_layer: Option<u64>,
    pub writable_inodes: Option<u64>,
}

impl Usage {
    pub fn nano_cores_since(&self, before: &Self) -> Option<u64> {
        let used = u128::from(self.cpu_nanoseconds.checked_sub(before.cpu_nanoseconds)?);
        (used * 1000).checked_div(self.at.since(before.at).as_millis())?.try_into().ok()
    }
}

impl Runtime {
    /// Of each container that runs.
    pub async fn usage(&self) -> Result<BTreeMap<Id, Usage>, Failure> {
        let request = cri::ListContainerStatsRequest {};
        let listed = self.call("ListContainerStats", self.cri().list_container_stats(request)).await?.stats;
        let value = |number: Option<cri::UInt64Value>| number.map(|number| number.value);
        let read = |stats: cri::ContainerStats| {
            let (cpu, memory) = (stats.cpu?, stats.memory?);
            let usage = Usage {
                at: Wall(cpu.timestamp / 1_000_000),
                cpu_nanoseconds: value(cpu.usage_core_nano_seconds)?,
                nano_cores: value(cpu.usage_nano_cores),
                working_set: value(memory.working_set_bytes)?,
                memory: value(memory.usage_bytes),
                resident: value(memory.rss_bytes),
                writable_inodes: stats.writable_layer.as_ref().and_then(|layer| value(layer.inodes_used)),
                writable_layer: stats.writable_layer.and_then(|layer| value(layer.used_bytes)),
            };
            Some((stats.attributes?.id.as_str().into(), usage))
        };
        Ok(listed.into_iter().filter_map(read).collect())
    }

    /// A folder on the images' file system, and the bytes and inodes that containerd's snapshots take there.
    pub async fn image_usage(&self) -> Result<Option<(PathBuf, u64, u64)>, Failure> {
        let reply = self.call("ImageFsInfo", self.cri_images().image_fs_info(cri::ImageFsInfoRequest {})).await?;
        let read =
            |it: cri::FilesystemUsage| Some((it.fs_id?.mountpoint.into(), it.used_bytes?.value, it.inodes_used?.value));
        Ok(reply.image_filesystems.into_iter().find_map(read))
    }

    /// The bytes and inodes of a container's writable layer, counted now.
    pub async fn writable_layer(&self, id: &Id) -> Result<(u64, u64), Failure> {
        let request = native(GetContainerRequest { id: id.to_string() });
        let reply = self.call("GetContainer", ContainersClient::new(self.channel.clone()).get(request)).await?;
        let container = reply.container.unwrap_or_default();
        let request = native(UsageRequest { snapshotter: container.snapshotter, key: container.snapshot_key });
        let usage = self.call("SnapshotUsage", self.snapshots().usage(request)).await?;
        Ok((usage.size.try_into().unwrap_or(0), usage.inodes.try_into().unwrap_or(0)))
    }

    /// The name of the image that a container or a sandbox was made from.
    pub async fn image_of(&self, id: &Id) -> Result<String, Failure> {
        let request = native(GetContainerRequest { id: id.to_string() });
        let reply = self.call("GetContainer", ContainersClient::new(self.channel.clone()).get(request)).await?;
        Ok(reply.container.map(|container| container.image).unwrap_or_default())
    }
}
