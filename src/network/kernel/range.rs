//! An owner's range of addresses. It is put on `lo`, so that the host has a way to it even with no default route, no
//! packet for it leaves the machine, and other owners see that it is taken. So is each cluster IP outside it.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::Ipv4Addr;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::programs::{lacks, run};
use crate::host::Links;
use crate::spec::{ServiceRange, Subnet};

const LABEL_PREFIX: &str = "lo:pw";
/// The first is Kubernetes' usual one, which pod networks keep clear of.
const POOLS: [(Ipv4Addr, u32); 4] = [
    (Ipv4Addr::new(10, 96, 0, 0), 12),
    (Ipv4Addr::new(172, 28, 0, 0), 16),
    (Ipv4Addr::new(100, 124, 0, 0), 16),
    (Ipv4Addr::new(198, 18, 0, 0), 16),
];

pub fn is_own_address_label(label: &str) -> bool {
    label.starts_with(LABEL_PREFIX)
}

fn label(owner_id: &str) -> String {
    format!("{LABEL_PREFIX}{owner_id:.10}")
}

fn own_address(range: ServiceRange) -> String {
    format!("{}/{}", range.host(), ServiceRange::PREFIX)
}

fn adding(owner_id: &str, address: &str) -> String {
    format!("address replace {address} dev lo scope host label {}", label(owner_id))
}

/// The machine's IPv4 addresses, each with its label and its prefix.
fn addresses() -> nix::Result<impl Iterator<Item = (String, Ipv4Addr, u32)>> {
    let ip = |address: Option<nix::sys::socket::SockaddrStorage>| Some(address?.as_sockaddr_in()?.ip());
    let found = nix::ifaddrs::getifaddrs()?;
    Ok(found.filter_map(move |it| Some((it.interface_name, ip(it.address)?, ip(it.netmask)?.to_bits().leading_ones()))))
}

fn choose(owner_id: &str, saved: Option<ServiceRange>, occupied: &[Subnet]) -> Option<ServiceRange> {
    let seed = u32::from_str_radix(&format!("{owner_id:.4}"), 16).unwrap_or(0);
    let of_pool = |(first, prefix): (Ipv4Addr, u32)| {
        let count = 1 << (ServiceRange::PREFIX - prefix);
        let nth = move |step| Subnet::new(first, prefix).nth((seed + step) % count * ServiceRange::SIZE);
        (0..count).map(move |step| ServiceRange(Subnet::new(nth(step), ServiceRange::PREFIX)))
    };
    let mut all = saved.into_iter().chain(POOLS.into_iter().flat_map(of_pool));
    all.find(|range| !occupied.iter().any(|subnet| subnet.overlaps(range.0)))
}

/// Keeps the range that the owner has or had, if it can. Returns it, and the machine's other networks. Blocks.
pub fn claim_range(owner_id: &str, saved: Option<ServiceRange>) -> Result<(ServiceRange, Vec<Subnet>)> {
    // Any file does that all owners of this network have in common.
    let turn = File::open("/proc/self/ns/net")?;
    turn.lock()?;
    // A default route, whole or in halves, leads everywhere.
    let routes = Links::of_machine().routes.into_iter().filter(|route| route.prefix >= 8);
    let (mut occupied, mut own): (Vec<_>, _) =
        (routes.map(|route| Subnet::new(route.to, route.prefix)).collect(), None);
    for (name, address, prefix) in addresses()? {
        if name != label(owner_id) {
            occupied.push(Subnet::new(address, prefix));
        } else if prefix == ServiceRange::PREFIX {
            own = Some(ServiceRange(Subnet::new(address, prefix)));
        }
    }
    if let Some(own) = own {
        return Ok((own, occupied));
    }
    let range = choose(owner_id, saved, &occupied)
        .context("the machine has a route into every range that Services could use")?;
    let mut ip = crate::process::command("ip");
    let added = ip.args(adding(owner_id, &own_address(range)).split(' ')).stdin(Stdio::null()).output();
    let added = added.with_context(|| lacks().unwrap_or("cannot run ip".into()))?;
    ensure!(added.status.success(), "ip fails: {}", crate::text::excerpt(&added.stderr));
    Ok((range, occupied))
}

async fn make_all(owner_id: &str, wanted: BTreeSet<String>) -> Result<()> {
    let own = addresses()?.filter(|(name, ..)| *name == label(owner_id));
    let present: BTreeSet<_> = own.map(|(_, address, prefix)| format!("{address}/{prefix}")).collect();
    let deletions = present.difference(&wanted).map(|address| format!("address delete {address} dev lo\n"));
    let script: String = deletions.chain(wanted.difference(&present).map(|it| adding(owner_id, it) + "\n")).collect();
    if script.is_empty() { Ok(()) } else { run("ip", &["-batch", "-"], &script).await.map(drop) }
}

/// Makes these all the addresses that the owner has.
pub async fn keep(owner_id: &str, range: ServiceRange, given: impl Iterator<Item = &Ipv4Addr>) -> Result<()> {
    make_all(owner_id, given.map(|ip| format!("{ip}/32")).chain([own_address(range)]).collect()).await
}

pub async fn remove(owner_id: &str) {
    let _ = make_all(owner_id, BTreeSet::new()).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_stays_unless_a_route_leads_into_it() {
        let choose = |saved: Option<&str>, occupied: &[&str]| {
            let occupied: Vec<_> = occupied.iter().map(|it| it.parse().unwrap()).collect();
            choose("0102", saved.map(|it| ServiceRange(it.parse().unwrap())), &occupied).map(|it| it.0.to_string())
        };
        assert_eq!(choose(None, &[]).unwrap(), "10.96.32.0/20");
        assert_eq!(choose(Some("10.99.0.0/20"), &["10.96.0.0/16"]).unwrap(), "10.99.0.0/20");
        assert_eq!(choose(Some("10.96.32.0/20"), &["10.96.33.7/32"]).unwrap(), "10.96.48.0/20");
        assert_eq!(choose(None, &["10.0.0.0/8"]).unwrap(), "172.28.32.0/20");
        assert_eq!(choose(None, &["0.0.0.0/0"]), None);
    }
}
