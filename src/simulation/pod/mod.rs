//! The real pod machine against a model of the runtime, on a simulated clock.
//!
//! `explain` simulates a pod without faults and reports what happened. The tests add every kind of fault.

mod explain;
mod model;
mod resize;
mod script;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use explain::explain;
use model::Model;
pub use model::{Activity, Entry};
pub use script::{Response, Script};

use crate::pod::{
    Action, Call, CallId, Event, Failure, FailureKind, Id, Input, Machine, Moment, Now, Reply, Settings, Wall,
};
use crate::spec::Pod;

/// What can go wrong between the machine and the runtime.
#[derive(Debug, Clone, Copy)]
pub enum CallFault {
    CallFails,
    ReplyLost,
    EventLost,
    EventDoubled,
}

/// Decides how the world treats the machine, and sees all that the machine does. By default nothing takes time and
/// nothing fails.
pub trait FaultModel: Sized {
    fn delay(&mut self) -> Duration {
        Duration::ZERO
    }

    fn injects(&mut self, _: CallFault) -> bool {
        false
    }

    /// Stands between a step and its actions, as the record does, and returns those that are carried out.
    fn after_step(_: &mut PodSimulation<Self>, _: &Input, actions: Vec<Action>) -> Vec<Action> {
        actions
    }
}

pub struct NoFaults;

impl FaultModel for NoFaults {}

enum Scheduled {
    /// A call reaches the runtime. It has no id once nobody waits for its reply.
    Arrives(Option<CallId>, Call),
    Reaches(Input),
    Exits(Id, i32),
    StatusCatchesUp(Id),
    HookEnds(Option<CallId>, Call, Reply),
}

pub struct PodSimulation<W> {
    /// `None` while the agent is down.
    machine: Option<Machine>,
    model: Model,
    faults: W,
    /// True time since the simulation began, and the two clocks' readings at that beginning.
    elapsed: Duration,
    origin: Now,
    agenda: BTreeMap<(Duration, u64), Scheduled>,
    scheduled: u64,
    pub events: Vec<(Duration, Event)>,
}

impl<W: FaultModel> PodSimulation<W> {
    /// There is one script for each container.
    pub fn new(pod: Arc<Pod>, scripts: Vec<Script>, settings: Settings, faults: W) -> Self {
        let origin = Now { boot: Moment(1_000_000), wall: Wall(1_800_000_000_000) };
        let mut simulation = Self {
            machine: Some(Machine::new(pod.clone(), "uid".into(), settings, origin)),
            model: Model::new(pod, scripts),
            faults,
            elapsed: Duration::ZERO,
            origin,
            agenda: BTreeMap::new(),
            scheduled: 0,
            events: Vec::new(),
        };
        simulation.schedule(Duration::ZERO, Scheduled::Reaches(Input::RuntimeBack));
        simulation
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// What the containers would have written down.
    pub fn journal(&self) -> &[Entry] {
        &self.model.journal
    }

    fn now(&self) -> Now {
        let millis = self.elapsed.as_millis() as i64;
        Now { boot: Moment(self.origin.boot.0 + millis), wall: Wall(self.origin.wall.0 + millis) }
    }

    fn schedule(&mut self, after: Duration, scheduled: Scheduled) {
        self.scheduled += 1;
        self.agenda.insert((self.elapsed + after, self.scheduled), scheduled);
    }

    /// Moves to the next thing that happens, unless that is after `limit` or never.
    pub fn advance(&mut self, limit: Duration) -> bool {
        let deadline = self
            .machine
            .as_ref()
            .and_then(Machine::deadline)
            .map(|deadline| self.elapsed + deadline.since(self.now().boot));
        let next = self.agenda.first_key_value().map(|(&(at, _), _)| at);
        let Some(at) = next.into_iter().chain(deadline).min().filter(|&at| at <= limit) else { return false };
        self.elapsed = at;
        match self.agenda.first_entry().filter(|_| next == Some(at)).map(|first| first.remove()) {
            None => self.give(Input::Tick),
            Some(Scheduled::Reaches(input)) => self.give(input),
            Some(Scheduled::Arrives(id, call)) => self.arrive(id, call),
            Some(Scheduled::Exits(id, code)) => self.exit(&id, code),
            Some(Scheduled::StatusCatchesUp(id)) => self.model.catch_up(&id),
            Some(Scheduled::HookEnds(id, call, reply)) => self.end_hook(id, &call, reply),
        }
        true
    }

    pub fn give(&mut self, input: Input) {
        let now = self.now();
        let Some(machine) = &mut self.machine else { return };
        let actions = machine.step(input.clone(), now);
        for action in W::after_step(self, &input, actions) {
            match action {
                Action::Emit(event) => self.events.push((self.elapsed, event)),
                Action::Call(id, call) => {
                    let delay = self.faults.delay();
                    self.schedule(delay, Scheduled::Arrives(Some(id), call));
                }
                Action::Cancel(cancelled) => self.agenda.retain(|_, scheduled| {
                    !matches!(scheduled, Scheduled::Arrives(id, _) | Scheduled::HookEnds(id, ..) if *id == Some(cancelled))
                }),
            }
        }
    }

    fn arrive(&mut self, id: Option<CallId>, call: Call) {
        let cut_off = || Err(Failure::new(FailureKind::Interrupted, "the connection broke"));
        if self.model.is_down_for(&call) || self.faults.injects(CallFault::CallFails) {
            return self.reply(id, Duration::ZERO, cut_off());
        }
        let Some((after, result)) = self.carry_out(id, call) else { return };
        let result = if self.faults.injects(CallFault::ReplyLost) { cut_off() } else { result };
        self.reply(id, after, result);
    }

    fn reply(&mut self, id: Option<CallId>, after: Duration, result: Result<Reply, Failure>) {
        let delay = after + self.faults.delay();
        id.into_iter().for_each(|id| self.schedule(delay, Scheduled::Reaches(Input::Reply(id, result.clone()))));
    }

    fn send_event(&mut self, event: Input) {
        let copies = 1 + usize::from(self.faults.injects(CallFault::EventDoubled))
            - usize::from(self.faults.injects(CallFault::EventLost));
        for _ in 0..copies {
            let delay = self.faults.delay();
            self.schedule(delay, Scheduled::Reaches(event.clone()));
        }
    }
}
