//! `podward rollout` and `podward create job`.

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Globals;
use super::change::tell;
use super::select::{self, Namespace, Objects, OneObject};
use super::table::Table;
use crate::clock::parse_duration;
use crate::server::protocol::{CreateJob, RolloutRestart, RolloutStatus, RolloutUndo, VersionRow};
use crate::spec::{Kind, ObjectKey};
use crate::text::printable_yaml;

/// Follow, list, undo or repeat the updates of a workload
#[derive(clap::Subcommand)]
pub enum Command {
    /// Wait until the rollout is complete. At its progress deadline, fail and say why
    #[command(after_help = "Example:\n  podward rollout status deploy/web --timeout 2m")]
    Status {
        #[command(flatten)]
        objects: Objects,
        /// Then give up, and say what it waits for [default: no limit]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        timeout: Option<Duration>,
        /// With false, print how far it has come and return
        #[arg(short, long, default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        watch: bool,
    },
    /// List the revisions that are kept
    #[command(
        after_help = "Examples:\n  podward rollout history deploy/web\n  podward rollout history deploy/web --revision 2"
    )]
    History {
        #[command(flatten)]
        object: OneObject,
        /// Print this revision's template
        #[arg(long, value_name = "NUMBER")]
        revision: Option<u64>,
    },
    /// Go back to an earlier revision of an applied workload
    #[command(
        after_help = "Examples:\n  podward rollout undo deploy/web\n  podward rollout undo deploy/web --to-revision 2"
    )]
    Undo {
        #[command(flatten)]
        object: OneObject,
        /// [default: the one before the present]
        #[arg(long, value_name = "NUMBER")]
        to_revision: Option<u64>,
    },
    /// Replace every pod, as the workload's strategy says
    #[command(
        after_help = "Examples:\n  podward rollout restart deploy/web\n  podward rollout restart deploy -l app=shop"
    )]
    Restart {
        #[command(flatten)]
        objects: Objects,
    },
}

/// Start a CronJob's Job now
#[derive(clap::Subcommand)]
pub enum Create {
    /// Start a CronJob's Job now
    #[command(after_help = "Example:\n  podward create job --from cronjob/backup")]
    Job {
        /// [default: the CronJob's, with the time]
        name: Option<String>,
        /// The CronJob
        #[arg(long, value_name = "cronjob/NAME")]
        from: String,
        #[command(flatten)]
        namespace: Namespace,
    },
}

pub fn create(Create::Job { name, from, namespace }: Create, globals: &Globals) -> Result<ExitCode> {
    let cron_job = select::one_object(&[from], &namespace.namespace);
    if cron_job.kind != Kind::CronJob {
        select::wrong_usage("--from takes a CronJob, such as cronjob/backup");
    }
    tell(globals, &CreateJob { cron_job, name })
}

fn workload(key: ObjectKey) -> ObjectKey {
    match key.kind {
        kind if kind.is_workload() => key,
        Kind::Pod => select::wrong_usage("name a workload with its kind, such as deploy/web or sts/db"),
        kind => {
            select::wrong_usage(&format!("a {kind:?} is not rolled out; name a Deployment, StatefulSet or DaemonSet"))
        }
    }
}

pub fn run(command: Command, globals: &Globals) -> Result<ExitCode> {
    match command {
        Command::Status { objects, timeout, watch } => {
            let began = std::time::Instant::now();
            for (index, key) in objects.keys(globals, false)?.into_iter().map(workload).enumerate() {
                let spent = if index == 0 { Duration::ZERO } else { began.elapsed() };
                let timeout = timeout.filter(|limit| !limit.is_zero()).map(|limit| limit.saturating_sub(spent));
                status(globals, &RolloutStatus { key, timeout }, watch)?;
            }
        }
        Command::History { object, revision } => history(globals, &workload(object.key()), revision)?,
        Command::Undo { object, to_revision } => {
            tell(globals, &RolloutUndo { key: workload(object.key()), revision: to_revision.filter(|it| *it > 0) })?;
        }
        Command::Restart { objects } => {
            for key in objects.keys(globals, false)?.into_iter().map(workload).collect::<Vec<_>>() {
                tell(globals, &RolloutRestart(key))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn status(globals: &Globals, request: &RolloutStatus, watch: bool) -> Result<()> {
    let mut client = globals.ask(request)?;
    while let Some((line, is_last)) = client.next()? {
        if is_last || !watch {
            return Ok(writeln!(stdout(), "{line}")?);
        }
        super::note(&line);
    }
    bail!("the agent has stopped before the rollout was complete; the rollout goes on when it is back")
}

fn history(globals: &Globals, key: &ObjectKey, revision: Option<u64>) -> Result<()> {
    let versions = select::inspect(globals, key)?.versions;
    if let Some(number) = revision.filter(|number| *number > 0) {
        let version = versions.iter().find(|version| version.number == number);
        let version =
            version.with_context(|| format!("{key} has no revision {number}; leave --revision out for a list"))?;
        return Ok(writeln!(stdout(), "{}", printable_yaml(&version.template)?.trim_end())?);
    }
    let row = |VersionRow { number, cause, template }: VersionRow| {
        let containers = template["spec"]["containers"].as_array().into_iter().flatten();
        let images: Vec<_> = containers.filter_map(|container| container["image"].as_str()).collect();
        vec![String::new(), number.to_string(), images.join(","), cause.unwrap_or("<none>".into())]
    };
    Table::new(&["", "REVISION", "IMAGES", "CHANGE-CAUSE"], false, false).print(versions.into_iter().map(row).collect())
}
