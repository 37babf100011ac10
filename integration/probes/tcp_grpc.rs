//! The tcpSocket and grpc handlers, and every network handler over IPv6.

use serde_json::json;

use crate::harness::*;

#[test]
fn tcp_passes_on_an_open_port_and_fails_on_a_closed_one() {
    on_node(|node| {
        let agent = node.agent();
        let open = workload("open").listening().with(json!({"ports": [{"name": "web", "containerPort": HTTP_PORT}]}));
        let pod = manifest("ports").app(workload("closed").readiness(tcp(1))).app(open.readiness(tcp("web")));
        let pod = agent.add(pod);
        let status = pod.wait_until("open is ready", |status| status.container("open").is_ready());
        assert!(!status.container("closed").is_ready());
        assert_contains(agent.wait_for_event("probe_failed"), &["refused"]);
    });
}

#[test]
fn grpc_passes_only_while_the_named_service_is_serving() {
    on_node(|node| {
        node.containerd().import(&[Image::gateway()]);
        let agent = node.agent();
        let asking = |name, service| workload(name).readiness(grpc(service).failures(1));
        let pod = manifest("health").app(gateway("server")).app(asking("unknown", "no-such-service"));
        let pod = agent.add(pod.app(asking("whole", "")).app(asking("db", "db")));
        let wait_for_verdicts = |expected: [bool; 3]| {
            pod.wait_until(&format!("{expected:?}"), |status| {
                ["whole", "db", "unknown"].map(|name| status.container(name).is_ready()) == expected
            })
        };
        wait_for_verdicts([true, true, false]);

        pod.set("server", "grpc-db", "fail");
        wait_for_verdicts([true, false, false]);
        pod.set("server", "grpc-db", "pass");
        pod.set("server", "grpc", "fail");
        wait_for_verdicts([false, true, false]);
        assert_contains(agent.output().stderr, &["NOT_SERVING"]);
    });
}

#[test]
fn grpc_fails_against_a_server_of_another_kind() {
    on_node(|node| {
        let probe = grpc("").with(json!({"grpc": {"port": HTTP_PORT}})).timeout(2).failures(2);
        let pod = node.agent().add(manifest("mistaken").app(workload("app").listening().liveness(probe)));
        pod.wait_for("app signal");
        pod.assert_order(&["app tcp", "app signal"]);
    });
}

#[test]
fn every_network_handler_reaches_a_pod_that_has_only_ipv6() {
    on_bare_node(|node| {
        node.start_containerd(PodNetwork::Ipv6);
        node.containerd().import(&[Image::gateway()]);
        Pod::named("six").set("app", "ready", "headers");
        let https = http("secure").request(json!({"scheme": "HTTPS", "port": 8443}));
        let app = workload("app").listening().startup(tcp(HTTP_PORT).failures(60)).readiness(http("ready"));
        let pod = manifest("six").app(app).app(gateway("front").startup(grpc("").failures(60)).readiness(https));
        let pod = node.agent().start(pod);

        let host = format!("[{}]:{HTTP_PORT}", pod.status().ip());
        assert!(host.starts_with("[fd00:244:"), "{host}");
        assert_contains(pod.details("app head ready").join("\n"), &[&host]);
    });
}
