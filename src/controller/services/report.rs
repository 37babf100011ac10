//! Why a Service's endpoints are what they are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Candidate, EndpointChange, Known, Member, Services, Standing};
use crate::pod::Wall;
use crate::spec::*;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServiceReport {
    /// With the cluster IP and the node ports that it has.
    pub service: Service,
    pub created: Wall,
    /// As Kubernetes' Endpoints object has them.
    pub subsets: Vec<EndpointSubset>,
    /// For each port, where new connections go.
    pub ports: Vec<PortRoute>,
    /// It goes on from the Service's name, as in `has no endpoint: …`.
    pub why: String,
}

type Version<'a> = (&'a [Candidate], Option<&'a ServiceRoute>);

pub fn changes(before: Version, after: Version) -> impl Iterator<Item = EndpointChange> + use<> {
    let by_address = |(candidates, route): Version| -> BTreeMap<_, _> {
        let entry =
            |it: &Candidate| ((it.pod.clone(), it.address.ip), (it.standing, route.is_some_and(|to| it.is_in(to))));
        candidates.iter().map(entry).collect()
    };
    let (before, after, mut changes) = (by_address(before), by_address(after), Vec::new());
    for key in after.keys().chain(before.keys().filter(|key| !after.contains_key(key))) {
        let [was_in, is_in] = [&before, &after].map(|all| all.get(key).is_some_and(|(_, is_in)| *is_in));
        let cause = match (after.get(key).map(|(standing, _)| *standing), is_in) {
            _ if was_in == is_in => continue,
            (Some(Standing::Ready), true) => "it is ready",
            (Some(Standing::Stopping { is_ready: true }), true) => "it is stopping, but no other is ready",
            (_, true) => "publishNotReadyAddresses is set",
            (Some(Standing::Stopping { .. }), false) => "it is stopping",
            (Some(Standing::NotReady), false) => "it is not ready",
            (Some(_), false) => "it has none of the target ports",
            (None, false) if key.0.is_some() => "it has stopped, or is not selected any more",
            (None, false) => "it is not listed any more",
        };
        changes.push(EndpointChange { pod: key.0.clone(), address: key.1, is_added: is_in, cause });
    }
    changes.into_iter()
}

impl Services {
    /// `why_pod` gives a pod's own reason for not being ready.
    pub fn reports(
        &self,
        is_meant: impl Fn(&ObjectKey) -> bool,
        why_pod: impl Fn(&PodKey) -> String,
    ) -> Vec<ServiceReport> {
        let report = |(key, known): (&ObjectKey, &Known)| {
            let (mut service, assignment) = (known.service().clone(), self.addresses.get(key)?);
            if service.spec.has_cluster_ip() {
                service.spec.cluster_ip = assignment.cluster_ip.map(ClusterIp::Address);
            }
            for port in &mut service.spec.ports {
                port.node_port = assignment.node_ports.get(&port.name).map(|(number, _)| *number);
            }
            let ports = known.route.as_ref().map(|route| route.ports.clone()).unwrap_or_default();
            let (subsets, why) = (subsets(known), self.why(known, &why_pod));
            Some(ServiceReport { service, created: assignment.created, subsets, ports, why })
        };
        self.known.iter().filter(|(key, _)| is_meant(key)).filter_map(report).collect()
    }

