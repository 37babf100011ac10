//! A containerd of podward's own under the root dir, shared by the agent and every `run` there.
//!
//! Each user holds a shared lock on the folder. Starting and stopping happen under an exclusive lock on `turn`.

mod bolt;
mod boot;
mod daemon;
mod exits;
mod network;
mod parts;
mod place;
mod reserve;
mod rules;
mod salvage;
mod setup;

use std::cell::Cell;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use daemon::Daemon;
use nix::sys::signal::{Signal, kill};
pub use parts::InstalledParts;
use setup::Setup;
use tokio::time::sleep;

use super::shim::Exit;
use super::{Runtime, blocking};
use crate::config::{CgroupDriver, Config};
use crate::host::{Layout, make_private_dir};

const POLL: Duration = Duration::from_millis(10);
pub const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// After a start that failed.
const RESTART_DELAY: Duration = Duration::from_secs(5);

pub struct Private {
    daemon: Arc<Daemon>,
    membership: Arc<File>,
    revival_failed: Cell<bool>,
    network_turn: tokio::sync::Mutex<()>,
    /// [`Runtime::image_writes`] when the images' names were last noted.
    noted_at: Cell<Option<u64>>,
}

/// What to do if the private containerd cannot start for now.
#[derive(Clone, Copy, PartialEq)]
pub enum IfDown {
    Fail,
    /// Leave it to [`Private::revive`].
    GoOn,
}

impl Private {
    pub fn socket(layout: &Layout) -> PathBuf {
        place::socket(&layout.private_containerd())
    }

    pub fn check(layout: &Layout) -> Result<()> {
        Setup::find(&layout.private_containerd())?;
        boot::check(&layout.private_containerd())
    }

    /// What it would offer at its next start, if it can start. This blocks.
    pub fn installed_parts(layout: &Layout, driver: CgroupDriver) -> Option<InstalledParts> {
        Some(InstalledParts::find(&Setup::find(&layout.private_containerd()).ok()?.containerd, driver))
    }

    async fn at(layout: &Layout, config: &Config) -> Result<Self> {
        let driver = config.cgroup_driver.unwrap_or(CgroupDriver::Cgroupfs);
        let (dir, layout) = (layout.private_containerd(), layout.clone());
        let memory = blocking(move || layout.containerd_run_dir()).await;
        let daemon = Arc::new(Daemon { dir: dir.clone(), memory, driver });
        let membership = Arc::new(open_folder(dir).await?);
        let (revival_failed, network_turn, noted_at) = Default::default();
        Ok(Self { daemon, membership, revival_failed, network_turn, noted_at })
    }

    /// For a [`Self::join`] that was dropped. The daemon may not answer yet, so the root dir has to tell of pods.
    pub async fn abandon(layout: &Layout, config: &Config) -> Result<()> {
        let root = layout.clone();
        if !blocking(move || root.private_containerd().exists() && !root.owners().iter().any(Layout::has_pods)).await {
            return Ok(());
        }
        Self::at(layout, config).await?.stop_if_last(async { Ok(true) }).await
    }

    pub async fn join(layout: &Layout, config: &Config, runtime: &Runtime, if_down: IfDown) -> Result<Self> {
        let private = Self::at(layout, config).await?;
        let (turn, membership) = (private.take_turn().await?, private.membership.clone());
        blocking(move || membership.lock_shared()).await?;
        let running = private.ensure_running(runtime, &turn).await;
        drop(turn);
        // Waiting does not bring a program that is missing.
        let can_start = async || private.on_daemon(|daemon| Setup::find(&daemon.dir).is_ok()).await;
        if running.is_err() && if_down == IfDown::GoOn && can_start().await {
            return Ok(private);
        }
        if running.is_err() {
            // The first error is the one to tell.
            let _ = private.leave(runtime).await;
        }
        running.map(|()| private)
    }

