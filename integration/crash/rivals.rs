//! Others on the same root dir or containerd: a second agent, a kubelet, a killed `run`.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::harness::*;

/// A shell that has a kubelet's name and arguments.
fn fake_kubelet(args: &[&str]) -> Process {
    let program = format!("{}/kubelet", paths::SCRATCH);
    let _ = std::os::unix::fs::symlink(paths::program("sh"), &program);
    let mut command = Command::new(program);
    command.args(["-c", "echo up; sleep 300; exit", "kubelet"]).args(args);
    let kubelet = Process::spawn("kubelet", command);
    kubelet.wait_for_stdout("up");
    kubelet
}

#[test]
fn a_second_agent_on_one_root_dir_is_refused() {
    on_node(|node| {
        let pod = node.agent().start(plain_manifest("held"));
        let refusal = node.podward(&["agent"]).finish().assert_code(1);
        assert_contains(refusal.stderr, &["another agent", paths::ROOT_DIR]);
        pod.exit("app", 1);
        pod.wait_for_restart("app", 1);
        pod.assert_never("app signal");
    });
}

#[test]
fn a_kubelets_pod_is_reported_and_left_alone_even_with_the_name_of_ours() {
    on_node(|node| {
        let sandbox = node.containerd().run_kubelet_sandbox("twin");
        let mut agent = node.agent();
        assert_contains(agent.wait_for_event("kubelet_conflict"), &["default/twin"]);
        let pod = agent.start(plain_manifest("twin"));
        agent.restart();
        pod.delete_and_wait();

        assert_eq!(node.containerd().sandboxes("twin"), [sandbox.as_str()]);
        assert_contains(node.containerd().ctr(&["tasks", "list"]), &[&sandbox, "RUNNING"]);
    });
}

#[test]
fn a_containerd_is_refused_only_while_a_kubelet_uses_it() {
    on_node(|node| {
        let elsewhere = "unix:///run/node/elsewhere.sock";
        let config = |name, endpoint| paths::write(name, json!({"containerRuntimeEndpoint": endpoint}).to_string());
        let (ours, other) = (config("ours.json", paths::CONTAINERD_ENDPOINT), config("other.json", elsewhere));
        let flag = format!("--container-runtime-endpoint={}", paths::CONTAINERD_ENDPOINT);
        for args in [&["--config", &ours][..], &["--config", &other, &flag]] {
            let mut kubelet = fake_kubelet(args);
            let process = format!("a kubelet (process {})", kubelet.pid());
            assert_contains(node.spawn_agent(json!({})).finish().assert_code(1).stderr, &[&process]);
            assert_contains(node.run(plain_manifest("refused")).finish().assert_code(1).stderr, &[&process]);
            kubelet.kill();
        }
        fake_kubelet(&["--config", &other]);
        node.agent().start(plain_manifest("welcome"));
        Pod::named("refused").assert_never("app start");
    });
}

#[test]
fn a_kubelet_that_comes_later_is_reported_though_it_has_no_pods() {
    on_node(|node| {
        let agent = node.agent();
        let kubelet = fake_kubelet(&["--container-runtime-endpoint", paths::CONTAINERD_ENDPOINT]);
        assert_contains(agent.wait_for_event("kubelet_conflict"), &[&format!("process {}", kubelet.pid())]);
    });
}

#[test]
fn a_pod_whose_sandbox_a_later_kubelet_removes_waits_and_says_why() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("web"));
        let mut kubelet = fake_kubelet(&["--container-runtime-endpoint", paths::CONTAINERD_ENDPOINT]);
        let sandbox = node.containerd().sandboxes("web").remove(0);
        node.containerd().kill_task(&sandbox);
        assert_contains(agent.wait_for_event("kubelet_conflict"), &[&format!("process {}", kubelet.pid())]);
        pod.assert_count("app start", 1);
        kubelet.kill();
        pod.wait_for_restart("app", 1);
    });
}

#[test]
fn a_killed_runs_pod_is_stopped_in_order_even_if_its_collector_is_killed_too() {
    on_node(|node| {
        let app = workload("app").ignores_signals().pre_stop(exec_hook("down"));
        let mut run = node.run(manifest("abandoned").grace(300).sidecar(workload("proxy")).app(app));
        run.wait_for_stdout("[app] start");
        run.kill();

        let (mut agent, pod) = (node.agent(), Pod::named("abandoned"));
        agent.wait_for_event("run_collected");
        agent.wait_for_event("signal_sent");
        agent.restart();
        pod.exit("app", 0);
        pod.wait_for("proxy exit");
        pod.assert_order(&["app hook-done down", "app signal", "app exit", "proxy signal"]);
        pod.assert_count("app signal", 1);
        node.assert_nothing_left();
    });
}

#[test]
fn a_killed_runs_files_are_collected_by_an_agent_that_keeps_its_logs_elsewhere() {
    on_node(|node| {
        let mut run = node.run(plain_manifest("abandoned"));
        run.wait_for_stdout("[app] start");
        run.kill();
        node.agent();
        wait_until("the run's folder goes", || paths::entries(format!("{}/runs", paths::ROOT_DIR)).is_empty());
        assert_eq!(pod_files(), [] as [PathBuf; 0]);
    });
}
