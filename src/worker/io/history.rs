//! Lifecycle events on their way to the log, and each pod's history on disk.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use crate::blocking::blocking;
use crate::host::make_private_dir;
use crate::pod::{Event, EventKind, Level};
use crate::spec::PodKey;
use crate::text::fingerprint;

/// A history is two files, and the older is dropped when the newer reaches this size.
const HALF_BYTES: u64 = 128 << 10;
/// Histories of pods that are gone.
const MAX_DEPARTED: usize = 200;
/// Beyond this much of waiting events the disk counts as failed, and new ones are only logged.
const MAX_BACKLOG_BYTES: usize = 8 << 20;
/// Of the events of many pods, read at once.
const MAX_LATEST_BYTES: usize = 6 << 20;
/// The latest of the events that the disk has refused are kept, for readers and for the next try.
const MAX_REFUSED: usize = 1024;
/// How long a reader waits for the events to be written, and if that was in vain, for the older ones to be read.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PodEvent {
    #[serde(flatten)]
    pub event: Event,
    pub namespace: String,
    /// Like the UID, it is empty for an event of the owner itself.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pod: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// Such as `deployment/web`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl PodEvent {
    /// A history goes by name, so it may hold the lives of several pods, which may overlap. Without the start of a
    /// UID, the pod that came last is meant.
    pub fn latest_life(history: &[Self], uid: Option<&str>) -> Vec<Self> {
        let of_pod = |event: &Self| uid.is_none_or(|uid| event.uid.starts_with(uid));
        let birth = history.iter().rposition(|event| event.event.event == EventKind::PodAdded && of_pod(event));
        let uid = birth.map(|index| &history[index]).or(history.iter().rfind(|it| of_pod(it))).map(|it| &it.uid);
        history[birth.unwrap_or(0)..].iter().filter(|event| Some(&event.uid) == uid).cloned().collect()
    }

    /// The history that it belongs to. A predecessor's is that of its own name.
    pub fn key(&self) -> PodKey {
        let listed = PodKey { namespace: self.namespace.clone(), name: self.pod.clone() };
        match (listed.of_predecessor(), &self.owner) {
            (Some((own, uid)), _) if self.uid.starts_with(uid) => own,
            (_, Some(owner)) if self.pod.is_empty() => Self::key_of_owner(&self.namespace, owner),
            _ => listed,
        }
    }

    /// No pod has such a name.
    pub fn key_of_owner(namespace: &str, owner: &str) -> PodKey {
        PodKey { namespace: namespace.to_owned(), name: owner.replace('/', ":") }
    }

    /// About what it takes in memory.
    fn size(&self) -> usize {
        512 + self.event.message.len() + self.event.cause.as_ref().map_or(0, String::len)
    }

    pub fn log(&self) {
        let Self { event, namespace, owner, .. } = self;
        let [pod, uid] = [&self.pod, &self.uid].map(|text| Some(text).filter(|text| !text.is_empty()));
        macro_rules! log_at {
            ($level:ident) => {
                tracing::$level!(
                    event = %event.event,
                    namespace,
                    pod,
                    uid,
                    owner,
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
    is_write_due: Cell<bool>,
    being_written: RefCell<Arc<[PodEvent]>>,
    backlog_bytes: Cell<usize>,
    writing: Mutex<()>,
    /// A pod has gone, so there may be something to prune.
    pub has_departed: Notify,
}

impl History {
    pub fn new(folder: PathBuf) -> Rc<Self> {
        let (backlog, is_write_due, being_written, backlog_bytes, writing, has_departed) = Default::default();
        Rc::new(Self { folder, backlog, is_write_due, being_written, backlog_bytes, writing, has_departed })
    }

    pub fn add(self: &Rc<Self>, event: PodEvent) {
        if matches!(event.event.event, EventKind::PodRemoved | EventKind::JobFinished) {
            self.has_departed.notify_one();
        }
        let mut backlog = self.backlog.borrow_mut();
        if !self.is_write_due.replace(true) {
            drop(self.catch_up());
        }
        if self.backlog_bytes.get() < MAX_BACKLOG_BYTES {
            self.backlog_bytes.update(|bytes| bytes + event.size());
            backlog.push(event);
        }
    }

    /// Writes the events so far, whether or not the result is awaited.
    pub fn catch_up(self: &Rc<Self>) -> tokio::task::JoinHandle<()> {
        let history = self.clone();
        tokio::task::spawn_local(async move {
            let _turn = history.writing.lock().await;
            let (folder, events) = (history.folder.clone(), Arc::<[_]>::from(history.backlog.take()));
            history.is_write_due.set(false);
            history.backlog_bytes.set(0);
            history.being_written.replace(events.clone());
            // A failing disk is reported through the records.
            let refused = blocking(move || append_all(&folder, &events)).await;
            history.being_written.take();
            history.backlog.borrow_mut().splice(..0, refused);
        })
    }

    pub fn read(self: &Rc<Self>, key: &PodKey) -> impl Future<Output = Vec<PodEvent>> + use<> {
        let (folder, wanted, key) = (self.folder.clone(), key.clone(), key.clone());
        self.read_with(move |event| event.key() == wanted, move |_| Self::load(&folder, &key))
    }

    /// The latest of those that are wanted, in the order of their times.
    pub async fn read_latest(self: &Rc<Self>, is_wanted: impl Fn(&PodEvent) -> bool + Send + 'static) -> Vec<PodEvent> {
        let folder = self.folder.clone();
        self.read_with(is_wanted, move |is_wanted| latest(&folder, is_wanted)).await
    }

    /// Events up to this instant at least, whether or not the disk has taken them.
    fn read_with<W, L>(self: &Rc<Self>, is_wanted: W, load: L) -> impl Future<Output = Vec<PodEvent>> + use<W, L>
    where
        W: Fn(&PodEvent) -> bool + Send + 'static,
        L: FnOnce(W) -> Vec<PodEvent> + Send + 'static,
    {
        let (history, written) = (self.clone(), self.catch_up());
        async move {
            let limit = if timeout(WRITE_TIMEOUT, written).await.is_ok() { Duration::MAX } else { READ_TIMEOUT };
            let mut unwritten = history.unwritten(&is_wanted);
            let stored = timeout(limit, blocking(move || load(is_wanted)));
            let mut events = stored.await.unwrap_or_default();
            // They may have been written during the read.
            let since = unwritten.iter().map(|it| it.event.timestamp).min();
            let recent: Vec<_> =
                events.iter().filter(|it| since.is_some_and(|since| it.event.timestamp >= since)).collect();
            unwritten.retain(|event| !recent.contains(&event));
            events.extend(unwritten);
            events
        }
    }

    fn unwritten(&self, is_wanted: &impl Fn(&PodEvent) -> bool) -> Vec<PodEvent> {
        let (being_written, backlog) = (self.being_written.borrow(), self.backlog.borrow());
        being_written.iter().chain(backlog.iter()).filter(|event| is_wanted(event)).cloned().collect()
    }

    pub fn load(folder: &Path, key: &PodKey) -> Vec<PodEvent> {
        read(&file_of(folder, key))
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

/// Returns the events that the disk has refused.
fn append_all(folder: &Path, events: &[PodEvent]) -> Vec<PodEvent> {
    let mut by_pod = BTreeMap::<_, Vec<_>>::new();
    events.iter().for_each(|event| by_pod.entry(event.key()).or_default().push(event));
    by_pod.retain(|pod, events| append(&file_of(folder, pod), events).is_err());
    let mut refused: Vec<_> = events.iter().filter(|event| by_pod.contains_key(&event.key())).collect();
    refused.split_off(refused.len().saturating_sub(MAX_REFUSED)).into_iter().cloned().collect()
}

fn append(file: &Path, events: &[&PodEvent]) -> Result<()> {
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
    let mut file = File::options().append(true).create(true).mode(0o600).open(file)?;
    let length = file.metadata()?.len();
    // All of them are tried again.
    Ok(file.write_all(&lines).inspect_err(|_| drop(file.set_len(length)))?)
}

fn read(file: &Path) -> Vec<PodEvent> {
    let halves = [older_half(file), file.to_owned()].map(|half| fs::read(half).unwrap_or_default());
    halves
        .iter()
        .flat_map(|half| half.split(|&byte| byte == b'\n'))
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect()
}

fn latest(folder: &Path, is_wanted: impl Fn(&PodEvent) -> bool) -> Vec<PodEvent> {
    let (mut kept, mut bytes) = (BTreeMap::new(), 0);
    for (number, event) in files_in(folder).iter().flat_map(|file| read(file)).filter(is_wanted).enumerate() {
        bytes += event.size();
        kept.insert((event.event.timestamp, number), Box::new(event));
        while bytes > MAX_LATEST_BYTES
            && let Some((_, oldest)) = kept.pop_first()
        {
            bytes -= oldest.size();
        }
    }
    kept.into_values().map(|event| *event).collect()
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
