//! The conditions of pods, Nodes and certificate requests.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::document::or_default;
use crate::pod::Wall;

/// A patch merges it into the one of its type. There an unset reason or message is removed, and the rest is kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: ConditionType,
    #[serde(default)]
    pub status: ConditionStatus,
    pub reason: Option<String>,
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "or_default")]
    pub last_transition_time: Option<Wall>,
    /// Only a Node's.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    pub last_heartbeat_time: Option<Wall>,
    /// Only a pod's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// In a patch.
    #[serde(rename = "$patch", skip_serializing_if = "Option::is_none", skip_deserializing)]
    pub directive: Option<Directive>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Directive {
    Delete,
}

impl Condition {
    pub fn new(r#type: ConditionType, holds: bool, reason: Option<String>, message: Option<String>) -> Self {
        let status = if holds { ConditionStatus::True } else { ConditionStatus::False };
        Self {
            r#type,
            status,
            reason,
            message,
            last_transition_time: None,
            last_heartbeat_time: None,
            observed_generation: None,
            directive: None,
        }
    }

    /// What takes the one of that type away.
    pub fn removal(r#type: ConditionType) -> Self {
        Self { directive: Some(Directive::Delete), ..Self::new(r#type, false, None, None) }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ConditionType {
    Ready,
    PodScheduled,
    PodReadyToStartContainers,
    Initialized,
    ContainersReady,
    DisruptionTarget,
    PodResizePending,
    PodResizeInProgress,
    MemoryPressure,
    DiskPressure,
    #[serde(rename = "PIDPressure")]
    PidPressure,
    Denied,
    Failed,
    /// Such as a readiness gate's.
    #[serde(untagged)]
    Other(String),
}

impl fmt::Display for ConditionType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum ConditionStatus {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, r#type: &ConditionType) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == *r#type)
    }

    pub fn is_true(&self, r#type: &ConditionType) -> bool {
        self.get(r#type).is_some_and(|condition| condition.status == ConditionStatus::True)
    }
}
