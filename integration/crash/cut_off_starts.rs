//! A daemon dies at the worst instant of a start. A script in runc's place holds the start there.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::sys::signal::Signal;

use crate::harness::*;

const HELD: &str = "/run/node/held";

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    BeforeRunc,
    AfterRunc,
}

/// Returns once the start of the pod's container is held. The first `runc start` is the sandbox's.
fn start_held(agent: &Agent, hold: Hold, policy: &str) -> Pod {
    let runc = oci_runtime();
    // A copy no longer finds the libraries that lie beside it.
    let libraries = runc.parent().unwrap().with_file_name("lib");
    fs::copy(&runc, "/run/node/runc").unwrap();
    let [before, after] = if hold == Hold::AfterRunc { ["/run/node/runc \"$@\"", "exit"] } else { [":"; 2] };
    let script = format!(
        r#"#!/bin/sh
export LD_LIBRARY_PATH={libraries:?}
cd /run/node
case " $* " in *" start "*)
  if ! mkdir first 2>/dev/null && mkdir second 2>/dev/null; then
    sleep 1
    {before}
    touch {HELD}
    while [ -e {HELD} ]; do sleep 0.05; done >/dev/null 2>&1
    {after}
  fi
esac
cd - >/dev/null
exec /run/node/runc "$@"
"#
    );
    let script = paths::write("slow-runc", script);
    fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
    bind(script, runc);
    let pod = agent.add(plain_manifest("once").restart(policy));
    wait_until("the start is held", || Path::new(HELD).exists());
    if policy == "Always" {
        pod.wait_for("app start");
    } else {
        holds_for(0.5, "the process waits for containerd", || pod.count("app start") == 0);
    }
    pod
}

fn let_go() {
    fs::remove_file(HELD).unwrap();
}

#[track_caller]
fn assert_runs_once_to_its_end(node: &Node, pod: &Pod) {
    let has_ended = |status: &Status| ["Succeeded", "Failed"].contains(&status.phase());
    pod.wait_until("Ready, or its end", |status| status.is_ready() || has_ended(status));
    pod.exit("app", 0);
    let app = pod.wait_until("its end", has_ended).container("app");
    assert_eq!((app.state().as_str(), app.restarts()), ("terminated Completed 0", 0));
    pod.assert_count("app start", 1);
    node.assert_nothing_left();
    wait_until("the starter and its notes go", || {
        starters().is_empty() && paths::entries("/run/podward-starts").is_empty()
    });
}

fn survives_the_agent(signal: Signal) {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_held(&agent, Hold::AfterRunc, "Never");
        agent.signal(signal);
        agent.finish();
        let_pass(1.0);
        agent.respawn();
        let_pass(1.0);
        let_go();
        assert_runs_once_to_its_end(node, &pod);
    });
}

#[test]
fn a_start_survives_a_kill_of_the_agent() {
    survives_the_agent(Signal::SIGKILL);
}

#[test]
fn a_start_survives_an_upgrade() {
    survives_the_agent(Signal::SIGTERM);
}

#[test]
fn so_does_that_of_a_container_that_always_restarts() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_held(&agent, Hold::AfterRunc, "Always");
        node.suffer(Outage::AgentKilled, &mut agent, || (let_pass(1.0), let_go()));
        pod.wait_for_restart("app", 0);
        wait_until("the idle starter exits", || starters().is_empty());
        pod.assert_count("app start", 1);
    });
}

#[test]
fn a_containerd_that_is_stopped_rolls_back_nothing_that_has_run() {
    on_node(|node| {
        let pod = start_held(&node.agent(), Hold::AfterRunc, "Never");
        node.containerd().signal(Signal::SIGTERM);
        let_go();
        node.containerd().finish();
        node.containerd().restart();
        assert_runs_once_to_its_end(node, &pod);
    });
}

#[test]
fn a_start_that_only_the_shim_saw_end_goes_on_when_containerd_is_back() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_held(&agent, Hold::AfterRunc, "Never");
        node.containerd().freeze();
        let_go();
        let_pass(1.0);
        node.suffer(Outage::ContainerdKilled, &mut agent, || {
            holds_for(1.0, "it waits", || pod.count("app start") == 0)
        });
        assert_runs_once_to_its_end(node, &pod);
    });
}

