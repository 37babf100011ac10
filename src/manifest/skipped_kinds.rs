//! What an application goes without when podward does not act on one of its objects.

use super::diagnostic::Severity;
use super::field::Field;

/// They grant, guard or describe what only a cluster has.
const OF_NO_CONSEQUENCE: [&str; 19] = [
    "CSIDriver",
    "ClusterRole",
    "ClusterRoleBinding",
    "ControllerRevision",
    "CustomResourceDefinition",
    "Event",
    "GatewayClass",
    "IngressClass",
    "Lease",
    "Namespace",
    "Node",
    "PodDisruptionBudget",
    "PodSecurityPolicy",
    "PriorityClass",
    "ResourceQuota",
    "Role",
    "RoleBinding",
    "ServiceAccount",
    "StorageClass",
];

/// Adds `label` to the file's one message for such objects. `group` is the API group, if that has a dot.
pub fn report(object: &Field, kind: &str, group: Option<&str>, label: String) {
    let is_standard = group.is_none_or(|group| group.ends_with(".k8s.io"));
    let (severity, (cause, fix)) = match loss(object, if is_standard { kind } else { "" }) {
        Some(loss) => (Severity::Warning, loss),
        None => (Severity::Notice, ("podward acts only on pods, workloads, Services and their data", "")),
    };
    object.report.skip(severity, label, object.child("kind").finding(cause, fix));
}

/// A cause and a fix. A kind that is not known here is taken to matter.
fn loss(object: &Field, kind: &str) -> Option<(&'static str, &'static str)> {
    let has_defaults = |limit: Field| ["default", "defaultRequest", "max"].iter().any(|it| !limit.child(it).is_null());
    Some(match kind {
        _ if OF_NO_CONSEQUENCE.contains(&kind) => return None,
        "Ingress" | "Gateway" | "HTTPRoute" | "GRPCRoute" | "TLSRoute" | "TCPRoute" | "UDPRoute" => (
            "podward has no proxy, so no request is routed",
            "give the Service the type LoadBalancer or NodePort, or run a proxy as a pod",
        ),
        "NetworkPolicy" => ("no traffic of pods is restricted", "use the machine's firewall"),
        "HorizontalPodAutoscaler" => ("nothing is scaled", "set replicas in the workload, which otherwise has one"),
        "VerticalPodAutoscaler" | "LimitRange" => {
            if kind == "LimitRange" && !object.child("spec").child("limits").items().any(has_defaults) {
                return None;
            }
            ("no request or limit is filled in", "set resources on each container")
        }
        "RuntimeClass" => {
            if object.child("handler").as_text() == object.child("metadata").child("name").as_text() {
                return None;
            }
            ("runtimeClassName is taken as the name of containerd's handler", "write the handler's name there")
        }
        _ => ("only a cluster's controllers act on such objects", "write out what they would make, or remove them"),
    })
}
