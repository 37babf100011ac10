//! The variables through which containers find Services.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use serde_json::Value;
use tokio::sync::watch;

use super::Cluster;
use super::api::{Change, Watched, items, text};
use crate::spec::Pod;

/// By namespace and name. `None` until the first listing.
pub type Directory = Option<BTreeMap<(String, String), Service>>;

#[derive(Default)]
pub struct Services(pub watch::Sender<Directory>);

#[derive(Debug, PartialEq)]
pub struct Service {
    address: IpAddr,
    /// Each with its name and protocol.
    ports: Vec<(u16, String, String)>,
}

/// A Service without an address has no variables.
fn read(object: Value) -> ((String, String), Option<Service>) {
    let (meta, spec) = (&object["metadata"], &object["spec"]);
    let port = |port: &Value| {
        Some((port["port"].as_u64()?.try_into().ok()?, text(&port["name"]).into(), text(&port["protocol"]).into()))
    };
    let ports = items(&spec["ports"]).iter().filter_map(port).collect();
    let service = text(&spec["clusterIP"]).parse().ok().map(|address| Service { address, ports });
    ((text(&meta["namespace"]).into(), text(&meta["name"]).into()), service)
}

impl Cluster {
    pub(super) async fn follow_services(self: Rc<Self>) {
        let note = |outcome| self.note_answer("services", "Services cannot be listed, so new pods wait", &outcome);
        let set = |key, service: Option<Service>| {
            self.services.0.send_if_modified(|directory| match (directory, service) {
                (Some(all), Some(service)) if all.get(&key) != Some(&service) => {
                    all.insert(key, service);
                    true
                }
                (Some(all), None) => all.remove(&key).is_some(),
                _ => false,
            });
        };
        let tell = |change: Change<(_, Option<Service>)>| match change {
            Change::Listed(listed) => {
                let all = listed.into_iter().filter_map(|(key, service)| Some((key, service?)));
                self.services.0.send_replace(Some(all.collect()));
                note(Ok(()));
            }
            Change::Applied((key, service)) => set(key, service),
            Change::Deleted((key, _)) => set(key, None),
            Change::Trouble(error) => note(Err(error)),
        };
        let selector = "spec.clusterIP!=None".into();
        self.api.watch(Watched { api_version: "v1", plural: "services", namespace: None, selector }, read, tell).await
    }
}

/// The API server's own Service is given to every pod, and those of its namespace to a pod that wants links.
pub fn variables(directory: &Directory, pod: &Pod) -> Option<Vec<(String, String)>> {
    let (all, namespace) = (directory.as_ref()?, &pod.metadata.namespace);
    let api_server = all.get_key_value(&("default".to_owned(), "kubernetes".to_owned()));
    let neighbours = all.range((namespace.clone(), String::new())..);
    let neighbours = neighbours.take_while(|((of, _), _)| of == namespace && pod.spec.enable_service_links);
    let by_name: BTreeMap<_, _> = api_server.into_iter().chain(neighbours).map(|((_, name), it)| (name, it)).collect();
    Some(by_name.into_iter().flat_map(|(name, service)| service.variables(name)).collect())
}

impl Service {
    fn variables(&self, name: &str) -> Vec<(String, String)> {
        let shout = |text: &str| text.replace('-', "_").to_uppercase();
        let url =
            |port, protocol: &str| format!("{}://{}", protocol.to_lowercase(), SocketAddr::new(self.address, port));
        let mut variables = vec![("SERVICE_HOST".to_owned(), self.address.to_string())];
        if let Some((port, _, protocol)) = self.ports.first() {
            variables.extend([("SERVICE_PORT".into(), port.to_string()), ("PORT".into(), url(*port, protocol))]);
        }
        for (port, port_name, protocol) in &self.ports {
            if !port_name.is_empty() {
                variables.push((format!("SERVICE_PORT_{}", shout(port_name)), port.to_string()));
            }
            let parts = [
                ("", url(*port, protocol)),
                ("_PROTO", protocol.to_lowercase()),
                ("_PORT", port.to_string()),
                ("_ADDR", self.address.to_string()),
            ];
            variables.extend(parts.map(|(part, value)| (format!("PORT_{port}_{protocol}{part}"), value)));
        }
        variables.into_iter().map(|(rest, value)| (format!("{}_{rest}", shout(name)), value)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_has_the_kubelets_variables() {
        let service =
            Service { address: "fd00::1".parse().unwrap(), ports: vec![(53, "dns-udp".into(), "UDP".into())] };
        let lines: Vec<_> =
            service.variables("kube-dns").iter().map(|(name, value)| format!("{name}={value}")).collect();
        let expected = [
            "KUBE_DNS_SERVICE_HOST=fd00::1",
            "KUBE_DNS_SERVICE_PORT=53",
            "KUBE_DNS_PORT=udp://[fd00::1]:53",
            "KUBE_DNS_SERVICE_PORT_DNS_UDP=53",
            "KUBE_DNS_PORT_53_UDP=udp://[fd00::1]:53",
            "KUBE_DNS_PORT_53_UDP_PROTO=udp",
            "KUBE_DNS_PORT_53_UDP_PORT=53",
            "KUBE_DNS_PORT_53_UDP_ADDR=fd00::1",
        ];
        assert_eq!(lines, expected);
    }
}
