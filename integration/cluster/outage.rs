//! Two Nodes, and a control plane that goes away.

use serde_json::json;

use crate::harness::*;

#[test]
fn two_nodes_share_a_deployment_and_draining_one_moves_its_pods() {
    on_cluster(|node, plane, _| {
        plane.join_neighbour();
        let kube = &plane.kube;
        let spread = json!({
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": "web"}},
        });
        let pod = plain_manifest("web").with(json!({"topologySpreadConstraints": [spread]}));
        kube.apply(&[pod.template_of("Deployment", json!({"replicas": 4}))]);
        let on_neighbour = |pod: &Status| pod.0["spec"]["nodeName"] == "neighbour";
        let (far, near): (Vec<_>, Vec<_>) = kube.wait_for_replicas("web", 4).into_iter().partition(on_neighbour);
        assert_eq!((far.len(), far[0].field("hostIP"), near[0].field("hostIP")), (2, NEIGHBOUR_ADDRESS, NODE_ADDRESS));
        assert_eq!(kube.sh(far[0].name(), "hostname -i").trim(), far[0].ip());
        assert!(far[0].ip().starts_with("10.244.1.") && near[0].ip().starts_with("10.244.0."));

        near.iter().for_each(|pod| _ = kube.pod(pod.name()).wait_for("app start"));
        kube.ask("drain node --timeout=60s");
        assert!(kube.wait_for_replicas("web", 4).iter().all(on_neighbour));
        near.iter().for_each(|pod| kube.pod(pod.name()).assert_order(&["app signal SIGTERM", "app exit 0"]));
        far.iter().for_each(|pod| kube.pod(pod.name()).assert_never("app signal"));
        assert_eq!(node.containerd().ctr(&["containers", "list", "--quiet"]), "");
    });
}

#[test]
fn without_the_api_server_pods_run_probe_and_restart_and_status_catches_up() {
    on_cluster(|_, plane, agent| {
        let kube = plane.kube.clone();
        kube.apply(&[secret("keys", json!({"PASSWORD": "hunter2hunter2"}))]);
        let steady =
            kube.start(manifest("steady").app(workload("app").listening().readiness(http("ready").failures(1))));
        let needy = workload("app")
            .listening()
            .liveness(http("live"))
            .with(json!({"envFrom": [{"secretRef": {"name": "keys"}}]}));
        let needy = kube.start(manifest("needy").app(needy));
        let job = kube.start(plain_manifest("job").restart("Never"));
        let id = steady.container("app").id().to_owned();

        plane.api_server.kill();
        needy.exit("app", 1);
        needy.wait_for_nth(2, "app start");
        agent.restart();
        agent.wait_for_event("cluster_unavailable");
        needy.set("app", "live", "fail");
        needy.wait_for("app signal");
        needy.set("app", "live", "pass");
        needy.wait_for_nth(3, "app start");
        steady.set("app", "ready", "fail");
        job.exit("app", 0);
        Pod::named("steady").wait_until_not_ready();
        Pod::named("job").wait_for_phase("Succeeded");

        plane.restart_api_server();
        needy.wait_for_restart("app", 2);
        job.wait_for_phase("Succeeded");
        assert_eq!(steady.wait_until_not_ready().container("app").id(), id);
        steady.assert_count("app start", 1);
        steady.assert_never("app signal");
        kube.wait_for_event("needy", "Killing", 1);
        assert_eq!(
            wait_for("exec", || kube.attempt("exec needy -- sh -c env").ok()).matches("hunter2hunter2").count(),
            1
        );
    });
}

#[test]
fn after_a_reboot_a_pod_of_the_cluster_waits_until_it_is_listed() {
    on_cluster(|node, plane, agent| {
        let kube = plane.kube.clone();
        let [ours, moved] = ["ours", "moved"].map(|name| kube.start(plain_manifest(name)));
        let local = agent.add(plain_manifest("local"));
        local.wait_for("app start");
        agent.kill();
        kube.ask("delete pod moved --force --grace-period=0");
        node.cut_power(agent);
        node.containerd().restart();
        agent.restart();

        local.wait_for_nth(2, "app start");
        let is_waiting = |status: &Status| status.container("app").waiting_message().contains("has not confirmed");
        ["ours", "moved"].iter().for_each(|name| _ = Pod::named(name).wait_until("the cause", is_waiting));
        assert_eq!([&ours, &moved].map(|pod| pod.count("app start")), [1, 1]);

        plane.restart_after_power_cut();
        ours.wait_for_restart("app", 1);
        Pod::named("moved").wait_until_gone();
        moved.assert_count("app start", 1);
    });
}
