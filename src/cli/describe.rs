//! `podward describe`: why a pod is as it is, and then the evidence.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::Result;

use super::get::age;
use super::select::{self, Objects};
use super::{Globals, describe_object, events, services};
use crate::host::{LogReader, log_file_name};
use crate::pod::{ContainerPhase, EventKind, ProbeReport, Truth, Verdict};
use crate::server::protocol::{Get, PodReport, Scope};
use crate::spec::{HookKind, Kind, PodKey};
use crate::text::{Colour, Palette, printable, width_of, wrap};
use crate::worker::io::PodEvent;

const LAST_LINES: usize = 5;
const MAX_LINE_BYTES: usize = 300;
const LAST_EVENTS: usize = 12;
const LABEL_WIDTH: usize = 14;

/// Say why a pod is not Ready, a rollout is stuck or a Service has no endpoint, and what happens next
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  podward describe web\n  podward describe deploy/web\n  podward describe service web\n  podward describe pods -l app=web"
)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
}

pub(super) struct Page {
    lines: Vec<String>,
    width: usize,
    palette: Palette,
}

impl Page {
    pub fn gap(&mut self) {
        self.lines.push(String::new());
    }

    pub fn heading(&mut self, text: &str) {
        self.lines.extend(self.lines.first().map(|_| String::new()));
        self.lines.extend(wrap(&printable(text), self.width).iter().map(|line| self.palette.paint(Colour::Bold, line)));
    }

    pub fn field(&mut self, label: &str, value: &str) {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        let lines = wrap(&printable(value), self.width.saturating_sub(LABEL_WIDTH));
        self.lines.extend(labels.zip(lines).map(|(label, line)| format!("{label:LABEL_WIDTH$}{line}")));
    }

    pub fn item(&mut self, text: &str) {
        let indents = ["  "].into_iter().chain(std::iter::repeat("    "));
        let lines = wrap(&printable(text), self.width.saturating_sub(4));
        self.lines.extend(indents.zip(lines).map(|(indent, line)| format!("{indent}{line}")));
    }

