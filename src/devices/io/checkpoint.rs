//! What a kubelet has noted of its devices. The pods that podward takes over from it are using them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use serde::Deserialize;

use super::{Registration, sockets, wire};
use crate::devices::{Assignment, Saved};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Checkpoint {
    data: Data,
}

/// Go writes an empty list or map as null.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    pod_device_entries: Option<Vec<Entry>>,
    registered_devices: Option<BTreeMap<String, Option<Vec<String>>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    #[serde(rename = "PodUID")]
    pod_uid: String,
    container_name: String,
    resource_name: String,
    /// By NUMA node.
    #[serde(rename = "DeviceIDs")]
    device_ids: BTreeMap<String, Vec<String>>,
    /// The plugin's answer, in base64.
    alloc_resp: Option<String>,
}

pub(super) fn path() -> PathBuf {
    Path::new(sockets::PLUGIN_DIR).join("kubelet_internal_checkpoint")
}

/// Blocks. Without the file, the kubelet's pods hold up all others of their resources, so nothing is doubled.
pub fn add_kubelets(saved: &mut Saved) {
    let Ok(bytes) = std::fs::read(path()) else { return };
    if add(saved, &bytes).is_none() {
        tracing::warn!(event = "record_unreadable", "{} is unreadable, and is passed over", path().display());
    }
}

fn add(saved: &mut Saved, bytes: &[u8]) -> Option<()> {
    let Data { pod_device_entries, registered_devices } = serde_json::from_slice::<Checkpoint>(bytes).ok()?.data;
    let mut pods = BTreeMap::<String, Vec<Assignment>>::new();
    for entry in pod_device_entries.into_iter().flatten() {
        let answer = BASE64_STANDARD.decode(entry.alloc_resp.unwrap_or_default()).ok()?;
        let mut ids: Vec<_> = entry.device_ids.into_values().flatten().collect();
        ids.sort();
        ids.dedup();
        pods.entry(entry.pod_uid).or_default().push(Assignment {
            container: entry.container_name,
            resource: entry.resource_name,
            ids,
            needs_pre_start: false,
            grant: wire::ContainerAllocateResponse::decode(&*answer).ok()?.into(),
        });
    }
    let registered = registered_devices.into_iter().flatten().map(|(name, ids)| (name, ids.map_or(0, |it| it.len())));
    for (name, healthy) in registered.chain(pods.values().flatten().map(|it| (it.resource.clone(), 0))) {
        if let Ok(Registration { resource, .. }) = Registration::new(name, PathBuf::new()) {
            saved.resources.entry(resource).or_insert(healthy as u64);
        }
    }
    saved.kubelets = pods;
    Some(())
}
