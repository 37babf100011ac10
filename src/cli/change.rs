//! `delete`, `restart` and `wait`: the agent does the work, and says in a line what came of it.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::select::{self, Labels, Namespace, Objects, OneObject};
use super::{Globals, read_manifests};
use crate::clock::parse_duration;
use crate::manifest::{Document, written_labels};
use crate::pod::Grace;
use crate::server::protocol::{self, Condition, Request};
use crate::spec::{AnyKey, Kind, ObjectKey, PodKey};

/// Remove applied objects, and stop their pods in order. Deleting a claim deletes its data
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  podward delete web\n  podward delete deploy/api pvc/data\n  podward delete -f app.yaml --grace-period 5"
)]
pub struct Delete {
    /// NAME for a pod, else KIND NAME... or KIND/NAME...; with -l, a KIND, or all for pods, workloads and Services
    #[arg(required_unless_present = "filename", conflicts_with = "filename", value_name = "OBJECT")]
    words: Vec<String>,
    /// The objects of these manifests
    #[arg(short, long, num_args = 1.., value_name = "FILE")]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    namespace: Namespace,
    /// In place of terminationGracePeriodSeconds. It can shorten a stop that has begun
    #[arg(long, value_name = "SECONDS")]
    grace_period: Option<u32>,
    /// SIGKILL at once, with no hook and no order
    #[arg(long)]
    force: bool,
    /// Return only when the pods are gone
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    wait: bool,
    /// An object that does not exist is no error
    #[arg(long)]
    ignore_not_found: bool,
}

/// Stop containers gracefully and start them again, in the same sandbox and with no back-off
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  podward restart web\n  podward restart web -c proxy")]
pub struct Restart {
    #[command(flatten)]
    pod: OneObject,
    /// Only this one [default: all that run, in the pod's order]
    #[arg(short, long)]
    container: Option<String>,
}

/// Wait for a pod, workload or Job to appear and be ready, to succeed, or to go
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  podward wait web --for ready --timeout 2m\n  podward wait deploy/api job/migrate --for deleted\n  podward wait jobs -l app=shop --for succeeded"
)]
pub struct Wait {
    #[command(flatten)]
    objects: Objects,
    /// What to wait for
    #[arg(long = "for", value_name = "CONDITION", ignore_case = true)]
    until: Condition,
    /// Then give up, and say why it is not there yet
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,
}

pub fn delete(args: Delete, globals: &Globals) -> Result<ExitCode> {
    let namespace = &args.namespace.namespace;
    let keys = if args.words == ["all"] && args.labels.selector.is_some() {
        // As with kubectl, `all` leaves the data alone.
        let is_data = |key: &ObjectKey| {
            matches!(key.kind, Kind::PersistentVolumeClaim | Kind::PersistentVolume | Kind::ConfigMap | Kind::Secret)
        };
        let rows = globals.ask(&protocol::Objects)?.one()?.into_iter().filter(|row| args.labels.matches(&row.labels));
        rows.map(|row| row.key)
            .filter(|key| key.namespace() == namespace && key.known().is_some_and(|key| !is_data(key)))
            .collect()
    } else if args.filename.is_empty() && args.labels.selector.is_some() {
        select::keys(globals, &args.words, &args.labels, namespace)?.into_iter().map(AnyKey::Known).collect()
    } else if args.filename.is_empty() {
        keys_of(&args.words, namespace, globals)
    } else {
        let Some(documents) = read_manifests(&args.filename, Some(namespace)) else { return Ok(ExitCode::FAILURE) };
        let is_selected = |it: &Document| args.labels.matches(&written_labels(&it.json).unwrap_or_default());
        documents.into_iter().filter(is_selected).map(|document| document.key).collect()
    };
    let grace = if args.force { Grace::Kill } else { args.grace_period.map_or(Grace::FromSpec, Grace::Seconds) };
    tell(globals, &protocol::Delete { keys, grace, wait: args.wait, ignore_missing: args.ignore_not_found })
}

/// Only the agent knows which of the kinds that podward skips it has stored.
fn keys_of(words: &[String], namespace: &str, globals: &Globals) -> Vec<AnyKey> {
    let is_foreign = |word: &String| word.split_once('/').is_some_and(|(kind, _)| select::kind(kind).is_none());
    let stored = words.iter().any(is_foreign).then(|| globals.ask(&protocol::Objects).ok()?.one().ok()).flatten();
    let is_named = |key: &AnyKey| key.known().is_none() && key.namespace() == namespace && words.contains(&key.short());
    let skipped: Vec<_> = stored.into_iter().flatten().map(|row| row.key).filter(is_named).collect();
    let rest: Vec<_> = words.iter().filter(|word| skipped.iter().all(|key| key.short() != **word)).cloned().collect();
    let known =
        select::objects(&rest).into_iter().map(|(kind, name)| AnyKey::Known(ObjectKey::new(kind, namespace, &name)));
    known.chain(skipped).collect()
}

pub fn restart(args: Restart, globals: &Globals) -> Result<ExitCode> {
    let key = args.pod.key();
    if key.kind != Kind::Pod {
        select::wrong_usage("name one pod; `podward rollout restart` replaces all of a workload's");
    }
    tell(globals, &protocol::Restart { pod: PodKey::named(&key), container: args.container })
}

pub fn wait(Wait { objects, until, timeout }: Wait, globals: &Globals) -> Result<ExitCode> {
    let (keys, began) = (objects.keys(globals, until == Condition::Deleted)?, std::time::Instant::now());
    for kind in keys.iter().map(|key| key.kind).filter(|kind| !matches!(kind, Kind::Pod | Kind::Job)) {
        match until {
            Condition::Deleted => {}
            Condition::Ready if kind.is_workload() => {}
            Condition::Ready => {
                select::wrong_usage(&format!("a {kind:?} is never ready; name a pod, a workload or a Job"))
            }
            Condition::Succeeded => select::wrong_usage(&format!("a {kind:?} never succeeds; name a pod or a Job")),
        }
    }
    for (index, key) in keys.into_iter().enumerate() {
        let timeout = timeout.saturating_sub(if index == 0 { Duration::ZERO } else { began.elapsed() });
        tell(globals, &protocol::Wait { key, until, timeout })?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn tell(globals: &Globals, request: &impl Request<Answer = String>) -> Result<ExitCode> {
    let lines = globals.ask(request)?.one()?;
    lines.lines().try_for_each(|line| writeln!(stdout(), "{}", crate::text::printable(line)))?;
    Ok(ExitCode::SUCCESS)
}
