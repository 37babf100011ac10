//! The log on stderr: one flat JSON object a line, or readable text on a terminal.
//!
//! Log with `tracing`'s macros, and give every line an `event`.

mod writer;

use std::fmt::{self, Write};
use std::io::{IsTerminal, stderr};
use std::sync::OnceLock;

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Level, Metadata, span};
pub use writer::{flush, progress_bars};

use crate::clock;
use crate::pod::Wall;
use crate::text::{Colour, Palette, printable};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Text,
}

static STYLE: OnceLock<(Format, Palette)> = OnceLock::new();

/// Starts the log. Panics go there too.
pub fn start(format: Option<Format>) {
    let format = format.unwrap_or(if stderr().is_terminal() { Format::Text } else { Format::Json });
    STYLE.get_or_init(|| (format, Palette::of(&stderr())));
    writer::start();
    let _ = tracing::subscriber::set_global_default(Log);
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(event = "panic", cause = %panic, "podward has hit a bug and exits; pods keep running");
        flush();
        // A half-dead agent would look healthy. One that is started again recovers from its records.
        std::process::exit(1);
    }));
}

/// `None` for a command that has no log.
pub fn format() -> Option<Format> {
    STYLE.get().map(|&(format, _)| format)
}

/// One line's keys and values, in order.
#[derive(Default)]
pub struct Line(pub Vec<(&'static str, Value)>);

impl Line {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| *name == key)?.1.as_str()
    }

    fn render(&self, level: Level) -> String {
        let (time, level) = (clock::now().wall, level.as_str().to_ascii_lowercase());
        if let Some(&(Format::Text, palette)) = STYLE.get() {
            let subject = [self.get("pod"), self.get("container")].into_iter().flatten().collect::<Vec<_>>().join("/");
            return readable(palette, time, &level, &subject, self.get("message").unwrap_or(""), self.get("cause"));
        }
        let mut json = format!(r#"{{"timestamp":"{:.3}","level":"{level}""#, time.timestamp());
        for (key, value) in &self.0 {
            let _ = write!(json, r#","{key}":{value}"#);
        }
        json + "}"
    }
}

/// One line of the readable log. Times are in UTC.
pub fn readable(
    palette: Palette,
    time: Wall,
    level: &str,
    subject: &str,
    message: &str,
    cause: Option<&str>,
) -> String {
    let mut line = palette.paint(Colour::Dim, time.timestamp().strftime("%H:%M:%S%.3f "));
    if level != "info" {
        line += &palette.paint(if level == "warn" { Colour::Yellow } else { Colour::Red }, format_args!("{level} "));
    }
    if !subject.is_empty() {
        line += &palette.paint(Colour::Bold, format_args!("{} ", printable(subject)));
    }
    line + &printable(&with_cause(message, cause))
}

pub fn with_cause(message: &str, cause: Option<&str>) -> String {
    // An exit's reason adds nothing to its code.
    let cause = cause.filter(|cause| !matches!(*cause, "Error" | "Completed") && !message.contains(cause));
    cause.map_or(message.to_owned(), |cause| format!("{message}: {cause}"))
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.push((field.name(), value.into()));
    }
}

/// Takes podward's own events. A library's could quote a request, and with it a Secret.
struct Log;

impl tracing::Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn max_level_hint(&self) -> Option<tracing::metadata::LevelFilter> {
        Some(Level::INFO.into())
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = Line::default();
        event.record(&mut line);
        line.0.sort_by_key(|(key, _)| *key != "event");
        writer::write(line.render(*event.metadata().level()));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
