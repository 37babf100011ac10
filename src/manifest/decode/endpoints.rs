//! Endpoints and EndpointSlices, which give a Service without a selector its addresses.

use super::ports;
use super::service::routable_address;
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::{limits, names};
use crate::spec::*;

pub fn endpoints(whole: &Field, fields: &Fields, metadata: Meta) -> Endpoints {
    let address = |field: &Field| {
        let fields = field.fields()?;
        fields.ignore(&["nodeName", "targetRef"]);
        let hostname = fields.name("hostname", &names::DNS_LABEL);
        Some(EndpointAddress { ip: fields.require("ip", routable_address)?, hostname })
    };
    let subsets = fields.list("subsets", |subset| {
        let fields = subset.fields()?;
        let [addresses, not_ready_addresses] = ["addresses", "notReadyAddresses"].map(|it| fields.list(it, address));
        Some(EndpointSubset { addresses, not_ready_addresses, ports: fields.list("ports", port) })
    });
    let pairs = |it: &EndpointSubset| (it.addresses.len() + it.not_ready_addresses.len()) * it.ports.len().max(1);
    check_size(&whole.child("subsets"), subsets.iter().map(pairs).sum());
    whole.child("metadata").child("name").refers_to(Kind::Service, &metadata.name, None);
    Endpoints { metadata, subsets }
}

pub fn slice(whole: &Field, fields: &Fields, metadata: Meta) -> EndpointSlice {
    let family = fields.require("addressType", |family| family.keyword(&["IPv4", "IPv6", "FQDN"]));
    let endpoint = |field: &Field| {
        let fields = field.fields()?;
        fields.ignore(&["nodeName", "zone", "hints", "targetRef", "deprecatedTopology"]);
        let ready = fields.read("conditions", |conditions| {
            let fields = conditions.fields()?;
            fields.ignore(&["serving", "terminating"]);
            fields.boolean("ready")
        });
        let (hostname, conditions) =
            (fields.name("hostname", &names::DNS_LABEL), SliceConditions { ready: ready != Some(false) });
        // Kubernetes uses only the first, too.
        let first = *fields.required("addresses")?.list(routable_address).first()?;
        Some(SliceEndpoint { addresses: [first], conditions, hostname })
    };
    let endpoints = match family {
        Some("IPv4") | None => fields.list("endpoints", endpoint),
        Some(_) => {
            fields.drop_with_warning("endpoints", "Services have only IPv4 here, so these are dropped", "use IPv4");
            Vec::new()
        }
    };
    let (ports, labels) = (fields.list("ports", port), whole.child("metadata").child("labels"));
    check_size(&whole.child("endpoints"), endpoints.len() * ports.len().max(1));
    match metadata.labels.get(EndpointSlice::SERVICE_LABEL) {
        Some(service) => labels.refers_to(Kind::Service, service, None),
        None => {
            labels.warn("the slice belongs to no Service", format!("add the label {}", EndpointSlice::SERVICE_LABEL))
        }
    }
    EndpointSlice { metadata, endpoints, ports }
}

fn check_size(field: &Field, pairs: usize) {
    if pairs > limits::LISTED_ENDPOINTS {
        let cause = format!("there are more than {} pairs of an address and a port", limits::LISTED_ENDPOINTS);
        field.error(cause, "list fewer");
    }
}

fn port(field: &Field) -> Option<EndpointPort> {
    let fields = field.fields()?;
    fields.ignore(&["appProtocol"]);
    let name = fields.name("name", &names::DNS_LABEL).unwrap_or_default();
    let protocol = fields.read("protocol", Field::choice).unwrap_or_default();
    Some(EndpointPort { name, protocol, port: fields.require("port", ports::number)? })
}
