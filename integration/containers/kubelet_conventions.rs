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

#[test]
fn last_words_from_the_log_need_no_newline() {
    on_node(|node| {
        let failing = |name, script| {
            shell(name, &format!("{script}; false")).with(json!({"terminationMessagePolicy": "FallbackToLogsOnError"}))
        };
        let pod = manifest("last-words")
            .restart("Never")
            .app(failing("alone", "echo -n DONE"))
            .app(failing("after", "echo first >&2; echo -n DONE >&2"));
        let status = node.agent().add(pod).wait_for_phase("Failed");
        let message = |name| status.container(name).0["state"]["terminated"]["message"].clone();
        assert_eq!([message("alone"), message("after")], ["DONE", "first\nDONE"]);
    });
}

#[test]
fn no_volume_in_memory_can_be_swapped_where_the_kernel_allows_that() {
    on_node(|node| {
        let (folder, no_flags) = (format!("{}/trial", paths::SCRATCH), nix::mount::MsFlags::empty());
        std::fs::create_dir(&folder).unwrap();
        let is_known = nix::mount::mount(Some("tmpfs"), &*folder, Some("tmpfs"), no_flags, Some("noswap")).is_ok();
        let volumes = [
            ("memory", json!({"emptyDir": {"medium": "Memory"}})),
            ("secret", json!({"secret": {"secretName": "login"}})),
            ("downward", json!({"downwardAPI": {}})),
            ("projected", json!({"projected": {"sources": [{"secret": {"name": "login"}}]}})),
        ];
        let names = volumes.each_ref().map(|(name, _)| *name);
        let count = |options| format!("grep -cE ' /({}) tmpfs {options}' /proc/mounts", names.join("|"));
        let checks = [(&*count(""), "4"), (&*count(".*noswap"), if is_known { "4" } else { "0" })];
        let pod = manifest("resident").restart("Never").app(checking("app", &checks).mounting(&names));
        let pod = volumes.into_iter().fold(pod, |pod, (name, source)| pod.volume(name, source));
        node.assert_all_succeed(&[pod.object(), secret("login", json!({"password": "word"}))]);
    });
}
