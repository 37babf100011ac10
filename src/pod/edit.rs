//! Changes to a pod that exists: its labels and size, and in a cluster its images, deadline and ephemeral containers.

use std::sync::Arc;

use super::calls::Slot;
use super::machine::HostStage;
use super::scratch::ImageStage;
use super::state::{Delay, Outdated, StopCause};
use super::{Machine, Now};
use crate::spec::{Pod, Role};

impl Machine {
    /// Takes a version of the pod that [may follow](Self::can_become) the present one. The next step acts on it.
    pub fn edit(&mut self, pod: Arc<Pod>, now: Now) {
        debug_assert!(self.can_become(&pod));
        self.now = now;
        let before = std::mem::replace(&mut self.pod, pod);
        if before.spec == self.pod.spec {
            return;
        }
        for (index, old) in before.spec.all_containers().enumerate() {
            if old.image != self.spec(index).image {
                self.change_image(index, old.image.to_string());
            }
        }
        let count = self.pod.spec.container_count();
        self.state.containers.resize_with(count, Default::default);
        self.scratch.resize_with(count, Default::default);
        self.begin_resize(&before.spec);
        // An ephemeral container may mount a volume that no other does.
        if self.host == HostStage::Prepared {
            self.host = HostStage::Unprepared;
        }
    }

    /// Every container keeps its place, since the state goes by that.
    pub fn can_become(&self, pod: &Pod) -> bool {
        self.indexes().len() <= pod.spec.container_count()
            && self.indexes().all(|index| {
                (&self.spec(index).name, self.role(index)) == (&pod.spec.container(index).name, pod.spec.role(index))
            })
    }

    fn change_image(&mut self, index: usize, image: String) {
        let is_being_made = self.is_being_created(index);
        let state = &mut self.state.containers[index];
        state.backoff = Delay::default();
        self.state.pulls.remove(&image);
        if state.live.is_none() && !is_being_made {
            self.cancel(Slot::Launch(index));
        } else if state.outdated_image().is_none() {
            state.outdated = Some(Outdated { attempt: state.next_attempt(), image });
        }
        (self.scratch[index].image, self.scratch[index].waiting) = (ImageStage::Unchecked, None);
    }

    /// An init that is under way finishes on the image that it has.
    pub(super) fn replace_outdated(&mut self) {
        for index in self.indexes() {
            let state = &self.state.containers[index];
            let is_due = state.outdated_image().is_some() && state.running().is_some_and(|run| run.stopping.is_none());
            if is_due && self.role(index) != Role::Init && self.state.stop.is_none() {
                self.stop_container(index, StopCause::ImageChanged, self.grace());
            }
        }
    }
}
