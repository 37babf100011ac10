//! What podward's caller has set for itself reaches neither podward's files nor a container.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use super::workload_tar;
use crate::harness::*;

/// Its working directory holds a false `containerd` and is first in `PATH`, where nothing else is.
const ODD_CALLER: &str = r#"
mkdir -p odd; cd odd; printf '#!/bin/sh\nexit 1\n' > containerd; chmod +x containerd
umask 077; ulimit -Sn 200; ulimit -Sf 100; ulimit -Ss 2048; exec 7> callers-lock
exec nice -n 5 env -i --ignore-signal=HUP,INT,QUIT,TERM,CHLD,USR1 --block-signal=TERM,INT,USR2 \
  PATH=".:$CONTAINERD_DIR" TMPDIR=/absent XDG_RUNTIME_DIR=/absent NOTIFY_SOCKET=/absent "$@""#;

fn oddly(node: &Node, args: &[&str]) -> Process {
    let podward = node.podward_command(args);
    let mut command = Command::new("bash");
    command.args(["-c", ODD_CALLER, "bash"]).arg(podward.get_program()).args(podward.get_args());
    // Only a version that is not the machine's own has to be in `PATH`.
    let containerd = paths::program("containerd").with_file_name("");
    command.env("CONTAINERD_DIR", if containerd.starts_with("/usr") { "/nowhere".into() } else { containerd });
    command.args(["--root-dir", paths::ROOT_DIR]).current_dir(paths::SCRATCH);
    Process::spawn("podward", command)
}

/// Returns the `run`, once a container that is not root has passed the checks.
fn run_checks(node: &Node, checks: &[(&str, &str)]) -> Process {
    let files =
        [("stat -c %a /made /file /config/made", "755 644 755"), ("cat /config/a /etc/resolv.conf", "1 search*")];
    let made = |path, kind| json!({"hostPath": {"path": format!("{}/{path}", paths::SCRATCH), "type": kind}});
    let checker = checking("checks", &[checks, &files].concat()).mounting(&["made", "file", "config"]);
    let pod = manifest("odd")
        .restart("Never")
        .with(json!({"securityContext": {"runAsUser": 1000}}))
        .volume("made", made("deep/made", "DirectoryOrCreate"))
        .volume("file", made("file", "FileOrCreate"))
        .volume("config", json!({"configMap": {"name": "config"}}))
        .init(checker.mount("made", "/config/made", json!({})))
        .app(workload("app"));
    let config = paths::write("config.json", config_map("config", json!({"a": "1\n"})).to_string());
    let mut run = oddly(node, &["run", &pod.save(), &config]);
    wait_until("the checks pass", || {
        assert!(run.is_running(), "{}", run.output().stdout);
        run.output().stdout.contains("app] start")
    });
    run
}

fn assert_stops_in_order(mut run: Process) {
    run.signal(Signal::SIGTERM);
    assert_contains(run.finish().stdout, &["app] signal SIGTERM"]);
}

#[test]
fn an_odd_caller_changes_nothing_on_the_systems_containerd() {
    on_node(|node| assert_stops_in_order(run_checks(node, &[])));
}

#[test]
fn an_odd_caller_changes_nothing_on_the_private_containerd() {
    on_bare_node(|node| {
        oddly(node, &["image", "import", &workload_tar()]).finish().assert_code(0);
        let checks = [
            ("umask", "0022"),
            ("grep -E 'Sig(Blk|Ign)' /proc/self/status", "SigBlk: 0000000000000000 SigIgn: 000000000000000[04]"),
            ("ulimit -f; ulimit -s", "unlimited 8192"),
            ("[ $(ulimit -n) = $(ulimit -Hn) ] && echo all", "all"),
            ("cut -d' ' -f19 /proc/self/stat", "0"),
        ];
        let run = run_checks(node, &checks);
        let pid = paths::read(format!("{}/containerd/containerd.pid", paths::ROOT_DIR));
        let open = paths::entries(format!("/proc/{pid}/fd")).into_iter().filter_map(|it| it.read_link().ok());
        let open: Vec<_> = open.collect();
        assert!(!open.is_empty() && !open.iter().any(|file| file.ends_with("callers-lock")), "{open:?}");
        assert!(!paths::read(format!("/proc/{pid}/environ")).contains("=/absent"));
        assert_stops_in_order(run);
        node.assert_nothing_left();
    });
}

#[test]
fn the_agent_lets_go_of_its_working_directory() {
    on_node(|node| {
        let folder = format!("{}/visited", paths::SCRATCH);
        mount("tmpfs", &folder, "");
        let mut command = node.podward_command(&["agent", "--pod-manifest-path", "manifests"]);
        std::os::unix::fs::symlink(paths::MANIFESTS, format!("{folder}/manifests")).unwrap();
        command.current_dir(&folder);
        let agent = Process::spawn("podward", command);
        paths::write(format!("{}/found.json", paths::MANIFESTS), plain_manifest("found").to_string());
        Pod::named("found").wait_for("app start");
        assert_eq!(std::fs::read_link(format!("/proc/{}/cwd", agent.pid())).unwrap(), std::path::Path::new("/"));
    });
}
