//! kubeadm's images, under their real names, made of the programs that `scripts/test` has fetched.

use serde_json::json;

use crate::harness::*;

pub const VERSION: &str = "v1.34.3";
/// kubeadm chooses etcd's flags by this.
pub const ETCD_TAG: &str = "3.5.16-0";
pub const PAUSE: &str = "registry.k8s.io/pause:3.10.1";
pub const CONTROL_PLANE: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

fn fetched(path: &str) -> Vec<u8> {
    std::fs::read(format!("{}/{path}", paths::cache()))
        .unwrap_or_else(|error| panic!("{path}: {error}; scripts/kubeadm-test fetches it"))
}

fn named(name: &str, mut image: Image) -> Image {
    image.name = format!("registry.k8s.io/{name}");
    image
}

pub fn of_control_plane() -> Vec<Image> {
    let base = Image::of_packages("glibc");
    let image = |name: &str, tag: &str, folder: &str| {
        let image = base.clone().with_file(&format!("bin/{name}"), fetched(&format!("{folder}/{name}")));
        named(&format!("{name}:{tag}"), image)
    };
    let components = CONTROL_PLANE.map(|name| image(name, VERSION, "kubernetes/bin"));
    components.into_iter().chain([image("etcd", ETCD_TAG, "etcd/usr/bin")]).collect()
}

pub fn of_every_node() -> Vec<Image> {
    // Its DaemonSet names the path. Debian makes the links to iptables only at an install.
    let mut proxy =
        Image::of_packages("iptables").with_file("usr/local/bin/kube-proxy", fetched("kubernetes/bin/kube-proxy"));
    for name in ["iptables", "ip6tables"].map(|it| ["", "-save", "-restore"].map(|end| format!("{it}{end}"))).concat() {
        proxy = proxy.with_file(&format!("bin/{name}"), format!("#!/bin/sh\nexec xtables-nft-multi {name} \"$@\"\n"));
    }
    // This CoreDNS is older than one option of kubeadm's Corefile.
    let dns = r#"sed '/^ *disable /d' "$2" > /dev/shm/Corefile && exec /coredns -conf /dev/shm/Corefile"#;
    // An upgrade's health check runs it with -v.
    let pause = r#"[ $# -gt 0 ] || exec sleep 2147483647"#;
    let running = |name, script| Image::busybox(name).with(json!({"Entrypoint": ["sh", "-c", script, "sh"]}));
    vec![
        named(&format!("kube-proxy:{VERSION}"), proxy),
        running("registry.k8s.io/coredns/coredns:v1.12.1", dns).with_file("coredns", fetched("tools/bin/coredns")),
        running(PAUSE, pause),
    ]
}
