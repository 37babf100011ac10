//! The machine itself: what it holds, how an input finds its rule, and the order in which the rules run.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::backoff::MAX_DELAY;
use super::calls::{Calls, OpenCall, RetryDelay, Slot};
use super::launch::{Obstacle, Stage};
use super::observe::SURVEY_TROUBLE;
use super::probe::Probers;
use super::state::{PodStop, StopCause, StopStage};
use super::{Action, Call, Event, EventKind, Failure, Id, Input, Moment, Now, Reply, State, Wall};
use crate::spec::{Container, Pod, Role};

/// The node's settings that bear on a pod's life.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub max_restart_delay: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_restart_delay: MAX_DELAY }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Link {
    Away {
        since: Moment,
    },
    /// The runtime answers, but what it holds is not known yet.
    Unsurveyed,
    Known,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum HostStage {
    Unprepared,
    Prepared,
    Released,
    Purged,
}

/// What is known of a container beyond its record. All of it may be lost.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    pub stage: Stage,
    pub obstacle: Option<Obstacle>,
    /// This machine created the instance, and no start of it has been cut off.
    pub is_untouched: bool,
    /// The runtime answered a start with an error of the container's own.
    pub start_refused: bool,
    /// The live instance's state is in doubt until the runtime has been asked.
    pub in_doubt: bool,
    /// An exit that overtook the news of the start.
    pub early_exit: Option<(i32, Wall)>,
    /// An OOM kill that did so.
    pub early_oom: bool,
    /// An exit with 137 and no cause has been looked at twice.
    pub asked_twice: bool,
    pub signal_failed: bool,
    pub probers: Probers,
}

