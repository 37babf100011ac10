//! podman, as the peer that has no daemon. Its files and locks stay within the node.

use std::process::Command;

use crate::harness::*;

pub struct Podman {
    config: String,
}

impl Podman {
    pub fn set_up() -> Self {
        let prefix = paths::cache() + "/podman";
        mount("tmpfs", "/var/lib/containers", "");
        let config = format!(
            r#"[engine]
infra_image = "{PAUSE_IMAGE}"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
runtime = "crun"
runtimes = {{ crun = [{crun:?}] }}
conmon_path = ["{prefix}/bin/conmon"]
helper_binaries_dir = ["{prefix}/lib/podman", "{prefix}/libexec/podman"]
[containers]
log_driver = "k8s-file"
# Its own would raise hard limits, which needs CAP_SYS_RESOURCE.
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[network]
network_config_dir = "{scratch}/podman-networks"
"#,
            crun = paths::program("crun"),
            scratch = paths::SCRATCH
        );
        let podman = Self { config: paths::write("containers.conf", config) };
        let policy = paths::write("policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#);
        for image in [Image::pause(PAUSE_IMAGE), Image::workload()] {
            let archive = paths::write("podman.tar", Image::docker_tar(&[image]));
            podman.run(&["load", "--signature-policy", &policy, "--input", &archive]);
        }
        podman
    }

    pub fn version() -> String {
        output_of(&program(), &["--version"]).trim().to_owned()
    }

    #[track_caller]
    fn run(&self, args: &[&str]) {
        let mut command = Command::new(program());
        command.env("CONTAINERS_CONF", &self.config);
        command.args(["--root", paths::ROOT_DIR, "--storage-driver", "overlay"]).args(args);
        // A crowd takes longer than a test would wait.
        let output = command.output().expect("podman starts");
        assert!(output.status.success(), "podman {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Returns a time just before it began.
    pub fn play(&self, manifests: &[Manifest]) -> f64 {
        let documents: Vec<_> = manifests.iter().map(|manifest| manifest.object().to_string()).collect();
        let (file, began) = (paths::write("podman.yaml", documents.join("\n---\n")), now());
        // The network that it would make for itself needs a name server, which conda-forge's podman lacks.
        self.run(&["kube", "play", "--network", "podman", &file]);
        began
    }

    pub fn clear(&self) {
        self.run(&["pod", "rm", "--all", "--force", "--time", "0"]);
    }
}

fn program() -> String {
    paths::cache() + "/podman/bin/podman"
}
