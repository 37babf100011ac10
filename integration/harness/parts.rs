//! The shim and the OCI runtime that a node's pods run on.

use std::path::PathBuf;

use super::paths;

pub const LIGHT_SHIM: &str = "containerd-shim-runc-v2-rs";

/// Unless `PODWARD_TEST_PARTS=usual`, the node's containerd offers them, and a private one finds them.
pub fn has_light_parts() -> bool {
    !std::env::var("PODWARD_TEST_PARTS").is_ok_and(|parts| parts == "usual")
}

/// That of an ordinary pod on the node's containerd.
pub fn oci_runtime() -> PathBuf {
    paths::program(if has_light_parts() { "crun" } else { "runc" })
}

/// For `PATH`. containerd 1.6 gets the machine's own crun, as the package would.
pub(super) fn folders(containerd_version: Option<&str>) -> Vec<String> {
    let crun = containerd_version.filter(|version| *version != "1.6").map(|_| "crun");
    let parts = ["shim"].into_iter().chain(crun).filter(|_| has_light_parts());
    parts.map(|part| format!("{}/{part}/bin", paths::cache())).collect()
}

/// For containerd's config.
pub(super) fn light_handler() -> String {
    if !has_light_parts() {
        return String::new();
    }
    format!(
        r#"[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.podward-light]
runtime_type = "io.containerd.runc.v2"
runtime_path = {:?}
options = {{ BinaryName = {:?}, Root = "/run/containerd/crun" }}
"#,
        paths::program(LIGHT_SHIM),
        oci_runtime()
    )
}
