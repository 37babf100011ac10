//! Keeps the network helper in step with the controller's Services.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Agent, Core};
use crate::blocking::blocking;
use crate::controller::SavedAddresses;
use crate::disk::Disk;
use crate::host::{DISK, Host, Layout};
use crate::network::{Link, Report, Settings, Update, claim_range};
use crate::problem::Problem;
use crate::spec::ServiceRange;

/// A helper that takes longer is replaced.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Network {
    session: Mutex<Option<Session>>,
    is_closed: Cell<bool>,
    saving: Mutex<()>,
}

struct Session {
    link: Link,
    range: ServiceRange,
    /// Until they are sent.
    settings: Option<Settings>,
    knows_pod_network: bool,
}

/// `None` where Services are off. A file that cannot be read costs little, since addresses derive from names.
pub(super) fn saved_addresses(host: &Host, disk: &dyn Disk) -> Option<SavedAddresses> {
    host.config.has_local_services().then(|| disk.load(&host.layout.addresses()).unwrap_or_default())
}

fn socket(layout: &Layout, owner_id: &str) -> PathBuf {
    layout.run_dir().join(format!("network-{owner_id}.sock"))
}

impl Agent {
    pub(super) async fn follow_services(self: &Rc<Self>) -> ! {
        let (requests, mut retry_at) = (&self.performer.network, None);
        let (layout, owner_id) = (self.host.layout.clone(), self.performer.owner_id.clone());
        let mut has_predecessor = blocking(move || socket(&layout, &owner_id).exists()).await;
        self.note_host_address();
        loop {
            let mut session = self.network.session.lock().await;
            let round = async {
                self.update(Core::update_services);
                let is_needed = has_predecessor || session.is_some() || !self.core().controller.services.is_empty();
                let may_try = retry_at.is_none_or(|at| at <= Instant::now()) && !self.network.is_closed.get();
                (is_needed && may_try).then_some(())?;
                Some(self.tell_helper(&mut session).await)
            };
            let mut failure = match requests.serve(round).await {
                Some(result) => {
                    (retry_at, has_predecessor) = (None, false);
                    result.err()
                }
                None => None,
            };
            // What an earlier agent has left is removed.
            if let Some(session) = session.take_if(|_| !self.core().controller.services.is_on()) {
                let hosts: Vec<_> = self.pods().iter().map(|pod| pod.host.clone()).collect();
                blocking(move || hosts.iter().for_each(|pod| pod.forget_name_server())).await;
                session.link.close().await;
            }
            while failure.is_none() {
                let report = async {
                    let Some(session) = &mut *session else { return std::future::pending().await };
                    session.link.report().await.map(|report| (report, session.range))
                };
                tokio::select! {
                    () = requests.wake.notified() => break,
                    () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => break,
                    report = report => failure = report.map(|(report, range)| self.take_report(report, range)).err(),
                }
            }
            if let Some(failure) = failure {
                // One that has worked is replaced at once.
                let had_worked = session.take().is_some_and(|session| session.settings.is_none());
                retry_at = Some(Instant::now() + if had_worked { Duration::ZERO } else { RETRY_DELAY });
                self.set_network_failure(Some(format!("{failure:#}")));
            }
        }
    }

    pub async fn settle_network(&self) {
        self.performer.network.settle().await;
    }

    pub(super) fn note_host_address(self: &Rc<Self>) {
        let address = match self.host.ip() {
            std::net::IpAddr::V4(address) if !address.is_loopback() => Some(address),
            _ => None,
        };
        self.update(|core, _| core.controller.services.set_host_address(address));
    }

    async fn open_session(self: &Rc<Self>) -> Result<Session> {
        let (layout, owner_id) = (self.host.layout.clone(), self.performer.owner_id.clone());
        let (saved, owner) = (self.core().controller.services.range(), owner_id.clone());
        let (claimed, socket) = blocking(move || (claim_range(&owner, saved), socket(&layout, &owner))).await;
        let (range, occupied) = claimed?;
        self.update(|core, now| {
            core.controller.services.set_range(range, occupied);
            core.update_services(now);
        });
        let dns = &self.host.config.dns;
        let (domain, resolv_conf) =
            (dns.domain().to_owned(), dns.resolv_conf.clone().unwrap_or("/etc/resolv.conf".into()));
        let settings = Some(Settings { owner_id, range, domain, resolv_conf });
        Ok(Session { link: Link::open(&socket).await?, range, settings, knows_pod_network: false })
    }

