//! A pod's `spec`.

use std::collections::HashSet;

use super::container::{self, Siblings};
use super::volume::{self, Volumes};
use super::{dns, resources, security, size};
use crate::manifest::diagnostic::quote;
use crate::manifest::field::{Field, INT32_MAX};
use crate::manifest::fields::Fields;
use crate::manifest::yaml::Value;
use crate::manifest::{limits, names};
use crate::spec::{Claim, Kind, NameRef, PodSpec, ReadinessGate, RestartPolicy};

/// The reason in the one notice that names an object's scheduling and service account fields.
pub const NEEDS_A_CLUSTER: &str = "one machine has no scheduler or service accounts";
/// Ends the warning about what only podward accepts.
pub const KUBERNETES_REFUSES: &str = "Kubernetes refuses it";

/// What a container's decoder needs to know of its pod.
pub struct Scope<'a> {
    pub host_network: bool,
    pub grace_seconds: u32,
    pub container_names: HashSet<&'a str>,
    pub volumes: Volumes,
}

/// `metadata` is the pod's or template's, and `claims` are a StatefulSet's, which are mounted as volumes are.
pub fn spec(field: &Field, metadata: &Field, claims: &[Claim]) -> Option<PodSpec> {
    let fields = field.fields()?;
    let mut spec = PodSpec {
        restart_policy: fields.read("restartPolicy", restart_policy).unwrap_or_default(),
        termination_grace_period_seconds: fields.get("terminationGracePeriodSeconds").and_then(grace).unwrap_or(30),
        active_deadline_seconds: fields.get("activeDeadlineSeconds").and_then(|field| field.integer(1..=INT32_MAX)),
        host_network: fields.flag("hostNetwork"),
        host_pid: fields.flag("hostPID"),
        host_ipc: fields.flag("hostIPC"),
        host_users: fields.boolean("hostUsers").filter(|is_on| !is_on),
        share_process_namespace: fields.flag("shareProcessNamespace"),
        runtime_class_name: fields.name("runtimeClassName", &names::DNS_SUBDOMAIN),
        image_pull_secrets: fields.list("imagePullSecrets", pull_secret),
        priority: fields.read("priority", |field| field.integer(i32::MIN..=i32::MAX)).unwrap_or(0),
        priority_class_name: fields.name("priorityClassName", &names::DNS_SUBDOMAIN),
        service_account_name: service_account(&fields),
        ..PodSpec::default()
    };
    if spec.share_process_namespace && spec.host_pid {
        field.child("shareProcessNamespace").error("this cannot be combined with hostPID", "keep one of the two");
    }
    if spec.has_user_namespace() && (spec.host_network || spec.host_pid || spec.host_ipc) {
        let cause = "false cannot be combined with hostNetwork, hostPID or hostIPC";
        field.child("hostUsers").error(cause, "remove this field, or those");
    }
    spec.security_context = fields.read("securityContext", |field| security::of_pod(field, &spec)).unwrap_or_default();
    dns::read(field, &fields, &mut spec);
    if fields.is_from_api_server() {
        read_cluster_fields(&fields, &mut spec);
    } else {
        skip_cluster_fields(&fields, &mut spec);
    }
    refuse_unsupported(&fields);

    let length = |list| if let Value::List(items) = field.child(list).value { items.len() } else { 0 };
    if length("initContainers") + length("containers") > limits::CONTAINERS && !fields.is_from_api_server() {
        let cause = format!("the pod has more than {} containers", limits::CONTAINERS);
        return field.child("containers").fail(cause, "spread them over several pods");
    }
    let container_names = (["initContainers", "containers", "ephemeralContainers"].into_iter())
        .flat_map(|list| field.child(list).items())
        .filter_map(|container| container.child("name").as_text())
        .collect();
    let volumes;
    (spec.volumes, volumes) = volume::volumes(&fields, claims, &container_names);
    let grace_seconds = spec.termination_grace_period_seconds;
    let scope = Scope { host_network: spec.host_network, grace_seconds, container_names, volumes };

    let mut siblings = Siblings::default();
    spec.init_containers = fields.list("initContainers", |field| container::init(field, &scope, &mut siblings));
    spec.containers = (fields.required("containers"))
        .map(|list| list.list(|field| container::app(field, &scope, &mut siblings)))
        .unwrap_or_default();
    if fields.is_from_api_server() {
        spec.ephemeral_containers =
            fields.list("ephemeralContainers", |field| container::ephemeral(field, &scope, &mut siblings));
    }
    spec.resources = fields.read("resources", |field| size::of_pod(field, &spec)).unwrap_or_default();
    security::apply_app_armor_annotations(metadata, &scope, &mut spec);
    Some(spec)
}

