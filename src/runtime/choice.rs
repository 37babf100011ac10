//! Which containerd a root dir uses.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::client::Cause;
use super::private::{Private, START_TIMEOUT};
use super::processes::is_same_file;
use super::shim::Exit;
use super::{Facts, Runtime, blocking, kubelet_using};
use crate::config::Config;
use crate::host::Layout;
use crate::pod::Failure;

pub const SYSTEM_SOCKET: &str = "/run/containerd/containerd.sock";
/// How long a command waits for containerd's first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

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
        let bound = |layout: &Layout| Self::recorded(layout).filter(|_| layout.has_pods());
        let because_bound = "this root dir has pods on it".to_owned();
        if let Some(socket) = &config.runtime_socket {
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
            };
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
            return Ok((agents, "the agent of this root dir uses it".into()));
        }
        if let Some(earlier) = layout.owners().iter().find_map(bound) {
            return Ok((earlier, because_bound));
        }
        Ok(match Self::fault_of_system().await {
            Some(fault) => (Self::Private, format!("the system's containerd {fault}")),
            None => (Self::Socket(SYSTEM_SOCKET.into()), String::new()),
        })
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

/// A containerd in use. A private one keeps running while any of these is open.
pub struct Connection {
    pub choice: Choice,
    pub runtime: Runtime,
    private: Option<Private>,
}

impl Connection {
    /// Starts the private containerd if that is the choice. Any other may still be away.
    pub async fn open(config: &Config, layout: &Layout) -> Result<Self> {
        let (choice, because) = Choice::make(config, layout).await?;
        let runtime = Runtime::new(&choice.socket(layout), config.request_timeout);
        let private = match choice {
            Choice::Socket(_) => None,
            Choice::Private => {
                let private = Private::join(layout, config, &runtime).await?;
                let socket = runtime.socket().display();
                tracing::info!(event = "runtime_private", cause = because, "using a private containerd at {socket}");
                Some(private)
            }
        };
        Ok(Self { choice, runtime, private })
    }

    /// Undoes an [`Self::open`] that was dropped.
    pub async fn abandon(config: &Config, layout: &Layout) -> Result<()> {
        Private::abandon(layout, config).await
    }

    /// What a private containerd needs of this machine and does not find, with the fix.
    pub fn private_lacks(layout: &Layout) -> Option<String> {
        Private::check(layout).err().map(|error| error.to_string())
    }

    /// For commands that do not wait for an absent containerd.
    pub async fn require(&self) -> Result<Facts> {
        first_answer(&self.runtime).await.map_err(|failure| anyhow!(self.runtime.explain(&failure)))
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
