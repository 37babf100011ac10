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
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use conntrack::StaleFlows;
pub use firewall::closed_input;
use monitor::{Change, Monitor};
use ports::Ports;
use programs::{Nft, run};
pub use range::{claim_range, is_own_address_label};
use rules::Rules;
use table::Table;
use tokio::time::{Instant, sleep, sleep_until};

use super::{PodNetwork, Report, Settings};
use crate::spec::{Frontend, ObjectKey, PodKey, RouteChanges, ServiceAddress, ServiceRoute};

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
    /// Someone may have.
    Doubted,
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
    nft: Nft,
    ports: Ports,
    /// Of the Services that want one of the machine's ports.
    outward: BTreeMap<ObjectKey, ServiceRoute>,
    /// The cluster IPs outside the range.
    given: BTreeMap<ObjectKey, Ipv4Addr>,
    are_addresses_due: bool,
    flows: StaleFlows,
    monitor: Option<Monitor>,
    /// Whether a pod has come since the bridges were seen to, and whether any Service could need that.
    has_new_pods: bool,
    has_services: bool,
    is_firewall_due: bool,
    firewall_failure: Option<String>,
    closed_input: Option<String>,
    lack: Option<String>,
    retry_at: Option<Instant>,
}

impl Kernel {
    pub fn new(settings: &Settings) -> Self {
        let (rules, mut table) = (Rules::new(settings), Table::default());
        table.set(Subject::NameServer, rules.of_name_server());
        Self {
            table,
            state: TableState::Missing,
            nft: Nft::default(),
            ports: Ports::default(),
            outward: BTreeMap::new(),
            given: BTreeMap::new(),
            are_addresses_due: false,
            flows: StaleFlows::new(settings.range),
            monitor: Monitor::open(&rules.entry_chain()).ok(),
            has_new_pods: false,
            has_services: false,
            is_firewall_due: true,
            firewall_failure: None,
            closed_input: None,
            lack: None,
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
        self.has_new_pods |= pods.iter().any(|(_, pod)| pod.as_ref().is_some_and(|pod| pod.address.is_some()));
        self.has_services |= services.iter().any(|(_, route)| route.is_some());
        for (key, pod) in pods {
            let host_ports: Vec<Frontend> = pod.iter().flat_map(|pod| &pod.host_ports).map(|(it, _)| *it).collect();
            self.ports.set_pod(key, host_ports).iter().for_each(|loser| self.ask_again(loser));
            self.table.set(Subject::Pod(key.clone()), pod.iter().flat_map(|pod| self.rules.of_pod(pod)).collect());
        }
        services.iter().for_each(|(key, route)| self.set_service(key, route.as_ref()));
    }

    fn ask_again(&mut self, service: &ObjectKey) {
        self.outward.remove(service).into_iter().for_each(|route| self.set_service(service, Some(&route)));
    }

    fn set_service(&mut self, key: &ObjectKey, route: Option<&ServiceRoute>) {
        let mut forwards = route.map(rules::forwards).unwrap_or_default();
        let wanted: Vec<_> = forwards.iter().filter(|it| it.is_outward).map(|it| it.frontend).collect();
        let refused = self.ports.hold(key, &wanted);
        forwards.retain(|it| !it.is_outward || !refused.contains(&it.frontend));
        match route.filter(|_| !wanted.is_empty()) {
            Some(route) => self.outward.insert(key.clone(), route.clone()),
            None => self.outward.remove(key),
        };
        let given = route.and_then(|route| match route.address {
            ServiceAddress::ClusterIp(ip) if !self.rules.range.0.contains(ip) => Some(ip),
            _ => None,
        });
        self.are_addresses_due |= self.given.remove(key) != given;
        self.given.extend(given.map(|ip| (key.clone(), ip)));
        self.flows.set(key, &forwards);
        let items = forwards.iter().flat_map(|it| self.rules.of(key, it)).chain(given.map(Rules::of_given));
        self.table.set(Subject::Service(key.clone()), items.collect());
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
            change = event => {
                match change {
                    Change::Edited => self.state = TableState::Disturbed,
                    Change::Unknown if self.state == TableState::Loaded => self.state = TableState::Doubted,
                    _ => {}
                }
                // From here on nothing is lost if this is dropped.
                (self.is_firewall_due, self.retry_at) = (true, Some(Instant::now()));
                sleep(RELOAD_TIME).await;
            }
        }
    }

