//! One generated pod, and what is done to it.

use serde::Serialize;
use serde_json::Value;

use crate::harness::*;

#[derive(Serialize)]
pub struct Case {
    pub seed: u64,
    pub name: String,
    pub mode: Mode,
    pub trouble: Option<Trouble>,
    pub pod: Value,
    pub steps: Vec<Step>,
}

/// How podward gets the pod. The kubelet always gets it from an API server.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum Mode {
    Node,
    /// From the manifest folder, so that the defaults are podward's own too.
    Alone,
}

/// Why a pod, or its last app, never runs, or not to its end.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Trouble {
    MissingKey,
    RunsAsRoot,
    MissingImage,
    MissingProgram,
    UnsafeSysctl,
    Deadline,
}

impl Trouble {
    pub const ALL: [Self; 6] = [
        Self::MissingKey,
        Self::RunsAsRoot,
        Self::MissingImage,
        Self::MissingProgram,
        Self::UnsafeSysctl,
        Self::Deadline,
    ];
}

/// Nothing moves on until the status shows the last step's effect, so both agents publish these states whatever their
/// speed.
#[derive(Debug, Serialize)]
pub enum Step {
    /// The steps before this one prepare switches.
    Create,
    Set {
        container: String,
        switch: &'static str,
        answer: String,
    },
    /// Waits until the container's journal has the event that often.
    Hear {
        container: String,
        event: &'static str,
        times: usize,
    },
    /// Waits for the report that `observe` was set for.
    Collect {
        container: String,
        report: String,
    },
    Knock {
        port: u16,
    },
    Until(Goal),
    /// Sets a deadline that has passed. One from the start would find the pod anywhere on its way.
    Expire,
    Delete,
}

#[derive(Debug, Clone, Serialize)]
pub enum Goal {
    Containers(Vec<Look>),
    /// The pod has ended, and so has its sandbox.
    Over(Vec<Look>),
    /// The pod has failed with no container's doing.
    Refused,
}

#[derive(Debug, Clone, Serialize)]
pub struct Look {
    pub container: String,
    /// As [`ContainerStatus::state`] words it.
    pub state: String,
    pub restarts: u64,
    pub is_started: bool,
    pub is_ready: bool,
}

impl Goal {
    pub fn is_met(&self, status: &Status) -> bool {
        let shows = |look: &Look| {
            let it = status.container(&look.container);
            (&it.state(), it.restarts(), it.is_started(), it.is_ready())
                == (&look.state, look.restarts, look.is_started, look.is_ready)
        };
        let has_ended = ["Succeeded", "Failed"].contains(&status.phase());
        match self {
            Self::Containers(looks) => looks.iter().all(shows),
            Self::Over(looks) => {
                has_ended && status.condition("PodReadyToStartContainers") == "False" && looks.iter().all(shows)
            }
            Self::Refused => has_ended,
        }
    }
}

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    ["initContainers", "containers"].into_iter().flat_map(|list| items(&spec[list]))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Case {
    /// Holds the pod's host paths, and in `shared` its journal and switches.
    pub fn folder_of(name: &str) -> String {
        format!("{}/cases/{name}", paths::SCRATCH)
    }

    pub fn checkpoints(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, Step::Until(_) | Step::Delete)).count()
    }

    /// No less than what the pod requests.
    pub fn millicores(&self) -> u64 {
        let bound = |container: &Value| match text(&container["resources"]["requests"]["cpu"]) {
            "0" => 0,
            "" if container["resources"]["limits"]["cpu"].is_null() => 0,
            request => request.strip_suffix('m').and_then(|millicores| millicores.parse().ok()).unwrap_or(80),
        };
        let overhead = if self.pod["spec"]["runtimeClassName"] == "heavy" { 20 } else { 0 };
        containers(&self.pod["spec"]).map(bound).sum::<u64>() + overhead
    }
}
