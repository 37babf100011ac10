//! Claims whose data is in a PersistentVolume's folder.

use serde_json::{Value, json};

use crate::harness::*;

fn folder(name: &str) -> String {
    format!("{}/volumes/{name}", paths::SCRATCH)
}

/// Its folder has a file `origin` that holds the name.
fn volume(name: &str) -> Value {
    paths::write(format!("{}/origin", folder(name)), name);
    object(
        "PersistentVolume",
        name,
        json!({"spec": {"capacity": {"storage": "1Gi"}, "hostPath": {"path": folder(name)}}}),
    )
}

fn claim_of(name: &str) -> Value {
    let mut claim = claim(name);
    claim["spec"]["volumeName"] = json!(name);
    claim
}

fn user(name: &str) -> Manifest {
    let source = json!({"persistentVolumeClaim": {"claimName": name}});
    manifest(name).volume("data", source).app(workload("app").mounting(&["data"]))
}

fn origin(pod: &Pod) -> String {
    pod.wait_until_ready();
    pod.inside("app", "cat /data/origin 2>/dev/null || echo none")
}

#[test]
fn a_claim_gets_the_folder_of_its_volume_and_a_pod_keeps_it() {
    on_node(|node| {
        let agent = node.agent_with_short_back_off();
        let mut reserved = volume("reserved");
        reserved["metadata"]["namespace"] = json!("other");
        reserved["spec"]["claimRef"] = json!({"namespace": "default", "name": "owner"});
        let late = agent.add(user("late"));
        agent.put("claims", &[claim_of("late"), claim("owner"), reserved, user("owner").object()]);
        assert_eq!(origin(&Pod::named("owner")), "reserved");
        late.wait_until("the cause", |pod| pod.container("app").waiting_message().contains("PersistentVolume late"));
        assert_eq!(node.apply(&[volume("late")]), "persistentvolume/late created\n");
        assert_eq!(origin(&late), "late");

        node.ask("delete pv late");
        late.exit("app", 1);
        late.wait_for_restart("app", 1);
        assert_eq!(origin(&late), "late");
        late.delete_and_wait();
        assert_eq!(paths::read(format!("{}/origin", folder("late"))), "late");

        // While its volume is missing, a claim does not fall back on an empty folder.
        agent.put("claims", &[claim("owner")]);
        Pod::named("owner").wait_until_gone();
        let waits = |pod: &Status| pod.container("app").waiting_message().contains("has had does not exist");
        agent.add(user("owner")).wait_until("the cause", waits);
    });
}

#[test]
fn check_warns_of_a_claim_that_would_not_get_the_volume() {
    on_bare_node(|node| {
        let check = |objects: &[Value]| {
            let file = paths::write("all.json", json!({"kind": "List", "items": objects}).to_string());
            let output = node.podward(&["check", "--strict", &file]).finish();
            (output.code.unwrap(), output.stdout + &output.stderr)
        };
        assert_eq!(check(&[volume("a"), claim_of("a")]).0, 0);
        assert_eq!(check(&[claim_of("pvc-0f3a")]).0, 0);
        let remote = object("PersistentVolume", "a", json!({"spec": {"nfs": {"server": "a.test", "path": "/"}}}));
        for (objects, cause) in [
            (vec![claim_of("a")], "PersistentVolume \"a\" is not in the given files"),
            (vec![volume("a"), claim("a")], "set volumeName"),
            (vec![remote, claim_of("a")], "only a hostPath or local volume"),
        ] {
            let (code, output) = check(&objects);
            assert_eq!(code, 1, "{output}");
            assert_contains(output, &["warning", cause]);
        }
    });
}

/// `scripts/test` builds the release that this is named after. It skipped PersistentVolumes.
mod from_d60d24b {
    use super::*;

    #[test]
    fn after_an_upgrade_nothing_restarts_and_a_claim_with_data_keeps_it() {
        on_node(|node| {
            node.install_release("d60d24b");
            let mut agent = node.agent();
            let objects = ["full", "empty"].map(|name| [volume(name), claim_of(name), user(name).object()]);
            agent.put("all", &objects.concat());
            let pods = ["full", "empty"].map(Pod::named);
            assert_eq!(pods.each_ref().map(origin), ["none", "none"]);
            pods[0].inside("app", "echo its own > /data/origin");
            let instances =
                || pods.each_ref().map(|pod| (pod.status().uid().to_owned(), pod.container("app").id().to_owned()));
            let before = instances();

            agent.kill();
            node.upgrade();
            let agent = node.agent();
            holds_for(1.0, "both run on", || instances() == before);
            // Its other containers could be writing where it did.
            pods[1].exit("app", 1);
            pods[1].wait_for_restart("app", 1);
            assert_eq!(origin(&pods[1]), "none");

            agent.put("all", &objects.map(|objects| objects[..2].to_vec()).concat());
            wait_until("no pods", || agent.pods().is_empty());
            assert_eq!(["full", "empty"].map(|name| origin(&agent.add(user(name)))), ["its own", "empty"]);
            assert_contains(agent.wait_for_event("volume_unused"), &["default/full", &folder("full")]);
        });
    }
}
