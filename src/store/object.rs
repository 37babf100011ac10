//! One object in the store, and where it is from.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Revision, derive_uid, format1};
use crate::manifest::{Document, weight_of};
use crate::pod::Wall;
use crate::problem::Problem;
use crate::spec::{AnyKey, Object, ObjectKey};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    File(PathBuf),
    Applied(AnyKey),
    /// The files given to `run`.
    Run,
    /// The API server, whose pods are [bindings](super::BoundPod).
    Cluster,
    /// Its status, which holds its Jobs.
    CronJob(ObjectKey),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Applied(_) => f.write_str("`podward apply`"),
            Self::Run => f.write_str("`podward run`"),
            Self::Cluster => f.write_str("the cluster"),
            Self::CronJob(key) => key.short().fmt(f),
        }
    }
}

#[derive(Debug)]
pub struct Stored {
    pub key: AnyKey,
    pub source: Source,
    /// Objects are numbered as they first appear. The lower number wins a key, and gets room first.
    pub number: u64,
    /// Counts its versions, from 1.
    pub generation: u64,
    /// `None` if an earlier podward has stored it.
    pub created: Option<Wall>,
    /// `None` for an object of format 1, which kept only what it had decoded.
    pub(super) json: Option<Arc<RawValue>>,
    /// Set for what has pods, unless it is of format 1.
    pub revision: Option<Revision>,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Known(Arc<Object>),
    Skipped,
    /// Another version of podward accepted it.
    Invalid(String),
}

impl Stored {
    pub(super) fn new(source: Source, number: u64, Document { key, json, object }: Document) -> Self {
        let revision = object.as_ref().and_then(|object| Revision::of(object, &json));
        let content = object.map_or(Content::Skipped, Content::Known);
        Self { key, source, number, generation: 1, created: None, json: Some(json), revision, content }
    }

    /// Decodes it anew, so that this version honours the fields that the one which stored it ignored.
    pub(super) fn recover(source: Source, number: u64, generation: u64, key: AnyKey, json: Arc<RawValue>) -> Self {
        let unread = Document { key, json, object: None };
        let (document, fault) = match unread.key.known().map(|_| Document::read(&unread.json)) {
            Some(Ok(document)) => (document, None),
            Some(Err(fault)) => (unread, Some(fault)),
            None => (unread, None),
        };
        let stored = Self::new(source, number, document);
        Self { generation, content: fault.map_or(stored.content, Content::Invalid), ..stored }
    }

    pub(super) fn of_format_1(source: Source, number: u64, object: Object) -> Self {
        let (key, content) = (AnyKey::Known(object.key()), Content::Known(Arc::new(object)));
        Self { key, source, number, generation: 1, created: None, json: None, revision: None, content }
    }

    pub(super) fn followed_by(&self, source: Source, document: Document) -> Self {
        let generation = self.generation + u64::from(!self.says_the_same_as(&document));
        Self { generation, created: self.created, ..Self::new(source, self.number, document) }
    }

    pub(super) fn is_from(&self, document: &Document) -> bool {
        self.json.as_ref().is_some_and(|json| json.get() == document.json.get())
    }

    fn says_the_same_as(&self, document: &Document) -> bool {
        match (&self.json, self.object().zip(document.object.as_ref())) {
            (None, Some((old, new))) => format1::is_same_object(old, new),
            _ => self.is_from(document),
        }
    }

    pub fn json(&self) -> Option<&Arc<RawValue>> {
        self.json.as_ref()
    }

    pub fn object(&self) -> Option<&Arc<Object>> {
        if let Content::Known(object) = &self.content { Some(object) } else { None }
    }

    pub(super) fn weight(&self) -> usize {
        self.json.as_ref().map_or(0, |json| weight_of(json, self.object().map(Arc::as_ref)))
    }

    /// It stays through edits. An object that is deleted and made anew gets another.
    pub fn uid(&self, owner_id: &str) -> String {
        derive_uid(&(owner_id, &self.key, self.number))
    }

    pub(super) fn problem(&self) -> Option<Problem> {
        let Content::Invalid(fault) = &self.content else { return None };
        let message = format!("{} in {} is refused, and its pods are left running; correct it", self.key, self.source);
        Some(Problem::new("manifest_refused", message, fault))
    }
}
