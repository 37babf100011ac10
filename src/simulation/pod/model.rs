//! A runtime in miniature, with containerd's habits: names are held until removal, and a status lags behind an exit.

use std::sync::Arc;
use std::time::Duration;

use super::resize::Size;
use super::{FaultModel, PodSimulation, Response, Scheduled, Script};
use crate::pod::*;
use crate::spec::{HookKind, Pod, ProbeKind, Signal};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activity {
    Pull,
    Start,
    Hook(HookKind),
    HookDone(HookKind),
    Probe(ProbeKind, Verdict),
    Signal(Signal),
    Exit(i32),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub at: Duration,
    pub container: usize,
    pub activity: Activity,
}

pub(super) struct ModelContainer {
    pub index: usize,
    /// As the runtime reports it.
    pub seen: SeenContainer,
    /// Since when its process truly runs.
    pub running_since: Option<Duration>,
    /// What the status will be once it has caught up.
    pub exit: Option<SeenExit>,
    pub size: Size,
}

pub(super) struct Model {
    pub pod: Arc<Pod>,
    pub scripts: Vec<Script>,
    pub sandboxes: Vec<SeenSandbox>,
    pub containers: Vec<ModelContainer>,
    pub journal: Vec<Entry>,
    pub is_down: bool,
    /// Whether the pod has volumes and a cgroup.
    pub is_prepared: bool,
    /// Of that cgroup.
    pub size: Size,
    /// By each container that runs.
    pub memory_used: u64,
    pub are_rules_stuck: bool,
    /// How [`Call::Record`] is answered.
    pub disk: Response,
    /// The containers that the kernel's log names. The runtime has missed these.
    pub oom_kills: Vec<Id>,
    /// The runtime is slow, but does not count as away.
    pub is_stalled: bool,
    ids_given: u32,
}

type Completion = Option<(Duration, Result<Reply, Failure>)>;

fn refuse(kind: FailureKind, message: &str) -> Result<Reply, Failure> {
    Err(Failure::new(kind, message))
}

fn not_running() -> Answer {
    Answer::new(Verdict::Error, "the container is not running")
}

impl Model {
    pub fn new(pod: Arc<Pod>, scripts: Vec<Script>) -> Self {
        let (sandboxes, containers, journal, oom_kills) = Default::default();
        Self {
            pod,
            scripts,
            sandboxes,
            containers,
            journal,
            is_down: false,
            is_prepared: false,
            size: Size::default(),
            memory_used: 0,
            are_rules_stuck: false,
            disk: Response::PASS,
            oom_kills,
            is_stalled: false,
            ids_given: 0,
        }
    }

    pub fn is_down_for(&self, call: &Call) -> bool {
        use Call::*;
        self.is_down && !matches!(call, Record(_) | Prepare { .. } | Release | Purge | FindOomKill(_) | Probe { .. })
    }

    pub fn container(&mut self, id: &Id) -> Option<&mut ModelContainer> {
        self.containers.iter_mut().find(|container| container.seen.id == *id)
    }

    pub fn catch_up(&mut self, id: &Id) {
        if let Some(container) = self.container(id)
            && let Some(exit) = container.exit.take()
        {
            container.seen.state = Seen::Exited(exit);
        }
    }

    fn new_id(&mut self) -> Id {
        self.ids_given += 1;
        self.ids_given.to_string().as_str().into()
    }

    fn image(&self, index: usize) -> Image {
        let (id, stop_signal) = (String::new(), self.scripts[index].image_signal);
        Image { reference: id.clone(), id, stop_signal, user: ImageUser::Uid(0) }
    }

    fn run_sandbox(&mut self, attempt: u32) -> Result<Reply, Failure> {
        if self.sandboxes.iter().any(|seen| seen.sandbox.attempt == attempt) {
            return refuse(FailureKind::Conflict, "the name is reserved");
        }
        let (id, ips) = (self.new_id(), vec![std::net::Ipv4Addr::from_bits(0x0a00_0000 + self.ids_given).into()]);
        let seen = SeenSandbox { sandbox: Sandbox { id, attempt, ips }, ready: true };
        self.sandboxes.push(seen.clone());
        Ok(Reply::Sandbox(seen))
    }

    fn create(&mut self, index: usize, attempt: u32, sandbox: Id) -> Result<Reply, Failure> {
        if self.containers.iter().any(|container| (container.index, container.seen.attempt) == (index, attempt)) {
            return refuse(FailureKind::Conflict, "the name is reserved");
        }
        if self.sandboxes.iter().all(|seen| seen.sandbox.id != sandbox) {
            return refuse(FailureKind::NotFound, "no such sandbox");
        }
        let (id, name) = (self.new_id(), self.pod.spec.container(index).name.clone());
        let Image { reference: image, stop_signal, .. } = self.image(index);
        let seen = SeenContainer { id: id.clone(), sandbox, name, attempt, image, stop_signal, state: Seen::Created };
        let size = Size::of_container(&self.pod.spec, index);
        self.containers.push(ModelContainer { index, seen, running_since: None, exit: None, size });
        Ok(Reply::Created(id))
    }
}

