//! The calls in flight, and the pauses before failed ones are made again.

use std::time::Duration;

use super::backoff::doubled;
use super::{Call, CallId, Durability, Failure, Moment};
use crate::spec::ProbeKind;

/// Each slot holds one call at a time, except `KernelLog`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Slot {
    List,
    Host,
    Sandbox,
    Flush,
    Remove,
    KernelLog,
    Services,
    Resize,
    Launch(usize),
    Inspect(usize),
    Hook(usize),
    Signal(usize),
    Kill(usize),
    Probe(usize, ProbeKind),
}

impl Slot {
    pub fn of(call: &Call) -> Self {
        match *call {
            Call::List => Self::List,
            Call::Record(Durability::Written | Durability::FlushedOnce)
            | Call::Prepare { .. }
            | Call::Release
            | Call::Purge => Self::Host,
            Call::Record(Durability::Flushed) => Self::Flush,
            Call::LeaveServices => Self::Services,
            Call::Resize { .. } => Self::Resize,
            Call::FindOomKill(_) => Self::KernelLog,
            Call::RunSandbox { .. } | Call::StopSandbox { .. } => Self::Sandbox,
            Call::RemoveSandbox { .. } | Call::RemoveContainer(_) => Self::Remove,
            Call::FindImage { container }
            | Call::PullImage { container }
            | Call::Create { container, .. }
            | Call::Start { container, .. } => Self::Launch(container),
            Call::Inspect { container, .. } => Self::Inspect(container),
            Call::Hook { container, .. } => Self::Hook(container),
            Call::Signal { container, .. } => Self::Signal(container),
            Call::Kill { container, .. } => Self::Kill(container),
            Call::Probe { container, kind, .. } => Self::Probe(container, kind),
        }
    }
}

/// The first pause, which doubles, and the longest.
#[derive(Clone, Copy)]
pub struct RetryDelay(Duration, Duration);

impl RetryDelay {
    /// For what is about to change by itself.
    pub const FAST: Self = Self(Duration::from_millis(10), Duration::from_millis(500));
    /// For what somebody has to put right.
    pub const SLOW: Self = Self(Duration::from_millis(250), Duration::from_secs(5));

    pub fn after(failure: &Failure) -> Self {
        if failure.is_transient() { Self::FAST } else { Self::SLOW }
    }
}

#[derive(Debug)]
pub struct OpenCall {
    pub id: CallId,
    pub call: Call,
    pub since: Moment,
}

#[derive(Debug)]
struct Pause {
    slot: Slot,
    until: Moment,
    count: u32,
}

#[derive(Debug, Default)]
pub struct Calls {
    issued: u64,
    open: Vec<OpenCall>,
    pauses: Vec<Pause>,
}

impl Calls {
    pub fn open(&mut self, call: Call, now: Moment) -> CallId {
        self.issued += 1;
        let id = CallId(self.issued);
        self.open.push(OpenCall { id, call, since: now });
        id
    }

    /// `None` for a call that was cancelled.
    pub fn close(&mut self, id: CallId) -> Option<OpenCall> {
        let position = self.open.iter().position(|open| open.id == id)?;
        Some(self.open.remove(position))
    }

    pub fn get(&self, slot: Slot) -> Option<&OpenCall> {
        self.open.iter().find(|open| Slot::of(&open.call) == slot)
    }

    pub fn call(&self, slot: Slot) -> Option<&Call> {
        self.get(slot).map(|open| &open.call)
    }

    pub fn any(&self, matches: impl Fn(&Call) -> bool) -> bool {
        self.open.iter().any(|open| matches(&open.call))
    }

    /// Returns when the pause ends.
    pub fn pause(&mut self, slot: Slot, RetryDelay(first, longest): RetryDelay, now: Moment) -> Moment {
        let count = self.pauses.iter().find(|pause| pause.slot == slot).map_or(0, |pause| pause.count);
        self.resume(slot);
        let until = now + doubled(first, count, longest);
        self.pauses.push(Pause { slot, until, count: count.saturating_add(1) });
        until
    }

    pub fn end_pause_by(&mut self, slot: Slot, latest: Moment) {
        self.pauses
            .iter_mut()
            .filter(|pause| pause.slot == slot)
            .for_each(|pause| pause.until = pause.until.min(latest));
    }

    pub fn paused_until(&self, slot: Slot) -> Option<Moment> {
        self.pauses.iter().find(|pause| pause.slot == slot).map(|pause| pause.until)
    }

    pub fn resume(&mut self, slot: Slot) {
        self.pauses.retain(|pause| pause.slot != slot);
    }

    pub fn resume_all(&mut self) {
        self.pauses.clear();
    }
}
