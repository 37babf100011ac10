//! `podward timeline`: a pod's life as a chart.

use std::collections::BTreeMap;
use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::select::{self, OneObject};
use super::{Globals, events, note};
use crate::server::protocol::{Get, Scope};
use crate::text::{Palette, printable, printable_json, width_of};
use crate::timeline::Timeline;
use crate::worker::io::PodEvent;
use crate::{clock, log};

/// A `run` of many pods would bury its own output under more than this.
const MAX_AFTER_RUN: usize = 5;

/// Chart a pod's start, probes, hooks, signals and exits, also after it is gone, or a workload's latest rollout
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  podward timeline web\n  podward timeline web -o svg > web.svg\n  podward timeline deploy/web"
)]
pub struct Args {
    #[command(flatten)]
    pod: OneObject,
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
    let timeline = if key.kind.is_workload() {
        let timeline = Timeline::of_rollout(&key, &events::history_of(globals, &key)?, clock::now().wall);
        timeline.with_context(|| key.not_found())?
    } else {
        let pod = select::pod_for(globals, &key)?;
        let listed = globals.ask(&Get { scope: Scope::of(&pod), watch: false })?.one()?.pods.pop();
        let (uid, history) = (listed.map(|it| it.view.metadata.uid), events::history(globals, Scope::of(&pod))?);
        Timeline::of(&history, uid.as_deref(), clock::now().wall).with_context(|| pod.not_found())?
    };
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
    let mut pods = BTreeMap::<_, Vec<_>>::new();
    history.iter().filter(|it| !it.pod.is_empty()).for_each(|it| pods.entry(it.key()).or_default().push(it.clone()));
    log::flush();
    for (number, events) in pods.values().enumerate() {
        let Some(timeline) = Timeline::of(events, None, clock::now().wall) else { continue };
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
