//! `podward logs`. It reads the files itself, so a slow reader costs the agent nothing.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};

use super::Globals;
use super::output::{Merger, POLL};
use super::select::{self, Labels, Namespace};
use crate::clock::{self, parse_duration};
use crate::host::{LogReader, log_file_name};
use crate::pod::{ContainerPhase, ContainerStatus};
use crate::server::protocol::{Get, PodReport, Scope};
use crate::spec::{Kind, PodKey};

/// Print a container's output
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward logs web -f --tail 20
  podward logs deploy/web --all-pods -f
  podward logs -l app=web --tail 10
  podward logs web -c proxy --previous
  podward logs web --all-containers --since 5m --timestamps")]
pub struct Args {
    /// NAME for a pod, or KIND/NAME for one of its pods
    #[arg(required_unless_present = "selector", conflicts_with = "selector", num_args = 1..=2, value_name = "OBJECT")]
    words: Vec<String>,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    namespace: Namespace,
    /// Every pod's of KIND/NAME, merged by time. With -f, new pods join in
    #[arg(long)]
    all_pods: bool,
    /// Begin each line with its pod and container, as with several pods
    #[arg(long)]
    prefix: bool,
    /// The container [default: the first app]
    #[arg(short, long)]
    container: Option<String>,
    /// Every container's, merged by time
    #[arg(long, conflicts_with = "container")]
    all_containers: bool,
    /// Keep printing until the container exits, or with --all-containers until the pod ends
    #[arg(short, long, conflicts_with = "previous")]
    follow: bool,
    /// Of the run before the last restart
    #[arg(short, long)]
    previous: bool,
    /// Only this many lines from the end; -1 is all
    #[arg(long, value_name = "LINES", allow_negative_numbers = true)]
    tail: Option<i64>,
    /// Only lines newer than this, such as 30s or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Begin each line with its time
    #[arg(long)]
    timestamps: bool,
}

/// A pod whose logs are printed.
struct Followed {
    report: PodReport,
    /// `None` for all containers.
    chosen: Option<usize>,
    /// The attempt whose log is open, by container.
    opened: BTreeMap<usize, u32>,
}

type Filter = Box<dyn Fn(&PodReport) -> bool>;

