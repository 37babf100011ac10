//! The ports and addresses of the command line, and listening on them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Result, anyhow};
use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, TcpSocket};

use crate::spec::PortRef;

pub const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const BACKLOG: u32 = 1024;
/// A port that is free on one address may be taken on the next.
const MAX_DRAWS: usize = 10;

#[derive(Debug, Clone, PartialEq)]
pub struct Mapping {
    /// `None` for the remote port's number, and 0 for any that is free.
    pub local: Option<u16>,
    pub remote: PortRef,
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write REMOTE, LOCAL:REMOTE or :REMOTE, with numbers from 1 to 65535 or a port's name";
        let (local, remote) = match text.split_once(':') {
            None => (None, text),
            Some(("", remote)) => (Some(0), remote),
            Some((local, remote)) => (Some(local.parse().map_err(|_| FORMS)?), remote),
        };
        let is_name = remote.contains(|c: char| c.is_ascii_lowercase())
            && remote.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        match remote.parse() {
            Ok(number @ 1..) => Ok(Self { local, remote: PortRef::Number(number) }),
            _ if is_name => Ok(Self { local, remote: PortRef::Name(remote.to_owned()) }),
            _ => Err(FORMS),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Address {
    /// Both loopbacks, or IPv4's alone on a machine without IPv6.
    Localhost,
    Ip(IpAddr),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "localhost" => Ok(Self::Localhost),
            _ => text.parse().map(Self::Ip).map_err(|_| "write an IP address or localhost"),
        }
    }
}

/// Listens on one port of all the addresses.
pub fn listen(addresses: &[Address], port: u16) -> Result<Vec<TcpListener>> {
    let mut outcome = listen_on_all(addresses, port);
    for _ in 1..MAX_DRAWS {
        if port == 0 && outcome.as_ref().is_err_and(|(_, error)| error.kind() == io::ErrorKind::AddrInUse) {
            outcome = listen_on_all(addresses, port);
        }
    }
    outcome.map_err(|(address, error)| match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!("{address} is in use; choose another local port, or any with :REMOTE"),
        io::ErrorKind::AddrNotAvailable => anyhow!("this machine has no address {}; change --address", address.ip()),
        _ => anyhow!("cannot listen on {address}: {error}"),
    })
}

fn listen_on_all(addresses: &[Address], mut port: u16) -> Result<Vec<TcpListener>, (SocketAddr, io::Error)> {
    let (mut listeners, mut tried) = (Vec::new(), Vec::new());
    let ips = addresses.iter().flat_map(|address| match *address {
        Address::Localhost => LOOPBACKS.map(|ip| (ip, ip.is_ipv6())).to_vec(),
        Address::Ip(ip) => vec![(ip, false)],
    });
    let is_absent = |error: &io::Error| {
        matches!(error.raw_os_error().map(Errno::from_raw), Some(Errno::EADDRNOTAVAIL | Errno::EAFNOSUPPORT))
    };
    for (ip, is_optional) in ips {
        if tried.contains(&ip) {
            continue;
        }
        tried.push(ip);
        let address = SocketAddr::new(ip, port);
        match listen_on(address).and_then(|listener| Ok((listener.local_addr()?, listener))) {
            Ok((bound, listener)) => {
                port = bound.port();
                listeners.push(listener);
            }
            Err(error) if is_optional && is_absent(&error) => {}
            Err(error) => return Err((address, error)),
        }
    }
    Ok(listeners)
}

fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket_for(address)?;
    if address.is_ipv6() {
        // Or else `::` would take 0.0.0.0 too.
        setsockopt(&socket, sockopt::Ipv6V6Only, &true)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub fn socket_for(address: SocketAddr) -> io::Result<TcpSocket> {
    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_written_as_for_kubectl() {
        let (number, name) = (PortRef::Number(80), PortRef::Name("h2c".into()));
        for (text, local, remote) in [
            ("80", None, &number),
            ("8080:80", Some(8080), &number),
            (":80", Some(0), &number),
            ("0:80", Some(0), &number),
            ("h2c", None, &name),
            ("1:h2c", Some(1), &name),
        ] {
            assert_eq!(text.parse(), Ok(Mapping { local, remote: remote.clone() }));
        }
        for text in ["", ":", "80:", "0", "65536", "65536:80", "http:80", "1:2:3", "-1", "80/tcp"] {
            assert!(text.parse::<Mapping>().is_err(), "{text}");
        }
    }
}
