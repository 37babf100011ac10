//! The helper's process. It follows whichever agent has connected last, and goes on as it is when there is none.

use std::cell::RefCell;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::dns::{self, Zone};
use super::kernel::Kernel;
use super::{Report, Settings, Update};
use crate::spec::RouteChanges;

/// Its successor answers too by then.
const HANDOVER_TIME: Duration = Duration::from_secs(3);
/// An agent that is stopped must not stop the helper.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

struct Agent {
    updates: Lines<BufReader<OwnedReadHalf>>,
    reports: OwnedWriteHalf,
}

impl Agent {
    fn new(stream: UnixStream) -> Self {
        let (updates, reports) = stream.into_split();
        Self { updates: BufReader::new(updates).lines(), reports }
    }

    async fn tell(&mut self, report: &Report) {
        let line = serde_json::to_string(report).unwrap_or_default() + "\n";
        let _ = timeout(REPORT_TIMEOUT, self.reports.write_all(line.as_bytes())).await;
    }
}

struct Network {
    settings: Settings,
    zone: Rc<RefCell<Zone>>,
    kernel: Kernel,
    names: Option<dns::Server>,
}

impl Network {
    fn new(settings: Settings) -> Self {
        let (zone, kernel) = (Rc::new(RefCell::new(Zone::new(&settings))), Kernel::new(&settings));
        Self { settings, zone, kernel, names: None }
    }

    /// With `is_whole`, what the changes do not name is removed.
    fn take(&mut self, mut changes: RouteChanges, is_whole: bool) {
        let mut zone = self.zone.borrow_mut();
        if is_whole {
            zone.add_removals(&mut changes);
        }
        self.kernel.take(&changes);
        zone.take(changes);
    }

    async fn bring_up_to_date(&mut self) -> Report {
        let mut report = self.kernel.commit().await;
        if self.names.is_none() {
            match dns::Server::start(&self.settings, self.zone.clone()) {
                Ok(server) => self.names = Some(server),
                Err(error) => drop(report.failure.get_or_insert(format!("{error:#}"))),
            }
        }
        report
    }
}

async fn next_line(agent: &mut Option<Agent>) -> Option<String> {
    let Some(agent) = agent else { return std::future::pending().await };
    agent.updates.next_line().await.ok().flatten()
}

async fn until_due(network: &mut Option<Network>) {
    let Some(network) = network else { return std::future::pending().await };
    network.kernel.until_due().await;
}

/// Its stdin is the socket that listens at `socket`.
pub async fn serve(socket: &Path) -> Result<()> {
    // It would be listed as `exe`.
    let _ = nix::sys::prctl::set_name(c"podward-network");
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    // From now on the socket tells of this process, and not of the one that made it.
    nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN)?;
    listener.set_nonblocking(true)?;
    let (listener, mut agent, mut network) = (UnixListener::from_std(listener)?, None, None::<Network>);
    loop {
        let is_answer = tokio::select! {
            biased;
            _ = terminate.recv() => {
                let names = network.take().and_then(|network| network.names);
                drop(agent);
                // The agent that asks for this is connected, and waits for the hang-up.
                while timeout(Duration::ZERO, listener.accept()).await.is_ok_and(|accepted| accepted.is_ok()) {}
                sleep(if names.is_some() { HANDOVER_TIME } else { Duration::ZERO }).await;
                return Ok(());
            }
            accepted = listener.accept() => {
                agent = Some(Agent::new(accepted?.0));
                continue;
            }
            line = next_line(&mut agent) => {
                // A line may be cut off by its writer's death.
                let Some(update) = line.and_then(|line| serde_json::from_str::<Update>(&line).ok()) else {
                    if network.as_ref().is_none_or(|network| network.zone.borrow().is_unneeded()) {
                        break;
                    }
                    agent = None;
                    continue;
                };
                let is_whole = update.settings.is_some();
                if let Some(settings) = update.settings.filter(|new| network.as_ref().is_none_or(|it| it.settings != *new)) {
                    // Its ports are free before the new one asks for them.
                    drop(network.take());
                    network = Some(Network::new(settings));
                }
                let Some(network) = &mut network else { continue };
                update.pod_network.into_iter().for_each(|it| network.kernel.set_pod_network(it));
                network.take(update.changes, is_whole);
                true
            }
            () = until_due(&mut network) => false,
        };
        let Some(network) = &mut network else { continue };
        let report = Report { is_answer, ..network.bring_up_to_date().await };
        if let Some(agent) = &mut agent {
            agent.tell(&report).await;
        }
        crate::heap::trim();
    }
    // First, so that the next agent starts a new helper, which puts back whatever this one removes under it.
    let _ = std::fs::remove_file(socket);
    if let Some(network) = network {
        network.kernel.remove().await;
    }
    let _ = socket.parent().map(std::fs::remove_dir);
    Ok(())
}
