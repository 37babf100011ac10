//! `/metrics/cadvisor`: cAdvisor's series for the root, the cgroups above pods, and each pod, sandbox and container.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::response::Response;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{Look, Monitor, in_pieces};
use crate::blocking::blocking;
use crate::clock;
use crate::host::{
    CgroupLimits, CgroupReader, CgroupUse, Devices, Filesystem, Folders, Traffic, VolumeUse, disks_beneath,
};
use crate::metrics::Kind::{self, Counter, Gauge, Untyped};
use crate::metrics::{Page, labels};
use crate::pod::{ContainerPhase, Id, Now, Wall};
use crate::server::clients::Place;
use crate::spec::ImageRef;
use crate::worker::io::PodHandle;

/// Scrapes that come together share a reading.
const MAX_AGE: Duration = Duration::from_secs(1);
/// For all questions about sandboxes' images. The figures do not need containerd.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Memory {
    /// Locked while the next is taken. It lives only as long as a client is being sent it.
    reading: Arc<Mutex<Weak<Reading>>>,
    /// Only containerd knows them, and is asked once.
    sandbox_images: Mutex<BTreeMap<Id, String>>,
}

struct Reading {
    at: Now,
    cgroups: Vec<Cgroup>,
    devices: Devices,
}

#[derive(Default)]
struct Cgroup {
    path: String,
    labels: String,
    limits: Option<CgroupLimits>,
    started: Option<Wall>,
    is_sandbox: bool,
    used: CgroupUse,
    traffic: Vec<Traffic>,
}

enum Source {
    Figure(fn(&Cgroup) -> Option<f64>),
    AllCpus,
    Seen,
    /// A column of a disk's counts.
    Disk(usize),
    /// A column of [`Traffic`]'s counts.
    Network(usize),
    /// Only the root has these.
    Space(fn(&Filesystem) -> u64),
}
use Source::*;

#[rustfmt::skip]
static FAMILIES: [(&str, Kind, &str, Source); 33] = [
    ("container_cpu_usage_seconds_total", Counter, "Processor time", AllCpus),
    ("container_cpu_user_seconds_total", Counter, "Processor time in programs", Figure(|it| it.used.user_seconds)),
    ("container_cpu_system_seconds_total", Counter, "Processor time in the kernel", Figure(|it| it.used.system_seconds)),
    ("container_cpu_cfs_periods_total", Counter, "Periods in which it ran", Figure(|it| it.used.periods)),
    ("container_cpu_cfs_throttled_periods_total", Counter, "Periods in which it used up its quota", Figure(|it| it.used.throttled_periods)),
    ("container_cpu_cfs_throttled_seconds_total", Counter, "Time spent waiting for quota", Figure(|it| it.used.throttled_seconds)),
    ("container_memory_usage_bytes", Gauge, "All memory", Figure(|it| it.used.memory)),
    ("container_memory_working_set_bytes", Gauge, "Memory less inactive files", Figure(|it| it.used.working_set)),
    ("container_memory_rss", Gauge, "Anonymous memory", Figure(|it| it.used.resident)),
    ("container_memory_cache", Gauge, "Page cache", Figure(|it| it.used.cache)),
    ("container_memory_swap", Gauge, "Swap", Figure(|it| it.used.swap)),
    ("container_network_receive_bytes_total", Counter, "Bytes received", Network(0)),
    ("container_network_receive_packets_total", Counter, "Packets received", Network(1)),
    ("container_network_receive_errors_total", Counter, "Errors in receiving", Network(2)),
    ("container_network_receive_packets_dropped_total", Counter, "Packets dropped in receiving", Network(3)),
    ("container_network_transmit_bytes_total", Counter, "Bytes sent", Network(4)),
    ("container_network_transmit_packets_total", Counter, "Packets sent", Network(5)),
    ("container_network_transmit_errors_total", Counter, "Errors in sending", Network(6)),
    ("container_network_transmit_packets_dropped_total", Counter, "Packets dropped in sending", Network(7)),
    ("container_fs_reads_bytes_total", Counter, "Bytes read from a device", Disk(0)),
    ("container_fs_writes_bytes_total", Counter, "Bytes written to a device", Disk(1)),
    ("container_fs_reads_total", Counter, "Reads from a device", Disk(2)),
    ("container_fs_writes_total", Counter, "Writes to a device", Disk(3)),
    ("container_fs_limit_bytes", Gauge, "Size of a file system", Space(|it| it.all)),
    ("container_fs_usage_bytes", Gauge, "What is used of a file system", Space(|it| it.used)),
    ("container_fs_inodes_total", Untyped, "Inodes of a file system", Space(|it| it.inodes)),
    ("container_fs_inodes_free", Gauge, "Free inodes of a file system", Space(|it| it.inodes_free)),
    ("container_spec_cpu_period", Gauge, "Microseconds in a period", Figure(|it| it.limits.map(|_| CgroupLimits::PERIOD as f64))),
    ("container_spec_cpu_quota", Gauge, "Microseconds of CPU in each period", Figure(|it| Some(it.limits?.quota? as f64))),
    ("container_spec_cpu_shares", Gauge, "CPU weight, at 1024 to a core", Figure(|it| Some(it.limits?.shares as f64))),
    ("container_spec_memory_limit_bytes", Gauge, "Memory limit, or 0", Figure(|it| Some(it.limits?.memory.unwrap_or(0) as f64))),
    ("container_start_time_seconds", Gauge, "When it started", Figure(|it| Some((it.started?.0 / 1000) as f64))),
    ("container_last_seen", Gauge, "When its cgroup was read", Seen),
];

