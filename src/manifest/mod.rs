//! Bytes to defaulted, validated objects, with file positions for errors.
//!
//! `text` undoes the encoding, `yaml` builds a tree of each document, `decode` reads it through `Field` and `Fields`
//! into the types of `spec`, and `loader` holds the objects against each other.

mod decode;
mod diagnostic;
mod document;
mod field;
mod fields;
mod files;
mod helm;
mod host_ports;
mod limits;
mod loader;
mod names;
mod quota;
mod references;
mod release;
mod report;
mod service_advice;
mod skipped_kinds;
#[cfg(test)]
mod tests;
mod text;
mod traps;
mod watch;
mod writers;
mod yaml;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use diagnostic::{Diagnostic, Severity};
use diagnostic::{Finding, quote};
pub use document::Document;
use loader::{Advice, Loader};
pub use quota::{applied_objects_exceed, size_of, weight_of};
pub use release::{Release, written_labels};
use serde_json::value::RawValue;
pub use watch::{FileState, FolderUpdate, FolderWatch, watch_folder};
pub use writers::has_writer;

use crate::spec::{AnyKey, Object, Pod};

const DEFAULT_NAMESPACE: &str = "default";

/// What one or more files hold.
#[derive(Debug, Default)]
pub struct Loaded {
    /// The objects that have no error, in the order written. No two have the same key.
    pub objects: Vec<Object>,
    pub diagnostics: Vec<Diagnostic>,
    /// Documents that are not empty, those of skipped kinds included.
    pub documents: usize,
    submitted: Vec<(AnyKey, Arc<RawValue>)>,
    weight: usize,
}

impl Loaded {
    /// The objects and those of skipped kinds, for files that have no error. Of two with one key, the first stays.
    pub fn into_documents(self) -> Vec<Document> {
        let (mut objects, mut seen) = (self.objects.into_iter(), BTreeSet::new());
        let distinct = self.submitted.into_iter().filter(|(key, _)| seen.insert(key.clone()));
        distinct
            .map(|(key, json)| Document { object: key.known().and_then(|_| objects.next()).map(Arc::new), key, json })
            .collect()
    }

    pub fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(|diagnostic| diagnostic.severity == Severity::Error)
    }
}

/// Reads one file, which may be a pipe.
#[cfg(test)]
pub fn read(path: &Path) -> Loaded {
    let mut loader = Loader::new(DEFAULT_NAMESPACE, Advice::Unwanted);
    loader.add(&path.to_string_lossy(), files::read_file(path));
    loader.finish()
}

#[cfg(test)]
pub fn load(file_name: &str, bytes: &[u8]) -> Loaded {
    let mut loader = Loader::new(DEFAULT_NAMESPACE, Advice::Unwanted);
    loader.add(file_name, Ok(bytes));
    loader.finish()
}

/// Reads what a command line names: files, folders, and `-` for standard input.
///
/// Unlike the agent, it warns of traps and of references to objects that are not there, and finding no document at all
/// is an error.
pub fn read_all(paths: &[PathBuf], default_namespace: Option<&str>) -> Loaded {
    let namespace = default_namespace.unwrap_or(DEFAULT_NAMESPACE);
    if !(names::DNS_LABEL.allows)(namespace) {
        let finding = Finding::of_file(format!("{} is not a valid namespace", quote(namespace)), names::DNS_LABEL.fix);
        return Loaded { diagnostics: vec![finding.in_file("--namespace", Severity::Error)], ..Loaded::default() };
    }

    let name_of = |path: &Path| if path == "-" { "<stdin>".to_owned() } else { path.to_string_lossy().into_owned() };
    let mut loader = Loader::new(namespace, Advice::Wanted);
    for path in paths {
        if path == "-" {
            loader.add(&name_of(path), files::read_stream(io::stdin().lock()));
        } else if path.is_dir() {
            match files::manifests_in(path) {
                Ok(found) => found.iter().for_each(|file| loader.add(&name_of(file), files::read_file(file))),
                Err(finding) => loader.add(&name_of(path), Err::<&[u8], _>(finding)),
            }
        } else {
            loader.add(&name_of(path), files::read_file(path));
        }
    }

    let mut loaded = loader.finish();
    if loaded.documents == 0 && !loaded.has_errors() {
        let fix = "name a file that is not empty, or a folder with .yaml, .yml or .json files directly in it";
        let finding = Finding::of_file("no manifest found", fix);
        loaded.diagnostics.extend(paths.iter().map(|path| finding.clone().in_file(&name_of(path), Severity::Error)));
    }
    loaded
}

/// Reads a `v1.Pod` that an API server has bound to this node. It gives the pod, or why podward cannot run it, and
/// what podward runs it without.
pub fn read_bound_pod(json: &serde_json::Value) -> (Result<Pod, String>, Vec<String>) {
    let (document, report, mut pod) = (yaml::Node::from_json(json), report::Report::of_api_server(), None);
    decode::document(&field::Field::root(&document, &report), DEFAULT_NAMESPACE, &mut |found| pod = found.object);
    let diagnostics = report.finish();
    let of = |severity| diagnostics.iter().filter(move |found| found.severity == severity);
    let tell = Diagnostic::without_position;
    if let Some(Object::Pod(pod)) = pod {
        return (Ok(pod), of(Severity::Warning).map(tell).collect());
    }
    // An ephemeral container can never be taken out again, so a bad one must not spoil every later version.
    let ephemeral =
        |found: &Diagnostic| found.path.strip_prefix("spec.ephemeralContainers[")?.split(']').next()?.parse().ok();
    let Some((index, fault)) = of(Severity::Error).find_map(|found| Some((ephemeral(found)?, tell(found)))) else {
        return (Err(of(Severity::Error).map(tell).collect::<Vec<_>>().join(" | ")), Vec::new());
    };
    let mut rest = json.clone();
    rest["spec"]["ephemeralContainers"].as_array_mut().map(|containers| containers.remove(index));
    let (pod, mut warnings) = read_bound_pod(&rest);
    warnings.insert(0, format!("an ephemeral container is not started: {fault}"));
    (pod, warnings)
}

/// Reads one YAML or JSON document of any shape. An empty file gives null.
pub fn parse_json_value(file_name: &str, bytes: &[u8]) -> Result<serde_json::Value, Diagnostic> {
    let (mut first, mut second_position) = (None, None);
    let parsed = text::decode(bytes).and_then(|text| {
        yaml::for_each_document(&text, |document| match first {
            None => first = Some(document.value.to_json()),
            Some(_) => second_position = second_position.or(Some(document.position)),
        })
    });
    let extra = second_position.map(|position| Finding::new(position, "a second document", "keep one in this file"));
    match extra.or(parsed.err()) {
        Some(finding) => Err(finding.in_file(file_name, Severity::Error)),
        None => Ok(first.unwrap_or_default()),
    }
}

pub fn is_qualified_name(name: &str) -> bool {
    (names::QUALIFIED_NAME.allows)(name)
}

pub fn is_object_name(name: &str) -> bool {
    (names::DNS_SUBDOMAIN.allows)(name)
}

/// Logs a warning or a notice.
pub fn log_remark(remark: &Diagnostic) {
    match remark.severity {
        Severity::Notice => tracing::info!(event = "manifest_notice", "{remark}"),
        Severity::Warning | Severity::Error => tracing::warn!(event = "manifest_warning", "{remark}"),
    }
}
