//! Tests of reading manifests, from bytes to objects and diagnostics.

mod field_table;
mod file_forms;
mod file_sets;
mod fuzz;
mod kubernetes_fields;
mod mutations;
mod objects;
mod pods;
mod secrecy;
mod services;
mod skipped;
mod traps;

use super::{Loaded, load};
use crate::spec::Object;

const SHOP: &str = include_str!("samples/shop.yaml");
const SUPPORTED: &str = include_str!("samples/supported.yaml");
const EXPORTED: &str = include_str!("samples/exported.yaml");

fn loaded(text: impl AsRef<[u8]>) -> Loaded {
    load("f.yaml", text.as_ref())
}

fn messages(loaded: &Loaded) -> Vec<String> {
    loaded.diagnostics.iter().map(ToString::to_string).collect()
}

/// The objects of a text that must give no diagnostic.
#[track_caller]
fn clean(text: impl AsRef<[u8]>) -> Vec<Object> {
    let loaded = loaded(text);
    assert_eq!(messages(&loaded), [""; 0]);
    loaded.objects
}

/// Asserts that `text` gives one diagnostic, which holds `expected`, and that only an error costs it its object.
#[track_caller]
fn assert_says(text: &str, expected: &str) {
    let loaded = loaded(text);
    let messages = messages(&loaded);
    assert!(
        messages.len() == 1 && messages[0].contains(expected),
        "wanted {expected:?}, got {messages:#?} for {text:.900}"
    );
    assert_eq!(loaded.objects.is_empty(), loaded.has_errors(), "{text:.900}");
}

/// A pod with one container. Both arguments are more entries for a flow mapping.
fn pod(spec: &str, container: &str) -> String {
    let containers = format!("[{{name: c, image: i, {container}}}]");
    format!("{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {{containers: {containers}, {spec}}}}}")
}
