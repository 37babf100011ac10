//! Starts podward or the kubelet on the same settings, and reads what the process uses.

use std::process::Command;
use std::time::Duration;

use nix::time::clock_getcpuclockid;
use serde_json::{Value, json};

use crate::harness::*;
use crate::options::Contender;

/// The kubelet writes these unless they read so already, and they are not namespaced.
const TUNABLES: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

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
    if settings["maxPods"].is_null() {
        settings["maxPods"] = json!(10_000);
    }
    paths::write("kubelet.json", settings.to_string())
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
    let mut command = Command::new(paths::podward());
    command.args(["agent", "--config", &config(endpoint, settings), "--root-dir", paths::ROOT_DIR]).args(flags);
    Process::spawn("podward", command)
}

fn kubelet_with(mut settings: Value, flags: &[String]) -> Process {
    let own = json!({
        "cgroupDriver": "cgroupfs",
        "oomScoreAdj": 0,
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "volumePluginDir": format!("{}/volume-plugins", paths::SCRATCH),
        // Should it want a tunable that is not covered, it fails instead of writing.
        "protectKernelDefaults": true,
    });
    merge(&mut settings, own);
    let covers = TUNABLES.map(|(name, value)| {
        format!("mount --bind {} /proc/sys/{name}; ", paths::write(format!("tunables/{name}"), value))
    });
    // Only the volumes that it mounts are shared with the node.
    // It keeps its certificate and the device plugins' socket in /var/lib/kubelet, whatever its root dir.
    let script = format!(
        r#"set -e; mount --make-private /proc; mount --make-private "$(stat -c %m /var/lib)"; {} mount -t tmpfs tmpfs /var/lib; exec "$@""#,
        covers.concat()
    );
    let mut command = Command::new(paths::program("unshare"));
    command.args(["--mount", "--propagation", "unchanged", "sh", "-c", &script, "sh", &kubelet_program()]);
    command
        .args(["--config", &config(paths::CONTAINERD_ENDPOINT, settings), "--root-dir", paths::ROOT_DIR])
        .args(flags);
    Process::spawn("kubelet", command)
}

/// The scheduler's own count in nanoseconds, over all threads, including those that have ended.
pub fn cpu_seconds(agent: &Process) -> f64 {
    let time = clock_getcpuclockid(agent.pid()).and_then(|clock| clock.now()).expect("the agent runs");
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

pub fn is_healthy() -> bool {
    http_get(&format!("127.0.0.1:{API_PORT}"), "/healthz").is_some_and(|answer| answer.status == 200)
}

/// By the names in their manifests: the kubelet appends the node's.
pub fn ready_pods() -> Vec<String> {
    let pods = listed_pods().unwrap_or_default();
    pods.iter().filter(|pod| pod.is_ready()).map(|pod| pod.name().trim_end_matches("-node").to_owned()).collect()
}
