//! Keeps a pod's record up with its state. One write is under way at a time, and it is always of the latest state.
//!
//! States are numbered as they come. Flushes run beside the writes, so that no signal or restart waits for one.

use std::time::Duration;

use crate::disk::STALL_TIMEOUT;
use crate::pod::{CallId, Durability, Moment};

const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Recorder {
    pub version: u64,
    /// The last version whose write has ended, well or not.
    pub attempted: u64,
    /// `None` while the pod has never had a record.
    written: Option<u64>,
    writing: Progress,
    flush_wanted: u64,
    flushed: u64,
    flushing: Progress,
    /// Why the last write failed.
    trouble: Option<String>,
    flush_trouble: Option<String>,
    /// The machine's calls, each with the version that it is about.
    waiters: Vec<(CallId, Durability, u64)>,
    /// The pod is being purged, and a write would bring its folder back.
    is_closed: bool,
}

#[derive(Default, Clone, Copy)]
enum Progress {
    #[default]
    Idle,
    Running {
        version: u64,
        since: Moment,
    },
    Failed {
        retry_at: Moment,
    },
}

impl Progress {
    fn may_start(self, now: Moment) -> bool {
        matches!(self, Self::Idle) || matches!(self, Self::Failed { retry_at } if retry_at <= now)
    }

    /// Returns the version that was under way.
    fn end(&mut self, has_succeeded: bool, now: Moment) -> u64 {
        let next = if has_succeeded { Self::Idle } else { Self::Failed { retry_at: now + RETRY_DELAY } };
        if let Self::Running { version, .. } = std::mem::replace(self, next) { version } else { 0 }
    }
}

impl Recorder {
    /// The first state is written and flushed, whatever is on disk.
    pub fn new(has_record: bool) -> Self {
        Self { version: 1, flush_wanted: 1, written: has_record.then_some(0), ..Self::default() }
    }

    /// For a pod that has no record.
    pub fn closed() -> Self {
        Self { is_closed: true, ..Self::default() }
    }

    pub fn note_change(&mut self, needs_flush: bool) {
        if self.is_closed {
            return;
        }
        self.version += 1;
        if needs_flush {
            self.flush_wanted = self.version;
        }
        if let Progress::Failed { .. } = self.writing {
            self.writing = Progress::Idle;
        }
    }

    pub fn wait(&mut self, call: CallId, durability: Durability) {
        if durability == Durability::Flushed {
            self.flush_wanted = self.version;
        }
        self.waiters.push((call, durability, self.version));
    }

    /// Returns whether nothing is under way any more.
    pub fn close(&mut self) -> bool {
        self.is_closed = true;
        ![self.writing, self.flushing].iter().any(|it| matches!(it, Progress::Running { .. }))
    }

    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref().or(self.flush_trouble.as_deref())
    }

    pub fn is_up_to_date(&self) -> bool {
        self.is_closed || self.written == Some(self.version)
    }

    pub fn start_write(&mut self, now: Moment) -> bool {
        let is_due = !self.is_up_to_date() && self.writing.may_start(now);
        if is_due {
            self.writing = Progress::Running { version: self.version, since: now };
        }
        is_due
    }

    pub fn start_flush(&mut self, now: Moment) -> bool {
        let version = self.written.unwrap_or(0);
        let is_due = self.wants_flush() && self.flushing.may_start(now);
        if is_due {
            self.flushing = Progress::Running { version, since: now };
        }
        is_due
    }

    fn wants_flush(&self) -> bool {
        !self.is_closed && self.flushed < self.flush_wanted && self.written >= Some(self.flush_wanted)
    }

    pub fn write_ended(&mut self, result: Result<(), String>, now: Moment) {
        self.attempted = self.writing.end(result.is_ok(), now);
        self.trouble = result.err();
        if self.trouble.is_none() {
            self.written = Some(self.attempted);
        } else if self.version > self.attempted {
            self.writing = Progress::Idle;
        }
    }

    /// Returns the calls that have failed with it.
    pub fn flush_ended(&mut self, result: Result<(), String>, now: Moment) -> Vec<CallId> {
        let has_succeeded = result.is_ok();
        self.flush_trouble = result.err();
        let version = self.flushing.end(has_succeeded, now);
        if has_succeeded {
            self.flushed = version;
            return Vec::new();
        }
        self.waiters.extract_if(.., |(_, asked, _)| *asked != Durability::Written).map(|(call, ..)| call).collect()
    }

    pub fn check_for_stall(&mut self, now: Moment) {
        if matches!(self.writing, Progress::Running { since, .. } if since + STALL_TIMEOUT <= now) {
            self.trouble.get_or_insert_with(|| format!("the disk has not answered for {STALL_TIMEOUT:?}"));
        }
    }

    /// The next call that can be answered.
    pub fn take_answer(&mut self) -> Option<(CallId, Result<(), String>)> {
        let (position, result) =
            self.waiters.iter().enumerate().find_map(|(position, &(_, durability, version))| {
                let is_met = match durability {
                    Durability::Written => self.written.is_some(),
                    Durability::FlushedOnce => self.flushed > 0,
                    Durability::Flushed => self.flushed >= version,
                };
                Some((position, if is_met { Ok(()) } else { Err(self.trouble.clone()?) }))
            })?;
        Some((self.waiters.remove(position).0, result))
    }

    pub fn deadline(&self) -> Option<Moment> {
        let write = match self.writing {
            Progress::Running { since, .. } if self.trouble.is_none() => Some(since + STALL_TIMEOUT),
            Progress::Failed { retry_at } if !self.is_closed => Some(retry_at),
            _ => None,
        };
        let flush = if let Progress::Failed { retry_at } = self.flushing { Some(retry_at) } else { None };
        write.into_iter().chain(flush.filter(|_| self.wants_flush())).min()
    }
}
