//! How much disk a pod's logs and emptyDirs take. A container decides what is in those, so the walk is bounded.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::{OFlag, ResolveFlag};
use serde::{Deserialize, Serialize};

use super::PodHost;
use super::files::if_there;
use super::ownership::Pinned;
use crate::spec::{EmptyDir, Volume, VolumeSource};

/// For all folders of one pod.
pub(super) const MAX_ENTRIES: usize = 100_000;
/// Each level costs two descriptors, a buffer and some stack.
const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub bytes: u64,
    /// Not all was counted, so there may be more.
    pub is_partial: bool,
}

impl Size {
    pub const UNKNOWN: Self = Self { bytes: 0, is_partial: true };

    pub fn of(bytes: u64) -> Self {
        Self { bytes, is_partial: false }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), is_partial: self.is_partial || other.is_partial }
    }
}

pub struct DiskUse {
    /// By container.
    pub logs: BTreeMap<String, Size>,
    /// But for those in memory.
    pub empty_dirs: Size,
}

impl PodHost {
    pub fn disk_use(&self) -> DiskUse {
        let (pod, mut walk) = (self.pod(), Walk::of_at_most(MAX_ENTRIES));
        let logs = pod.spec.all_containers().map(|it| (it.name.clone(), walk.size_of(&self.log_dir.join(&it.name))));
        let logs = logs.collect();
        let is_on_disk = |it: &&Volume| matches!(it.source, VolumeSource::EmptyDir(EmptyDir { medium: None, .. }));
        let sizes = pod.spec.volumes.iter().filter(is_on_disk).map(|volume| walk.size_of(&self.volume_path(volume)));
        DiskUse { logs, empty_dirs: sizes.fold(Size::default(), Size::plus) }
    }
}

pub(super) struct Walk {
    pub entries_left: usize,
    /// The files with several names that have been counted.
    seen: BTreeSet<(u64, u64)>,
    size: Size,
}

impl Walk {
    pub fn of_at_most(entries: usize) -> Self {
        Self { entries_left: entries, seen: BTreeSet::new(), size: Size::default() }
    }

    /// A folder that is not there takes nothing.
    pub fn size_of(&mut self, folder: &Path) -> Size {
        self.size.is_partial |= if_there(Pinned::open(folder).and_then(|top| self.add(&top, MAX_DEPTH))).is_err();
        std::mem::take(&mut self.size)
    }

    fn add(&mut self, entry: &Pinned, depth: usize) -> io::Result<()> {
        let found = entry.metadata()?;
        if found.is_dir() || found.nlink() < 2 || self.seen.insert((found.dev(), found.ino())) {
            self.size = self.size.plus(Size::of(found.blocks().saturating_mul(512)));
        }
        if !found.is_dir() {
            return Ok(());
        }
        for inner in fs::read_dir(entry.path())? {
            if depth == 0 || self.entries_left == 0 {
                self.size.is_partial = true;
                break;
            }
            self.entries_left -= 1;
            // What is mounted here is another disk's, and even a look at it could hang.
            let name = inner?.file_name();
            match Pinned::resolve(entry.handle(), name.as_ref(), OFlag::O_NOFOLLOW, ResolveFlag::RESOLVE_NO_XDEV) {
                Err(Errno::ENOENT | Errno::EXDEV) => {}
                inner => if_there(self.add(&inner?, depth - 1))?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    const MIB: u64 = 1 << 20;

    fn noise() -> Vec<u8> {
        std::iter::repeat_with(|| fastrand::u8(..)).take(MIB as usize).collect()
    }

    #[test]
    fn blocks_count_once_and_holes_and_what_links_lead_to_do_not() {
        let (folder, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let path = |name| folder.path().join(name);
        fs::create_dir(path("inner")).unwrap();
        fs::write(path("inner/data"), noise()).unwrap();
        fs::hard_link(path("inner/data"), path("again")).unwrap();
        fs::File::create(path("sparse")).unwrap().set_len(40 << 30).unwrap();
        fs::write(outside.path().join("data"), noise()).unwrap();
        symlink(outside.path(), path("link")).unwrap();
        nix::unistd::mkfifo(&path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let size = Walk::of_at_most(6).size_of(folder.path());
        assert_eq!((size.bytes / MIB, size.is_partial), (1, false));
        assert_eq!(Walk::of_at_most(6).size_of(&path("absent")), Size::of(0));
    }

    #[test]
    fn a_count_that_meets_a_bound_says_so() {
        let folder = tempfile::tempdir().unwrap();
        let deepest = folder.path().join("d/".repeat(MAX_DEPTH));
        fs::create_dir_all(&deepest).unwrap();
        assert!(!Walk::of_at_most(MAX_DEPTH).size_of(folder.path()).is_partial);
        assert!(Walk::of_at_most(MAX_DEPTH - 1).size_of(folder.path()).is_partial);
        fs::write(deepest.join("unseen"), noise()).unwrap();
        fs::write(folder.path().join("seen"), noise()).unwrap();
        let size = Walk::of_at_most(MAX_ENTRIES).size_of(folder.path());
        assert_eq!((size.bytes / MIB, size.is_partial), (1, true));
    }
}
