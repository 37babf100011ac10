//! What a readiness probe's verdict does.

use crate::harness::*;

#[test]
fn a_failure_clears_ready_and_kills_nothing() {
    on_node(|node| {
        let app = workload("app").readiness(exec_probe("ready").failures(2));
        let pod = node.agent().start(manifest("busy").app(app).app(workload("other")));
        pod.set("app", "ready", "fail");
        let status = pod.wait_until_not_ready();
        assert!(pod.count("app probe ready fail") >= 2);
        assert_eq!(
            (status.phase(), status.condition("ContainersReady").as_str()),
            ("Running", "False ContainersNotReady")
        );
        assert!(!status.container("app").is_ready() && status.container("app").is_started());
        assert!(status.container("other").is_ready());

        pod.wait_for_more(3, "app probe ready fail");
        pod.set("app", "ready", "pass");
        pod.wait_until_ready();
        pod.assert_never("app signal");
    });
}

#[test]
fn a_container_is_not_ready_until_enough_tries_in_a_row_have_passed() {
    on_node(|node| {
        Pod::named("wary").set("app", "ready", "pass,pass,fail");
        let pod = node.agent().add(manifest("wary").app(workload("app").readiness(exec_probe("ready").successes(3))));
        pod.wait_for_state("app", "running");
        wait_until("two rounds", || {
            assert!(!pod.status().is_ready());
            pod.count("app probe ready fail") >= 2
        });
        pod.set("app", "ready", "pass");
        pod.wait_until_ready();
    });
}

#[test]
fn a_sidecars_readiness_counts_for_the_pod_but_holds_no_app_back() {
    on_node(|node| {
        Pod::named("mesh").set("proxy", "ready", "fail");
        let pod = manifest("mesh").sidecar(workload("proxy").readiness(exec_probe("ready"))).app(workload("app"));
        let pod = node.agent().add(pod);
        assert!(!pod.wait_until("the app is ready", |status| status.container("app").is_ready()).is_ready());
        pod.set("proxy", "ready", "pass");
        pod.wait_until_ready();
    });
}

#[test]
fn a_new_instance_must_earn_its_readiness_again() {
    on_node(|node| {
        let pod =
            node.agent().start(manifest("anew").app(workload("app").readiness(exec_probe("ready").failures(999))));
        pod.set("app", "ready", "fail");
        pod.exit("app", 1);
        pod.wait_for_restart("app", 1);
        holds_for(2.0, "not ready", || !pod.status().is_ready());
    });
}
