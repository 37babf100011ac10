//! What the whole machine pays. Each contender has the node to itself, with all that it keeps on the disk.

use std::fs;

use nix::mount::{MntFlags, umount2};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::crowd::{SETTLING, crowd, crowd_starts, wait_for_crowd};
use crate::figures::{Figure, Results, Whole};
use crate::floor::Floor;
use crate::harness::*;
use crate::options::{Contender, Options};
use crate::podman::Podman;
use crate::turn::{clear_node, quiet, quiet_pod, write_manifests};
use crate::{agent, usage};

const PROBED_PODS: usize = 5;
const PROBING_WINDOW: f64 = 10.0;
const MIB: f64 = 1024.0 * 1024.0;

enum Stack {
    Podward(Process),
    Kubelet(Process, tempfile::TempDir),
    Podman(Podman),
}

fn containerd_root() -> String {
    format!("{}/containerd/root", paths::SCRATCH)
}

impl Stack {
    fn start(contender: Contender) -> Self {
        let stack = match contender {
            Contender::Podman => return Self::Podman(Podman::set_up()),
            Contender::Kubelet => {
                let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("the target folder is writable");
                fs::create_dir_all(containerd_root()).expect("the scratch folder is writable");
                bind(&disk, containerd_root());
                Node::default().start_containerd(PodNetwork::Ipv4);
                Self::Kubelet(agent::kubelet(), disk)
            }
            _ => {
                let archive = paths::write("workload.tar", Image::docker_tar(&[Image::workload()]));
                Node::default().ask(&format!("image import {archive}"));
                Self::Podward(agent::podward_with("", json!({"runtimeParts": "light"}), &[]))
            }
        };
        wait_until("/healthz", agent::is_healthy);
        stack
    }

    /// Returns a time just before it began.
    fn add(&self, manifests: &[Manifest]) -> f64 {
        match self {
            Self::Podman(podman) => podman.play(manifests),
            _ => write_manifests(manifests),
        }
    }

    fn end(mut self) {
        match &mut self {
            Self::Podward(agent) => {
                paths::entries(paths::MANIFESTS).iter().for_each(|file| fs::remove_file(file).expect("it is ours"));
                while let left @ 1.. = listed_pods().map_or(0, |pods| pods.len()) {
                    wait_until("another pod's end", || listed_pods().is_some_and(|pods| pods.len() < left));
                }
                agent.signal(Signal::SIGTERM);
                agent.finish();
            }
            Self::Kubelet(agent, _) => (agent.kill(), Floor::connect().clear()).1,
            Self::Podman(podman) => podman.clear(),
        }
        // These are the node's own, in its PID namespace.
        processes().into_iter().for_each(|(pid, _)| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
        if let Self::Kubelet(_, _disk) = self {
            umount2(&*containerd_root(), MntFlags::MNT_DETACH).expect("it is mounted");
            fs::remove_dir(containerd_root()).expect("it is empty");
        }
        let _ = umount2(&*format!("{}/overlay", paths::ROOT_DIR), MntFlags::MNT_DETACH);
        clear_node();
    }
}

pub fn whole(contender: Contender, options: &Options, results: &mut Results) {
    let stack = Stack::start(contender);
    stack.add(&crowd(1, quiet_pod));
    wait_for_crowd(1);
    let_pass(SETTLING * 2.0);
    let (mut running, mut memory_before) = (1, usage::memory().values().map(|it| it.pss).sum::<f64>());
    for size in options.machine_pods.iter().map(|size| size.get()) {
        let figure = |what| Figure::Machine(what, size);
        let starts = grow(&stack, &crowd(size, quiet_pod), running, options.repetitions(contender));
        results.add(figure(Whole::Start), contender, starts);
        let_pass(SETTLING);

        let (began, written, used) = (now(), usage::bytes_written(), usage::cpu_seconds());
        let_pass(options.window.get() as f64);
        let idle_cpu = (usage::cpu_seconds() - used) / (now() - began);
        results.add(figure(Whole::IdleCpu), contender, [idle_cpu]);
        results.add(figure(Whole::Written), contender, [(usage::bytes_written() - written) / (now() - began)]);

        let programs = usage::memory();
        let memory: f64 = programs.values().map(|it| it.pss).sum();
        assert_eq!([crowd_starts().len(), live_workloads()], [size; 2], "starts, and the workloads that run");
        results.add(figure(Whole::Memory), contender, [memory]);
        results.add(figure(Whole::FurtherPod), contender, [(memory - memory_before) / (size - running) as f64]);
        let share = |(name, it): (&String, &usage::Memory)| {
            format!("{} × {name} {:.1} ({:.1})", it.processes, it.pss / MIB, it.anonymous / MIB)
        };
        let shares = programs.iter().map(share).collect::<Vec<_>>().join(", ");
        results.notes.push(format!("{contender} with {size} pods, in MiB of PSS (anonymous): {shares}."));
        (running, memory_before) = (size, memory);

        if contender != Contender::Podman {
            results.add(figure(Whole::ExecProbe), contender, [cpu_of_a_probe(idle_cpu, size)]);
        }
    }
    stack.end();
}

/// Starts those beyond `running`. The last few go one at a time, and their times are returned.
fn grow(stack: &Stack, all: &[Manifest], running: usize, samples: usize) -> Vec<f64> {
    let singles = all.len().saturating_sub(samples).max(running);
    if singles > running {
        stack.add(&all[running..singles]);
        wait_for_crowd(singles);
        let_pass(SETTLING);
    }
    let time = |manifest: &Manifest| {
        // This is no multiple of the kubelet's cycle.
        let_pass(0.73);
        let began = stack.add(std::slice::from_ref(manifest));
        // Looking would compete with the start.
        let_pass(0.5);
        Pod::named(manifest.name()).wait_for("app start") - began
    };
    all[singles..].iter().map(time).collect()
}

fn cpu_of_a_probe(idle_cpu: f64, size: usize) -> f64 {
    let tally = format!("{}/probes", paths::SHARED);
    let app = quiet("app").readiness(exec(&["sh", "-c", "echo >> /shared/probes"]).period(1).timeout(10));
    let probed: Vec<_> = (0..PROBED_PODS).map(|it| manifest(&format!("probed-{size}-{it}")).app(app.clone())).collect();
    write_manifests(&probed);
    probed.iter().for_each(|manifest| _ = Pod::named(manifest.name()).wait_for("app start"));
    let_pass(SETTLING);
    let (began, probes, used) = (now(), paths::read(&tally).len(), usage::cpu_seconds());
    let_pass(PROBING_WINDOW);
    let (used, probes) = (usage::cpu_seconds() - used - idle_cpu * (now() - began), paths::read(&tally).len() - probes);
    assert!(probes > 0, "no probe has run");
    probed.iter().for_each(|manifest| _ = Pod::named(manifest.name()).delete());
    wait_until("the probed pods end", || live_workloads() == size);
    used / probes as f64
}