impl Cgroup {
    /// As with cAdvisor, every series has every label.
    fn new(path: String, [namespace, pod, container]: [&str; 3], id: &str, image: &str) -> Self {
        let labels = labels(&[
            ("container", container),
            ("id", &path),
            ("image", image),
            ("name", id),
            ("namespace", namespace),
            ("pod", pod),
        ]);
        Self { path, labels, ..Self::default() }
    }

    fn above_pods(path: &str) -> Self {
        Self::new(path.to_owned(), [""; 3], "", "")
    }
}

impl Monitor {
    pub async fn cadvisor(self: Rc<Self>, place: Place) -> Response {
        let (disks, reading) = tokio::join!(self.read_disks(), self.read_cgroups(&place));
        let (cores, memory) = (self.agent.host.millicores / 1000, self.agent.host.memory);
        in_pieces(place, FAMILIES.len() + 1, move |number, page| match FAMILIES.get(number) {
            Some((name, kind, help, source)) => {
                let disks = disks.as_ref().map_or(&[][..], |disks| &disks.volumes);
                reading.write(page.family(name, *kind, help), source, disks);
            }
            None => {
                page.family("machine_cpu_cores", Gauge, "Logical processors").sample(&[], cores as f64);
                page.family("machine_memory_bytes", Gauge, "The machine's memory").sample(&[], memory as f64);
            }
        })
    }

    async fn read_disks(&self) -> Option<Arc<Folders>> {
        let host = &self.agent.host;
        let folders = [PathBuf::from("/"), host.layout.root().to_owned(), host.config.logs.dir.clone()];
        let look: Look = Box::new(move || Folders { volumes: disks_beneath(&folders), logs: Vec::new() });
        self.disks.take(vec![(String::new(), look)]).await.pop()?
    }

    async fn read_cgroups(&self, place: &Place) -> Arc<Reading> {
        let mut last = self.cgroups.reading.clone().lock_owned().await;
        if let Some(reading) = last.upgrade().filter(|it| clock::now().boot.since(it.at.boot) < MAX_AGE) {
            return reading;
        }
        let (pods, mut images) = (self.agent.pods(), self.cgroups.sandbox_images.lock().await);
        let sandboxes: BTreeSet<Id> = pods.iter().filter_map(|pod| pod.machine().live_sandbox().cloned()).collect();
        images.retain(|id, _| sandboxes.contains(id));
        let ask = async {
            for id in sandboxes {
                if !images.contains_key(&id)
                    && self.agent.is_runtime_up()
                    && let Ok(image) = self.agent.runtime().image_of(&id).await
                {
                    images.insert(id, image);
                }
            }
        };
        let _ = timeout(RUNTIME_TIMEOUT, ask).await;
        let cgroups = place.paced(|| self.list_cgroups(&pods, &images)).await;
        // The lock goes with the work, so a client that leaves does not let a second reading begin.
        blocking(move || {
            let reading = Arc::new(Reading::take(cgroups));
            *last = Arc::downgrade(&reading);
            reading
        })
        .await
    }

