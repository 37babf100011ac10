//! postStart and preStop, with each handler.

use crate::harness::*;

#[test]
fn during_post_start_the_status_is_live_but_the_container_is_not_started_or_probed() {
    on_node(|node| {
        let waits_for_go = exec(&["sh", "-c", "until [ -e /shared/go ]; do sleep 0.1; done"]);
        let app = workload("app").post_start(waits_for_go).readiness(exec_probe("ready"));
        let pod = node.agent().add(manifest("warm").app(app));
        assert!(!pod.wait_for_state("app", "running").ip().is_empty());
        holds_for(2.5, "neither started, ready nor probed", || {
            let app = pod.container("app");
            !app.is_started() && !app.is_ready() && pod.count("app probe") == 0
        });

        paths::write("shared/go", "");
        assert!(pod.wait_until_ready().container("app").is_started());
    });
}

#[test]
fn a_failed_post_start_stops_the_container_with_its_pre_stop_and_the_policy_applies() {
    on_node(|node| {
        let agent = node.agent();
        let app = workload("app").post_start(exec_hook("up").failing()).pre_stop(exec_hook("down"));
        let app = app.option("--signal-code", 4);
        let once = agent.add(manifest("once").restart("Never").app(app.clone()).app(workload("next").exits(0)));
        let again = agent.add(manifest("again").app(app));

        assert_eq!(once.wait_for_phase("Failed").container("app").state(), "terminated Error 4");
        once.assert_order(&["app hook-done up", "app hook down", "app signal SIGTERM"]);
        once.assert_count("app hook up", 1);
        once.assert_count("next start", 1);
        again.wait_for_nth(2, "app hook up");
        again.assert_count("app start", 2);
    });
}

#[test]
fn a_delete_cancels_a_post_start() {
    on_node(|node| {
        let app = workload("app").post_start(exec_hook("up").taking(600.0));
        let pod = node.agent().add(manifest("stuck").grace(300).app(app).app(workload("next")));
        pod.wait_for("app hook up");
        pod.delete_and_wait();
        pod.assert_count("app signal SIGTERM", 1);
        pod.assert_never("next start");
        node.assert_nothing_left();
    });
}

#[test]
fn http_hooks_reach_the_pod_and_an_error_status_is_only_a_warning() {
    on_node(|node| {
        let agent = node.agent();
        // A container's own server would race with its postStart, so a sidecar answers.
        let server = workload("server").listening().startup(tcp(HTTP_PORT).failures(60));
        Pod::named("web").set("server", "up", "fail");
        let app = workload("app").post_start(http("up")).pre_stop(http("down"));
        let pod = agent.start(manifest("web").sidecar(server).app(app));
        assert_contains(agent.wait_for_event("hook_warning"), &["500"]);
        assert_eq!(pod.details("server http"), ["up fail"]);

        pod.delete_and_wait();
        pod.assert_order(&["server http down", "app signal"]);
        pod.assert_count("app start", 1);
    });
}

#[test]
fn an_http_post_start_that_cannot_connect_fails() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.add(manifest("deaf").restart("Never").grace(1).app(workload("app").post_start(http("up"))));
        assert_contains(agent.wait_for_event("hook_failed"), &["refused"]);
        pod.wait_until("app is stopped", |status| status.container("app").state().starts_with("terminated"));
    });
}

#[test]
fn sleep_hooks_delay_the_next_start_and_the_signal() {
    on_node(|node| {
        let first = workload("first").post_start(sleep_hook(4)).pre_stop(sleep_hook(3));
        let agent = node.agent();
        let added = now();
        let pod = agent.start(manifest("sleepy").app(first).app(workload("second")));
        assert_between("the second start", pod.time("second start") - added, 4.0..);
        let deleted = pod.delete_and_wait();
        assert_between("the signal", pod.time("first signal") - deleted, 3.0..25.0);
    });
}

#[test]
fn a_failed_pre_stop_is_not_retried_and_the_stop_goes_on() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(manifest("rough").grace(300).app(workload("app").pre_stop(exec_hook("down").failing())));
        pod.delete_and_wait();
        pod.assert_order(&["app hook-done", "app signal"]);
        pod.assert_count("app hook", 1);
        assert_eq!(agent.events("hook_failed").len(), 1);
    });
}

#[test]
fn a_pre_stop_ends_when_its_container_exits() {
    on_node(|node| {
        let agent = node.agent();
        let pod = manifest("brief").grace(300).sidecar(workload("proxy"));
        let pod = agent.start(pod.app(workload("app").pre_stop(sleep_hook(200))));
        pod.delete();
        agent.wait_for_event("hook_started");
        pod.exit("app", 0);
        pod.wait_until_gone();
        pod.assert_order(&["app exit", "proxy signal"]);
    });
}

#[test]
fn no_pre_stop_follows_an_exit_of_the_containers_own() {
    on_node(|node| {
        let app = workload("app").pre_stop(http("down"));
        let pod = manifest("own").restart("Never").sidecar(workload("server").listening().lingers(1.0));
        let pod = node.agent().start(pod.app(app));
        pod.wait_for("server listen");
        pod.exit("app", 0);
        pod.wait_for_phase("Succeeded");
        pod.assert_never("server http");
    });
}
