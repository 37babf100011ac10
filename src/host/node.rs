//! The machine that the pods share.

use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use nix::unistd::{SysconfVar, geteuid, gethostname, sysconf};

use super::cgroup::Parents;
use super::{Layout, Links};
use crate::config::Config;
use crate::spec::Resource;

const CAP_SYS_ADMIN: u32 = 21;

pub struct Host {
    pub layout: Layout,
    pub config: Config,
    pub name: String,
    pub boot_id: String,
    pub memory: u64,
    pub millicores: u64,
    pub names: super::names::LocalNames,
    ip: Mutex<Address>,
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
        Ok(Self {
            boot_id: boot_id.trim().to_owned(),
            memory: nix::sys::sysinfo::sysinfo()?.ram_total(),
            millicores: cores.unsigned_abs() as u64 * 1000,
            ip: Mutex::new(
                config.node_ips.given().first().map_or_else(|| Address::find(&name, None), |ip| Address::Certain(*ip)),
            ),
            name,
            names: Default::default(),
            cgroup_parents: Parents::default(),
            layout,
            config,
        })
    }

    pub fn allocatable(&self, resource: Resource) -> u64 {
        let capacity = match resource {
            Resource::Cpu => self.millicores,
            Resource::Memory => self.memory,
        };
        capacity.saturating_sub(self.config.reserved(resource))
    }

    pub fn ip(&self) -> IpAddr {
        locked(&self.ip).ip()
    }

    /// The address may come after the agent has started, or change.
    pub fn refresh_ip(&self) {
        if self.config.node_ips.given().is_empty() {
            let present = *locked(&self.ip);
            let found = Address::find(&self.name, Some(present));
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
    fn find(name: &str, present: Option<Self>) -> Self {
        let is_gone = |ip| UdpSocket::bind((ip, 0)).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable);
        let present = present.filter(|present| !present.ip().is_loopback() && !is_gone(present.ip()));
        if let Some(certain @ Self::Certain(_)) = present {
            return certain;
        }
        let links = Links::of_machine();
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