pub struct Machine {
    pub(super) pod: Arc<Pod>,
    pub(super) uid: String,
    pub(super) settings: Settings,
    pub(super) state: State,
    pub(super) scratch: Vec<Scratch>,
    pub(super) calls: Calls,
    pub(super) link: Link,
    pub(super) wants_survey: bool,
    /// The record was lost, so whatever runs is taken to have had its hooks.
    pub(super) salvaging: bool,
    /// When the machine last regained sight of the runtime.
    pub(super) resumed: Moment,
    pub(super) host: HostStage,
    /// What holds up the pod as a whole.
    pub(super) obstacle: Option<String>,
    /// Removals still to be made. A survey finds them again after a crash.
    pub(super) leftovers: Vec<Call>,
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
        machine.emit(EventKind::PodAdopted, "taken over from its record");
        machine
    }

    /// For a pod whose record was lost or is old, though it may well be running.
    pub fn salvaging(mut self) -> Self {
        self.salvaging = true;
        self.actions.clear();
        self.emit(EventKind::PodAdopted, "taken over from the runtime, since its record was unreadable").warn();
        self
    }

    /// For a new pod that the node has no room for.
    pub fn refused(mut self, reason: &str, message: String) -> Self {
        self.emit(EventKind::PodRefused, message.clone()).warn().cause(reason);
        self.conclude(false, Some((reason, &message)));
        let (since, deadline) = (self.now.boot, self.now.boot);
        self.state.stop =
            Some(PodStop { cause: StopCause::Completed, since, deadline, forced: false, stage: StopStage::Over });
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
            link: Link::Away { since: now.boot },
            wants_survey: false,
            salvaging: false,
            resumed: now.boot,
            host: HostStage::Unprepared,
            obstacle: None,
            leftovers: Vec::new(),
            now,
            actions: Vec::new(),
            deadline: None,
        }
    }

    /// Takes in one input and returns what is to be done about it.
    pub fn step(&mut self, input: Input, now: Now) -> Vec<Action> {
        self.now = now;
        self.deadline = None;
        if !self.is_gone() {
            self.take_in(input);
        }
        if !self.is_gone() {
            self.advance();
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

    pub fn is_deleted(&self) -> bool {
        self.state.deletion.is_some()
    }

    /// Whether the pod has ended and holds nothing but its record and logs.
    pub fn is_released(&self) -> bool {
        matches!(self.host, HostStage::Released | HostStage::Purged) && self.leftovers.is_empty()
    }

    pub fn is_gone(&self) -> bool {
        self.host == HostStage::Purged
    }

    /// Whether the state has been checked against the runtime since it last came back.
    pub fn is_current(&self) -> bool {
        self.link == Link::Known
    }

    pub fn ips(&self) -> &[IpAddr] {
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
                (self.link, self.wants_survey) = (Link::Unsurveyed, true);
                self.calls.resume_all();
                self.forget_probe_failures();
            }
            Input::RuntimeLost { silent_for } => {
                if !matches!(self.link, Link::Away { .. }) {
                    self.link = Link::Away { since: self.now.boot.minus(silent_for) };
                }
            }
            Input::ListingDiffers => self.wants_survey = true,
            Input::Retry => self.calls.resume_all(),
            Input::Delete(grace) => self.request_deletion(grace),
            Input::Fail { reason, message } => {
                if !self.is_ending() {
                    self.conclude(false, Some((reason, &message)));
                }
            }
            Input::Restart(container) => self.request_restart(container),
            Input::Shutdown(limit) => self.request_shutdown(limit),
            Input::ShutdownCalledOff => self.state.shutdown = None,
            Input::Gates { closed } => self.state.closed_gates = closed,
        }
    }

    fn take_reply(&mut self, OpenCall { call, since, .. }: OpenCall, result: Result<Reply, Failure>) {
        let took = self.now.boot.since(since);
        match (call, result) {
            (call, Err(failure)) => self.take_failure(call, failure),
            (Call::List, Ok(Reply::Listing(listing))) => self.merge_listing(listing),
            (Call::Prepare, Ok(_)) => self.host_reached(HostStage::Prepared),
            (Call::Release, Ok(_)) => self.host_reached(HostStage::Released),
            (Call::Purge, Ok(_)) => self.host_reached(HostStage::Purged),
            (Call::RunSandbox { .. }, Ok(Reply::Sandbox(seen))) => self.sandbox_created(seen, took),
            (Call::StopSandbox(id), Ok(_)) => self.sandbox_stopped(&id),
            (removal @ (Call::RemoveSandbox(_) | Call::RemoveContainer(_)), Ok(_)) => self.swept(&removal),
            (Call::FindImage { container }, Ok(Reply::Image(image))) => self.image_looked_up(container, image),
            (Call::PullImage { container }, Ok(Reply::Image(image))) => self.image_pulled(container, image, took),
            (Call::Create { container, attempt, sandbox, image }, Ok(Reply::Created(id))) => {
                self.container_created(container, id, sandbox.id, attempt, image);
            }
            (Call::Start { container, id }, Ok(_)) => self.start_returned(container, &id),
            (Call::Inspect { container, id }, Ok(Reply::Seen(seen))) => self.inspected(container, &id, seen),
            (Call::Hook { container, kind, .. }, Ok(Reply::Answer(answer))) => {
                self.hook_answered(container, kind, answer)
            }
            (Call::Probe { container, kind, early, .. }, Ok(Reply::Answer(answer))) => {
                self.probe_answered(container, kind, early, answer);
            }
            (Call::Signal { container, signal, .. }, Ok(_)) => self.signal_confirmed(container, signal),
            (Call::Kill { container, .. }, Ok(_)) => self.kill_confirmed(container),
            (call, Ok(reply)) => unreachable!("{reply:?} does not answer {call:?}"),
        }
    }

    fn take_failure(&mut self, call: Call, failure: Failure) {
        if !matches!(call, Call::Probe { .. }) {
            self.calls.pause(Slot::of(&call), RetryDelay::after(&failure), self.now.boot);
        }
        match call {
            Call::List => {
                self.wants_survey = true;
                self.note_obstacle(EventKind::PodBlocked, SURVEY_TROUBLE, &failure);
            }
            Call::Prepare => self.note_obstacle(EventKind::PodBlocked, "cannot prepare the pod", &failure),
            Call::RunSandbox { .. } => {
                // It may have left a sandbox behind, or have succeeded unheard.
                self.wants_survey = true;
                self.note_obstacle(EventKind::SandboxFailed, "cannot create the sandbox", &failure);
            }
            Call::RemoveSandbox(_) | Call::RemoveContainer(_) => self.sweep_failed(&failure),
            Call::StopSandbox(_) | Call::Release | Call::Purge => {
                self.note_obstacle(EventKind::CleanupFailed, "cannot clean up", &failure);
            }
            Call::FindImage { container } => self.block(container, "ImageInspectError", &failure),
            Call::PullImage { container } => self.pull_failed(container, &failure),
            Call::Create { container, .. } => self.create_failed(container, &failure),
            Call::Start { container, id } => self.start_failed(container, &id, &failure),
            Call::Probe { container, kind, early, .. } => self.probe_not_run(container, kind, early, failure),
            Call::Signal { container, .. } | Call::Kill { container, .. } => self.signal_failed(container, &failure),
            Call::Inspect { .. } | Call::Hook { .. } => {}
        }
    }

    /// One pass over the rules. Each sees what those before it decided.
    fn advance(&mut self) {
        self.survey();
        if self.link == Link::Known {
            self.settle_exits();
            self.begin_due_stop();
            self.replace_outdated();
            self.run_post_starts();
            self.stop_containers();
            self.finish_stop();
            self.conclude_deletion();
            self.provide_sandbox();
            self.launch_containers();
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
        let slot = Slot::of(&call);
        let free = self.calls.get(slot).is_none() && self.calls.paused_until(slot).is_none_or(|until| self.due(until));
        if free {
            let id = self.calls.open(call.clone(), self.now.boot);
            self.actions.push(Action::Call(id, call));
        }
        free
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