/// Where to look, which pods are meant there, and whether that may be several.
fn wanted(args: &Args, globals: &Globals) -> Result<(Scope, Filter, bool)> {
    let namespace = &args.namespace.namespace;
    let everywhere = Scope { namespace: Some(namespace.clone()), name: None };
    if let Some(selector) = args.labels.selector.clone() {
        return Ok((everywhere, Box::new(move |pod| selector.matches(&pod.view.metadata.meta.labels)), true));
    }
    let key = select::one_object(&args.words, namespace);
    if args.all_pods && key.kind != Kind::Pod {
        select::one_pod(globals, &key.short(), namespace)?;
        return Ok((everywhere, Box::new(select::belonging(globals, &key)?), true));
    }
    let pod = select::pod_for(globals, &key)?;
    let uid = select::look_up(globals, &pod, false)?.0.view.metadata.uid;
    // In a rollout it goes on under another name.
    let scope = if args.follow { everywhere } else { Scope::of(&pod) };
    Ok((scope, Box::new(move |pod| pod.view.metadata.uid == uid), false))
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let (scope, is_wanted, is_many) = wanted(&args, globals)?;
    let mut client = globals.ask(&Get { scope, watch: args.follow })?;
    let mut merger = Merger::default();
    merger.timestamps = args.timestamps;
    merger.since =
        args.since.map(|since| clock::now().wall.timestamp().checked_sub(since).unwrap_or(jiff::Timestamp::MIN));
    let (mut pods, mut tail) =
        (BTreeMap::<String, Followed>::new(), args.tail.and_then(|lines| usize::try_from(lines).ok()));
    for round in 0.. {
        let snapshot = client.one()?;
        let key_of = |report: &PodReport| PodKey::of_meta(&report.view.metadata.meta);
        pods.retain(|uid, pod| {
            let (key, mut changed) = (key_of(&pod.report), snapshot.pods.iter());
            changed.clone().any(|it| it.view.metadata.uid == *uid)
                || !(snapshot.gone.contains(&key) || changed.any(|it| key_of(it) == key))
        });
        for report in snapshot.pods.into_iter().filter(&is_wanted) {
            let uid = report.view.metadata.uid.clone();
            let (chosen, opened) = match pods.remove(&uid) {
                Some(known) => (known.chosen, known.opened),
                None if args.all_containers => (None, BTreeMap::new()),
                None => (Some(select::container(&report, args.container.as_deref())?), BTreeMap::new()),
            };
            pods.insert(uid, Followed { report, chosen, opened });
        }
        for Followed { report, chosen, opened } in pods.values_mut() {
            for (index, status, attempt) in logs_of(report, *chosen, args.previous) {
                if opened.get(&index).is_none_or(|&open| open < attempt && (args.all_containers || is_many)) {
                    let label = match is_many || args.prefix {
                        true => format!("{}/{}", report.view.metadata.meta.name, status.name),
                        false => {
                            if args.all_containers {
                                status.name.clone()
                            } else {
                                String::new()
                            }
                        }
                    };
                    let log = report.log_dir.join(log_file_name(&status.name, attempt));
                    merger.add_as(format!("{}{index}", report.view.metadata.uid), label, LogReader::open(log, tail))?;
                    opened.insert(index, attempt);
                }
            }
        }
        let goes_on = args.follow
            && ((is_many && (round > 0 || !pods.is_empty()) && pods.values().all(|pod| pod.may_have_successor()))
                || pods.values().any(|pod| pod.goes_on(args.all_containers || is_many)));
        if !goes_on && pods.values().all(|pod| pod.opened.is_empty()) && (round == 0 || !pods.is_empty()) {
            bail!(match pods.values().next() {
                None => "there is no such pod; `podward get -A` lists the pods".into(),
                Some(_) if args.previous => "there has been no restart, so there is no previous log".into(),
                Some(pod) => format!("there is no output yet. {}", pod.report.why),
            });
        }
        if !goes_on {
            break;
        }
        tail = None;
        while !client.has_answer_within(if merger.print()? { Duration::from_micros(1) } else { POLL }) {}
    }
    merger.finish()?;
    Ok(ExitCode::SUCCESS)
}

impl Followed {
    fn may_have_successor(&self) -> bool {
        let PodReport { view, owners, .. } = &self.report;
        view.metadata.deletion_timestamp.is_some() || owners.iter().any(|owner| owner.kind == Kind::CronJob)
    }

    fn goes_on(&self, follows_restarts: bool) -> bool {
        let runs = |(index, status, attempt): (usize, &ContainerStatus, u32)| {
            self.opened.get(&index) == Some(&attempt) && matches!(status.state, ContainerPhase::Running { .. })
        };
        logs_of(&self.report, self.chosen, false).into_iter().any(runs)
            || (!self.report.view.status.phase.is_terminal() && (follows_restarts || self.opened.is_empty()))
    }
}

/// The containers that have a log, each with its index and the attempt whose log is meant.
fn logs_of(report: &PodReport, chosen: Option<usize>, previous: bool) -> Vec<(usize, &ContainerStatus, u32)> {
    let indexes = (0..report.containers.len()).filter(|&index| chosen.is_none_or(|chosen| chosen == index));
    let log = |index: usize| {
        let status = report.view.status.container(&report.view.spec.container(index).name)?;
        let ended = report.containers[index].last_exit.as_ref().map(|&(attempt, _)| attempt);
        Some((index, status, status.logged_attempt(ended, previous)?))
    };
    indexes.filter_map(log).collect()
}
