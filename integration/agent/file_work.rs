//! Which files the agent touches, on which thread, and what a slow disk holds up.

use serde_json::{Value, json};

use crate::harness::*;

fn mounting_config_map(name: &str) -> Manifest {
    manifest(name).volume("given", json!({"configMap": {"name": name}})).app(workload("app").mounting(&["given"]))
}

fn text(name: &str, text: &str) -> Value {
    config_map(name, json!({"text": text}))
}

#[track_caller]
fn wait_for_text(pod: &Pod, text: &str) {
    wait_until("the edit is mounted", || pod.inside("app", "cat /given/text") == text);
}

#[test]
fn an_edit_of_a_config_map_touches_only_the_volumes_of_its_users() {
    on_node(|node| {
        let agent = node.agent();
        let edit =
            |version| agent.put("maps", &[text("user", version), text("bystander", "0"), text("unused", version)]);
        edit("0");
        let [user, bystander] = ["user", "bystander"].map(|name| agent.start(mounting_config_map(name)));

        let trace = Trace::file_calls(&agent);
        for version in ["1", "2", "3"] {
            edit(version);
            node.apply(&[text("applied", version)]);
            wait_for_text(&user, version);
        }
        let calls = trace.end();
        let on_volume_of = |pod: &Pod| {
            let folder = pod.folder().unwrap().display().to_string();
            calls.iter().filter(|call| call.contains(&folder) && call.contains("/given")).collect::<Vec<_>>()
        };
        assert!(!on_volume_of(&user).is_empty(), "the trace missed the edits");
        assert_eq!(on_volume_of(&bystander), [""; 0]);
    });
}

#[test]
fn probes_keep_their_period_while_every_file_call_takes_three_seconds() {
    on_node(|node| {
        let agent = node.agent();
        agent.put("map", &[text("user", "0")]);
        let probed = agent.start(manifest("probed").app(workload("app").listening().liveness(http("live"))));
        let [user, leaving] = [mounting_config_map("user"), plain_manifest("leaving")].map(|pod| agent.start(pod));
        let crashing = agent.start(plain_manifest("crashing"));

        let trace = Trace::delay_file_calls(&agent, 3);
        let began = probed.wait_for_more(1, "app http live");
        let arriving = agent.add(plain_manifest("arriving"));
        agent.put("map", &[text("user", "1")]);
        leaving.delete();
        crashing.exit("app", 1);
        let mut describing = node.podward(&["describe", "crashing"]);
        for folder in [paths::MANIFESTS, &format!("{}/pods", paths::ROOT_DIR)] {
            wait_until(&format!("a slow call on {folder}"), || trace.has_seen(folder));
        }
        probed.wait_for_more(12, "app http live");
        let probes: Vec<f64> = probed.times("app http live").into_iter().filter(|time| *time >= began).collect();
        trace.end();
        // One call in the probe's way would make a gap of 3 s or more.
        probes.windows(2).for_each(|pair| assert_between("a gap between probes", pair[1] - pair[0], ..2.9));

        describing.finish().assert_code(0);
        arriving.wait_until_ready();
        leaving.wait_until_gone();
        crashing.wait_for_restart("app", 1);
        wait_for_text(&user, "1");
        probed.assert_count("app start", 1);
    });
}

#[test]
fn after_start_up_the_main_thread_touches_no_file() {
    on_node(|node| {
        let agent = node.agent();
        let trace = Trace::file_calls_of_main_thread(&agent);

        let ports = json!({"ports": [{"containerPort": HTTP_PORT, "hostPort": 8000}]});
        let app = workload("app").listening().readiness(http("ready")).pre_stop(exec_hook("drain")).with(ports);
        let pod = manifest("shop")
            .volume("data", json!({"persistentVolumeClaim": {"claimName": "stock"}}))
            .volume("given", json!({"secret": {"secretName": "password"}}))
            .sidecar(workload("proxy").liveness(exec_probe("live")))
            .app(app.mounting(&["data", "given"]));
        node.apply(&[claim("stock"), secret("password", json!({"text": "first"}))]);
        let pod = agent.start(pod);
        node.apply(&[secret("password", json!({"text": "second"}))]);
        wait_for_text(&pod, "second");
        pod.exit("app", 1);
        pod.wait_for_restart("app", 1);
        for command in ["get", "get all", "describe shop", "events", "timeline shop", "logs shop -c app"] {
            node.ask(command);
        }

        // The listings that follow a connection are over by then, so the next is the periodic one.
        let_pass(5.0);
        let listings = || agent.cri_calls(|method| method == "ListPodSandbox");
        let so_far = listings();
        wait_until("a relist", || listings() > so_far);
        let connections = agent.events("runtime_available").len();
        node.containerd().restart();
        wait_until("a new connection", || agent.events("runtime_available").len() > connections);
        pod.wait_until_ready();
        pod.delete_and_wait();
        node.ask("delete pvc/stock secret/password");

        // glibc reads this once, on whichever thread first shrinks a heap.
        let excused = "/proc/sys/vm/overcommit_memory";
        let mut calls = trace.end();
        calls.retain(|call| !call.contains(excused));
        assert!(calls.is_empty(), "{} calls, such as {:#?}", calls.len(), &calls[..calls.len().min(40)]);
    });
}