impl<W: FaultModel> PodSimulation<W> {
    fn write_down(&mut self, container: usize, activity: Activity) {
        self.model.journal.push(Entry { at: self.elapsed, container, activity });
    }

    fn age_of(&mut self, id: &Id) -> Option<Duration> {
        Some(self.elapsed - self.model.container(id)?.running_since?)
    }

    /// The result, and how long it takes. `None` if it comes later or never.
    pub(super) fn carry_out(&mut self, call_id: Option<CallId>, call: Call) -> Completion {
        let result = match call.clone() {
            Call::List => {
                let containers = self.model.containers.iter().map(|container| container.seen.clone()).collect();
                Ok(Reply::Listing(Listing { sandboxes: self.model.sandboxes.clone(), containers }))
            }
            Call::Record(_) => {
                let Response(verdict, after) = self.model.disk;
                let result = if verdict == Verdict::Passed {
                    Ok(Reply::Done)
                } else {
                    refuse(FailureKind::Config, "the disk is full")
                };
                return (after < Duration::MAX).then_some((after, result));
            }
            Call::LeaveServices if self.model.are_rules_stuck => return None,
            Call::LeaveServices => Ok(Reply::Done),
            Call::Resize { pod, step } => self.model.resize(&pod.spec, step),
            Call::FindOomKill(id) => Ok(Reply::OomKilled(self.model.oom_kills.contains(&id))),
            Call::Prepare { .. } | Call::Release | Call::Purge => {
                self.model.is_prepared = matches!(call, Call::Prepare { .. });
                if let Call::Prepare { is_running } = call {
                    let size = Size::of_pod(&self.model.pod.spec);
                    self.model.size = if is_running { self.model.size.grown_to(size) } else { size };
                }
                Ok(Reply::Done)
            }
            Call::RunSandbox { attempt } => self.model.run_sandbox(attempt),
            Call::StopSandbox { id, .. } | Call::RemoveSandbox { id, .. } => {
                self.kill_where(|seen| seen.sandbox == id);
                self.model
                    .sandboxes
                    .iter_mut()
                    .filter(|seen| seen.sandbox.id == id)
                    .for_each(|seen| seen.ready = false);
                if matches!(call, Call::RemoveSandbox { .. }) {
                    self.model.containers.retain(|container| container.seen.sandbox != id);
                    self.model.sandboxes.retain(|seen| seen.sandbox.id != id);
                }
                Ok(Reply::Done)
            }
            Call::FindImage { container } => {
                Ok(Reply::Image(self.model.scripts[container].has_image.then(|| self.model.image(container))))
            }
            Call::PullImage { container } => {
                self.write_down(container, Activity::Pull);
                let Response(verdict, after) = self.model.scripts[container].pull;
                let image = Ok(Reply::Image(Some(self.model.image(container))));
                return (after < Duration::MAX).then(|| {
                    (after, if verdict == Verdict::Passed { image } else { refuse(FailureKind::Other, "not found") })
                });
            }
            Call::Create { container, attempt, sandbox, .. } => self.model.create(container, attempt, sandbox.id),
            Call::Start { container, id, .. } => self.start(&id, self.model.scripts[container].can_start),
            Call::Inspect { id, .. } => {
                Ok(Reply::Seen(self.model.container(&id).map_or(Seen::Absent, |found| found.seen.state.clone())))
            }
            Call::Hook { id, .. } if self.age_of(&id).is_none() => Ok(Reply::Answer(not_running())),
            Call::Probe { id, .. } if self.age_of(&id).is_none() => {
                Ok(Reply::Probe(ProbeAttempt { answer: not_running(), runtime_stalled: false }))
            }
            Call::Hook { container, kind, .. } => {
                self.write_down(container, Activity::Hook(kind));
                let script = &self.model.scripts[container];
                let Response(verdict, after) =
                    if kind == HookKind::PostStart { script.post_start } else { script.pre_stop };
                let ending =
                    Scheduled::HookEnds(call_id, call, Reply::Answer(Answer::new(verdict, "the hook's answer")));
                self.schedule(after.min(Duration::from_secs(u32::MAX.into())), ending);
                return None;
            }
            Call::Probe { container, id, kind, watch_runtime, .. } => {
                return self.probe(container, &id, kind, watch_runtime);
            }
            Call::Signal { id, .. } if self.age_of(&id).is_none() => {
                refuse(FailureKind::NotFound, "the process has finished")
            }
            Call::Signal { container, id, signal } => {
                self.write_down(container, Activity::Signal(signal));
                self.model.scripts[container]
                    .on_signal
                    .into_iter()
                    .for_each(|(after, code)| self.schedule(after, Scheduled::Exits(id.clone(), code)));
                Ok(Reply::Done)
            }
            Call::Kill { id, .. } | Call::RemoveContainer(id) => {
                self.kill_where(|seen| seen.id == id);
                self.model.containers.retain(|container| container.seen.id != id || matches!(call, Call::Kill { .. }));
                Ok(Reply::Done)
            }
        };
        Some((Duration::ZERO, result))
    }

