//! The model's cgroups.

use super::model::Model;
use crate::pod::{Failure, FailureKind, Reply, ResizeStep};
use crate::spec::{PodSpec, Resource};

/// A cgroup's limits, `u64::MAX` for none.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Size {
    pub cpu: u64,
    pub memory: u64,
}

impl Size {
    fn new(limit: impl Fn(Resource) -> Option<u64>) -> Self {
        let [cpu, memory] = [Resource::Cpu, Resource::Memory].map(|resource| limit(resource).unwrap_or(u64::MAX));
        Self { cpu, memory }
    }

    pub fn of_pod(spec: &PodSpec) -> Self {
        Self::new(|resource| spec.limit(resource))
    }

    pub fn of_container(spec: &PodSpec, index: usize) -> Self {
        Self::new(|resource| spec.container_limit(spec.container(index), resource))
    }

    pub fn grown_to(self, other: Self) -> Self {
        Self { cpu: self.cpu.max(other.cpu), memory: self.memory.max(other.memory) }
    }
}

impl Model {
    pub fn resize(&mut self, spec: &PodSpec, step: ResizeStep) -> Result<Reply, Failure> {
        match step {
            ResizeStep::GrowPod => self.size = self.size.grown_to(Size::of_pod(spec)),
            ResizeStep::FitPod => self.size = Size::of_pod(spec),
            ResizeStep::Container { container, id } => {
                let (size, used) = (Size::of_container(spec, container), self.memory_used);
                let found = self.container(&id).ok_or(Failure::new(FailureKind::NotFound, "no such container"))?;
                if size.memory < found.size.memory && size.memory <= used {
                    return Err(Failure::new(FailureKind::Config, "it uses more memory than that"));
                }
                found.size = size;
            }
        }
        Ok(Reply::Done)
    }
}
