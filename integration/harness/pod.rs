//! A handle on a pod by its name: steers its workloads, and reads its status from the agent's `/pods` or
//! from a cluster.

use serde_json::Value;

use super::agent;
use super::journal::now;
use super::kube::Kube;
use super::manifest::Manifest;
use super::paths;
use super::status::{ContainerStatus, Status};
use super::vm::Console;
use super::wait::{wait_for, wait_until};

pub struct Pod {
    pub name: String,
    pub(super) place: Place,
}

/// How a pod is reached.
pub(super) enum Place {
    Node,
    Cluster(Kube),
    /// With the name of its journal, as there is one for each boot.
    Vm(Console, &'static str),
}

/// `None` if the agent does not answer.
pub fn list() -> Option<Vec<Status>> {
    let list: Value = serde_json::from_str(&agent::get("/pods")?).expect("/pods is JSON");
    Some(list["items"].as_array().into_iter().flatten().cloned().map(Status).collect())
}

impl Pod {
    /// The pod need not exist yet, so its switches can be set beforehand.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), place: Place::Node }
    }

    /// Chooses how a container answers the probes of one switch; `integration/programs` lists the answers.
    pub fn set(&self, container: &str, switch: &str, answer: &str) {
        let file = format!("{} {container} {switch}", self.name);
        if self.afar(&format!("printf %s '{answer}' > draft; mv draft '{file}'")).is_none() {
            paths::write(format!("{}/{file}", paths::SHARED), answer);
        }
    }

    /// Runs a script in the workloads' shared folder, if that is not on this machine.
    pub(super) fn afar(&self, script: &str) -> Option<String> {
        match &self.place {
            Place::Cluster(kube) if kube.is_remote => Some(kube.sh("reader", &format!("cd /shared; {script}"))),
            Place::Vm(console, _) => Some(console.sh(&format!("cd {}; {script}", paths::SHARED))),
            Place::Node | Place::Cluster(_) => None,
        }
    }

    /// Makes a container's current run exit.
    pub fn exit(&self, container: &str, code: i32) {
        self.set(container, "exit", &code.to_string());
    }

    pub fn manifest_path(&self) -> String {
        format!("{}/{}.json", paths::MANIFESTS, self.name)
    }

    /// Removes the manifest, and returns a time just before that.
    pub fn delete(&self) -> f64 {
        let time = now();
        std::fs::remove_file(self.manifest_path()).expect("the pod has a manifest");
        time
    }

    /// Deletes the pod, waits until it is gone, and returns a time just before the deletion.
    #[track_caller]
    pub fn delete_and_wait(&self) -> f64 {
        let time = self.delete();
        self.wait_until_gone();
        time
    }

    fn find(&self) -> Option<Status> {
        match &self.place {
            Place::Cluster(kube) => {
                Some(Status(kube.get(&format!("pod {}", self.name)))).filter(|status| !status.0.is_null())
            }
            Place::Vm(console, _) => {
                serde_json::from_str(&console.attempt(&format!("podward get {} -o json 2>/dev/null", self.name)).ok()?)
                    .ok()
                    .map(Status)
            }
            Place::Node => list()?.into_iter().find(|status| status.name() == self.name),
        }
    }

    pub fn is_listed(&self) -> bool {
        match &self.place {
            Place::Vm(console, _) => {
                console.sh("podward get -o json").contains(&format!("\"name\": \"{}\"", self.name))
            }
            Place::Cluster(kube) => !kube.ask(&format!("get pod {} --ignore-not-found -o name", self.name)).is_empty(),
            Place::Node => list().expect("the agent serves /pods").iter().any(|status| status.name() == self.name),
        }
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        self.find().expect("the pod is in /pods")
    }

    #[track_caller]
    pub fn container(&self, name: &str) -> ContainerStatus {
        self.status().container(name)
    }

    /// Returns the first status that meets the condition.
    #[track_caller]
    pub fn wait_until(&self, what: &str, condition: impl Fn(&Status) -> bool) -> Status {
        wait_for(&format!("{}: {what}", self.name), || self.find().filter(&condition))
    }

    #[track_caller]
    pub fn wait_until_ready(&self) -> Status {
        self.wait_until("Ready", Status::is_ready)
    }

    /// Waits until the pod is ready and its workloads can be signalled.
    #[track_caller]
    pub(super) fn wait_until_started(self, manifest: &Manifest) -> Self {
        self.wait_until_ready();
        for name in manifest.workloads() {
            self.wait_for(&format!("{name} start"));
        }
        self
    }

    #[track_caller]
    pub fn wait_until_not_ready(&self) -> Status {
        self.wait_until("not Ready", |status| !status.is_ready())
    }

    #[track_caller]
    pub fn wait_for_phase(&self, phase: &str) -> Status {
        self.wait_until(phase, |status| status.phase() == phase)
    }

    /// `state` is as [`ContainerStatus::state`] words it.
    #[track_caller]
    pub fn wait_for_state(&self, container: &str, state: &str) -> Status {
        self.wait_until(&format!("{container} is {state}"), |status| status.container(container).state() == state)
    }

    /// Waits until the container runs with this restart count.
    #[track_caller]
    pub fn wait_for_restart(&self, container: &str, count: u64) -> Status {
        self.wait_until(&format!("{container} runs after {count} restarts"), |status| {
            let container = status.container(container);
            container.restarts() == count && container.state() == "running"
        })
    }

    #[track_caller]
    pub fn wait_until_gone(&self) {
        wait_until(&format!("{} leaves /pods", self.name), || !self.is_listed());
    }
}
