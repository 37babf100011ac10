//! What is done now and then: listing the runtime, and removing what no pod has any more.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::Agent;
use crate::blocking::blocking;
use crate::clock;
use crate::controller::{KubeletPod, KubeletPods, Orphan, PodResources};
use crate::host::{DISK, DataSource, PodHost};
use crate::pod::{Failure, Stage};
use crate::problem::Problem;
use crate::runtime::{Inventory, kubelet_using, remove_notes};
use crate::spec::{Kind, Meta, Pod, PodKey};
use crate::store::Stored;
use crate::worker::io::{PodEvent, PodHandle};
use crate::worker::{Found, Record};

/// A search reads every process, so a run of removals shares one.
const SHIM_SEARCH_GAP: Duration = Duration::from_secs(3);
const PRUNE_GAP: Duration = Duration::from_secs(10);
/// Nothing is known of a pod without a record, so it gets Kubernetes' default.
const ORPHAN_GRACE: Duration = Duration::from_secs(30);

impl Agent {
    pub(super) async fn list_runtime(self: Rc<Self>) {
        let began = std::time::Instant::now();
        // The monitor reports a runtime that does not answer.
        let (pods, inherited, kubelet_pods) = match Box::pin(self.read_runtime()).await {
            Ok((inventory, inherited)) => {
                let names = inventory.kubelet_pod_names();
                (Some(inventory.pods), Some(inherited), Some(names))
            }
            Err(_) => Default::default(),
        };
        crate::metrics::count_listing(began);
        self.update(|core, now| {
            inherited.into_iter().for_each(|it| core.controller.kubelet_pods_listed(it));
            core.listed(pods, now);
        });
        if self.core().runtime_state.is_just_back() {
            self.performer.shims_to_check.notify_one();
        }
        let Some(kubelet_pods) = kubelet_pods else { return };
        self.check_for_kubelet(&kubelet_pods).await;
        let host = self.host.clone();
        blocking(move || (host.refresh_ip(), crate::heap::trim())).await;
        self.note_host_address();
    }

    /// The kubelet's pods are moved out of the inventory if they are podward's to take over.
    async fn read_runtime(&self) -> Result<(Inventory, KubeletPods), Failure> {
        let mut inventory = self.runtime().inventory(&self.performer.owner_id).await?;
        let mut inherited = KubeletPods::new();
        if inventory.kubelet_pods.is_empty() || !self.host.succeeds_kubelet() {
            return Ok((inventory, inherited));
        }
        let known = |uid: &str| self.core().controller.kubelet_pod(uid).map(|it| it.outline.clone());
        // An adopted pod is listed for as long as it lives, and that alone must not cost a search of all processes.
        let socket = self.runtime().socket().to_owned();
        if inventory.kubelet_pods.keys().any(|uid| known(uid).is_none() || self.core().controller.may_inherit(uid))
            && blocking(move || kubelet_using(&socket)).await.is_some()
        {
            return Ok((inventory, inherited));
        }
        for (uid, resources) in inventory.kubelet_pods.clone() {
            let pod = match known(&uid) {
                Some(outline) => Some(KubeletPod { resources, outline }),
                None => self.runtime().kubelet_pod(&uid, resources).await?,
            };
            inherited.extend(pod.map(|pod| (uid, pod)));
        }
        inventory.kubelet_pods.retain(|uid, _| !inherited.contains_key(uid));
        Ok((inventory, inherited))
    }

    pub(super) async fn end_forgotten_shims(&self) -> ! {
        loop {
            self.performer.shims_to_check.notified().await;
            sleep(SHIM_SEARCH_GAP).await;
            self.runtime().end_forgotten_shims().await;
        }
    }

    pub(super) async fn prune_histories(&self) -> ! {
        loop {
            sleep(PRUNE_GAP).await;
            let owner = |pod: &PodHandle| PodEvent::key_of_owner(&pod.key.namespace, &pod.origin().owner.short());
            let mut pods: Vec<_> = self.pods().iter().flat_map(|pod| [pod.key.clone(), owner(pod)]).collect();
            let crons = |it: &Arc<Stored>| PodEvent::key_of_owner(it.key.namespace(), &it.key.short());
            pods.extend(self.core().store.of_kind(Kind::CronJob).map(crons));
            self.history.prune(pods).await;
            self.history.has_departed.notified().await;
        }
    }

