//! A container's `ports`.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::net::IpAddr;

use crate::manifest::field::Field;
use crate::manifest::names;
use crate::spec::{Port, Protocol};

pub type HostPorts = HashSet<(Option<IpAddr>, u16, Discriminant<Protocol>)>;

pub fn number(field: &Field) -> Option<u16> {
    field.integer(1..=u16::MAX)
}

pub fn port(
    field: &Field,
    host_network: bool,
    port_names: &mut HashSet<String>,
    taken: &mut HostPorts,
) -> Option<Port> {
    let fields = field.fields()?;
    let name = fields.read("name", |name| name.unique_name(&names::PORT_NAME, port_names));
    let protocol = fields.read("protocol", Field::choice).unwrap_or_default();
    let host_ip = fields.read("hostIP", Field::address);
    let written_host_port =
        fields.get("hostPort").and_then(|port| port.integer(0..=u16::MAX)).filter(|&port| port != 0);
    let container_port = fields.require("containerPort", number)?;

    let host_port = written_host_port.or(host_network.then_some(container_port));
    if host_network && host_port != Some(container_port) {
        field.child("hostPort").error("on the host network a port cannot be mapped to another", "remove hostPort");
    } else if let Some(port) = host_port
        && !taken.insert((host_ip, port, discriminant(&protocol)))
    {
        field
            .child("hostPort")
            .error(format!("the pod uses host port {port} twice"), "change or remove one of the two");
    }
    Some(Port { name, container_port, host_port, host_ip, protocol })
}
