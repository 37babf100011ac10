//! A running `podward agent`.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use serde_json::{Value, json};

use super::http::http_get;
use super::manifest::{Manifest, merge};
use super::paths;
use super::pod::{self, Pod};
use super::process::Process;
use super::status::Status;
use super::wait::wait_until;

pub const API_PORT: u16 = 10255;

pub struct Agent(Process);

impl Agent {
    pub(super) fn spawn(mut podward: Command, uses_nodes_containerd: bool, settings: Value, flags: &[&str]) -> Self {
        let mut config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "staticPodPath": paths::MANIFESTS,
            "podLogsDir": paths::POD_LOGS,
            "readOnlyPort": API_PORT,
        });
        if uses_nodes_containerd {
            config["containerRuntimeEndpoint"] = json!(paths::CONTAINERD_ENDPOINT);
        }
        merge(&mut config, settings);
        let config = paths::write("kubelet.json", config.to_string());
        podward.args(["agent", "--config", &config, "--root-dir", paths::ROOT_DIR]).args(flags);
        Self(Process::spawn("podward-agent", podward))
    }

    #[track_caller]
    pub fn wait_until_healthy(&self) {
        wait_until("/healthz", || self.is_healthy());
    }

    pub fn is_healthy(&self) -> bool {
        get("/healthz").is_some()
    }

    /// `kill -9` if it still runs, then a new agent with the same files.
    pub fn restart(&mut self) {
        self.0.respawn();
        self.wait_until_healthy();
    }

    /// Puts the manifest in the agent's folder, replacing that of a pod with the same name.
    pub fn add(&self, manifest: Manifest) -> Pod {
        let pod = Pod::named(manifest.name());
        paths::write(pod.manifest_path(), manifest.to_string());
        pod
    }

    /// The same, and waits until the pod is ready and its workloads can be signalled.
    #[track_caller]
    pub fn start(&self, manifest: Manifest) -> Pod {
        self.add(manifest.clone()).wait_until_started(&manifest)
    }

    pub fn pods(&self) -> Vec<Status> {
        pod::list().expect("the agent serves /pods")
    }

    /// The calls to containerd so far whose method passes the test.
    pub fn cri_calls(&self, counts: impl Fn(&str) -> bool) -> u64 {
        let count = |line: &str| {
            let (series, count) = line.strip_prefix("podward_cri_calls_total{")?.rsplit_once(' ')?;
            let method = series.split_once("method=\"")?.1.split('"').next()?;
            counts(method).then(|| count.parse::<u64>().expect("a counter is a whole number"))
        };
        get("/metrics").expect("the agent serves /metrics").lines().filter_map(count).sum()
    }

    /// The entries of the log with this `event`.
    pub fn events(&self, event: &str) -> Vec<Value> {
        self.output().events(event)
    }
}

/// The body of the read-only port's answer, if that is a success.
pub(super) fn get(path: &str) -> Option<String> {
    http_get(&format!("127.0.0.1:{API_PORT}"), path).filter(|answer| answer.status == 200).map(|answer| answer.body)
}

impl Deref for Agent {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Agent {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}
