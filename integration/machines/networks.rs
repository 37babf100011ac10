//! Machines without a default route, with a small MTU, with IPv6 alone, with no address, or behind a VPN.

use super::{ip, workload_tar};
use crate::harness::*;

fn on_private_containerd(node: &Node) -> Agent {
    let agent = node.agent();
    node.ask(&format!("image import {}", workload_tar()));
    agent
}

#[track_caller]
fn assert_passes(agent: &Agent, name: &str, checks: &[(&str, &str)]) -> Status {
    let pod = agent.add(manifest(name).restart("Never").app(checking("app", checks)));
    let status = pod.wait_until("its end", |status| ["Succeeded", "Failed"].contains(&status.phase()));
    assert_eq!(status.phase(), "Succeeded", "{status:?}");
    status
}

#[test]
fn without_a_default_route_the_host_ip_is_the_machines_address() {
    on_node(|node| {
        ip("route delete default\nlink add lab type bridge\naddress add 198.51.100.1/24 dev lab\nlink set lab up");
        std::fs::write("/etc/hosts", "198.51.100.1 node\n").unwrap();
        let mut agent = node.agent();
        let pod = agent.start(plain_manifest("lone"));
        assert_eq!(pod.status().field("hostIP"), "198.51.100.1");

        // As Debian has it. The pods' bridge is there by now, and is no candidate.
        ip("link delete lab");
        std::fs::write("/etc/hosts", "127.0.1.1 node\n").unwrap();
        agent.restart();
        assert_eq!(pod.status().field("hostIP"), NODE_ADDRESS);
    });
}

#[test]
fn a_pods_mtu_is_that_of_the_uplink_when_it_starts() {
    on_bare_node(|node| {
        ip("link set eth0 mtu 1380");
        let agent = on_private_containerd(node);
        assert_passes(&agent, "first", &[("cat /sys/class/net/eth0/mtu", "1380")]);
        ip("link set eth0 mtu 1300");
        assert_passes(&agent, "second", &[("cat /sys/class/net/eth0/mtu", "1300")]);
    });
}

#[test]
fn with_no_address_at_all_pods_run_and_are_probed() {
    on_bare_node(|node| {
        ip("link delete eth0");
        let agent = on_private_containerd(node);
        let pod = agent.start(manifest("offline").app(workload("app").listening().readiness(http("ready"))));
        assert_eq!(pod.status().field("hostIP"), "127.0.0.1");
        assert_contains(node.ask("doctor"), &["warn  address"]);
    });
}

#[test]
fn with_ipv6_alone_a_pod_reaches_a_neighbour() {
    on_bare_node(|node| {
        start_neighbour();
        output_of("ip", &["-netns", "neighbour", "address", "add", "2001:db8::2/64", "dev", "uplink", "nodad"]);
        ip("address flush dev eth0 scope global\naddress add 2001:db8::1/64 dev eth0 nodad");
        ip("route add ::/0 via 2001:db8::2");
        let agent = on_private_containerd(node);
        let fetch =
            "for try in $(seq 30); do wget -qO- 'http://[2001:db8::2]:8080' 2>/dev/null && break; sleep 1; done";
        assert_eq!(assert_passes(&agent, "six", &[(fetch, "ok")]).field("hostIP"), "2001:db8::1");
        assert_eq!(paths::read("/proc/sys/net/ipv6/conf/eth0/accept_ra"), "2\n");
    });
}

#[test]
fn the_private_subnet_keeps_clear_of_a_route_that_came_later() {
    on_bare_node(|node| {
        let agent = on_private_containerd(node);
        ip(&format!("route add 10.0.0.0/8 via {NEIGHBOUR_ADDRESS}"));
        let pod = agent.start(manifest("first").app(workload("app").listening().readiness(http("ready"))));
        assert!(pod.status().ip().starts_with("172.29."), "{:?}", pod.status());

        // It cannot move from under a pod.
        ip(&format!("route add 172.16.0.0/12 via {NEIGHBOUR_ADDRESS}"));
        assert_contains(node.ask("doctor"), &["warn  subnet", "172.16.0.0/12"]);
    });
}

#[test]
fn one_set_of_rules_takes_all_pods_through_a_closed_firewall_and_comes_back_after_its_reload() {
    on_bare_node(|node| {
        let neighbour = start_neighbour();
        let close = || output_of("sh", &["-c", "nft flush ruleset; iptables -P FORWARD DROP"]);
        close();
        // The network helper would stand in for the rules.
        let mut agent = node.agent_with(serde_json::json!({"enableLocalServices": false}));
        node.ask(&format!("image import {}", workload_tar()));
        let fetch = format!("timeout 20 wget -qO- {NEIGHBOUR_URL}");
        let rules = || output_of("sh", &["-c", "iptables-save | grep podward || true"]);
        assert_passes(&agent, "first", &[(&fetch, "ok")]);
        let for_one = rules();
        agent.start(plain_manifest("second"));
        assert_eq!(rules(), for_one);

        close();
        assert_passes(&agent, "third", &[(&fetch, "ok")]);
        assert_eq!(neighbour.details("server tcp"), [NODE_ADDRESS; 2]);
        output_of("iptables", &["-A", "CNI-ADMIN", "-p", "tcp", "-j", "REJECT"]);
        assert_passes(&agent, "fourth", &[(&format!("{fetch} 2>/dev/null || echo refused"), "refused")]);

        ["first", "second", "third", "fourth"].into_iter().for_each(|name| _ = Pod::named(name).delete_and_wait());
        agent.signal(nix::sys::signal::Signal::SIGTERM);
        agent.finish();
        assert_eq!(rules(), "");
    });
}
