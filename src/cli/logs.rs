//! `podward logs`. It reads the files itself, so a slow reader costs the agent nothing.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};

use super::Globals;
use super::output::{Merger, POLL};
use super::select::{self, OnePod};
use crate::clock::{self, parse_duration};
use crate::host::{LogReader, log_file_name};
use crate::pod::{ContainerPhase, ContainerStatus};
use crate::server::protocol::PodReport;

/// Print a container's output
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward logs web -f --tail 20
  podward logs web -c proxy --previous
  podward logs web --all-containers --since 5m --timestamps")]
pub struct Args {
    #[command(flatten)]
    pod: OnePod,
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

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let (mut report, _, mut client) = select::look_up(globals, &args.pod.key(), args.follow)?;
    let chosen = if args.all_containers { None } else { Some(select::container(&report, args.container.as_deref())?) };
    let mut merger = Merger::default();
    merger.timestamps = args.timestamps;
    merger.since =
        args.since.map(|since| clock::now().wall.timestamp().checked_sub(since).unwrap_or(jiff::Timestamp::MIN));
    let (uid, mut opened, mut tail) =
        (report.view.metadata.uid.clone(), BTreeMap::new(), args.tail.and_then(|lines| usize::try_from(lines).ok()));
    loop {
        for (index, status, attempt) in logs_of(&report, chosen, args.previous) {
            let is_new = opened.get(&index).is_none_or(|&open| open < attempt && args.all_containers);
            if is_new {
                let label = if args.all_containers { status.name.clone() } else { String::new() };
                merger.add(label, LogReader::open(report.log_dir.join(log_file_name(&status.name, attempt)), tail))?;
                opened.insert(index, attempt);
            }
        }
        let has_ended = report.view.status.phase.is_terminal();
        if opened.is_empty() && (!args.follow || has_ended) {
            bail!(if args.previous {
                "there has been no restart, so there is no previous log".into()
            } else {
                format!("there is no output yet. {}", report.why)
            });
        }
        let runs = |(index, status, attempt): (usize, &ContainerStatus, u32)| {
            opened.get(&index) == Some(&attempt) && matches!(status.state, ContainerPhase::Running { .. })
        };
        let goes_on = logs_of(&report, chosen, false).into_iter().any(runs)
            || (!has_ended && (args.all_containers || opened.is_empty()));
        if !args.follow || !goes_on {
            break;
        }
        tail = None;
        while !client.has_answer_within(if merger.print()? { Duration::from_micros(1) } else { POLL }) {}
        let mut snapshot = client.one()?;
        report = snapshot.pods.pop().unwrap_or(report);
        if !snapshot.gone.is_empty() || report.view.metadata.uid != uid {
            break;
        }
    }
    merger.finish()?;
    Ok(ExitCode::SUCCESS)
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
