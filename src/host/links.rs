//! The machine's own network: its interfaces, addresses and routes.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use nix::libc;
use nix::net::if_::InterfaceFlags;

/// How the interfaces that lead only to containers and virtual machines are usually named.
const INNER_PREFIXES: [&str; 14] = [
    "podward",
    "cni",
    "veth",
    "docker",
    "br-",
    "virbr",
    "podman",
    "lxcbr",
    "lxdbr",
    "cali",
    "flannel",
    "cilium",
    "kube-",
    "nodelocaldns",
];

#[derive(Default)]
pub struct Links {
    pub links: Vec<Link>,
    /// For IPv4, in the main table.
    pub routes: Vec<Route>,
    /// The interfaces that have a default route, the best first.
    pub defaults: Vec<String>,
}

pub struct Link {
    pub name: String,
    /// Those by which another machine could reach this one.
    pub addresses: Vec<IpAddr>,
    /// Known for one that has an address.
    pub mtu: Option<u32>,
}

pub struct Route {
    pub interface: String,
    pub to: Ipv4Addr,
    pub prefix: u32,
}

impl Links {
    pub fn of_machine() -> Self {
        let read = |file| fs::read_to_string(file).unwrap_or_default();
        let routes: Vec<Route> = read("/proc/net/route").lines().filter_map(route).collect();
        let defaults = routes.iter().filter(|route| route.prefix == 0).map(|route| route.interface.clone());
        let defaults = defaults.chain(read("/proc/net/ipv6_route").lines().filter_map(ipv6_default)).collect();
        let mut links: Vec<Link> = Vec::new();
        for found in nix::ifaddrs::getifaddrs().into_iter().flatten() {
            if crate::network::is_own_address_label(&found.interface_name) {
                continue;
            }
            // What follows a colon labels an address.
            let name = found.interface_name.split(':').next().unwrap_or_default();
            let position = links.iter().position(|link| link.name == name).unwrap_or_else(|| {
                links.push(Link { name: name.to_owned(), addresses: Vec::new(), mtu: None });
                links.len() - 1
            });
            let Some(address) = found.address.filter(|_| found.flags.contains(InterfaceFlags::IFF_UP)) else {
                continue;
            };
            let v6 = address.as_sockaddr_in6().map(|address| address.ip()).filter(|ip| !ip.is_unicast_link_local());
            let ip = address.as_sockaddr_in().map(|address| IpAddr::V4(address.ip())).or(v6.map(IpAddr::V6));
            if let Some(ip) = ip.filter(|ip| !ip.is_loopback()) {
                links[position].addresses.push(ip);
                links[position].mtu = mtu_of(name);
            }
        }
        Self { links, routes, defaults }
    }

    pub fn has(&self, name: &str) -> bool {
        self.links.iter().any(|link| link.name == name)
    }

    fn uplinks(&self) -> impl Iterator<Item = &Link> {
        let is_inner = |link: &Link| INNER_PREFIXES.iter().any(|prefix| link.name.starts_with(prefix));
        let leads_out = move |link: &&Link| self.defaults.contains(&link.name) || !is_inner(link);
        self.links.iter().filter(|link| !link.addresses.is_empty()).filter(leads_out)
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.uplinks().flat_map(|link| link.addresses.iter().copied())
    }

    /// Of all ways out, since a VPN's routes may be in any table.
    pub fn least_mtu(&self) -> Option<u32> {
        self.uplinks().filter_map(|link| link.mtu).min()
    }

    pub fn is_ipv6_only(&self) -> bool {
        self.addresses().min_by_key(rank).is_some_and(|best| best.is_ipv6())
    }

    /// The address of the interface with the default route, IPv4 first.
    pub fn routed_address(&self) -> Option<IpAddr> {
        let links = self.defaults.iter().filter_map(|name| self.links.iter().find(|link| link.name == *name));
        links.flat_map(|link| &link.addresses).copied().min_by_key(rank)
    }

