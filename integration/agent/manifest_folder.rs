//! Which files the agent reads, and what their changes do to pods.

use std::fs;

use serde_json::json;

use crate::harness::*;

fn in_folder(file: &str) -> String {
    format!("{}/{file}", paths::MANIFESTS)
}

/// A pod that is listed but costs no container.
fn idle(name: &str) -> Manifest {
    manifest(name).app(never_starting("app"))
}

fn listed_names(agent: &Agent) -> Vec<String> {
    let mut names: Vec<String> = agent.pods().iter().map(|pod| pod.name().into()).collect();
    names.sort();
    names
}

#[track_caller]
fn assert_undisturbed(pod: &Pod) {
    holds_for(2.0, "the pod runs on", || {
        !pod.status().is_being_deleted() && pod.count("app signal") == 0 && pod.count("app start") == 1
    });
}

#[test]
fn every_document_of_every_yaml_and_json_file_is_read_and_nothing_else() {
    on_node(|node| {
        for (file, name) in [("a.yaml.bak", "backup"), (".b.yaml", "hidden"), ("c", "bare"), ("sub/d.yaml", "nested")] {
            paths::write(in_folder(file), idle(name).to_string());
        }
        paths::write(in_folder("e.YML"), idle("upper").to_string());
        paths::write(in_folder("f.yaml"), format!("---\n{}---\n{}", idle("first"), idle("second")));
        let agent = node.agent();
        std::os::unix::fs::symlink(idle("linked").save(), in_folder("g.Json")).unwrap();
        paths::write(in_folder("h.yaml~"), idle("editor").to_string());

        let expected = ["first", "linked", "second", "upper"];
        wait_until("four pods, named as written", || listed_names(&agent) == expected);
        holds_for(1.0, "no other pod", || listed_names(&agent) == expected);
    });
}

#[test]
fn the_path_may_be_a_single_file() {
    on_node(|node| {
        idle("beside").save();
        let agent = node.agent_with(json!({"staticPodPath": plain_manifest("single").save()}));
        Pod::named("single").wait_until_ready();
        assert_eq!(listed_names(&agent), ["single"]);
    });
}

#[test]
fn of_two_files_for_one_pod_the_one_in_use_stays() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("twin"));
        // One sorts before the file in use, and one after.
        for file in ["a.yaml", "z.yaml"] {
            paths::write(in_folder(file), manifest("twin").app(workload("rival")).to_string());
        }
        assert_contains(agent.wait_for_event("manifest_clash"), &["twin.json", ".yaml"]);
        assert_undisturbed(&pod);
        pod.assert_never("rival start");
    });
}

#[test]
fn one_name_in_two_namespaces_is_two_pods() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.add(plain_manifest("twin"));
        paths::write(
            in_folder("other.yaml"),
            plain_manifest("twin").metadata(json!({"namespace": "other"})).to_string(),
        );
        pod.wait_for_nth(2, "app start");
        assert_eq!(listed_names(&agent), ["twin", "twin"]);
    });
}

#[test]
fn the_last_good_version_runs_on_when_its_file_breaks_or_turns_empty() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("sturdy"));
        paths::write(pod.manifest_path(), "{ \"kind\": [");
        assert_contains(agent.wait_for_event("manifest_refused"), &["sturdy.json"]);
        assert_undisturbed(&pod);
        paths::write(pod.manifest_path(), "");
        assert_undisturbed(&pod);
        agent.add(plain_manifest("sturdy"));
        assert_undisturbed(&pod);

        paths::write(pod.manifest_path(), "broken again");
        pod.delete_and_wait();
        pod.assert_count("app signal", 1);
    });
}

#[test]
fn pods_run_on_while_the_folder_is_missing_and_it_is_watched_again_after() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("sturdy"));
        let elsewhere = format!("{}/elsewhere", paths::SCRATCH);
        fs::rename(paths::MANIFESTS, &elsewhere).unwrap();
        assert_undisturbed(&pod);

        fs::rename(&elsewhere, paths::MANIFESTS).unwrap();
        agent.start(plain_manifest("newcomer"));
        assert_undisturbed(&pod);
    });
}

#[test]
fn a_rewrite_that_changes_nothing_changes_nothing() {
    on_node(|node| {
        let pod = node.agent().start(plain_manifest("saved"));
        let rewritten = format!("\n{}\n", plain_manifest("saved"));
        fs::remove_file(pod.manifest_path()).unwrap();
        let_pass(0.02);
        fs::write(pod.manifest_path(), rewritten).unwrap();
        assert_undisturbed(&pod);
    });
}

#[test]
fn labels_and_annotations_change_in_place() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("tagged"));
        let before = pod.status();
        agent
            .add(plain_manifest("tagged").metadata(json!({"labels": {"tier": "web"}, "annotations": {"note": "new"}})));

        let after = pod.wait_until("the label", |status| status.0["metadata"]["labels"]["tier"] == "web");
        assert_eq!(after.0["metadata"]["annotations"]["note"], "new");
        assert_eq!(after.uid(), before.uid());
        assert_undisturbed(&pod);
    });
}

#[test]
fn an_edited_pod_is_replaced_once_the_old_one_is_gone_and_the_newest_edit_wins() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(manifest("edited").grace(300).app(workload("old").ignores_signals()));
        let old_uid = pod.status().uid().to_string();
        agent.add(manifest("edited").app(workload("skipped")));
        pod.wait_for("old signal");
        agent.add(manifest("edited").app(workload("new")));
        holds_for(3.0, "the new pod waits", || pod.count("new start") == 0);

        pod.exit("old", 0);
        pod.wait_for("new start");
        // The kubelet's retry timer makes this 11 s or more.
        pod.assert_gap("old exit", "new start", 0.0..11.0);
        pod.assert_never("skipped start");
        assert_ne!(pod.wait_for_state("new", "running").uid(), old_uid);
    });
}

#[test]
fn an_unknown_or_unsupported_field_is_refused_by_name_and_other_files_still_run() {
    on_node(|node| {
        let agent = node.agent();
        let misspelt = agent.add(plain_manifest("misspelt").with(json!({"restartPolice": "Never"})));
        let unsupported = agent.add(plain_manifest("unsupported").with(json!({"hostnameOverride": "other"})));
        agent.start(plain_manifest("good"));

        assert_contains(agent.wait_for_event("manifest_refused"), &["misspelt.json", "restartPolice", "restartPolicy"]);
        wait_until("it is named", || agent.output().stderr.contains("hostnameOverride"));
        holds_for(1.0, "neither runs", || misspelt.count("app start") + unsupported.count("app start") == 0);
    });
}
