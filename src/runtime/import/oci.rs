//! Picks this machine's images out of an OCI layout, which may also hold other machines', signatures and attestations.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Deserializer};

use super::archive::{Archive, Blob, Configuration, Layer, NamedImage, OCI_MANIFEST, qualified, references};
use crate::host::architecture;

const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// How many are read for one image. Indexes that list each other would take for ever.
const MAX_DOCUMENTS: usize = 64;
/// Each marks what is said about an image, and is none itself.
const REFERRER_ANNOTATIONS: [&str; 2] = ["io.containerd.manifest.subject", "vnd.docker.reference.type"];

/// Go writes null for an empty list or map.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    digest: String,
    #[serde(deserialize_with = "or_empty")]
    annotations: HashMap<String, String>,
    platform: Option<Platform>,
}

/// An index has `manifests`, and a manifest the other two.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Document {
    #[serde(deserialize_with = "or_empty")]
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    #[serde(deserialize_with = "or_empty")]
    layers: Vec<Descriptor>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    pub fn require_ours(&self) -> Result<()> {
        let (Self { os, architecture: built_for, .. }, here) = (self, architecture());
        ensure!(
            ["", "linux"].contains(&os.as_str()) && ["", here, std::env::consts::ARCH].contains(&built_for.as_str()),
            "the image is for {os}/{built_for}, but this machine is linux/{here}; save it with --platform linux/{here}"
        );
        Ok(())
    }
}

impl Descriptor {
    fn path(&self) -> String {
        format!("blobs/{}", self.digest.replacen(':', "/", 1))
    }

    fn is_referrer(&self) -> bool {
        REFERRER_ANNOTATIONS.iter().any(|key| self.annotations.contains_key(*key))
    }

    fn names(&self) -> Result<Vec<String>> {
        // The standard annotation may hold a bare tag, which names nothing.
        let standard = self.annotations.get("org.opencontainers.image.ref.name").filter(|it| it.contains(['/', ':']));
        let name = self.annotations.get("io.containerd.image.name").or(standard);
        name.filter(|name| !name.starts_with("sha256:")).map_or(Ok(Vec::new()), |name| qualified(name))
    }
}

/// What an entry of an index turns out to be.
enum Content {
    /// The configuration first, and the entry's own document last.
    Image(Vec<Blob>, Vec<Layer>),
    /// With the reason.
    Foreign(anyhow::Error),
    Artifact,
}

impl Archive {
    pub(super) fn oci_images(&self) -> Result<Vec<NamedImage>> {
        let (mut images, mut foreign) = (Vec::new(), None);
        for root in self.json::<Document>("index.json")?.manifests {
            match self.content(&root, &mut (0..MAX_DOCUMENTS))? {
                Content::Image(blobs, layers) => {
                    let is_index = self.json::<Document>(&root.path())?.config.is_none();
                    let implied = if is_index { OCI_INDEX } else { OCI_MANIFEST };
                    let media_type = if root.media_type.is_empty() { implied } else { &root.media_type }.to_owned();
                    let (names, id) = (root.names()?, blobs[0].digest.clone());
                    images.push(NamedImage { names, id, blobs, media_type, layers });
                }
                Content::Foreign(why) => foreign = Some(why),
                Content::Artifact => {}
            }
        }
        foreign.filter(|_| images.is_empty()).map_or(Ok(images), Err)
    }

    fn content(&self, entry: &Descriptor, budget: &mut Range<usize>) -> Result<Content> {
        if entry.is_referrer() {
            return Ok(Content::Artifact);
        } else if let Some(Err(why)) = entry.platform.as_ref().map(Platform::require_ours) {
            return Ok(Content::Foreign(why));
        }
        ensure!(budget.next().is_some(), "an image in it has over {MAX_DOCUMENTS} manifests for this machine");
        let blob = |descriptor: &Descriptor| self.blob(&descriptor.path(), Some(&descriptor.digest));
        let Document { mut manifests, config, layers } = self.json(&entry.path())?;
        if let Some(config) = config {
            let is_typed = |part: &Descriptor, word| part.media_type.is_empty() || part.media_type.contains(word);
            if !(is_typed(&config, ".image.") && layers.iter().all(|layer| is_typed(layer, ".tar"))) {
                return Ok(Content::Artifact);
            }
            let read: Configuration = self.json(&config.path())?;
            if let Err(why) = read.platform.require_ours() {
                return Ok(Content::Foreign(why));
            }
            let mut blobs = [&config].into_iter().chain(&layers).map(blob).collect::<Result<Vec<_>>>()?;
            let layers = read.layers(blobs[1..].iter().zip(layers.into_iter().map(|layer| layer.media_type)))?;
            blobs.push(Blob { references: references(&blobs), ..blob(entry)? });
            return Ok(Content::Image(blobs, layers));
        }
        // containerd takes the plainest variant, such as amd64 before amd64/v3, and an entry without a platform last.
        manifests.sort_by_key(|it| (it.platform.is_none(), it.platform.as_ref().and_then(|it| it.variant.clone())));
        for child in &manifests {
            if let Content::Image(mut blobs, layers) = self.content(child, budget)? {
                let references = [("containerd.io/gc.ref.content.m.0".to_owned(), child.digest.clone())].into();
                blobs.push(Blob { references, ..blob(entry)? });
                return Ok(Content::Image(blobs, layers));
            }
        }
        Ok(Content::Foreign(anyhow!("the image has no variant for linux/{}", architecture())))
    }
}
