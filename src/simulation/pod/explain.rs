//! Simulates a pod several times over, and puts what the machine did into words. No rule is restated here.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{Activity, Entry, NoFaults, PodSimulation, Response, Script};
use crate::pod::{EventKind, Grace, Input, Level, Settings, Verdict, human};
use crate::spec::{Container, Hook, HookKind, Meta, Pod, PodSpec, ProbeKind, RestartPolicy, Role, Signal};

/// What each activity takes where only the order matters.
const BEAT: Duration = Duration::from_millis(1);
/// A threshold can be two thousand million.
const MAX_STEPS: usize = 200_000;

pub struct Section {
    pub title: String,
    /// A label and a text.
    pub rows: Vec<(String, String)>,
}

/// `services` are the names of those that select the pod.
pub fn explain(spec: &PodSpec, services: &[String], settings: Settings) -> Vec<Section> {
    let stage = Stage { spec: PodSpec { active_deadline_seconds: None, ..spec.clone() }, settings };
    let sections = [
        ("Start order", stage.start_order()),
        ("Stop order", stage.stop_order(services)),
        ("Grace period, if no container heeds its signal", stage.deaf_stop(Response::PASS)),
        ("Grace period, if the preStop hooks hang as well", stage.deaf_stop(Response::HANG)),
        ("Probes", stage.probes()),
    ];
    let mut sections = Vec::from(sections.map(|(title, rows)| Section { title: title.into(), rows }));
    sections.dedup_by(|later, earlier| later.rows == earlier.rows);
    sections.retain(|section| !section.rows.is_empty());
    sections
}

struct Stage {
    spec: PodSpec,
    settings: Settings,
}

impl PodSimulation<NoFaults> {
    /// Returns whether it came to that.
    fn run_until(&mut self, has_happened: impl Fn(&Self) -> bool) -> bool {
        (0..MAX_STEPS).find(|_| has_happened(self) || !self.advance(Duration::MAX));
        has_happened(self)
    }

    fn last_event_is(&self, kind: EventKind) -> bool {
        // A step emits a few events at most.
        self.events.iter().rev().take(16).any(|(_, event)| event.event == kind)
    }
}

impl Stage {
    fn simulate(&self, spec: PodSpec, script: &Script) -> PodSimulation<NoFaults> {
        let script =
            |index| Script { exits: vec![(spec.role(index) == Role::Init).then_some((BEAT, 0))], ..script.clone() };
        let scripts = (0..spec.container_count()).map(script).collect();
        PodSimulation::new(Arc::new(Pod { metadata: Meta::default(), spec }), scripts, self.settings, NoFaults)
    }

