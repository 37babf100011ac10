//! ConfigMaps and Secrets. No message here may quote a value.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use crate::manifest::field::Field;
use crate::manifest::fields::Fields;
use crate::manifest::{limits, names};
use crate::spec::{Blob, ConfigMap, Meta, Secret};

pub fn config_map(field: &Field, fields: &Fields, metadata: Meta) -> ConfigMap {
    skip_immutable(fields);
    let data = values(fields, "data", |_, value| value.data().map(str::to_owned), String::new());
    let read_binary = |key: &str, value: &Field| match data.contains_key(key) {
        true => value.fail("the key is also in data", "remove one of the two"),
        false => base64(value, "put plain text under data"),
    };
    let binary_data = values(fields, "binaryData", read_binary, Blob(Vec::new()));
    check_size(field, data.values().map(String::len).chain(binary_data.values().map(|blob| blob.0.len())).sum());
    ConfigMap { metadata, data, binary_data }
}

pub fn secret(field: &Field, fields: &Fields, metadata: Meta) -> Secret {
    skip_immutable(fields);
    let errors_before = field.report.error_count();
    let mut data =
        values(fields, "data", |_, value| base64(value, "put plain text under stringData"), Blob(Vec::new()));
    data.extend(values(fields, "stringData", |_, value| Some(Blob(value.data()?.into())), Blob(Vec::new())));
    check_size(field, data.values().map(|blob| blob.0.len()).sum());
    let r#type = fields.read("type", Field::string).unwrap_or_else(|| "Opaque".to_owned());
    if field.report.error_count() == errors_before {
        check_keys_of_type(&field.child("type"), &r#type, &data);
    }
    Secret { metadata, r#type, data }
}

fn skip_immutable(fields: &Fields) {
    if let Some(field) = fields.get("immutable").filter(|field| field.boolean() == Some(true)) {
        field.skip("edits are not refused");
    }
}

/// A key with nothing after it gets `empty`.
fn values<T: Clone>(
    fields: &Fields,
    name: &'static str,
    read: impl Fn(&str, &Field) -> Option<T>,
    empty: T,
) -> BTreeMap<String, T> {
    let mut values = BTreeMap::new();
    if let Some(field) = fields.given(name) {
        field.for_each_entry(&names::DATA_KEY, |key, field| {
            let value = if field.is_null() { Some(empty.clone()) } else { read(key, field) };
            values.extend(value.map(|value| (key.to_owned(), value)));
        });
    }
    values
}

fn base64(field: &Field, other_fix: &str) -> Option<Blob> {
    let decoded = Blob::try_from(field.data()?.to_owned());
    decoded.map_or_else(|cause| field.fail(cause, format!("encode it, or {other_fix}")), Some)
}

fn check_size(object: &Field, bytes: usize) {
    if bytes > limits::DATA_BYTES {
        let cause = format!("the values are larger than {} MiB in all", limits::DATA_BYTES >> 20);
        object.child("data").error(cause, "split the object, or mount the data with a hostPath volume");
    }
}

fn check_keys_of_type(field: &Field, secret_type: &str, data: &BTreeMap<String, Blob>) {
    let require = |key: &str| {
        if !data.contains_key(key) {
            field.error(format!("a Secret of this type needs the key {key}"), "add it, or use the type Opaque");
        }
    };
    let require_json = |key: &str| {
        require(key);
        if data.get(key).is_some_and(|blob| serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(&blob.0).is_err()) {
            field.error(
                format!("the value of {key} is not a JSON object"),
                "give it the content of Docker's config file",
            );
        }
    };
    match secret_type {
        "kubernetes.io/dockerconfigjson" => require_json(".dockerconfigjson"),
        "kubernetes.io/dockercfg" => require_json(".dockercfg"),
        "kubernetes.io/tls" => ["tls.crt", "tls.key"].into_iter().for_each(require),
        "kubernetes.io/ssh-auth" => require("ssh-privatekey"),
        "kubernetes.io/basic-auth" if !data.contains_key("username") => require("password"),
        "kubernetes.io/service-account-token" if !data.contains_key("token") => {
            field.warn("only a cluster fills in a service account's token", "add the key token if a pod reads it");
        }
        _ => {}
    }
}