    pub async fn commit(&mut self) -> Report {
        if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.ports.refusals().iter().for_each(|(service, ..)| self.ask_again(service));
            self.is_firewall_due |=
                self.firewall_failure.is_some() || self.lack.is_some() || firewall::sends_no_events();
        }
        if self.has_services && std::mem::take(&mut self.has_new_pods) {
            for bridge in &self.rules.pod_network.without_hairpin {
                // It does not exist before its first pod.
                let _ = hairpin::turn_on(bridge).await;
            }
        }
        if self.state == TableState::Doubted {
            self.state = if self.is_in_place().await { TableState::Loaded } else { TableState::Disturbed };
        }
        let has_restored_rules = self.state == TableState::Disturbed;
        let changes = self.table.take_changes(&self.rules.table);
        if self.state == TableState::Loaded && !changes.is_empty() && self.nft.run(&changes).await.is_err() {
            self.state = TableState::Missing;
        }
        let mut failure = if self.state == TableState::Loaded { None } else { self.load().await.err() };
        if self.are_addresses_due && failure.is_none() {
            failure = self.keep_addresses().await.err();
        }
        if failure.is_none() {
            self.flows.delete();
        }
        if std::mem::take(&mut self.is_firewall_due) {
            let opened = firewall::let_through(&self.rules.table, self.rules.range.name_server()).await;
            self.firewall_failure = opened.err().map(|error| format!("{error:#}"));
            (self.closed_input, self.lack) = (closed_input().await, programs::lacks());
        }
        if self.has_services {
            self.nft.stand_by();
        }
        let taken = self.ports.refusals();
        let has_trouble =
            failure.is_some() || self.firewall_failure.is_some() || self.lack.is_some() || !taken.is_empty();
        if has_trouble || firewall::sends_no_events() {
            self.retry_at.get_or_insert_with(|| Instant::now() + RETRY_DELAY);
        }
        Report {
            is_answer: false,
            has_restored_rules: has_restored_rules && failure.is_none(),
            lack: self.lack.clone().filter(|_| failure.is_none()),
            failure: failure.map(|error| format!("{error:#}")),
            firewall_failure: self.firewall_failure.clone().or(self.closed_input.clone()),
            taken,
        }
    }

    async fn keep_addresses(&mut self) -> Result<()> {
        range::keep(&self.rules.owner_id, self.rules.range, self.given.values()).await?;
        self.are_addresses_due = false;
        Ok(())
    }

    async fn is_in_place(&self) -> bool {
        let listed = run("nft", &["list", "chain", "ip", &self.rules.table, &self.rules.entry_chain()], "").await;
        listed.is_ok_and(|rules| rules.contains("@addresses"))
    }

    /// Replaces the table in one transaction. Open connections go on, since conntrack has them.
    async fn load(&mut self) -> Result<()> {
        self.keep_addresses().await?;
        let script = self.rules.skeleton() + &self.table.whole(&self.rules.table);
        self.nft.run(&script).await?;
        // Our own transaction looks like anyone's, so one that came just after it shows only in the table.
        self.is_firewall_due |= self.monitor.as_ref().is_some_and(Monitor::drain);
        anyhow::ensure!(self.is_in_place().await, "another program has removed the rules at once");
        self.flows.doubt_all();
        self.state = TableState::Loaded;
        Ok(())
    }

    pub async fn remove(self) {
        let _ = run("nft", &["delete", "table", "ip", &self.rules.table], "").await;
        firewall::remove(&self.rules.table).await;
        range::remove(&self.rules.owner_id).await;
    }
}
