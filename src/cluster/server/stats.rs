//! `/metrics/resource` and `/stats/summary`, which `kubectl top` and autoscaling live on.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};

use super::Refusal;
use crate::agent::{Node, PodKey};
use crate::clock;
use crate::host::{Space, cpu_nanoseconds};
use crate::pod::{ContainerPhase, Id, Wall};
use crate::runtime::Usage;

/// Remembers the last reading of the node and of each container, from which a rate follows.
#[derive(Default)]
pub struct Sampler(RefCell<BTreeMap<Option<Id>, Usage>>);

pub struct Sample {
    node_name: String,
    booted: Wall,
    node: Usage,
    memory: Space,
    disk: Space,
    pods: Vec<PodSample>,
}

struct PodSample {
    key: PodKey,
    uid: String,
    started: Wall,
    /// Each with its name and its start.
    containers: Vec<(String, Wall, Usage)>,
}

impl Sampler {
    pub async fn take(&self, node: &Node) -> Result<Sample, Refusal> {
        let containers = node.runtime().usage().await.map_err(Refusal::of_runtime)?;
        let (now, memory) = (clock::now(), Space::of_memory().unwrap_or_default());
        let cpu_nanoseconds = cpu_nanoseconds().unwrap_or(0);
        let machine = Usage { at: now.wall, cpu_nanoseconds, working_set: memory.used(), ..Usage::default() };
        let mut all: BTreeMap<_, _> = containers.into_iter().map(|(id, usage)| (Some(id), usage)).collect();
        all.insert(None, machine);
        for (id, usage) in &mut all {
            usage.nano_cores = usage.nano_cores.or_else(|| rate(self.0.borrow().get(id)?, usage));
        }
        let sample_of = |pod: &crate::agent::PodHandle| {
            let machine = pod.machine();
            let status = machine.status(None, now.boot);
            let containers = machine.running().filter_map(|(index, id, _)| {
                let status = status.container(&machine.pod().spec.container(index).name)?;
                let ContainerPhase::Running { started_at } = status.state else { return None };
                Some((status.name.clone(), started_at, *all.get(&Some(id.clone()))?))
            });
            let (key, uid) = (pod.key.clone(), pod.host.uid.clone());
            PodSample { key, uid, started: status.start_time, containers: containers.collect() }
        };
        let sample = Sample {
            node_name: node.host.name.clone(),
            booted: Wall(now.wall.0 - now.boot.0).whole_seconds(),
            node: all[&None],
            memory,
            disk: Space::of_disk(node.host.layout.root()).unwrap_or_default(),
            pods: node.pods().iter().map(|pod| sample_of(pod)).filter(|pod| !pod.containers.is_empty()).collect(),
        };
        self.0.replace(all);
        Ok(sample)
    }
}

fn rate(before: &Usage, after: &Usage) -> Option<u64> {
    let used = u128::from(after.cpu_nanoseconds.checked_sub(before.cpu_nanoseconds)?);
    (used * 1000).checked_div(after.at.since(before.at).as_millis())?.try_into().ok()
}

impl PodSample {
    /// Of the containers that run now.
    fn total(&self) -> Usage {
        let all = || self.containers.iter().map(|(_, _, usage)| usage);
        Usage {
            at: all().map(|usage| usage.at).max().unwrap_or_default(),
            cpu_nanoseconds: all().map(|usage| usage.cpu_nanoseconds).sum(),
            nano_cores: all().map(|usage| usage.nano_cores).sum(),
            working_set: all().map(|usage| usage.working_set).sum(),
            memory: all().map(|usage| usage.memory).sum(),
            resident: all().map(|usage| usage.resident).sum(),
            writable_layer: None,
        }
    }
}

/// Adds the usage to an entry of the summary.
fn with_usage(mut entry: Value, usage: &Usage) -> Value {
    let time = usage.at.whole_seconds();
    entry["cpu"] =
        json!({"time": time, "usageCoreNanoSeconds": usage.cpu_nanoseconds, "usageNanoCores": usage.nano_cores});
    entry["memory"] = json!({"time": time, "workingSetBytes": usage.working_set, "usageBytes": usage.memory, "rssBytes": usage.resident});
    if let Some(bytes) = usage.writable_layer {
        entry["rootfs"] = json!({"time": time, "usedBytes": bytes});
    }
    entry
}

impl Sample {
    pub fn summary(&self) -> Value {
        let pod = |pod: &PodSample| {
            let containers = pod.containers.iter();
            let containers =
                containers.map(|(name, start, usage)| with_usage(json!({"name": name, "startTime": start}), usage));
            let reference = json!({"name": pod.key.name, "namespace": pod.key.namespace, "uid": pod.uid});
            let entry =
                json!({"podRef": reference, "startTime": pod.started, "containers": containers.collect::<Value>()});
            with_usage(entry, &pod.total())
        };
        let mut node = with_usage(json!({"nodeName": self.node_name, "startTime": self.booted}), &self.node);
        node["memory"]["availableBytes"] = json!(self.memory.free);
        node["fs"] = json!({
            "time": self.node.at.whole_seconds(),
            "capacityBytes": self.disk.all, "availableBytes": self.disk.free, "usedBytes": self.disk.used(),
        });
        json!({"node": node, "pods": self.pods.iter().map(pod).collect::<Value>()})
    }

    /// Prometheus' text format, with the time of each reading. DNS names need no escaping as label values.
    pub fn metrics(&self) -> String {
        let labels = |pod: &PodSample| format!(r#"namespace="{}",pod="{}""#, pod.key.namespace, pod.key.name);
        let pods: Vec<_> = self.pods.iter().map(|pod| (format!("{{{}}}", labels(pod)), pod.total())).collect();
        let containers = self.pods.iter().flat_map(|pod| {
            let labelled = move |name| format!(r#"{{container="{name}",{}}}"#, labels(pod));
            pod.containers.iter().map(move |(name, start, usage)| (labelled(name), *start, *usage))
        });
        let (mut text, containers) = (String::new(), containers.collect::<Vec<_>>());
        let mut family = |name: &str, kind, help, samples: &mut dyn Iterator<Item = (&String, String)>| {
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            samples.for_each(|(labels, value)| text += &format!("{name}{labels} {value}\n"));
        };
        let starts = &mut containers.iter().map(|(labels, start, _)| (labels, (start.0 / 1000).to_string()));
        family("container_start_time_seconds", "gauge", "When the container started", starts);
        let containers = containers.into_iter().map(|(labels, _, usage)| (labels, usage)).collect();
        for (scope, usages) in [("container", containers), ("pod", pods), ("node", vec![(String::new(), self.node)])] {
            let cpu = |usage: &Usage| format!("{} {}", usage.cpu_nanoseconds as f64 / 1e9, usage.at.0);
            let cpu = &mut usages.iter().map(|(labels, usage)| (labels, cpu(usage)));
            family(&format!("{scope}_cpu_usage_seconds_total"), "counter", "Processor time used", cpu);
            let memory = &mut usages.iter().map(|(labels, it)| (labels, format!("{} {}", it.working_set, it.at.0)));
            family(&format!("{scope}_memory_working_set_bytes"), "gauge", "Memory that cannot be reclaimed", memory);
        }
        text
    }
}
