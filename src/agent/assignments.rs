//! The pods that a cluster has bound to this node, as the supervisor sees them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Node, PodHandle, PodKey, Problem};
use crate::host::Resolved;
use crate::pod::{Grace, Input};
use crate::spec::Pod;

#[derive(Debug, Clone, PartialEq)]
pub struct Assignment {
    pub uid: String,
    /// `None` if podward cannot run this version of it. An earlier one runs on.
    pub pod: Option<Arc<Pod>>,
    pub closed_gates: Vec<String>,
    /// The grace of a delete that was asked for.
    pub deletion: Option<u32>,
    /// Its phase at the API server is Succeeded or Failed.
    pub has_ended: bool,
    /// Older pods get room first.
    pub created: i64,
}

#[derive(Default)]
pub struct Assignments {
    /// Whether the API server has listed the node's pods. Only then does a pod's absence mean anything.
    pub is_listed: bool,
    pub pods: BTreeMap<PodKey, Assignment>,
}

impl Assignment {
    pub(super) fn may_start(&self) -> bool {
        self.deletion.is_none() && !self.has_ended
    }

    /// The delete that its pod is due, if any.
    pub(super) fn delete_for(&self, pod: &PodHandle) -> Option<Grace> {
        let was_ended_for_us = self.has_ended && !pod.machine().state().has_ended();
        self.deletion.map(Grace::Seconds).or(was_ended_for_us.then_some(Grace::FromSpec))
    }
}

impl Node {
    pub fn is_joined(&self) -> bool {
        self.host.config.cluster.kubeconfig.is_some()
    }

    /// `None` takes the pod of that name away.
    pub fn assign(&self, key: &PodKey, assignment: Option<Assignment>) {
        let pods = &mut self.assignments.borrow_mut().pods;
        if pods.get(key) == assignment.as_ref() {
            return;
        }
        let before = match assignment {
            Some(assignment) => pods.insert(key.clone(), assignment),
            None => pods.remove(key),
        };
        // A forced delete comes and goes before the supervisor's next pass, and its grace with it.
        if let Some(Assignment { uid, deletion: Some(grace), .. }) = before
            && let Some(pod) = self.pod(key).filter(|pod| pod.host.uid == uid)
        {
            pod.send(Input::Delete(Grace::Seconds(grace)));
        }
        self.review.notify_one();
        self.note_change();
    }

    pub fn is_listed(&self) -> bool {
        self.assignments.borrow().is_listed
    }

    pub fn mark_listed(&self) {
        self.assignments.borrow_mut().is_listed = true;
        self.review.notify_one();
        self.note_change();
    }

    pub fn supply(&self, pod: &PodHandle, delivery: Result<Resolved, String>) {
        if pod.host.supply(delivery) {
            pod.take_new_data();
            self.note_change();
        }
    }

    /// For a deleted pod that has no machine: gives up on its record if that is damaged, and returns whether
    /// anything of it may still run.
    pub fn abandon(&self, key: &PodKey, uid: &str) -> bool {
        let is_unread = self.unreadable.borrow().iter().any(|held| held.uid() == uid);
        if is_unread {
            self.doom_unreadable(key);
        }
        is_unread || self.collecting.borrow().contains(uid)
    }

    /// Whether the API server may still be waiting to hear how the pod ended.
    pub(super) fn owes_status(&self, pod: &PodHandle) -> bool {
        let assignments = self.assignments.borrow();
        let is_open = |assignment: &Assignment| assignment.uid == pod.host.uid && !assignment.has_ended;
        self.is_joined()
            && pod.is_of_cluster()
            && (!assignments.is_listed || assignments.pods.get(&pod.key).is_some_and(is_open))
    }

    /// In a cluster, a local pod's name ends in the node's, since its mirror must be unique there.
    pub(super) fn local_suffix(&self) -> String {
        if self.is_joined() { format!("-{}", self.host.name) } else { String::new() }
    }

    pub(super) fn stranded_pods(&self) -> Option<Problem> {
        let is_stranded = !self.is_joined() && self.pods.borrow().values().any(|pod| pod.is_of_cluster());
        is_stranded.then(|| {
            let message = "the cluster's pods are left running; remove them with `podward delete`".to_owned();
            Problem::new("cluster_unavailable", message, "the agent has no --kubeconfig any more")
        })
    }
}
