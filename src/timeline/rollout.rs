//! A workload's latest rollout as a chart, with a row for each pod that came or went.

use super::{Mark, MarkKind, Row, SpanKind, Timeline, mark};
use crate::pod::{EventKind, Wall};
use crate::spec::ObjectKey;
use crate::worker::io::PodEvent;

impl Timeline {
    /// `history` is that of the workload and its pods. If it was never rolled, this is its start.
    pub fn of_rollout(key: &ObjectKey, history: &[PodEvent], now: Wall) -> Option<Self> {
        let began = history.iter().rfind(|it| it.event.event == EventKind::RolloutStarted).or(history.first())?;
        let start = began.event.timestamp;
        let (namespace, pod, uid) = (key.namespace.clone(), key.short(), String::new());
        let mut timeline = Self { namespace, pod, uid, start, end_ms: 0, rows: Vec::new(), stops: Vec::new() };
        let mut uids = Vec::new();
        for whole @ PodEvent { event, uid, .. } in
            history.iter().filter(|it| it.event.timestamp >= start && !it.pod.is_empty())
        {
            if event.event == EventKind::PodAdopted {
                continue;
            }
            let at = event.timestamp.since(start).as_millis() as u64;
            let is_new = event.event == EventKind::PodAdded;
            let index = uids.iter().rposition(|known| known == uid).filter(|_| !is_new).unwrap_or_else(|| {
                let name = format!("{} {}", whole.key().name, if is_new { "new" } else { "old" });
                let row = timeline.rows.push_mut(Row { pod: Some(name), ..Row::default() });
                if !is_new {
                    row.open(SpanKind::Running, 0);
                }
                uids.push(uid.clone());
                uids.len() - 1
            });
            timeline.end_ms = timeline.end_ms.max(at);
            timeline.rows[index].take_of_pod(whole, at);
        }
        if timeline.rows.iter().flat_map(|row| &row.spans).any(|span| span.end_ms.is_none()) {
            timeline.end_ms = timeline.end_ms.max(now.since(start).as_millis() as u64);
        }
        // In the order of their replicas' turns, each successor below its predecessor.
        let replica = |row: &Row| row.name().rsplit_once(' ').map(|(name, _)| name.to_owned());
        let turns: Vec<_> = timeline.rows.iter().map(replica).collect();
        timeline.rows.sort_by_key(|row| (turns.iter().position(|it| *it == replica(row)), row.name().ends_with("new")));
        Some(timeline)
    }
}

impl Row {
    /// All of a pod's containers count as one.
    fn take_of_pod(&mut self, PodEvent { event, .. }: &PodEvent, at: u64) {
        use EventKind::*;
        let is_open = |kind| self.spans.iter().any(|span| span.kind == kind && span.end_ms.is_none());
        match event.event {
            ContainerStarted if !is_open(SpanKind::Running) => self.open(SpanKind::Running, at),
            SignalSent if is_open(SpanKind::Signalled) => {}
            SandboxCreated => {
                self.take(event, at);
                self.marks.pop();
            }
            Pulling | Pulled | PullFailed | SignalSent | PodReady | ContainerKilled => self.take(event, at),
            PodStopped => {
                self.spans.iter_mut().for_each(|span| span.end_ms = span.end_ms.or(Some(at)));
                self.marks.push(Mark { kind: MarkKind::Exit, at_ms: at, label: "stopped".into() });
            }
            BackOff => self.marks.push(Mark { kind: MarkKind::Bad, at_ms: at, label: "crashed".into() }),
            _ => {
                let bad = mark(event).filter(|(kind, _)| *kind == MarkKind::Bad);
                self.marks.extend(bad.map(|(kind, label)| Mark { kind, at_ms: at, label }));
            }
        }
    }
}
