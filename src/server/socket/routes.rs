//! What the agent does for each request on the local socket.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::exchange::{Answers, line, not_understood, route};
use super::protocol::*;
use crate::agent::{Agent, ObjectSummary};
use crate::clock;
use crate::manifest::written_labels;
use crate::pod::{Input, Stage};
use crate::server::{PodView, local};
use crate::spec::{AnyKey, Pod, PodKey, ProbeKind};
use crate::worker::io::{PodEvent, PodHandle};

/// A watcher hears at most this often, and at least this often if a status changes by time alone.
const WATCH_GAPS: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));
/// A follower who falls further behind than this many events is cut off.
const EVENT_BACKLOG: usize = 4096;

pub fn all(agent: &Rc<Agent>) -> Router {
    Router::new()
        .route(Get::PATH, route(agent, get))
        .route(Objects::PATH, route(agent, objects))
        .route(Services::PATH, route(agent, services))
        .route(Events::PATH, route(agent, events))
        .route(Delete::PATH, route(agent, delete))
        .route(Restart::PATH, route(agent, restart))
        .merge(super::wait::routes(agent))
        .merge(super::objects::routes(agent))
        .merge(super::rollout::routes(agent))
        .merge(super::apply::routes(agent))
        .merge(super::images::routes(agent))
        .merge(super::usage::routes(agent))
        .fallback(local::handler(&(), async |(), _| not_understood()))
}

async fn objects(agent: Rc<Agent>, _: Objects, answers: Answers<Objects>) -> Result<()> {
    let labels = |key: &AnyKey| {
        let stored = agent.core().store.holder(key)?.clone();
        stored.object().map(|it| it.metadata().labels.clone()).or_else(|| written_labels(stored.json()?))
    };
    let row = |(key, it): (AnyKey, ObjectSummary)| ObjectRow {
        labels: labels(&key).unwrap_or_default(),
        key,
        source: it.source,
        uid: it.uid,
    };
    let rows = agent.objects().await.into_iter().map(row);
    answers.send(&rows.collect()).await
}

async fn services(agent: Rc<Agent>, Services { scope }: Services, answers: Answers<Services>) -> Result<()> {
    // So that what is shown is what the kernel does.
    let _ = timeout(Duration::from_secs(2), agent.settle_network()).await;
    let why_pod =
        |key: &PodKey| agent.pod(key).map(|pod| pod.machine().why(clock::now()).to_string()).unwrap_or_default();
    let list = {
        let (core, ip) = (agent.core(), agent.host.ip());
        ServiceList {
            is_on: core.controller.services.is_on(),
            services: core.controller.services.reports(|key| scope.covers(&key.namespace, &key.name), why_pod),
            problems: agent.problems(),
            domain: agent.host.config.dns.domain().to_owned(),
            host: if let std::net::IpAddr::V4(ip) = ip { Some(ip) } else { None },
        }
    };
    answers.send(&list).await
}

/// A change has a task of its own, so that it is carried through even if its client leaves.
pub(super) async fn carry_through<T: 'static>(
    agent: &Agent,
    change: impl Future<Output = Result<T>> + 'static,
) -> Result<T> {
    let change = spawn_local(change);
    agent.unless_disk_hangs(async { change.await? }).await
}

async fn delete(agent: Rc<Agent>, request: Delete, answers: Answers<Delete>) -> Result<()> {
    let (Delete { keys, grace, wait, ignore_missing }, deleter) = (request, agent.clone());
    let deletion = carry_through(&agent, async move { deleter.delete(keys, grace, ignore_missing).await }).await?;
    // A pod whose folder the disk will not give up has stopped all the same.
    let is_over = |pod: &Rc<PodHandle>| match pod.machine().stage() {
        Stage::Gone => true,
        stage => stage >= Stage::Stopped && pod.record_trouble().is_some(),
    };
    agent.until(|| (!wait || deletion.pods.iter().all(is_over)).then_some(())).await;
    answers.send(&deletion.lines.join("\n")).await
}

fn report(agent: &Agent, pod: &PodHandle, view: PodView) -> PodReport {
    let machine = pod.machine();
    let containers = machine.pod().spec.all_containers().enumerate().map(|(index, container)| {
        let kinds = ProbeKind::ALL.into_iter().filter(|&kind| container.probe(kind).is_some());
        ContainerReport {
            last_exit: machine.last_ending(index),
            devices: agent.describe_devices(pod, &container.name),
            older_values: machine.older_values(index),
            probes: kinds.map(|kind| (kind, machine.probe_report(index, kind).cloned())).collect(),
        }
    });
    PodReport {
        view,
        why: format!("Pod {} {}", pod.listed_key(), machine.why(clock::now())),
        source: pod.origin().to_string(),
        owners: pod.origin().owners().cloned().collect(),
        update: agent.core().controller.rollout_of(&pod.listed_key()).and_then(|_| agent.why(&pod.origin().owner)),
        record_trouble: pod.record_trouble(),
        log_dir: pod.host.log_dir.clone(),
        containers: containers.collect(),
    }
}

fn pods_in(agent: &Agent, scope: &Scope) -> Vec<Rc<PodHandle>> {
    match scope.key() {
        Some(key) => agent.pod(&key).into_iter().collect(),
        None => {
            agent.pods().into_iter().filter(|pod| scope.covers(&pod.key.namespace, &pod.listed_key().name)).collect()
        }
    }
}