    /// The root comes first.
    fn list_cgroups(&self, pods: &[Rc<PodHandle>], sandbox_images: &BTreeMap<Id, String>) -> Vec<Cgroup> {
        let (mut all, mut above, now) = (vec![Cgroup::above_pods("/")], BTreeSet::new(), clock::now().boot);
        for pod in pods {
            let (machine, key, cgroup) = (pod.machine(), pod.listed_key(), pod.host.cgroup(self.agent.cgroup_driver()));
            let Some(sandbox) = machine.live_sandbox() else { continue };
            let (spec, status, parent) = (&machine.pod().spec, machine.status(None, now), cgroup.parent());
            above.extend(Path::new(&parent).ancestors().skip(1).filter_map(Path::to_str).map(str::to_owned));
            let names = [&*key.namespace, &key.name, ""];
            let (limits, started) = (Some(CgroupLimits::of_pod(spec)), Some(status.start_time));
            all.push(Cgroup { limits, started, ..Cgroup::new(parent, names, "", "") });
            let image = sandbox_images.get(sandbox).map_or("", String::as_str);
            all.push(Cgroup { is_sandbox: true, ..Cgroup::new(cgroup.child(&sandbox.0), names, &sandbox.0, image) });
            for (index, id, _) in machine.running() {
                let container = spec.container(index);
                let Some(status) = status.container(&container.name) else { continue };
                let ContainerPhase::Running { started_at } = status.state else { continue };
                let image = status.image.parse().map(|image: ImageRef| image.qualified()).unwrap_or_default();
                let own = Cgroup::new(cgroup.child(&id.0), [&key.namespace, &key.name, &container.name], &id.0, &image);
                all.push(Cgroup {
                    limits: Some(CgroupLimits::of_container(spec, container)),
                    started: Some(started_at),
                    ..own
                });
            }
        }
        all.extend(above.iter().filter(|path| *path != "/").map(|path| Cgroup::above_pods(path)));
        all
    }
}

impl Reading {
    fn take(mut cgroups: Vec<Cgroup>) -> Self {
        let mut reader = CgroupReader::of_machine();
        cgroups.retain_mut(|cgroup| {
            cgroup.used = reader.usage(&cgroup.path, cgroup.limits.is_some_and(|limits| limits.quota.is_some()));
            let process = match cgroup.path.as_str() {
                "/" => Some(std::process::id()),
                path if cgroup.is_sandbox => reader.process_in(path),
                _ => None,
            };
            cgroup.traffic = process.map(Traffic::seen_by).unwrap_or_default();
            cgroup.path == "/" || cgroup.used.cpu_seconds.is_some() || cgroup.used.memory.is_some()
        });
        Self { at: clock::now(), cgroups, devices: Devices::of_machine() }
    }

    fn write(&self, page: &mut Page, source: &Source, disks: &[VolumeUse]) {
        for cgroup in &self.cgroups {
            let mut sample = |more: &[(&str, &str)], value| page.sample(&[&cgroup.labels, &labels(more)], value);
            match *source {
                Figure(figure) => figure(cgroup).into_iter().for_each(|value| sample(&[], value)),
                AllCpus => cgroup.used.cpu_seconds.into_iter().for_each(|value| sample(&[("cpu", "total")], value)),
                Seen => sample(&[], (self.at.wall.0 / 1000) as f64),
                Disk(column) => {
                    for disk in &cgroup.used.disks {
                        sample(&[("device", self.devices.name(&disk.device))], disk.counts[column] as f64);
                    }
                }
                Network(column) => {
                    for traffic in &cgroup.traffic {
                        sample(&[("interface", &traffic.interface)], traffic.counts[column] as f64);
                    }
                }
                Space(figure) => {
                    return disks.iter().for_each(|disk| sample(&[("device", &disk.name)], figure(&disk.space) as f64));
                }
            }
        }
    }
}
