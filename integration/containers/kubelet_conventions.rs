//! What tools that were made for the kubelet rely on: labels, log paths and termination messages.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn labels_and_log_paths_are_the_kubelets() {
    on_node(|node| {
        let app = workload("app");
        let metadata = json!({"namespace": "shop", "labels": {"tier": "back", "io.kubernetes.pod.name": "forged"}});
        let pod = node.agent().start(manifest("web").metadata(metadata).app(app));
        pod.exit("app", 1);
        let status = pod.wait_for_restart("app", 1);
        let (uid, id, sandbox) =
            (status.uid(), status.container("app").id().to_owned(), node.containerd().sandboxes("web"));
        let mut info =
            |id: &str| serde_json::from_str::<Value>(&node.containerd().ctr(&["containers", "info", id])).unwrap();
        let (container, sandbox) = (info(&id), info(&sandbox[0]));
        for labels in [&container["Labels"], &sandbox["Labels"]] {
            let label = |name| labels[format!("io.kubernetes.pod.{name}")].clone();
            assert_eq!(["name", "namespace", "uid"].map(label), ["web", "shop", uid]);
        }
        assert_eq!(container["Labels"]["io.kubernetes.container.name"], "app");
        assert_eq!([&sandbox["Labels"]["tier"], &container["Labels"]["tier"]], [&json!("back"), &Value::Null]);

        let log = format!("{}/shop_web_{uid}/app/1.log", paths::POD_LOGS);
        let link = format!("/var/log/containers/web_shop_app-{id}.log");
        wait_until("output behind the link", || paths::read(&link).ends_with(" stdout F start\n"));
        assert_eq!(std::fs::read_link(&link).unwrap().to_str(), Some(&*log));
        assert_contains(paths::read(log.replace("1.log", "0.log")), &[" stdout F exit 1\n"]);
        pod.delete_and_wait();
        assert_eq!([paths::POD_LOGS, "/var/log/containers"].map(|folder| paths::entries(folder).len()), [0, 0]);
    });
}

#[test]
fn a_termination_message_comes_from_its_file_or_from_the_log_of_a_failure() {
    on_node(|node| {
        let fallback = json!({"terminationMessagePolicy": "FallbackToLogsOnError"});
        let elsewhere = json!({"terminationMessagePath": "/tmp/last", "securityContext": {"runAsUser": 1000}});
        let pod = manifest("last-words")
            .restart("Never")
            // This also shows that the other tests' checks can fail.
            .app(checking("default", &[("echo yes", "no")]))
            .app(shell("moved", "printf done > /tmp/last").with(elsewhere))
            .app(shell("failed", "seq 100; exit 1").with(fallback.clone()))
            .app(shell("fine", "echo chatter").with(fallback));
        let status = node.agent().add(pod).wait_for_phase("Failed");
        let message = |name| status.container(name).0["state"]["terminated"]["message"].clone();
        assert_eq!(status.container("default").state(), "terminated Error 1");
        assert_eq!(message("default"), "'echo yes' gave 'yes', not 'no'\n");
        assert_eq!(message("moved"), "done");
        assert_eq!(message("failed"), (21..=100).map(|line| format!("{line}\n")).collect::<String>());
        assert_eq!(message("fine"), Value::Null);
    });
}
