//! The real kubelet on the node's containerd, kept from changing the machine around the node.

use serde_json::{Value, json};

use super::agent::API_PORT;
use super::manifest::merge;
use super::paths;
use super::process::{Process, command};

/// The kubelet writes these unless they read so already, and they are not namespaced.
const TUNABLES: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

/// It destroys every pod on that containerd which it does not know.
pub fn spawn_kubelet(mut settings: Value, flags: &[&str]) -> Process {
    let own = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": paths::CONTAINERD_ENDPOINT,
        "staticPodPath": paths::MANIFESTS,
        "podLogsDir": paths::POD_LOGS,
        "readOnlyPort": API_PORT,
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
    // It keeps its certificate and the device plugins' socket in /var/lib/kubelet, which is the node's own.
    let script = format!(r#"set -e; mount --make-private /proc; {} exec "$@""#, covers.concat());
    let mut kubelet = command("unshare", &["--mount", "--propagation", "unchanged", "sh", "-c", &script, "sh"]);
    kubelet.arg(paths::program("kubelet"));
    kubelet.args(["--config", &paths::write("kubelet.json", settings.to_string()), "--root-dir", paths::ROOT_DIR]);
    kubelet.args(flags);
    Process::spawn("kubelet", kubelet)
}
