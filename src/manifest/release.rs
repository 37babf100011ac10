//! What `-l` picks out of the given objects, and which applied objects those stand in for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Document;
use crate::spec::{AnyKey, Kind, Object, Selector};

/// The objects that a selector matches in some namespaces.
#[derive(Debug, Serialize, Deserialize)]
pub struct Release {
    selector: Selector,
    namespaces: BTreeSet<String>,
    /// Those without the labels too: a template that loses its labels has not been taken out of the release.
    given: BTreeSet<AnyKey>,
}

impl Release {
    /// As with kubectl, it reaches only into namespaces where it has something. So no objects make an empty one.
    pub fn of(selector: Selector, documents: &[Document]) -> Self {
        let members = documents.iter().filter(|document| document.is_selected_by(&selector)).map(|it| &it.key);
        // A Namespace or a ClusterRole is filed under `default`, where another release may have the same labels.
        let is_namespaced = |key: &&AnyKey| key.known().is_some_and(|key| key.kind != Kind::PersistentVolume);
        let (sure, unsure): (Vec<_>, Vec<_>) = members.partition(is_namespaced);
        let namespaces = if sure.is_empty() { unsure } else { sure }.into_iter().map(|key| key.namespace().to_owned());
        let given = documents.iter().map(|document| document.key.clone()).collect();
        Self { namespaces: namespaces.collect(), selector, given }
    }

    /// Whether an applied object belongs to it, and is given no more.
    pub fn has_dropped(&self, key: &AnyKey, json: Option<&RawValue>, object: Option<&Object>) -> bool {
        self.namespaces.contains(key.namespace()) && !self.given.contains(key) && selects(&self.selector, json, object)
    }
}

impl Document {
    pub fn is_selected_by(&self, selector: &Selector) -> bool {
        selects(selector, Some(&self.json), self.object.as_deref())
    }
}

fn selects(selector: &Selector, json: Option<&RawValue>, object: Option<&Object>) -> bool {
    // A PersistentVolume is decoded without its labels.
    match object.filter(|object| object.persistent_volume().is_none()) {
        Some(object) => selector.matches(&object.metadata().labels),
        None => json.and_then(written_labels).is_some_and(|labels| selector.matches(&labels)),
    }
}

/// Of an object that was not validated. `None` if they are no mapping.
pub fn written_labels(json: &RawValue) -> Option<BTreeMap<String, String>> {
    #[derive(Deserialize)]
    struct Whole {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        labels: Option<BTreeMap<String, Value>>,
    }
    let labels = serde_json::from_str::<Whole>(json.get()).ok()?.metadata.labels.unwrap_or_default();
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Some(labels.into_iter().map(|(key, value)| (key, text(value))).collect())
}
