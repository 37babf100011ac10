//! Mounting, and deleting folders in which something may be mounted.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::files::if_there;
use super::untrusted::empty_folder;

/// Mounts can be stacked, and a detached one uncovers the next.
const MAX_UNMOUNT_ROUNDS: usize = 64;

/// Does nothing if a file system is mounted there already.
pub fn mount_tmpfs(path: &Path, size: u64) -> Result<()> {
    if fs::metadata(path)?.dev() == fs::metadata(path.join(".."))?.dev() {
        // A size of zero would mean no limit.
        let size = format!("size={}", size.max(1));
        let with = |options: &str| mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::empty(), Some(options));
        // Secrets must not reach the disk through swap. Linux before 6.4, and a user namespace, refuse the option.
        with(&format!("{size},noswap"))
            .or_else(|error| if error == Errno::EINVAL { with(&size) } else { Err(error) })
            .with_context(|| format!("cannot mount a tmpfs on {}", path.display()))?;
    }
    Ok(())
}

pub(super) fn mount_points(mountinfo: &[u8]) -> impl Iterator<Item = PathBuf> {
    mountinfo.split(|&byte| byte == b'\n').filter_map(|line| {
        // The kernel writes a space, a tab, a newline and a backslash as three octal digits.
        let mut pieces = line.split(|&byte| byte == b' ').nth(4)?.split(|&byte| byte == b'\\');
        let mut path = pieces.next()?.to_vec();
        for piece in pieces {
            path.push(u8::from_str_radix(str::from_utf8(piece.get(..3)?).ok()?, 8).ok()?);
            path.extend(&piece[3..]);
        }
        Some(OsString::from_vec(path).into())
    })
}

/// Detaches all that is mounted at or below `path`.
pub fn unmount_below(path: &Path) -> Result<()> {
    let path = path.canonicalize()?;
    for _ in 0..MAX_UNMOUNT_ROUNDS {
        let mountinfo = fs::read("/proc/self/mountinfo").context("cannot list the mounts")?;
        let mut below: Vec<PathBuf> = mount_points(&mountinfo).filter(|point| point.starts_with(&path)).collect();
        below.sort();
        below.dedup_by(|inner, outer| inner.starts_with(outer));
        if below.is_empty() {
            return Ok(());
        }
        for point in below {
            // Otherwise unmounting the copy of a shared mount would unmount the original too.
            (mount(None::<&str>, &point, None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>))
                .and_then(|()| umount2(&point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW))
                .with_context(|| format!("cannot unmount {}, so nothing there is deleted", point.display()))?;
        }
    }
    bail!("mounts keep appearing under {}, so nothing there is deleted", path.display())
}

/// Deletes a folder, but never through a mount or a symbolic link.
pub fn remove_tree(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        unmount_below(path)?;
        if_there(empty_folder(path)).with_context(|| format!("cannot delete {}", path.display()))?;
    }
    if_there(fs::remove_dir_all(path)).with_context(|| format!("cannot delete {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_with_odd_characters_is_still_seen() {
        let table = b"36 35 98:0 / /a\\040b\\134c rw - ext4 /dev/x rw\n37 35 0:5 / /plain rw - tmpfs tmpfs rw\n";
        assert_eq!(mount_points(table).collect::<Vec<_>>(), [Path::new("/a b\\c"), Path::new("/plain")]);
    }
}
