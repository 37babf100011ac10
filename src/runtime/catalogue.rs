//! The images as `podward image` shows them, and removing them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use containerd_client::services::v1 as api;
use containerd_client::services::v1::images_client::ImagesClient;

use super::client::{native, or_gone};
use super::footprint::Footprint;
use super::provenance::Provenance;
use super::{Runtime, StoredImage};
use crate::pod::Failure;
use crate::spec::{ImageRef, PodKey};

/// CRI learns of a change a moment after containerd.
const GONE_WITHIN: Duration = Duration::from_secs(5);

pub struct ListedImage {
    pub image: StoredImage,
    /// The digests of the manifests or indexes that its names stand for.
    pub targets: BTreeSet<String>,
    /// Of its blobs and its unpacked layers, also those that it shares.
    pub disk_bytes: u64,
    pub provenance: Provenance,
    /// The pods that have a container of it, whoever owns them and whether or not it runs.
    pub pods: BTreeSet<PodKey>,
}

impl ListedImage {
    /// Whether a container that names this would get the image, as [`Runtime::look_up`] decides.
    pub fn answers_to(&self, name: &ImageRef) -> bool {
        self.image.is_called(&name.qualified()) || name.digest().is_some_and(|digest| self.targets.contains(digest))
    }
}

impl Runtime {
    /// Sorted by name, with the nameless last.
    pub async fn catalogue(&self) -> Result<(Vec<ListedImage>, Footprint), Failure> {
        self.repair_images().await?;
        let (images, records, pulled) = tokio::try_join!(self.images(), self.image_records(), self.pulled())?;
        let (blobs, (sandboxes, containers)) =
            tokio::try_join!(self.blobs(), self.list(Default::default(), Default::default()))?;
        let footprint = self.footprint_of(&blobs).await?;
        let targets: BTreeMap<_, _> = records.into_iter().filter_map(|it| Some((it.name, it.target?.digest))).collect();
        let pods: BTreeMap<_, _> = sandboxes.into_iter().filter_map(|it| Some((it.id, it.metadata?))).collect();
        let describe = |mut image: StoredImage| {
            image.tags.sort();
            image.digests.sort();
            let names = image.names().chain([&image.id]);
            let targets: BTreeSet<String> = names.filter_map(|name| targets.get(name).cloned()).collect();
            let pods =
                containers.iter().filter(|container| image.is_called(&container.image_ref)).map(|container| match pods
                    .get(&container.pod_sandbox_id)
                {
                    Some(pod) => PodKey { namespace: pod.namespace.clone(), name: pod.name.clone() },
                    None => PodKey { namespace: "<unknown>".into(), name: container.pod_sandbox_id.clone() },
                });
            let provenance = Provenance::of(&image, &pulled, blobs.iter().find(|blob| blob.digest == image.id));
            ListedImage {
                disk_bytes: footprint.bytes_under(&targets),
                targets,
                provenance,
                pods: pods.collect(),
                image,
            }
        };
        let mut listed: Vec<_> = images.into_iter().map(describe).collect();
        listed.sort_by_cached_key(|it| (it.image.tags.is_empty(), it.image.tags.clone(), it.image.id.clone()));
        Ok((listed, footprint))
    }

    /// Takes one name from an image that has others.
    pub async fn untag(&self, name: &str) -> Result<(), Failure> {
        let request = native(api::DeleteImageRequest { name: name.to_owned(), sync: true, ..Default::default() });
        or_gone(self.call("DeleteImage", ImagesClient::new(self.channel.clone()).delete(request)).await)?;
        let began = Instant::now();
        while began.elapsed() < GONE_WITHIN && self.find_image(name.to_owned()).await?.is_some() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}