pub fn restart_policy(field: &Field) -> Option<RestartPolicy> {
    if field.as_text() == Some("None") {
        field.warn(format!("podward reads None as Never, but {KUBERNETES_REFUSES}"), "write Never");
        return Some(RestartPolicy::Never);
    }
    field.choice()
}

/// Kubernetes takes any 64-bit number here, and reads a negative one as 1.
fn grace(field: Field) -> Option<u32> {
    let seconds = field.integer(i64::MIN..=i64::MAX)?;
    Some(if seconds < 0 { 1 } else { seconds.min(INT32_MAX.into()) as u32 })
}

/// An entry without a name, as charts often render, is dropped.
fn pull_secret(field: &Field) -> Option<NameRef> {
    let is_impossible = |name: &&str| field.report.is_from_api_server && !(names::DNS_SUBDOMAIN.allows)(name);
    if let Some(name) = field.child("name").as_text().filter(is_impossible) {
        field.warn(format!("no Secret can be named {}, so this is dropped", quote(name)), "correct the name");
        return None;
    }
    let name = field.fields()?.name("name", &names::DNS_SUBDOMAIN)?;
    field.refers_to(Kind::Secret, &name, None);
    Some(NameRef { name })
}

fn service_account(fields: &Fields) -> Option<String> {
    if let Some(field) = fields.get("automountServiceAccountToken").filter(|field| field.boolean() == Some(true)) {
        field.skip(NEEDS_A_CLUSTER);
    }
    let field = fields.given("serviceAccountName").or(fields.given("serviceAccount"))?;
    let name = field.name(&names::DNS_SUBDOMAIN).filter(|name| name != "default")?;
    field.skip(NEEDS_A_CLUSTER);
    Some(name)
}

/// Placement is the scheduler's business, and has been settled.
fn read_cluster_fields(fields: &Fields, spec: &mut PodSpec) {
    let gate = |gate: &Field| Some(ReadinessGate { condition_type: gate.child("conditionType").string()? });
    spec.node_name = fields.require("nodeName", Field::string);
    spec.readiness_gates = fields.list("readinessGates", gate);
    spec.enable_service_links = (fields.boolean("enableServiceLinks") != Some(false)).then_some(true);
    spec.overhead = fields.given("overhead").map(|field| resources::resource_list(&field)).unwrap_or_default();
}

fn skip_cluster_fields(fields: &Fields, spec: &mut PodSpec) {
    spec.enable_service_links = fields.boolean("enableServiceLinks").filter(|is_on| !is_on);
    let placement = ["nodeName", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"];
    fields.skip(&placement, NEEDS_A_CLUSTER);
    fields.skip(&["overhead"], NEEDS_A_CLUSTER);
    let skip_unless = |name, asks_nothing: fn(&Field) -> bool| {
        if let Some(field) = fields.given(name).filter(|field| !asks_nothing(field)) {
            field.skip(NEEDS_A_CLUSTER);
        }
    };
    skip_unless("schedulerName", |field| field.as_text() == Some("default-scheduler"));
    skip_unless("preemptionPolicy", |field| field.as_text() == Some("PreemptLowerPriority"));

    fields.drop_with_warning(
        "schedulingGates",
        "one machine has no scheduler, so the pod starts at once",
        "apply it when it is to start, or let an init container wait",
    );
    fields.drop_with_warning(
        "readinessGates",
        "only a cluster's controllers set these conditions, so the gates are dropped",
        "use a readiness probe to hold the pod back",
    );
    fields.refuse(
        "ephemeralContainers",
        "ephemeral containers cannot be part of a manifest",
        "remove them, and use podward exec to look inside a pod",
    );
}

fn refuse_unsupported(fields: &Fields) {
    if let Some(claims) = fields.given("resourceClaims") {
        claims.lack(resources::CLAIMED_DEVICES, resources::MOUNT_THE_DEVICE);
    }
    fields.refuse("hostnameOverride", "podward does not override host names", "use hostname and subdomain");
    if let Some(os) = fields.read("os", Field::fields)
        && let Some(name) = os.required("name")
        && name.keyword(&["linux", "windows"]) == Some("windows")
    {
        name.error("podward runs only Linux containers", "use a Linux image and os.name: linux");
    }
}
