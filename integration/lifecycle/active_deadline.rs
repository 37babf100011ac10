//! `activeDeadlineSeconds`.

use serde_json::json;

use crate::harness::*;

#[test]
fn the_pod_fails_first_and_then_stops_in_order_even_under_always() {
    on_node(|node| {
        let agent = node.agent();
        let app = workload("app").ignores_signals().pre_stop(exec_hook("down"));
        let pod = manifest("timed").with(json!({"activeDeadlineSeconds": 15})).grace(300);
        let added = now();
        let pod = agent.add(pod.sidecar(workload("proxy")).app(app));
        assert_between("the stop", pod.wait_for("app hook") - added, 15.0..);
        let status = pod.wait_for_phase("Failed");
        assert_eq!(status.field("reason"), "DeadlineExceeded");
        assert_eq!(status.field("message"), "Pod was active on the node longer than the specified deadline");
        assert_eq!(status.container("app").state(), "running");

        pod.wait_for("app signal");
        pod.exit("app", 0);
        node.assert_nothing_left();
        pod.assert_order(&["app exit", "proxy signal"]);
        pod.assert_count("app start", 1);
        assert_eq!(pod.status().phase(), "Failed");
    });
}

#[test]
fn time_spent_waiting_for_an_image_counts() {
    on_node(|node| {
        let registry = HangingRegistry::start();
        let pod = manifest("stuck").with(json!({"activeDeadlineSeconds": 3}));
        let pod = node.agent().add(pod.app(workload("app").image(&registry.image)));
        assert_eq!(pod.wait_for_phase("Failed").field("reason"), "DeadlineExceeded");
        node.assert_nothing_left();
    });
}
