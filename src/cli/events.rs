//! `podward events`: the lifecycle events that the agent keeps.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::Result;

use super::Globals;
use super::select::{self, Namespaces};
use crate::log::readable;
use crate::pod::Level;
use crate::server::protocol::{Events, Scope};
use crate::spec::Kind;
use crate::text::{Palette, printable_json};
use crate::worker::io::PodEvent;

/// Print what has happened to pods, also to those that are gone
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  podward events web\n  podward events -A -f -o json")]
pub struct Args {
    /// Only this pod's
    #[arg(num_args = 0..=2, value_name = "POD")]
    words: Vec<String>,
    #[command(flatten)]
    namespaces: Namespaces,
    /// Keep printing new events
    #[arg(short, long, short_alias = 'w', alias = "watch")]
    follow: bool,
    /// One object a line, with the log's keys
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
}

pub fn history(globals: &Globals, scope: Scope) -> Result<Vec<PodEvent>> {
    globals.ask(&Events { scope, follow: false })?.one()
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let name = match &select::objects(&args.words)[..] {
        [] => None,
        [(Kind::Pod, name)] => Some(name.clone()),
        _ => select::wrong_usage("name one pod, or none for all"),
    };
    let mut client = globals.ask(&Events { scope: args.namespaces.scope(name), follow: args.follow })?;
    let (palette, mut is_empty) = (Palette::of(&stdout()), true);
    while let Some(events) = client.next()? {
        is_empty &= events.is_empty();
        for whole @ PodEvent { event, namespace, pod, .. } in &events {
            let subject = [args.namespaces.all_namespaces.then_some(namespace), Some(pod), event.container.as_ref()];
            let subject = subject.into_iter().flatten().cloned().collect::<Vec<_>>().join("/");
            let level = if event.level == Level::Warn { "warn" } else { "info" };
            let line = match args.output {
                Some(Format::Json) => printable_json(serde_json::to_string(whole)?),
                None => readable(palette, event.timestamp, level, &subject, &event.message, event.cause.as_deref()),
            };
            writeln!(stdout(), "{line}")?;
        }
    }
    if is_empty {
        super::note("No events.");
    }
    Ok(ExitCode::SUCCESS)
}
