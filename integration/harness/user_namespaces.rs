//! A containerd and a runc that can give a pod a user namespace, whichever the rest of the suite runs on.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::faults::bind;
use super::paths;

/// Each is in a `bin` folder, and runc finds its library from there.
pub fn user_namespace_programs() -> [PathBuf; 4] {
    let of_containerd = |name| format!("containerd-2/usr/bin/{name}");
    let [containerd, shim, ctr] = ["containerd", "containerd-shim-runc-v2", "ctr"].map(of_containerd);
    [containerd, shim, ctr, "runc/bin/runc".into()].map(|program| {
        let path = PathBuf::from(paths::cache()).join(program);
        assert!(path.exists(), "{} is missing: scripts/test fetches it", path.display());
        path
    })
}

/// Puts them in the place of the node's own. Its containerd must not have started yet.
pub fn install_user_namespace_runtime() {
    let [containerd, shim, ctr, runc] = user_namespace_programs();
    for program in [containerd, shim, ctr] {
        bind(&program, paths::program(paths::file_name(&program)));
    }
    let wrapper = paths::write("runc", format!("#!/bin/sh\nexec '{}' \"$@\"\n", runc.display()));
    std::fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755)).expect("it is ours");
    bind(wrapper, paths::program("runc"));
}