/// What a watcher has been told of a pod, without a copy of it.
struct Told(Arc<Pod>, u64);

impl Told {
    fn of(pod: &PodHandle) -> Self {
        let (machine, mut state) = (pod.machine(), DefaultHasher::new());
        let status = machine.status(Some(pod.host.host.ip()), clock::now().boot);
        serde_json::to_vec(&(machine.uid(), machine.deletion(), status)).unwrap_or_default().hash(&mut state);
        Self(machine.pod().clone(), state.finish())
    }

    fn is(&self, other: &Self) -> bool {
        self.1 == other.1 && (Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0)
    }
}

async fn get(agent: Rc<Agent>, Get { scope, watch }: Get, answers: Answers<Get>) -> Result<()> {
    let (mut told, mut told_problems) = (BTreeMap::<PodKey, Told>::new(), None);
    loop {
        let mut changes = agent.changes();
        let look = || {
            let (mut before, mut pods, covered) = (std::mem::take(&mut told), Vec::new(), pods_in(&agent, &scope));
            for pod in &covered {
                let now = Told::of(pod);
                if before.remove(&pod.listed_key()).is_none_or(|before| !before.is(&now)) {
                    pods.push(report(&agent, pod, PodView::of(pod)));
                }
                told.insert(pod.listed_key(), now);
            }
            let (gone, problems, mut digest) =
                (Vec::from_iter(before.into_keys()), agent.problems(), DefaultHasher::new());
            serde_json::to_vec(&problems).unwrap_or_default().hash(&mut digest);
            let is_news =
                told_problems.replace(digest.finish()) != told_problems || !pods.is_empty() || !gone.is_empty();
            let snapshot = Snapshot { pods, gone, problems, runtime_socket: agent.runtime().socket().to_owned() };
            (is_news.then(|| line(&answers.place, Ok(&snapshot))), covered)
        };
        let (news, covered) = answers.place.paced(look).await;
        agent.until_recorded(&covered).await;
        drop(covered);
        if let Some(line) = news {
            answers.send_line(line).await?;
        }
        if !watch {
            return Ok(());
        }
        sleep(WATCH_GAPS.0).await;
        let _ = timeout(WATCH_GAPS.1, changes.changed()).await;
    }
}

async fn events(agent: Rc<Agent>, Events { scope, follow }: Events, answers: Answers<Events>) -> Result<()> {
    let (sender, mut fresh) = tokio::sync::mpsc::channel(EVENT_BACKLOG);
    if follow {
        let (scope, place) = (scope.clone(), answers.place.weak());
        agent.listen_to_all(move |_, event| {
            if scope.covers_event(event) {
                place().is_some_and(|place| sender.try_send(line(&place, Ok(&[event]))).is_ok())
            } else {
                !sender.is_closed()
            }
        });
    }
    static READING: Mutex<()> = Mutex::const_new(());
    let turn = READING.lock().await;
    let past = match scope.key() {
        Some(key) => match (agent.history.read(&key).await, key.of_predecessor()) {
            (events, Some((own, uid))) if events.is_empty() => {
                PodEvent::latest_life(&agent.history.read(&own).await, Some(uid))
            }
            (events, _) => events,
        },
        None => agent.history.read_latest(move |event| scope.covers_event(event)).await,
    };
    // An event that came while the history was being read is in both.
    let latest = past.iter().rev().take(fresh.len());
    let mut overlap: Vec<_> = latest.map(|event| line(&answers.place, Ok(&[event])).as_ref().to_vec()).collect();
    let first = line(&answers.place, Ok(&past));
    drop((past, turn));
    answers.send_line(first).await?;
    if !follow {
        return Ok(());
    }
    while let Some(event) = fresh.recv().await {
        match overlap.iter().position(|told| told == event.as_ref()) {
            Some(position) => drop(overlap.remove(position)),
            None => answers.send_line(event).await?,
        }
    }
    bail!("the output was not read fast enough, so events were lost; run the command again")
}

async fn restart(agent: Rc<Agent>, Restart { pod: key, container }: Restart, answers: Answers<Restart>) -> Result<()> {
    let pod = agent.pod(&key).with_context(|| key.not_found())?;
    let index = container
        .as_ref()
        .map(|name| pod.host.pod().spec.find_container(name).map_err(anyhow::Error::msg))
        .transpose()?;
    if let Some(refusal) = pod.machine().restart_refusal(index) {
        bail!("cannot restart {key}: {refusal}");
    }
    let is_meant = |running: usize| index.is_none_or(|index| index == running);
    let old: Vec<_> =
        pod.machine().running().filter(|&(running, ..)| is_meant(running)).map(|(_, id, _)| id.clone()).collect();
    agent.send(&pod, Input::Restart(index));
    // Until then the pod may still be Ready, which would mislead a `wait` that follows.
    agent.until(|| pod.machine().running().all(|(_, id, _)| !old.contains(id)).then_some(())).await;
    let subject = container.map(|name| format!("container {name} of ")).unwrap_or_default();
    answers.send(&format!("{subject}pod/{} restarted", key.name)).await
}
