//! An object as it was submitted, which is how it is stored and sent to the agent.

use std::sync::Arc;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::diagnostic::Severity;
use super::field::Field;
use super::report::Report;
use super::{DEFAULT_NAMESPACE, decode, yaml};
use crate::spec::{AnyKey, Object};

#[derive(Debug, Clone)]
pub struct Document {
    pub key: AnyKey,
    /// With every field, those that podward ignores too. Keys are sorted, so equal objects have equal text.
    pub json: Arc<RawValue>,
    /// `None` for a kind that podward does not act on.
    pub object: Option<Arc<Object>>,
}

impl Document {
    /// Validates the JSON as it would a file. The error lists every fault.
    pub fn read(json: &RawValue) -> Result<Self, String> {
        // The parser's own message may quote a Secret.
        let value: Value = serde_json::from_str(json.get()).map_err(|_| "it is nested too deeply")?;
        let (tree, report, mut found) = (yaml::Node::from_json(&value), Report::default(), Vec::new());
        decode::document(&Field::root(&tree, &report), DEFAULT_NAMESPACE, &mut |decoded| {
            let object = decoded.object.map(Arc::new);
            found.push(Self { json: canonical(&decoded.whole, &decoded.key), key: decoded.key, object });
        });
        let errors = report.finish().into_iter().filter(|found| found.severity == Severity::Error);
        match (&errors.map(|error| error.without_position()).collect::<Vec<_>>()[..], found.pop()) {
            ([], Some(document)) if found.is_empty() => Ok(document),
            ([], _) => Err("it is not one object with a name".into()),
            (errors, _) => Err(errors.join(" | ")),
        }
    }
}

/// What a list or the command line implied is spelled out, so that the text stands by itself.
pub(super) fn canonical(object: &Field, key: &AnyKey) -> Arc<RawValue> {
    let mut json = object.value.to_json();
    json.as_object_mut().map(|fields| fields.remove("status"));
    json["metadata"]["namespace"] = json!(key.namespace());
    if let AnyKey::Known(key) = key {
        (json["apiVersion"], json["kind"]) = (json!(key.kind.api_version()), json!(key.kind));
    }
    to_raw_value(&json).expect("a JSON value has a text").into()
}
