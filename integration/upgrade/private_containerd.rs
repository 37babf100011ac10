//! A release's private containerd may keep its shims' files in another place than this podward's would.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::*;

pub fn restart_it_after_the_upgrade(node: &mut Node) {
    let mut agent = node.agent();
    node.ask(&format!("image import {}", paths::write("workload.tar", Image::docker_tar(&[Image::workload()]))));
    let pod = agent.start(plain_manifest("web"));
    agent.kill();
    let containerd = paths::read(format!("{}/containerd/containerd.pid", paths::ROOT_DIR)).parse().unwrap();
    kill(Pid::from_raw(containerd), Signal::SIGKILL).unwrap();

    node.upgrade();
    let agent = node.agent();
    pod.wait_until_ready();
    pod.assert_count("app start", 1);
    pod.exit("app", 1);
    pod.wait_for_restart("app", 1);
    pod.wait_until_ready();
    assert_eq!(shim_of(pod.container("app").id()).1, USUAL_SHIM);
    let later = agent.start(plain_manifest("later"));
    assert_eq!(shim_of(later.container("app").id()).1, expected_shim());
    later.delete_and_wait();
    pod.delete_and_wait();
    pod.assert_count("app signal", 1);
    node.assert_nothing_left();
}
