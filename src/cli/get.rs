//! `podward get`: pods, in kubectl's columns.

use std::collections::BTreeMap;
use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::select::{self, Namespaces};
use super::table::Table;
use super::{Globals, note, services};
use crate::clock;
use crate::pod::{ContainerPhase, Phase, Wall};
use crate::problem::Problem;
use crate::server::protocol::{Get, ObjectRow, Objects, PodReport, Scope, Snapshot};
use crate::server::{PodList, PodView};
use crate::spec::PodKey;
use crate::spec::{Kind, Role};
use crate::text::{Colour, Palette, printable, printable_json, printable_yaml};

/// List pods, and the files that were refused
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward get -A -w
  podward get web -o json
  podward get all")]
pub struct Args {
    /// A pod's name, or a kind such as pods, services, endpoints, deploy or pvc, or all
    #[arg(num_args = 0..=2, value_name = "POD")]
    words: Vec<String>,
    #[command(flatten)]
    namespaces: Namespaces,
    /// Keep printing changes
    #[arg(short, long)]
    watch: bool,
    /// One pod is a v1.Pod in JSON or YAML, and several are a v1.PodList
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let (kind, name) = match &args.words[..] {
        [] => (Some(Kind::Pod), None),
        [word] if word == "all" => (None, None),
        [word]
            if !word.contains(['/', '.'])
                && let Some(kind) = select::kind(word) =>
        {
            (Some(kind), None)
        }
        words => match &select::objects(words)[..] {
            [(kind, name)] => (Some(*kind), Some(name.clone())),
            _ => select::wrong_usage("name one pod, or none for all"),
        },
    };
    let scope = args.namespaces.scope(name);
    match kind {
        Some(Kind::Pod) => pods(&args, scope, globals),
        Some(kind @ (Kind::Service | Kind::Endpoints)) if !args.watch => services(&args, kind, &scope, globals),
        _ => objects(&args, kind, &scope, globals),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn services(args: &Args, kind: Kind, scope: &Scope, globals: &Globals) -> Result<()> {
    let list = services::ask(globals, scope)?;
    let shown = list.services.iter().filter(|it| kind == Kind::Service || it.service.spec.external_name.is_none());
    match args.output {
        Some(format @ (Format::Json | Format::Yaml)) => {
            match &shown.map(|report| services::object(kind, report, list.host)).collect::<Vec<_>>()[..] {
                [object] if scope.key().is_some() => print(format, object, false),
                items => print(format, &serde_json::json!({"apiVersion": "v1", "kind": "List", "items": items}), false),
            }
        }
        _ => Table::new(services::columns(kind, args.output.is_some()), args.namespaces.all_namespaces, args.watch)
            .print(shown.map(|report| services::row(kind, report, list.host)).collect()),
    }?;
    show_problems(&list.problems);
    Ok(())
}

fn objects(args: &Args, kind: Option<Kind>, scope: &Scope, globals: &Globals) -> Result<()> {
    if args.watch || args.output.is_some_and(|format| format != Format::Wide) {
        select::wrong_usage("-w is for pods only, and -o json and -o yaml for pods, Services and endpoints");
    }
    let mut found = globals.ask(&Objects)?.one()?;
    found.retain(|row| {
        kind.is_none_or(|kind| row.key.known().is_some_and(|key| key.kind == kind))
            && scope.covers(row.key.namespace(), row.key.name())
    });
    ensure!(
        scope.name.is_none() || !found.is_empty(),
        "there is no such object; `podward get all -A` lists what there is"
    );
    let rows = found.into_iter().map(|ObjectRow { key, source, uid }| {
        let (uid, generation) = uid.map_or(("<none>".into(), "<none>".into()), |(uid, count)| (uid, count.to_string()));
        vec![key.namespace().to_owned(), key.short(), source, generation, uid]
    });
    let columns = ["NAMESPACE", "NAME", "SOURCE", "GENERATION", "UID"];
    Table::new(&columns[..if args.output.is_some() { 5 } else { 3 }], args.namespaces.all_namespaces, args.watch)
        .print(rows.collect())
}

fn pods(args: &Args, scope: Scope, globals: &Globals) -> Result<()> {
    let mut client = globals.ask(&Get { scope: scope.clone(), watch: args.watch })?;
    let columns = ["NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS", "AGE", "IP", "SOURCE"];
    let mut table = Table::new(
        &columns[..if args.output == Some(Format::Wide) { 8 } else { 6 }],
        args.namespaces.all_namespaces,
        args.watch,
    );
    let (mut shown, mut problems) = (BTreeMap::<PodKey, Vec<String>>::new(), Vec::new());
    while let Some(Snapshot { pods, gone, problems: current, .. }) = client.next()? {
        let is_missing = pods.is_empty() && !args.watch && scope.name.is_some();
        match args.output {
            _ if is_missing => {}
            Some(format @ (Format::Json | Format::Yaml)) if args.watch || scope.key().is_some() => {
                pods.iter().try_for_each(|pod| print(format, &pod.view, args.watch))?;
            }
            Some(format @ (Format::Json | Format::Yaml)) => {
                print(format, &PodList::new(pods.into_iter().map(|pod| pod.view).collect()), false)?
            }
            _ if pods.is_empty() && !args.watch => note(
                &scope
                    .namespace
                    .as_ref()
                    .map_or("No pods.".into(), |name| format!("No pods in namespace {}.", printable(name))),
            ),
            _ => {
                let mut rows = Vec::new();
                for (key, row) in pods.iter().map(|pod| (PodKey::of_meta(&pod.view.metadata.meta), row(pod))) {
                    // A change that no column shows, or only the age does, is not worth a line.
                    if shown
                        .insert(key, row.clone())
                        .is_none_or(|before| before[..5] != row[..5] || before[6] != row[6])
                    {
                        rows.push(row);
                    }
                }
                rows.extend(
                    gone.iter()
                        .filter_map(|key| shown.remove(key))
                        .map(|row| [&row[..3], &["Deleted".into()], &row[4..]].concat()),
                );
                table.print(rows)?;
            }
        }
        show_problems(&current.iter().filter(|problem| !problems.contains(*problem)).cloned().collect::<Vec<_>>());
        problems = current;
        ensure!(!is_missing, scope.key().map_or("there is no such pod in any namespace".into(), |key| key.not_found()));
    }
    Ok(())
}

fn print(format: Format, value: &impl Serialize, in_stream: bool) -> Result<()> {
    let text = match format {
        Format::Yaml => {
            format!("{}{}", if in_stream { "---\n" } else { "" }, printable_yaml(&serde_json::to_value(value)?)?)
        }
        _ => printable_json(serde_json::to_string_pretty(value)?),
    };
    Ok(writeln!(stdout(), "{}", text.trim_end())?)
}

pub fn show_problems(problems: &[Problem]) {
    for Problem { message, cause, .. } in problems {
        note(&format!("\n{} {}", Palette::of(&stderr()).paint(Colour::Red, "problem:"), printable(message)));
        cause.split(" | ").for_each(|cause| note(&format!("  {}", printable(cause))));
    }
}

fn row(PodReport { view, source, .. }: &PodReport) -> Vec<String> {
    let (spec, meta) = (&view.spec, &view.metadata.meta);
    let lasting = spec.all_containers().enumerate().filter(|&(index, _)| spec.role(index).is_lasting());
    let lasting: Vec<_> = lasting.filter_map(|(_, container)| view.status.container(&container.name)).collect();
    let restarts: u64 = view.status.all_containers().map(|container| u64::from(container.restart_count)).sum();
    let last_exit = view
        .status
        .all_containers()
        .filter_map(|container| container.last_state.terminated.as_ref()?.finished_at)
        .max();
    vec![
        meta.namespace.clone(),
        meta.name.clone(),
        format!("{}/{}", lasting.iter().filter(|container| container.ready).count(), lasting.len()),
        status(view),
        last_exit.filter(|_| restarts > 0).map_or(restarts.to_string(), |at| format!("{restarts} ({} ago)", age(at))),
        age(view.metadata.creation_timestamp),
        view.status.pod_ip.map_or("<none>".into(), |ip| ip.to_string()),
        source.clone(),
    ]
}

pub fn age(since: Wall) -> String {
    crate::pod::human(std::time::Duration::from_secs(clock::now().wall.since(since).as_secs()))
}

/// The most telling word for the pod, chosen as kubectl chooses it.
fn status(PodView { metadata, spec, status, .. }: &PodView) -> String {
    let reason = |state: &ContainerPhase| match state {
        ContainerPhase::Waiting { reason, .. } => Some(reason.clone()),
        ContainerPhase::Terminated(exit) => Some(exit.reason.clone()),
        ContainerPhase::Running { .. } => None,
    };
    let inits = &status.init_container_statuses;
    let has_passed = |index: usize| {
        if spec.role(index) == Role::Init {
            inits[index].ready
        } else {
            inits[index].started || status.phase.is_terminal()
        }
    };
    let apps_have_begun =
        status.container_statuses.iter().any(|app| app.container_id.is_some()) && status.phase != Phase::Pending;
    let mut troubles = status.container_statuses.iter().filter_map(|app| reason(&app.state));
    match (0..inits.len()).find(|&index| !has_passed(index) && !apps_have_begun) {
        _ if status.phase == Phase::Unknown => "Unknown".into(),
        _ if metadata.deletion_timestamp.is_some() => "Terminating".into(),
        _ if let Some(reason) = &status.reason => reason.clone(),
        Some(index) => format!(
            "Init:{}",
            reason(&inits[index].state)
                .filter(|reason| reason != "PodInitializing")
                .unwrap_or(format!("{index}/{}", inits.len()))
        ),
        None if status.phase == Phase::Succeeded => "Completed".into(),
        None => troubles.find(|reason| reason != "Completed").unwrap_or(status.phase.to_string()),
    }
}