    /// Simulates up to the moment when every container has started. Only startup probes bear on that.
    fn started(&self, script: &Script) -> PodSimulation<NoFaults> {
        let mut spec = self.spec.clone();
        for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
            (container.liveness_probe, container.readiness_probe) = (None, None);
        }
        let mut run = self.simulate(spec, script);
        run.run_until(|run| run.last_event_is(EventKind::PodReady));
        run
    }

    fn name(&self, index: usize) -> &str {
        &self.spec.container(index).name
    }

    fn names(&self, entries: &[&Entry]) -> String {
        entries.iter().map(|entry| self.name(entry.container)).collect::<Vec<_>>().join(", ")
    }

    fn start_order(&self) -> Vec<(String, String)> {
        let pass = Response(Verdict::Passed, BEAT);
        let run = self.started(&Script { post_start: pass, probe: Rc::new(move |_, _| pass), ..Script::default() });
        let journal = run.journal();
        let starts = journal.iter().enumerate().filter(|(_, entry)| entry.activity == Activity::Start);
        let rows = starts.enumerate().map(|(number, (position, entry))| {
            let cue = journal[..position].iter().rfind(|earlier| earlier.container + 1 == entry.container).map(|cue| {
                let name = self.name(cue.container);
                match cue.activity {
                    Activity::Exit(_) => format!("once {name} has exited with code 0"),
                    Activity::Probe(..) => format!("once the startup probe of {name} has passed"),
                    Activity::Start if cue.at == entry.at => format!("as soon as {name} runs"),
                    _ => format!("once the postStart hook of {name} has ended"),
                }
            });
            let role = self.spec.role(entry.container);
            (
                format!("{}. {}", number + 1, self.name(entry.container)),
                format!("{role}, {}", cue.as_deref().unwrap_or("once the sandbox is up")),
            )
        });
        rows.collect()
    }

    /// What happens from a delete on, with times from the delete.
    fn stop(&self, spec_script: Script) -> Vec<Entry> {
        let mut run = self.started(&spec_script);
        let (before, deleted) = (run.journal().len(), run.elapsed());
        run.give(Input::Delete(Grace::FromSpec));
        run.run_until(|run| run.last_event_is(EventKind::PodStopped));
        run.journal()[before..].iter().map(|entry| Entry { at: entry.at - deleted, ..*entry }).collect()
    }

    fn stop_order(&self, services: &[String]) -> Vec<(String, String)> {
        // With hooks that take no time, whatever is signalled together has the same turn.
        let mut instant = Stage { spec: self.spec.clone(), settings: self.settings };
        for container in instant.spec.init_containers.iter_mut().chain(&mut instant.spec.containers) {
            container
                .lifecycle
                .pre_stop
                .iter_mut()
                .for_each(|hook| **hook = Hook::Exec(crate::spec::Exec { command: Vec::new() }));
        }
        let journal = instant.stop(Script { on_signal: Some((BEAT, 0)), ..Script::default() });
        let hooks: Vec<&Entry> =
            journal.iter().filter(|entry| entry.activity == Activity::Hook(HookKind::PreStop)).collect();
        let mut signals: Vec<&Entry> =
            journal.iter().filter(|entry| matches!(entry.activity, Activity::Signal(_))).collect();
        let mut rows: Vec<_> = hooks
            .first()
            .map(|_| format!("preStop begins at once for {}; each signal waits for its own hook", self.names(&hooks)))
            .into_iter()
            .collect();
        let mut run = self.started(&Script::default());
        [Input::Services(services.to_vec()), Input::Delete(Grace::FromSpec)].into_iter().for_each(|it| run.give(it));
        run.run_until(|run| run.last_event_is(EventKind::PodStopped));
        if run.events.iter().any(|(_, event)| event.event == EventKind::ServicesLeft) {
            let names = services.join(", ");
            rows.insert(0, format!("the pod leaves its Services ({names}); open connections go on"));
        }
        let mut before: Option<String> = None;
        signals.sort_by_key(|entry| (entry.at, entry.container));
        for turn in signals.chunk_by(|a, b| a.at == b.at) {
            let describe = |entry: &&Entry| {
                self.spec
                    .container(entry.container)
                    .lifecycle
                    .stop_signal
                    .map_or(self.name(entry.container).to_owned(), |signal| {
                        format!("{} ({signal})", self.name(entry.container))
                    })
            };
            let who = turn.iter().map(describe).collect::<Vec<_>>().join(", ");
            let when = before
                .replace(self.names(turn))
                .map(|before| format!(", after the exit of {before}"))
                .unwrap_or_default();
            rows.push(format!("{who} {} signalled{when}", if turn.len() == 1 { "is" } else { "are" }));
        }
        rows.into_iter().enumerate().map(|(number, text)| (format!("{}.", number + 1), text)).collect()
    }

    fn deaf_stop(&self, pre_stop: Response) -> Vec<(String, String)> {
        let journal = self.stop(Script { on_signal: None, pre_stop, ..Script::default() });
        let signals: Vec<&Entry> =
            journal.iter().filter(|entry| matches!(entry.activity, Activity::Signal(_))).collect();
        let is_kill = |entry: &Entry| entry.activity == Activity::Signal(Signal::KILL);
        let turns = signals.chunk_by(|a, b| (a.at, is_kill(a)) == (b.at, is_kill(b)));
        turns
            .map(|turn| {
                (
                    format!("at {}", human(turn[0].at)),
                    format!("{} to {}", if is_kill(turn[0]) { "SIGKILL" } else { "the stop signal" }, self.names(turn)),
                )
            })
            .collect()
    }

    fn probes(&self) -> Vec<(String, String)> {
        let probes = self.spec.all_containers().flat_map(|container| ProbeKind::ALL.map(|kind| (container, kind)));
        probes
            .filter_map(|(container, kind)| Some((format!("{} {kind}", container.name), self.probe(container, kind)?)))
            .collect()
    }

    /// The container alone, with this probe alone.
    fn probe(&self, container: &Container, kind: ProbeKind) -> Option<String> {
        let probe = container.probe(kind)?;
        let only = |other| (other == kind).then(|| Box::new(probe.clone()));
        let mut container = Container { restart_policy: None, restart_policy_rules: Vec::new(), ..container.clone() };
        (container.startup_probe, container.liveness_probe) = (only(ProbeKind::Startup), only(ProbeKind::Liveness));
        (container.readiness_probe, container.lifecycle.post_start) = (only(ProbeKind::Readiness), None);
        let spec = PodSpec {
            init_containers: Vec::new(),
            containers: vec![container],
            restart_policy: RestartPolicy::Never,
            ..self.spec.clone()
        };

        // A starter is stopped soonest if it fails at once. A hang is noticed latest if it begins just after a pass.
        let healthy_until = Duration::from_secs(
            u64::from(probe.initial_delay_seconds)
                + u64::from(probe.period_seconds) * u64::from(probe.success_threshold - 1),
        );
        let answer = move |_, age| match kind {
            ProbeKind::Startup => Response::FAIL,
            _ if age <= healthy_until => Response::PASS,
            _ => Response::HANG,
        };
        let mut run = self.simulate(
            spec,
            &Script { probe: Rc::new(answer), on_signal: None, pre_stop: Response::HANG, ..Script::default() },
        );
        let onset = if kind == ProbeKind::Startup { Duration::ZERO } else { healthy_until };
        let has_failed = |run: &PodSimulation<NoFaults>| {
            run.events.iter().any(|(_, event)| (event.event, event.level) == (EventKind::ProbeVerdict, Level::Warn))
        };
        let mut time_until = |has_happened: &dyn Fn(&PodSimulation<NoFaults>) -> bool| {
            let is_exact = run.run_until(has_happened);
            format!("{}{}", if is_exact { "" } else { "more than " }, human(run.elapsed().saturating_sub(onset)))
        };
        let verdict = time_until(&has_failed);
        Some(match kind {
            ProbeKind::Startup => format!("it is allowed {verdict} to start"),
            ProbeKind::Readiness => format!("a hang makes it not ready within {verdict}"),
            ProbeKind::Liveness => {
                let killed = time_until(&|run| run.last_event_is(EventKind::ContainerExited));
                format!(
                    "a hang is detected within {verdict}, and the container is gone within {killed} even if it heeds no signal"
                )
            }
        })
    }
}
