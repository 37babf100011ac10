//! Where traffic and names are to lead: what the controller decides, and `network/` makes true.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

use super::{EndpointAddress, ObjectKey, Protocol, Subnet};

/// An owner's own addresses. The first sixteen are podward's, and the rest are cluster IPs.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ServiceRange(pub Subnet);

impl ServiceRange {
    pub const PREFIX: u32 = 20;
    pub const RESERVED: u32 = 16;
    pub const SIZE: u32 = 1 << (32 - Self::PREFIX);

    /// The host, as Services see it.
    pub fn host(self) -> Ipv4Addr {
        self.0.nth(1)
    }

    /// The same for a client that connects to 127.0.0.1.
    pub fn localhost(self) -> Ipv4Addr {
        self.0.nth(2)
    }

    /// It refuses every connection, for a Service that has no endpoint.
    pub fn refuser(self) -> Ipv4Addr {
        self.0.nth(3)
    }

    pub fn name_server(self) -> Ipv4Addr {
        self.0.nth(10)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServiceRoute {
    pub address: ServiceAddress,
    pub ports: Vec<PortRoute>,
    /// What a headless Service's name stands for.
    pub hosts: Vec<EndpointAddress>,
    pub external_ips: Vec<Ipv4Addr>,
    /// It listens on its own ports on all of the machine's addresses.
    pub is_load_balancer: bool,
    pub source_ranges: Option<Vec<Subnet>>,
    pub affinity_seconds: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ServiceAddress {
    ClusterIp(Ipv4Addr),
    Headless,
    ExternalName(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PortRoute {
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    pub node_port: Option<u16>,
    pub endpoints: Vec<SocketAddrV4>,
}

/// A pod that runs or is about to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PodRoute {
    /// `None` before its sandbox is made, and on the host's network.
    pub address: Option<Ipv4Addr>,
    /// Each with the container's port.
    pub host_ports: Vec<(Frontend, u16)>,
}

/// What a client connects to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frontend {
    pub protocol: Protocol,
    pub port: u16,
    /// `None` for all of the machine's.
    pub address: Option<Ipv4Addr>,
}

impl Frontend {
    pub fn overlaps(self, other: Self) -> bool {
        (self.protocol, self.port) == (other.protocol, other.port)
            && self.address.zip(other.address).is_none_or(|(own, other)| own == other)
    }
}

impl super::Port {
    /// Its host port, unless that is for IPv6 alone.
    pub fn frontend(&self) -> Option<Frontend> {
        let address = match self.host_ip {
            Some(IpAddr::V6(_)) => return None,
            Some(IpAddr::V4(address)) if !address.is_unspecified() => Some(address),
            _ => None,
        };
        Some(Frontend { protocol: self.protocol, port: self.host_port?, address })
    }
}

impl std::fmt::Display for Frontend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "port {}/{}", self.port, self.protocol.name())?;
        self.address.map_or(Ok(()), |address| write!(f, " of {address}"))
    }
}

/// `None` removes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RouteChanges {
    /// The older Service first, since it gets a port that both want.
    pub services: Vec<(ObjectKey, Option<ServiceRoute>)>,
    pub pods: Vec<(super::PodKey, Option<PodRoute>)>,
}

impl RouteChanges {
    pub fn is_empty(&self) -> bool {
        self.services.is_empty() && self.pods.is_empty()
    }
}
