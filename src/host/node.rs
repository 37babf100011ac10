//! The machine that the pods share.

use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use nix::unistd::{SysconfVar, geteuid, gethostname, sysconf};

use super::cgroup::Parents;
use super::{Layout, Links, Space};
use crate::config::{Config, CredentialProvider};
use crate::controller::eviction::Signal;
use crate::spec::Resource;

const CAP_SYS_ADMIN: u32 = 21;

pub struct Host {
    pub layout: Layout,
    pub config: Config,
    pub name: String,
    pub boot_id: String,
    pub memory: u64,
    pub millicores: u64,
    /// Bytes by the size of a page, as of the start.
    pub huge_pages: std::collections::BTreeMap<u64, u64>,
    /// Of the file system that holds the root dir.
    pub disk: u64,
    pub names: super::names::LocalNames,
    pub credential_providers: Arc<[CredentialProvider]>,
    ip: Mutex<Address>,
    /// What a cloud provider has written into the Node. They take the place of the machine's own.
    provided_ips: Mutex<Vec<IpAddr>>,
    pub(super) cgroup_parents: Parents,
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn has_capability(number: u32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> number & 1 == 1)
}

pub fn require_root() -> Result<()> {
    ensure!(geteuid().is_root(), "this needs root, to reach containerd and to mount volumes; run it with sudo");
    ensure!(
        has_capability(CAP_SYS_ADMIN),
        "this needs CAP_SYS_ADMIN to mount volumes; run it as full root, or in a privileged container"
    );
    Ok(())
}

impl Host {
    pub fn new(layout: Layout, config: Config) -> Result<Self> {
        let hostname = gethostname().context("cannot read the host name")?.to_string_lossy().into_owned();
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .context("cannot read the boot id; is /proc mounted?")?;
        let cores = sysconf(SysconfVar::_NPROCESSORS_ONLN)?.unwrap_or(1);
        let name = config.node_name.as_ref().unwrap_or(&hostname).trim().to_lowercase();
        let find = || Address::find(&name, config.node_ips.family(), None);
        Ok(Self {
            boot_id: boot_id.trim().to_owned(),
            memory: nix::sys::sysinfo::sysinfo()?.ram_total(),
            disk: layout.root().ancestors().find_map(Space::of_disk).unwrap_or_default().all,
            huge_pages: super::huge_pages::of_machine(),
            millicores: cores.unsigned_abs() as u64 * 1000,
            ip: Mutex::new(config.node_ips.given().first().map_or_else(find, |ip| Address::Certain(*ip))),
            provided_ips: Mutex::default(),
            credential_providers: CredentialProvider::load_all(&config.cluster)?.into(),
            name,
            names: Default::default(),
            cgroup_parents: Parents::default(),
            layout,
            config,
        })
    }

    pub fn allocatable(&self, resource: Resource) -> u64 {
        let (capacity, signal) = match resource {
            Resource::Cpu => (self.millicores, None),
            Resource::Memory => (self.memory, Some(Signal::Memory)),
            Resource::EphemeralStorage => (self.disk, Some(Signal::NodeDisk)),
        };
        let kept_back = self.config.eviction_policy().zip(signal).map(|(it, signal)| it.kept_back(signal, capacity));
        let in_huge_pages = if resource == Resource::Memory { self.huge_pages.values().sum() } else { 0 };
        [self.config.reserved(resource), kept_back.unwrap_or(0), in_huge_pages]
            .into_iter()
            .fold(capacity, u64::saturating_sub)
    }

    /// The memory of `kubepods`, where that is less than the machine's. Eviction begins a threshold below it.
    pub fn limit_of_all_pods(&self) -> Option<u64> {
        let reserved = self.config.reserved(Resource::Memory);
        let is_enforced = self.config.eviction_policy().is_some() && self.config.eviction.limits_all_pods;
        self.memory.checked_sub(reserved).filter(|&left| is_enforced && reserved > 0 && left > 0)
    }

    pub fn ip(&self) -> IpAddr {
        locked(&self.provided_ips).first().copied().unwrap_or_else(|| locked(&self.ip).ip())
    }

    /// One, or one of each family. The first is [`Self::ip`].
    pub fn ips(&self) -> Vec<IpAddr> {
        match (&locked(&self.provided_ips)[..], self.config.node_ips.given()) {
            ([], []) => vec![locked(&self.ip).ip()],
            ([], ips) | (ips, _) => ips.to_vec(),
        }
    }

    pub fn set_provided_ips(&self, ips: Vec<IpAddr>) {
        *locked(&self.provided_ips) = ips;
    }

    /// The address may come after the agent has started, or change.
    pub fn refresh_ip(&self) {
        if self.config.node_ips.given().is_empty() {
            let present = *locked(&self.ip);
            let found = Address::find(&self.name, self.config.node_ips.family(), Some(present));
            *locked(&self.ip) = found;
        }
    }
}

#[derive(Clone, Copy)]
enum Address {
    /// Given, or that of the default route.
    Certain(IpAddr),
    /// Until there is a default route. With no address at all it is loopback.
    Likely(IpAddr),
}

impl Address {
    fn ip(self) -> IpAddr {
        let (Self::Certain(ip) | Self::Likely(ip)) = self;
        ip
    }

    /// Pods may be bound to the present one, so it stays for as long as the machine has it.
    fn find(name: &str, family: Option<IpAddr>, present: Option<Self>) -> Self {
        let is_gone = |ip| UdpSocket::bind((ip, 0)).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable);
        let present = present.filter(|present| !present.ip().is_loopback() && !is_gone(present.ip()));
        if let Some(certain @ Self::Certain(_)) = present {
            return certain;
        }
        let mut links = Links::of_machine();
        let is_wanted = |ip: &IpAddr| family.is_some_and(|family| family.is_ipv4() == ip.is_ipv4());
        if links.links.iter().flat_map(|link| &link.addresses).any(is_wanted) {
            links.links.iter_mut().for_each(|link| link.addresses.retain(is_wanted));
        }
        let likely = || Self::Likely(links.likely_address(name).unwrap_or(Ipv4Addr::LOCALHOST.into()));
        links.routed_address().map(Self::Certain).or(present).unwrap_or_else(likely)
    }
}

/// This machine's, as images and Nodes name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        "powerpc64" => "ppc64le",
        other => other,
    }
}
