//! Reads the tars that `docker save`, `podman save` and `ctr images export` write. Nothing is unpacked.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::oci::Platform;
use crate::host::architecture;
use crate::spec::ImageRef;
use crate::text::hex;

pub(super) const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const OCI_CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const OCI_LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const MAX_JSON_BYTES: u64 = 16 << 20;
/// How far links are followed.
const DEEPEST: usize = 8;
const SAVE_AGAIN: &str = "make it with `docker save`, `podman save` or `ctr images export`";

#[derive(Clone)]
pub enum Content {
    Bytes(Vec<u8>),
    InArchive { start: u64 },
}

pub struct Blob {
    pub digest: String,
    pub size: u64,
    pub content: Content,
    /// The labels by which containerd knows what this blob keeps alive.
    pub references: HashMap<String, String>,
}

impl Blob {
    fn of(bytes: Vec<u8>) -> Self {
        let (digest, size) = (format!("sha256:{}", hex(&Sha256::digest(&bytes))), bytes.len() as u64);
        Self { digest, size, content: Content::Bytes(bytes), references: HashMap::new() }
    }

    fn descriptor(&self, media_type: &str) -> Value {
        json!({ "mediaType": media_type, "digest": self.digest, "size": self.size })
    }
}

pub struct NamedImage {
    pub names: Vec<String>,
    /// The digest of its configuration.
    pub id: String,
    /// The last is the manifest or index that the names stand for, of this media type.
    pub blobs: Vec<Blob>,
    pub media_type: String,
    pub layers: Vec<Layer>,
}

/// What it takes to unpack one of an image's blobs.
pub struct Layer {
    pub digest: String,
    pub size: u64,
    pub media_type: String,
    /// The digest of its tar, uncompressed.
    pub diff_id: String,
    /// Its name once it is unpacked, which stands for those below it too.
    pub chain_id: String,
}

/// What is needed of an image's configuration.
#[derive(Deserialize)]
pub(super) struct Configuration {
    #[serde(flatten)]
    pub platform: Platform,
    #[serde(default)]
    rootfs: Rootfs,
}

#[derive(Deserialize, Default)]
struct Rootfs {
    diff_ids: Option<Vec<String>>,
}

impl Configuration {
    /// From the layers' blobs and their media types, lowest first.
    pub(super) fn layers<'a>(self, blobs: impl ExactSizeIterator<Item = (&'a Blob, String)>) -> Result<Vec<Layer>> {
        let (diff_ids, mut layers) = (self.rootfs.diff_ids.unwrap_or_default(), Vec::<Layer>::new());
        ensure!(diff_ids.len() == blobs.len(), "an image in it has other layers than it says; save the image again");
        for ((blob, media_type), diff_id) in blobs.zip(diff_ids) {
            let chain_id = layers.last().map_or(diff_id.clone(), |below| {
                format!("sha256:{}", hex(&Sha256::digest(format!("{} {diff_id}", below.chain_id))))
            });
            layers.push(Layer { digest: blob.digest.clone(), size: blob.size, media_type, diff_id, chain_id });
        }
        Ok(layers)
    }
}

impl NamedImage {
    /// Each layer comes with its compression.
    fn assemble(names: Vec<String>, config: Blob, read: Configuration, tars: Vec<(Blob, &str)>) -> Result<Self> {
        let typed = tars.iter().map(|(tar, compression)| (tar, format!("{OCI_LAYER}{compression}")));
        let descriptors: Vec<Value> = typed.clone().map(|(tar, media_type)| tar.descriptor(&media_type)).collect();
        let layers = read.layers(typed)?;
        let manifest = json!({
            "schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config.descriptor(OCI_CONFIG), "layers": descriptors,
        });
        let id = config.digest.clone();
        let mut blobs: Vec<Blob> = [config].into_iter().chain(tars.into_iter().map(|(tar, _)| tar)).collect();
        blobs.push(Blob { references: references(&blobs), ..Blob::of(manifest.to_string().into()) });
        Ok(Self { names, id, blobs, media_type: OCI_MANIFEST.into(), layers })
    }

