//! Checking the blobs of containerd's content store against their digests.

use std::collections::BTreeSet;

use containerd_client::services::v1 as api;
use containerd_client::services::v1::content_client::ContentClient;
use sha2::{Digest, Sha256};
use tonic::transport::Channel;

use super::repair::in_order;
use crate::pod::Failure;
use crate::runtime::Runtime;
use crate::runtime::client::{MAX_MESSAGE_BYTES, failure, native, or_gone};
use crate::text::hex;

pub const CHILD_LABEL: &str = "containerd.io/gc.ref.content.";
const LAYER_LABEL: &str = "containerd.io/gc.ref.content.l.";
pub const SNAPSHOT_LABEL: &str = "containerd.io/gc.ref.snapshot.";

fn refers_to(blob: &api::Info, label: &str, targets: &BTreeSet<String>) -> bool {
    blob.labels.iter().any(|(key, target)| key.starts_with(label) && targets.contains(target))
}

/// These blobs, and every manifest and index that leads to one of them.
pub fn broken_by(blobs: &[api::Info], mut broken: BTreeSet<String>) -> BTreeSet<String> {
    while let Some(parent) = blobs.iter().find(|it| !broken.contains(&it.digest) && refers_to(it, CHILD_LABEL, &broken))
    {
        broken.insert(parent.digest.clone());
    }
    broken
}

/// The manifests that cannot unpack these layers again, since `discard_unpacked_layers` has kept no blob of them.
pub fn relying_on(blobs: &[api::Info], layers: &BTreeSet<String>) -> Vec<String> {
    let configs = blobs.iter().filter(|it| refers_to(it, SNAPSHOT_LABEL, layers)).map(|it| it.digest.clone()).collect();
    let keeps_layers = |blob: &api::Info| blob.labels.keys().any(|key| key.starts_with(LAYER_LABEL));
    let manifests = blobs.iter().filter(|it| refers_to(it, CHILD_LABEL, &configs) && !keeps_layers(it));
    manifests.map(|manifest| manifest.digest.clone()).collect()
}

impl Runtime {
    fn content(&self) -> ContentClient<Channel> {
        ContentClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(in crate::runtime) async fn blobs(&self) -> Result<Vec<api::Info>, Failure> {
        let mut pages =
            self.call("ListContent", self.content().list(native(api::ListContentRequest::default()))).await?;
        let mut blobs = Vec::new();
        while let Some(page) = pages.message().await.map_err(|status| failure(&status))? {
            blobs.extend(page.info);
        }
        Ok(blobs)
    }

    /// Also if its file is missing.
    pub(super) async fn is_torn(&self, digest: &str) -> Result<bool, Failure> {
        let Some(expected) = digest.strip_prefix("sha256:") else { return Ok(false) };
        let read = async {
            let request = native(api::ReadContentRequest { digest: digest.to_owned(), ..Default::default() });
            let (mut chunks, mut hasher) = (self.content().read(request).await?.into_inner(), Sha256::new());
            while let Some(chunk) = chunks.message().await? {
                hasher.update(chunk.data);
            }
            Ok(hex(&hasher.finalize()))
        };
        match read.await.map_err(|status| failure(&status)) {
            Err(failure) if failure.is_transient() => Err(failure),
            found => Ok(!found.is_ok_and(|found| found == expected)),
        }
    }

    pub(super) async fn delete_blob(&self, digest: &str) -> Result<(), Failure> {
        let request = native(api::DeleteContentRequest { digest: digest.to_owned() });
        or_gone(self.call("DeleteContent", self.content().delete(request)).await)
    }

    /// The next pull would go on from their torn beginnings. One that is missed expires within a day.
    pub(super) async fn abort_downloads_since(&self, since: (i64, i32)) {
        let request = native(api::ListStatusesRequest::default());
        let downloads = self.call("ListStatuses", self.content().list_statuses(request)).await.unwrap_or_default();
        for download in downloads.statuses.into_iter().filter(|it| in_order(it.updated_at) >= since) {
            let _ = self.call("Abort", self.content().abort(native(api::AbortRequest { r#ref: download.r#ref }))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blob(digest: &str, labels: &[(&str, &str)]) -> api::Info {
        let labels = labels.iter().map(|(key, value)| (format!("containerd.io/gc.ref.{key}"), (*value).to_owned()));
        api::Info { digest: digest.into(), labels: labels.collect(), ..Default::default() }
    }

    #[test]
    fn an_image_is_broken_by_a_torn_blob_and_by_a_layer_that_it_cannot_unpack_again() {
        let blobs = [
            blob("index", &[("content.m.0", "manifest")]),
            blob("manifest", &[("content.config", "config"), ("content.l.0", "tar")]),
            blob("without tars", &[("content.config", "config")]),
            blob("config", &[("snapshot.overlayfs", "layer")]),
            blob("tar", &[]),
        ];
        assert_eq!(Vec::from_iter(broken_by(&blobs, ["tar".into()].into())), ["index", "manifest", "tar"]);
        assert_eq!(relying_on(&blobs, &["layer".into()].into()), ["without tars"]);
        assert_eq!(relying_on(&blobs, &["other".into()].into()), [""; 0]);
    }
}
