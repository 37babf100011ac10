//! An object as it was submitted, which is how it is stored and sent to the agent.

use std::io::{self, Write};
use std::sync::Arc;

use serde_json::value::RawValue;

use super::diagnostic::{Position, Severity};
use super::field::Field;
use super::report::Report;
use super::yaml::{Entry, Node, Value, count_nodes};
use super::{DEFAULT_NAMESPACE, decode, limits, quota};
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
        // `canonical` may have added three keys with their values.
        if count_nodes(json.get().as_bytes()) > limits::DOCUMENT_NODES + 6 {
            return Err(format!("it holds more than {} keys and values", limits::DOCUMENT_NODES));
        }
        // The parser's own message may quote a Secret.
        let value = serde_json::from_str(json.get()).map_err(|_| "it is nested too deeply")?;
        let (tree, report, mut found) = (Node { position: Position::default(), value }, Report::default(), Vec::new());
        decode::document(&Field::root(&tree, &report), DEFAULT_NAMESPACE, &mut |decoded| {
            let json = canonical(&decoded.whole, &decoded.key);
            found.extend(json.map(|json| Self { json, key: decoded.key, object: decoded.object.map(Arc::new) }));
        });
        let errors = report.finish().into_iter().filter(|found| found.severity == Severity::Error);
        match (&errors.map(|error| error.without_position()).collect::<Vec<_>>()[..], found.pop()) {
            ([], Some(document)) if found.is_empty() => Ok(document),
            ([], _) => Err("it is not one object with a name".into()),
            (errors, _) => Err(errors.join(" | ")),
        }
    }

    /// Stops as soon as they weigh more than `room`.
    pub fn read_all(objects: Vec<Box<RawValue>>, room: usize) -> Result<Vec<Self>, String> {
        let mut weight = 0;
        let read = |json: Box<RawValue>| {
            let document = Self::read(&json)?;
            weight += document.weight();
            if weight > room { Err(quota::applied_objects_exceed(room)) } else { Ok(document) }
        };
        objects.into_iter().map(read).collect()
    }

    pub fn weight(&self) -> usize {
        quota::weight_of(&self.json, self.object.as_deref())
    }
}

/// What a list or the command line implied is spelled out, so that the text stands by itself. `None` if it is too
/// large, which is reported.
pub(super) fn canonical(object: &Field, key: &AnyKey) -> Option<Arc<RawValue>> {
    let text = |name, text: &str| Entry::new(name, Value::Text(text.into()));
    let metadata = edited(object.child("metadata").value, vec![text("namespace", key.namespace())], None);
    let mut spelled = vec![Entry::new("metadata", metadata)];
    if let AnyKey::Known(key) = key {
        spelled.extend([text("apiVersion", key.kind.api_version()), text("kind", &format!("{:?}", key.kind))]);
    }
    let mut json = Bounded(Vec::new());
    if serde_json::to_writer(&mut json, &edited(object.value, spelled, Some("status"))).is_err() {
        let cause = format!("the object is larger than {} MiB", limits::OBJECT_BYTES >> 20);
        return object.fail(cause, "move its data into ConfigMaps or a volume");
    }
    Some(serde_json::from_slice::<&RawValue>(&json.0).expect("it was written as JSON").to_owned().into())
}

fn edited(map: &Value, set: Vec<Entry>, removed: Option<&str>) -> Value {
    let entries = if let Value::Map(entries) = map { &entries[..] } else { &[] };
    let stays = |entry: &&Entry| Some(&*entry.key) != removed && set.iter().all(|new| new.key != entry.key);
    Value::Map(entries.iter().filter(stays).chain(&set).cloned().collect())
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.len() + bytes.len() > limits::OBJECT_BYTES {
            true => Err(io::ErrorKind::FileTooLarge.into()),
            false => self.0.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
