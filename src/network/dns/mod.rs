//! The name server for an owner's pods.

mod answer;
#[cfg(test)]
mod tests;
mod upstream;
mod zone;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use answer::{Outcome, Transport, answer};
use anyhow::{Context, Result};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrIn, sockopt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{sleep, timeout};
use upstream::Upstream;
pub use zone::Zone;

use super::Settings;

/// A packet rule leads here from 53, which a name server of the host may hold on every address.
pub const PORT: u16 = 18_053;
/// Queries that wait for the host's servers, and TCP connections.
const MAX_WAITING: usize = 1024;
const MAX_WAITING_OF_ONE: usize = 128;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for a burst, so that one pod's does not cost another its query.
const RECEIVE_BUFFER_BYTES: usize = 1 << 20;

/// It ends when dropped.
pub struct Server([AbortHandle; 2]);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

struct Shared {
    zone: Rc<RefCell<Zone>>,
    upstream: Upstream,
    waiting: RefCell<HashMap<Ipv4Addr, usize>>,
}

/// One of a client's places, which is given back when dropped.
struct Place(Rc<Shared>, Ipv4Addr);

impl Drop for Place {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.borrow_mut();
        if waiting.get_mut(&self.1).is_some_and(|count| (*count -= 1, *count == 0).1) {
            waiting.remove(&self.1);
        }
    }
}

impl Shared {
    fn known(&self, client: SocketAddr) -> Option<Ipv4Addr> {
        if let IpAddr::V4(ip) = client.ip() { Some(ip).filter(|ip| self.zone.borrow().serves(*ip)) } else { None }
    }

    fn admit(self: &Rc<Self>, client: Ipv4Addr) -> Option<Place> {
        let mut waiting = self.waiting.borrow_mut();
        let has_room =
            waiting.values().sum::<usize>() < MAX_WAITING && waiting.get(&client) < Some(&MAX_WAITING_OF_ONE);
        has_room.then(|| *waiting.entry(client).or_default() += 1).map(|()| Place(self.clone(), client))
    }
}

/// A helper and its successor both listen for a moment.
fn bind(kind: SockType, address: SocketAddrV4) -> nix::Result<OwnedFd> {
    let socket = socket::socket(AddressFamily::Inet, kind, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
    socket::setsockopt(&socket, sockopt::ReusePort, &true)?;
    socket::bind(socket.as_raw_fd(), &SockaddrIn::from(address))?;
    match kind {
        SockType::Stream => socket::listen(&socket, Backlog::MAXCONN)?,
        _ => drop(socket::setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER_BYTES)),
    }
    Ok(socket)
}

impl Server {
    pub fn start(settings: &Settings, zone: Rc<RefCell<Zone>>) -> Result<Self> {
        let address = SocketAddrV4::new(settings.range.name_server(), PORT);
        let bind = |kind| bind(kind, address).with_context(|| format!("the name server cannot listen on {address}"));
        let udp = UdpSocket::from_std(bind(SockType::Datagram)?.into())?;
        let tcp = TcpListener::from_std(bind(SockType::Stream)?.into())?;
        let shared = Rc::new(Shared { zone, upstream: Upstream::new(settings), waiting: RefCell::default() });
        let tasks = [spawn_local(serve_udp(Rc::new(udp), shared.clone())), spawn_local(serve_tcp(tcp, shared))];
        Ok(Self(tasks.map(|task| task.abort_handle())))
    }
}

async fn serve_udp(socket: Rc<UdpSocket>, shared: Rc<Shared>) {
    let mut query = [0; 2048];
    loop {
        let Ok((length, from)) = socket.recv_from(&mut query).await else { continue };
        let Some(client) = shared.known(from) else { continue };
        let outcome = answer(&shared.zone.borrow(), &query[..length], Transport::Udp);
        match outcome {
            Outcome::Answer(bytes) => drop(socket.send_to(&bytes, from).await),
            Outcome::Forward(forward) if let Some(place) = shared.admit(client) => {
                let socket = socket.clone();
                spawn_local(async move {
                    let theirs = place.0.upstream.ask(&forward.query, Transport::Udp).await;
                    socket.send_to(&forward.finish(theirs)?, from).await.ok()
                });
            }
            // It asks again.
            Outcome::Forward(_) | Outcome::Silence => {}
        }
    }
}

async fn serve_tcp(listener: TcpListener, shared: Rc<Shared>) {
    loop {
        match listener.accept().await {
            Ok((stream, from)) => {
                let place = shared.known(from).and_then(|client| shared.admit(client));
                drop(place.map(|place| spawn_local(converse(stream, place))));
            }
            // Out of descriptors, most likely.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(mut stream: TcpStream, place: Place) -> Option<()> {
    loop {
        let query = timeout(IDLE_TIMEOUT, read_message(&mut stream)).await.ok()?.ok()?;
        let outcome = answer(&place.0.zone.borrow(), &query, Transport::Tcp);
        let bytes = match outcome {
            Outcome::Answer(bytes) => bytes,
            Outcome::Forward(forward) => {
                let theirs = place.0.upstream.ask(&forward.query, Transport::Tcp).await;
                forward.finish(theirs)?
            }
            Outcome::Silence => return None,
        };
        timeout(IDLE_TIMEOUT, write_message(&mut stream, &bytes)).await.ok()?.ok()?;
    }
}

/// Over TCP a message follows its length.
async fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let (length, mut message) = (stream.read_u16().await?, Vec::new());
    stream.take(length.into()).read_to_end(&mut message).await?;
    Ok(message)
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
