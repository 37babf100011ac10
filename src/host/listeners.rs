//! The ports on which the machine's own programs listen.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::spec::Protocol;

pub fn listeners(protocol: Protocol) -> Vec<SocketAddr> {
    // The state of a socket that listens, or for UDP of one that has no peer.
    let (table, wanted) = match protocol {
        Protocol::Tcp => ("tcp", "0A"),
        Protocol::Udp => ("udp", "07"),
        Protocol::Sctp => return Vec::new(),
    };
    let of_family = |suffix| {
        let file = File::open(format!("/proc/net/{table}{suffix}")).into_iter();
        let lines = file.flat_map(|file| BufReader::new(file).lines().skip(1).map_while(Result::ok));
        let sockets = lines.map(|line| {
            let mut columns = line.split_whitespace();
            let local = columns.nth(1).and_then(address);
            local.filter(|_| columns.nth(1) == Some(wanted))
        });
        // TCP's listeners come first, and a busy machine has very many connections after them.
        sockets.take_while(|socket| socket.is_some() || protocol == Protocol::Udp).flatten()
    };
    ["", "6"].into_iter().flat_map(of_family).collect()
}

/// The kernel prints an address as numbers of 32 bits, in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (hex, port) = text.split_once(':')?;
    let word = |start| u32::from_str_radix(hex.get(start..start + 8)?, 16).ok().map(u32::to_ne_bytes);
    let ip = match (0..hex.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?[..] {
        [bytes] => IpAddr::from(Ipv4Addr::from(bytes)),
        ref words => Ipv6Addr::from(<[u8; 16]>::try_from(words.concat()).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}
