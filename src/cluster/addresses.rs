//! The Node's addresses: podward's own, or a cloud provider's.

use std::net::IpAddr;

use super::objects::{AddressType, NodeAddress};
use crate::host::Host;
use crate::pod::one_per_family;

/// Tells the cloud provider which of the machine's addresses were asked for.
pub const PROVIDED_IP_ANNOTATION: &str = "alpha.kubernetes.io/provided-node-ip";
/// The cloud provider lifts it when it has described the Node.
pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule";

pub fn provided_ip(host: &Host) -> Option<String> {
    let given: Vec<_> = host.config.node_ips.given().iter().map(ToString::to_string).collect();
    (host.config.cluster.has_cloud_provider && !given.is_empty()).then(|| given.join(","))
}

/// What the Node's list should be changed to, if anything.
pub fn correction(host: &Host, theirs: &[NodeAddress]) -> Option<Vec<NodeAddress>> {
    let has_provider = host.config.cluster.has_cloud_provider;
    // The provider may not know an address that podward has only guessed.
    let ips = if has_provider && host.config.node_ips.family().is_none() { Vec::new() } else { host.ips() };
    let ips = ips.iter().map(|ip| NodeAddress { r#type: AddressType::InternalIp, address: ip.to_string() });
    let ours: Vec<_> = ips.chain([NodeAddress { r#type: AddressType::Hostname, address: host.name.clone() }]).collect();
    (if has_provider { theirs.is_empty() } else { ours != theirs }).then_some(ours)
}

/// The `hostIPs` of the Node's pods. Internal addresses come before external ones.
pub fn host_ips(addresses: &[NodeAddress]) -> Vec<IpAddr> {
    let of = |kind| addresses.iter().filter(move |it| it.r#type == kind).filter_map(|it| it.address.parse().ok());
    one_per_family(&of(AddressType::InternalIp).chain(of(AddressType::ExternalIp)).collect::<Vec<_>>(), None)
}

#[cfg(test)]
mod tests {
    use super::{AddressType::*, *};

    #[test]
    fn pods_get_the_first_internal_address_and_the_first_of_the_other_family() {
        let all = [(ExternalIp, "203.0.113.1"), (Hostname, "a"), (InternalIp, "fd00::1"), (InternalIp, "fd00::2")];
        let ips = host_ips(&all.map(|(r#type, address)| NodeAddress { r#type, address: address.into() }));
        assert_eq!(ips.iter().map(ToString::to_string).collect::<Vec<_>>(), ["fd00::1", "203.0.113.1"]);
    }
}
