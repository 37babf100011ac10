//! The shim and the OCI runtime that a node's pods run on.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use super::paths;
use super::process::output_of;

pub const LIGHT_SHIM: &str = "containerd-shim-runc-v2-rs";
pub const USUAL_SHIM: &str = "containerd-shim-runc-v2";

/// Unless `PODWARD_TEST_PARTS=usual`, the node's containerd offers them, and a private one finds them.
fn has_light_parts() -> bool {
    !std::env::var("PODWARD_TEST_PARTS").is_ok_and(|parts| parts == "usual")
}

/// That of an ordinary pod.
pub fn expected_shim() -> &'static str {
    if has_light_parts() { LIGHT_SHIM } else { USUAL_SHIM }
}

/// That of an ordinary pod on the node's containerd.
pub fn oci_runtime() -> PathBuf {
    paths::program(if has_light_parts() { "crun" } else { "runc" })
}

/// For `PATH`.
pub(super) fn folders() -> Vec<String> {
    let parts = ["shim", "crun"].into_iter().filter(|_| has_light_parts());
    parts.map(|part| format!("{}/{part}/bin", paths::cache())).collect()
}

/// Returns the handler for the config of `containerd`.
pub(super) fn offer_light_handler(containerd: &mut Command) -> String {
    if !has_light_parts() {
        return String::new();
    }
    // Debian 12's ignores `runtime_path`, so it gets the shim as the private one would.
    let (shim, is_old) = (paths::program(LIGHT_SHIM), output_of("containerd", &["--version"]).contains(" 1.6."));
    if is_old {
        let link = paths::write("shims/containerd-shim-runc-v1", "");
        fs::remove_file(&link).and_then(|()| symlink(&shim, link)).expect("it is ours");
        containerd.env("PATH", format!("{}/shims:{}", paths::SCRATCH, std::env::var("PATH").unwrap_or_default()));
    }
    format!(
        r#"[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.podward-light]
runtime_type = "io.containerd.runc.v{}"
runtime_path = {shim:?}
options = {{ BinaryName = {:?}, Root = "/run/containerd/crun" }}
"#,
        if is_old { 1 } else { 2 },
        oci_runtime()
    )
}

/// The process id and the program of the shim whose child is a container's process.
pub fn shim_of(container: &str) -> (i32, String) {
    let all = super::processes();
    let parent_of =
        |pid: i32| paths::read(format!("/proc/{pid}/stat")).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok();
    let inside = all.iter().filter(|(pid, _)| paths::read(format!("/proc/{pid}/cgroup")).contains(container));
    let parents: Vec<i32> = inside.filter_map(|(pid, _)| parent_of(*pid)).collect();
    let shim = all.iter().find(|(pid, command)| parents.contains(pid) && command.contains("containerd-shim"));
    let (pid, command) = shim.expect("the container runs under a shim");
    (*pid, paths::file_name(command.split(' ').next().unwrap_or_default().as_ref()).to_owned())
}
