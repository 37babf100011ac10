//! Whether a pod that exists gets another size. Its machine is only ever given a size that the node has room for.

use std::sync::Arc;

use super::admission::Admission;
use super::queue::{Owner, Wait};
use super::{Action, Controller, PodInfo};
use crate::pod::{Input, PendingReason, PendingResize, Stage};
use crate::spec::{Kind, Pod, PodKey, PodSpec, Resource, Resources};
use crate::store::Origin;

const RESOURCES: [Resource; 2] = [Resource::Cpu, Resource::Memory];

fn with_size_of(pod: &Pod, other: &Pod) -> Arc<Pod> {
    let mut pod = pod.clone();
    pod.spec.take_size_of(&other.spec);
    Arc::new(pod)
}

fn is_resizable(info: &PodInfo) -> bool {
    !info.is_refused && !info.is_deleted && info.stage < Stage::Terminating
}

/// What does not grow needs no room, even on a node that has less than it has promised.
fn shortage(admission: &Admission, present: &PodSpec, wanted: &PodSpec) -> Option<PendingResize> {
    let shortages = RESOURCES.into_iter().zip([("cpu", 1, "m"), ("memory", 1 << 20, "Mi")]);
    let shortages = shortages.filter_map(|(resource, (what, size, unit))| {
        let (own, asked, (free, all)) = (present.request(resource), wanted.request(resource), admission.room(resource));
        let (reason, rest) = match asked.checked_sub(own).filter(|&more| more > free)? {
            _ if asked > all => (PendingReason::Infeasible, format!("the node has {}{unit} for all pods", all / size)),
            _ => (PendingReason::Deferred, format!("other pods leave it {}{unit}", own.saturating_add(free) / size)),
        };
        let message = format!("the pod asks for {}{unit} of {what}, and {rest}", asked.div_ceil(size));
        Some(PendingResize { reason, message })
    });
    shortages.min_by_key(|it| it.reason == PendingReason::Deferred)
}

/// The API server's rules for a resize, and that the manifest asks for one: each container that changes has a
/// `resizePolicy`.
fn is_resize(present: &PodSpec, wanted: &PodSpec) -> bool {
    let mut rest = wanted.clone();
    rest.take_size_of(present);
    rest.own_containers_mut().zip(present.own_containers()).for_each(|(new, old)| {
        new.resize_policy.clone_from(&old.resize_policy);
    });
    // The runtime has no way to lift a limit.
    let keeps_limits = |old: &Resources, new: &Resources| {
        RESOURCES.iter().all(|&it| old.limits.amount(it).is_none() || new.limits.amount(it).is_some())
    };
    let mut versions = present.own_containers().zip(wanted.own_containers()).enumerate();
    rest == *present
        && wanted.resources == present.resources
        && wanted.qos_class() == present.qos_class()
        && versions.all(|(index, (old, new))| {
            new.resources.has_size_of(&old.resources)
                || (!new.resize_policy.is_empty()
                    && wanted.role(index).is_lasting()
                    && keeps_limits(&old.resources, &new.resources))
        })
}

impl Controller {
    /// Whether this version of a local pod's manifest resizes it, where any other edit replaces it.
    pub(super) fn resizes_locally(&self, info: &PodInfo, wanted: &Pod) -> bool {
        // A mirror pod could not follow, and nothing tells which size a kubelet has given its static pod.
        let is_own = self.settings.node_name.is_none() && info.origin.inherited.is_none();
        is_own && info.origin.owner.kind == Kind::Pod && is_resizable(info) && is_resize(&info.pod.spec, &wanted.spec)
    }

    /// Gives the pod all of the edit, or all but its size. `origin` is what goes with all of it.
    pub(super) fn edit_pod(&mut self, key: &PodKey, info: &PodInfo, wanted: &Arc<Pod>, origin: &Origin) {
        let is_resize = !wanted.spec.has_size_of(&info.pod.spec);
        let is_open = is_resize && is_resizable(info);
        let pending = is_open.then(|| shortage(&self.admission, &info.pod.spec, &wanted.spec)).flatten();
        let is_admitted = is_open && pending.is_none();
        if is_admitted {
            self.allocate(key, info, wanted);
        } else if pending.as_ref().is_some_and(|it| it.reason == PendingReason::Deferred) {
            self.queue.wait(&Owner::of(key, origin), Wait::Room);
        }
        let (pod, origin) = match is_resize && !is_admitted {
            true => (with_size_of(wanted, &info.pod), &info.origin),
            false => (wanted.clone(), origin),
        };
        if pod != info.pod || *origin != info.origin {
            self.actions.push(Action::Update { key: key.clone(), pod, origin: origin.clone() });
        }
        if pending.is_some() || info.progress.has_pending_resize {
            self.actions.push(Action::Send(key.clone(), Input::ResizePending(pending)));
        }
    }

    /// The pod holds its new room from this instant, or two pods of one pass could be given the same.
    fn allocate(&mut self, key: &PodKey, before: &PodInfo, wanted: &Pod) {
        let after = PodInfo { pod: with_size_of(&before.pod, wanted), ..before.clone() };
        self.admission.pod_changed(key, Some(before), Some(&after));
        if RESOURCES.iter().any(|&it| wanted.spec.request(it) < before.pod.spec.request(it)) {
            self.admission.look_again();
            self.queue.wake(&Wait::LeavingPods);
            self.queue.wake(&Wait::Room);
        }
        if let Some(known) = self.pods.get_mut(key) {
            known.info = after;
        }
    }
}
