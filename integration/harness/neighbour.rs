//! Another machine on the node's link. It has no route to any pod, so only masqueraded traffic gets an answer.

use super::machine::{NEIGHBOUR_ADDRESS, UPLINK, ip};
use super::paths;
use super::pod::Pod;
use super::process::{Process, command};

pub const NEIGHBOUR_URL: &str = "http://192.0.2.2:8080";

/// Starts a workload there, which writes to the journal as the container `server` of the returned pod.
pub fn start_neighbour() -> Pod {
    ip(&[], &format!("netns add neighbour\nlink set {UPLINK} netns neighbour"));
    ip(&["-netns", "neighbour"], &format!("address add {NEIGHBOUR_ADDRESS}/24 dev {UPLINK}\nlink set {UPLINK} up"));
    let mut server = command("nsenter", &["--net=/run/netns/neighbour"]);
    server.arg(paths::workload_program("workload")).args(["run", "--listen", "8080"]);
    server.env("WORKLOAD_DIR", paths::SHARED).env("WORKLOAD_NAME", "neighbour server");
    Process::spawn("neighbour", server);
    let neighbour = Pod::named("neighbour");
    neighbour.wait_for("server listen");
    neighbour
}
