use std::net::{Ipv4Addr, SocketAddrV4};

use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, ResourceRecord, TYPE};

use super::*;
use crate::fuzz::{damage, fuzz, pick};
use crate::spec::*;

fn zone() -> Zone {
    let range = ServiceRange("10.96.0.0/20".parse().unwrap());
    let mut zone =
        Zone::new(&Settings { owner_id: "0".into(), range, domain: "cluster.local".into(), resolv_conf: "".into() });
    let route = |address, count: u8| {
        let host =
            |it: u8| EndpointAddress { ip: [10, 1, count, it].into(), hostname: (it == 0).then(|| "db-0".into()) };
        let hosts: Vec<_> = (0..count).map(host).collect();
        let endpoints = hosts.iter().map(|host| SocketAddrV4::new(host.ip, 8080)).collect();
        let ports =
            vec![PortRoute { name: "http".into(), protocol: Protocol::Tcp, port: 80, node_port: None, endpoints }];
        let (external_ips, is_load_balancer, source_ranges, affinity_seconds) = Default::default();
        Some(ServiceRoute { address, ports, hosts, external_ips, is_load_balancer, source_ranges, affinity_seconds })
    };
    let alias = |target: &str| route(ServiceAddress::ExternalName(target.into()), 0);
    let services = [
        ("web", route(ServiceAddress::ClusterIp(Ipv4Addr::new(10, 96, 0, 20)), 0)),
        ("db", route(ServiceAddress::Headless, 2)),
        ("many", route(ServiceAddress::Headless, 200)),
        ("none", route(ServiceAddress::Headless, 0)),
        ("near", alias("web.shop.svc.cluster.local")),
        ("far", alias("example.test")),
        ("loop", alias("loop.shop.svc.cluster.local")),
    ];
    let services = services.map(|(name, route)| (ObjectKey::new(Kind::Service, "shop", name), route)).into();
    zone.take(RouteChanges { services, pods: Vec::new() });
    zone
}

/// A `~` in the name stands for the rest of a Service's.
fn query(name: &str, kind: TYPE) -> Vec<u8> {
    let (mut packet, name) = (Packet::new_query(7), name.replace('~', ".shop.svc.cluster.local"));
    packet.questions.push(Question::new(Name::new_unchecked(&name), kind.into(), CLASS::IN.into(), false));
    packet.build_bytes_vec().unwrap()
}

fn summary(bytes: &[u8]) -> String {
    let packet = Packet::parse(bytes).unwrap();
    let text = |record: &ResourceRecord| match &record.rdata {
        RData::A(it) => Ipv4Addr::from(it.address).to_string(),
        RData::SRV(it) => format!("{}:{}", it.target, it.port),
        RData::PTR(it) => it.0.to_string(),
        RData::CNAME(it) => format!("alias {}", it.0),
        other => panic!("{other:?}"),
    };
    let mut answers: Vec<_> = packet.answers.iter().map(text).collect();
    answers.sort();
    format!("{:?} {}", packet.rcode(), answers.join(" ")).trim().replace(".shop.svc.cluster.local", "~")
}

