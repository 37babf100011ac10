//! What feeds the core from outside: containerd's events, the manifest folder and the cluster.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::Agent;
use crate::host::Resolved;
use crate::pod::Input;
use crate::runtime::RuntimeEvent;
use crate::spec::PodKey;
use crate::store::{BoundPod, Source};
use crate::worker::io::PodHandle;
use crate::{clock, manifest, metrics};

pub struct Folder {
    watch: manifest::FolderWatch,
    answered: Rc<Cell<u64>>,
}

impl Agent {
    pub(super) async fn follow_runtime(self: &Rc<Self>) -> ! {
        let live = || self.pods().iter().flat_map(|pod| pod.machine().live_instances().collect::<Vec<_>>()).collect();
        self.connection().monitor(|event| self.take_runtime_event(event), live).await
    }

    fn take_runtime_event(self: &Rc<Self>, event: RuntimeEvent) {
        match event {
            RuntimeEvent::Back(facts) => {
                let elapsed_ms = self.runtime_silence().map(|away| away.as_millis() as u64);
                tracing::info!(event = "runtime_available", elapsed_ms, "connected to {}", facts.version);
                let driver = facts.cgroup_driver;
                if self.host.config.cgroup_driver.is_some_and(|configured| configured != driver) {
                    let message = format!("cgroupDriver is overruled: containerd uses {driver}, and so does podward");
                    tracing::warn!(event = "config_ignored", message);
                }
                self.performer.cgroup_driver.set(driver);
                self.update(|core, now| core.runtime_back(now));
            }
            RuntimeEvent::Lost { silent_for, why } => {
                let message = "waiting for containerd; running pods are left alone";
                tracing::error!(event = "runtime_unavailable", cause = why, message);
                self.update(|core, now| core.runtime_lost(silent_for, now));
            }
            RuntimeEvent::Exited { id, code, at } => {
                metrics::count_event_lag(clock::now().wall.since(at));
                self.update(|core, now| core.workers.route(id.clone(), Input::Exited { id, code, at }, now));
            }
            RuntimeEvent::OutOfMemory { id } => {
                self.update(|core, now| core.workers.route(id.clone(), Input::OutOfMemory { id }, now));
            }
        }
    }

    /// Until the folder has been read, its pods are looked after as they are, and none is made or replaced.
    pub fn follow_folder(self: &Rc<Self>) {
        let Some(path) = self.host.config.manifest_path.clone() else {
            return self.update(|core, _| core.store.set_no_folder());
        };
        let ((sender, mut updates), agent) = (tokio::sync::mpsc::channel(1), self.clone());
        let (interval, known) = (self.host.config.file_check_interval, self.core().store.files());
        let tell = move |update, answered| sender.blocking_send((update, answered)).is_ok();
        let watch = manifest::watch_folder(path.clone(), interval, known, tell);
        let folder = self.folder.get_or_init(|| Folder { watch, answered: Rc::default() }).answered.clone();
        tokio::task::spawn_local(async move {
            while let Some((update, answered)) = updates.recv().await {
                folder.set(answered);
                agent.update(|core, _| core.store.update_folder(&path, update));
            }
        });
    }

    /// Waits until the controller has acted on the folder as it is now, so that a command which follows an edit of a
    /// file finds that edit. A folder that hangs is not waited for.
    pub async fn catch_up(&self) {
        const TIMEOUT: Duration = Duration::from_secs(5);
        let asked = self.folder.get().map(|folder| (folder, folder.watch.ask()));
        let is_read = || asked.is_none_or(|(folder, number)| folder.answered.get() >= number);
        let _ =
            tokio::time::timeout(TIMEOUT, self.until(|| (is_read() && self.core().is_settled()).then_some(()))).await;
    }

    /// `None` takes the cluster's pod of that name away.
    pub fn bind(self: &Rc<Self>, key: &PodKey, binding: Option<BoundPod>) {
        self.update(|core, _| core.store.bind(key, binding));
    }

    /// Whether the API server has listed the Node's pods.
    pub fn is_listed(&self) -> bool {
        self.core().store.is_certain_of(&Source::Cluster)
    }

    pub fn mark_listed(self: &Rc<Self>) {
        self.update(|core, _| core.store.mark_listed());
    }

    pub fn set_resolved(self: &Rc<Self>, pod: &Rc<PodHandle>, delivery: Result<Resolved, String>) {
        if pod.take_data(delivery) {
            self.send(pod, Input::Retry);
        }
    }

    /// For a cluster's pod that is deleted and has no worker. Returns whether anything of it may still run.
    pub fn abandon(self: &Rc<Self>, uid: &str) -> bool {
        // Not by name: a mirror has that of a local pod.
        self.update(|core, _| core.remove_orphans(|orphan| orphan.uid == uid) || core.controller.may_inherit(uid))
    }
}
