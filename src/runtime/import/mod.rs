//! Loading an image without a registry. containerd 1.6 has no call for that, so blobs are written one by one.

mod archive;
#[cfg(test)]
mod fuzz;
mod oci;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use archive::{Archive, Blob, Content, NamedImage};
use containerd_client::services::v1::content_client::ContentClient;
use containerd_client::services::v1::images_client::ImagesClient;
use containerd_client::services::v1::leases_client::LeasesClient;
use containerd_client::services::v1::{self as api, WriteAction, WriteContentRequest};
use containerd_client::types::Descriptor;
use futures_util::stream;
use indicatif::ProgressBar;
use tonic::{Code, Request};

use super::Runtime;
use super::client::{counted, failure, native};
use crate::spec::ImageRef;

const CHUNK: u64 = 1 << 20;
/// CRI learns of an image a moment after containerd has it.
const VISIBLE_WITHIN: Duration = Duration::from_secs(30);

impl Runtime {
    /// Imports each image of an uncompressed Docker or OCI archive, and returns their names.
    pub async fn import(&self, tar: File, name: Option<&ImageRef>, progress: &ProgressBar) -> Result<Vec<String>> {
        let archive = Archive::open(tar)?;
        let images = archive.images(name)?;
        progress.set_length(images.iter().flat_map(|image| &image.blobs).map(|blob| blob.size).sum());
        self.store(&images, Some(&archive.file), progress).await?;
        Ok(images.into_iter().flat_map(|image| image.names).collect())
    }

    /// Makes an image that holds one program and runs it.
    pub(super) async fn import_program(&self, image: &str, file_name: &str, program: &[u8]) -> Result<()> {
        self.store(&[NamedImage::of_program(image, file_name, program)?], None, &ProgressBar::hidden()).await
    }

    /// Once this returns, the images survive a power cut. One that was here already is cured of any damage.
    async fn store(&self, images: &[NamedImage], file: Option<&File>, progress: &ProgressBar) -> Result<()> {
        let write = self.begin_write().await?;
        let stored = async {
            let digests = images.iter().flat_map(|image| &image.blobs).map(|blob| &*blob.digest).collect();
            let (present, was_torn) = (self.images().await?, self.discard_torn_blobs(digests).await?);
            self.write_images(images, file, progress).await?;
            for image in images.iter().filter(|image| was_torn || present.iter().any(|it| it.id == image.id)) {
                self.discard_layers_of(&image.id).await?;
            }
            anyhow::Ok(())
        };
        let stored = stored.await;
        drop(write);
        let flushed = self.flush_images().await;
        stored.and(flushed.map_err(Into::into))
    }

    async fn write_images(&self, images: &[NamedImage], file: Option<&File>, progress: &ProgressBar) -> Result<()> {
        // The lease keeps the blobs from being collected until an image refers to them. It expires if we die.
        let now = crate::clock::now().wall;
        let lease = format!("podward-import-{}-{}", std::process::id(), now.0);
        let expiry = now.whole_seconds().timestamp() + jiff::SignedDuration::from_hours(24);
        let labels = HashMap::from([("containerd.io/gc.expire".to_owned(), expiry.to_string())]);
        let mut leases = LeasesClient::new(self.channel.clone());
        self.call("CreateLease", leases.create(native(api::CreateRequest { id: lease.clone(), labels }))).await?;
        let stored = async {
            for image in images {
                for blob in &image.blobs {
                    self.write_blob(blob, file, &lease, progress).await?;
                }
                for name in &image.names {
                    self.name_image(name, image).await.with_context(|| format!("cannot add image {name}"))?;
                }
            }
            anyhow::Ok(())
        };
        let stored = stored.await;
        let released =
            self.call("DeleteLease", leases.delete(native(api::DeleteRequest { id: lease, sync: false }))).await;
        stored.and(released.map_err(Into::into))
    }

