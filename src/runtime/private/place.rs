//! What the root dir's path and file system mean for the private containerd.

use std::path::{Path, PathBuf};

use nix::sys::statfs::{ECRYPTFS_SUPER_MAGIC, FUSE_SUPER_MAGIC, NFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, statfs};

use crate::text::fingerprint;

/// containerd adds a suffix to its socket's path, and the kernel takes 107 bytes in all.
const MAX_DIR_LENGTH: usize = 80;

pub fn socket(dir: &Path) -> PathBuf {
    match dir.as_os_str().as_encoded_bytes() {
        long if long.len() > MAX_DIR_LENGTH => format!("/run/podward/{}.sock", fingerprint(long, 16)).into(),
        _ => dir.join("containerd.sock"),
    }
}

/// Where no overlay can be mounted, each container gets a copy of its image.
pub fn snapshotter(dir: &Path) -> &'static str {
    let unfit = [OVERLAYFS_SUPER_MAGIC, ECRYPTFS_SUPER_MAGIC, NFS_SUPER_MAGIC, FUSE_SUPER_MAGIC];
    let breaks_options = dir.as_os_str().as_encoded_bytes().iter().any(|byte| b",:\\".contains(byte));
    let is_unfit = statfs(dir).is_ok_and(|found| unfit.contains(&found.filesystem_type()));
    if breaks_options || is_unfit { "native" } else { "overlayfs" }
}
