//! The machine that the pods share.

use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use nix::unistd::{SysconfVar, geteuid, gethostname, sysconf};

use super::Layout;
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
    ip: Mutex<IpAddr>,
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
        Ok(Self {
            name: config.node_name.as_ref().unwrap_or(&hostname).trim().to_lowercase(),
            boot_id: boot_id.trim().to_owned(),
            memory: nix::sys::sysinfo::sysinfo()?.ram_total(),
            millicores: cores.unsigned_abs() as u64 * 1000,
            ip: Mutex::new(config.node_ip.unwrap_or_else(find_ip)),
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
        *locked(&self.ip)
    }

    /// The address may come after the agent has started, or change.
    pub fn refresh_ip(&self) {
        // Pods may be bound to the present one, so it stays for as long as the machine has it.
        let present = self.ip();
        if self.config.node_ip.is_none()
            && (present.is_loopback()
                || UdpSocket::bind((present, 0)).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable))
        {
            let found = find_ip();
            *locked(&self.ip) = found;
        }
    }
}

/// The address of the interface with the default route, IPv4 first. Without such a route, loopback.
fn find_ip() -> IpAddr {
    let read = |file| fs::read_to_string(file).unwrap_or_default();
    let (v4, v6) = (read("/proc/net/route"), read("/proc/net/ipv6_route"));
    let default_routes =
        v4.lines().chain(v6.lines()).filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [interface, "00000000", _, _, _, _, _, "00000000", ..] | [_, "00", _, _, _, _, _, _, _, interface] => {
                Some(interface)
            }
            _ => None,
        });
    let interfaces: Vec<&str> = default_routes.collect();
    let addresses = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|found| {
        let (rank, address) = (interfaces.iter().position(|name| *name == found.interface_name)?, found.address?);
        let v6 = || address.as_sockaddr_in6().map(|address| address.ip()).filter(|ip| !ip.is_unicast_link_local());
        let ip = address.as_sockaddr_in().map(|address| IpAddr::V4(address.ip())).or_else(|| v6().map(IpAddr::V6))?;
        (!ip.is_loopback()).then_some((rank, ip))
    });
    addresses.min_by_key(|(rank, ip)| (ip.is_ipv6(), *rank)).map_or(Ipv4Addr::LOCALHOST.into(), |(_, ip)| ip)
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
