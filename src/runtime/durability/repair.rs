//! Removes what a power cut may have torn, so that containerd unpacks or pulls it again.

use std::collections::BTreeSet;
use std::path::Path;

use containerd_client::services::v1 as api;
use containerd_client::services::v1::images_client::ImagesClient;
use containerd_client::services::v1::leases_client::LeasesClient;
use prost_types::Timestamp;

use super::blobs::{broken_by, relying_on};
use super::layers::{FLUSHED_LABEL, Strays};
use super::{BOOT_LABEL, LEASE_PREFIX, lease_of};
use crate::pod::Failure;
use crate::runtime::client::{MAX_MESSAGE_BYTES, native, or_gone};
use crate::runtime::{Runtime, blocking};

pub(super) fn in_order(time: Option<Timestamp>) -> (i64, i32) {
    time.map_or((0, 0), |time| (time.seconds, time.nanos))
}

fn is_abandoned(lease: &api::Lease) -> bool {
    let process = lease.id.strip_prefix(LEASE_PREFIX).and_then(|rest| rest.split('-').next());
    process.is_some_and(|process| !Path::new("/proc").join(process).exists())
}

impl Runtime {
    /// Works once for each process, before it uses an image. Returns the boot id.
    pub async fn repair_images(&self) -> Result<&str, Failure> {
        Ok(self.writes.repaired.get_or_try_init(|| Box::pin(self.repair())).await?)
    }

    async fn repair(&self) -> Result<String, Failure> {
        let request = native(api::ListRequest { filters: vec![format!("labels.\"{BOOT_LABEL}\"")] });
        let mut leases = match self.call("ListLeases", LeasesClient::new(self.channel.clone()).list(request)).await {
            Err(failure) if failure.is_transient() => return Err(failure),
            listed => listed.unwrap_or_default().leases,
        };
        let (boot_id, cut_off, abandoned) = blocking(move || {
            let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
            let boot_id = boot_id.trim().to_owned();
            let cut_off: Vec<_> =
                leases.extract_if(.., |lease| lease.labels.get(BOOT_LABEL) != Some(&boot_id)).collect();
            leases.retain(is_abandoned);
            (boot_id, cut_off, leases)
        })
        .await;
        if let Some(since) = cut_off.iter().map(|lease| in_order(lease.created_at)).min() {
            match self.discard_since(since).await {
                Err(failure) if failure.is_transient() => return Err(failure),
                Err(failure) => {
                    let message =
                        "cannot check the images that were new when the power failed; import again one that fails";
                    tracing::warn!(event = "image_repaired", cause = failure.message, message);
                }
                Ok(()) => {}
            }
            self.collect_garbage(&boot_id).await?;
        }
        if !cut_off.is_empty() || !abandoned.is_empty() {
            self.flush_file_system().await?;
        }
        for lease in cut_off.into_iter().chain(abandoned) {
            self.delete_lease(lease.id, false).await?;
        }
        Ok(boot_id)
    }

    async fn discard_since(&self, since: (i64, i32)) -> Result<(), Failure> {
        let layers = self
            .discard_layers(Strays::AreDead, |layer| {
                in_order(layer.created_at) >= since && !layer.labels.contains_key(FLUSHED_LABEL)
            })
            .await?;
        let (blobs, mut torn) = (self.blobs().await?, BTreeSet::new());
        for blob in blobs.iter().filter(|blob| in_order(blob.created_at) >= since) {
            torn.extend(self.is_torn(&blob.digest).await?.then(|| blob.digest.clone()));
        }
        // The names go first, so that a crash here leaves none that lacks a blob.
        let broken = broken_by(&blobs, torn.iter().cloned().chain(relying_on(&blobs, &layers)).collect());
        for record in self.image_records().await? {
            if record.target.is_some_and(|target| broken.contains(&target.digest)) {
                let request = native(api::DeleteImageRequest { name: record.name.clone(), ..Default::default() });
                or_gone(self.call("DeleteImage", ImagesClient::new(self.channel.clone()).delete(request)).await)?;
                let message = format!("removed the image {}; it must be pulled or imported again", record.name);
                tracing::warn!(event = "image_removed", cause = "a power cut came before it was on disk", message);
            }
        }
        for digest in &torn {
            self.delete_blob(digest).await?;
        }
        self.abort_downloads_since(since).await;
        if !layers.is_empty() {
            let message = "layers that were not on disk when the power failed are unpacked again at their next use";
            tracing::warn!(event = "image_repaired", message);
        }
        Ok(())
    }

    /// containerd skips a blob that it believes it has, so an import checks those first. Returns whether any was torn.
    pub(in crate::runtime) async fn discard_torn_blobs(&self, digests: BTreeSet<&str>) -> Result<bool, Failure> {
        let mut was_any_torn = false;
        for blob in self.blobs().await?.iter().filter(|blob| digests.contains(&*blob.digest)) {
            if self.is_torn(&blob.digest).await? {
                self.delete_blob(&blob.digest).await?;
                was_any_torn = true;
            }
        }
        if was_any_torn {
            self.collect_garbage(self.repair_images().await?).await?;
        }
        Ok(was_any_torn)
    }

    /// Until then the file of a deleted blob stays, and would be taken for the blob when that is next written.
    async fn collect_garbage(&self, boot_id: &str) -> Result<(), Failure> {
        let lease = lease_of(std::process::id(), boot_id) + "-collection";
        self.create_lease(lease.clone(), boot_id).await?;
        self.delete_lease(lease, true).await
    }

    pub(in crate::runtime) async fn image_records(&self) -> Result<Vec<api::Image>, Failure> {
        let mut client = ImagesClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(self.call("ListImageRecords", client.list(native(api::ListImagesRequest::default()))).await?.images)
    }
}
