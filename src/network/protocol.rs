//! Lines of JSON between the agent and its helper. Both ends are always the same build.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::spec::{Frontend, ObjectKey, RouteChanges, ServiceRange, Subnet};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// In hexadecimal digits.
    pub owner_id: String,
    pub range: ServiceRange,
    pub domain: String,
    /// It names the servers for all other names.
    pub resolv_conf: PathBuf,
}

/// What the CNI plugins do with packet rules. A firewall's reload takes those away, so the helper stands in for them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PodNetwork {
    pub masqueraded: Vec<Subnet>,
    pub passes_firewall: bool,
    /// Bridges that send no frame back to where it came from, as a pod needs that reaches itself through a Service.
    pub without_hairpin: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Update {
    /// With these, the changes are all that there is.
    pub settings: Option<Settings>,
    pub pod_network: Option<PodNetwork>,
    pub changes: RouteChanges,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Or else it tells of something that has happened since.
    pub is_answer: bool,
    /// Why the rules are not in place.
    pub failure: Option<String>,
    /// Why a firewall may drop Services' traffic.
    pub firewall_failure: Option<String>,
    /// A program that is missing, though the rules are in place.
    pub lack: Option<String>,
    /// Each with who has it.
    pub taken: Vec<(ObjectKey, Frontend, String)>,
    pub has_restored_rules: bool,
}
