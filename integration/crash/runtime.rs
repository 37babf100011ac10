//! What containerd's absence does to containers: full output pipes and dead shims.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::*;

fn chatty_container_survives(outage: Outage, seconds: f64) {
    on_node(|node| {
        let mut agent = node.agent();
        let app = workload("app").listening().option("--chatter", 50).startup(http("startup").failures(300));
        let pod = agent.start(manifest("chatty").app(app.liveness(http("live").timeout(2).failures(1))));
        pod.wait_for("app http live");
        node.suffer(outage, &mut agent, || let_pass(seconds));

        let enough = pod.count("app http live") + 4;
        wait_until("more probes or a signal", || pod.count("app http live") >= enough || pod.count("app signal") > 0);
        pod.assert_never("app signal");
        let longest_silence = pod.times("app http live").windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
        assert_between("the time for which the container was blocked", longest_silence, 2.0..);

        pod.set("app", "live", "fail");
        pod.wait_for("app signal");
    });
}

#[test]
fn a_long_freeze_does_not_fail_the_liveness_of_a_chatty_container() {
    chatty_container_survives(Outage::ContainerdFrozen, 8.0);
}

#[test]
fn a_freeze_too_short_to_show_does_not_fail_its_liveness() {
    chatty_container_survives(Outage::ContainerdFrozen, 3.8);
}

#[test]
fn a_dead_containerd_does_not_fail_its_liveness() {
    chatty_container_survives(Outage::ContainerdKilled, 6.0);
}

/// The pod comes back from its first init, and nothing of its first life stays.
fn pod_is_reborn_after(fault: impl FnOnce(&mut Node, &mut Agent, &str)) {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = manifest("reborn").init(workload("setup").exits(0)).sidecar(workload("proxy"));
        let pod = agent.start(pod.app(workload("app")));
        let sandbox = node.containerd().sandboxes("reborn").remove(0);
        fault(node, &mut agent, &sandbox);

        pod.wait_for_nth(2, "app start");
        assert!(pod.wait_for_nth(2, "setup exit") < pod.wait_for_nth(2, "proxy start"));
        assert_eq!(live_workloads(), 2);
        wait_until("the old sandbox goes", || !node.containerd().sandboxes("reborn").contains(&sandbox));
        pod.delete_and_wait();
        node.assert_nothing_left();
    });
}

fn kill_shim(sandbox: &str) {
    let is_its_shim = |command: &str| command.contains("containerd-shim") && command.contains(sandbox);
    let (pid, _) = processes().into_iter().find(|(_, command)| is_its_shim(command)).expect("the sandbox has a shim");
    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
}

#[test]
fn a_pod_whose_shim_is_killed_starts_again() {
    pod_is_reborn_after(|_, _, sandbox| kill_shim(sandbox));
}

#[test]
fn a_shim_that_dies_while_containerd_is_away_is_noticed() {
    pod_is_reborn_after(|node, agent, sandbox| node.suffer(Outage::ContainerdKilled, agent, || kill_shim(sandbox)));
}

#[test]
fn a_pause_process_that_dies_while_the_agent_is_away_is_noticed() {
    pod_is_reborn_after(|node, agent, sandbox| {
        agent.kill();
        node.containerd().kill_task(sandbox);
        agent.restart();
    });
}
