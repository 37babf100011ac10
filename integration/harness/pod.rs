//! A handle on a pod by its name: steers its workloads, and reads its status from the agent's `/pods`.

use serde_json::Value;

use super::agent;
use super::journal::now;
use super::paths;
use super::status::{ContainerStatus, Status};
use super::wait::{wait_for, wait_until};

pub struct Pod {
    pub name: String,
}

/// `None` if the agent does not answer.
pub fn list() -> Option<Vec<Status>> {
    let list: Value = serde_json::from_str(&agent::get("/pods")?).expect("/pods is JSON");
    Some(list["items"].as_array().into_iter().flatten().cloned().map(Status).collect())
}

impl Pod {
    /// The pod need not exist yet, so its switches can be set beforehand.
    pub fn named(name: &str) -> Self {
        Self { name: name.into() }
    }

    /// Chooses how a container answers the probes of one switch; `integration/workload` lists the answers.
    pub fn set(&self, container: &str, switch: &str, answer: &str) {
        paths::write(format!("{}/{} {container} {switch}", paths::SHARED, self.name), answer);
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
        list()?.into_iter().find(|status| status.name() == self.name)
    }

    pub fn is_listed(&self) -> bool {
        list().expect("the agent serves /pods").iter().any(|status| status.name() == self.name)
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
