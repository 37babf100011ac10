//! The root dir's disk fails, and containerd has another.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;
use serde_json::json;

use super::wait_for_log;
use crate::harness::*;

fn cause_of(fault: DiskFault) -> &'static str {
    match fault {
        DiskFault::Full | DiskFault::OutOfInodes => "No space left",
        DiskFault::ReadOnly => "Read-only",
        DiskFault::Frozen => "hangs",
    }
}

/// With everything that a restart makes or looks at in the root dir.
fn demanding() -> Manifest {
    let app = workload("app")
        .mounting(&["settings"])
        .mount("settings", "/mode", json!({"subPath": "mode"}))
        .mount("scratch", "/part", json!({"subPath": "part"}))
        .mounting(&["data"]);
    manifest("crashing")
        .volume("settings", json!({"configMap": {"name": "settings"}}))
        .volume("scratch", json!({"emptyDir": {}}))
        .volume("data", json!({"persistentVolumeClaim": {"claimName": "data"}}))
        .with(json!({"securityContext": {"fsGroup": 2000}}))
        .app(app)
}

fn pods_restart_and_stop(fault: DiskFault, is_agent_new: bool) {
    on_node(|node| {
        let disk = LoopDisk::mount(paths::ROOT_DIR);
        let mut agent = node.agent_with_short_back_off();
        agent.put("data", &[config_map("settings", json!({"mode": "old"})), claim("data")]);
        let crashing = agent.start(demanding());
        let app = workload("app").lingers(0.5).pre_stop(exec_hook("down"));
        let leaving = agent.start(manifest("leaving").grace(300).sidecar(workload("proxy")).app(app));
        if is_agent_new {
            agent.kill();
            // As if it had died in the middle of a write.
            fs::write(format!("{}/sources/draft.tmp", paths::ROOT_DIR), "").unwrap();
        }

        let failing = disk.suffer(fault);
        if is_agent_new {
            agent.restart();
        }
        agent.put("data", &[config_map("settings", json!({"mode": "new".repeat(9000)})), claim("data")]);
        crashing.exit("app", 1);
        crashing.wait_for_restart("app", 1);
        crashing.wait_for_nth(2, "app start");
        assert_eq!(crashing.inside("app", "grep -c crashing /etc/hosts; cat /mode"), "1\nold");
        if fault != DiskFault::Full {
            crashing.inside("app", "printf 'last words' > /dev/termination-log");
            crashing.exit("app", 2);
            let status = crashing.wait_for_restart("app", 2);
            assert_contains(&status.0["status"]["containerStatuses"][0]["lastState"], &["last words"]);
        }
        leaving.delete();
        leaving.wait_for("proxy exit");
        leaving.assert_order(&["app hook-done down", "app signal", "app exit", "proxy signal"]);
        wait_for_log(&agent, "record_failed", cause_of(fault));
        assert_contains(node.ask("describe crashing"), &["started (restart 1)"]);
        assert_contains(node.ask("get all"), &["settings"]);
        assert_eq!(node.ask("exec crashing -- echo here"), "here\n");
        let arriving = agent.add(plain_manifest("arriving"));

        drop(failing);
        agent.wait_for_event("record_restored");
        arriving.wait_until_ready();
        leaving.wait_until_gone();
        wait_until("the edit arrives", || crashing.inside("app", "head -c3 /settings/mode") == "new");
        wait_until("the socket", || UnixStream::connect(format!("{}/podward.sock", paths::ROOT_DIR)).is_ok());
        assert_eq!(node.ask("events crashing").matches("started (restart 1)").count(), 1);
        agent.restart();
        assert_eq!(node.ask("events crashing").matches("started (restart 1)").count(), 1, "it is stored by now");
        [crashing, arriving].iter().for_each(|pod| _ = pod.delete_and_wait());
        node.assert_nothing_left_but(&[DISK_MOUNT]);
    });
}

macro_rules! faults {
    ($($name:ident: $fault:ident),+) => {$(
        mod $name {
            #[test]
            fn pods_restart_and_stop_commands_answer_and_all_recovers() {
                super::pods_restart_and_stop(super::DiskFault::$fault, false);
            }

            #[test]
            fn the_same_with_an_agent_that_starts_on_that_disk() {
                super::pods_restart_and_stop(super::DiskFault::$fault, true);
            }
        }
    )+};
}

faults!(full: Full, out_of_inodes: OutOfInodes, read_only: ReadOnly, frozen: Frozen);

