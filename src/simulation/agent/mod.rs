//! The whole agent but its I/O: the real [`Core`], with its store, controller, workers and pod machines, over a model
//! runtime and a model disk. A user edits objects while things fail, and a judge asks what that user would.
//!
//! The wiring that this stands in for is `agent/effects.rs`, and `effects.rs` here is its counterpart.

mod devices;
pub mod disk;
mod effects;
mod faults;
mod judge;
mod network;
mod objects;
mod rollouts;
mod runtime;
mod ticks;
mod user;

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use crate::agent::Core;
use crate::disk::Disk;
use crate::pod::{Moment, Now, Wall};
use disk::{Health, ModelDisk};
use faults::Rates;

const FAULT_MILLIS: i64 = 14_000;
/// Two of the slow listings, and time to act on them.
const CALM_MILLIS: i64 = 75_000;
const MAX_STEPS: u32 = 200_000;

/// What becomes of a task when the agent dies.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Nothing.
    World,
    /// It is dropped.
    Agent,
    /// It may still reach the runtime.
    Call,
    /// It stops after any number of its steps.
    Disk,
}

type Task = (Kind, Box<dyn FnOnce(&mut World)>);

struct World {
    random: Rng,
    rates: Rates,
    /// In milliseconds, like the two clocks' readings at its start.
    time: i64,
    origin: Now,
    boot: u32,
    /// `None` while the agent is down.
    core: Option<Core>,
    /// Counts the agent's starts.
    life: u32,
    disk: Rc<ModelDisk>,
    runtime: runtime::Runtime,
    network: network::Network,
    plugin: devices::Plugin,
    rollouts: rollouts::Rollouts,
    ticks: ticks::Ticks,
    user: user::User,
    judge: judge::Judge,
    tasks: BTreeMap<(i64, u64), Task>,
    /// The jobs that wait for a hanging disk.
    stuck: Vec<Task>,
    tasks_made: u64,
    steps: u32,
    is_traced: bool,
}

impl World {
    fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let user = user::User::draw(&mut random);
        let rates = Rates::draw(&mut random, user.variant.has_devices);
        let origin = Now { boot: Moment(1_000_000), wall: ticks::ORIGINS[random.usize(..2)] };
        let (time, boot, core, life, disk, runtime, judge, tasks, stuck, tasks_made, steps) = Default::default();
        Self {
            random,
            rates,
            time,
            origin,
            boot,
            core,
            life,
            disk,
            runtime,
            network: network::Network::default(),
            plugin: Default::default(),
            rollouts: Default::default(),
            ticks: Default::default(),
            user,
            judge,
            tasks,
            stuck,
            tasks_made,
            steps,
            is_traced,
        }
    }

    fn now(&self) -> Now {
        Now { boot: Moment(self.origin.boot.0 + self.time), wall: Wall(self.origin.wall.0 + self.time) }
    }

    fn trace(&self, line: std::fmt::Arguments) {
        if self.is_traced {
            println!("{:8.3} {line}", self.time as f64 / 1000.0);
        }
    }

    fn delay(&mut self) -> i64 {
        self.random.i64(0..=self.rates.max_delay)
    }

    fn schedule(&mut self, kind: Kind, after: i64, task: impl FnOnce(&mut Self) + 'static) {
        self.tasks_made += 1;
        self.tasks.insert((self.time + after, self.tasks_made), (kind, Box::new(task)));
    }

    /// Hands something to the agent a moment from now, if it is up until then.
    fn deliver(&mut self, input: impl FnOnce(&mut Core, Now) + 'static) {
        if self.core.is_some() {
            let delay = self.delay();
            self.schedule(Kind::Agent, delay, |world| _ = world.update(input));
        }
    }

    /// `None` if the agent is down.
    fn update<T>(&mut self, change: impl FnOnce(&mut Core, Now) -> T) -> Option<T> {
        let (now, core) = (self.now(), self.core.as_mut()?);
        let result = change(core, now);
        for effect in core.take_effects(now) {
            if self.random.u32(..10_000) < self.rates.crashes {
                self.crash();
                return None;
            }
            self.carry_out(effect);
        }
        Some(result)
    }

    fn pass(&mut self, millis: i64) {
        let end = self.time + millis;
        loop {
            let deadline =
                self.core.as_ref().and_then(Core::deadline).map(|at| self.time.max(at.0 - self.origin.boot.0));
            let next = self.tasks.first_key_value().map(|(&(at, _), _)| at);
            let Some(at) = next.into_iter().chain(deadline).min().filter(|&at| at <= end) else { break };
            (self.time, self.steps) = (at, self.steps + 1);
            assert!(self.steps < MAX_STEPS, "the agent spins");
            match self.tasks.first_entry().filter(|_| next == Some(at)).map(|first| first.remove()) {
                None => drop(self.update(Core::tick)),
                Some(task @ (Kind::Disk, _)) if self.disk.health.get() == Health::Hanging => self.stuck.push(task),
                Some((_, task)) => task(self),
            }
        }
        self.time = end;
    }

    fn live(&mut self) {
        self.trace(format_args!("{:?} {:?}", self.rates, self.user.variant));
        self.disk.create_dir(effects::HOME.as_ref()).expect("the disk is good");
        self.start_agent();
        while self.time < FAULT_MILLIS {
            if self.time == 0 || self.random.u32(..100) < self.rates.edits {
                self.edit()
            } else {
                self.inject_fault()
            }
            let pause = if self.random.bool() { self.random.i64(1..60) } else { self.random.i64(1..1600) };
            self.pass(pause);
        }
        self.end_faults();
        self.tidy_up();
        self.pass(CALM_MILLIS);
        self.delete_what_is_left_running();
        self.judge_outcome();
        self.judge_endpoints();
        self.judge_next_tick();
        if self.random.u8(..8) == 0 {
            self.restart_without_folder();
            self.judge_outcome();
            self.set_folder_readable(true);
        }
        self.remove_everything();
        self.pass(CALM_MILLIS);
        self.delete_what_is_left_running();
        self.judge_leftovers();
        self.judge_devices_are_free();
        self.judge_endpoints();
    }
}

#[test]
fn the_whole_agent_keeps_its_promises_under_random_faults() {
    super::seeds::for_each_seed("whole_agent", "0..2000", |seed, is_traced| World::new(seed, is_traced).live());
}
