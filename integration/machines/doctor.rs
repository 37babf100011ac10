//! `doctor` passes only where pods can run, and leaves no trace.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::*;

/// All that a pod would leave on the machine.
fn traces() -> Vec<String> {
    let commands = "ip -brief link; iptables-save | grep -v '^#'; cat /proc/sys/net/ipv4/ip_forward; \
                    find /sys/fs/cgroup /var/lib/cni /var/log -type d; ls -A /run/node/podward; \
                    find /run -name '*doctor*'; ls /run/podward 2>/dev/null; grep -lx containerd /proc/[0-9]*/comm; true";
    output_of("sh", &["-c", commands]).lines().map(String::from).chain(leftovers()).collect()
}

#[track_caller]
fn assert_leaves_no_trace<T>(act: impl FnOnce() -> T) -> T {
    fs::write("/proc/sys/net/ipv4/ip_forward", "0").unwrap();
    let (before, result) = (traces(), act());
    wait_until("no trace is left", || {
        let new: Vec<_> = traces().into_iter().filter(|trace| !before.contains(trace)).collect();
        new.iter().for_each(|trace| println!("still there: {trace}"));
        new.is_empty()
    });
    result
}

#[track_caller]
fn assert_fails(node: &Node, parts: &[&str]) {
    let report = node.podward(&["doctor"]).finish();
    assert_eq!(report.code, Some(1), "{}", report.stdout);
    assert_contains(report.stdout.split_whitespace().collect::<Vec<_>>().join(" "), parts);
}

/// Makes a program fail, on this node only, until the result is dropped.
fn break_program(path: std::path::PathBuf) -> impl Drop {
    struct Broken(std::path::PathBuf);
    impl Drop for Broken {
        fn drop(&mut self) {
            nix::mount::umount2(&self.0, nix::mount::MntFlags::MNT_DETACH).unwrap();
        }
    }
    let script = paths::write("broken", "#!/bin/sh\necho it is broken >&2; exit 1\n");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let path = path.canonicalize().unwrap();
    bind(script, &path);
    Broken(path)
}

#[test]
fn it_starts_a_sandbox_on_the_systems_containerd() {
    on_node(|node| {
        let report = assert_leaves_no_trace(|| node.ask("doctor"));
        assert_contains(report, &["ok    sandbox", "ok    CNI"]);

        let runc = break_program(oci_runtime());
        assert_fails(node, &["FAIL sandbox", "OCI runtime create failed"]);
        drop(runc);
        node.ask("doctor");
        node.assert_nothing_left();

        node.containerd().ctr(&["images", "remove", "podward.test/pause:1"]);
        wait_until("containerd knows", || node.podward(&["doctor"]).finish().code == Some(1));
        assert_fails(node, &["FAIL sandbox", "podward image import"]);
    });
}

#[test]
fn it_runs_the_plugins_of_a_network_that_containerd_calls_ready() {
    on_node(|node| {
        let bridge = |subnet| json!({"type": "bridge", "ipam": {"type": "host-local", "subnet": subnet}});
        let cases =
            [(json!({"type": "absent"}), "the CNI plugin absent is not in"), (bridge("10.1.2.0/32"), "too small")];
        for (plugin, cause) in cases {
            let list = json!({"cniVersion": "0.4.0", "name": "test", "plugins": [plugin]});
            paths::write("containerd/cni/10-test.conflist", list.to_string());
            node.containerd().restart();
            assert_leaves_no_trace(|| assert_fails(node, &["FAIL CNI", cause]));
        }
    });
}

#[test]
fn it_starts_a_private_containerd_and_removes_it() {
    on_bare_node(|node| {
        assert_contains(assert_leaves_no_trace(|| node.ask("doctor")), &["ok    sandbox", "ok    CNI"]);
        let iptables = break_program(paths::program("iptables"));
        assert_fails(node, &["FAIL CNI", "iptables"]);
        drop(iptables);

        paths::write(format!("{}/containerd/cni/10-podward.conflist", paths::ROOT_DIR), "{");
        assert_fails(node, &["10-podward.conflist", "delete it"]);
    });
}

#[test]
fn it_names_a_folder_that_takes_no_file() {
    on_node(|node| {
        let disk = SmallDisk::mount();
        disk.fill();
        assert_fails(node, &["FAIL folders", "No space left", "--root-dir"]);
        disk.repair();
        output_of("mount", &["-o", "remount,ro", "/var/log"]);
        assert_fails(node, &["FAIL folders", "Read-only", "podLogsDir"]);
    });
}
