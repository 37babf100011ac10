//! When a pod is the same pod.

use super::*;

const KINDS: [&str; 4] = ["Pod", "Deployment", "StatefulSet", "Job"];

/// A new agent finds the pods as an earlier version has recorded them.
fn upgraded(kind: &'static str, earlier: fn(&mut PodInfo)) -> World {
    let mut old = World::new(kind, "").settled();
    let mut world = World { pods: std::mem::take(&mut old.pods), ..World::new(kind, "") };
    world.pods.values_mut().for_each(earlier);
    world.pods.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| world.tell(name));
    world
}

#[test]
fn a_default_that_is_spelled_out_or_a_field_that_is_ignored_replaces_nothing() {
    for kind in KINDS {
        let mut world = World::new(kind, "").settled();
        assert_eq!(world.edit("v1; dnsPolicy: ClusterFirst, nodeSelector: {a: b}", "").next(), "", "{kind}");
        assert!(world.edit("v1; dnsPolicy: Default", "").roll().contains("-w"), "{kind}");
    }
}

#[test]
fn a_version_that_decodes_otherwise_replaces_nothing_until_there_is_an_edit() {
    let of_format_2: fn(&mut PodInfo) = |info| Arc::make_mut(&mut info.pod).spec.priority = 7;
    let of_format_1: fn(&mut PodInfo) = |info| {
        (info.origin.revision, info.origin.slot) = (None, None);
        Arc::make_mut(&mut info.pod).spec.enable_service_links = Some(true);
    };
    for (kind, earlier) in KINDS.into_iter().flat_map(|kind| [(kind, of_format_1), (kind, of_format_2)]) {
        let mut world = upgraded(kind, earlier);
        assert_eq!(world.next(), "", "{kind}");
        assert!(world.pods.values().all(|pod| pod.origin.revision.is_some()));
        assert!(world.edit("v2", "").roll().contains("-w"), "{kind}");
    }
}

#[test]
fn an_edit_made_while_format_1_was_upgraded_is_seen() {
    for kind in KINDS {
        let mut world = upgraded(kind, |info| info.origin.revision = None);
        assert!(world.edit("v1; hostPID: true", "").roll().contains("-w"), "{kind}");
    }
}

#[test]
fn a_pods_labels_change_in_place_but_its_app_armor_annotation_replaces_it() {
    let mut world = World::new("Pod", "").settled();
    assert_eq!(world.edit("v1", "labels: {tier: web}").next(), "");
    assert_eq!(world.pods["w"].pod.metadata.labels["tier"], "web");
    let profile = "annotations: {container.apparmor.security.beta.kubernetes.io/c: unconfined}";
    assert_eq!(world.edit("v1", profile).next(), "-w");
}

/// Records hold these, so a change here would replace every pod.
#[test]
fn a_revision_and_a_uid_never_change() {
    let identity = |kind| {
        let pod = World::new(kind, "").settled().pods.pop_first().unwrap().1;
        format!("{} {}", serde_json::json!(pod.origin.revision).as_str().unwrap(), pod.uid)
    };
    let expected = [
        "d9eb9555ecdb70a69990832718bd197a 7b2ce24f-d061-0111-afb2-9dcc9342c137",
        "600f47cf1f56e826e1bb644633e0f8a0 a1e77018-3910-23ef-24f9-d81f0898429b",
        "600f47cf1f56e826e1bb644633e0f8a0 99077b81-7aad-aa22-78d7-9713b235bc07",
        "83218e6eaabe7c0ed086aabf0bb2072b 0801c825-7a46-fe68-af53-fdd3ee4a6a5c",
    ];
    assert_eq!(KINDS.map(identity), expected);
}

#[test]
fn resources_that_format_1_ignored_replace_none_of_its_pods_and_change_no_uid() {
    let cases = [
        "v1; resources: {limits: {cpu: 100m}}",
        "v1, resources: {limits: {example.com/gpu: 1}}",
        "v1, resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]",
    ];
    for (kind, written) in KINDS.into_iter().flat_map(|kind| cases.map(|written| (kind, written))) {
        let mut world = upgraded(kind, |info| (info.origin.revision, info.origin.slot) = (None, None));
        assert_eq!(world.edit(written, "").next(), "", "{kind}: {written}");
    }
    let uid = |written| match object("Pod", "w", written, "").object.as_deref() {
        Some(Object::Pod(pod)) => crate::store::format1::pod_uid("owner", pod),
        _ => unreachable!("it is a Pod"),
    };
    assert_eq!(cases.map(uid), ["v1"; 3].map(uid));
}
