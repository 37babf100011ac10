//! A pod's size: the CPU and memory of the pod and its containers, which can change while it runs.

use serde::{Deserialize, Serialize};

use super::{Container, PodSpec, Quantity, ResourceList, Resources};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResizePolicy {
    pub resource_name: ResizableResource,
    pub restart_policy: ResizeRestartPolicy,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResizableResource {
    Cpu,
    Memory,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ResizeRestartPolicy {
    NotRequired,
    RestartContainer,
}

impl ResizableResource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    pub fn of(self, list: &ResourceList) -> Option<&Quantity> {
        match self {
            Self::Cpu => list.cpu.as_ref(),
            Self::Memory => list.memory.as_ref(),
        }
    }

    pub fn set(self, list: &mut ResourceList, amount: Option<Quantity>) {
        match self {
            Self::Cpu => list.cpu = amount,
            Self::Memory => list.memory = amount,
        }
    }

    fn differs(self, one: &Resources, other: &Resources) -> bool {
        self.of(&one.requests) != self.of(&other.requests) || self.of(&one.limits) != self.of(&other.limits)
    }
}

impl Resources {
    pub fn has_size_of(&self, other: &Self) -> bool {
        !ResizableResource::ALL.iter().any(|resource| resource.differs(self, other))
    }

    pub fn take_size_of(&mut self, other: &Self) {
        for resource in ResizableResource::ALL {
            resource.set(&mut self.requests, resource.of(&other.requests).cloned());
            resource.set(&mut self.limits, resource.of(&other.limits).cloned());
        }
    }

    /// Such as `cpu 100m to 1, memory 64Mi`, from each request to its limit.
    pub fn describe_size(&self) -> String {
        let parts = ResizableResource::ALL.into_iter().filter_map(|resource| {
            let amounts = match (resource.of(&self.requests), resource.of(&self.limits)) {
                (None, None) => return None,
                (Some(request), None) => format!("{request} or more"),
                (Some(request), Some(limit)) if request != limit => format!("{request} to {limit}"),
                (_, Some(limit)) => limit.to_string(),
            };
            Some(format!("{} {amounts}", resource.name()))
        });
        parts.collect::<Vec<_>>().join(", ")
    }
}

impl Container {
    /// Whether an instance that has those resources must be restarted to get the present ones.
    pub fn restarts_to_resize_from(&self, before: &Resources) -> bool {
        self.resize_policy.iter().any(|policy| {
            policy.restart_policy == ResizeRestartPolicy::RestartContainer
                && policy.resource_name.differs(&self.resources, before)
        })
    }
}

impl PodSpec {
    /// `other` is another version of the same pod.
    pub fn has_size_of(&self, other: &Self) -> bool {
        let mut pairs = self.own_containers().zip(other.own_containers());
        self.resources.has_size_of(&other.resources)
            && pairs.all(|(own, its)| own.resources.has_size_of(&its.resources))
    }

    pub fn take_size_of(&mut self, other: &Self) {
        self.resources.take_size_of(&other.resources);
        self.own_containers_mut().zip(other.own_containers()).for_each(|(own, its)| {
            own.resources.take_size_of(&its.resources);
        });
    }

    pub fn own_containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.init_containers.iter_mut().chain(&mut self.containers)
    }
}
