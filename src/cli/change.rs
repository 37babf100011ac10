//! `delete`, `restart` and `wait`: the agent does the work, and says in a line what came of it.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::select::{self, Namespace, OnePod};
use super::{Globals, read_manifests};
use crate::clock::parse_duration;
use crate::pod::Grace;
use crate::server::protocol::{self, Condition, Request};
use crate::spec::{AnyKey, ObjectKey};

/// Remove applied objects, and stop their pods in order. Deleting a claim deletes its data
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  podward delete web\n  podward delete deploy/api pvc/data\n  podward delete -f app.yaml --grace-period 5"
)]
pub struct Delete {
    /// NAME for a pod, else KIND NAME... or KIND/NAME...
    #[arg(required_unless_present = "filename", conflicts_with = "filename", value_name = "OBJECT")]
    words: Vec<String>,
    /// The objects of these manifests
    #[arg(short, long, num_args = 1.., value_name = "FILE")]
    filename: Vec<PathBuf>,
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
    pod: OnePod,
    /// Only this one [default: all that run, in the pod's order]
    #[arg(short, long)]
    container: Option<String>,
}

/// Wait for a pod to appear and be ready, to succeed, or to go
#[derive(clap::Args)]
#[command(after_help = "Example:\n  podward wait web --for ready --timeout 2m")]
pub struct Wait {
    #[command(flatten)]
    pod: OnePod,
    /// What to wait for
    #[arg(long = "for", value_name = "CONDITION", ignore_case = true)]
    until: Condition,
    /// Then give up, and say why the pod is not there yet
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,
}

pub fn delete(args: Delete, globals: &Globals) -> Result<ExitCode> {
    let namespace = &args.namespace.namespace;
    let keys = if args.filename.is_empty() {
        keys_of(&args.words, namespace, globals)
    } else {
        let Some(documents) = read_manifests(&args.filename, Some(namespace)) else { return Ok(ExitCode::FAILURE) };
        documents.into_iter().map(|document| document.key).collect()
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
    tell(globals, &protocol::Restart { pod: args.pod.key(), container: args.container })
}

pub fn wait(args: Wait, globals: &Globals) -> Result<ExitCode> {
    tell(globals, &protocol::Wait { pod: args.pod.key(), until: args.until, timeout: args.timeout })
}

pub fn tell(globals: &Globals, request: &impl Request<Answer = String>) -> Result<ExitCode> {
    let lines = globals.ask(request)?.one()?;
    lines.lines().try_for_each(|line| writeln!(stdout(), "{}", crate::text::printable(line)))?;
    Ok(ExitCode::SUCCESS)
}
