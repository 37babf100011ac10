//! `env`, `envFrom`, and the downward API's selectors, which volumes share.

use std::collections::HashSet;

use crate::manifest::diagnostic::{nearest, quote};
use crate::manifest::field::Field;
use crate::manifest::names;
use crate::spec::{
    EnvFrom, EnvFromSource, EnvSource, EnvValue, EnvVar, FieldRef, KeyRef, Kind, OptionalRef, PodField, Quantity,
    ResourceField, ResourceFieldRef,
};

const CPU_DIVISORS: [&str; 2] = ["1m", "1"];
const BYTE_DIVISORS: [&str; 13] = ["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"];

/// Where the downward API delivers a value; each offers fields that the other does not.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Variable,
    File,
}

pub fn variable(field: &Field, containers: &HashSet<&str>) -> Option<EnvVar> {
    if field.as_text().is_some() {
        field.error("expected a mapping, found a string", "write each variable as {name: NAME, value: text}");
        return None;
    }
    let fields = field.private().fields()?;
    let name = fields.require("name", variable_name);
    let value = fields.read("value", Field::string);
    let source = match fields.given("valueFrom") {
        Some(from) if value.is_some() => from.fail("this cannot be combined with value", "keep one of the two"),
        Some(_) => source(&field.child("valueFrom"), containers).map(EnvValue::ValueFrom),
        None => Some(EnvValue::Value(value.unwrap_or_default())),
    };
    Some(EnvVar { name: name?, source: source? })
}

/// The error does not quote the name, which may be a whole `NAME=value`.
fn variable_name(field: &Field) -> Option<String> {
    let name = field.data()?;
    if !name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=') {
        return field.fail("this is not a valid name for a variable", "use printable ASCII other than '='");
    }
    Some(name.to_owned())
}

fn source(field: &Field, containers: &HashSet<&str>) -> Option<EnvSource> {
    let fields = field.fields()?;
    if let Some(file) = fields.get("fileKeyRef") {
        fields.ignore(&["fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef"]);
        return file.fail("podward does not read variables from a volume's file", "use a ConfigMap or a Secret");
    }
    match fields.exactly_one(&["fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef"])? {
        ("fieldRef", field) => field_ref(&field, Delivery::Variable).map(EnvSource::Field),
        ("resourceFieldRef", field) => resource_ref(&field, Delivery::Variable, containers).map(EnvSource::Resource),
        ("configMapKeyRef", field) => key_ref(&field, Kind::ConfigMap).map(EnvSource::ConfigMapKey),
        (_, field) => key_ref(&field, Kind::Secret).map(EnvSource::SecretKey),
    }
}

fn key_ref(field: &Field, kind: Kind) -> Option<KeyRef> {
    let fields = field.fields()?;
    let name = fields.require("name", |name| name.loose_name(&names::DNS_SUBDOMAIN));
    let key = fields.require("key", |key| key.name(&names::DATA_KEY));
    let reference = KeyRef { optional: fields.flag("optional"), name: name?, key: key? };
    if !reference.optional {
        field.refers_to(kind, &reference.name, Some(&reference.key));
    }
    Some(reference)
}

pub fn env_from(field: &Field) -> Option<EnvFrom> {
    let fields = field.fields()?;
    let prefix = fields.read("prefix", variable_name).unwrap_or_default();
    let source = match fields.exactly_one(&["configMapRef", "secretRef"])? {
        ("configMapRef", field) => EnvFromSource::ConfigMapRef(whole_object(&field, Kind::ConfigMap)?),
        (_, field) => EnvFromSource::SecretRef(whole_object(&field, Kind::Secret)?),
    };
    Some(EnvFrom { prefix, source })
}

fn whole_object(field: &Field, kind: Kind) -> Option<OptionalRef> {
    let fields = field.fields()?;
    let optional = fields.flag("optional");
    let name = fields.require("name", |name| name.loose_name(&names::DNS_SUBDOMAIN))?;
    if !optional {
        field.refers_to(kind, &name, None);
    }
    Some(OptionalRef { name, optional })
}

pub fn field_ref(field: &Field, delivery: Delivery) -> Option<FieldRef> {
    let fields = field.fields()?;
    fields.read("apiVersion", |version| version.keyword(&["v1"]));
    fields.require("fieldPath", |path| pod_field(path, delivery)).map(|field_path| FieldRef { field_path })
}

fn pod_field(field: &Field, delivery: Delivery) -> Option<PodField> {
    let path = field.data()?;
    let Ok(pod_field) = PodField::try_from(path.to_owned()) else {
        let fix = match nearest(path, PodField::PLAIN.map(|(name, _)| name)) {
            Some(meant) => format!("did you mean {meant:?}?"),
            None => "use one such as metadata.name, metadata.labels['key'] or status.podIP".to_owned(),
        };
        return field.fail(format!("the downward API does not offer {}", quote(path)), fix);
    };
    match &pod_field {
        PodField::Labels | PodField::Annotations if delivery == Delivery::Variable => {
            field.fail("a variable cannot hold the whole map", format!("pick one entry, as in {path}['key']"))
        }
        _ if delivery == Delivery::File && !path.starts_with("metadata.") => {
            field.fail("a volume can hold only fields of metadata", "pass this field in env")
        }
        PodField::Label(key) if !(names::QUALIFIED_NAME.allows)(key) => invalid_key(field, key),
        PodField::Annotation(key) if !(names::ANNOTATION_KEY.allows)(key) => invalid_key(field, key),
        _ => Some(pod_field),
    }
}

fn invalid_key(field: &Field, key: &str) -> Option<PodField> {
    field.fail(format!("{} is not a valid key", quote(key)), names::QUALIFIED_NAME.fix)
}

pub fn resource_ref(field: &Field, delivery: Delivery, containers: &HashSet<&str>) -> Option<ResourceFieldRef> {
    let fields = field.fields()?;
    let container = match delivery {
        Delivery::Variable => fields.given("containerName"),
        Delivery::File => fields.required("containerName"),
    };
    let container_name = container.and_then(|field| match field.data()? {
        name if containers.contains(name) => Some(name.to_owned()),
        name => field.fail(format!("the pod has no container {}", quote(name)), "name one of its containers"),
    });
    // An API server writes 0 for a divisor that was not given.
    let divisor =
        fields.read("divisor", Field::quantity).filter(|divisor| divisor.value() > 0).unwrap_or(Quantity::ONE);
    let resource = fields.require("resource", Field::choice)?;

    let is_cpu = matches!(resource, ResourceField::CpuLimit | ResourceField::CpuRequest);
    let allowed = if is_cpu { &CPU_DIVISORS[..] } else { &BYTE_DIVISORS };
    if !allowed.contains(&divisor.to_string().as_str()) {
        let fix = format!("use one of {}", allowed.join(", "));
        field.child("divisor").error(format!("{divisor} is not a unit of this resource"), fix);
    }
    Some(ResourceFieldRef { container_name, resource, divisor })
}
