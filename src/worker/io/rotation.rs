//! Rotates containers' logs. Only a log that has been written to is looked at, so idle pods cost nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

use super::PodHandle;
use crate::blocking::blocking;
use crate::config::LogConfig;
use crate::host::rotate_log;
use crate::pod::Id;
use crate::runtime::Runtime;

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

/// `pods` gives none while containerd is away.
pub async fn rotate_logs_regularly(runtime: &Runtime, config: &LogConfig, pods: impl Fn() -> Vec<Rc<PodHandle>>) -> ! {
    let (mut quiet, max_size) = (Quiet::new(), config.max_size);
    loop {
        tokio::time::sleep(config.check_interval).await;
        quiet.forget_changed();
        let (owners, logs): (Vec<_>, Vec<_>) = pods().iter().flat_map(|pod| unwatched_logs(pod, &quiet)).unzip();
        if logs.is_empty() {
            continue;
        }
        let due: Vec<_>;
        (due, quiet) = blocking(move || {
            (
                logs.into_iter().map(|(id, file)| quiet.is_due(&id, &file, max_size).then_some((id, file))).collect(),
                quiet,
            )
        })
        .await;
        for (pod, (id, file)) in owners.iter().zip(due).filter_map(|(pod, log)| Some((pod, log?))) {
            if let Err(error) = rotate(runtime, &id, file, config.max_files).await
                && pod.machine().running().any(|(_, running, _)| *running == id)
            {
                let (namespace, pod, cause) = (&pod.key.namespace, &pod.key.name, format!("{error:#}"));
                tracing::warn!(event = "cleanup_failed", namespace, pod, cause, "cannot rotate a container's log");
            }
        }
    }
}

fn unwatched_logs(pod: &Rc<PodHandle>, quiet: &Quiet) -> Vec<(Rc<PodHandle>, (Id, PathBuf))> {
    let machine = pod.machine();
    let file = |index, attempt| pod.host.log_file(&machine.pod().spec.container(index).name, attempt);
    let unwatched = machine.running().filter(|(_, id, _)| !quiet.watches.contains_key(*id));
    unwatched.map(|(index, id, attempt)| (pod.clone(), (id.clone(), file(index, attempt)))).collect()
}

async fn rotate(runtime: &Runtime, id: &Id, file: PathBuf, max_files: usize) -> Result<()> {
    let live = file.clone();
    let aside = blocking(move || live.exists().then(|| rotate_log(&live, max_files)).transpose()).await?;
    let reopened = runtime.reopen_log(id).await;
    if let (Err(_), Some(aside)) = (&reopened, aside) {
        blocking(move || if file.exists() { Ok(()) } else { std::fs::rename(aside, file) }).await?;
    }
    Ok(reopened?)
}
