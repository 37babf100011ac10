//! Unpacks an image's layers as containerd would for its first container, so that no pod has to wait for that.

use anyhow::{Context, Result, ensure};
use containerd_client::services::v1::ApplyRequest;
use containerd_client::services::v1::diff_client::DiffClient;
use containerd_client::services::v1::snapshots as api;
use containerd_client::types::Descriptor;
use indicatif::ProgressBar;
use tonic::Code;

use super::archive::{Layer, NamedImage};
use super::lease::Lease;
use crate::pod::{Failure, FailureKind};
use crate::runtime::Runtime;
use crate::runtime::client::{counted, failure, native};
use crate::runtime::durability::SNAPSHOT_LABEL;

impl Runtime {
    pub(super) async fn unpack(&self, image: &NamedImage, lease: &Lease, progress: &ProgressBar) -> Result<()> {
        let (snapshotter, count) = (self.snapshotter().await?, image.layers.len());
        progress.reset();
        progress.set_length(image.layers.iter().map(|layer| layer.size).sum());
        let mut parent = "";
        for (number, layer) in (1..).zip(&image.layers) {
            progress.set_message(format!("unpacking layer {number}/{count}"));
            match self.is_unpacked(&snapshotter, layer, lease).await {
                Ok(true) => {}
                Ok(false) => (self.unpack_layer(&snapshotter, layer, parent, lease).await)
                    .with_context(|| format!("cannot unpack layer {number} of {}", image.names.join(", ")))?,
                Err(failure) if failure.is_transient() => return Err(failure.into()),
                // Some snapshotters cannot be asked. The first container unpacks the image then.
                Err(_) => return Ok(()),
            }
            progress.inc(layer.size);
            parent = &layer.chain_id;
        }
        let keeps_them =
            image.layers.last().map(|top| (format!("{SNAPSHOT_LABEL}{snapshotter}"), top.chain_id.clone()));
        Ok(self.label_blob(&image.id, keeps_them.into_iter().collect()).await?)
    }

    async fn is_unpacked(&self, snapshotter: &str, layer: &Layer, lease: &Lease) -> Result<bool, Failure> {
        self.hold_layer(lease, snapshotter, &layer.chain_id).await?;
        let request = api::StatSnapshotRequest { snapshotter: snapshotter.into(), key: layer.chain_id.clone() };
        match self.call("StatSnapshot", self.snapshots().stat(native(request))).await {
            Err(failure) if failure.kind == FailureKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// A snapshot that is not committed goes with the lease.
    async fn unpack_layer(&self, snapshotter: &str, layer: &Layer, parent: &str, lease: &Lease) -> Result<()> {
        // Some snapshotters tell by this prefix that it is for a layer.
        let key = format!("extract-{} {}", lease.id, layer.chain_id);
        let request = api::PrepareSnapshotRequest {
            snapshotter: snapshotter.into(),
            key: key.clone(),
            parent: parent.into(),
            ..Default::default()
        };
        // These calls take as long as the layers are large.
        let prepared = counted("PrepareSnapshot", self.snapshots().prepare(lease.on(request))).await;
        let mounts = prepared.map_err(|status| failure(&status))?.mounts;
        let (media_type, digest, size) = (layer.media_type.clone(), layer.digest.clone(), layer.size.cast_signed());
        let diff = Some(Descriptor { media_type, digest, size, ..Default::default() });
        let request = lease.on(ApplyRequest { diff, mounts, ..Default::default() });
        let applied = counted("ApplyDiff", DiffClient::new(self.channel.clone()).apply(request)).await;
        ensure!(
            applied.map_err(|status| failure(&status))?.applied.is_some_and(|it| it.digest == layer.diff_id),
            "the archive is damaged: the layer is not the one that the image names; save the image again"
        );
        let (snapshotter, name) = (snapshotter.into(), layer.chain_id.clone());
        let request = api::CommitSnapshotRequest { snapshotter, name, key, ..Default::default() };
        match counted("CommitSnapshot", self.snapshots().commit(lease.on(request))).await {
            // A container or another import may have been quicker.
            Err(status) if status.code() != Code::AlreadyExists => Err(failure(&status).into()),
            _ => Ok(()),
        }
    }
}
