//! The store's queues of writes. A newer write of a file replaces a waiting one, and one that fails is made again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::files::{BatchResult, Work, WriteBatch, is_status};
use super::{Change, Source, Status, Store};
use crate::pod::Moment;
use crate::spec::ObjectKey;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long a slow disk may keep an edit of the folder from being acted on.
const WRITE_TIMEOUT: Duration = Duration::from_millis(250);

/// Each has one job under way at a time. Flushes have their own, so that no edit waits for one.
#[derive(Default)]
pub(super) struct Writes {
    /// `None` for a file that stands for no source.
    pub sources: Queue<Option<Source>>,
    pub flushes: Queue<()>,
    pub statuses: Queue<(ObjectKey, Option<Status>)>,
}

pub(super) struct Queue<T> {
    waiting: BTreeMap<PathBuf, T>,
    running: BTreeMap<PathBuf, T>,
    /// Since when there has been work, if that has not taken too long yet.
    busy: Busy,
    retry_at: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq)]
enum Busy {
    No,
    Since(Moment),
    /// The disk is slow or failing.
    Overdue,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), running: BTreeMap::new(), busy: Busy::No, retry_at: None }
    }
}

impl<T> Queue<T> {
    pub fn add(&mut self, file: PathBuf, content: T) {
        self.waiting.insert(file, content);
    }

    pub fn latest(&self, file: &Path) -> Option<&T> {
        self.waiting.get(file).or(self.running.get(file))
    }

    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    fn deadline(&self) -> Option<Moment> {
        (self.running.is_empty() && !self.waiting.is_empty()).then(|| self.retry_at.unwrap_or_default())
    }

    fn start(&mut self, now: Moment) -> Option<&BTreeMap<PathBuf, T>> {
        self.deadline().filter(|&at| at <= now)?;
        self.running = std::mem::take(&mut self.waiting);
        if self.busy == Busy::No {
            self.busy = Busy::Since(now);
        }
        Some(&self.running)
    }

    /// Returns what was written. The first of a run of failures is logged.
    fn finish(&mut self, failures: Vec<(PathBuf, String)>, now: Moment) -> BTreeMap<PathBuf, T> {
        if let (Some((_, cause)), None) = (failures.first(), self.retry_at) {
            let message = "cannot store an object or its status; trying again. Free or repair the disk";
            tracing::error!(event = "record_failed", cause, message);
        }
        self.retry_at = (!failures.is_empty()).then(|| now + RETRY_DELAY);
        for (file, content) in failures.iter().filter_map(|(file, _)| self.running.remove_entry(file)) {
            self.waiting.entry(file).or_insert(content);
            self.busy = Busy::Overdue;
        }
        if self.waiting.is_empty() {
            self.busy = Busy::No;
        }
        std::mem::take(&mut self.running)
    }
}

impl Store {
    /// The jobs that are due. Each must be [finished](Self::finish_batch).
    pub fn start_batches(&mut self, now: Moment) -> Vec<WriteBatch> {
        let Writes { sources, flushes, statuses } = &mut self.writes;
        if matches!(sources.busy, Busy::Since(since) if since + WRITE_TIMEOUT <= now) {
            sources.busy = Busy::Overdue;
        }
        let entry = |(file, source): (&PathBuf, &Option<Source>)| {
            (file.clone(), source.as_ref().and_then(|it| Some((it.clone(), self.sources.get(it)?.clone()))))
        };
        let work = [
            sources.start(now).map(|files| Work::Sources(files.iter().map(entry).collect())),
            flushes.start(now).map(|files| Work::Flushes(files.keys().cloned().collect())),
            statuses.start(now).map(|files| Work::Statuses(files.clone())),
        ];
        work.into_iter().flatten().map(WriteBatch).collect()
    }

    pub fn finish_batch(&mut self, BatchResult { work, failures }: BatchResult, now: Moment) {
        match work {
            Work::Sources(_) => {
                self.writes
                    .sources
                    .finish(failures, now)
                    .into_keys()
                    .for_each(|file| self.writes.flushes.add(file, ()));
            }
            Work::Flushes(_) => {
                let flushed = self.writes.flushes.finish(failures, now);
                self.changes.extend(flushed.keys().any(|file| is_status(file)).then_some(Change::Sources));
            }
            Work::Statuses(_) => {
                for (file, (key, status)) in self.writes.statuses.finish(failures, now) {
                    self.set_unreadable(file, None);
                    self.take_status(key, status);
                }
            }
        }
    }

    /// An edit of the folder is written before it is acted on, so that no crash goes back to an older version.
    /// Until this time nothing should be made of the store.
    pub fn held_until(&self) -> Option<Moment> {
        if let Busy::Since(since) = self.writes.sources.busy { Some(since + WRITE_TIMEOUT) } else { None }
    }

    /// When [`Self::start_batches`] is next due.
    pub fn deadline(&self) -> Option<Moment> {
        let Writes { sources, flushes, statuses } = &self.writes;
        [sources.deadline(), flushes.deadline(), statuses.deadline(), self.held_until()].into_iter().flatten().min()
    }

    pub fn are_statuses_failing(&self) -> bool {
        self.writes.statuses.retry_at.is_some()
    }

    /// Whether a restart of the agent would find all that is in use.
    pub fn is_written(&self) -> bool {
        let Writes { sources, statuses, .. } = &self.writes;
        sources.is_empty() && statuses.is_empty()
    }
}
