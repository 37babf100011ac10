//! What the helper keeps in the kernel: one nftables table, an address range on `lo`, and sockets that hold ports.

mod conntrack;
mod firewall;
mod hairpin;
mod monitor;
mod ports;
mod programs;
mod range;
mod rules;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use conntrack::StaleFlows;
use monitor::Monitor;
use ports::Ports;
use programs::run;
pub use range::{claim_range, is_own_address_label};
use rules::Rules;
use table::Table;
use tokio::time::{Instant, sleep, sleep_until};

use super::{PodNetwork, Report, Settings};
use crate::spec::{Frontend, ObjectKey, PodKey, RouteChanges, ServiceRoute};

/// After a failure, for a port that is taken, and for a firewall that sends no events.
const RETRY_DELAY: Duration = Duration::from_secs(3);
/// A firewall's reload is several transactions.
const RELOAD_TIME: Duration = Duration::from_millis(50);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    NameServer,
    Service(ObjectKey),
    Pod(PodKey),
}

#[derive(Clone, Copy, PartialEq)]
enum TableState {
    Missing,
    /// Someone else has changed it.
    Disturbed,
    Loaded,
}

/// Has the kernel check a Service's rules, and keeps none. Blocks.
pub fn try_out() -> Result<()> {
    programs::lacks().map_or(Ok(()), |lack| Err(anyhow::anyhow!(lack)))?;
    let range = crate::spec::ServiceRange("10.96.0.0/20".parse().map_err(anyhow::Error::msg)?);
    let rules =
        Rules::new(&Settings { owner_id: "doctor".into(), range, domain: String::new(), resolv_conf: "".into() });
    let mut table = Table::default();
    table.set((), [rules.of_name_server(), rules.sample()].concat());
    let script = rules.skeleton() + &table.whole(&rules.table);
    let checked = crate::process::command("nft").args(["--check", "--", &script]).output()?;
    let errors = crate::text::excerpt(&checked.stderr);
    anyhow::ensure!(
        checked.status.success(),
        "nft refuses the rules ({errors}); they need nftables 1.0.6 and the kernel's nf_tables with NAT"
    );
    Ok(())
}

pub struct Kernel {
    rules: Rules,
    table: Table<Subject>,
    state: TableState,
    ports: Ports,
    /// Of the Services that wait for a port.
    waiting: BTreeMap<ObjectKey, ServiceRoute>,
    flows: StaleFlows,
    monitor: Option<Monitor>,
    /// Whether a pod has come since the bridges were seen to, and whether any Service could need that.
    has_new_pods: bool,
    has_services: bool,
    is_firewall_due: bool,
    firewall_failure: Option<String>,
    retry_at: Option<Instant>,
}

impl Kernel {
    pub fn new(settings: &Settings) -> Self {
        let (rules, mut table) = (Rules::new(settings), Table::default());
        table.set(Subject::NameServer, rules.of_name_server());
        Self {
            table,
            state: TableState::Missing,
            ports: Ports::default(),
            waiting: BTreeMap::new(),
            flows: StaleFlows::new(settings.range),
            monitor: Monitor::open(&rules.entry_chain()).ok(),
            has_new_pods: false,
            has_services: false,
            is_firewall_due: true,
            firewall_failure: None,
            retry_at: None,
            rules,
        }
    }

    pub fn set_pod_network(&mut self, network: PodNetwork) {
        if self.rules.pod_network != network {
            (self.rules.pod_network, self.state) = (network, TableState::Missing);
            self.has_new_pods = true;
        }
    }

    pub fn take(&mut self, RouteChanges { services, pods }: &RouteChanges) {
        self.has_new_pods |= pods.iter().any(|(_, pod)| pod.is_some());
        self.has_services |= services.iter().any(|(_, route)| route.is_some());
        for (key, pod) in pods {
            let host_ports: Vec<Frontend> = pod.iter().flat_map(|pod| &pod.host_ports).map(|(it, _)| *it).collect();
            self.ports.set_pod(key, host_ports);
            self.table.set(Subject::Pod(key.clone()), pod.iter().flat_map(|pod| self.rules.of_pod(pod)).collect());
        }
        services.iter().for_each(|(key, route)| self.set_service(key, route.as_ref()));
    }

