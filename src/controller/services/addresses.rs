//! Cluster IPs and node ports. Each stays for its Service's life.
//!
//! The search for a free one begins where the Service's name says, so that it is nearly always the same even if it was
//! never stored.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::pod::Wall;
use crate::spec::{ClusterIp, NODE_PORTS, ObjectKey, Protocol, ServiceRange, ServiceSpec, Subnet};
use crate::text::fingerprint;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub created: Wall,
    #[serde(rename = "clusterIP")]
    pub cluster_ip: Option<Ipv4Addr>,
    /// By the port's name.
    pub node_ports: BTreeMap<String, (u16, Protocol)>,
}

/// As it is stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedAddresses {
    pub format: u32,
    pub range: Option<ServiceRange>,
    pub services: Vec<(ObjectKey, Assignment)>,
}

#[derive(Default)]
pub struct Addresses {
    pub owner_id: String,
    pub range: Option<ServiceRange>,
    /// The machine's own networks, which no cluster IP may hide.
    pub occupied: Vec<Subnet>,
    pub has_changed: bool,
    by_service: BTreeMap<ObjectKey, Assignment>,
    ips: BTreeSet<Ipv4Addr>,
    node_ports: BTreeSet<(u16, Protocol)>,
}

impl Addresses {
    pub fn restore(&mut self, saved: SavedAddresses) {
        self.range = saved.range;
        saved.services.into_iter().for_each(|(key, assignment)| self.insert(key, assignment));
    }

    pub fn saved(&self) -> SavedAddresses {
        let services = self.by_service.clone().into_iter().collect();
        SavedAddresses { format: crate::disk::FORMAT, range: self.range, services }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Assignment> {
        self.by_service.get(key)
    }

    fn insert(&mut self, key: ObjectKey, assignment: Assignment) {
        self.ips.extend(assignment.cluster_ip);
        self.node_ports.extend(assignment.node_ports.values());
        self.by_service.insert(key, assignment);
    }

    fn take(&mut self, key: &ObjectKey) -> Option<Assignment> {
        let assignment = self.by_service.remove(key)?;
        assignment.cluster_ip.map(|ip| self.ips.remove(&ip));
        assignment.node_ports.values().for_each(|port| _ = self.node_ports.remove(port));
        Some(assignment)
    }

    pub fn release(&mut self, key: &ObjectKey) {
        self.has_changed |= self.take(key).is_some();
    }

    /// Returns what the Service asks for and does not get.
    pub fn assign(&mut self, key: &ObjectKey, spec: &ServiceSpec, now: Wall) -> Vec<String> {
        let (before, mut refusals) = (self.take(key), Vec::new());
        let seed = u32::from_str_radix(&fingerprint(format!("{} {key}", self.owner_id), 7), 16).unwrap_or(0);
        let cluster_ip = self.range.filter(|_| spec.has_cluster_ip()).and_then(|range| {
            if let Some(ClusterIp::Address(given)) = spec.cluster_ip {
                match self.objection_to(given, range) {
                    None => return Some(given),
                    Some(why) => refusals.push(format!("its clusterIP {given} {why}, so it has another")),
                }
            }
            let count = ServiceRange::SIZE - ServiceRange::RESERVED - 1;
            let all = (0..count).map(|step| range.0.nth(ServiceRange::RESERVED + (seed + step) % count));
            let kept = before.as_ref().and_then(|before| before.cluster_ip).filter(|ip| range.0.contains(*ip));
            let free = kept.into_iter().chain(all).find(|ip| !self.ips.contains(ip));
            refusals.extend(free.is_none().then(|| format!("all {count} cluster IPs are in use")));
            free
        });
        let mut node_ports = BTreeMap::new();
        let (given, open): (Vec<_>, Vec<_>) = spec.ports.iter().partition(|port| port.node_port.is_some());
        for port in given.into_iter().chain(open.into_iter().filter(|_| spec.chooses_node_ports())) {
            let is_free = |number: &u16| !self.node_ports.contains(&(*number, port.protocol));
            let kept = before.as_ref().and_then(|before| before.node_ports.get(&port.name)).map(|(number, _)| *number);
            let count = NODE_PORTS.len() as u32;
            let all = (0..count).map(|step| NODE_PORTS.start() + ((seed + step) % count) as u16);
            match port
                .node_port
                .map_or_else(|| kept.into_iter().chain(all).find(is_free), |it| Some(it).filter(is_free))
            {
                Some(number) => {
                    self.node_ports.insert((number, port.protocol));
                    node_ports.insert(port.name.clone(), (number, port.protocol));
                }
                None => refusals.push(port.node_port.map_or("all node ports are in use".into(), |number| {
                    format!("another Service has its nodePort {number}")
                })),
            }
        }
        let assignment = Assignment { created: before.as_ref().map_or(now, |it| it.created), cluster_ip, node_ports };
        self.has_changed |= before.as_ref() != Some(&assignment);
        self.insert(key.clone(), assignment);
        refusals
    }

    fn objection_to(&self, ip: Ipv4Addr, range: ServiceRange) -> Option<String> {
        if self.ips.contains(&ip) {
            Some("is another Service's".into())
        } else if range.0.contains(ip) {
            (ip < range.0.nth(ServiceRange::RESERVED) || ip == range.0.last()).then(|| "is podward's own".into())
        } else {
            self.occupied
                .iter()
                .find(|subnet| subnet.contains(ip))
                .map(|it| format!("lies in this machine's network {it}"))
        }
    }
}
