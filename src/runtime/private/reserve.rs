//! Space and inodes that are set aside, and given to the private containerd when its disk is full. It must write to
//! restart a container, and even to remove the one that has filled the disk. All of this blocks.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use nix::sys::statvfs::statvfs;

use crate::host::{make_private_dir, remove_tree};

const BYTES: u32 = 16 << 20;
const INODES: u32 = 512;

/// How many times the reserve would fit into what root may still write.
#[allow(clippy::unnecessary_cast, reason = "these types are narrower on 32-bit machines")]
fn room(dir: &Path) -> Option<u64> {
    let disk = statvfs(dir).ok()?;
    let bytes = disk.blocks_free() as u64 * disk.fragment_size() as u64;
    // Some file systems have no limit on inodes, and report none.
    let inodes = if disk.files() == 0 { u64::MAX } else { disk.files_free() as u64 };
    Some((bytes / u64::from(BYTES)).min(inodes / u64::from(INODES)))
}

pub fn keep(dir: &Path) -> Result<()> {
    let (folder, space) = (dir.join("reserve"), dir.join("reserve/space"));
    if space.metadata().map_or(0, |found| found.len()) < BYTES.into() && room(dir) >= Some(4) {
        make_private_dir(&folder)?;
        (0..INODES).try_for_each(|number| File::create(folder.join(number.to_string())).map(drop))?;
        nix::fcntl::posix_fallocate(File::create(space)?, 0, BYTES.into())?;
    }
    Ok(())
}

pub fn release_if_needed(dir: &Path) {
    let folder = dir.join("reserve");
    if room(dir) == Some(0) && folder.exists() && remove_tree(&folder).is_ok() {
        let message =
            format!("the disk of {} is full, so podward's reserve is given up; free other space", dir.display());
        tracing::error!(event = "disk_full", cause = "containerd must write to restart or remove a container", message);
    }
}
