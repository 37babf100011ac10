//! Jobs with `backoffLimit: 0`, while the agent and containerd are killed or restarted about once a second.
//!
//! `PODWARD_TEST_JOBS` sets their number, and `PODWARD_SEED` the faults.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::harness::*;

const AT_ONCE: usize = 36;
/// Seconds of a long outage. A run has one of each for every 500 Jobs.
const LONG_OUTAGES: [f64; 2] = [20.0, 60.0];
/// A Job that makes no progress is a fault too.
const MAX_FAULTS_PER_JOB: usize = 200;

struct Jobs {
    random: Rng,
    total: usize,
    submitted: usize,
    open: BTreeSet<usize>,
}

impl Jobs {
    /// Takes away those that have succeeded, and adds more. Returns how many that were.
    fn top_up(&mut self, agent: &Agent) -> usize {
        let before = self.open.len();
        for status in listed_pods().unwrap_or_default() {
            let number = status.name().split('-').nth(1).and_then(|text| text.parse().ok()).expect("it is a Job's");
            if self.open.contains(&number) && ["Succeeded", "Failed"].contains(&status.phase()) {
                let log = || agent.output().log().into_iter().filter(|entry| entry["pod"] == status.name());
                let history = || log().map(|entry| format!("{entry}\n")).collect::<String>();
                assert!(
                    status.phase() == "Succeeded" && runs_of(number) == 1,
                    "{} runs of {status:?}\n{}",
                    runs_of(number),
                    history()
                );
                agent.remove(&format!("job-{number}"));
                self.open.remove(&number);
            }
        }
        let finished = before - self.open.len();
        while self.open.len() < AT_ONCE && self.submitted < self.total {
            let (number, seconds) = (self.submitted, [0.0, 0.0, 0.05, 0.3, 1.0, 2.5][self.random.usize(..6)]);
            let script = format!("echo {number} >>/shared/runs; sleep {seconds}");
            let pod = manifest(&format!("job-{number}")).restart("Never").app(shell("app", &script));
            // A pod's network costs more than all the rest of it.
            let pod = pod.with(json!({"hostNetwork": number % 10 != 0}));
            agent.put(pod.name(), &[pod.template_of("Job", json!({"backoffLimit": 0}))]);
            self.open.insert(number);
            self.submitted += 1;
        }
        finished
    }
}

fn runs() -> Vec<usize> {
    paths::read(format!("{}/runs", paths::SHARED)).lines().map(|line| line.parse().expect("it is a number")).collect()
}

fn runs_of(number: usize) -> usize {
    runs().into_iter().filter(|run| *run == number).count()
}

/// `fault` is given the seconds of the outage.
fn each_runs_once(set_up: fn(&mut Node) -> Agent, fault: fn(&mut Node, &mut Agent, &mut Rng, f64)) {
    let (total, seed) = (setting::<usize>("PODWARD_TEST_JOBS", 24), setting::<usize>("PODWARD_SEED", 1));
    on_bare_node_for(Duration::from_secs(240 + 4 * total as u64), |node| {
        let (mut agent, mut random, began) = (set_up(node), Rng::with_seed(seed as u64), now());
        let mut jobs = Jobs { random: random.fork(), total, submitted: 0, open: BTreeSet::new() };
        let (mut faults, mut since_progress, mut long_outages) = (0, 0, 0);
        while jobs.submitted < total || !jobs.open.is_empty() {
            for _ in 0..random.usize(2..14) {
                since_progress *= usize::from(jobs.top_up(&agent) == 0);
                let_pass(random.f64() * 0.25);
            }
            let mut outage = if random.u8(..8) == 0 { random.f64() * 2.0 } else { 0.0 };
            if jobs.submitted > 100 + 250 * long_outages {
                (outage, long_outages) = (LONG_OUTAGES[long_outages % 2], long_outages + 1);
            }
            fault(node, &mut agent, &mut random, outage);
            (faults, since_progress) = (faults + 1, since_progress + 1);
            assert!(since_progress < MAX_FAULTS_PER_JOB, "none of {:?} ends", jobs.open);
        }
        wait_until("the last pod goes", || listed_pods().is_some_and(|pods| pods.is_empty()));
        let mut runs = runs();
        runs.sort();
        assert_eq!(runs, Vec::from_iter(0..total));
        let seconds = now() - began;
        println!(
            "{total} Jobs ran once and succeeded in {seconds:.0} s, under {faults} faults with {long_outages} long outages"
        );
    });
}

fn any_signal(random: &mut Rng) -> Signal {
    if random.u8(..3) == 0 { Signal::SIGTERM } else { Signal::SIGKILL }
}

fn end(process: &mut Process, signal: Signal) {
    process.signal(signal);
    process.finish();
}

#[test]
fn on_the_systems_containerd() {
    let set_up = |node: &mut Node| {
        node.start_containerd(PodNetwork::Ipv4);
        node.agent()
    };
    each_runs_once(set_up, |node, agent, random, outage| {
        // A long outage is always containerd's, and the agent may go too.
        let (hits_containerd, hits_both) = (random.bool() || outage > 2.0, random.u8(..5) == 0);
        let hits_agent = !hits_containerd || hits_both;
        hits_containerd.then(|| end(node.containerd(), any_signal(random)));
        hits_agent.then(|| end(agent, any_signal(random)));
        let_pass(outage);
        hits_containerd.then(|| node.containerd().respawn());
        hits_agent.then(|| agent.respawn());
    });
}

#[test]
fn on_the_private_containerd_with_both_killed_together() {
    let set_up = |node: &mut Node| {
        let agent = node.agent();
        node.ask(&format!("image import {}", paths::write("workload.tar", Image::docker_tar(&[Image::workload()]))));
        agent
    };
    each_runs_once(set_up, |_, agent, _, outage| {
        agent.signal(Signal::SIGKILL);
        for (pid, _) in processes().into_iter().filter(|(_, command)| command.contains("containerd/config.toml")) {
            // It may be a child of containerd's that is about to become a shim.
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
        let_pass(outage);
        agent.respawn();
    });
}
