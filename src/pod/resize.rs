//! Resizing in place. The spec holds the size that the node has admitted, and this brings the cgroups there.
//!
//! ```text
//!  raise the pod's limits ─▶ containers that give up memory ─▶ the others ─▶ lower the pod's limits
//! ```
//!
//! So no container's limit is ever above its pod's, and no memory is handed out before it is free. Each step can be
//! made twice, and after a crash they begin again with the first.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::calls::Slot;
use super::state::StopCause;
use super::{Call, Condition, ConditionKind, EventKind, Failure, FailureKind, Id, Machine, Stage, Truth, Wall, human};
use crate::spec::{Pod, PodSpec, Resource, Resources, is_default};

/// Why the node has not admitted the size that is asked for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingResize {
    pub reason: PendingReason,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum PendingReason {
    /// Other pods have the room.
    Deferred,
    /// The node is too small.
    Infeasible,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ResizeStep {
    /// Raise those limits of the pod's cgroup that grow.
    GrowPod,
    Container {
        container: usize,
        id: Id,
    },
    /// Give the pod's cgroup exactly its new limits.
    FitPod,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pending {
    #[serde(flatten)]
    cause: PendingResize,
    since: Wall,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct InProgress {
    since: Wall,
    #[serde(default, skip_serializing_if = "is_default")]
    error: Option<String>,
    #[serde(skip)]
    has_pod_grown: bool,
}

/// An instance that is not known to have the size in the spec. It stays one if the spec returns to `resources`, since
/// a call that was cut off may have changed it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Unresized {
    attempt: u32,
    /// The last that it was known to have.
    resources: Resources,
}

impl Machine {
    /// The spec has just been edited.
    pub(super) fn begin_resize(&mut self, before: &PodSpec) {
        let (pod, mut changes) = (self.pod.clone(), Vec::new());
        if pod.spec.has_size_of(before) || self.stage() >= Stage::Terminating {
            return;
        }
        // A container without a limit has the pod's.
        let bears_on_all = !pod.spec.resources.has_size_of(&before.resources);
        changes.extend(bears_on_all.then(|| format!("the pod to {}", pod.spec.resources.describe_size())));
        let versions = before.own_containers().zip(pod.spec.own_containers());
        for ((old, new), state) in versions.zip(&mut self.state.containers) {
            let has_changed = !new.resources.has_size_of(&old.resources);
            changes.extend(has_changed.then(|| format!("{} to {}", new.name, new.resources.describe_size())));
            // Also without an instance: a listing may yet turn one up.
            let attempt = state.next_attempt();
            if (has_changed || bears_on_all) && state.unresized.as_ref().is_none_or(|it| it.attempt != attempt) {
                state.unresized = Some(Box::new(Unresized { attempt, resources: old.resources.clone() }));
            }
        }
        let since = self.state.resize.as_ref().map_or(self.now.wall, |resize| resize.since);
        self.state.resize = Some(Box::new(InProgress { since, error: None, has_pod_grown: false }));
        self.calls.resume(Slot::Resize);
        self.emit(EventKind::ResizeStarted, format!("resizing {}", changes.join("; ")));
    }

    pub(super) fn hold_resize(&mut self, cause: Option<PendingResize>) {
        if self.state.pending_resize.as_ref().map(|pending| &pending.cause) == cause.as_ref() {
            return;
        }
        let since = self.state.pending_resize.take().map_or(self.now.wall, |pending| pending.since);
        let Some(cause) = cause else { return };
        let (kind, message) = match cause.reason {
            PendingReason::Deferred => (EventKind::ResizeDeferred, "the resize waits for room"),
            PendingReason::Infeasible => (EventKind::ResizeInfeasible, "the resize cannot be done on this node"),
        };
        self.emit(kind, message).warn().cause(&cause.message);
        self.state.pending_resize = Some(Box::new(Pending { cause, since }));
    }

    pub fn has_pending_resize(&self) -> bool {
        self.state.pending_resize.is_some()
    }

    /// On cgroup v1 a container whose CPU limit is above its pod's fails to start.
    pub(super) fn awaits_pod_growth(&self) -> bool {
        self.state.stop.is_none()
            && self.state.resize.as_ref().is_some_and(|it| !it.has_pod_grown && it.error.is_none())
    }

    /// What the live instance has, if that may not be what the spec says.
    fn unresized(&self, index: usize) -> Option<&Resources> {
        let state = &self.state.containers[index];
        let has_instance = state.live.is_some() || self.is_being_created(index);
        let unresized = state.unresized.as_ref().filter(|it| has_instance && it.attempt == state.next_attempt());
        unresized.map(|it| &it.resources)
    }

    /// What that instance of the container has.
    pub(super) fn resources_of(&self, index: usize, attempt: u32) -> &Resources {
        let unresized = self.state.containers[index].unresized.as_ref().filter(|it| it.attempt == attempt);
        unresized.map_or(&self.spec(index).resources, |it| &it.resources)
    }

    pub(super) fn resize(&mut self) {
        if self.stage() >= Stage::Terminating {
            (self.state.resize, self.state.pending_resize) = (None, None);
        }
        let Some(has_pod_grown) = self.state.resize.as_ref().map(|resize| resize.has_pod_grown) else { return };
        // That sets the pod's limits too, perhaps to those of an earlier version.
        let is_preparing = matches!(self.calls.call(Slot::Host), Some(Call::Prepare { .. }));
        if !self.has_sandbox() || self.state.stop.is_some() || is_preparing {
            return;
        }
        let step = if has_pod_grown { self.next_resize_step() } else { Some(ResizeStep::GrowPod) };
        if let Some(step) = step {
            self.call(Call::Resize { pod: self.pod.clone(), step });
        }
    }

    /// Not before the pod has grown, or the container might not come back.
    pub(super) fn restart_to_resize(&mut self) {
        if self.state.stop.is_some() || !self.state.resize.as_ref().is_some_and(|resize| resize.has_pod_grown) {
            return;
        }
        for index in self.indexes() {
            if self.needs_restart_to_resize(index) {
                self.stop_container(index, StopCause::Resized, self.grace());
            }
        }
    }

    fn next_resize_step(&self) -> Option<ResizeStep> {
        let left: Vec<usize> = self.indexes().filter(|&index| self.unresized(index).is_some()).collect();
        if left.is_empty() {
            // An instance has its cgroup until the runtime has seen to its exit.
            let may_hold_more = self.awaits_listing() || self.indexes().any(|it| self.unshown_exit(it).is_some());
            return (!may_hold_more).then_some(ResizeStep::FitPod);
        }
        let is_memory_owed = left.iter().any(|&index| self.gives_up_memory(index));
        let mut due = left.into_iter().filter(|&index| !is_memory_owed || self.gives_up_memory(index));
        due.find_map(|container| Some(ResizeStep::Container { container, id: self.steady_id(container)?.clone() }))
    }

    /// Of an instance that is neither starting nor stopping.
    fn steady_id(&self, index: usize) -> Option<&Id> {
        let state = &self.state.containers[index];
        state.running_id().filter(|_| state.running().is_some_and(|running| running.stopping.is_none()))
    }

    fn needs_restart_to_resize(&self, index: usize) -> bool {
        self.role(index).is_lasting()
            && self.steady_id(index).is_some()
            && self.unresized(index).is_some_and(|before| self.spec(index).restarts_to_resize_from(before))
    }

    fn gives_up_memory(&self, index: usize) -> bool {
        let limit = |resources: &Resources| resources.limits.amount(Resource::Memory).unwrap_or(u64::MAX);
        self.unresized(index).is_some_and(|before| limit(&self.spec(index).resources) < limit(before))
    }

    /// `pod` is the version that the step was for.
    pub(super) fn resize_step_done(&mut self, pod: &Arc<Pod>, step: ResizeStep) {
        self.calls.resume(Slot::Resize);
        let is_latest = pod.spec.has_size_of(&self.pod.spec);
        let Some(resize) = &mut self.state.resize else { return };
        resize.error = None;
        match step {
            ResizeStep::GrowPod => resize.has_pod_grown = is_latest,
            ResizeStep::Container { container, id } if self.state.containers[container].is_live(&id) => {
                let state = &mut self.state.containers[container];
                let (attempt, resources) = (state.next_attempt(), pod.spec.container(container).resources.clone());
                state.unresized = (!is_latest).then(|| Box::new(Unresized { attempt, resources }));
            }
            // After an edit and its undoing, the instances are gone through again.
            ResizeStep::FitPod if is_latest && resize.has_pod_grown => {
                let took = self.now.wall.since(resize.since);
                self.state.resize = None;
                self.state.containers.iter_mut().for_each(|state| state.unresized = None);
                self.emit(EventKind::ResizeCompleted, format!("resized, after {}", human(took))).elapsed(took);
            }
            ResizeStep::Container { .. } | ResizeStep::FitPod => {}
        }
    }

    pub(super) fn resize_step_failed(&mut self, pod: &Arc<Pod>, step: &ResizeStep, failure: &Failure) {
        let has_exited = failure.kind == FailureKind::NotFound
            || matches!(step, ResizeStep::Container { container, id } if self.steady_id(*container) != Some(id));
        if failure.is_transient() || has_exited || !pod.spec.has_size_of(&self.pod.spec) {
            return;
        }
        let Some(resize) = &mut self.state.resize else { return };
        if resize.error.replace(failure.message.clone()).as_ref() != Some(&failure.message) {
            self.emit(EventKind::ResizeFailed, "cannot resize the pod; trying again").warn().cause(failure);
        }
    }

    /// Each is there only while it holds.
    pub(super) fn resize_conditions(&self) -> impl Iterator<Item = Condition> {
        let condition = |r#type, since: Wall, reason, message| Condition {
            r#type,
            status: Truth::True,
            last_transition_time: since.whole_seconds(),
            reason,
            message,
        };
        let pending = self.state.pending_resize.as_deref().map(|Pending { cause, since }| {
            let (reason, message) = (format!("{:?}", cause.reason), cause.message.clone());
            condition(ConditionKind::PodResizePending, *since, Some(reason), Some(message))
        });
        let in_progress = self.state.resize.as_deref().map(|InProgress { since, error, .. }| {
            condition(ConditionKind::PodResizeInProgress, *since, error.as_ref().map(|_| "Error".into()), error.clone())
        });
        pending.into_iter().chain(in_progress)
    }

    /// Why the pod does not have the size that is asked for.
    pub(super) fn why_unresized(&self) -> Option<String> {
        match (self.state.pending_resize.as_deref(), self.state.resize.as_deref()) {
            (_, Some(InProgress { error: Some(error), .. })) => Some(format!("its resize is held up: {error}")),
            (Some(Pending { cause, .. }), _) => Some(format!("it is not resized: {}", cause.message)),
            (None, resize) => resize.map(|_| "it is being resized".to_owned()),
        }
    }
}
