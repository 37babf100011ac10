//! Where connections go.

use std::io::{ErrorKind, Write};
use std::net::TcpListener;

use super::*;

#[test]
fn a_cluster_ip_leads_from_the_host_and_from_pods_to_the_ready_pods() {
    on_node(|node| {
        let mut agent = node.agent();
        let [first, second] = start_web(node, &agent, json!({}));
        let (ip, client) = (cluster_ip(node, "web"), agent.start(plain_manifest("client")));
        assert_eq!(reached(&ip, 80), ["web-0", "web-1"]);
        assert_eq!(ask_from(&client, "web", 80).1, client.status().ip());
        assert_eq!(client.inside("app", "echo $WEB_SERVICE_HOST $WEB_PORT_80_UDP_PORT"), format!("{ip} 80"));

        let mut open = std::iter::repeat_with(|| connect(&ip, 80).unwrap());
        let mut open = open.find_map(|mut it| (greeting(&mut it).unwrap().0 == "web-1").then_some(it)).unwrap();
        let flow = std::iter::repeat_with(|| udp_to(&ip, 80)).find(|it| ask_over(it).unwrap().0 == "web-1").unwrap();
        second.set("app", "ready", "fail");
        wait_for_endpoints(node, "web", 1);
        assert_eq!(reached(&ip, 80), ["web-0"]);
        assert_eq!(ask_from(&first, "web", 80).0, "web-0");
        open.get_mut().write_all(b"?").unwrap();
        assert_eq!(greeting(&mut open).unwrap().0, "web-1");
        wait_until("the UDP flow moves", || ask_over(&flow).is_ok_and(|(pod, _)| pod == "web-0"));

        first.set("app", "ready", "fail");
        wait_for_endpoints(node, "web", 0);
        assert_eq!([80, 81].map(|port| ask(&ip, port).unwrap_err().kind()), [ErrorKind::ConnectionRefused; 2]);
        assert_eq!(ask_over(&udp_to(&ip, 80)).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        let causes: Vec<_> = agent.events("endpoints_changed").iter().map(|it| it["cause"].clone()).collect();
        assert_eq!(causes, ["it is ready", "it is ready", "it is not ready", "it is not ready"]);

        agent.remove("web");
        client.delete();
        wait_until("no pod", || agent.pods().is_empty());
        agent.signal(nix::sys::signal::Signal::SIGTERM);
        agent.finish();
        wait_until("no trace", || traces().is_empty());
    });
}

#[test]
fn a_pod_has_left_before_its_hook_and_serves_on_only_if_no_other_can() {
    on_node(|node| {
        let agent = node.agent();
        let hook = "for try in `seq 30`; do nc web 80 </dev/null; done | cut -d' ' -f1 | sort -u > /shared/$0; sleep 2";
        let pod = |name: &str| {
            let app = server().pre_stop(exec(&["sh", "-c", hook, name]));
            agent.start(manifest(name).metadata(json!({"labels": {"app": "web"}})).app(app))
        };
        agent.put("service", &[web_service("web", json!({}))]);
        let [first, last] = ["first", "last"].map(pod);
        wait_for_endpoints(node, "web", 2);
        for pod in [first, last] {
            pod.delete_and_wait();
        }
        assert_eq!(["first", "last"].map(|name| paths::read(format!("{}/{name}", paths::SHARED))), ["last\n"; 2]);
        assert_contains(node.ask("timeline first -o json"), &["left its Services"]);
    });
}

#[test]
fn node_ports_load_balancers_and_external_ips_serve_other_machines() {
    on_node(|node| {
        start_neighbour();
        output_of("ip", &["-netns", "neighbour", "route", "add", "default", "via", NODE_ADDRESS]);
        let agent = node.agent();
        start_web::<1>(node, &agent, json!({"type": "LoadBalancer", "externalIPs": ["198.51.100.7"]}));
        let spec = get(node, "web")["spec"].clone();
        let [tcp, udp] = [0, 1].map(|index| spec["ports"][index]["nodePort"].as_u64().unwrap() as u16);
        let as_it_is = ("web-0".to_owned(), NEIGHBOUR_ADDRESS.to_owned());
        for (host, tcp, udp) in [(NODE_ADDRESS, tcp, udp), (NODE_ADDRESS, 80, 80), ("198.51.100.7", 80, 80)] {
            assert_eq!(on_neighbour(|| ask(host, tcp).unwrap()), as_it_is);
            assert_eq!(on_neighbour(|| ask_over(&udp_to(host, udp)).unwrap()), as_it_is);
            assert_eq!(ask(host, tcp).unwrap().0, "web-0");
        }
        assert_eq!([ask("127.0.0.1", tcp), ask_over(&udp_to("127.0.0.1", 80))].map(|it| it.unwrap().0), ["web-0"; 2]);
        assert_eq!(ask("127.0.1.1", tcp).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        let ip = spec["clusterIP"].as_str().unwrap();
        assert!(on_neighbour(|| ask_over(&udp_to(ip, 80))).is_err());

        let guarded = json!({"type": "LoadBalancer", "loadBalancerSourceRanges": [format!("{NODE_ADDRESS}/32")]});
        agent.put("web", &[servers("web", 1), web_service("web", guarded)]);
        wait_until("the edit", || get(node, "web")["spec"]["externalIPs"].is_null());
        // The rules follow the object a moment later.
        wait_until("the neighbour is shut out", || on_neighbour(|| ask_over(&udp_to(NODE_ADDRESS, 80))).is_err());
        assert_eq!(
            [ask(NODE_ADDRESS, 80).unwrap().0, on_neighbour(|| ask(NODE_ADDRESS, tcp).unwrap().0)],
            ["web-0"; 2]
        );
    });
}

#[test]
fn a_port_that_is_taken_is_reported_and_opens_when_it_is_free() {
    on_node(|node| {
        let (agent, program) = (node.agent(), TcpListener::bind("0.0.0.0:80").unwrap());
        start_web::<1>(node, &agent, json!({"type": "LoadBalancer"}));
        agent.put("rival", &[web_service("rival", json!({"type": "LoadBalancer"}))]);
        wait_for_endpoints(node, "rival", 1);
        let problems = node.podward(&["get", "services"]).finish().stderr;
        assert_contains(problems, &["80/TCP", "a program of the host", "80/UDP", "Service default/web has it"]);
        let client = TcpStream::connect((NODE_ADDRESS, 80)).unwrap();
        assert_eq!(program.accept().unwrap().1, client.local_addr().unwrap());

        agent.remove("rival");
        drop((client, program));
        wait_until("the port opens", || ask(NODE_ADDRESS, 80).is_ok());
        assert_eq!(TcpListener::bind("0.0.0.0:80").unwrap_err().kind(), ErrorKind::AddrInUse);
        wait_until("no problem", || node.podward(&["get", "services"]).finish().stderr.is_empty());
    });
}

#[test]
fn a_service_leaves_its_port_to_a_pod_and_to_another_owners_cluster_ip() {
    on_node(|node| {
        let agent = node.agent();
        start_web::<1>(node, &agent, json!({"type": "LoadBalancer"}));
        let app = workload("app")
            .option("--echo", 80)
            .with(json!({"ports": [{"containerPort": 80}, {"containerPort": 80, "protocol": "UDP"}]}));
        let direct = agent.start(manifest("direct").with(json!({"hostNetwork": true})).app(app));
        wait_until("the pod has the port", || ask(NODE_ADDRESS, 80).is_ok_and(|(pod, _)| pod == "direct"));
        assert_contains(agent.wait_for_event("service_refused"), &["pod default/direct has it"]);
        assert_eq!(direct.count("app start"), 1);
        direct.delete_and_wait();
        wait_until("the Service has it again", || ask(NODE_ADDRESS, 80).is_ok_and(|(pod, _)| pod == "web-0"));

        start_web::<1>(node, &agent, json!({}));
        wait_until("the port is free", || TcpListener::bind("0.0.0.0:80").is_ok());
        let other = manifest("other").metadata(json!({"labels": {"app": "web"}})).app(server()).object();
        let _run = node.run_all(&[other, web_service("web", json!({"type": "LoadBalancer"}))]);
        wait_until("the run has the port", || ask(NODE_ADDRESS, 80).is_ok_and(|(pod, _)| pod == "other"));
        assert_eq!(reached(&cluster_ip(node, "web"), 80), ["web-0"]);
    });
}

#[test]
fn a_client_with_affinity_stays_with_its_pod_while_others_come_and_go() {
    on_node(|node| {
        let (agent, sticky) = (node.agent(), json!({"sessionAffinity": "ClientIP"}));
        start_web::<2>(node, &agent, sticky.clone());
        let ip = cluster_ip(node, "web");
        let [own] = &reached(&ip, 80)[..] else { panic!("it reaches several") };
        start_web::<3>(node, &agent, sticky);
        assert_eq!(reached(&ip, 80), [own.as_str()]);
        Pod::named(own).set("app", "ready", "fail");
        wait_for_endpoints(node, "web", 2);
        assert!(matches!(&reached(&ip, 80)[..], [other] if other != own));
    });
}

#[test]
fn a_service_leads_to_listed_addresses_and_to_the_hosts_network_with_no_default_route() {
    on_node(|node| {
        start_neighbour();
        let agent = node.agent();
        let listed = |name| object("Service", name, json!({"spec": {"ports": [{"port": 80}]}}));
        let subsets = json!({"subsets": [{"addresses": [{"ip": NEIGHBOUR_ADDRESS}], "ports": [{"port": 8080}]}]});
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "any", "labels": {"kubernetes.io/service-name": "sliced"}}, "ports": [{"port": 8080}],
            "endpoints": [{"addresses": [NEIGHBOUR_ADDRESS]}, {"addresses": ["192.0.2.9"], "conditions": {"ready": false}}],
        });
        let on_host = manifest("host").metadata(json!({"labels": {"app": "web"}})).with(json!({"hostNetwork": true}));
        let web = web_service("web", json!({"clusterIP": "10.43.0.80"}));
        agent.put("all", &[listed("old"), object("Endpoints", "old", subsets), listed("sliced"), slice, web]);
        let (_, client) = (agent.start(on_host.app(server())), agent.start(plain_manifest("client")));
        assert_eq!(client.inside("app", "wget -qO- http://old/; wget -qO- http://sliced/").matches("ok").count(), 2);
        wait_for_endpoints(node, "web", 1);
        assert_eq!([ask_from(&client, "10.43.0.80", 80).0, ask("10.43.0.80", 80).unwrap().0], ["host"; 2]);

        output_of("ip", &["-netns", "neighbour", "route", "add", "default", "via", NODE_ADDRESS]);
        assert!(on_neighbour(|| ask_over(&udp_to("10.43.0.80", 80))).is_err());

        output_of("ip", &["route", "delete", "default"]);
        assert_eq!(ask("10.43.0.80", 80).unwrap().0, "host");
        let address = cluster_ip(node, "sliced") + ":80";
        assert!((0..10).all(|_| http_get(&address, "/").is_some()));
    });
}

