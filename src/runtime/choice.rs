//! Which containerd a root dir uses.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::client::Cause;
use super::private::{IfDown, Private, START_TIMEOUT};
use super::processes::is_same_file;
use super::shim::Exit;
use super::{Facts, PodPlan, Runtime, blocking, kubelet_using};
use crate::config::Config;
use crate::disk::is_disk_failure;
use crate::host::Layout;
use crate::pod::{Failure, FailureKind, SeenSandbox};

pub const SYSTEM_SOCKET: &str = "/run/containerd/containerd.sock";
/// How long a command waits for containerd's first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
const DISK_RETRY_DELAY: Duration = Duration::from_secs(1);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Choice {
    Socket(PathBuf),
    Private,
}

impl Choice {
    /// The choice that the pods of an owner were started under.
    pub fn recorded(layout: &Layout) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(layout.runtime_choice()).ok()?).ok()
    }

    pub fn record(&self, layout: &Layout) -> Result<()> {
        if Self::recorded(layout).as_ref() != Some(self) {
            crate::host::replace_durably(&layout.runtime_choice(), &serde_json::to_vec(self)?)?;
        }
        Ok(())
    }

    /// The choice, and for a private containerd the reason.
    pub async fn make(config: &Config, layout: &Layout) -> Result<(Self, String)> {
        let (endpoint, layout) = (config.runtime_socket.clone(), layout.clone());
        if let Some(given) = blocking(move || Self::given(endpoint, &layout).transpose()).await {
            return given;
        }
        Ok(match Self::fault_of_system().await {
            Some(fault) => (Self::Private, format!("the system's containerd {fault}")),
            None => (Self::Socket(SYSTEM_SOCKET.into()), String::new()),
        })
    }

    /// What the endpoint or the root dir leaves no choice about.
    fn given(endpoint: Option<PathBuf>, layout: &Layout) -> Result<Option<(Self, String)>> {
        let bound = |layout: &Layout| Self::recorded(layout).filter(|_| layout.has_pods());
        let because_bound = "this root dir has pods on it".to_owned();
        if let Some(socket) = &endpoint {
            let is_same = |other: PathBuf| other == *socket || is_same_file(&other, socket);
            return match bound(layout) {
                Some(earlier) if is_same(earlier.socket(layout)) => Ok((earlier, because_bound)),
                Some(earlier) => bail!(
                    "the pods of this root dir run on the containerd at {}, and another endpoint would start them twice; \
                     remove them there first, or use another --root-dir",
                    earlier.socket(layout).display()
                ),
                None if is_same(Private::socket(layout)) => Ok((Self::Private, "that is the endpoint".into())),
                None => Ok((Self::Socket(socket.clone()), String::new())),
            }.map(Some);
        }
        if layout.has_pods() && Self::recorded(layout).is_none() {
            bail!(
                "{} is unreadable, so it is not known which containerd has this root dir's pods; \
                 name it with --container-runtime-endpoint, which for the private one is unix://{}",
                layout.runtime_choice().display(),
                Private::socket(layout).display()
            );
        }
        // An image that is imported for the agent must go where that looks, whatever config file it has.
        if let Some(agents) = Self::recorded(&Layout::at(layout.root())).filter(|_| layout.has_agent()) {
            return Ok(Some((agents, "the agent of this root dir uses it".into())));
        }
        Ok(layout.owners().iter().find_map(bound).map(|earlier| (earlier, because_bound)))
    }

    async fn fault_of_system() -> Option<&'static str> {
        let socket = Path::new(SYSTEM_SOCKET);
        match first_answer(&Runtime::new(socket, FIRST_ANSWER)).await {
            Err(failure) if Cause::of(&failure) == Some(Cause::CriOff) => Some("has its CRI plugin turned off"),
            Err(_) => Some("does not answer"),
            Ok(facts) if facts.network_trouble.is_some() => Some("has no pod network"),
            Ok(_) => blocking(move || kubelet_using(socket)).await.map(|_| "serves a kubelet"),
        }
    }

    pub fn socket(&self, layout: &Layout) -> PathBuf {
        match self {
            Self::Socket(socket) => socket.clone(),
            Self::Private => Private::socket(layout),
        }
    }
}

