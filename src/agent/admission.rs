//! Whether the node has room for one more pod, and if not, what was asked and what is free.

use std::net::IpAddr;

use super::record::Record;
use crate::host::Host;
use crate::spec::{Pod, Protocol, Resource};

/// The sysctls that Kubernetes holds to be harmless to other pods.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

pub struct Refusal {
    pub reason: &'static str,
    pub message: String,
}

/// What a set of pods holds.
#[derive(Default)]
pub struct Usage {
    pods: usize,
    cpu: u64,
    memory: u64,
    ports: Vec<(HostPort, String)>,
}

#[derive(Clone, Copy)]
struct HostPort {
    number: u16,
    protocol: Protocol,
    /// `None` for every address.
    address: Option<IpAddr>,
}

fn host_ports(pod: &Pod) -> impl Iterator<Item = HostPort> {
    pod.spec.lasting_ports().filter_map(|port| {
        Some(HostPort {
            number: port.host_port?,
            protocol: port.protocol,
            address: port.host_ip.filter(|ip| !ip.is_unspecified()),
        })
    })
}

impl HostPort {
    fn clashes_with(self, other: Self) -> bool {
        (self.number, self.protocol) == (other.number, other.protocol)
            && self.address.zip(other.address).is_none_or(|(a, b)| a == b)
    }
}

impl Usage {
    pub fn add(&mut self, pod: &Pod) {
        self.pods += 1;
        self.cpu = self.cpu.saturating_add(pod.spec.request(Resource::Cpu));
        self.memory = self.memory.saturating_add(pod.spec.request(Resource::Memory));
        self.ports.extend(host_ports(pod).map(|port| (port, super::PodKey::of(pod).to_string())));
    }

    pub fn refusal(&self, pod: &Pod, host: &Host) -> Option<Refusal> {
        let refuse = |reason, message| Some(Refusal { reason, message });
        let allowed = &host.config.allowed_unsafe_sysctls;
        let is_allowed = |name: &str| {
            SAFE_SYSCTLS.contains(&name)
                || allowed
                    .iter()
                    .any(|pattern| pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix)))
        };
        if let Some(sysctl) = pod.spec.security_context.sysctls.iter().find(|sysctl| !is_allowed(&sysctl.name)) {
            return refuse(
                "SysctlForbidden",
                format!("sysctl {} can affect other pods; list it in allowedUnsafeSysctls to allow it", sysctl.name),
            );
        }
        if self.pods >= host.config.max_pods {
            let most = host.config.max_pods;
            return refuse(
                "OutOfpods",
                format!("the pod asks for 1 place, and 0 of {most} are free; raise maxPods or remove a pod"),
            );
        }
        for (resource, used, reason, what, size, unit) in [
            (Resource::Cpu, self.cpu, "OutOfcpu", "cpu", 1, "m"),
            (Resource::Memory, self.memory, "OutOfmemory", "memory", 1 << 20, "Mi"),
        ] {
            let (asked, all) = (pod.spec.request(resource), host.allocatable(resource));
            if asked > all.saturating_sub(used) {
                // Rounded apart, so that what is asked never reads as what is free.
                let (asked, free, all) = (asked.div_ceil(size), all.saturating_sub(used) / size, all / size);
                return refuse(
                    reason,
                    format!(
                        "the pod asks for {asked}{unit} of {what}, and {free}{unit} of {all}{unit} is free; \
                         lower its requests or remove a pod"
                    ),
                );
            }
        }
        // The agent and every `run` share the machine's ports.
        let mut others = Self::default();
        if host_ports(pod).next().is_some() {
            Record::of_others(&host.layout).for_each(|other| others.add(&other));
        }
        let (port, holder) = host_ports(pod)
            .find_map(|wanted| self.ports.iter().chain(&others.ports).find(|(taken, _)| taken.clashes_with(wanted)))?;
        let protocol = format!("{:?}", port.protocol).to_uppercase();
        refuse(
            "NodePorts",
            format!("host port {}/{protocol} is taken by pod {holder}; choose another hostPort", port.number),
        )
    }
}
