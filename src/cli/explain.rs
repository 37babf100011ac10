//! `podward explain`: what a manifest will do, before it runs.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::{Globals, note};
use crate::simulation::pod::explain;
use crate::spec::{Object, Service};
use crate::text::{Colour, Palette, printable, width_of, wrap};
use crate::{clock, manifest};

const NEXT_RUNS: usize = 5;

/// Show a manifest's start order, stop order, next runs, and the arithmetic of its probes and grace period
#[derive(clap::Args)]
#[command(after_help = "Example:\n  podward explain pod.yaml")]
pub struct Args {
    /// Manifest files, folders of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let (settings, loaded) = (globals.config()?.pods, manifest::read_all(&args.files, None));
    let (palette, width) = (Palette::of(&stdout()), width_of(&stdout()));
    let services: Vec<&Service> = loaded.objects.iter().filter_map(Object::service).collect();
    let mut blocks = Vec::new();
    for (object, spec) in loaded.objects.iter().filter_map(|object| Some((object, object.pod_spec()?))) {
        blocks.push(palette.paint(Colour::Bold, object.key()));
        if let Object::CronJob(cron) = object {
            let zone = cron.spec.time_zone.clone().unwrap_or_else(clock::zone);
            let ticks =
                std::iter::successors(Some(clock::now().wall.timestamp()), |&it| cron.spec.schedule.next(&zone, it));
            let rows: String = ticks.skip(1).take(NEXT_RUNS).map(|tick| format!("\n  {}", zone.show(tick))).collect();
            let title = if cron.spec.suspend { "Next runs, if it were not suspended" } else { "Next runs" };
            blocks.push(palette.paint(Colour::Cyan, title) + &rows);
        }
        let selects = |service: &&Service| {
            service.metadata.namespace == object.metadata().namespace
                && object.pod_labels().is_some_and(|labels| service.spec.selects(labels))
        };
        let services: Vec<_> = services.iter().copied().filter(selects).map(|it| it.metadata.name.clone()).collect();
        for section in explain(spec, &services, settings) {
            let labels = section.rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0).min(28);
            let rows = section.rows.iter().map(|(label, text)| {
                let label = printable(label);
                format!(
                    "\n  {label:labels$}  {}",
                    wrap(&printable(text), width.saturating_sub(labels + 4)).join(&format!("\n    {:labels$}", ""))
                )
            });
            blocks.push(palette.paint(Colour::Cyan, printable(&section.title)) + &rows.collect::<String>());
        }
    }
    if !blocks.is_empty() {
        writeln!(stdout(), "{}", blocks.join("\n\n"))?;
    } else if !loaded.has_errors() {
        note("The files hold no Pod, Job or other workload.");
    }
    loaded.diagnostics.iter().for_each(|diagnostic| note(&format!("\n{diagnostic}")));
    Ok(if loaded.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
