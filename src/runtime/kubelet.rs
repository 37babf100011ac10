//! Finding a kubelet that uses our containerd. It would destroy every pod that it does not know.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::choice::SYSTEM_SOCKET;
use super::processes::{self, flag, is_same_file, seen_by};
use crate::config::parse_endpoint;
use crate::manifest::parse_json_value;

/// Why this containerd cannot be shared, if a kubelet is set to use it. An idle one leaves no trace in CRI.
pub fn kubelet_using(socket: &Path) -> Option<String> {
    let kubelet = kubelets().into_iter().find(|process| {
        let theirs = socket_of(process);
        // A link such as /var/run leads out of the process's root, into ours.
        let paths = [seen_by(process, &theirs), theirs];
        paths.iter().find(|path| path.exists()).is_some_and(|path| is_same_file(path, socket))
            && process.join("cwd").exists()
    })?;
    Some(format!(
        "a kubelet (process {}) uses the containerd at {}, and would destroy podward's pods; \
         stop it, or configure no endpoint so that podward runs a private containerd",
        processes::id(&kubelet)?,
        socket.display()
    ))
}

/// Reading every process's name would be most of a relist's cost. So a process is looked at twice, the second time in
/// case it was still a wrapper script, and then no more unless it is a kubelet.
fn kubelets() -> Vec<PathBuf> {
    static LOOKS: Mutex<BTreeMap<i32, u8>> = Mutex::new(BTreeMap::new());
    let mut looks = LOOKS.lock().unwrap_or_else(PoisonError::into_inner);
    let before = std::mem::take(&mut *looks);
    let is_kubelet = |process: &PathBuf| {
        let Some(id) = processes::id(process) else { return false };
        let count = before.get(&id).copied().unwrap_or(0);
        let is_kubelet = count < 2 && processes::has_name(process, "kubelet");
        looks.insert(id, if is_kubelet { 0 } else { count.saturating_add(1) });
        is_kubelet
    };
    processes::all().filter(is_kubelet).collect()
}

fn socket_of(process: &Path) -> PathBuf {
    let from_file = || {
        let config = fs::read(seen_by(process, flag(process, "--config")?.as_ref())).ok()?;
        parse_endpoint(parse_json_value("", &config).ok()?["containerRuntimeEndpoint"].as_str()?).ok()
    };
    let from_flag = flag(process, "--container-runtime-endpoint").and_then(|endpoint| parse_endpoint(&endpoint).ok());
    from_flag.or_else(from_file).unwrap_or_else(|| SYSTEM_SOCKET.into())
}
