//! Finds what pods have left on the node, without asking podward.

use std::net::IpAddr;
use std::os::unix::net::UnixStream;

use super::cgroups;
use super::containerd::ctr;
use super::paths::{self, CONTAINERD_SOCKET, ROOT_DIR, file_name};
use super::process::output_of;

/// One line for each thing found, beginning with its kind.
pub fn leftovers() -> Vec<String> {
    let kinds = [
        ("container", listed_by_containerd("containers")),
        ("task", listed_by_containerd("tasks")),
        ("shim", shims()),
        ("mount", mounts()),
        ("cgroup", pod_cgroups()),
        ("veth", pod_interfaces()),
        ("address", leased_addresses()),
    ];
    kinds.iter().flat_map(|(kind, found)| found.iter().map(move |name| format!("{kind} {name}"))).collect()
}

/// A sandbox is a container to containerd.
fn listed_by_containerd(kind: &str) -> Vec<String> {
    let sockets = [CONTAINERD_SOCKET.into(), format!("{ROOT_DIR}/containerd/containerd.sock")];
    let answering = sockets.iter().filter(|socket| UnixStream::connect(socket).is_ok());
    let listing: String = answering.map(|socket| ctr(socket, &[kind, "list", "--quiet"])).collect();
    listing.lines().map(String::from).collect()
}

fn shims() -> Vec<String> {
    let command_lines = paths::entries("/proc").into_iter().map(|process| paths::read(process.join("cmdline")));
    command_lines.filter(|line| line.contains("containerd-shim")).map(|line| line.replace('\0', " ")).collect()
}

fn mounts() -> Vec<String> {
    let belongs_to_pod =
        |point: &&str| point.starts_with("/run/") && !["/run/netns", "/run/netns/neighbour"].contains(point);
    let table = paths::read("/proc/self/mountinfo");
    let mounts: Vec<Vec<&str>> = table.lines().map(|line| line.split(' ').collect()).collect();
    // The table also lists the real machine's mounts, which lie hidden under the node's /run.
    let own_run = mounts.iter().rfind(|fields| fields[4] == "/run").expect("the node has a /run")[0];
    let mut own = vec![own_run];
    let mut points = Vec::new();
    for fields in &mounts {
        if own.contains(&fields[1]) {
            own.push(fields[0]);
            points.push(fields[4]);
        }
    }
    points.into_iter().filter(belongs_to_pod).map(String::from).collect()
}

fn pod_cgroups() -> Vec<String> {
    let hierarchies = paths::entries(cgroups::ROOT).into_iter().chain([cgroups::ROOT.into()]);
    let below_kubepods = hierarchies.flat_map(|hierarchy| paths::descendants(hierarchy.join("kubepods")));
    below_kubepods.filter(|path| file_name(path).starts_with("pod")).map(|path| path.display().to_string()).collect()
}

fn pod_interfaces() -> Vec<String> {
    let links = output_of("ip", &["-brief", "link", "show", "type", "veth"]);
    links.lines().filter(|line| line.starts_with("veth")).map(String::from).collect()
}

/// host-local keeps a file named after each address in use.
fn leased_addresses() -> Vec<String> {
    let files = ["/var/lib/cni", ROOT_DIR].into_iter().flat_map(paths::descendants);
    files.filter(|path| file_name(path).parse::<IpAddr>().is_ok()).map(|path| path.display().to_string()).collect()
}
