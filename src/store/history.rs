//! A workload's earlier templates, for `rollout undo` and for the pods that have to stay at one of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{Json, Revision, Status, Store, Stored};
use crate::spec::{ObjectKey, is_default};

const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
/// Of the earlier templates together.
const MAX_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// Oldest first.
    pub versions: Vec<Version>,
    /// The last that every replica has had.
    pub settled: Option<Revision>,
    /// Counts the `rollout restart`s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// Since the latest version came.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_restarted: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    /// A template that comes back takes the next one, as in Kubernetes.
    pub number: u64,
    pub revision: Revision,
    pub template: Json,
    pub cause: Option<String>,
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

fn fields(json: &RawValue) -> Option<Fields<'_>> {
    serde_json::from_str(json.get()).ok()
}

impl Stored {
    pub(super) fn spec_field(&self, name: &str) -> Option<Json> {
        Some(Json(fields(fields(self.json.as_ref()?)?.get("spec")?)?.remove(name)?.to_owned().into()))
    }

    /// This workload's document, with that version's template and the cause of its change.
    pub fn document_at(&self, version: &Version) -> Option<Box<RawValue>> {
        let mut whole = fields(self.json.as_ref()?)?;
        let mut spec = fields(whole.get("spec")?)?;
        spec.insert("template".into(), &version.template.0);
        let mut metadata: serde_json::Value = serde_json::from_str(whole.get("metadata")?.get()).ok()?;
        metadata.get_mut("annotations").and_then(|all| all.as_object_mut()?.remove(CHANGE_CAUSE));
        version.cause.iter().for_each(|cause| metadata["annotations"][CHANGE_CAUSE] = cause.as_str().into());
        let (spec, metadata) = (to_raw_value(&spec).ok()?, to_raw_value(&metadata).ok()?);
        whole.extend([("spec".into(), &*spec), ("metadata".into(), &*metadata)]);
        to_raw_value(&whole).ok()
    }

    pub fn at(&self, version: &Version) -> Option<Self> {
        let json = self.document_at(version)?.into();
        let earlier = Self::recover(self.source.clone(), self.number, self.generation, self.key.clone(), json);
        earlier.object().is_some().then_some(earlier)
    }
}

impl History {
    pub fn settled_version(&self) -> Option<&Version> {
        self.versions.iter().find(|version| Some(&version.revision) == self.settled.as_ref())
    }

    /// Makes the workload's template the latest.
    pub fn record(&mut self, stored: &Stored) -> Option<()> {
        let (revision, workload) = (stored.revision.as_ref()?, stored.object()?.workload()?);
        if self.versions.last().is_none_or(|last| last.revision != *revision) {
            let (number, template) =
                (self.versions.last().map_or(1, |it| it.number + 1), stored.spec_field("template")?);
            self.was_restarted = false;
            self.versions.retain(|version| version.revision != *revision);
            self.versions.push(Version { number, revision: revision.clone(), template, cause: None });
        }
        let (latest, earlier) = self.versions.split_last_mut()?;
        latest.cause = workload.metadata.annotations.get(CHANGE_CAUSE).cloned();
        let mut bytes = 0;
        let kept = earlier.iter().rev().take(workload.spec.revision_history_limit as usize);
        let kept = kept.take_while(|version| (bytes += version.template.0.get().len(), bytes <= MAX_BYTES).1);
        let oldest = kept.last().map_or(latest.number, |version| version.number);
        self.versions.retain(|version| version.number >= oldest || Some(&version.revision) == self.settled.as_ref());
        Some(())
    }
}

impl Store {
    /// Nothing waits for it to be written: pods carry their own revision and count of restarts.
    pub fn history(&self, key: &ObjectKey) -> Option<&History> {
        if let Status::Workload(history) = self.latest_status(key)? { Some(history) } else { None }
    }
}
