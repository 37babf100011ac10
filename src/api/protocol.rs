//! The local socket's messages: one JSON request on a line, then one JSON answer a line until the agent closes.
//!
//! This is between two copies of podward, and no promise to anyone else.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::PodView;
use crate::agent::{PodKey, Problem};
use crate::pod::{Grace, ProbeReport};
use crate::spec::{Object, ObjectKey, ProbeKind};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by a [`Snapshot`], and when watching by another with each change.
    Get {
        scope: Scope,
        watch: bool,
    },
    /// Answered by a list of [`ObjectRow`].
    Objects,
    /// Answered by lists of [`crate::agent::PodEvent`].
    Events {
        scope: Scope,
        follow: bool,
    },
    /// These four are answered by lines of text for the user.
    Apply(Vec<Object>),
    Delete {
        keys: Vec<ObjectKey>,
        grace: Grace,
        wait: bool,
        ignore_missing: bool,
    },
    Restart {
        pod: PodKey,
        container: Option<String>,
    },
    Wait {
        pod: PodKey,
        until: Condition,
        timeout: Duration,
    },
}

/// What is unset matches everything.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scope {
    pub namespace: Option<String>,
    pub name: Option<String>,
}

impl Scope {
    pub fn of(pod: &PodKey) -> Self {
        Self { namespace: Some(pod.namespace.clone()), name: Some(pod.name.clone()) }
    }

    pub fn covers(&self, namespace: &str, name: &str) -> bool {
        self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
            && self.name.as_ref().is_none_or(|wanted| wanted == name)
    }

    pub fn key(&self) -> Option<PodKey> {
        Some(PodKey { namespace: self.namespace.clone()?, name: self.name.clone()? })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Condition {
    #[value(alias = "condition=Ready", alias = "condition=ready")]
    Ready,
    Succeeded,
    #[value(alias = "delete")]
    Deleted,
}

/// After the first, a snapshot holds only the pods that have changed.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub pods: Vec<PodReport>,
    pub gone: Vec<PodKey>,
    pub problems: Vec<Problem>,
    pub runtime_socket: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct PodReport {
    pub view: PodView,
    pub why: String,
    pub source: String,
    pub record_trouble: Option<String>,
    pub log_dir: PathBuf,
    /// In the spec's order.
    pub containers: Vec<ContainerReport>,
}

#[derive(Serialize, Deserialize)]
pub struct ContainerReport {
    /// The attempt that ended last, and how.
    pub last_exit: Option<(u32, String)>,
    pub probes: Vec<(ProbeKind, Option<ProbeReport>)>,
}

#[derive(Serialize, Deserialize)]
pub struct ObjectRow {
    pub key: ObjectKey,
    pub source: String,
}
