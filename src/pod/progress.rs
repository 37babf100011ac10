//! How far a pod has come, for whatever manages several.

use std::net::{IpAddr, Ipv4Addr};

use super::restart::Fate;
use super::state::{Ended, StopCause};
use super::{Machine, Moment, Wall};
use crate::spec::Role;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub accepted: Moment,
    pub ready_since: Option<Wall>,
    /// Failures of inits and apps that were, or will be, followed by a restart.
    pub retries: u32,
    pub end: Option<End>,
    pub has_sandbox: bool,
    pub address: Option<Ipv4Addr>,
    /// In any pod-wide stop, also one that it comes back from.
    pub is_stopping: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct End {
    pub succeeded: bool,
    pub reason: Option<String>,
    pub at: Moment,
}

impl Machine {
    pub fn progress(&self) -> Progress {
        let ready = self.state.published.ready;
        let retries = self.indexes().filter(|&index| self.role(index) != Role::Sidecar).map(|index| {
            let state = &self.state.containers[index];
            let is_retried = state.ended.as_ref().is_some_and(Ended::has_failed) && self.fate(index) == Fate::Run;
            state.earlier_failures.saturating_add(is_retried.into())
        });
        Progress {
            accepted: self.state.accepted.boot,
            ready_since: ready.holds.then_some(ready.since),
            retries: retries.fold(0, u32::saturating_add),
            has_sandbox: self.has_sandbox(),
            address: self.ips().iter().find_map(|ip| if let IpAddr::V4(ip) = ip { Some(*ip) } else { None }),
            is_stopping: self.state.stop.is_some(),
            end: (self.state.outcome.as_ref()).map(|outcome| End {
                succeeded: outcome.succeeded,
                reason: outcome.reason.clone(),
                at: outcome.at,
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
