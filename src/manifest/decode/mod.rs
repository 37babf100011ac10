//! Reads a document into the types of `spec`, with Kubernetes' defaults and validation.
//!
//! After a fault a decoder carries on with a default in the faulty value's place. An object with any error is
//! discarded whole, so such a default is never seen.

mod claim;
mod container;
mod cron_job;
mod data;
mod dns;
mod endpoints;
mod env;
mod handler;
mod job;
mod meta;
mod mount;
mod persistent_volume;
mod pod;
mod ports;
mod resources;
mod security;
mod selector;
mod service;
mod size;
mod strategy;
mod volume;
mod workload;

use super::diagnostic::{nearest, quote};
use super::field::Field;
use super::references::Reference;
use super::yaml::{self, Value};
use crate::spec::{AnyKey, Claim, Job, Kind, Meta, Object, ObjectKey, Pod};

const KINDS: [(&str, Kind); 15] = [
    ("Pod", Kind::Pod),
    ("Deployment", Kind::Deployment),
    ("ReplicaSet", Kind::ReplicaSet),
    ("ReplicationController", Kind::ReplicationController),
    ("StatefulSet", Kind::StatefulSet),
    ("DaemonSet", Kind::DaemonSet),
    ("Job", Kind::Job),
    ("CronJob", Kind::CronJob),
    ("ConfigMap", Kind::ConfigMap),
    ("Secret", Kind::Secret),
    ("PersistentVolumeClaim", Kind::PersistentVolumeClaim),
    ("PersistentVolume", Kind::PersistentVolume),
    ("Service", Kind::Service),
    ("Endpoints", Kind::Endpoints),
    ("EndpointSlice", Kind::EndpointSlice),
];
const RETIRED_VERSIONS: [&str; 5] =
    ["extensions/v1beta1", "apps/v1beta1", "apps/v1beta2", "batch/v1beta1", "batch/v2alpha1"];

pub struct Decoded<'a> {
    pub key: AnyKey,
    pub whole: Field<'a>,
    /// `None` if it has errors, or is of a kind that podward does not act on.
    pub object: Option<Object>,
    pub references: Vec<Reference>,
}

pub fn document<'a>(field: &Field<'a>, default_namespace: &str, emit: &mut dyn FnMut(Decoded<'a>)) {
    item(field, None, default_namespace, emit);
}

/// `implied` is the kind of a typed list such as `PodList`, whose items need not state theirs.
fn item<'a>(field: &Field<'a>, implied: Option<Kind>, default_namespace: &str, emit: &mut dyn FnMut(Decoded<'a>)) {
    let errors_before = field.report.error_count();
    match identify(field, implied) {
        Some(Content::Object(kind)) => {
            if let Some(mut decoded) = object(field, kind, default_namespace) {
                decoded.object.take_if(|_| field.report.error_count() > errors_before);
                emit(decoded);
            }
        }
        Some(Content::List(implied)) => {
            // A Secret's line that has lost its indentation lands here.
            let Some(fields) = field.private().fields() else { return };
            fields.ignore(&["apiVersion", "kind", "metadata"]);
            if fields.given("items").is_some() {
                field.child("items").list(|entry| {
                    item(entry, implied, default_namespace, emit);
                    Some(())
                });
            }
        }
        Some(Content::Skipped(kind)) => skipped(field, kind, default_namespace).into_iter().for_each(emit),
        None => {}
    }
}

/// Such an object is not validated. Without a name it cannot be stored.
fn skipped<'a>(field: &Field<'a>, kind: String, default_namespace: &str) -> Option<Decoded<'a>> {
    const MAX_NAME_LENGTH: usize = 253;
    let text =
        |name| field.child("metadata").child(name).as_text().filter(|it| (1..=MAX_NAME_LENGTH).contains(&it.len()));
    let (namespace, name) = (text("namespace").unwrap_or(default_namespace).to_owned(), text("name")?.to_owned());
    let key = AnyKey::Skipped { kind, namespace, name };
    Some(Decoded { key, whole: field.clone(), object: None, references: Vec::new() })
}

enum Content {
    Object(Kind),
    List(Option<Kind>),
    Skipped(String),
}

fn kind_named(name: &str) -> Option<Kind> {
    KINDS.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind)
}

