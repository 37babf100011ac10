//! Finding an image by any name that it has.

use containerd_client::services::v1 as api;
use containerd_client::services::v1::images_client::ImagesClient;

use super::Runtime;
use super::client::native;
use crate::pod::{Failure, Image};
use crate::spec::ImageRef;

impl Runtime {
    /// CRI knows ids and names. Only containerd itself knows the digest of an image that was imported.
    pub async fn look_up(&self, image: &ImageRef) -> Result<Option<Image>, Failure> {
        if let found @ Some(_) = self.find_image(image.qualified()).await? {
            return Ok(found);
        }
        let Some(digest) = image.digest() else { return Ok(None) };
        let request = native(api::ListImagesRequest { filters: vec![format!("target.digest=={digest:?}")] });
        let records = self.call("ListImageRecords", ImagesClient::new(self.channel.clone()).list(request)).await?;
        for record in records.images {
            if let found @ Some(_) = self.find_image(record.name).await? {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
