//! Gets the private containerd's images back when its database is lost.
//!
//! Their blobs are plain files, but only the database knows their names. So those are kept in `images.json` too.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::disk::is_disk_failure;
use crate::host::{DISK, nameless_file, remove_tree};
use crate::pod::Failure;
use crate::runtime::{Runtime, blocking};

const NAMES: &str = "images.json";
/// containerd's root as it was, until its images are back.
const OLD_ROOT: &str = "root.damaged";
const CONTENT: &str = "io.containerd.content.v1.content";
const NAME_ANNOTATION: &str = "io.containerd.image.name";

/// Each as an entry of an OCI index.
fn noted(dir: &Path) -> Vec<Value> {
    fs::read(dir.join(NAMES)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// Another process may change the images and note them meanwhile, so it looks again after a write.
pub async fn note_names(dir: &Path, runtime: &Runtime) -> Result<()> {
    loop {
        let records = runtime.image_records().await?.into_iter().filter(|record| !record.name.starts_with("sha256:"));
        let entries = records.filter_map(|record| {
            let (target, annotations) = (record.target?, json!({ NAME_ANNOTATION: record.name }));
            Some(json!({ "mediaType": target.media_type, "digest": target.digest, "annotations": annotations }))
        });
        let (dir, entries) = (dir.to_owned(), Vec::from_iter(entries));
        let is_due = move |dir: &Path, entries: &[Value]| !dir.join(OLD_ROOT).exists() && noted(dir) != entries;
        let Some(written) = blocking(move || is_due(&dir, &entries).then(|| write(&dir, &entries))).await else {
            return Ok(());
        };
        written?;
    }
}

/// Also while a root is set aside, whose restoration would bring a removed image back.
pub fn forget_names(dir: &Path, names: &[String]) -> Result<()> {
    let is_meant = |entry: &Value| names.iter().any(|name| entry["annotations"][NAME_ANNOTATION] == **name);
    let (forgotten, kept): (Vec<_>, Vec<_>) = noted(dir).into_iter().partition(is_meant);
    if forgotten.is_empty() { Ok(()) } else { write(dir, &kept) }
}

fn write(dir: &Path, entries: &[Value]) -> Result<()> {
    DISK.replace_durably(&dir.join(NAMES), &serde_json::to_vec(entries)?)
}

pub fn has_images(dir: &Path) -> bool {
    !noted(dir).is_empty() && dir.join("root").join(CONTENT).join("blobs/sha256").exists()
}

pub fn set_aside(dir: &Path) -> Result<()> {
    let (root, old) = (dir.join("root"), dir.join(OLD_ROOT));
    if noted(dir).is_empty() {
        // As in the root dir of a podward that noted none.
        let kept = dir.join(format!("root.unnamed-{}", crate::clock::now().wall.0));
        fs::rename(&root, &kept).with_context(|| format!("cannot move {} aside", root.display()))?;
        let message =
            format!("the images must be pulled or imported again; their blobs are kept in {}", kept.display());
        tracing::warn!(event = "image_removed", cause = "their names were only in the damaged database", message);
        return Ok(());
    }
    // The older one has all that this one had got back.
    if old.exists() {
        return remove_tree(&root);
    }
    fs::rename(&root, &old).with_context(|| format!("cannot move {} aside", root.display()))?;
    DISK.sync_parents(&old, 1)
}

/// Does nothing unless a root was set aside. After an error that one stays, for the next try.
pub async fn restore(dir: &Path, runtime: &Runtime) -> Result<()> {
    let (dir, old) = (dir.to_owned(), dir.join(OLD_ROOT));
    let packed = blocking(move || dir.join(OLD_ROOT).exists().then(|| (pack_blobs(&dir), noted(&dir)))).await;
    let Some((packed, images)) = packed else { return Ok(()) };
    let (archive, length) = packed?;
    for image in images {
        let (archive, name) = (archive.try_clone()?, image["annotations"][NAME_ANNOTATION].clone());
        let archive = blocking(move || with_index(archive, length, image)).await?;
        match runtime.import_packed(archive).await {
            Ok(()) => {}
            Err(error) if error.is::<Failure>() || is_disk_failure(&error) => return Err(error),
            Err(error) => {
                let message = format!("the image {name} is lost; it must be pulled or imported again");
                tracing::warn!(event = "image_removed", cause = format!("{error:#}"), message);
            }
        }
    }
    blocking(move || remove_tree(&old).and_then(|()| DISK.sync_parents(&old, 1))).await
}

/// An archive in a nameless file, and where its last blob ends.
fn pack_blobs(dir: &Path) -> Result<(File, u64)> {
    let old = dir.join(OLD_ROOT);
    // The unpacked layers make room for it.
    DISK.list(&old).iter().filter(|name| *name != CONTENT).try_for_each(|name| remove_tree(&old.join(name)))?;
    let file = nameless_file(dir)?;
    let (mut archive, blobs) = (tar::Builder::new(file), old.join(CONTENT).join("blobs/sha256"));
    for name in DISK.list(&blobs) {
        let blob = File::open(blobs.join(&name))?;
        archive.append_data(&mut header(blob.metadata()?.len()), format!("blobs/sha256/{name}"), blob)?;
    }
    let length = archive.get_mut().stream_position()?;
    Ok((archive.into_inner()?, length))
}

/// One image at a time, so that a torn one costs no other.
fn with_index(mut file: File, blobs_end: u64, image: Value) -> Result<File> {
    file.set_len(blobs_end)?;
    file.seek(SeekFrom::Start(blobs_end))?;
    let (mut archive, index) = (tar::Builder::new(file), json!({ "manifests": [image] }).to_string());
    archive.append_data(&mut header(index.len() as u64), "index.json", index.as_bytes())?;
    Ok(archive.into_inner()?)
}

fn header(size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header
}
