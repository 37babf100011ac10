//! Rollouts and scaling.

use super::*;

const HOST_NETWORK: &str = "; hostNetwork: true";

impl World {
    fn rollout(&mut self) -> Rollout {
        self.settle();
        let Some(Report::Rollout(rollout)) = self.controller.report(&self.key()) else { panic!("it has no rollout") };
        rollout.clone()
    }

    fn image_of(&self, name: &str) -> &str {
        self.pods[name].pod.spec.containers[0].image.as_str()
    }
}

#[test]
fn a_new_pod_takes_the_name_and_is_available_before_its_predecessor_stops() {
    let spec = "replicas: 2, minReadySeconds: 5";
    let mut world = World::new("Deployment", spec);
    assert_eq!(world.step(), "+w-0:v1 +w-1:v1");
    world.all_ready().wait(5).edit("v2", spec);
    assert_eq!([world.step(), world.next()], ["+w-1:v2", ""]);
    assert_eq!((world.image_of("w-1"), world.pods.len()), ("v2", 3));
    assert_eq!(world.all_ready().wait(2).next(), "");
    assert_eq!(world.review_in(), Some(seconds(3)));
    // A predecessor that is stopping holds nothing up.
    assert_eq!(world.wait(3).step(), "-w-1:v1 +w-0:v2");
    assert_eq!(world.all_ready().wait(5).step(), "-w-0:v1");
    assert_eq!(world.rollout().stage, RolloutStage::Complete);
    let events: Vec<_> = world.events.iter().map(|event| event.event.to_string()).collect();
    assert_eq!(events, ["rollout_started", "rollout_complete"]);
}

#[test]
fn each_strategy_sets_its_own_pace() {
    let rolling = |settings| format!("strategy: {{rollingUpdate: {{{settings}}}}}");
    for (kind, replicas, spec, expected) in [
        ("Deployment", 1, String::new(), "+w-0:v2, -w-0:v1"),
        ("Deployment", 4, String::new(), "-w-2:v1 +w-2:v2 +w-3:v2, -w-0:v1 -w-3:v1 +w-0:v2 +w-1:v2, -w-1:v1"),
        ("Deployment", 2, rolling("maxSurge: 100%"), "+w-0:v2 +w-1:v2, -w-0:v1 -w-1:v1"),
        ("Deployment", 2, rolling("maxSurge: 0"), "-w-1, +w-1:v2, -w-0, +w-0:v2"),
        ("Deployment", 2, "strategy: {type: Recreate}".into(), "-w-0 -w-1, +w-0:v2 +w-1:v2"),
        ("Deployment", 2, "paused: true".into(), ""),
        ("StatefulSet", 2, String::new(), "-w-1, +w-1:v2, -w-0, +w-0:v2"),
        ("StatefulSet", 3, "updateStrategy: {rollingUpdate: {partition: 2}}".into(), "-w-2, +w-2:v2"),
        ("StatefulSet", 2, "updateStrategy: {type: OnDelete}".into(), ""),
    ] {
        let mut world = World::new(kind, &format!("replicas: {replicas}")).settled();
        let steps = world.edit("v2", &format!("replicas: {replicas}, {spec}")).roll();
        // A pod that is deleted just before its successor is made has its own name still.
        let plain = |steps: &str| {
            let step = |step: &str| {
                step.split(' ')
                    .map(|it| it.trim_end_matches(":v1"))
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect::<String>()
            };
            steps.split(", ").map(step).collect::<Vec<_>>()
        };
        assert_eq!(plain(&steps), plain(expected), "{kind} {spec}");
    }
}

#[test]
fn a_pod_that_is_held_back_comes_back_at_the_version_that_its_strategy_names() {
    for (kind, spec, image) in [
        ("Deployment", "paused: true", "v1"),
        ("StatefulSet", "updateStrategy: {rollingUpdate: {partition: 1}}", "v1"),
        ("StatefulSet", "updateStrategy: {type: OnDelete}", "v2"),
    ] {
        let mut world = World::new(kind, "").settled();
        assert_eq!(world.edit("v2", spec).step(), "");
        world.pods.clear();
        assert_eq!(world.restart_agent().edit("v2", spec).roll(), format!("+w-0:{image}"), "{spec}");
    }
}

