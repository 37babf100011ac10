//! Container images, built in memory.

use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use super::manifest::merge;
use super::paths;
use super::process::output_of;

/// The workload at `/workload`, and busybox.
pub const WORKLOAD_IMAGE: &str = "podward.test/workload:1";
pub(super) const GATEWAY_IMAGE: &str = "podward.test/gateway:1";
pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

#[derive(Clone)]
pub struct Image {
    pub name: String,
    layers: Vec<Blob>,
    settings: Value,
}

#[derive(Clone)]
pub(super) struct Blob {
    pub digest: String,
    pub bytes: Vec<u8>,
}

impl Image {
    /// An image with busybox and the workload.
    pub fn named(name: &str) -> Self {
        Self::busybox(name).with_program("workload")
    }

    pub fn workload() -> Self {
        Self::named(WORKLOAD_IMAGE)
    }

    pub fn gateway() -> Self {
        Self::busybox(GATEWAY_IMAGE).with_program("gateway")
    }

    pub fn pause(name: &str) -> Self {
        Self::busybox(name).with(json!({"Entrypoint": ["/bin/sleep", "2147483647"]}))
    }

    /// One that cannot run, until it is given a program.
    pub fn empty(name: &str) -> Self {
        Self { name: name.into(), layers: Vec::new(), settings: json!({}) }
    }

    pub fn busybox(name: &str) -> Self {
        let mut layer = Archive::default();
        layer.add("tmp", EntryType::Directory, 0o1777, &[]);
        layer.add("bin", EntryType::Directory, 0o755, &[]);
        layer.file("bin/busybox", &contents(&paths::program("busybox")));
        for applet in output_of("busybox", &["--list"]).lines().filter(|applet| *applet != "busybox") {
            layer.link(&format!("bin/{applet}"), "busybox");
        }
        Self { name: name.into(), layers: vec![Blob::new(layer.finish())], settings: json!({"Env": ["PATH=/bin"]}) }
    }

    /// What `scripts/test` has unpacked under this name.
    pub fn of_packages(name: &str) -> Self {
        Self::busybox(&format!("podward.test/{name}:1")).over_packages(name)
    }

    pub fn over_packages(mut self, name: &str) -> Self {
        self.layers.insert(0, Blob::new(contents(Path::new(&format!("{}/layers/{name}.tar", paths::cache())))));
        self.name = format!("podward.test/{name}:1");
        self.with(json!({"Env": ["PATH=/usr/sbin:/usr/bin:/bin"]}))
    }

    pub fn with_program(self, name: &str) -> Self {
        self.with_file(name, contents(&paths::workload_program(name)))
    }

    /// Adds a layer with one executable file.
    pub fn with_file(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        let mut layer = Archive::default();
        layer.file(path, content.as_ref());
        self.layers.push(Blob::new(layer.finish()));
        self
    }

    /// Sets fields of the image's `config`, such as `StopSignal`, `User`, `Entrypoint` and `Cmd`.
    pub fn with(mut self, settings: Value) -> Self {
        merge(&mut self.settings, settings);
        self
    }

    /// What `docker save` writes.
    pub fn docker_tar(images: &[Self]) -> Vec<u8> {
        let mut archive = Archive::default();
        let mut manifest = Vec::new();
        for image in images {
            image.blobs().iter().for_each(|blob| archive.file(blob.hex(), &blob.bytes));
            let layers: Vec<&str> = image.layers.iter().map(Blob::hex).collect();
            manifest.push(json!({"Config": image.config().hex(), "RepoTags": [image.name], "Layers": layers}));
        }
        archive.file("manifest.json", json!(manifest).to_string().as_bytes());
        archive.finish()
    }

    /// The same for one image, with each layer compressed.
    pub fn docker_tar_with_layers(&self, compress: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
        let (mut archive, config) = (Archive::default(), self.config());
        self.layers.iter().for_each(|layer| archive.file(layer.hex(), &compress(&layer.bytes)));
        archive.file(config.hex(), &config.bytes);
        let layers: Vec<&str> = self.layers.iter().map(Blob::hex).collect();
        let manifest = json!([{"Config": config.hex(), "RepoTags": [self.name], "Layers": layers}]);
        archive.file("manifest.json", manifest.to_string().as_bytes());
        archive.finish()
    }

