//! Holds the table in docs/manifests.md against the decoder, and both against Kubernetes' own field lists.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps, batch, core};
use serde_json::{Value, json};

use super::kubernetes_fields::paths_in;
use super::{SUPPORTED, clean, loaded, messages, pod};
use crate::manifest::{Severity, parse_json_value};

/// Each path of the table, with the severity of what is said about it; `None` for a supported one.
fn table() -> BTreeMap<&'static str, Option<Severity>> {
    let (_, section) = include_str!("../../../docs/manifests.md").split_once("\n## Pod fields").unwrap();
    let mut table = BTreeMap::new();
    for row in section.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let severity = match cells[2] {
            "supported" => None,
            "skipped with a notice" => Some(Severity::Notice),
            "skipped with a warning" => Some(Severity::Warning),
            "refused" => Some(Severity::Error),
            other => panic!("unknown status {other:?}"),
        };
        for path in cells[1].split(", ").map(|path| path.trim_matches('`')) {
            assert!(table.insert(path, severity).is_none(), "{path} is listed twice");
        }
    }
    table
}

fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

fn set(target: &mut Value, path: &str, value: Value) {
    *path.split('.').fold(target, |target, step| match step.strip_suffix("[]") {
        None => &mut target[step],
        Some(name) => {
            if target[name].is_null() {
                target[name] = json!([{}]);
            }
            &mut target[name][0]
        }
    }) = value;
}

fn has(value: &Value, path: &str) -> bool {
    let Some((step, rest)) = path.split_once('.') else { return !value[path].is_null() };
    match step.strip_suffix("[]") {
        Some(name) => value[name].as_array().is_some_and(|items| items.iter().any(|item| has(item, rest))),
        None => has(&value[step], rest),
    }
}

#[test]
fn the_table_lists_every_field_of_kubernetes_and_no_other() {
    let (table, paths) = (table(), paths_in::<core::v1::PodSpec>());
    let listed_in_full = ["", "securityContext", "containers[]", "containers[].securityContext", "volumes[]"];
    for path in paths.iter().filter(|path| listed_in_full.contains(&parent(path))) {
        assert!(table.contains_key(path.as_str()), "{path} has no row");
    }
    for path in table.keys() {
        assert!(paths.iter().any(|known| known == path), "Kubernetes has no {path}");
    }
}

#[test]
fn supported_fields_are_kept_as_written() {
    fn assert_kept(written: &Value, kept: &Value) {
        match written {
            Value::Object(entries) => entries.iter().for_each(|(key, value)| assert_kept(value, &kept[key])),
            Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| assert_kept(item, &kept[index])),
            scalar => assert_eq!(scalar, kept),
        }
    }
    let specs: Vec<Value> = clean(SUPPORTED).iter().map(|object| json!(object.pod_spec())).collect();
    for (document, spec) in SUPPORTED.split("---\n").zip(&specs) {
        assert_kept(&parse_json_value("f", document.as_bytes()).unwrap()["spec"], spec);
    }
    for (path, _) in table().into_iter().filter(|(_, severity)| severity.is_none()) {
        assert!(specs.iter().any(|spec| has(spec, path)), "{path} is not kept, or the sample lacks it");
    }
}

#[test]
fn other_fields_get_the_message_that_the_table_promises() {
    for (path, severity) in table().into_iter().filter(|(_, severity)| severity.is_some()) {
        let value = match path.rsplit('.').next().unwrap() {
            "serviceAccountName" | "serviceAccount" => json!("robot"),
            "automountServiceAccountToken" | "enableServiceLinks" => json!(true),
            "os" => json!({ "name": "windows" }),
            "seLinuxChangePolicy" => json!("MountOption"),
            "supplementalGroupsPolicy" => json!("Strict"),
            "recursiveReadOnly" => json!("Enabled"),
            _ => json!({ "some": "thing" }),
        };
        let base = pod("volumes: [{name: v}]", "env: [{name: E}], volumeMounts: [{name: v, mountPath: /v}]");
        let mut manifest = parse_json_value("f", base.as_bytes()).unwrap();
        set(&mut manifest["spec"], path, value);

        let loaded = loaded(manifest.to_string());
        let [diagnostic] = &loaded.diagnostics[..] else { panic!("{path}: {:#?}", messages(&loaded)) };
        assert_eq!(Some(diagnostic.severity), severity, "{diagnostic}");
        assert!(diagnostic.path.starts_with(&format!("spec.{}", path.replace("[]", "[0]"))), "{diagnostic}");
        assert_ne!(diagnostic.cause, "unknown field", "{path}");
        assert_eq!(loaded.objects.is_empty(), loaded.has_errors(), "{path}");
    }
}

/// Sets `path` beside a field that does not exist. Only that one may be unknown.
#[track_caller]
fn assert_known(version: &str, kind: &str, path: &str) {
    let mut manifest = json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "x" } });
    set(&mut manifest, &format!("spec.{path}"), Value::Null);
    set(&mut manifest, &format!("{}.madeUpField", parent(&format!("spec.{path}"))), json!(1));
    let loaded = loaded(manifest.to_string());
    let unknown = loaded.diagnostics.iter().filter(|diagnostic| diagnostic.cause == "unknown field").count();
    assert_eq!(unknown, 1, "{kind} {path}: {:#?}", messages(&loaded));
}

#[test]
fn everything_below_a_supported_field_is_known_and_checked() {
    let table = table();
    let is_inside_unsupported = |path: &str| {
        let path = path.replace("initContainers[]", "containers[]");
        (table.iter().filter(|(_, severity)| severity.is_some()))
            .any(|(row, _)| path.strip_prefix(row).is_some_and(|rest| rest.starts_with(['.', '['])))
    };
    let paths: Vec<_> =
        paths_in::<core::v1::PodSpec>().into_iter().filter(|path| !is_inside_unsupported(path)).collect();
    assert!(paths.len() > 400, "only {} paths", paths.len());
    paths.iter().for_each(|path| assert_known("v1", "Pod", path));
}

#[test]
fn every_field_of_the_other_kinds_is_known() {
    let kinds = [
        ("apps/v1", "Deployment", paths_in::<apps::v1::DeploymentSpec>()),
        ("apps/v1", "ReplicaSet", paths_in::<apps::v1::ReplicaSetSpec>()),
        ("apps/v1", "DaemonSet", paths_in::<apps::v1::DaemonSetSpec>()),
        ("apps/v1", "StatefulSet", paths_in::<apps::v1::StatefulSetSpec>()),
        ("batch/v1", "Job", paths_in::<batch::v1::JobSpec>()),
        ("v1", "ReplicationController", paths_in::<core::v1::ReplicationControllerSpec>()),
        ("v1", "PersistentVolumeClaim", paths_in::<core::v1::PersistentVolumeClaimSpec>()),
    ];
    for (version, kind, paths) in kinds {
        paths.iter().filter(|path| !path.contains('.')).for_each(|path| assert_known(version, kind, path));
    }
}
