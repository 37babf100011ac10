//! A resize, as the API server's copy of a pod shows it.

use std::sync::Arc;

use super::bindings::{Binding, Content};
use super::objects::{self, Condition, ConditionType};
use crate::pod::{ConditionKind, Machine, PodStatus, Stage};
use crate::spec::Pod;

const CONDITIONS: [(ConditionKind, ConditionType); 2] = [
    (ConditionKind::PodResizePending, ConditionType::PodResizePending),
    (ConditionKind::PodResizeInProgress, ConditionType::PodResizeInProgress),
];

/// These conditions are never False: they are taken away.
pub fn removals(ours: &PodStatus, theirs: &objects::PodStatus) -> Vec<Condition> {
    let is_over = |kind| ours.conditions.iter().all(|condition| condition.r#type != kind);
    let stale = CONDITIONS.into_iter().filter(|(kind, it)| is_over(*kind) && theirs.conditions.get(it).is_some());
    stale.map(|(_, it)| Condition::removal(it)).collect()
}

/// With the new generation and neither condition, a status would say that a resize is done before it was looked at.
pub fn observed_generation(binding: &Binding, machine: &Machine) -> i64 {
    let is_unseen = matches!(&binding.content, Content::Runnable(pod) if !pod.spec.has_size_of(&machine.pod().spec))
        && !machine.has_pending_resize()
        && machine.stage() < Stage::Terminating;
    binding.generation - i64::from(is_unseen && binding.generation > 0)
}

/// The pod with the sizes that its containers were last known to have, unless those are the ones that it asks for.
pub fn before(pod: &Pod, generation: i64, status: &objects::PodStatus) -> Option<Arc<Pod>> {
    let shown = |name: &str| {
        let mut all = status.init_container_statuses.iter().chain(&status.container_statuses);
        all.find(|it| it.name == name)?.resources.as_deref()
    };
    // A kubelet shows what it reads from the cgroups, which may differ from the spec by rounding alone.
    let is_behind = status.observed_generation.is_some_and(|observed| observed < generation)
        || CONDITIONS.iter().any(|(_, it)| status.conditions.is_true(it));
    let mut before = is_behind.then(|| pod.clone())?;
    for container in before.spec.own_containers_mut() {
        shown(&container.name).into_iter().for_each(|shown| container.resources.take_size_of(shown));
    }
    let is_plausible = !before.spec.has_size_of(&pod.spec) && before.spec.qos_class() == pod.spec.qos_class();
    is_plausible.then(|| Arc::new(before))
}
