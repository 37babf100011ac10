//! Gathers the objects of one or more files, and checks them against each other.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::decode::{self, Decoded};
use super::diagnostic::{Finding, Severity};
use super::field::Field;
use super::references::{self, Given, Reference};
use super::report::Report;
use super::service_advice::Neighbours;
use super::{Loaded, document, helm, host_ports, quota, text, yaml};
use crate::spec::{AnyKey, Object, ObjectKey};

/// Whether the files are all there is, so that advice on them is wanted: on traps, and on what they lack.
#[derive(Clone, Copy, PartialEq)]
pub enum Advice {
    Wanted,
    Unwanted,
}

pub struct Loader<'a> {
    default_namespace: &'a str,
    advice: Advice,
    files: Vec<LoadedFile>,
    objects: Vec<Object>,
    declared: HashMap<ObjectKey, Declaration>,
    documents: usize,
    submitted: Vec<(AnyKey, Arc<RawValue>)>,
    weight: usize,
    room: usize,
}

struct LoadedFile {
    report: Report,
    /// Each object's namespace and references.
    references: Vec<(String, Vec<Reference>)>,
}

struct Declaration {
    /// As `file:line`.
    place: String,
    /// Its index among the objects, unless it has errors.
    object: Option<usize>,
}

impl<'a> Loader<'a> {
    pub fn new(default_namespace: &'a str, advice: Advice) -> Self {
        Self {
            default_namespace,
            advice,
            files: Vec::new(),
            objects: Vec::new(),
            declared: HashMap::new(),
            documents: 0,
            submitted: Vec::new(),
            weight: 0,
            room: usize::MAX,
        }
    }

    /// Once the objects weigh more than this, the rest are left out.
    pub fn within(self, room: usize) -> Self {
        Self { room, ..self }
    }

    pub fn add(&mut self, file_name: &str, bytes: Result<impl AsRef<[u8]>, Finding>) {
        let report = Report::new(file_name, self.advice == Advice::Wanted);
        let mut file = LoadedFile { report, references: Vec::new() };
        if let Err(finding) = bytes.and_then(|bytes| self.decode(file_name, bytes.as_ref(), &mut file)) {
            file.report.add(Severity::Error, finding);
        }
        self.files.push(file);
    }

    fn decode(&mut self, file_name: &str, bytes: &[u8], file: &mut LoadedFile) -> Result<(), Finding> {
        yaml::for_each_document(&text::decode(bytes)?, |document| {
            self.documents += 1;
            if file.report.is_full() || self.weight > self.room {
                return;
            }
            let root = Field::root(&document, &file.report);
            decode::document(&root, self.default_namespace, &mut |Decoded { key, whole, object, references }| {
                if self.weight > self.room || file.report.is_full() {
                    return;
                }
                helm::check(&whole);
                if let Some(object) = object.as_ref().filter(|_| self.advice == Advice::Wanted) {
                    host_ports::check(object, &whole);
                }
                if object.is_some() || key.known().is_none() {
                    let Some(json) = document::canonical(&whole, &key) else { return };
                    self.weight = self.weight.saturating_add(quota::weight_of(&json, object.as_ref()));
                    self.submitted.push((key.clone(), json));
                }
                let AnyKey::Known(key) = key else { return };
                if self.advice == Advice::Wanted && !references.is_empty() {
                    file.references.push((key.namespace.clone(), references));
                }
                self.declare(key, object, &whole.child("metadata").child("name"), file_name);
            });
        })
    }

    fn declare(&mut self, key: ObjectKey, object: Option<Object>, name: &Field, file_name: &str) {
        if let Some(first) = self.declared.get(&key) {
            return name.error(format!("{key} is also defined at {}", first.place), "rename or remove one of the two");
        }
        let place = format!("{}:{}", file_name.escape_debug(), name.position.line);
        self.declared.insert(key, Declaration { place, object: object.is_some().then_some(self.objects.len()) });
        self.objects.extend(object);
    }

    pub fn finish(self) -> Loaded {
        let given: Given =
            self.declared.iter().map(|(key, declared)| (key, declared.object.map(|i| &self.objects[i]))).collect();
        let neighbours = Neighbours::of(if self.advice == Advice::Wanted { &self.objects } else { &[] });
        let mut diagnostics = Vec::new();
        for LoadedFile { report, references } in self.files {
            for (namespace, references) in references {
                for finding in references::unresolved(&namespace, references, &given, &neighbours) {
                    report.add(Severity::Warning, finding);
                }
            }
            diagnostics.extend(report.finish());
        }
        Loaded {
            objects: self.objects,
            diagnostics,
            documents: self.documents,
            submitted: self.submitted,
            weight: self.weight,
        }
    }
}
