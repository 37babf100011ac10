//! The light shim and crun: which pods get them, and that no guarantee is weaker on them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::harness::*;

fn on_private_containerd(node: &Node, settings: Value) -> Agent {
    let agent = node.agent_with(settings);
    node.ask(&format!("image import {}", paths::write("workload.tar", Image::docker_tar(&[Image::workload()]))));
    agent
}

fn doctor(node: &Node, args: &[&str]) -> String {
    let report = node.podward(&[&["doctor"], args].concat()).finish().assert_code(0).stdout;
    report.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn assert_runs_on(pod: &Pod, shim: &str, runtime: &str) {
    let id = pod.container("app").id().to_owned();
    assert_eq!(shim_of(&id).1, shim);
    let has_state =
        |path: &std::path::PathBuf| path.ends_with(&id) && path.components().any(|part| part.as_os_str() == runtime);
    assert!(paths::descendants("/run/podward").iter().any(has_state), "{runtime} does not know {id}");
}

#[test]
fn new_pods_get_what_the_config_chooses_and_others_keep_what_they_have() {
    on_bare_node(|node| {
        let mut agent = on_private_containerd(node, json!({}));
        let light = agent.start(plain_manifest("light"));
        assert_runs_on(&light, LIGHT_SHIM, "crun");
        let [shim, crun] = [LIGHT_SHIM, "crun"].map(|name| paths::program(name).display().to_string());
        assert_contains(doctor(node, &[]), &[&format!("ok shim {shim}"), &format!("ok OCI runtime {crun}")]);

        agent.kill();
        let agent = node.agent_with(json!({"runtimeParts": "usual"}));
        assert_runs_on(&agent.start(plain_manifest("usual")), USUAL_SHIM, "runc");
        light.exit("app", 1);
        light.wait_for_restart("app", 1);
        light.wait_until_ready();
        assert_runs_on(&light, LIGHT_SHIM, "crun");
        let config = paths::write("usual.yaml", "runtimeParts: usual");
        assert_contains(doctor(node, &["--config", &config]), &["runc, as runtimeParts says", "would save"]);
    });
}

#[test]
fn a_part_that_is_unfit_is_passed_over_with_the_cause() {
    on_bare_node(|node| {
        for (name, script) in [("crun", "echo crun version 1.8.1"), (LIGHT_SHIM, "echo Version: 0.2.0")] {
            let fake = paths::write(format!("fake-{name}"), format!("#!/bin/sh\n{script}\n"));
            fs::set_permissions(&fake, PermissionsExt::from_mode(0o755)).unwrap();
            bind(fake, paths::program(name));
        }
        let warnings =
            ["warn shim containerd's own", "lacks podward's patch", "warn OCI runtime runc", "crun is too old"];
        assert_contains(doctor(node, &[]), &warnings);
        let agent = on_private_containerd(node, json!({}));
        assert_runs_on(&agent.start(plain_manifest("plain")), USUAL_SHIM, "runc");
    });
}

#[test]
fn a_part_that_is_removed_under_a_running_containerd_is_no_longer_chosen() {
    on_bare_node(|node| {
        let agent = on_private_containerd(node, json!({}));
        let without_crun = paths::write("folder/other", "");
        bind(Path::new(&without_crun).parent().unwrap(), paths::program("crun").parent().unwrap());
        assert_runs_on(&agent.start(plain_manifest("plain")), USUAL_SHIM, "runc");
        assert_contains(doctor(node, &[]), &["warn OCI runtime runc", "install crun"]);
    });
}

#[test]
fn an_exec_leaves_nothing_in_containerds_log() {
    on_bare_node(|node| {
        let agent = on_private_containerd(node, json!({}));
        agent.start(plain_manifest("web"));
        let log = || paths::read(format!("{}/containerd/containerd.log", paths::ROOT_DIR));
        let before = log();
        assert_eq!(node.ask("exec web -- echo hello"), "hello\n");
        holds_for(0.5, "the log stays as it is", || log() == before);
    });
}

#[test]
fn a_frozen_shim_holds_up_no_other_pod() {
    on_node(|node| {
        let agent = node.agent();
        let [stuck, other] = ["stuck", "other"].map(|name| agent.start(plain_manifest(name)));
        let (shim, name) = shim_of(stuck.container("app").id());
        assert_eq!(name, LIGHT_SHIM);
        kill(Pid::from_raw(shim), Signal::SIGSTOP).unwrap();
        other.exit("app", 1);
        other.wait_for_restart("app", 1);
        agent.start(plain_manifest("new"));
        other.delete_and_wait();
        kill(Pid::from_raw(shim), Signal::SIGCONT).unwrap();
        stuck.assert_count("app start", 1);
    });
}

#[test]
fn a_death_by_a_real_time_signal_is_seen() {
    on_node(|node| {
        let agent = node.agent();
        for (name, field) in [("shared", "shareProcessNamespace"), ("host", "hostPID")] {
            let pod = agent
                .add(manifest(name).restart("Never").with(json!({field: true})).app(shell("app", "kill -40 $$$$")));
            assert_eq!(pod.wait_for_phase("Failed").container("app").state(), "terminated Error 168");
        }
        agent.start(plain_manifest("web"));
        node.podward(&["exec", "web", "--", "sh", "-c", "kill -40 $$"]).finish().assert_code(168);
    });
}

#[test]
fn a_shim_tells_of_exits_again_after_containerds_restart() {
    on_node(|node| {
        let agent = node.agent_with_short_back_off();
        let pod = agent.start(plain_manifest("web"));
        node.containerd().restart();
        let mut listener = std::process::Command::new(paths::program("ctr"));
        listener.args(["--address", paths::CONTAINERD_SOCKET, "events"]);
        let events = Process::spawn("ctr", listener);
        wait_until("an event of an exec's end", || {
            node.podward(&["exec", "web", "--", "true"]).finish();
            events.output().stdout.contains("/tasks/exit")
        });
        pod.exit("app", 7);
        events.wait_for_stdout(r#""exit_status":7"#);
    });
}
