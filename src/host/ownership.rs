//! Handing a volume to a pod's `fsGroup`.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::libc::{O_NOFOLLOW, O_PATH};

use super::files::if_there;
use crate::spec::FsGroupChangePolicy;

const FOR_FILES: u32 = 0o660;
/// With the set-group-id bit, so that new files get the group too.
const FOR_FOLDERS: u32 = 0o2770;
const DEEPEST: usize = 256;

/// A handle on a directory entry itself, whatever its name comes to mean later.
pub struct Pinned(File);

impl Pinned {
    /// Does not follow a link in the last component.
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).custom_flags(O_PATH | O_NOFOLLOW).open(path).map(Self)
    }

    /// Looks `path` up from `folder`, within the limits that `resolve` sets.
    pub fn resolve(folder: impl AsFd, path: &Path, flags: OFlag, resolve: ResolveFlag) -> nix::Result<Self> {
        let how = OpenHow::new().flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve);
        openat2(folder, path, how).map(|handle| Self(handle.into()))
    }

    pub fn handle(&self) -> &File {
        &self.0
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn metadata(&self) -> io::Result<fs::Metadata> {
        self.0.metadata()
    }
}

pub fn give_to_group(volume: &Path, group: u32, policy: FsGroupChangePolicy) -> Result<()> {
    let root = fs::metadata(volume)?;
    if policy == FsGroupChangePolicy::OnRootMismatch && root.gid() == group && root.mode() & FOR_FOLDERS == FOR_FOLDERS
    {
        return Ok(());
    }
    give(volume, group, DEEPEST).with_context(|| format!("cannot give {} to fsGroup {group}", volume.display()))
}

/// Another pod may be changing the volume meanwhile, so no name is trusted twice.
fn give(path: &Path, group: u32, depth: usize) -> io::Result<()> {
    let pinned = Pinned::open(path)?;
    let found = pinned.metadata()?;
    if found.is_symlink() {
        return Ok(());
    }
    if found.is_dir() {
        let below = depth.checked_sub(1).ok_or_else(|| io::Error::other("its folders are nested too deeply"))?;
        fs::read_dir(pinned.path())?.try_for_each(|entry| if_there(give(&entry?.path(), group, below)))?;
    }
    // The top folder comes last, so that it vouches for all below it.
    let mode = found.mode() | if found.is_dir() { FOR_FOLDERS } else { FOR_FILES };
    if found.gid() != group || mode != found.mode() {
        chown(pinned.path(), None, Some(group))?;
        fs::set_permissions(pinned.path(), Permissions::from_mode(mode))?;
    }
    Ok(())
}