#[test]
fn the_old_pod_stops_first_where_two_cannot_or_should_not_run_together() {
    let claim = |how| {
        format!(
            ", volumeMounts: [{{name: d, mountPath: /d{how}}}]; volumes: [{{name: d, persistentVolumeClaim: {{claimName: c}}}}]"
        )
    };
    for (more, spec, room, stops_first) in [
        (HOST_NETWORK.to_owned(), "", 9, true),
        (
            ", ports: [{containerPort: 80, hostPort: 80}]".to_owned(),
            "strategy: {rollingUpdate: {maxSurge: 1}}",
            9,
            true,
        ),
        (String::new(), "", 1, true),
        (claim(""), "", 9, true),
        (claim(""), "strategy: {rollingUpdate: {maxSurge: 1}}", 9, false),
        (claim(", readOnly: true"), "", 9, false),
    ] {
        let mut world = World::with_room("Deployment", spec, room);
        world.edit(&format!("v1{more}"), spec);
        let mut world = world.settled();
        let first = world.edit(&format!("v2{more}"), spec).step();
        assert_eq!(first.starts_with("-w-0"), stops_first, "{more} {spec}: {first}");
        assert_eq!(first.contains("+w-0"), !stops_first, "{more} {spec}: {first}");
    }
}

#[test]
fn a_pod_that_stops_first_stays_until_its_successor_has_its_image_data_and_room() {
    let secret = "v2, envFrom: [{secretRef: {name: s}}]";
    for kind in ["Pod", "StatefulSet"] {
        for (image, cause) in
            [("missing", "no image"), (secret, "Secret default/s"), ("v2, resources: {requests: {cpu: 2}}", "cpu")]
        {
            let mut world = World::new(kind, "").settled();
            assert_eq!([world.edit(image, "").next(), world.wait(400).next()], ["", ""]);
            assert!(world.problems.values().flatten().any(|problem| problem.cause.contains(cause)), "{kind} {image}");
            world.missing_image = "";
            world.controller.images_changed();
            world.others.push(document("{apiVersion: v1, kind: Secret, metadata: {name: s}}"));
            assert_eq!(world.edit(image, "").step().starts_with("-w"), cause != "cpu", "{kind} {image}");
        }
    }
}

#[test]
fn a_bad_version_stalls_beside_the_old_and_going_back_restarts_nothing() {
    let spec = "replicas: 2, progressDeadlineSeconds: 30";
    let mut world = World::new("Deployment", spec).settled();
    let uid = world.pods["w-1"].uid.clone();
    assert_eq!([world.edit("broken", spec).step(), world.wait(29).step()], ["+w-1:broken", ""]);
    assert_eq!(world.restart_agent().edit("broken", spec).rollout().stage, RolloutStage::Progressing);
    let rollout = world.wait(1).rollout();
    assert_eq!((rollout.stage, rollout.available), (RolloutStage::Stalled, 2));
    assert!(matches!(rollout.obstacle, Some(Obstacle::Pod(pod)) if pod.name == "w-1"));
    assert_eq!(world.edit("worse", spec).step(), "-w-1 +w-1:worse");
    assert_eq!([world.edit("v1", spec).step(), world.next()], ["-w-1", ""]);
    assert_eq!((&world.pods["w-1"].uid, world.pods.len()), (&uid, 2));
    assert_eq!(world.rollout().stage, RolloutStage::Complete);
}

#[test]
fn pods_that_are_down_or_in_doubt_are_not_given_up_for_a_version_that_has_shown_nothing() {
    let mut world = World::new("Deployment", "replicas: 3").settled();
    assert_eq!(world.edit("broken", "replicas: 3").step(), "+w-2:broken");
    // As after a reboot.
    for name in world.pods.keys().cloned().collect::<Vec<_>>() {
        world.change(&name, |progress| progress.ready_since = None);
    }
    assert_eq!(world.step(), "");
    assert_eq!(world.all_ready().change("w-2", |progress| progress.is_in_doubt = true).step(), "");
    assert_eq!(world.change("w-2", |progress| progress.is_in_doubt = false).step(), "-w-2:v1 +w-1:broken");
}

