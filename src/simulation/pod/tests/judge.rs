//! Holds each action of the machine against what is true in the model. It never looks at the machine's state.

use std::collections::{BTreeMap, BTreeSet};

use super::super::model::ModelContainer;
use super::*;
use crate::pod::Seen;
use crate::spec::{Hook, HookKind, RestartPolicy, Role};

const SIGNAL_FLOOR: Duration = Duration::from_secs(2);
/// Covers the floor, the second of overtime after an outage, and the pauses and delays of calls.
const LATENESS: Duration = Duration::from_secs(7);

#[derive(Default)]
struct Facts {
    /// The deadline of a stop for a cause of its own, which is outside the pod's order.
    own_deadline: Option<Duration>,
    needs_no_hook: bool,
    hook_began: Option<Duration>,
    signal_recorded: Option<Duration>,
    hooks_recorded: Vec<HookKind>,
    startup_recorded: bool,
}

#[derive(Clone, Copy)]
struct Stop {
    deadline: Duration,
    has_grace: bool,
}

#[derive(Default)]
pub struct Judge {
    calls: BTreeMap<CallId, Call>,
    /// By container index, of the instance that the machine last saw start.
    facts: BTreeMap<usize, Facts>,
    stop: Option<Stop>,
    disturbed: Duration,
    has_ended: bool,
    /// Inits that exited 0, and sidecars that started, with their sandbox.
    passed: BTreeSet<(Id, usize)>,
    /// Containers whose recorded exit allows no further run: in its sandbox for an init, and at all for an app.
    done: BTreeSet<(usize, Option<Id>)>,
    back_off_until: BTreeMap<usize, Duration>,
    pub may_force: bool,
    pub may_shorten: bool,
    pub may_restart: bool,
}

fn millis(count: Option<u64>) -> Duration {
    Duration::from_millis(count.expect("the event has this field"))
}

fn running(run: &Run) -> impl Iterator<Item = &ModelContainer> {
    run.model.containers.iter().filter(|container| container.running_since.is_some())
}

impl Judge {
    pub fn disturbed(&mut self, run: &Run) {
        self.disturbed = run.elapsed;
    }

    pub fn power_cut(&mut self, run: &Run) {
        (self.stop, self.disturbed) = (None, run.elapsed);
        self.facts.clear();
        self.back_off_until.clear();
        self.done.clear();
    }

    /// A step whose state is on record.
    pub fn recorded(&mut self, run: &Run, input: &Input, actions: &[Action]) {
        if let Input::Reply(id, result) = input
            && let (Some(call), Ok(reply)) = (self.calls.remove(id), result)
        {
            match (call, reply) {
                (Call::Signal { container, .. }, _) => {
                    self.facts.entry(container).or_default().signal_recorded = Some(run.elapsed)
                }
                (Call::Hook { container, kind, .. }, _) => {
                    self.facts.entry(container).or_default().hooks_recorded.push(kind)
                }
                (Call::Probe { container, kind: ProbeKind::Startup, .. }, Reply::Probe(attempt)) => {
                    self.facts.entry(container).or_default().startup_recorded = attempt.answer.passed();
                }
                _ => {}
            }
        }
        for action in actions {
            match action {
                Action::Emit(event) => self.hear(run, event),
                Action::Cancel(id) => drop(self.calls.remove(id)),
                Action::Call(id, call) => {
                    self.check(run, call);
                    self.calls.insert(*id, call.clone());
                }
            }
        }
    }

