//! The results as Markdown.

use std::thread;

use crate::agent;
use crate::edits::FEW_OBJECTS;
use crate::figures::{Cost, Figure, Fleet, Load, Results, Side, Subject, Summary, Whole};
use crate::harness::{output_of, paths};
use crate::interference::EDITS;
use crate::options::Contender::{Floor, Kubelet, Podman, Podward};
use crate::options::{Group, Options};
use crate::services::FEW_SERVICES;

/// A name, and how many of it make the unit of the samples.
type Unit = (&'static str, f64);

const MS: Unit = ("ms", 1e3);
const SECONDS: Unit = ("s", 1.0);
const CPU: Unit = ("ms/s", 1e3);
const KIB: Unit = ("KiB", 1.0 / 1024.0);
const MIB: Unit = ("MiB", 1.0 / 1024.0 / 1024.0);

const LEGEND: &str = "A cell is the median (least to most, number of samples). For CPU it is the mean of a window's \
    slices, since a median would hide periodic work.";

/// Taken before the run, which raises the load itself.
pub fn setting(options: &Options) -> String {
    let version = |program: &str| output_of(program, &["--version"]).lines().next().unwrap_or_default().to_owned();
    let mut versions = vec![version(&paths::podward().to_string_lossy()), version("containerd"), version("runc")];
    versions.extend(options.contenders.contains(&Kubelet).then(|| version(&agent::kubelet_program())));
    if options.wants(Group::Machine) {
        versions.push(version("crun"));
        versions.extend(options.contenders.contains(&Podman).then(crate::podman::Podman::version));
    }
    let processors = paths::read("/proc/cpuinfo");
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let disk = output_of("findmnt", &["--noheadings", "--output", "FSTYPE", paths::ROOT_DIR]);
    format!(
        "- Machine: {}, {} cores, Linux {}; load average {} before the run\n- Versions: {}\n\
         - The agents' root dir is on the disk of the build folder ({}). containerd's state, the manifests and the \
         logs are in memory.\n- {LEGEND}\n",
        model.map_or("unknown processor", |(_, model)| model),
        thread::available_parallelism().map_or(0, usize::from),
        paths::read("/proc/sys/kernel/osrelease").trim(),
        paths::read("/proc/loadavg").split(' ').next().unwrap_or_default(),
        versions.join("; "),
        disk.trim(),
    )
}

pub fn tables(results: &Results, options: &Options) -> String {
    let notes = results.notes.iter().map(|note| format!("\n{note}\n")).collect();
    let pods = options.pods.get();
    [
        machine(results, options),
        comparison(results, pods),
        notes,
        costs(results, options),
        delays(results, pods),
        recovery(results, pods),
        growth(results, options),
        bounds(results, options),
        as_node(results, pods),
        node_at_work(results, pods),
        services(results, options.services.get()),
    ]
    .concat()
}

fn machine(results: &Results, options: &Options) -> String {
    let rows = [
        (Whole::Memory, "memory (PSS)", MIB, 0.35, Kubelet),
        (Whole::FurtherPod, "each further pod", MIB, 0.2, Kubelet),
        (Whole::Start, "start of one pod", MS, 0.5, Podman),
        (Whole::ExecProbe, "an exec probe's CPU", MS, 0.5, Kubelet),
        (Whole::IdleCpu, "idle CPU", CPU, 0.05, Kubelet),
        (Whole::Written, "written to disk when idle", ("B/s", 1.0), 0.0, Kubelet),
    ];
    let row = |pods: usize, (what, title, unit, target, yardstick)| {
        let of = |contender| results.summary(Figure::Machine(what, pods), contender);
        let ratio = of(Podward).zip(of(yardstick)).map(|(podward, yardstick)| podward.middle / yardstick.middle);
        let judgement = match (what, ratio) {
            (Whole::Written, _) => format!("  | none | {} |", of(Podward).map_or("", |it| verdict(it.middle == 0.0))),
            (_, Some(ratio)) => {
                format!(" {} | {target} x {yardstick} | {} |", rounded(ratio), verdict(ratio <= target))
            }
            (_, None) => format!("  | {target} x {yardstick} |  |"),
        };
        line(&format!("{title}, {pods} pods"), &[Kubelet, Podman, Podward].map(|it| cell(of(it), unit)), &judgement)
    };
    let lines = options.machine_pods.iter().flat_map(|pods| rows.map(|it| row(pods.get(), it)));
    table(&["the whole machine", "kubelet", "podman", "podward", "ratio", "target", "holds"], lines)
}

fn comparison(results: &Results, pods: usize) -> String {
    let rows = [
        (Figure::StartOne, "manifest written to process running, one container", MS, 1.25, Floor),
        (Figure::StartFive, "the same, three sidecars and two apps", MS, 1.2, Floor),
        (Figure::Restart, "crash to first restart running", MS, 0.25, Kubelet),
        (Figure::SidecarSignal, "last app's exit to the sidecar's signal", MS, 0.1, Kubelet),
        (Figure::Ready, "server listens (1-2 s after start) to Ready, default probe timings", MS, 0.02, Kubelet),
        (Figure::StopFive, "first signal to last exit, five containers", MS, 0.8, Kubelet),
        (Figure::Rollout, "a rollout of three replicas; the kubelet has a control plane", SECONDS, 0.3, Kubelet),
        (Figure::StartCrowd, &format!("{pods} pods at once, all running"), SECONDS, 1.15, Floor),
        (Figure::IdleCpu, &format!("agent's CPU, {pods} idle pods"), CPU, 0.01, Kubelet),
        (Figure::ProbingCpu, &format!("agent's CPU, {} HTTP probes a second", 2 * pods), CPU, 0.25, Kubelet),
        (Figure::Memory, &format!("agent's resident memory, {pods} pods"), MIB, 0.15, Kubelet),
    ];
    let lines = rows.map(|(figure, title, unit, target, yardstick)| {
        let cells = [Kubelet, Floor, Podward].map(|contender| cell(results.summary(figure, contender), unit));
        let both = results.summary(figure, Podward).zip(results.summary(figure, yardstick));
        let ratio = both.map(|(podward, yardstick)| podward.middle / yardstick.middle);
        let (ratio, holds) = ratio.map(|ratio| (rounded(ratio), verdict(ratio <= target))).unwrap_or_default();
        line(title, &cells, &format!(" {ratio} | {target} x {yardstick} | {holds} |"))
    });
    let rates = [Kubelet, Podward].into_iter().filter_map(|contender| {
        let rate = results.summary(Figure::ProbeRate, contender)?.middle;
        Some(format!("\nWhile probing, {contender} opened {rate:.0} connections a second.\n"))
    });
    table(&["figure", "kubelet", "floor", "podward", "ratio", "target", "holds"], lines) + &rates.collect::<String>()
}

fn costs(results: &Results, options: &Options) -> String {
    let real = options.scale_pods.iter().map(|pods| (Fleet::Real(pods.get()), format!("{pods} on containerd")));
    let unreal = options.stand_in_pods.iter().map(|pods| (Fleet::StandIn(pods.get()), format!("{pods} on a stand-in")));
    let columns = [(Cost::StartTime, MS), (Cost::StartCpu, MS), (Cost::Memory, KIB), (Cost::IdleCpu, ("µs/s", 1e6))];
    let lines = real.chain(unreal).map(|(fleet, title)| {
        line(&title, &columns.map(|(cost, unit)| cell(results.summary(Figure::PerPod(cost, fleet), Podward), unit)), "")
    });
    table(&["podward, per pod", "start time", "CPU to start", "memory above an empty agent's", "idle CPU"], lines)
}

fn delays(results: &Results, pods: usize) -> String {
    let row = |title, figure: fn(Load) -> Figure| {
        line(title, &[Load::Idle, Load::Burst].map(|load| cell(results.summary(figure(load), Podward), MS)), "")
    };
    let lines = [
        row("crash to restart running", Figure::RestartAmid),
        row("manifest removed to signal, with the wait for an editor's rewrite", Figure::StopAmid),
    ];
    table(&["podward, one pod", "idle node", &format!("while {pods} pods start")], lines)
}

fn recovery(results: &Results, pods: usize) -> String {
    let summary = results.summary(Figure::Recovery, Podward);
    let judgement = format!(" under 1 s | {} |", verdict(summary.as_ref().is_some_and(|it| it.middle < 1.0)));
    let line = line(&format!("new process to /healthz, {pods} pods"), &[cell(summary, MS)], &judgement);
    table(&["podward after kill -9", "time", "target", "holds"], [line])
}

fn growth(results: &Results, options: &Options) -> String {
    let Options { replicas, files, objects, keys, job_pods, .. } = options;
    let (among, fewer_keys) = (format!("among {FEW_OBJECTS} and {objects}"), keys.get() / 10);
    let rows = [
        (Subject::RestartAsRefusedArrive, format!("crash to restart, as {replicas} refused replicas arrive"), 1.2),
        (Subject::RestartAmidRefused, "the same, once they are there".into(), 1.2),
        (Subject::RestartAmidEdits, format!("the same, in {EDITS} edits while fsGroup walks {files} files"), 1.5),
        (Subject::FolderEdit, format!("CPU for one edit {among} files"), 2.0),
        (Subject::AppliedEdit, format!("CPU for one apply {among} objects"), 2.0),
        (Subject::MountKeys, format!("CPU to start a pod that mounts {fewer_keys} and {keys} keys"), 15.0),
        (Subject::EditBesideKeys, "CPU for an edit of another ConfigMap beside them".into(), 2.0),
        (Subject::JobPod, format!("CPU for each pod of an endless Job, early and late in {job_pods}"), 1.5),
    ];
    let lines = rows.map(|(subject, title, target)| {
        let [base, loaded] =
            [Side::Base, Side::Loaded].map(|side| results.summary(Figure::Growth(subject, side), Podward));
        let ratio = loaded.as_ref()?.middle / base.as_ref()?.middle;
        let judgement = format!(" {} | at most {target} | {} |", rounded(ratio), verdict(ratio <= target));
        line(&title, &[cell(base, MS), cell(loaded, MS)], &judgement)
    });
    table(&["podward", "without, or small", "with, or large", "ratio", "target", "holds"], lines)
}

fn bounds(results: &Results, options: &Options) -> String {
    let rows = [
        (Figure::RefusedCpu, &*format!("CPU for {} refused replicas", options.replicas), SECONDS, 1.0),
        (Figure::JobHeap, "heap that each finished pod of an endless Job keeps", KIB, 1.0),
    ];
    let lines = rows.map(|(figure, title, unit @ (name, factor), target)| {
        let summary = results.summary(figure, Podward)?;
        let judgement = format!(" under {target} {name} | {} |", verdict(summary.middle * factor < target));
        line(title, &[cell(Some(summary), unit)], &judgement)
    });
    table(&["podward", "cost", "target", "holds"], lines)
}

fn as_node(results: &Results, pods: usize) -> String {
    let rows = [
        (Figure::NodeReady, "pod created to Ready, at the API server", MS),
        (Figure::NodeCpu, &format!("agent's CPU, {pods} idle pods"), CPU),
        (Figure::NodeMemory, &format!("agent's resident memory, {pods} pods"), MIB),
    ];
    let lines = rows.map(|(figure, title, unit)| {
        let [kubelet, podward] = [Kubelet, Podward].map(|contender| results.summary(figure, contender));
        let ratio =
            kubelet.as_ref().zip(podward.as_ref()).map(|(kubelet, podward)| rounded(podward.middle / kubelet.middle));
        line(title, &[cell(kubelet, unit), cell(podward, unit), ratio.unwrap_or_default()], "")
    });
    table(&["as a Node", "kubelet", "podward", "ratio"], lines)
}

fn node_at_work(results: &Results, pods: usize) -> String {
    let rows = [
        (Figure::ScrapedCpu, format!("agent's CPU, {pods} pods, scraped every 15 s"), CPU, 0.15),
        (Figure::ScrapedMemory, format!("agent's resident memory, {pods} pods, scraped every 15 s"), MIB, 0.2),
        (Figure::Eviction, "memory threshold crossed to the pod's signal".into(), MS, 0.1),
    ];
    let lines = rows.map(|(figure, title, unit, target)| {
        let [kubelet, podward] = [Kubelet, Podward].map(|contender| results.summary(figure, contender));
        let ratio = kubelet.as_ref().zip(podward.as_ref()).map(|(kubelet, podward)| podward.middle / kubelet.middle);
        let (ratio, holds) = ratio.map(|ratio| (rounded(ratio), verdict(ratio <= target))).unwrap_or_default();
        line(&title, &[cell(kubelet, unit), cell(podward, unit)], &format!(" {ratio} | at most {target} | {holds} |"))
    });
    table(&["a Node at work", "kubelet", "podward", "ratio", "target", "holds"], lines)
}

fn services(results: &Results, many: usize) -> String {
    let moved = |count| format!("probe's answer to traffic moved, {count} Services");
    let rows = [
        (Figure::TrafficMoved(Side::Base), &*moved(FEW_SERVICES), MS, 0.0..=0.1),
        (Figure::TrafficMoved(Side::Loaded), &moved(many), MS, 0.0..=0.1),
        (Figure::Lookups, "name lookups", ("/s", 1.0), 1.0..=f64::INFINITY),
        (Figure::NameServerOwnMemory, "memory that the name server adds to the machine", MIB, 0.0..=0.1),
        (Figure::NameServerMemory, "its resident memory, with the pages that it shares", MIB, 0.0..=0.1),
        (Figure::NetworkCpu, "idle CPU of forwarding and names", CPU, 0.0..=0.01),
    ];
    let lines = rows.map(|(figure, title, unit, target)| {
        let [theirs, ours] = [Kubelet, Podward].map(|contender| results.summary(figure, contender));
        let ratio = theirs.as_ref().zip(ours.as_ref()).map(|(theirs, ours)| ours.middle / theirs.middle);
        let (ratio, holds) = ratio.map(|ratio| (rounded(ratio), verdict(target.contains(&ratio)))).unwrap_or_default();
        let target = if *target.start() > 0.0 {
            format!("at least {}", target.start())
        } else {
            format!("at most {}", target.end())
        };
        line(title, &[cell(theirs, unit), cell(ours, unit)], &format!(" {ratio} | {target} | {holds} |"))
    });
    let [theirs, ours] = [Kubelet, Podward].map(|contender| results.summary(Figure::ServiceThroughput, contender));
    let judgement = format!("  | at least 95 % | {} |", verdict(ours.as_ref().is_some_and(|it| it.middle >= 0.95)));
    let title = "throughput through a Service, of that to the pod's address";
    let throughput = line(title, &[theirs, ours].map(|it| cell(it, ("%", 100.0))), &judgement);
    table(&["Services", "Kubernetes", "podward", "ratio", "target", "holds"], lines.into_iter().chain([throughput]))
}

fn verdict(holds: bool) -> &'static str {
    if holds { "yes" } else { "**no**" }
}

/// What was not measured is left out: a line without figures, and a table without lines.
fn table(heads: &[&str], lines: impl IntoIterator<Item = Option<String>>) -> String {
    let lines: String = lines.into_iter().flatten().collect();
    if lines.is_empty() {
        lines
    } else {
        format!("\n| {} |\n|{}\n{lines}", heads.join(" | "), "---|".repeat(heads.len()))
    }
}

fn line(title: &str, cells: &[String], rest: &str) -> Option<String> {
    cells.iter().any(|cell| !cell.is_empty()).then(|| format!("| {title} | {} |{rest}\n", cells.join(" | ")))
}

fn cell(summary: Option<Summary>, (unit, factor): Unit) -> String {
    let Some(Summary { middle, least, most, count }) = summary else { return String::new() };
    let [middle, least, most] = [middle, least, most].map(|value| rounded(value * factor));
    if count == 1 { format!("{middle} {unit}") } else { format!("{middle} {unit} ({least} to {most}, {count})") }
}

/// Three significant digits, or all before the point.
fn rounded(value: f64) -> String {
    let decimals = if value == 0.0 { 0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 5.0) as usize };
    format!("{value:.decimals$}")
}
