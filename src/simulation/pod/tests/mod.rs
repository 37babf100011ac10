//! The lifecycle's rules, in the pure machine.

mod calls;
mod cluster;
mod consistency;
mod disk;
mod eviction;
mod faults;
mod generate;
mod judge;
mod phases;
mod probes;
mod recovery;
mod resizing;
mod restarts;
mod services;
mod shutdown;
mod simulation;
mod stages;
mod starting;
mod stopping;

use std::rc::Rc;
use std::time::Duration;

use faults::Faults;

use super::*;
use crate::manifest;
use crate::pod::{ContainerPhase, ContainerStatus, EventKind, Grace, Phase, PodStatus, Stage, Verdict};
use crate::spec::{Object, ProbeKind};

pub type Run = PodSimulation<Faults>;

fn secs(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1000.0).round() as u64)
}

/// A pod from the fields of its spec in YAML's flow style. `@name` begins a container.
fn document(spec: &str) -> String {
    let spec = spec.replace('@', "image: 'i:1', name: ").replace("SIDECAR", "restartPolicy: Always");
    let spec = spec.replace("EXEC", "exec: {command: [x]}").replace("HTTP", "httpGet: {port: 80}");
    format!("{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {{{spec}}}}}")
}

fn pod(spec: &str) -> Arc<Pod> {
    let loaded = manifest::load("test", document(spec).as_bytes());
    match &loaded.objects[..] {
        [Object::Pod(pod)] => Arc::new(pod.clone()),
        _ => panic!("{spec}: {:#?}", loaded.diagnostics),
    }
}

/// The containers that are not named follow the default script.
pub fn simulate(spec: &str, scripts: &[(&str, Script)]) -> Run {
    simulate_with(Settings::default(), spec, scripts)
}

fn simulate_with(settings: Settings, spec: &str, scripts: &[(&str, Script)]) -> Run {
    simulate_pod(settings, pod(spec), scripts)
}

fn simulate_pod(settings: Settings, pod: Arc<Pod>, scripts: &[(&str, Script)]) -> Run {
    let script = |name: &str| {
        scripts.iter().find(|(named, _)| *named == name).map(|(_, script)| script.clone()).unwrap_or_default()
    };
    let scripts = pod.spec.all_containers().map(|container| script(&container.name)).collect();
    PodSimulation::new(pod, scripts, settings, Faults::none(settings))
}

pub fn exits(after: f64, codes: &[i32]) -> Script {
    Script { exits: codes.iter().map(|&code| Some((secs(after), code))).collect(), ..Script::default() }
}

pub fn lingers(seconds: f64) -> Script {
    Script { on_signal: Some((secs(seconds), 0)), ..Script::default() }
}

pub fn deaf() -> Script {
    Script { on_signal: None, ..Script::default() }
}

pub fn takes(seconds: f64) -> Response {
    Response(Verdict::Passed, secs(seconds))
}

/// Answers every probe by the age of the run, in seconds.
fn answers(by_age: impl Fn(f64) -> Response + 'static) -> Script {
    Script { probe: Rc::new(move |_, age| by_age(age.as_secs_f64())), ..Script::default() }
}

impl Run {
    pub fn until(&mut self, seconds: f64) -> &mut Self {
        self.until_time(secs(seconds));
        self
    }

    fn until_time(&mut self, time: Duration) {
        while self.advance(time) {}
        self.elapsed = self.elapsed.max(time);
    }

    /// Deletes the pod at 100 s, so that times in a stop are easy to read.
    pub fn delete(&mut self) -> &mut Self {
        self.until(100.0).give(Input::Delete(Grace::FromSpec));
        self
    }

    fn machine(&self) -> &Machine {
        self.machine.as_ref().expect("the agent is up")
    }

    fn status(&self) -> PodStatus {
        self.machine().status(None, self.now().boot)
    }

    fn container(&self, name: &str) -> ContainerStatus {
        self.status().container(name).expect("there is such a container").clone()
    }

    /// `running`, the reason of a wait, or the reason and code of an exit.
    fn state(&self, name: &str) -> String {
        match self.container(name).state {
            ContainerPhase::Running { .. } => "running".into(),
            ContainerPhase::Waiting { reason, .. } => reason,
            ContainerPhase::Terminated(exit) => format!("{} {}", exit.reason, exit.exit_code),
        }
    }

    fn why(&self) -> String {
        self.machine().why(self.now()).to_string()
    }

    fn lines(&self) -> impl Iterator<Item = (f64, String)> {
        self.journal().iter().map(|entry| {
            let activity = match entry.activity {
                Activity::Pull => "pull".into(),
                Activity::Start => "start".into(),
                Activity::Hook(kind) => kind.to_string(),
                Activity::HookDone(kind) => format!("done {kind}"),
                Activity::Probe(kind, verdict) => format!("probe {kind} {verdict:?}"),
                Activity::Signal(signal) => signal.to_string(),
                Activity::Exit(code) => format!("exit {code}"),
            };
            (
                entry.at.as_millis() as f64 / 1000.0,
                format!("{} {activity}", self.model.pod.spec.container(entry.container).name),
            )
        })
    }

    /// When the journal has entries that contain this.
    fn times(&self, text: &str) -> Vec<f64> {
        self.lines().filter(|(_, line)| line.contains(text)).map(|(at, _)| at).collect()
    }

    /// The entries that contain this, as `time container activity`, joined by commas.
    fn trace(&self, text: &str) -> String {
        let lines = self.lines().filter(|(_, line)| text.split('|').any(|text| line.contains(text)));
        lines.map(|(at, line)| format!("{at} {line}")).collect::<Vec<_>>().join(", ")
    }

    fn events_of(&self, kind: EventKind) -> Vec<&Event> {
        self.events.iter().map(|(_, event)| event).filter(|event| event.event == kind).collect()
    }

    fn causes_of(&self, kind: EventKind) -> Vec<&str> {
        self.events_of(kind).into_iter().filter_map(|event| event.cause.as_deref()).collect()
    }

    fn count_calls(&self, matches: impl Fn(&Call) -> bool) -> usize {
        self.faults.calls.iter().filter(|call| matches(call)).count()
    }

    fn holds_nothing(&self) -> bool {
        self.model.sandboxes.is_empty() && self.model.containers.is_empty() && !self.model.is_prepared
    }
}