    pub fn events(&mut self, history: &[PodEvent], with_pods: bool) {
        if !history.is_empty() {
            self.heading("Events");
        }
        for PodEvent { event, pod, .. } in &history[history.len().saturating_sub(LAST_EVENTS)..] {
            let subject = [Some(pod).filter(|pod| with_pods && !pod.is_empty()), event.container.as_ref()];
            let subject: String = subject.into_iter().flatten().map(|name| format!("{name}: ")).collect();
            self.field(
                &format!("  {} ago", age(event.timestamp)),
                &format!("{subject}{}", crate::log::with_cause(&event.message, event.cause.as_deref())),
            );
        }
    }
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let mut page = Page { lines: Vec::new(), width: width_of(&stdout()), palette: Palette::of(&stdout()) };
    let mut are_all_there = true;
    for key in args.objects.keys(globals, false)? {
        match key.kind {
            Kind::Pod => are_all_there &= describe_pod(&mut page, globals, &PodKey::named(&key))?,
            Kind::Service => services::describe(&mut page, &services::ask(globals, &select::scope_of(&key))?),
            _ => describe_object::describe(&mut page, globals, &key)?,
        }
    }
    writeln!(stdout(), "{}", page.lines.join("\n"))?;
    Ok(if are_all_there { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns whether it is still there.
fn describe_pod(page: &mut Page, globals: &Globals, key: &PodKey) -> Result<bool> {
    let listed = globals.ask(&Get { scope: Scope::of(key), watch: false })?.one()?.pods.pop();
    let uid = listed.as_ref().map(|report| report.view.metadata.uid.as_str());
    let history = PodEvent::latest_life(&events::history(globals, Scope::of(key))?, uid);
    // An agent that is killed just after a removal has not written that down.
    let is_of_the_end = |it: &PodEvent| matches!(it.event.event, EventKind::PodStopping | EventKind::PodRemoved);
    let is_gone = history.last().filter(|_| listed.is_none() && history.iter().any(is_of_the_end));
    match is_gone {
        Some(last) => page.heading(&format!(
            "Pod {key} is gone: it was removed {} ago; `podward timeline {}` shows its life.",
            age(last.event.timestamp),
            key.name
        )),
        None => describe(page, &select::look_up(globals, key, false)?.0, &history),
    }
    page.events(&history, false);
    Ok(is_gone.is_none())
}

fn describe(page: &mut Page, report: &PodReport, history: &[PodEvent]) {
    let (view, status) = (&report.view, &report.view.status);
    page.heading(&report.why);
    page.gap();
    page.field(
        "Phase:",
        &format!("{}{}", status.phase, status.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default()),
    );
    let conditions = status
        .conditions
        .iter()
        .map(|it| format!("{}{:?}", if it.status == Truth::True { "" } else { "not " }, it.r#type));
    page.field("Conditions:", &conditions.collect::<Vec<_>>().join(", "));
    page.field("Address:", &status.pod_ips.iter().map(|ip| ip.ip.to_string()).collect::<Vec<_>>().join(", "));
    page.field("Age:", &age(status.start_time));
    page.field("QoS class:", &format!("{:?}", status.qos_class));
    page.field("From:", &report.source);
    page.field("Update:", report.update.as_deref().unwrap_or_default());
    page.field("UID:", &view.metadata.uid);
    page.field("Record:", report.record_trouble.as_deref().unwrap_or_default());
    (0..view.spec.container_count()).for_each(|index| describe_container(page, report, index, history));
}

fn describe_container(page: &mut Page, report: &PodReport, index: usize, history: &[PodEvent]) {
    let (spec, details) = (report.view.spec.container(index), &report.containers[index]);
    let Some(status) = report.view.status.container(&spec.name) else { return };
    page.heading(&format!("Container {} ({})", spec.name, report.view.spec.role(index)));
    page.field("  Image:", &status.image);
    let state = match &status.state {
        ContainerPhase::Waiting { reason, message } => {
            crate::log::with_cause(reason, message.as_deref().filter(|_| reason != "CrashLoopBackOff"))
        }
        ContainerPhase::Running { started_at } => {
            let standing = if status.ready {
                "ready"
            } else if status.started {
                "not ready"
            } else {
                "not started"
            };
            format!("running for {}, {standing}", age(*started_at))
        }
        ContainerPhase::Terminated(exit) => format!("terminated ({})", exit.reason),
    };
    page.field("  State:", &state);
    page.field("  Restarts:", &status.restart_count.to_string());
    details.devices.iter().for_each(|line| page.field("  Devices:", line));
    if !details.older_values.is_empty() {
        let sources = details.older_values.join(" and ");
        page.field("  Config:", &format!("it has older values of {sources}, until it is restarted"));
    }
    if let Some((attempt, how)) = &details.last_exit {
        let exit = if let ContainerPhase::Terminated(exit) = &status.state {
            Some(exit)
        } else {
            status.last_state.terminated.as_ref()
        };
        let when = exit.and_then(|exit| exit.finished_at).map(|at| format!("{} ago it ", age(at))).unwrap_or_default();
        page.field("  Last exit:", &format!("{when}{how}"));
        page.field(
            "  Message:",
            exit.map(|exit| exit.message.trim()).filter(|message| !how.contains(message)).unwrap_or_default(),
        );
        let lines = LogReader::last_lines(report.log_dir.join(log_file_name(&spec.name, *attempt)), LAST_LINES);
        for (number, line) in lines.into_iter().enumerate() {
            page.field(
                if number == 0 { "  Output:" } else { "" },
                &format!("| {:.MAX_LINE_BYTES$}", String::from_utf8_lossy(&line.text)),
            );
        }
    }
    for (kind, last) in &details.probes {
        page.field(&format!("  {kind:?}:"), &last.as_ref().map_or("no answer yet".into(), probe_answer));
    }
    for kind in [HookKind::PostStart, HookKind::PreStop].into_iter().filter(|&kind| spec.lifecycle.hook(kind).is_some())
    {
        let last = history
            .iter()
            .map(|event| &event.event)
            .rfind(|event| event.hook == Some(kind) && event.container.as_ref() == Some(&spec.name));
        let said = last.map(|event| {
            let what = event.message.split_once("hook ").map_or(&*event.message, |(_, what)| what);
            crate::log::with_cause(&format!("{} ago, {what}", age(event.timestamp)), event.cause.as_deref())
        });
        page.field(&format!("  {kind}:"), said.as_deref().unwrap_or("has not run"));
    }
}

fn probe_answer(ProbeReport { answer, at, repeats }: &ProbeReport) -> String {
    let verdict = match answer.verdict {
        Verdict::Passed => "passed",
        Verdict::Warning => "passed with a warning",
        Verdict::Failed => "failed",
        Verdict::Error => "could not be carried out",
    };
    format!(
        "{verdict} {} ago{}: {answer}",
        age(*at),
        if *repeats > 1 { format!(", {repeats} times in a row") } else { String::new() }
    )
}
