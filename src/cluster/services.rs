//! The variables through which containers find Services.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use tokio::sync::watch;

use super::Cluster;
use super::api::{Change, Watched};
use super::objects::{self, Document, ParseError, ServicePort};
use crate::spec::{Pod, service_variables};

/// A namespace and a name.
type Key = (String, String);
type ServiceMap = BTreeMap<Key, Service>;

/// `None` until the first listing.
#[derive(Default)]
pub struct Services(pub watch::Sender<Option<ServiceMap>>);

#[derive(Debug, Clone, PartialEq)]
pub struct Service {
    address: IpAddr,
    ports: Vec<ServicePort>,
}

/// A Service without an address has no variables.
type Observed = (Key, Result<Option<Service>, ParseError>);

fn read(document: Document) -> Observed {
    let metadata = document.metadata();
    let service = document.parse().map(|objects::Service { spec }| {
        spec.cluster_ip.parse().ok().map(|address| Service { address, ports: spec.ports })
    });
    ((metadata.namespace, metadata.name), service)
}

/// A Service that cannot be understood stays as it was.
fn relist(listed: Vec<Observed>, before: Option<&ServiceMap>) -> ServiceMap {
    let entry = |(key, service): Observed| {
        let service = service.unwrap_or_else(|_| before?.get(&key).cloned())?;
        Some((key, service))
    };
    listed.into_iter().filter_map(entry).collect()
}

impl Cluster {
    pub(super) async fn follow_services(self: Rc<Self>) {
        let track = |outcome| self.track_request("services", "Services cannot be listed, so new pods wait", &outcome);
        let set = |key, service: Option<Service>| {
            self.services.0.send_if_modified(|services| match (services, service) {
                (Some(all), Some(service)) if all.get(&key) != Some(&service) => {
                    all.insert(key, service);
                    true
                }
                (Some(all), None) => all.remove(&key).is_some(),
                _ => false,
            });
        };
        let on_change = |change: Change<Observed>| match change {
            Change::Listed(listed) => {
                self.services.0.send_modify(|all| *all = Some(relist(listed, all.as_ref())));
                track(Ok(()));
            }
            Change::Applied((key, Ok(service))) => set(key, service),
            Change::Applied((_, Err(ParseError))) => {}
            Change::Deleted((key, _)) => set(key, None),
            Change::Failed(error) => track(Err(error)),
        };
        let selector = "spec.clusterIP!=None".into();
        self.api
            .watch(Watched { api_version: "v1", plural: "services", namespace: None, selector }, read, on_change)
            .await
    }
}

/// The API server's own Service is given to every pod, and those of its namespace to a pod that wants links.
pub fn variables(services: &Option<ServiceMap>, pod: &Pod) -> Option<Vec<(String, String)>> {
    let (all, namespace) = (services.as_ref()?, &pod.metadata.namespace);
    let api_server = all.get_key_value(&("default".to_owned(), "kubernetes".to_owned()));
    let same_namespace = all.range((namespace.clone(), String::new())..);
    let same_namespace = same_namespace.take_while(|((of, _), _)| of == namespace && pod.spec.wants_service_links());
    let by_name: BTreeMap<_, _> =
        api_server.into_iter().chain(same_namespace).map(|((_, name), it)| (name, it)).collect();
    Some(by_name.into_iter().flat_map(|(name, service)| service.variables(name)).collect())
}

impl Service {
    fn variables(&self, name: &str) -> Vec<(String, String)> {
        service_variables(name, self.address, self.ports.iter().map(|it| (&*it.name, it.port, &*it.protocol)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_has_the_kubelets_variables() {
        let service = Service {
            address: "fd00::1".parse().unwrap(),
            ports: vec![ServicePort { name: "dns-udp".into(), port: 53, protocol: "UDP".into() }],
        };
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

    #[test]
    fn a_service_that_cannot_be_understood_is_kept_and_holds_up_no_other() {
        let service = |name: &str, port: &str| {
            let spec = format!(r#"{{"clusterIP": "10.96.0.1", "ports": [{{"port": {port}}}]}}"#);
            read(Document::from_text(&format!(r#"{{"metadata": {{"name": "{name}"}}, "spec": {spec}}}"#)).unwrap())
        };
        let before = relist(vec![service("a", "1"), service("gone", "2")], None);
        let after = relist(vec![service("a", "[]"), service("b", "3"), service("c", "[]")], Some(&before));
        let ports: Vec<_> = after.iter().map(|((_, name), it)| (name.as_str(), it.ports[0].port)).collect();
        assert_eq!(ports, [("a", 1), ("b", 3)]);
    }
}
