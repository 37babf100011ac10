//! Bytes to defaulted, validated objects, with file positions for errors.

mod diagnostic;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub use diagnostic::{Diagnostic, Severity};

use crate::spec::Object;

/// What one or more files hold.
#[derive(Debug, Default)]
pub struct Loaded {
    /// The objects that have no error, in the order written.
    pub objects: Vec<Object>,
    pub diagnostics: Vec<Diagnostic>,
    /// Documents that are not empty, those of skipped kinds included.
    pub documents: usize,
}

impl Loaded {
    pub fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(|diagnostic| diagnostic.severity == Severity::Error)
    }
}

pub fn read(path: &Path) -> Loaded {
    load(&path.to_string_lossy(), &[])
}

pub fn load(file_name: &str, bytes: &[u8]) -> Loaded {
    Loaded { diagnostics: parse_json_value(file_name, bytes).err().into_iter().collect(), ..Loaded::default() }
}

pub fn read_all(paths: &[PathBuf], _default_namespace: Option<&str>) -> Loaded {
    Loaded { diagnostics: paths.iter().flat_map(|path| read(path).diagnostics).collect(), ..Loaded::default() }
}

/// Whether a file of this name, found in a folder, is read.
pub fn is_manifest_name(file_name: &OsStr) -> bool {
    let name = file_name.as_encoded_bytes().to_ascii_lowercase();
    !name.starts_with(b".") && [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending.as_bytes()))
}

pub fn parse_json_value(file_name: &str, _bytes: &[u8]) -> Result<serde_json::Value, Diagnostic> {
    Err(Diagnostic {
        severity: Severity::Error,
        file: file_name.to_owned(),
        line: 0,
        column: 0,
        path: String::new(),
        cause: "this build cannot decode manifests".to_owned(),
        fix: String::new(),
        trap: false,
    })
}
