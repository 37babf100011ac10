//! `podward run`: pods in the foreground.

use std::cell::Cell;
use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, sleep};

use super::output::LiveOutput;
use super::{Globals, StopSignals, image, read_manifests, select, timeline};
use crate::agent::Agent;
use crate::agent::Run;
use crate::agent::collect_dead_runs;
use crate::clock::{self, parse_duration};
use crate::config::Config;
use crate::controller::JobVerdict;
use crate::host::{Host, Layout, require_root};
use crate::manifest::Document;
use crate::pod::{EventKind, Grace, Phase, Stage, human};
use crate::runtime::{Connection, kubelet_using};
use crate::spec::{Kind, Object, ObjectKey, PodKey};
use crate::worker::io::PodHandle;

const KILLED: u8 = 137;
/// After a second Ctrl-C, a containerd that does not answer is not waited for any longer than this.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// Run pods in the foreground. Ctrl-C stops them in order, and a second Ctrl-C kills them
#[derive(clap::Args)]
#[command(after_help = "Exits with the code of the first app or init container that failed, with 137 if
a requested stop needed SIGKILL, with 1 if the time ran out or a signal cut a
Job off, and otherwise with 0. With --until, only that Job counts.

Examples:
  podward run pod.yaml
  podward run --stop-after 5s manifests/
  podward run --until job/tests --timeout 10m app.yaml tests.yaml")]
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
    /// Stop the rest when this Job has ended, and exit with its code
    #[arg(long, value_name = "job/NAME", value_parser = job_name, conflicts_with = "stop_after")]
    until: Option<String>,
    /// Give up this long after the start, and say why each pod was not done
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

/// When the pods are stopped, short of a signal or the timeout.
enum Goal {
    AllEnded,
    /// Or sooner, if all have ended.
    ReadyFor(Duration),
    JobEnded(ObjectKey),
}

/// Why a run stops before its goal.
#[derive(Clone, Copy)]
enum Interruption {
    Signal,
    Timeout(Duration),
}

struct Plan {
    goal: Goal,
    /// A run that is interrupted before these have ended is no success.
    jobs: Vec<ObjectKey>,
    timeout: Duration,
    began: Instant,
}

/// How a run went, as of the moment when its stop began.
#[derive(Default)]
struct Verdict {
    failure: Option<u8>,
    /// What an interruption has left undone.
    shortfall: Option<String>,
    undone_pods: Vec<(PodKey, String)>,
}

fn job_name(word: &str) -> Result<String, &'static str> {
    match word.split_once('/') {
        Some((kind, name)) if select::kind(kind) == Some(Kind::Job) && !name.is_empty() => Ok(name.to_owned()),
        _ => Err("name a Job, as in job/tests"),
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let config = globals.config()?;
    let Some(documents) = read_manifests(&args.files, args.namespace.as_deref()) else { return Ok(ExitCode::FAILURE) };
    ensure!(
        with_pods(&documents).next().is_some(),
        "the files hold no Pod, Job or other workload, so there is nothing to run"
    );
    let plan = Plan::new(&args, &documents)?;
    require_root()?;
    let mut signals = StopSignals::listen()?;
    let run = Run::begin(&Layout::create(globals.root_dir())?)?;
    let outcome = async {
        let connection = Rc::new(signals.connect(&config, &run.layout).await?.context("interrupted")?);
        let outcome = run_on(&connection, &run.layout, config, documents, &plan, &mut signals).await;
        connection.close().await;
        outcome
    };
    let outcome = outcome.await;
    run.end().and(outcome)
}

fn with_pods(documents: &[Document]) -> impl Iterator<Item = &Object> {
    documents.iter().filter_map(|document| document.object.as_deref()).filter(|object| object.pod_spec().is_some())
}

impl Plan {
    fn new(args: &Args, documents: &[Document]) -> Result<Self> {
        let jobs: Vec<_> = with_pods(documents).filter(|object| matches!(object, Object::Job(_))).collect();
        let (goal, jobs) = match &args.until {
            Some(name) => {
                let job = find_job(&jobs, name, args.namespace.as_deref().unwrap_or("default"))?;
                (Goal::JobEnded(job.clone()), vec![job])
            }
            None => (args.stop_after.map_or(Goal::AllEnded, Goal::ReadyFor), jobs.iter().map(|it| it.key()).collect()),
        };
        Ok(Self { goal, jobs, timeout: args.timeout.unwrap_or(Duration::MAX), began: Instant::now() })
    }

