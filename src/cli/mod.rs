//! A file per command. Results go to stdout, progress and errors to stderr.

mod agent;
mod apply;
mod change;
mod check;
mod columns;
mod cp;
mod describe;
mod describe_object;
mod diff;
mod doctor;
mod events;
mod exec;
mod explain;
mod get;
mod hand_over;
mod image;
mod kubelet;
mod logs;
mod output;
mod port_forward;
mod rollout;
mod run;
mod select;
mod services;
mod status;
mod table;
mod timeline;
mod top;

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::{Config, Sources, parse_endpoint};
use crate::host::{Layout, ROOT_DIR};
use crate::manifest::{self, Document, Severity};
use crate::runtime::{Connection, STARTER_COMMAND, serve_starts};
use crate::server::Client;
use crate::server::protocol::Request;
use crate::text::{Colour, Palette, printable, width_of, wrap};
use crate::{log, network};

const ABANDON_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(15);

/// Runs Kubernetes Pod manifests on containerd
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "Examples:
  podward run pod.yaml
  podward agent --pod-manifest-path /etc/podward/manifests
  podward describe web"
)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Global options")]
struct Globals {
    /// Where podward keeps its state [default: /var/lib/podward, or /var/lib/kubelet if only that is in use]
    #[arg(long, global = true, value_name = "DIR", env = "PODWARD_ROOT_DIR")]
    root_dir: Option<PathBuf>,
    /// A KubeletConfiguration, in YAML or JSON
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// containerd's socket [default: the system's if it is usable, else a private one]
    #[arg(long, global = true, value_name = "URL", value_parser = parse_endpoint)]
    container_runtime_endpoint: Option<PathBuf>,
    /// How the log on stderr is written [default: text on a terminal, else json]
    #[arg(long, global = true, value_name = "FORMAT")]
    log_format: Option<log::Format>,
    /// The least that is logged; debug adds each call to containerd
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: log::Level,
    #[arg(skip)]
    is_kubelet: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    Run(run::Args),
    Agent(Box<agent::Args>),
    HandOver(hand_over::Args),
    /// Validate manifests without running them
    #[command(after_help = "Examples:\n  podward check manifests/\n  podward check --strict -o json pod.yaml")]
    Check(check::Args),
    Explain(explain::Args),
    Apply(apply::Args),
    Diff(diff::Args),
    Delete(change::Delete),
    Get(get::Args),
    Describe(describe::Args),
    Events(events::Args),
    Timeline(timeline::Args),
    Logs(logs::Args),
    Exec(exec::Args),
    Cp(cp::Args),
    PortForward(port_forward::Args),
    Top(top::Args),
    Restart(change::Restart),
    Wait(change::Wait),
    #[command(subcommand)]
    Rollout(rollout::Command),
    #[command(subcommand)]
    Create(rollout::Create),
    #[command(subcommand)]
    Image(image::Command),
    /// Check that this machine can run pods, and say how to fix what is in the way
    #[command(after_help = "Example:\n  sudo podward doctor")]
    Doctor,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  podward completions bash > /etc/bash_completion.d/podward")]
    Completions {
        shell: clap_complete::Shell,
    },
    /// Write the man pages, for scripts/package
    #[command(hide = true)]
    Man {
        folder: PathBuf,
    },
    /// Start containers for the agent
    #[command(hide = true, name = STARTER_COMMAND)]
    Starter {
        socket: PathBuf,
    },
    /// Keep the packet rules and answer DNS for the agent
    #[command(hide = true, name = network::HELPER_COMMAND)]
    Network {
        socket: PathBuf,
    },
}

pub fn main() -> ExitCode {
    let Cli { mut globals, command } = match kubelet::parse() {
        Some((globals, args)) => Cli { globals, command: Command::Agent(Box::new(args)) },
        None => Cli::parse(),
    };
    // These two own their pods, and never move in with a kubelet unasked.
    if globals.root_dir.is_none() && !matches!(command, Command::Run(_) | Command::Agent(_)) {
        globals.root_dir = Layout::of_kubelet().map(|layout| layout.root().to_owned());
    }
    if matches!(command, Command::Run(_) | Command::Agent(_) | Command::Image(_) | Command::Doctor) {
        crate::process::reset();
    }
    let outcome = match command {
        Command::Run(args) => with_log(&globals, run::run(args, &globals)),
        Command::Agent(args) => agent::main(*args, globals),
        Command::HandOver(args) => with_log(&globals, hand_over::run(args, &globals)),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args, &globals),
        Command::Apply(args) => apply::run(args, &globals),
        Command::Diff(args) => diff::run(args, &globals),
        Command::Delete(args) => change::delete(args, &globals),
        Command::Get(args) => get::run(args, &globals),
        Command::Describe(args) => describe::run(args, &globals),
        Command::Events(args) => events::run(args, &globals),
        Command::Timeline(args) => timeline::run(args, &globals),
        Command::Logs(args) => logs::run(args, &globals),
        Command::Exec(args) => block_on(exec::run(args, &globals)),
        Command::Cp(args) => cp::run(args, &globals),
        Command::PortForward(args) => port_forward::run(args, &globals),
        Command::Top(args) => top::run(args, &globals),
        Command::Restart(args) => change::restart(args, &globals),
        Command::Wait(args) => change::wait(args, &globals),
        Command::Rollout(command) => rollout::run(command, &globals),
        Command::Create(command) => rollout::create(command, &globals),
        Command::Doctor => block_on(doctor::run(&globals)),
        Command::Completions { shell } => completions(shell),
        Command::Man { folder } => {
            clap_mangen::generate_to(Cli::command(), folder).map(|()| ExitCode::SUCCESS).map_err(Into::into)
        }
        Command::Starter { socket } => block_on(async { serve_starts(&socket).await.map(|()| ExitCode::SUCCESS) }),
        Command::Network { socket } => block_on(async { network::serve(&socket).await.map(|()| ExitCode::SUCCESS) }),
        Command::Image(command) => with_log(&globals, image::run(command, &globals)),
    };
    let code = outcome.unwrap_or_else(|error| report(&error));
    log::flush();
    code
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "podward", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn with_log(globals: &Globals, command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    log::start(globals.log_format, globals.log_level);
    block_on(command)
}

