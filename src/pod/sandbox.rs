//! What a pod holds besides its containers: the sandbox and the host's part. Made first, and taken away last.

use std::time::Duration;

use super::calls::Slot;
use super::machine::{HostStage, RecordStage};
use super::obstacle::Operation;
use super::state::{SandboxState, StopCause, StopStage};
use super::{Call, Durability, EventKind, Id, Machine, SeenContainer, SeenSandbox, Stage, human};

/// A sandbox that is being made gets this long to finish before a delete cancels it, however short the grace.
const MIN_SANDBOX_WAIT: Duration = Duration::from_secs(5);

impl Machine {
    pub(super) fn sandbox_id(&self) -> Option<&Id> {
        self.state.sandbox.as_ref().map(|state| &state.sandbox.id)
    }

    /// Whether there is a sandbox that containers can run in.
    pub fn has_sandbox(&self) -> bool {
        self.state.sandbox.as_ref().is_some_and(|state| !state.lost)
    }

    pub(super) fn provide_sandbox(&mut self) {
        if self.state.sandbox.is_some() || self.state.stop.is_some() || !self.due(self.state.sandbox_backoff.until) {
            return;
        }
        if self.host != HostStage::Prepared {
            self.prepare_host();
        } else if !self.awaits_listing() {
            self.call(Call::RunSandbox { attempt: self.state.next_sandbox_attempt });
        }
    }

    /// A pod that never had a record could not be stopped in order after a crash, so it waits for one. One that
    /// can finish waits for a flush too, or a power cut could take all knowledge that it has run.
    pub(super) fn prepare_host(&mut self) {
        self.call(match self.record {
            RecordStage::Written | RecordStage::Outdated | RecordStage::Removed => {
                Call::Prepare { is_running: self.has_sandbox() }
            }
            RecordStage::Lost | RecordStage::Unwritten if self.pod.spec.can_finish() => {
                Call::Record(Durability::FlushedOnce)
            }
            RecordStage::Lost | RecordStage::Unwritten => Call::Record(Durability::Written),
        });
    }

    pub(super) fn record_written(&mut self) {
        self.record = RecordStage::Written;
        self.calls.resume(Slot::Host);
    }

