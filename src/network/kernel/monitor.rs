//! Hears from the kernel when someone changes podward's table, or a chain of the firewall that it has a rule in.

use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::firewall::CHAINS;

/// `NFNLGRP_NFTABLES`.
const GROUP: u32 = 7;

pub struct Monitor {
    /// A netlink socket reads like any other of datagrams.
    socket: UdpSocket,
    chain: String,
}

/// What has happened to the table. In order of weight.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub enum Change {
    #[default]
    None,
    /// Events were lost, as in anyone's large transaction.
    Unknown,
    Edited,
}

/// The events that were read in one go.
#[derive(Default)]
struct News {
    table: Change,
    of_firewall: bool,
}

/// An event has its chain's name between the zeros that end an attribute's head and its text.
fn names(events: &[u8], chain: &str) -> bool {
    events.split(|&byte| byte == 0).any(|word| word == chain.as_bytes())
}

impl Monitor {
    pub fn open(chain: &str) -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkNetFilter)?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, 1 << (GROUP - 1)))?;
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, chain: chain.to_owned() })
    }

    fn read(&self) -> News {
        let (mut buffer, mut news) = ([0; 8192], News::default());
        loop {
            match recv(self.socket.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
                Ok(length) => {
                    if names(&buffer[..length], &self.chain) {
                        news.table = Change::Edited;
                    }
                    news.of_firewall |= CHAINS.iter().any(|chain| names(&buffer[..length], chain));
                }
                Err(Errno::ENOBUFS) => news = News { table: news.table.max(Change::Unknown), of_firewall: true },
                Err(_) => return news,
            }
        }
    }

    /// Forgets the events so far. Returns whether one was of the firewall.
    pub fn drain(&self) -> bool {
        self.read().of_firewall
    }

    pub async fn next(&self) -> Change {
        loop {
            let (interest, mut news) = (Interest::READABLE, News::default());
            let _ = self.socket.ready(interest).await;
            // It is read to its end, which is how tokio learns to wait again.
            let _ =
                self.socket.try_io(interest, || (news = self.read(), Err::<(), _>(io::ErrorKind::WouldBlock.into())).1);
            if news.table != Change::None || news.of_firewall {
                return news.table;
            }
        }
    }
}
