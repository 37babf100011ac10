//! A line of the log. tracing-subscriber's own JSON has upper-case levels, and its text passes control codes on.

use std::fmt::{self, Write};

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};
use tracing_subscriber::Registry;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent};

use super::Format;
use crate::clock;
use crate::pod::Wall;
use crate::text::{Colour, Palette, clipped, printable, printable_json};

#[derive(Clone, Copy)]
pub struct Style {
    pub format: Format,
    pub palette: Palette,
}

impl FormatEvent<Registry, DefaultFields> for Style {
    fn format_event(
        &self,
        _: &FmtContext<'_, Registry, DefaultFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields::default();
        event.record(&mut fields);
        fields.0.sort_by_key(|(key, _)| *key != "event");
        writeln!(writer, "{}", self.render(*event.metadata().level(), &fields))
    }
}

impl Style {
    pub fn render(self, level: Level, fields: &Fields) -> String {
        let (time, level) = (clock::now().wall, level.as_str().to_ascii_lowercase());
        if self.format == Format::Text {
            let subject = ["pod", "container"].iter().filter_map(|key| fields.get(key)).collect::<Vec<_>>().join("/");
            let message = fields.get("message").unwrap_or("");
            return readable(self.palette, time, &level, &subject, message, fields.get("cause"));
        }
        let mut json = format!(r#"{{"timestamp":"{:.3}","level":"{level}""#, time.timestamp());
        for (key, value) in &fields.0 {
            let _ = write!(json, r#","{key}":{value}"#);
        }
        printable_json(json + "}")
    }
}

/// One line's keys and values, in order.
#[derive(Default)]
pub struct Fields(pub Vec<(&'static str, Value)>);

impl Fields {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| *name == key)?.1.as_str()
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push((field.name(), clipped(value).into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.push((field.name(), value.into()));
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
    let colour = match level {
        "info" => None,
        "debug" => Some(Colour::Dim),
        "warn" => Some(Colour::Yellow),
        _ => Some(Colour::Red),
    };
    if let Some(colour) = colour {
        line += &palette.paint(colour, format_args!("{level} "));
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
