//! Which images podward has pulled or imported. Only a pulled one can be had again, so only that is removed unasked.
//!
//! A pull's mark is a label on containerd's record of a name. It holds the image's id, since `ctr` keeps the labels when it
//! imports another image under that name. An import's mark is a label on the image's configuration, so that it stays
//! with an image whose name has moved on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use containerd_client::services::v1 as api;
use containerd_client::services::v1::images_client::ImagesClient;

use super::client::{MAX_MESSAGE_BYTES, native};
use super::images::image_spec;
use super::{Runtime, StoredImage, cri};
use crate::pod::{Failure, Wall};
use crate::text::fingerprint;

const PULLED_LABEL: &str = "podward.io/pulled";
/// Followed by a digest of the name, which is the value.
const IMPORTED_LABEL: &str = "podward.io/imported.";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Provenance {
    Imported,
    Pulled,
    /// It has a name that podward did not give it, or no mark at all.
    Foreign,
}

impl Provenance {
    pub(super) fn of(image: &StoredImage, pulled: &Pulled, configuration: Option<&api::Info>) -> Self {
        let labels = configuration.iter().flat_map(|blob| &blob.labels);
        let imported: Vec<_> = labels.filter(|(key, _)| key.starts_with(IMPORTED_LABEL)).map(|(_, it)| it).collect();
        let is_ours =
            |name: &String| imported.contains(&name) || pulled.0.contains_key(&(image.id.clone(), name.clone()));
        match pulled.time_of(image) {
            Some(_) => Self::Pulled,
            None if !imported.is_empty() && image.names().all(is_ours) => Self::Imported,
            None => Self::Foreign,
        }
    }
}

pub(super) fn import_marks(names: &[String]) -> HashMap<String, String> {
    names.iter().map(|name| (format!("{IMPORTED_LABEL}{}", fingerprint(name, 16)), name.clone())).collect()
}

/// When podward pulled each image id under each name.
pub struct Pulled(BTreeMap<(String, String), Wall>);

impl Pulled {
    /// `None` if any name of the image has come some other way.
    pub fn time_of(&self, image: &StoredImage) -> Option<Wall> {
        let times = image.names().map(|name| self.0.get(&(image.id.clone(), name.clone())).copied());
        times.collect::<Option<Vec<Wall>>>()?.into_iter().max()
    }
}

impl Runtime {
    pub async fn pulled(&self) -> Result<Pulled, Failure> {
        let request = native(api::ListImagesRequest { filters: vec![format!("labels.\"{PULLED_LABEL}\"")] });
        let mut client = ImagesClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let records = self.call("ListImageRecords", client.list(request)).await?.images;
        let entry = |record: api::Image| {
            let (id, time) = record.labels.get(PULLED_LABEL)?.split_once(' ')?;
            Some(((id.to_owned(), record.name), time.to_owned().try_into().ok()?))
        };
        Ok(Pulled(records.into_iter().filter_map(entry).collect()))
    }

    /// The names that were there without a mark. A pull must not mark those.
    pub(super) async fn foreign_names(&self) -> Result<BTreeSet<(String, String)>, Failure> {
        let (images, pulled) = tokio::try_join!(self.images(), self.pulled())?;
        let names =
            |image: StoredImage| image.tags.into_iter().chain(image.digests).map(move |name| (image.id.clone(), name));
        Ok(images.into_iter().flat_map(names).filter(|pair| !pulled.0.contains_key(pair)).collect())
    }

    /// Marks the names that a pull has given to the image `id`. An image that misses its mark is only kept for ever.
    pub(super) async fn mark_pulled(&self, id: &str, foreign: &BTreeSet<(String, String)>) -> Result<(), Failure> {
        let pulled = self.images().await?.into_iter().filter(|image| image.id == id);
        for name in pulled.flat_map(|image| image.tags.into_iter().chain(image.digests)) {
            if !foreign.contains(&(id.to_owned(), name.clone())) {
                let mut client = ImagesClient::new(self.channel.clone());
                // An update that lacks the record's target crashes containerd 1.7 and 2, whatever its mask.
                let found = self.call("GetImage", client.get(native(api::GetImageRequest { name }))).await?.image;
                let Some(mut record) = found.filter(|record| record.target.is_some()) else { continue };
                record.labels.insert(PULLED_LABEL.to_owned(), format!("{id} {}", crate::clock::now().wall));
                let request = api::UpdateImageRequest {
                    image: Some(record),
                    update_mask: Some(prost_types::FieldMask { paths: vec![format!("labels.{PULLED_LABEL}")] }),
                    ..Default::default()
                };
                self.call("UpdateImage", client.update(native(request))).await?;
            }
        }
        Ok(())
    }

    /// The ids or digests of the images of all containers, whoever owns them.
    pub async fn images_in_use(&self) -> Result<BTreeSet<String>, Failure> {
        let listed =
            self.call("ListContainers", self.cri().list_containers(cri::ListContainersRequest::default())).await?;
        Ok(listed.containers.into_iter().map(|container| container.image_ref).collect())
    }

    /// A folder on the file system that holds the images.
    pub async fn image_folder(&self) -> Result<Option<PathBuf>, Failure> {
        let reply = self.call("ImageFsInfo", self.cri_images().image_fs_info(cri::ImageFsInfoRequest {})).await?;
        Ok(reply.image_filesystems.into_iter().find_map(|usage| Some(usage.fs_id?.mountpoint.into())))
    }

    pub async fn remove_image(&self, id: &str) -> Result<(), Failure> {
        let request = cri::RemoveImageRequest { image: image_spec(id.to_owned()) };
        self.call("RemoveImage", self.cri_images().remove_image(request)).await.map(drop)
    }
}
