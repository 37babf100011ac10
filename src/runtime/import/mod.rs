//! Loading an image without a registry. containerd 1.6 has no call for that, so blobs are written one by one.

mod archive;
mod compression;
#[cfg(test)]
mod fuzz;
mod lease;
mod oci;
mod unpack;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use archive::{Archive, Blob, Content, NamedImage};
pub use compression::plain_file;
use containerd_client::services::v1::content_client::ContentClient;
use containerd_client::services::v1::images_client::ImagesClient;
use containerd_client::services::v1::{self as api, WriteAction, WriteContentRequest};
use containerd_client::types::Descriptor;
use futures_util::stream;
use indicatif::ProgressBar;
use lease::Lease;
use tonic::Code;

use super::client::{counted, failure, native};
use super::provenance::import_marks;
use super::{Runtime, blocking};
use crate::pod::Failure;
use crate::spec::ImageRef;

const CHUNK: u64 = 1 << 20;
/// CRI learns of an image a moment after containerd has it.
const VISIBLE_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
enum Unpack {
    Now,
    AtFirstUse,
}

impl Runtime {
    /// Imports and unpacks each image of an uncompressed Docker or OCI archive, and returns their names. The caller's
    /// thread reads the layers, so this is not for the agent's.
    pub async fn import(&self, tar: File, name: Option<ImageRef>, progress: &ProgressBar) -> Result<Vec<String>> {
        self.import_archive(tar, name, Unpack::Now, progress).await
    }

    /// For when pods wait until all images are back.
    pub(super) async fn import_packed(&self, tar: File) -> Result<()> {
        self.import_archive(tar, None, Unpack::AtFirstUse, &ProgressBar::hidden()).await.map(drop)
    }

    /// Makes an image that holds one program and runs it.
    pub(super) async fn import_program(&self, image: &str, file_name: &str, program: &[u8]) -> Result<()> {
        let image = NamedImage::of_program(image, file_name, program)?;
        self.store(&[image], None, Unpack::AtFirstUse, &ProgressBar::hidden()).await
    }

    async fn import_archive(
        &self,
        tar: File,
        name: Option<ImageRef>,
        unpack: Unpack,
        progress: &ProgressBar,
    ) -> Result<Vec<String>> {
        progress.set_message("checking");
        let read = move || Archive::open(tar).and_then(|archive| Ok((archive.images(name.as_ref())?, archive.file)));
        let (images, file) = blocking(read).await?;
        self.store(&images, Some(&file), unpack, progress).await?;
        Ok(images.into_iter().flat_map(|image| image.names).collect())
    }

    /// Once this returns, the images survive a power cut. One that was here already is cured of any damage.
    async fn store(
        &self,
        images: &[NamedImage],
        file: Option<&File>,
        unpack: Unpack,
        progress: &ProgressBar,
    ) -> Result<()> {
        let write = self.begin_write().await?;
        let stored = async {
            self.end_abandoned_imports().await?;
            let lease = self.take_lease().await?;
            let written = self.write_images(images, file, unpack, &lease, progress).await;
            // What a failed import has written is given back at once, since it may have filled the disk.
            let released = self.delete_lease(lease.id, written.is_err()).await;
            written.and(released.map_err(Into::into))
        };
        let stored = stored.await;
        drop(write);
        progress.set_message("flushing");
        let flushed = self.flush_images().await;
        stored.and(flushed.map_err(Into::into))?;
        for image in images.iter().filter(|_| unpack == Unpack::Now) {
            // Without the mark, its first container only waits for another flush.
            let _ = self.mark_flushed(&image.id).await;
        }
        Ok(())
    }

    /// The names come last, so that no pod finds an image that is not whole, and a bad archive replaces nothing.
    async fn write_images(
        &self,
        images: &[NamedImage],
        file: Option<&File>,
        unpack: Unpack,
        lease: &Lease,
        progress: &ProgressBar,
    ) -> Result<()> {
        let blobs = || images.iter().flat_map(|image| &image.blobs);
        let present = self.images().await?;
        let was_torn = self.discard_torn_blobs(blobs().map(|blob| &*blob.digest).collect()).await?;
        progress.reset();
        progress.set_message("importing");
        progress.set_length(blobs().map(|blob| blob.size).sum());
        for blob in blobs() {
            self.write_blob(blob, file, lease, progress).await?;
        }
        let suspects = images.iter().filter(|image| was_torn || present.iter().any(|it| it.id == image.id));
        for top in suspects.filter_map(|image| image.layers.last()) {
            self.discard_layers_from(&top.chain_id).await?;
        }
        for image in images.iter().filter(|_| unpack == Unpack::Now) {
            self.unpack(image, lease, progress).await?;
        }
        for image in images {
            self.label_blob(&image.id, import_marks(&image.names)).await?;
            for name in &image.names {
                self.name_image(name, image).await.with_context(|| format!("cannot add image {name}"))?;
            }
        }
        Ok(())
    }

    async fn write_blob(&self, blob: &Blob, file: Option<&File>, lease: &Lease, progress: &ProgressBar) -> Result<()> {
        let (content, size, bar) = (blob.content.clone(), blob.size, progress.clone());
        let file = file.map(File::try_clone).transpose()?;
        let template = WriteContentRequest {
            r#ref: format!("{}-{}", lease.id, blob.digest),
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
        let request = lease.on(stream::iter([opening].into_iter().chain(chunks).chain([commit])));
        let end = progress.position() + size;
        let written = async {
            let mut replies = ContentClient::new(self.channel.clone()).write(request).await?.into_inner();
            while replies.message().await?.is_some() {}
            Ok(tonic::Response::new(()))
        };
        match counted("WriteContent", written).await {
            Err(status) if status.code() == Code::AlreadyExists => {
                self.label_blob(&blob.digest, blob.references.clone()).await?
            }
            Err(status) if status.code() == Code::FailedPrecondition => {
                bail!("the archive is damaged: {}; save the image again", status.message())
            }
            written => written.map_err(|status| failure(&status)).context("containerd did not take a blob")?,
        }
        progress.set_position(end);
        Ok(())
    }

    async fn label_blob(&self, digest: &str, labels: HashMap<String, String>) -> Result<(), Failure> {
        if !labels.is_empty() {
            let paths = labels.keys().map(|key| format!("labels.{key}")).collect();
            let info = api::Info { digest: digest.to_owned(), labels, ..Default::default() };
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
