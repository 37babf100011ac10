//! Holds the generator against the table in docs/manifests.md, down to the last field below each row.

#[path = "../../src/manifest/tests/kubernetes_fields.rs"]
mod kubernetes_fields;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::Value;

use super::generate;

/// Honoured, and not generated. Each covers the fields below it.
const EXCUSED: &[(&str, &str)] = &[
    ("imagePullSecrets", "no container sees it, and `images::pull_credentials` has a registry"),
    ("hostUsers", "it needs containerd 2, and `cluster::like_a_kubelet::user_namespaces` runs under both"),
    ("resources", "`cluster::like_a_kubelet::resizing` runs under both"),
    ("containers[].resizePolicy", "the same"),
    ("securityContext.appArmorProfile.localhostProfile", "loading a profile would change the real machine"),
    ("containers[].securityContext.appArmorProfile.localhostProfile", "the same"),
    ("containers[].lifecycle.stopSignal", "the kubelet leaves it to containerd, which ignores it"),
    ("containers[].lifecycle.postStart.httpGet", "it races with the server's start, under either agent"),
    ("containers[].lifecycle.postStart.tcpSocket", "it always fails"),
    ("containers[].lifecycle.preStop.tcpSocket", "the same"),
    ("containers[].readinessProbe.terminationGracePeriodSeconds", "both refuse it"),
    ("containers[].startupProbe.grpc", "the workload has no gRPC; `probes::tcp_grpc` has a server"),
    ("containers[].livenessProbe.grpc", "the same"),
    ("containers[].readinessProbe.grpc", "the same"),
];

fn is_at_or_below(path: &str, row: &str) -> bool {
    path.strip_prefix(row).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn honoured() -> BTreeSet<String> {
    let (_, table) =
        include_str!("../../docs/manifests.md").split_once("\n## Pod fields").expect("the table's heading");
    let mut rows = BTreeMap::new();
    for cells in table.lines().filter(|line| line.starts_with("| `")).map(|row| row.split(" | ").collect::<Vec<_>>()) {
        rows.extend(cells[0].split('`').skip(1).step_by(2).map(|path| (path, cells[1].starts_with("supported"))));
    }
    // A row sorts after those above it, and the nearest counts.
    let is_supported =
        |path: &String| rows.iter().rfind(|(row, _)| is_at_or_below(path, row)).is_some_and(|(_, it)| *it);
    let paths = kubernetes_fields::paths_in::<PodSpec>().into_iter();
    paths.map(|path| path.replace("initContainers[]", "containers[]")).filter(is_supported).collect()
}

fn collect(path: &str, value: &Value, paths: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                let path = format!("{path}.{name}").trim_start_matches('.').to_owned();
                collect(&path, field, paths);
                paths.insert(path.replace("initContainers[]", "containers[]"));
            }
        }
        Value::Array(items) => items.iter().for_each(|item| collect(&format!("{path}[]"), item, paths)),
        _ => {}
    }
}

#[test]
fn every_honoured_field_is_generated_or_excused_by_name() {
    let (honoured, mut generated) = (honoured(), BTreeSet::new());
    (0..300).for_each(|seed| collect("", &generate::case(seed).pod["spec"], &mut generated));
    assert!(honoured.len() > 250, "only {} fields were found", honoured.len());
    for (path, _) in EXCUSED {
        assert!(honoured.contains(*path) && !generated.contains(*path), "{path} needs no excuse");
    }
    let is_excused = |path: &&String| EXCUSED.iter().any(|(excused, _)| is_at_or_below(path, excused));
    let missing: Vec<&String> = honoured.difference(&generated).filter(|path| !is_excused(path)).collect();
    assert!(missing.is_empty(), "no rule of integration/differential/generate gives these: {missing:#?}");
    println!("{} of {} honoured fields are generated", honoured.intersection(&generated).count(), honoured.len());
}
