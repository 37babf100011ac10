//! PersistentVolumes. Nothing here is an error: the application runs without one, and stored ones were never validated.

use crate::manifest::field::Field;
use crate::manifest::names;
use crate::spec::{HostPath, HostPathKind, Kind, Meta, ObjectKey, PersistentVolume};

const NOT_ENFORCED: &str = "a PersistentVolume is a folder of this machine, which podward never empties";

pub fn volume(field: &Field, metadata: Meta) -> PersistentVolume {
    let spec = field.child("spec");
    for name in ["capacity", "accessModes", "persistentVolumeReclaimPolicy", "nodeAffinity"] {
        Some(spec.child(name)).filter(|given| !given.is_null()).inspect(|given| given.skip(NOT_ENFORCED));
    }
    let options = spec.child("mountOptions");
    if !options.value.is_empty() {
        options.warn("the folder keeps the options that the host has for it", "mount it so on the host");
    }
    let owner = |name| spec.child("claimRef").child(name).as_text();
    let namespace = owner("namespace").unwrap_or(&metadata.namespace);
    let claim = owner("name").map(|name| ObjectKey::new(Kind::PersistentVolumeClaim, namespace, name));
    let folder = folder(&spec);
    if folder.is_none() {
        let cause = "podward can use only a hostPath or local volume with a valid path and type, so its claim gets an \
                     empty folder";
        spec.warn(cause, "mount the storage on the host, and name that folder in hostPath.path");
    } else if claim.is_none() {
        // Some claim has to name it.
        field.child("metadata").child("name").refers_to(Kind::PersistentVolume, &metadata.name, None);
    }
    PersistentVolume { metadata, folder, is_local: !spec.child("local").is_null(), claim }
}

fn folder(spec: &Field) -> Option<HostPath> {
    let (local, host_path) = (spec.child("local"), spec.child("hostPath"));
    let (path, kind) = match host_path.child("type").as_text() {
        _ if spec.child("volumeMode").as_text() == Some("Block") => return None,
        _ if !local.is_null() => (local.child("path"), Some(HostPathKind::Directory)),
        None | Some("") => (host_path.child("path"), None),
        Some(kind) => (host_path.child("path"), Some(serde_json::from_value(kind.into()).ok()?)),
    };
    Some(HostPath { path: path.as_text().filter(|path| (names::HOST_PATH.allows)(path))?.to_owned(), kind })
}
