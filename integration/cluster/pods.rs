//! What a cluster can do to a pod that a file cannot: gates, edits, and its kinds of deletion.

use serde_json::json;

use crate::harness::*;

#[test]
fn status_follows_gates_a_new_sandbox_and_a_crash_loop() {
    on_cluster(|node, plane, agent| {
        let kube = &plane.kube;
        let gated =
            manifest("gated").restart("OnFailure").init(workload("setup").exits_after(1.0, 0)).app(workload("app"));
        let pod = kube.add(gated.with(json!({"readinessGates": [{"conditionType": "example.com/lb"}]})));
        let first = pod.wait_until("containers ready", |status| status.condition("ContainersReady") == "True");
        assert_eq!(first.condition("Ready"), "False ReadinessGatesNotReady");
        assert_eq!((first.field("hostIP"), &first.0["status"]["observedGeneration"]), (NODE_ADDRESS, &json!(1)));
        assert_contains(node.ask("describe gated"), &["readiness gates are closed: example.com/lb"]);
        let set = |kind: &str, truth: &str| {
            let patch = json!({"status": {"conditions": [{"type": kind, "status": truth}]}});
            kube.ask(&format!("patch pod gated --subresource=status -p {patch}"));
        };
        set("example.com/lb", "True");
        pod.wait_until_ready();
        // The control plane does this to the pods of a silent Node.
        set("Ready", "False");
        pod.wait_until_ready();

        let sandbox = node.containerd().sandboxes("gated").remove(0);
        node.containerd().kill_task(&sandbox);
        let second = pod.wait_until("a new address", |status| status.is_ready() && status.ip() != first.ip());
        assert_eq!(second.0["status"]["podIPs"], json!([{"ip": second.ip()}]));
        assert_eq!((second.condition("example.com/lb").as_str(), second.container("app").restarts()), ("True", 1));
        pod.wait_until("the second run of the init", |status| status.container("setup").restarts() == 1);
        set("example.com/lb", "False");
        pod.wait_until_not_ready();

        // Here the gate is open before the Node has seen the pod.
        kube.ask("delete pod gated");
        agent.kill();
        kube.add(
            plain_manifest("gated").with(json!({"nodeName": NODE_NAME, "readinessGates": [{"conditionType": "lb"}]})),
        );
        set("lb", "True");
        agent.restart();
        pod.wait_until_ready();

        let looping = kube.add(manifest("looping").app(workload("app").exits(3)));
        assert_contains(kube.wait_for_event("looping", "BackOff", 2), &["crash loop", "code 3"]);
        assert_eq!(looping.status().container("app").last_state(), "terminated Error 3");
    });
}

#[test]
fn an_image_edit_restarts_that_container_alone() {
    on_cluster(|node, plane, agent| {
        let kube = &plane.kube;
        node.containerd().import(&[Image::named("podward.test/workload:2").with_file("version", "2")]);
        let app = workload("app").pre_stop(exec_hook("down"));
        let pod =
            kube.start(manifest("edited").restart("Never").sidecar(workload("proxy")).app(app).app(workload("other")));
        let before = pod.status();
        kube.ask("set image pod/edited app=podward.test/workload:2");
        let after = pod.wait_for_restart("app", 1);
        assert_eq!((kube.sh("edited", "cat /version").as_str(), after.ip()), ("2", before.ip()));
        pod.assert_order(&["app hook-done down", "app signal SIGTERM", "app exit 0"]);

        // An edit that podward cannot follow harms nothing, and one made while it is down is not missed.
        kube.ask("set image pod/edited app=NOT_AN_IMAGE");
        assert_contains(kube.wait_for_event("edited", "Unsupported", 1), &["runs on", "not an image reference"]);
        agent.kill();
        kube.ask("set image pod/edited app=podward.test/workload:2 proxy=podward.test/workload:2");
        agent.restart();
        pod.wait_for_restart("proxy", 1);
        assert_eq!(["app", "proxy", "other"].map(|name| pod.count(&format!("{name} signal"))), [1, 1, 0]);
    });
}

