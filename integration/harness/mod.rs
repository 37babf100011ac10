//! Gives each test a machine of its own: fresh namespaces with a throw-away containerd in them.
//!
//! Nothing here refers to the tests, so a benchmark or soak program can include this folder with `#[path]` and enter
//! through [`isolate`].

mod agent;
mod cgroups;
mod containerd;
mod control_plane;
mod cri;
mod device_plugin;
mod faults;
mod http;
mod image;
mod inside;
mod isolation;
mod journal;
mod kube;
mod kubelet;
mod leftovers;
mod logind;
mod loop_disk;
mod machine;
mod manifest;
mod memory;
mod neighbour;
mod node;
mod objects;
mod parts;
pub mod paths;
mod pki;
mod pod;
mod process;
mod prometheus;
mod registry;
mod report;
mod residue;
mod secrecy;
mod sizes;
mod status;
mod strace;
mod user_namespaces;
mod variables;
mod vm;
mod wait;

use std::time::Duration;

pub use agent::{API_PORT, Agent};
pub use cgroups::{MemoryCap, remove_pod_cgroups};
pub use containerd::{Containerd, PAUSE_IMAGE, PodNetwork};
pub use control_plane::{API_SERVER, CLUSTER_DNS, ControlPlane, NODE_NAME, on_cluster};
pub use device_plugin::{DevicePlugin, devices_seen, pod_resources, with_gpus};
pub use faults::{Outage, SmallDisk, bind};
pub use http::{front_page, http_get, request as http_request};
pub use image::{Image, WORKLOAD_IMAGE};
pub use inside::checking;
pub use isolation::isolate;
pub use journal::{assert_between, now};
pub use kube::{Background, Kube, on_any_cluster};
pub use kubelet::spawn_kubelet;
pub use leftovers::leftovers;
pub use logind::Logind;
pub use loop_disk::{DISK_MOUNT, DiskFault, LoopDisk};
pub use machine::{NEIGHBOUR_ADDRESS, NODE_ADDRESS, mount};
pub use manifest::*;
pub use memory::{all_memory_but, available_memory, limit_of_all_pods};
pub use neighbour::{NEIGHBOUR_URL, start_neighbour};
pub use node::Node;
pub use objects::*;
pub use parts::{LIGHT_SHIM, USUAL_SHIM, expected_shim, oci_runtime, shim_of};
pub use pki::{Authority, KeyFiles};
pub use pod::{Pod, list as listed_pods};
pub use process::{Output, Process, allow_many_descriptors, assert_contains, output_of};
pub use prometheus::Prometheus;
pub use registry::{HangingRegistry, Registry};
pub use residue::{kill_starters, live_workloads, network_helpers, pod_files, processes, starters};
pub use secrecy::assert_nowhere;
pub use sizes::{limits_script, size};
pub use status::{ContainerStatus, Status};
pub use strace::Trace;
pub use user_namespaces::{install_user_namespace_runtime, user_namespace_programs};
pub use variables::{is_kubelet, setting};
pub use vm::{Vm, VmClock};
pub use wait::{holds_for, let_pass, wait_for, wait_until};

const TEST_TIMEOUT: Duration = Duration::from_secs(240);

/// Runs the calling test on a node whose containerd is up and holds the workload's image.
pub fn on_node(test: impl FnOnce(&mut Node)) {
    on_bare_node(|node| {
        node.start_containerd(PodNetwork::Ipv4);
        test(node);
    });
}

/// Runs the calling test on a node where no containerd runs.
pub fn on_bare_node(test: impl FnOnce(&mut Node)) {
    on_bare_node_for(TEST_TIMEOUT, test);
}

/// For a test that can be told to run for long.
pub fn on_bare_node_for(time_limit: Duration, test: impl FnOnce(&mut Node)) {
    let thread = std::thread::current();
    let name = thread.name().expect("a test's thread is named after the test");
    isolate(&[name, "--exact", "--include-ignored", "--nocapture"], time_limit, test);
}
