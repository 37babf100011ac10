//! The pod network, host ports and the host network.

use serde_json::json;

use crate::harness::*;

#[track_caller]
fn assert_serves(pod: &Pod, address: &str) {
    pod.wait_for("app listen");
    assert_eq!(http_get(address, "/").map(|answer| answer.body).as_deref(), Some("ok"), "at {address}");
}

#[test]
fn a_pod_serves_on_its_own_address_and_on_its_host_port() {
    on_node(|node| {
        let app = workload("app").listening().with(json!({"ports": [{"containerPort": HTTP_PORT, "hostPort": 80}]}));
        let pod = node.agent().start(manifest("server").app(app));
        assert_serves(&pod, &format!("{}:{HTTP_PORT}", pod.status().ip()));
        assert_serves(&pod, &format!("{NODE_ADDRESS}:80"));
        assert!(http_get(&format!("{NODE_ADDRESS}:{HTTP_PORT}"), "/").is_none());

        pod.delete_and_wait();
        node.assert_nothing_left();
        assert!(!output_of("iptables", &["--table", "nat", "--list-rules"]).contains("--dport 80"));
    });
}

#[test]
fn the_host_network_needs_no_cni_while_other_pods_wait_for_it() {
    on_bare_node(|node| {
        node.start_containerd(PodNetwork::Absent);
        let agent = node.agent();
        let waiting = agent.add(plain_manifest("waiting"));
        let app = workload("app").listening().readiness(http("ready"));
        let host = agent.start(manifest("host").with(json!({"hostNetwork": true})).app(app));
        assert_serves(&host, &format!("127.0.0.1:{HTTP_PORT}"));
        assert_eq!(host.status().ip(), NODE_ADDRESS);
        assert_eq!(waiting.status().phase(), "Pending");
        assert_eq!(node.containerd().sandboxes("waiting"), [""; 0]);

        PodNetwork::Ipv4.configure();
        waiting.wait_until_ready();
    });
}
