//! Bounds the objects of all files together, and of all `apply`s, by the memory that the agent has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::value::RawValue;

use super::diagnostic::Finding;
use super::loader::{Advice, Loader};
use super::yaml::count_nodes;
use super::{DEFAULT_NAMESPACE, Diagnostic, Loaded, Severity, files, limits};
use crate::spec::Object;

const NODE_BYTES: usize = 32;
/// For an object, and for each container of each of its pods.
const FIXED_BYTES: usize = 1024;
/// What is known of a file, or of its faults.
const FILE_BYTES: usize = 4096;
/// A Job keeps its first and its last hundred.
const FINISHED_PODS: u32 = 101;
/// One more than the agent shows, so that it can say that there are more.
const KEPT_FAULTS: usize = 11;
const FIX: &str = "remove objects or replicas, or give the agent more memory";

/// About what JSON takes once it is parsed.
pub fn size_of(json: &[u8]) -> usize {
    json.len() + NODE_BYTES * count_nodes(json)
}

/// Each pod has its own copy of the template.
pub fn weight_of(json: &RawValue, object: Option<&Object>) -> usize {
    let size = size_of(json.get().as_bytes());
    let pods = match object {
        Some(Object::Job(job)) => {
            let attempts = job.spec.completions.unwrap_or(job.spec.parallelism).saturating_add(job.spec.backoff_limit);
            attempts.min(job.spec.parallelism + FINISHED_PODS)
        }
        Some(Object::Pod(_)) => 1,
        _ => object.and_then(Object::workload).map_or(0, |workload| workload.spec.replicas),
    };
    let containers = object.and_then(Object::pod_spec).map_or(0, |spec| spec.container_count());
    FIXED_BYTES + size + (pods as usize).saturating_mul(size + FIXED_BYTES * containers)
}

fn exceed(what: &str, quota: usize) -> String {
    format!("{what} would take more than {} MiB, a sixteenth of the agent's memory", quota >> 20)
}

pub fn applied_objects_exceed(quota: usize) -> String {
    format!("{}; {FIX}", exceed("the applied objects", quota))
}

/// What the files of the manifest folder take.
pub struct FolderQuota {
    quota: usize,
    /// Of each file's last good version.
    weights: BTreeMap<PathBuf, usize>,
    used: usize,
}

impl FolderQuota {
    pub fn new(quota: usize) -> Self {
        Self { quota, weights: BTreeMap::new(), used: 0 }
    }

    pub fn max_files(&self) -> usize {
        self.quota / FILE_BYTES
    }

    /// Reads a file, unless its objects do not fit beside the other files'. Of a refused one only the first faults remain.
    pub fn read(&mut self, file: &Path) -> Loaded {
        let room = self.quota.saturating_sub(self.used - self.weights.get(file).unwrap_or(&0));
        let (name, length) = (file.to_string_lossy(), file.metadata().map_or(0, |found| found.len()));
        let mut loaded = Loaded::default();
        // A larger file has a fault of its own.
        let mut weight = if length <= limits::FILE_BYTES as u64 { length as usize } else { 0 };
        if weight <= room {
            let mut loader = Loader::new(DEFAULT_NAMESPACE, Advice::Unwanted).within(room);
            loader.add(&name, files::read_file(file));
            loaded = loader.finish();
            let size = |it: &Diagnostic| 128 + it.file.len() + it.path.len() + it.cause.len() + it.fix.len();
            weight = weight.max(loaded.weight + loaded.diagnostics.iter().map(size).sum::<usize>());
        }
        if weight > room && !loaded.has_errors() {
            let finding = Finding::of_file(exceed("the folder's manifests", self.quota), FIX);
            loaded.diagnostics.push(finding.in_file(&name, Severity::Error));
        }
        if loaded.has_errors() {
            let errors = loaded.diagnostics.iter().filter(|found| found.severity == Severity::Error);
            return Loaded { diagnostics: errors.take(KEPT_FAULTS).cloned().collect(), ..Loaded::default() };
        }
        self.forget(file);
        self.weights.insert(file.to_owned(), weight);
        self.used += weight;
        loaded
    }

    pub fn forget(&mut self, file: &Path) {
        self.used -= self.weights.remove(file).unwrap_or(0);
    }
}
