//! Mounting a part of a volume that containers can write, and so can fill with links to anywhere.
//!
//! The path is resolved once and checked. It is then walked again without following any link, one handle after
//! the other, and the last handle is what gets mounted. A link swapped in at any moment only makes that fail.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sys::statvfs::{FsFlags, statvfs};

use super::files::make_private_dir;
use super::ownership::Pinned;

// No message quotes the path: it may have been expanded from a Secret.
const ESCAPES: &str = "subPath leads out of the volume; remove the link in its way, or choose another path";

pub const MAX_PATH_BYTES: usize = 4096;

/// Mounts `inner` of `volume` on `target`, which must not exist. Missing folders are made.
pub fn bind(volume: &Path, inner: &Path, target: &Path) -> Result<()> {
    let source = pin(volume, inner)?;
    make_private_dir(target.parent().unwrap_or(target))?;
    if source.metadata()?.is_dir() {
        fs::create_dir(target)?
    } else {
        drop(File::create_new(target)?)
    }
    mount(Some(&source.path()), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .context("cannot mount the subPath")
}

/// Whether the file system forbids running programs, as a hardened `/var` does.
pub fn is_noexec(path: &Path) -> bool {
    statvfs(path).is_ok_and(|found| found.flags().contains(FsFlags::ST_NOEXEC))
}

/// Lifts that for one binding alone.
pub fn allow_programs(binding: &Path) -> Result<()> {
    let flags = MsFlags::from_bits_truncate(statvfs(binding)?.flags().bits());
    let kept = flags & (MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV);
    mount(None::<&str>, binding, None::<&str>, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | kept, None::<&str>)
        .context("cannot allow programs in the volume")
}

fn pin(volume: &Path, inner: &Path) -> Result<Pinned> {
    let volume = volume.canonicalize()?;
    let mut pinned = Pinned::open(&volume)?;
    let permissions = pinned.metadata()?.permissions();
    for part in resolve(&volume, inner)?.components() {
        let next = pinned.path().join(part);
        // On a frozen file system even the attempt would hang.
        let made =
            next.symlink_metadata().map_or_else(|_| fs::create_dir(&next), |_| Err(ErrorKind::AlreadyExists.into()));
        let is_new = match made {
            Err(error) if error.kind() != ErrorKind::AlreadyExists && next.symlink_metadata().is_err() => {
                return Err(error).context("cannot create the subPath");
            }
            made => made.is_ok(),
        };
        pinned = Pinned::open(&next).context("cannot open the subPath")?;
        ensure!(!pinned.metadata()?.is_symlink(), ESCAPES);
        if is_new && pinned.metadata()?.is_dir() {
            fs::set_permissions(pinned.path(), permissions.clone())?;
        }
    }
    Ok(pinned)
}

/// The path within the volume once the links in its existing part are followed.
pub(super) fn resolve(volume: &Path, inner: &Path) -> Result<PathBuf> {
    let stays_inside = inner.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(stays_inside, "subPath must be a relative path without \"..\"");
    ensure!(inner.as_os_str().len() <= MAX_PATH_BYTES, "subPath is longer than the 4,096 bytes that Linux allows");
    let whole = volume.join(inner);
    let (existing, real) =
        whole.ancestors().find_map(|path| Some((path, path.canonicalize().ok()?))).context(ESCAPES)?;
    let within = real.strip_prefix(volume).ok().context(ESCAPES)?;
    // `join` would leave a slash after a file's name.
    Ok(within.components().chain(whole.strip_prefix(existing)?.components()).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn pinned_path(volume: &Path, inner: &str) -> Result<PathBuf> {
        Ok(fs::read_link(pin(volume, Path::new(inner))?.path())?)
    }

    #[test]
    fn links_are_followed_inside_the_volume_only() {
        let scratch = tempfile::tempdir().unwrap();
        let (volume, outside) = (scratch.path().canonicalize().unwrap().join("volume"), scratch.path().join("outside"));
        fs::create_dir_all(volume.join("real")).unwrap();
        fs::create_dir(&outside).unwrap();
        for (link, target) in [("in", "real"), ("out", "../outside"), ("dangling", "../outside/new")] {
            symlink(target, volume.join(link)).unwrap();
        }
        assert_eq!(pinned_path(&volume, "in/a/./b").unwrap(), volume.join("real/a/b"));
        for inner in ["out", "out/new", "dangling", "dangling/deeper", "../outside", "/etc"] {
            assert!(pinned_path(&volume, inner).is_err(), "{inner}");
        }
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
    }

    #[test]
    fn a_link_that_is_swapped_in_meanwhile_is_never_followed() {
        let scratch = tempfile::tempdir().unwrap();
        let volume = scratch.path().canonicalize().unwrap().join("volume");
        fs::create_dir_all(volume.join("a/b")).unwrap();
        fs::create_dir_all(scratch.path().join("outside/b")).unwrap();
        symlink("../outside", volume.join("link")).unwrap();
        std::thread::scope(|scope| {
            let tries = scope.spawn(|| (0..5000).filter_map(|_| pinned_path(&volume, "a/b").ok()).collect::<Vec<_>>());
            while !tries.is_finished() {
                use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
                renameat2(AT_FDCWD, &volume.join("a"), AT_FDCWD, &volume.join("link"), RenameFlags::RENAME_EXCHANGE)
                    .unwrap();
            }
            assert!(tries.join().unwrap().iter().all(|path| path.starts_with(&volume)));
        });
    }
}
