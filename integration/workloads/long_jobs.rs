//! A Job with more completions than it keeps pods for.

use serde_json::json;

use crate::harness::*;

const KEPT: usize = 100;

#[test]
fn a_running_job_forgets_old_pods_but_not_that_they_ran() {
    on_node(|node| {
        let (mut agent, pods) = (node.agent(), pods_of::<{ KEPT + 10 }>("batch"));
        // The agent is killed while these two hold the Job up.
        let (early, [held, also_held, late @ ..]) = pods.split_at(KEPT + 5) else { unreachable!() };
        early.iter().chain(late).for_each(|pod| pod.exit("app", 0));
        let template = plain_manifest("batch").restart("Never").with(json!({"hostNetwork": true}));
        let spec = json!({"completions": pods.len(), "parallelism": 2, "completionMode": "Indexed"});
        agent.put("batch", &[template.template_of("Job", spec)]);
        for pod in &pods[..KEPT + 7] {
            pod.wait_for("app start");
        }
        [held, also_held].iter().for_each(|pod| drop(pod.wait_until_ready()));

        let assert_trimmed = |agent: &Agent| {
            let finished = || agent.pods().iter().filter(|pod| pod.phase() == "Succeeded").count();
            wait_until("the first pod and the latest", || finished() == 1 + KEPT && agent.pods().len() == 3 + KEPT);
            assert!(pods[0].is_listed() && !pods[1].is_listed());
            let listed = agent.pod_names();
            assert!(pods[10..KEPT + 7].iter().all(|pod| listed.contains(&pod.name)), "{listed:?}");
        };
        assert_trimmed(&agent);
        wait_until("a forgotten pod's files go", || pods[1].folder().is_none());
        agent.restart();
        assert_trimmed(&agent);

        held.exit("app", 0);
        late.iter().for_each(|pod| drop(pod.wait_for_phase("Succeeded")));
        agent.restart();
        also_held.exit("app", 0);
        assert_contains(agent.wait_for_event("job_finished"), &["is complete"]);
        agent.restart();
        agent.start(plain_manifest("witness"));
        pods.iter().for_each(|pod| pod.assert_count("app start", 1));
    });
}
