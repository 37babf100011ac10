//! A pod's events as a chart: a row for each container, and an account of each grace period.

mod rollout;
mod scenes;
mod svg;
#[cfg(test)]
mod tests;
mod text;

use std::time::Duration;

use serde::Serialize;

use crate::pod::{Event, EventKind, Level, Wall, human};
use crate::spec::{HookKind, Role};
use crate::worker::io::PodEvent;

/// Its JSON is `timeline -o json`. Times are milliseconds from `start`.
#[derive(Debug, Serialize)]
pub struct Timeline {
    namespace: String,
    pod: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    uid: String,
    start: Wall,
    end_ms: u64,
    /// The pod's own row comes first.
    rows: Vec<Row>,
    stops: Vec<Stop>,
}

#[derive(Debug, Default, Serialize)]
struct Row {
    /// In a rollout's chart, such as `web-0 old`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<Role>,
    spans: Vec<Span>,
    marks: Vec<Mark>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum SpanKind {
    Running,
    /// From the stop signal to the exit.
    Signalled,
    Sandbox,
    Pull,
    PostStart,
    PreStop,
}

#[derive(Debug, Serialize)]
struct Span {
    kind: SpanKind,
    start_ms: u64,
    /// `None` while it lasts.
    end_ms: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum MarkKind {
    /// Told in words only.
    Note,
    Good,
    Bad,
    Signal,
    Exit,
    Kill,
}

#[derive(Debug, Serialize)]
struct Mark {
    kind: MarkKind,
    at_ms: u64,
    label: String,
}

#[derive(Debug, Serialize)]
struct Stop {
    /// Set if one container was stopped alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<String>,
    cause: String,
    start_ms: u64,
    deadline_ms: u64,
    end_ms: Option<u64>,
    /// The chain of waits that made the stop as long as it was.
    spent_by: Vec<Expense>,
}

#[derive(Debug, Serialize)]
struct Expense {
    container: String,
    on: String,
    ms: u64,
}

fn length(millis: u64) -> String {
    human(Duration::from_millis(millis))
}

impl Row {
    fn name(&self) -> &str {
        self.container.as_deref().or(self.pod.as_deref()).unwrap_or("(pod)")
    }

    fn open(&mut self, kind: SpanKind, at: u64) {
        self.close(kind, at);
        self.spans.push(Span { kind, start_ms: at, end_ms: None });
    }

    fn close(&mut self, kind: SpanKind, at: u64) {
        self.spans
            .iter_mut()
            .filter(|span| span.kind == kind && span.end_ms.is_none())
            .for_each(|span| span.end_ms = Some(at));
    }

