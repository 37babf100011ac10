//! One contender's turn on the node. It begins warmed up, and leaves nothing for the next.

use std::fs;

use serde_json::{Value, json};

use crate::agent;
use crate::cri::PodSandboxState;
use crate::floor::{Floor, Running};
use crate::harness::*;
use crate::options::Contender;

pub struct Turn {
    /// The floor has none.
    agent: Option<Process>,
    cri: Floor,
    /// What the floor started last.
    running: Vec<Running>,
}

/// A workload that neither polls nor writes while it idles.
pub fn quiet(name: &str) -> Container {
    workload(name).option("--quiet", true)
}

pub fn quiet_pod(name: &str) -> Manifest {
    manifest(name).app(quiet("app"))
}

/// Puts the manifests in the agent's folder, and returns a time just before the first.
pub fn write_manifests(manifests: &[Manifest]) -> f64 {
    let file = |manifest: &Manifest| (Pod::named(manifest.name()).manifest_path(), manifest.to_string());
    let files: Vec<_> = manifests.iter().map(file).collect();
    let began = now();
    for (path, text) in files {
        paths::write(path, text);
    }
    began
}

/// Creates or replaces one file in the agent's folder.
pub fn write_objects(file: &str, objects: &[Value]) {
    paths::write(Pod::named(file).manifest_path(), list_of(objects));
}

pub fn remove_objects(file: &str) {
    Pod::named(file).delete();
}

pub fn list_of(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

impl Turn {
    /// podward's turn, with more fields for its `KubeletConfiguration`.
    pub fn with(settings: Value) -> Self {
        Self::of(Some(agent::podward_with(paths::CONTAINERD_ENDPOINT, settings, &[])))
    }

    pub fn begin(contender: Contender) -> Self {
        Self::of(match contender {
            Contender::Floor => None,
            Contender::Podman => unreachable!("it takes no turn on the node's containerd"),
            Contender::Podward => Some(agent::podward(paths::CONTAINERD_ENDPOINT)),
            Contender::Kubelet => Some(agent::kubelet()),
        })
    }

    pub fn of(agent: Option<Process>) -> Self {
        let mut turn = Self { agent, cri: Floor::connect(), running: Vec::new() };
        if let Some(agent) = &mut turn.agent {
            wait_until("/healthz", || agent::is_healthy() || !agent.is_running());
            assert!(agent.is_running(), "the agent has ended");
        }
        let pod = Pod::named("warm-up");
        turn.start(&[quiet_pod(&pod.name)], 1);
        pod.wait_for("app start");
        turn.stop_only_pod(&pod);
        pod.wait_for("app exit");
        let_pass(0.5);
        turn
    }

    pub fn agent(&mut self) -> &mut Process {
        self.agent.as_mut().expect("this contender is an agent")
    }

    /// Returns when it began. Only the floor needs to be told how many pods to start at once.
    pub fn start(&mut self, manifests: &[Manifest], width: usize) -> f64 {
        if self.agent.is_some() {
            return write_manifests(manifests);
        }
        let began;
        (began, self.running) = self.cri.start(manifests, width);
        began
    }

    /// Stops the one pod of the node, and waits until its sandbox is down.
    pub fn stop_only_pod(&mut self, pod: &Pod) {
        if self.agent.is_none() {
            self.running.drain(..).for_each(|running| self.cri.stop(&running));
            return self.cri.clear();
        }
        // The kubelet would otherwise still be starting it.
        wait_until("Ready", || agent::ready_pods().contains(&pod.name));
        pod.delete();
        // Listing would compete with the stop that is being timed.
        pod.wait_for("app exit");
        let_pass(0.4);
        wait_until("a stopped sandbox", || {
            self.cri.sandboxes().iter().all(|sandbox| sandbox.state() == PodSandboxState::SandboxNotready)
        });
    }
}

/// podward's helper outlives its agent, as do its rules and addresses.
fn remove_network() {
    for helper in network_helpers() {
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(helper), nix::sys::signal::Signal::SIGKILL);
    }
    let script = "nft list tables | grep podward- | sed 's/^/delete /' | nft -f -; ip address flush label 'lo:pw*'";
    output_of("sh", &["-c", script]);
}

impl Drop for Turn {
    fn drop(&mut self) {
        // The report of a failure needs the node as it is.
        if std::thread::panicking() {
            return;
        }
        // The last process runs a moment before the call that started it returns.
        let_pass(0.3);
        self.agent.iter_mut().for_each(Process::kill);
        self.cri.clear();
        clear_node();
    }
}

/// Once a contender and its pods have ended.
pub fn clear_node() {
    remove_network();
    wait_until("the removal of the pods' cgroups", remove_pod_cgroups);
    let folders = [paths::MANIFESTS, paths::ROOT_DIR, paths::POD_LOGS, "/var/log/containers"];
    for path in folders.into_iter().flat_map(paths::descendants) {
        fs::remove_file(&path).or_else(|_| fs::remove_dir(&path)).expect("nothing is mounted there");
    }
    fs::write(paths::JOURNAL, "").expect("the journal is writable");
    // Or else the next agent's first flush would pay for these removals.
    output_of("sync", &["--file-system", paths::ROOT_DIR]);
}
