//! A host port is a packet rule, which takes the traffic of any program that listens there. This says so.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::Agent;
use crate::blocking::blocking;
use crate::host::listeners;
use crate::pod::{EventKind, Stage};
use crate::problem::Problem;
use crate::spec::{PodKey, Port, Protocol};

/// The program may come after the pod, and the kernel does not tell.
const INTERVAL: Duration = Duration::from_secs(30);
/// A run of starts shares one look.
const MIN_GAP: Duration = Duration::from_secs(1);

impl Agent {
    pub(super) async fn watch_host_ports(&self) -> ! {
        let changed = Rc::new(Notify::new());
        let notifier = changed.clone();
        self.listen(move |pod, event| {
            if matches!(event.event.event, EventKind::SandboxCreated | EventKind::PodStopped)
                && pod.host.pod().spec.lasting_ports().any(|port| port.host_port.is_some())
            {
                notifier.notify_one();
            }
            true
        });
        loop {
            let ports = self.host_ports();
            let has_ports = !ports.is_empty();
            let problems = if has_ports { blocking(move || shadowed(&ports)).await } else { Vec::new() };
            if self.core.borrow_mut().problems.set("host ports".to_owned(), problems) {
                self.changes.send_replace(());
            }
            sleep(MIN_GAP).await;
            tokio::select! { () = changed.notified() => {}, () = sleep(INTERVAL), if has_ports => {} }
        }
    }

    /// A pod on the host's network listens there itself.
    fn host_ports(&self) -> Vec<(PodKey, Port)> {
        let pods = self.pods().into_iter().filter(|pod| pod.machine().stage() < Stage::Stopped);
        let of_pod = |pod: Rc<super::PodHandle>| {
            let spec = &pod.host.pod().spec;
            let ports = spec.lasting_ports().filter(|port| port.host_port.is_some() && !spec.host_network);
            ports.map(|port| (pod.key.clone(), port.clone())).collect::<Vec<_>>()
        };
        pods.flat_map(of_pod).collect()
    }
}

fn shadowed(ports: &[(PodKey, Port)]) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (protocol, name, option) in [(Protocol::Tcp, "TCP", 't'), (Protocol::Udp, "UDP", 'u')] {
        let ports: Vec<_> = ports.iter().filter(|(_, port)| port.protocol == protocol).collect();
        let listeners = if ports.is_empty() { Vec::new() } else { listeners(protocol) };
        for (pod, port) in ports {
            let is_hit = |listener: &&SocketAddr| {
                let takes_it = |ip: std::net::IpAddr| ip.is_unspecified() || ip == listener.ip();
                Some(listener.port()) == port.host_port
                    && (listener.ip().is_unspecified() || port.host_ip.is_none_or(takes_it))
            };
            let Some(listener) = listeners.iter().find(is_hit) else { continue };
            let number = listener.port();
            let message = format!(
                "host port {number}/{name} of pod {pod} takes the traffic of a program that listens on {listener}"
            );
            let fix = format!("choose another hostPort, or move the program, which `ss -{option}lpn` names");
            problems.push(Problem::new("host_port_clash", message, fix));
        }
    }
    problems
}
