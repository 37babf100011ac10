//! Generated pods under generated faults, each life from one seed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use super::judge::Judge;
use super::*;
use crate::spec::Role;

const FAULTY_PHASE: Duration = Duration::from_secs(45);
/// Longer than any grace period, with the waits for lost codes and for listings.
const TIME_TO_GO: Duration = Duration::from_secs(60);
const MAX_STEPS: u32 = 100_000;

struct Life {
    run: Run,
    random: Rng,
    steps: u32,
    has_shutdowns: bool,
}

impl Life {
    fn new(seed: u64) -> (Self, String) {
        let mut random = Rng::with_seed(seed);
        let spec = generate::spec(&mut random);
        let settings = Settings { is_replaced_elsewhere: seed % 4 >= 2, ..Settings::default() };
        let pod = if settings.is_replaced_elsewhere { cluster::bound_pod(&spec) } else { pod(&spec) };
        let scripts = (0..pod.spec.container_count())
            .map(|index| generate::script(&mut random, pod.spec.role(index) == Role::Init))
            .collect();
        let mut faults = Faults::none(settings);
        (faults.call_faults, faults.crashes) = ([0, 10, 80][random.usize(..3)], [0, 5, 30][random.usize(..3)]);
        (faults.max_delay_millis, faults.random, faults.judge) =
            ([1, 40, 300][random.usize(..3)], random.fork(), Some(Judge::default()));
        (
            Self {
                run: PodSimulation::new(pod, scripts, settings, faults),
                random,
                steps: 0,
                has_shutdowns: seed % 2 == 1,
            },
            spec,
        )
    }

    fn is_gone(&self) -> bool {
        self.run.machine.as_ref().is_some_and(|machine| machine.stage() == Stage::Gone)
    }

    fn pass(&mut self, span: Duration) {
        let end = self.run.elapsed + span;
        while !self.is_gone() && self.run.advance(end) {
            self.run.tell_judge(Judge::watch);
            self.steps += 1;
            assert!(self.steps < MAX_STEPS, "the machine spins");
        }
        self.run.elapsed = end;
        self.run.tell_judge(Judge::watch);
    }

    fn judge(&mut self) -> &mut Judge {
        self.run.faults.judge.as_mut().expect("a life has a judge")
    }

    fn inject_fault(&mut self) {
        let index = self.random.usize(..self.run.model.scripts.len());
        match self.random.u8(..100) {
            0..70 if self.run.machine.is_none() => drop(self.run.restart_agent()),
            0..50 if self.run.model.is_down => drop(self.run.start_containerd()),
            0..8 => drop(self.run.crash()),
            8..12 => drop(self.run.stop_containerd()),
            12..14 => drop(self.run.kill_pause()),
            14..16 => drop(self.run.oom_kill(index)),
            16..19 => self.run.running_id(index).into_iter().for_each(|id| self.run.exit(&id, 137)),
            19..24 => drop(self.run.remove_manifest()),
            24 => drop(self.run.cut_power(self.random.bool())),
            25..28 => drop(self.run.set_wall_clock([-86_400, 3600][self.random.usize(..2)])),
            28..30 => drop(self.run.prune()),
            30 => {
                self.judge().may_force = true;
                let grace = [Grace::Kill, Grace::Seconds(2)][self.random.usize(..2)];
                self.run.remove_manifest().give(Input::Delete(grace));
            }
            31 => {
                self.judge().may_restart = true;
                self.run.give(Input::Restart(self.random.bool().then_some(index)));
            }
            32..35 if self.has_shutdowns => {
                (self.judge().may_shorten, self.judge().may_restart) = (true, true);
                self.run.give(Input::Shutdown(Duration::from_secs([3, 100][self.random.usize(..2)])));
            }
            35..42 if self.has_shutdowns => self.run.give(Input::ShutdownCalledOff),
            _ => self.run.relist(),
        }
    }

    fn settle(&mut self, span: Duration) {
        for _ in 0..span.as_secs() / 5 {
            self.run.relist();
            self.pass(Duration::from_secs(5));
        }
    }

    fn live(&mut self) {
        while self.run.elapsed < FAULTY_PHASE && !self.is_gone() {
            let span = Duration::from_millis(self.random.u64(..2000));
            self.pass(span);
            if !self.is_gone() {
                self.inject_fault();
            }
        }
        (self.run.faults.call_faults, self.run.faults.crashes) = (0, 0);
        if self.run.model.is_down {
            self.run.start_containerd();
        }
        if self.run.machine.is_none() {
            self.run.restart_agent();
        }
        self.run.give(Input::ShutdownCalledOff);
        self.settle(Duration::from_secs(15));
        self.assert_not_stuck();
        self.run.remove_manifest();
        self.settle(TIME_TO_GO);
        assert!(self.is_gone(), "the pod never goes: it {}", self.run.why());
        assert!(self.run.holds_nothing(), "something is left behind");
        let is_owed_a_phase = self.run.faults.settings.is_replaced_elsewhere;
        assert!(!is_owed_a_phase || self.run.machine().phase().is_terminal(), "the cluster never hears how it ended");
    }

    /// Left alone, a pod has ended, waits for a time to come, or waits for a container that truly runs.
    fn assert_not_stuck(&self) {
        let (machine, model) = (self.run.machine(), &self.run.model);
        if machine.deadline().is_some() || !self.run.agenda.is_empty() || machine.stage() == Stage::Gone {
            return;
        }
        if machine.phase().is_terminal() {
            return assert!(self.run.holds_nothing(), "a finished pod holds on to something");
        }
        let pull_hangs = model.scripts.iter().any(|script| !script.has_image && script.pull.1 == Duration::MAX);
        let something_runs = model.containers.iter().any(|container| container.running_since.is_some());
        let init_runs = (0..model.pod.spec.init_containers.len())
            .any(|index| model.pod.spec.role(index) == Role::Init && self.run.running_id(index).is_some());
        let is_as_wanted = something_runs && (machine.phase() == Phase::Running || init_runs);
        assert!(pull_hangs || is_as_wanted, "the pod is stuck: it {}", self.run.why());
    }
}

#[test]
fn every_promise_holds_under_random_faults() {
    crate::simulation::seeds::for_each_seed("every_promise", "0..10000", |seed, is_traced| {
        let (mut life, spec) = Life::new(seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| life.live()));
        if is_traced {
            let events = life.run.events.iter().map(|(at, event)| {
                (
                    at.as_secs_f64(),
                    format!(
                        "    {} {} {}",
                        event.container.as_deref().unwrap_or("pod"),
                        event.message,
                        event.cause.as_deref().unwrap_or("")
                    ),
                )
            });
            let mut trace: Vec<_> = life.run.lines().chain(events).collect();
            trace.sort_by(|a, b| a.0.total_cmp(&b.0));
            println!("{spec}");
            trace.iter().for_each(|(at, line)| println!("{at:8.3} {line}"));
        }
        assert!(outcome.is_ok(), "it fails at {:?}", life.run.elapsed);
    });
}