    pub(super) fn sandbox_created(&mut self, seen: SeenSandbox, took: Duration) {
        let message = match seen.sandbox.ips.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ") {
            _ if self.pod.spec.host_network => "sandbox created on the host network".to_owned(),
            ips => format!("sandbox created with address {ips}"),
        };
        self.emit(EventKind::SandboxCreated, message).elapsed(took);
        self.take_sandbox(seen);
    }

    fn take_sandbox(&mut self, seen: SeenSandbox) {
        self.obstacle = None;
        self.calls.resume(Slot::Sandbox);
        self.state.next_sandbox_attempt = seen.sandbox.attempt.saturating_add(1);
        self.state.progress = 0;
        self.state.sandbox = Some(SandboxState { sandbox: seen.sandbox.clone(), since: self.now.boot, lost: false });
        self.check_sandbox(Some(&seen));
    }

    fn check_sandbox(&mut self, seen: Option<&SeenSandbox>) {
        match seen {
            None => self.lose_sandbox("it vanished from the runtime"),
            Some(seen) if !seen.ready => self.lose_sandbox("the runtime reports it as not ready"),
            Some(seen) if seen.sandbox.ips.is_empty() && !self.pod.spec.host_network => {
                self.lose_sandbox("it has no address");
            }
            Some(_) => {}
        }
    }

    pub(super) fn merge_sandboxes(&mut self, listed: Vec<SeenSandbox>, containers: &[SeenContainer]) {
        let next_attempt = self.state.next_sandbox_attempt;
        let unrecorded = listed.iter().filter(|seen| seen.sandbox.attempt >= next_attempt);
        let past_all = unrecorded.clone().map(|seen| seen.sandbox.attempt.saturating_add(1)).max();
        // One that was only half made is no more than a leftover.
        let has_lived =
            |seen: &&SeenSandbox| seen.ready || containers.iter().any(|container| container.sandbox == seen.sandbox.id);
        match unrecorded
            .filter(has_lived)
            .max_by_key(|seen| seen.sandbox.attempt)
            .filter(|_| self.stage() < Stage::Stopped)
        {
            // It was made after the record was last written.
            Some(unrecorded) => {
                self.state.stop.take_if(|stop| !stop.cause.is_final());
                self.emit(EventKind::SandboxCreated, "found a sandbox that was not on record yet");
                self.take_sandbox(unrecorded.clone());
            }
            None => self.check_sandbox(listed.iter().find(|seen| Some(&seen.sandbox.id) == self.sandbox_id())),
        }
        self.state.next_sandbox_attempt = past_all.unwrap_or(next_attempt);
        for SeenSandbox { sandbox, .. } in listed {
            if Some(&sandbox.id) != self.sandbox_id() {
                self.discard_sandbox(sandbox.id, false);
            }
        }
    }

    pub(super) fn lose_sandbox(&mut self, how: &str) {
        let is_expected = self.state.stop.as_ref().is_some_and(|stop| {
            stop.stage == StopStage::Over && (stop.cause.is_final() || stop.cause == StopCause::Suspended)
        });
        let Some(state) = self.state.sandbox.as_mut().filter(|state| !state.lost) else { return };
        state.lost = true;
        if is_expected {
            return;
        }
        let (now, delay) = (self.now.boot, &mut self.state.sandbox_backoff);
        let wait = delay.failures.after_crash(now.since(state.since), self.settings.max_restart_delay);
        (delay.from, delay.until) = (now, now + wait);
        self.emit(EventKind::SandboxLost, "the sandbox died").warn().cause(how);
        // If its shim died, so did the containers.
        self.request_listing();
    }

    pub(super) fn sandbox_stopped(&mut self, id: &Id, has_died: bool) {
        self.discard_sandbox(id.clone(), !has_died);
        if self.sandbox_id() != Some(id) {
            return;
        }
        self.calls.resume(Slot::Sandbox);
        if self.stage() >= Stage::Terminating {
            self.state.last_ips = self.ips().to_vec();
        }
        (self.state.sandbox, self.obstacle) = (None, None);
        if self.stage() < Stage::Terminating && !self.is_shutting_down() {
            (self.state.stop, self.state.progress) = (None, 0);
        }
    }

    /// A sandbox that is being made for a pod which has ended is waited for, but not for ever.
    pub(super) fn give_up_on_sandbox(&mut self) {
        let making = self.calls.get(Slot::Sandbox).filter(|open| matches!(open.call, Call::RunSandbox { .. }));
        let Some(since) =
            making.map(|open| open.since).filter(|_| self.deletion().is_some() || self.stage() >= Stage::Terminating)
        else {
            return;
        };
        let deadline = self.state.stop.as_ref().map_or(since, |stop| stop.deadline);
        if self.due(deadline.max(since + MIN_SANDBOX_WAIT)) {
            self.cancel(Slot::Sandbox);
            self.request_listing();
            self.list_if_due();
        }
    }

    pub(super) fn clean_up(&mut self) {
        let has_stopped = self.state.stop.as_ref().is_some_and(|stop| stop.stage == StopStage::Over);
        if !has_stopped || matches!(self.calls.call(Slot::Sandbox), Some(Call::RunSandbox { .. })) {
            self.give_up_on_sandbox();
        } else if let Some(id) = self.sandbox_id().cloned() {
            self.call(Call::StopSandbox { id, has_died: !self.has_sandbox() });
        } else if self.stage() >= Stage::Terminating && !self.awaits_listing() {
            self.release_host();
        }
    }

    fn release_host(&mut self) {
        if self.calls.call(Slot::Host) == Some(&Call::Record(Durability::Written)) {
            self.cancel(Slot::Host);
        }
        // A removal that fails for want of disk space must not keep the volumes that fill the disk.
        let awaits_purge = self.record == RecordStage::Outdated && !self.leftovers.is_empty();
        let is_stuck = awaits_purge || self.is_blocked_on(Operation::Remove);
        if self.host != HostStage::Released && (self.leftovers.is_empty() || is_stuck) {
            self.call(Call::Release);
        } else if self.may_purge() || awaits_purge {
            self.call(Call::Purge);
        }
    }

    pub(super) fn purged(&mut self) {
        let is_early = std::mem::replace(&mut self.record, RecordStage::Removed) == RecordStage::Outdated;
        self.host_reached(if is_early { HostStage::Released } else { HostStage::Purged });
    }

    /// With the record goes the only knowledge of how the pod ended.
    pub(super) fn may_purge(&self) -> bool {
        self.stage() == Stage::Released && self.deletion().is_some() && !self.is_status_owed
    }

    pub(super) fn host_reached(&mut self, stage: HostStage) {
        (self.host, self.obstacle) = (stage, None);
        self.calls.resume(Slot::Host);
        if let (HostStage::Purged, Some(deletion)) = (stage, &self.state.deletion) {
            let took = self.now.wall.since(deletion.requested);
            self.emit(EventKind::PodRemoved, format!("removed, {} after its deletion", human(took))).elapsed(took);
        }
    }
}
