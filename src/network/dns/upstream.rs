//! Asks the host's name servers, from the host's network. Their list is read anew as it changes.

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use simple_dns::{RCODE, header_buffer};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use super::answer::Transport;
use super::{read_message, write_message};
use crate::host::Dns;
use crate::network::Settings;

/// Less than a resolver's usual 5 s, so that it hears of a failure.
const TIMEOUT: Duration = Duration::from_secs(4);
/// How long a server may be silent before the next is asked too.
const PATIENCE: Duration = Duration::from_millis(500);
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SERVERS: usize = 3;
const MAX_ANSWER_BYTES: usize = 4096;

pub struct Upstream {
    file: PathBuf,
    own: IpAddr,
    servers: RefCell<Option<(Instant, Vec<SocketAddr>)>>,
}

impl Upstream {
    pub fn new(settings: &Settings) -> Self {
        Self {
            file: settings.resolv_conf.clone(),
            own: settings.range.name_server().into(),
            servers: RefCell::default(),
        }
    }

    fn servers(&self) -> Vec<SocketAddr> {
        let mut known = self.servers.borrow_mut();
        known.take_if(|(read, _)| read.elapsed() >= REREAD_INTERVAL);
        let read = || {
            let listed = Dns::parse(&std::fs::read_to_string(&self.file).unwrap_or_default()).servers;
            let listed = listed
                .iter()
                .filter_map(|it| std::net::ToSocketAddrs::to_socket_addrs(&(literal(it)?, 53)).ok()?.next());
            let mut servers: Vec<_> = listed.filter(|server| server.ip() != self.own).take(MAX_SERVERS).collect();
            // As with any resolver.
            servers.extend(servers.is_empty().then_some(SocketAddr::from((Ipv4Addr::LOCALHOST, 53))));
            (Instant::now(), servers)
        };
        known.get_or_insert_with(read).1.clone()
    }

    /// The first answer that is no refusal, or else the last.
    pub async fn ask(&self, query: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let (mut servers, mut asked, mut last) = (self.servers().into_iter(), FuturesUnordered::new(), None);
        let all = async {
            loop {
                asked.extend(servers.next().map(|server| ask(server, query, transport)));
                let has_more = servers.len() > 0;
                tokio::select! {
                    Some(answer) = asked.next() => if let Ok(answer) = answer {
                        let is_final = matches!(header_buffer::rcode(&answer), Ok(RCODE::NoError | RCODE::NameError));
                        last = Some(answer);
                        if is_final { return }
                    },
                    () = sleep(PATIENCE), if has_more => {}
                    else => return,
                }
            }
        };
        let _ = timeout(TIMEOUT, all).await;
        last
    }
}

/// The text if it is an address, perhaps with an interface after `%`. A name would have to be looked up.
fn literal(server: &str) -> Option<&str> {
    server.split('%').next()?.parse::<IpAddr>().ok().map(|_| server)
}

async fn ask(server: SocketAddr, query: &[u8], transport: Transport) -> io::Result<Vec<u8>> {
    if transport == Transport::Tcp {
        let mut stream = TcpStream::connect(server).await?;
        write_message(&mut stream, query).await?;
        return read_message(&mut stream).await;
    }
    // A new port for each query makes an answer hard to forge.
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    loop {
        let mut answer = Vec::with_capacity(MAX_ANSWER_BYTES);
        socket.recv_buf(&mut answer).await?;
        if answer.get(..2) == query.get(..2) {
            return Ok(answer);
        }
    }
}
