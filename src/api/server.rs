//! The agent's end of the local socket. A slow client stalls only its own task.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::protocol::*;
use super::{PodView, serve_clients};
use crate::agent::{Node, PodHandle, PodKey};
use crate::clock;
use crate::host::Layout;
use crate::pod::{Input, Phase, human};
use crate::spec::ProbeKind;

const MAX_REQUEST_BYTES: u64 = 128 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A watcher hears at most this often, and at least this often if a status changes by time alone.
const WATCH_GAPS: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));
/// A follower who falls further behind than this many events is cut off.
const EVENT_BACKLOG: usize = 4096;

/// The caller holds the root dir's lock, so a socket that is there is a dead agent's.
pub fn listen(layout: &Layout) -> Result<UnixListener> {
    let bind = |path| {
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    layout.with_socket_path(bind).with_context(|| format!("cannot listen on {}", layout.socket().display()))
}

pub async fn serve_socket(listener: UnixListener, node: Rc<Node>) {
    serve_clients(async || listener.accept().await, |(stream, _)| serve(stream, node.clone())).await;
}

async fn serve(stream: UnixStream, node: Rc<Node>) {
    let is_root = stream.peer_cred().is_ok_and(|peer| peer.uid() == 0);
    let (reader, writer) = stream.into_split();
    let (mut reader, mut answers) = (BufReader::new(reader.take(MAX_REQUEST_BYTES)), Answers(writer));
    let outcome = async {
        ensure!(is_root, "only root may use this socket");
        let mut line = Vec::new();
        timeout(REQUEST_TIMEOUT, reader.read_until(b'\n', &mut line)).await??;
        // The parser's own message may quote a Secret.
        let request = serde_json::from_slice(&line)
            .ok()
            .context("the agent does not understand the request; if podward was upgraded, restart it")?;
        drop(line);
        tokio::select! {
            biased;
            outcome = answer(&node, request, &mut answers) => outcome,
            _ = reader.fill_buf() => Ok(()),
        }
    };
    let last: Result<Option<()>, String> = outcome.await.map(|()| None).map_err(|error| format!("{error:#}"));
    let _ = answers.write(&last).await;
}

struct Answers(OwnedWriteHalf);

impl Answers {
    async fn write(&mut self, answer: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(answer)?;
        line.push(b'\n');
        Ok(self.0.write_all(&line).await?)
    }

    async fn send(&mut self, answer: impl Serialize) -> Result<()> {
        self.write(&Ok::<_, String>(answer)).await
    }
}

async fn answer(node: &Rc<Node>, request: Request, answers: &mut Answers) -> Result<()> {
    match request {
        Request::Get { scope, watch } => get(node, &scope, watch, answers).await,
        Request::Objects => {
            let rows = node.objects().into_iter().map(|(key, source)| ObjectRow { key, source });
            answers.send(rows.collect::<Vec<_>>()).await
        }
        Request::Events { scope, follow } => events(node, scope, follow, answers).await,
        Request::Restart { pod, container } => answers.send(restart(node, &pod, container).await?).await,
        Request::Wait { pod, until, timeout } => answers.send(wait(node, &pod, until, timeout).await?).await,
        // A change has a task of its own, so that it is carried through even if its client leaves.
        Request::Apply(objects) => {
            let node = node.clone();
            answers.send(spawn_local(async move { node.apply(objects).await }).await??.join("\n")).await
        }
        Request::Delete { keys, grace, wait, ignore_missing } => {
            let deleter = node.clone();
            let deletion = spawn_local(async move { deleter.delete(keys, grace, ignore_missing).await }).await??;
            node.until(|| (!wait || deletion.pods.iter().all(|pod| pod.machine().is_gone())).then_some(())).await;
            answers.send(deletion.lines.join("\n")).await
        }
    }
}

fn report(pod: &PodHandle, view: PodView) -> PodReport {
    let machine = pod.machine();
    let containers = machine.pod().spec.all_containers().enumerate().map(|(index, container)| {
        let kinds = ProbeKind::ALL.into_iter().filter(|&kind| container.probe(kind).is_some());
        ContainerReport {
            last_exit: machine.last_ending(index),
            probes: kinds.map(|kind| (kind, machine.probe_report(index, kind).cloned())).collect(),
        }
    });
    PodReport {
        view,
        why: format!("Pod {} {}", pod.key, machine.why(clock::now())),
        source: pod.origin().to_string(),
        record_trouble: pod.record_trouble(),
        log_dir: pod.host.log_dir.clone(),
        containers: containers.collect(),
    }
}

async fn get(node: &Node, scope: &Scope, watch: bool, answers: &mut Answers) -> Result<()> {
    let (mut told, mut told_problems) = (BTreeMap::<PodKey, PodView>::new(), None);
    loop {
        let mut changes = node.changes();
        let covered = node.pods().into_iter().filter(|pod| scope.covers(&pod.key.namespace, &pod.key.name));
        let (mut before, mut pods) = (std::mem::take(&mut told), Vec::new());
        for pod in covered {
            let view = PodView::of(&pod);
            if before.remove(&pod.key).as_ref() != Some(&view) {
                pods.push(report(&pod, view.clone()));
            }
            told.insert(pod.key.clone(), view);
        }
        let (gone, problems): (Vec<_>, _) = (before.into_keys().collect(), node.problems());
        if told_problems.replace(problems.clone()).as_ref() != Some(&problems) || !pods.is_empty() || !gone.is_empty() {
            answers.send(Snapshot { pods, gone, problems, runtime_socket: node.runtime().socket().to_owned() }).await?;
        }
        if !watch {
            return Ok(());
        }
        sleep(WATCH_GAPS.0).await;
        let _ = timeout(WATCH_GAPS.1, changes.changed()).await;
    }
}

async fn events(node: &Node, scope: Scope, follow: bool, answers: &mut Answers) -> Result<()> {
    let (sender, mut fresh) = tokio::sync::mpsc::channel(EVENT_BACKLOG);
    if follow {
        let scope = scope.clone();
        node.listen(move |_, event| {
            if scope.covers(&event.namespace, &event.pod) {
                sender.try_send(event.clone()).is_ok()
            } else {
                !sender.is_closed()
            }
        });
    }
    let mut past = node.history(scope.key().as_ref()).await;
    past.retain(|event| scope.covers(&event.namespace, &event.pod));
    if scope.key().is_none() {
        past.sort_by_key(|event| event.event.timestamp);
    }
    answers.send(&past).await?;
    // An event that came while the history was being read is in both.
    let mut overlap = past.split_off(past.len().saturating_sub(fresh.len()));
    drop(past);
    if !follow {
        return Ok(());
    }
    while let Some(event) = fresh.recv().await {
        match overlap.iter().position(|told| *told == event) {
            Some(position) => drop(overlap.remove(position)),
            None => answers.send([event]).await?,
        }
    }
    bail!("the output was not read fast enough, so events were lost; run the command again")
}

async fn restart(node: &Node, key: &PodKey, container: Option<String>) -> Result<String> {
    let pod = node.pod(key).with_context(|| key.not_found())?;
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
    pod.send(Input::Restart(index));
    // Until then the pod may still be Ready, which would mislead a `wait` that follows.
    node.until(|| pod.machine().running().all(|(_, id, _)| !old.contains(id)).then_some(())).await;
    Ok(container.map_or(format!("pod/{} restarted", key.name), |name| {
        format!("container {name} of pod/{} restarted", key.name)
    }))
}

async fn wait(node: &Node, key: &PodKey, until: Condition, limit: Duration) -> Result<String> {
    let why = |pod: Rc<PodHandle>| format!("pod {key} {}", pod.machine().why(clock::now()));
    let verdict = node.until(|| {
        let Some(pod) = node.pod(key) else { return (until == Condition::Deleted).then_some(Ok(())) };
        let (phase, is_ready) = (pod.machine().phase(), pod.machine().progress(clock::now()).ready_for.is_some());
        match until {
            // One that is leaving, or waits for room, may have a successor.
            _ if until == Condition::Deleted || pod.is_leaving() || !pod.is_admitted => None,
            Condition::Ready if is_ready => Some(Ok(())),
            Condition::Succeeded if phase == Phase::Succeeded => Some(Ok(())),
            _ => phase.is_terminal().then(|| Err(why(pod))),
        }
    });
    match timeout(limit, verdict).await {
        Ok(verdict) => verdict.map(|()| format!("pod/{} condition met", key.name)).map_err(anyhow::Error::msg),
        Err(_) => bail!("timed out after {}: {}", human(limit), node.pod(key).map_or_else(|| key.not_found(), why)),
    }
}
