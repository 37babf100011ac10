//! The figures of many pods at once.

use crate::agent::{self, cpu_seconds, resident_bytes};
use crate::figures::{Cost, Figure, Fleet, Load, Results};
use crate::harness::*;
use crate::options::{Contender, Group, Options};
use crate::stand_in;
use crate::turn::{Turn, quiet, quiet_pod, write_manifests};

const SLICES: usize = 3;
/// For the work that follows the last start.
pub const SETTLING: f64 = 3.0;
/// Restarts, and as many stops, for each load; with the gap, they span most of a burst.
const VICTIMS: usize = 5;
const VICTIM_GAP: f64 = 0.7;

pub fn crowd(size: usize, shape: impl Fn(&str) -> Manifest) -> Vec<Manifest> {
    (0..size).map(|number| shape(&format!("crowd-{number}"))).collect()
}

pub fn crowd_starts() -> Vec<f64> {
    let journal = paths::read(paths::JOURNAL);
    let starts = journal.lines().filter(|line| line.ends_with(" start"));
    starts.filter_map(|line| line.split_once(" crowd-")?.0.parse().ok()).collect()
}

/// Returns the time of the last start. It is patient for as long as there is progress.
pub fn wait_for_crowd(size: usize) -> f64 {
    let mut starts = Vec::new();
    while starts.len() < size {
        let_pass(0.25);
        starts = wait_for("another pod's start", || Some(crowd_starts()).filter(|more| more.len() > starts.len()));
    }
    starts.into_iter().fold(0.0, f64::max)
}

fn time_start(turn: &mut Turn, manifests: &[Manifest], width: usize) -> f64 {
    let began = turn.start(manifests, width);
    wait_for_crowd(manifests.len()) - began
}

/// A large `/pods` would raise the memory that is about to be measured, so it is read afterwards.
fn assert_all_ready(size: usize) {
    assert_eq!(agent::ready_pods().len(), size, "pods that are ready");
    assert_eq!(crowd_starts().len(), size, "starts, with restarts");
}

/// The agent's CPU and memory in each slice of the window.
pub fn watch(agent: &Process, window: f64) -> (Vec<f64>, Vec<f64>) {
    let slice = |_| {
        let (began, used) = (now(), cpu_seconds(agent));
        let_pass(window / SLICES as f64);
        ((cpu_seconds(agent) - used) / (now() - began), resident_bytes(agent))
    };
    (0..SLICES).map(slice).unzip()
}

pub fn floor(contender: Contender, options: &Options, results: &mut Results) {
    let round = |width| time_start(&mut Turn::begin(contender), &crowd(options.pods.get(), quiet_pod), width);
    let tries: Vec<_> = options.floor_widths.iter().map(|width| (width.get(), round(width.get()))).collect();
    let &(width, best) = tries.iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a width");
    results.add(Figure::StartCrowd, contender, (1..options.rounds.get()).map(|_| round(width)).chain([best]));
    let tries: Vec<_> = tries.iter().map(|(width, time)| format!("{time:.1} s with {width}")).collect();
    results.notes.push(format!("The floor starts {width} pods at a time. It took {}.", tries.join(", ")));
}

pub fn agent(contender: Contender, options: &Options, results: &mut Results) {
    let size = options.pods.get();
    let rounds = if options.wants(Group::Crowd) { options.rounds.get() } else { 1 };
    for round in 1..=rounds {
        let mut turn = Turn::begin(contender);
        results.add(Figure::StartCrowd, contender, [time_start(&mut turn, &crowd(size, quiet_pod), size)]);
        if round == rounds && options.wants(Group::Idle) {
            let_pass(SETTLING);
            let (cpu, memory) = watch(turn.agent(), options.window.get() as f64);
            assert_all_ready(size);
            results.add(Figure::IdleCpu, contender, cpu);
            results.add(Figure::Memory, contender, memory);
        }
        if round == rounds && options.wants(Group::Recovery) && contender == Contender::Podward {
            let samples = (0..options.repetitions(contender)).map(|_| time_recovery(turn.agent()));
            results.add(Figure::Recovery, contender, samples);
            assert_all_ready(size);
        }
    }
}

fn time_recovery(agent: &mut Process) -> f64 {
    let_pass(0.5);
    agent.kill();
    let began = now();
    agent.respawn();
    while !agent::is_healthy() {
        assert!(now() - began < 60.0, "the agent did not recover");
        let_pass(0.002);
    }
    now() - began
}

