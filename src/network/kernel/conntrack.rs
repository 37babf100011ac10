//! A UDP flow keeps its endpoint for as long as packets come. So those that lead to the wrong place are deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddrV4};
use std::rc::Rc;

use tokio::sync::Mutex;

use super::programs::run;
use super::rules::{Forward, MARK};
use crate::host::Links;
use crate::spec::{Frontend, ObjectKey, Protocol, ServiceRange};

pub struct StaleFlows {
    range: ServiceRange,
    known: BTreeMap<ObjectKey, BTreeMap<Frontend, Vec<SocketAddrV4>>>,
    /// Each as the options of one `conntrack --delete`.
    due: BTreeSet<String>,
    turn: Rc<Mutex<()>>,
}

impl StaleFlows {
    pub fn new(range: ServiceRange) -> Self {
        Self { range, known: BTreeMap::new(), due: BTreeSet::new(), turn: Rc::default() }
    }

    pub fn set(&mut self, service: &ObjectKey, forwards: &[Forward]) {
        let udp = forwards.iter().filter(|forward| forward.frontend.protocol == Protocol::Udp);
        let refuser = SocketAddrV4::new(self.range.refuser(), 1);
        let targets = |it: &Forward| if it.endpoints.is_empty() { vec![refuser] } else { it.endpoints.clone() };
        let after: BTreeMap<_, _> = udp.map(|forward| (forward.frontend, targets(forward))).collect();
        let before = self.known.remove(service).unwrap_or_default();
        for (frontend, endpoints) in &before {
            let to = frontend.address.map(|address| format!("--orig-dst {address}")).unwrap_or_default();
            for gone in endpoints.iter().filter(|it| after.get(frontend).is_none_or(|now| !now.contains(it))) {
                let (port, ip, target) = (frontend.port, gone.ip(), gone.port());
                let flows =
                    format!("{to} --dport {port} --reply-src {ip} --reply-port-src {target} --mark {MARK}/{MARK}");
                self.due.insert(flows);
            }
        }
        // The machine's own flows are remembered even where they led nowhere.
        after.keys().filter(|it| !before.contains_key(it)).for_each(|frontend| self.doubt(*frontend));
        self.known.extend((!after.is_empty()).then(|| (service.clone(), after)));
    }

    fn doubt(&mut self, Frontend { port, address, .. }: Frontend) {
        let own =
            || Links::of_machine().links.into_iter().flat_map(|link| link.addresses).filter(IpAddr::is_ipv4).collect();
        let addresses: Vec<IpAddr> = address.map_or_else(own, |address| vec![address.into()]);
        self.due.extend(addresses.iter().map(|address| format!("--orig-dst {address} --dport {port}")));
    }

    /// After a time in which there were no rules, or those of another helper.
    pub fn doubt_all(&mut self) {
        let frontends: Vec<Frontend> = self.known.values().flat_map(BTreeMap::keys).copied().collect();
        frontends.into_iter().for_each(|frontend| self.doubt(frontend));
        self.due.insert(format!("--orig-dst {} --mark 0/{MARK}", self.range.name_server()));
    }

    /// In the background, since no other change waits for it.
    pub fn delete(&mut self) {
        let (due, turn) = (std::mem::take(&mut self.due), self.turn.clone());
        if due.is_empty() {
            return;
        }
        tokio::task::spawn_local(async move {
            let _turn = turn.lock().await;
            for options in due {
                let args: Vec<&str> =
                    ["--delete", "--proto", "udp"].into_iter().chain(options.split_whitespace()).collect();
                // It fails if there is no such flow.
                let _ = run("conntrack", &args, "").await;
            }
        });
    }
}