    pub fn of_program(name: &str, file_name: &str, program: &[u8]) -> Result<Self> {
        let mut header = tar::Header::new_ustar();
        header.set_size(program.len() as u64);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        let mut layer = tar::Builder::new(Vec::new());
        layer.append_data(&mut header, file_name, program)?;
        let layer = Blob::of(layer.into_inner()?);
        let config = json!({
            "architecture": architecture(),
            "os": "linux",
            "config": { "Entrypoint": [format!("/{file_name}")], "User": "65535:65535" },
            "rootfs": { "type": "layers", "diff_ids": [layer.digest] },
        });
        let blob = Blob::of(config.to_string().into());
        Self::assemble(vec![name.into()], blob, serde_json::from_value(config)?, vec![(layer, "")])
    }
}

/// For a manifest: its configuration, then its layers.
pub(super) fn references(blobs: &[Blob]) -> HashMap<String, String> {
    let key = |index: usize| index.checked_sub(1).map_or("config".to_owned(), |layer| format!("l.{layer}"));
    blobs
        .iter()
        .enumerate()
        .map(|(index, blob)| (format!("containerd.io/gc.ref.content.{}", key(index)), blob.digest.clone()))
        .collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

enum Entry {
    File { start: u64, size: u64 },
    Link(String),
}

pub struct Archive {
    pub file: File,
    entries: HashMap<String, Entry>,
    /// By where each file starts. Many images may list one layer.
    digests: HashMap<u64, OnceLock<String>>,
    json_bytes: AtomicUsize,
}

/// Of all descriptions together, each as often as it is referred to.
const MAX_ALL_JSON_BYTES: usize = 256 << 20;
/// The headers and names, which are read whole. The rest is skipped.
const MAX_HEADER_BYTES: usize = 32 << 20;

/// Fails once it has read more than `MAX_HEADER_BYTES`.
struct Headers<'a>(&'a File, &'a Cell<usize>);

impl Read for Headers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.update(|before| before + length);
        if self.1.get() > MAX_HEADER_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(length) }
    }
}

impl Seek for Headers<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}

/// A path within the archive, without `.` and `..`.
fn normal(path: &Path) -> String {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => parts.push(part.to_string_lossy()),
            Component::ParentDir => drop(parts.pop()),
            _ => {}
        }
    }
    parts.join("/")
}

impl Archive {
    pub fn open(mut file: File) -> Result<Self> {
        let length = file.metadata()?.len();
        file.rewind()?;
        let (mut entries, mut digests, read) = (HashMap::new(), HashMap::new(), Cell::new(0));
        for entry in tar::Archive::new(Headers(&file, &read)).entries_with_seek()? {
            ensure!(read.get() <= MAX_HEADER_BYTES, "its list of files is larger than 32 MiB; {SAVE_AGAIN}");
            // The reader's own message quotes raw bytes.
            let entry =
                entry.ok().with_context(|| format!("it is not a tar archive, or it is cut short; {SAVE_AGAIN}"))?;
            let (path, start, size) = (entry.path()?, entry.raw_file_position(), entry.size());
            ensure!(start.saturating_add(size) <= length, "the archive is cut short; copy or save it again");
            let found = match entry.link_name()? {
                Some(target) if entry.header().entry_type().is_symlink() => {
                    Entry::Link(normal(&path.join("..").join(target)))
                }
                Some(target) => Entry::Link(normal(&target)),
                None => Entry::File { start, size },
            };
            entries.insert(normal(&path), found);
            digests.insert(start, OnceLock::new());
        }
        Ok(Self { file, entries, digests, json_bytes: AtomicUsize::new(0) })
    }

    fn locate(&self, path: &str) -> Result<(u64, u64)> {
        let mut entry = self.entries.get(&normal(Path::new(path)));
        for _ in 0..DEEPEST {
            match entry {
                Some(&Entry::File { start, size }) => return Ok((start, size)),
                Some(Entry::Link(target)) => entry = self.entries.get(target),
                None => break,
            }
        }
        bail!("the archive lacks {path:?}; {SAVE_AGAIN}")
    }

