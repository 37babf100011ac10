//! The timeline as a picture.

use super::{MarkKind, SpanKind, Timeline};
use crate::text::{pack, printable, wrap};

const WIDTH: f64 = 1100.0;
const MARGIN: f64 = 20.0;
const CHART_LEFT: f64 = 160.0;
const CHART_WIDTH: f64 = 480.0;
const LINE: f64 = 16.0;
/// In characters.
const NOTES_WIDTH: usize = 58;
const FULL_WIDTH: usize = 140;
const RED: &str = "#c62828";
const GREY: &str = "#616161";

const SPANS: [(SpanKind, &str); 4] = [
    (SpanKind::Pull, "pull or sandbox"),
    (SpanKind::Running, "running"),
    (SpanKind::PreStop, "hook"),
    (SpanKind::Signalled, "stopping"),
];
const MARKS: [(MarkKind, &str); 5] = [
    (MarkKind::Good, "passed"),
    (MarkKind::Bad, "failed"),
    (MarkKind::Signal, "signal"),
    (MarkKind::Exit, "exit"),
    (MarkKind::Kill, "killed"),
];

/// Grows downwards; `y` is the baseline of the current line.
struct Canvas {
    body: String,
    y: f64,
}

impl Canvas {
    fn text(&mut self, x: f64, text: &str, attributes: &str) {
        // XML has no way to write these two either.
        let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        self.body += &format!("<text x=\"{x:.1}\" y=\"{}\" {attributes}>{text}</text>\n", self.y);
    }

    fn lines(&mut self, x: f64, lines: &[String], attributes: &str) {
        for line in lines {
            self.text(x, line, attributes);
            self.y += LINE;
        }
    }

    fn span(&mut self, kind: SpanKind, x: f64, width: f64) {
        let fill = match kind {
            SpanKind::Running => "#81c784",
            SpanKind::Signalled => "#ffb74d",
            SpanKind::Sandbox | SpanKind::Pull => "#90caf9",
            SpanKind::PostStart | SpanKind::PreStop => "#ba68c8",
        };
        self.body += &format!(
            "<rect x=\"{x:.1}\" y=\"{}\" width=\"{:.1}\" height=\"14\" fill=\"{fill}\"/>\n",
            self.y - 11.0,
            width.max(2.0)
        );
    }

    fn mark(&mut self, kind: MarkKind, x: f64) {
        let (shape, fill, stroke) = match kind {
            MarkKind::Good | MarkKind::Note => ("m-5 0l4 4l7-9", "none", "#1b5e20"),
            MarkKind::Bad => ("m-4-4l8 8m0-8l-8 8", "none", RED),
            MarkKind::Signal => ("m-4-8h8l-4 7z", "#e65100", "#e65100"),
            MarkKind::Exit => ("m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", "#212121", "#212121"),
            MarkKind::Kill => ("m-5-5h10v10h-10z", RED, RED),
        };
        self.body += &format!(
            "<path d=\"M{x:.1} {}{shape}\" fill=\"{fill}\" stroke=\"{stroke}\" stroke-width=\"2\"/>\n",
            self.y - 4.0
        );
    }
}

impl Timeline {
    pub fn to_svg(&self) -> String {
        let (x, grey) = (|place: f64| CHART_LEFT + place * CHART_WIDTH, format!("fill=\"{GREY}\""));
        let notes_left = x(1.0) + MARGIN;
        let mut canvas = Canvas { body: String::new(), y: 30.0 };
        canvas.lines(
            MARGIN,
            &[format!("Timeline of {}/{}", self.namespace, self.pod)],
            "font-size=\"16\" font-weight=\"bold\"",
        );
        for scene in self.scenes() {
            canvas.y += LINE;
            if scene.skipped > 0 {
                canvas.lines(
                    MARGIN,
                    &[format!("({} more stretches are in -o json)", scene.skipped), String::new()],
                    &grey,
                );
            }
            canvas.lines(MARGIN, &[scene.title()], "font-weight=\"bold\"");
            canvas.text(x(0.0), "0", &grey);
            canvas.text(x(1.0), &scene.length(), &format!("{grey} text-anchor=\"end\""));
            let (deadline, label) = scene.deadline().unwrap_or_default();
            canvas.lines(notes_left, &[label], &format!("fill=\"{RED}\""));
            let top = canvas.y - 10.0;
            for row in scene.rows() {
                canvas.y += 6.0;
                canvas.text(MARGIN, &format!("{:.18}", row.name()), "");
                scene.spans(row).into_iter().for_each(|(kind, from, to)| canvas.span(kind, x(from), x(to) - x(from)));
                scene.marks(row).into_iter().for_each(|(kind, place)| canvas.mark(kind, x(place)));
                let notes = pack(&scene.notes(row), ", ", NOTES_WIDTH);
                canvas.y += if notes.is_empty() { LINE } else { 0.0 };
                canvas.lines(notes_left, &notes, "");
            }
            if let Some(place) = deadline {
                canvas.body += &format!(
                    "<path d=\"M{:.1} {top}V{}\" stroke=\"{RED}\" stroke-dasharray=\"4 3\"/>\n",
                    x(place),
                    canvas.y - 8.0
                );
            }
            canvas.y += 6.0;
            canvas.lines(MARGIN, &scene.stop.map(|stop| wrap(&stop.account(), FULL_WIDTH)).unwrap_or_default(), "");
        }
        canvas.y += LINE;
        let mut left = MARGIN;
        let mut label = |canvas: &mut Canvas, text: &str| {
            canvas.text(left + 22.0, text, &grey);
            let next = left + 44.0 + 7.2 * text.len() as f64;
            std::mem::replace(&mut left, next)
        };
        for (kind, text) in SPANS {
            let at = label(&mut canvas, text);
            canvas.span(kind, at, 16.0);
        }
        for (kind, text) in MARKS {
            let at = label(&mut canvas, text);
            canvas.mark(kind, at + 10.0);
        }
        let height = canvas.y + MARGIN;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
             font-family=\"monospace\" font-size=\"12\" fill=\"#212121\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}</svg>",
            canvas.body
        )
    }
}
