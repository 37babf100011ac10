//! Services, held against the pods and the other Services of the given files.

use std::collections::{BTreeMap, HashMap};

use super::diagnostic::quote;
use crate::spec::*;

/// A cause and a fix.
type Advice = (String, &'static str);

/// The controller adds these to a pod, so no template has them.
const ADDED_LABELS: [&str; 5] = [
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "job-name",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/job-completion-index",
];

#[derive(Default)]
pub struct Neighbours<'a> {
    /// What has pods, by namespace, label and value.
    by_label: HashMap<(&'a str, &'a str, &'a str), Vec<&'a Object>>,
    /// Who asks for each of the machine's ports.
    by_port: BTreeMap<(u16, Protocol), Vec<(Frontend, &'a Object)>>,
}

/// The machine's ports that a Service's port asks for.
fn frontends(spec: &ServiceSpec, port: &ServicePort) -> Vec<Frontend> {
    let on = |address, number| Frontend { protocol: port.protocol, port: number, address };
    let own = (spec.r#type == ServiceType::LoadBalancer).then(|| on(None, port.port));
    let external = spec.external_ips.iter().map(|address| on(Some(*address), port.port));
    port.node_port.map(|number| on(None, number)).into_iter().chain(own).chain(external).collect()
}

impl<'a> Neighbours<'a> {
    pub fn of(objects: &'a [Object]) -> Self {
        let mut all = Self::default();
        for object in objects {
            let mut wanted = Vec::new();
            if let Some((labels, spec)) = object.pod_labels().zip(object.pod_spec()) {
                for (key, value) in labels {
                    all.by_label.entry((&object.metadata().namespace, key, value)).or_default().push(object);
                }
                wanted.extend(spec.lasting_ports().filter_map(Port::frontend));
            } else if let Object::Service(Service { spec, .. }) = object {
                wanted.extend(spec.ports.iter().flat_map(|port| frontends(spec, port)));
            }
            wanted.into_iter().for_each(|it| all.by_port.entry((it.port, it.protocol)).or_default().push((it, object)));
        }
        all
    }

    /// `None` if the files cannot tell.
    fn selected(&self, Service { metadata, spec }: &'a Service) -> Option<Vec<&'a Object>> {
        let written: Vec<_> = spec.selector.iter().filter(|(key, _)| !ADDED_LABELS.contains(&key.as_str())).collect();
        let with = |(key, value): &(&'a String, &'a String)| {
            self.by_label
                .get(&(metadata.namespace.as_str(), key.as_str(), value.as_str()))
                .map_or(&[][..], Vec::as_slice)
        };
        let has_all = |object: &&Object| {
            object.pod_labels().is_some_and(|labels| written.iter().all(|(key, value)| labels.get(*key) == Some(value)))
        };
        Some(written.iter().map(with).min_by_key(|objects| objects.len())?.iter().copied().filter(has_all).collect())
    }

    pub fn on_selector(&self, service: &'a Service) -> Option<Advice> {
        self.selected(service)?.is_empty().then(|| {
            let cause = format!("no pod in the given files has the labels {}", service.spec.selector_text());
            (cause, "correct the selector or the pods' labels, unless they are already applied")
        })
    }

    pub fn on_port(&self, service: &'a Service, name: &str) -> Option<Advice> {
        let port = service.spec.ports.iter().find(|port| port.name == name)?;
        let is_other = |object: &Object| !matches!(object, Object::Service(other) if std::ptr::eq(other, service));
        for frontend in frontends(&service.spec, port) {
            let mut rivals = self.by_port.get(&(frontend.port, frontend.protocol)).into_iter().flatten();
            if let Some((_, rival)) = rivals.find(|(theirs, object)| theirs.overlaps(frontend) && is_other(object)) {
                return Some((format!("{} wants the machine's {frontend} too", rival.key()), "change one of the two"));
            }
        }
        let (PortRef::Name(target), selected) = (&port.target_port, self.selected(service)?) else { return None };
        let lacks_it = |object: &&Object| object.pod_spec().is_none_or(|spec| port.target_in(spec).is_none());
        selected.first().filter(|_| selected.iter().all(lacks_it)).map(|object| {
            let cause =
                format!("no container of {} has a {} port named {}", object.key(), port.protocol.name(), quote(target));
            (cause, "give the container's port that name, or write its number in targetPort")
        })
    }
}
