//! The timing fields, early tries, and the schedule after a stall.

use serde_json::json;

use crate::harness::*;

/// Longer than any wait, so whatever happens in a test with this period is not the second scheduled try.
const RARELY: u64 = 300;

#[test]
fn the_timing_fields_have_the_defaults_of_kubernetes() {
    on_node(|node| {
        let app =
            workload("app").with(json!({"livenessProbe": {"tcpSocket": {"port": HTTP_PORT}, "periodSeconds": 0}}));
        let pod = node.agent().start(manifest("defaults").app(app.listening()));
        let probe = pod.status().0["spec"]["containers"][0]["livenessProbe"].take();
        let fields = ["periodSeconds", "timeoutSeconds", "successThreshold", "failureThreshold"];
        assert_eq!(fields.map(|field| probe[field].clone()), [10, 1, 1, 3]);
    });
}

#[test]
fn impossible_settings_are_refused_by_name() {
    on_node(|node| {
        let app = || workload("app");
        for (field, app) in [
            ("successThreshold", app().liveness(tcp(1).successes(2))),
            ("successThreshold", app().startup(tcp(1).successes(2))),
            ("periodSeconds", app().liveness(tcp(1).with(json!({"periodSeconds": -1})))),
            ("terminationGracePeriodSeconds", app().readiness(tcp(1).grace(5))),
            ("terminationGracePeriodSeconds", app().liveness(tcp(1).grace(0))),
            ("livenessProbe", app().liveness(tcp(1).with(json!({"exec": {"command": ["true"]}})))),
            ("readinessProbe", app().with(json!({"readinessProbe": {"periodSeconds": 1}}))),
        ] {
            assert_contains(node.run(manifest("invalid").app(app)).finish().assert_code(1).stderr, &[field]);
        }
        let probed_init = manifest("invalid").init(workload("setup").liveness(tcp(1))).app(app());
        assert_contains(node.run(probed_init).finish().assert_code(1).stderr, &["livenessProbe"]);
    });
}

#[test]
fn the_first_try_is_at_the_initial_delay_and_not_at_some_later_tick() {
    on_node(|node| {
        let agent = node.agent();
        let added = now();
        let app = workload("app").listening().readiness(http("ready").delay(4).period(RARELY));
        let pod = agent.start(manifest("prompt").app(app));
        assert_between("the first try", pod.time("app http ready") - added, 4.0..);
    });
}

#[test]
fn early_tries_find_a_late_server_without_counting_or_filling_the_log() {
    on_node(|node| {
        let agent = node.agent();
        Pod::named("late").set("app", "ready", "fail");
        let app = workload("app")
            .listening()
            .option("--listen-after", 3)
            .startup(tcp(HTTP_PORT).period(RARELY).failures(1))
            .readiness(http("ready").period(RARELY));
        let pod = agent.add(manifest("late").app(app));
        pod.wait_for_nth(8, "app http ready fail");
        pod.set("app", "ready", "pass");
        pod.wait_until_ready();

        pod.assert_never("app signal");
        // Each probe's first scheduled try may be told.
        assert!(agent.events("probe_failed").len() <= 2);
        holds_for(2.0, "early tries end with the first pass", || pod.count("app http ready pass") == 1);
    });
}

#[test]
fn exec_probes_liveness_and_higher_success_thresholds_get_no_early_tries() {
    on_node(|node| {
        let switches = [("app", "exec"), ("server", "live"), ("server", "twice")];
        switches.iter().for_each(|(container, switch)| Pod::named("plain").set(container, switch, "fail"));
        let server = workload("server").listening().startup(tcp(HTTP_PORT).failures(60));
        let server = server.liveness(http("live").period(RARELY)).readiness(http("twice").period(RARELY).successes(2));
        let app = workload("app").readiness(exec_probe("exec").period(RARELY));
        let pod = node.agent().add(manifest("plain").app(server).app(app));

        let tries = ["app probe exec", "server http live", "server http twice"];
        for first in tries {
            pod.wait_for(first);
        }
        holds_for(3.0, "one try each", || tries.iter().all(|pattern| pod.count(pattern) == 1));
    });
}

#[test]
fn probes_missed_during_a_stall_of_the_agent_do_not_fire_in_a_burst() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(manifest("stalled").app(workload("app").listening().liveness(http("live").failures(5))));
        pod.wait_for("app http live");
        agent.freeze();
        let_pass(7.0);
        let thawed = now();
        agent.thaw();
        // One may have been under way, one is overdue, and the other three need two periods at least.
        assert_between("five more tries", pod.wait_for_more(5, "app http live") - thawed, 2.0..);
        pod.assert_never("app signal");
    });
}
