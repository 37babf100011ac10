//! What the node and its containers use, which `kubectl top` and autoscaling live on.

mod disks;
mod resource;
mod summary;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::agent::Agent;
use crate::blocking::blocking;
use crate::clock;
use crate::cluster::Refusal;
use crate::host::{Filesystem, Folders, PodHost, Space, Traffic, cpu_nanoseconds};
use crate::pod::{ContainerPhase, Id, Wall};
use crate::runtime::Usage;
use crate::server::monitoring::Looks;
use crate::spec::PodKey;
use crate::worker::io::PodHandle;

pub struct Sampler {
    agent: Rc<Agent>,
    /// The last reading of the node and of each container, from which a rate follows.
    last: RefCell<BTreeMap<Option<Id>, Usage>>,
    disks: Looks,
}

pub struct Sample {
    node_name: String,
    booted: Wall,
    node: Usage,
    memory: Space,
    /// These four, and a pod's last two, are read only for a whole summary.
    disk: Option<Filesystem>,
    image_disk: Option<Filesystem>,
    process_ids: Option<Space>,
    traffic: Vec<Traffic>,
    pods: Vec<PodSample>,
}

struct PodSample {
    key: PodKey,
    host: Arc<PodHost>,
    sandbox: Option<Id>,
    started: Wall,
    /// Each with its name and its start.
    containers: Vec<(String, Wall, Usage)>,
    traffic: Vec<Traffic>,
    disks: Option<Arc<Folders>>,
}

impl Sampler {
    pub fn new(agent: Rc<Agent>) -> Self {
        Self { agent, last: RefCell::default(), disks: Looks::default() }
    }

    pub async fn take(&self) -> Result<Sample, Refusal> {
        let agent = &self.agent;
        let containers = agent.runtime().usage().await.map_err(Refusal::of_runtime)?;
        let (memory, cpu_nanoseconds, now) =
            blocking(|| (Space::of_memory().unwrap_or_default(), cpu_nanoseconds().unwrap_or(0), clock::now())).await;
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
            PodSample {
                key: pod.key.clone(),
                host: pod.host.clone(),
                sandbox: machine.live_sandbox().cloned(),
                started: status.start_time,
                containers: containers.collect(),
                traffic: Vec::new(),
                disks: None,
            }
        };
        let sample = Sample {
            node_name: agent.host.name.clone(),
            booted: Wall(now.wall.0 - now.boot.0).whole_seconds(),
            node: all[&None],
            memory,
            disk: None,
            image_disk: None,
            process_ids: None,
            traffic: Vec::new(),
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
            ..Usage::default()
        }
    }
}
