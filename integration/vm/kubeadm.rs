//! The package `podward-kubelet` under the real kubeadm, on containerd 2. `scripts/kubeadm-test --vm` runs this.

use std::path::PathBuf;

use serde_json::json;

use super::SYSTEM_CONTAINERD;
use crate::harness::*;
use crate::kubeadm::machine::{Shell, pod_network};
use crate::kubeadm::{ASK_WEB, add_web, config, images};

impl Shell for Vm {
    /// An empty line now and then keeps the console from being given up.
    fn attempt(&self, script: &str) -> Result<String, String> {
        let script = format!(
            "export KUBECONFIG=/etc/kubernetes/admin.conf HOME=/root
             (while sleep 5; do echo; done) & trap \"kill $!\" EXIT\n{script}"
        );
        Vm::attempt(self, &script)
    }
}

/// The emulated processor is too slow to be asked often.
#[track_caller]
fn eventually(vm: &Vm, script: &str) -> String {
    Shell::sh(vm, &format!("for try in $(seq 60); do if {script}; then exit; fi; sleep 15; done; exit 1"))
}

#[test]
fn init_passes_and_the_cluster_is_back_after_a_reboot() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("images.tar");
    std::fs::write(&archive, Image::docker_tar(&[images::of_control_plane(), images::of_every_node()].concat()))
        .unwrap();
    let package = PathBuf::from(std::env::var("PODWARD_TEST_PACKAGE").expect("scripts/vm-test runs these tests"));
    let package = package.with_file_name(paths::file_name(&package).replace("podward_", "podward-kubelet_"));
    let cache = paths::cache();
    let containerd = ["containerd", "containerd-shim-runc-v2", "ctr"].map(|it| format!("containerd-2/usr/bin/{it}"));
    let programs = containerd.into_iter().chain(["kubeadm", "kubectl"].map(|it| format!("kubernetes/bin/{it}")));
    let files = programs.map(|it| format!("{cache}/{it}").into()).chain([package.clone(), archive.clone()]);
    let mut vm = Vm::boot_with(VmClock::Instructions, &files.collect::<Vec<_>>());
    let began = now();
    let tell = |step| println!("{:4.0} s  {step}", now() - began);
    let sh = |vm: &Vm, script: &str| Shell::sh(vm, script);

    vm.write("/etc/cni/net.d/10-test.conflist", &pod_network("10.244.0.0/24").to_string());
    vm.write("/etc/containerd/config.toml", &SYSTEM_CONTAINERD.replace("podward.test/pause:1", images::PAUSE));
    // The VM has no network card, and a Node needs an address.
    let link = format!(
        "modprobe br_netfilter; echo 1 > /proc/sys/net/ipv4/ip_forward; ip link add eth0 type veth peer name uplink
         ip address add {NODE_ADDRESS}/24 dev eth0; ip link set eth0 up; ip link set uplink up
         ip route add default via {NEIGHBOUR_ADDRESS}; hostname node"
    );
    vm.write("/usr/local/bin/link-up", &link);
    let unit = "[Unit]\nBefore=containerd.service\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
                ExecStart=/bin/sh -e /usr/local/bin/link-up\n[Install]\nWantedBy=multi-user.target";
    vm.write("/etc/systemd/system/link.service", unit);
    vm.write("/etc/hosts", &format!("127.0.0.1 localhost\n{NODE_ADDRESS} node"));
    vm.write("/etc/resolv.conf", &format!("nameserver {NEIGHBOUR_ADDRESS}"));
    let (package, archive) = (package.display(), archive.display());
    let script = format!(
        "systemctl enable --now link; systemctl stop containerd
         mv {cache}/containerd-2/usr/bin/* {cache}/kubernetes/bin/* /usr/bin/; systemctl start containerd
         ctr -n k8s.io images import --local {archive}; rm {archive}; ctr -n k8s.io images import --local /image.tar
         dpkg -i {package}; containerd --version; stat -fc %T /sys/fs/cgroup"
    );
    assert_contains(sh(&vm, &script), &[" 2.", "cgroup2fs"]);
    tell("installed");

    let timeouts = json!({
        "controlPlaneComponentHealthCheck": "30m", "kubeletHealthCheck": "10m", "kubernetesAPICall": "15m",
    });
    let alone = json!({"extraArgs": [{"name": "leader-elect", "value": "false"}]});
    let cluster = json!({"kubernetesVersion": images::VERSION, "encryptionAlgorithm": "ECDSA-P256", "controllerManager": alone, "scheduler": alone});
    vm.write("/kubeadm.yaml", &config(json!({"timeouts": timeouts}), cluster));
    sh(&vm, "kubeadm init --config /kubeadm.yaml --ignore-preflight-errors NumCPU");
    tell("init");
    eventually(&vm, "kubectl get sa/default cm/kube-root-ca.crt");
    add_web(&vm);
    let reach_web = |vm: &Vm| {
        eventually(vm, "podward wait client --for ready && podward wait -l app=web --for ready");
        eventually(vm, &format!("{ASK_WEB} | grep '^web '"));
    };
    reach_web(&vm);
    sh(&vm, "ls -d /sys/fs/cgroup/kubepods.slice/*/*/cri-containerd-*.scope");
    assert_eq!(vm.sh("systemctl show kubelet -p NRestarts"), "NRestarts=0\n");
    tell("a Service by name");

    vm.power_off_and_boot();
    reach_web(&vm);
    assert_eq!(vm.pod_before_the_boot("client").count("app start"), 1);
    assert_eq!(vm.pod("client").count("app start"), 1);
    sh(&vm, "kubectl wait node/node --for condition=Ready --timeout 5m");
    tell("the same after a reboot");
}
