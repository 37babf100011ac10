//! `podward port-forward`: local ports that lead to a pod's loopback. The bytes pass neither the agent nor containerd.

mod ports;
mod target;

use std::cell::OnceCell;
use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{spawn_blocking, spawn_local};

use super::select::Namespace;
use super::{Globals, StopSignals, note};
use crate::runtime::{Runtime, Task};
use crate::spec::PortRef;
use crate::text::printable;
use ports::{Address, LOOPBACKS, Mapping};
use target::{Destination, Target};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Each takes two of the 1,024 descriptors that a command usually has.
const MAX_CONNECTIONS: usize = 400;
/// A burst of connections must not crowd other commands out of the agent's socket.
const MAX_LOOKUPS: usize = 4;
const BUFFER_BYTES: usize = 64 << 10;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Forward local TCP ports to a pod, until Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "Examples:
  podward port-forward web 8080:80
  podward port-forward service/db 5432
  podward port-forward deployment/web :http --address 0.0.0.0")]
pub struct Args {
    /// A pod's name, or KIND/NAME of a Service or a workload
    #[arg(value_name = "POD")]
    target: String,
    /// A port's number or name; with :REMOTE the local port is any that is free
    #[arg(required = true, value_name = "[LOCAL:]REMOTE")]
    ports: Vec<Mapping>,
    #[command(flatten)]
    namespace: Namespace,
    /// Where to listen: IP addresses or localhost, with commas between them
    #[arg(long, value_delimiter = ',', default_value = "localhost")]
    address: Vec<Address>,
}

struct Forwarder {
    target: Arc<Target>,
    runtime: OnceCell<Runtime>,
    /// All that this command listens on.
    own: Vec<SocketAddr>,
    connections: Arc<Semaphore>,
    lookups: Semaphore,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let target = Arc::new(Target { globals: globals.clone(), word: args.target, namespace: args.namespace.namespace });
    let firsts = args.ports.iter().map(|mapping| target.choose(&mapping.remote)).collect::<Result<Vec<_>>>()?;
    super::block_on(async {
        let (mut signals, mut listeners) = (StopSignals::listen()?, Vec::new());
        for (Mapping { local, remote }, first) in args.ports.iter().zip(firsts) {
            for listener in ports::listen(&args.address, local.unwrap_or(first.named_port))? {
                listeners.push((listener.local_addr()?, listener, remote, first.port));
            }
        }
        let forwarder = Rc::new(Forwarder {
            target,
            runtime: OnceCell::new(),
            own: listeners.iter().map(|(address, ..)| *address).collect(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            lookups: Semaphore::new(MAX_LOOKUPS),
        });
        for (address, listener, remote, port) in listeners {
            say(&format!("Forwarding from {address} -> {port}"));
            spawn_local(forwarder.clone().serve(listener, address.port(), remote.clone()));
        }
        signals.next().await;
        Ok(ExitCode::SUCCESS)
    })
}

/// A script may stop reading once it has the port.
fn say(line: &str) {
    let _ = writeln!(stdout(), "{line}");
}

impl Forwarder {
    async fn serve(self: Rc<Self>, listener: TcpListener, port: u16, remote: PortRef) {
        let complain =
            move |error: anyhow::Error| note(&printable(&format!("Connection for {port} failed: {error:#}")));
        loop {
            let Ok((mut client, _)) = listener.accept().await.map_err(|error| complain(error.into())) else {
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            let (this, remote, place) = (self.clone(), remote.clone(), self.connections.clone().try_acquire_owned());
            say(&format!("Handling connection for {port}"));
            spawn_local(async move {
                let server = match &place {
                    Ok(_) => this.connect(remote).await,
                    Err(_) => Err(anyhow!("{MAX_CONNECTIONS} are open already; close some")),
                };
                match server {
                    Ok(mut server) => relay(&mut client, &mut server).await,
                    Err(error) => {
                        complain(error);
                        reset(&client);
                    }
                }
            });
        }
    }

    async fn connect(&self, remote: PortRef) -> Result<TcpStream> {
        let (turn, target) = (self.lookups.acquire().await, self.target.clone());
        let destination = spawn_blocking(move || target.choose(&remote)).await??;
        let Destination { pod, port, is_on_host, .. } = &destination;
        let addresses = LOOPBACKS.map(|ip| SocketAddr::new(ip, *port));
        let task = self.task_in(&destination).await.with_context(|| format!("cannot reach pod {pod}"))?;
        let sockets = task.in_network(|| addresses.map(ports::socket_for))?;
        drop((turn, task));
        let mut first_error = None;
        for (address, socket) in addresses.into_iter().zip(sockets) {
            let attempt = match *is_on_host && self.listens_on(address) {
                true => Err(anyhow!("it shares the machine's ports, and that one is this command's; choose another")),
                false => async { Ok(socket?.connect(address).await?) }.await,
            };
            match attempt {
                Ok(server) => return Ok(server),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.context("there is no loopback")?.context(format!("cannot reach localhost:{port} in pod {pod}")))
    }

    /// One container may have ended since the agent told of it.
    async fn task_in(&self, destination: &Destination) -> Result<Task> {
        let runtime = self.runtime.get_or_init(|| Runtime::new(&destination.runtime_socket, CALL_TIMEOUT));
        let mut found = Err(anyhow!("no container is running"));
        for id in &destination.containers {
            if found.is_err() {
                found = runtime.task(id).await;
            }
        }
        found
    }

    fn listens_on(&self, address: SocketAddr) -> bool {
        let is_wildcard = |own: &SocketAddr| own.ip().is_unspecified() && own.is_ipv4() == address.is_ipv4();
        self.own.iter().any(|own| *own == address || (own.port() == address.port() && is_wildcard(own)))
    }
}

/// The end of one direction is passed on, and the other goes on.
async fn relay(client: &mut TcpStream, server: &mut TcpStream) {
    // Each end has chosen its own delays already.
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    if copy_bidirectional_with_sizes(client, server, BUFFER_BYTES, BUFFER_BYTES).await.is_err() {
        reset(client);
        reset(server);
    }
}

/// So that a broken stream is not taken for a whole one.
fn reset(stream: &TcpStream) {
    let _ = stream.set_zero_linger();
}
