//! The real pod machine against a model of the runtime, on a simulated clock.
//!
//! `explain` rehearses a pod in calm weather and reports what happened. The tests add every kind of fault.

mod explain;
mod model;
mod script;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use explain::explain;
use model::Model;
pub use model::{Deed, Entry};
pub use script::{Response, Script};

use crate::pod::{
    Action, Call, CallId, Event, Failure, FailureKind, Id, Input, Machine, Moment, Now, Reply, Settings, Wall,
};
use crate::spec::Pod;

/// What can go wrong between the machine and the runtime.
#[derive(Debug, Clone, Copy)]
pub enum Mishap {
    CallFails,
    ReplyLost,
    EventLost,
    EventDoubled,
}

/// Decides how the world treats the machine, and sees all that the machine does. By default nothing takes time and
/// nothing fails.
pub trait Weather: Sized {
    fn delay(&mut self) -> Duration {
        Duration::ZERO
    }

    fn strikes(&mut self, _: Mishap) -> bool {
        false
    }

    /// Stands between a step and its actions, as the record does, and returns those that are carried out.
    fn after_step(_: &mut Rehearsal<Self>, _: &Input, actions: Vec<Action>) -> Vec<Action> {
        actions
    }
}

pub struct Calm;

impl Weather for Calm {}

enum Happening {
    /// A call reaches the runtime. It has no id once nobody waits for its reply.
    Arrives(Option<CallId>, Call),
    Reaches(Input),
    Exits(Id, i32),
    StatusCatchesUp(Id),
    HookEnds(Option<CallId>, Call, Reply),
}

pub struct Rehearsal<W> {
    /// `None` while the agent is down.
    machine: Option<Machine>,
    model: Model,
    weather: W,
    /// True time since the rehearsal began, and the two clocks' readings at that beginning.
    elapsed: Duration,
    origin: Now,
    agenda: BTreeMap<(Duration, u64), Happening>,
    scheduled: u64,
    pub events: Vec<(Duration, Event)>,
}

impl<W: Weather> Rehearsal<W> {
    /// There is one script for each container.
    pub fn new(pod: Arc<Pod>, scripts: Vec<Script>, settings: Settings, weather: W) -> Self {
        let origin = Now { boot: Moment(1_000_000), wall: Wall(1_800_000_000_000) };
        let mut rehearsal = Self {
            machine: Some(Machine::new(pod.clone(), "uid".into(), settings, origin)),
            model: Model::new(pod, scripts),
            weather,
            elapsed: Duration::ZERO,
            origin,
            agenda: BTreeMap::new(),
            scheduled: 0,
            events: Vec::new(),
        };
        rehearsal.schedule(Duration::ZERO, Happening::Reaches(Input::RuntimeBack));
        rehearsal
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

    fn schedule(&mut self, after: Duration, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((self.elapsed + after, self.scheduled), happening);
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
            Some(Happening::Reaches(input)) => self.give(input),
            Some(Happening::Arrives(id, call)) => self.arrive(id, call),
            Some(Happening::Exits(id, code)) => self.exit(&id, code),
            Some(Happening::StatusCatchesUp(id)) => self.model.catch_up(&id),
            Some(Happening::HookEnds(id, call, reply)) => self.end_hook(id, &call, reply),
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
                    let delay = self.weather.delay();
                    self.schedule(delay, Happening::Arrives(Some(id), call));
                }
                Action::Cancel(cancelled) => self.agenda.retain(|_, happening| {
                    !matches!(happening, Happening::Arrives(id, _) | Happening::HookEnds(id, ..) if *id == Some(cancelled))
                }),
            }
        }
    }

    fn arrive(&mut self, id: Option<CallId>, call: Call) {
        let cut_off = || Err(Failure::new(FailureKind::Interrupted, "the connection broke"));
        if self.model.is_down_for(&call) || self.weather.strikes(Mishap::CallFails) {
            return self.reply(id, Duration::ZERO, cut_off());
        }
        let Some((after, result)) = self.carry_out(id, call) else { return };
        let result = if self.weather.strikes(Mishap::ReplyLost) { cut_off() } else { result };
        self.reply(id, after, result);
    }

    fn reply(&mut self, id: Option<CallId>, after: Duration, result: Result<Reply, Failure>) {
        let delay = after + self.weather.delay();
        id.into_iter().for_each(|id| self.schedule(delay, Happening::Reaches(Input::Reply(id, result.clone()))));
    }

    fn send_event(&mut self, event: Input) {
        let copies = 1 + usize::from(self.weather.strikes(Mishap::EventDoubled))
            - usize::from(self.weather.strikes(Mishap::EventLost));
        for _ in 0..copies {
            let delay = self.weather.delay();
            self.schedule(delay, Happening::Reaches(event.clone()));
        }
    }
}
