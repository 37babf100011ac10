//! The requests and limits of a pod as a whole, and how its containers take a resize.

use super::resources;
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::yaml::Value;
use crate::spec::{PodSpec, Quantity, ResizableResource, ResizePolicy, Resource, Resources};

/// `spec` has its containers, and as yet no resources of its own.
pub fn of_pod(field: &Field, spec: &PodSpec) -> Option<Resources> {
    let mut own = Resources::default();
    let written = resources::resources(field)?;
    own.take_size_of(&written);
    refuse_other_resources(field);
    for (resource, kind) in ResizableResource::ALL.into_iter().zip([Resource::Cpu, Resource::Memory]) {
        let (name, needed) = (resource.name(), spec.containers_request(kind));
        let needed = (needed > 0).then(|| quantity(needed, resource)).flatten();
        let request = field.child("requests").child(name);
        // As in Kubernetes, the limit stands in for a missing request only if no container has one either.
        if request.is_null() && needed.is_some() && resource.of(&own.limits).is_some() {
            resource.set(&mut own.requests, needed.clone());
        }
        let least = if request.is_null() { resource.of(&own.limits) } else { resource.of(&own.requests) };
        let given = if request.is_null() { field.child("limits").child(name) } else { request };
        if let Some((least, needed)) = least.zip(needed.as_ref()).filter(|(least, needed)| least < needed) {
            let cause = format!("{least} is less than the {needed} that the containers request together");
            given.object_to(cause, "raise it, or lower the containers' requests");
        }
        let Some(limit) = resource.of(&own.limits) else { continue };
        if let Some(app) = spec.containers.iter().find(|app| resource.of(&app.resources.limits) > Some(limit)) {
            let cause = format!("the pod's limit of {limit} is below that of container {}", app.name);
            field.child("limits").child(name).object_to(cause, "raise it, or lower the container's");
        }
    }
    Some(own)
}

fn quantity(amount: u64, resource: ResizableResource) -> Option<Quantity> {
    let text = match resource {
        ResizableResource::Cpu => format!("{amount}m"),
        ResizableResource::Memory if amount.is_multiple_of(1024) => format!("{}Ki", amount / 1024),
        ResizableResource::Memory => amount.to_string(),
    };
    text.parse().ok()
}

fn refuse_other_resources(field: &Field) {
    for list in ["requests", "limits"].map(|list| field.child(list)) {
        let Value::Map(entries) = list.value else { continue };
        for entry in entries.iter() {
            let amount = list.entry(entry, true);
            if entry.key.starts_with("hugepages-") {
                amount.lack("huge pages for the pod as a whole", "ask for them on each container");
            } else if &*entry.key == "ephemeral-storage" || entry.key.contains('/') {
                amount.error("a pod as a whole has only cpu and memory", "ask for it on a container");
            }
        }
    }
}

pub fn resize_policy(container: &Fields) -> Vec<ResizePolicy> {
    let mut seen = Vec::new();
    container.list("resizePolicy", |field| {
        let fields = field.fields()?;
        let restart_policy = fields.require("restartPolicy", Field::choice);
        let resource_name: ResizableResource = fields.require("resourceName", Field::choice)?;
        if seen.contains(&resource_name) {
            return field.fail(format!("{} has a policy already", resource_name.name()), "remove one of the two");
        }
        seen.push(resource_name);
        Some(ResizePolicy { resource_name, restart_policy: restart_policy? })
    })
}
