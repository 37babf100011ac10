//! The log on stderr: one flat JSON object a line, or readable text on a terminal.
//!
//! Log with `tracing`'s macros, and give every line an `event`.

mod format;
mod writer;

use std::io::{IsTerminal, stderr};
use std::sync::OnceLock;

use format::Style;
pub use format::{readable, with_cause};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
pub use writer::{flush, progress_bars};

use crate::text::Palette;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

/// Starts the log. Panics go there too.
pub fn start(format: Option<Format>, level: Level) {
    let format = format.unwrap_or(if stderr().is_terminal() { Format::Text } else { Format::Json });
    let style = Style { format: *FORMAT.get_or_init(|| format), palette: Palette::of(&stderr()) };
    writer::start(style);
    let level = match level {
        Level::Error => tracing::Level::ERROR,
        Level::Warn => tracing::Level::WARN,
        Level::Info => tracing::Level::INFO,
        Level::Debug => tracing::Level::DEBUG,
    };
    // A library's event could quote a request, and with it a Secret.
    let own_events = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer().event_format(style).with_writer(|| writer::Queue);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(own_events));
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(event = "panic", cause = %panic, "podward has hit a bug and exits; pods keep running");
        flush();
        // A half-dead agent would look healthy. One that is started again recovers from its records.
        std::process::exit(1);
    }));
}

/// `None` for a command that has no log.
pub fn format() -> Option<Format> {
    FORMAT.get().copied()
}
