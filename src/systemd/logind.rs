//! logind tells of a shutdown before it begins, and waits for those who hold a delay lock.

use std::fs;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use zbus::{Connection, MessageStream, OwnedFd, OwnedVariant};

const SERVICE: Option<&str> = Some("org.freedesktop.login1");
const PATH: &str = "/org/freedesktop/login1";
const MANAGER: &str = "org.freedesktop.login1.Manager";
/// The last file by name wins, and under `/run` it lasts only for this boot.
const DROP_IN_FOLDER: &str = "/run/systemd/logind.conf.d";
const DROP_IN: &str = "zz-podward.conf";

pub struct Logind {
    bus: Connection,
    signals: MessageStream,
}

impl Logind {
    pub async fn connect() -> Result<Self> {
        let bus = Connection::system().await.context("cannot reach the system's D-Bus")?;
        let rule =
            format!("type='signal',sender='org.freedesktop.login1',interface='{MANAGER}',member='PrepareForShutdown'");
        let signals = MessageStream::for_match_rule(rule.as_str(), &bus, NonZeroUsize::new(8)).await?;
        Ok(Self { bus, signals })
    }

    async fn property(&self, name: &str) -> Result<OwnedVariant> {
        let (properties, arguments) = (Some("org.freedesktop.DBus.Properties"), (MANAGER, name));
        Ok(self.bus.call_method(SERVICE, PATH, properties, "Get", &arguments).await?.body().deserialize()?)
    }

    /// Any process can send a signal straight to us, so a signal is only the cue to ask this.
    pub async fn is_shutting_down(&self) -> Result<bool> {
        Ok(self.property("PreparingForShutdown").await?.try_into()?)
    }

    pub async fn until_shutting_down_is(&mut self, wanted: bool) -> Result<()> {
        while self.is_shutting_down().await? != wanted {
            self.signals.next().await.context("the system's D-Bus has gone")??;
        }
        Ok(())
    }

    /// A shutdown waits until this is dropped, but no longer than logind's limit.
    pub async fn delay_shutdown(&self) -> Result<OwnedFd> {
        let arguments = ("shutdown", "podward", "Pods stop in order", "delay");
        Ok(self.bus.call_method(SERVICE, PATH, Some(MANAGER), "Inhibit", &arguments).await?.body().deserialize()?)
    }

    async fn limit(&self) -> Result<Duration> {
        Ok(Duration::from_micros(self.property("InhibitDelayMaxUSec").await?.try_into()?))
    }

    /// The limit is 5 s by default.
    pub async fn raise_limit_to(&self, needed: Duration) -> Result<()> {
        const TRIES: u32 = 50;
        if self.limit().await? >= needed {
            return Ok(());
        }
        let text = format!("[Login]\nInhibitDelayMaxSec={}\n", needed.as_secs() + 1);
        (fs::create_dir_all(DROP_IN_FOLDER).and_then(|()| fs::write(format!("{DROP_IN_FOLDER}/{DROP_IN}"), text)))
            .with_context(|| format!("cannot write into {DROP_IN_FOLDER}"))?;
        let (systemd, manager) = (Some("org.freedesktop.systemd1"), Some("org.freedesktop.systemd1.Manager"));
        let reload = ("systemd-logind.service", "main", nix::libc::SIGHUP);
        self.bus.call_method(systemd, "/org/freedesktop/systemd1", manager, "KillUnit", &reload).await?;
        for _ in 0..TRIES {
            if self.limit().await? >= needed {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        bail!("a file that sorts after {DROP_IN} in logind.conf.d sets InhibitDelayMaxSec; raise it there")
    }
}