#[test]
fn a_deletion_can_be_shortened_or_forced_and_ends_in_a_phase() {
    on_cluster(|node, plane, agent| {
        let kube = &plane.kube;
        let kept = json!({"finalizers": ["example.com/keep"]});
        let stubborn = |name| manifest(name).grace(300).app(workload("app").ignores_signals());
        let [clean, shortened, forced] =
            [plain_manifest("clean").metadata(kept.clone()), stubborn("shortened").metadata(kept), stubborn("forced")]
                .map(|manifest| kube.start(manifest));
        assert_contains(node.refused("delete clean"), &["belongs to the cluster"]);

        kube.ask("delete pod clean shortened --wait=false");
        assert_eq!(clean.wait_for_phase("Succeeded").container("app").state(), "terminated Completed 0");
        shortened.wait_for("app signal");
        agent.restart();
        holds_for(2.0, "its grace goes on", || shortened.container("app").state() == "running");
        kube.ask("delete pod shortened --grace-period=1 --wait=false");
        assert_eq!(shortened.wait_for_phase("Failed").container("app").state(), "terminated Error 137");
        shortened.assert_count("app signal", 1);

        // A namesake follows at once, and must neither run beside the old one nor get its status.
        kube.ask("delete pod forced --force --grace-period=0");
        kube.add(plain_manifest("forced"));
        assert!(forced.wait_for_nth(2, "app start") > forced.time("app signal") + 1.0);
        assert_eq!(forced.wait_until_ready().container("app").restarts(), 0);
        kube.ask("delete pod forced");
        node.assert_nothing_left();
        wait_until("no file of any pod", || pod_files().is_empty());
    });
}

#[test]
fn a_pod_that_does_not_fit_fails_and_one_that_needs_what_we_lack_says_so() {
    on_cluster(|node, plane, agent| {
        let kube = &plane.kube;
        let bound = |name, app: Container| manifest(name).with(json!({"nodeName": NODE_NAME})).app(app);
        let asking = |limits| workload("app").with(json!({"resources": {"limits": limits}}));
        let inline = bound("inline", workload("app").mounting(&["data"]))
            .volume("data", json!({"nfs": {"server": "x", "path": "/"}}));
        let strict = json!({"supplementalGroupsPolicy": "Strict"});
        let unsupported = [
            (inline, "nfs volumes"),
            (bound("traced", workload("app")).with(json!({"securityContext": strict})), "the image's own groups"),
        ];
        for (manifest, cause) in unsupported {
            let pod = kube.add(manifest);
            let status = pod.wait_until("a reason", |status| status.field("reason") == "Unsupported");
            assert_eq!(status.phase(), "Pending");
            assert_contains(status.field("message"), &[cause]);
            assert_contains(kube.wait_for_event(&pod.name, "Unsupported", 1), &[cause]);
            pod.assert_never("app start");
        }

        let greedy = kube.add(bound("greedy", asking(json!({"cpu": 10_000}))));
        assert_eq!(greedy.wait_for_phase("Failed").field("reason"), "OutOfcpu");
        kube.wait_for_event("greedy", "OutOfcpu", 1);
        let done = kube.add(bound("done", workload("app").exits(0)).restart("Never"));
        done.wait_for_phase("Succeeded");
        // Even without its record, a pod that the cluster knows to have ended does not run again.
        wait_until("its release", || {
            node.containerd().sandboxes("done").is_empty() && !done.folder().unwrap().join("files").exists()
        });
        agent.kill();
        std::fs::remove_dir_all(done.folder().unwrap()).unwrap();
        agent.restart();
        kube.start(plain_manifest("after"));
        done.assert_count("app start", 1);

        kube.ask("delete pods --all --timeout=60s");
        node.assert_nothing_left();
    });
}
