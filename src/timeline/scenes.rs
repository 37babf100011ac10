//! Cuts a life into the stretches in which something happened, so that a day's quiet does not flatten a start.

use std::ops::RangeInclusive;

use super::{MarkKind, Row, SpanKind, Stop, Timeline, length};
use crate::pod::Wall;

/// A longer quiet ends a scene, unless a hook, a pull or a stop is under way.
const QUIET_MS: u64 = 8000;
/// Besides the first.
const LATEST_SCENES: usize = 3;
const MAX_NOTES: usize = 8;

pub struct Scene<'a> {
    timeline: &'a Timeline,
    range: RangeInclusive<u64>,
    /// Marks at a stop's first instant belong to the stop.
    ends_before: u64,
    pub stop: Option<&'a Stop>,
    /// Scenes that were left out before this one.
    pub skipped: usize,
}

impl Timeline {
    pub(super) fn scenes(&self) -> Vec<Scene<'_>> {
        let spans = self.rows.iter().flat_map(|row| &row.spans).filter(|span| span.kind != SpanKind::Running);
        let marks = self.rows.iter().flat_map(|row| &row.marks).map(|mark| (mark.at_ms, mark.at_ms));
        let mut busy: Vec<(u64, u64)> =
            spans.map(|span| (span.start_ms, span.end_ms.unwrap_or(self.end_ms))).chain(marks).collect();
        busy.extend(self.stops.iter().map(|stop| (stop.start_ms, stop.end_ms.unwrap_or(self.end_ms))).chain([(0, 0)]));
        busy.sort();
        let mut scenes: Vec<Scene> = Vec::new();
        for (start, end) in busy {
            let stop = self.stops.iter().find(|stop| stop.start_ms == start);
            match scenes.last_mut() {
                Some(scene)
                    if start <= scene.range.end() + QUIET_MS && (stop.is_none() || *scene.range.start() == start) =>
                {
                    scene.range = *scene.range.start()..=end.max(*scene.range.end());
                    scene.stop = scene.stop.or(stop);
                }
                previous => {
                    if let Some(previous) = previous {
                        (previous.ends_before, previous.range) =
                            (start, *previous.range.start()..=start.min(*previous.range.end()));
                    }
                    scenes.push(Scene { timeline: self, range: start..=end, ends_before: u64::MAX, stop, skipped: 0 });
                }
            }
        }
        let skipped = scenes.drain(1..scenes.len().saturating_sub(LATEST_SCENES).max(1)).count();
        scenes.iter_mut().skip(1).take(1).for_each(|scene| scene.skipped = skipped);
        scenes
    }
}

impl Scene<'_> {
    pub fn title(&self) -> String {
        let (start, time) = (*self.range.start(), |at: u64| Wall(self.timeline.start.0 + at as i64).timestamp());
        match self.stop {
            Some(stop) => {
                let whose = stop.container.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
                format!("Stop{whose} at {} UTC, because {}", time(start).strftime("%H:%M:%S"), stop.cause)
            }
            None if start == 0 && self.timeline.uid.is_empty() => {
                format!("Rollout at {} UTC", time(start).strftime("%Y-%m-%d %H:%M:%S"))
            }
            None if start == 0 => format!("Start at {} UTC", time(start).strftime("%Y-%m-%d %H:%M:%S")),
            None => format!("{} later, at {} UTC", length(start), time(start).strftime("%H:%M:%S")),
        }
    }

    pub fn length(&self) -> String {
        length(self.range.end() - self.range.start())
    }

    /// From 0 to 1.
    fn place(&self, at: u64) -> f64 {
        let (start, end) = (*self.range.start(), *self.range.end());
        (at.clamp(start, end) - start) as f64 / (end - start).max(1) as f64
    }

    /// Where the grace deadline is drawn, if it is in view, and its label.
    pub fn deadline(&self) -> Option<(Option<f64>, String)> {
        let stop = self.stop?;
        let place = self.range.contains(&stop.deadline_ms).then(|| self.place(stop.deadline_ms));
        Some((place, format!("grace ends at {}", length(stop.deadline_ms - stop.start_ms))))
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.timeline.rows.iter().filter(|row| !self.spans(row).is_empty() || !self.notes(row).is_empty())
    }

    /// In the order in which they are drawn over each other.
    pub fn spans(&self, row: &Row) -> Vec<(SpanKind, f64, f64)> {
        let shown =
            row.spans.iter().filter(|span| span.start_ms <= *self.range.end() && span.start_ms < self.ends_before);
        let shown = shown.filter(|span| span.end_ms.is_none_or(|end| end >= *self.range.start()));
        let mut spans: Vec<_> = shown
            .map(|span| (span.kind, self.place(span.start_ms), span.end_ms.map_or(1.0, |end| self.place(end))))
            .collect();
        spans.sort_by_key(|&(kind, ..)| kind);
        spans
    }

    fn marks_of<'a>(&self, row: &'a Row) -> impl Iterator<Item = &'a super::Mark> {
        row.marks.iter().filter(|mark| self.range.contains(&mark.at_ms) && mark.at_ms < self.ends_before)
    }

    pub fn marks(&self, row: &Row) -> Vec<(MarkKind, f64)> {
        let mut marks: Vec<_> = self
            .marks_of(row)
            .filter(|mark| mark.kind != MarkKind::Note)
            .map(|mark| (mark.kind, self.place(mark.at_ms)))
            .collect();
        marks.sort_by_key(|&(kind, _)| kind);
        marks
    }

    /// The row in words, with times from the scene's start.
    pub fn notes(&self, row: &Row) -> Vec<String> {
        let mut notes: Vec<String> = self
            .marks_of(row)
            .map(|mark| format!("{} {}", length(mark.at_ms - self.range.start()), mark.label))
            .collect();
        if notes.len() > MAX_NOTES {
            let left_out = notes.len() - MAX_NOTES + 1;
            notes.splice(2..2 + left_out, [format!("({left_out} more)")]);
        }
        let open = row.spans.iter().filter(|span| span.end_ms.is_none() && self.range.contains(&span.start_ms));
        notes.extend(open.filter_map(|span| {
            let what = match span.kind {
                SpanKind::Pull => "pull",
                SpanKind::PostStart => "postStart",
                SpanKind::PreStop => "preStop",
                _ => return None,
            };
            Some(format!("{what} still running after {}", length(self.timeline.end_ms - span.start_ms)))
        }));
        notes
    }
}
