//! Owners that want one name or the same room, and changes that concern only some pods.

use super::*;

#[test]
fn two_kinds_of_one_name_both_run_and_each_pod_keeps_its_name() {
    let mut world = World::new("Deployment", "").settled();
    world.others = vec![object("Job", "w", "j", "")];
    assert_eq!(world.edit("v1", "").next(), "+w-job-0:j");
    assert_eq!(world.edit("v2", "").roll(), "+w-0:v2, -w-0:v1");
    assert_eq!([world.edit("v2", "replicas: 0").next(), world.next()], ["-w-0", ""]);
}

#[test]
fn a_pod_object_waits_for_its_name_and_gets_it_once_that_is_free() {
    let mut world = World::new("Deployment", "").settled();
    world.others = vec![object("Pod", "w-0", "p", "")];
    assert_eq!(world.edit("v1", "").next(), "");
    assert_eq!(world.problems(), ["pod default/w-0 of Pod default/w-0 is not started"]);
    assert_eq!(world.edit("v2", "").roll(), "+w-deployment-0:v2, -w-0, +w-0:p");
    assert_eq!(world.problems(), [""; 0]);
}

#[test]
fn only_a_few_refused_replicas_are_made_and_the_rest_follow_when_there_is_room() {
    let mut world = World::with_room("Deployment", "replicas: 0", 20);
    world.others = vec![object("Deployment", "first", "f", "replicas: 19")];
    world.edit("v1", "replicas: 0").next();
    let made = world.edit("v1", "replicas: 1000").next();
    assert_eq!(["+", "!"].map(|mark| made.matches(mark).count()), [1, 16]);
    assert_eq!(world.problems(), ["further pods of Deployment default/w are not listed, and start when there is room"]);

    world.others.clear();
    assert!(!world.edit("v1", "replicas: 20").step().contains('+'), "the room is still held");
    world.next();
    assert_eq!((world.pods.len(), world.pods.values().any(|pod| pod.is_refused)), (20, false));
    assert_eq!(world.problems(), [""; 0]);
}

#[test]
fn a_pod_that_is_replaced_leaves_its_room_to_its_successor() {
    let mut world = World::with_room("Deployment", "", 1).settled();
    world.others = vec![object("Pod", "late", "p", "")];
    assert_eq!(world.edit("v1", "").next(), "!late");
    assert_eq!([world.edit("v2", "").next(), world.next()], ["-w-0", "+w-0:v2"]);
}

#[test]
fn an_edit_of_a_config_map_reaches_only_the_pods_that_use_it() {
    let map = |name, value| {
        document(&format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{k: {value}}}}}"))
    };
    let user = "v1, envFrom: [{configMapRef: {name: used}}]";
    let mut world = World::new("Pod", "");
    let mut set = |used, unused| {
        world.others = vec![object("Pod", "other", "p", ""), map("used", used), map("unused", unused)];
        world.edit(user, "").next()
    };
    assert_eq!([set("a", "a"), set("a", "b"), set("b", "b")], ["=w +w:v1 +other:p", "", "=w"]);
}
