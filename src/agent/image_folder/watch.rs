//! Lists the archives of the image folder, and hears when one has come or gone.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify};
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe::Receiver;

use crate::blocking::blocking;

/// With those that cannot be read, so that they are refused and not overlooked.
const ENDINGS: [&str; 10] = ["tar", "oci", "gz", "tgz", "zst", "zstd", "tzst", "xz", "txz", "bz2"];
const MAX_ARCHIVES: usize = 1000;
/// Not each write, which would wake the agent all through a copy.
const ARRIVALS: Flags = Flags::IN_CLOSE_WRITE.union(Flags::IN_MOVED_TO).union(Flags::IN_CREATE);
const OTHER_CHANGES: Flags = (Flags::IN_ATTRIB.union(Flags::IN_MOVED_FROM).union(Flags::IN_DELETE))
    .union(Flags::IN_DELETE_SELF)
    .union(Flags::IN_MOVE_SELF);

/// One version of a file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    born: Option<SystemTime>,
    size: u64,
    pub modified: (i64, i64),
    /// This moves with `chmod` and `chown` too.
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let born = file.created().ok().filter(|time| *time >= SystemTime::UNIX_EPOCH);
        let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        Self { inode: file.ino(), born, size: file.len(), modified, changed }
    }

    /// `cp -p` can write over a file and leave all but `changed` as it was.
    pub fn has_content_of(self, earlier: Self, was_written: bool) -> bool {
        self == if was_written { earlier } else { Self { changed: self.changed, ..earlier } }
    }
}

/// rsync writes to a hidden name, and browsers and others add an ending.
fn is_archive_name(name: &str) -> bool {
    !name.starts_with('.') && name.rsplit_once('.').is_some_and(|(_, it)| ENDINGS.contains(&&*it.to_lowercase()))
}

pub struct Listing {
    pub archives: BTreeMap<String, Stamp>,
    /// If not, only another listing finds a change.
    pub is_watched: bool,
}

/// `None` if the kernel has no inotify instance to spare. The receiver only tells when that is readable.
pub struct Watch(Option<(Arc<Inotify>, Receiver)>);

impl Watch {
    pub fn new() -> Self {
        let open = || {
            let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
            let readiness = Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned()?)?;
            io::Result::Ok((Arc::new(inotify), readiness))
        };
        Self(open().ok())
    }

    /// Makes the folder if it is missing.
    pub async fn list(&self, folder: &Path) -> Result<Listing> {
        let (folder, inotify) = (folder.to_owned(), self.0.as_ref().map(|(inotify, _)| inotify.clone()));
        blocking(move || {
            if !folder.is_dir() {
                DirBuilder::new().mode(0o700).create(&folder).context("it cannot be made")?;
            }
            let is_watched = inotify.is_some_and(|it| it.add_watch(&folder, ARRIVALS | OTHER_CHANGES).is_ok());
            Ok(Listing { archives: archives_in(&folder)?, is_watched })
        })
        .await
    }

    /// Waits for a change, and returns the archives that were written or moved in.
    pub async fn changes(&self) -> Vec<String> {
        let Some((inotify, readiness)) = &self.0 else { return std::future::pending().await };
        let events = loop {
            // It fails only when tokio is shutting down.
            let _ = readiness.readable().await;
            match readiness.try_io(|| Ok(inotify.read_events()?)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                events => break events.unwrap_or_default(),
            }
        };
        let arrivals = events.into_iter().filter(|event| event.mask.intersects(ARRIVALS));
        arrivals.filter_map(|event| event.name?.into_string().ok()).filter(|name| is_archive_name(name)).collect()
    }
}

fn archives_in(folder: &Path) -> Result<BTreeMap<String, Stamp>> {
    let mut archives = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let Some(name) = entry?.file_name().into_string().ok().filter(|name| is_archive_name(name)) else { continue };
        // Opening a pipe or a device could block for ever.
        if let Some(file) = fs::metadata(folder.join(&name)).ok().filter(Metadata::is_file) {
            archives.insert(name, Stamp::of(&file));
            ensure!(archives.len() <= MAX_ARCHIVES, "it has more than {MAX_ARCHIVES} archives; remove some");
        }
    }
    Ok(archives)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn temporary_names_are_no_archives() {
        assert!(["a.tar", "A.TAR", "a:1.tar.zst", "a.tgz"].into_iter().all(is_archive_name));
        let others = [".a.tar.x7Kq2b", ".a.tar", "a.tar.part", "a.tar.filepart", "a.tar~", "a.tar.sha256", "tar"];
        assert_eq!(others.into_iter().find(|name| is_archive_name(name)), None);
    }

    #[test]
    fn a_change_of_the_inode_alone_counts_only_after_a_write() {
        let stamp = Stamp { inode: 1, born: None, size: 1, modified: (1, 0), changed: (1, 0) };
        let (touched, altered) = (Stamp { modified: (1, 1), ..stamp }, Stamp { changed: (2, 0), ..stamp });
        let verdicts = [stamp, altered, touched].map(|it| [false, true].map(|seen| it.has_content_of(stamp, seen)));
        assert_eq!(verdicts, [[true, true], [true, false], [false, false]]);
    }
}
