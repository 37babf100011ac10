//! Workloads of different kinds that have one name.

use serde_json::json;

use crate::harness::*;

fn both_run_and_keep_their_names(first_kind: &str, second_kind: &str, second_name: &str) {
    on_node(|node| {
        let mut agent = node.agent();
        let shop = |kind| {
            let policy = if kind == "Job" { "Never" } else { "Always" };
            [plain_manifest("shop").restart(policy).template_of(kind, json!({}))]
        };
        // The files sort the other way round, so only the order of arrival can decide.
        let [first, second] = ["shop-0", second_name].map(Pod::named);
        agent.put("z", &shop(first_kind));
        let first_uid = first.wait_until_ready().uid().to_owned();
        agent.put("a", &shop(second_kind));
        let second_uid = second.wait_until_ready().uid().to_owned();
        second.wait_for("app start");

        agent.restart();
        assert_eq!(agent.pod_names(), ["shop-0", second_name]);
        assert_eq!([first.status().uid(), second.status().uid()], [&first_uid, &second_uid]);
        first.assert_never("app signal");

        agent.remove("z");
        first.wait_until_gone();
        holds_for(1.0, "the second keeps its name", || agent.pod_names() == [second_name]);
        agent.restart();
        holds_for(1.0, "the second keeps its name", || agent.pod_names() == [second_name]);
        assert_eq!(second.status().uid(), second_uid);
        second.assert_never("app signal");
        [first, second].iter().for_each(|pod| pod.assert_count("app start", 1));
    });
}

#[test]
fn a_job_runs_beside_a_deployment_of_its_name() {
    both_run_and_keep_their_names("Deployment", "Job", "shop-job-0");
}

#[test]
fn a_deployment_runs_beside_a_job_of_its_name() {
    both_run_and_keep_their_names("Job", "Deployment", "shop-deployment-0");
}
