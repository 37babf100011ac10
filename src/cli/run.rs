//! `podward run`: pods in the foreground.

use std::cell::Cell;
use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::output::LiveOutput;
use super::{Globals, StopSignals, image, read_manifests, timeline};
use crate::agent::Agent;
use crate::agent::Run;
use crate::agent::collect_dead_runs;
use crate::clock::parse_duration;
use crate::config::Config;
use crate::controller::JobVerdict;
use crate::host::{Host, Layout, require_root};
use crate::manifest::Document;
use crate::pod::{EventKind, Grace, Phase, Stage};
use crate::runtime::{Connection, kubelet_using};
use crate::spec::{Kind, Object};
use crate::worker::io::PodHandle;

const KILLED: u8 = 137;
/// After a second Ctrl-C, a containerd that does not answer is not waited for any longer than this.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// Run pods in the foreground. Ctrl-C stops them in order, and a second Ctrl-C kills them
#[derive(clap::Args)]
#[command(after_help = "Exits with the code of the first app or init container that failed, with 137 if a requested
stop needed SIGKILL, and otherwise with 0.

Examples:
  podward run pod.yaml
  podward run --stop-after 5s manifests/")]
pub struct Args {
    /// Manifest files, folders of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The namespace of objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    /// Stop this long after all pods are ready
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    stop_after: Option<Duration>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let config = globals.config()?;
    let Some(documents) = read_manifests(&args.files, args.namespace.as_deref()) else { return Ok(ExitCode::FAILURE) };
    ensure!(
        with_pods(&documents).next().is_some(),
        "the files hold no Pod, Job or other workload, so there is nothing to run"
    );
    require_root()?;
    let mut signals = StopSignals::listen()?;
    let run = Run::begin(&Layout::create(&globals.root_dir)?)?;
    let outcome = async {
        let connection = Rc::new(signals.connect(&config, &run.layout).await?.context("interrupted")?);
        let outcome = run_on(&connection, &run.layout, config, documents, args.stop_after, &mut signals).await;
        connection.close().await;
        outcome
    };
    let outcome = outcome.await;
    run.end().and(outcome)
}

fn with_pods(documents: &[Document]) -> impl Iterator<Item = &Object> {
    documents.iter().filter_map(|document| document.object.as_deref()).filter(|object| object.pod_spec().is_some())
}

async fn run_on(
    connection: &Rc<Connection>,
    layout: &Layout,
    config: Config,
    documents: Vec<Document>,
    stop_after: Option<Duration>,
    signals: &mut StopSignals,
) -> Result<ExitCode> {
    signals.unless_stopped(connection.require()).await?;
    if let Some(conflict) = kubelet_using(connection.runtime.socket()) {
        bail!(conflict);
    }
    connection.choice.record(layout)?;
    tokio::select! {
        collected = collect_dead_runs(layout, &config, connection) => collected?,
        () = signals.next() => return Ok(ExitCode::SUCCESS),
    }
    let has_one_pod = matches!(with_pods(&documents).collect::<Vec<_>>()[..], [Object::Pod(_)]);
    let agent = Agent::open(Host::new(layout.clone(), config)?, connection.clone()).await;
    let output = LiveOutput::follow(&agent, !has_one_pod);
    agent.set_run(documents);
    let code = tokio::select! {
        code = wait_for_pods(&agent, stop_after, signals) => code,
        never = agent.run() => never,
        never = image::show_pulls(&agent) => never,
    };
    agent.leave_network().await;
    let history = agent.history.read_latest(|_| true).await;
    let printed = tokio::select! {
        printed = output.finish() => printed,
        () = signals.next() => Ok(()),
    };
    timeline::show_after_run(&history);
    printed.and(code).map(ExitCode::from)
}

/// Waits for the pods to end or for a request to stop, and then clears them away.
async fn wait_for_pods(agent: &Rc<Agent>, stop_after: Option<Duration>, signals: &mut StopSignals) -> Result<u8> {
    let timer = async {
        let Some(delay) = stop_after else { return std::future::pending().await };
        let is_up = |pod: &PodHandle| {
            pod.machine().progress().ready_since.is_some() || pod.machine().stage() >= Stage::Released
        };
        agent.until(|| holds_for_all(agent, is_up).then_some(())).await;
        tokio::time::sleep(delay).await;
    };
    tokio::select! {
        () = agent.until(|| is_finished(agent).then_some(())) => {}
        () = timer => {}
        () = signals.next() => {}
    }
    let failure = first_failure(agent);
    let needed_kill = Rc::new(Cell::new(false));
    agent.listen({
        let needed_kill = needed_kill.clone();
        move |_, event| {
            needed_kill.set(needed_kill.get() || event.event.event == EventKind::ContainerKilled);
            true
        }
    });
    tokio::select! {
        () = agent.clear(Grace::FromSpec) => {}
        () = signals.next() => tokio::select! {
            () = agent.clear(Grace::Kill) => {}
            () = async { tokio::select! { () = signals.next() => {}, () = tokio::time::sleep(KILL_TIMEOUT) => {} } } => {
                bail!("gave up waiting for the pods to go; the next `podward run` or agent on this root dir removes them")
            }
        },
    }
    Ok(failure.unwrap_or(if needed_kill.get() { KILLED } else { 0 }))
}

fn holds_for_all(agent: &Rc<Agent>, holds: impl Fn(&PodHandle) -> bool) -> bool {
    // One pod's progress may be the cue for another: a workload's next, or one that was waiting for room.
    let core = agent.core();
    core.is_settled() && !core.controller.is_about_to_create() && agent.pods().iter().all(|pod| holds(pod))
}

fn is_finished(agent: &Rc<Agent>) -> bool {
    holds_for_all(agent, |pod| pod.machine().stage() >= Stage::Released && !pod.is_deleted())
        && agent.core().controller.jobs().values().all(Option::is_some)
}

/// A Job's failed pod counts only if the Job has failed.
fn first_failure(agent: &Agent) -> Option<u8> {
    let jobs = agent.core().controller.jobs().clone();
    let failures = agent.pods().into_iter().filter_map(|pod| {
        let (machine, owner) = (pod.machine(), &pod.origin().owner);
        let counts = owner.kind != Kind::Job || matches!(jobs.get(owner), Some(Some(JobVerdict::Failed { .. })));
        let code = machine.exit_code().or((machine.phase() == Phase::Failed).then_some(1)).filter(|_| counts)?;
        Some((machine.progress().end.map(|end| Reverse(end.at)), u8::try_from(code).unwrap_or(1).max(1)))
    });
    let job_failed = jobs.values().any(|verdict| matches!(verdict, Some(JobVerdict::Failed { .. })));
    failures.max_by_key(|(earliness, _)| *earliness).map(|(_, code)| code).or(job_failed.then_some(1))
}
