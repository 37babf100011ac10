//! The packet rules. They hold only addresses, numbers and digests, and never a name from a manifest.
//!
//! A plain cluster IP has no chain of its own, only elements of maps, so a change costs the same however many Services
//! there are.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::table::Item;
use crate::network::dns;
use crate::network::{PodNetwork, Settings};
use crate::spec::*;
use crate::text::fingerprint;

/// The bit of a connection's mark that lets it past a firewall.
pub const MARK: &str = "0x1000";

/// One way into a Service.
pub struct Forward {
    pub frontend: Frontend,
    pub endpoints: Vec<SocketAddrV4>,
    /// It is one of the machine's ports, and not one of a cluster IP.
    pub is_outward: bool,
    /// The Service's own port, which a client sticks to whichever way it comes in.
    port: u16,
    sources: Option<Vec<Subnet>>,
    affinity_seconds: Option<u32>,
}

pub fn forwards(route: &ServiceRoute) -> Vec<Forward> {
    let ServiceAddress::ClusterIp(cluster_ip) = route.address else { return Vec::new() };
    let mut all: Vec<Forward> = Vec::new();
    for PortRoute { protocol, port, node_port, endpoints, .. } in
        route.ports.iter().filter(|it| it.protocol != Protocol::Sctp)
    {
        let to = |address, number, sources| Forward {
            frontend: Frontend { protocol: *protocol, port: number, address },
            endpoints: endpoints.clone(),
            is_outward: address != Some(cluster_ip),
            port: *port,
            sources,
            affinity_seconds: route.affinity_seconds,
        };
        all.extend([cluster_ip].iter().chain(&route.external_ips).map(|address| to(Some(*address), *port, None)));
        all.extend(route.is_load_balancer.then(|| to(None, *port, route.source_ranges.clone())));
        all.extend(node_port.map(|number| to(None, number, None)));
    }
    // Of two that are the same, the one with a guard stays.
    all.sort_by_key(|forward| (forward.frontend, forward.sources.is_none()));
    all.dedup_by_key(|forward| forward.frontend);
    all
}

pub struct Rules {
    pub owner_id: String,
    pub table: String,
    pub range: ServiceRange,
    pub pod_network: PodNetwork,
}

fn element(set: &str, key: String, value: Option<String>) -> Item {
    Item::Element { set: set.to_owned(), key, value }
}

fn key_of(Frontend { protocol, port, address }: Frontend) -> String {
    let rest = format!("{} . {port}", protocol.name().to_lowercase());
    address.map_or(rest.clone(), |address| format!("{address} . {rest}"))
}

fn dnat(protocol: Protocol, to: impl std::fmt::Display) -> String {
    format!("meta l4proto {} ct mark set ct mark | {MARK} dnat ip to {to}", protocol.name().to_lowercase())
}

/// A chain that is named after its rules, and the element of `map` that leads there.
fn chain_for(map: &str, frontend: Frontend, rules: Vec<String>) -> [Item; 2] {
    let name = format!("to-{}", fingerprint(rules.join("\n"), 24));
    [element(map, key_of(frontend), Some(format!("goto {name}"))), Item::Chain { name, rules }]
}

impl Rules {
    pub fn new(Settings { owner_id, range, .. }: &Settings) -> Self {
        let (owner_id, table) = (owner_id.clone(), format!("podward-{owner_id}"));
        Self { owner_id, table, range: *range, pod_network: PodNetwork::default() }
    }

    /// No other table has a chain of this name, so an event that names it is about ours.
    pub fn entry_chain(&self) -> String {
        format!("prerouting-{}", self.owner_id)
    }

    pub fn of_name_server(&self) -> Vec<Item> {
        let address = self.range.name_server();
        let of_protocol = |protocol| {
            let frontend = Frontend { protocol, port: 53, address: Some(address) };
            chain_for("addresses", frontend, vec![dnat(protocol, SocketAddrV4::new(address, dns::PORT))])
        };
        [Protocol::Tcp, Protocol::Udp].into_iter().flat_map(of_protocol).collect()
    }

    /// Those of a made-up Service.
    pub fn sample(&self) -> Vec<Item> {
        let address = self.range.0.last();
        shared_chain(
            Frontend { protocol: Protocol::Tcp, port: 1, address: Some(address) },
            &[SocketAddrV4::new(address, 1)],
        )
    }

