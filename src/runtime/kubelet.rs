//! Finding a kubelet that uses our containerd. It would destroy every pod that it does not know.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::choice::SYSTEM_SOCKET;
use super::processes::{self, flag, is_same_file, seen_by};
use crate::config::parse_endpoint;
use crate::host::read_bounded;
use crate::manifest::parse_json_value;

/// A container's process can have that name too, and then chooses the file.
const MAX_CONFIG_BYTES: usize = 64 << 10;

/// Why this containerd cannot be shared, if a kubelet is set to use it. An idle one leaves no trace in CRI.
pub fn kubelet_using(socket: &Path) -> Option<String> {
    // podward can run under that name too.
    let is_podward = |process: &PathBuf| is_same_file(&process.join("exe"), "/proc/self/exe".as_ref());
    let mut kubelets = processes::named("kubelet").filter(|process| !is_podward(process));
    let kubelet = kubelets.find(|process| reaches(process, &socket_of(process), socket))?;
    Some(format!(
        "a kubelet (process {}) uses the containerd at {}, and would destroy podward's pods; \
         stop it, or outside a cluster configure no endpoint so that podward runs a private containerd",
        processes::id(&kubelet)?,
        socket.display()
    ))
}

/// Links are followed within the process's own root, so a container that has no way to the socket cannot claim it.
fn reaches(process: &Path, path: &Path, socket: &Path) -> bool {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
    let Ok(root) = File::open(process.join("root")) else { return false };
    match openat2(&root, &fs::read_link(process.join("cwd")).unwrap_or_default().join(path), how) {
        Ok(found) => is_same_file(format!("/proc/self/fd/{}", found.as_raw_fd()).as_ref(), socket),
        // Linux before 5.6, or a seccomp profile of that time.
        Err(Errno::ENOSYS | Errno::EPERM) => is_same_file(&seen_by(process, path), socket),
        Err(_) => false,
    }
}

fn socket_of(process: &Path) -> PathBuf {
    let from_file = || {
        let config = read_bounded(&seen_by(process, flag(process, "--config")?.as_ref()), MAX_CONFIG_BYTES).ok()?;
        parse_endpoint(parse_json_value("", &config).ok()?["containerRuntimeEndpoint"].as_str()?).ok()
    };
    let from_flag = flag(process, "--container-runtime-endpoint").and_then(|endpoint| parse_endpoint(&endpoint).ok());
    from_flag.or_else(from_file).unwrap_or_else(|| SYSTEM_SOCKET.into())
}
