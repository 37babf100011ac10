//! Finding an image by any name that it has.

use containerd_client::services::v1 as api;
use containerd_client::services::v1::images_client::ImagesClient;

use super::Runtime;
use super::client::native;
use crate::pod::{Failure, Image};
use crate::spec::ImageRef;

impl Runtime {
    /// CRI knows ids and full names. Only containerd itself knows a short name that `ctr` gave, and the digest of an
    /// image that was imported.
    pub async fn look_up(&self, image: &ImageRef) -> Result<Option<Image>, Failure> {
        if let found @ Some(_) = self.find_image(image.qualified()).await? {
            return Ok(found);
        }
        let digest = match image.digest() {
            Some(digest) => Some(digest.to_owned()),
            None => self.image_records_with("name", image.as_str()).await?.pop().and_then(|it| Some(it.target?.digest)),
        };
        let Some(digest) = digest else { return Ok(None) };
        for record in self.image_records_with("target.digest", &digest).await? {
            if let found @ Some(_) = self.find_image(record.name).await? {
                return Ok(found);
            }
        }
        Ok(None)
    }

    async fn image_records_with(&self, field: &str, value: &str) -> Result<Vec<api::Image>, Failure> {
        let request = native(api::ListImagesRequest { filters: vec![format!("{field}=={value:?}")] });
        Ok(self.call("ListImageRecords", ImagesClient::new(self.channel.clone()).list(request)).await?.images)
    }
}