#[test]
fn pods_of_one_bridge_reach_each_other_without_br_netfilter() {
    on_node(|node| {
        // The file is missing where the module is not loaded.
        let _ = std::fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0");
        let agent = node.agent();
        let [server] = start_web(node, &agent, json!({}));
        let client = agent.start(plain_manifest("client"));
        assert_eq!([client, server].map(|pod| ask_from(&pod, "web", 80).0), ["web-0"; 2]);
    });
}

#[test]
fn two_runs_and_an_agent_each_have_their_own_services_and_a_run_leaves_nothing() {
    on_node(|node| {
        let run = |name: &str| {
            let server = manifest(name).metadata(json!({"labels": {"app": "web"}})).app(server());
            let script =
                "until nc web 80 </dev/null; do sleep 0.2; done; trap 'nslookup web | grep -c Name:; exit' TERM
                          echo waiting; sleep 600 & wait";
            let client = manifest(&format!("{name}-client")).app(shell("app", script));
            let objects =
                json!({"kind": "List", "items": [server.object(), client.object(), web_service("web", json!({}))]});
            node.podward(&["run", &paths::write(format!("{name}.json"), objects.to_string())])
        };
        let mut runs = ["left", "right"].map(|name| (name, run(name)));
        runs.iter().for_each(|(_, run)| run.wait_for_stdout("waiting"));
        let agent = node.agent();
        start_web::<1>(node, &agent, json!({}));
        for (name, run) in &mut runs {
            run.signal(nix::sys::signal::Signal::SIGTERM);
            assert_contains(run.finish().stdout, &[&format!("] {name} 10."), "] 1\n"]);
        }
        assert_eq!(reached(&cluster_ip(node, "web"), 80), ["web-0"]);
        wait_until("only the agent's are left", || traces().lines().count() == 3 && network_helpers().len() == 1);
    });
}

