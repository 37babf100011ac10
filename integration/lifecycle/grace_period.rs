//! One deadline for a whole stop, and what happens when it passes.
//!
//! A container cannot write down its SIGKILL, so these tests time the pod's disappearance.

use crate::harness::*;

#[test]
fn when_it_runs_out_apps_are_killed_and_all_sidecars_signalled_with_two_seconds_to_live() {
    on_node(|node| {
        let stubborn = |name| workload(name).ignores_signals();
        let pod = manifest("late").grace(4).sidecar(workload("first").lingers(0.5));
        let pod = node.agent().start(pod.sidecar(stubborn("second")).sidecar(stubborn("third")).app(stubborn("app")));
        let deleted = pod.delete_and_wait();

        assert_between("the whole stop", now() - deleted, 6.0..25.0);
        for name in ["first", "second", "third"] {
            assert_between(name, pod.time(&format!("{name} signal")) - deleted, 4.0..);
        }
        // One after the other, the two stubborn sidecars would have taken 4 s.
        pod.assert_gap("third signal", "first signal", -3.0..3.0);
        pod.assert_count("first exit", 1);
        pod.assert_count("app signal", 1);
        node.assert_nothing_left();
    });
}

#[test]
fn hooks_apps_and_sidecars_share_one_period() {
    on_node(|node| {
        let app = workload("app").pre_stop(sleep_hook(7)).lingers(7.0);
        let pod =
            node.agent().start(manifest("shared").grace(18).sidecar(workload("proxy").ignores_signals()).app(app));
        let deleted = pod.delete_and_wait();
        // A period that began after the hook would end at 25 s.
        assert_between("the whole stop", now() - deleted, 18.0..25.0);
        pod.assert_order(&["app exit", "proxy signal"]);
    });
}

#[test]
fn a_hook_that_overruns_is_abandoned_and_the_signal_still_gets_two_seconds() {
    on_node(|node| {
        let agent = node.agent();
        let app = workload("app").pre_stop(exec_hook("down").taking(600.0)).lingers(0.5);
        let pod = agent.start(manifest("overrun").grace(4).app(app));
        let deleted = pod.delete_and_wait();
        assert_between("the signal", pod.time("app signal") - deleted, 4.0..25.0);
        pod.assert_order(&["app signal", "app exit"]);
        assert_eq!(agent.events("hook_abandoned").len(), 1);
        node.assert_nothing_left();
    });
}

#[test]
fn a_period_of_zero_still_runs_the_hook_and_signals() {
    on_node(|node| {
        let app = workload("app").listening().pre_stop(http("down")).ignores_signals();
        let pod = node.agent().start(manifest("abrupt").grace(0).app(app));
        pod.wait_for("app listen");
        let deleted = pod.delete_and_wait();
        assert_between("the whole stop", now() - deleted, 2.0..25.0);
        pod.assert_count("app http down", 1);
        pod.assert_count("app signal SIGTERM", 1);
    });
}

#[test]
fn a_finished_pod_kills_a_stubborn_sidecar_and_still_succeeds() {
    on_node(|node| {
        let pod = manifest("job").restart("Never").grace(4).sidecar(workload("proxy").ignores_signals());
        let pod = node.agent().add(pod.app(workload("app").exits(0)));
        let status = pod.wait_for_phase("Succeeded");
        assert_between("the sidecar's stop", now() - pod.time("app exit"), 4.0..25.0);
        assert_eq!(status.container("proxy").state(), "terminated Error 137");
    });
}