#[test]
fn a_root_dir_that_is_first_used_while_it_is_read_only_still_knows_its_containerd() {
    on_node(|_| {
        let disk = LoopDisk::mount(paths::ROOT_DIR);
        output_of("chmod", &["700", paths::ROOT_DIR]);
        let failing = disk.suffer(DiskFault::ReadOnly);
        // This view of the node names no endpoint.
        let mut agent = Node::default().agent();
        let pod = agent.add(plain_manifest("web"));
        wait_for_log(&agent, "pod_blocked", "Read-only");
        drop(failing);
        pod.wait_until_ready();
        pod.wait_for("app start");
        agent.restart();
        pod.wait_until_ready();
        pod.assert_count("app start", 1);
    });
}

#[test]
fn a_write_of_the_store_that_hangs_is_reported_and_apply_says_so() {
    on_node(|node| {
        let disk = LoopDisk::mount(paths::ROOT_DIR);
        let agent = node.agent();
        let failing = disk.suffer(DiskFault::Frozen);
        agent.put("map", &[config_map("copied", json!({}))]);
        wait_for_log(&agent, "record_failed", "hangs");
        let file = paths::write("applied.json", config_map("applied", json!({})).to_string());
        assert_contains(node.refused(&format!("apply -f {file}")), &["disk hangs", "once it answers"]);
        drop(failing);
        agent.wait_for_event("record_restored");
        wait_until("it is applied", || node.ask("get all").contains("applied"));
    });
}

fn a_bad_flush_is_reported(injection: &str, cause: &str) {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("web").restart("OnFailure"));
        let trace = Trace::inject(&agent, "fsync", injection);
        // Its end is flushed.
        pod.exit("app", 0);
        wait_for_log(&agent, "record_failed", cause);
        trace.end();
        agent.wait_for_event("record_restored");
    });
}

#[test]
fn a_flush_that_hangs_is_reported() {
    a_bad_flush_is_reported("delay_enter=300s", "hangs");
}

#[test]
fn a_flush_that_fails_is_reported() {
    a_bad_flush_is_reported("error=EIO", "Input/output error");
}

#[test]
fn an_agent_whose_start_waits_for_a_file_says_so_and_can_be_stopped() {
    on_bare_node(|node| {
        let config = format!("{}/never-written.yaml", paths::SCRATCH);
        nix::unistd::mkfifo(&*config, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let mut agent = node.podward(&["agent", "--config", &config]);
        assert_contains(agent.wait_for_event("agent_waiting"), &["configuration"]);
        agent.signal(Signal::SIGTERM);
        agent.finish().assert_code(0);
    });
}

#[test]
fn a_manifest_that_is_open_for_writing_is_never_run_half() {
    on_node(|node| {
        let mut agent = node.agent();
        // The first half of each is a whole manifest.
        let halves = |name: &str| ["a", "b"].map(|half| format!("---\n{}", plain_manifest(&format!("{name}-{half}"))));
        let files = [("direct", paths::MANIFESTS), ("linked", paths::SCRATCH)]
            .map(|(name, folder)| (paths::write(format!("{folder}/{name}.yaml"), halves(name).concat()), halves(name)));
        std::os::unix::fs::symlink(&files[1].0, format!("{}/linked.yaml", paths::MANIFESTS)).unwrap();
        let pods = ["direct-a", "direct-b", "linked-a", "linked-b"].map(Pod::named);
        pods.iter().for_each(|pod| _ = pod.wait_for("app start"));

        let new = (format!("{}/new.yaml", paths::MANIFESTS), halves("new"));
        let copies = files.iter().chain([&new]).map(|(path, [first, second])| {
            let mut file = File::create(path).unwrap();
            file.write_all(first.as_bytes()).map(|()| (file, second)).unwrap()
        });
        let copies: Vec<_> = copies.collect();
        let is_undisturbed =
            |agent: &Agent| agent.pods().len() == 4 && pods.iter().all(|pod| pod.count("app signal") == 0);
        holds_for(4.0, "nothing changes", || is_undisturbed(&agent));
        // The next agent has seen none of the writes.
        agent.restart();
        wait_for_log(&agent, "manifest_refused", "open for writing");
        assert!(is_undisturbed(&agent));

        copies.into_iter().for_each(|(mut file, second)| file.write_all(second.as_bytes()).unwrap());
        ["new-a", "new-b"].map(Pod::named).iter().for_each(|pod| _ = pod.wait_until_ready());
        wait_until("no file is refused", || !node.podward(&["get"]).finish().stderr.contains("open for writing"));
        pods.iter().for_each(|pod| pod.assert_never("app signal"));
    });
}
