//! The pods that a stopped kubelet has left.

use super::*;
use crate::manifest::{FileState, FolderUpdate};
use crate::store::BoundPod;

const UID: &str = "39031039-bc17-d54f-db9d-c2ca0893cdf3";
const OTHER_UID: &str = "11111111-bc17-d54f-db9d-c2ca0893cdf3";
const WITH_PORT: &str = "v1, ports: [{containerPort: 80, hostPort: 80}]";

fn key(name: &str) -> PodKey {
    PodKey { namespace: "default".into(), name: name.into() }
}

fn pod(name: &str, image: &str) -> Arc<Pod> {
    let text = format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{nodeName: n1, containers: [{{name: c, image: {image}}}]}}}}"
    );
    Arc::new(manifest::read_bound_pod(&manifest::parse_json_value("", text.as_bytes()).unwrap()).0.unwrap())
}

fn left(uid: &str, name: &str, image: &str, is_up: bool) -> (String, KubeletPod) {
    let resources = PodResources { sandboxes: vec![(uid.into(), is_up)], ..PodResources::none(key(name)) };
    (uid.into(), KubeletPod { resources, outline: pod(name, image) })
}

/// The Node `n`, with a manifest of the Pod `w`. Its runtime has yet to be listed.
fn node(image: &str) -> World {
    let mut world = World::new("Pod", "");
    world.edit(image, "");
    (world.controller.settings.node_name, world.controller.orphans) = (Some("n".into()), Orphans::default());
    world.controller.expect_kubelet_pods("n");
    world
}

impl World {
    fn list(&mut self, pods: &[(String, KubeletPod)]) -> String {
        self.controller.kubelet_pods_listed(pods.iter().cloned().collect());
        self.controller.listed(Some(Inventory::new()));
        self.step()
    }

    fn bind(&mut self, name: &str, uid: &str, change: impl FnOnce(&mut BoundPod)) -> &mut Self {
        let (pod, closed_gates) = (Some(pod(name, "bound")), Vec::new());
        let mut bound = BoundPod {
            placement: crate::store::Placement::Fits,
            uid: uid.into(),
            pod,
            before_resize: None,
            closed_gates,
            deletion: None,
            has_ended: false,
            created: 0,
            tolerates_memory_pressure: false,
        };
        change(&mut bound);
        self.store.bind(&key(name), Some(bound));
        self
    }

    fn inherited(&self, name: &str) -> Option<&str> {
        self.pods[name].origin.inherited.as_ref().map(|copy| copy.uid.as_str())
    }
}

#[test]
fn no_pod_is_made_until_the_runtime_has_told_what_the_kubelet_left() {
    let mut world = node("v1");
    world.controller.listed(None);
    assert_eq!(world.step(), "");
    assert_eq!(world.list(&[]), "+w-n:v1");
}

#[test]
fn a_static_pod_is_stopped_before_its_new_copy_starts_also_across_a_crash() {
    let (mut world, theirs) = (node("v1"), [left("abc", "w-n", "old", true)]);
    assert_eq!((world.list(&theirs).as_str(), world.inherited("w-n")), ("-w-n +w-n:v1", Some("abc")));
    // The record was written before the deletion.
    world.pods.get_mut("w-n").unwrap().is_deleted = false;
    world.restart_agent().edit("v1", "").controller.settings.node_name = Some("n".into());
    world.controller.expect_kubelet_pods("n");
    assert_eq!(world.list(&theirs), "-w-n");
    assert_eq!((world.next().as_str(), world.inherited("w-n")), ("+w-n:v1", None));
    // A listing from before its end.
    assert_eq!(world.list(&theirs), "");
}

#[test]
fn a_static_pod_runs_on_while_its_manifest_names_an_image_that_cannot_be_had() {
    assert_eq!(node("missing").list(&[left("abc", "w-n", "old", true)]), "+w-n:missing");
}

#[test]
fn a_static_pod_whose_containers_the_manifest_lacks_is_stopped_by_its_outline() {
    let (mut world, (uid, mut theirs)) = (node("v1"), left("abc", "w-n", "old", true));
    Arc::make_mut(&mut theirs.outline).spec.containers[0].name = "renamed".into();
    assert_eq!([world.list(&[(uid, theirs)]), world.next()], ["-w-n +w-n:old", "+w-n:v1"]);
}

