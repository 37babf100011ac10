//! Starts CSI, and finds the volumes whose pods went while no agent knew of them.

use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::sleep;

use super::Agent;
use crate::blocking::blocking;
use crate::csi::{Csi, Owner};
use crate::host::{PodHost, VolumeUse, remove_kubelets_subpaths};
use crate::pod::{Input, Seen, Stage};
use crate::problem::Problem;
use crate::store::Source;

/// Only for a pod that has volumes and no worker.
const STRAY_CHECK_INTERVAL: Duration = Duration::from_secs(2);

impl Owner for Weak<Agent> {
    fn wake_pod(&self, uid: &str) {
        let Some(agent) = self.upgrade() else { return };
        agent.pods().iter().filter(|pod| pod.host.uid == uid).for_each(|pod| agent.send(pod, Input::Retry));
    }

    fn set_problem(&self, subject: &str, problem: Option<Problem>) {
        self.upgrade().inspect(|agent| agent.set_problem(subject, problem));
    }
}

impl Agent {
    /// Must come before the agent runs. One that has left its cluster may still have volumes to take down.
    pub fn start_csi(self: &Rc<Self>) {
        let is_node = self.host.config.cluster.kubeconfig.is_some();
        if is_node || self.pods().iter().any(|pod| pod.origin().is_bound()) {
            let csi = self.performer.csi.get_or_init(|| Csi::start(self.host.clone(), Box::new(Rc::downgrade(self))));
            spawn_local(self.clone().release_strays(csi.clone(), is_node));
        }
    }

    pub fn csi(&self) -> Option<&Rc<Csi>> {
        self.performer.csi.get()
    }

    pub async fn csi_use(&self, pod: &PodHost) -> Vec<VolumeUse> {
        match self.csi() {
            Some(csi) => csi.volume_use(pod).await,
            None => Vec::new(),
        }
    }

    /// A worker releases its pod's volumes itself. This is for those of a kubelet's dead pod, or of a lost record.
    async fn release_strays(self: Rc<Self>, csi: Rc<Csi>, is_node: bool) {
        csi.until_records_read().await;
        let strays = || {
            let mut uids = csi.unclaimed_pods();
            let pods = self.pods.borrow();
            pods.values()
                .filter(|pod| pod.machine().stage() < Stage::Released)
                .for_each(|it| _ = uids.remove(&it.host.uid));
            uids
        };
        let is_over = || csi.ledger().unclaimed_pods().next().is_none();
        while !is_over() {
            self.until(|| (is_over() || !strays().is_empty()).then_some(())).await;
            sleep(STRAY_CHECK_INTERVAL).await;
            if is_node && !self.core().store.is_certain_of(&Source::Cluster) {
                continue;
            }
            for uid in strays() {
                let Ok(listing) = self.runtime().survey(&self.performer.owner_id, &uid, Some(&uid)).await else {
                    break;
                };
                let is_up = listing.sandboxes.iter().any(|sandbox| sandbox.ready)
                    || listing.containers.iter().any(|it| matches!(it.state, Seen::Running { .. } | Seen::Unknown));
                if !is_up && strays().contains(&uid) && !self.core().controller.may_inherit(&uid) {
                    spawn_local(self.clone().release_stray(csi.clone(), uid));
                }
            }
        }
    }

    async fn release_stray(self: Rc<Self>, csi: Rc<Csi>, uid: String) {
        let (subject, folder) = (format!("volumes of {uid}"), self.host.layout.pods().join(&uid));
        // If the pod comes back, they are its again.
        let is_back = || self.pods().iter().any(|pod| pod.host.uid == uid && pod.machine().stage() < Stage::Released);
        while !is_back() {
            let folder = folder.clone();
            let outcome = match blocking(move || remove_kubelets_subpaths(&folder)).await {
                Ok(()) if is_back() => break,
                Ok(()) => csi.release(&uid).await,
                Err(error) => Err(error),
            };
            let Err(error) = outcome else { break };
            let message = format!("a volume of the former pod {uid} cannot be unpublished; trying again");
            self.set_problem(&subject, Some(Problem::new("cleanup_failed", message, format!("{error:#}"))));
            sleep(STRAY_CHECK_INTERVAL).await;
        }
        self.set_problem(&subject, None);
    }
}
