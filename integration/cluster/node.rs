//! The Node itself: its registration, status and credentials.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::*;

#[test]
fn the_node_describes_itself_and_is_not_ready_while_containerd_is_away() {
    on_node(|node| {
        let plane = ControlPlane::start();
        let (kube, kubeconfig) = (&plane.kube, plane.kubeconfig_of_node(NODE_NAME));
        let settings = json!({
            "maxPods": 42, "systemReserved": {"memory": "1Gi"}, "nodeLeaseDurationSeconds": 4, "healthzPort": 10248,
        });
        let flags =
            ["--kubeconfig", &kubeconfig, "--node-labels=rack=r1", "--register-with-taints=edge=yes:NoSchedule"];
        let mut agent = plane.spawn_node(settings, &flags);
        kube.wait_for_node(NODE_NAME);
        let object = kube.get("node node");
        let (labels, status) = (&object["metadata"]["labels"], &object["status"]);
        assert_eq!(
            [&labels["rack"], &labels["kubernetes.io/os"], &labels["kubernetes.io/hostname"]],
            ["r1", "linux", "node"]
        );
        assert_eq!(object["spec"]["taints"], json!([{"key": "edge", "value": "yes", "effect": "NoSchedule"}]));
        assert_eq!(status["addresses"][0], json!({"type": "InternalIP", "address": NODE_ADDRESS}));
        assert_eq!([&status["capacity"]["pods"], &status["allocatable"]["pods"]], ["42", "42"]);
        assert_ne!(status["capacity"]["memory"], status["allocatable"]["memory"]);
        assert_contains(status, &["containerd://", WORKLOAD_IMAGE, "MemoryPressure", "+podward-"]);
        assert_eq!(http_get("127.0.0.1:10248", "/healthz").map(|answer| answer.status), Some(200));

        let lease = || kube.get("lease node -n kube-node-lease");
        let first = wait_for("the Lease", || Some(lease()).filter(|lease| !lease.is_null()));
        assert_eq!(first["metadata"]["ownerReferences"][0]["uid"], object["metadata"]["uid"]);
        wait_until("its renewal", || lease()["spec"]["renewTime"] != first["spec"]["renewTime"]);

        node.containerd().kill();
        wait_until("NotReady", || Status(kube.get("node node")).condition("Ready") == "False KubeletNotReady");
        assert_eq!(kube.wait_for_event("node", "NodeNotReady", 1), "containerd is not answering");
        node.containerd().restart();
        kube.wait_for_node(NODE_NAME);

        // What the control plane writes after a silence is put right, and a restart keeps the Node.
        agent.restart();
        let unknown = r#"{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}"#;
        kube.ask(&format!("patch node node --subresource=status -p {unknown}"));
        kube.wait_for_node(NODE_NAME);
        assert_eq!(kube.get("node node")["metadata"]["uid"], object["metadata"]["uid"]);
        assert_eq!(agent.events("cluster_refused"), Vec::<serde_json::Value>::new());
    });
}

