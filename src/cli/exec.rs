//! `podward exec`: a command in a running container. The streams go straight to containerd, past the agent.

use std::io::{self, IsTerminal, stdin};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::stat::Mode;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::select::{self, OneObject};
use super::{Globals, StopSignals, note};
use crate::host::{Layout, make_private_dir};
use crate::pod::{ContainerPhase, ContainerStatus, Id};
use crate::runtime::{ExecProcess, ExecRequest, Runtime};
use crate::spec::Signal;

const AS_IF_BY_SIGPIPE: u32 = 141;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// After the exit, a child that holds the pipes open is not waited for beyond this much silence.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// Run a command in a container, and exit with its code
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  podward exec web -- cat /etc/hosts\n  podward exec -it deploy/web -c proxy -- sh")]
pub struct Args {
    #[command(flatten)]
    pod: OneObject,
    /// The container [default: the first app]
    #[arg(short, long)]
    container: Option<String>,
    /// Pass standard input on
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// A folder of named pipes, removed on drop.
struct Pipes(PathBuf);

impl Pipes {
    fn make(&self, name: &str) -> Result<PathBuf> {
        make_private_dir(&self.0)?;
        let path = self.0.join(name);
        let _ = std::fs::remove_file(&path);
        nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        Ok(path)
    }
}

impl Drop for Pipes {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

/// Puts the terminal back as it was on drop.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let before = tcgetattr(stdin())?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(stdin(), SetArg::TCSANOW, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), SetArg::TCSANOW, &self.0);
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let (report, snapshot, _) = select::look_up(globals, &select::pod_for(globals, &args.pod.key())?, false)?;
    let name = &report.view.spec.container(select::container(&report, args.container.as_deref())?).name;
    let Some(id) = report.view.status.container(name).and_then(running_id) else {
        bail!("container {name} is not running. {}", report.why);
    };
    let terminal = args.tty && (!args.stdin || stdin().is_terminal());
    if args.tty && !terminal {
        note("Standard input is not a terminal, so -t is left out.");
    }
    let mut signals = StopSignals::listen()?;
    let pipes = Pipes(Layout::at(&globals.root_dir().canonicalize()?).exec_pipes(std::process::id()));
    let (input, output, errors) = (pipes.make("stdin")?, pipes.make("stdout")?, pipes.make("stderr")?);
    let receive = |path: &Path| pipe::OpenOptions::new().open_receiver(path);
    let (from_output, from_errors) = (receive(&output)?, receive(&errors)?);
    let to_input = pipe::OpenOptions::new().read_write(true).open_sender(&input)?;

    let runtime = Runtime::new(&snapshot.runtime_socket, CALL_TIMEOUT);
    let request = ExecRequest {
        command: &args.command,
        terminal,
        stdin: args.stdin.then_some(&input),
        stdout: &output,
        stderr: (!terminal).then_some(&errors),
    };
    let process = runtime.prepare_exec(&id, request).await.context("cannot set up the command")?;
    let session = async {
        process.start().await.with_context(|| format!("cannot run {:?} in container {name}", args.command[0]))?;
        let _raw = (terminal && args.stdin).then(RawMode::enter).transpose()?;
        let (has_exited, exit) = watch::channel(false);
        let wait = async { process.wait().await.inspect(|_| _ = has_exited.send(true)) };
        let errors =
            async { if terminal { Ok(()) } else { relay(from_errors, tokio::io::stderr(), exit.clone()).await } };
        tokio::select! {
            done = async { tokio::try_join!(wait, relay(from_output, tokio::io::stdout(), exit.clone()), errors) } => Ok(done?.0),
            never = feed(&process, args.stdin.then_some(to_input)) => never,
            never = follow_size(&process, terminal) => never,
            () = signals.next() => Ok(130),
        }
    };
    let code: Result<u32> = session.await;
    // If we leave early, the command must not stay behind.
    process.signal(Signal::KILL).await;
    let _ = tokio::time::timeout(LAST_OUTPUT, process.wait()).await;
    process.remove().await;
    let is_unread = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    let code = code.or_else(|error| if is_unread(&error) { Ok(AS_IF_BY_SIGPIPE) } else { Err(error) });
    Ok(ExitCode::from(u8::try_from(code?).unwrap_or(1)))
}

/// containerd's name for a container, while it runs.
pub(super) fn running_id(status: &ContainerStatus) -> Option<Id> {
    let id = status.container_id.as_ref()?.strip_prefix("containerd://")?;
    matches!(status.state, ContainerPhase::Running { .. }).then(|| id.into())
}

async fn relay(
    mut from: pipe::Receiver,
    mut to: impl AsyncWrite + Unpin,
    mut has_exited: watch::Receiver<bool>,
) -> Result<()> {
    let mut buffer = vec![0; 32 << 10];
    loop {
        let gone_quiet = async {
            let _ = has_exited.wait_for(|&has_exited| has_exited).await;
            tokio::time::sleep(LAST_OUTPUT).await;
        };
        let length = tokio::select! { biased; length = from.read(&mut buffer) => length?, () = gone_quiet => 0 };
        if length == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
        to.flush().await?;
    }
}

async fn feed(process: &ExecProcess<'_>, input: Option<pipe::Sender>) -> ! {
    if let Some(mut input) = input {
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut input).await;
        drop(input);
        process.close_stdin().await;
    }
    std::future::pending().await
}

async fn follow_size(process: &ExecProcess<'_>, terminal: bool) -> ! {
    if let (true, Ok(mut resized)) = (terminal, signal(SignalKind::window_change())) {
        while let Some((width, height)) = terminal_size::terminal_size() {
            process.resize(width.0, height.0).await;
            resized.recv().await;
        }
    }
    std::future::pending().await
}
