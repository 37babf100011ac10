//! A disk that takes no more, and records that cannot be read.

use std::path::PathBuf;

use serde_json::json;

use crate::harness::*;

const LATEST: &str = "record.json";
const FLUSHED: &str = "record.flushed.json";

fn pods_are_unharmed_by(fault: fn(&SmallDisk), cause: &str) {
    on_node(|node| {
        let disk = SmallDisk::mount();
        let mut agent = node.agent();
        let [steady, crashing] = ["steady", "crashing"].map(|name| agent.start(plain_manifest(name)));
        let app = workload("app").lingers(0.5).pre_stop(exec_hook("down"));
        let leaving = agent.start(manifest("leaving").grace(300).sidecar(workload("proxy")).app(app));

        fault(&disk);
        crashing.exit("app", 1);
        assert_contains(agent.wait_for_event("record_failed"), &["crashing", cause]);
        agent.restart();
        assert!(steady.status().is_ready());
        leaving.delete();
        leaving.wait_for("proxy exit");
        leaving.assert_order(&["app hook-done down", "app signal", "app exit", "proxy signal"]);

        disk.repair();
        agent.wait_for_event("record_restored");
        leaving.wait_until_gone();
        crashing.wait_for_restart("app", 1);
        assert_eq!(agent.events("record_unreadable").len(), 0);
        steady.assert_count("app start", 1);
        steady.assert_never("app signal");

        steady.delete_and_wait();
        crashing.delete_and_wait();
        disk.unmount();
        node.assert_nothing_left();
    });
}

#[test]
fn a_full_disk_is_reported_harms_no_pod_and_blocks_no_stop() {
    pods_are_unharmed_by(SmallDisk::fill, "No space left");
}

#[test]
fn a_read_only_disk_is_reported_harms_no_pod_and_blocks_no_stop() {
    pods_are_unharmed_by(SmallDisk::make_read_only, "Read-only");
}

#[test]
fn an_edit_that_a_full_disk_kept_from_a_volume_arrives_when_there_is_room() {
    on_node(|node| {
        let disk = SmallDisk::mount();
        let agent = node.agent();
        let set_mode = |mode: &str| agent.put("settings", &[config_map("settings", json!({"mode": mode}))]);
        set_mode("old");
        let pod = manifest("reader").volume("settings", json!({"configMap": {"name": "settings"}}));
        let pod = agent.start(pod.app(workload("app").mounting(&["settings"])));

        disk.fill();
        // Larger than what a rewritten record may give back.
        let long = "new".repeat(30_000);
        set_mode(&long);
        assert_contains(agent.wait_for_event("volume_stale"), &["reader", "No space left"]);
        assert_eq!(pod.inside("app", "cat /settings/mode"), "old");

        disk.repair();
        wait_until("the edit has arrived", || pod.inside("app", "head -c3 /settings/mode") == "new");
    });
}

/// Starts a pod, kills the agent, and spoils the pod's record files.
fn spoil(node: &Node, files: &[&str], how: impl Fn(String) -> String) -> (Agent, Pod, Vec<String>) {
    let mut agent = node.agent();
    let app = workload("app").post_start(exec_hook("up")).pre_stop(exec_hook("down"));
    let pod = agent.start(manifest("victim").init(workload("setup").exits(0)).sidecar(workload("proxy")).app(app));
    wait_until("a flushed record", || record(&pod, FLUSHED).exists());
    agent.kill();
    let spoil = |file: &&str| paths::read(paths::write(record(&pod, file), how(paths::read(record(&pod, file)))));
    let spoilt = files.iter().map(spoil).collect();
    (agent, pod, spoilt)
}

fn record(pod: &Pod, file: &str) -> PathBuf {
    pod.folder().expect("the pod has a folder").join(file)
}

fn torn(record: String) -> String {
    record[..record.len() / 2].into()
}

/// The same processes still run, and get their ordered stop.
fn assert_taken_over(node: &Node, pod: &Pod) {
    pod.wait_until_ready();
    pod.assert_never("app signal");
    pod.delete_and_wait();
    pod.assert_order(&["app hook-done down", "app signal", "app exit", "proxy signal"]);
    for once in ["setup start", "proxy start", "app start", "app hook up"] {
        pod.assert_count(once, 1);
    }
    node.assert_nothing_left();
}

