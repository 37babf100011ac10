//! Finding the socket of a container's shim without containerd. All of this reads files.
//!
//! Each task has a folder, its bundle, which is named by its id and holds its shim's address. How that address is made
//! up differs between shims.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::PROCESS_NAME;
use crate::host::read_bounded;
use crate::pod::Id;
use crate::runtime::processes;

/// The folder of bundles that passes the test. Only containerd's configuration says where it is, but a shim works in one.
pub fn bundles_with(is_it: impl Fn(&PathBuf) -> bool) -> Option<PathBuf> {
    let folder_of = |shim: PathBuf| Some(processes::seen_by(&shim, fs::read_link(shim.join("cwd")).ok()?.parent()?));
    processes::named(PROCESS_NAME).filter_map(folder_of).find(is_it)
}

/// The socket for each container of `(sandbox, container)` that has one.
pub fn sockets_of(containers: Vec<(Id, Id)>) -> Vec<(Id, PathBuf)> {
    let is_ours = |folder: &PathBuf| containers.iter().any(|(sandbox, _)| folder.join(&*sandbox.0).exists());
    let Some(folder) = bundles_with(is_ours) else { return Vec::new() };
    let socket_of = |id: &Id| socket_in(&folder.join(&*id.0));
    // A pod's containers share its sandbox's shim.
    containers
        .iter()
        .filter_map(|(sandbox, id)| Some((id.clone(), socket_of(id).or_else(|| socket_of(sandbox))?)))
        .collect()
}

pub fn socket_of(sandbox: Id, container: Id) -> Option<PathBuf> {
    sockets_of(vec![(sandbox, container)]).pop().map(|(_, socket)| socket)
}

/// The socket for each bundle in `folder`.
pub fn all_in(folder: &Path) -> Vec<(Id, PathBuf)> {
    let bundles = fs::read_dir(folder).into_iter().flatten().flatten();
    bundles.filter_map(|bundle| Some((bundle.file_name().to_str()?.into(), socket_in(&bundle.path())?))).collect()
}

fn socket_in(bundle: &Path) -> Option<PathBuf> {
    // A container's process can pass for a shim.
    let read = |name| read_bounded(&bundle.join(name), 64 << 10).ok();
    let since_containerd_2 = || {
        let bootstrap: Value = serde_json::from_slice(&read("bootstrap.json")?).ok()?;
        bootstrap["address"].as_str().map(str::to_owned)
    };
    let address = since_containerd_2().or_else(|| String::from_utf8(read("address")?).ok())?;
    address.trim().strip_prefix("unix://").map(PathBuf::from)
}
