//! Ending the shims that containerd forgets when a sandbox dies, or when its creation is cut off.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;

use super::client::NAMESPACE;
use super::processes;
use crate::pod::Id;

/// A shim that is leaving by itself is gone well within this.
const TIME_TO_LEAVE: Duration = Duration::from_millis(300);

/// Such a shim has lost its labels with its sandbox. It has no process, and is either that of the sandbox which we
/// have just `removed`, or one whose working folder containerd has deleted. So it belongs to nobody's pod.
pub fn end_forgotten_shims(socket: &Path, removed: Option<&Id>) {
    let is_forgotten = |shim: &Path| {
        let was_ours = removed.is_some_and(|id| processes::flag(shim, "-id").as_deref() == Some(&id.0));
        (was_ours || fs::metadata(shim.join("cwd")).is_ok_and(|folder| folder.nlink() == 0))
            && processes::flag(shim, "-namespace").is_some_and(|namespace| namespace == NAMESPACE)
            && processes::flag(shim, "-address")
                .is_some_and(|address| processes::is_same_file(&processes::seen_by(shim, address.as_ref()), socket))
            && !has_child(shim)
    };
    let shims: Vec<_> = processes::named("containerd-shim").filter(|shim| is_forgotten(shim)).collect();
    if !shims.is_empty() {
        std::thread::sleep(TIME_TO_LEAVE);
    }
    for pid in shims.iter().filter(|shim| is_forgotten(shim)).filter_map(|shim| processes::id(shim)) {
        let _ = kill(Pid::from_raw(pid), SIGKILL);
    }
}

fn has_child(parent: &Path) -> bool {
    let parent_of = |process: &Path| {
        let status = fs::read_to_string(process.join("status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    processes::all().any(|process| parent_of(&process) == processes::id(parent))
}
