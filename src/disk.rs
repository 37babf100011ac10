//! The file operations behind everything that podward stores. `host/` has the real disk, and `simulation/` a model.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The version of everything stored under the root dir.
pub const FORMAT: u32 = 2;
/// Of a file that is not whole yet.
pub const DRAFT_EXTENSION: &str = "tmp";
/// A write that takes longer counts as failed until it returns.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Every call may block. What is made is for root alone.
pub trait Disk {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>>;
    /// Sorted. A folder that is missing or unreadable has no entries.
    fn list(&self, folder: &Path) -> Vec<String>;
    fn exists(&self, path: &Path) -> bool;
    /// With its parents.
    fn create_dir(&self, folder: &Path) -> io::Result<()>;
    fn write(&self, file: &Path, bytes: &[u8]) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// A file's bytes, or a folder's entries.
    fn sync(&self, path: &Path) -> io::Result<()>;
    fn remove(&self, file: &Path) -> io::Result<()>;
    fn remove_tree(&self, folder: &Path) -> Result<()>;
}

impl dyn Disk + '_ {
    pub fn make_dir(&self, folder: &Path) -> Result<()> {
        self.create_dir(folder).with_context(|| format!("cannot create {}", folder.display()))
    }

    /// Survives the death of this process, but perhaps not a power cut.
    pub fn replace(&self, file: &Path, bytes: &[u8]) -> Result<()> {
        self.write_and_rename(file, bytes, |_| Ok(()))
    }

    pub fn replace_durably(&self, file: &Path, bytes: &[u8]) -> Result<()> {
        self.write_and_rename(file, bytes, |draft| self.sync(draft))?;
        self.sync_parents(file, 1)
    }

    fn write_and_rename(&self, file: &Path, bytes: &[u8], first: impl Fn(&Path) -> io::Result<()>) -> Result<()> {
        let draft = file.with_extension(DRAFT_EXTENSION);
        (self.write(&draft, bytes).and_then(|()| first(&draft)).and_then(|()| self.rename(&draft, file)))
            .inspect_err(|_| drop(self.remove(&draft)))
            .with_context(|| format!("cannot write {}", file.display()))
    }

    /// Makes a file, or its absence, survive a power cut.
    pub fn flush(&self, file: &Path) -> Result<()> {
        self.sync_if_there(file)?;
        self.sync_parents(file, 1)
    }

    pub fn sync_if_there(&self, path: &Path) -> Result<()> {
        if_there(self.sync(path)).with_context(|| format!("cannot flush {} to disk", path.display()))
    }

    /// Makes a path's name survive a power cut, and with more `levels` those of the folders above it.
    pub fn sync_parents(&self, path: &Path, levels: usize) -> Result<()> {
        path.ancestors().skip(1).take(levels).try_for_each(|folder| self.sync_if_there(folder))
    }

    pub fn remove_if_there(&self, file: &Path) -> Result<()> {
        if_there(self.remove(file)).with_context(|| format!("cannot delete {}", file.display()))
    }

    pub fn load<T: DeserializeOwned>(&self, file: &Path) -> Result<T, Unreadable> {
        decode(&self.read(file).map_err(|error| Unreadable::Damaged(format!("it cannot be read: {error}")))?)
    }
}

/// A disk that is only read, because a change would hang.
pub struct ReadOnly<'a>(pub &'a dyn Disk);

fn hangs() -> io::Result<()> {
    Err(io::Error::new(ErrorKind::TimedOut, "the disk hangs"))
}

impl Disk for ReadOnly<'_> {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>> {
        self.0.read(file)
    }

    fn list(&self, folder: &Path) -> Vec<String> {
        self.0.list(folder)
    }

    fn exists(&self, path: &Path) -> bool {
        self.0.exists(path)
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        hangs()
    }

    fn write(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        hangs()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        hangs()
    }

    fn sync(&self, _: &Path) -> io::Result<()> {
        hangs()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        hangs()
    }

    fn remove_tree(&self, _: &Path) -> Result<()> {
        Ok(hangs()?)
    }
}

/// Whether the disk is to blame: it is full, out of inodes, read-only or broken.
pub fn is_disk_failure(error: &anyhow::Error) -> bool {
    const EIO: i32 = 5;
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| {
        matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::ReadOnlyFilesystem)
            || cause.raw_os_error() == Some(EIO)
    })
}

/// For a removal, it is success that the thing is gone.
pub fn if_there(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Why a stored file cannot be used.
#[derive(Debug, Clone, PartialEq)]
pub enum Unreadable {
    Newer(u64),
    Damaged(String),
}

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Newer(format) => {
                write!(f, "it has format {format}, from a newer podward than this one, which reads up to {FORMAT}")
            }
            Self::Damaged(how) => f.write_str(how),
        }
    }
}

/// Reads a stored file, minding its format version first.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    // The parser's own message may quote a stored Secret.
    let damaged = |error: serde_json::Error| Unreadable::Damaged(format!("it is damaged at byte {}", error.column()));
    match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.format {
        format if format > FORMAT.into() => Err(Unreadable::Newer(format)),
        _ => serde_json::from_slice(bytes).map_err(damaged),
    }
}
