//! What all kinds share.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::document::or_default;
use crate::pod::Wall;
use crate::spec::is_default;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default", skip_deserializing)]
    pub generate_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub uid: String,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub generation: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default", skip_deserializing)]
    pub owner_references: Vec<OwnerReference>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub creation_timestamp: Option<Wall>,
    #[serde(skip_serializing_if = "is_default")]
    pub deletion_timestamp: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub deletion_grace_period_seconds: u64,
}

impl Metadata {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Versions of one object only ever grow.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "is_default")]
    pub controller: bool,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReference {
    pub api_version: &'static str,
    pub kind: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "is_default")]
    pub field_path: Option<String>,
}

impl ObjectReference {
    /// To an object of the core group.
    pub fn new(kind: &'static str, namespace: &str, name: &str, uid: &str) -> Self {
        Self {
            api_version: "v1",
            kind,
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.into(),
            field_path: None,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeleteOptions<'a> {
    pub grace_period_seconds: u32,
    pub preconditions: Preconditions<'a>,
}

#[derive(Serialize)]
pub struct Preconditions<'a> {
    pub uid: &'a str,
}
