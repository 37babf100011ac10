//! Rollouts and scaling.

use super::*;

#[test]
fn a_rollout_goes_down_from_the_highest_and_waits_for_each_to_be_available() {
    let spec = "replicas: 2, minReadySeconds: 5";
    let mut world = World::new("Deployment", spec);
    assert_eq!(world.step(), "+w-0:v1 +w-1:v1");
    world.all_ready().wait(5).edit("v2", spec);
    assert_eq!([world.step(), world.step(), world.next(), world.next()], ["-w-1", "", "+w-1:v2", ""]);
    assert_eq!(world.all_ready().wait(2).next(), "");
    assert_eq!(world.review_in(), Some(seconds(3)));
    assert_eq!([world.wait(3).next(), world.next()], ["-w-0", "+w-0:v2"]);
}

#[test]
fn a_fix_or_a_rollback_first_replaces_the_pod_that_is_down() {
    for (kind, image, then) in [("Deployment", "v3", "-w-2"), ("StatefulSet", "v3", "-w-2"), ("Deployment", "v1", "")] {
        let mut world = World::new(kind, "replicas: 3").settled();
        world.change("w-1", |progress| progress.ready_since = None);
        world.edit("broken", "replicas: 3");
        assert_eq!([world.next(), world.next(), world.next()], ["-w-1", "+w-1:broken", ""]);
        world.edit(image, "replicas: 3");
        assert_eq!([world.next(), world.next()], ["-w-1", &format!("+w-1:{image}")]);
        assert_eq!(world.all_ready().next(), then);
    }
}

#[test]
fn only_an_ordered_set_grows_and_shrinks_by_one() {
    let mut world = World::new("StatefulSet", "replicas: 11");
    assert_eq!([world.next(), world.next(), world.all_ready().next()], ["+w-0:v1", "", "+w-1:v1"]);
    let mut world = world.settled();
    world.edit("v1", "replicas: 9");
    assert_eq!([world.step(), world.step(), world.next(), world.next()], ["-w-10", "", "-w-9", ""]);

    let mut world = World::new("StatefulSet", "replicas: 2, podManagementPolicy: Parallel");
    assert_eq!(world.step(), "+w-0:v1 +w-1:v1");
    world.edit("v1", "replicas: 0, podManagementPolicy: Parallel");
    assert_eq!(world.step(), "-w-0 -w-1");
}

#[test]
fn any_pod_can_mount_the_claim_of_a_replica_that_has_yet_to_start() {
    let claims = "volumeClaimTemplates: [{metadata: {name: my-data}, spec: {}}]";
    let mut world = World::new("StatefulSet", &format!("replicas: 1, {claims}"));
    let volumes = "v1, volumeMounts: [{name: d, mountPath: /d}]; \
        volumes: [{name: d, persistentVolumeClaim: {claimName: my-data-w-1}}]";
    world.others.push(object("Pod", "loader", volumes, ""));
    world.edit("v1", &format!("replicas: 1, {claims}")).step();
    assert_eq!(world.data["loader"].len(), 0);
    world.edit("v1", &format!("replicas: 2, {claims}")).step();
    assert_eq!((world.data["loader"].len(), world.pods.contains_key("w-1")), (1, false));
}
