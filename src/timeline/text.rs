//! The timeline for a terminal.

use super::scenes::Scene;
use super::{MarkKind, Row, SpanKind, Timeline};
use crate::text::{Colour, Palette, pack, printable, wrap};

const MAX_NAME_LENGTH: usize = 16;
const DEADLINE: (char, Colour) = ('┃', Colour::Red);
const LEGEND: [&str; 10] = [
    "░ pull or sandbox",
    "━ running",
    "▒ hook",
    "✓ passed",
    "✗ failed",
    "▼ signal",
    "╌ stopping",
    "● exit",
    "K killed",
    "┃ deadline",
];

fn span_glyph(kind: SpanKind) -> (char, Colour) {
    match kind {
        SpanKind::Running => ('━', Colour::Green),
        SpanKind::Signalled => ('╌', Colour::Yellow),
        SpanKind::Sandbox | SpanKind::Pull => ('░', Colour::Blue),
        SpanKind::PostStart | SpanKind::PreStop => ('▒', Colour::Magenta),
    }
}

fn mark_glyph(kind: MarkKind) -> (char, Colour) {
    match kind {
        MarkKind::Good | MarkKind::Note => ('✓', Colour::Green),
        MarkKind::Bad => ('✗', Colour::Red),
        MarkKind::Signal => ('▼', Colour::Yellow),
        MarkKind::Exit => ('●', Colour::Bold),
        MarkKind::Kill => ('K', Colour::Red),
    }
}

impl Row {
    /// The pods of a rollout differ at the end of their names.
    fn short_name(&self, width: usize) -> &str {
        self.pod.as_ref().map_or(self.name(), |pod| &pod[pod.len().saturating_sub(width)..])
    }
}

impl Timeline {
    pub fn to_text(&self, width: usize, palette: Palette) -> String {
        let names = self.rows.iter().map(|row| row.name().len()).max().unwrap_or(0).min(MAX_NAME_LENGTH);
        let room = width.max(60) - names - 4;
        let (chart, notes) = (room * 9 / 20, room - room * 9 / 20);
        let mut lines = vec![palette.paint(Colour::Bold, format_args!("Timeline of {}/{}", self.namespace, self.pod))];
        for scene in self.scenes() {
            lines.push(String::new());
            if scene.skipped > 0 {
                lines.extend([format!("({} more stretches are in -o json)", scene.skipped), String::new()]);
            }
            lines.extend(wrap(&printable(&scene.title()), width).iter().map(|line| palette.paint(Colour::Bold, line)));
            let deadline = scene.deadline().map(|(_, label)| label).unwrap_or_default();
            let axis = format!("{:names$}  0{:>rest$}  {deadline}", "", scene.length(), rest = chart - 1);
            lines.push(palette.paint(Colour::Dim, axis.trim_end()));
            for row in scene.rows() {
                let said: Vec<String> = scene.notes(row).iter().map(|note| printable(note).into_owned()).collect();
                let mut said = pack(&said, ", ", notes).into_iter();
                let first = format!(
                    "{:names$.names$}  {}  {}",
                    row.short_name(names),
                    draw(&scene, row, chart, palette),
                    said.next().unwrap_or_default()
                );
                lines.push(first.trim_end().to_owned());
                lines.extend(said.map(|line| format!("{:indent$}{line}", "", indent = names + chart + 4)));
            }
            lines.extend(scene.stop.iter().flat_map(|stop| wrap(&printable(&stop.account()), width)));
        }
        lines.push(String::new());
        lines.extend(pack(&LEGEND, "  ", width).iter().map(|line| palette.paint(Colour::Dim, line)));
        lines.join("\n")
    }
}

fn draw(scene: &Scene, row: &Row, width: usize, palette: Palette) -> String {
    let column = |place: f64| (place * (width - 1) as f64).round() as usize;
    let mut cells = vec![(' ', Colour::Dim); width];
    for (kind, from, to) in scene.spans(row) {
        cells[column(from)..=column(to)].fill(span_glyph(kind));
    }
    if let Some((Some(place), _)) = scene.deadline() {
        cells[column(place)] = DEADLINE;
    }
    for (kind, place) in scene.marks(row) {
        cells[column(place)] = mark_glyph(kind);
    }
    cells
        .chunk_by(|a, b| a.1 == b.1)
        .map(|run| palette.paint(run[0].1, run.iter().map(|cell| cell.0).collect::<String>()))
        .collect()
}
