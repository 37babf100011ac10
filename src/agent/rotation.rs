//! Rotates containers' logs. Only a log that has been written to is looked at, so idle pods cost nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

use super::{Node, PodKey, blocking};
use crate::host::rotate_log;
use crate::pod::Id;

/// The containers whose logs have not changed since they were found short enough.
struct Quiet {
    /// Without it, or without a free watch, a log is simply looked at every time.
    inotify: Option<Inotify>,
    watches: BTreeMap<Id, WatchDescriptor>,
}

impl Quiet {
    fn new() -> Self {
        Self { inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok(), watches: BTreeMap::new() }
    }

    /// A watch ends with its first event, or with its file.
    fn forget_changed(&mut self) {
        while let Some(events) = self.inotify.as_ref().and_then(|inotify| inotify.read_events().ok()) {
            let changed: BTreeSet<_> = events.iter().map(|event| event.wd).collect();
            let has_lost_some = events.iter().any(|event| event.mask.contains(Flags::IN_Q_OVERFLOW));
            self.watches.retain(|_, watch| !has_lost_some && !changed.contains(watch));
        }
    }

    /// A missing file is a rotation that a crash cut off.
    fn is_due(&mut self, id: &Id, file: &Path, max_size: u64) -> bool {
        // Watched first, so that no write falls between the look and the watch.
        let flags = Flags::IN_MODIFY | Flags::IN_ATTRIB | Flags::IN_MOVE_SELF | Flags::IN_ONESHOT;
        let watch = self.inotify.as_ref().and_then(|inotify| inotify.add_watch(file, flags).ok());
        let is_due = std::fs::metadata(file).map_or(true, |found| found.len() >= max_size);
        self.watches.extend(watch.filter(|_| !is_due).map(|watch| (id.clone(), watch)));
        is_due
    }
}

impl Node {
    pub(super) async fn rotate_logs_regularly(&self) -> ! {
        let (config, mut quiet) = (&self.host.config.logs, Quiet::new());
        loop {
            tokio::time::sleep(config.check_interval).await;
            quiet.forget_changed();
            let mut logs = self.logs_to_look_at(&quiet);
            if !logs.is_empty() {
                let max_size = config.max_size;
                (logs, quiet) = blocking(move || {
                    logs.retain(|(_, id, file)| quiet.is_due(id, file, max_size));
                    (logs, quiet)
                })
                .await;
            }
            for (key, id, file) in logs {
                let still_runs =
                    || self.pod(&key).is_some_and(|pod| pod.machine().running().any(|(_, it, _)| *it == id));
                if let Err(error) = self.rotate(&id, file).await
                    && still_runs()
                {
                    let (namespace, pod, cause) = (&key.namespace, &key.name, format!("{error:#}"));
                    tracing::warn!(event = "cleanup_failed", namespace, pod, cause, "cannot rotate a container's log");
                }
            }
        }
    }

    fn logs_to_look_at(&self, quiet: &Quiet) -> Vec<(PodKey, Id, PathBuf)> {
        let mut logs = Vec::new();
        for pod in self.pods.borrow().values().filter(|_| self.is_runtime_up()) {
            let machine = pod.machine();
            for (index, id, attempt) in machine.running().filter(|(_, id, _)| !quiet.watches.contains_key(*id)) {
                let file = pod.host.log_file(&machine.pod().spec.container(index).name, attempt);
                logs.push((pod.key.clone(), id.clone(), file));
            }
        }
        logs
    }

    async fn rotate(&self, id: &Id, file: PathBuf) -> Result<()> {
        let (max_files, live) = (self.host.config.logs.max_files, file.clone());
        let aside = blocking(move || live.exists().then(|| rotate_log(&live, max_files)).transpose()).await?;
        let reopened = self.runtime().reopen_log(id).await;
        if let (Err(_), Some(aside), false) = (&reopened, aside, file.exists()) {
            std::fs::rename(aside, file)?;
        }
        Ok(reopened?)
    }
}
