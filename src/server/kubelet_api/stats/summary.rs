//! `/stats/summary`: the fields of the kubelet's `stats/v1alpha1.Summary` that podward fills.

use serde::Serialize;

use super::{PodSample, Sample};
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
    fs: FsStats,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodStats<'a> {
    pod_ref: PodReference<'a>,
    start_time: Wall,
    containers: Vec<ContainerStats<'a>>,
    cpu: CpuStats,
    memory: MemoryStats,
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
}

impl Sample {
    pub fn summary(&self) -> Summary<'_> {
        let node = NodeStats {
            node_name: &self.node_name,
            start_time: self.booted,
            cpu: cpu(&self.node),
            memory: MemoryStats { available_bytes: Some(self.memory.free), ..memory(&self.node) },
            fs: FsStats {
                capacity_bytes: Some(self.disk.all),
                available_bytes: Some(self.disk.free),
                ..fs(&self.node, self.disk.used())
            },
        };
        Summary { node, pods: self.pods.iter().map(pod).collect() }
    }
}

fn pod(pod: &PodSample) -> PodStats<'_> {
    let containers = pod.containers.iter().map(|(name, start_time, usage)| ContainerStats {
        name,
        start_time: *start_time,
        cpu: cpu(usage),
        memory: memory(usage),
        rootfs: usage.writable_layer.map(|bytes| fs(usage, bytes)),
    });
    let total = pod.total();
    PodStats {
        pod_ref: PodReference { name: &pod.key.name, namespace: &pod.key.namespace, uid: &pod.uid },
        start_time: pod.started,
        containers: containers.collect(),
        cpu: cpu(&total),
        memory: memory(&total),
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

fn fs(usage: &Usage, used_bytes: u64) -> FsStats {
    FsStats { time: usage.at.whole_seconds(), capacity_bytes: None, available_bytes: None, used_bytes }
}
