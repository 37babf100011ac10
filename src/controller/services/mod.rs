//! Services on one machine: their addresses and endpoints. A change marks the Services that it bears on.

mod addresses;
mod endpoints;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::net::Ipv4Addr;
use std::sync::Arc;

use addresses::Addresses;
pub use addresses::SavedAddresses;
use endpoints::{Candidate, Member, Standing};
pub use report::ServiceReport;

use super::{Action, EndpointChange, PodInfo};
use crate::pod::{Input, Wall};
use crate::problem::Problem;
use crate::spec::*;
use crate::store::Store;

struct Known {
    /// The store's, which tells the older of two.
    number: u64,
    object: Arc<Object>,
    candidates: Vec<Candidate>,
    route: Option<ServiceRoute>,
}

impl Known {
    fn service(&self) -> &Service {
        self.object.service().expect("only Services are kept here")
    }
}

/// A namespace, a label and its value.
type Label = (String, String, String);

#[derive(Default)]
pub struct Services {
    is_on: bool,
    addresses: Addresses,
    /// Those that have a stored address, and may have been removed while no agent ran.
    unconfirmed: Vec<ObjectKey>,
    host_address: Option<Ipv4Addr>,
    known: BTreeMap<ObjectKey, Known>,
    /// Each Service under the first label of its selector.
    by_label: BTreeSet<(Label, String)>,
    /// Each EndpointSlice with its Service, in both directions.
    slices: BTreeSet<(ObjectKey, ObjectKey)>,
    /// Those that did not get an address or port that they ask for.
    refused: BTreeSet<ObjectKey>,
    pods: BTreeMap<PodKey, Member>,
    edited: BTreeSet<ObjectKey>,
    stale: BTreeSet<ObjectKey>,
    /// What has changed since [`Self::take_changes`].
    unsent: (BTreeSet<ObjectKey>, BTreeSet<PodKey>),
}

fn service_key(namespace: &str, name: &str) -> ObjectKey {
    ObjectKey::new(Kind::Service, namespace, name)
}

fn first_label(Service { metadata, spec }: &Service) -> Option<(Label, String)> {
    let (key, value) = spec.selector.first_key_value()?;
    Some(((metadata.namespace.clone(), key.clone(), value.clone()), metadata.name.clone()))
}

