//! A pod's `volumes`.

use std::collections::HashSet;

use super::env::{self, Delivery};
use super::pod::NEEDS_A_CLUSTER;
use super::resources::DISK_USE_IS_FREE;
use crate::manifest::Severity;
use crate::manifest::diagnostic::quote;
use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::names;
use crate::spec::{
    Claim, ClaimRef, ConfigMapVolume, DownwardItem, DownwardSource, DownwardVolume, EmptyDir, HostPath, InlineCsi,
    KeyProjection, KeyToPath, Kind, ProjectedVolume, Projection, SecretName, SecretVolume, TokenKind, Volume,
    VolumeSource, is_driver_name,
};

const DEFAULT_MODE: u32 = 0o644;
const USE_A_SECRET: &str = "supply it from a Secret if it is needed";

const SOURCES: [&str; 30] = [
    "emptyDir",
    "hostPath",
    "configMap",
    "secret",
    "downwardAPI",
    "projected",
    "persistentVolumeClaim",
    // These two need a cluster.
    "csi",
    "ephemeral",
    // The rest are refused.
    "awsElasticBlockStore",
    "azureDisk",
    "azureFile",
    "cephfs",
    "cinder",
    "fc",
    "flexVolume",
    "flocker",
    "gcePersistentDisk",
    "gitRepo",
    "glusterfs",
    "image",
    "iscsi",
    "nfs",
    "photonPersistentDisk",
    "portworxVolume",
    "quobyte",
    "rbd",
    "scaleIO",
    "storageos",
    "vsphereVolume",
];

/// What a mount may name.
#[derive(Default)]
pub struct Volumes {
    /// Those of faulty volumes too, so that one fault gives one error.
    pub names: HashSet<String>,
    /// Volumes that are left out together with their mounts.
    pub dropped: HashSet<String>,
}

pub fn volumes(pod: &Fields, claims: &[Claim], containers: &HashSet<&str>) -> (Vec<Volume>, Volumes) {
    let claim_names: HashSet<String> = claims.iter().map(|claim| claim.metadata.name.clone()).collect();
    let mut known = Volumes::default();
    let volumes = pod.list("volumes", |field| {
        let fields = field.fields()?;
        let name = fields.require("name", |name| name.unique_name(&names::DNS_LABEL, &mut known.names));
        let source = match fields.at_most_one(&SOURCES) {
            Some((_, source)) if is_injected_token(field) && !fields.is_from_api_server() => {
                let label = "the kube-api-access volume".to_owned();
                field.report.skip(Severity::Notice, label, source.finding(NEEDS_A_CLUSTER, ""));
                known.dropped.extend(name);
                return None;
            }
            Some((kind, field)) => source(kind, &field, containers),
            // An API server fills in emptyDir itself.
            None if fields.is_from_api_server() => {
                field.fail("podward does not know this kind of volume", "use another")
            }
            None => Some(VolumeSource::EmptyDir(EmptyDir::default())),
        };
        // A StatefulSet's claim takes the place of a volume of its name.
        Some(Volume { name: name.filter(|name| !claim_names.contains(name))?, source: source? })
    });
    known.names.extend(claim_names);
    (volumes, known)
}

/// The volume that an API server adds to every pod. Kept, it would wait for ever for the cluster's CA bundle.
fn is_injected_token(volume: &Field) -> bool {
    volume.child("name").as_text().is_some_and(|name| name.starts_with("kube-api-access-"))
        && volume
            .child("projected")
            .child("sources")
            .items()
            .any(|source| !source.child("serviceAccountToken").is_null())
}

fn source(kind: &str, field: &Field, containers: &HashSet<&str>) -> Option<VolumeSource> {
    let fix = match kind {
        "emptyDir" => return empty_dir(field).map(VolumeSource::EmptyDir),
        "hostPath" => return host_path(field).map(VolumeSource::HostPath),
        "configMap" => return config_map(field).map(VolumeSource::ConfigMap),
        "secret" => return secret(field).map(VolumeSource::Secret),
        "downwardAPI" => return downward(field, containers).map(VolumeSource::DownwardApi),
        "projected" => return projected(field, containers).map(VolumeSource::Projected),
        "persistentVolumeClaim" => return claim_ref(field).map(VolumeSource::PersistentVolumeClaim),
        "csi" if field.report.is_from_api_server => return inline_csi(field).map(VolumeSource::Csi),
        "ephemeral" if field.report.is_from_api_server => return Some(VolumeSource::Ephemeral {}),
        "ephemeral" => "use an emptyDir",
        "gitRepo" | "image" => "fill an emptyDir from an init container",
        _ => "mount the storage on the host and use a hostPath, or use a persistentVolumeClaim",
    };
    let scope = if matches!(kind, "csi" | "ephemeral") { " outside a cluster" } else { "" };
    field.fail(format!("podward does not support {kind} volumes{scope}"), fix)
}

