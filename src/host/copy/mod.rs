//! Copying between the machine and a running container, with no help from a program in there.
//!
//! A container can change any name at any time. So the kernel resolves its paths within its root, each entry below
//! them is pinned before it is judged, and all that is done in there is done as its user.

#[cfg(test)]
mod tests;
mod tree;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{OFlag, ResolveFlag};
use nix::sys::statfs::{self, FsType};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid, setgroups};
use serde::Deserialize;

use super::ownership::Pinned;
use super::user_namespace::host_id;
use tree::Tree;

/// The kernel gives up on `..` if anything on the machine is renamed meanwhile.
const MAX_LOOKUPS: usize = 100;
/// Reading or writing these acts on the machine, and with the rights of whoever does it.
const KERNELS_OWN: [FsType; 8] = [
    statfs::PROC_SUPER_MAGIC,
    statfs::SYSFS_MAGIC,
    statfs::CGROUP_SUPER_MAGIC,
    statfs::CGROUP2_SUPER_MAGIC,
    statfs::DEBUGFS_MAGIC,
    statfs::TRACEFS_MAGIC,
    statfs::SECURITYFS_MAGIC,
    statfs::BPF_FS_MAGIC,
];

/// As an OCI spec has it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct User {
    uid: u32,
    gid: u32,
    #[serde(default)]
    additional_gids: Vec<u32>,
}

impl User {
    /// In a user namespace, the container's root is not the machine's. The maps are those of its process.
    pub fn on_host(self, uid_map: &str, gid_map: &str) -> Option<Self> {
        let additional_gids = self.additional_gids.iter().map(|&gid| host_id(gid_map, gid)).collect::<Option<_>>()?;
        Some(Self { uid: host_id(uid_map, self.uid)?, gid: host_id(gid_map, self.gid)?, additional_gids })
    }

    /// For the whole process. On the machine's side root needs no group.
    pub fn take_groups(&self) -> Result<()> {
        let groups: Vec<_> = self.additional_gids.iter().copied().map(Gid::from_raw).collect();
        setgroups(&groups).context("cannot take the groups of the container's user")
    }
}

pub struct ContainerFiles {
    /// With the container's mounts below it, and their flags.
    pub root: File,
    pub working_dir: PathBuf,
    pub user: User,
}

/// What did not end the copy.
#[derive(Debug, PartialEq)]
pub enum Remark {
    /// On purpose.
    Skipped(String),
    Failed(String),
}

#[derive(Clone, Copy)]
enum Side<'a> {
    Machine,
    Container(&'a ContainerFiles),
}