#[test]
fn a_static_pod_that_is_down_is_only_cleared_away() {
    let mut world = node("v1");
    world.list(&[left("abc", "w-n", "old", false)]);
    let cleared = world.pods.values().find(|pod| pod.origin.inherited.is_some()).unwrap();
    assert!(cleared.is_deleted && !world.pods["w-n"].is_deleted && world.inherited("w-n").is_none());
}

#[test]
fn a_bound_pod_is_adopted_and_one_that_is_not_bound_goes_only_once_that_is_certain() {
    let mut world = node("v1");
    assert_eq!(world.list(&[left(UID, "a", "old", true), left(OTHER_UID, "b", "old", true)]), "+w-n:v1");
    assert!(world.controller.may_inherit(UID));
    assert_eq!((world.bind("a", UID, |_| {}).step().as_str(), world.inherited("a")), ("+a:bound", Some(UID)));
    world.store.mark_listed();
    assert_eq!(world.step(), "-b +b:old");
}

#[test]
fn a_namesake_starts_once_the_kubelets_pod_has_gone() {
    let mut world = node("v1");
    world.bind("a", OTHER_UID, |_| {}).store.mark_listed();
    assert_eq!(world.list(&[left(UID, "a", "old", true)]), "-a +a:old +w-n:v1");
    assert_eq!((world.next().as_str(), world.pods["a"].uid.as_str()), ("+a:bound", OTHER_UID));
}

#[test]
fn a_host_port_is_waited_for_and_the_wait_is_explained() {
    let mut world = node(WITH_PORT);
    assert_eq!(world.list(&[left(UID, "a", WITH_PORT, true)]), "");
    assert_eq!(world.problems(), ["pod default/w-n waits"]);
    world.store.mark_listed();
    assert_eq!((world.step().as_str(), world.problems().len()), ("-a +a:v1", 0));
    assert_eq!(world.next(), "+w-n:v1");
}

#[test]
fn a_deleted_pod_is_stopped_by_its_spec_and_one_that_podward_cannot_run_is_left_running() {
    let mut world = node("v1");
    world.bind("a", UID, |it| it.deletion = Some(5)).bind("b", OTHER_UID, |it| it.pod = None).store.mark_listed();
    assert_eq!(world.list(&[left(UID, "a", "old", true), left(OTHER_UID, "b", "old", true)]), "-a +w-n:v1 +a:bound");
    assert_eq!(world.problems(), ["the kubelet's pod default/b runs on unattended"]);
    assert_eq!(world.bind("b", OTHER_UID, |it| (it.pod, it.deletion) = (None, Some(5))).step(), "-b +b:old");
}

#[test]
fn a_static_pod_without_a_manifest_runs_on_while_a_file_is_refused() {
    let mut world = node("v1");
    let mut folder = |state| {
        world
            .store
            .update_folder("/".as_ref(), FolderUpdate { files: vec![("/g".into(), state)], ..Default::default() });
        world.list(&[left("abc", "etcd-n", "old", true)])
    };
    assert!(!folder(FileState::Refused("bad".into())).contains("etcd"));
    assert_eq!(folder(FileState::Valid(Vec::new(), Vec::new())), "-etcd-n +etcd-n:old");
}

#[test]
fn a_static_pod_without_a_manifest_runs_on_while_a_file_has_another_ending() {
    let mut world = node("v1");
    let mut folder = |skips_a_file| {
        world.store.update_folder("/".as_ref(), FolderUpdate { skips_a_file, ..Default::default() });
        world.list(&[left("abc", "etcd-n", "old", true)])
    };
    assert!(!folder(true).contains("etcd"));
    assert_eq!(folder(false), "-etcd-n +etcd-n:old");
}

#[test]
fn a_static_pod_runs_on_while_its_manifest_asks_for_more_than_the_node_has() {
    let mut world = node("v1, resources: {requests: {cpu: 9000}}");
    assert!(!world.list(&[left("abc", "w-n", "old", true)]).contains("-w-n"));
}

#[test]
fn what_podward_left_for_a_kubelet_is_not_removed_from_under_that_kubelets_copy() {
    let mut world = node("v1");
    world.step();
    for _ in 0..3 {
        world.controller.kubelet_pods_listed([left(UID, "a", "old", true)].into());
        world.controller.listed(Some([(UID.into(), left(UID, "a", "old", false).1.resources)].into()));
        assert!(!world.step().contains('~'));
    }
}
