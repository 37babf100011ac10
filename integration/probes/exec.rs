//! The exec handler.

use serde_json::json;

use crate::harness::*;

#[test]
fn variables_in_the_command_are_expanded() {
    on_node(|node| {
        let app = workload("app").with(json!({"env": [{"name": "SWITCH", "value": "expanded"}]}));
        let pod = node.agent().start(manifest("variables").app(app.readiness(exec_probe("$(SWITCH)"))));
        assert_eq!(pod.details("app probe")[0], "expanded pass");
    });
}

#[test]
fn a_timeout_is_a_failure_even_if_children_hold_the_pipes() {
    on_node(|node| {
        let agent = node.agent();
        let pods = ["hang", "hold-pipes"].map(|answer| {
            Pod::named(answer).set("app", "live", answer);
            let app = workload("app").liveness(exec_probe("live").timeout(3).failures(1));
            agent.add(manifest(answer).restart("Never").app(app))
        });
        for pod in pods {
            pod.wait_for("app signal");
            pod.assert_gap("app start", "app signal", 3.0..);
            pod.assert_order(&[&format!("app probe live {}", pod.name), "app signal"]);
        }
        node.assert_nothing_left();
    });
}

#[test]
fn a_command_that_cannot_run_is_a_warning_and_no_failure() {
    on_node(|node| {
        let agent = node.agent();
        let app = workload("app").liveness(exec(&["/no-such-program"]).failures(1));
        let pod = agent.start(manifest("typo").app(app));
        assert_contains(agent.wait_for_event("probe_error"), &["/no-such-program"]);
        holds_for(5.0, "no kill", || pod.count("app signal") == 0);
        assert_eq!(agent.events("probe_failed").len(), 0);
    });
}

#[test]
fn a_flood_of_output_passes_or_fails_by_the_exit_code_and_stays_out_of_the_log() {
    on_node(|node| {
        let agent = node.agent();
        let flood = |code| exec(&["sh", "-c", &format!("yes | head -c 3000000; exit {code}")]).period(5);
        agent.start(manifest("passing").app(workload("app").readiness(flood(0))));
        agent.add(manifest("failing").app(workload("app").readiness(flood(1))));
        assert!(agent.wait_for_event("probe_failed").to_string().len() < 32 * 1024);
    });
}
