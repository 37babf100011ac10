//! Init containers, sidecars and apps on the way up.

use crate::harness::*;

#[test]
fn inits_and_sidecars_start_in_turn_and_apps_last() {
    on_node(|node| {
        let pod = manifest("chain")
            .init(workload("first").exits_after(1.0, 0))
            .sidecar(workload("proxy").post_start(exec_hook("up").taking(1.0)))
            .init(workload("second").exits_after(1.0, 0))
            .app(workload("app"));
        let pod = node.agent().start(pod);
        pod.assert_order(&["first exit", "proxy start", "proxy hook-done", "second start", "second exit", "app start"]);
        pod.assert_never("proxy signal");
    });
}

#[test]
fn apps_start_in_spec_order_each_after_the_post_start_before_it() {
    on_node(|node| {
        let hooked = |name| workload(name).post_start(exec_hook("up").taking(1.0));
        let pod = node.agent().start(manifest("apps").app(hooked("zebra")).app(hooked("mole")).app(workload("ant")));
        pod.assert_order(&["zebra hook-done", "mole start", "mole hook-done", "ant start"]);
    });
}

#[test]
fn a_failed_init_is_retried_while_the_pod_stays_pending() {
    on_node(|node| {
        let agent = node.agent_with_short_back_off();
        let pod = agent.add(manifest("retry").init(workload("setup").exits("1,1,stay")).app(workload("app")));
        assert_eq!(pod.wait_for_restart("setup", 2).phase(), "Pending");
        pod.assert_never("app start");

        pod.exit("setup", 0);
        pod.wait_for("app start");
        pod.assert_count("setup start", 3);
    });
}

#[test]
fn a_failed_init_fails_a_pod_that_never_restarts_and_stops_its_sidecars() {
    on_node(|node| {
        let pod = manifest("doomed").restart("Never").sidecar(workload("proxy").ignores_signals()).grace(300);
        let pod = node.agent().add(pod.init(workload("setup").exits(1)).app(workload("app")));
        pod.wait_for("proxy signal");
        pod.wait_for_phase("Failed");

        pod.exit("proxy", 0);
        node.assert_nothing_left();
        pod.assert_count("setup start", 1);
        pod.assert_never("app start");
    });
}

#[test]
fn a_sidecar_is_restarted_even_under_never_and_its_exits_do_not_count() {
    on_node(|node| {
        let agent = node.agent_with_short_back_off();
        let proxy = workload("proxy").option("--signal-code", 9);
        let pod = agent.start(manifest("job").restart("Never").sidecar(proxy).app(workload("app")));
        for (restarts, code) in [(1, 0), (2, 1)] {
            pod.exit("proxy", code);
            assert_eq!(pod.wait_for_restart("proxy", restarts).phase(), "Running");
        }
        pod.wait_for_nth(3, "proxy start");

        pod.exit("app", 0);
        assert_eq!(pod.wait_for_phase("Succeeded").container("proxy").state(), "terminated Error 9");
        pod.assert_count("app start", 1);
    });
}

#[test]
fn the_sequence_goes_on_when_a_sidecar_that_it_has_passed_dies() {
    on_node(|node| {
        let pod = manifest("onward").sidecar(workload("proxy").exits("stay,1")).init(workload("setup"));
        let pod = node.agent().add(pod.app(workload("app")));
        pod.wait_for("setup start");
        pod.exit("proxy", 1);
        pod.wait_for_nth(2, "proxy exit");
        pod.wait_for_state("proxy", "waiting CrashLoopBackOff");

        pod.exit("setup", 0);
        pod.wait_for("app start");
        pod.assert_count("setup start", 1);
    });
}

#[test]
fn a_restarted_app_does_not_run_the_inits_again() {
    on_node(|node| {
        let pod = manifest("once").init(workload("setup").exits(0)).app(workload("app").exits("1,stay"));
        let pod = node.agent().add(pod);
        pod.wait_for_nth(2, "app start");
        pod.assert_count("setup start", 1);
    });
}
