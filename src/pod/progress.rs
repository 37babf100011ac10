//! How far a pod has come, for whatever manages several.

use std::net::{IpAddr, Ipv4Addr};

use super::restart::Fate;
use super::state::{Ended, StopCause};
use super::{EvictionKind, Machine, Moment, Now, Wall};
use crate::spec::Role;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub accepted: Now,
    pub ready_since: Option<Wall>,
    /// The latest start of a container that runs. It has not been ready for longer, whatever the wall clock says.
    pub running_since: Moment,
    /// It is shown as ready, but the runtime has not confirmed that, or has told of an exit that is yet to be shown.
    pub is_in_doubt: bool,
    /// Failures of inits and apps that were, or will be, followed by a restart.
    pub retries: u32,
    pub end: Option<End>,
    pub has_sandbox: bool,
    pub address: Option<Ipv4Addr>,
    /// In any pod-wide stop, also one that it comes back from.
    pub is_stopping: bool,
    /// Whether any container has.
    pub has_run: bool,
    /// A ConfigMap or Secret has changed since a container began with it.
    pub has_changed_values: bool,
    pub has_pending_resize: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct End {
    pub succeeded: bool,
    pub reason: Option<String>,
    pub eviction: Option<EvictionKind>,
    pub at: Moment,
    /// Unlike `at`, a reboot leaves it as it is.
    pub finished: Wall,
    /// The containers whose exit code is not 0, with that code.
    pub failed: Vec<(String, i32)>,
}

impl Machine {
    pub fn progress(&self) -> Progress {
        let ready = self.state.published.ready;
        let retries = self.indexes().filter(|&index| self.role(index) != Role::Sidecar).map(|index| {
            let state = &self.state.containers[index];
            let is_retried = state.ended.as_ref().is_some_and(Ended::has_failed) && self.fate(index) == Fate::Run;
            state.earlier_failures.saturating_add(is_retried.into())
        });
        let exits =
            || self.indexes().filter_map(|index| Some((index, &self.state.containers[index].ended.as_ref()?.exit)));
        Progress {
            accepted: self.state.accepted,
            ready_since: ready.holds.then_some(ready.since),
            running_since: self
                .state
                .containers
                .iter()
                .filter_map(|it| it.running())
                .map(|it| it.since.boot)
                .max()
                .unwrap_or_default(),
            is_in_doubt: ready.holds && (!self.is_current() || self.unready().next().is_some()),
            retries: retries.fold(0, u32::saturating_add),
            has_sandbox: self.has_sandbox(),
            address: self.ips().iter().find_map(|ip| if let IpAddr::V4(ip) = ip { Some(*ip) } else { None }),
            is_stopping: self.state.stop.is_some(),
            has_run: self.state.containers.iter().any(|container| container.has_run()),
            has_changed_values: self.has_changed_values(),
            has_pending_resize: self.has_pending_resize(),
            end: (self.state.outcome.as_ref()).map(|outcome| End {
                succeeded: outcome.succeeded,
                reason: outcome.reason.clone(),
                eviction: self.eviction(),
                at: outcome.at,
                finished: exits().map(|(_, exit)| exit.finished).fold(self.state.accepted.wall, Wall::max),
                failed: (exits().filter(|(index, exit)| exit.code != 0 && self.role(*index) != Role::Sidecar))
                    .map(|(index, exit)| (self.spec(index).name.clone(), exit.code))
                    .collect(),
            }),
        }
    }

    /// The exit code of an init or app whose last run failed, though it may run again.
    pub fn last_failure_code(&self) -> Option<i32> {
        let own = self.indexes().filter(|&index| self.role(index) != Role::Sidecar);
        let mut endings = own.filter_map(|index| self.state.containers[index].ended.as_ref());
        let has_failed = |ended: &&Ended| ended.has_failed() && !ended.stopped_because.is_some_and(StopCause::is_final);
        endings.find(has_failed).map(|ended| ended.exit.code)
    }

    /// The exit code that stands for the pod: that of the first init or app to fail for good by itself.
    pub fn exit_code(&self) -> Option<i32> {
        let failed = self.indexes().filter(|&index| self.fate(index) == Fate::Failed);
        let endings = failed.filter_map(|index| self.state.containers[index].ended.as_ref());
        let by_themselves = endings.filter(|ended| !ended.stopped_because.is_some_and(StopCause::is_final));
        by_themselves.min_by_key(|ended| ended.exit.finished).map(|ended| ended.exit.code)
    }
}
