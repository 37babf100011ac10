//! A containerd of podward's own under the root dir, shared by the agent and every `run` there.
//!
//! Each user holds a shared lock on the folder. Starting and stopping happen under an exclusive lock on `turn`.

mod setup;

use std::cell::Cell;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use setup::Setup;
use tokio::time::sleep;

use super::Runtime;
use crate::config::{CgroupDriver, Config};
use crate::host::{Layout, make_private_dir};

const POLL: Duration = Duration::from_millis(10);
pub const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// After a start that failed.
const REVIVAL_PAUSE: Duration = Duration::from_secs(5);

pub struct Private {
    dir: PathBuf,
    driver: CgroupDriver,
    membership: File,
    revival_failed: Cell<bool>,
}

impl Private {
    pub fn socket(layout: &Layout) -> PathBuf {
        layout.private_containerd().join("containerd.sock")
    }

    pub fn check(layout: &Layout) -> Result<()> {
        Setup::find(&layout.private_containerd()).map(drop)
    }

    pub async fn join(layout: &Layout, config: &Config, runtime: &Runtime) -> Result<Self> {
        let dir = layout.private_containerd();
        make_private_dir(&dir)?;
        let driver = config.cgroup_driver.unwrap_or(CgroupDriver::Cgroupfs);
        let private = Self { membership: File::open(&dir)?, dir, driver, revival_failed: Cell::new(false) };
        let turn = private.take_turn().await?;
        private.membership.lock_shared()?;
        let running = private.ensure_running(runtime).await;
        drop(turn);
        if running.is_err() {
            // The first error is the one to tell.
            let _ = private.leave(runtime).await;
        }
        running.map(|()| private)
    }

    async fn take_turn(&self) -> Result<File> {
        make_private_dir(&self.dir.join("turn"))?;
        let turn = File::open(self.dir.join("turn"))?;
        while turn.try_lock().is_err() {
            sleep(POLL).await;
        }
        Ok(turn)
    }

    /// The daemon is known by its command line, so a pid that was used again is never mistaken for it.
    fn daemon(&self) -> Option<Pid> {
        let pid: i32 = fs::read_to_string(self.dir.join("containerd.pid")).ok()?.trim().parse().ok()?;
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        command.split('\0').any(|word| self.dir.join("config.toml").as_os_str() == word).then_some(Pid::from_raw(pid))
    }

    async fn ensure_running(&self, runtime: &Runtime) -> Result<()> {
        let is_new = self.daemon().is_none();
        if is_new {
            self.spawn()?;
        }
        let began = Instant::now();
        while let Err(failure) = runtime.ping(Duration::from_secs(1)).await {
            // A new process takes a moment to show its command line.
            let has_died = began.elapsed() > POLL * 10 && self.daemon().is_none();
            if has_died || began.elapsed() > START_TIMEOUT {
                let log = self.dir.join("containerd.log");
                let last = fs::read_to_string(&log).unwrap_or_default().lines().last().map(str::to_owned);
                bail!(
                    "the private containerd did not start: {}; see {}",
                    last.unwrap_or(failure.message),
                    log.display()
                );
            }
            sleep(POLL).await;
        }
        setup::provide_pause_image(runtime).await.context("cannot give the private containerd its pause image")
    }

    fn spawn(&self) -> Result<()> {
        let setup = Setup::find(&self.dir)?;
        setup.write(self.driver)?;
        let path = self.dir.join("containerd.log");
        let _ = fs::rename(&path, path.with_extension("log.1"));
        let log = File::options().create(true).append(true).open(path)?;
        let mut command = Command::new(&setup.containerd);
        command.arg("--config").arg(self.dir.join("config.toml")).args(["--log-level", "warn"]);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).current_dir("/");
        // Its own process group keeps a Ctrl-C away, and it must not report to our service manager.
        command.process_group(0).env("PATH", &setup.path).env_remove("NOTIFY_SOCKET");
        let mut child = command.spawn().with_context(|| format!("cannot run {}", setup.containerd.display()))?;
        if let Err(error) = fs::write(self.dir.join("containerd.pid"), child.id().to_string()) {
            let _ = child.kill().and_then(|()| child.wait());
            return Err(error).context("cannot note the private containerd's pid");
        }
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    pub async fn revive(&self, runtime: &Runtime) {
        if self.daemon().is_some() {
            return;
        }
        let revived = async {
            let _turn = self.take_turn().await?;
            self.ensure_running(runtime).await
        };
        let Err(error) = revived.await else { return self.revival_failed.set(false) };
        if !self.revival_failed.replace(true) {
            let cause = format!("{error:#}");
            tracing::error!(
                event = "runtime_unavailable",
                cause,
                "cannot restart the private containerd; trying again"
            );
        }
        sleep(REVIVAL_PAUSE).await;
    }

    pub async fn leave(&self, runtime: &Runtime) -> Result<()> {
        let _turn = self.take_turn().await?;
        self.membership.unlock()?;
        let Some(daemon) = self.daemon().filter(|_| self.membership.try_lock().is_ok()) else { return Ok(()) };
        // The next user must not find the lock taken once it has its turn.
        self.membership.unlock()?;
        if tokio::time::timeout(STOP_TIMEOUT, runtime.inventory("")).await??.sandbox_count > 0 {
            return Ok(());
        }
        kill(daemon, Signal::SIGTERM)?;
        let began = Instant::now();
        while self.daemon().is_some() {
            if began.elapsed() > STOP_TIMEOUT {
                kill(daemon, Signal::SIGKILL)?;
            }
            sleep(POLL).await;
        }
        setup::remove_bridge(&self.dir);
        Ok(())
    }
}
