//! A test's node as kubeadm expects a machine to be, with podward as its only kubelet.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::images;
use crate::harness::*;

const IS_WORKER: &str = "PODWARD_TEST_WORKER";
const WORKER_IS_READY: &str = "/run/node/worker-is-ready";
/// Ahead of the real kubelet and the real systemctl.
const FIRST_IN_PATH: &str = "/run/node/bin";

/// Where a scenario runs its commands, as root and with kubeadm's `admin.conf`.
pub trait Shell {
    /// Both output streams of a script, which ends at its first failing command.
    fn attempt(&self, script: &str) -> Result<String, String>;

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.attempt(script).unwrap_or_else(|error| panic!("{script}: {error}"))
    }
}

pub enum Machine {
    /// The test's own node.
    First,
    /// Another at the far end of its link, by the id of a process there.
    Worker(String),
}

impl Shell for Machine {
    fn attempt(&self, script: &str) -> Result<String, String> {
        let mut shell = Command::new("nsenter");
        if let Self::Worker(process) = self {
            shell.args(["--all", "--target", process]);
        }
        shell.args(["sh", "-ec", &format!("exec 2>&1; cd /\n{script}")]).stdin(Stdio::null());
        shell.env("PATH", format!("{FIRST_IN_PATH}:{}", std::env::var("PATH").expect("the harness sets it")));
        shell.env("KUBECONFIG", "/etc/kubernetes/admin.conf").env("HOME", paths::SCRATCH);
        let output = shell.output().expect("the shell starts");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(text) } else { Err(text) }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = "hostname; tail -n 40 /run/node/output/podward-kubelet.stderr; podward get -A
                          tail -n 8 /var/log/pods/*/*/*.log";
            println!("{}", self.attempt(&format!("set +e; {script}")).unwrap_or_else(|error| error));
        }
    }
}

/// Keeps all that kubeadm, the kubelet and the control plane's hostPaths write from the real machine.
pub fn install() {
    let covered = ["/etc/hosts", "/etc/resolv.conf"].map(|file| (file, paths::read(file)));
    for folder in ["/etc", "/usr", "/lib"].into_iter().filter(|it| !std::path::Path::new(it).is_symlink()) {
        let [upper, work] = ["upper", "work"].map(|name| format!("{}/overlays{folder}/{name}", paths::SCRATCH));
        fs::create_dir_all(&upper).and_then(|()| fs::create_dir_all(&work)).expect("/run is writable");
        mount("overlay", folder, &format!("lowerdir={folder},upperdir={upper},workdir={work}"));
    }
    mount("tmpfs", "/var/lib", "mode=755");
    // The machine's own cluster, if it has one, is not this test's.
    mount("tmpfs", "/etc/kubernetes", "mode=755");
    for (file, text) in covered {
        fs::write(file, text).expect("/etc is ours");
    }
    fs::create_dir(FIRST_IN_PATH).expect("/run is writable");
    for (link, target) in [
        ("/usr/bin/kubelet".to_owned(), paths::podward()),
        (format!("{FIRST_IN_PATH}/kubelet"), paths::podward()),
        (format!("{FIRST_IN_PATH}/podward"), paths::podward()),
        (format!("{FIRST_IN_PATH}/systemctl"), paths::repository("integration/kubeadm/systemctl").into()),
        (format!("{}/drop-in", paths::SCRATCH), paths::repository("packaging/kubelet/05-kubeadm.conf").into()),
    ] {
        let _ = fs::remove_file(&link);
        symlink(target, link).expect("the folder is ours");
    }
    fs::write("/etc/default/kubelet", "").expect("/etc is ours");
    fs::write("/proc/sys/net/ipv4/ip_forward", "1").expect("the network is ours");
}

pub fn pod_network(subnet: &str) -> Value {
    let ipam = json!({"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]});
    json!({"cniVersion": "0.4.0", "name": "test", "plugins": [{"type": "bridge", "isGateway": true, "ipam": ipam}]})
}

impl Machine {
    pub fn first(node: &mut Node) -> Self {
        install();
        node.start_containerd(PodNetwork::Ipv4);
        node.containerd().import(&images::of_control_plane());
        node.containerd().import(&images::of_every_node());
        Self::First
    }

    /// Runs the calling test again, which gives it a node of its own. There this call does not return.
    pub fn worker(node: &mut Node) -> Self {
        if std::env::var_os(IS_WORKER).is_some() {
            install();
            paths::write("containerd/cni/10-test.conflist", pod_network("10.244.1.0/24").to_string());
            node.start_containerd(PodNetwork::Absent);
            node.containerd().import(&images::of_every_node());
            paths::write(WORKER_IS_READY, "");
            loop {
                std::thread::park();
            }
        }
        let mut test = Command::new(std::env::current_exe().expect("the program has a path"));
        test.args(std::env::args().skip(1)).env_remove("PODWARD_TEST_INSIDE").env(IS_WORKER, "1");
        // What it leaves in the real /tmp nobody would remove, since it ends by being killed.
        test.env("TMPDIR", paths::SCRATCH);
        Process::spawn("worker", test);
        let process = wait_for("the second node", || {
            let is_there = |process: &std::path::PathBuf| {
                paths::read(process.join("comm")) == "containerd\n"
                    && process.join(format!("root{WORKER_IS_READY}")).exists()
            };
            paths::entries("/proc").into_iter().find(is_there).map(|it| paths::file_name(&it).to_owned())
        });
        let worker = Self::Worker(process.clone());
        worker.sh("ip link delete eth0; hostname worker");
        Self::First.sh(&format!("ip link set uplink netns {process}"));
        worker.sh(&format!(
            "ip address add {NEIGHBOUR_ADDRESS}/24 dev uplink; ip link set uplink up
             ip route add default via {NODE_ADDRESS}; echo {NEIGHBOUR_ADDRESS} worker >> /etc/hosts"
        ));
        worker
    }
}
