//! `get` and `describe` for Services and their endpoints.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Globals;
use super::describe::Page;
use super::get::age;
use crate::controller::ServiceReport;
use crate::server::protocol::{Scope, ServiceList, Services};
use crate::spec::*;

const SHOWN_ENDPOINTS: usize = 3;

pub fn ask(globals: &Globals, scope: &Scope) -> Result<ServiceList> {
    let list = globals.ask(&Services { scope: scope.clone() })?.one()?;
    ensure!(list.is_on, "this agent runs no Services: it is a Node, or enableLocalServices is false");
    if let Some(name) = scope.name.as_ref().filter(|_| list.services.is_empty()) {
        // A refused file is the likeliest reason.
        super::get::show_problems(&list.problems);
        anyhow::bail!("there is no Service {name:?}; `podward get services -A` lists them");
    }
    Ok(list)
}

fn or_none(parts: impl IntoIterator<Item = String>) -> String {
    Some(parts.into_iter().collect::<Vec<_>>().join(",")).filter(|it| !it.is_empty()).unwrap_or("<none>".into())
}

fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or("<none>").to_owned()
}

fn external(spec: &ServiceSpec, host: Option<Ipv4Addr>) -> String {
    let own = host.filter(|_| spec.r#type == ServiceType::LoadBalancer);
    or_none(own.iter().chain(&spec.external_ips).map(ToString::to_string).chain(spec.external_name.clone()))
}

pub fn columns(kind: Kind, is_wide: bool) -> &'static [&'static str] {
    match kind {
        Kind::Service => {
            let all = &["NAMESPACE", "NAME", "TYPE", "CLUSTER-IP", "EXTERNAL-IP", "PORT(S)", "AGE", "SELECTOR"];
            &all[..if is_wide { 8 } else { 7 }]
        }
        _ => &["NAMESPACE", "NAME", "ENDPOINTS", "AGE"],
    }
}

pub fn row(kind: Kind, report: &ServiceReport, host: Option<Ipv4Addr>) -> Vec<String> {
    let Service { metadata, spec } = &report.service;
    let (namespace, name, age) = (metadata.namespace.clone(), metadata.name.clone(), age(report.created));
    if kind != Kind::Service {
        let of_subset = |subset: &EndpointSubset| {
            let ports = subset
                .ports
                .iter()
                .map(|port| format!(":{}", port.port))
                .chain(subset.ports.is_empty().then(String::new));
            ports.flat_map(|port| subset.addresses.iter().map(move |it| format!("{}{port}", it.ip))).collect::<Vec<_>>()
        };
        let mut all: Vec<_> = report.subsets.iter().flat_map(of_subset).collect();
        let more = all.split_off(all.len().min(SHOWN_ENDPOINTS)).len();
        return vec![
            namespace,
            name,
            or_none(all) + &if more > 0 { format!(" + {more} more...") } else { String::new() },
            age,
        ];
    }
    let port = |port: &ServicePort| {
        format!(
            "{}{}/{}",
            port.port,
            port.node_port.map(|it| format!(":{it}")).unwrap_or_default(),
            port.protocol.name()
        )
    };
    let (ports, selector) = (or_none(spec.ports.iter().map(port)), or_none([spec.selector_text()]));
    vec![namespace, name, word(spec.r#type), word(spec.cluster_ip), external(spec, host), ports, age, selector]
}

/// A `v1.Service` or a `v1.Endpoints`.
pub fn object(kind: Kind, report: &ServiceReport, host: Option<Ipv4Addr>) -> Value {
    let Service { metadata, spec } = &report.service;
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
    object["metadata"]["creationTimestamp"] = json!(report.created.whole_seconds());
    if kind != Kind::Service {
        object["subsets"] = json!(report.subsets);
        return object;
    }
    (object["spec"], object["status"]) = (json!(spec), json!({"loadBalancer": {}}));
    if let Some(address) = spec.cluster_ip {
        object["spec"]["clusterIPs"] = json!([address]);
    }
    if let Some(host) = host.filter(|_| spec.r#type == ServiceType::LoadBalancer) {
        object["status"]["loadBalancer"]["ingress"] = json!([{"ip": host}]);
    }
    object
}

pub fn describe(page: &mut Page, list: &ServiceList) {
    for ServiceReport { service: Service { metadata, spec }, ports, why, .. } in &list.services {
        let key = ObjectKey::new(Kind::Service, &metadata.namespace, &metadata.name);
        page.heading(&format!("{key} {}.", why.trim_end_matches('.')));
        page.gap();
        page.field("Name:", &format!("{}.{}.svc.{}", metadata.name, metadata.namespace, list.domain));
        page.field("Type:", &word(spec.r#type));
        page.field("Selector:", &or_none([spec.selector_text()]));
        page.field("IP:", &word(spec.cluster_ip));
        page.field("External:", &external(spec, list.host));
        if let Some(seconds) = spec.affinity.seconds() {
            page.field("Affinity:", &format!("ClientIP, for {seconds}s"));
        }
        for (port, route) in spec.ports.iter().zip(ports) {
            page.heading(format!("Port {}/{} {}", port.port, port.protocol.name(), port.name).trim_end());
            page.field("  Target:", json!(port.target_port).to_string().trim_matches('"'));
            port.node_port.inspect(|number| page.field("  NodePort:", &number.to_string()));
            page.field("  Endpoints:", &or_none(route.endpoints.iter().map(ToString::to_string)).replace(',', ", "));
        }
        let name = key.to_string();
        let is_its = |message: &str| message.strip_prefix(&name).is_some_and(|rest| rest.starts_with([' ', ':']));
        for problem in list.problems.iter().filter(|it| it.event == "network_failed" || is_its(&it.message)) {
            page.gap();
            page.field("Problem:", &crate::log::with_cause(&problem.message, Some(&problem.cause)));
        }
    }
}
