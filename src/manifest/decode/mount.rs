//! A container's `volumeMounts` and `volumeDevices`.

use std::collections::HashSet;

use super::volume::Volumes;
use crate::manifest::diagnostic::{nearest, quote};
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::names;
use crate::spec::{Propagation, SubPath, VolumeDevice, VolumeMount};

pub fn mounts(container: &Fields, volumes: &Volumes, privileged: bool) -> Vec<VolumeMount> {
    let mut paths = HashSet::new();
    container.list("volumeMounts", |field| {
        let mount = mount(field, volumes, privileged)?;
        if !paths.insert(mount.mount_path.clone()) {
            let cause = format!("{} is mounted on twice", quote(&mount.mount_path));
            return field.child("mountPath").fail(cause, "give each mount its own path");
        }
        (!volumes.dropped.contains(&mount.name)).then_some(mount)
    })
}

pub fn devices(container: &Fields, volumes: &Volumes) -> Vec<VolumeDevice> {
    if !container.is_from_api_server() {
        let cause = "podward has no block volumes outside a cluster";
        container.refuse("volumeDevices", cause, "mount the device with a hostPath volume");
        return Vec::new();
    }
    container.list("volumeDevices", |field| {
        let fields = field.fields()?;
        let name = fields.require("name", |name| volume_name(name, volumes));
        Some(VolumeDevice { device_path: fields.require("devicePath", path_in_container)?, name: name? })
    })
}

/// As in Kubernetes, a relative path starts at the container's root.
pub fn path_in_container(field: &Field) -> Option<String> {
    let path = field.text()?;
    Some(if path.starts_with('/') { path.to_owned() } else { format!("/{path}") })
}

fn mount(field: &Field, volumes: &Volumes, privileged: bool) -> Option<VolumeMount> {
    let fields = field.fields()?;
    let name = fields.require("name", |name| volume_name(name, volumes));
    let mount_path = fields.require("mountPath", path_in_container);
    let read_only = fields.flag("readOnly");

    let sub_path =
        match (fields.name("subPath", &names::RELATIVE_PATH), fields.name("subPathExpr", &names::RELATIVE_PATH)) {
            (Some(_), Some(_)) => {
                field.child("subPathExpr").fail("this cannot be combined with subPath", "keep one of the two")
            }
            (literal, expression) => literal.map(SubPath::Literal).or(expression.map(SubPath::Expression)),
        };
    let mount_propagation = fields.read("mountPropagation", Field::choice).unwrap_or_default();
    if mount_propagation == Propagation::Bidirectional && !privileged {
        field.child("mountPropagation").error(
            "Bidirectional is only for privileged containers",
            "set securityContext.privileged, or use HostToContainer",
        );
    }
    if let Some(mode) = fields.given("recursiveReadOnly") {
        match mode.keyword(&["Disabled", "IfPossible", "Enabled"]) {
            Some("Enabled") => mode.error("podward cannot make the mounts below this one read-only", "use IfPossible"),
            Some("IfPossible") if !read_only => mode.error("this needs a read-only mount", "set readOnly: true"),
            Some("IfPossible") => mode.skip("mounts below a read-only mount stay as they are"),
            _ => {}
        }
    }
    Some(VolumeMount { name: name?, mount_path: mount_path?, read_only, sub_path, mount_propagation })
}

fn volume_name(field: &Field, volumes: &Volumes) -> Option<String> {
    /// Keeps the search for a near name from growing with the square of the pod.
    const MAX_COMPARED: usize = 64;
    let name = field.data()?;
    if volumes.names.contains(name) {
        return Some(name.to_owned());
    }
    let candidates = (volumes.names.len() <= MAX_COMPARED).then(|| volumes.names.iter().map(String::as_str));
    let fix = match candidates.and_then(|candidates| nearest(name, candidates)) {
        Some(meant) => format!("did you mean {meant:?}?"),
        None => "declare it under the pod's volumes".to_owned(),
    };
    field.fail(format!("the pod has no volume {}", quote(name)), fix)
}
