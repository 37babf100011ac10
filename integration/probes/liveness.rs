//! What a liveness probe's failure does.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_failure_restarts_that_container_alone_after_its_pre_stop() {
    on_node(|node| {
        let app = workload("app")
            .with(json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}))
            .post_start(exec(&["sh", "-c", "printf x >> /data/runs; /workload hook `cat /data/runs`"]))
            .pre_stop(exec_hook("down"))
            .liveness(exec_probe("live").failures(2));
        let pod = manifest("sick").with(json!({"volumes": [{"name": "data", "emptyDir": {}}]}));
        let pod = node.agent().start(pod.sidecar(workload("proxy")).app(app.ignores_signals()).app(workload("other")));
        let before = pod.status();

        pod.set("app", "live", "fail");
        pod.wait_for("app signal SIGTERM");
        pod.set("app", "live", "pass");
        pod.exit("app", 0);
        pod.wait_for("app hook xx");
        pod.assert_order(&["app probe live fail", "app hook-done down", "app signal"]);
        let after = pod.wait_for_restart("app", 1);
        assert_eq!(after.ip(), before.ip());
        for name in ["proxy", "other"] {
            assert_eq!(after.container(name).id(), before.container(name).id());
            pod.assert_never(&format!("{name} signal"));
        }
    });
}

#[test]
fn only_as_many_failures_in_a_row_as_the_threshold_kill() {
    on_node(|node| {
        Pod::named("shaky").set("app", "live", "pass,fail,fail");
        let app = workload("app").ignores_signals().liveness(exec_probe("live").failures(3));
        let pod = node.agent().start(manifest("shaky").grace(300).app(app));
        pod.wait_for_nth(3, "app probe live pass");
        pod.assert_never("app signal");

        pod.set("app", "live", "fail");
        pod.wait_for("app signal");
        let_pass(2.0);
        let answers = pod.details("app probe live");
        assert_eq!(answers.iter().rev().take_while(|answer| *answer == "fail").count(), 3, "{answers:?}");
    });
}

#[test]
fn the_first_try_comes_after_the_initial_delay_and_its_failure_does_not_count() {
    on_node(|node| {
        let agent = node.agent();
        Pod::named("first").set("app", "live", "fail");
        let app = workload("app").ignores_signals().liveness(exec_probe("live").delay(3).period(2).failures(2));
        let added = now();
        let pod = agent.add(manifest("first").app(app));
        assert_between("the kill", pod.wait_for("app signal") - added, 7.0..);
        assert_between("the first try", pod.time("app probe") - added, 3.0..);
        pod.assert_count("app probe", 3);
    });
}

#[test]
fn the_probes_grace_period_replaces_the_pods_whether_shorter_or_longer() {
    on_node(|node| {
        let agent = node.agent();
        let pods = [("shorter", 300, 2, 1e6), ("longer", 1, 300, 5.0)].map(|(name, pod_grace, probe_grace, linger)| {
            let app = workload("app").lingers(linger).liveness(tcp(1).failures(2).grace(probe_grace));
            // Under Never the kill ends the pod, which is where the kubelet forgets the probe's period.
            agent.add(manifest(name).restart("Never").grace(pod_grace).app(app))
        });
        assert_eq!(pods[0].wait_for_phase("Failed").container("app").state(), "terminated Error 137");
        pods[0].assert_count("app start", 1);
        pods[1].wait_for_state("app", "terminated Completed 0");
    });
}

#[test]
fn a_sidecar_is_killed_and_restarted_while_its_app_runs_even_under_never() {
    on_node(|node| {
        let proxy = workload("proxy").liveness(exec_probe("live").failures(1));
        let pod = node.agent().start(manifest("mesh").restart("Never").sidecar(proxy).app(workload("app")));
        pod.set("proxy", "live", "fail");
        pod.wait_for_nth(2, "proxy start");
        pod.assert_order(&["proxy probe live fail", "proxy signal"]);
        pod.assert_never("app signal");
    });
}

#[test]
fn during_a_stop_liveness_ends_for_apps_and_sidecars_while_readiness_goes_on() {
    on_node(|node| {
        let app = workload("app").ignores_signals().liveness(exec_probe("live")).readiness(exec_probe("ready"));
        let proxy = workload("proxy").liveness(exec_probe("live").failures(1));
        let pod = node.agent().start(manifest("leaving").grace(300).sidecar(proxy).app(app));
        pod.delete();
        pod.wait_for("app signal");
        // By then an attempt that was under way has written its entry.
        pod.wait_for_more(3, "app probe ready");
        assert!(pod.status().is_ready());
        let liveness_tries = || pod.count("app probe live") + pod.count("proxy probe live");
        let before = liveness_tries();

        pod.set("proxy", "live", "fail");
        pod.set("app", "ready", "fail");
        pod.wait_until_not_ready();
        assert_eq!(liveness_tries(), before);
        pod.assert_never("proxy signal");
    });
}
