//! One pod as the rest of the agent sees it, with its calls under way and its queue of file work.

use std::cell::{Cell, Ref, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Mutex, Notify};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::timeout;

use crate::blocking::blocking;
use crate::disk::is_disk_failure;
use crate::host::{DataSource, Host, PodHost, Resolved};
use crate::pod::{CallId, Machine, Stage, doubled};
use crate::spec::PodKey;
use crate::store::Origin;
use crate::worker::SharedWorker;

/// How long the root dir's disk may hold up a container whose sandbox runs.
pub(super) const DISK_TIMEOUT: Duration = Duration::from_secs(2);
const REFRESH_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_REFRESH_RETRY_DELAY: Duration = Duration::from_secs(30);

pub struct PodHandle {
    /// Its own name, which a successor may have too.
    pub key: PodKey,
    pub host: Arc<PodHost>,
    pub worker: SharedWorker,
    /// For the one task that reports the pod's status to a cluster.
    pub changed: Notify,
    pub counts: crate::metrics::PodCounts,
    /// For those that wait for the pod's data, an edit or a change of its state.
    updated: Notify,
    calls: RefCell<HashMap<CallId, AbortHandle>>,
    /// Work that changes the pod's volumes waits here, where it takes no thread.
    files: Arc<Mutex<()>>,
    /// The same for work that stands in for it, and so must not wait for it.
    fallbacks: Mutex<()>,
    refresh: Cell<Option<AbortHandle>>,
    /// Where its last container was created.
    pub(super) last_sandbox: Cell<Option<crate::pod::Id>>,
}

impl PodHandle {
    pub fn new(worker: SharedWorker, host: Arc<Host>) -> Self {
        let (key, host) = {
            let it = worker.borrow();
            let (pod, uid, logs) = (it.machine().pod().clone(), it.machine().uid().to_owned(), it.log_dir.clone());
            let data_source = if it.origin().is_bound() { DataSource::Cluster } else { DataSource::Store };
            let (key, kubelet_uid) = (PodKey::of(&pod), it.origin().kubelet_uid(&uid).map(str::to_owned));
            let mut host = PodHost::new(host, pod, uid, Some(logs), data_source);
            host.kubelet_uid = kubelet_uid;
            (key, Arc::new(host))
        };
        let (changed, counts, updated, calls, files, fallbacks, refresh, last_sandbox) = Default::default();
        Self { key, host, worker, changed, counts, updated, calls, files, fallbacks, refresh, last_sandbox }
    }

    /// The name under which commands find it.
    pub fn listed_key(&self) -> PodKey {
        self.worker.borrow().key.clone()
    }

    pub fn machine(&self) -> Ref<'_, Machine> {
        Ref::map(self.worker.borrow(), |worker| worker.machine())
    }

    pub fn origin(&self) -> Ref<'_, Origin> {
        Ref::map(self.worker.borrow(), |worker| worker.origin())
    }

    pub fn is_refused(&self) -> bool {
        self.worker.borrow().is_refused
    }

    pub fn is_deleted(&self) -> bool {
        self.machine().deletion().is_some()
    }

    pub fn record_trouble(&self) -> Option<String> {
        self.worker.borrow().record_trouble().map(str::to_owned)
    }

    pub fn note_change(&self) {
        self.changed.notify_one();
        self.updated.notify_waiters();
    }

    /// Asks again after each change of this pod.
    pub async fn until(&self, is_met: impl Fn() -> bool) {
        while !is_met() {
            self.updated.notified().await;
        }
    }

    pub fn begin_call(&self, id: CallId, call: impl Future<Output = ()> + 'static) {
        self.calls.borrow_mut().insert(id, spawn_local(call).abort_handle());
    }

    pub fn end_call(&self, id: CallId) {
        self.calls.borrow_mut().remove(&id).iter().for_each(AbortHandle::abort);
    }

    /// A successor may get the same folder.
    pub fn close(&self) {
        self.calls.take().values().chain(&self.refresh.take()).for_each(AbortHandle::abort);
    }

    /// Runs the work in its turn. If the caller leaves, work that has begun still keeps the next waiting.
    pub(super) async fn change_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&PodHost) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, host) = (self.files.clone().lock_owned().await, self.host.clone());
        blocking(move || (work(&host), drop(turn)).0).await
    }

    /// For work on the way to a restart. If the disk fails or hangs, `fallback` does without it, and the work may still
    /// be done later.
    pub(super) async fn change_files_or<T: Send + 'static>(
        &self,
        work: impl FnOnce(&PodHost) -> Result<T> + Send + 'static,
        fallback: impl FnOnce(&PodHost) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match timeout(DISK_TIMEOUT, self.change_files(work)).await {
            Ok(result) if !result.as_ref().is_err_and(is_disk_failure) => result,
            _ => {
                let (_turn, host) = (self.fallbacks.lock().await, self.host.clone());
                blocking(move || fallback(&host)).await
            }
        }
    }

    pub fn take_edit(self: &Rc<Self>) {
        self.host.edit(self.machine().pod().clone());
        self.refresh_volumes();
    }

    /// Returns whether anything changed.
    pub fn take_data(self: &Rc<Self>, delivery: Result<Resolved, String>) -> bool {
        let has_changed = self.host.set_resolved(delivery);
        if has_changed {
            self.refresh_volumes();
            self.updated.notify_waiters();
        }
        has_changed
    }

    /// A newer request replaces one that still waits.
    pub fn refresh_volumes(self: &Rc<Self>) {
        // Noted now, a Secret is still known after its next edit.
        let has_files = self.host.note_secrets()
            || self.host.data_source == DataSource::Cluster
            || self.host.pod().spec.volumes.iter().any(|volume| volume.source.is_projection());
        if has_files && self.machine().stage() < Stage::Released {
            let task = spawn_local(self.clone().refresh_until_done());
            self.refresh.replace(Some(task.abort_handle())).iter().for_each(AbortHandle::abort);
        }
    }

    async fn refresh_until_done(self: Rc<Self>) {
        let Err(error) = self.change_files(PodHost::refresh).await else { return };
        let (namespace, pod, cause) = (&self.key.namespace, &self.key.name, format!("{error:#}"));
        tracing::warn!(event = "volume_stale", namespace, pod, cause, "a volume keeps its last contents");
        for tries in 0.. {
            tokio::time::sleep(doubled(REFRESH_RETRY_DELAY, tries, MAX_REFRESH_RETRY_DELAY)).await;
            if self.change_files(PodHost::refresh).await.is_ok() {
                return;
            }
        }
    }
}
