//! `podward image import`, and the progress bars of imports and pulls.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};

use super::{Globals, StopSignals};
use crate::agent::Agent;
use crate::host::{Layout, nameless_file, require_root};
use crate::log::progress_bars;
use crate::runtime::Download;
use crate::spec::ImageRef;

const GZIP: &[u8] = &[0x1f, 0x8b];
const OTHER_COMPRESSIONS: [(&[u8], &str); 3] =
    [(&[0x28, 0xb5, 0x2f, 0xfd], "zstd"), (b"\xfd7zXZ", "xz"), (b"BZh9", "bzip2")];
const PULL_POLL: Duration = Duration::from_millis(200);

/// Manage images
#[derive(clap::Subcommand)]
pub enum Command {
    /// Load an image from a tar, with no registry
    #[command(after_help = "Examples:
  podward image import app.tar
  docker save app:1.2 | podward image import -")]
    Import {
        /// A Docker or OCI archive, perhaps gzipped, or - for standard input
        tar: PathBuf,
        /// Name the image this, whatever the archive says
        #[arg(long)]
        name: Option<ImageRef>,
    },
}

pub async fn run(Command::Import { tar, name }: Command, globals: &Globals) -> Result<ExitCode> {
    let config = globals.config()?;
    require_root()?;
    let layout = Layout::create(&globals.root_dir)?;
    let failed = || format!("cannot import {}", tar.display());
    let archive = open(&tar, layout.root()).with_context(failed)?;
    let mut signals = StopSignals::listen()?;
    let connection = signals.connect(&config, &layout).await?.context("interrupted")?;
    let imported = async {
        connection.require().await?;
        let bar = bar("importing".into());
        let names = connection.runtime.import(archive, name.as_ref(), &bar).await.with_context(failed);
        bar.finish_and_clear();
        names
    };
    let names = signals.unless_stopped(imported).await;
    connection.close().await;
    names?.iter().try_for_each(|name| writeln!(io::stdout(), "{name}"))?;
    Ok(ExitCode::SUCCESS)
}

/// The archive as a plain file. A pipe or a gzipped one is copied to a nameless file first.
fn open(path: &Path, scratch: &Path) -> Result<File> {
    let file = File::open(if path == "-" { Path::new("/dev/stdin") } else { path })?;
    let mut input = BufReader::new(&file);
    let start = input.fill_buf()?;
    if let Some((_, tool)) = OTHER_COMPRESSIONS.iter().find(|(magic, _)| start.starts_with(magic)) {
        bail!("it is compressed with {tool}; pipe it through `{tool} -dc` into `podward image import -`");
    }
    let mut plain: Box<dyn Read> = match start.starts_with(GZIP) {
        true => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        false if file.read_at(&mut [0], 0).is_ok() => return Ok(file),
        false => Box::new(input),
    };
    let mut copy = nameless_file(scratch)?;
    io::copy(&mut plain, &mut copy).with_context(|| format!("cannot unpack it into {}", scratch.display()))?;
    Ok(copy)
}

fn bar(label: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{wide_bar}] {bytes}/{total_bytes}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    progress_bars().add(ProgressBar::no_length().with_style(style).with_message(label))
}

/// Keeps a bar for each layer that is being downloaded. A thread draws them, since a terminal can block.
pub async fn show_pulls(agent: &Agent) -> ! {
    if !io::stderr().is_terminal() {
        std::future::pending::<()>().await;
    }
    let (sender, updates) = std::sync::mpsc::sync_channel(1);
    std::thread::spawn(move || {
        let mut bars = BTreeMap::new();
        updates.into_iter().for_each(|downloads| draw(&mut bars, downloads));
    });
    loop {
        tokio::time::sleep(PULL_POLL).await;
        let downloads = if agent.runtime().is_pulling() {
            agent.runtime().downloads().await.unwrap_or_default()
        } else {
            Vec::new()
        };
        let _ = sender.try_send(downloads);
    }
}

fn draw(bars: &mut BTreeMap<String, ProgressBar>, downloads: Vec<Download>) {
    for (_, finished) in bars.extract_if(.., |name, _| downloads.iter().all(|download| download.name != *name)) {
        finished.finish_and_clear();
        progress_bars().remove(&finished);
    }
    for download in downloads {
        let bar = bars.entry(download.name).or_insert_with_key(|name| bar(format!("pulling {name}")));
        bar.set_length(download.total);
        bar.set_position(download.done);
    }
}
