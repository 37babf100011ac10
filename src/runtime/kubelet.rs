//! Finding a kubelet that uses our containerd. It would destroy every pod that it does not know.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::choice::SYSTEM_SOCKET;
use crate::config::parse_endpoint;
use crate::manifest::parse_json_value;

/// Why this containerd cannot be shared, if a kubelet is set to use it. An idle one leaves no trace in CRI.
pub fn kubelet_using(socket: &Path) -> Option<String> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let ours = identity(socket)?;
    let mut processes = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path());
    let kubelet = processes.find(|process| {
        // Any user can give a process that name.
        fs::read(process.join("comm")).is_ok_and(|name| name == b"kubelet\n")
            && fs::metadata(process).is_ok_and(|process| process.uid() == 0)
            && socket_of(process)
                .is_some_and(|theirs| [identity(&seen_by(process, &theirs)), identity(&theirs)].contains(&Some(ours)))
    })?;
    Some(format!(
        "a kubelet (process {}) uses the containerd at {}, and would destroy podward's pods; \
         stop it, or configure no endpoint so that podward runs a private containerd",
        kubelet.file_name()?.display(),
        socket.display()
    ))
}

fn seen_by(process: &Path, path: &Path) -> PathBuf {
    path.strip_prefix("/").map_or_else(|_| process.join("cwd").join(path), |path| process.join("root").join(path))
}

fn socket_of(process: &Path) -> Option<PathBuf> {
    let command = fs::read_to_string(process.join("cmdline")).ok().filter(|command| !command.is_empty())?;
    let words: Vec<&str> = command.split('\0').flat_map(|word| word.splitn(2, '=')).collect();
    let flag = |name: &str| words.windows(2).rev().find(|pair| pair[0] == name).map(|pair| pair[1]);
    let from_file = || {
        let config = parse_json_value("", &fs::read(seen_by(process, Path::new(flag("--config")?))).ok()?).ok()?;
        parse_endpoint(config["containerRuntimeEndpoint"].as_str()?).ok()
    };
    let from_flag = flag("--container-runtime-endpoint").and_then(|endpoint| parse_endpoint(endpoint).ok());
    Some(from_flag.or_else(from_file).unwrap_or_else(|| SYSTEM_SOCKET.into()))
}