    pub fn of_pod(&self, PodRoute { address, host_ports }: &PodRoute) -> Vec<Item> {
        let Some(address) = address else { return Vec::new() };
        let mut items = vec![
            element("pods", address.to_string(), None),
            element("hairpins", format!("{address} . {address}"), None),
        ];
        for (frontend, port) in host_ports.iter().filter(|(it, _)| it.protocol != Protocol::Sctp) {
            let map = if frontend.address.is_some() { "host-addresses" } else { "host-ports" };
            items.extend(chain_for(map, *frontend, vec![dnat(frontend.protocol, SocketAddrV4::new(*address, *port))]));
        }
        items
    }

    /// A cluster IP outside the range is guarded like one inside it.
    pub fn of_given(address: Ipv4Addr) -> Item {
        element("given", address.to_string(), None)
    }

    pub fn of(&self, service: &ObjectKey, forward: &Forward) -> Vec<Item> {
        let Forward { frontend, sources, affinity_seconds, .. } = forward;
        let refuser = [SocketAddrV4::new(self.range.refuser(), 1)];
        let endpoints = if forward.endpoints.is_empty() { &refuser[..] } else { &forward.endpoints };
        let mut items: Vec<_> = endpoints.iter().map(|it| element("endpoints", it.ip().to_string(), None)).collect();
        if frontend.address.is_some() && affinity_seconds.is_none() {
            items.extend(shared_chain(*frontend, endpoints));
            return items;
        }
        let (mut rules, mut picks) = (Vec::new(), Vec::new());
        if let Some(sources) = sources {
            let allowed = sources.iter().map(Subnet::to_string).chain([self.range.localhost().to_string()]);
            rules.push(format!("ip saddr != {{ {} }} drop", allowed.collect::<Vec<_>>().join(", ")));
        }
        for (index, endpoint) in endpoints.iter().enumerate() {
            let mut go = dnat(frontend.protocol, endpoint);
            if let Some(seconds) = affinity_seconds {
                let name =
                    format!("clients-{}", fingerprint(format!("{service} {} {endpoint} {seconds}", forward.port), 24));
                go = format!("update @{name} {{ ip saddr }} {go}");
                rules.push(format!("ip saddr @{name} {go}"));
                let declaration = format!("type ipv4_addr; flags dynamic,timeout; timeout {seconds}s; size 65535;");
                items.push(Item::Set { kind: "set", name, declaration });
            }
            picks.push(format!("numgen random mod {} == 0 {go}", endpoints.len() - index));
        }
        // An `update` of a set that is full ends its rule.
        let last = dnat(frontend.protocol, endpoints[0]);
        rules.extend(picks.into_iter().chain(affinity_seconds.map(|_| last)));
        items.extend(chain_for(if frontend.address.is_some() { "addresses" } else { "ports" }, *frontend, rules));
        items.extend(frontend.address.is_none().then(|| element("local-ports", key_of(*frontend), None)));
        items
    }