    fn hear(&mut self, run: &Run, event: &Event) {
        let (spec, now) = (&run.model.pod.spec, run.elapsed);
        let index = event.container.as_ref().and_then(|name| spec.index_of(name)).unwrap_or(usize::MAX);
        match event.event {
            EventKind::PodAdopted | EventKind::PodAdded => self.calls.clear(),
            EventKind::PodStopping | EventKind::GraceShortened => {
                let grace = millis(event.grace_left_ms);
                let by_spec = Duration::from_secs(spec.termination_grace_period_seconds.into());
                let is_asked_for = grace == by_spec || grace == by_spec.max(Duration::from_secs(1));
                assert!(
                    is_asked_for || self.may_force || (self.may_shorten && grace <= by_spec),
                    "a grace of {grace:?} that nobody asked for"
                );
                // The first deadline stands, whatever is announced later.
                let first = self.stop.unwrap_or(Stop { deadline: now + grace, has_grace: !grace.is_zero() });
                self.stop = Some(Stop { deadline: first.deadline.min(now + grace), ..first });
            }
            EventKind::PodStopped => self.stop = None,
            EventKind::PhaseChanged => {
                assert!(!self.has_ended, "the phase changed after it was final");
                self.has_ended = event.phase.is_some_and(Phase::is_terminal);
            }
            EventKind::ContainerStarted => drop(self.facts.insert(index, Facts::default())),
            EventKind::ContainerStopping => {
                let facts = self.facts.entry(index).or_default();
                facts.own_deadline = Some(now + millis(event.grace_left_ms));
                facts.needs_no_hook = event.grace_left_ms == Some(0);
            }
            EventKind::HookStarted if event.hook == Some(HookKind::PreStop) => {
                self.facts.entry(index).or_default().hook_began.get_or_insert(now);
            }
            EventKind::OomKilled => assert!(!run.model.oom_kills.is_empty(), "memory is blamed for another kill"),
            EventKind::BackOff => {
                self.back_off_until.insert(index, exit_time(run, index) + Duration::from_millis(9700));
            }
            EventKind::ContainerExited => {
                let was_stopped = event.grace_left_ms.is_some();
                let container = spec.container(index);
                let is_final = match (spec.role(index), container.restart_policy.unwrap_or(spec.restart_policy)) {
                    (Role::Sidecar, _) | (Role::App, RestartPolicy::Always) => false,
                    _ if !container.restart_policy_rules.is_empty() => false,
                    (Role::App, RestartPolicy::Never) => true,
                    _ => event.exit_code == Some(0) && !was_stopped,
                };
                // An old record learns of several exits in a row, and only the last one stands.
                self.done.retain(|(done, _)| *done != index);
                let ran_in = run
                    .model
                    .containers
                    .iter()
                    .rfind(|it| it.index == index && !matches!(it.seen.state, Seen::Created));
                match ran_in.filter(|_| spec.role(index) == Role::Init) {
                    Some(init) if is_final && init.running_since.is_none() => {
                        self.done.insert((index, Some(init.seen.sandbox.clone())))
                    }
                    _ => is_final && spec.role(index) == Role::App && self.done.insert((index, None)),
                };
                self.facts.remove(&index);
            }
            _ => {}
        }
    }

    fn deadline_of(&self, index: usize) -> Option<Duration> {
        self.facts
            .get(&index)
            .and_then(|facts| facts.own_deadline)
            .into_iter()
            .chain(self.stop.map(|stop| stop.deadline))
            .min()
    }