    async fn tell_helper(self: &Rc<Self>, session: &mut Option<Session>) -> Result<()> {
        let session = match session {
            Some(session) => session,
            None => session.insert(self.open_session().await?),
        };
        let mut pod_network = None;
        if !session.knows_pod_network && self.is_runtime_up() {
            pod_network = timeout(Duration::from_millis(500), self.runtime().pod_network()).await.ok().flatten();
            session.knows_pod_network = pod_network.is_some();
        }
        let is_whole = session.settings.is_some();
        let (changes, unsaved) = self.update(|core, now| {
            core.update_services(now);
            (core.controller.services.take_changes(is_whole), core.controller.services.take_unsaved())
        });
        unsaved
            .into_iter()
            .for_each(|addresses| drop(tokio::task::spawn_local(self.clone().save_addresses(addresses))));
        self.host.names.take(&changes);
        if !is_whole && changes.is_empty() && pod_network.is_none() {
            return Ok(());
        }
        let update = Update { settings: session.settings.clone(), pod_network, changes };
        let exchange = async {
            session.link.send(&update).await?;
            loop {
                let report = session.link.report().await?;
                let is_answer = report.is_answer;
                self.take_report(report, session.range);
                if is_answer {
                    return anyhow::Ok(());
                }
            }
        };
        let answered = timeout(ANSWER_TIMEOUT, exchange).await;
        answered.inspect_err(|_| session.link.signal(Signal::SIGKILL)).context("the network helper is stuck")??;
        session.settings = None;
        Ok(())
    }

    fn take_report(&self, report: Report, range: ServiceRange) {
        if report.has_restored_rules {
            let message = "the packet rules were changed or removed, as by a firewall's reload, and are back";
            tracing::warn!(event = "rules_restored", message);
        }
        // With no Service to find, a pod is better off with the host's servers than behind a firewall.
        let is_useless = report.failure.is_some() || (report.firewall_failure.is_some() && !self.has_services());
        self.host.names.set_server((!is_useless).then(|| range.name_server()));
        self.set_network_failure(report.failure);
        let taken = report.taken.into_iter().map(|(service, frontend, why)| {
            Problem::new(
                "service_refused",
                format!("{service} does not get the machine's {frontend} until that is free"),
                why,
            )
        });
        let message = "cannot let Services through the firewall, which may drop their traffic";
        let firewall = report.firewall_failure.map(|why| Problem::new("network_failed", message.into(), why));
        let message = "a UDP flow stays with a pod that has left its Service";
        let lack = report.lack.map(|why| Problem::new("network_failed", message.into(), why));
        let others: Vec<_> = firewall.into_iter().chain(lack).filter(|_| self.has_services()).collect();
        if self.core.borrow_mut().problems.set("ports of Services".into(), taken.chain(others).collect()) {
            self.changes.send_replace(());
        }
    }

    fn has_services(&self) -> bool {
        self.core().store.of_kind(crate::spec::Kind::Service).next().is_some()
    }

    /// Pods run without the helper too, so only one who has Services is told.
    fn set_network_failure(&self, failure: Option<String>) {
        let message = "Services forward nothing new, and their names may not resolve";
        self.performer.network.failure.replace(failure.clone());
        let failure = failure.filter(|_| self.has_services());
        self.set_problem("network", failure.map(|why| Problem::new("network_failed", message.into(), why)));
    }

    async fn save_addresses(self: Rc<Self>, addresses: SavedAddresses) {
        let (_turn, addresses) = (self.network.saving.lock().await, std::sync::Arc::new(addresses));
        loop {
            let (file, addresses) = (self.host.layout.addresses(), addresses.clone());
            if self.write_to_disk(move || DISK.replace_durably(&file, &serde_json::to_vec(&*addresses)?)).await.is_ok()
            {
                return;
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// For when the agent [runs](Self::run) no more. The helper stays for as long as there are pods or endpoints.
    pub async fn leave_network(self: &Rc<Self>) {
        self.network.is_closed.set(true);
        let leave = async {
            let mut session = self.network.session.lock().await;
            if session.is_some() && self.tell_helper(&mut session).await.is_ok() {
                session.take()?.link.close().await;
            }
            Some(self.network.saving.lock().await)
        };
        let _ = timeout(CLOSE_TIMEOUT, leave).await;
    }
}
