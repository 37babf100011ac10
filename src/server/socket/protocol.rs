//! The local socket's messages: a request is POSTed as JSON, and each line of the response is a `Result` of an answer.
//!
//! This is between two copies of podward, and no promise to anyone else.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use super::apply::*;
pub use super::images::*;
pub use super::objects::*;
pub use super::rollout::*;
pub use super::usage::*;
pub use super::wait::*;
use crate::pod::{Grace, ProbeReport};
use crate::problem::Problem;
use crate::server::PodView;
use crate::spec::PodKey;
use crate::spec::{AnyKey, ObjectKey, ProbeKind};
use crate::worker::io::PodEvent;

/// A frozen agent still accepts connections.
pub(super) const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

pub trait Request: Serialize + DeserializeOwned {
    const PATH: &str;
    /// A `String` is lines of text for the user.
    type Answer: Serialize + DeserializeOwned;

    /// A change has none, since it may take as long as a pod takes to stop.
    fn first_answer_timeout(&self) -> Option<Duration> {
        None
    }

    /// Whether it stays open until the client has had enough.
    fn is_lasting(&self) -> bool {
        false
    }
}

/// When watching, each change brings another answer.
#[derive(Serialize, Deserialize)]
pub struct Get {
    pub scope: Scope,
    pub watch: bool,
}

impl Request for Get {
    const PATH: &str = "/get";
    type Answer = Snapshot;

    fn is_lasting(&self) -> bool {
        self.watch
    }

    fn first_answer_timeout(&self) -> Option<Duration> {
        Some(FIRST_ANSWER_TIMEOUT)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Objects;

impl Request for Objects {
    const PATH: &str = "/objects";
    type Answer = Vec<ObjectRow>;

    fn first_answer_timeout(&self) -> Option<Duration> {
        Some(FIRST_ANSWER_TIMEOUT)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Services {
    pub scope: Scope,
}

impl Request for Services {
    const PATH: &str = "/services";
    type Answer = ServiceList;

    fn first_answer_timeout(&self) -> Option<Duration> {
        Some(FIRST_ANSWER_TIMEOUT)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ServiceList {
    pub is_on: bool,
    pub services: Vec<crate::controller::ServiceReport>,
    pub problems: Vec<Problem>,
    pub domain: String,
    /// Where a load balancer is reached.
    pub host: Option<std::net::Ipv4Addr>,
}

#[derive(Serialize, Deserialize)]
pub struct Events {
    pub scope: Scope,
    pub follow: bool,
}

impl Request for Events {
    const PATH: &str = "/events";
    type Answer = Vec<PodEvent>;

    fn is_lasting(&self) -> bool {
        self.follow
    }

    fn first_answer_timeout(&self) -> Option<Duration> {
        Some(FIRST_ANSWER_TIMEOUT)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Delete {
    pub keys: Vec<AnyKey>,
    pub grace: Grace,
    pub wait: bool,
    pub ignore_missing: bool,
}

impl Request for Delete {
    const PATH: &str = "/delete";
    type Answer = String;
}

#[derive(Serialize, Deserialize)]
pub struct Restart {
    pub pod: PodKey,
    pub container: Option<String>,
}

impl Request for Restart {
    const PATH: &str = "/restart";
    type Answer = String;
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

    /// A name has its predecessors' events too.
    pub fn covers_event(&self, event: &PodEvent) -> bool {
        self.covers(&event.namespace, &event.pod) || self.covers(&event.namespace, &event.key().name)
    }

    pub fn key(&self) -> Option<PodKey> {
        Some(PodKey { namespace: self.namespace.clone()?, name: self.name.clone()? })
    }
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
    /// Its workload or Job, and that one's CronJob.
    pub owners: Vec<ObjectKey>,
    /// Why it has not been replaced yet, though it is of an earlier version.
    pub update: Option<String>,
    pub record_trouble: Option<String>,
    pub log_dir: PathBuf,
    /// In the spec's order.
    pub containers: Vec<ContainerReport>,
}

#[derive(Serialize, Deserialize)]
pub struct ContainerReport {
    /// The attempt that ended last, and how.
    pub last_exit: Option<(u32, String)>,
    /// The ConfigMaps and Secrets that have changed since it started.
    pub older_values: Vec<String>,
    /// A line for each resource.
    #[serde(default)]
    pub devices: Vec<String>,
    pub probes: Vec<(ProbeKind, Option<ProbeReport>)>,
}

#[derive(Serialize, Deserialize)]
pub struct ObjectRow {
    pub key: AnyKey,
    pub labels: std::collections::BTreeMap<String, String>,
    pub source: String,
    /// With the generation. `None` for a claim that is only a folder.
    pub uid: Option<(String, u64)>,
}