    async fn write_blob(&self, blob: &Blob, file: Option<&File>, lease: &str, progress: &ProgressBar) -> Result<()> {
        let (content, size, bar) = (blob.content.clone(), blob.size, progress.clone());
        let file = file.map(File::try_clone).transpose()?;
        let template = WriteContentRequest {
            r#ref: format!("{lease}-{}", blob.digest),
            total: size.cast_signed(),
            expected: blob.digest.clone(),
            ..Default::default()
        };
        let commit = WriteContentRequest {
            action: WriteAction::Commit as i32,
            offset: size.cast_signed(),
            labels: blob.references.clone(),
            ..template.clone()
        };
        // The first message is empty, so that a blob which containerd has already costs nothing. A failed read ends
        // the chunks early, and the commit then fails on the size.
        let opening = WriteContentRequest { action: WriteAction::Stat as i32, ..template.clone() };
        let chunks = (0..size).step_by(CHUNK as usize).map_while(move |offset| {
            let mut data = vec![0; CHUNK.min(size - offset) as usize];
            match &content {
                Content::Bytes(bytes) => data = bytes.get(offset as usize..)?.get(..data.len())?.to_vec(),
                Content::InArchive { start } => file.as_ref()?.read_exact_at(&mut data, start + offset).ok()?,
            }
            bar.inc(data.len() as u64);
            Some(WriteContentRequest {
                action: WriteAction::Write as i32,
                offset: offset.cast_signed(),
                data,
                ..template.clone()
            })
        });
        let mut request: Request<_> = native(stream::iter([opening].into_iter().chain(chunks).chain([commit])));
        request.metadata_mut().insert("containerd-lease", lease.parse()?);
        let end = progress.position() + size;
        let written = async {
            let mut replies = ContentClient::new(self.channel.clone()).write(request).await?.into_inner();
            while replies.message().await?.is_some() {}
            Ok(tonic::Response::new(()))
        };
        match counted("WriteContent", written).await {
            Err(status) if status.code() == Code::AlreadyExists => self.label_blob(blob).await?,
            Err(status) if status.code() == Code::FailedPrecondition => {
                bail!("the archive is damaged: {}; save the image again", status.message())
            }
            written => written.map_err(|status| failure(&status)).context("containerd did not take a blob")?,
        }
        progress.set_position(end);
        Ok(())
    }

    async fn label_blob(&self, blob: &Blob) -> Result<()> {
        if !blob.references.is_empty() {
            let paths = blob.references.keys().map(|key| format!("labels.{key}")).collect();
            let info = api::Info { digest: blob.digest.clone(), labels: blob.references.clone(), ..Default::default() };
            let request = api::UpdateRequest { info: Some(info), update_mask: Some(prost_types::FieldMask { paths }) };
            self.call("UpdateContent", ContentClient::new(self.channel.clone()).update(native(request))).await?;
        }
        Ok(())
    }

    async fn name_image(&self, name: &str, image: &NamedImage) -> Result<()> {
        let root = image.blobs.last().context("it has no manifest")?;
        let target = Descriptor {
            media_type: image.media_type.clone(),
            digest: root.digest.clone(),
            size: root.size.cast_signed(),
            ..Default::default()
        };
        let record = Some(api::Image { name: name.to_owned(), target: Some(target), ..Default::default() });
        let mut images = ImagesClient::new(self.channel.clone());
        let request = api::CreateImageRequest { image: record.clone(), ..Default::default() };
        match counted("CreateImage", images.create(native(request))).await {
            Err(status) if status.code() == Code::AlreadyExists => {
                let request = api::UpdateImageRequest { image: record, ..Default::default() };
                self.call("UpdateImage", images.update(native(request))).await?;
            }
            created => drop(created.map_err(|status| failure(&status))?),
        }
        let began = Instant::now();
        while self.find_image(name.to_owned()).await?.is_none_or(|found| found.id != image.id) {
            ensure!(
                began.elapsed() < VISIBLE_WITHIN,
                "containerd stored it, but its CRI plugin rejects it; see containerd's log"
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}
