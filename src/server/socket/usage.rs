//! What pods and the machine use, on the local socket. Nothing is measured until someone asks.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::exchange::{Answers, route};
use super::protocol::{FIRST_ANSWER_TIMEOUT, Request, Scope};
use crate::agent::Agent;
use crate::blocking::blocking;
use crate::clock;
use crate::host::{DiskUse, Size, Space, cpu_nanoseconds};
use crate::pod::Id;
use crate::runtime::Usage;
use crate::spec::{PodKey, Selector};
use crate::worker::io::PodHandle;

/// Between the two readings from which a rate follows.
const WINDOW: Duration = Duration::from_secs(1);
/// For all of one request's looks at the disk.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Top {
    /// `None` for the machine alone.
    pub pods: Option<(Scope, Option<Selector>)>,
}

impl Request for Top {
    const PATH: &str = "/top";
    type Answer = TopReport;

    fn first_answer_timeout(&self) -> Option<Duration> {
        Some(FIRST_ANSWER_TIMEOUT)
    }
}

#[derive(Serialize, Deserialize)]
pub struct TopReport {
    pub node: NodeUse,
    pub pods: Vec<PodUse>,
}

#[derive(Serialize, Deserialize)]
pub struct NodeUse {
    pub name: String,
    pub nano_cores: Option<u64>,
    pub all_millicores: u64,
    pub memory: Option<Space>,
    /// The one that holds the root dir.
    pub disk: Option<Space>,
}

#[derive(Serialize, Deserialize)]
pub struct PodUse {
    pub key: PodKey,
    /// With its emptyDirs.
    pub total: Use,
    pub containers: Vec<(String, Use)>,
}

/// A container that has only just started or ended has no figure.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Use {
    pub nano_cores: Option<u64>,
    pub memory: Option<u64>,
    pub disk: Size,
}

impl Use {
    fn idle(disk: Size) -> Self {
        Self { nano_cores: Some(0), memory: Some(0), disk }
    }

    fn plus(self, other: Self) -> Self {
        let sum = |one: Option<u64>, other: Option<u64>| one?.checked_add(other?);
        Self {
            nano_cores: sum(self.nano_cores, other.nano_cores),
            memory: sum(self.memory, other.memory),
            disk: self.disk.plus(other.disk),
        }
    }
}

pub(super) fn routes(agent: &Rc<Agent>) -> Router {
    Router::new().route(Top::PATH, route(agent, top))
}

struct Reading {
    machine: Option<Usage>,
    containers: BTreeMap<Id, Usage>,
}

impl Reading {
    async fn take(agent: &Agent, with_containers: bool) -> Result<Self> {
        let runtime = agent.runtime();
        let containers = match with_containers {
            true => runtime.usage().await.map_err(|failure| anyhow!(runtime.explain(&failure)))?,
            false => BTreeMap::new(),
        };
        let machine = || Some(Usage { cpu_nanoseconds: cpu_nanoseconds()?, at: clock::now().wall, ..Usage::default() });
        Ok(Self { machine: blocking(machine).await, containers })
    }
}

async fn top(agent: Rc<Agent>, Top { pods: wanted }: Top, answers: Answers<Top>) -> Result<()> {
    let mut pods = Vec::new();
    if let Some((scope, selector)) = &wanted {
        if let Some(key) = scope.key() {
            agent.pod(&key).with_context(|| key.not_found())?;
        }
        pods = agent.pods();
        pods.retain(|pod| {
            scope.covers(&pod.key.namespace, &pod.listed_key().name)
                && selector.as_ref().is_none_or(|it| it.matches(&pod.machine().pod().metadata.labels))
        });
    }
    let before = Reading::take(&agent, !pods.is_empty()).await?;
    sleep(WINDOW).await;
    let after = Reading::take(&agent, !pods.is_empty()).await?;

    // Only now, or the walks would show in the machine's rate.
    let root = agent.host.layout.root().to_owned();
    let walks = pods.iter().map(|pod| pod.host.clone()).map(|host| on_disk(move || host.disk_use()));
    let (disk, memory, walked, layers) = tokio::join!(
        biased;
        on_disk(move || Space::of_disk(&root)), blocking(Space::of_memory), join_all(walks), writable_layers(&agent, &pods)
    );
    let node = NodeUse {
        name: agent.host.name.clone(),
        nano_cores: after.machine.zip(before.machine).and_then(|(after, before)| after.nano_cores_since(&before)),
        all_millicores: agent.host.millicores,
        memory,
        disk: disk.flatten(),
    };
    let pods = pods.iter().zip(walked).map(|(pod, disk)| use_of(pod, &before, &after, disk, &layers)).collect();
    answers.send(&TopReport { node, pods }).await
}

/// Those that containerd counts in time. Its own figures are as old as its last walk, which the private one never makes.
async fn writable_layers(agent: &Agent, pods: &[Rc<PodHandle>]) -> BTreeMap<Id, u64> {
    let running = |pod: &Rc<PodHandle>| Vec::from_iter(pod.machine().running().map(|(_, id, _)| id.clone()));
    let count = async |id: Id| Some((agent.runtime().writable_layer(&id).await.ok()?.0, id));
    let counts = stream::iter(pods.iter().flat_map(running)).map(count).buffer_unordered(4);
    let counts = counts.take_until(sleep(DISK_TIMEOUT)).collect::<Vec<_>>().await;
    counts.into_iter().flatten().map(|(bytes, id)| (id, bytes)).collect()
}

/// `None` if it takes too long. Work that hangs keeps its place, so a dead disk costs only so many threads.
async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    static PLACES: Semaphore = Semaphore::const_new(4);
    let in_turn = async {
        let place = PLACES.acquire().await;
        blocking(move || (work(), place).0).await
    };
    timeout(DISK_TIMEOUT, in_turn).await.ok()
}

fn use_of(
    pod: &PodHandle,
    before: &Reading,
    after: &Reading,
    disk: Option<DiskUse>,
    layers: &BTreeMap<Id, u64>,
) -> PodUse {
    let machine = pod.machine();
    let of_container = |index, name: &String| {
        let log = disk.as_ref().and_then(|disk| disk.logs.get(name).copied()).unwrap_or(Size::UNKNOWN);
        let Some(id) = machine.running_id(index) else { return Use::idle(log) };
        let (before, after) = (before.containers.get(id), after.containers.get(id));
        Use {
            nano_cores: after.zip(before).and_then(|(after, before)| after.nano_cores_since(before)),
            memory: after.map(|usage| usage.working_set),
            disk: log.plus(layers.get(id).copied().map_or(Size::UNKNOWN, Size::of)),
        }
    };
    let all = machine.pod().spec.all_containers().enumerate();
    let containers: Vec<_> = all.map(|(index, it)| (it.name.clone(), of_container(index, &it.name))).collect();
    let volumes = Use::idle(disk.map_or(Size::UNKNOWN, |disk| disk.empty_dirs));
    PodUse { key: pod.listed_key(), total: containers.iter().map(|(_, it)| *it).fold(volumes, Use::plus), containers }
}