impl Side<'_> {
    /// With the rights of this side's user, who owns what is made. Only this thread changes.
    fn act<T>(self, work: impl FnOnce() -> T) -> T {
        let Self::Container(ContainerFiles { user, .. }) = self else { return work() };
        let (gid, uid) = (setfsgid(user.gid.into()), setfsuid(Uid::from_raw(user.uid)));
        let done = work();
        setfsuid(uid);
        setfsgid(gid);
        done
    }

    /// A path that the user has written. On the machine, a link at its end is not followed.
    fn find(self, path: &Path) -> io::Result<Pinned> {
        let Self::Container(files) = self else { return Pinned::open(path) };
        let (path, resolve) = (files.working_dir.join(path), ResolveFlag::RESOLVE_IN_ROOT);
        let look = || Pinned::resolve(&files.root, &path, OFlag::empty(), resolve | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let mut tries = std::iter::repeat_with(look).take(MAX_LOOKUPS);
        Ok(self.act(|| tries.find(|found| !matches!(found, Err(Errno::EAGAIN)))).unwrap_or(Err(Errno::EAGAIN))?)
    }

    /// The same for the source or the target itself.
    fn find_named(self, path: &Path) -> Result<Option<Pinned>> {
        let found = match self.find(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found.map_err(|error| self.explain("reach", path, &error))?,
        };
        if found.metadata()?.is_symlink() {
            bail!(
                "{} is a link to {}, and a container may have made it; if that is what you mean, name it instead",
                path.display(),
                fs::read_link(path)?.display()
            );
        }
        ensure!(!is_kernels_own(&found)?, "{} is the kernel's, and no file; use `podward exec`", self.name(path));
        Ok(Some(found))
    }

    fn name(self, path: &Path) -> String {
        match self {
            Self::Machine => path.display().to_string(),
            Self::Container(_) => format!("{} in the container", path.display()),
        }
    }

    fn explain(self, verb: &str, path: &Path, error: &io::Error) -> anyhow::Error {
        let errno = error.raw_os_error().map(Errno::from_raw);
        let fix = match (errno, self) {
            (Some(Errno::EACCES | Errno::EPERM), Self::Container(files)) => {
                format!("; cp has the rights of the container's user, {}", files.user.uid)
            }
            (Some(Errno::EROFS), Self::Container(_)) => "; copy to a volume that is not read-only".into(),
            (Some(Errno::EBUSY), _) => "; a file that is mounted by itself cannot be replaced".into(),
            (Some(Errno::ENOSYS), _) => "; cp needs Linux 5.6 or later".into(),
            _ => String::new(),
        };
        let cause = errno.map_or_else(|| error.to_string(), |errno| errno.desc().to_owned());
        anyhow::anyhow!("cannot {verb} {}: {cause}{fix}", self.name(path))
    }
}

fn is_kernels_own(entry: &Pinned) -> io::Result<bool> {
    Ok(KERNELS_OWN.contains(&statfs::fstatfs(entry.handle())?.filesystem_type()))
}

/// `None` for `/`, and for a path that ends in `.` or `..`. Those stand for what a folder holds.
fn own_name(path: &Path) -> Option<&OsStr> {
    let last = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').find(|part| !part.is_empty());
    path.file_name().filter(|_| last != Some(b"."))
}

/// One copy, in either direction.
pub struct Transfer<'a> {
    pub container: &'a ContainerFiles,
    pub on_remark: &'a mut dyn FnMut(Remark),
    /// Set by another thread to end it.
    pub is_cancelled: &'a AtomicBool,
}

impl<'a> Transfer<'a> {
    pub fn copy_in(self, source: &Path, target: &Path) -> Result<()> {
        let container = Side::Container(self.container);
        self.copy(Side::Machine, source, container, target)
    }

    pub fn copy_out(self, source: &Path, target: &Path) -> Result<()> {
        let container = Side::Container(self.container);
        self.copy(container, source, Side::Machine, target)
    }

    fn copy(self, from: Side<'a>, source: &Path, to: Side<'a>, target: &Path) -> Result<()> {
        let entry = from.find_named(source)?.with_context(|| format!("{} does not exist", from.name(source)))?;
        let kind = entry.metadata()?.file_type();
        ensure!(kind.is_dir() || kind.is_file(), "{} is neither a file nor a folder", from.name(source));
        let mut tree = Tree::new(from, to, self.on_remark, self.is_cancelled);
        if let Some(folder) = to.find_named(target)?.filter(|it| it.metadata().is_ok_and(|it| it.is_dir())) {
            // kubectl empties a folder into the target. A container could then turn a file into one, and choose names.
            return match own_name(source) {
                Some(name) => tree.copy(&entry, source, &folder, name, &target.join(name), 0),
                None => tree.fill(&entry, source, &folder, target, 0),
            };
        }
        let missing = |path: &Path| format!("there is no folder {}; make it first", to.name(path));
        let means_folder = target.as_os_str().as_bytes().ends_with(b"/");
        let name = own_name(target).filter(|_| kind.is_dir() || !means_folder).with_context(|| missing(target))?;
        let parent = target.parent().unwrap_or(target);
        let folder = to.find_named(&parent.join("."))?.with_context(|| missing(parent))?;
        tree.copy(&entry, source, &folder, name, target, 0)
    }
}
