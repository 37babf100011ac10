//! Leaving the machine to a kubelet.

use std::rc::Rc;

use super::Agent;
use crate::host::{DISK, Layout};
use crate::pod::{Grace, Input};
use crate::spec::PodKey;
use crate::worker::{Found, Record};

/// The pods on record that run to an end, and have not reached it.
pub fn unfinished_pods(layout: &Layout) -> Vec<PodKey> {
    let unfinished = |name: String| match Record::load(DISK, &layout.pods().join(name)) {
        Found::Whole(record) | Found::Earlier(record, _) => {
            (record.pod.spec.can_finish() && record.state.outcome().is_none()).then(|| PodKey::of(&record.pod))
        }
        Found::Unreadable(_) | Found::Nothing => None,
    };
    layout.pod_folders().into_iter().filter_map(unfinished).collect()
}

impl Agent {
    /// Stops every pod in its order and releases what it holds. The local ones go last, since the API server may be one.
    pub async fn hand_over(self: &Rc<Self>) {
        for are_bound in [true, false] {
            let pods = || self.pods().into_iter().filter(|pod| pod.origin().is_bound() == are_bound);
            pods().for_each(|pod| self.send(&pod, Input::Delete(Grace::FromSpec)));
            self.until(|| pods().next().is_none().then_some(())).await;
        }
    }
}
