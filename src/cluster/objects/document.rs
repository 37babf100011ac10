//! An object as it has come from the API server. The client and the watcher know only this type, so that they are
//! compiled once and not for each kind.

use std::fmt;

use kube::api::DynamicObject;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::Metadata;

pub struct Document(Value);

/// It drops the parser's message, which may quote a Secret.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ParseError;

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the answer is not the JSON expected")
    }
}

impl std::error::Error for ParseError {}

impl Document {
    pub fn from_text(text: &str) -> Result<Self, ParseError> {
        serde_json::from_str(text).map(Self).map_err(|_| ParseError)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ParseError> {
        T::deserialize(&self.0).map_err(|_| ParseError)
    }

    /// Tells which object it is, also when the rest cannot be parsed.
    pub fn metadata(&self) -> Metadata {
        #[derive(Deserialize)]
        struct AnyObject {
            metadata: Metadata,
        }
        self.parse().map(|object: AnyObject| object.metadata).unwrap_or_default()
    }

    /// For `manifest`, which validates every field and names those that podward does not honour.
    pub fn into_pod_manifest(mut self) -> Value {
        if let Value::Object(fields) = &mut self.0 {
            fields.remove("status");
            // The items of a list do not state their kind.
            fields.insert("apiVersion".into(), "v1".into());
            fields.insert("kind".into(), "Pod".into());
        }
        self.0
    }
}

impl From<DynamicObject> for Document {
    fn from(DynamicObject { mut metadata, data, .. }: DynamicObject) -> Self {
        metadata.managed_fields = None;
        let mut fields = if let Value::Object(fields) = data { fields } else { Map::new() };
        fields.insert("metadata".into(), serde_json::to_value(metadata).unwrap_or_default());
        Self(Value::Object(fields))
    }
}

/// For a field that must not spoil its object. Parsing can go on after the error because a [`Document`] is a tree,
/// not a stream.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(field: D) -> Result<T, D::Error> {
    Ok(T::deserialize(field).unwrap_or_default())
}
