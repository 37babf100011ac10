//! Lifecycle events on their way to the log, and each pod's history on disk.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};

use crate::blocking::blocking;
use crate::host::make_private_dir;
use crate::pod::{Event, EventKind, Level};
use crate::spec::PodKey;
use crate::text::fingerprint;

/// A history is two files, and the older is dropped when the newer reaches this size.
const HALF_BYTES: u64 = 128 << 10;
/// Histories of pods that are gone.
const MAX_DEPARTED: usize = 200;
/// Beyond this many waiting events the disk counts as failed, and new ones are only logged.
const MAX_BACKLOG: usize = 1 << 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PodEvent {
    #[serde(flatten)]
    pub event: Event,
    pub namespace: String,
    pub pod: String,
    pub uid: String,
}

impl PodEvent {
    /// A history goes by name, so it may hold the lives of several pods.
    pub fn latest_life(history: &[Self]) -> &[Self] {
        &history[history.iter().rposition(|event| event.event.event == EventKind::PodAdded).unwrap_or(0)..]
    }

    pub fn log(&self) {
        let Self { event, namespace, pod, uid } = self;
        macro_rules! log_at {
            ($level:ident) => {
                tracing::$level!(
                    event = %event.event,
                    namespace,
                    pod,
                    uid,
                    container = event.container,
                    role = event.role.map(tracing::field::display),
                    cause = event.cause,
                    phase = event.phase.map(tracing::field::display),
                    hook = event.hook.map(tracing::field::display),
                    probe = event.probe.map(tracing::field::display),
                    signal = event.signal.map(tracing::field::display),
                    exit_code = event.exit_code,
                    restart_count = event.restart_count,
                    elapsed_ms = event.elapsed_ms,
                    grace_left_ms = event.grace_left_ms,
                    "{}",
                    event.message
                )
            };
        }
        match event.level {
            Level::Info => log_at!(info),
            Level::Warn => log_at!(warn),
        }
    }
}

/// Writes the events in the order in which they came, a batch at a time.
pub struct History {
    folder: PathBuf,
    backlog: RefCell<Vec<PodEvent>>,
    writing: Mutex<()>,
    /// A pod has gone, so there may be something to prune.
    pub has_departed: Notify,
}

impl History {
    pub fn new(folder: PathBuf) -> Rc<Self> {
        Rc::new(Self { folder, backlog: RefCell::default(), writing: Mutex::new(()), has_departed: Notify::new() })
    }

    pub fn add(self: &Rc<Self>, event: PodEvent) {
        if event.event.event == EventKind::PodRemoved {
            self.has_departed.notify_one();
        }
        let mut backlog = self.backlog.borrow_mut();
        if backlog.is_empty() {
            drop(self.catch_up());
        }
        if backlog.len() < MAX_BACKLOG {
            backlog.push(event);
        }
    }

    /// Writes the events so far, whether or not the result is awaited.
    pub fn catch_up(self: &Rc<Self>) -> tokio::task::JoinHandle<()> {
        let history = self.clone();
        tokio::task::spawn_local(async move {
            let _turn = history.writing.lock().await;
            let (folder, mut by_pod) = (history.folder.clone(), BTreeMap::<_, Vec<_>>::new());
            for event in history.backlog.take() {
                by_pod
                    .entry(PodKey { namespace: event.namespace.clone(), name: event.pod.clone() })
                    .or_default()
                    .push(event);
            }
            // A failing disk is reported through the records.
            blocking(move || by_pod.iter().for_each(|(pod, events)| drop(append(&file_of(&folder, pod), events))))
                .await;
        })
    }

    /// The events of one pod or of all, up to this instant at least.
    pub fn read(self: &Rc<Self>, key: Option<&PodKey>) -> impl Future<Output = Vec<PodEvent>> + use<> {
        let (folder, key, written) = (self.folder.clone(), key.cloned(), self.catch_up());
        async move {
            let _ = written.await;
            blocking(move || Self::load(&folder, key.as_ref())).await
        }
    }

    pub fn load(folder: &Path, key: Option<&PodKey>) -> Vec<PodEvent> {
        let files = key.map_or_else(|| files_in(folder), |key| vec![file_of(folder, key)]);
        files.iter().flat_map(|file| read(file)).collect()
    }

    /// Drops the oldest histories of pods that are not among these.
    pub async fn prune(&self, pods: Vec<PodKey>) {
        let (_turn, folder) = (self.writing.lock().await, self.folder.clone());
        blocking(move || prune(&folder, &pods.iter().map(|pod| file_of(&folder, pod)).collect())).await;
    }
}

/// By name and not by UID, so that it outlives the pod and goes on with its successor.
fn file_of(folder: &Path, key: &PodKey) -> PathBuf {
    folder.join(key.folder_name(&fingerprint(&key.name, 8)) + ".jsonl")
}

fn older_half(file: &Path) -> PathBuf {
    file.with_extension("older")
}

fn append(file: &Path, events: &[PodEvent]) -> Result<()> {
    match fs::metadata(file) {
        Ok(found) if found.len() >= HALF_BYTES => fs::rename(file, older_half(file))?,
        Ok(_) => {}
        Err(_) => make_private_dir(file.parent().unwrap_or(file))?,
    }
    let mut lines = Vec::new();
    for event in events {
        // The newline comes first, so that a line which a full disk cut short spoils no other.
        lines.push(b'\n');
        serde_json::to_writer(&mut lines, event)?;
    }
    Ok(File::options().append(true).create(true).mode(0o600).open(file)?.write_all(&lines)?)
}

fn read(file: &Path) -> Vec<PodEvent> {
    let halves = [older_half(file), file.to_owned()].map(|half| fs::read(half).unwrap_or_default());
    halves
        .iter()
        .flat_map(|half| half.split(|&byte| byte == b'\n'))
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "jsonl")).collect()
}

fn prune(folder: &Path, in_use: &HashSet<PathBuf>) {
    let mut departed = files_in(folder);
    departed.retain(|file| !in_use.contains(file));
    if departed.len() > MAX_DEPARTED {
        departed
            .sort_by_cached_key(|file| std::cmp::Reverse(fs::metadata(file).and_then(|found| found.modified()).ok()));
        for file in &departed[MAX_DEPARTED..] {
            let _ = (fs::remove_file(older_half(file)), fs::remove_file(file));
        }
    }
}
