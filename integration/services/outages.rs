//! Services through the deaths of the agent and its helper, and through a firewall's reload.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

/// `PODWARD_TEST_RATE` sets the new connections a second, and `PODWARD_TEST_OUTAGE` the seconds without an agent.
#[test]
fn no_connection_fails_while_pods_come_and_go_and_the_agent_is_dead() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse::<f64>().unwrap());
    let (rate, outage) = (setting("PODWARD_TEST_RATE", 100.0), setting("PODWARD_TEST_OUTAGE", 3.0));
    on_bare_node_for(Duration::from_secs(400), |node| {
        node.start_containerd(PodNetwork::Ipv4);
        // One client has only 28,000 ports for a minute's connections to any one address.
        std::fs::write("/proc/sys/net/ipv4/tcp_tw_reuse", "1").unwrap();
        let mut agent = node.agent();
        // A server finishes the connections that it has before it exits.
        let web = manifest("web").app(server().lingers(2.0)).template_of("Deployment", json!({"replicas": 3}));
        node.apply(&[web, web_service("web", json!({}))]);
        wait_for_endpoints(node, "web", 3);
        let asks =
            "while sleep 0.1; do nc web 80 </dev/null >> /shared/answers || echo failed >> /shared/answers; done";
        agent.start(manifest("client").app(shell("app", asks)));
        let answers = || paths::read(format!("{}/answers", paths::SHARED));
        let ([first], ip, began, clients) = (pods_of("web"), cluster_ip(node, "web"), now(), 8);
        let is_over = Arc::new(AtomicBool::new(false));
        let load = |_| {
            let (is_over, ip, mut results) = (is_over.clone(), ip.clone(), Vec::new());
            std::thread::spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    results.push(ask(&ip, 80).map(drop).map_err(|error| error.to_string()));
                    let_pass((began + results.len() as f64 * f64::from(clients) / rate - now()).max(0.0));
                }
                results
            })
        };
        let threads: Vec<_> = (0..clients).map(load).collect();
        for (answer, count) in [("fail", 2), ("pass", 3), ("fail", 2), ("pass", 3)] {
            first.set("app", "ready", answer);
            wait_for_endpoints(node, "web", count);
        }
        for pod in ["web-0", "web-1"] {
            node.ask(&format!("delete {pod}"));
            wait_for_endpoints(node, "web", 3);
        }
        agent.kill();
        let_pass(outage);
        let before = answers().len();
        wait_until("a pod finds the Service by its name", || answers().len() > before);
        agent.restart();
        let_pass(1.0);
        is_over.store(true, Ordering::Relaxed);
        let results: Vec<_> = threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        assert!(answers().lines().all(|line| line.starts_with("web-")), "{}", answers());
        let failures: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
        println!("{} connections in {:.0} s, and {} failed", results.len(), now() - began, failures.len());
        assert_eq!((failures.first(), cluster_ip(node, "web")), (None, ip));
    });
}

#[test]
fn a_killed_helper_and_one_of_another_build_are_replaced() {
    on_node(|node| {
        let mut agent = node.agent();
        let [pod] = start_web(node, &agent, json!({"type": "NodePort"}));
        let (before, first) = (get(node, "web")["spec"].clone(), network_helpers());
        kill(Pid::from_raw(first[0]), Signal::SIGKILL).unwrap();
        assert_eq!(reached(before["clusterIP"].as_str().unwrap(), 80), ["web-0"]);
        wait_until("another helper", || network_helpers().len() == 1 && network_helpers() != first);
        wait_for_endpoints(node, "web", 1);
        assert_eq!(ask_from(&pod, "web", 80).0, "web-0");

        let second = network_helpers();
        agent.restart();
        wait_for_endpoints(node, "web", 1);
        assert_eq!(network_helpers(), second);

        let lookups = "while sleep 0.02; do /workload resolve web >> /shared/found; done";
        agent.start(manifest("asker").app(shell("app", lookups)));
        std::fs::copy(paths::podward(), "/run/node/upgraded").unwrap();
        agent.kill();
        bind("/run/node/upgraded", paths::podward());
        agent.restart();
        wait_until("the old helper goes", || network_helpers().len() == 1 && network_helpers() != second);
        let found = paths::read(format!("{}/found", paths::SHARED));
        assert_eq!(json!(BTreeSet::from_iter(found.lines())), json!([before["clusterIP"]]));
        assert_eq!(get(node, "web")["spec"], before);
        assert_eq!(node.podward(&["get", "services"]).finish().stderr, "");
    });
}