fn inline_csi(field: &Field) -> Option<InlineCsi> {
    const DRIVER: names::Rule =
        names::Rule { what: "driver name", fix: "use at most 63 letters, digits, '-' and '.'", allows: is_driver_name };
    const ANY: names::Rule = names::Rule { what: "key", fix: "", allows: |_| true };
    let (fields, mut volume) = (field.fields()?, InlineCsi::default());
    if let Some(attributes) = fields.given("volumeAttributes") {
        attributes.for_each_entry(&ANY, |key, value| {
            volume.volume_attributes.insert(key.to_owned(), value.as_text().unwrap_or_default().to_owned());
        });
    }
    let secret = fields.read("nodePublishSecretRef", |it| it.fields()?.read("name", Field::string));
    Some(InlineCsi {
        read_only: fields.flag("readOnly"),
        fs_type: fields.read("fsType", Field::string).unwrap_or_default(),
        node_publish_secret_ref: secret.map(|name| SecretName { name }),
        driver: fields.require("driver", |driver| driver.name(&DRIVER))?,
        ..volume
    })
}

fn empty_dir(field: &Field) -> Option<EmptyDir> {
    let fields = field.fields()?;
    let medium = fields.read("medium", Field::choice);
    let size_limit = fields.read("sizeLimit", Field::quantity).filter(|limit| limit.value() > 0);
    if size_limit.is_some() && medium.is_none() {
        field.child("sizeLimit").skip(DISK_USE_IS_FREE);
    }
    if size_limit.is_some() && medium.is_some_and(|medium| medium != crate::spec::Medium::Memory) {
        field.child("sizeLimit").skip("only the pod's limit on huge pages bounds such a volume");
    }
    Some(EmptyDir { medium, size_limit })
}

fn host_path(field: &Field) -> Option<HostPath> {
    let fields = field.fields()?;
    let kind = fields.read("type", Field::choice);
    Some(HostPath { path: fields.require("path", |path| path.name(&names::HOST_PATH))?, kind })
}

fn claim_ref(field: &Field) -> Option<ClaimRef> {
    let fields = field.fields()?;
    let read_only = fields.flag("readOnly");
    let claim_name = fields.require("claimName", |name| name.name(&names::DNS_SUBDOMAIN))?;
    field.refers_to(Kind::PersistentVolumeClaim, &claim_name, None);
    Some(ClaimRef { claim_name, read_only })
}

fn config_map(field: &Field) -> Option<ConfigMapVolume> {
    let fields = field.fields()?;
    let default_mode = default_mode(&fields);
    let KeyProjection { name, items, optional } = keys(&fields, Kind::ConfigMap, "name", &mut Files::default())?;
    Some(ConfigMapVolume { name, items, default_mode, optional })
}

fn secret(field: &Field) -> Option<SecretVolume> {
    let fields = field.fields()?;
    let default_mode = default_mode(&fields);
    let KeyProjection { name, items, optional } = keys(&fields, Kind::Secret, "secretName", &mut Files::default())?;
    Some(SecretVolume { secret_name: name, items, default_mode, optional })
}

fn downward(field: &Field, containers: &HashSet<&str>) -> Option<DownwardVolume> {
    let fields = field.fields()?;
    let items = downward_items(&fields, containers, &mut Files::default());
    Some(DownwardVolume { items, default_mode: default_mode(&fields) })
}

fn projected(field: &Field, containers: &HashSet<&str>) -> Option<ProjectedVolume> {
    let fields = field.fields()?;
    let mut files = Files { must_be_unique: true, ..Files::default() };
    let sources = fields.list("sources", |source| projection(source, containers, &mut files));
    Some(ProjectedVolume { sources, default_mode: default_mode(&fields) })
}

