//! `podward image import`, and the process that imports for the agent.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use nix::sys::prctl;
use nix::sys::signal::Signal;

use super::Root;
use super::progress::import_bar;
use crate::agent::ImportOutcome;
use crate::runtime::{Runtime, plain_file};
use crate::server::Client;
use crate::server::protocol::ImagesImported;
use crate::spec::ImageRef;

/// Load an image from a tar and unpack it, with no registry
#[derive(clap::Args)]
#[command(after_help = "A running agent also imports what is copied to images/ in its root dir.

Examples:
  podward image import app.tar.zst
  docker save app:1.2 | podward image import -")]
pub struct Args {
    /// A Docker or OCI archive, plain, gzip or zstd, or - for standard input
    tar: PathBuf,
    /// Name the image this, whatever the archive says
    #[arg(long)]
    name: Option<ImageRef>,
}

pub(super) async fn run(Args { tar, name }: Args, root: &Root) -> Result<ExitCode> {
    let (failed, bar) = (|| format!("cannot import {}", tar.display()), import_bar());
    let imported = async {
        let file = File::open(if tar == Path::new("-") { Path::new("/dev/stdin") } else { &tar });
        let archive = plain_file(file.with_context(failed)?, root.layout.root(), &bar).with_context(failed)?;
        root.connected(async |connection, _| {
            let names = connection.runtime.import(archive, name, &bar).await.with_context(failed)?;
            // Without this, a pod that waits finds its image within seconds.
            let _ = Client::ask(&root.layout, &ImagesImported).and_then(|mut agent| agent.one());
            Ok(names)
        })
        .await
    };
    let names = imported.await;
    bar.finish_and_clear();
    names?.iter().try_for_each(|name| writeln!(io::stdout(), "{name}"))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn for_agent(socket: &Path, root: &Root) -> Result<ExitCode> {
    // The next agent starts over. If memory runs out, this is the process to end.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let _ = (prctl::set_name(c"podward-import"), std::fs::write("/proc/self/oom_score_adj", "1000"));
    let imported = async {
        let (file, bar) = (io::stdin().as_fd().try_clone_to_owned()?.into(), ProgressBar::hidden());
        let archive = plain_file(file, root.layout.root(), &bar)?;
        Runtime::new(socket, root.config.request_timeout).import(archive, None, &bar).await
    };
    writeln!(io::stdout(), "{}", serde_json::to_string(&ImportOutcome::of(imported.await))?)?;
    Ok(ExitCode::SUCCESS)
}
