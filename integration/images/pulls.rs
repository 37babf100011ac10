//! Pulling images from a registry on loopback.

use crate::harness::*;

/// Writes the image's `/version` to the journal as the name of a hook.
fn reporting(image: &str) -> Container {
    workload("app").image(image).post_start(exec(&["sh", "-c", "/workload hook $(cat /version)"]))
}

fn push(registry: &Registry, name: &str, version: &str) -> String {
    let image = Image::named(&Registry::reference(name)).with_file("version", version);
    registry.push(&image);
    image.name
}

#[test]
fn if_not_present_pulls_once_and_always_pulls_at_every_start() {
    on_node(|node| {
        let (registry, agent) = (Registry::start(), node.agent());
        // The tags choose the default policies.
        let pods = [("pinned", "pinned:1"), ("floating", "floating:latest")]
            .map(|(pod, image)| agent.start(manifest(pod).app(reporting(&push(&registry, image, "old")))));
        push(&registry, "pinned:1", "new");
        push(&registry, "floating:latest", "new");
        for pod in &pods {
            pod.exit("app", 1);
            pod.wait_for_nth(2, "app hook");
        }
        assert_eq!(pods[0].details("app hook"), ["old", "old"]);
        assert_eq!(pods[1].details("app hook"), ["old", "new"]);
    });
}

#[test]
fn never_does_not_ask_the_registry_and_starts_once_the_image_is_there() {
    on_node(|node| {
        let registry = Registry::start();
        let image = push(&registry, "unasked:1", "pushed");
        let pod = node.agent().add(manifest("offline").app(reporting(&image).pull("Never")));
        pod.wait_for_state("app", "waiting ErrImageNeverPull");

        node.containerd().import(&[Image::named(&image).with_file("version", "imported")]);
        pod.wait_for("app hook imported");
        assert_eq!(registry.pulls("unasked:1"), 0);
    });
}

#[test]
fn a_failing_pull_backs_off_and_succeeds_once_the_image_exists() {
    on_node(|node| {
        let (registry, agent) = (Registry::start(), node.agent());
        let added = now();
        let pod = agent.add(manifest("early").restart("Never").app(reporting(&Registry::reference("late:1"))));
        let status = pod.wait_for_state("app", "waiting ImagePullBackOff");
        assert_eq!(status.phase(), "Pending");
        assert_contains(agent.wait_for_event("pull_failed"), &["late:1", "not found"]);

        let first_try = registry.pulls("late:1");
        wait_until("a second try", || registry.pulls("late:1") > first_try);
        assert_between("the second try", now() - added, 10.0..);
        push(&registry, "late:1", "pushed");
        assert_between("the third try", pod.wait_for("app start") - added, 30.0..);
    });
}

#[test]
fn a_registry_that_wants_a_password_fails_the_pull_with_that_cause() {
    on_node(|node| {
        let (registry, agent) = (Registry::start_with_password(), node.agent());
        let pod = agent.add(manifest("locked-out").app(reporting(&push(&registry, "guarded:1", "pushed"))));
        assert_contains(agent.wait_for_event("pull_failed"), &["guarded:1", "authoriz"]);
        pod.wait_for_state("app", "waiting ImagePullBackOff");
    });
}

#[test]
fn a_hung_pull_holds_up_no_other_pod_and_a_delete_cancels_it() {
    on_node(|node| {
        let (hanging, registry, agent) = (HangingRegistry::start(), Registry::start(), node.agent());
        let pod = manifest("stuck").grace(300).sidecar(workload("proxy"));
        let pod = agent.add(pod.app(workload("app").image(&hanging.image)));
        wait_until("the pull", || hanging.waiting_requests() > 0);
        agent.start(manifest("other").app(reporting(&push(&registry, "other:1", "pushed")))).delete_and_wait();

        pod.delete_and_wait();
        pod.assert_count("proxy signal", 1);
        wait_until("containerd hangs up", || hanging.waiting_requests() == 0);
        node.assert_nothing_left();
    });
}
