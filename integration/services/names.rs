//! Names, as the resolvers of containers see them.

use std::net::Ipv4Addr;

use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Name, Packet, QTYPE, Question, RCODE, ResourceRecord, TYPE};

use super::*;

/// A name server of the host's, which knows only `outside.test`.
pub(super) fn serve_outside(address: &str, answer: [u8; 4]) {
    let socket = UdpSocket::bind((address, 53)).unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 2048];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            let Ok(query) = Packet::parse(&query[..length]) else { continue };
            let (question, mut reply) = (query.questions[0].clone(), query.into_reply());
            if question.qname.to_string() != "outside.test" {
                *reply.rcode_mut() = RCODE::NameError;
            } else if question.qtype == QTYPE::TYPE(TYPE::A) {
                let address = RData::A(A { address: Ipv4Addr::from(answer).to_bits() });
                reply.answers.push(ResourceRecord::new(question.qname, CLASS::IN, 1, address));
            }
            let _ = socket.send_to(&reply.build_bytes_vec().unwrap(), client);
        }
    });
}

/// With glibc's resolver.
fn resolve(pod: &Pod, name: &str) -> String {
    pod.inside("app", &format!("/workload resolve {name}"))
}

#[test]
fn services_stateful_pods_and_outside_names_resolve() {
    on_node(|node| {
        serve_outside("127.0.0.1", [203, 0, 113, 1]);
        std::fs::write("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch lan.test\n").unwrap();
        let agent = node.agent();
        let set =
            manifest("web").app(server()).template_of("StatefulSet", json!({"replicas": 2, "serviceName": "peers"}));
        let alias =
            object("Service", "alias", json!({"spec": {"type": "ExternalName", "externalName": "outside.test"}}));
        agent.put(
            "all",
            &[set, web_service("web", json!({})), web_service("peers", json!({"clusterIP": "None"})), alias],
        );
        wait_for_endpoints(node, "peers", 2);
        let (client, ip) = (agent.start(plain_manifest("client")), cluster_ip(node, "web"));
        let [first, second] = pods_of("web").map(|pod| pod.status().ip().to_owned());
        for (name, expected) in [
            ("web", &*ip),
            ("WEB.default", &ip),
            ("web.default.svc.cluster.local.", &ip),
            ("web-1.peers", &second),
            ("peers", &format!("{first} {second}")),
            ("outside.test", "203.0.113.1"),
            ("alias", "203.0.113.1"),
            ("absent", "none"),
        ] {
            assert_eq!(resolve(&client, name), expected, "{name}");
        }
        let busybox = format!(
            "nslookup -type=srv _tcp._tcp.peers.default.svc.cluster.local; nslookup {ip}; nslookup outside.test"
        );
        let found =
            [&format!("{ECHO_PORT} web-0.peers.default"), "name = web.default.svc.cluster.local", "203.0.113.1"];
        assert_contains(client.inside("app", &busybox), &found);

        let plain = agent.start(plain_manifest("plain").with(json!({"dnsPolicy": "Default"})));
        serve_outside("127.0.0.2", [203, 0, 113, 2]);
        std::fs::write("/etc/resolv.conf", "nameserver 127.0.0.9\nnameserver 127.0.0.2\n").unwrap();
        wait_until("the host's new server", || resolve(&plain, "outside.test") == "203.0.113.2");
        assert_eq!(resolve(&plain, "web"), "none");
    });
}

#[test]
fn a_flood_harms_nothing_and_other_machines_get_no_answer() {
    on_node(|node| {
        start_neighbour();
        output_of("ip", &["-netns", "neighbour", "route", "add", "default", "via", NODE_ADDRESS]);
        let agent = node.agent();
        let [pod] = start_web(node, &agent, json!({}));
        let (server, helper) = (pod.inside("app", "sed -n 's/nameserver //p' /etc/resolv.conf"), network_helpers());
        let query = |name: &str| {
            let mut packet = Packet::new_query(1);
            packet.questions.push(Question::new(Name::new_unchecked(name), TYPE::A.into(), CLASS::IN.into(), false));
            packet.build_bytes_vec().unwrap()
        };
        let (inner, outer) = (query("web.default.svc.cluster.local"), query("outside.test"));
        let is_answered = |port| {
            let socket = udp_to(&server, port);
            socket.send(&inner).and_then(|_| socket.recv(&mut [0; 512])).is_ok()
        };
        assert!(is_answered(53));
        assert_eq!(on_neighbour(|| [53, 18_053].map(is_answered)), [false; 2]);

        // The host's server is silent, so every query for an outside name waits.
        let _silent = on_neighbour(|| UdpSocket::bind((NEIGHBOUR_ADDRESS, 53)).unwrap());
        let idle: Vec<_> = (0..300).filter_map(|_| connect(&server, 53).ok()).collect();
        let (flood, mut random) = (udp_to(&server, 53), fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            let mut bytes = outer.clone();
            (0..random.u8(..3)).for_each(|_| bytes[random.usize(..outer.len())] = random.u8(..));
            let _ = flood.send(&bytes);
        }
        wait_until("a pod is answered", || resolve(&pod, "web") == cluster_ip(node, "web"));
        assert_eq!(network_helpers(), helper);
        assert!(paths::entries(format!("/proc/{}/fd", helper[0])).len() < 200);
        drop(idle);
    });
}

/// `scripts/test` builds the release that this is named after.
mod from_d60d24b {
    use super::*;

    #[test]
    fn adopted_pods_are_endpoints_at_once_and_resolve_names_after_a_restart() {
        on_node(|node| {
            node.install_release("d60d24b");
            let mut agent = node.agent();
            agent.put("web", &[servers("web", 1), web_service("web", json!({}))]);
            let [pod] = pods_of("web");
            let before = pod.wait_until_ready().container("app").id().to_owned();
            agent.kill();
            node.upgrade();
            let _agent = node.agent();
            wait_for_endpoints(node, "web", 1);
            let ip = cluster_ip(node, "web");
            assert_eq!((reached(&ip, 80), pod.container("app").id()), (vec!["web-0".to_owned()], &*before));
            pod.exit("app", 1);
            pod.wait_for_restart("app", 1);
            assert_eq!(resolve(&pod, "web"), ip);
        });
    }
}