    async fn on_daemon<T: Send + 'static>(&self, work: impl FnOnce(&Daemon) -> T + Send + 'static) -> T {
        let daemon = self.daemon.clone();
        blocking(move || work(&daemon)).await
    }

    async fn is_running(&self) -> bool {
        self.on_daemon(Daemon::pid).await.is_some()
    }

    async fn take_turn(&self) -> Result<Arc<File>> {
        let turn = Arc::new(open_folder(self.daemon.dir.join("turn")).await?);
        loop {
            let turn = turn.clone();
            if let Ok(turn) = blocking(move || turn.try_lock().map(|()| turn)).await {
                return Ok(turn);
            }
            sleep(POLL).await;
        }
    }

    async fn ensure_running(&self, runtime: &Runtime, turn: &Arc<File>) -> Result<()> {
        if self.is_running().await {
            self.wait_for_boot(runtime).await?;
        } else {
            // The thread goes on if this future is dropped, so it holds the turn too.
            let turn = turn.clone();
            let boot = async {
                self.on_daemon(move |daemon| daemon.spawn().map(|()| drop(turn))).await?;
                self.wait_for_boot(runtime).await
            };
            exits::saving_them(&self.daemon.dir, boot).await?;
        }
        if let Err(error) = salvage::restore(&self.daemon.dir, runtime).await {
            let message = "cannot give the private containerd its images back; podward tries again when it next starts";
            tracing::error!(event = "runtime_rebuilt", cause = format!("{error:#}"), message);
        }
        self.provide_pause_image(runtime).await.map(drop)
    }

    /// Returns its name.
    pub async fn provide_pause_image(&self, runtime: &Runtime) -> Result<&'static str> {
        setup::provide_pause_image(runtime).await.context("cannot give the private containerd its pause image")?;
        Ok(setup::pause_image())
    }

    /// Keeps what helps it over a full disk or a damaged database. On a failing disk that waits for the next time.
    pub async fn take_precautions(&self, runtime: &Runtime) {
        self.note_images(runtime).await;
        let _ = self.on_daemon(|daemon| reserve::keep(&daemon.dir)).await;
    }

    async fn note_images(&self, runtime: &Runtime) {
        let writes = Some(runtime.image_writes());
        if self.noted_at.get() != writes && salvage::note_names(&self.daemon.dir, runtime).await.is_ok() {
            self.noted_at.set(writes);
        }
    }

    /// For a change that [`Runtime::image_writes`] does not count.
    pub async fn note_images_anew(&self, runtime: &Runtime) {
        self.noted_at.set(None);
        self.note_images(runtime).await;
    }

    pub async fn forget_images(&self, names: Vec<String>) -> Result<()> {
        self.on_daemon(move |daemon| salvage::forget_names(&daemon.dir, &names)).await
    }

    pub async fn make_room(&self) {
        self.on_daemon(|daemon| reserve::release_if_needed(&daemon.dir)).await;
    }

    async fn wait_for_boot(&self, runtime: &Runtime) -> Result<()> {
        let began = Instant::now();
        while let Err(failure) = runtime.ping(Duration::from_secs(1)).await {
            // A new process takes a moment to show its command line.
            let has_died = began.elapsed() > POLL * 10 && !self.is_running().await;
            if has_died || began.elapsed() > START_TIMEOUT {
                let cause = self.on_daemon(Daemon::last_words).await.unwrap_or(failure.message);
                bail!("the private containerd did not start: {cause}; see {}", self.daemon.log().display());
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Before a sandbox is made. The machine's network may have changed since the last.
    pub async fn fit_network(&self, runtime: &Runtime) -> Result<()> {
        let _turn = self.network_turn.lock().await;
        if let Some(written) = self.on_daemon(|daemon| network::prepare_for_pod(&daemon.dir)).await? {
            let began = Instant::now();
            while began.elapsed() < STOP_TIMEOUT && runtime.cni().await.is_ok_and(|cni| !cni.has(&written)) {
                sleep(POLL * 5).await;
            }
        }
        Ok(())
    }

    /// What is wrong with the pod network that podward cannot mend, with the fix.
    pub fn network_fault(layout: &Layout) -> Option<String> {
        network::clash(&layout.private_containerd())
    }

    /// The pod network as a start would leave it, if there is a file.
    pub fn network(layout: &Layout) -> Option<Result<serde_json::Value>> {
        network::fitted(&layout.private_containerd())
    }

    /// The exits that were found at its latest starts, of any owner's containers.
    pub async fn saved_exits(&self) -> Vec<Exit> {
        exits::saved(&self.daemon.dir).await
    }

    pub async fn revive(&self, runtime: &Runtime) {
        if self.is_running().await {
            return;
        }
        let revived = async { self.ensure_running(runtime, &self.take_turn().await?).await };
        let Err(error) = revived.await else { return self.revival_failed.set(false) };
        if !self.revival_failed.replace(true) {
            let cause = format!("{error:#}");
            tracing::error!(
                event = "runtime_unavailable",
                cause,
                "cannot restart the private containerd; trying again"
            );
        }
        sleep(RESTART_DELAY).await;
    }

    pub async fn leave(&self, runtime: &Runtime) -> Result<()> {
        {
            let _turn = self.take_turn().await?;
            let _ = tokio::time::timeout(STOP_TIMEOUT, self.note_images(runtime)).await;
        }
        self.stop_if_last(async {
            Ok(tokio::time::timeout(STOP_TIMEOUT, runtime.inventory("")).await??.sandbox_count == 0)
        })
        .await
    }

    async fn stop_if_last(&self, is_empty: impl Future<Output = Result<bool>>) -> Result<()> {
        let _turn = self.take_turn().await?;
        let membership = self.membership.clone();
        if !blocking(move || was_last_member(&membership)).await? {
            return Ok(());
        }
        let Some(daemon) = self.on_daemon(Daemon::pid).await else { return Ok(()) };
        if !is_empty.await? {
            return Ok(());
        }
        kill(daemon, Signal::SIGTERM)?;
        let began = Instant::now();
        while self.is_running().await {
            if began.elapsed() > STOP_TIMEOUT {
                kill(daemon, Signal::SIGKILL)?;
            }
            sleep(POLL).await;
        }
        self.on_daemon(|daemon| network::remove_bridge(&daemon.dir)).await;
        Ok(())
    }
}

async fn open_folder(folder: PathBuf) -> Result<File> {
    blocking(move || make_private_dir(&folder).and_then(|()| Ok(File::open(folder)?))).await
}

/// Gives up the membership.
fn was_last_member(membership: &File) -> Result<bool> {
    membership.unlock()?;
    let was_last = membership.try_lock().is_ok();
    // The next user must not find the lock taken once it has its turn.
    membership.unlock()?;
    Ok(was_last)
}
