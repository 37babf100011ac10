//! Services.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{meta, ports};
use crate::manifest::diagnostic::quote;
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::{limits, names};
use crate::spec::*;

const ONE_MACHINE: &str = "on one machine every endpoint is local, and a load balancer has the machine's addresses";
const DEFAULT_AFFINITY_SECONDS: u32 = 10_800;

pub fn service(field: &Field, metadata: Meta) -> Option<Service> {
    let fields = field.fields()?;
    let r#type = fields.read("type", Field::choice).unwrap_or_default();
    let mut spec = ServiceSpec {
        r#type,
        selector: fields.given("selector").map(|selector| meta::labels(&selector)).unwrap_or_default(),
        cluster_ip: cluster_ip(&fields, r#type),
        external_ips: fields.list("externalIPs", routable_address),
        load_balancer_source_ranges: source_ranges(&fields, r#type),
        allocate_load_balancer_node_ports: fields.boolean("allocateLoadBalancerNodePorts"),
        affinity: affinity(&fields),
        publish_not_ready_addresses: fields.flag("publishNotReadyAddresses"),
        ..ServiceSpec::default()
    };
    if r#type == ServiceType::ExternalName {
        (spec.external_name, spec.selector) = (fields.require("externalName", external_name), Default::default());
    } else {
        fields.skip(&["externalName"], "it is for the type ExternalName");
    }
    let given = if spec.has_cluster_ip() { fields.required("ports") } else { fields.given("ports") };
    spec.ports = given.map(|given| port_list(&given, r#type, &metadata.name)).unwrap_or_default();
    if spec.ports.len() * (1 + spec.external_ips.len()) > limits::SERVICE_PORTS {
        let cause = format!("the Service has more than {} pairs of an address and a port", limits::SERVICE_PORTS);
        field.child("ports").error(cause, "split it into several");
    }
    if !spec.selector.is_empty() {
        field.child("selector").refers_to(Kind::Service, &metadata.name, None);
    }
    skip_the_rest(&fields);
    Some(Service { metadata, spec })
}

fn skip_the_rest(fields: &Fields) {
    // Either value holds here: traffic stays on this machine, and keeps its source address.
    for name in ["externalTrafficPolicy", "internalTrafficPolicy"] {
        fields.read(name, |policy| policy.keyword(&["Cluster", "Local"]));
    }
    let cause = "a load balancer has the machine's addresses, whatever this says";
    fields.drop_with_warning("loadBalancerIP", cause, "to answer on another address, list it in externalIPs");
    fields.skip(&["loadBalancerClass", "healthCheckNodePort", "trafficDistribution"], ONE_MACHINE);
    let only_ipv4 = |field: &Field, asks_for_ipv6: bool| {
        asks_for_ipv6.then(|| field.warn("Services have only IPv4 here", "remove this, and connect over IPv4"))
    };
    let policies = ["SingleStack", "PreferDualStack", "RequireDualStack"];
    fields.read("ipFamilyPolicy", |policy| only_ipv4(policy, policy.keyword(&policies)? == "RequireDualStack"));
    fields.list("ipFamilies", |family| only_ipv4(family, family.keyword(&["IPv4", "IPv6"])? == "IPv6"));
}

fn cluster_ip(fields: &Fields, r#type: ServiceType) -> Option<ClusterIp> {
    let listed = fields.given("clusterIPs").and_then(|list| list.items().next());
    let field = fields.given("clusterIP").or(listed)?;
    match (field.data()?, r#type) {
        (_, ServiceType::ExternalName) => field.fail("an ExternalName has no address", "remove clusterIP"),
        ("None", ServiceType::ClusterIp) => Some(ClusterIp::Headless),
        ("None", _) => field.fail("a headless Service cannot be of this type", "remove clusterIP, or the type"),
        _ => routable_address(&field).map(ClusterIp::Address),
    }
}

/// One that a packet can be sent on to.
pub fn routable_address(field: &Field) -> Option<Ipv4Addr> {
    match field.address()? {
        IpAddr::V4(ip) if ip.is_unspecified() || ip.is_loopback() || ip.is_link_local() || ip.is_multicast() => {
            let cause = format!("{ip} is a loopback, link-local, multicast or unspecified address");
            field.fail(cause, "use an address of this machine or of its network")
        }
        IpAddr::V4(ip) => Some(ip),
        IpAddr::V6(_) => {
            field.warn("Services have only IPv4 here, so this address is dropped", "use an IPv4 address");
            None
        }
    }
}

fn external_name(field: &Field) -> Option<String> {
    let name = field.data()?;
    let name = name.strip_suffix('.').unwrap_or(name);
    if !(names::DNS_SUBDOMAIN.allows)(name) || name.split('.').any(|label| label.len() > 63) {
        return field.fail(format!("{} is not a domain name", quote(name)), "write one such as db.example.com");
    }
    if name.parse::<Ipv4Addr>().is_ok() {
        let fix = "use a Service without a selector, and put the address in an EndpointSlice";
        field.warn("this is looked up as a name, and so is not found", fix);
    }
    Some(name.to_owned())
}

fn source_ranges(fields: &Fields, r#type: ServiceType) -> Option<Vec<Subnet>> {
    let field = fields.given("loadBalancerSourceRanges")?;
    if r#type != ServiceType::LoadBalancer {
        return field.fail("this guards only a LoadBalancer's ports", "remove it, or set type: LoadBalancer");
    }
    Some(field.list(|range| {
        let text = range.data()?.trim();
        // No IPv6 client gets in anyway.
        text.split_once('/').is_none_or(|(address, _)| address.parse::<Ipv6Addr>().is_err()).then_some(())?;
        let fail = |why| range.fail(format!("{} is not a range: {why}", quote(text)), "write one such as 192.0.2.0/24");
        text.parse().map_or_else(fail, Some)
    }))
}

fn affinity(fields: &Fields) -> Affinity {
    let timeout = |config: &Field| {
        config.fields()?.read("clientIP", |client| client.fields()?.get("timeoutSeconds")?.integer(1..=86_400))
    };
    let timeout_seconds = fields.read("sessionAffinityConfig", timeout).unwrap_or(DEFAULT_AFFINITY_SECONDS);
    match fields.read("sessionAffinity", |affinity| affinity.keyword(&["None", "ClientIP"])) {
        Some("ClientIP") => Affinity::ClientIp { client_ip: AffinityTimeout { timeout_seconds } },
        _ => Affinity::None,
    }
}

fn port_list(list: &Field, r#type: ServiceType, service: &str) -> Vec<ServicePort> {
    let (mut names, mut numbers, needs_names) = (HashSet::new(), BTreeSet::new(), list.items().nth(1).is_some());
    list.list(|field| {
        let port = port(field, r#type, needs_names, &mut names)?;
        for (name, number) in [("port", Some(port.port)), ("nodePort", port.node_port)] {
            if number.is_some_and(|number| !numbers.insert((name, number, port.protocol))) {
                field.child(name).error(format!("the Service has this {name} twice"), "change or remove one of them");
            }
        }
        field.refers_to(Kind::Service, service, Some(&port.name));
        Some(port)
    })
}

fn port(field: &Field, r#type: ServiceType, needs_name: bool, seen: &mut HashSet<String>) -> Option<ServicePort> {
    let fields = field.fields()?;
    fields.ignore(&["appProtocol"]);
    let name = if needs_name { fields.required("name") } else { fields.given("name") };
    let name = name.and_then(|name| name.unique_name(&names::DNS_LABEL, seen)).unwrap_or_default();
    let protocol = fields.read("protocol", Field::choice).unwrap_or_default();
    if protocol == Protocol::Sctp {
        field.child("protocol").warn("only TCP and UDP are forwarded, so this port leads nowhere", "use a hostPort");
    }
    // As everywhere in Kubernetes, 0 stands for the default.
    let number = |field: &Field| field.integer(0..=u16::MAX).filter(|number| *number != 0);
    let target = fields.read("targetPort", |target| match target.as_text() {
        Some(_) => target.name(&names::PORT_NAME).map(PortRef::Name),
        None => number(target).map(PortRef::Number),
    });
    let node_port = fields.read("nodePort", |field| match number(field)? {
        _ if !matches!(r#type, ServiceType::NodePort | ServiceType::LoadBalancer) => {
            field.fail("this type of Service has no node ports", "remove nodePort, or set type: NodePort")
        }
        _ => field.integer(NODE_PORTS),
    });
    let port = fields.require("port", ports::number)?;
    Some(ServicePort { name, protocol, port, target_port: target.unwrap_or(PortRef::Number(port)), node_port })
}
