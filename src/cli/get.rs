//! `podward get`: pods and other objects, in kubectl's columns.

use std::collections::BTreeMap;
use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::select::{self, Labels, Namespaces};
use super::table::Table;
use super::{Globals, columns, note, services, status};
use crate::clock;
use crate::pod::{ContainerPhase, Phase, Wall};
use crate::problem::Problem;
use crate::server::protocol::{Get, Inspect, Inspection, ObjectReport, ObjectRow, Objects, PodReport, Scope, Snapshot};
use crate::server::{PodList, PodView};
use crate::spec::PodKey;
use crate::spec::{Kind, ObjectKey, Role};
use crate::text::{Colour, Palette, printable, printable_json, printable_yaml};

/// List pods or other objects, and the files that were refused
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward get -A -w
  podward get web -o json
  podward get deploy,jobs -l app=shop
  podward get all")]
pub struct Args {
    /// Pods' names, KIND/NAME..., kinds such as pods, deploy, jobs, cronjobs or services, or all
    #[arg(value_name = "OBJECT")]
    words: Vec<String>,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    namespaces: Namespaces,
    /// Keep printing changes
    #[arg(short, long)]
    watch: bool,
    /// JSON and YAML have Kubernetes' objects, with their status
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
    Name,
}

/// What one kind or name has brought, while there may be more.
#[derive(Default)]
struct Output {
    /// For one list of them all.
    items: Option<Vec<Value>>,
    has_table: bool,
    problems: Vec<Problem>,
}

impl Args {
    fn table(&self, header: &[&str]) -> Table {
        Table::new(header, self.namespaces.all_namespaces, self.watch)
    }

    fn data_format(&self) -> Option<Format> {
        self.output.filter(|format| matches!(format, Format::Json | Format::Yaml))
    }
}

impl Output {
    fn documents(&mut self, args: &Args, scope: &Scope, documents: Vec<Value>) -> Result<()> {
        let format = args.data_format().unwrap_or(Format::Json);
        match &mut self.items {
            Some(items) => items.extend(documents),
            None if args.watch || scope.key().is_some() => {
                documents.iter().try_for_each(|it| print(format, it, args.watch))?
            }
            None => print(format, &json!({"apiVersion": "v1", "kind": "List", "items": documents}), false)?,
        }
        Ok(())
    }

    /// The second column is the name.
    fn rows(&mut self, args: &Args, kind: Kind, table: &mut Table, rows: Vec<Vec<String>>) -> Result<()> {
        if args.output == Some(Format::Name) {
            return rows
                .iter()
                .try_for_each(|row| Ok(writeln!(stdout(), "{}/{}", kind.lower_case(), printable(&row[1]))?));
        }
        if rows.is_empty() && !args.watch {
            let place = args.namespaces.scope(None).namespace.map(|it| format!(" in namespace {}", printable(&it)));
            let kinds = if kind == Kind::Pod {
                "pods".into()
            } else {
                format!("{}s", format!("{kind:?}").trim_end_matches('s'))
            };
            note(&format!("No {kinds}{}.", place.unwrap_or_default()));
            return Ok(());
        }
        if std::mem::replace(&mut self.has_table, true) && !args.watch {
            writeln!(stdout())?;
        }
        table.print(rows)
    }