#[test]
fn a_fix_or_a_rollback_first_replaces_the_pod_that_is_down() {
    for (kind, image, then) in [("Deployment", "v3", "-w-2"), ("StatefulSet", "v3", "-w-2"), ("Deployment", "v1", "")] {
        let mut world = World::new(kind, "replicas: 3");
        let edit = |world: &mut World, image| _ = world.edit(&format!("{image}{HOST_NETWORK}"), "replicas: 3");
        edit(&mut world, "v1");
        let mut world = world.settled();
        edit(world.change("w-1", |progress| progress.ready_since = None), "broken");
        assert_eq!([world.next(), world.next(), world.next()], ["-w-1", "+w-1:broken", ""]);
        edit(&mut world, image);
        assert_eq!([world.next(), world.next()], ["-w-1", &format!("+w-1:{image}")]);
        assert_eq!(world.all_ready().next(), then);
    }
    let mut world = World::new("StatefulSet", "replicas: 3");
    assert_eq!([world.step(), world.edit("v2", "replicas: 3").step()], ["+w-0:v1", "-w-0"]);
}

#[test]
fn a_restart_or_a_change_of_values_rolls_pods_of_the_same_template() {
    let mut world = World::new("Deployment", "").settled();
    let (uid, key) = (world.pods["w-0"].uid.clone(), world.key());
    let status = world.controller.restart(&world.store, &key).unwrap();
    world.store.set_status(key, Some(status));
    assert_eq!(world.roll(), "+w-0:v1, -w-0:v1");
    assert_ne!(world.pods["w-0"].uid, uid);
    assert_eq!(world.change("w-0", |progress| progress.has_changed_values = true).step(), "");

    let mut world = World::new("Pod", "annotations: {podward.io/restart-on-change: 'true'}").settled();
    assert_eq!(world.change("w", |progress| progress.has_changed_values = true).roll(), "-w, +w:v1");
}

#[test]
fn the_history_keeps_the_latest_templates_and_renumbers_one_that_comes_back() {
    let mut world = World::new("Deployment", "").settled();
    for image in ["v2", "v3", "v4", "v3"] {
        world.edit(image, "revisionHistoryLimit: 2").roll();
    }
    let stored = world.store.get(&world.key()).unwrap();
    let version = |it| stored.at(it).unwrap().object().unwrap().pod_spec().unwrap().containers[0].image.to_string();
    let versions =
        world.store.history(&world.key()).unwrap().versions.iter().map(|it| format!("{} {}", it.number, version(it)));
    assert_eq!(versions.collect::<Vec<_>>(), ["2 v2", "4 v4", "5 v3"]);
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

#[test]
fn a_surge_does_not_take_the_room_of_a_pod_that_stops_for_its_own_successor() {
    let mut world = World::with_room("Deployment", "replicas: 1", 2).settled();
    world.others = vec![object("Pod", "other", "v1", "")];
    world.edit("v1", "").roll();
    world.others = vec![object("Pod", "other", "v2", "")];
    assert_eq!([world.edit("v1", "").step(), world.edit("v2", "").step()], ["-other", ""]);
    assert_eq!(world.next(), "-w-0 +other:v2");
}

#[test]
fn a_smaller_version_rolls_out_past_a_replica_that_has_no_room() {
    let image = |cpu| format!("v{cpu}, resources: {{requests: {{cpu: {cpu}m}}}}");
    let mut world = World::new("Deployment", "replicas: 3");
    for cpu in [500, 300] {
        world.edit(&image(cpu), "replicas: 3");
        for _ in 0..12 {
            world.next();
            let admitted: Vec<_> = world.pods.iter().filter(|it| !it.1.is_refused).map(|it| it.0.clone()).collect();
            admitted.iter().for_each(|name| _ = world.change(name, |it| it.ready_since = Some(Wall(0))));
        }
    }
    assert_eq!((world.rollout().stage, world.rollout().updated), (RolloutStage::Complete, 3));
}
