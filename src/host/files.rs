//! Files that only root may read, replaced whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};

pub fn make_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {}", path.display()))
}

fn write_and_rename(path: &Path, bytes: &[u8], before_rename: impl Fn(&File) -> io::Result<()>) -> Result<()> {
    let draft = path.with_extension("tmp");
    let write = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(bytes)?;
        before_rename(&file)?;
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft))).with_context(|| format!("cannot write {}", path.display()))
}

/// Survives the death of this process, but perhaps not a power cut.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    write_and_rename(path, bytes, |_| Ok(()))
}

pub fn replace_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    write_and_rename(path, bytes, File::sync_all)?;
    sync_with_folder(path)
}

/// Makes a file, or its absence, survive a power cut.
pub fn sync_with_folder(path: &Path) -> Result<()> {
    let mut both = path.ancestors().take(2);
    both.try_for_each(|path| if_there(File::open(path).and_then(|file| file.sync_all())))
        .with_context(|| format!("cannot flush {} to disk", path.display()))
}

/// For a removal, it is success that the thing is gone.
pub fn if_there(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// A folder's entries by name, sorted. One that is missing or unreadable has none.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