/// Waits for a containerd that listens but is still starting.
pub async fn first_answer(runtime: &Runtime) -> Result<Facts, Failure> {
    let began = Instant::now();
    loop {
        match runtime.facts(FIRST_ANSWER).await {
            Err(failure) if Cause::of(&failure) == Some(Cause::StillStarting) && began.elapsed() < START_TIMEOUT => {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            answer => return answer,
        }
    }
}

fn as_failure(error: anyhow::Error) -> Failure {
    Failure::new(error.downcast_ref::<Failure>().map_or(FailureKind::Other, |cause| cause.kind), format!("{error:#}"))
}

/// A containerd in use. A private one keeps running while any of these is open.
pub struct Connection {
    pub choice: Choice,
    pub runtime: Runtime,
    private: Option<Private>,
    is_pause_image_flushed: Cell<bool>,
}

impl Connection {
    /// Starts the private containerd if that is the choice. Any other may still be away.
    pub async fn open(config: &Config, layout: &Layout) -> Result<Self> {
        Self::open_with(config, layout, IfDown::Fail).await
    }

    /// The same, but a private one may be away too, and a disk that takes not even its folder is waited for.
    pub async fn open_for_agent(config: &Config, layout: &Layout) -> Result<Self> {
        let mut is_news = true;
        loop {
            match Self::open_with(config, layout, IfDown::GoOn).await {
                Err(error) if is_disk_failure(&error) && std::mem::take(&mut is_news) => {
                    let message = "cannot write to the root dir; trying again. Free or repair the disk";
                    tracing::error!(event = "record_failed", cause = format!("{error:#}"), message);
                }
                Err(error) if is_disk_failure(&error) => tokio::time::sleep(DISK_RETRY_DELAY).await,
                opened => return opened,
            }
        }
    }

    async fn open_with(config: &Config, layout: &Layout, if_down: IfDown) -> Result<Self> {
        let (choice, because) = Choice::make(config, layout).await?;
        let connection = Self::join(choice, config, layout, if_down).await?;
        if connection.private.is_some() {
            let socket = connection.runtime.socket().display();
            tracing::info!(event = "runtime_private", cause = because, "using a private containerd at {socket}");
        }
        Ok(connection)
    }

    /// [`Self::open`] for a command beside an agent, which has told of the choice already.
    pub async fn open_quietly(config: &Config, layout: &Layout) -> Result<Self> {
        Self::join(Choice::make(config, layout).await?.0, config, layout, IfDown::Fail).await
    }

    async fn join(choice: Choice, config: &Config, layout: &Layout, if_down: IfDown) -> Result<Self> {
        let runtime = Runtime::new(&choice.socket(layout), config.request_timeout);
        let private = match choice {
            Choice::Socket(_) => None,
            Choice::Private => Some(Private::join(layout, config, &runtime, if_down).await?),
        };
        Ok(Self { choice, runtime, private, is_pause_image_flushed: Cell::new(false) })
    }

    /// Undoes an [`Self::open`] that was dropped.
    pub async fn abandon(config: &Config, layout: &Layout) -> Result<()> {
        Private::abandon(layout, config).await
    }

    /// The first sandbox may pull or unpack the pause image.
    pub async fn run_sandbox(&self, plan: &PodPlan, attempt: u32) -> Result<SeenSandbox, Failure> {
        let (runtime, run) = (&self.runtime, self.runtime.run_sandbox(plan, attempt));
        if self.is_pause_image_flushed.get() {
            return run.await;
        }
        let image = match &self.private {
            Some(private) => Some(Box::pin(private.provide_pause_image(runtime)).await.map_err(as_failure)?.to_owned()),
            None => {
                let (name, is_here) = runtime.pause_image(&runtime.facts(FIRST_ANSWER).await?).await?;
                is_here.then_some(name)
            }
        };
        runtime.using_image(image.as_deref(), false, run).await.inspect(|_| self.is_pause_image_flushed.set(true))
    }

    /// For a call that has failed, in case that was for want of space.
    pub async fn make_room(&self) {
        if let Some(private) = &self.private {
            private.make_room().await;
        }
    }

    /// After another process has imported an image.
    pub async fn note_import(&self) {
        self.runtime.note_import();
        if let Some(private) = &self.private {
            private.note_images_anew(&self.runtime).await;
        }
    }

    /// After a removal, so that no rebuilding of a private containerd brings these names back.
    pub async fn forget_images(&self, names: Vec<String>) -> Result<()> {
        match &self.private {
            Some(private) => private.forget_images(names).await,
            None => Ok(()),
        }
    }

    /// Flushes what a cancelled pull has written, and looks after a private containerd.
    pub async fn keep_up(&self) -> ! {
        loop {
            let _ = self.runtime.flush_images().await;
            if let Some(private) = &self.private {
                private.take_precautions(&self.runtime).await;
            }
            tokio::time::sleep(UPKEEP_INTERVAL).await;
        }
    }

    /// What a private containerd needs of this machine and does not find, or finds damaged, with the fix.
    pub fn private_lacks(layout: &Layout) -> Option<String> {
        Private::check(layout).err().map(|error| error.to_string())
    }

    /// For commands that do not wait for an absent containerd.
    pub async fn require(&self) -> Result<Facts> {
        first_answer(&self.runtime).await.map_err(|failure| anyhow!(self.runtime.explain(&failure)))
    }

    pub async fn fit_network(&self) -> Result<(), Failure> {
        match &self.private {
            Some(private) => private.fit_network(&self.runtime).await.map_err(as_failure),
            None => Ok(()),
        }
    }

    pub(super) async fn revive(&self) {
        if let Some(private) = &self.private {
            private.revive(&self.runtime).await;
        }
    }

    pub(super) async fn saved_exits(&self) -> Vec<Exit> {
        match &self.private {
            Some(private) => private.saved_exits().await,
            None => Vec::new(),
        }
    }

    /// Stops a private containerd if this was its last user and no pod is left.
    pub async fn close(&self) {
        if let Some(private) = &self.private
            && let Err(error) = private.leave(&self.runtime).await
        {
            tracing::warn!(
                event = "cleanup_failed",
                cause = format!("{error:#}"),
                "cannot stop the private containerd"
            );
        }
    }
}
