//! What a pod's requests and limits add up to.

use serde::{Deserialize, Serialize};

use super::{Container, PodSpec, Quantity, ResourceList, Role};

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
}

impl ResourceList {
    /// Zero counts as unset, as in Kubernetes.
    pub fn amount(&self, resource: Resource) -> Option<u64> {
        let amount = match resource {
            Resource::Cpu => self.cpu.as_ref().map(Quantity::milli),
            Resource::Memory => self.memory.as_ref().map(Quantity::value),
        };
        amount.filter(|&amount| amount > 0)
    }
}

impl PodSpec {
    pub fn qos_class(&self) -> QosClass {
        let mut pairs = self.own_containers().flat_map(|container| {
            let resources = &container.resources;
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
        self.peak(resource, |container| container.resources.requests.amount(resource).unwrap_or(0))
    }

    /// The pod has a limit only if every container has one.
    pub fn limit(&self, resource: Resource) -> Option<u64> {
        let limit = |container: &Container| container.resources.limits.amount(resource);
        self.own_containers()
            .all(|container| limit(container).is_some())
            .then(|| self.peak(resource, |c| limit(c).unwrap_or(0)))
    }

    /// The most that runs at once: an init with the sidecars before it, or all apps and sidecars.
    fn peak(&self, resource: Resource, amount: impl Fn(&Container) -> u64) -> u64 {
        let (mut lasting, mut peak) = (0u64, 0);
        for (index, container) in self.own_containers().enumerate() {
            let with_it = lasting.saturating_add(amount(container));
            peak = peak.max(with_it);
            if self.role(index) != Role::Init {
                lasting = with_it;
            }
        }
        peak.saturating_add(self.overhead.amount(resource).unwrap_or(0))
    }
}