    /// For a machine without a default route: the address that its name stands for, or else its first.
    pub fn likely_address(&self, name: &str) -> Option<IpAddr> {
        let has_choice = self.addresses().nth(1).is_some();
        let named = has_choice.then(|| (name, 0).to_socket_addrs().ok()).flatten().into_iter().flatten();
        let named = named.map(|found| found.ip()).filter(|ip| self.addresses().any(|own| own == *ip));
        named.min_by_key(rank).or_else(|| self.addresses().min_by_key(rank))
    }

    /// Once IPv6 is forwarded the kernel drops the routes that routers have advertised, and with them the machine's own
    /// way out, unless `accept_ra` is 2.
    pub fn keep_advertised_routes(&self) {
        for link in self.uplinks() {
            let setting = |name| format!("/proc/sys/net/ipv6/conf/{}/{name}", link.name);
            let is = |name, value| fs::read_to_string(setting(name)).is_ok_and(|found| found.trim() == value);
            if is("accept_ra", "1") && is("forwarding", "0") {
                let _ = fs::write(setting("accept_ra"), "2");
            }
        }
    }
}

/// The lowest is the best. 169.254.0.0/16 is what an interface gives itself when it gets nothing.
fn rank(ip: &IpAddr) -> u8 {
    match ip {
        IpAddr::V4(ip) if ip.is_link_local() => 2,
        IpAddr::V4(_) => 0,
        IpAddr::V6(_) => 1,
    }
}

fn route(line: &str) -> Option<Route> {
    let [interface, to, _, _, _, _, _, mask, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let number = |hex| u32::from_str_radix(hex, 16).ok().map(u32::from_be);
    Some(Route { interface: interface.to_owned(), to: number(to)?.into(), prefix: number(mask)?.count_ones() })
}

fn ipv6_default(line: &str) -> Option<String> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        // The route that refuses everything else is on `lo`.
        [_, "00", _, _, _, _, _, _, _, interface] if interface != "lo" => Some(interface.to_owned()),
        _ => None,
    }
}

/// Not from /sys, which shows the network of whoever mounted it.
#[allow(unsafe_code)]
fn mtu_of(name: &str) -> Option<u32> {
    let socket = UnixDatagram::unbound().ok()?;
    let mut request =
        libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_mtu: 0 } };
    let room = request.ifr_name.iter_mut().take(libc::IFNAMSIZ - 1);
    room.zip(name.bytes()).for_each(|(place, byte)| *place = byte as libc::c_char);
    // SAFETY: the kernel reads the name, which ends in a zero, and writes only the MTU.
    let mtu = unsafe {
        (libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request) == 0).then_some(request.ifr_ifru.ifru_mtu)
    };
    mtu?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(links: &[(&str, &str)], defaults: &[&str]) -> Links {
        let link =
            |&(name, ip): &(&str, &str)| Link { name: name.into(), addresses: vec![ip.parse().unwrap()], mtu: None };
        let defaults = defaults.iter().map(|name| (*name).to_owned()).collect();
        Links { links: links.iter().map(link).collect(), routes: Vec::new(), defaults }
    }

    #[test]
    fn the_address_is_one_that_leads_out() {
        let address = |links, defaults| {
            let links = machine(links, defaults);
            links.routed_address().or_else(|| links.likely_address("192.0.2.9")).map(|ip| ip.to_string())
        };
        let links = [("docker0", "172.17.0.1"), ("usb0", "169.254.1.1"), ("eth0", "192.0.2.1"), ("eth1", "192.0.2.9")];
        assert_eq!(address(&links, &["unnumbered", "eth0"]).unwrap(), "192.0.2.1");
        assert_eq!(address(&links, &["docker0"]).unwrap(), "172.17.0.1");
        assert_eq!(address(&links, &[]).unwrap(), "192.0.2.9");
        assert_eq!(address(&links[..3], &[]).unwrap(), "192.0.2.1");
        assert_eq!(address(&links[..1], &[]), None);
    }
}
