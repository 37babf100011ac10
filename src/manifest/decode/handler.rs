//! Probes and hooks.

use std::collections::HashSet;

use super::ports;
use crate::manifest::diagnostic::quote;
use crate::manifest::field::{Field, INT32_MAX};
use crate::manifest::names;
use crate::spec::{
    Exec, Grpc, Hook, HttpGet, HttpHeader, Lifecycle, PortRef, Probe, ProbeHandler, ProbeKind, Signal, TcpSocket,
};

/// What a handler needs to know of its container.
pub struct Target<'a> {
    pub port_names: &'a HashSet<String>,
    pub grace_seconds: u32,
}

pub fn probe(field: &Field, kind: ProbeKind, target: &Target) -> Option<Probe> {
    let fields = field.fields()?;
    let positive = |name, default| fields.count(name).filter(|&count| count > 0).unwrap_or(default);
    let initial_delay_seconds = fields.count("initialDelaySeconds").unwrap_or(0);
    let (period_seconds, timeout_seconds) = (positive("periodSeconds", 10), positive("timeoutSeconds", 1));
    let (success_threshold, failure_threshold) = (positive("successThreshold", 1), positive("failureThreshold", 3));
    if kind != ProbeKind::Readiness && success_threshold != 1 {
        field
            .child("successThreshold")
            .error(format!("a {kind} probe passes on its first success"), "remove the field");
    }
    let termination_grace_period_seconds = fields.get("terminationGracePeriodSeconds").and_then(|grace| match kind {
        ProbeKind::Readiness => grace.fail("a readiness probe never stops a container", "remove the field"),
        _ => grace.integer(1..=INT32_MAX),
    });
    let handler = match fields.exactly_one(&["exec", "httpGet", "tcpSocket", "grpc"])? {
        ("exec", field) => ProbeHandler::Exec(exec(&field)?),
        ("httpGet", field) => ProbeHandler::HttpGet(http_get(&field, target)?),
        ("tcpSocket", field) => ProbeHandler::TcpSocket(tcp_socket(&field, target)?),
        (_, field) => ProbeHandler::Grpc(grpc(&field)?),
    };
    Some(Probe {
        handler,
        initial_delay_seconds,
        period_seconds,
        timeout_seconds,
        success_threshold,
        failure_threshold,
        termination_grace_period_seconds,
    })
}

pub fn lifecycle(field: &Field, target: &Target) -> Option<Lifecycle> {
    let fields = field.fields()?;
    let hook = |name| fields.read(name, |field| hook(field, target)).map(Box::new);
    Some(Lifecycle {
        post_start: hook("postStart"),
        pre_stop: hook("preStop"),
        stop_signal: fields.read("stopSignal", signal),
    })
}

fn signal(field: &Field) -> Option<Signal> {
    let name = field.data()?;
    let unknown = || field.fail(format!("{} is not a Linux signal", quote(name)), "write a name such as SIGQUIT");
    name.parse().ok().or_else(unknown)
}

fn hook(field: &Field, target: &Target) -> Option<Hook> {
    match field.fields()?.exactly_one(&["exec", "httpGet", "sleep", "tcpSocket"])? {
        ("exec", field) => exec(&field).map(Hook::Exec),
        ("httpGet", field) => http_get(&field, target).map(Hook::HttpGet),
        ("sleep", field) => sleep(&field, target.grace_seconds),
        (_, field) => {
            field.warn("a tcpSocket hook always fails, as it does in Kubernetes", "use exec, httpGet or sleep");
            tcp_socket(&field, target).map(Hook::TcpSocket)
        }
    }
}

fn sleep(field: &Field, grace: u32) -> Option<Hook> {
    let seconds = field.fields()?.count("seconds").unwrap_or(0);
    if seconds > grace {
        let cause = format!("a sleep of {seconds} s is longer than the pod's grace period of {grace} s");
        return field.child("seconds").fail(cause, "sleep less, or raise terminationGracePeriodSeconds");
    }
    Some(Hook::Sleep { seconds })
}

fn exec(field: &Field) -> Option<Exec> {
    Some(Exec { command: field.fields()?.required("command")?.list(Field::string) })
}

fn http_get(field: &Field, target: &Target) -> Option<HttpGet> {
    let fields = field.fields()?;
    Some(HttpGet {
        host: fields.read("host", host),
        path: fields.read("path", url_path).unwrap_or_else(|| "/".to_owned()),
        scheme: fields.read("scheme", Field::choice).unwrap_or_default(),
        http_headers: fields.list("httpHeaders", header),
        port: fields.require("port", |port| port_ref(port, target))?,
    })
}

fn url_path(field: &Field) -> Option<String> {
    let path = field.data()?;
    if path.contains(char::is_control) {
        field.object_to("the path holds a line break or another control character", "remove it");
    }
    Some(path.replace(char::is_control, ""))
}

fn host(field: &Field) -> Option<String> {
    field.loose_name(&names::HOST)
}

fn header(field: &Field) -> Option<HttpHeader> {
    let fields = field.private().fields()?;
    let value = fields.read("value", Field::data).unwrap_or_default();
    if http::HeaderValue::from_bytes(value.as_bytes()).is_err() {
        field.child("value").object_to("the value holds a line break or another control character", "remove it");
    }
    Some(HttpHeader { name: fields.require("name", |name| name.name(&names::HEADER_NAME))?, value: value.to_owned() })
}

fn tcp_socket(field: &Field, target: &Target) -> Option<TcpSocket> {
    let fields = field.fields()?;
    let host = fields.read("host", host);
    Some(TcpSocket { host, port: fields.require("port", |port| port_ref(port, target))? })
}

fn grpc(field: &Field) -> Option<Grpc> {
    let fields = field.fields()?;
    let service = fields.read("service", Field::string).unwrap_or_default();
    Some(Grpc { port: fields.require("port", ports::number)?, service })
}

fn port_ref(field: &Field, target: &Target) -> Option<PortRef> {
    if field.as_text().is_none() {
        return ports::number(field).map(PortRef::Number);
    }
    let name = field.name(&names::PORT_NAME)?;
    if !target.port_names.contains(&name) {
        let cause = format!("this container has no port named {}, so the handler can never run", quote(&name));
        field.warn(cause, "give one of its ports that name, or write the number");
    }
    Some(PortRef::Name(name))
}
