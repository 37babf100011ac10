//! `/stats/summary`: the fields of the kubelet's `stats/v1alpha1.Summary` that podward fills.

use serde::Serialize;

use super::{PodSample, Sample};
use crate::host::{Filesystem, Traffic};
use crate::pod::Wall;
use crate::runtime::Usage;

#[derive(Serialize)]
pub struct Summary<'a> {
    node: NodeStats<'a>,
    pods: Vec<PodStats<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeStats<'a> {
    node_name: &'a str,
    start_time: Wall,
    cpu: CpuStats,
    memory: MemoryStats,
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<NetworkStats<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fs: Option<FsStats>,
    #[serde(skip_serializing_if = "Option::is_none")]
    runtime: Option<RuntimeStats>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rlimit: Option<ProcessIdStats>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodStats<'a> {
    pod_ref: PodReference<'a>,
    start_time: Wall,
    containers: Vec<ContainerStats<'a>>,
    cpu: CpuStats,
    memory: MemoryStats,
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<NetworkStats<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    volume: Vec<VolumeStats<'a>>,
    #[serde(rename = "ephemeral-storage", skip_serializing_if = "Option::is_none")]
    ephemeral_storage: Option<FsStats>,
}

#[derive(Serialize)]
struct PodReference<'a> {
    name: &'a str,
    namespace: &'a str,
    uid: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ContainerStats<'a> {
    name: &'a str,
    start_time: Wall,
    cpu: CpuStats,
    memory: MemoryStats,
    #[serde(skip_serializing_if = "Option::is_none")]
    rootfs: Option<FsStats>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logs: Option<FsStats>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CpuStats {
    time: Wall,
    usage_core_nano_seconds: u64,
    usage_nano_cores: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MemoryStats {
    time: Wall,
    #[serde(skip_serializing_if = "Option::is_none")]
    available_bytes: Option<u64>,
    working_set_bytes: u64,
    usage_bytes: Option<u64>,
    rss_bytes: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FsStats {
    time: Wall,
    #[serde(skip_serializing_if = "Option::is_none")]
    capacity_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    available_bytes: Option<u64>,
    used_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    inodes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inodes_free: Option<u64>,
    inodes_used: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct VolumeStats<'a> {
    #[serde(flatten)]
    space: FsStats,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pvc_ref: Option<ClaimReference<'a>>,
}

#[derive(Serialize)]
struct ClaimReference<'a> {
    name: &'a str,
    namespace: &'a str,
}

#[derive(Serialize)]
struct NetworkStats<'a> {
    time: Wall,
    /// To the kubelet, that is `eth0` or none.
    #[serde(flatten)]
    default: Option<InterfaceStats<'a>>,
    interfaces: Vec<InterfaceStats<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct InterfaceStats<'a> {
    name: &'a str,
    rx_bytes: u64,
    rx_errors: u64,
    tx_bytes: u64,
    tx_errors: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RuntimeStats {
    image_fs: FsStats,
}

#[derive(Serialize)]
struct ProcessIdStats {
    time: Wall,
    maxpid: u64,
    curproc: u64,
}

impl Sample {
    pub fn summary(&self) -> Summary<'_> {
        let time = self.node.at.whole_seconds();
        let node = NodeStats {
            node_name: &self.node_name,
            start_time: self.booted,
            cpu: cpu(&self.node),
            memory: MemoryStats { available_bytes: Some(self.memory.free), ..memory(&self.node) },
            network: network(time, &self.traffic),
            fs: self.disk.map(|disk| fs(time, disk)),
            runtime: self.image_disk.map(|disk| RuntimeStats { image_fs: fs(time, disk) }),
            rlimit: self.process_ids.map(|ids| ProcessIdStats { time, maxpid: ids.all, curproc: ids.used() }),
        };
        Summary { node, pods: self.pods.iter().map(|pod| self.pod(time, pod)).collect() }
    }

    fn pod<'a>(&self, time: Wall, pod: &'a PodSample) -> PodStats<'a> {
        let (volumes, logs) = pod.disks.as_ref().map_or((&[][..], &[][..]), |disks| (&disks.volumes, &disks.logs));
        let layer = |usage: &Usage| Some((usage.writable_layer?, usage.writable_inodes.unwrap_or(0)));
        let containers = pod.containers.iter().map(|(name, start_time, usage)| ContainerStats {
            name,
            start_time: *start_time,
            cpu: cpu(usage),
            memory: memory(usage),
            rootfs: layer(usage).map(|used| part_of(time, self.image_disk, used)),
            logs: logs.iter().find(|log| log.name == *name).map(|log| fs(time, log.space)),
        });
        let folders =
            volumes.iter().chain(logs).filter(|it| it.is_ephemeral).map(|it| (it.space.used, it.space.inodes_used));
        let ephemeral = (pod.containers.iter().filter_map(|(_, _, usage)| layer(usage)).chain(folders))
            .fold((0_u64, 0), |sum, part| (sum.0.saturating_add(part.0), sum.1 + part.1));
        let volumes = volumes.iter().map(|volume| VolumeStats {
            space: fs(time, volume.space),
            name: &volume.name,
            pvc_ref: volume.claim.as_deref().map(|name| ClaimReference { name, namespace: &pod.key.namespace }),
        });
        let total = pod.total();
        PodStats {
            pod_ref: PodReference { name: &pod.key.name, namespace: &pod.key.namespace, uid: &pod.host.uid },
            start_time: pod.started,
            containers: containers.collect(),
            cpu: cpu(&total),
            memory: memory(&total),
            network: network(time, &pod.traffic),
            volume: volumes.collect(),
            ephemeral_storage: pod.disks.as_ref().map(|_| part_of(time, self.disk, ephemeral)),
        }
    }
}

fn cpu(usage: &Usage) -> CpuStats {
    CpuStats {
        time: usage.at.whole_seconds(),
        usage_core_nano_seconds: usage.cpu_nanoseconds,
        usage_nano_cores: usage.nano_cores,
    }
}

fn memory(usage: &Usage) -> MemoryStats {
    MemoryStats {
        time: usage.at.whole_seconds(),
        available_bytes: None,
        working_set_bytes: usage.working_set,
        usage_bytes: usage.memory,
        rss_bytes: usage.resident,
    }
}

fn network(time: Wall, all: &[Traffic]) -> Option<NetworkStats<'_>> {
    fn stats(traffic: &Traffic) -> InterfaceStats<'_> {
        let [rx_bytes, _, rx_errors, _, tx_bytes, _, tx_errors, _] = traffic.counts;
        InterfaceStats { name: &traffic.interface, rx_bytes, rx_errors, tx_bytes, tx_errors }
    }
    let default = all.iter().find(|traffic| traffic.interface == "eth0").map(stats);
    (!all.is_empty()).then(|| NetworkStats { time, default, interfaces: all.iter().map(stats).collect() })
}

fn fs(time: Wall, disk: Filesystem) -> FsStats {
    part_of(time, Some(disk), (disk.used, disk.inodes_used))
}

fn part_of(time: Wall, disk: Option<Filesystem>, (used_bytes, inodes_used): (u64, u64)) -> FsStats {
    FsStats {
        time,
        capacity_bytes: disk.map(|disk| disk.all),
        available_bytes: disk.map(|disk| disk.available),
        used_bytes,
        inodes: disk.map(|disk| disk.inodes),
        inodes_free: disk.map(|disk| disk.inodes_free),
        inodes_used,
    }
}
