//! The API server as a source: the pods that it has bound to this node. It keeps them, so they are not written here.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Change, Store};
use crate::spec::{Pod, PodKey};

#[derive(Debug, Clone, PartialEq)]
pub struct BoundPod {
    pub uid: String,
    /// `None` if podward cannot run this version of it. An earlier one runs on.
    pub pod: Option<Arc<Pod>>,
    /// While a resize is under way, the pod with the size that its status shows.
    pub before_resize: Option<Arc<Pod>>,
    pub closed_gates: Vec<String>,
    /// The grace of a delete that was asked for.
    pub deletion: Option<u32>,
    /// Its phase at the API server is Succeeded or Failed.
    pub has_ended: bool,
    /// Older pods get room first.
    pub created: i64,
    pub placement: Placement,
    pub tolerates_memory_pressure: bool,
}

/// Whether the Node's labels and taints let a new pod start.
#[derive(Debug, Clone, PartialEq)]
pub enum Placement {
    Fits,
    /// It waits until the API server has confirmed them.
    InDoubt,
    Refused {
        reason: &'static str,
        message: String,
    },
}

#[derive(Default)]
pub(super) struct Bindings {
    pub is_listed: bool,
    pods: BTreeMap<PodKey, BoundPod>,
}

impl Store {
    pub fn binding(&self, key: &PodKey) -> Option<&BoundPod> {
        self.bindings.pods.get(key)
    }

    /// `None` takes the pod of that name away.
    pub fn bind(&mut self, key: &PodKey, binding: Option<BoundPod>) {
        if self.binding(key) == binding.as_ref() {
            return;
        }
        let before = match binding {
            Some(binding) => self.bindings.pods.insert(key.clone(), binding),
            None => self.bindings.pods.remove(key),
        };
        // A forced delete comes and goes before the controller looks, and its grace with it.
        if let Some(BoundPod { uid, deletion: Some(grace), .. }) = before {
            self.changes.push(Change::Unbound { key: key.clone(), uid, grace });
        }
        self.changes.push(Change::Binding(key.clone()));
    }

    pub fn mark_listed(&mut self) {
        self.bindings.is_listed = true;
        self.changes.push(Change::Sources);
    }
}