pub fn probes(contender: Contender, options: &Options, results: &mut Results) {
    let (mut turn, size) = (Turn::begin(contender), options.pods.get());
    // A server that is slow to come up amid the burst must not be restarted for it.
    let app = quiet("app").listening().liveness(http("live").failures(60)).readiness(http("ready"));
    time_start(&mut turn, &crowd(size, |name| manifest(name).app(app.clone())), size);
    wait_until("every pod is ready", || agent::ready_pods().len() == size);
    let_pass(SETTLING);
    let (began, opened) = (now(), connections_opened());
    // Probes dwarf the periodic work, so a shorter window does.
    let (cpu, _) = watch(turn.agent(), options.window.get() as f64 / 3.0);
    results.add(Figure::ProbeRate, contender, [(connections_opened() - opened) / (now() - began)]);
    assert_all_ready(size);
    results.add(Figure::ProbingCpu, contender, cpu);
}

/// In the node's network namespace. It shows that the probes were really made.
fn connections_opened() -> f64 {
    let table = paths::read("/proc/net/snmp");
    let mut lines = table.lines().filter(|line| line.starts_with("Tcp:")).map(|line| line.split(' '));
    let mut fields = lines.next().into_iter().flatten().zip(lines.flatten());
    fields.find(|(name, _)| *name == "ActiveOpens").and_then(|(_, count)| count.parse().ok()).expect("TCP counts")
}

pub fn queue(contender: Contender, options: &Options, results: &mut Results) {
    for (load, size) in [(Load::Idle, 0), (Load::Burst, options.pods.get())] {
        let _turn = Turn::begin(contender);
        let pair = |number| ["crash", "stop"].map(|fate| Pod::named(&format!("{fate}-{number}")));
        let victims: Vec<_> = (0..VICTIMS).map(pair).collect();
        for pod in victims.iter().flatten() {
            write_manifests(&[plain_manifest(&pod.name)]);
            pod.wait_for("app start");
        }
        let_pass(0.5);
        write_manifests(&crowd(size, quiet_pod));
        // Nothing waits for an outcome here, so one that is queued does not push the others out of the burst.
        let strike = |[crashing, stopping]: &[Pod; 2]| {
            let_pass(VICTIM_GAP);
            crashing.exit("app", 1);
            let_pass(VICTIM_GAP);
            stopping.delete()
        };
        let deletions: Vec<f64> = victims.iter().map(strike).collect();
        let burst_end = if load == Load::Burst { wait_for_crowd(size) } else { f64::MAX };
        for ([crashing, stopping], deleted) in victims.iter().zip(deletions) {
            let delay = |cause: f64, effect: f64| (cause < burst_end).then_some(effect - cause);
            let restart = delay(crashing.wait_for("app exit"), crashing.wait_for_nth(2, "app start"));
            results.add(Figure::RestartAmid(load), contender, restart);
            results.add(Figure::StopAmid(load), contender, delay(deleted, stopping.wait_for("app signal")));
        }
    }
}

pub fn scale(contender: Contender, options: &Options, results: &mut Results) {
    for size in &options.scale_pods {
        cost_per_pod(Turn::begin(contender), Fleet::Real(size.get()), options, results);
    }
}

pub fn scale_on_stand_in(_: Contender, options: &Options, results: &mut Results) {
    for (number, size) in options.stand_in_pods.iter().enumerate() {
        let endpoint = stand_in::serve(&format!("{}/stand-in-{number}.sock", paths::SCRATCH));
        cost_per_pod(Turn::of(Some(agent::podward(&endpoint))), Fleet::StandIn(size.get()), options, results);
    }
}

fn cost_per_pod(mut turn: Turn, fleet: Fleet, options: &Options, results: &mut Results) {
    let (Fleet::Real(size) | Fleet::StandIn(size)) = fleet;
    let mut add = |cost, totals: Vec<f64>| {
        results.add(Figure::PerPod(cost, fleet), Contender::Podward, totals.iter().map(|total| total / size as f64));
    };
    let (used, empty) = (cpu_seconds(turn.agent()), resident_bytes(turn.agent()));
    add(Cost::StartTime, vec![time_start(&mut turn, &crowd(size, quiet_pod), size)]);
    let_pass(SETTLING);
    add(Cost::StartCpu, vec![cpu_seconds(turn.agent()) - used]);
    let (cpu, memory) = watch(turn.agent(), options.window.get() as f64);
    assert_all_ready(size);
    add(Cost::IdleCpu, cpu);
    add(Cost::Memory, memory.iter().map(|resident| resident - empty).collect());
}