    /// An OCI layout, as `ctr images export` writes it.
    pub fn oci_tar(&self) -> Vec<u8> {
        self.oci_tar_beside(&[])
    }

    /// The index also lists a manifest for each pair of a configuration and of annotations, ahead of the image.
    pub fn oci_tar_beside(&self, others: &[(Value, Value)]) -> Vec<u8> {
        let (mut blobs, mut entries) = (self.blobs(), Vec::new());
        let mut manifests = Vec::new();
        for (config, annotations) in others {
            blobs.push(Blob::json(config));
            let config = Blob::json(config).descriptor("application/vnd.oci.image.config.v1+json");
            let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": null});
            manifests.push((Blob::json(&manifest), annotations.clone()));
        }
        manifests.push((self.manifest(), json!({"io.containerd.image.name": self.name})));
        for (manifest, annotations) in manifests {
            let mut entry = manifest.descriptor(MANIFEST_TYPE);
            entry["annotations"] = annotations;
            entries.push(entry);
            blobs.push(manifest);
        }
        let mut archive = Archive::default();
        blobs.iter().for_each(|blob| archive.file(&format!("blobs/sha256/{}", blob.hex()), &blob.bytes));
        archive.file("index.json", json!({"schemaVersion": 2, "manifests": entries}).to_string().as_bytes());
        archive.file("oci-layout", br#"{"imageLayoutVersion": "1.0.0"}"#);
        archive.finish()
    }

    pub fn id(&self) -> String {
        self.config().digest
    }

    /// That of its manifest, in a registry or an OCI layout.
    pub fn digest(&self) -> String {
        self.manifest().digest
    }

    /// Everything that the manifest refers to.
    pub(super) fn blobs(&self) -> Vec<Blob> {
        [self.layers.clone(), vec![self.config()]].concat()
    }

    pub(super) fn manifest(&self) -> Blob {
        let config = self.config().descriptor("application/vnd.oci.image.config.v1+json");
        let layers: Vec<Value> =
            self.layers.iter().map(|layer| layer.descriptor("application/vnd.oci.image.layer.v1.tar")).collect();
        Blob::json(&json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers}))
    }

    fn config(&self) -> Blob {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let digests: Vec<&String> = self.layers.iter().map(|layer| &layer.digest).collect();
        let rootfs = json!({"type": "layers", "diff_ids": digests});
        Blob::json(&json!({"architecture": architecture, "os": "linux", "config": self.settings, "rootfs": rootfs}))
    }
}

impl Blob {
    fn new(bytes: Vec<u8>) -> Self {
        Self { digest: format!("sha256:{:x}", Sha256::digest(&bytes)), bytes }
    }

    fn json(value: &Value) -> Self {
        Self::new(value.to_string().into_bytes())
    }

    fn hex(&self) -> &str {
        self.digest.trim_start_matches("sha256:")
    }

    fn descriptor(&self, media_type: &str) -> Value {
        json!({"mediaType": media_type, "digest": self.digest, "size": self.bytes.len()})
    }
}

struct Archive(Builder<Vec<u8>>);

impl Default for Archive {
    fn default() -> Self {
        Self(Builder::new(Vec::new()))
    }
}

impl Archive {
    fn file(&mut self, path: &str, bytes: &[u8]) {
        self.add(path, EntryType::Regular, 0o755, bytes);
    }

    fn add(&mut self, path: &str, kind: EntryType, mode: u32, bytes: &[u8]) {
        self.0.append_data(&mut header(kind, mode, bytes.len()), path, bytes).expect("the path is relative");
    }

    fn link(&mut self, path: &str, target: &str) {
        self.0.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target).expect("the path is relative");
    }

    fn finish(self) -> Vec<u8> {
        self.0.into_inner().expect("writing to memory succeeds")
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header
}

fn contents(path: &Path) -> Vec<u8> {
    std::fs::read(path).unwrap_or_else(|error| panic!("reading {}: {error}", path.display()))
}
