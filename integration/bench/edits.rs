//! The CPU for one edit, as the rest of the node grows.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use crate::agent::cpu_seconds_at_rest;
use crate::figures::{Results, Side, Subject};
use crate::harness::*;
use crate::options::{Contender, Options};
use crate::turn::{Turn, list_of, quiet, write_manifests, write_objects};

pub const FEW_OBJECTS: usize = 100;
const SAMPLES: usize = 5;
const EDITS_PER_SAMPLE: usize = 10;
const MOUNTS: usize = 3;
const OBJECTS_PER_APPLY: usize = 500;

/// Puts objects in the agent's hands.
type Submit = fn(&[Value]);

fn write_a_file_each(objects: &[Value]) {
    for object in objects {
        write_objects(object["metadata"]["name"].as_str().expect("it has a name"), std::slice::from_ref(object));
    }
}

fn apply(objects: &[Value]) {
    for batch in objects.chunks(OBJECTS_PER_APPLY) {
        Node::default().ask(&format!("apply -f {}", paths::write("applied.json", list_of(batch))));
    }
}

/// The rescan of the folder is not an edit's cost.
fn turn_without_rescans() -> Turn {
    Turn::with(json!({"fileCheckFrequency": "1h"}))
}

fn start_mounting(name: &str, config_map: &str) -> Pod {
    let pod = manifest(name).volume("given", json!({"configMap": {"name": config_map}}));
    write_manifests(&[pod.app(quiet("app").mounting(&["given"]))]);
    let pod = Pod::named(name);
    pod.wait_for("app start");
    pod
}

/// Edits a mounted ConfigMap, each time until its file has changed.
fn sample_edits(turn: &mut Turn, submit: Submit, mut add: impl FnMut(f64)) {
    let edit = |text: &str| submit(&[config_map("edited", json!({"text": text}))]);
    edit("first");
    let folder = start_mounting("reader", "edited").folder().expect("the pod has a folder");
    let is_it = |path: &PathBuf| path.ends_with("given/text");
    let file = paths::descendants(folder).into_iter().find(is_it).expect("the volume is in the pod's folder");
    let mut used = cpu_seconds_at_rest(turn.agent());
    for sample in 0..SAMPLES {
        for number in 0..EDITS_PER_SAMPLE {
            let text = format!("{sample} {number}");
            edit(&text);
            wait_until("the edit is mounted", || paths::read(&file) == text);
        }
        let before = std::mem::replace(&mut used, cpu_seconds_at_rest(turn.agent()));
        add((used - before) / EDITS_PER_SAMPLE as f64);
    }
}

fn among_objects(subject: Subject, submit: Submit, options: &Options, results: &mut Results) {
    for (side, size) in [(Side::Base, FEW_OBJECTS), (Side::Loaded, options.objects.get())] {
        let mut turn = turn_without_rescans();
        let others: Vec<_> =
            (0..size).map(|number| config_map(&format!("other-{number}"), json!({"a": "b"}))).collect();
        submit(&others);
        wait_until("the agent has them all", || {
            cpu_seconds_at_rest(turn.agent());
            Node::default().ask("get all").matches("configmap/other-").count() == size
        });
        sample_edits(&mut turn, submit, |cpu| results.add_growth(subject, side, cpu));
    }
}

pub fn in_the_folder(_: Contender, options: &Options, results: &mut Results) {
    among_objects(Subject::FolderEdit, write_a_file_each, options, results);
}

pub fn through_apply(_: Contender, options: &Options, results: &mut Results) {
    among_objects(Subject::AppliedEdit, apply, options, results);
}

pub fn beside_many_keys(_: Contender, options: &Options, results: &mut Results) {
    for (side, size) in [(Side::Base, options.keys.get() / 10), (Side::Loaded, options.keys.get())] {
        let mut turn = turn_without_rescans();
        let data: Map<_, _> = (0..size).map(|number| (format!("key-{number}"), json!("value"))).collect();
        write_objects("large", &[config_map("large", data.into())]);
        for number in 1..=MOUNTS {
            let used = cpu_seconds_at_rest(turn.agent());
            let pod = start_mounting(&format!("holder-{number}"), "large");
            results.add_growth(Subject::MountKeys, side, cpu_seconds_at_rest(turn.agent()) - used);
            if number < MOUNTS {
                pod.delete_and_wait();
            }
        }
        sample_edits(&mut turn, write_a_file_each, |cpu| results.add_growth(Subject::EditBesideKeys, side, cpu));
    }
}
