//! The agent's way to its helper.

use std::cell::{Cell, RefCell};
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::Command;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::{Report, Update};
use crate::blocking::blocking;
use crate::host::make_private_dir;

/// The hidden command that runs [`super::serve`].
pub const HELPER_COMMAND: &str = "network";
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);

/// Between those who need the rules to be up to date, and the one task that sees to it.
#[derive(Default)]
pub struct Requests {
    asked: Cell<u64>,
    done: watch::Sender<u64>,
    pub wake: Notify,
    /// Why the rules are not as decided.
    pub failure: RefCell<Option<String>>,
}

impl Requests {
    /// Returns once all that is decided by now is in the kernel, or has failed to get there.
    pub async fn settle(&self) {
        let (ticket, mut done) = (self.asked.get() + 1, self.done.subscribe());
        self.asked.set(ticket);
        self.wake.notify_one();
        let _ = done.wait_for(|done| *done >= ticket).await;
    }

    /// Answers those who have asked before `round` began.
    pub async fn serve<T>(&self, round: impl Future<Output = T>) -> T {
        let asked = self.asked.get();
        let result = round.await;
        self.done.send_replace(asked);
        result
    }
}

pub struct Link {
    reports: Lines<BufReader<OwnedReadHalf>>,
    updates: OwnedWriteHalf,
    helper: Option<Pid>,
}

impl Link {
    /// Starts a helper unless one of this build runs. One of another build hands over.
    pub async fn open(socket: &Path) -> Result<Self> {
        if let Ok(mut link) = Self::connect(socket).await {
            let helper = link.helper;
            if blocking(move || helper.is_some_and(is_this_build)).await {
                return Ok(link);
            }
            link.signal(Signal::SIGTERM);
            // It hangs up when it has let go of its ports.
            if timeout(HANDOVER_TIMEOUT, async { while link.report().await.is_ok() {} }).await.is_err() {
                link.signal(Signal::SIGKILL);
            }
        }
        let path = socket.to_owned();
        let mut child = blocking(move || spawn(path)).await.context("cannot start the network helper")?;
        let helper = child.id().map(|id| Pid::from_raw(id.cast_signed()));
        tokio::spawn(async move { child.wait().await });
        Ok(Self { helper, ..Self::connect(socket).await? })
    }

    async fn connect(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).await?;
        // It is 0 for a process of another PID namespace.
        let helper = stream.peer_cred()?.pid().filter(|id| *id > 0).map(Pid::from_raw);
        let helper = helper.filter(|id| *id != Pid::this());
        let (reports, updates) = stream.into_split();
        Ok(Self { reports: BufReader::new(reports).lines(), updates, helper })
    }

    pub fn signal(&self, signal: Signal) {
        let _ = self.helper.map(|helper| kill(helper, signal));
    }

    pub async fn send(&mut self, update: &Update) -> Result<()> {
        Ok(self.updates.write_all((serde_json::to_string(update)? + "\n").as_bytes()).await?)
    }

    /// May be dropped without loss.
    pub async fn report(&mut self) -> Result<Report> {
        Ok(serde_json::from_str(&self.reports.next_line().await?.context("the network helper has ended")?)?)
    }

    /// If there is nothing left to serve, the helper removes what it has made before it hangs up.
    pub async fn close(mut self) {
        let _ = self.updates.shutdown().await;
        while self.report().await.is_ok() {}
    }
}

fn is_this_build(process: Pid) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |process: &str| fs::metadata(format!("/proc/{process}/exe")).ok().map(|it| (it.dev(), it.ino()));
    identity(&process.to_string()) == identity("self")
}

/// The socket is there before the helper is, so nobody has to wait for it.
fn spawn(socket: PathBuf) -> Result<tokio::process::Child> {
    make_private_dir(socket.parent().unwrap_or(&socket))?;
    let _ = fs::remove_file(&socket);
    let listener = OwnedFd::from(UnixListener::bind(&socket)?);
    let mut command = Command::from(crate::process::command("/proc/self/exe"));
    command.arg0("podward").arg(HELPER_COMMAND).arg(&socket);
    // Its own process group keeps a Ctrl-C away, and no reader of our output waits for it.
    Ok(command.process_group(0).stdin(listener).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
}
