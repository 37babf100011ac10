//! Whether the node has room for one more pod, and if not, what was asked and what is free.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::PodInfo;
use super::named_resources::{Amounts, Offers};
use super::queue::{Owner, Rank};
use crate::pod::Stage;
use crate::spec::{Pod, PodKey, Protocol, Resource};

/// The sysctls that Kubernetes holds to be harmless to other pods.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

/// What the node has for pods.
#[derive(Debug, Clone)]
pub struct Capacity {
    pub pods: usize,
    pub millicores: u64,
    pub memory: u64,
    /// `ephemeral-storage`.
    pub storage: u64,
    pub allowed_unsafe_sysctls: Vec<String>,
}

#[derive(Debug)]
pub struct Refusal {
    pub reason: Cow<'static, str>,
    pub message: String,
}

pub enum Verdict {
    Admit,
    Refuse(Refusal),
    /// There will be room once the pods that are stopping have gone.
    AwaitLeavingPods,
    /// It fits, unless another owner's pod has one of its ports.
    AskOtherOwners,
}

pub struct Admission {
    capacity: Capacity,
    pub(super) offers: Offers,
    /// All that holds room, and the part of it that is not on its way out.
    present: Usage,
    staying: Usage,
    /// The pods of the root dir's other owners, while that is fresh.
    others: Option<Usage>,
    /// The owners that have refused pods.
    waiting: BTreeMap<Owner, (Rank, Requests)>,
    /// Those of them that may fit by now, the oldest last. `None` if room was freed since that was worked out.
    candidates: Option<Vec<Owner>>,
}

struct Requests {
    millicores: u64,
    memory: u64,
    storage: u64,
    named: Amounts,
    ports: Vec<HostPort>,
}

#[derive(Clone, Copy)]
struct HostPort {
    number: u16,
    protocol: Protocol,
    /// `None` for every address.
    address: Option<IpAddr>,
}

#[derive(Default)]
struct Usage {
    pods: usize,
    /// Wide enough that what is added can be taken away again.
    millicores: u128,
    memory: u128,
    storage: u128,
    named: Amounts,
    ports: BTreeMap<u16, Vec<(HostPort, PodKey)>>,
}

enum Shortage<'a> {
    Pods,
    Amount { resource: Resource, asked: u64, free: u64, all: u64 },
    Named(Refusal),
    Port(&'a (HostPort, PodKey)),
}

impl Admission {
    pub fn new(capacity: Capacity) -> Self {
        let (offers, present, staying, waiting) = Default::default();
        Self { capacity, offers, present, staying, others: None, waiting, candidates: Some(Vec::new()) }
    }

    pub fn judge(&self, pod: &Pod) -> Verdict {
        let requests = Requests::of(pod);
        let is_allowed = |name: &str| {
            let allows = |it: &String| it.strip_suffix('*').map_or(it == name, |prefix| name.starts_with(prefix));
            SAFE_SYSCTLS.contains(&name) || self.capacity.allowed_unsafe_sysctls.iter().any(allows)
        };
        if let Some(sysctl) = pod.spec.security_context.sysctls.iter().find(|sysctl| !is_allowed(&sysctl.name)) {
            let message =
                format!("sysctl {} can affect other pods; list it in allowedUnsafeSysctls to allow it", sysctl.name);
            return Verdict::Refuse(Refusal { reason: "SysctlForbidden".into(), message });
        }
        let of_others = || self.others.as_ref()?.taken_port(&requests);
        match self.staying.shortage(&requests, &self.capacity, &self.offers).or_else(of_others) {
            Some(shortage) => Verdict::Refuse(shortage.explain(&self.capacity)),
            None if self.present.shortage(&requests, &self.capacity, &self.offers).is_some() => {
                Verdict::AwaitLeavingPods
            }
            None if self.others.is_none() && !requests.ports.is_empty() => Verdict::AskOtherOwners,
            None => Verdict::Admit,
        }
    }

    /// What is free, and what there is in all.
    pub fn room(&self, resource: Resource) -> (u64, u64) {
        let (used, all) = match resource {
            Resource::Cpu => (self.present.millicores, self.capacity.millicores),
            Resource::Memory => (self.present.memory, self.capacity.memory),
            Resource::EphemeralStorage => (self.present.storage, self.capacity.storage),
        };
        (all.saturating_sub(used.try_into().unwrap_or(u64::MAX)), all)
    }

