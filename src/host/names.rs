//! What a new container is told of the local Services: their name server, and their variables.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Mutex;

use super::node::locked;
use crate::spec::{Kind, ObjectKey, Protocol, RouteChanges, ServiceAddress, service_variables};

/// A cluster IP, and each port's name, number and protocol.
type Entry = (Ipv4Addr, Vec<(String, u16, Protocol)>);

#[derive(Default)]
pub struct LocalNames {
    server: Mutex<Option<Ipv4Addr>>,
    services: Mutex<BTreeMap<ObjectKey, Entry>>,
}

impl LocalNames {
    /// `None` unless it works.
    pub fn server(&self) -> Option<Ipv4Addr> {
        *locked(&self.server)
    }

    pub fn set_server(&self, address: Option<Ipv4Addr>) {
        *locked(&self.server) = address;
    }

    pub fn take(&self, changes: &RouteChanges) {
        let mut services = locked(&self.services);
        for (key, route) in &changes.services {
            match route.as_ref().map(|route| (&route.address, &route.ports)) {
                Some((ServiceAddress::ClusterIp(ip), ports)) => {
                    let ports = ports.iter().map(|port| (port.name.clone(), port.port, port.protocol));
                    services.insert(key.clone(), (*ip, ports.collect()))
                }
                _ => services.remove(key),
            };
        }
    }

    pub(super) fn variables(&self, namespace: &str) -> Vec<(String, String)> {
        let services = locked(&self.services);
        let own = services.range(ObjectKey::new(Kind::Service, namespace, "")..);
        let of_service = |(key, (ip, ports)): (&ObjectKey, &Entry)| {
            service_variables(&key.name, (*ip).into(), ports.iter().map(|(name, port, it)| (&**name, *port, it.name())))
        };
        own.take_while(|(key, _)| key.namespace == namespace).flat_map(of_service).collect()
    }
}
