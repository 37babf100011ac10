//! The names of Services and pods, as Kubernetes' DNS specification has them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use crate::network::Settings;
use crate::spec::*;

#[derive(Debug, Clone, PartialEq)]
pub enum Record {
    A(Ipv4Addr),
    Srv { port: u16, target: String },
    Ptr(String),
    Cname(String),
}

#[derive(Debug, PartialEq)]
pub enum Found {
    /// All that the name has, which may be nothing.
    Records(Vec<Record>),
    NoSuchName,
    /// It is for another server to say.
    Outside,
}

pub struct Zone {
    pub domain: String,
    range: ServiceRange,
    services: BTreeMap<ObjectKey, ServiceRoute>,
    /// The Services that name each address.
    by_address: BTreeSet<(Ipv4Addr, ObjectKey)>,
    pods: BTreeMap<PodKey, Option<Ipv4Addr>>,
    /// How many pods have each. A dead one's address may be a new one's.
    pod_addresses: BTreeMap<Ipv4Addr, usize>,
}

fn label_of(host: &EndpointAddress) -> String {
    host.hostname.clone().unwrap_or_else(|| host.ip.to_string().replace('.', "-"))
}

fn addresses_of(route: &ServiceRoute) -> Vec<Ipv4Addr> {
    let own = if let ServiceAddress::ClusterIp(ip) = route.address { Some(ip) } else { None };
    route.hosts.iter().map(|host| host.ip).chain(own).collect()
}

impl Zone {
    pub fn new(Settings { domain, range, .. }: &Settings) -> Self {
        let (services, by_address, pods, pod_addresses) = Default::default();
        Self { domain: domain.clone(), range: *range, services, by_address, pods, pod_addresses }
    }

    /// Makes changes that list all there is remove the rest.
    pub fn add_removals(&self, RouteChanges { services, pods }: &mut RouteChanges) {
        fn add<K: Ord + Clone, V, W>(changes: &mut Vec<(K, Option<V>)>, known: &BTreeMap<K, W>) {
            let listed: BTreeSet<&K> = changes.iter().map(|(key, _)| key).collect();
            let gone: Vec<_> =
                known.keys().filter(|key| !listed.contains(key)).map(|key| (key.clone(), None)).collect();
            changes.splice(..0, gone);
        }
        add(services, &self.services);
        add(pods, &self.pods);
    }

    pub fn take(&mut self, RouteChanges { services, pods }: RouteChanges) {
        for (key, route) in services {
            let before = self.services.remove(&key);
            before.iter().flat_map(addresses_of).for_each(|ip| _ = self.by_address.remove(&(ip, key.clone())));
            self.by_address.extend(route.iter().flat_map(addresses_of).map(|ip| (ip, key.clone())));
            self.services.extend(route.map(|route| (key, route)));
        }
        for (key, pod) in pods {
            if let Some(ip) = self.pods.remove(&key).flatten()
                && self.pod_addresses.get_mut(&ip).is_some_and(|count| (*count -= 1, *count == 0).1)
            {
                self.pod_addresses.remove(&ip);
            }
            pod.iter().flat_map(|pod| pod.address).for_each(|ip| *self.pod_addresses.entry(ip).or_default() += 1);
            self.pods.extend(pod.map(|pod| (key, pod.address)));
        }
    }

    pub fn is_unneeded(&self) -> bool {
        self.pods.is_empty() && self.services.values().all(|route| route.hosts.is_empty())
    }

    /// Only the host and the owner's pods are answered.
    pub fn serves(&self, client: Ipv4Addr) -> bool {
        self.range.0.contains(client) || self.pod_addresses.contains_key(&client)
    }

