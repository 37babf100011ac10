//! Churns pods on a real containerd under random faults, then looks for broken order and for leaks. See `scripts/soak`.
//!
//! The seed fixes the pods and the sequence of faults, but not how the two interleave.

#[path = "../harness/mod.rs"]
pub mod harness;

mod excuses;
mod faults;
mod growth;
mod journal;
mod life;
mod records;
mod rules;
mod self_checks;
mod shape;

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use clap::Parser;
use fastrand::Rng;

use faults::Faults;
use growth::Sample;
use harness::*;
use journal::Journal;
use life::Life;

/// After a round the node is empty, so that samples of the agent can be compared.
const ROUND: usize = 25;
const PODS_AT_ONCE: usize = 8;
/// The agent keeps the events of this many pods that are gone.
const MAX_HISTORIES: usize = 200;

#[derive(Parser)]
#[command(bin_name = "scripts/soak", about = "Churns pods under kills of the agent and of containerd")]
struct Options {
    /// How many pods to take from manifest to removal
    #[arg(long, default_value_t = 1500, value_parser = clap::value_parser!(u32).range(100..))]
    lives: u32,
    /// Chooses the pods and the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() {
    let options = Options::parse();
    self_checks::run();
    let args: Vec<String> = std::env::args().skip(1).collect();
    let time_limit = Duration::from_secs(600) + Duration::from_secs(10) * options.lives;
    isolate(&args.iter().map(String::as_str).collect::<Vec<_>>(), time_limit, |node| soak(node, &options));
}

fn soak(node: &mut Node, options: &Options) {
    node.start_containerd(PodNetwork::Ipv4);
    let mut agent = node.agent_with_short_back_off();
    let (began, mut rng) = (now(), Rng::with_seed(options.seed));
    let mut faults = Faults::new(rng.fork());
    let lives: Vec<Life> = (0..options.lives).map(|number| Life::choose(number, &mut rng)).collect();
    let rounds = lives.chunks(ROUND);
    // From here on one agent process lives, so that it can show a slow leak. A short run shows only descriptors.
    let is_short = (rounds.len() - rounds.len() / 3) * ROUND < growth::lives_needed(ROUND);
    let first_spared_round = if is_short { rounds.len() - 2 } else { rounds.len() / 3 };
    let (mut violations, mut excused, mut samples) = (Vec::new(), 0, Vec::new());

    for (number, round) in rounds.enumerate() {
        let spares_agent = number >= first_spared_round;
        for (life, outcome) in play(round, || faults.strike_if_due(node, &mut agent, spares_agent)) {
            let journal = Journal::of(&life.name, &paths::read(paths::JOURNAL));
            let verdict = rules::judge(life, outcome, journal, &faults.outages);
            excused += verdict.excused;
            if !verdict.violations.is_empty() {
                tell_story(life, &agent, &verdict.violations);
                println!("the last faults: {:?}", faults.latest());
            }
            violations.extend(verdict.violations);
        }
        // Workloads read the whole journal at each entry. It is emptied in place, which keeps its mode.
        std::fs::write(paths::JOURNAL, "").expect("the journal is writable");
        if spares_agent {
            samples.push(sample(&agent, (number - first_spared_round) * ROUND + round.len()));
        }
    }

    let leaks = lasting_leaks(node, &agent);
    println!("soak: {} pod lives, seed {}, {:.0} s", options.lives, options.seed, now() - began);
    print!("runtime: {}", output_of("containerd", &["--version"]));
    println!("faults: {faults}");
    println!("order: {} violations; {excused} starts, hooks or signals cut off by a kill", violations.len());
    println!("leaks: {}", leaks.len());
    violations.iter().chain(&leaks).for_each(|finding| println!("  {finding}"));
    let growth = growth::judge(&samples, |line| println!("{line}"));
    growth.iter().for_each(|finding| println!("  {finding}"));
    assert!(violations.is_empty() && leaks.is_empty() && growth.is_empty(), "the soak failed");
}

/// Lives the lives, a few at once, and keeps calling `meanwhile`.
fn play(round: &[Life], mut meanwhile: impl FnMut()) -> Vec<(&Life, Option<f64>)> {
    let queue = Mutex::new(round.iter());
    let next = || queue.lock().expect("no holder panics").next();
    // A wait that gives up panics, which must end only that life.
    let work = || std::iter::from_fn(next).map(|life| (life, std::panic::catch_unwind(|| life.live()).ok())).collect();
    thread::scope(|scope| {
        let workers: [thread::ScopedJoinHandle<Vec<_>>; PODS_AT_ONCE] = std::array::from_fn(|_| scope.spawn(work));
        while !workers.iter().all(thread::ScopedJoinHandle::is_finished) {
            meanwhile();
            let_pass(0.05);
        }
        workers.into_iter().flat_map(|worker| worker.join().expect("panics are caught")).collect()
    })
}

fn tell_story(life: &Life, agent: &Agent, violations: &[String]) {
    println!("--- {violations:?} in {life:?}");
    let (journal, log) = (paths::read(paths::JOURNAL), agent.output().stderr);
    for line in journal.lines().chain(log.lines()).filter(|line| line.contains(&life.name)) {
        println!("{line}");
    }
}

/// The least of several looks, since a reconnection or a listing may be under way.
fn sample(agent: &Agent, lives: usize) -> Sample {
    let looks = [(); 5].map(|()| {
        let_pass(0.1);
        (agent.heap_kib(), agent.open_descriptors())
    });
    let (heap_kib, descriptors) = looks.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))).expect("it looked");
    Sample { lives, heap_kib, descriptors }
}

/// What is still there after two turns of the agent's slowest timer.
fn lasting_leaks(node: &mut Node, agent: &Agent) -> Vec<String> {
    let (mut daemons, deadline) = (vec![node.containerd().pid().as_raw(), agent.pid().as_raw()], now() + 70.0);
    // One serves for as long as its agent runs.
    daemons.extend(network_helpers().first());
    // `leftovers` has those.
    let is_shim = |command: &str| command.contains("containerd-shim");
    loop {
        let mut leaks = leftovers();
        let strays = processes().into_iter().filter(|(pid, command)| !daemons.contains(pid) && !is_shim(command));
        leaks.extend(strays.map(|(_, command)| format!("process {command}")));
        let rules = output_of("nft", &["list", "ruleset"]);
        let pods = rules.split("set pods {").nth(1).and_then(|set| set.split('}').next()).expect("podward has a table");
        leaks.extend(pods.split_once("elements").map(|(_, addresses)| format!("rules for {addresses}")));
        let damaged = paths::entries(format!("{}/damaged", paths::ROOT_DIR));
        leaks.extend(pod_files().iter().chain(&damaged).map(|file| format!("file {}", file.display())));
        let histories = paths::entries(format!("{}/history", paths::ROOT_DIR)).len();
        leaks.extend((histories > MAX_HISTORIES).then(|| format!("{histories} histories")));
        if leaks.is_empty() || now() > deadline {
            return leaks;
        }
        let_pass(2.0);
    }
}
