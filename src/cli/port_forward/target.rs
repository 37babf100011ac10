//! Which pod a connection goes to, and which of its ports. The agent is asked anew each time.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::exec::running_id;
use crate::cli::{Globals, select, services};
use crate::pod::{ConditionKind, Id, Truth};
use crate::server::protocol::{Get, PodReport, Scope};
use crate::spec::{Kind, PodSpec, PortRef, Protocol, ServicePort, ServiceSpec};

pub struct Target {
    pub globals: Globals,
    /// `NAME` or `KIND/NAME`.
    pub word: String,
    pub namespace: String,
}

pub struct Destination {
    pub pod: String,
    /// Any that runs, as all have one network. There is at least one.
    pub containers: Vec<Id>,
    pub is_on_host: bool,
    /// The number of the port that was asked for, which is a Service's own.
    pub named_port: u16,
    pub port: u16,
    pub runtime_socket: PathBuf,
}

impl Target {
    pub fn choose(&self, remote: &PortRef) -> Result<Destination> {
        if let Some((kind, name)) = self.word.split_once('/')
            && select::kind(kind) == Some(Kind::Service)
        {
            return self.behind_service(name, remote);
        }
        let key = select::one_pod(&self.globals, &self.word, &self.namespace)?;
        let (report, snapshot, _) = select::look_up(&self.globals, &key, false)?;
        let port = pod_port(&report.view.spec, remote).with_context(|| format!("pod {}", key.name))?;
        ensure!(!running(&report).is_empty(), "no container is running. {}", report.why);
        Ok(destination(&report, port, port, snapshot.runtime_socket))
    }

    fn behind_service(&self, name: &str, remote: &PortRef) -> Result<Destination> {
        let scope = |name: Option<&str>| Scope { namespace: Some(self.namespace.clone()), name: name.map(Into::into) };
        let report = services::ask(&self.globals, &scope(Some(name)))?.services.pop().context("there is no Service")?;
        let spec = &report.service.spec;
        ensure!(!spec.selector.is_empty(), "Service {name} has no selector, and so no pods; name a pod instead");
        let port = service_port(spec, remote).with_context(|| format!("Service {name}"))?;
        let snapshot = self.globals.ask(&Get { scope: scope(None), watch: false })?.one()?;
        let selected =
            snapshot.pods.iter().filter(|pod| spec.selects(&pod.view.metadata.meta.labels) && !running(pod).is_empty());
        let candidates = selected.filter_map(|pod| Some((pod, port.target_in(&pod.view.spec)?)));
        // As with kubectl, one that is not ready will do: it may be the very one to look into.
        let best = candidates.min_by_key(|(pod, _)| {
            let (metadata, mut conditions) = (&pod.view.metadata, pod.view.status.conditions.iter());
            let is_ready = conditions.any(|it| it.r#type == ConditionKind::Ready && it.status == Truth::True);
            (!is_ready, metadata.deletion_timestamp.is_some(), metadata.creation_timestamp, &metadata.meta.name)
        });
        let (pod, target) = best.with_context(|| format!("Service {name} {}", report.why))?;
        Ok(destination(pod, port.port, target, snapshot.runtime_socket.clone()))
    }
}

fn running(pod: &PodReport) -> Vec<Id> {
    pod.view.status.all_containers().filter_map(running_id).collect()
}

fn destination(pod: &PodReport, named_port: u16, port: u16, runtime_socket: PathBuf) -> Destination {
    let (name, is_on_host) = (pod.view.metadata.meta.name.clone(), pod.view.spec.host_network);
    Destination { pod: name, containers: running(pod), is_on_host, named_port, port, runtime_socket }
}

/// A number need not be declared.
fn pod_port(spec: &PodSpec, wanted: &PortRef) -> Result<u16> {
    if let PortRef::Number(number) = wanted {
        return Ok(*number);
    }
    let ports: Vec<_> = spec.lasting_ports().collect();
    find(&ports, wanted, |it| (it.name.as_deref().unwrap_or_default(), it.container_port, it.protocol))
        .map(|port| port.container_port)
}

fn service_port<'a>(spec: &'a ServiceSpec, wanted: &PortRef) -> Result<&'a ServicePort> {
    find(&spec.ports, wanted, |it| (&it.name, it.port, it.protocol))
}

fn find<'a, T>(ports: &'a [T], wanted: &PortRef, describe: fn(&T) -> (&str, u16, Protocol)) -> Result<&'a T> {
    let wanted = match wanted {
        PortRef::Number(number) => number.to_string(),
        PortRef::Name(name) => name.clone(),
    };
    let mut known = Vec::new();
    for port in ports {
        let (name, number, protocol) = describe(port);
        if protocol == Protocol::Tcp && (wanted == name || wanted == number.to_string()) {
            return Ok(port);
        }
        known.push(format!("{name} {number}/{}", protocol.name()).trim_start().to_owned());
    }
    bail!("it has no TCP port {wanted}; it has {}", if known.is_empty() { "none".into() } else { known.join(", ") })
}
