//! Puts right what a power cut has left of the private containerd's files, before it starts. All of this blocks.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{bolt, place, salvage};
use crate::host::{DISK, RUN_DIRS, make_private_dir, remove_tree};
use crate::runtime::client::NAMESPACE;
use crate::runtime::shim;

const META: &str = "root/io.containerd.metadata.v1.bolt/meta.db";
const DOWNLOADS: &str = "root/io.containerd.content.v1.content/ingest";

fn has_live_shims(dir: &Path) -> bool {
    let sockets = shim::all_in(&dir.join("state/io.containerd.runtime.v2.task").join(NAMESPACE));
    sockets.iter().any(|(_, socket)| UnixStream::connect(socket).is_ok())
}

fn damaged_database(dir: &Path) -> Option<PathBuf> {
    let is_lost =
        fs::metadata(dir.join(META)).map_or_else(|it| it.kind() == std::io::ErrorKind::NotFound, |it| it.len() == 0);
    let lost = (is_lost && salvage::has_images(dir)).then(|| dir.join(META));
    let snapshots = format!("root/io.containerd.snapshotter.v1.{}/metadata.db", place::snapshotter(dir));
    lost.or_else(|| [META, &snapshots].into_iter().map(|name| dir.join(name)).find(|file| bolt::is_damaged(file)))
}

/// Names a damaged database, and the fix.
pub fn check(dir: &Path) -> Result<()> {
    let Some(file) = damaged_database(dir) else { return Ok(()) };
    let fix = match has_live_shims(dir) {
        true => "its pods still run, but cannot be managed. Restart the machine",
        false => "start the agent",
    };
    let images = if salvage::has_images(dir) { "with the same images" } else { "without images" };
    bail!("{} is damaged; {fix}, and podward makes it anew {images}", file.display())
}

/// Returns the folder for what lasts only as long as the processes do. In `memory`, signals and exits need no disk.
pub fn prepare(dir: &Path, memory: &Path) -> Result<PathBuf> {
    let link = dir.join("state");
    if has_live_shims(dir) {
        check(dir)?;
        // Shims that a release without the link has started keep to the disk.
        return Ok(fs::read_link(&link).ok().and_then(|state| Some(state.parent()?.to_owned())).unwrap_or(dir.into()));
    }
    if let Some(file) = damaged_database(dir) {
        salvage::set_aside(dir)?;
        let message = "the private containerd starts afresh";
        tracing::warn!(event = "runtime_rebuilt", cause = format!("{} is damaged", file.display()), message);
    }
    remove_tree(&dir.join(DOWNLOADS))?;
    DISK.list(&dir.join("addresses"))
        .iter()
        .try_for_each(|network| free_addresses(&dir.join("addresses").join(network)))?;
    make_private_dir(memory)?;
    // The root of a pod with a user namespace passes through to its own files, as under /run/containerd.
    for folder in [Path::new(RUN_DIRS), memory] {
        fs::set_permissions(folder, PermissionsExt::from_mode(0o711))
            .with_context(|| format!("cannot set the mode of {}", folder.display()))?;
    }
    if fs::read_link(&link).ok() != Some(memory.join("state")) {
        remove_tree(&dir.join("runc"))?;
        remove_tree(&link)?;
        std::os::unix::fs::symlink(memory.join("state"), &link)
            .with_context(|| format!("cannot create {}", link.display()))?;
    }
    Ok(memory.to_owned())
}

/// No pod has an address now, and CNI could never free one whose file is torn or whose sandbox is forgotten.
fn free_addresses(network: &Path) -> Result<()> {
    let leased: Vec<IpAddr> = DISK.list(network).iter().filter_map(|name| name.parse().ok()).collect();
    // New pods go on from here. The dead sandboxes have yet to be stopped, which removes rules by their addresses.
    let cursor = network.join("last_reserved_ip.0");
    if let Some(highest) = leased.iter().filter(|address| address.is_ipv4()).max()
        && fs::read_to_string(&cursor).is_ok_and(|text| text.parse::<IpAddr>().is_err())
    {
        DISK.replace(&cursor, highest.to_string().as_bytes())?;
    }
    leased.iter().try_for_each(|address| DISK.remove_if_there(&network.join(address.to_string())))
}
