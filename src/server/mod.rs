//! What the agent serves: the local socket for commands, the ports without authentication, and the kubelet's API.

mod clients;
mod connection;
mod kubelet_api;
mod local;
mod monitoring;
mod read_only;
mod response;
mod socket;
mod view;

use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
pub use socket::{Client, Socket, protocol};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::spawn_local;
pub use view::{PodList, PodView};

use crate::agent::Agent;
use crate::cluster::Guard;
use crate::host::Host;
use kubelet_api::KubeletApi;

/// A client whom the kernel turns away tries again only after a second.
const BACKLOG: u32 = 4096;

/// The TCP ports. They are bound before any pod is touched, since a mistake in the configuration can spoil them.
pub struct Ports {
    read_only: Option<TcpListener>,
    kubelet_api: Option<KubeletApi>,
    healthz: Option<TcpListener>,
}

impl Ports {
    /// Only a Node has a `cert_dir`, and with it the kubelet's API.
    pub fn bind(host: &Host, cert_dir: Option<&Path>) -> Result<Self> {
        let listen = |address: Option<_>, fields| address.map(|address| listen_on(address, fields)).transpose();
        let read_only = listen(host.config.read_only_address, "readOnlyPort or address")?;
        let config = &host.config.cluster;
        let has_healthz = cert_dir.is_some() || host.config.is_kubelet;
        let server = config.server.as_ref().zip(cert_dir);
        Ok(Self {
            read_only,
            kubelet_api: server.map(|(server, cert_dir)| KubeletApi::bind(server, host, cert_dir)).transpose()?,
            healthz: listen(config.healthz_address.filter(|_| has_healthz), "healthzPort or healthzBindAddress")?,
        })
    }

    /// Spawns a task for each port. Without a `guard` the kubelet's API is closed.
    pub fn serve(self, agent: &Rc<Agent>, guard: Option<Guard>) {
        if let Some(listener) = self.read_only {
            spawn_local(read_only::serve(listener, read_only::read_only_port(agent)));
        }
        if let Some(listener) = self.healthz {
            spawn_local(read_only::serve(listener, read_only::healthz_port(agent)));
        }
        if let Some((api, guard)) = self.kubelet_api.zip(guard) {
            spawn_local(api.serve(agent.clone(), guard));
        }
    }
}

/// `fields` are the config fields that name the port and the address.
fn listen_on(address: SocketAddr, fields: &str) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address}; change {fields}"))
}