fn block_on(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().thread_keep_alive(Duration::from_secs(25)).build()?;
    let tasks = tokio::task::LocalSet::new();
    let outcome = tasks.block_on(&runtime, command);
    // A thread that is blocked on stdin or a dead disk must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

fn report(error: &anyhow::Error) -> ExitCode {
    // The reader has what it wanted, as with `| head`.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let message = format!("{error:#}");
    if log::format() == Some(log::Format::Json) {
        tracing::error!(event = "fatal", message);
    } else {
        log::flush();
        let (stream, label) = (std::io::stderr(), "error:");
        // A program that reads it gets one line.
        let width = if stream.is_terminal() { width_of(&stream).saturating_sub(label.len() + 1) } else { usize::MAX };
        let message = printable(&message);
        let lines = if message.len() > width { wrap(&message, width).join("\n       ") } else { message.into_owned() };
        note(&format!("{} {lines}", Palette::of(&stream).paint(Colour::Red, label)));
    }
    ExitCode::FAILURE
}

/// A line on stderr. If that is gone there is nowhere to say so.
fn note(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

impl Globals {
    fn root_dir(&self) -> &Path {
        self.root_dir.as_deref().unwrap_or(ROOT_DIR.as_ref())
    }

    fn ask<R: Request>(&self, request: &R) -> Result<Client<R>> {
        Client::ask(&Layout::at(self.root_dir()), request)
    }

    fn config(&self) -> Result<Config> {
        self.config_with(Sources::default(), |_| Ok(()))
    }

    /// With the sources and flags that only the agent has.
    fn config_with(&self, own: Sources, own_flags: impl FnOnce(&mut Config) -> Result<()>) -> Result<Config> {
        let (file, runtime_socket) = (self.config.clone(), self.container_runtime_endpoint.clone());
        let config = Config::read(&Sources { file, runtime_socket, is_kubelet: self.is_kubelet, ..own }, own_flags)?;
        if !config.ignored.is_empty() {
            let message = format!("these settings have no effect: {}", config.ignored.join(", "));
            tracing::warn!(event = "config_ignored", message);
        }
        Ok(config)
    }
}

/// The objects of files that are about to be used. `None` if they have errors, which have been reported.
fn read_manifests(files: &[PathBuf], namespace: Option<&str>) -> Option<Vec<Document>> {
    let loaded = manifest::read_all(files, namespace);
    for diagnostic in loaded.diagnostics.iter().filter(|diagnostic| !diagnostic.trap) {
        match (log::format(), diagnostic.severity) {
            (Some(log::Format::Json), Severity::Error) => tracing::error!(event = "manifest_refused", "{diagnostic}"),
            (Some(log::Format::Json), _) => manifest::log_remark(diagnostic),
            _ => note(&diagnostic.to_string()),
        }
    }
    (!loaded.has_errors()).then(|| loaded.into_documents())
}

/// The ways in which a user asks a command to stop.
struct StopSignals([Signal; 3]);

impl StopSignals {
    fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?]))
    }

    async fn unless_stopped<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! { outcome = work => outcome, () = self.next() => anyhow::bail!("interrupted") }
    }

    /// `None` after a request to stop, which leaves no private containerd behind that nothing needs.
    async fn connect(&mut self, config: &Config, layout: &Layout) -> Result<Option<Connection>> {
        self.connect_with(Connection::open(config, layout), config, layout).await
    }

    async fn connect_with(
        &mut self,
        opening: impl Future<Output = Result<Connection>>,
        config: &Config,
        layout: &Layout,
    ) -> Result<Option<Connection>> {
        tokio::select! {
            connection = opening => return connection.map(Some),
            () = self.next() => {}
        }
        // A frozen disk must not keep the process.
        let abandoned = tokio::time::timeout(ABANDON_TIMEOUT, Connection::abandon(config, layout));
        self.unless_stopped(async { abandoned.await.unwrap_or(Ok(())) }).await.map(|()| None)
    }

    async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} }
    }
}