    async fn interruption(&self, signals: &mut StopSignals) -> Interruption {
        tokio::select! {
            () = signals.next() => Interruption::Signal,
            () = sleep(self.timeout.saturating_sub(self.began.elapsed())) => Interruption::Timeout(self.timeout),
        }
    }

    /// `None` if nothing was owed, as when a signal stops servers.
    fn shortfall(&self, interruption: Interruption, has_ended: impl Fn(&ObjectKey) -> bool) -> Option<String> {
        let open: Vec<_> = self.jobs.iter().filter(|job| !has_ended(job)).map(ObjectKey::short).collect();
        let before = (!open.is_empty()).then(|| format!(" before the end of {}", open.join(", ")));
        match interruption {
            Interruption::Signal => Some(format!("interrupted{}", before?)),
            Interruption::Timeout(limit) => {
                Some(format!("the timeout of {} ran out{}", human(limit), before.unwrap_or_default()))
            }
        }
    }
}

/// The namespace matters only between Jobs of one name.
fn find_job(jobs: &[&Object], name: &str, namespace: &str) -> Result<ObjectKey> {
    let mut named: Vec<_> = jobs.iter().filter(|job| job.metadata().name == name).collect();
    if named.is_empty() {
        let others: Vec<_> = jobs.iter().map(|job| job.key().short()).collect();
        let fix = if others.is_empty() { "add it".to_owned() } else { format!("they have {}", others.join(", ")) };
        bail!("--until names job/{name}, which is not in the files; {fix}");
    } else if named.len() > 1 {
        named.retain(|job| job.metadata().namespace == namespace);
    }
    let job = named.first().with_context(|| format!("several namespaces have a job/{name}; choose one with -n"))?;
    let is_held = matches!(job, Object::Job(job) if job.spec.suspend || job.spec.parallelism == 0);
    ensure!(!is_held, "job/{name} would never end, since it is suspended or its parallelism is 0; change that");
    Ok(job.key())
}

async fn run_on(
    connection: &Rc<Connection>,
    layout: &Layout,
    config: Config,
    documents: Vec<Document>,
    plan: &Plan,
    signals: &mut StopSignals,
) -> Result<ExitCode> {
    signals.unless_stopped(connection.require()).await?;
    if let Some(conflict) = kubelet_using(connection.runtime.socket()) {
        bail!(conflict);
    }
    connection.choice.record(layout)?;
    tokio::select! {
        collected = collect_dead_runs(layout, &config, connection) => collected?,
        interruption = plan.interruption(signals) => {
            return Ok(Verdict { shortfall: plan.shortfall(interruption, |_| false), ..Verdict::default() }.conclude());
        }
    }
    let has_one_pod = matches!(with_pods(&documents).collect::<Vec<_>>()[..], [Object::Pod(_)]);
    let agent = Agent::open(Host::new(layout.clone(), config)?, connection.clone()).await;
    let output = LiveOutput::follow(&agent, !has_one_pod);
    agent.set_run(documents);
    let verdict = tokio::select! {
        verdict = wait_for_pods(&agent, plan, signals) => verdict,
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
    printed.and(verdict.map(Verdict::conclude))
}

/// Waits for the goal or for an interruption, and then clears the pods away.
async fn wait_for_pods(agent: &Rc<Agent>, plan: &Plan, signals: &mut StopSignals) -> Result<Verdict> {
    let interruption = tokio::select! {
        biased;
        () = reach(agent, &plan.goal) => None,
        interruption = plan.interruption(signals) => Some(interruption),
    };
    let mut verdict = Verdict::of(agent, plan, interruption);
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
            () = async { tokio::select! { () = signals.next() => {}, () = sleep(KILL_TIMEOUT) => {} } } => {
                bail!("gave up waiting for the pods to go; the next `podward run` or agent on this root dir removes them")
            }
        },
    }
    // A database that is deaf to SIGTERM says nothing about the tests that used it.
    let is_decided =
        matches!((&plan.goal, interruption), (Goal::JobEnded(_), None) | (_, Some(Interruption::Timeout(_))));
    verdict.failure = verdict.failure.or((needed_kill.get() && !is_decided).then_some(KILLED));
    Ok(verdict)
}

