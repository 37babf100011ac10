//! What a pod's requests and limits add up to.

use serde::{Deserialize, Serialize};

use super::{Container, PodSpec, Quantity, ResourceList, Resources, Role};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum QosClass {
    Guaranteed,
    Burstable,
    BestEffort,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Resource {
    /// In millicores.
    Cpu,
    /// In bytes.
    Memory,
    /// In bytes.
    EphemeralStorage,
}

impl ResourceList {
    /// Zero counts as unset, as in Kubernetes.
    pub fn amount(&self, resource: Resource) -> Option<u64> {
        let amount = match resource {
            Resource::Cpu => self.cpu.as_ref().map(Quantity::milli),
            Resource::Memory => self.memory.as_ref().map(Quantity::value),
            Resource::EphemeralStorage => self.ephemeral_storage.as_ref().map(Quantity::value),
        };
        amount.filter(|&amount| amount > 0)
    }
}

impl PodSpec {
    pub fn qos_class(&self) -> QosClass {
        // The pod's own, if it has any, decide alone.
        let is_pod_level = !self.resources.has_size_of(&Resources::default());
        let of_containers = self.own_containers().map(|container| &container.resources).filter(|_| !is_pod_level);
        let mut pairs = of_containers.chain(is_pod_level.then_some(&self.resources)).flat_map(|resources| {
            [Resource::Cpu, Resource::Memory]
                .map(|kind| (resources.requests.amount(kind), resources.limits.amount(kind)))
        });
        if pairs.clone().all(|pair| pair == (None, None)) {
            QosClass::BestEffort
        } else if pairs.all(|(request, limit)| limit.is_some() && request == limit) {
            QosClass::Guaranteed
        } else {
            QosClass::Burstable
        }
    }

    pub fn request(&self, resource: Resource) -> u64 {
        let own = self.resources.requests.amount(resource);
        self.with_overhead(resource, own.unwrap_or_else(|| self.containers_request(resource)))
    }

    pub fn containers_request(&self, resource: Resource) -> u64 {
        self.peak(|container| container.resources.requests.amount(resource).unwrap_or(0))
    }

    /// A container without a limit has the pod's.
    pub fn container_limit(&self, container: &Container, resource: Resource) -> Option<u64> {
        container.resources.limits.amount(resource).or(self.resources.limits.amount(resource))
    }

    /// Without one of its own, the pod has a limit only if every container has one.
    pub fn limit(&self, resource: Resource) -> Option<u64> {
        let limit = |container: &Container| container.resources.limits.amount(resource);
        let are_all_limited = self.own_containers().all(|container| limit(container).is_some());
        let of_containers = are_all_limited.then(|| self.peak(|container| limit(container).unwrap_or(0)));
        self.resources.limits.amount(resource).or(of_containers).map(|limit| self.with_overhead(resource, limit))
    }

    fn with_overhead(&self, resource: Resource, amount: u64) -> u64 {
        amount.saturating_add(self.overhead.amount(resource).unwrap_or(0))
    }

    /// Of those containers that have one.
    pub fn sum_of_limits(&self, resource: Resource) -> Option<u64> {
        let limit = |container: &Container| container.resources.limits.amount(resource);
        self.own_containers()
            .any(|it| limit(it).is_some())
            .then(|| self.with_overhead(resource, self.peak(|it| limit(it).unwrap_or(0))))
    }

    /// The most that runs at once: an init with the sidecars before it, or all apps and sidecars.
    fn peak(&self, amount: impl Fn(&Container) -> u64) -> u64 {
        let (mut lasting, mut peak) = (0u64, 0);
        for (index, container) in self.own_containers().enumerate() {
            let with_it = lasting.saturating_add(amount(container));
            peak = peak.max(with_it);
            if self.role(index) != Role::Init {
                lasting = with_it;
            }
        }
        peak
    }
}
