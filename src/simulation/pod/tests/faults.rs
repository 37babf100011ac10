//! Crashes, outages and power cuts for a simulation. Recovery takes the agent's own way, through the record's bytes.

use super::judge::Judge;
use super::*;
use crate::disk::{FORMAT, decode};
use crate::pod::{Durability, Seen, State};
use crate::spec::{Kind, ObjectKey};
use crate::store::{Origin, Source};
use crate::worker::Record;

#[derive(Clone)]
struct Saved {
    state: State,
    written: Now,
    boot: u32,
}

pub struct Faults {
    pub random: fastrand::Rng,
    /// Chances in a thousand, for each call or event and for each step.
    pub call_faults: u32,
    pub crashes: u32,
    pub max_delay_millis: u64,
    pub judge: Option<Judge>,
    /// Every call that the machine has made.
    pub calls: Vec<Call>,
    pub settings: Settings,
    latest: Option<Saved>,
    flushed: Option<Saved>,
    boot: u32,
    /// Whether the manifest is gone.
    is_unwanted: bool,
    has_failed_a_call: bool,
}

impl Faults {
    pub fn none(settings: Settings) -> Self {
        Self {
            random: fastrand::Rng::with_seed(0),
            call_faults: 0,
            crashes: 0,
            max_delay_millis: 0,
            judge: None,
            calls: Vec::new(),
            settings,
            latest: None,
            flushed: None,
            boot: 0,
            is_unwanted: false,
            has_failed_a_call: false,
        }
    }

    fn crashes_now(&mut self) -> bool {
        self.random.u32(..1000) < self.crashes
    }
}

impl FaultModel for Faults {
    fn delay(&mut self) -> Duration {
        Duration::from_millis(self.random.u64(..=self.max_delay_millis))
    }

    fn injects(&mut self, fault: CallFault) -> bool {
        let injects = self.random.u32(..1000) < self.call_faults;
        self.has_failed_a_call |= injects && !matches!(fault, CallFault::EventDoubled);
        injects
    }

    /// The agent can die before the record is written, and before each action after it.
    fn after_step(run: &mut Run, input: &Input, mut actions: Vec<Action>) -> Vec<Action> {
        if std::mem::take(&mut run.faults.has_failed_a_call) {
            run.tell_judge(Judge::disturbed);
        }
        if run.faults.crashes_now() {
            run.crash();
            return Vec::new();
        }
        let (state, faults) = (run.machine.as_ref().expect("it has just stepped").state(), &run.faults);
        if faults.latest.as_ref().is_none_or(|saved| saved.state != *state || saved.boot != faults.boot) {
            run.faults.latest = Some(Saved { state: state.clone(), written: run.now(), boot: faults.boot });
        }
        let has_ended = |saved: &Saved| saved.state.outcome().is_some();
        if run.faults.flushed.as_ref().map(has_ended) != run.faults.latest.as_ref().map(has_ended)
            || actions.iter().any(|action| matches!(action, Action::Call(_, Call::Record(Durability::Flushed))))
        {
            run.faults.flushed = run.faults.latest.clone();
        }
        for action in &actions {
            if let Action::Call(_, call) = action {
                run.faults.calls.push(call.clone());
            }
        }
        run.tell_judge(|judge, run| judge.recorded(run, input, &actions));
        if let Some(carried_out) = (0..actions.len()).find(|_| run.faults.crashes_now()) {
            run.crash();
            actions.truncate(carried_out);
            for action in actions.drain(..) {
                if let Action::Call(_, call) = action {
                    run.schedule(Duration::ZERO, Scheduled::Arrives(None, call));
                }
            }
        }
        actions
    }
}

impl Run {
    pub fn tell_judge(&mut self, tell: impl FnOnce(&mut Judge, &Run)) {
        if let Some(mut judge) = self.faults.judge.take() {
            tell(&mut judge, self);
            self.faults.judge = Some(judge);
        }
    }

    /// Each call in flight is dropped, goes through or, if it is a start, is broken by its cancellation.
    fn cut_off_calls(&mut self) {
        for (key, scheduled) in std::mem::take(&mut self.agenda) {
            let (id, rest) = match scheduled {
                Scheduled::Arrives(id, call) => match (self.faults.random.u8(..3), &call) {
                    (0, Call::Start { id: container, .. }) => {
                        let _ = self.start(container, false);
                        (id, None)
                    }
                    (0 | 1, _) => (id, None),
                    _ => (id, Some(Scheduled::Arrives(None, call))),
                },
                Scheduled::HookEnds(id, ..) => (id, None),
                Scheduled::Reaches(Input::Reply(id, _)) => (Some(id), None),
                Scheduled::Reaches(_) => (None, None),
                physical => (None, Some(physical)),
            };
            self.agenda.extend(rest.map(|rest| (key, rest)));
            if self.machine.is_some() {
                self.reply(id, Duration::ZERO, Err(Failure::new(FailureKind::Interrupted, "the connection broke")));
            }
        }
        self.tell_judge(Judge::disturbed);
    }

