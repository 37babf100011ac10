//! The codes of containers that exit while containerd is away, and whose starter is gone, or never was.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::*;

/// A shim resends an exit 1, 3, 6, 10 and 15 s after it, and then gives up.
const PAST_THE_LAST_RESEND: f64 = 20.0;

/// A pod that ends as Failed. If the code of `good` is lost, that runs again.
fn start_job(agent: &Agent, name: &str) -> Pod {
    let pod =
        agent.start(manifest(name).restart("OnFailure").app(workload("good")).app(workload("bad").restart("Never")));
    kill_starters();
    pod
}

fn end_job(pod: &Pod) {
    pod.exit("good", 0);
    pod.exit("bad", 3);
    pod.wait_for("good exit");
    pod.wait_for("bad exit");
}

#[track_caller]
fn assert_true_codes(pod: &Pod) {
    let status = pod.wait_until("Failed, or a restart", |status| {
        status.phase() == "Failed" || status.container("good").restarts() > 0
    });
    let states = ["good", "bad"].map(|name| status.container(name).state());
    assert_eq!(states, ["terminated Completed 0", "terminated Error 3"], "in {}", pod.name);
    pod.assert_count("good start", 1);
}

/// Each job ends that many seconds before containerd is started or thawed.
fn jobs_keep_their_codes(outage: Outage, leads: &[f64]) {
    on_node(|node| {
        let mut agent = node.agent();
        let pods: Vec<Pod> = (0..leads.len()).map(|number| start_job(&agent, &format!("job-{number}"))).collect();
        node.suffer(outage, &mut agent, || {
            for (number, pod) in pods.iter().enumerate() {
                end_job(pod);
                let_pass(leads[number] - leads.get(number + 1).unwrap_or(&0.0));
            }
        });
        pods.iter().for_each(assert_true_codes);
        for pod in pods {
            pod.delete_and_wait();
        }
        node.assert_nothing_left();
    });
}

#[test]
fn they_outlast_a_dead_containerd_whenever_it_returns() {
    jobs_keep_their_codes(Outage::ContainerdKilled, &[PAST_THE_LAST_RESEND, 14.8, 5.8, 2.8, 0.8, 0.0]);
}

#[test]
fn they_outlast_a_freeze() {
    jobs_keep_their_codes(Outage::ContainerdFrozen, &[PAST_THE_LAST_RESEND, 3.0, 0.0]);
}

#[test]
fn they_outlast_a_restart_that_is_under_way() {
    on_node(|node| {
        let agent = node.agent();
        let pods: Vec<Pod> = (0..6).map(|number| start_job(&agent, &format!("job-{number}"))).collect();
        std::thread::scope(|scope| {
            scope.spawn(|| pods.iter().for_each(end_job));
            node.containerd().signal(Signal::SIGTERM);
            node.containerd().finish();
            node.containerd().restart();
        });
        pods.iter().for_each(assert_true_codes);
    });
}

#[test]
fn they_outlast_a_frozen_containerd_that_is_replaced() {
    on_node(|node| {
        let pod = start_job(&node.agent(), "job");
        node.containerd().freeze();
        end_job(&pod);
        let_pass(PAST_THE_LAST_RESEND);
        node.containerd().restart();
        assert_true_codes(&pod);
    });
}

#[test]
fn an_agent_that_starts_during_the_outage_finds_them() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_job(&agent, "job");
        agent.kill();
        node.containerd().kill();
        end_job(&pod);
        let_pass(PAST_THE_LAST_RESEND);
        agent.respawn();
        wait_until("both exits in the log", || agent.events("container_exited").len() == 2);
        node.containerd().restart();
        assert_true_codes(&pod);
    });
}

#[test]
fn an_agent_that_is_killed_later_in_the_outage_has_kept_them() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = start_job(&agent, "job");
        node.containerd().kill();
        end_job(&pod);
        let_pass(PAST_THE_LAST_RESEND);
        agent.kill();
        node.containerd().restart();
        agent.restart();
        assert_true_codes(&pod);
    });
}

fn import_workload(node: &Node) {
    node.ask(&format!("image import {}", paths::write("workload.tar", Image::docker_tar(&[Image::workload()]))));
}

fn signal_private_containerd(signal: Signal) {
    let pid = paths::read(format!("{}/containerd/containerd.pid", paths::ROOT_DIR));
    kill(Pid::from_raw(pid.parse().unwrap()), signal).unwrap();
}

#[test]
fn they_outlast_the_private_containerd() {
    on_bare_node(|node| {
        let agent = node.agent();
        import_workload(node);
        let [early, late] = ["early", "late"].map(|name| start_job(&agent, name));
        // The agent would start it again at once.
        signal_private_containerd(Signal::SIGSTOP);
        end_job(&early);
        let_pass(PAST_THE_LAST_RESEND);
        signal_private_containerd(Signal::SIGKILL);
        end_job(&late);
        assert_true_codes(&early);
        assert_true_codes(&late);
    });
}

#[test]
fn the_private_containerd_loses_none_while_the_agent_is_down_too() {
    on_bare_node(|node| {
        let mut agent = node.agent();
        import_workload(node);
        let pod = start_job(&agent, "job");
        agent.kill();
        signal_private_containerd(Signal::SIGKILL);
        end_job(&pod);
        let_pass(PAST_THE_LAST_RESEND);
        // Not the agent, but this starts containerd again.
        import_workload(node);
        agent.restart();
        assert_true_codes(&pod);
    });
}

#[test]
fn one_that_nobody_was_there_to_ask_for_is_not_made_up() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.start(manifest("unheard").restart("Never").app(workload("app")));
        kill_starters();
        agent.kill();
        node.containerd().kill();
        pod.exit("app", 3);
        pod.wait_for("app exit");
        let_pass(PAST_THE_LAST_RESEND);
        node.containerd().restart();
        agent.restart();

        let app = pod.wait_for_phase("Failed").container("app");
        // Only 1.6 reads the code from the shim as it boots.
        if output_of("containerd", &["--version"]).replace(" v", " ").contains(" 1.6.") {
            assert_eq!(app.state(), "terminated Error 3");
        } else {
            assert_eq!(app.state(), "terminated Unknown 255");
            assert_contains(&app.0["state"]["terminated"]["message"], &["exit code was lost"]);
        }
        pod.assert_count("app start", 1);
        node.assert_nothing_left();
    });
}

#[test]
fn a_termination_message_outlasts_the_outage_too() {
    on_node(|node| {
        let mut agent = node.agent();
        let script = "until [ -e /shared/go ]; do sleep 0.1; done; printf why >/dev/termination-log; exit 3";
        let pod = agent.start(manifest("last-words").restart("Never").app(shell("app", script)));
        node.suffer(Outage::ContainerdKilled, &mut agent, || {
            paths::write("shared/go", "");
            let_pass(5.0);
        });
        let app = pod.wait_for_phase("Failed").container("app");
        assert_eq!(app.state(), "terminated Error 3");
        assert_eq!(app.0["state"]["terminated"]["message"], "why");
    });
}
