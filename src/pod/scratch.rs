//! What is known of a container beyond its record. All of it may be lost in a crash.

use super::probe::Probers;
use super::{Image, Wall};

#[derive(Debug, Default)]
pub(super) struct Scratch {
    pub image: ImageStage,
    pub waiting: Option<Waiting>,
    pub start: Start,
    pub early: EarlyEvents,
    pub tracking: Tracking,
    pub oom_recheck: OomRecheck,
    pub probers: Probers,
}

/// How far a container without an instance has come.
#[derive(Debug, Default, Clone, PartialEq)]
pub(super) enum ImageStage {
    #[default]
    Unchecked,
    Absent,
    Found(Image),
}

/// Why a container cannot start, as its waiting state shows it.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Waiting {
    pub reason: &'static str,
    pub message: String,
}

/// What has become of the starts of an instance that does not run yet.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(super) enum Start {
    /// A start may have been cut off, here or in an agent that crashed, and may still go through.
    #[default]
    MaybeInterrupted,
    /// This machine created the instance, and no start of it has failed.
    Clean,
    /// The runtime answered a start with an error of the container's own.
    Refused,
}

/// The events that overtook the reply to a start.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(super) enum EarlyEvents {
    #[default]
    None,
    OomKill,
    Exit(i32, Wall),
    OomKillAndExit(i32, Wall),
}

impl EarlyEvents {
    pub fn add_exit(&mut self, code: i32, at: Wall) {
        *self = if self.has_oom_kill() { Self::OomKillAndExit(code, at) } else { Self::Exit(code, at) };
    }

    pub fn add_oom_kill(&mut self) {
        *self = self.exit().map_or(Self::OomKill, |(code, at)| Self::OomKillAndExit(code, at));
    }

    pub fn exit(self) -> Option<(i32, Wall)> {
        match self {
            Self::Exit(code, at) | Self::OomKillAndExit(code, at) => Some((code, at)),
            Self::None | Self::OomKill => None,
        }
    }

    pub fn has_oom_kill(self) -> bool {
        matches!(self, Self::OomKill | Self::OomKillAndExit(..))
    }
}

/// How the machine keeps up with the live instance.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(super) enum Tracking {
    /// Its state is known, and an event will tell of a change.
    #[default]
    Events,
    /// Its state is uncertain, so it is inspected.
    Polling,
    /// It is inspected because its stop signal could not be delivered.
    SignalFailed,
}

impl Tracking {
    pub fn is_polling(self) -> bool {
        self != Self::Events
    }

    pub fn poll(&mut self) {
        if *self == Self::Events {
            *self = Self::Polling;
        }
    }
}

/// An exit with 137 and no cause is inspected a second time, since an OOM kill is reported apart from the exit.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(super) enum OomRecheck {
    #[default]
    Available,
    Used,
}
