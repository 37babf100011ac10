//! Holds each of the machine's ports that a Service forwards. That finds a port which is taken, and keeps others from
//! taking one whose traffic they would never see.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use crate::spec::{Frontend, ObjectKey, PodKey, Protocol};

#[derive(Default)]
pub struct Ports {
    /// An address that is only routed here has no socket.
    held: BTreeMap<Frontend, (ObjectKey, Option<OwnedFd>)>,
    by_service: BTreeMap<ObjectKey, Vec<Frontend>>,
    of_pods: BTreeMap<PodKey, Vec<Frontend>>,
    refused: BTreeMap<ObjectKey, Vec<(Frontend, String)>>,
}

fn bind(Frontend { protocol, port, address }: Frontend) -> io::Result<OwnedFd> {
    let address = (address.unwrap_or(Ipv4Addr::UNSPECIFIED), port);
    if protocol == Protocol::Udp {
        UdpSocket::bind(address).map(Into::into)
    } else {
        TcpListener::bind(address).map(Into::into)
    }
}

impl Ports {
    /// A pod goes before a Service, whichever came first, so that a reboot changes nothing. Returns those that lose one.
    pub fn set_pod(&mut self, pod: &PodKey, host_ports: Vec<Frontend>) -> Vec<ObjectKey> {
        self.of_pods.remove(pod);
        if host_ports.is_empty() {
            return Vec::new();
        }
        let mut losers = Vec::new();
        for (frontend, (service, _)) in
            self.held.extract_if(.., |held, _| host_ports.iter().any(|it| it.overlaps(*held)))
        {
            self.by_service.entry(service.clone()).or_default().retain(|own| *own != frontend);
            losers.push(service);
        }
        self.of_pods.insert(pod.clone(), host_ports);
        losers
    }

    /// Makes these all that the Service holds. Returns those that it does not get.
    pub fn hold(&mut self, service: &ObjectKey, wanted: &[Frontend]) -> Vec<Frontend> {
        let (mut own, mut refused) = (self.by_service.remove(service).unwrap_or_default(), Vec::new());
        own.extract_if(.., |frontend| !wanted.contains(frontend)).for_each(|old| drop(self.held.remove(&old)));
        for frontend in wanted.iter().filter(|frontend| !own.contains(frontend)).copied().collect::<Vec<_>>() {
            match self.take(service, frontend) {
                Ok(socket) => {
                    self.held.insert(frontend, (service.clone(), socket));
                    own.push(frontend);
                }
                Err(why) => refused.push((frontend, why)),
            }
        }
        self.by_service.extend((!own.is_empty()).then(|| (service.clone(), own)));
        let frontends = refused.iter().map(|(frontend, _)| *frontend).collect();
        let _ = if refused.is_empty() {
            self.refused.remove(service)
        } else {
            self.refused.insert(service.clone(), refused)
        };
        frontends
    }

    fn take(&self, service: &ObjectKey, frontend: Frontend) -> Result<Option<OwnedFd>, String> {
        let same_number = self.held.range(Frontend { address: None, ..frontend }..);
        let mut same_number =
            same_number.take_while(|(it, _)| (it.protocol, it.port) == (frontend.protocol, frontend.port));
        match same_number.find(|(held, _)| held.overlaps(frontend)) {
            Some((_, (holder, _))) if holder == service => return Ok(None),
            Some((_, (holder, _))) => return Err(format!("{holder} has it")),
            None => {}
        }
        if let Some((pod, _)) = self.of_pods.iter().find(|(_, ports)| ports.iter().any(|it| it.overlaps(frontend))) {
            return Err(format!("pod {pod} has it as a hostPort"));
        }
        match bind(frontend) {
            Ok(socket) => Ok(Some(socket)),
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => Ok(None),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                Err("a program of the host listens there, which `ss -tulpn` names".into())
            }
            Err(error) => Err(error.to_string()),
        }
    }

    pub fn refusals(&self) -> Vec<(ObjectKey, Frontend, String)> {
        let of_service = |(service, all): (&ObjectKey, &Vec<(Frontend, String)>)| {
            all.iter().map(|(frontend, why)| (service.clone(), *frontend, why.clone())).collect::<Vec<_>>()
        };
        self.refused.iter().flat_map(of_service).collect()
    }
}