    /// `kill -9` of the agent.
    pub fn crash(&mut self) -> &mut Self {
        self.machine = None;
        self.cut_off_calls();
        self
    }

    pub fn restart_agent(&mut self) -> &mut Self {
        let (pod, settings) = (self.model.pod.clone(), self.faults.settings);
        self.machine = Some(match self.faults.latest.clone() {
            None => Machine::new(pod, "uid".into(), settings, self.now()),
            Some(Saved { state, written, boot }) => {
                let origin = Origin::new(Source::Run, ObjectKey::new(Kind::Pod, "default", "p"));
                let record = Record {
                    format: FORMAT,
                    uid: "uid".into(),
                    origin,
                    log_dir: "/logs".into(),
                    boot_id: boot.to_string(),
                    written,
                    pod,
                    state,
                };
                let record: Record = decode(&serde_json::to_vec(&record).unwrap()).unwrap();
                record.into_machine(settings, &self.faults.boot.to_string(), self.now())
            }
        });
        self.agenda.retain(|_, scheduled| !matches!(scheduled, Scheduled::Reaches(_)));
        self.tell_judge(Judge::disturbed);
        if self.faults.is_unwanted {
            self.give(Input::Delete(Grace::FromSpec));
        }
        self.give(if self.model.is_down { Input::Tick } else { Input::RuntimeBack });
        self
    }

    pub fn remove_manifest(&mut self) -> &mut Self {
        self.faults.is_unwanted = true;
        self.give(Input::Delete(Grace::FromSpec));
        self
    }

    pub fn stop_containerd(&mut self) -> &mut Self {
        self.model.is_down = true;
        self.cut_off_calls();
        self.give(Input::RuntimeLost { silent_for: Duration::ZERO });
        self
    }

    pub fn start_containerd(&mut self) -> &mut Self {
        self.model.is_down = false;
        self.tell_judge(Judge::disturbed);
        self.give(Input::RuntimeBack);
        self
    }

    pub fn running_id(&self, index: usize) -> Option<Id> {
        let mut running = self.model.containers.iter().filter(|container| container.running_since.is_some());
        running.find(|container| container.index == index).map(|container| container.seen.id.clone())
    }

    /// Only the kernel's log tells that it was for want of memory.
    pub fn oom_kill(&mut self, index: usize) -> &mut Self {
        if let Some(id) = self.running_id(index) {
            self.model.oom_kills.push(id.clone());
            self.exit(&id, 137);
        }
        self
    }

    pub fn kill_pause(&mut self) -> &mut Self {
        if let Some(seen) = self.model.sandboxes.iter_mut().find(|seen| seen.ready) {
            seen.ready = false;
            let event = Input::Exited { id: seen.sandbox.id.clone(), code: 137, at: self.now().wall };
            if !self.model.is_down {
                self.send_event(event);
            }
        }
        self
    }

    /// Someone removes the containers that have exited.
    pub fn prune(&mut self) -> &mut Self {
        self.model.containers.retain(|container| !matches!(container.seen.state, Seen::Exited(_)));
        self
    }

    /// The machine is dark from now until the agent is restarted.
    pub fn cut_power(&mut self, keeps_latest_record: bool) -> &mut Self {
        self.machine = None;
        self.model.is_down = true;
        for id in self.model.containers.iter().map(|container| container.seen.id.clone()).collect::<Vec<_>>() {
            self.exit(&id, 255);
            self.model.catch_up(&id);
        }
        self.agenda.clear();
        self.model.sandboxes.iter_mut().for_each(|seen| seen.ready = false);
        (self.model.is_down, self.model.is_prepared) = (false, false);
        self.origin.boot = Moment(5000 - self.elapsed.as_millis() as i64);
        self.faults.boot += 1;
        if !keeps_latest_record {
            self.faults.latest = self.faults.flushed.clone();
        }
        self.tell_judge(Judge::power_cut);
        self
    }

    pub fn set_wall_clock(&mut self, by_seconds: i64) -> &mut Self {
        self.origin.wall.0 += by_seconds * 1000;
        self
    }

    /// The agent's slow listing.
    pub fn relist(&mut self) {
        let sandboxes = self.model.sandboxes.iter().map(|seen| (seen.sandbox.id.clone(), seen.ready));
        let containers =
            self.model.containers.iter().map(|it| (it.seen.id.clone(), matches!(it.seen.state, Seen::Running { .. })));
        let listed: Vec<_> = sandboxes.chain(containers).collect();
        if !self.model.is_down && self.machine.as_ref().is_some_and(|machine| !machine.agrees_with(&listed)) {
            self.give(Input::ListingDiffers);
        }
    }
}
