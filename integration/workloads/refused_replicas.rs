//! Workloads that ask for far more replicas than the node has room for.

use serde_json::json;

use crate::harness::*;

const MAX_LISTED: usize = 16;

/// What `podward get` prints for each problem.
fn problems(node: &Node) -> Vec<String> {
    let stderr = node.podward(&["get"]).finish().assert_code(0).stderr;
    stderr.split("problem:").skip(1).map(String::from).collect()
}

/// Waits until the workload's refused replicas show, as a few pods and one problem.
#[track_caller]
fn assert_summed_up(node: &Node, agent: &Agent, name: &str, reason: &str) {
    let refused = || {
        let mut pods = agent.pods();
        pods.retain(|pod| pod.name().starts_with(name) && pod.phase() == "Failed");
        assert!(pods.len() <= MAX_LISTED, "{name} lists {} refused pods", pods.len());
        pods
    };
    let about_it = || problems(node).iter().filter(|problem| problem.contains(name)).count();
    wait_until("refused pods, and one problem", || !refused().is_empty() && about_it() == 1);
    refused().iter().for_each(|pod| assert_eq!(pod.field("reason"), reason));
    let is_about_all = |entry: &serde_json::Value| entry["pod"].is_null() && entry.to_string().contains(name);
    wait_until("the problem in the log", || agent.events("pod_refused").iter().any(is_about_all));
}

#[test]
fn thousands_are_a_few_pods_and_a_problem_and_cost_containerd_nothing() {
    on_node(|node| {
        let agent = node.agent_with(json!({"maxPods": 1}));
        let holder = agent.start(plain_manifest("holder"));
        let is_periodic = |method: &str| ["Version", "Status"].contains(&method) || method.starts_with("List");
        let calls = || [agent.cri_calls(|method| !is_periodic(method)), agent.cri_calls(is_periodic)];
        // The last calls of the holder's start may follow its Ready.
        let_pass(2.0);
        let before = calls();

        let names = ["alpha", "bravo", "charlie", "delta", "echo"];
        agent
            .put("crowd", &names.map(|name| plain_manifest(name).template_of("Deployment", json!({"replicas": 1000}))));
        names.iter().for_each(|name| assert_summed_up(node, &agent, name, "OutOfpods"));
        assert_eq!(problems(node).len(), names.len());
        let after = calls();
        assert_eq!(after[0], before[0], "calls to containerd");
        assert!(after[1] - before[1] < (names.len() * MAX_LISTED) as u64, "as many listings as refused pods");

        holder.exit("app", 1);
        holder.wait_for_restart("app", 1);
        holder.delete_and_wait();
        wait_until("a replica takes the place", || live_workloads() > 0 && agent.pods().iter().any(Status::is_ready));
        assert_eq!(agent.pods().iter().filter(|pod| pod.phase() != "Failed").count(), 1);

        agent.remove("crowd");
        wait_until("no pod and no problem", || agent.pods().is_empty() && problems(node).is_empty());
        assert_eq!(agent.events("runtime_unavailable").len(), 0);
        node.assert_nothing_left();
    });
}

#[test]
fn those_that_are_not_listed_start_too_when_there_is_room() {
    on_node(|node| {
        let cores: u64 = output_of("getconf", &["_NPROCESSORS_ONLN"]).trim().parse().unwrap();
        let agent = node.agent_with(json!({"systemReserved": {"cpu": (cores - 1).to_string()}}));
        let asking = |name, cpu| {
            let app = workload("app").option("--quiet", true).with(json!({"resources": {"requests": {"cpu": cpu}}}));
            manifest(name).with(json!({"hostNetwork": true})).app(app)
        };
        let holder = agent.start(asking("holder", "1"));
        let replicas = pods_of::<{ MAX_LISTED + 3 }>("crowd");
        agent.put("crowd", &[asking("crowd", "50m").template_of("Deployment", json!({"replicas": replicas.len()}))]);
        assert_summed_up(node, &agent, "crowd", "OutOfcpu");

        holder.delete();
        replicas.iter().for_each(|pod| assert!(pod.wait_for("app start") > holder.time("app exit")));
        wait_until("no problem", || problems(node).is_empty());
    });
}