    /// `name` is in lower case, without the last dot.
    pub fn look_up(&self, name: &str) -> Found {
        if let Some(reversed) = name.strip_suffix(".in-addr.arpa") {
            return reversed
                .parse()
                .map_or(Found::Outside, |it: Ipv4Addr| self.names_of(it.to_bits().swap_bytes().into()));
        }
        let Some(inner) = name.strip_suffix(&self.domain).filter(|it| it.is_empty() || it.ends_with('.')) else {
            return Found::Outside;
        };
        let labels: Vec<&str> = inner.split_terminator('.').collect();
        let records = match labels[..] {
            [] | ["svc" | "pod"] | [_, "pod"] => Some(Vec::new()),
            [namespace, "svc"] => {
                let next = self.services.range(ObjectKey::new(Kind::Service, namespace, "")..).next();
                next.filter(|(key, _)| key.namespace == namespace).map(|_| Vec::new())
            }
            [dashed, _, "pod"] => {
                let address = dashed.replace('-', ".").parse().ok();
                address.filter(|ip| self.pod_addresses.contains_key(ip)).map(|ip| vec![Record::A(ip)])
            }
            [ref below @ .., service, namespace, "svc"] => {
                let found = self.services.get_key_value(&ObjectKey::new(Kind::Service, namespace, service));
                found.and_then(|(key, route)| self.records_of(key, route, below))
            }
            _ => None,
        };
        records.map_or(Found::NoSuchName, Found::Records)
    }

    fn name_of(&self, ObjectKey { name, namespace, .. }: &ObjectKey) -> String {
        format!("{name}.{namespace}.svc.{}", self.domain)
    }

    fn records_of(&self, key: &ObjectKey, route: &ServiceRoute, below: &[&str]) -> Option<Vec<Record>> {
        let is_of = |port: &PortRoute, label: &str| {
            label.strip_prefix('_').is_some_and(|it| port.protocol.name().eq_ignore_ascii_case(it))
        };
        let srv = |port: &PortRoute| match route.address {
            ServiceAddress::ClusterIp(_) => vec![Record::Srv { port: port.port, target: self.name_of(key) }],
            _ => (route.hosts.iter())
                .filter_map(|host| {
                    let endpoint = port.endpoints.get(port.endpoints.partition_point(|it| *it.ip() < host.ip))?;
                    let target = format!("{}.{}", label_of(host), self.name_of(key));
                    (*endpoint.ip() == host.ip).then_some(Record::Srv { port: endpoint.port(), target })
                })
                .collect(),
        };
        let addresses = |hosts: &mut dyn Iterator<Item = &EndpointAddress>| {
            hosts.map(|host| host.ip).collect::<BTreeSet<_>>().into_iter().map(Record::A).collect::<Vec<_>>()
        };
        let records = match (below, &route.address) {
            ([], ServiceAddress::ExternalName(target)) => vec![Record::Cname(target.clone())],
            ([], ServiceAddress::ClusterIp(ip)) => {
                [Record::A(*ip)].into_iter().chain(route.ports.iter().flat_map(srv)).collect()
            }
            ([], ServiceAddress::Headless) => {
                addresses(&mut route.hosts.iter()).into_iter().chain(route.ports.iter().flat_map(srv)).collect()
            }
            ([protocol], _) if route.ports.iter().any(|port| is_of(port, protocol)) => return Some(Vec::new()),
            ([name, protocol], _) if let Some(name) = name.strip_prefix('_').filter(|it| !it.is_empty()) => {
                route.ports.iter().filter(|port| port.name == name && is_of(port, protocol)).flat_map(srv).collect()
            }
            _ => addresses(&mut route.hosts.iter().filter(|host| label_of(host) == below.join("."))),
        };
        Some(records).filter(|records| !records.is_empty())
    }

    fn names_of(&self, address: Ipv4Addr) -> Found {
        let from = self.by_address.range((address, ObjectKey::new(Kind::Service, "", ""))..);
        let names = from.take_while(|(ip, _)| *ip == address).filter_map(|(_, key)| {
            let host = self.services.get(key)?.hosts.iter().find(|host| host.ip == address);
            Some(Record::Ptr(
                host.map_or(self.name_of(key), |host| format!("{}.{}", label_of(host), self.name_of(key))),
            ))
        });
        match names.collect::<Vec<_>>() {
            // No other server knows these, and one that is asked may take long to say so.
            names if names.is_empty() && self.serves(address) => Found::NoSuchName,
            names if names.is_empty() => Found::Outside,
            names => Found::Records(names),
        }
    }
}