fn projection(field: &Field, containers: &HashSet<&str>, files: &mut Files) -> Option<Projection> {
    let kinds = ["configMap", "secret", "downwardAPI", "serviceAccountToken", "clusterTrustBundle", "podCertificate"];
    match field.fields()?.at_most_one(&kinds)? {
        ("configMap", field) => keys(&field.fields()?, Kind::ConfigMap, "name", files).map(Projection::ConfigMap),
        ("secret", field) => keys(&field.fields()?, Kind::Secret, "name", files).map(Projection::Secret),
        ("downwardAPI", field) => {
            Some(Projection::DownwardApi { items: downward_items(&field.fields()?, containers, files) })
        }
        ("serviceAccountToken", field) if field.report.is_from_api_server => token(&field.fields()?, files),
        ("serviceAccountToken", field) => {
            field.warn("only a cluster can supply this, so its file is left out", USE_A_SECRET);
            None
        }
        (_, field) => {
            field.lack("trust bundles or pod certificates", USE_A_SECRET);
            None
        }
    }
}

fn token(fields: &Fields, files: &mut Files) -> Option<Projection> {
    let audience = fields.read("audience", Field::string);
    let expiration_seconds = fields.read("expirationSeconds", |field| field.integer(1..=u64::MAX)).unwrap_or(3600);
    let path = fields.require("path", |path| files.add(path))?;
    Some(Projection::ServiceAccountToken { path, kind: TokenKind { audience, expiration_seconds } })
}

/// The part that ConfigMap and Secret volumes and their projections share.
fn keys(fields: &Fields, kind: Kind, name_field: &'static str, files: &mut Files) -> Option<KeyProjection> {
    let optional = fields.flag("optional");
    let name = fields.require(name_field, |field| {
        let name = field.loose_name(&names::DNS_SUBDOMAIN)?;
        if !optional {
            field.refers_to(kind, &name, None);
        }
        Some(name)
    });
    let items = fields.list("items", |field| {
        let fields = field.fields()?;
        let key = fields.require("key", |key| key.loose_name(&names::DATA_KEY));
        let path = fields.require("path", |path| files.add(path));
        if let Some(name) = name.as_ref().filter(|_| !optional) {
            field.refers_to(kind, name, key.as_deref());
        }
        Some(KeyToPath { mode: fields.get("mode").and_then(mode), key: key?, path: path? })
    });
    Some(KeyProjection { name: name?, items, optional })
}

fn downward_items(fields: &Fields, containers: &HashSet<&str>, files: &mut Files) -> Vec<DownwardItem> {
    fields.list("items", |field| {
        let fields = field.fields()?;
        let path = fields.require("path", |path| files.add(path));
        let mode = fields.get("mode").and_then(mode);
        let source = match fields.exactly_one(&["fieldRef", "resourceFieldRef"])? {
            ("fieldRef", field) => DownwardSource::FieldRef(env::field_ref(&field, Delivery::File)?),
            (_, field) => DownwardSource::ResourceFieldRef(env::resource_ref(&field, Delivery::File, containers)?),
        };
        Some(DownwardItem { path: path?, source, mode })
    })
}

/// The paths that one volume's items write.
#[derive(Default)]
struct Files {
    paths: HashSet<String>,
    /// Kubernetes insists on this only in a projected volume.
    must_be_unique: bool,
}

impl Files {
    fn add(&mut self, field: &Field) -> Option<String> {
        let path = names::path_parts(&field.name(&names::FILE_IN_VOLUME)?).collect::<Vec<_>>().join("/");
        if !self.paths.insert(path.clone()) {
            let (cause, fix) = (format!("two items write {}", quote(&path)), "give each item its own path");
            if self.must_be_unique { field.object_to(cause, fix) } else { field.warn(cause, fix) }
        }
        Some(path)
    }
}

fn default_mode(fields: &Fields) -> u32 {
    fields.get("defaultMode").and_then(mode).unwrap_or(DEFAULT_MODE)
}

fn mode(field: Field) -> Option<u32> {
    match field.count()? {
        mode @ 0..=0o777 => Some(mode),
        mode => field.fail(
            format!("{mode} in decimal is not a file mode from 0 to 0777"),
            "write octal with a leading zero, as in 0644; JSON needs decimal, as in 420",
        ),
    }
}