    /// Whether there would still be room for those that are `promised` some.
    pub fn leaves_room<'a>(&mut self, pod: &Pod, promised: impl Iterator<Item = &'a Arc<Pod>> + Clone) -> bool {
        // No pod has this name, so no port's holder is taken for it.
        let nobody = PodKey { namespace: String::new(), name: String::new() };
        promised.clone().for_each(|other| self.staying.add(&nobody, other));
        let fits = self.staying.shortage(&Requests::of(pod), &self.capacity, &self.offers).is_none();
        promised.for_each(|other| self.staying.remove(&nobody, other));
        fits
    }

    /// Why `new` would be refused even once `old` has gone.
    pub fn refusal_in_place_of(&mut self, key: &PodKey, old: &PodInfo, new: &Pod) -> Option<Refusal> {
        let leaving = PodInfo { is_deleted: true, ..old.clone() };
        self.pod_changed(key, Some(old), Some(&leaving));
        let verdict = self.judge(new);
        self.pod_changed(key, Some(&leaving), Some(old));
        if let Verdict::Refuse(refusal) = verdict { Some(refusal) } else { None }
    }

    /// Returns whether room was freed.
    pub fn pod_changed(&mut self, key: &PodKey, before: Option<&PodInfo>, after: Option<&PodInfo>) -> bool {
        // A local pod that is replaced leaves its room to its successor, which comes only when it has gone.
        let is_present: fn(&&PodInfo) -> bool =
            |pod| !pod.is_refused && (pod.stage < Stage::Released || (pod.is_deleted && !pod.origin.is_bound()));
        let is_staying: fn(&&PodInfo) -> bool = |pod| !pod.is_refused && !pod.is_deleted && pod.progress.end.is_none();
        for (usage, counts) in [(&mut self.present, is_present), (&mut self.staying, is_staying)] {
            before.filter(counts).into_iter().for_each(|info| usage.remove(key, &info.pod));
            after.filter(counts).into_iter().for_each(|info| usage.add(key, &info.pod));
        }
        let is_freed = before.filter(is_present).is_some() && after.filter(is_present).is_none();
        if is_freed {
            self.look_again();
        }
        is_freed
    }

    /// Another owner may have freed a port at any time.
    pub fn look_again(&mut self) {
        self.candidates = self.waiting.is_empty().then(Vec::new);
    }

    pub fn wait_for_room(&mut self, owner: &Owner, rank: Rank, pod: &Pod) {
        self.waiting.insert(owner.clone(), (rank, Requests::of(pod)));
    }

    pub fn stop_waiting(&mut self, owner: &Owner) {
        self.waiting.remove(owner);
    }

    pub fn has_pending(&self) -> bool {
        self.others.is_some() || self.candidates.as_ref().is_none_or(|owners| !owners.is_empty())
    }

    /// The oldest waiting owner whose pods may fit now.
    pub fn next_with_room(&mut self) -> Option<Owner> {
        let fits =
            |(_, requests): &(Rank, Requests)| self.present.shortage(requests, &self.capacity, &self.offers).is_none();
        let candidates = self.candidates.get_or_insert_with(|| {
            let mut fitting: Vec<_> = self.waiting.iter().filter(|(_, waiting)| fits(waiting)).collect();
            fitting.sort_by_key(|(_, (rank, _))| std::cmp::Reverse(*rank));
            fitting.into_iter().map(|(owner, _)| owner.clone()).collect()
        });
        std::iter::from_fn(|| candidates.pop()).find(|owner| self.waiting.get(owner).is_some_and(fits))
    }

    pub fn set_others(&mut self, pods: &[Arc<Pod>]) {
        let others = self.others.insert(Usage::default());
        pods.iter().for_each(|pod| others.add(&PodKey::of(pod), pod));
    }

    pub fn forget_others(&mut self) {
        self.others = None;
    }
}

