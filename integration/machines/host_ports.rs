//! A program of the host on a pod's host port.

use std::net::{TcpListener, UdpSocket};

use serde_json::json;

use crate::harness::*;

#[test]
fn a_program_that_loses_its_port_to_a_pod_is_reported() {
    on_node(|node| {
        let mut agent = node.agent();
        let programs = (TcpListener::bind("[::]:81").unwrap(), UdpSocket::bind((NODE_ADDRESS, 82)).unwrap());
        let _untouched = (TcpListener::bind("127.0.0.1:83").unwrap(), UdpSocket::bind("0.0.0.0:84").unwrap());
        let ports = json!({"ports": [
            {"containerPort": 1, "hostPort": 81},
            {"containerPort": 2, "hostPort": 82, "protocol": "UDP"},
            {"containerPort": 3, "hostPort": 83, "hostIP": NODE_ADDRESS},
            {"containerPort": 4, "hostPort": 84},
        ]});
        let own = workload("app").listening().with(json!({"ports": [{"containerPort": HTTP_PORT}]}));
        agent.start(manifest("host").with(json!({"hostNetwork": true})).app(own)).wait_for("app listen");
        let pod = agent.start(manifest("taker").app(workload("app").with(ports)));
        let clashes = || {
            let problems = node.podward(&["get"]).finish().stderr;
            problems.split("host port ").skip(1).map(|rest| rest[..6].to_owned()).collect::<Vec<_>>()
        };
        wait_until("both are listed", || clashes() == ["81/TCP", "82/UDP"]);
        assert_contains(agent.wait_for_event("host_port_clash"), &["81/TCP", "default/taker", "another hostPort"]);

        drop(programs.0);
        agent.restart();
        wait_until("one is left", || clashes() == ["82/UDP"]);
        pod.delete_and_wait();
        wait_until("none is left", || clashes().is_empty());
    });
}
