//! The slow timers: the relist that is the events' safety net, and collecting what has no record.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::record::Record;
use super::{Node, PodKey, Problem, blocking, history};
use crate::host::PodHost;
use crate::pod::Input;
use crate::runtime::{Inventory, PodResources, kubelet_using};
use crate::spec::Pod;

/// CRI lags behind an exit, so one from just before the subscription shows only in a later listing.
const RELISTS_AFTER_RETURN: [Duration; 3] =
    [Duration::from_millis(300), Duration::from_millis(700), Duration::from_secs(3)];
const RELIST_INTERVAL: Duration = Duration::from_secs(30);
/// A search reads every process, so a run of removals shares one.
const SHIM_SEARCH_GAP: Duration = Duration::from_secs(3);
/// Nothing is known of a pod without a record, so it gets Kubernetes' default.
const ORPHAN_GRACE: Duration = Duration::from_secs(30);

impl Node {
    pub(super) async fn relist_regularly(self: &Rc<Self>) -> ! {
        let mut pauses = [].iter();
        loop {
            let pause = pauses.next().copied();
            tokio::select! {
                () = self.runtime_returned.notified() => pauses = RELISTS_AFTER_RETURN.iter(),
                () = sleep(pause.unwrap_or(RELIST_INTERVAL)) => {
                    self.relist().await;
                    if pause.is_some() {
                        self.shims_in_doubt.notify_one();
                    }
                }
            }
        }
    }

    /// Removes, and waits for the removal of, whatever has no record now.
    pub(super) async fn collect_given_up(self: &Rc<Self>) {
        self.relist().await;
        self.until(|| self.collecting.borrow().is_empty().then_some(())).await;
    }

    pub(super) async fn end_shims_when_in_doubt(&self) -> ! {
        loop {
            self.shims_in_doubt.notified().await;
            sleep(SHIM_SEARCH_GAP).await;
            self.runtime().end_forgotten_shims().await;
        }
    }

    async fn relist(self: &Rc<Self>) {
        let before = self.pods();
        // The monitor reports a runtime that does not answer.
        let Ok(mut inventory) = self.runtime().inventory(&self.owner).await else { return };
        self.check_for_kubelet(&inventory).await;
        for pod in self.pods() {
            let PodResources { sandboxes, containers, .. } = inventory.pods.remove(&pod.host.uid).unwrap_or_default();
            if !pod.machine().agrees_with(&[sandboxes, containers].concat()) {
                pod.send(Input::ListingDiffers);
            }
        }
        // What a pod had while it was being listed is not left over.
        for pod in before {
            inventory.pods.remove(&pod.host.uid);
        }
        self.collect_orphans(inventory);

        let (host, folder) = (self.host.clone(), self.host.layout.history());
        let histories_in_use = (self.has_lost_a_pod.take())
            .then(|| self.pods.borrow().keys().map(|key| history::file_of(&folder, key)).collect());
        blocking(move || {
            histories_in_use.iter().for_each(|in_use| history::prune(&folder, in_use));
            host.refresh_ip();
            crate::heap::trim();
        })
        .await;
        // Another owner may have freed a host port.
        if self.pods.borrow().values().any(|pod| !pod.is_admitted) {
            self.review.notify_one();
        }
    }

    async fn check_for_kubelet(&self, inventory: &Inventory) {
        // Looking through every process would be most of a relist's cost. A kubelet removes our sandboxes within
        // seconds, and they are not made again while it is there, so sandboxes that stand prove its absence.
        let unfinished = self.pods().into_iter().filter(|pod| !pod.machine().is_over());
        let all_stand = unfinished.map(|pod| pod.machine().has_sandbox()).reduce(|all, one| all && one) == Some(true);
        if all_stand && inventory.kubelet_pods.is_empty() {
            return self.set_problem("kubelet", None);
        }
        let (socket, pods) = (self.runtime().socket().to_owned(), inventory.kubelet_pods.join(", "));
        let kubelet = blocking(move || kubelet_using(&socket)).await;
        let conflict = (kubelet.is_some() || !pods.is_empty()).then(|| {
            let message = match pods.as_str() {
                "" => "a kubelet has begun to use this containerd".to_owned(),
                pods => format!("this containerd holds pods of a kubelet, which podward leaves alone: {pods}"),
            };
            let leftovers = "no kubelet is using it now; remove them with crictl if they are not wanted";
            Problem::new("kubelet_conflict", message, kubelet.as_deref().unwrap_or(leftovers))
        });
        self.set_problem("kubelet", conflict);
    }