    fn take(&mut self, event: &Event, at: u64) {
        use EventKind::*;
        let hook = if event.hook == Some(HookKind::PostStart) { SpanKind::PostStart } else { SpanKind::PreStop };
        // The start of a long run may have dropped out of the history.
        let shows_a_run = matches!(event.event, HookStarted | SignalSent | ContainerKilled | ProbeVerdict);
        if shows_a_run && self.spans.iter().all(|span| span.kind != SpanKind::Running) {
            self.open(SpanKind::Running, 0);
        }
        match event.event {
            SandboxCreated => self.spans.push(Span {
                kind: SpanKind::Sandbox,
                start_ms: at.saturating_sub(event.elapsed_ms.unwrap_or(0)),
                end_ms: Some(at),
            }),
            Pulling => self.open(SpanKind::Pull, at),
            Pulled | PullFailed => self.close(SpanKind::Pull, at),
            ContainerStarted => self.open(SpanKind::Running, at),
            HookStarted => self.open(hook, at),
            HookFinished | HookWarning | HookFailed | HookAbandoned => self.close(hook, at),
            SignalSent => self.open(SpanKind::Signalled, at),
            ContainerExited => self.spans.iter_mut().for_each(|span| span.end_ms = span.end_ms.or(Some(at))),
            _ => {}
        }
        self.marks.extend(mark(event).map(|(kind, label)| Mark { kind, at_ms: at, label }));
    }
}

fn mark(event: &Event) -> Option<(MarkKind, String)> {
    use EventKind::*;
    let cause = event.cause.as_deref().unwrap_or_default();
    let name = |thing: Option<String>| thing.unwrap_or_default();
    let (hook, probe, signal) = (
        name(event.hook.map(|it| it.to_string())),
        name(event.probe.map(|it| it.to_string())),
        name(event.signal.map(|it| it.to_string())),
    );
    let took = length(event.elapsed_ms.unwrap_or(0));
    Some(match event.event {
        SandboxCreated => (MarkKind::Note, "sandbox up".into()),
        Pulled => (MarkKind::Note, format!("pulled in {took}")),
        ContainerStarted => (MarkKind::Note, if event.restart_count > Some(0) { "restart" } else { "start" }.into()),
        HookFinished | HookWarning => (MarkKind::Note, format!("{hook} done")),
        HookFailed => (MarkKind::Bad, format!("{hook} failed ({cause})")),
        HookAbandoned => (MarkKind::Note, format!("{hook} abandoned ({cause})")),
        ProbeVerdict if event.level == Level::Info => (MarkKind::Good, format!("{probe} passed")),
        ProbeVerdict => (MarkKind::Bad, format!("{probe} failed ({cause})")),
        SignalSent => (MarkKind::Signal, signal),
        ContainerKilled => (MarkKind::Kill, format!("{signal} ({cause})")),
        ContainerExited if matches!(cause, "Completed" | "Error") => {
            (MarkKind::Exit, format!("exit {}", event.exit_code?))
        }
        ContainerExited => (MarkKind::Exit, format!("exit {} ({cause})", event.exit_code?)),
        PodEvicted => (MarkKind::Bad, "evicted".into()),
        OomKilled => (MarkKind::Bad, "out of memory".into()),
        BackOff => (MarkKind::Note, event.message.clone()),
        PodReady => (MarkKind::Good, "Ready".into()),
        ServicesLeft if event.level == Level::Info => (MarkKind::Note, "left its Services".into()),
        ServicesLeft => (MarkKind::Bad, format!("still in its Services ({cause})")),
        PodAdopted => (MarkKind::Note, "agent restarted".into()),
        PhaseChanged if event.level == Level::Warn || event.phase?.is_terminal() => {
            (MarkKind::Note, event.phase?.to_string())
        }
        PodRemoved => (MarkKind::Note, "removed".into()),
        PodRefused | PodBlocked | SandboxFailed | SandboxLost | PullFailed | ContainerFailed => {
            (MarkKind::Bad, format!("{}: {cause}", event.message))
        }
        _ => return None,
    })
}

impl Timeline {
    /// The latest life in a history, which may hold several pods of one name, or the life of that UID. `now` is the end of one that goes on.
    pub fn of(history: &[PodEvent], uid: Option<&str>, now: Wall) -> Option<Self> {
        let life = &PodEvent::latest_life(history, uid);
        let first = life.first()?;
        let mut timeline = Self {
            namespace: first.namespace.clone(),
            pod: first.pod.clone(),
            uid: first.uid.clone(),
            start: first.event.timestamp,
            end_ms: 0,
            rows: vec![Row::default()],
            stops: Vec::new(),
        };
        let mut last = timeline.start;
        for PodEvent { event, .. } in life {
            // Summing the gaps keeps the order even if the clock was set back.
            timeline.end_ms += event.timestamp.since(std::mem::replace(&mut last, event.timestamp)).as_millis() as u64;
            timeline.take(event);
        }
        if timeline.rows.iter().flat_map(|row| &row.spans).any(|span| span.end_ms.is_none()) {
            timeline.end_ms += now.since(last).as_millis() as u64;
        }
        for index in 0..timeline.stops.len() {
            timeline.stops[index].spent_by = timeline.expenses(&timeline.stops[index]);
        }
        Some(timeline)
    }

