//! Ending the shims that containerd forgets when a sandbox dies, or when it is killed while it makes one.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use containerd_client::services::v1::GetContainerRequest;
use containerd_client::services::v1::containers_client::ContainersClient;
use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;

use super::PROCESS_NAME;
use crate::pod::FailureKind;
use crate::runtime::client::{NAMESPACE, native};
use crate::runtime::{Runtime, blocking, processes};

/// A shim that is leaving by itself is gone well within this.
const EXIT_TIMEOUT: Duration = Duration::from_millis(300);

impl Runtime {
    /// Such a shim has lost its labels with its sandbox. containerd registers a sandbox before it starts the shim, so
    /// one that has no process and whose sandbox containerd does not know belongs to nobody's pod.
    pub async fn end_forgotten_shims(&self) {
        let look = async || {
            let socket = self.socket().to_owned();
            blocking(move || idle_shims(&socket)).await
        };
        let mut forgotten = BTreeSet::new();
        for (process, id) in look().await {
            let request = native(GetContainerRequest { id: id.clone() });
            let found = self.call("GetContainer", ContainersClient::new(self.channel.clone()).get(request)).await;
            if found.is_err_and(|failure| failure.kind == FailureKind::NotFound) {
                forgotten.insert((process, id));
            }
        }
        if !forgotten.is_empty() {
            tokio::time::sleep(EXIT_TIMEOUT).await;
            for (process, _) in forgotten.intersection(&look().await) {
                let _ = kill(Pid::from_raw(*process), SIGKILL);
            }
        }
    }
}

/// The process id and sandbox id of each shim of this containerd that has no child.
fn idle_shims(socket: &Path) -> BTreeSet<(i32, String)> {
    let parent_of = |process: std::path::PathBuf| {
        let stat = fs::read_to_string(process.join("stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
    };
    let parents: BTreeSet<i32> = processes::all().filter_map(parent_of).collect();
    let is_of_our_containerd = |shim: &Path| {
        processes::flag(shim, "-namespace").is_some_and(|namespace| namespace == NAMESPACE)
            && processes::flag(shim, "-address")
                .is_some_and(|address| processes::is_same_file(&processes::seen_by(shim, address.as_ref()), socket))
    };
    let describe = |shim: std::path::PathBuf| {
        let process = processes::id(&shim).filter(|id| !parents.contains(id) && is_of_our_containerd(&shim))?;
        Some((process, processes::flag(&shim, "-id")?))
    };
    processes::named(PROCESS_NAME).filter_map(describe).collect()
}