    fn set_service(&mut self, key: &ObjectKey, route: Option<&ServiceRoute>) {
        let mut forwards = route.map(rules::forwards).unwrap_or_default();
        let wanted: Vec<_> = forwards.iter().filter(|it| it.is_outward).map(|it| it.frontend).collect();
        let refused = self.ports.hold(key, &wanted);
        forwards.retain(|it| !it.is_outward || !refused.contains(&it.frontend));
        match route.filter(|_| !refused.is_empty()) {
            Some(route) => self.waiting.insert(key.clone(), route.clone()),
            None => self.waiting.remove(key),
        };
        self.flows.set(key, &forwards);
        self.table.set(Subject::Service(key.clone()), forwards.iter().flat_map(|it| self.rules.of(key, it)).collect());
    }

    /// Returns when [`Self::commit`] has something to do, though nothing has been taken in.
    pub async fn until_due(&mut self) {
        let retry = async {
            let Some(at) = self.retry_at else { return std::future::pending().await };
            sleep_until(at).await
        };
        let event = async {
            let Some(monitor) = &self.monitor else { return std::future::pending().await };
            monitor.next().await
        };
        tokio::select! {
            () = retry => {}
            is_of_table = event => {
                if is_of_table {
                    self.state = TableState::Disturbed;
                }
                // From here on nothing is lost if this is dropped.
                (self.is_firewall_due, self.retry_at) = (true, Some(Instant::now()));
                sleep(RELOAD_TIME).await;
            }
        }
    }

    pub async fn commit(&mut self) -> Report {
        if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            std::mem::take(&mut self.waiting).iter().for_each(|(key, route)| self.set_service(key, Some(route)));
            self.is_firewall_due |= self.firewall_failure.is_some() || firewall::sends_no_events();
        }
        if self.has_services && std::mem::take(&mut self.has_new_pods) {
            for bridge in &self.rules.pod_network.without_hairpin {
                // It does not exist before its first pod.
                let _ = hairpin::turn_on(bridge).await;
            }
        }
        let has_restored_rules = self.state == TableState::Disturbed;
        let changes = self.table.take_changes(&self.rules.table);
        if self.state == TableState::Loaded && !changes.is_empty() && run("nft", &["-f", "-"], &changes).await.is_err()
        {
            self.state = TableState::Missing;
        }
        let failure = if self.state == TableState::Loaded { None } else { self.load().await.err() };
        if failure.is_none() {
            self.flows.delete();
        }
        if std::mem::take(&mut self.is_firewall_due) {
            self.firewall_failure = firewall::let_through(&self.rules.table).await.err().map(|it| format!("{it:#}"));
        }
        let has_trouble = failure.is_some() || self.firewall_failure.is_some() || !self.waiting.is_empty();
        if has_trouble || firewall::sends_no_events() {
            self.retry_at.get_or_insert_with(|| Instant::now() + RETRY_DELAY);
        }
        Report {
            is_answer: false,
            has_restored_rules: has_restored_rules && failure.is_none(),
            failure: failure.map(|error| format!("{error:#}")),
            firewall_failure: self.firewall_failure.clone(),
            taken: self.ports.refusals(),
        }
    }

    /// Replaces the table in one transaction. Open connections go on, since conntrack has them.
    async fn load(&mut self) -> Result<()> {
        range::add(&self.rules.owner_id, self.rules.range).await?;
        let script = self.rules.skeleton() + &self.table.whole(&self.rules.table);
        run("nft", &["-f", "-"], &script).await?;
        // Our own transaction looks like anyone's, so one that came just after it shows only in the table.
        self.is_firewall_due |= self.monitor.as_ref().is_some_and(Monitor::drain);
        run("nft", &["list", "chain", "ip", &self.rules.table, &self.rules.entry_chain()], "").await?;
        self.flows.doubt_all();
        self.state = TableState::Loaded;
        Ok(())
    }

    pub async fn remove(self) {
        let _ = run("nft", &["delete", "table", "ip", &self.rules.table], "").await;
        firewall::remove(&self.rules.table).await;
        range::remove(self.rules.range).await;
    }
}
