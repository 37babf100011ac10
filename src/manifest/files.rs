//! Finds manifest files and reads their bytes.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use super::diagnostic::Finding;
use super::{limits, text};

/// Whether a file of this name, found in a folder, is read.
pub fn is_manifest_name(file_name: &OsStr) -> bool {
    let name = file_name.as_encoded_bytes().to_ascii_lowercase();
    !name.starts_with(b".") && [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending.as_bytes()))
}

/// A folder's manifests, sorted. A broken link is listed, so that reading it says what is wrong.
pub(super) fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>, Finding> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        if is_manifest_name(&entry.file_name()) && fs::metadata(entry.path()).map_or(true, |found| found.is_file()) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

pub(super) fn read_file(path: &Path) -> Result<Vec<u8>, Finding> {
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().is_ok_and(|found| found.len() > limits::FILE_BYTES as u64) {
        return Err(text::too_large());
    }
    read_stream(file)
}

/// Stops one byte past the limit, which is enough for the content to be refused.
pub(super) fn read_stream(stream: impl Read) -> Result<Vec<u8>, Finding> {
    let mut bytes = Vec::new();
    stream.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

fn unreadable(error: io::Error) -> Finding {
    let fix = match error.kind() {
        ErrorKind::PermissionDenied => "make it readable for this user",
        ErrorKind::IsADirectory => "name a file",
        _ => "check the path",
    };
    Finding::of_file(format!("cannot read it: {error}"), fix)
}
