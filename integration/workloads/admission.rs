//! Pods that the node has no room for.

use serde_json::{Value, json};

use crate::harness::*;

#[track_caller]
fn assert_refused(pod: &Pod, reason: &str, causes: &[&str]) {
    let status = pod.wait_for_phase("Failed");
    assert_eq!(status.field("reason"), reason);
    assert_contains(status.field("message"), causes);
    pod.assert_never("app start");
}

fn with_app(name: &str, fields: Value) -> Manifest {
    manifest(name).app(workload("app").with(fields))
}

#[test]
fn a_refused_pod_says_what_it_asked_and_what_is_free_and_starts_when_there_is_room() {
    on_node(|node| {
        let cores: u64 = output_of("getconf", &["_NPROCESSORS_ONLN"]).trim().parse().unwrap();
        let memory = nix::sys::sysinfo::sysinfo().unwrap().ram_total();
        let reserved = json!({"cpu": (cores - 1).to_string(), "memory": (memory - (100 << 20)).to_string()});
        let agent = node.agent_with(json!({"maxPods": 2, "systemReserved": reserved}));
        let asking = |name, requests| with_app(name, json!({"resources": {"requests": requests}}));
        let holder = agent.start(asking("holder", json!({"cpu": "600m", "memory": "60Mi"})));
        let cpu = agent.add(asking("cpu", json!({"cpu": "401m"})));
        assert_refused(&cpu, "OutOfcpu", &["401m", "400m of 1000m"]);
        let memory = agent.add(asking("memory", json!({"memory": "40961Ki"})));
        assert_refused(&memory, "OutOfmemory", &["41Mi", "40Mi of 100Mi"]);
        let fitting = agent.start(asking("fitting", json!({"cpu": "400m", "memory": "40Mi"})));
        let third = agent.add(plain_manifest("third"));
        assert_refused(&third, "OutOfpods", &["0 of 2", "maxPods"]);

        third.delete_and_wait();
        holder.delete();
        assert!(cpu.wait_for("app start") > holder.time("app exit"));
        memory.assert_never("app start");
        fitting.delete();
        memory.wait_until_ready();
    });
}

#[test]
fn a_host_port_has_one_holder_for_each_protocol_and_address() {
    on_node(|node| {
        let agent = node.agent();
        let on_port = |name, mut port: Value| {
            (port["containerPort"], port["hostPort"]) = (json!(HTTP_PORT), json!(HTTP_PORT));
            manifest(name).app(workload("app").listening().with(json!({"ports": [port]})))
        };
        let first = agent.start(on_port("first", json!({"hostIP": NODE_ADDRESS})));
        let other_address = agent.start(on_port("address", json!({"hostIP": "127.0.0.1"})));
        agent.start(on_port("protocol", json!({"protocol": "UDP"})));
        let second = agent.add(on_port("second", json!({"hostIP": NODE_ADDRESS})));
        assert_refused(&second, "NodePorts", &["8080/TCP", "default/first"]);
        let host =
            with_app("host", json!({"ports": [{"containerPort": HTTP_PORT}]})).with(json!({"hostNetwork": true}));
        assert_refused(&agent.add(host), "NodePorts", &["8080/TCP"]);

        first.delete();
        second.wait_for("app listen");
        assert!(http_get(&format!("{NODE_ADDRESS}:{HTTP_PORT}"), "/who").is_some());
        second.wait_for("app http who");
        other_address.assert_never("app http who");
    });
}

#[test]
fn a_run_cannot_take_a_host_port_from_the_agents_pod() {
    on_node(|node| {
        let on_port = |name| {
            manifest(name).app(workload("app").with(json!({"ports": [{"containerPort": 80, "hostPort": 8000}]})))
        };
        let agent = node.agent();
        agent.start(on_port("first"));
        assert_contains(
            node.run(on_port("second")).finish().assert_code(1).stderr,
            &["8000/TCP is taken by pod default/first"],
        );
    });
}