#[test]
fn a_run_that_containerd_kills_as_it_boots_is_counted() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_held(&agent, Hold::AfterRunc, "Always");
        node.suffer(Outage::ContainerdKilled, &mut agent, || let_pass(3.0));
        pod.wait_for_nth(2, "app start");
        pod.wait_for_restart("app", 1);
    });
}

#[test]
fn a_start_that_runc_did_not_finish_is_made_anew() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_held(&agent, Hold::AfterRunc, "Never");
        node.suffer(Outage::ContainerdKilled, &mut agent, || let_pass(3.0));
        assert_runs_once_to_its_end(node, &pod);
    });
}

#[test]
fn so_is_one_that_a_rollback_left_frozen() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_held(&agent, Hold::AfterRunc, "Never");
        let (held, _) = processes().into_iter().find(|(_, line)| line.contains("workload")).expect("it is held");
        let (cgroups, freeze) =
            (paths::read(format!("/proc/{held}/cgroup")), |file, word| fs::write(file, word).unwrap());
        match cgroups.lines().find_map(|line| line.split_once(":freezer:")) {
            Some((_, cgroup)) => freeze(format!("/sys/fs/cgroup/freezer{cgroup}/freezer.state"), "FROZEN"),
            None => freeze(format!("/sys/fs/cgroup{}/cgroup.freeze", cgroups.trim().trim_start_matches("0::")), "1"),
        }
        node.containerd().freeze();
        let_go();
        let_pass(1.0);
        node.suffer(Outage::ContainerdKilled, &mut agent, || {
            // The rollback had removed its pipes, so containerd cannot take the task over.
            fs::remove_dir_all("/run/containerd/io.containerd.grpc.v1.cri/containers").unwrap();
        });
        assert_runs_once_to_its_end(node, &pod);
    });
}

#[test]
fn the_starter_keeps_a_code_that_neither_daemon_was_there_for() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.start(plain_manifest("once").restart("Never"));
        agent.kill();
        node.containerd().kill();
        pod.exit("app", 3);
        pod.wait_for("app exit");
        // Past the shim's last try to send its event.
        let_pass(20.0);
        node.containerd().restart();
        agent.restart();
        assert_eq!(pod.wait_for_phase("Failed").container("app").state(), "terminated Error 3");
        pod.assert_count("app start", 1);
    });
}

#[test]
fn so_is_one_that_it_had_not_begun() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_held(&agent, Hold::BeforeRunc, "Never");
        node.suffer(Outage::ContainerdKilled, &mut agent, || let_pass(0.1));
        assert_runs_once_to_its_end(node, &pod);
    });
}

/// Nearly always it finds the FIFO closed again, and exits with 1 in runc's code.
#[test]
fn so_is_one_that_it_let_go_as_it_was_killed() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_held(&agent, Hold::BeforeRunc, "Never");
        node.containerd().freeze();
        let mut files =
            paths::descendants(Path::new("/run/containerd").join(paths::file_name(&oci_runtime()))).into_iter();
        let fifo = files.find(|file| file.ends_with("exec.fifo")).expect("the process waits there");
        drop(File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(fifo).unwrap());
        node.suffer(Outage::ContainerdKilled, &mut agent, || let_pass(3.0));
        assert_runs_once_to_its_end(node, &pod);
    });
}

#[test]
fn a_start_whose_fate_nobody_saw_counts_as_a_run_and_says_so() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_held(&agent, Hold::AfterRunc, "Never");
        node.suffer(Outage::AgentKilled, &mut agent, || (kill_starters(), pod.wait_for("app start"), let_pass(3.0)));
        let app = pod.wait_for_phase("Failed").container("app");
        assert_eq!(app.state(), "terminated Unknown 255");
        assert_contains(&app.0["state"]["terminated"]["message"], &["not known whether its process ran"]);
        pod.assert_count("app start", 1);
    });
}