#[test]
fn a_token_gets_the_node_a_certificate_which_is_renewed_before_it_expires() {
    on_node(|_| {
        let plane = ControlPlane::start_with("--cluster-signing-duration=20s");
        let (kube, token) = (&plane.kube, "abcdef.0123456789abcdef");
        kube.ask(
            "create secret generic bootstrap-token-abcdef -n kube-system --type=bootstrap.kubernetes.io/token \
             --from-literal=token-id=abcdef --from-literal=token-secret=0123456789abcdef \
             --from-literal=usage-bootstrap-authentication=true",
        );
        let requests = "system:certificates.k8s.io:certificatesigningrequests";
        kube.grant("system:node-bootstrapper", "--group=system:bootstrappers");
        kube.grant(&format!("{requests}:selfnodeclient"), "--group=system:nodes");
        let bootstrap = plane.authority.kubeconfig("bootstrap", json!({"token": token}));
        let [kubeconfig, certificates] =
            ["kubelet.conf", "certificates"].map(|name| format!("{}/{name}", paths::SCRATCH));
        let flags = ["--kubeconfig", &kubeconfig, "--bootstrap-kubeconfig", &bootstrap, "--cert-dir", &certificates];
        let mut agent = plane.spawn_node(json!({}), &flags);

        // A control plane is often made of local pods, so those must not wait for it.
        agent.add(plain_manifest("early")).wait_for("app start");
        let hint = agent.wait_for_event("certificate_requested");
        let command = hint["message"].as_str().and_then(|text| text.split('`').nth(1)?.strip_prefix("kubectl "));
        kube.ask(command.expect("the log says how to approve it"));
        kube.wait_for_node(NODE_NAME);
        let current = format!("{certificates}/kubelet-client-current.pem");
        assert_eq!(std::fs::metadata(&current).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(paths::read(&kubeconfig).contains(&current) && !paths::read(&kubeconfig).contains(token));

        // With the token gone and the first certificate expired, only a renewed one can do this.
        std::fs::remove_file(bootstrap).unwrap();
        wait_until("two renewals", || agent.events("certificate_issued").len() >= 3);
        assert_eq!(paths::entries(&certificates).len(), 2, "the link and the latest file");
        kube.start(plain_manifest("late"));
        agent.restart();
        kube.start(plain_manifest("later"));
        assert!(!agent.output().stderr.contains("0123456789abcdef") && !agent.output().stderr.contains("PRIVATE KEY"));
    });
}

#[test]
fn a_kubeconfig_or_certificate_that_cannot_be_used_stops_the_agent_with_the_cause() {
    on_node(|node| {
        let failure = |flags: &[&str]| node.podward(&[&["agent"], flags].concat()).finish().assert_code(1).stderr;
        assert_contains(failure(&["--kubeconfig", "/absent"]), &["/absent", "No such file", "--bootstrap-kubeconfig"]);
        let good = Authority::new("ca").kubeconfig_for("system:node:node", "system:nodes");
        assert_contains(failure(&["--kubeconfig", &good, "--hostname-override", "a/b"]), &["cannot be a Node's name"]);
        let config = paths::write("bad.json", json!({"tlsCertFile": good, "tlsPrivateKeyFile": good}).to_string());
        assert_contains(failure(&["--kubeconfig", &good, "--config", &config]), &[&good, "PEM"]);
    });
}

#[test]
fn a_local_pod_has_a_mirror_for_as_long_as_it_exists() {
    on_cluster(|node, plane, agent| {
        let kube = &plane.kube;
        let app = workload("app").mounting(&["settings"]).with(json!({"envFrom": [{"configMapRef": {"name": "own"}}]}));
        let pod = manifest("local").volume("settings", json!({"configMap": {"name": "own"}})).app(app);
        agent.put("local", &[pod.object(), config_map("own", json!({"KEY": "local"}))]);
        let (mirror, local) = (kube.pod("local-node"), Pod::named("local"));
        let first = mirror.wait_until_ready();
        let uid = Pod::named("local-node").status().uid().to_owned();
        assert_eq!(first.0["metadata"]["annotations"]["kubernetes.io/config.mirror"], uid);
        assert_eq!(kube.sh("local-node", "echo $KEY"), "local\n");
        assert_contains(kube.ask("describe pod local-node"), &["Node/node", "Started"]);

        kube.ask("delete pod local-node --wait=false");
        mirror.wait_until("a new mirror", |status| status.uid() != first.uid() && status.is_ready());
        let relabelled = pod.metadata(json!({"labels": {"tier": "edge"}}));
        agent.put("local", &[relabelled.object(), config_map("own", json!({"KEY": "local"}))]);
        mirror.wait_until("the label", |status| status.0["metadata"]["labels"]["tier"] == "edge" && status.is_ready());
        local.assert_count("app start", 1);
        local.assert_never("app signal");

        agent.put("local", &[plain_manifest("set").template_of("Deployment", json!({"replicas": 2}))]);
        let replicas = kube.wait_for_replicas("set", 2);
        assert_eq!([replicas[0].name(), replicas[1].name()], ["set-0-node", "set-1-node"]);
        mirror.wait_until_gone();
        agent.remove("local");
        kube.wait_for_replicas("set", 0);
        node.assert_nothing_left();
    });
}

#[test]
fn the_scenarios_run_against_a_kubeconfig_from_outside() {
    on_cluster(|_, plane, _| {
        let mut scenario = std::process::Command::new(std::env::current_exe().unwrap());
        scenario.arg("cluster::scenarios::kubectl_logs").env("PODWARD_TEST_KUBECONFIG", plane.kube.kubeconfig());
        scenario.env("PODWARD_TEST_NODE", NODE_NAME).env("PODWARD_TEST_IMPORT", "ctr -n k8s.io images import -");
        assert_contains(Process::spawn("scenario", scenario).finish().assert_code(0).stdout, &["ok. 1 passed"]);
    });
}

#[test]
fn a_shutdown_fails_the_clusters_pods_and_says_so_before_it_goes_on() {
    on_node(|_| {
        let (logind, plane) = (Logind::start(), ControlPlane::start());
        let (kube, _agent) = (&plane.kube, plane.join(json!({"shutdownGracePeriod": "300s"})));
        let pod = kube.start(manifest("web").grace(300).app(workload("app").ignores_signals()));
        logind.announce_shutdown(true);
        pod.wait_for("app signal");
        wait_until("NotReady", || Status(kube.get("node node")).condition("Ready") == "False KubeletNotReady");
        let late = kube.add(plain_manifest("late").with(json!({"nodeName": NODE_NAME})));
        assert_eq!(late.wait_for_phase("Failed").field("reason"), "NodeShutdown");
        assert_eq!(pod.wait_until_not_ready().phase(), "Running");

        pod.exit("app", 0);
        wait_until("the lock's release", || !logind.is_delayed());
        let status = pod.status();
        assert_eq!((status.phase(), status.field("reason")), ("Failed", "Terminated"));
        assert_eq!(status.condition("DisruptionTarget"), "True TerminationByKubelet");
    });
}
