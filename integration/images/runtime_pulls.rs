//! A pull is for one pod, and so for that pod's runtime.

use serde_json::json;

use crate::harness::*;

const COPYING_RUNTIME: &str = r#"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.copying]
runtime_type = "io.containerd.runc.v2"
snapshotter = "native"
"#;
/// containerd 2 pulls in other plugins, which have to be told too.
const COPYING_PULLS: &str = r#"
[plugins."io.containerd.cri.v1.images".runtime_platforms.copying]
snapshotter = "native"
[[plugins."io.containerd.transfer.v1.local".unpack_config]]
platform = "linux"
snapshotter = "native"
"#;

#[test]
fn an_image_is_unpacked_only_for_the_snapshotter_of_the_pods_runtime() {
    on_node(|node| {
        let config = format!("{}/containerd/config.toml", paths::SCRATCH);
        let version = output_of("containerd", &["--version"]);
        let more = if version.contains("containerd/v2") { COPYING_PULLS } else { "" };
        paths::write(&config, paths::read(&config) + COPYING_RUNTIME + more);
        node.containerd().restart();
        let registry = Registry::start();
        let image = Image::named(&Registry::reference("copied:1")).with_file("pushed", "only in the registry");
        registry.push(&image);
        let pod = manifest("copied").restart("Never").with(json!({"runtimeClassName": "copying"}));
        node.assert_all_succeed(&[pod.app(shell("app", "cat /pushed").image(&image.name)).object()]);

        let is_in = |snapshotter| {
            let folder = format!("{}/containerd/root/io.containerd.snapshotter.v1.{snapshotter}", paths::SCRATCH);
            paths::descendants(folder).iter().any(|path| path.ends_with("pushed"))
        };
        // Before 1.7 a runtime has no snapshotter of its own.
        let has_own = !version.contains("1.6.");
        assert_eq!(["native", "overlayfs"].map(is_in), [has_own, !has_own]);
    });
}
