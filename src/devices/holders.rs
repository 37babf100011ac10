//! Who may be using a device, and when it is certain that nobody is.

use std::sync::Arc;

use super::{Assignment, Devices, File, Standing};
use crate::spec::{Pod, PodKey};

/// What a pod's machine knows of its containers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Life {
    /// It has not heard from the runtime.
    Unlisted,
    HasContainers,
    HasNone,
    /// Its cgroup is gone, and it makes no more.
    Released,
}

pub(super) struct Unaccounted {
    pod: Arc<Pod>,
    kubelet_uid: Option<String>,
    life: Life,
}

impl Devices {
    pub fn assignments(&self, uid: &str) -> &[Assignment] {
        self.held.get(uid).filter(|_| !self.requests.contains_key(uid)).map_or(&[], Vec::as_slice)
    }

    /// For a pod that may have containers from before this agent.
    pub fn pod_found(&mut self, uid: &str, kubelet_uid: Option<&str>, pod: &Arc<Pod>) {
        // Of a kubelet's pod that is only to be stopped, the spec is a mere outline.
        let is_kubelets = kubelet_uid.is_some_and(|theirs| self.kubelets.contains_key(theirs));
        if self.held.contains_key(uid) {
            kubelet_uid.map(|theirs| self.kubelets.remove(theirs));
        } else if is_kubelets || pod.spec.extended_resources().next().is_some() {
            let kubelet_uid = kubelet_uid.map(str::to_owned);
            self.unaccounted
                .insert(uid.to_owned(), Unaccounted { pod: pod.clone(), kubelet_uid, life: Life::Unlisted });
        }
    }

    pub fn pod_changed(&mut self, uid: &str, life: Life) {
        let mut is_freed = false;
        if let Some(found) = self.unaccounted.get_mut(uid).filter(|_| life != Life::Unlisted) {
            found.life = life;
            let theirs = found.kubelet_uid.as_ref().and_then(|theirs| self.kubelets.remove(theirs));
            is_freed = theirs.is_some() || life != Life::HasContainers;
            if is_freed {
                self.unaccounted.remove(uid);
            }
            if let Some(assignments) = theirs.filter(|_| life == Life::HasContainers) {
                self.held.insert(uid.to_owned(), assignments);
                self.files.note_change(File::Allocations);
            }
        }
        if life == Life::Released {
            is_freed |= self.requests.remove(uid).is_some() | self.forget(uid);
        }
        if is_freed {
            self.advance();
        }
    }

    /// Drops what is on record for a pod that has had none of it since. Returns whether there was anything.
    pub fn forget(&mut self, uid: &str) -> bool {
        let had_some = self.held.remove(uid).is_some();
        if had_some {
            self.files.note_change(File::Allocations);
        }
        had_some
    }

    /// After a listing of the runtime, frees the devices of the pods that are neither in it nor the agent's.
    pub fn sweep(&mut self, is_there: impl Fn(&str) -> bool, is_kubelets_there: impl Fn(&str) -> bool) {
        let gone: Vec<_> = self.held.keys().filter(|uid| !is_there(uid)).cloned().collect();
        gone.iter().for_each(|uid| _ = self.forget(uid));
        let is_awaited = |theirs: &String| self.unaccounted.values().any(|it| it.kubelet_uid.as_ref() == Some(theirs));
        self.kubelets.retain(|theirs, _| is_kubelets_there(theirs) || is_awaited(theirs));
        self.advance();
    }

    pub fn has_holders(&self) -> bool {
        !self.held.is_empty() || !self.kubelets.is_empty()
    }

    /// Why no device of that resource can be taken for free.
    pub(super) fn doubt_about(&self, resource: &str) -> Option<String> {
        let found = self.unaccounted.values().find(|it| it.pod.spec.extended_resources().any(|it| it == resource))?;
        let pod = PodKey::of(&found.pod);
        Some(match found.life {
            Life::Unlisted => format!("containerd has yet to say whether pod {pod} is using devices of {resource}"),
            _ => format!("pod {pod} runs with devices of {resource} that are not on record; delete that pod"),
        })
    }

    pub(super) fn standing_without_record(&self, uid: &str) -> Standing {
        let Some(found) = self.unaccounted.get(uid) else { return Standing::Failed("it has asked for none".into()) };
        let mut of_plugins = found.pod.spec.extended_resources().filter(|name| self.plugins.contains_key(*name));
        of_plugins.find_map(|name| self.doubt_about(name)).map_or(Standing::Allocated, Standing::Failed)
    }
}
