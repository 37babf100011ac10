//! What all the node's processes use together, but for the workloads and the benchmark.

use std::collections::BTreeMap;
use std::path::Path;

use nix::unistd::Pid;

use crate::agent::cpu_seconds_of;
use crate::harness::*;

fn counted() -> impl Iterator<Item = (i32, String)> {
    processes().into_iter().filter(|(_, command)| !command.starts_with("/workload run"))
}

/// A process that has just ended counts as nothing.
fn number_in(file: &str, label: &str) -> f64 {
    let text = paths::read(file);
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok()).unwrap_or(0.0)
}

/// In bytes.
#[derive(Default)]
pub struct Memory {
    pub processes: usize,
    pub pss: f64,
    /// The part that is no file's, and so cannot be dropped and read again.
    pub anonymous: f64,
}

/// By program. podward's helpers are told from the agent.
pub fn memory() -> BTreeMap<String, Memory> {
    let mut programs = BTreeMap::<_, Memory>::new();
    for (pid, command) in counted() {
        let mut words = command.split(' ');
        let program = paths::file_name(Path::new(words.next().unwrap_or_default()));
        let name = words.next().filter(|_| program == "podward").map_or(program.into(), |it| format!("podward {it}"));
        let [pss, anonymous] = ["Pss:", "Pss_Anon:"].map(|it| number_in(&format!("/proc/{pid}/smaps_rollup"), it));
        let sum = programs.entry(name).or_default();
        sum.processes += 1;
        sum.pss += pss * 1024.0;
        sum.anonymous += anonymous * 1024.0;
    }
    programs
}

/// From the node's cgroup, so short-lived processes count. Idle workloads use none.
pub fn cpu_seconds() -> f64 {
    let node = match paths::read("/sys/fs/cgroup/cpuacct/cpuacct.usage").trim().parse::<f64>() {
        Ok(nanoseconds) => nanoseconds / 1e9,
        Err(_) => number_in("/sys/fs/cgroup/cpu.stat", "usage_usec") / 1e6,
    };
    node - cpu_seconds_of(Pid::this())
}

/// What the kernel will send to a disk for the processes, and for the children that they have reaped.
pub fn bytes_written() -> f64 {
    counted().map(|(pid, _)| number_in(&format!("/proc/{pid}/io"), "write_bytes:")).sum()
}
