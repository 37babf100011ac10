//! What the commands on whole objects wait for.

use std::rc::Rc;

use anyhow::Result;

use super::Agent;
use crate::spec::{Kind, ObjectKey, PodKey};
use crate::store::Stored;
use crate::worker::io::PodHandle;

impl Agent {
    pub fn uid_of(&self, stored: &Stored) -> String {
        stored.uid(&self.performer.owner_id)
    }

    /// An object's pods, or the pod of that name.
    pub fn pods_of(&self, key: &ObjectKey) -> Vec<Rc<PodHandle>> {
        match key.kind {
            Kind::Pod => Vec::from_iter(self.pod(&PodKey::named(key))),
            _ => self.core().controller.pods_of(key).filter_map(|pod| self.pod(pod)).collect(),
        }
    }

    /// Whether the controller has acted on all that is known of this object, or of this pod's owner.
    pub fn is_up_to_date(&self, key: &ObjectKey) -> bool {
        let (core, pods) = (self.core(), self.pods_of(key));
        let sources = core
            .store
            .get(key)
            .map(|it| it.source.clone())
            .into_iter()
            .chain(pods.first().map(|it| it.origin().source.clone()));
        core.is_settled() && sources.into_iter().all(|source| !core.store.is_changing(&source))
    }

    /// Until it would survive a power cut, and has been acted on.
    pub async fn until_status_written(&self, key: &ObjectKey) -> Result<()> {
        let is_over = || {
            let core = self.core();
            let has_failed = core.store.are_statuses_failing() && core.store.is_status_pending(key);
            let failure = || {
                anyhow::anyhow!(
                    "the root dir's disk does not take the change; it is stored once it does, unless the agent ends first"
                )
            };
            (has_failed.then(|| Err(failure())))
                .or((core.is_settled() && !core.store.is_status_pending(key)).then_some(Ok(())))
        };
        self.unless_disk_hangs(self.until(is_over)).await
    }
}
