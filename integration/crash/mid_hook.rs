//! A postStart that ends while containerd is frozen, so that its answer is held back.

use crate::harness::*;

/// Returns with containerd still frozen, long after the hook's process has ended.
fn hook_ends_in_a_freeze(node: &mut Node, agent: &Agent) -> Pod {
    let script = "touch /shared/begun; until [ -e /shared/go ]; do sleep 0.1; done; /workload hook up";
    let pod = agent.add(manifest("held").app(workload("app").post_start(exec(&["sh", "-c", script]))));
    wait_until("the hook begins", || std::fs::exists(format!("{}/begun", paths::SHARED)).unwrap());
    node.containerd().freeze();
    paths::write("shared/go", "");
    pod.wait_for("app hook-done up");
    pod.wait_for_phase("Unknown");
    pod
}

#[test]
fn a_freeze_alone_does_not_repeat_it() {
    on_node(|node| {
        let agent = node.agent();
        let pod = hook_ends_in_a_freeze(node, &agent);
        node.containerd().thaw();
        pod.wait_until("Running and Ready", |status| status.phase() == "Running" && status.is_ready());
        pod.assert_count("app hook up", 1);
    });
}

#[test]
fn a_kill_before_the_answer_repeats_it_once_however_long_ago_it_ended() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = hook_ends_in_a_freeze(node, &agent);
        agent.kill();
        assert_between("the hook's end to the kill", now() - pod.time("app hook-done up"), 3.0..);
        node.containerd().thaw();
        agent.restart();
        pod.wait_until_ready();
        pod.assert_count("app hook up", 2);
        pod.assert_count("app start", 1);
    });
}
