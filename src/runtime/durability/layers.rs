//! An image's unpacked layers, which containerd calls committed snapshots. A container's own files are an active
//! snapshot on top of them.

use std::collections::BTreeSet;

use containerd_client::services::v1::GetContainerRequest;
use containerd_client::services::v1::containers_client::ContainersClient;
use containerd_client::services::v1::snapshots::snapshots_client::SnapshotsClient;
use containerd_client::services::v1::snapshots::{self as api, Info, Kind};
use serde_json::Value;
use tonic::transport::Channel;

use crate::pod::{Failure, FailureKind};
use crate::runtime::client::{failure, native, or_gone};
use crate::runtime::images::image_spec;
use crate::runtime::translate::OWNER_LABEL;
use crate::runtime::{Runtime, cri};

/// On an image's top layer, once that and all below it are on disk.
pub const FLUSHED_LABEL: &str = "podward.io/flushed";

pub enum LayerState {
    /// The image is not here, or not unpacked.
    Absent,
    Unflushed,
    Flushed,
}

/// What to make of an active snapshot that no container has.
#[derive(Clone, Copy, PartialEq)]
pub enum Strays {
    /// The power cut came while it was being filled.
    AreDead,
    MayBeInUse,
}

/// A snapshot and all that lie on it, in an order in which they can be removed.
fn with_descendants<'a>(all: &'a [Info], base: &'a Info) -> Vec<&'a Info> {
    let children = all.iter().filter(|child| child.parent == base.name);
    children.flat_map(|child| with_descendants(all, child)).chain([base]).collect()
}

impl Runtime {
    pub(in crate::runtime) fn snapshots(&self) -> SnapshotsClient<Channel> {
        SnapshotsClient::new(self.channel.clone())
    }

    /// Only its folder's name tells on every version.
    pub(in crate::runtime) async fn snapshotter(&self) -> Result<String, Failure> {
        let folder = self.image_folder().await?.unwrap_or_default();
        Ok(folder.extension().unwrap_or_default().to_string_lossy().into_owned())
    }

    /// The snapshotter, and the name there of the image's top layer.
    async fn top_layer(&self, image: &str) -> Result<Option<(String, String)>, Failure> {
        let (request, mut client) =
            (cri::ImageStatusRequest { image: image_spec(image.to_owned()), verbose: true }, self.cri_images());
        let (snapshotter, status) =
            tokio::try_join!(self.snapshotter(), self.call("ImageStatus", client.image_status(request)))?;
        let info: Value = status.info.get("info").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        Ok(info["chainID"].as_str().map(|layer| (snapshotter, layer.to_owned())))
    }

    pub(super) async fn state_of_layers(&self, image: Option<&str>) -> Result<LayerState, Failure> {
        let Some(image) = image else { return Ok(LayerState::Absent) };
        let Some((snapshotter, key)) = self.top_layer(image).await? else { return Ok(LayerState::Absent) };
        match self
            .call("StatSnapshot", self.snapshots().stat(native(api::StatSnapshotRequest { snapshotter, key })))
            .await
        {
            Ok(found) if found.info.as_ref().is_some_and(|it| it.labels.contains_key(FLUSHED_LABEL)) => {
                Ok(LayerState::Flushed)
            }
            Ok(_) => Ok(LayerState::Unflushed),
            Err(failure) if failure.kind == FailureKind::NotFound => Ok(LayerState::Absent),
            Err(failure) => Err(failure),
        }
    }

    pub(in crate::runtime) async fn mark_flushed(&self, image: &str) -> Result<(), Failure> {
        let Some((snapshotter, name)) = self.top_layer(image).await? else { return Ok(()) };
        let request = api::UpdateSnapshotRequest {
            snapshotter,
            info: Some(Info { name, labels: [(FLUSHED_LABEL.into(), "true".into())].into(), ..Default::default() }),
            update_mask: Some(prost_types::FieldMask { paths: vec![format!("labels.{FLUSHED_LABEL}")] }),
        };
        self.call("UpdateSnapshot", self.snapshots().update(native(request))).await.map(drop)
    }