async fn reach(agent: &Rc<Agent>, goal: &Goal) {
    let finished = agent.until(|| is_finished(agent).then_some(()));
    match goal {
        Goal::AllEnded => finished.await,
        Goal::JobEnded(job) => agent.until(|| has_ended(agent, job).then_some(())).await,
        Goal::ReadyFor(delay) => {
            let is_up = |pod: &PodHandle| {
                pod.machine().progress().ready_since.is_some() || pod.machine().stage() >= Stage::Released
            };
            let timer = async {
                agent.until(|| holds_for_all(agent, is_up).then_some(())).await;
                sleep(*delay).await;
            };
            tokio::select! { () = finished => {}, () = timer => {} }
        }
    }
}

impl Verdict {
    fn of(agent: &Agent, plan: &Plan, interruption: Option<Interruption>) -> Self {
        let failure = match &plan.goal {
            Goal::JobEnded(job) => failure_of_job(agent, job),
            Goal::AllEnded | Goal::ReadyFor(_) => first_failure(agent),
        };
        let shortfall = interruption.and_then(|it| plan.shortfall(it, |job| has_ended(agent, job)));
        let is_timeout = matches!(interruption, Some(Interruption::Timeout(_)));
        let undone = agent.pods().into_iter().filter(|pod| is_timeout && pod.machine().phase() != Phase::Succeeded);
        let undone_pods = undone.map(|pod| (pod.key.clone(), pod.machine().why(clock::now()).to_string())).collect();
        Self { failure, shortfall, undone_pods }
    }

    /// Last of all, where a reader of a CI log looks first.
    fn conclude(self) -> ExitCode {
        for (PodKey { namespace, name: pod }, message) in self.undone_pods {
            tracing::warn!(event = "run_cut_off", namespace, pod, message);
        }
        if let Some(message) = &self.shortfall {
            tracing::error!(event = "run_cut_off", message);
        }
        ExitCode::from(self.failure.unwrap_or(self.shortfall.is_some().into()))
    }
}

fn has_ended(agent: &Agent, job: &ObjectKey) -> bool {
    agent.core().controller.jobs().get(job).is_some_and(Option::is_some)
}

fn holds_for_all(agent: &Rc<Agent>, holds: impl Fn(&PodHandle) -> bool) -> bool {
    // One pod's progress may be the cue for another: a workload's next, or one that was waiting for room.
    let core = agent.core();
    core.is_settled() && !core.controller.is_about_to_create() && agent.pods().iter().all(|pod| holds(pod))
}

fn is_finished(agent: &Rc<Agent>) -> bool {
    holds_for_all(agent, |pod| pod.machine().stage() >= Stage::Released && !pod.is_deleted())
        && agent.core().controller.jobs().values().all(Option::is_some)
        && agent.core().store.of_kind(Kind::CronJob).next().is_none()
}

/// A Job's failed pod counts only if the Job has failed.
fn first_failure(agent: &Agent) -> Option<u8> {
    let jobs = agent.core().controller.jobs().clone();
    let failures = agent.pods().into_iter().filter_map(|pod| {
        let (machine, owner) = (pod.machine(), &pod.origin().owner);
        let counts = owner.kind != Kind::Job || matches!(jobs.get(owner), Some(Some(JobVerdict::Failed { .. })));
        let code = machine.exit_code().or((machine.phase() == Phase::Failed).then_some(1)).filter(|_| counts)?;
        Some((machine.progress().end.map(|end| Reverse(end.at)), as_failure(code)))
    });
    let job_failed = jobs.values().any(|verdict| matches!(verdict, Some(JobVerdict::Failed { .. })));
    failures.max_by_key(|(earliness, _)| *earliness).map(|(_, code)| code).or(job_failed.then_some(1))
}

/// That of its first pod to fail. Under `OnFailure` no pod fails by itself, so there a container's last run tells.
fn failure_of_job(agent: &Agent, job: &ObjectKey) -> Option<u8> {
    let has_failed = matches!(agent.core().controller.jobs().get(job), Some(Some(JobVerdict::Failed { .. })));
    let failures = agent.pods().into_iter().filter(|pod| pod.origin().owner == *job).filter_map(|pod| {
        let machine = pod.machine();
        let code = machine.exit_code().or_else(|| machine.last_failure_code())?;
        Some((machine.progress().end.map(|end| Reverse(end.at)), as_failure(code)))
    });
    has_failed.then(|| failures.max_by_key(|(earliness, _)| *earliness).map_or(1, |(_, code)| code))
}

fn as_failure(code: i32) -> u8 {
    u8::try_from(code).unwrap_or(1).max(1)
}
