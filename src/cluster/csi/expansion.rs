//! The node's half of growing a volume: once the driver's controller has grown the disk, the file system follows.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::clock;
use crate::cluster::Cluster;
use crate::cluster::api::path_in;
use crate::cluster::objects::{
    ClaimStatus, EventType, ObjectReference, PersistentVolume, PersistentVolumeClaim, ResizeStatus,
};
use crate::csi::Published;
use crate::spec::{AccessMode, Quantity};

const ERROR_CONDITION: &str = "NodeResizeError";
/// None of these holds any more once the volume has its size.
const CONDITIONS: [&str; 4] = ["Resizing", "FileSystemResizePending", "ControllerResizeError", ERROR_CONDITION];

#[derive(Debug, PartialEq)]
enum Due {
    Nothing,
    /// The claim waits for a node.
    Claimed,
    /// Another node has answered the claim, and this one has the volume too.
    Here,
}

/// `seen` is the claim's size when this node last had nothing to do.
fn due(claim: &ClaimStatus, size: &Quantity, seen: Option<&Quantity>, is_shared: bool) -> Due {
    let is_short = claim.capacity.storage.as_ref().is_some_and(|present| present < size);
    match claim.allocated_resource_statuses.storage {
        Some(ResizeStatus::NodeResizePending | ResizeStatus::NodeResizeInProgress) if is_short => Due::Claimed,
        // An older resizer sets neither field.
        None if is_short && claim.allocated_resources.storage.is_none() => Due::Claimed,
        None if !is_short && is_shared && seen.is_some_and(|seen| seen < size) => Due::Here,
        _ => Due::Nothing,
    }
}

impl Cluster {
    /// A failure is an Event, and keeps no pod from its volume.
    pub(super) async fn expand_volume(&self, volume: &Published<'_>, seen: &mut Option<Quantity>) {
        let (host, own) = (&volume.request.pod, &volume.request.volume);
        let Some(claim) = own.claim.as_ref().filter(|_| volume.can_expand() && !own.read_only) else { return };
        let metadata = &host.pod().metadata;
        let (namespace, pod, name) = (&metadata.namespace, &metadata.name, &own.identity.name);
        let path = format!("{}/{claim}", path_in(namespace, "persistentvolumeclaims"));
        let object = ObjectReference::new("Pod", namespace, pod, &host.uid);
        match self.try_to_expand(volume, &path, seen).await {
            Ok(None) => {}
            Ok(Some(size)) => {
                let message = format!("volume {name} has grown to {size}");
                tracing::info!(event = "volume_expanded", namespace, pod, message);
                self.events.add(object, EventType::Normal, "FileSystemResizeSuccessful", message);
            }
            Err(error) if error.downcast_ref().is_some_and(crate::cluster::api::Error::is_outage) => {}
            Err(error) => {
                let (message, cause) = (format!("volume {name} cannot grow"), format!("{error:#}"));
                tracing::warn!(event = "volume_expansion_failed", namespace, pod, cause, message);
                self.events.add(object, EventType::Warning, "VolumeResizeFailed", format!("{message}: {cause}"));
            }
        }
    }

    /// Returns the new size, if there is one.
    async fn try_to_expand(
        &self,
        volume: &Published<'_>,
        path: &str,
        seen: &mut Option<Quantity>,
    ) -> Result<Option<Quantity>> {
        let own = &volume.request.volume;
        let PersistentVolumeClaim { metadata, status, .. } = self.api.get(path).await?.parse()?;
        let PersistentVolume { spec } =
            self.api.get(&format!("/api/v1/persistentvolumes/{}", own.identity.name)).await?.parse()?;
        let size = spec.capacity.storage.context("its PersistentVolume has no capacity")?;
        let due = due(&status, &size, seen.as_ref(), own.access_modes.contains(&AccessMode::ReadWriteMany));
        if due == Due::Nothing {
            *seen = status.capacity.storage;
            return Ok(None);
        }
        let secrets = self.driver_secret(&own.expand_secret).await?;
        if due == Due::Here {
            volume.expand(size.value(), secrets).await?;
            return Ok(Some(seen.insert(size).clone()));
        }
        // With the version, a patch cannot overwrite what the resizer has said since.
        let (path, mut version) = (format!("{path}/status"), metadata.resource_version);
        let mut report = async |status: Value| {
            let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
            self.api.patch(&path, &patch).await.map(|claim| version = claim.metadata().resource_version)
        };
        let has_statuses = status.allocated_resource_statuses.storage.is_some();
        if has_statuses {
            report(json!({"allocatedResourceStatuses": {"storage": ResizeStatus::NodeResizeInProgress}})).await?;
        }
        if let Err(error) = volume.expand(size.value(), secrets).await {
            let mut failure = json!({"conditions": [{
                "type": ERROR_CONDITION, "status": "True", "message": error.to_string(),
                "lastTransitionTime": clock::now().wall.whole_seconds(),
            }]});
            if has_statuses && error.is_infeasible() {
                failure["allocatedResourceStatuses"] = json!({"storage": ResizeStatus::NodeResizeInfeasible});
            }
            let _ = report(failure).await;
            return Err(error.into());
        }
        let mut done = json!({"capacity": {"storage": size}});
        let present = CONDITIONS.into_iter().filter(|kind| status.conditions.iter().any(|it| it.r#type == *kind));
        done["conditions"] = present.map(|kind| json!({"type": kind, "$patch": "delete"})).collect();
        if has_statuses {
            done["allocatedResourceStatuses"] = json!({"storage": null});
        }
        report(done).await?;
        Ok(Some(seen.insert(size).clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_acts_when_the_claim_waits_for_it_or_another_node_has_grown_a_shared_volume() {
        let due_at = |capacity: &str, more: Value, is_shared| {
            let mut status = more;
            status["capacity"] = json!({"storage": capacity});
            due(&serde_json::from_value(status).unwrap(), &"2".parse().unwrap(), Some(&Quantity::ONE), is_shared)
        };
        let at = |status| json!({"allocatedResourceStatuses": {"storage": status}});
        assert_eq!(due_at("1", at("NodeResizePending"), false), Due::Claimed);
        assert_eq!(due_at("1", at("NodeResizeInProgress"), false), Due::Claimed);
        assert_eq!(due_at("1", at("NodeResizeInfeasible"), false), Due::Nothing);
        assert_eq!(due_at("1", at("ControllerResizeInProgress"), true), Due::Nothing);
        assert_eq!(due_at("1", json!({}), false), Due::Claimed);
        assert_eq!(due_at("1", json!({"allocatedResources": {"storage": "2"}}), false), Due::Nothing);
        assert_eq!([true, false].map(|is_shared| due_at("2", json!({}), is_shared)), [Due::Here, Due::Nothing]);
    }
}
