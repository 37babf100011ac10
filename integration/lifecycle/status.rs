//! Container states, their reasons, and the pod's conditions.

use serde_json::json;

use crate::harness::*;

#[test]
fn conditions_follow_a_pod_from_its_init_to_its_completion() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.add(manifest("job").restart("Never").init(workload("setup")).app(workload("app")));
        let conditions = |status: &Status| {
            ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
                .map(|kind| status.condition(kind))
        };

        let status = pod.wait_for_state("setup", "running");
        assert_eq!(status.phase(), "Pending");
        assert_eq!(status.container("app").state(), "waiting PodInitializing");
        let not_ready = "False ContainersNotReady";
        assert_eq!(conditions(&status), ["True", "False ContainersNotInitialized", not_ready, not_ready, "True"]);

        pod.exit("setup", 0);
        let status = pod.wait_until("Ready, with its init shown as done", |status| {
            status.is_ready() && status.container("setup").state() == "terminated Completed 0"
        });
        assert_eq!(status.phase(), "Running");
        assert_eq!(conditions(&status), ["True"; 5]);
        assert!(status.container("setup").is_ready());
        assert!(status.container("app").is_started());
        assert!(status.ip().starts_with("10.244.0."), "{status:?}");
        assert!(!status.field("startTime").is_empty());

        pod.exit("app", 0);
        let status = pod.wait_until("Succeeded, with no sandbox", |status| {
            status.phase() == "Succeeded" && status.condition("PodReadyToStartContainers") == "False"
        });
        let completed = "False PodCompleted";
        assert_eq!(conditions(&status), ["False", "True PodCompleted", completed, completed, "True"]);
    });
}

#[test]
fn a_terminated_container_says_why() {
    on_node(|node| {
        let agent = node.agent();
        let missing = container("missing", WORKLOAD_IMAGE).with(json!({"command": ["/no-such-program"]}));
        let pod = manifest("ends").restart("Never").app(missing).app(workload("killed"));
        let pod = agent.add(pod.app(workload("good").exits(0)).app(workload("bad").exits(42)));
        let status = pod.wait_for_state("killed", "running");
        node.containerd().kill_task(status.container("killed").id());

        let status = pod.wait_for_phase("Failed");
        assert_eq!(status.container("good").state(), "terminated Completed 0");
        assert_eq!(status.container("bad").state(), "terminated Error 42");
        assert_eq!(status.container("killed").state(), "terminated Error 137");
        assert_eq!(status.container("missing").state(), "terminated StartError 128");
        assert_eq!(status.condition("Ready"), "False PodFailed");
    });
}

#[test]
fn a_restarted_container_keeps_its_last_state() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("again"));
        let first = pod.container("app");
        assert_eq!((first.restarts(), first.last_state()), (0, String::new()));

        pod.exit("app", 3);
        pod.wait_for_restart("app", 1);
        let status = pod.wait_until("a last state", |status| !status.container("app").last_state().is_empty());
        assert_eq!(status.container("app").last_state(), "terminated Error 3");
        assert_ne!(status.container("app").id(), first.id());
    });
}

#[test]
fn a_finished_pod_keeps_its_status_and_logs_and_nothing_else() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.add(manifest("done").restart("Never").app(shell("app", "echo last words")));
        let uid = pod.wait_for_phase("Succeeded").uid().to_string();
        node.assert_nothing_left();

        assert_eq!(pod.container("app").state(), "terminated Completed 0");
        let log = paths::read(format!("{}/default_done_{uid}/app/0.log", paths::POD_LOGS));
        assert_contains(log, &["stdout F last words"]);
    });
}
