//! `podward events`: the lifecycle events that the agent keeps.

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::Result;

use super::Globals;
use super::select::{self, Labels, Namespaces};
use crate::log::readable;
use crate::pod::Level;
use crate::server::protocol::{Events, Get, Scope};
use crate::spec::{Kind, ObjectKey};
use crate::text::{Palette, printable_json};
use crate::worker::io::PodEvent;

/// Print what has happened to pods and their owners, also to those that are gone
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  podward events web\n  podward events deploy/web\n  podward events -A -f -o json")]
pub struct Args {
    /// Only this pod's, or those of KIND/NAME and its pods
    #[arg(num_args = 0..=2, value_name = "OBJECT")]
    words: Vec<String>,
    /// The same, as kubectl spells it
    #[arg(long = "for", value_name = "KIND/NAME", conflicts_with = "words")]
    object: Option<String>,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    namespaces: Namespaces,
    /// Keep printing new events
    #[arg(short, long, short_alias = 'w', alias = "watch")]
    follow: bool,
    /// One object a line, with the log's keys
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
}

pub fn history(globals: &Globals, scope: Scope) -> Result<Vec<PodEvent>> {
    globals.ask(&Events { scope, follow: false })?.one()
}

/// A CronJob's Jobs are told by their names, since they may be gone.
fn is_of(event: &PodEvent, owner: &ObjectKey) -> bool {
    let is_its_job = |short: &str| {
        let rest = short.strip_prefix("job/").and_then(|name| name.strip_prefix(&owner.name)?.strip_prefix('-'));
        rest.is_some_and(|rest| rest.trim_start_matches("manual-").parse::<u64>().is_ok())
    };
    event.owner.as_ref().is_some_and(|it| *it == owner.short() || (owner.kind == Kind::CronJob && is_its_job(it)))
}

/// Of an object and its pods.
pub fn history_of(globals: &Globals, key: &ObjectKey) -> Result<Vec<PodEvent>> {
    let all = history(globals, Scope { namespace: Some(key.namespace.clone()), name: None })?;
    Ok(all.into_iter().filter(|event| is_of(event, key)).collect())
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let words = args.object.clone().map_or(args.words.clone(), |word| vec![word]);
    let (name, owner) = match (!words.is_empty()).then(|| select::one_object(&words, "")) {
        None => (None, None),
        Some(key) if key.kind == Kind::Pod => (Some(key.name), None),
        Some(key) if key.kind.is_workload() || matches!(key.kind, Kind::Job | Kind::CronJob) => (None, Some(key)),
        Some(key) => select::wrong_usage(&format!("a {:?} has no events; name a pod, a workload or a Job", key.kind)),
    };
    let (scope, mut selected) = (args.namespaces.scope(name), BTreeSet::new());
    let mut client = globals.ask(&Events { scope: scope.clone(), follow: args.follow })?;
    let (palette, mut is_empty) = (Palette::of(&stdout()), true);
    while let Some(mut events) = client.next()? {
        events.retain(|event| owner.as_ref().is_none_or(|owner| is_of(event, owner)));
        if args.labels.selector.is_some() && !events.is_empty() {
            // An event has no labels, so its pod has to be there still.
            let pods = globals.ask(&Get { scope: scope.clone(), watch: false })?.one()?.pods;
            selected.extend(pods.into_iter().filter(|pod| args.labels.select(pod)).map(|pod| pod.view.metadata.uid));
            events.retain(|event| selected.contains(&event.uid));
        }
        is_empty &= events.is_empty();
        for whole @ PodEvent { event, namespace, pod, owner, .. } in &events {
            let pod = owner.as_ref().filter(|_| pod.is_empty()).unwrap_or(pod);
            let subject = [args.namespaces.all_namespaces.then_some(namespace), Some(pod), event.container.as_ref()];
            let subject = subject.into_iter().flatten().cloned().collect::<Vec<_>>().join("/");
            let level = if event.level == Level::Warn { "warn" } else { "info" };
            let line = match args.output {
                Some(Format::Json) => printable_json(serde_json::to_string(whole)?),
                None => readable(palette, event.timestamp, level, &subject, &event.message, event.cause.as_deref()),
            };
            writeln!(stdout(), "{line}")?;
        }
    }
    if is_empty {
        super::note("No events.");
    }
    Ok(ExitCode::SUCCESS)
}