    fn why(&self, known: &Known, why_pod: &impl Fn(&PodKey) -> String) -> String {
        let Service { metadata, spec } = known.service();
        let Some(route) = &known.route else { return "has no address yet, and so no endpoint".into() };
        let count = known.candidates.iter().filter(|it| it.is_in(route)).count();
        let empty_port = spec.ports.iter().zip(&route.ports).find(|(_, port)| port.endpoints.is_empty());
        let standing = match (&spec.external_name, count, empty_port) {
            (Some(name), ..) => return format!("is another name for {name}"),
            (_, 0, _) => "has no endpoint".to_owned(),
            (_, _, Some((port, _))) => format!("has no endpoint for port {}", port.port),
            (_, 1, None) => return "has 1 endpoint".into(),
            (_, _, None) => return format!("has {count} endpoints"),
        };
        let all = self.pods.iter().filter(|(key, _)| key.namespace == metadata.namespace);
        let selected: Vec<_> = all.filter(|(_, member)| member.services.contains(&metadata.name)).collect();
        let has_port = |member: &Member| empty_port.is_none_or(|(port, _)| port.target_in(&member.pod.spec).is_some());
        let reason = match (selected.iter().find(|(_, member)| has_port(member)), selected.first(), empty_port) {
            _ if spec.selector.is_empty() => why_unlisted(known),
            (Some((pod, member)), ..) if member.standing == Standing::Ready => {
                format!("pod {} has no IPv4 address", pod.name)
            }
            (Some((pod, _)), ..) => format!("pod {} {}", pod.name, why_pod(pod)),
            (None, Some((pod, _)), Some((ServicePort { target_port: PortRef::Name(name), protocol, .. }, _))) => {
                format!("no container of pod {} has a {} port named {name:?}", pod.name, protocol.name())
            }
            _ => format!("no pod has the labels {}{}", spec.selector_text(), self.nearest(metadata, spec)),
        };
        format!("{standing}: {reason}")
    }

    fn nearest(&self, metadata: &Meta, spec: &ServiceSpec) -> String {
        let distance = |(key, member): &(&PodKey, &Member)| {
            let labels = &member.pod.metadata.labels;
            let of_label = |(name, value): (&String, &String)| match labels.get(name) {
                Some(own) => 2.0 - 2.0 * strsim::jaro(own, value),
                None => 3.0,
            };
            spec.selector.iter().map(of_label).sum::<f64>()
                + if key.namespace == metadata.namespace { 0.0 } else { 0.1 }
        };
        let Some((key, member)) = self.pods.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))) else {
            return ", since there is no pod at all".into();
        };
        let labels = &member.pod.metadata.labels;
        let differing = spec.selector.iter().filter(|(name, value)| labels.get(*name) != Some(value));
        let differences = differing
            .map(|(name, _)| labels.get(name).map_or(format!("lacks {name}"), |own| format!("has {name}={own}")));
        let elsewhere = (key.namespace != metadata.namespace).then(|| format!("is in namespace {}", key.namespace));
        format!(
            "; the nearest is {}, which {}",
            key.name,
            differences.chain(elsewhere).collect::<Vec<_>>().join(" and ")
        )
    }
}

fn why_unlisted(known: &Known) -> String {
    let spec = &known.service().spec;
    let reason = if known.candidates.is_empty() {
        "it has no selector, and no Endpoints or EndpointSlice lists an address for it"
    } else if known.candidates.iter().any(|it| it.is_published(spec)) {
        "its Endpoints or EndpointSlice has no port of the same name and protocol"
    } else {
        "none of the addresses that are listed for it is ready"
    };
    reason.to_owned()
}

fn subsets(known: &Known) -> Vec<EndpointSubset> {
    let (spec, mut by_targets) = (&known.service().spec, BTreeMap::<_, EndpointSubset>::new());
    for candidate in
        known.candidates.iter().filter(|it| spec.ports.is_empty() || it.targets.iter().any(Option::is_some))
    {
        let port = |(port, target): (&ServicePort, &Option<u16>)| {
            Some(EndpointPort { name: port.name.clone(), port: (*target)?, protocol: port.protocol })
        };
        let ports = || spec.ports.iter().zip(&candidate.targets).filter_map(port).collect();
        let subset = by_targets
            .entry(&candidate.targets)
            .or_insert_with(|| EndpointSubset { ports: ports(), ..Default::default() });
        let list = if candidate.is_published(spec) { &mut subset.addresses } else { &mut subset.not_ready_addresses };
        list.push(candidate.address.clone());
    }
    by_targets.into_values().collect()
}