    fn problems(&mut self, current: Vec<Problem>) {
        show_problems(&current.iter().filter(|it| !self.problems.contains(it)).cloned().collect::<Vec<_>>());
        self.problems = current;
    }
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let mut output = Output::default();
    if args.words == ["all"] {
        return sources(&args, None, &args.namespaces.scope(None), globals).map(|()| ExitCode::SUCCESS);
    }
    let wanted: Vec<_> = match select::kinds(&args.words) {
        Some(kinds) => kinds.into_iter().map(|kind| (kind, None)).collect(),
        None => select::objects(&args.words).into_iter().map(|(kind, name)| (kind, Some(name))).collect(),
    };
    if wanted.len() > 1 && args.watch {
        select::wrong_usage("-w takes one kind or one name");
    }
    output.items = args.data_format().filter(|_| wanted.len() > 1).map(|_| Vec::new());
    for (kind, name) in wanted {
        let scope = args.namespaces.scope(name);
        match kind {
            Kind::Pod => pods(&args, scope, globals, &mut output),
            Kind::Service | Kind::Endpoints => services(&args, kind, &scope, globals, &mut output),
            // A claim may be only a folder.
            Kind::PersistentVolumeClaim if args.data_format().is_none() && !args.watch => {
                sources(&args, Some(kind), &scope, globals)
            }
            _ => objects(&args, kind, scope, globals, &mut output),
        }?;
    }
    if let Some(items) = output.items.take() {
        output.documents(&args, &args.namespaces.scope(None), items)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn services(args: &Args, kind: Kind, scope: &Scope, globals: &Globals, output: &mut Output) -> Result<()> {
    if args.watch {
        select::wrong_usage("-w is not for Services and endpoints");
    }
    let list = services::ask(globals, scope)?;
    let shown = list.services.iter().filter(|it| kind == Kind::Service || it.service.spec.external_name.is_none());
    let shown = shown.filter(|it| args.labels.matches(&it.service.metadata.labels));
    if args.data_format().is_some() {
        output.documents(args, scope, shown.map(|report| services::object(kind, report, list.host)).collect())?;
    } else {
        let mut table = args.table(services::columns(kind, args.output.is_some()));
        output.rows(args, kind, &mut table, shown.map(|report| services::row(kind, report, list.host)).collect())?;
    }
    output.problems(list.problems);
    Ok(())
}

/// Objects of every kind, each with where it is from.
fn sources(args: &Args, kind: Option<Kind>, scope: &Scope, globals: &Globals) -> Result<()> {
    if args.watch || args.data_format().is_some() {
        select::wrong_usage("-w, -o json and -o yaml need a kind, such as `get deploy,svc`");
    }
    let mut found = globals.ask(&Objects)?.one()?;
    found.retain(|row| {
        kind.is_none_or(|kind| row.key.known().is_some_and(|key| key.kind == kind))
            && scope.covers(row.key.namespace(), row.key.name())
            && args.labels.matches(&row.labels)
    });
    ensure!(
        scope.name.is_none() || !found.is_empty(),
        "there is no such object; `podward get all -A` lists what there is"
    );
    if args.output == Some(Format::Name) {
        return found.iter().try_for_each(|row| Ok(writeln!(stdout(), "{}", printable(&row.key.short()))?));
    }
    let rows = found.into_iter().map(|ObjectRow { key, source, uid, .. }| {
        let (uid, generation) = uid.map_or(("<none>".into(), "<none>".into()), |(uid, count)| (uid, count.to_string()));
        vec![key.namespace().to_owned(), key.short(), source, generation, uid]
    });
    let columns = ["NAMESPACE", "NAME", "SOURCE", "GENERATION", "UID"];
    args.table(&columns[..if args.output.is_some() { 5 } else { 3 }]).print(rows.collect())
}

fn objects(args: &Args, kind: Kind, scope: Scope, globals: &Globals, output: &mut Output) -> Result<()> {
    let (selector, with_documents) = (args.labels.selector.clone(), args.data_format().is_some());
    let mut client =
        globals.ask(&Inspect { kind, scope: scope.clone(), selector, with_documents, watch: args.watch })?;
    let wide = if args.output == Some(Format::Wide) { &["SOURCE", "GENERATION", "UID"][..] } else { &[] };
    let mut table = args.table(&[&["NAMESPACE", "NAME"], columns::header(kind), &["AGE"], wide].concat());
    let mut shown = BTreeMap::new();
    while let Some(Inspection { mut objects, problems }) = client.next()? {
        if let Some(name) = scope.name.as_ref().filter(|_| objects.is_empty() && !args.watch) {
            output.problems(problems);
            bail!(ObjectKey::new(kind, scope.namespace.as_deref().unwrap_or("any"), name).not_found());
        }
        let before = std::mem::take(&mut shown);
        shown.extend(objects.iter().map(|it| (it.uid.clone(), (it.generation, it.report.clone()))));
        objects.retain(|it| before.get(&it.uid) != shown.get(&it.uid));
        if with_documents {
            output.documents(args, &scope, objects.iter().map(status::document).collect())?;
        } else {
            let row = |it: &ObjectReport| {
                let ObjectKey { namespace, name, .. } = it.object.key();
                let rest = [
                    it.created.map_or("<unknown>".into(), age),
                    it.source.clone(),
                    it.generation.to_string(),
                    it.uid.clone(),
                ];
                [namespace, name].into_iter().chain(columns::cells(it)).chain(rest).collect()
            };
            output.rows(args, kind, &mut table, objects.iter().map(row).collect())?;
        }
        output.problems(problems);
    }
    Ok(())
}

fn pods(args: &Args, scope: Scope, globals: &Globals, output: &mut Output) -> Result<()> {
    let mut client = globals.ask(&Get { scope: scope.clone(), watch: args.watch })?;
    let columns = ["NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS", "AGE", "IP", "SOURCE"];
    let mut table = args.table(&columns[..if args.output == Some(Format::Wide) { 8 } else { 6 }]);
    let mut shown = BTreeMap::<PodKey, Vec<String>>::new();
    while let Some(Snapshot { mut pods, gone, problems, .. }) = client.next()? {
        let is_missing = pods.is_empty() && !args.watch && scope.name.is_some();
        pods.retain(|pod| args.labels.select(pod));
        match (args.data_format(), &mut output.items) {
            _ if is_missing => {}
            (Some(_), Some(items)) => items.extend(pods.iter().map(|pod| json!(pod.view))),
            (Some(format), None) if args.watch || scope.key().is_some() => {
                pods.iter().try_for_each(|pod| print(format, &pod.view, args.watch))?;
            }
            (Some(format), None) => {
                print(format, &PodList::new(pods.into_iter().map(|pod| pod.view).collect()), false)?
            }
            (None, _) => {
                let mut rows = Vec::new();
                for (key, row) in pods.iter().map(|pod| (PodKey::of_meta(&pod.view.metadata.meta), pod_row(pod))) {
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
                output.rows(args, Kind::Pod, &mut table, rows)?;
            }
        }
        output.problems(problems);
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

pub fn pod_row(PodReport { view, source, .. }: &PodReport) -> Vec<String> {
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
