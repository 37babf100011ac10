//! One entry of `containers` or `initContainers`.

use std::collections::HashSet;

use super::handler::{self, Target};
use super::pod::{self, KUBERNETES_REFUSES, Scope};
use super::ports::{self, HostPorts};
use super::{env, mount, resources, security, size};
use crate::manifest::diagnostic::quote;
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::{names, traps};
use crate::spec::{Container, ExitCodes, ImageRef, ProbeKind, RestartAction, RestartPolicy, RestartRule, Role};

const MAX_RESTART_RULES: usize = 20;
const MAX_EXIT_CODES: usize = 255;

/// What the pod's earlier containers have taken.
#[derive(Default)]
pub struct Siblings {
    names: HashSet<String>,
    host_ports: HostPorts,
}

pub fn init(field: &Field, scope: &Scope, siblings: &mut Siblings) -> Option<Container> {
    let role = if field.child("restartPolicy").as_text() == Some("Always") { Role::Sidecar } else { Role::Init };
    if role == Role::Init {
        check_ordinary_init(field);
    }
    // As in Kubernetes, these ports are held only against each other.
    container(field, role, scope, &mut siblings.names, &mut HostPorts::default())
}

pub fn app(field: &Field, scope: &Scope, siblings: &mut Siblings) -> Option<Container> {
    container(field, Role::App, scope, &mut siblings.names, &mut siblings.host_ports)
}

pub fn ephemeral(field: &Field, scope: &Scope, siblings: &mut Siblings) -> Option<Container> {
    let target_container_name = field.child("targetContainerName").as_text().map(str::to_owned);
    let container = container(field, Role::Ephemeral, scope, &mut siblings.names, &mut HostPorts::default())?;
    Some(Container { target_container_name, ..container })
}

fn check_ordinary_init(field: &Field) {
    let given = |name| Some(field.child(name)).filter(|child| !child.value.is_empty());
    for child in ["livenessProbe", "readinessProbe", "lifecycle"].into_iter().filter_map(given) {
        child.error(
            "an init container that runs to its end cannot have this",
            "remove it, or make the container a sidecar with restartPolicy: Always",
        );
    }
    if let Some(probe) = given("startupProbe") {
        probe.warn(
            format!("podward runs a startup probe on an ordinary init container, but {KUBERNETES_REFUSES}"),
            "remove it if the manifest must also run in a cluster",
        );
    }
}

fn container(
    field: &Field,
    role: Role,
    scope: &Scope,
    taken_names: &mut HashSet<String>,
    host_ports: &mut HostPorts,
) -> Option<Container> {
    let fields = field.fields()?;
    let name = fields.require("name", |name| name.unique_name(&names::DNS_LABEL, taken_names));
    let image = fields.require("image", image);
    let pull_policy = fields.read("imagePullPolicy", Field::choice);
    let command = fields.list("command", Field::string);
    let args = fields.list("args", Field::string);
    let working_dir = fields.read("workingDir", Field::string);
    let env_from = fields.list("envFrom", env::env_from);
    let env = fields.list("env", |variable| env::variable(variable, &scope.container_names));
    let resources = fields.read("resources", resources::resources).unwrap_or_default();
    let security_context = fields.read("securityContext", security::of_container).unwrap_or_default();
    let volume_mounts = mount::mounts(&fields, &scope.volumes, security_context.privileged);
    let restart_policy = fields.read("restartPolicy", pod::restart_policy);
    let restart_policy_rules = restart_rules(&fields, field, restart_policy);

    let mut port_names = HashSet::new();
    let ports = fields.list("ports", |port| ports::port(port, scope.host_network, &mut port_names, host_ports));
    let target = Target { port_names: &port_names, grace_seconds: scope.grace_seconds };
    let probe = |name, kind| fields.read(name, |probe| handler::probe(probe, kind, &target)).map(Box::new);
    let startup_probe = probe("startupProbe", ProbeKind::Startup);
    let liveness_probe = probe("livenessProbe", ProbeKind::Liveness);
    let readiness_probe = probe("readinessProbe", ProbeKind::Readiness);
    let lifecycle = fields.read("lifecycle", |lifecycle| handler::lifecycle(lifecycle, &target)).unwrap_or_default();

    let message_path = fields.read("terminationMessagePath", mount::path_in_container);
    let termination_message_policy = fields.read("terminationMessagePolicy", Field::choice).unwrap_or_default();
    let (stdin, stdin_once, tty) = (fields.flag("stdin"), fields.flag("stdinOnce"), fields.flag("tty"));
    let resize_policy = size::resize_policy(&fields);
    let volume_devices = mount::devices(&fields, &scope.volumes);

    let image = image?;
    let container = Container {
        name: name?,
        image_pull_policy: pull_policy.unwrap_or_else(|| image.default_pull_policy()),
        image,
        command,
        args,
        working_dir,
        ports,
        env_from,
        env,
        resources,
        resize_policy,
        volume_mounts,
        volume_devices,
        restart_policy,
        restart_policy_rules,
        startup_probe,
        liveness_probe,
        readiness_probe,
        lifecycle,
        security_context,
        termination_message_path: message_path.unwrap_or_else(|| "/dev/termination-log".to_owned()),
        termination_message_policy,
        stdin,
        stdin_once,
        tty,
        target_container_name: None,
    };
    traps::check(&container, field, role, scope.grace_seconds);
    Some(container)
}

fn image(field: &Field) -> Option<ImageRef> {
    let text = field.data()?;
    let invalid = |why| {
        let cause = format!("{} is not an image reference: {why}", quote(text));
        field.fail(cause, "write it as [registry/]name[:tag][@digest]")
    };
    text.parse().map_or_else(invalid, Some)
}

fn restart_rules(fields: &Fields, container: &Field, policy: Option<RestartPolicy>) -> Vec<RestartRule> {
    let Some(field) = fields.given("restartPolicyRules") else { return Vec::new() };
    if policy.is_none() && container.child("restartPolicy").value.is_empty() {
        field.error("the rules need a policy to fall back on", "set restartPolicy on this container");
    }
    let rules = field.list(restart_rule);
    if rules.len() > MAX_RESTART_RULES {
        field.error("too many rules", format!("keep at most {MAX_RESTART_RULES}"));
    }
    rules
}

fn restart_rule(field: &Field) -> Option<RestartRule> {
    let fields = field.fields()?;
    let action = fields.require("action", restart_action);
    let exit_codes = fields.require("exitCodes", |field| exit_codes(field, &field.fields()?));
    Some(RestartRule { action: action?, exit_codes: exit_codes? })
}

fn restart_action(field: &Field) -> Option<RestartAction> {
    if field.as_text() == Some("RestartAllContainers") {
        return field.fail("podward does not support RestartAllContainers", "use Restart, for this container alone");
    }
    field.choice()
}

pub fn exit_codes(field: &Field, fields: &Fields) -> Option<ExitCodes> {
    let values = fields.list("values", |code| code.integer(i32::MIN..=i32::MAX));
    if values.len() > MAX_EXIT_CODES {
        field.child("values").error("too many exit codes", format!("keep at most {MAX_EXIT_CODES}"));
    }
    let operator = fields.require("operator", |operator| operator.keyword(&["In", "NotIn"]))?;
    Some(if operator == "In" { ExitCodes::In(values) } else { ExitCodes::NotIn(values) })
}
