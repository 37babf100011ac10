//! containerd freezes, dies or comes late.

use serde_json::json;

use crate::harness::*;

#[test]
fn unfinished_pods_are_unknown_while_containerd_is_silent() {
    on_node(|node| {
        let agent = node.agent();
        let finished = agent.add(manifest("finished").restart("Never").app(workload("app").exits(0)));
        let pod = agent.start(plain_manifest("running"));
        finished.wait_for_phase("Succeeded");

        node.containerd().freeze();
        pod.wait_for_phase("Unknown");
        assert_eq!(finished.status().phase(), "Succeeded");

        node.containerd().thaw();
        assert_eq!(pod.wait_for_phase("Running").container("app").restarts(), 0);
        pod.assert_never("app signal");
    });
}

#[test]
fn a_restart_of_containerd_disturbs_no_pod_and_exits_are_seen_again() {
    on_node(|node| {
        let pod = node.agent().start(manifest("calm").app(workload("steady")).app(workload("crashing")));
        let killed = now();
        node.containerd().kill();
        pod.wait_for_phase("Unknown");
        // The 5 s may count from containerd's last answer.
        assert_between("the time to Unknown", now() - killed, 2.0..);
        node.containerd().restart();
        pod.wait_for_phase("Running");

        pod.exit("crashing", 1);
        assert_eq!(pod.wait_for_restart("crashing", 1).container("steady").restarts(), 0);
        pod.assert_never("steady signal");
        pod.delete_and_wait();
        node.assert_nothing_left();
    });
}

#[test]
fn an_exit_during_an_outage_is_found_afterwards() {
    on_node(|node| {
        let pod = node.agent().start(plain_manifest("missed"));
        node.containerd().kill();
        pod.exit("app", 1);
        pod.wait_for("app exit");
        node.containerd().restart();
        pod.wait_for_restart("app", 1);
        pod.wait_for_nth(2, "app start");
    });
}

#[test]
fn a_pod_deleted_during_an_outage_stops_in_order_afterwards() {
    on_node(|node| {
        let pod = manifest("later").grace(300).sidecar(workload("proxy")).app(workload("app").lingers(1.0));
        let pod = node.agent().start(pod);
        node.containerd().kill();
        pod.delete();
        pod.wait_until("being deleted", Status::is_being_deleted);
        node.containerd().restart();

        pod.wait_until_gone();
        pod.assert_order(&["app signal", "app exit", "proxy signal"]);
        node.assert_nothing_left();
    });
}

#[test]
fn an_agent_that_starts_before_containerd_says_so_once_and_waits() {
    on_node(|node| {
        node.containerd().kill();
        let agent = node.spawn_agent(json!({}));
        let pod = agent.add(plain_manifest("patient"));
        assert_contains(agent.wait_for_event("runtime_unavailable"), &[paths::CONTAINERD_SOCKET]);
        holds_for(4.0, "one complaint", || agent.events("runtime_unavailable").len() == 1);

        node.containerd().restart();
        pod.wait_until_ready();
    });
}
