//! Another machine on the node's link. It has no route to any pod, so only masqueraded traffic gets an answer.

use super::containerd::{Containerd, PodNetwork, Site};
use super::machine::{NEIGHBOUR_ADDRESS, NODE_ADDRESS, UPLINK, ip};
use super::paths;
use super::pod::Pod;
use super::process::{Process, command};

pub const NEIGHBOUR_URL: &str = "http://192.0.2.2:8080";

fn connect() {
    ip(&[], &format!("netns add neighbour\nlink set {UPLINK} netns neighbour"));
    let commands = format!("address add {NEIGHBOUR_ADDRESS}/24 dev {UPLINK}\nlink set {UPLINK} up\nlink set lo up");
    ip(&["-netns", "neighbour"], &commands);
}

pub(super) fn start_second_containerd() -> Site {
    connect();
    ip(&["-netns", "neighbour"], &format!("route add default via {NODE_ADDRESS}"));
    let folder = format!("{}/neighbour", paths::SCRATCH);
    let site = Site { socket: format!("{folder}/state/containerd.sock"), folder, network_namespace: Some("neighbour") };
    Containerd::start(PodNetwork::Ipv4, &site);
    site
}

/// Starts a workload there, which writes to the journal as the container `server` of the returned pod.
pub fn start_neighbour() -> Pod {
    connect();
    let mut server = command("nsenter", &["--net=/run/netns/neighbour"]);
    server.arg(paths::workload_program("workload")).args(["run", "--listen", "8080"]);
    server.env("WORKLOAD_DIR", paths::SHARED).env("WORKLOAD_NAME", "neighbour server");
    Process::spawn("neighbour", server);
    let neighbour = Pod::named("neighbour");
    neighbour.wait_for("server listen");
    neighbour
}
