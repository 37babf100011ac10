//! `podward image`. These commands talk to containerd themselves, and so work with and without an agent.

mod import;
mod list;
mod progress;
mod remove;
mod users;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
pub use progress::show_pulls;

use super::{Globals, StopSignals};
use crate::agent::ImportOutcome;
use crate::config::Config;
use crate::host::{Layout, require_root};
use crate::runtime::{Connection, Facts};

/// Manage images
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  podward image import app.tar
  podward image list
  podward image prune")]
pub enum Command {
    Import(import::Args),
    #[command(visible_alias = "ls")]
    List(list::Args),
    #[command(visible_alias = "rm")]
    Remove(remove::Remove),
    Prune(remove::Prune),
    /// Import standard input for the agent
    #[command(hide = true, name = ImportOutcome::COMMAND)]
    ImportForAgent {
        socket: PathBuf,
    },
}

pub async fn run(command: Command, globals: &Globals) -> Result<ExitCode> {
    let config = globals.config()?;
    require_root()?;
    let root = &Root { layout: Layout::create(globals.root_dir())?, config };
    match command {
        Command::Import(args) => import::run(args, root).await,
        Command::List(args) => {
            root.connected(async |connection, facts| list::run(args, root, connection, facts).await).await
        }
        Command::Remove(args) => {
            root.connected(async |connection, facts| args.run(root, connection, facts).await).await
        }
        Command::Prune(args) => root.connected(async |connection, facts| args.run(root, connection, facts).await).await,
        Command::ImportForAgent { socket } => import::for_agent(&socket, root).await,
    }
}

/// The root dir that a command is about.
struct Root {
    layout: Layout,
    config: Config,
}

impl Root {
    /// Leaves no private containerd running that nothing else needs, also after Ctrl-C.
    async fn connected<T>(&self, work: impl AsyncFnOnce(&Connection, &Facts) -> Result<T>) -> Result<T> {
        let mut signals = StopSignals::listen()?;
        let Self { layout, config } = self;
        let connection = match layout.has_agent() {
            true => signals.connect_with(Connection::open_quietly(config, layout), config, layout).await,
            false => signals.connect(config, layout).await,
        };
        let connection = connection?.context("interrupted")?;
        let outcome = signals.unless_stopped(async { work(&connection, &connection.require().await?).await }).await;
        connection.close().await;
        outcome
    }
}

/// In decimal units, as docker and crictl show them.
fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string().replace(' ', "")
}