    /// Replaces the table by one that has no Service and no pod.
    pub fn skeleton(&self) -> String {
        let (table, entry, ServiceRange(range)) = (&self.table, self.entry_chain(), self.range);
        let (host, localhost, refuser) = (self.range.host(), self.range.localhost(), self.range.refuser());
        let (is_marked, last) = (format!("ct mark & {MARK} != 0"), range.last());
        let by_address = "ip daddr . meta l4proto . th dport vmap @addresses";
        let is_ours = format!("ct status dnat {is_marked}");
        let masquerade = |subnet| {
            format!("ip saddr @pods ip saddr {subnet} ip daddr != {subnet} ip daddr != 224.0.0.0/4 masquerade; ")
        };
        let masquerades: String = self.pod_network.masqueraded.iter().map(masquerade).collect();
        let may_reach = if self.pod_network.passes_firewall { "" } else { "ip daddr @pods" };
        // Without this, a reply from one pod to another stays on the bridge, and its source is never changed back.
        let sees_bridges = std::fs::read("/proc/sys/net/bridge/bridge-nf-call-iptables").is_ok_and(|it| it == b"1\n");
        let needs_new_source =
            if sees_bridges { "ip saddr . ip daddr @hairpins" } else { "ip saddr @pods ip daddr @pods" };
        format!(
            "add table ip {table}
delete table ip {table}
table ip {table} {{
  map addresses {{ type ipv4_addr . inet_proto . inet_service : verdict; }}
  map ports {{ type inet_proto . inet_service : verdict; }}
  map host-addresses {{ type ipv4_addr . inet_proto . inet_service : verdict; }}
  map host-ports {{ type inet_proto . inet_service : verdict; }}
  set local-ports {{ type inet_proto . inet_service; }}
  set pods {{ type ipv4_addr; }}
  set hairpins {{ type ipv4_addr . ipv4_addr; }}
  set endpoints {{ type ipv4_addr; }}
  set given {{ type ipv4_addr; }}
  chain {entry} {{
    type nat hook prerouting priority -105
    ip daddr {range} ip saddr != @pods drop
    ip daddr @given ip saddr != @pods drop
    {by_address}
  }}
  chain output {{ type nat hook output priority -105; {by_address}; }}

  # These come after the CNI plugins' own rules, and so act only when those are gone.
  chain host-ports {{
    ip daddr . meta l4proto . th dport vmap @host-addresses
    fib daddr type local ip daddr != {range} meta l4proto . th dport vmap @host-ports
  }}
  chain late-prerouting {{ type nat hook prerouting priority -95; ip daddr != 127.0.0.0/8 jump host-ports; }}
  chain late-output {{ type nat hook output priority -95; jump host-ports; }}

  # The machine's ports come last, so they take nothing from anyone's cluster IPs and host ports.
  chain ports {{
    ip daddr @given return
    fib daddr type local ip daddr != 127.0.0.0/8 ip daddr != {localhost}-{last} meta l4proto . th dport vmap @ports
  }}
  chain last-prerouting {{ type nat hook prerouting priority -90; jump ports; }}
  chain last-output {{ type nat hook output priority -90; jump ports; }}

  chain postrouting {{
    type nat hook postrouting priority 105
    {is_ours} {needs_new_source} masquerade
    {is_ours} ip daddr @pods ip saddr 127.0.0.0/8 masquerade
    {is_ours} ip daddr @endpoints ip daddr != @pods oif != lo masquerade
    {masquerades}
  }}
  chain forward {{
    type filter hook forward priority -5
    ct state new ip saddr @pods {may_reach} ct mark set ct mark | {MARK}
  }}
  chain refuse {{ meta l4proto tcp reject with tcp reset; reject; }}
  chain dead-ends {{
    ip daddr {refuser} goto refuse
    ip daddr {range} ct status ! dnat goto refuse
    ip daddr @given ct status ! dnat goto refuse
    ip daddr 127.0.0.0/8 meta l4proto . th dport @local-ports ct status ! dnat goto refuse
  }}
  chain to-host {{
    type filter hook input priority -5
    ip saddr @pods ip daddr 127.0.0.0/8 ct state new drop
    ct state new jump dead-ends
  }}
  # Once a packet has left for `lo`, conntrack remembers it, and the next one from that port would be refused too.
  # UDP goes on to `to-host`, since a refusal here would give its sender EPERM. Its flows are deleted later.
  chain from-host {{ type filter hook output priority -5; meta l4proto tcp ct state new jump dead-ends; }}

  # A packet from 127.0.0.1 may not leave the machine, so for the length of its way it has another address.
  chain from-localhost {{
    type route hook output priority -300
    ip saddr 127.0.0.1 ip daddr 127.0.0.1 meta l4proto . th dport @local-ports ip saddr set {localhost} ip daddr set {host}
  }}
  chain to-localhost {{
    type filter hook input priority 200
    ip saddr {host} ip daddr {localhost} ct direction reply ip saddr set 127.0.0.1 ip daddr set 127.0.0.1
  }}
}}
"
        )
    }
}

/// All frontends with this many endpoints share one chain and its map.
fn shared_chain(frontend: Frontend, endpoints: &[SocketAddrV4]) -> Vec<Item> {
    let (count, key) = (endpoints.len(), key_of(frontend));
    let (name, choice) =
        (format!("one-of-{count}"), format!("ip daddr . meta l4proto . th dport . numgen random mod {count}"));
    let entry = |(index, to): (usize, &SocketAddrV4)| {
        element(&name, format!("{key} . {index}"), Some(format!("{} . {}", to.ip(), to.port())))
    };
    let rule = format!("meta l4proto {{ tcp, udp }} ct mark set ct mark | {MARK} dnat ip to {choice} map @{name}");
    let fixed = [
        // nft 1.0.6 cannot read such a type back, so the map and its rule must come in one transaction.
        Item::Set { kind: "map", name: name.clone(), declaration: format!("typeof {choice} : ip daddr . th dport;") },
        Item::Chain { name: name.clone(), rules: vec![rule] },
        element("addresses", key.clone(), Some(format!("goto {name}"))),
    ];
    endpoints.iter().enumerate().map(entry).chain(fixed).collect()
}