    /// A source that cannot be read may be the one that asks for a pod that runs.
    fn are_sources_whole(&self) -> bool {
        self.catalog.borrow().problems().is_empty() && (!self.is_joined() || self.is_listed())
    }

    /// Removes what carries our owner label, or lies in our folder, and belongs to no pod.
    fn collect_orphans(self: &Rc<Self>, mut inventory: Inventory) {
        let is_up = |uid: &str| {
            inventory.pods.get(uid).is_some_and(|held| held.sandboxes.iter().chain(&held.containers).any(|(_, up)| *up))
        };
        let in_use: HashSet<String> = self.pods.borrow().values().map(|pod| pod.host.uid.clone()).collect();
        // With nothing running, a damaged record protects nothing. If it cannot be moved, it stays a problem.
        let _ = self.give_up_records(|held| !held.is_doomed && !is_up(held.uid()));
        let are_sources_whole = self.are_sources_whole();
        let spared: Vec<String> =
            inventory.pods.keys().filter(|uid| !are_sources_whole && is_up(uid)).cloned().collect();
        let is_kept = |uid: &String| match self.unreadable.borrow().iter().find(|held| held.uid() == uid) {
            Some(held) => !held.is_doomed,
            None => spared.contains(uid) || in_use.contains(uid),
        };
        for folder in self.host.layout.pod_folders() {
            if let [namespace, name, uid] = folder.split('_').collect::<Vec<_>>()[..] {
                inventory.pods.entry(uid.to_owned()).or_insert_with(|| PodResources {
                    namespace: namespace.into(),
                    name: name.into(),
                    ..PodResources::default()
                });
            }
        }
        for (uid, resources) in inventory.pods.into_iter().filter(|(uid, _)| !is_kept(uid)) {
            let key = PodKey { namespace: resources.namespace.clone(), name: resources.name.clone() };
            if self.collecting.borrow_mut().insert(uid.clone()) {
                let node = self.clone();
                tokio::task::spawn_local(async move {
                    let (namespace, pod) = (&key.namespace, &key.name);
                    match node.collect(&key, &uid, resources).await {
                        Ok(()) => tracing::warn!(
                            event = "orphan_removed",
                            namespace,
                            pod,
                            uid,
                            "removed what was left of a pod without a record"
                        ),
                        Err(error) => tracing::warn!(
                            event = "cleanup_failed",
                            namespace,
                            pod,
                            uid,
                            cause = format!("{error:#}"),
                            "cannot remove a pod without a record"
                        ),
                    }
                    node.collecting.borrow_mut().remove(&uid);
                    node.review.notify_one();
                    node.note_change();
                });
            }
        }
    }

    async fn collect(&self, key: &PodKey, uid: &str, resources: PodResources) -> Result<()> {
        let stops = resources.containers.iter().map(|(id, _)| self.runtime().stop(id, ORPHAN_GRACE));
        join_all(stops).await.into_iter().collect::<Result<(), _>>()?;
        for (id, _) in resources.sandboxes {
            self.remove_broken_sandbox(id).await?;
        }
        self.give_up_records(|held| held.uid() == uid)?;
        let metadata =
            crate::spec::Meta { name: key.name.clone(), namespace: key.namespace.clone(), ..Default::default() };
        let host = PodHost::new(self.host.clone(), Pod { metadata, spec: Default::default() }.into(), uid.to_owned());
        let driver = self.cgroup_driver();
        blocking(move || {
            host.release_unknown(driver).and_then(|()| host.purge_logs()).and_then(|()| Record::remove(&host.dir))
        })
        .await
    }
}