impl Services {
    pub fn new(owner_id: &str, saved: SavedAddresses) -> Self {
        let mut services = Self { is_on: true, ..Self::default() };
        services.unconfirmed = saved.services.iter().map(|(key, _)| key.clone()).collect();
        services.addresses.owner_id = owner_id.to_owned();
        services.addresses.restore(saved);
        services
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Whether there is nothing to forward, and nobody to answer.
    pub fn is_empty(&self) -> bool {
        self.known.is_empty() && self.pods.is_empty()
    }

    pub fn is_due(&self) -> bool {
        !self.edited.is_empty() || !self.stale.is_empty()
    }

    pub fn has_changes(&self) -> bool {
        !self.unsent.0.is_empty() || !self.unsent.1.is_empty()
    }

    pub fn range(&self) -> Option<ServiceRange> {
        self.addresses.range
    }

    /// `occupied` are the machine's own networks.
    pub fn set_range(&mut self, range: ServiceRange, occupied: Vec<Subnet>) {
        self.addresses.has_changed |= self.addresses.range.replace(range) != Some(range);
        self.addresses.occupied = occupied;
        self.edited.extend(self.known.keys().cloned());
    }

    pub fn set_host_address(&mut self, address: Option<Ipv4Addr>) {
        if std::mem::replace(&mut self.host_address, address) != address {
            self.stale.extend(self.known.keys().cloned());
        }
    }

    pub fn object_changed(&mut self, key: &ObjectKey) {
        if self.is_on && key.kind.is_for_services() {
            self.edited.insert(key.clone());
        }
    }

    pub fn pod_changed(&mut self, key: &PodKey, info: Option<&PodInfo>) {
        if !self.is_on {
            return;
        }
        let (before, mut after) = (self.pods.remove(key), info.filter(|info| !info.is_refused).map(Member::of));
        let mut is_same = false;
        if let Some((before, after)) = before.as_ref().zip(after.as_mut()).filter(|(a, b)| a.uid == b.uid) {
            after.services = before.services.clone();
            is_same = (before.address, before.standing, before.has_ended)
                == (after.address, after.standing, after.has_ended)
                && Arc::ptr_eq(&before.pod, &after.pod);
        }
        if !is_same {
            if before.as_ref().and_then(Member::route) != after.as_ref().and_then(Member::route) || before.is_none() {
                self.unsent.1.insert(key.clone());
            }
            let labels = after.iter().flat_map(|member| &member.pod.metadata.labels);
            let may_select = labels.flat_map(|(name, value)| {
                let label = (key.namespace.clone(), name.clone(), value.clone());
                self.by_label.range((label.clone(), String::new())..).take_while(move |(it, _)| *it == label)
            });
            let names = may_select.map(|(_, name)| name).chain(before.iter().flat_map(|member| &member.services));
            self.stale.extend(names.map(|name| service_key(&key.namespace, name)));
        }
        self.pods.extend(after.map(|member| (key.clone(), member)));
    }

    pub fn update(&mut self, store: &Store, now: Wall, actions: &mut Vec<Action>) {
        if !self.unconfirmed.is_empty() && store.has_read_folder() && store.is_whole() {
            self.edited.extend(take(&mut self.unconfirmed));
        }
        let mut edited = Vec::from_iter(take(&mut self.edited));
        if !edited.is_empty() {
            // The edit may have freed what they wait for.
            edited.extend(take(&mut self.refused));
        }
        // What is removed frees its addresses first, and what names an address goes before what takes any.
        edited.sort_by_cached_key(|key| {
            let stored = store.get(key)?;
            let spec = &stored.object()?.service()?.spec;
            Some((spec.cluster_ip.is_none() && spec.ports.iter().all(|port| port.node_port.is_none()), stored.number))
        });
        for key in edited {
            match key.kind {
                Kind::Service => self.take_in_service(store, key, now, actions),
                Kind::EndpointSlice => self.take_in_slice(store, key),
                _ => drop(self.stale.insert(service_key(&key.namespace, &key.name))),
            }
        }
        let mut moved = BTreeSet::new();
        take(&mut self.stale).into_iter().for_each(|key| self.refresh(store, key, &mut moved, actions));
        for key in moved {
            let names = Vec::from_iter(self.pods[&key].services.iter().cloned());
            actions.push(Action::Send(key, Input::Services(names)));
        }
    }

    fn take_in_service(&mut self, store: &Store, key: ObjectKey, now: Wall, actions: &mut Vec<Action>) {
        let before = self.known.remove(&key);
        before.as_ref().and_then(|it| first_label(it.service())).map(|label| self.by_label.remove(&label));
        let mut refusals = Vec::new();
        match store.get(&key).and_then(|stored| Some((stored.number, stored.object()?.clone()))) {
            Some((number, object)) => {
                let (candidates, route) = before.map(|it| (it.candidates, it.route)).unwrap_or_default();
                let known = Known { number, object, candidates, route };
                refusals = self.addresses.assign(&key, &known.service().spec, now);
                self.by_label.extend(first_label(known.service()));
                self.known.insert(key.clone(), known);
            }
            None => {
                self.addresses.release(&key);
                self.unsent.0.insert(key.clone());
            }
        }
        self.refused.extend((!refusals.is_empty()).then(|| key.clone()));
        let problem = |why| Problem::new("service_refused", format!("{key}: {why}"), "change or remove that setting");
        actions.push(Action::Problems(format!("addresses of {key}"), refusals.into_iter().map(problem).collect()));
        self.stale.insert(key);
    }

    fn paired_with(&self, key: &ObjectKey) -> impl Iterator<Item = &ObjectKey> {
        let from = self.slices.range((key.clone(), ObjectKey::new(Kind::ALL[0], "", ""))..);
        from.take_while(move |(it, _)| it == key).map(|(_, other)| other)
    }

    fn take_in_slice(&mut self, store: &Store, slice: ObjectKey) {
        let before = self.paired_with(&slice).next().cloned();
        let label = store.get(&slice).and_then(|it| it.object()?.metadata().labels.get(EndpointSlice::SERVICE_LABEL));
        let after = label.map(|name| service_key(&slice.namespace, name));
        let pairs = |service: &ObjectKey| [(service.clone(), slice.clone()), (slice.clone(), service.clone())];
        before.iter().flat_map(pairs).for_each(|pair| _ = self.slices.remove(&pair));
        self.slices.extend(after.iter().flat_map(pairs));
        self.stale.extend(before.into_iter().chain(after));
    }

    fn listed(&self, store: &Store, key: &ObjectKey, spec: &ServiceSpec) -> Vec<Candidate> {
        let own = ObjectKey::new(Kind::Endpoints, &key.namespace, &key.name);
        let objects = self.paired_with(key).chain([&own]).filter_map(|key| store.get(key)?.object());
        let subsets = objects.flat_map(|object| match &**object {
            Object::Endpoints(endpoints) => endpoints.subsets.clone(),
            Object::EndpointSlice(slice) => vec![slice.as_subset()],
            _ => Vec::new(),
        });
        subsets.flat_map(|subset| Candidate::all_of(&subset, spec)).collect()
    }

    /// `moved` gathers the pods that have come into a Service or left one.
    fn refresh(&mut self, store: &Store, key: ObjectKey, moved: &mut BTreeSet<PodKey>, actions: &mut Vec<Action>) {
        let object = self.known.get(&key).map(|known| known.object.clone());
        let (service, mut candidates) = (object.as_deref().and_then(Object::service), Vec::new());
        let host = self.host_address.or(self.range().map(ServiceRange::host)).unwrap_or(Ipv4Addr::UNSPECIFIED);
        let first = PodKey { namespace: key.namespace.clone(), name: String::new() };
        for (pod, member) in self.pods.range_mut(first..).take_while(|(pod, _)| pod.namespace == key.namespace) {
            let service = service.filter(|service| service.spec.selects(&member.pod.metadata.labels));
            if service.is_some() != member.services.contains(&key.name) {
                let _ = member.services.remove(&key.name) || member.services.insert(key.name.clone());
                moved.insert(pod.clone());
            }
            candidates.extend(service.and_then(|service| member.candidate(service, host)));
        }
        let Some(Service { spec, .. }) = service else { return };
        if spec.selector.is_empty() && spec.external_name.is_none() {
            candidates = self.listed(store, &key, spec);
        }
        let route = self.addresses.get(&key).and_then(|assignment| endpoints::route(spec, assignment, &candidates));
        let Some(known) = self.known.get_mut(&key) else { return };
        if known.route != route {
            let changes = report::changes((&known.candidates, known.route.as_ref()), (&candidates, route.as_ref()));
            actions.extend(changes.map(|change| Action::EndpointsChanged(key.clone(), change)));
            self.unsent.0.insert(key);
        }
        (known.candidates, known.route) = (candidates, route);
    }

    /// What has changed since the last call, or with `is_whole` all that there is.
    pub fn take_changes(&mut self, is_whole: bool) -> RouteChanges {
        let (mut services, mut pods) = take(&mut self.unsent);
        if is_whole {
            services.extend(self.known.keys().cloned());
            pods.extend(self.pods.keys().cloned());
        }
        let mut services = Vec::from_iter(services);
        services.sort_by_key(|key| self.known.get(key).map(|known| known.number));
        let with_route = |key| (self.known.get(&key).and_then(|known| known.route.clone()), key);
        let services = services.into_iter().map(with_route).map(|(route, key)| (key, route)).collect();
        let mut pods: Vec<_> =
            pods.iter().map(|key| (key.clone(), self.pods.get(key).and_then(Member::route))).collect();
        // A renamed pod's address must not be under two names at once.
        pods.sort_by_key(|(_, route)| route.is_some());
        RouteChanges { services, pods }
    }

    /// The addresses, if they have changed since the last call.
    pub fn take_unsaved(&mut self) -> Option<SavedAddresses> {
        take(&mut self.addresses.has_changed).then(|| self.addresses.saved())
    }
}