fn is_salvaged_after(files: &[&str], how: fn(String) -> String) {
    on_node(|node| {
        let (mut agent, pod, spoilt) = spoil(node, files, how);
        agent.restart();
        assert_contains(agent.wait_for_event("record_unreadable"), &["victim", "damaged"]);
        assert_taken_over(node, &pod);
        let kept: Vec<_> = paths::entries(format!("{}/damaged", paths::ROOT_DIR)).iter().map(paths::read).collect();
        assert!(spoilt.iter().all(|record| kept.contains(record)), "only these are kept: {kept:?}");
    });
}

#[test]
fn a_torn_record_is_kept_and_its_pod_taken_over() {
    is_salvaged_after(&[LATEST], torn);
}

#[test]
fn with_both_copies_corrupt_the_pod_is_taken_over_from_its_manifest() {
    is_salvaged_after(&[LATEST, FLUSHED], |record| record.replace("\"state\"", "\"st\u{0}te\""));
}

/// Another pod's whole life, and the listings that follow a start, pass it by.
fn assert_left_alone(agent: &Agent, pod: &Pod, spoilt: &[String]) {
    agent.start(plain_manifest("other")).delete_and_wait();
    holds_for(4.0, "its two processes run", || live_workloads() == 2);
    pod.assert_count("setup start", 1);
    pod.assert_never("app hook down");
    assert_eq!([LATEST, FLUSHED].map(|file| paths::read(record(pod, file))), spoilt);
}

#[test]
fn with_neither_record_nor_manifest_the_pod_is_left_running() {
    on_node(|node| {
        let (mut agent, pod, spoilt) = spoil(node, &[LATEST, FLUSHED], torn);
        pod.lose_manifest();
        agent.restart();
        assert_contains(agent.wait_for_event("record_unreadable"), &["victim", "left as it is"]);
        assert_left_alone(&agent, &pod, &spoilt);
    });
}

#[test]
fn the_pod_of_a_newer_record_is_neither_touched_nor_doubled() {
    on_node(|node| {
        let (ours, newer) = ("\"format\":2", "\"format\":99");
        let (mut agent, pod, spoilt) = spoil(node, &[LATEST, FLUSHED], |record| record.replace(ours, newer));
        agent.restart();
        assert_contains(agent.wait_for_event("record_unreadable"), &["victim", "format 99", "newer"]);
        assert_left_alone(&agent, &pod, &spoilt);

        // As if the version that can read it were run again.
        agent.kill();
        paths::write(record(&pod, LATEST), spoilt[0].replace(newer, ours));
        agent.restart();
        assert_taken_over(node, &pod);
    });
}

#[test]
fn a_pod_with_a_damaged_record_is_stopped_by_a_delete_before_its_successor_starts() {
    on_node(|node| {
        let (mut agent, pod, _) = spoil(node, &[LATEST, FLUSHED], torn);
        agent.add(plain_manifest("victim"));
        paths::write(format!("{}/unrelated.yaml", paths::MANIFESTS), "broken: [");
        agent.restart();
        node.ask("delete victim");
        assert!(pod.time("app exit").max(pod.time("proxy exit")) < pod.wait_for_nth(2, "app start"));
    });
}

#[test]
fn a_failed_pod_that_has_filled_the_disk_gives_it_back() {
    on_node(|node| {
        let disk = SmallDisk::mount();
        let filler = shell("app", "cat /dev/zero > /scratch/all").mounting(&["scratch"]);
        let pod = manifest("greedy").restart("Never").volume("scratch", serde_json::json!({"emptyDir": {}}));
        node.run(pod.app(filler)).finish().assert_code(1);
        disk.unmount();
        node.assert_nothing_left();
    });
}

#[test]
fn folders_in_the_root_dir_that_are_not_podwards_are_left_alone() {
    on_node(|node| {
        let theirs = ["pods/0b1f6f5e-8a39-4d0e-9d5c-0a6b8f3c2e11/volumes/data", "runs/2026/data"];
        let theirs = theirs.map(|file| paths::write(format!("{}/{file}", paths::ROOT_DIR), "precious"));
        node.agent().start(plain_manifest("web")).delete_and_wait();
        node.run(manifest("job").restart("Never").app(workload("app").exits(0))).finish().assert_code(0);
        assert_eq!(theirs.map(paths::read), ["precious"; 2]);
    });
}
