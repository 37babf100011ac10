//! The machine itself: what it holds, how an input finds its rule, and the order in which the rules run.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::backoff::MAX_DELAY;
use super::calls::{Calls, OpenCall, RetryDelay, Slot};
use super::leftovers::Leftover;
use super::obstacle::{Obstacle, Operation};
use super::scratch::Scratch;
use super::services::Membership;
use super::state::{PodStop, StopCause, StopStage};
use super::{
    Action, Call, Durability, Event, EventKind, Failure, Grace, Id, Input, Moment, Now, Reply, Stage, State, Values,
};
use crate::spec::{Container, Pod, Role};

/// What bears on a pod's life besides its spec.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub max_restart_delay: Duration,
    /// True for a cluster's pod: a shutdown ends it for good, and a delete gives it a final phase.
    pub is_replaced_elsewhere: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_restart_delay: MAX_DELAY, is_replaced_elsewhere: false }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RuntimeState {
    Away {
        since: Moment,
    },
    /// The runtime answers, but what it holds is not known yet.
    Unlisted(Relist),
    Known(Relist),
}

/// Whether a listing is needed, besides any that is in flight.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Relist {
    Due,
    NotDue,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum HostStage {
    Unprepared,
    Prepared,
    Released,
    /// The pod was not admitted, so it never held anything.
    Refused,
    Purged,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RecordStage {
    /// Whatever the first listing finds running is taken to have had its hooks.
    Lost,
    Unwritten,
    Written,
    /// The pod is deleted, and the disk does not take that. So its record has to go before its sandboxes do.
    Outdated,
    Removed,
}

pub struct Machine {
    pub(super) pod: Arc<Pod>,
    pub(super) uid: String,
    pub(super) settings: Settings,
    pub(super) state: State,
    pub(super) scratch: Vec<Scratch>,
    pub(super) calls: Calls,
    pub(super) runtime: RuntimeState,
    pub(super) record: RecordStage,
    /// When the machine last regained sight of the runtime.
    pub(super) resumed: Moment,
    pub(super) host: HostStage,
    pub(super) obstacle: Option<Obstacle>,
    pub(super) leftovers: Vec<Leftover>,
    pub(super) is_status_owed: bool,
    pub(super) services: Membership,
    /// For each container, as they are now.
    pub(super) values: Vec<Vec<Values>>,
    pub(super) now: Now,
    actions: Vec<Action>,
    deadline: Option<Moment>,
}

impl Machine {
    /// A pod that was just accepted. Like every machine it waits for [`Input::RuntimeBack`].
    pub fn new(pod: Arc<Pod>, uid: String, settings: Settings, now: Now) -> Self {
        let mut machine = Self::build(State::new(&pod.spec, now), pod, uid, settings, now);
        machine.emit(EventKind::PodAdded, "accepted");
        machine
    }

    /// A pod from its record. The state must [fit](State::fits) the spec.
    pub fn recover(pod: Arc<Pod>, uid: String, settings: Settings, state: State, now: Now) -> Self {
        let mut machine = Self::build(state, pod, uid, settings, now);
        if machine.state.next_sandbox_attempt > 0 {
            machine.record = RecordStage::Written;
        }
        machine.emit(EventKind::PodAdopted, "taken over from its record");
        machine
    }

    /// For a pod whose record was lost or is old, though it may well be running.
    pub fn salvaging(mut self) -> Self {
        self.record = RecordStage::Lost;
        self.actions.clear();
        self.emit(EventKind::PodAdopted, "taken over from the runtime, since its record was unreadable").warn();
        self
    }

    /// For a pod that a kubelet has begun.
    pub fn inheriting(mut self) -> Self {
        self.record = RecordStage::Lost;
        self.actions.clear();
        self.emit(EventKind::PodAdopted, "taken over from the kubelet");
        self
    }

    /// For a new pod that the node has no room for. It makes no call and has no deadline.
    pub fn refused(mut self, reason: &str, message: String) -> Self {
        self.emit(EventKind::PodRefused, message.clone()).warn().cause(reason);
        self.conclude(false, Some((reason, &message)));
        let (since, deadline) = (self.now.boot, self.now.boot);
        self.state.stop =
            Some(PodStop { cause: StopCause::Completed, since, deadline, forced: false, stage: StopStage::Over });
        (self.host, self.runtime) = (HostStage::Refused, RuntimeState::Known(Relist::NotDue));
        self.publish();
        self
    }

    fn build(state: State, pod: Arc<Pod>, uid: String, settings: Settings, now: Now) -> Self {
        Self {
            scratch: state.containers.iter().map(|_| Scratch::default()).collect(),
            pod,
            uid,
            settings,
            state,
            calls: Calls::default(),
            runtime: RuntimeState::Away { since: now.boot },
            record: RecordStage::Unwritten,
            resumed: now.boot,
            host: HostStage::Unprepared,
            obstacle: None,
            leftovers: Vec::new(),
            is_status_owed: false,
            services: Membership::default(),
            values: Vec::new(),
            now,
            actions: Vec::new(),
            deadline: None,
        }
    }

    /// Takes in one input and returns what is to be done about it.
    pub fn step(&mut self, input: Input, now: Now) -> Vec<Action> {
        self.now = now;
        self.deadline = None;
        match (self.host, input) {
            (HostStage::Purged, _) => {}
            (HostStage::Refused, Input::RuntimeBack | Input::RuntimeLost { .. } | Input::ListingDiffers) => {}
            (_, input) => self.take_in(input),
        }
        match self.host {
            HostStage::Refused if self.may_purge() => self.host_reached(HostStage::Purged),
            HostStage::Refused | HostStage::Purged => {}
            HostStage::Unprepared | HostStage::Prepared | HostStage::Released => self.advance(),
        }
        std::mem::take(&mut self.actions)
    }

    /// When the machine next needs an [`Input::Tick`].
    pub fn deadline(&self) -> Option<Moment> {
        self.deadline
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn uid(&self) -> &str {
        &self.uid
    }

    pub fn pod(&self) -> &Arc<Pod> {
        &self.pod
    }

    /// Whether the state has been checked against the runtime since it last came back.
    pub fn is_current(&self) -> bool {
        matches!(self.runtime, RuntimeState::Known(_))
    }

    pub(super) fn ips(&self) -> &[IpAddr] {
        self.state.sandbox.as_ref().map_or(&[], |sandbox| &sandbox.sandbox.ips)
    }

    /// The sandbox that containers can run in.
    pub fn live_sandbox(&self) -> Option<&Id> {
        self.sandbox_id().filter(|_| self.has_sandbox())
    }

    pub fn running_id(&self, index: usize) -> Option<&Id> {
        self.state.containers[index].running_id()
    }

    /// The index, id and attempt of each container that runs.
    pub fn running(&self) -> impl Iterator<Item = (usize, &Id, u32)> {
        let containers = self.state.containers.iter().enumerate();
        containers.filter_map(|(index, state)| Some((index, state.running_id()?, state.next_attempt())))
    }

    fn take_in(&mut self, input: Input) {
        match input {
            Input::Tick => {}
            Input::Reply(id, result) => {
                if let Some(open) = self.calls.close(id) {
                    self.take_reply(open, result);
                }
            }
            Input::Exited { id, code, at } => self.hear_exit(&id, code, at),
            Input::OutOfMemory { id } => self.hear_out_of_memory(&id),
            Input::RuntimeBack => {
                // A listing that was asked for before the gap cannot vouch for it.
                self.cancel(Slot::List);
                self.runtime = RuntimeState::Unlisted(Relist::Due);
                self.calls.resume_all();
                self.forget_probe_failures();
            }
            Input::RuntimeLost { silent_for } => {
                if !matches!(self.runtime, RuntimeState::Away { .. }) {
                    self.runtime = RuntimeState::Away { since: self.now.boot.minus(silent_for) };
                }
            }
            Input::ListingDiffers => self.request_listing(),
            Input::Retry => self.calls.resume_all(),
            Input::Delete(grace) => self.request_deletion(grace),
            Input::EndedElsewhere => {
                if self.state.outcome.is_none() && self.deletion().is_none() {
                    self.request_deletion(Grace::FromSpec);
                }
            }
            Input::StatusOwed(is_owed) => self.is_status_owed = is_owed,
            Input::Fail { reason, message } => {
                if self.stage() < Stage::Terminating {
                    self.conclude(false, Some((reason, &message)));
                }
            }
            Input::Evict(eviction) => self.evict(eviction),
            Input::Restart(container) => self.request_restart(container),
            Input::Shutdown(limit) => self.request_shutdown(limit),
            Input::ShutdownCalledOff => self.state.shutdown = None,
            Input::Services(names) => self.services.names = names,
            Input::Values(values) => {
                self.take_values(values);
                self.calls.resume_all();
            }
            Input::ResizePending(cause) => self.hold_resize(cause),
            Input::Gates { closed } => self.state.closed_gates = closed,
        }
    }

    fn take_reply(&mut self, OpenCall { call, since, .. }: OpenCall, result: Result<Reply, Failure>) {
        let took = self.now.boot.since(since);
        match (call, result) {
            (call, Err(failure)) => self.take_failure(call, failure),
            (Call::List, Ok(Reply::Listing(listing))) => self.merge_listing(listing),
            (Call::Record(Durability::Written | Durability::FlushedOnce), Ok(_)) => self.record_written(),
            (Call::Record(Durability::Flushed), Ok(_)) => self.flush_over(),
            (Call::Prepare { .. }, Ok(_)) => self.host_reached(HostStage::Prepared),
            (Call::Release, Ok(_)) => self.host_reached(HostStage::Released),
            (Call::Purge, Ok(_)) => self.purged(),
            (Call::RunSandbox { .. }, Ok(Reply::Sandbox(seen))) => self.sandbox_created(seen, took),
            (Call::StopSandbox { id, has_died }, Ok(_)) => self.sandbox_stopped(&id, has_died),
            (Call::RemoveSandbox { id, .. } | Call::RemoveContainer(id), Ok(_)) => self.removed(&id),
            (Call::FindImage { container }, Ok(Reply::Image(image))) => self.image_looked_up(container, image),
            (Call::PullImage { container }, Ok(Reply::Image(image))) => self.image_pulled(container, image, took),
            (Call::Create { container, attempt, sandbox, image, .. }, Ok(Reply::Created(id))) => {
                self.container_created(container, id, sandbox.id, attempt, image);
            }
            (Call::Start { container, id, .. }, Ok(_)) => self.start_returned(container, &id),
            (Call::Inspect { container, id, .. }, Ok(Reply::Seen(seen))) => self.inspected(container, &id, seen),
            (Call::FindOomKill(id), Ok(Reply::OomKilled(true))) => self.hear_out_of_memory(&id),
            (Call::FindOomKill(_), Ok(Reply::OomKilled(false))) => {}
            (Call::Hook { container, kind, .. }, Ok(Reply::Answer(answer))) => {
                self.hook_answered(container, kind, answer)
            }
            (Call::Probe { container, kind, early, .. }, Ok(Reply::Probe(attempt))) => {
                self.probe_returned(container, kind, early, attempt);
            }
            (Call::Signal { container, signal, .. }, Ok(_)) => self.signal_confirmed(container, signal),
            (Call::Kill { container, .. }, Ok(_)) => self.kill_confirmed(container),
            (Call::Resize { pod, step }, Ok(_)) => self.resize_step_done(&pod, step),
            (Call::LeaveServices, Ok(_)) => self.left_services(None),
            (call, Ok(reply)) => unreachable!("{reply:?} does not answer {call:?}"),
        }
    }

    fn take_failure(&mut self, call: Call, failure: Failure) {
        if !matches!(call, Call::Probe { .. } | Call::FindOomKill(_)) {
            self.calls.pause(Slot::of(&call), RetryDelay::after(&failure), self.now.boot);
        }
        match call {
            Call::List => {
                self.request_listing();
                self.note_obstacle(Operation::List, &failure);
            }
            Call::Record(Durability::Written | Durability::FlushedOnce) | Call::Prepare { .. } => {
                self.note_obstacle(Operation::Prepare, &failure)
            }
            Call::Record(Durability::Flushed) => self.flush_failed(&failure),
            Call::RunSandbox { .. } => {
                // It may have left a sandbox behind, or have succeeded unheard.
                self.request_listing();
                self.note_obstacle(Operation::RunSandbox, &failure);
            }
            Call::RemoveSandbox { id, .. } | Call::RemoveContainer(id) => self.removal_failed(&id, &failure),
            Call::StopSandbox { .. } | Call::Release | Call::Purge => {
                self.note_obstacle(Operation::CleanUp, &failure);
            }
            Call::FindImage { container } => self.block(container, "ImageInspectError", &failure),
            Call::PullImage { container } => self.pull_failed(container, &failure),
            Call::Create { container, .. } => self.create_failed(container, &failure),
            Call::Start { container, id, .. } => self.start_failed(container, &id, &failure),
            Call::Probe { container, kind, early, .. } => self.probe_not_run(container, kind, early, failure),
            Call::Signal { container, .. } | Call::Kill { container, .. } => self.signal_failed(container, &failure),
            Call::Resize { pod, step } => self.resize_step_failed(&pod, &step, &failure),
            Call::LeaveServices => self.left_services(Some(failure.message)),
            Call::Inspect { .. } | Call::FindOomKill(_) | Call::Hook { .. } => {}
        }
    }

    /// One pass over the rules. Each sees what those before it decided.
    fn advance(&mut self) {
        self.list_if_due();
        if self.is_current() {
            self.settle_exits();
            self.begin_due_stop();
            self.replace_outdated();
            self.restart_to_resize();
            self.run_post_starts();
            self.stop_containers();
            self.finish_stop();
            self.conclude_deletion();
            self.provide_sandbox();
            self.resize();
            self.launch_containers();
            self.remove_leftovers();
            self.clean_up();
        }
        self.run_probes();
        self.publish();
    }

    /// Whether `moment` has come. If not, the machine asks to be woken then.
    pub(super) fn due(&mut self, moment: Moment) -> bool {
        if moment > self.now.boot {
            self.deadline = Some(self.deadline.map_or(moment, |deadline| deadline.min(moment)));
        }
        moment <= self.now.boot
    }

    /// Makes the call unless its slot is busy or paused. Returns whether it did.
    pub(super) fn call(&mut self, call: Call) -> bool {
        let is_free = self.is_free(Slot::of(&call));
        if is_free {
            self.begin(call);
        }
        is_free
    }

    /// If the slot is paused, the machine asks to be woken when that ends.
    pub(super) fn is_free(&mut self, slot: Slot) -> bool {
        self.calls.get(slot).is_none() && self.calls.paused_until(slot).is_none_or(|until| self.due(until))
    }

    pub(super) fn begin(&mut self, call: Call) {
        let id = self.calls.open(call.clone(), self.now.boot);
        self.actions.push(Action::Call(id, call));
    }

    pub(super) fn cancel(&mut self, slot: Slot) {
        self.calls.resume(slot);
        if let Some(id) = self.calls.get(slot).map(|open| open.id) {
            self.calls.close(id);
            self.actions.push(Action::Cancel(id));
        }
    }

    pub(super) fn emit(&mut self, kind: EventKind, message: impl Into<String>) -> &mut Event {
        self.actions.push(Action::Emit(Event::new(self.now.wall, kind, message.into())));
        match self.actions.last_mut() {
            Some(Action::Emit(event)) => event,
            _ => unreachable!("an event was just pushed"),
        }
    }

    pub(super) fn emit_for(&mut self, index: usize, kind: EventKind, message: impl Into<String>) -> &mut Event {
        let (name, role) = (self.spec(index).name.clone(), self.role(index));
        let event = self.emit(kind, message);
        (event.container, event.role) = (Some(name), Some(role));
        event
    }

    pub(super) fn spec(&self, index: usize) -> &Container {
        self.pod.spec.container(index)
    }

    pub(super) fn role(&self, index: usize) -> Role {
        self.pod.spec.role(index)
    }

    pub(super) fn indexes(&self) -> Range<usize> {
        0..self.state.containers.len()
    }

    pub(super) fn inits(&self) -> Range<usize> {
        0..self.pod.spec.init_containers.len()
    }

    pub(super) fn apps(&self) -> Range<usize> {
        self.inits().end..self.inits().end + self.pod.spec.containers.len()
    }

    pub(super) fn ephemerals(&self) -> Range<usize> {
        self.apps().end..self.indexes().end
    }
}