impl Requests {
    fn of(Pod { spec, .. }: &Pod) -> Self {
        let ports = spec.lasting_ports().filter_map(|port| {
            let address = port.host_ip.filter(|ip| !ip.is_unspecified());
            Some(HostPort { number: port.host_port?, protocol: port.protocol, address })
        });
        Self {
            millicores: spec.request(Resource::Cpu),
            memory: spec.request(Resource::Memory),
            storage: spec.request(Resource::EphemeralStorage),
            named: Amounts::of(spec),
            ports: ports.collect(),
        }
    }
}

impl Usage {
    fn add(&mut self, key: &PodKey, pod: &Pod) {
        let Requests { millicores, memory, storage, named, ports } = Requests::of(pod);
        self.pods += 1;
        self.named.add(&named);
        self.storage += u128::from(storage);
        self.millicores += u128::from(millicores);
        self.memory += u128::from(memory);
        ports.into_iter().for_each(|port| self.ports.entry(port.number).or_default().push((port, key.clone())));
    }

    fn remove(&mut self, key: &PodKey, pod: &Pod) {
        let Requests { millicores, memory, storage, named, ports } = Requests::of(pod);
        self.pods -= 1;
        self.named.remove(&named);
        self.storage -= u128::from(storage);
        self.millicores -= u128::from(millicores);
        self.memory -= u128::from(memory);
        for HostPort { number, .. } in ports {
            let mut holders = self.ports.remove(&number).unwrap_or_default();
            holders.retain(|(_, holder)| holder != key);
            self.ports.extend((!holders.is_empty()).then_some((number, holders)));
        }
    }

    fn shortage(&self, requests: &Requests, capacity: &Capacity, offers: &Offers) -> Option<Shortage<'_>> {
        let amount = |resource, asked: u64, used: u128, all: u64| {
            let free = all.saturating_sub(used.try_into().unwrap_or(u64::MAX));
            (asked > free).then_some(Shortage::Amount { resource, asked, free, all })
        };
        ((self.pods >= capacity.pods).then_some(Shortage::Pods))
            .or_else(|| amount(Resource::Cpu, requests.millicores, self.millicores, capacity.millicores))
            .or_else(|| amount(Resource::Memory, requests.memory, self.memory, capacity.memory))
            .or_else(|| amount(Resource::EphemeralStorage, requests.storage, self.storage, capacity.storage))
            .or_else(|| offers.refusal(&requests.named, &self.named).map(Shortage::Named))
            .or_else(|| self.taken_port(requests))
    }

    fn taken_port(&self, requests: &Requests) -> Option<Shortage<'_>> {
        let clash = |a: &HostPort, b: &HostPort| {
            a.protocol == b.protocol && a.address.zip(b.address).is_none_or(|(a, b)| a == b)
        };
        let holder = |wanted: &HostPort| self.ports.get(&wanted.number)?.iter().find(|(taken, _)| clash(taken, wanted));
        requests.ports.iter().find_map(holder).map(Shortage::Port)
    }
}

impl Shortage<'_> {
    fn explain(self, capacity: &Capacity) -> Refusal {
        let (reason, message) = match self {
            Self::Named(refusal) => return refusal,
            Self::Pods => {
                let all = capacity.pods;
                (
                    "OutOfpods",
                    format!("the pod asks for 1 place, and 0 of {all} are free; raise maxPods or remove a pod"),
                )
            }
            Self::Amount { resource, asked, free, all } => {
                let (reason, what, size, unit) = match resource {
                    Resource::Cpu => ("OutOfcpu", "cpu", 1, "m"),
                    Resource::Memory => ("OutOfmemory", "memory", 1 << 20, "Mi"),
                    Resource::EphemeralStorage => ("OutOfephemeral-storage", "ephemeral-storage", 1 << 20, "Mi"),
                };
                // Rounded apart, so that what is asked never reads as what is free.
                let (asked, free, all) = (asked.div_ceil(size), free / size, all / size);
                let fix = "lower its requests or remove a pod";
                (
                    reason,
                    format!("the pod asks for {asked}{unit} of {what}, and {free}{unit} of {all}{unit} is free; {fix}"),
                )
            }
            Self::Port((HostPort { number, protocol, .. }, holder)) => {
                let protocol = format!("{protocol:?}").to_uppercase();
                (
                    "NodePorts",
                    format!("host port {number}/{protocol} is taken by pod {holder}; choose another hostPort"),
                )
            }
        };
        Refusal { reason: reason.into(), message }
    }
}