#[test]
fn names_have_the_records_of_kubernetes_specification() {
    for (name, kind, expected) in [
        ("WeB~", TYPE::A, "NoError 10.96.0.20"),
        ("web~", TYPE::AAAA, "NoError"),
        ("_http._tcp.web~", TYPE::SRV, "NoError web~:80"),
        ("_http._udp.web~", TYPE::SRV, "NameError"),
        ("_tcp.web~", TYPE::SRV, "NoError"),
        ("db~", TYPE::A, "NoError 10.1.2.0 10.1.2.1"),
        ("db-0.db~", TYPE::A, "NoError 10.1.2.0"),
        ("10-1-2-1.db~", TYPE::A, "NoError 10.1.2.1"),
        ("_http._tcp.db~", TYPE::SRV, "NoError 10-1-2-1.db~:8080 db-0.db~:8080"),
        ("none~", TYPE::A, "NameError"),
        ("shop.svc.cluster.local", TYPE::A, "NoError"),
        ("web.other.svc.cluster.local", TYPE::A, "NameError"),
        ("20.0.96.10.in-addr.arpa", TYPE::PTR, "NoError web~"),
        ("0.2.1.10.in-addr.arpa", TYPE::PTR, "NoError db-0.db~"),
        ("21.0.96.10.in-addr.arpa", TYPE::PTR, "NameError"),
        ("near~", TYPE::A, "NoError 10.96.0.20 alias web~"),
        ("loop~", TYPE::A, "ServerFailure"),
        ("web.notcluster.local", TYPE::A, "forwarded"),
        ("example.test", TYPE::Unknown(4242), "forwarded"),
    ] {
        let found = match answer(&zone(), &query(name, kind), Transport::Udp) {
            Outcome::Answer(bytes) => summary(&bytes),
            Outcome::Forward(_) => "forwarded".into(),
            Outcome::Silence => "silence".into(),
        };
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
fn a_type_that_the_library_does_not_know_gets_an_empty_answer() {
    let asked = query("web~", TYPE::Unknown(52));
    let Outcome::Answer(bytes) = answer(&zone(), &asked, Transport::Udp) else { panic!("it is not answered") };
    // No error, the one question as it was asked, and no answer.
    assert_eq!((bytes[3] & 0xf, &bytes[4..8], &bytes[12..asked.len()]), (0, &[0, 1, 0, 0][..], &asked[12..]));
}

#[test]
fn an_alias_for_an_outside_name_comes_with_that_ones_address() {
    let forward = || match answer(&zone(), &query("far~", TYPE::A), Transport::Udp) {
        Outcome::Forward(forward) => forward,
        _ => panic!("it is answered here"),
    };
    let asked = forward().query;
    let mut theirs = Packet::parse(&asked).unwrap().into_reply();
    let name = theirs.questions[0].qname.clone();
    theirs.answers.push(ResourceRecord::new(name, CLASS::IN, 9, RData::A(A { address: 1 })));
    assert_eq!(
        summary(&forward().finish(theirs.build_bytes_vec().ok()).unwrap()),
        "NoError 0.0.0.1 alias example.test"
    );
    assert_eq!(summary(&forward().finish(None).unwrap()), "ServerFailure alias example.test");
}

#[test]
fn a_long_answer_is_cut_for_udp_and_whole_over_tcp() {
    let ask = |transport| {
        let Outcome::Answer(bytes) = answer(&zone(), &query("many~", TYPE::A), transport) else { panic!("no answer") };
        let packet = Packet::parse(&bytes).unwrap();
        (bytes.len() <= 512, packet.has_flags(PacketFlag::TRUNCATION), packet.answers.len() / 20)
    };
    assert_eq!([Transport::Udp, Transport::Tcp].map(ask), [(true, true, 1), (false, false, 10)]);
}

#[test]
fn fuzz_a_damaged_query_gets_an_answer_that_parses_or_none() {
    let zone = zone();
    fuzz(20_000, |rng| {
        let name = pick(rng, &["web~", "_http._tcp.db~", "far~", "0.2.1.10.in-addr.arpa", "example.test"]);
        let mut bytes = query(name, pick(rng, &[TYPE::A, TYPE::SRV, TYPE::PTR]));
        // A record of any type, with any content.
        if rng.bool() {
            let length = rng.u8(..24);
            bytes[11] = 1;
            bytes.extend([0, 0, rng.u8(..70), 0, 1, 0, 0, 0, 0, 0, length]);
            bytes.extend((0..length).map(|_| pick(rng, &[0, 1, 2, 12, 192, 255])));
        }
        if rng.bool() {
            damage(rng, &mut bytes);
        }
        let reply = match answer(&zone, &bytes, Transport::Udp) {
            Outcome::Answer(reply) => Some(reply),
            Outcome::Forward(forward) => forward.finish(None),
            Outcome::Silence => None,
        };
        // A reply repeats a type that the library does not know.
        let parses =
            |reply: &[u8]| matches!(Packet::parse(reply), Ok(_) | Err(simple_dns::SimpleDnsError::InvalidQType(_)));
        assert!(reply.is_none_or(|reply| reply[..2] == bytes[..2] && parses(&reply)));
    });
}
