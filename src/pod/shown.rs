//! Which instances of a container its status tells of.
//!
//! The machine acts on an exit at once, and its reason and message come a moment later. Until then the status shows
//! neither the exit nor anything that follows from it. So it is always a state that the pod has really been in, and a
//! `terminated` entry is whole from the first.

use super::state::{Certainty, Ended, Identity};
use super::{Machine, Wall};
use crate::spec::Role;

pub(super) enum Shown<'a> {
    Running {
        identity: &'a Identity,
        since: Wall,
        is_started: bool,
        is_ready: bool,
        last: Option<&'a Ended>,
    },
    /// It comes after an init that is still shown as running.
    Held {
        last: Option<&'a Ended>,
    },
    NotRunning,
}

impl Machine {
    pub(super) fn shown(&self, index: usize) -> Shown<'_> {
        let (spec, state) = (self.spec(index), &self.state.containers[index]);
        if let Some((_, init)) =
            self.unshown_init_exit().filter(|(init, _)| (init + 1..self.apps().end).contains(&index))
        {
            let came_after = |identity: &Identity| identity.sandbox == init.identity.sandbox;
            let mut ended = state.ended.iter().chain(&state.ended_before);
            if !state.has_run() || state.live.is_some() || ended.clone().any(|ended| came_after(&ended.identity)) {
                return Shown::Held { last: ended.find(|ended| !came_after(&ended.identity)) };
            }
        }
        if let Some(ended) = self.unshown_exit(index) {
            return Shown::Running {
                identity: &ended.identity,
                since: ended.started.unwrap_or(ended.exit.finished),
                is_started: spec.startup_probe.is_none() && spec.lifecycle.post_start.is_none(),
                is_ready: false,
                last: state.ended_before.as_ref(),
            };
        }
        let (Some(live), Some(running)) = (&state.live, state.running()) else { return Shown::NotRunning };
        Shown::Running {
            identity: &live.identity,
            since: running.since.wall,
            is_started: running.is_started(),
            is_ready: running.is_ready() && self.has_sandbox(),
            last: state.ended.as_ref(),
        }
    }

    pub(super) fn unshown_exit(&self, index: usize) -> Option<&Ended> {
        let ended = self.state.containers[index].ended.as_ref();
        ended.filter(|ended| matches!(ended.exit.certainty, Certainty::AwaitsReason(_)))
    }

    /// The first init whose exit is not shown yet.
    pub(super) fn unshown_init_exit(&self) -> Option<(usize, &Ended)> {
        let mut inits = self.inits().filter(|&index| self.role(index) == Role::Init);
        inits.find_map(|index| Some((index, self.unshown_exit(index)?)))
    }

    /// The apps and sidecars that are not shown as ready.
    pub(super) fn shown_unready(&self) -> impl Iterator<Item = usize> {
        let is_ready = |index| matches!(self.shown(index), Shown::Running { is_ready: true, .. });
        self.indexes().filter(move |&index| self.role(index).is_lasting() && !is_ready(index))
    }
}
