//! What the node and its containers use, which `kubectl top` and autoscaling live on.

mod resource;
mod summary;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::agent::Agent;
use crate::blocking::blocking;
use crate::clock;
use crate::cluster::Refusal;
use crate::host::{Space, cpu_nanoseconds};
use crate::pod::{ContainerPhase, Id, Wall};
use crate::runtime::Usage;
use crate::spec::PodKey;
use crate::worker::io::PodHandle;

pub struct Sampler {
    agent: Rc<Agent>,
    /// The last reading of the node and of each container, from which a rate follows.
    last: RefCell<BTreeMap<Option<Id>, Usage>>,
}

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
    pub fn new(agent: Rc<Agent>) -> Self {
        Self { agent, last: RefCell::default() }
    }

    pub async fn take(&self) -> Result<Sample, Refusal> {
        let agent = &self.agent;
        let containers = agent.runtime().usage().await.map_err(Refusal::of_runtime)?;
        let root = agent.host.layout.root().to_owned();
        let (disk, memory, cpu_nanoseconds, now) = blocking(move || {
            let (disk, memory) = (Space::of_disk(&root).unwrap_or_default(), Space::of_memory().unwrap_or_default());
            (disk, memory, cpu_nanoseconds().unwrap_or(0), clock::now())
        })
        .await;
        let machine = Usage { at: now.wall, cpu_nanoseconds, working_set: memory.used(), ..Usage::default() };
        let mut all: BTreeMap<_, _> = containers.into_iter().map(|(id, usage)| (Some(id), usage)).collect();
        all.insert(None, machine);
        for (id, usage) in &mut all {
            usage.nano_cores = usage.nano_cores.or_else(|| usage.nano_cores_since(self.last.borrow().get(id)?));
        }
        let sample_of = |pod: &PodHandle| {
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
            node_name: agent.host.name.clone(),
            booted: Wall(now.wall.0 - now.boot.0).whole_seconds(),
            node: all[&None],
            memory,
            disk,
            pods: agent.pods().iter().map(|pod| sample_of(pod)).filter(|pod| !pod.containers.is_empty()).collect(),
        };
        self.last.replace(all);
        Ok(sample)
    }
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