#[test]
fn all_comes_back_after_a_reload_of_a_firewall_that_drops_by_default() {
    on_bare_node(|node| {
        start_neighbour();
        let mut agent = node.agent();
        node.ask(&format!("image import {}", paths::write("workload.tar", Image::docker_tar(&[Image::workload()]))));
        let check = format!("nc web 80 </dev/null && wget -qO- {NEIGHBOUR_URL}");
        let script = format!("while sleep 0.2; do timeout 2 sh -c '{check}' && echo >> /shared/reached; done");
        let with_host_port = json!({"ports": [{"containerPort": ECHO_PORT, "hostPort": 81}]});
        let ported = manifest("ported").app(workload("app").option("--echo", ECHO_PORT).with(with_host_port));
        start_web::<1>(node, &agent, json!({"type": "LoadBalancer"}));
        agent.start(ported.app(shell("client", &script)));
        let assert_restored = || {
            output_of(
                "sh",
                &[
                    "-c",
                    "nft flush ruleset; iptables -P FORWARD DROP; iptables -A INPUT -i lo -j ACCEPT; iptables -P INPUT DROP",
                ],
            );
            let count = || paths::read(format!("{}/reached", paths::SHARED)).len();
            let before = count();
            wait_until("a pod reaches a Service and the outside", || count() > before + 1);
            assert_eq!(on_neighbour(|| [80, 81].map(|port| ask(NODE_ADDRESS, port).unwrap().0)), ["web-0", "ported"]);
            assert_eq!(ask("127.0.0.1", 81).unwrap().0, "ported");
        };
        // Pods need the agent for none of this.
        agent.kill();
        assert_restored();
        output_of("iptables", &["-P", "INPUT", "ACCEPT"]);
        agent.restart();
        wait_for_endpoints(node, "web", 1);
        output_of("nft", &["flush", "ruleset"]);
        agent.wait_for_event("rules_restored");
    });
}

#[test]
fn addresses_stay_across_a_restart_and_turning_services_off_removes_all() {
    on_node(|node| {
        let mut agent = node.agent();
        let many: Vec<_> = (0..300).map(|it| web_service(&format!("web{it}"), json!({"type": "NodePort"}))).collect();
        agent.put("many", &many);
        wait_for_endpoints(node, "web299", 0);
        let table = || {
            let rows = node.ask("get services");
            Vec::from_iter(rows.lines().map(|row| row.split_whitespace().take(5).map(String::from).collect::<Vec<_>>()))
        };
        // With the first half gone, a search that began anew would find other ports free.
        agent.put("many", &many[150..]);
        wait_until("half are left", || table().len() == 151);
        let before = table();
        assert_eq!(agent.events("rules_restored").len(), 0);
        agent.signal(Signal::SIGTERM);
        agent.finish();
        wait_until("nothing is served", || traces().is_empty());
        agent.restart();
        assert_eq!(table(), before);

        let pod = agent.start(plain_manifest("stays"));
        let name_server = || pod.inside("app", "sed -n 's/nameserver //p' /etc/resolv.conf");
        assert_ne!(name_server(), NEIGHBOUR_ADDRESS);
        agent.kill();
        let _agent = node.agent_with(json!({"enableLocalServices": false}));
        wait_until("no trace", || traces().is_empty());
        assert_contains(node.refused("get services"), &["enableLocalServices"]);
        assert_eq!(name_server(), NEIGHBOUR_ADDRESS);
    });
}

#[test]
fn without_nft_pods_run_and_the_user_is_told() {
    on_node(|node| {
        bind("/dev/null", paths::program("nft"));
        let agent = node.agent();
        agent.put("web", &[servers("web", 1), web_service("web", json!({}))]);
        let [pod] = pods_of("web");
        pod.wait_until_ready();
        assert_contains(pod.inside("app", "cat /etc/resolv.conf"), &[NEIGHBOUR_ADDRESS]);
        assert_contains(agent.wait_for_event("network_failed"), &["apt-get install nftables"]);
        assert_contains(node.ask("doctor"), &["warn  services"]);
        agent.put("web", &[web_service("web", json!({}))]);
        pod.wait_until_gone();
        assert_contains(agent.wait_for_event("services_left"), &["may still get traffic"]);
    });
}

#[test]
fn names_pass_a_firewall_that_ends_in_a_refusal_and_one_of_nftables_is_named() {
    on_node(|node| {
        output_of("iptables", &["-A", "INPUT", "!", "-i", "lo", "-p", "udp", "-j", "REJECT"]);
        let agent = node.agent();
        let [pod] = start_web(node, &agent, json!({}));
        assert_eq!(ask_from(&pod, "web", 80).0, "web-0");

        let chain =
            "add table inet wall; add chain inet wall input { type filter hook input priority 0; policy drop; }";
        output_of("nft", &[&format!("{chain}; add rule inet wall input meta l4proto tcp accept")]);
        let fix = "ct mark & 0x1000 != 0 accept";
        assert_contains(agent.wait_for_event("network_failed"), &["inet wall input", fix]);
        assert_contains(node.ask("doctor"), &["warn  services"]);
        output_of("nft", &[&format!("add rule inet wall input {fix}")]);
        wait_until("no problem", || node.podward(&["get", "services"]).finish().stderr.is_empty());
        assert_eq!(ask_from(&pod, "web", 80).0, "web-0");
    });
}

#[test]
fn a_pod_on_the_hosts_network_resolves_names_while_the_agent_is_dead() {
    on_node(|node| {
        let mut agent = node.agent();
        agent.put("web", &[web_service("web", json!({}))]);
        let on_host = json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"});
        let lookups = "while sleep 0.1; do /workload resolve web >> /shared/found; done";
        agent.start(manifest("asker").with(on_host).app(shell("app", lookups)));
        let (ip, found) = (cluster_ip(node, "web"), || paths::read(format!("{}/found", paths::SHARED)));
        agent.kill();
        let before = found().lines().count();
        wait_until("more lookups", || found().lines().count() > before + 10);
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(found().lines())), [ip]);
    });
}
