//! Removes unused images that podward has pulled, when their disk fills up.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::Agent;
use crate::blocking::blocking;
use crate::clock;
use crate::config::ImagePolicy;
use crate::host::Space;
use crate::pod::Wall;
use crate::problem::Problem;
use crate::runtime::{Provenance, StoredImage};
use crate::spec::{ImageRef, Pod};

const INTERVAL: Duration = Duration::from_secs(300);
/// A run of pulls shares one look.
const MIN_GAP: Duration = Duration::from_secs(2);

fn is_as_full_as(space: Space, percent: u8) -> bool {
    u128::from(space.used()) * 100 >= u128::from(space.all) * u128::from(percent)
}

impl Agent {
    pub async fn collect_images_regularly(self: Rc<Self>) {
        let (policy, mut last_used) = (self.host.config.images, BTreeMap::new());
        if policy.high_percent == 100 {
            return;
        }
        loop {
            self.until(|| self.is_runtime_up().then_some(())).await;
            // If containerd has gone, the monitor reports that.
            if let Ok(problem) = self.collect_images(policy, &BTreeSet::new(), &mut last_used).await {
                self.set_problem("images", problem);
            }
            sleep(MIN_GAP).await;
            tokio::select! { () = sleep(INTERVAL) => {}, () = self.performer.image_pulled.notified() => {} }
        }
    }

    /// Under disk pressure, however full the disk is.
    pub(super) async fn remove_unused_images(&self) {
        let policy = ImagePolicy { high_percent: 0, low_percent: 0, ..self.host.config.images };
        let mut inherited = BTreeSet::new();
        // A kubelet would remove what it has pulled before it evicted a pod. Only a pull gives an image a digest.
        if self.host.config.cluster.kubeconfig.is_some() {
            let listed = self.runtime().catalogue().await.into_iter().flat_map(|(listed, _)| listed);
            let pulled = listed.filter(|it| it.provenance == Provenance::Foreign && !it.image.digests.is_empty());
            inherited.extend(pulled.map(|it| it.image.id));
        }
        let _ = self.collect_images(policy, &inherited, &mut BTreeMap::new()).await;
    }

    /// `inherited` and `last_used` are by image id. Returns a problem if the disk stays too full.
    async fn collect_images(
        &self,
        policy: ImagePolicy,
        inherited: &BTreeSet<String>,
        last_used: &mut BTreeMap<String, Wall>,
    ) -> Result<Option<Problem>> {
        let runtime = self.runtime();
        let (folder, images, pulled) = tokio::try_join!(runtime.image_folder(), runtime.images(), runtime.pulled())?;
        let folder = folder.context("containerd names no folder")?;
        let is_over = async |percent| {
            let folder = folder.clone();
            blocking(move || Space::of_disk(&folder)).await.is_some_and(|space| is_as_full_as(space, percent))
        };
        let now = clock::now().wall;
        let time_of = |image: &StoredImage| pulled.time_of(image).or(inherited.contains(&image.id).then(Wall::default));
        let mut ours: Vec<_> = images.iter().filter_map(|image| Some((time_of(image)?, image))).collect();
        last_used.retain(|id, _| images.iter().any(|image| image.id == *id));
        if ours.is_empty() {
            return Ok(None);
        }
        let needed = self.needed_images().await?;
        let is_needed = |image: &StoredImage, needed: &BTreeSet<String>| {
            image.may_be_pause() || needed.iter().any(|name| image.is_called(name))
        };
        last_used.extend(ours.iter().filter(|(_, it)| is_needed(it, &needed)).map(|(_, it)| (it.id.clone(), now)));
        if !is_over(policy.high_percent).await {
            return Ok(None);
        }
        ours.retain(|(pulled, image)| now.since(*pulled) >= policy.min_age && !is_needed(image, &needed));
        ours.sort_by_key(|(pulled, image)| last_used.get(&image.id).map_or(*pulled, |used| *used.max(pulled)));
        // Images share layers, so only the disk can tell what a removal has freed.
        for (_, image) in ours {
            if !is_over(policy.low_percent).await {
                break;
            }
            // A pod may have come since the list was made.
            if !is_needed(image, &self.needed_images().await?) {
                let name = image.names().next().unwrap_or(&image.id);
                let cause = match policy.high_percent {
                    0 => format!("room was needed in {}", folder.display()),
                    _ => format!("{} was over {}% full", folder.display(), policy.low_percent),
                };
                match runtime.remove_image(&image.id).await {
                    Ok(()) => {
                        tracing::info!(event = "image_removed", cause, "removed the unused image {name}");
                        // A name that stays noted has no blobs to come back from.
                        let _ = self.connection().forget_images(image.names().cloned().collect()).await;
                    }
                    Err(failure) => {
                        tracing::warn!(event = "cleanup_failed", cause = %failure, "cannot remove image {name}")
                    }
                }
            }
        }
        Ok(is_over(policy.high_percent).await.then(|| {
            let message = format!("the disk of {} is over {}% full", folder.display(), policy.high_percent);
            Problem::new(
                "disk_full",
                message,
                "no image that podward pulled is unused and old enough; free other space",
            )
        }))
    }

    /// The names and ids of the images that a container has, or that a pod or workload may yet ask for.
    async fn needed_images(&self) -> Result<BTreeSet<String>> {
        let runtime = self.runtime();
        let (mut needed, facts) = tokio::try_join!(runtime.images_in_use(), runtime.facts(INTERVAL))?;
        needed.extend(facts.pause_image.and_then(|name| Some(name.parse::<ImageRef>().ok()?.qualified())));
        needed.extend(self.image_demand().wanted.iter().map(|(_, image)| image.qualified()));
        for pod in self.others_pods().await {
            let Pod { spec, .. } = &*pod;
            needed.extend(spec.all_containers().map(|container| container.image.qualified()));
        }
        Ok(needed)
    }
}
