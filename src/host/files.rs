//! The real disk: files that only root may read, replaced whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Result;

use crate::disk::Disk;
pub use crate::disk::if_there;

pub const DISK: &dyn Disk = &FileSystem;

struct FileSystem;

impl Disk for FileSystem {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>> {
        fs::read(file)
    }

    fn list(&self, folder: &Path) -> Vec<String> {
        names_in(folder)
    }

    fn exists(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok()
    }

    fn create_dir(&self, folder: &Path) -> io::Result<()> {
        // On a frozen file system even the attempt would hang.
        if folder.is_dir() { Ok(()) } else { DirBuilder::new().recursive(true).mode(0o700).create(folder) }
    }

    fn write(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        File::options().write(true).create(true).truncate(true).mode(0o600).open(file)?.write_all(bytes)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        fs::remove_file(file)
    }

    fn remove_tree(&self, folder: &Path) -> Result<()> {
        super::remove_tree(folder)
    }
}

pub fn make_private_dir(path: &Path) -> Result<()> {
    DISK.make_dir(path)
}

pub fn replace_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    DISK.replace_durably(path, bytes)
}

/// A folder's entries by name, sorted. One that is missing or unreadable has none.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// Not with `O_TMPFILE`, which NFS and older overlays lack.
pub fn nameless_file(folder: &Path) -> io::Result<File> {
    let path = folder.join(format!("import-{:x}.tmp", fastrand::u64(..)));
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
    fs::remove_file(path).map(|()| file)
}
