//! Starts podward or the kubelet on the same settings, and reads what the process uses.

use std::process::Command;
use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::harness::*;
use crate::options::Contender;

pub fn kubelet_program() -> String {
    paths::program("kubelet").display().to_string()
}

fn config(endpoint: &str, mut settings: Value) -> String {
    settings["apiVersion"] = json!("kubelet.config.k8s.io/v1beta1");
    settings["kind"] = json!("KubeletConfiguration");
    settings["containerRuntimeEndpoint"] = json!(endpoint);
    settings["staticPodPath"] = json!(paths::MANIFESTS);
    settings["podLogsDir"] = json!(paths::POD_LOGS);
    settings["readOnlyPort"] = json!(API_PORT);
    paths::write("kubelet.json", with_room(settings).to_string())
}

fn with_room(mut settings: Value) -> Value {
    if settings["maxPods"].is_null() {
        settings["maxPods"] = json!(10_000);
    }
    settings
}

pub fn podward(endpoint: &str) -> Process {
    podward_with(endpoint, json!({}), &[])
}

pub fn kubelet() -> Process {
    kubelet_with(
        json!({"authentication": {"webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"}}),
        &[],
    )
}

pub fn as_node(contender: Contender, settings: Value, flags: &[String]) -> Process {
    match contender {
        Contender::Kubelet => kubelet_with(settings, flags),
        _ => podward_with(paths::CONTAINERD_ENDPOINT, settings, flags),
    }
}

pub fn podward_with(endpoint: &str, settings: Value, flags: &[String]) -> Process {
    // On the node's containerd, every contender has the same shim.
    let mut own = json!({"runtimeParts": "usual"});
    merge(&mut own, settings);
    let mut command = Command::new(paths::podward());
    command.args(["agent", "--config", &config(endpoint, own), "--root-dir", paths::ROOT_DIR]).args(flags);
    Process::spawn("podward", command)
}

fn kubelet_with(settings: Value, flags: &[String]) -> Process {
    spawn_kubelet(with_room(settings), &flags.iter().map(String::as_str).collect::<Vec<_>>())
}

/// The scheduler's own count in nanoseconds, over all threads, including those that have ended.
pub fn cpu_seconds(agent: &Process) -> f64 {
    cpu_seconds_of(agent.pid())
}

pub fn cpu_seconds_of(process: Pid) -> f64 {
    let time = clock_getcpuclockid(process).and_then(|clock| clock.now()).expect("the process runs");
    Duration::from(time).as_secs_f64()
}

/// The same, once the agent has all but stopped working.
pub fn cpu_seconds_at_rest(agent: &Process) -> f64 {
    wait_for("the agent comes to rest", || {
        let before = cpu_seconds(agent);
        let_pass(0.25);
        Some(cpu_seconds(agent)).filter(|after| after - before < 0.001)
    })
}

pub fn resident_bytes(agent: &Process) -> f64 {
    agent.status_kib("VmRSS:") as f64 * 1024.0
}

/// In bytes, by its label in `smaps_rollup`.
pub fn memory_of(process: Pid, label: &str) -> f64 {
    let rollup = paths::read(format!("/proc/{process}/smaps_rollup"));
    let kib = rollup.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse::<f64>().ok());
    kib.expect("the process runs") * 1024.0
}

pub fn is_healthy() -> bool {
    http_get(&format!("127.0.0.1:{API_PORT}"), "/healthz").is_some_and(|answer| answer.status == 200)
}

/// By the names in their manifests: the kubelet appends the node's.
pub fn ready_pods() -> Vec<String> {
    let pods = listed_pods().unwrap_or_default();
    pods.iter().filter(|pod| pod.is_ready()).map(|pod| pod.name().trim_end_matches("-node").to_owned()).collect()
}