    pub(super) fn start(&mut self, id: &Id, can_start: bool) -> Result<Reply, Failure> {
        let (wall, elapsed) = (self.now().wall, self.elapsed);
        let ready: Vec<Id> =
            self.model.sandboxes.iter().filter(|seen| seen.ready).map(|seen| seen.sandbox.id.clone()).collect();
        let Some(container) = self.model.container(id) else {
            return refuse(FailureKind::NotFound, "no such container");
        };
        if !matches!(container.seen.state, Seen::Created) {
            return refuse(FailureKind::Conflict, "failed to set starting state");
        }
        if !can_start || !ready.contains(&container.seen.sandbox) {
            let message = if can_start { "sandbox is not running" } else { "no such file" };
            let exit = SeenExit {
                code: 128,
                reason: ExitReason::StartError,
                message: message.into(),
                started: None,
                finished: wall,
            };
            container.seen.state = Seen::Exited(exit);
            return refuse(FailureKind::Other, message);
        }
        (container.seen.state, container.running_since) = (Seen::Running { started: wall }, Some(elapsed));
        let index = container.index;
        let runs =
            self.journal().iter().filter(|entry| (entry.container, entry.activity) == (index, Activity::Start)).count();
        let exits = &self.model.scripts[index].exits;
        if let Some(&Some((after, code))) = exits.get(runs).or(exits.last()) {
            self.schedule(after, Scheduled::Exits(id.clone(), code));
        }
        self.write_down(index, Activity::Start);
        Ok(Reply::Done)
    }

    fn probe(&mut self, index: usize, id: &Id, kind: ProbeKind, watch_runtime: bool) -> Completion {
        let timeout = Duration::from_secs(self.model.pod.spec.container(index).probe(kind)?.timeout_seconds.into());
        let age = self.age_of(id)?;
        let Response(verdict, after) = (self.model.scripts[index].probe)(kind, age);
        let answer = if after > timeout {
            Answer::new(Verdict::Failed, "timed out")
        } else {
            Answer::new(verdict, format!("{verdict:?}"))
        };
        self.write_down(index, Activity::Probe(kind, answer.verdict));
        let runtime_stalled = watch_runtime && self.model.is_stalled;
        Some((after.min(timeout), Ok(Reply::Probe(ProbeAttempt { answer, runtime_stalled }))))
    }

    pub(super) fn end_hook(&mut self, call_id: Option<CallId>, call: &Call, reply: Reply) {
        if let Call::Hook { container, id, kind, .. } = call
            && self.age_of(id).is_some()
        {
            self.write_down(*container, Activity::HookDone(*kind));
        }
        self.reply(call_id, Duration::ZERO, Ok(reply));
    }

    pub(super) fn kill_where(&mut self, matches: impl Fn(&SeenContainer) -> bool) {
        let running = self
            .model
            .containers
            .iter()
            .filter(|container| container.running_since.is_some() && matches(&container.seen));
        for (index, id) in running.map(|container| (container.index, container.seen.id.clone())).collect::<Vec<_>>() {
            self.write_down(index, Activity::Signal(Signal::KILL));
            self.exit(&id, 137);
        }
    }

    pub(super) fn exit(&mut self, id: &Id, code: i32) {
        let (finished, is_down) = (self.now().wall, self.model.is_down);
        let Some(container) = self.model.container(id).filter(|container| container.running_since.is_some()) else {
            return;
        };
        let started = if let Seen::Running { started } = container.seen.state { Some(started) } else { None };
        let (reported, reason) = match code {
            _ if is_down => (255, ExitReason::Unknown),
            0 => (0, ExitReason::Completed),
            _ => (code, ExitReason::Error),
        };
        container.running_since = None;
        container.exit = Some(SeenExit { code: reported, reason, message: String::new(), started, finished });
        let index = container.index;
        self.write_down(index, Activity::Exit(code));
        if !is_down {
            self.send_event(Input::Exited { id: id.clone(), code, at: finished });
        }
        let lag = self.faults.delay();
        self.schedule(lag, Scheduled::StatusCatchesUp(id.clone()));
    }
}
