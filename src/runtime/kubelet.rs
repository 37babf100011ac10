//! Finding a kubelet that uses our containerd. It would destroy every pod that it does not know.

use std::fs;
use std::path::{Path, PathBuf};

use super::choice::SYSTEM_SOCKET;
use super::processes::{self, flag, is_same_file, seen_by};
use crate::config::parse_endpoint;
use crate::manifest::parse_json_value;

/// Why this containerd cannot be shared, if a kubelet is set to use it. An idle one leaves no trace in CRI.
pub fn kubelet_using(socket: &Path) -> Option<String> {
    let kubelet = processes::named("kubelet").find(|process| {
        let theirs = socket_of(process);
        // A link such as /var/run leads out of the process's root, into ours.
        let paths = [seen_by(process, &theirs), theirs];
        paths.iter().find(|path| path.exists()).is_some_and(|path| is_same_file(path, socket))
            && process.join("cwd").exists()
    })?;
    Some(format!(
        "a kubelet (process {}) uses the containerd at {}, and would destroy podward's pods; \
         stop it, or outside a cluster configure no endpoint so that podward runs a private containerd",
        processes::id(&kubelet)?,
        socket.display()
    ))
}

fn socket_of(process: &Path) -> PathBuf {
    let from_file = || {
        let config = fs::read(seen_by(process, flag(process, "--config")?.as_ref())).ok()?;
        parse_endpoint(parse_json_value("", &config).ok()?["containerRuntimeEndpoint"].as_str()?).ok()
    };
    let from_flag = flag(process, "--container-runtime-endpoint").and_then(|endpoint| parse_endpoint(&endpoint).ok());
    from_flag.or_else(from_file).unwrap_or_else(|| SYSTEM_SOCKET.into())
}
