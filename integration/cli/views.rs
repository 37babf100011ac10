//! `get`, `events`, `doctor` and `/metrics`.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::*;

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[test]
fn get_has_kubectls_columns_and_shows_refused_files() {
    on_node(|node| {
        let agent = node.agent();
        assert_contains(node.podward(&["get"]).finish().assert_code(0).stderr, &["No pods"]);
        let web = agent.start(manifest("web").sidecar(workload("proxy")).app(workload("app")));
        agent.add(manifest("done").restart("Never").app(workload("app").exits(0))).wait_for_phase("Succeeded");
        agent.add(manifest("setup").init(workload("slow")).app(workload("app"))).wait_for_state("slow", "running");
        agent.start(plain_manifest("other").metadata(json!({"namespace": "edge"})));
        paths::write(format!("{}/typo.yaml", paths::MANIFESTS), "apiVersion: v1\nkind: Pod\nmetadata: {nmae: x}\n");
        agent.wait_for_event("manifest_refused");

        let output = node.podward(&["get", "pods"]).finish().assert_code(0);
        let rows: Vec<_> = output.stdout.lines().map(|line| words(line)[..4].join(" ")).collect();
        assert_eq!(
            rows,
            ["NAME READY STATUS RESTARTS", "done 0/1 Completed 0", "setup 0/1 Init:0/1 0", "web 2/2 Running 0"]
        );
        assert_contains(output.stderr, &["typo.yaml is refused", "typo.yaml:3:", "did you mean \"name\""]);
        assert!(!output.stdout.contains('\x1b'), "a pipe gets no colour");
        assert_contains(node.ask("get -A -o wide"), &["NAMESPACE", "edge", web.status().ip(), &web.manifest_path()]);

        let pod: Value = serde_json::from_str(&node.ask("get pod/web -o json")).unwrap();
        assert_eq!([&pod["kind"], &pod["status"]["phase"]], ["Pod", "Running"]);
        serde_json::from_value::<k8s_openapi::api::core::v1::Pod>(pod).expect("it is a v1.Pod");
        let yaml = paths::write("again.yaml", node.ask("get web -o yaml"));
        assert_contains(node.ask(&format!("check {yaml}")), &["Pod default/web is valid"]);
        assert_contains(node.refused("get other"), &["no pod \"other\" in namespace default"]);
        assert_eq!(node.ask("get web done -o name"), "pod/web\npod/done\n");
        node.podward(&["get", "web", "done", "--watch"]).finish().assert_code(2);
    });
}

#[test]
fn watching_shows_each_change_and_each_event_once() {
    on_node(|node| {
        let agent = node.agent();
        let table = node.podward(&["get", "-w"]);
        table.wait_for_stdout("NAME");
        let pod = agent.start(manifest("web").app(workload("app").ignores_signals()));
        let events = node.podward(&["events", "web", "-f", "-o", "json"]);
        events.wait_for_stdout("pod_ready");
        table.wait_for_stdout("Running");
        pod.delete();
        table.wait_for_stdout("Terminating");
        pod.wait_for("app signal");
        pod.exit("app", 0);
        table.wait_for_stdout("Deleted");
        events.wait_for_stdout("pod_removed");

        let name = |entry: Value| entry["event"].as_str().unwrap().to_owned();
        let followed: Vec<_> =
            events.output().stdout.lines().map(|line| name(serde_json::from_str(line).unwrap())).collect();
        agent.wait_for_event("pod_removed");
        let logged: Vec<_> = agent.output().log().into_iter().filter(|entry| entry["pod"] == "web").map(name).collect();
        assert_eq!(followed, logged);
        assert_contains(node.ask("events"), &["web/app sent SIGTERM: the pod was deleted"]);
    });
}

#[test]
fn the_metrics_count_what_happened_and_pass_promtool() {
    on_node(|node| {
        let agent = node.agent();
        let probed = agent.start(manifest("probed").app(workload("app").readiness(exec_probe("ready"))));
        probed.exit("app", 1);
        probed.wait_for_restart("app", 1);
        agent.start(manifest("deaf").grace(1).app(workload("app").ignores_signals())).delete_and_wait();

        let metrics = http_get(&format!("127.0.0.1:{API_PORT}"), "/metrics").unwrap().body;
        let expected = [
            "podward_pods{phase=\"Running\"} 1\n",
            "podward_pods{phase=\"Failed\"} 0\n",
            "podward_container_restarts_total 1\n",
            "podward_forced_kills_total 1\n",
            "podward_pod_start_duration_seconds_count 2\n",
            "podward_pod_stop_duration_seconds_count 1\n",
            "podward_event_lag_seconds_count",
            "podward_probe_results_total{probe=\"readiness\",result=\"passed\"}",
            "podward_probe_duration_seconds_bucket",
            "podward_cri_calls_total{method=\"RunPodSandbox\",result=\"ok\"} 2\n",
        ];
        assert_contains(&metrics, &expected);
        let mut promtool = Command::new(paths::program("promtool"));
        promtool
            .args(["check", "metrics"])
            .stdin(Stdio::from(std::fs::File::open(paths::write("metrics", metrics)).unwrap()));
        let checked = promtool.output().unwrap();
        assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    });
}

#[test]
fn doctor_passes_a_sound_machine() {
    on_node(|node| {
        let _agent = node.agent();
        let report = node.ask("doctor");
        assert_eq!(report.lines().filter(|line| line.starts_with("ok")).count(), 15, "{report}");
        assert_contains(report, &["cgroupfs driver", "pause:1 is present"]);
    });
}

#[test]
fn doctor_names_each_fault_with_its_fix() {
    on_bare_node(|node| {
        assert_contains(node.ask("doctor"), &["a private containerd will be started", "no agent answers"]);
        assert!(!std::path::Path::new(paths::ROOT_DIR).exists(), "doctor changes nothing");
        let absent =
            node.podward(&["doctor", "--container-runtime-endpoint", "/run/absent.sock"]).finish().assert_code(1);
        assert_contains(absent.stdout, &["FAIL  socket", "/run/absent.sock", "start containerd"]);
        node.start_containerd(PodNetwork::Absent);
        assert_contains(node.podward(&["doctor"]).finish().assert_code(1).stdout, &["FAIL  CNI", "/etc/cni/net.d"]);
    });
}
