//! A pod whose pause process dies.

use crate::harness::*;

/// Returns the id of the sandbox that it killed.
fn kill_sandbox(node: &mut Node, pod: &Pod) -> String {
    let [sandbox] = node.containerd().sandboxes(&pod.name).try_into().expect("the pod has one sandbox");
    node.containerd().kill_task(&sandbox);
    sandbox
}

#[test]
fn the_pod_stops_in_order_and_starts_again_from_its_first_init() {
    on_node(|node| {
        let pod = manifest("reborn").init(workload("setup").exits(0)).sidecar(workload("proxy"));
        let pod = node.agent().start(pod.app(workload("app").lingers(1.0).pre_stop(exec_hook("down"))));
        let old_ip = pod.status().ip().to_string();
        let old_sandbox = kill_sandbox(node, &pod);

        pod.wait_for_nth(2, "app start");
        pod.assert_order(&["app hook", "app signal", "app exit", "proxy signal", "proxy exit"]);
        let second = |pattern| pod.wait_for_nth(2, pattern);
        let sequence = [pod.time("proxy exit"), second("setup start"), second("setup exit"), second("proxy start")];
        assert!(sequence.is_sorted(), "{sequence:?}");
        assert_ne!(pod.wait_for_restart("app", 1).ip(), old_ip);
        wait_until(
            "only a new sandbox",
            || matches!(&node.containerd().sandboxes(&pod.name)[..], [sandbox] if *sandbox != old_sandbox),
        );

        pod.delete_and_wait();
        node.assert_nothing_left();
    });
}

#[test]
fn under_never_the_pod_ends_by_its_exit_codes() {
    on_node(|node| {
        let pod = node.agent().start(manifest("once").restart("Never").app(workload("app").option("--signal-code", 3)));
        kill_sandbox(node, &pod);
        assert_eq!(pod.wait_for_phase("Failed").container("app").state(), "terminated Error 3");
        node.assert_nothing_left();
        pod.assert_count("app start", 1);
    });
}

#[test]
fn under_on_failure_an_app_that_has_succeeded_stays_done() {
    on_node(|node| {
        let pod = manifest("half").restart("OnFailure").app(workload("done").exits(0));
        let pod = node.agent().add(pod.app(workload("busy").option("--signal-code", 1)));
        pod.wait_for("busy start");
        pod.wait_for_state("done", "terminated Completed 0");
        kill_sandbox(node, &pod);

        pod.wait_for_nth(2, "busy start");
        pod.exit("busy", 0);
        pod.wait_for_phase("Succeeded");
        pod.assert_count("done start", 1);
    });
}