#[test]
fn a_port_of_the_machine_that_was_refused_is_served_once_there_is_an_endpoint() {
    on_node(|node| {
        let agent = node.agent();
        agent.put("service", &[web_service("web", json!({}))]);
        wait_for_endpoints(node, "web", 0);
        let ip = cluster_ip(node, "web");
        let ask_from_one_port = |port| {
            let range = "/proc/sys/net/ipv4/ip_local_port_range";
            let usual = paths::read(range);
            std::fs::write(range, "20000 20000").unwrap();
            let answer = ask(&ip, port);
            std::fs::write(range, usual).unwrap();
            answer.map(|(pod, _)| pod).map_err(|error| error.kind())
        };
        // Port 80 has no endpoint, and 81 is no port of the Service yet.
        let sockets = [80, 81].map(|port| udp_to(&ip, port));
        for (port, socket) in [80, 81].into_iter().zip(&sockets) {
            assert_eq!(ask_from_one_port(port), Err(ErrorKind::ConnectionRefused));
            assert_eq!(ask_over(socket).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        }

        let ports = json!([
            {"name": "tcp-81", "port": 81, "targetPort": ECHO_PORT},
            {"name": "udp-81", "port": 81, "protocol": "UDP", "targetPort": ECHO_PORT},
        ]);
        agent.put("service", &[web_service("web", json!({"ports": ports}))]);
        agent.put("web", &[servers("web", 1)]);
        for (port, socket) in [80, 81].into_iter().zip(&sockets) {
            wait_until("an answer over UDP", || ask_over(socket).is_ok());
            assert_eq!(ask_from_one_port(port).as_deref(), Ok("web-0"));
        }
    });
}
