//! The agent as a daemon: its configuration, ports, log and manners on a shared containerd.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

/// The local addresses of the node's listening TCP sockets that belong to podward.
fn listening_addresses() -> Vec<String> {
    let sockets = output_of("ss", &["--no-header", "--listening", "--tcp", "--numeric", "--processes"]);
    let podwards = sockets.lines().filter(|line| line.contains("\"podward\""));
    podwards.filter_map(|line| line.split_whitespace().nth(3)).map(String::from).collect()
}

#[test]
fn sigterm_ends_the_agent_and_leaves_pods_running() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.start(plain_manifest("survivor"));
        agent.signal(Signal::SIGTERM);
        agent.finish().assert_code(0);

        pod.exit("app", 7);
        pod.wait_for("app exit 7");
        pod.assert_never("app signal");
    });
}

#[test]
fn the_read_only_port_is_on_loopback_and_serves_a_pod_list() {
    on_node(|node| {
        node.agent();
        let address = format!("127.0.0.1:{API_PORT}");
        let list: Value = serde_json::from_str(&http_get(&address, "/pods").unwrap().body).unwrap();
        assert_eq!((&list["apiVersion"], &list["kind"]), (&json!("v1"), &json!("PodList")));
        assert_eq!(listening_addresses(), [address]);
        assert_eq!(std::fs::metadata(paths::ROOT_DIR).unwrap().permissions().mode() & 0o777, 0o700);
    });
}

#[test]
fn flags_beat_the_file_and_no_port_is_opened_unasked() {
    on_node(|node| {
        let config = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n\
                      staticPodPath: /run/nowhere\ncontainerRuntimeEndpoint: unix:///run/nowhere.sock\n";
        let config = paths::write("kubelet.yaml", config);
        node.podward(&["agent", "--config", &config, "--pod-manifest-path", &plain_manifest("flagged").save()]);
        Pod::named("flagged").wait_for("app start");
        assert_eq!(listening_addresses(), [""; 0]);
    });
}

#[test]
fn settings_that_podward_lacks_are_named_in_one_warning() {
    on_node(|node| {
        let agent = node.agent_with(json!({"cpuManagerPolicy": "static", "topologyManagerPolicy": "best-effort"}));
        let log = agent.output().stderr;
        let [warning] = log.lines().filter(|line| line.contains("ManagerPolicy")).collect::<Vec<_>>()[..] else {
            panic!("not exactly one line names them");
        };
        assert_contains(warning, &["cpuManagerPolicy", "topologyManagerPolicy"]);
    });
}

#[test]
fn the_log_is_one_flat_json_object_a_line_and_tells_a_pods_story() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(manifest("story").app(workload("app").option("--signal-code", 6)));
        let uid = pod.status().uid().to_string();
        pod.delete();
        agent.wait_for_event("pod_removed");

        let output = agent.output();
        assert_eq!(output.log().len(), output.stderr.lines().count());
        for entry in output.log() {
            assert!(["timestamp", "level", "event", "message"].iter().all(|key| entry[key].is_string()), "{entry}");
            assert!(
                entry.as_object().unwrap().values().all(|value| !value.is_object() && !value.is_array()),
                "{entry}"
            );
        }
        let story = ["pod_added", "sandbox_created", "container_started", "pod_stopping", "signal_sent", "pod_removed"];
        let told: Vec<Value> = output.log().into_iter().map(|entry| entry["event"].clone()).collect();
        assert_eq!(told.into_iter().filter(|event| story.iter().any(|step| event == step)).collect::<Vec<_>>(), story);

        let exit = agent.wait_for_event("container_exited");
        let fields = ["namespace", "pod", "uid", "container", "exit_code"].map(|key| exit[key].clone());
        assert_eq!(json!(fields), json!(["default", "story", uid, "app", 6]));
        assert_eq!(agent.wait_for_event("signal_sent")["signal"], "SIGTERM");
    });
}

#[test]
fn containers_carry_the_kubelets_labels_and_live_in_their_pods_cgroup() {
    on_node(|node| {
        let status = node.agent().start(plain_manifest("labelled")).status();
        let info = node.containerd().ctr(&["containers", "info", status.container("app").id()]);
        let info: Value = serde_json::from_str(&info).unwrap();
        let labels = ["pod.name", "pod.namespace", "pod.uid", "container.name"]
            .map(|key| info["Labels"][format!("io.kubernetes.{key}")].clone());
        assert_eq!(labels, ["labelled", "default", status.uid(), "app"]);
        let cgroup = format!("/kubepods/besteffort/pod{}/", status.uid());
        assert_contains(&info["Spec"]["linux"]["cgroupsPath"], &[&cgroup]);
        // This is also the proof that `assert_nothing_left` can see each kind of leftover.
        assert_contains(leftovers().join("\n"), &["container ", "task ", "mount ", "cgroup ", "veth ", "address "]);
    });
}

#[test]
fn the_pods_of_another_owner_are_left_alone() {
    on_node(|node| {
        let other_root = format!("{}/other-root", paths::SCRATCH);
        let folder = plain_manifest("foreign").save();
        let mut other = node.podward(&["agent", "--root-dir", &other_root, "--pod-manifest-path", &folder]);
        let foreign = Pod::named("foreign");
        foreign.wait_for("app start");
        other.kill();

        let agent = node.agent();
        agent.start(plain_manifest("own")).delete_and_wait();
        assert!(!foreign.is_listed());
        foreign.exit("app", 7);
        foreign.wait_for("app exit 7");
    });
}