    pub(in crate::runtime) async fn all_snapshots(&self, snapshotter: &str) -> Result<Vec<Info>, Failure> {
        let request = native(api::ListSnapshotsRequest { snapshotter: snapshotter.to_owned(), filters: Vec::new() });
        let (mut pages, mut all) = (self.call("ListSnapshots", self.snapshots().list(request)).await?, Vec::new());
        while let Some(page) = pages.message().await.map_err(|status| failure(&status))? {
            all.extend(page.info);
        }
        Ok(all)
    }

    /// Removes this layer and those below it, as far as nothing else needs them, so that they are unpacked again.
    pub(in crate::runtime) async fn discard_layers_from(&self, top: &str) -> Result<(), Failure> {
        let all = self.all_snapshots(&self.snapshotter().await?).await?;
        let named = |name: &str| all.iter().find(|layer| layer.name == name);
        let own: Vec<&Info> = std::iter::successors(named(top), |layer| named(&layer.parent)).collect();
        self.discard_layers(Strays::MayBeInUse, |layer| own.iter().any(|own| own.name == layer.name)).await.map(drop)
    }

    /// Removes each suspect on which lie only other suspects and podward's dead containers. Returns their names.
    pub(super) async fn discard_layers(
        &self,
        strays: Strays,
        is_suspect: impl Fn(&Info) -> bool,
    ) -> Result<BTreeSet<String>, Failure> {
        let snapshotter = self.snapshotter().await?;
        let (all, live) = (self.all_snapshots(&snapshotter).await?, self.live_ids().await?);
        let (is_layer, mut removed) = (|it: &Info| it.kind() == Kind::Committed, BTreeSet::new());
        'suspects: for suspect in all.iter().filter(|it| is_layer(it) && is_suspect(it)) {
            let mut doomed = with_descendants(&all, suspect);
            doomed.retain(|it| !removed.contains(&it.name));
            for snapshot in &doomed {
                let may_go = match is_layer(snapshot) {
                    true => is_suspect(snapshot),
                    false => !live.contains(&snapshot.name) && self.is_ours(&snapshot.name, strays).await?,
                };
                if !may_go {
                    continue 'suspects;
                }
            }
            for snapshot in doomed {
                let request =
                    api::RemoveSnapshotRequest { snapshotter: snapshotter.clone(), key: snapshot.name.clone() };
                match self.snapshots().remove(native(request)).await {
                    // A container has come to lie on it since the listing.
                    Err(status) if status.code() == tonic::Code::FailedPrecondition => continue 'suspects,
                    result => or_gone(result.map_err(|status| failure(&status)))?,
                }
                removed.insert(snapshot.name.clone());
            }
        }
        Ok(all.into_iter().filter(|it| is_layer(it) && removed.contains(&it.name)).map(|it| it.name).collect())
    }

    /// An active snapshot is named after its container.
    async fn is_ours(&self, id: &str, strays: Strays) -> Result<bool, Failure> {
        let request = native(GetContainerRequest { id: id.to_owned() });
        match self.call("GetContainer", ContainersClient::new(self.channel.clone()).get(request)).await {
            Ok(found) => Ok(found.container.is_some_and(|it| it.labels.contains_key(OWNER_LABEL))),
            Err(failure) if failure.kind == FailureKind::NotFound => Ok(strays == Strays::AreDead),
            Err(failure) => Err(failure),
        }
    }

    /// The sandboxes and containers that run, or may yet.
    async fn live_ids(&self) -> Result<BTreeSet<String>, Failure> {
        let (sandboxes, containers) = self.list(Default::default(), Default::default()).await?;
        let ready = sandboxes.into_iter().filter(|it| it.state() == cri::PodSandboxState::SandboxReady);
        let ready: BTreeSet<String> = ready.map(|sandbox| sandbox.id).collect();
        let is_live = |container: &cri::Container| match container.state() {
            cri::ContainerState::ContainerRunning => true,
            cri::ContainerState::ContainerExited => false,
            _ => ready.contains(&container.pod_sandbox_id),
        };
        Ok(containers.into_iter().filter(is_live).map(|container| container.id).chain(ready.clone()).collect())
    }
}
