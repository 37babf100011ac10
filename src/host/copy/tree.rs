//! Copying from one pinned entry into one pinned folder. No link is followed on either side.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Component, Path};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::fcntl::readlinkat;
use nix::unistd::{Whence, lseek};

use super::{Remark, Side, is_kernels_own};
use crate::host::ownership::Pinned;
use crate::host::untrusted::open_regular;

/// Each level costs three descriptors.
pub const MAX_DEPTH: usize = 128;
/// Between two looks at whether to go on.
const CHUNK_BYTES: u64 = 8 << 20;
/// Without setuid, setgid and the sticky bit.
const PERMISSIONS: u32 = 0o777;

/// What cannot be read is a remark. What cannot be written is an error, since the rest would fare no better.
///
/// `source` and `target` are only ever shown, and `depth` counts the copy's folders around an entry.
pub struct Tree<'a> {
    from: Side<'a>,
    to: Side<'a>,
    on_remark: &'a mut dyn FnMut(Remark),
    is_cancelled: &'a AtomicBool,
    /// The device and inode of the copy's top folder, which a volume can make part of the source.
    top: Option<(u64, u64)>,
}

impl<'a> Tree<'a> {
    pub fn new(
        from: Side<'a>,
        to: Side<'a>,
        on_remark: &'a mut dyn FnMut(Remark),
        is_cancelled: &'a AtomicBool,
    ) -> Self {
        Self { from, to, on_remark, is_cancelled, top: None }
    }

    /// Makes `name` in `folder` a copy of `entry`.
    pub fn copy(
        &mut self,
        entry: &Pinned,
        source: &Path,
        folder: &Pinned,
        name: &OsStr,
        target: &Path,
        depth: usize,
    ) -> Result<()> {
        let (found, to) = (entry.metadata()?, self.to);
        let unwritten = |error| to.explain("copy to", target, &error);
        if is_kernels_own(entry)? {
            self.skip(source, "it is the kernel's");
        } else if self.top == Some((found.dev(), found.ino())) {
            self.skip(source, "it is the copy itself");
        } else if found.is_dir() && depth == MAX_DEPTH {
            self.fail(source, &io::Error::other(format!("it lies more than {MAX_DEPTH} folders deep")));
        } else if found.is_dir() {
            let inner = to.act(|| make_folder(&folder.path().join(name), &found)).map_err(unwritten)?;
            self.fill(entry, source, &inner, target, depth)?;
        } else if found.is_file() {
            match self.from.act(|| open_regular(&entry.path())) {
                Ok(file) => {
                    let write = |draft: &Path| write_file(&file, &found, draft, self.is_cancelled);
                    to.act(|| replace(folder, name, write)).map_err(unwritten)?;
                }
                Err(error) => self.fail(source, &error),
            }
        } else if found.is_symlink() {
            let link = readlinkat(entry.handle(), "")?;
            if matches!(to, Side::Container(_)) || stays_inside(link.as_ref(), depth) {
                to.act(|| replace(folder, name, |draft| symlink(&link, draft))).map_err(unwritten)?;
            } else {
                self.skip(source, &format!("it is a link to {}, which may lead out of the copy", link.display()));
            }
        } else {
            self.skip(source, "it is a device, a pipe or a socket");
        }
        Ok(())
    }

    /// Copies what `entry` holds into `folder`.
    pub fn fill(&mut self, entry: &Pinned, source: &Path, folder: &Pinned, target: &Path, depth: usize) -> Result<()> {
        if depth == 0 {
            let identity = |it: &Pinned| it.metadata().map(|found| (found.dev(), found.ino()));
            self.top = Some(identity(folder)?);
            ensure!(self.top != Some(identity(entry)?), "the source and the target are the same folder");
        }
        let listing = self.from.act(|| fs::read_dir(entry.path()));
        for listed in listing.map_err(|error| self.fail(source, &error)).into_iter().flatten() {
            ensure!(!self.is_cancelled.load(Ordering::Relaxed), "interrupted");
            let Ok(listed) = listed.map_err(|error| self.fail(source, &error)) else { break };
            let name = listed.file_name();
            let source = source.join(&name);
            match self.from.act(|| Pinned::open(&listed.path())) {
                Ok(inner) => self.copy(&inner, &source, folder, &name, &target.join(&name), depth + 1)?,
                Err(error) if error.kind() == ErrorKind::NotFound => self.skip(&source, "it has just been removed"),
                Err(error) => self.fail(&source, &error),
            }
        }
        Ok(())
    }

    fn skip(&mut self, source: &Path, why: &str) {
        (self.on_remark)(Remark::Skipped(format!("skipped {}: {why}", source.display())));
    }

    fn fail(&mut self, source: &Path, error: &io::Error) {
        (self.on_remark)(Remark::Failed(self.from.explain("read", source, error).to_string()));
    }
}

/// Whether a link with `depth` folders of the copy around it leads to a place in the copy. A `..` after a name could
/// start from wherever another link leads.
pub fn stays_inside(link: &Path, depth: usize) -> bool {
    let parts = || link.components().filter(|part| *part != Component::CurDir);
    let ups = parts().take_while(|part| *part == Component::ParentDir).count();
    ups < depth && parts().skip(ups).all(|part| matches!(part, Component::Normal(_)))
}

/// Or finds the one that is there.
fn make_folder(path: &Path, original: &Metadata) -> io::Result<Pinned> {
    match DirBuilder::new().mode(original.mode() & PERMISSIONS | 0o700).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let folder = Pinned::open(path)?;
    match folder.metadata()?.is_dir() && !is_kernels_own(&folder)? {
        true => Ok(folder),
        false => Err(io::Error::other("something other than a plain folder is in its place; remove that")),
    }
}

/// Nothing is written through what has the name, be it a link or a file with other names, and a failure leaves it whole.
fn replace(folder: &Pinned, name: &OsStr, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let (path, draft) = (folder.path().join(name), folder.path().join(format!(".podward-{:x}", fastrand::u64(..))));
    if path.symlink_metadata().is_ok_and(|old| !old.is_file() && !old.is_symlink()) {
        return Err(io::Error::other("a folder, a device, a pipe or a socket is in its place"));
    }
    make(&draft).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}

/// Holes stay holes, and what is appended meanwhile is left out, so that the copy takes no more than the original.
fn write_file(from: &File, original: &Metadata, path: &Path, is_cancelled: &AtomicBool) -> io::Result<()> {
    let mut to = File::options().write(true).create_new(true).mode(original.mode() & PERMISSIONS | 0o400).open(path)?;
    let next = |offset: u64, what| match lseek(from, offset as _, what) {
        Err(Errno::ENXIO) => Ok(original.len()),
        found => found.map(|offset| original.len().min(offset as u64)),
    };
    let mut start = next(0, Whence::SeekData)?;
    while start < original.len() {
        if is_cancelled.load(Ordering::Relaxed) {
            return Err(io::Error::other("interrupted"));
        }
        let length = next(start, Whence::SeekHole)?.saturating_sub(start).clamp(1, CHUNK_BYTES);
        Seek::seek(&mut { from }, SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(length), &mut to)?;
        start = next(start + length, Whence::SeekData)?;
    }
    to.set_len(original.len().min(from.metadata()?.len()))?;
    to.set_modified(original.modified()?)
}
