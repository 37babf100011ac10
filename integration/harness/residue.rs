//! What `leftovers` does not look for: podward's files, stray processes, and the memory that a process keeps.

use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::paths::{self, POD_LOGS, ROOT_DIR, file_name};
use super::pod::Pod;
use super::process::Process;

/// The records, volumes, stored manifests, logs and log links on the node.
pub fn pod_files() -> Vec<PathBuf> {
    let own = ["pods", "sources", "runs"].map(|folder| format!("{ROOT_DIR}/{folder}"));
    let logs = [POD_LOGS, "/var/log/pods", "/var/log/containers"].map(String::from);
    own.into_iter().chain(logs).flat_map(paths::entries).collect()
}

/// The id and command line of every live process on the node, but for its init and this program.
pub fn processes() -> Vec<(i32, String)> {
    let describe = |folder: PathBuf| {
        let pid: i32 = file_name(&folder).parse().ok()?;
        // Its first thread may have ended while others still hold its files.
        let is_dead = |thread: &PathBuf| paths::read(thread.join("stat")).contains(") Z ");
        let counts = pid != 1 && pid.cast_unsigned() != std::process::id();
        (counts && !paths::entries(folder.join("task")).iter().all(is_dead))
            .then(|| (pid, paths::read(folder.join("cmdline")).replace('\0', " ")))
    };
    paths::entries("/proc").into_iter().filter_map(describe).collect()
}

pub fn network_helpers() -> Vec<i32> {
    processes().into_iter().filter(|(_, line)| line.starts_with("podward network")).map(|(id, _)| id).collect()
}

impl Process {
    /// Resident memory without the program's own file, whose pages come and go with the machine's load.
    pub fn heap_kib(&self) -> u64 {
        self.status_kib("RssAnon:")
    }
}

impl Pod {
    /// The pod's folder in `parent`, which is named as the kubelet would name it.
    pub fn folder_in(&self, parent: &str) -> Option<PathBuf> {
        let prefix = format!("default_{}_", self.name);
        paths::entries(parent).into_iter().find(|folder| file_name(folder).starts_with(&prefix))
    }

    /// Holds the record and the volumes.
    pub fn folder(&self) -> Option<PathBuf> {
        self.folder_in(&format!("{ROOT_DIR}/pods"))
    }
}

/// How many main processes of workloads run, whether or not containerd knows of them.
pub fn live_workloads() -> usize {
    processes().iter().filter(|(_, command)| command.starts_with("/workload run")).count()
}

/// The processes that start containers for an agent.
pub fn starters() -> Vec<Pid> {
    let starters = processes().into_iter().filter(|(_, command)| command.starts_with("podward starter "));
    starters.map(|(pid, _)| Pid::from_raw(pid)).collect()
}

/// There must be one.
pub fn kill_starters() {
    assert!(
        starters().into_iter().filter(|pid| kill(*pid, Signal::SIGKILL).is_ok()).count() > 0,
        "there is no starter"
    );
}
