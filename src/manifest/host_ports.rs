//! Replicas that would need a machine each.

use super::field::Field;
use crate::spec::Object;

/// `field` is what `object` was read from.
pub fn check(object: &Object, field: &Field) {
    let (name, count) = match (object, object.workload()) {
        (Object::Job(job), _) => ("parallelism", job.spec.parallelism.min(job.spec.completions.unwrap_or(u32::MAX))),
        (_, Some(workload)) => ("replicas", workload.spec.replicas),
        _ => return,
    };
    let port = object.pod_spec().and_then(|spec| spec.lasting_ports().find_map(|port| port.host_port));
    if let Some(port) = port.filter(|_| count > 1) {
        field.child("spec").child(name).warn(
            format!("only one of the {count} pods can have host port {port}, and the others wait for it"),
            format!("set {name} to 1, or reach the pods through a Service of the type LoadBalancer"),
        );
    }
}
