//! The node's containerd, at the socket where a system's would be.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::image::Image;
use super::paths::{self, CONTAINERD_SOCKET, SCRATCH};
use super::process::{Process, command, output_of};
use super::wait::wait_until;

pub const PAUSE_IMAGE: &str = "podward.test/pause:1";

#[derive(Clone, Copy)]
pub enum PodNetwork {
    Ipv4,
    Ipv6,
    /// Two IPv4 addresses and then an IPv6 one, which lead nowhere.
    ThreeAddresses,
    /// No CNI configuration.
    Absent,
}

pub struct Containerd {
    process: Process,
    socket: String,
}

/// Where a containerd lives. The neighbour can have one too.
pub(super) struct Site {
    pub folder: String,
    pub socket: String,
    pub network_namespace: Option<&'static str>,
}

impl Site {
    pub fn of_node() -> Self {
        Self { folder: format!("{SCRATCH}/containerd"), socket: CONTAINERD_SOCKET.into(), network_namespace: None }
    }

    pub fn command(&self, program: PathBuf) -> Command {
        let Some(namespace) = self.network_namespace else { return Command::new(program) };
        let mut entering = command("nsenter", &[&format!("--net=/run/netns/{namespace}")]);
        entering.arg(program);
        entering
    }
}

impl Containerd {
    pub(super) fn start(network: PodNetwork, site: &Site) -> Self {
        network.configure_at(site);
        let mut daemon = site.command(paths::program("containerd"));
        let config = config(site) + &super::parts::offer_light_handler(&mut daemon);
        daemon.args(["--config", &paths::write(format!("{}/config.toml", site.folder), config)]);
        let containerd = Self { process: Process::spawn("containerd", daemon), socket: site.socket.clone() };
        let images = [Image::pause(PAUSE_IMAGE), Image::workload()];
        containerd.wait_for_boot_after(0);
        containerd.import(&images);
        containerd
    }

    /// Kills containerd if it runs, and starts it again. Containers run on meanwhile.
    pub fn restart(&mut self) {
        let earlier_output = self.output().stderr.len();
        self.process.respawn();
        self.wait_for_boot_after(earlier_output);
    }

    /// The socket opens before CRI has recovered its state, which ends with the start of its streaming server.
    fn wait_for_boot_after(&self, earlier_output: usize) {
        wait_until("containerd boots", || {
            let log = &self.output().stderr[earlier_output..];
            log.contains("successfully booted") && log.contains("Start streaming server")
        });
    }

    pub fn import(&self, images: &[Image]) {
        self.ctr(&["images", "import", &paths::write("import.tar", Image::docker_tar(images))]);
    }

    /// Runs `ctr` in the namespace of CRI, and returns its stdout.
    #[track_caller]
    pub fn ctr(&self, args: &[&str]) -> String {
        ctr(&self.socket, args)
    }

    /// The ids of the pod's sandboxes.
    pub fn sandboxes(&self, pod: &str) -> Vec<String> {
        let filter = format!(r#"labels."io.kubernetes.pod.name"=="{pod}",labels."io.cri-containerd.kind"==sandbox"#);
        self.ctr(&["containers", "list", "--quiet", &filter]).lines().map(String::from).collect()
    }

    /// Kills the main process of a container or sandbox behind CRI's back.
    pub fn kill_task(&self, id: &str) {
        self.ctr(&["tasks", "kill", "--signal", "SIGKILL", id]);
    }
}

impl Deref for Containerd {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Containerd {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl PodNetwork {
    /// A running containerd picks this up too.
    pub fn configure(self) {
        self.configure_at(&Site::of_node());
    }

    fn configure_at(self, site: &Site) {
        let (subnet, everywhere) = match self {
            Self::Ipv4 if site.network_namespace.is_some() => ("10.244.1.0/24", "0.0.0.0/0"),
            Self::Ipv4 => ("10.244.0.0/24", "0.0.0.0/0"),
            Self::Ipv6 => ("fd00:244::/64", "::/0"),
            Self::ThreeAddresses => ("10.244.0.0/24", "0.0.0.0/0"),
            Self::Absent => return,
        };
        let mut ipam = json!({"type": "host-local", "ranges": [[{"subnet": subnet}]], "routes": [{"dst": everywhere}]});
        // A bridge takes only one IPv4 address.
        let is_gateway = !matches!(self, Self::ThreeAddresses);
        if !is_gateway {
            ipam["ranges"] = json!([subnet, "10.245.0.0/24", "fd00:244::/64"].map(|it| json!([{"subnet": it}])));
        }
        let plugins = json!([
            {"type": "bridge", "bridge": "cni0", "isGateway": is_gateway, "ipam": ipam},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ]);
        let list = json!({"cniVersion": "0.4.0", "name": "test", "plugins": plugins});
        // containerd takes no notice of a file that is renamed into its folder.
        let file = paths::write(format!("{}/cni/10-test.conflist", site.folder), "");
        std::fs::write(file, list.to_string()).expect("it exists");
    }
}

#[track_caller]
pub(super) fn ctr(socket: &str, args: &[&str]) -> String {
    output_of("ctr", &[&["--address", socket, "--namespace", "k8s.io"], args].concat())
}

fn config(Site { folder, socket, .. }: &Site) -> String {
    let state = Path::new(socket).with_file_name("");
    let plugins = ["/usr/lib/cni", "/opt/cni/bin"]
        .into_iter()
        .find(|folder| Path::new(folder).join("bridge").exists())
        .expect("the CNI plugins are missing: scripts/test installs them");
    format!(
        r#"version = 2
root = "{folder}/root"
state = {state:?}
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
grpc = {{ address = "{socket}" }}
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
# Without CAP_SYS_RESOURCE no sandbox would start otherwise.
restrict_oom_score_adj = true
# Loading a profile would change the real machine.
disable_apparmor = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{folder}/cni" }}
registry = {{ config_path = "{folder}/hosts" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = false }}
"#
    )
}

pub(super) fn wanted_version() -> Option<String> {
    std::env::var("PODWARD_TEST_CONTAINERD").ok()
}

pub(super) fn assert_wanted_version() {
    let Some(wanted) = wanted_version() else { return };
    let banner = output_of("containerd", &["--version"]);
    let found = banner.split(' ').nth(2).unwrap_or_default().trim_start_matches('v');
    assert!(
        found.starts_with(&format!("{wanted}.")),
        "containerd {wanted} is wanted but {found} was found: `scripts/test --containerd {wanted}` fetches it"
    );
}