    pub(super) fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let (start, size) = self.locate(path)?;
        ensure!(size <= MAX_JSON_BYTES, "{path:?} is too large to be an image's description");
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        let parsed = crate::manifest::size_of(&bytes);
        ensure!(
            parsed as u64 <= MAX_JSON_BYTES && self.json_bytes.fetch_add(parsed, Relaxed) <= MAX_ALL_JSON_BYTES,
            "its descriptions of images are too large; save fewer images in one archive"
        );
        serde_json::from_slice(&bytes).with_context(|| format!("{path:?} in the archive is damaged"))
    }

    /// Without a digest, the file is read to find it.
    pub(super) fn blob(&self, path: &str, digest: Option<&str>) -> Result<Blob> {
        let (start, size) = self.locate(path)?;
        let mut hasher = Sha256::new();
        let known = &self.digests[&start];
        if digest.is_none() && known.get().is_none() {
            (&self.file).seek(SeekFrom::Start(start))?;
            io::copy(&mut (&self.file).take(size), &mut hasher)?;
        }
        let digest =
            digest.unwrap_or_else(|| known.get_or_init(|| format!("sha256:{}", hex(&hasher.finalize())))).to_owned();
        Ok(Blob { digest, size, content: Content::InArchive { start }, references: HashMap::new() })
    }

    pub fn images(&self, name: Option<&ImageRef>) -> Result<Vec<NamedImage>> {
        // An OCI index keeps the registry's digests, so it is preferred unless it lacks the names.
        let has = |path: &str| self.entries.contains_key(path);
        let mut images = if has("index.json") { self.oci_images()? } else { Vec::new() };
        if has("manifest.json") && images.iter().all(|image| image.names.is_empty()) {
            images = self.docker_images()?;
        }
        ensure!(
            !images.is_empty(),
            "it holds no image for this machine: it has no usable manifest.json or index.json; {SAVE_AGAIN}"
        );
        if let Some(name) = name {
            ensure!(!name.is_id(), "--name is an image's id; give a name");
            ensure!(
                images.iter().all(|image| image.id == images[0].id),
                "it holds several images, so --name is ambiguous; leave it out"
            );
            images.truncate(1);
            images[0].names = name.qualified_names();
        }
        // `ctr` lists an image once more under its id.
        let named: Vec<String> = images.iter().filter(|it| !it.names.is_empty()).map(|it| it.id.clone()).collect();
        images.retain(|image| !(image.names.is_empty() && named.contains(&image.id)));
        ensure!(images.iter().all(|image| !image.names.is_empty()), "an image in it has no name; give one with --name");
        Ok(images)
    }

    fn docker_images(&self) -> Result<Vec<NamedImage>> {
        let read = |image: DockerImage| {
            let config: Configuration = self.json(&image.config)?;
            config.platform.require_ours()?;
            let layers = image.layers.iter().map(|path| {
                let mut magic = [0; 4];
                self.file.read_at(&mut magic, self.locate(path)?.0)?;
                let compression = match magic {
                    [0x1f, 0x8b, ..] => "+gzip",
                    [0x28, 0xb5, 0x2f, 0xfd] => "+zstd",
                    _ => "",
                };
                Ok((self.blob(path, None)?, compression))
            });
            let names =
                image.repo_tags.iter().flatten().map(|tag| qualified(tag)).collect::<Result<Vec<_>>>()?.concat();
            NamedImage::assemble(names, self.blob(&image.config, None)?, config, layers.collect::<Result<_>>()?)
        };
        self.json::<Vec<DockerImage>>("manifest.json")?.into_iter().map(read).collect()
    }
}

pub(super) fn qualified(name: &str) -> Result<Vec<String>> {
    name.parse::<ImageRef>().map(|name| name.qualified_names()).map_err(anyhow::Error::msg)
}
