//! A pod that a cluster has bound to this node. The API server says when it starts, changes and goes.

use super::queue::{Owner, Wait};
use super::{Action, Controller, Entry, NewPod, PodInfo};
use crate::pod::{Grace, Input, Now};
use crate::problem::Problem;
use crate::spec::{Kind, ObjectKey, PodKey};
use crate::store::{BoundPod, Origin, Placement, Source, Store};

impl Controller {
    pub(super) fn reconcile_bound(&mut self, store: &Store, key: &PodKey, now: Now) {
        let (owner, binding) = (Owner::Bound(key.clone()), store.binding(key));
        let (present, mut problems) = (self.pods.get(key).map(|pod| pod.info.clone()), Vec::new());
        if let Some(info) = present.as_ref().filter(|info| info.origin.is_bound()) {
            self.follow_binding(store, key, info, binding.filter(|binding| binding.uid == info.uid));
            if self.settings.node_name.is_none() {
                let message = "the cluster's pods are left running; remove them with `podward delete`".to_owned();
                problems.push(Problem::new("cluster_unavailable", message, "the agent has no --kubeconfig any more"));
            }
        }
        if let Some(BoundPod {
            uid, pod: Some(pod), deletion: None, has_ended: false, placement, before_resize, ..
        }) = binding
        {
            match present {
                Some(PodInfo { origin, .. }) if !origin.is_bound() => {
                    self.queue.wait(&owner, Wait::Name(key.clone()));
                    let cause = format!("{origin} has a pod of that name too; rename one of them");
                    problems.push(Problem::new("manifest_clash", format!("the cluster has a pod {key}"), cause));
                }
                // It is this pod, or one that goes first.
                Some(_) => {}
                None if *placement == Placement::InDoubt => {}
                None => {
                    if let Some((uid, entry)) = self.admit(store, &owner, key, pod, vec![uid.clone()], now) {
                        let owner = ObjectKey::new(Kind::Pod, &key.namespace, &key.name);
                        let origin = Origin::new(Source::Cluster, owner);
                        // One that runs already has the size that it was last given. The next look resizes it.
                        let is_running = matches!(entry, Entry::Salvaged | Entry::Inherited(_));
                        let pod = before_resize.as_ref().filter(|_| is_running).unwrap_or(pod).clone();
                        self.create(key, NewPod { uid, pod, origin, entry }, now);
                    }
                }
            }
        }
        self.set_problems(&owner, problems);
    }

    /// The machine takes each of these inputs twice without harm.
    fn follow_binding(&mut self, store: &Store, key: &PodKey, info: &PodInfo, binding: Option<&BoundPod>) {
        let mut inputs = vec![Input::StatusOwed(self.is_status_owed(store, key, &info.uid))];
        match binding {
            Some(BoundPod { pod, closed_gates, deletion, has_ended, .. }) => {
                pod.iter().for_each(|pod| self.edit_pod(key, info, pod, &info.origin));
                inputs.push(Input::Gates { closed: closed_gates.clone() });
                let delete = deletion.map(|seconds| Input::Delete(Grace::Seconds(seconds)));
                inputs.extend(delete.or(has_ended.then_some(Input::EndedElsewhere)));
            }
            None if !store.is_certain_of(&Source::Cluster) => {
                self.queue.wait(&Owner::Bound(key.clone()), Wait::Sources)
            }
            None if !info.is_deleted => inputs.push(Input::Delete(Grace::FromSpec)),
            None => {}
        }
        self.actions.extend(inputs.into_iter().map(|input| Action::Send(key.clone(), input)));
    }

    /// Whether the API server may still be waiting to hear how one of its pods ended.
    pub fn is_status_owed(&self, store: &Store, key: &PodKey, uid: &str) -> bool {
        let is_open = |binding: &BoundPod| binding.uid == uid && !binding.has_ended;
        self.settings.node_name.is_some()
            && (!store.is_certain_of(&Source::Cluster) || store.binding(key).is_some_and(is_open))
    }
}