    fn take(&mut self, event: &Event) {
        let at = self.end_ms;
        let deadline_ms = at + event.grace_left_ms.unwrap_or(0);
        let open = self.stops.iter_mut().rfind(|stop| stop.end_ms.is_none() && stop.container == event.container);
        match (event.event, open) {
            (EventKind::PodStopping | EventKind::ContainerStopping, _) => {
                if event.container.is_none() {
                    self.rows.iter_mut().for_each(|row| row.close(SpanKind::Pull, at));
                }
                let (container, cause) = (event.container.clone(), event.cause.clone().unwrap_or_default());
                self.stops.push(Stop {
                    container,
                    cause,
                    start_ms: at,
                    deadline_ms,
                    end_ms: None,
                    spent_by: Vec::new(),
                });
            }
            (EventKind::GraceShortened, Some(stop)) => stop.deadline_ms = deadline_ms,
            (EventKind::PodStopped | EventKind::ContainerExited, Some(stop)) => stop.end_ms = Some(at),
            _ => {}
        }
        let index = self.rows.iter().position(|row| row.container == event.container).unwrap_or_else(|| {
            self.rows.push(Row { container: event.container.clone(), role: event.role, ..Row::default() });
            self.rows.len() - 1
        });
        self.rows[index].take(event, at);
    }

    /// Follows the slowest app, and then each sidecar that was still there.
    fn expenses(&self, stop: &Stop) -> Vec<Expense> {
        let end = stop.end_ms.unwrap_or(self.end_ms);
        let until = |row: &Row, kind| {
            let during = row.spans.iter().filter(|span| span.kind == kind && span.start_ms < end);
            during.map(|span| span.end_ms.unwrap_or(end).min(end)).max().unwrap_or(0)
        };
        let (sidecars, others): (Vec<&Row>, _) = self
            .rows
            .iter()
            .filter(|row| stop.container.is_none() || row.container == stop.container)
            .partition(|row| row.role == Some(Role::Sidecar));
        let slowest = others.into_iter().max_by_key(|row| until(row, SpanKind::Running));
        let (mut reached, mut expenses) = (stop.start_ms, Vec::new());
        for row in slowest.into_iter().chain(sidecars.into_iter().rev()) {
            let began = row
                .spans
                .iter()
                .rfind(|span| span.kind == SpanKind::Running && span.start_ms < end)
                .map_or(0, |span| span.start_ms);
            let last = |kind| row.marks.iter().rfind(|mark| mark.kind == kind && (began..=end).contains(&mark.at_ms));
            let ending = match (last(MarkKind::Signal), last(MarkKind::Kill)) {
                (Some(signal), Some(_)) => format!("ignoring {} until it was killed", signal.label),
                (Some(signal), None) => format!("exiting after {}", signal.label),
                (None, Some(_)) => "being killed by force".to_owned(),
                (None, None) => "running on".to_owned(),
            };
            for (kind, on) in [(SpanKind::PreStop, "its preStop hook".to_owned()), (SpanKind::Running, ending)] {
                if let Some(ms) = until(row, kind).checked_sub(reached).filter(|&ms| ms > 0) {
                    reached += ms;
                    expenses.push(Expense { container: row.name().to_owned(), on, ms });
                }
            }
        }
        expenses
    }

    /// Who spent the last grace period, in one sentence.
    pub fn account(&self) -> Option<String> {
        self.stops.last().map(Stop::account)
    }
}

impl Stop {
    fn account(&self) -> String {
        let (grace, used) =
            (self.deadline_ms - self.start_ms, self.spent_by.iter().map(|expense| expense.ms).sum::<u64>());
        let total = match used {
            0 => return format!("None of the {} grace period was needed.", length(grace)),
            _ if used >= grace => format!("The {} grace period ran out", length(grace)),
            _ => format!(
                "{} of the {} grace period {} used",
                length(used),
                length(grace),
                if self.end_ms.is_some() { "was" } else { "has been" }
            ),
        };
        let spent = |expense: &Expense| format!("{} spent {} on {}", expense.container, length(expense.ms), expense.on);
        format!("{total}: {}.", self.spent_by.iter().map(spent).collect::<Vec<_>>().join("; "))
    }
}