    async fn check_for_kubelet(&self, kubelet_pods: &[String]) {
        // Looking through every process would be most of a relist's cost. A kubelet removes our sandboxes within
        // seconds, and they are not made again while it is there, so sandboxes that stand prove its absence.
        let unfinished = self.pods().into_iter().filter(|pod| pod.machine().stage() < Stage::Stopped);
        let all_stand = unfinished.map(|pod| pod.machine().has_sandbox()).reduce(|all, one| all && one) == Some(true);
        if self.performer.is_handing_over || (all_stand && kubelet_pods.is_empty()) {
            return self.set_problem("kubelet", None);
        }
        let (socket, pods) = (self.runtime().socket().to_owned(), kubelet_pods.join(", "));
        let kubelet = blocking(move || kubelet_using(&socket)).await;
        let conflict = (kubelet.is_some() || !pods.is_empty()).then(|| {
            let message = match pods.as_str() {
                "" => "a kubelet has begun to use this containerd".to_owned(),
                pods => format!("this containerd holds pods of a kubelet, which podward leaves alone: {pods}"),
            };
            let leftovers =
                "no kubelet is using it now; as a Node podward would take them over, and crictl removes them";
            Problem::new("kubelet_conflict", message, kubelet.as_deref().unwrap_or(leftovers))
        });
        self.set_problem("kubelet", conflict);
    }

    /// The unfinished pods of the agent or of runs that share the root dir with this owner.
    pub(super) async fn others_pods(&self) -> Vec<Arc<Pod>> {
        let layout = self.host.layout.clone();
        let unfinished = |folder: std::path::PathBuf| match Record::load(DISK, &folder) {
            Found::Whole(record) if record.state.outcome().is_none() => Some(record.pod),
            _ => None,
        };
        blocking(move || layout.others_pods().into_iter().filter_map(unfinished).collect()).await
    }

    pub(super) async fn set_record_aside(&self, orphan: &Orphan) -> Result<()> {
        let Some((folder, why)) = orphan.record.clone() else { return Ok(()) };
        let damaged = self.host.layout.damaged();
        let message = format!("the unreadable record in {} is kept in {}", folder.display(), damaged.display());
        blocking(move || Record::set_aside(DISK, &folder, &damaged, true, clock::now().wall)).await?;
        tracing::warn!(event = "record_unreadable", cause = %why, message);
        Ok(())
    }

    /// Returns whether it is gone.
    pub(super) async fn remove_orphan(&self, orphan: &Orphan) -> bool {
        let (PodKey { namespace, name: pod }, uid) = (&orphan.resources.key, &orphan.uid);
        match self.try_remove_orphan(orphan).await.map_err(|error| format!("{error:#}")) {
            Ok(()) => {
                tracing::warn!(
                    event = "orphan_removed",
                    namespace,
                    pod,
                    uid,
                    "removed what was left of a pod without a record"
                );
                true
            }
            Err(cause) => {
                tracing::warn!(
                    event = "cleanup_failed",
                    namespace,
                    pod,
                    uid,
                    cause,
                    "cannot remove a pod without a record"
                );
                false
            }
        }
    }

    async fn try_remove_orphan(&self, orphan: &Orphan) -> Result<()> {
        let PodResources { key: PodKey { namespace, name }, sandboxes, containers } = orphan.resources.clone();
        let stops = containers.iter().map(|(id, _)| self.runtime().stop(id, ORPHAN_GRACE));
        join_all(stops).await.into_iter().collect::<Result<(), _>>()?;
        for (id, _) in sandboxes {
            self.performer.remove_broken_sandbox(id).await?;
        }
        self.set_record_aside(orphan).await?;
        let pod = Pod { metadata: Meta { name, namespace, ..Meta::default() }, spec: Default::default() };
        let host = PodHost::new(self.host.clone(), pod.into(), orphan.uid.clone(), None, DataSource::Store);
        let (driver, host) = (self.performer.cgroup_driver.get(), Arc::new(host));
        let own = host.clone();
        self.performer.unpublish_volumes(&orphan.uid, blocking(move || own.release_files())).await?;
        blocking(move || {
            remove_notes(&host.uid);
            host.release_unknown(driver).and_then(|()| host.purge_logs()).and_then(|()| Record::remove(DISK, &host.dir))
        })
        .await
    }

    /// Finishes each `delete` of a claim that a crash cut off.
    pub async fn remove_detached_claims(self: Rc<Self>) {
        const RETRY_DELAY: Duration = Duration::from_secs(30);
        loop {
            let layout = self.host.layout.clone();
            let Err(error) = blocking(move || layout.remove_detached_claims()).await else { break };
            let message = "cannot remove the data of a deleted claim; trying again".to_owned();
            self.set_problem("claims", Some(Problem::new("cleanup_failed", message, format!("{error:#}"))));
            sleep(RETRY_DELAY).await;
        }
        self.set_problem("claims", None);
    }
}
