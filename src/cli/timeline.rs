//! `podward timeline`: a pod's life as a chart.

use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::select::OnePod;
use super::{Globals, events, note};
use crate::server::protocol::Scope;
use crate::text::{Palette, printable, printable_json, width_of};
use crate::timeline::Timeline;
use crate::worker::io::PodEvent;
use crate::{clock, log};

/// A `run` of many pods would bury its own output under more than this.
const MAX_AFTER_RUN: usize = 5;

/// Chart a pod's start, probes, hooks, signals and exits, also after it is gone
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  podward timeline web\n  podward timeline web -o svg > web.svg")]
pub struct Args {
    #[command(flatten)]
    pod: OnePod,
    /// Instead of text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Svg,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let key = args.pod.key();
    let timeline = Timeline::of(&events::history(globals, Scope::of(&key))?, clock::now().wall)
        .with_context(|| key.not_found())?;
    let text = match args.output {
        None => timeline.to_text(width_of(&stdout()).min(120), Palette::of(&stdout())),
        Some(Format::Json) => printable_json(serde_json::to_string_pretty(&timeline)?),
        Some(Format::Svg) => timeline.to_svg(),
    };
    writeln!(stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

/// How `run` ends. A JSON log gets only the account of the grace period, so that it stays JSON.
pub fn show_after_run(history: &[PodEvent]) {
    let mut pods: Vec<&[PodEvent]> =
        history.chunk_by(|a, b| (&a.namespace, &a.pod) == (&b.namespace, &b.pod)).collect();
    pods.sort_by_key(|events| (&events[0].namespace, &events[0].pod));
    log::flush();
    for (number, events) in pods.iter().enumerate() {
        let Some(timeline) = Timeline::of(events, clock::now().wall) else { continue };
        let PodEvent { namespace, pod, .. } = &events[0];
        if log::format() == Some(log::Format::Json) {
            timeline
                .account()
                .into_iter()
                .for_each(|message| tracing::info!(event = "timeline", namespace, pod, message));
        } else if number < MAX_AFTER_RUN {
            note(&format!("\n{}", timeline.to_text(width_of(&stderr()).min(120), Palette::of(&stderr()))));
        } else {
            note(&format!("{pod}: {}", printable(&timeline.account().unwrap_or_default())));
        }
    }
}