/// What the document holds, unless it is at fault.
fn identify(field: &Field, implied: Option<Kind>) -> Option<Content> {
    if !matches!(field.value, Value::Map(_)) {
        let cause = format!("expected a Kubernetes object, found {}", field.value.describe());
        return field.fail(cause, "write apiVersion, kind and metadata at the top level, and --- between objects");
    }
    let (kind_field, version_field) = (field.child("kind"), field.child("apiVersion"));
    if kind_field.value.is_empty() {
        let missing = || kind_field.fail("the document has no kind", "add one, such as kind: Pod");
        return implied.map(Content::Object).or_else(missing);
    }
    let name = kind_field.data()?;
    let version = if version_field.is_null() { "" } else { version_field.data()? };

    // A group with a dot is someone else's, and its `Job` is not ours.
    let is_foreign = |group: &&str| group.contains('.') && *group != "discovery.k8s.io";
    let group = version.split_once('/').map(|(group, _)| group).filter(is_foreign);
    if group.is_none() {
        if let Some(kind) = kind_named(name) {
            if !(version.is_empty() && implied == Some(kind)) && kind != Kind::PersistentVolume {
                check_version(&version_field, version, kind);
            }
            return Some(Content::Object(kind));
        }
        let item_kind = name.strip_suffix("List").and_then(kind_named);
        if name == "List" || item_kind.is_some() {
            return Some(Content::List(item_kind));
        }
        let known = KINDS.iter().map(|(known, _)| *known).chain(["List"]);
        if let Some(meant) = nearest(name, known) {
            return kind_field.fail(format!("{} is not a kind", quote(name)), format!("did you mean {meant:?}?"));
        }
    }
    if name.len() > 63 || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return kind_field.fail(format!("{} is not a kind", quote(name)), "write one word, such as Pod");
    }
    let object_name = field.child("metadata").child("name").as_text().map(quote);
    let label = object_name.map_or_else(|| name.to_owned(), |object_name| format!("{name} {object_name}"));
    super::skipped_kinds::report(field, name, group, label);
    Some(Content::Skipped(group.map_or(name.to_owned(), |group| format!("{name}.{group:.253}"))))
}

fn check_version(field: &Field, version: &str, kind: Kind) {
    let current = kind.api_version();
    let fix = format!("write apiVersion: {current}");
    if version.is_empty() {
        field.error("the document has no apiVersion", fix);
    } else if RETIRED_VERSIONS.contains(&version) {
        let selector = if current == "apps/v1" { ", which needs a spec.selector" } else { "" };
        field.error(format!("Kubernetes has retired {version}"), fix + selector);
    } else if version != current {
        let fix = if yaml::looks_like_template(version) { yaml::RENDER_THE_TEMPLATE } else { &fix };
        field.error(format!("{} has no kind {kind:?}", quote(version)), fix);
    }
}

fn object<'a>(field: &Field<'a>, kind: Kind, default_namespace: &str) -> Option<Decoded<'a>> {
    if kind == Kind::PersistentVolume {
        let Some(Decoded { key, .. }) = skipped(field, String::new(), default_namespace) else {
            field.warn("a PersistentVolume without a name is skipped", "set metadata.name");
            return None;
        };
        let metadata = Meta { name: key.name().into(), namespace: key.namespace().into(), ..Meta::default() };
        let (volume, references) = field.report.for_object(|| persistent_volume::volume(field, metadata));
        let object = Object::PersistentVolume(volume);
        return Some(Decoded {
            key: AnyKey::Known(object.key()),
            whole: field.clone(),
            object: Some(object),
            references,
        });
    }
    let field = if kind == Kind::Secret { field.private() } else { field.clone() };
    let (decoded, references) = field.report.for_object(|| {
        let fields = field.fields()?;
        fields.ignore(&["apiVersion", "kind", "status"]);
        let metadata = fields.require("metadata", |field| meta::object_meta(field, kind, default_namespace));
        let key = metadata.as_ref().map(|meta| ObjectKey::new(kind, &meta.namespace, &meta.name));
        let metadata = metadata.unwrap_or_default();
        let workload = |metadata| fields.require("spec", |spec| workload::workload(spec, kind, metadata));
        let object = match kind {
            Kind::Pod => (fields.require("spec", |spec| pod::spec(spec, &field.child("metadata"), &[])))
                .map(|spec| Object::Pod(Pod { metadata, spec })),
            Kind::Deployment => workload(metadata).map(Object::Deployment),
            Kind::ReplicaSet => workload(metadata).map(Object::ReplicaSet),
            Kind::ReplicationController => workload(metadata).map(Object::ReplicationController),
            Kind::StatefulSet => workload(metadata).map(Object::StatefulSet),
            Kind::DaemonSet => workload(metadata).map(Object::DaemonSet),
            Kind::Job => fields.require("spec", job::spec).map(|spec| Object::Job(Job { metadata, spec })),
            Kind::CronJob => {
                fields.require("spec", |spec| cron_job::cron_job(spec, metadata)).map(|it| Object::CronJob(it.into()))
            }
            Kind::ConfigMap => Some(Object::ConfigMap(data::config_map(&field, &fields, metadata))),
            Kind::Secret => Some(Object::Secret(data::secret(&field, &fields, metadata))),
            Kind::PersistentVolumeClaim => {
                let claim = fields.read("spec", claim::spec).unwrap_or_default();
                Some(Object::PersistentVolumeClaim(Claim { metadata, ..claim }))
            }
            Kind::Service => fields.require("spec", |spec| service::service(spec, metadata)).map(Object::Service),
            Kind::Endpoints => Some(Object::Endpoints(endpoints::endpoints(&field, &fields, metadata))),
            Kind::EndpointSlice => Some(Object::EndpointSlice(endpoints::slice(&field, &fields, metadata))),
            Kind::PersistentVolume => unreachable!("it is not validated"),
        };
        Some((key?, object))
    });
    let (key, object) = decoded?;
    Some(Decoded { key: AnyKey::Known(key), whole: field, object, references })
}
