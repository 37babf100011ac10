//! Services, and the objects that list the endpoints of one without a selector.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Meta, PodSpec, PortRef, Protocol, Subnet, is_default};

pub const NODE_PORTS: std::ops::RangeInclusive<u16> = 30_000..=32_767;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub metadata: Meta,
    pub spec: ServiceSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceSpec {
    pub r#type: ServiceType,
    #[serde(skip_serializing_if = "is_default")]
    pub selector: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<ServicePort>,
    #[serde(rename = "clusterIP", skip_serializing_if = "is_default")]
    pub cluster_ip: Option<ClusterIp>,
    /// Set for the type `ExternalName`, and only there.
    #[serde(skip_serializing_if = "is_default")]
    pub external_name: Option<String>,
    #[serde(rename = "externalIPs", skip_serializing_if = "is_default")]
    pub external_ips: Vec<Ipv4Addr>,
    /// Empty if only IPv6 clients are allowed.
    #[serde(skip_serializing_if = "is_default")]
    pub load_balancer_source_ranges: Option<Vec<Subnet>>,
    #[serde(skip_serializing_if = "is_default")]
    pub allocate_load_balancer_node_ports: Option<bool>,
    #[serde(flatten)]
    pub affinity: Affinity,
    #[serde(skip_serializing_if = "is_default")]
    pub publish_not_ready_addresses: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum ServiceType {
    #[default]
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalName,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ClusterIp {
    #[serde(rename = "None")]
    Headless,
    #[serde(untagged)]
    Address(Ipv4Addr),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "sessionAffinity", content = "sessionAffinityConfig")]
pub enum Affinity {
    #[default]
    None,
    #[serde(rename = "ClientIP")]
    ClientIp {
        #[serde(rename = "clientIP")]
        client_ip: AffinityTimeout,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AffinityTimeout {
    pub timeout_seconds: u32,
}

impl Affinity {
    pub fn seconds(self) -> Option<u32> {
        if let Self::ClientIp { client_ip } = self { Some(client_ip.timeout_seconds) } else { None }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    pub target_port: PortRef,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_port: Option<u16>,
}

impl ServiceSpec {
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        !self.selector.is_empty() && self.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    pub fn has_cluster_ip(&self) -> bool {
        self.r#type != ServiceType::ExternalName && self.cluster_ip != Some(ClusterIp::Headless)
    }

    /// Whether a port that names no node port is given one.
    pub fn chooses_node_ports(&self) -> bool {
        self.r#type == ServiceType::NodePort
            || (self.r#type == ServiceType::LoadBalancer && self.allocate_load_balancer_node_ports != Some(false))
    }

    /// Such as `app=web,tier=front`.
    pub fn selector_text(&self) -> String {
        self.selector.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
    }
}

impl ServicePort {
    /// `None` if no container of the pod declares the name.
    pub fn target_in(&self, pod: &PodSpec) -> Option<u16> {
        match &self.target_port {
            PortRef::Number(number) => Some(*number),
            PortRef::Name(name) => (pod.lasting_ports())
                .find(|port| port.name.as_ref() == Some(name) && port.protocol == self.protocol)
                .map(|port| port.container_port),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoints {
    pub metadata: Meta,
    pub subsets: Vec<EndpointSubset>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EndpointSubset {
    #[serde(skip_serializing_if = "is_default")]
    pub addresses: Vec<EndpointAddress>,
    #[serde(skip_serializing_if = "is_default")]
    pub not_ready_addresses: Vec<EndpointAddress>,
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<EndpointPort>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EndpointAddress {
    pub ip: Ipv4Addr,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EndpointPort {
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    pub port: u16,
    pub protocol: Protocol,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EndpointSlice {
    pub metadata: Meta,
    pub endpoints: Vec<SliceEndpoint>,
    pub ports: Vec<EndpointPort>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SliceEndpoint {
    pub addresses: [Ipv4Addr; 1],
    pub conditions: SliceConditions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SliceConditions {
    pub ready: bool,
}

impl EndpointSlice {
    pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

    pub fn as_subset(&self) -> EndpointSubset {
        let those = |ready: bool| {
            let endpoints = self.endpoints.iter().filter(|endpoint| endpoint.conditions.ready == ready);
            endpoints.map(|it| EndpointAddress { ip: it.addresses[0], hostname: it.hostname.clone() }).collect()
        };
        EndpointSubset { addresses: those(true), not_ready_addresses: those(false), ports: self.ports.clone() }
    }
}

/// The variables through which containers find a Service. Each port is its name, number and protocol.
pub fn service_variables<'a>(
    service: &str,
    address: IpAddr,
    ports: impl IntoIterator<Item = (&'a str, u16, &'a str)>,
) -> Vec<(String, String)> {
    let upper_snake = |text: &str| text.replace('-', "_").to_uppercase();
    let mut variables = vec![("SERVICE_HOST".to_owned(), address.to_string())];
    for (index, (name, port, protocol)) in ports.into_iter().enumerate() {
        let url = format!("{}://{}", protocol.to_lowercase(), SocketAddr::new(address, port));
        if index == 0 {
            variables.extend([("SERVICE_PORT".into(), port.to_string()), ("PORT".into(), url.clone())]);
        }
        if !name.is_empty() {
            variables.push((format!("SERVICE_PORT_{}", upper_snake(name)), port.to_string()));
        }
        let parts = [
            ("", url),
            ("_PROTO", protocol.to_lowercase()),
            ("_PORT", port.to_string()),
            ("_ADDR", address.to_string()),
        ];
        variables.extend(parts.map(|(part, value)| (format!("PORT_{port}_{protocol}{part}"), value)));
    }
    variables.into_iter().map(|(rest, value)| (format!("{}_{rest}", upper_snake(service)), value)).collect()
}
