//! What the log says of probes.

use crate::harness::*;

#[test]
fn a_failure_is_told_once_with_the_handlers_answer_and_again_when_the_answer_changes() {
    on_node(|node| {
        let agent = node.agent();
        let app = workload("app").listening().startup(tcp(HTTP_PORT).delay(2).failures(60)).readiness(http("ready"));
        let pod = agent.start(manifest("told").app(app));
        let told = |answer| agent.events("probe_failed").iter().filter(|it| it.to_string().contains(answer)).count();

        pod.set("app", "ready", "status 503");
        pod.wait_for_nth(6, "app http ready status 503");
        pod.set("app", "ready", "status 429");
        wait_until("the new answer", || told(" 429") == 1);
        assert_eq!(told(" 503"), 1);
    });
}

#[test]
fn each_change_of_verdict_is_told_and_steady_passes_are_not() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(manifest("verdicts").app(workload("app").readiness(exec_probe("ready").failures(1))));
        pod.wait_for_more(1, "app probe ready");
        let entries = agent.output().log().len();
        pod.wait_for_more(3, "app probe ready");
        assert_eq!(agent.output().log().len(), entries);

        let verdicts = agent.events("probe_verdict").len();
        pod.set("app", "ready", "fail");
        agent.wait_for_event("pod_not_ready");
        assert_contains(agent.wait_for_event("probe_failed"), &["out of order"]);
        pod.set("app", "ready", "pass");
        wait_until("the second pod_ready", || agent.events("pod_ready").len() == 2);
        wait_until("both verdicts", || agent.events("probe_verdict").len() == verdicts + 2);
    });
}

#[test]
fn a_kill_names_the_probe_as_its_cause() {
    on_node(|node| {
        let agent = node.agent();
        agent.add(manifest("blamed").app(workload("app").liveness(tcp(1).failures(1))));
        assert_contains(agent.wait_for_event("container_stopping").to_string().to_lowercase(), &["liveness"]);
    });
}
