//! The rule of which addresses a Service leads to.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use super::PodInfo;
use super::addresses::Assignment;
use crate::pod::Stage;
use crate::spec::*;

/// A pod, as far as Services care.
#[derive(Clone)]
pub struct Member {
    pub uid: String,
    pub pod: Arc<Pod>,
    /// `None` on the host's network too.
    pub address: Option<Ipv4Addr>,
    pub standing: Standing,
    pub has_ended: bool,
    /// The names of the Services that select it.
    pub services: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    /// It has no sandbox.
    Absent,
    NotReady,
    Ready,
    Stopping {
        is_ready: bool,
    },
}

impl Member {
    pub fn of(PodInfo { uid, pod, is_deleted, stage, progress, .. }: &PodInfo) -> Self {
        let standing = match progress.ready_since.is_some() {
            _ if !progress.has_sandbox || *stage >= Stage::Stopped => Standing::Absent,
            is_ready if *is_deleted || progress.is_stopping => Standing::Stopping { is_ready },
            true => Standing::Ready,
            false => Standing::NotReady,
        };
        let address = progress.address.filter(|_| standing != Standing::Absent);
        let has_ended = *stage >= Stage::Stopped;
        Self { uid: uid.clone(), pod: pod.clone(), address, standing, has_ended, services: BTreeSet::new() }
    }

    pub fn route(&self) -> Option<PodRoute> {
        let host_port = |port: &Port| Some((port.frontend()?, port.container_port));
        let host_ports = self.pod.spec.lasting_ports().filter_map(host_port).collect();
        (!self.has_ended).then_some(PodRoute { address: self.address, host_ports })
    }

    /// `host` is the machine's address.
    pub fn candidate(&self, Service { metadata, spec }: &Service, host: Ipv4Addr) -> Option<Candidate> {
        let Pod { metadata: own, spec: pod } = &*self.pod;
        let ip =
            if pod.host_network { Some(host).filter(|_| self.standing != Standing::Absent) } else { self.address }?;
        let is_named = pod.subdomain.as_ref() == Some(&metadata.name);
        let hostname = is_named.then(|| pod.hostname.as_ref().unwrap_or(&own.name).clone());
        Some(Candidate {
            pod: Some(own.name.clone()),
            address: EndpointAddress { ip, hostname },
            standing: self.standing,
            targets: spec.ports.iter().map(|port| port.target_in(pod)).collect(),
        })
    }
}

/// A pod that is selected, or an address that is listed.
#[derive(Clone, PartialEq)]
pub struct Candidate {
    pub pod: Option<String>,
    pub address: EndpointAddress,
    pub standing: Standing,
    /// For each of the Service's ports.
    pub targets: Vec<Option<u16>>,
}

impl Candidate {
    pub fn all_of(subset: &EndpointSubset, spec: &ServiceSpec) -> Vec<Self> {
        let target = |port: &ServicePort| {
            subset.ports.iter().find(|it| (&it.name, it.protocol) == (&port.name, port.protocol)).map(|it| it.port)
        };
        let targets: Vec<_> = spec.ports.iter().map(target).collect();
        let ready = subset.addresses.iter().map(|address| (address, Standing::Ready));
        let all = ready.chain(subset.not_ready_addresses.iter().map(|address| (address, Standing::NotReady)));
        all.map(|(it, standing)| Self { pod: None, address: it.clone(), standing, targets: targets.clone() }).collect()
    }

    pub fn is_published(&self, spec: &ServiceSpec) -> bool {
        self.standing == Standing::Ready || spec.publish_not_ready_addresses
    }

    /// Whether it gets any of the route's traffic or is among its names.
    pub fn is_in(&self, route: &ServiceRoute) -> bool {
        let mut ports = route.ports.iter().zip(&self.targets);
        let serves = |(port, target): (&PortRoute, &Option<u16>)| {
            target.is_some_and(|it| port.endpoints.binary_search(&SocketAddrV4::new(self.address.ip, it)).is_ok())
        };
        match route.address {
            ServiceAddress::ClusterIp(_) => ports.any(serves),
            _ => route.hosts.binary_search(&self.address).is_ok(),
        }
    }
}

/// `None` for a Service that needs an address and has none.
pub fn route(spec: &ServiceSpec, assignment: &Assignment, candidates: &[Candidate]) -> Option<ServiceRoute> {
    let address = match &spec.external_name {
        Some(name) => ServiceAddress::ExternalName(name.clone()),
        None if spec.has_cluster_ip() => ServiceAddress::ClusterIp(assignment.cluster_ip?),
        None => ServiceAddress::Headless,
    };
    let port = |(index, port): (usize, &ServicePort)| {
        let those = |counts: &dyn Fn(&Candidate) -> bool| -> BTreeSet<_> {
            let endpoint = |it: &Candidate| Some(SocketAddrV4::new(it.address.ip, it.targets[index]?));
            candidates.iter().filter(|it| counts(it)).filter_map(endpoint).collect()
        };
        let mut endpoints = those(&|it| it.is_published(spec));
        if endpoints.is_empty() && spec.has_cluster_ip() {
            // Better a pod that is on its way out than none.
            endpoints = those(&|it| it.standing == Standing::Stopping { is_ready: true });
        }
        let node_port = assignment.node_ports.get(&port.name).map(|(number, _)| *number);
        let ServicePort { name, protocol, port, .. } = port.clone();
        PortRoute { name, protocol, port, node_port, endpoints: Vec::from_iter(endpoints) }
    };
    let hosts: BTreeSet<_> =
        candidates.iter().filter(|it| it.is_published(spec)).map(|it| it.address.clone()).collect();
    Some(ServiceRoute {
        address,
        ports: spec.ports.iter().enumerate().map(port).collect(),
        hosts: Vec::from_iter(hosts),
        external_ips: spec.external_ips.clone(),
        is_load_balancer: spec.r#type == ServiceType::LoadBalancer,
        source_ranges: spec.load_balancer_source_ranges.clone(),
        affinity_seconds: spec.affinity.seconds(),
    })
}
