//! The private containerd shares the root dir's disk.

use std::fs;
use std::os::unix::fs::FileExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{import, private, wait_for_log};
use crate::harness::*;

const META: &str = "root/io.containerd.metadata.v1.bolt/meta.db";

fn start(node: &Node) -> (LoopDisk, Agent, Pod) {
    let disk = LoopDisk::mount(paths::ROOT_DIR);
    let agent = node.agent_with_short_back_off();
    import(node, &Image::workload());
    let pod = agent.start(plain_manifest("web"));
    (disk, agent, pod)
}

fn kill_containerd() {
    let pid = paths::read(private("containerd.pid")).parse().unwrap();
    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
    wait_until("containerd is gone", || processes().iter().all(|(other, _)| *other != pid));
}

/// Leaves the disk as a clean shutdown would.
fn reboot(disk: &LoopDisk, agent: &mut Agent) {
    agent.kill();
    output_of("sync", &["--file-system", paths::ROOT_DIR]);
    disk.cut_power();
}

fn zero_all_but_two_pages(database: &str) {
    let file = fs::File::options().write(true).open(private(database)).unwrap();
    file.write_all_at(&vec![0; file.metadata().unwrap().len() as usize - 8192], 8192).unwrap();
}

fn restarts_on_its_reserve(fault: DiskFault) {
    on_bare_node(|node| {
        let (disk, agent, pod) = start(node);
        wait_until("the reserve", || private("reserve/space").metadata().is_ok_and(|found| found.len() > 0));
        let failing = disk.suffer(fault);
        pod.exit("app", 1);
        pod.wait_for_nth(2, "app start");
        assert_contains(agent.wait_for_event("disk_full"), &["reserve", "free other space"]);
        pod.delete_and_wait();
        drop(failing);
        node.assert_nothing_left_but(&[DISK_MOUNT]);
    });
}

#[test]
fn on_a_full_disk_a_container_restarts_and_its_pod_can_be_removed() {
    restarts_on_its_reserve(DiskFault::Full);
}

#[test]
fn without_inodes_a_container_restarts_and_its_pod_can_be_removed() {
    restarts_on_its_reserve(DiskFault::OutOfInodes);
}

#[test]
fn on_a_frozen_disk_pods_stop_in_order_and_a_restart_follows_the_thaw() {
    on_bare_node(|node| {
        let (disk, agent, crashing) = start(node);
        let app = workload("app").ignores_signals().pre_stop(exec_hook("down"));
        let leaving = agent.start(manifest("leaving").grace(300).sidecar(workload("proxy")).app(app));
        let stubborn = agent.start(manifest("stubborn").grace(1).app(workload("app").ignores_signals()));

        let failing = disk.suffer(DiskFault::Frozen);
        crashing.exit("app", 1);
        crashing.wait_for("app exit");
        leaving.delete();
        leaving.wait_for("app signal");
        leaving.exit("app", 0);
        leaving.wait_for("proxy exit");
        leaving.assert_order(&["app hook-done down", "app signal", "app exit", "proxy signal"]);
        stubborn.delete();
        wait_until("the last is killed", || live_workloads() == 0);
        wait_for_log(&agent, "record_failed", "hangs");
        assert_contains(node.ask("describe web"), &["exited"]);

        drop(failing);
        crashing.wait_for_restart("app", 1);
        [leaving, stubborn].iter().for_each(Pod::wait_until_gone);
        crashing.delete_and_wait();
        node.assert_nothing_left_but(&[DISK_MOUNT]);
    });
}

#[test]
fn an_agent_that_boots_on_a_read_only_disk_answers_and_starts_the_pods_after_the_repair() {
    on_bare_node(|node| {
        let (disk, mut agent, pod) = start(node);
        reboot(&disk, &mut agent);
        let failing = disk.suffer(DiskFault::ReadOnly);
        agent.restart();
        wait_for_log(&agent, "runtime_unavailable", "Read-only");
        assert_contains(node.ask("get"), &["web"]);
        drop(failing);
        pod.wait_for_restart("app", 1);
    });
}

fn pods_come_back_after(damage: fn()) {
    on_bare_node(|node| {
        let (disk, mut agent, pod) = start(node);
        let job = agent.add(manifest("job").restart("OnFailure").app(workload("app").exits(0)));
        job.wait_for_phase("Succeeded");
        reboot(&disk, &mut agent);
        damage();
        assert_contains(node.podward(&["doctor"]).finish().assert_code(1).stdout, &[".db", "damaged"]);
        agent.restart();
        assert_contains(agent.wait_for_event("runtime_rebuilt"), &[".db is damaged"]);
        pod.wait_for_restart("app", 1);
        assert!(!private("root.damaged").exists());
        job.assert_count("app start", 1);
        [pod, job].iter().for_each(|pod| _ = pod.delete_and_wait());
        node.assert_nothing_left_but(&[DISK_MOUNT]);
    });
}

#[test]
fn a_zeroed_database_is_made_anew_with_its_images() {
    pods_come_back_after(|| zero_all_but_two_pages(META));
}

#[test]
fn so_is_an_emptied_one() {
    pods_come_back_after(|| fs::write(private(META), "").unwrap());
}

#[test]
fn so_is_that_of_the_layers() {
    pods_come_back_after(|| zero_all_but_two_pages("root/io.containerd.snapshotter.v1.overlayfs/metadata.db"));
}

#[test]
fn a_database_that_is_damaged_under_running_pods_is_named_with_the_fix_and_they_run_on() {
    on_bare_node(|node| {
        let (disk, mut agent, pod) = start(node);
        agent.kill();
        kill_containerd();
        zero_all_but_two_pages(META);
        agent.restart();
        wait_for_log(&agent, "runtime_unavailable", "meta.db is damaged; its pods still run");
        assert_contains(node.podward(&["doctor"]).finish().assert_code(1).stdout, &["meta.db", "Restart"]);
        assert_eq!(live_workloads(), 1);

        reboot(&disk, &mut agent);
        agent.restart();
        pod.wait_for_restart("app", 1);
    });
}

#[test]
fn its_torn_configuration_and_addresses_are_made_anew() {
    on_bare_node(|node| {
        let (disk, mut agent, pod) = start(node);
        reboot(&disk, &mut agent);
        let files = ["config.toml", "containerd.pid", "images.json", "cni/10-podward.conflist"].map(private);
        let addresses = paths::descendants(private("addresses")).into_iter().filter(|path| path.is_file());
        for file in files.into_iter().chain(addresses) {
            let whole = fs::read(&file).unwrap();
            fs::write(&file, &whole[..whole.len() / 2]).unwrap();
        }
        agent.restart();
        pod.wait_for_restart("app", 1);
        wait_until("the images are noted", || {
            serde_json::from_str(&paths::read(private("images.json")))
                .is_ok_and(|it: serde_json::Value| it != json!([]))
        });
        pod.delete_and_wait();
        node.assert_nothing_left_but(&[DISK_MOUNT]);
    });
}