    fn check(&mut self, run: &Run, call: &Call) {
        let (spec, now) = (&run.model.pod.spec, run.elapsed);
        let none = Facts::default();
        let facts = |index: &usize| self.facts.get(index).unwrap_or(&none);
        match call {
            Call::RunSandbox { .. } => assert!(!self.has_ended, "a finished pod gets a new sandbox"),
            Call::Create { container, sandbox, .. } => {
                let is_serving = spec.role(*container) == Role::Sidecar;
                assert!(
                    is_serving || (self.stop.is_none() && !self.has_ended),
                    "{container} is launched during a stop"
                );
                let is_done =
                    [None, Some(sandbox.id.clone())].into_iter().any(|scope| self.done.contains(&(*container, scope)));
                assert!(!is_done || self.may_restart, "{container} has finished, and runs again");
                let is_early = self.back_off_until.get(container).is_some_and(|&until| now < until);
                assert!(!is_early || self.may_restart, "{container} is restarted before its back-off is over");
                for earlier in 0..(*container).min(spec.init_containers.len()) {
                    assert!(
                        self.passed.contains(&(sandbox.id.clone(), earlier)),
                        "{container} is launched before {earlier} has had its turn"
                    );
                }
            }
            Call::Hook { container, kind, .. } => {
                assert!(!facts(container).hooks_recorded.contains(kind), "a recorded {kind} is repeated")
            }
            Call::Probe { container, kind: ProbeKind::Startup, .. } => {
                assert!(!facts(container).startup_recorded, "a passed startup probe runs again")
            }
            Call::Signal { container, id, .. } if running(run).any(|running| running.seen.id == *id) => {
                let facts = facts(container);
                assert!(facts.signal_recorded.is_none(), "a recorded signal is repeated");
                let in_grace = now < self.deadline_of(*container).expect("a container is signalled for no cause");
                let hook_is_over = match spec.container(*container).lifecycle.hook(HookKind::PreStop) {
                    None => true,
                    Some(_)
                        if facts.needs_no_hook
                            || (facts.own_deadline.is_none() && self.stop.is_some_and(|stop| !stop.has_grace)) =>
                    {
                        true
                    }
                    Some(&Hook::Sleep { seconds }) => facts
                        .hook_began
                        .is_some_and(|began| !in_grace || now >= began + Duration::from_secs(seconds.into())),
                    Some(_) => {
                        facts.hooks_recorded.contains(&HookKind::PreStop) || (!in_grace && facts.hook_began.is_some())
                    }
                };
                assert!(hook_is_over, "{container} is signalled before its preStop has ended");
                if spec.role(*container) == Role::Sidecar
                    && in_grace
                    && self.stop.is_some()
                    && facts.own_deadline.is_none()
                {
                    let ahead =
                        running(run).find(|other| other.index > *container || spec.role(other.index) != Role::Sidecar);
                    assert!(
                        ahead.is_none(),
                        "sidecar {container} is signalled while {:?} runs",
                        ahead.map(|other| other.index)
                    );
                }
            }
            Call::Kill { container, id } if !self.may_force && running(run).any(|running| running.seen.id == *id) => {
                let signalled = facts(container).signal_recorded.expect("a container is killed without its signal");
                let deadline = self.deadline_of(*container).expect("a container is killed for no cause");
                assert!(now >= deadline.max(signalled + SIGNAL_FLOOR), "{container} is killed within its budget");
            }
            Call::StopSandbox { id, .. } | Call::RemoveSandbox { id, .. } | Call::RemoveContainer(id) => {
                assert!(
                    !running(run).any(|running| running.seen.sandbox == *id || running.seen.id == *id),
                    "{call:?} kills without a signal"
                );
            }
            Call::Release => assert!(running(run).next().is_none(), "volumes are taken from a running container"),
            _ => {}
        }
    }

    /// What must hold at every instant.
    pub fn watch(&mut self, run: &Run) {
        let spec = &run.model.pod.spec;
        assert!(run.model.sandboxes.iter().filter(|seen| seen.ready).count() <= 1, "two sandboxes are up");
        for container in run.model.containers.iter().filter(|container| container.index < spec.init_containers.len()) {
            let exited_cleanly = run
                .journal()
                .iter()
                .rfind(|entry| entry.container == container.index)
                .is_some_and(|entry| entry.activity == Activity::Exit(0));
            let has_begun = !matches!(container.seen.state, Seen::Created);
            if has_begun && (spec.role(container.index) == Role::Sidecar || exited_cleanly) {
                self.passed.insert((container.seen.sandbox.clone(), container.index));
            }
        }
        // The status, which is public, never calls an instance running that has not been started.
        let status = run.machine.as_ref().filter(|_| run.faults.random.clone().u8(..8) == 0).map(|_| run.status());
        if let Some(status) = &status {
            assert_eq!(consistency::contradiction(spec, status), None, "{status:#?}");
        }
        for shown in status
            .iter()
            .flat_map(|status| status.all_containers())
            .filter(|it| matches!(it.state, ContainerPhase::Running { .. }))
        {
            let id = shown.container_id.as_deref().and_then(|id| id.strip_prefix("containerd://"));
            let is_only_created =
                |it: &ModelContainer| Some(&*it.seen.id.0) == id && matches!(it.seen.state, Seen::Created);
            assert!(
                !run.model.containers.iter().any(is_only_created),
                "{} is shown as running before its start",
                shown.name
            );
        }
        for container in running(run) {
            assert!(
                running(run).filter(|other| other.index == container.index).count() == 1,
                "{} runs twice",
                container.index
            );
            let is_attended = run.machine.is_some() && !run.model.is_down;
            let overdue = self
                .deadline_of(container.index)
                .is_some_and(|deadline| run.elapsed > deadline.max(self.disturbed) + LATENESS);
            assert!(!(is_attended && overdue), "{} outlives its deadline", container.index);
        }
    }
}

fn exit_time(run: &Run, index: usize) -> Duration {
    let latest = run
        .journal()
        .iter()
        .rfind(|entry| entry.container == index && matches!(entry.activity, Activity::Exit(_) | Activity::Start));
    latest.map_or(Duration::ZERO, |entry| entry.at)
}
