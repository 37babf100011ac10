//! One pod's restart while other objects keep the agent busy. Samples with and without the load take turns.

use std::fs;

use serde_json::json;

use crate::agent::cpu_seconds_at_rest;
use crate::figures::{Figure, Results, Side, Subject};
use crate::harness::*;
use crate::options::{Contender, Options};
use crate::turn::{Turn, quiet, quiet_pod, remove_objects, write_manifests, write_objects};

pub const EDITS: usize = 20;
/// The most that one Deployment may ask for.
const MAX_REPLICAS: usize = 1000;
/// Each takes seconds.
const MAX_WALKS: usize = 5;
const FILES_PER_FOLDER: usize = 1000;

/// Only a container's first restart has no back-off, so each sample needs a pod of its own.
fn start_victims(count: usize) -> Vec<Pod> {
    let manifests: Vec<_> = (0..count).map(|number| plain_manifest(&format!("victim-{number}"))).collect();
    write_manifests(&manifests);
    let started = |manifest: &Manifest| {
        let pod = Pod::named(manifest.name());
        pod.wait_for("app start");
        pod
    };
    manifests.iter().map(started).collect()
}

fn restart_time(victim: &Pod) -> f64 {
    victim.wait_for_nth(2, "app start") - victim.time("app exit")
}

fn time_restart(victim: &Pod) -> f64 {
    victim.exit("app", 1);
    restart_time(victim)
}

pub fn refused_replicas(contender: Contender, options: &Options, results: &mut Results) {
    let (rounds, replicas) = (options.repetitions(contender), options.replicas.get());
    let mut turn = Turn::with(json!({"maxPods": 3 * rounds}));
    let victims = start_victims(3 * rounds);
    let deployment = |first: usize| {
        let spec = json!({"replicas": MAX_REPLICAS.min(replicas - first)});
        quiet_pod(&format!("refused-{first}")).template_of("Deployment", spec)
    };
    let deployments: Vec<_> = (0..replicas).step_by(MAX_REPLICAS).map(deployment).collect();
    let last = Pod::named(&format!("refused-{}-0", (deployments.len() - 1) * MAX_REPLICAS));

    for [without, arriving, present] in victims.as_chunks().0 {
        let used = cpu_seconds_at_rest(turn.agent());
        let base = time_restart(without);
        results.add_growth(Subject::RestartAsRefusedArrive, Side::Base, base);
        results.add_growth(Subject::RestartAmidRefused, Side::Base, base);
        let restarted = cpu_seconds_at_rest(turn.agent());

        write_objects("refused", &deployments);
        results.add_growth(Subject::RestartAsRefusedArrive, Side::Loaded, time_restart(arriving));
        let with_restart = cpu_seconds_at_rest(turn.agent()) - restarted;
        results.add(Figure::RefusedCpu, contender, [(with_restart - (restarted - used)).max(0.0)]);
        assert_eq!(last.status().field("reason"), "OutOfpods");

        results.add_growth(Subject::RestartAmidRefused, Side::Loaded, time_restart(present));
        remove_objects("refused");
        wait_until("only the victims", || listed_pods().is_some_and(|pods| pods.len() == victims.len()));
    }
}

pub fn edits_during_walk(contender: Contender, options: &Options, results: &mut Results) {
    let _turn = Turn::begin(contender);
    for number in 0..options.files.get() {
        let folder = format!("{}/claims/default/large/{}", paths::ROOT_DIR, number / FILES_PER_FOLDER);
        if number % FILES_PER_FOLDER == 0 {
            fs::create_dir_all(&folder).expect("the root dir is writable");
        }
        fs::File::create(format!("{folder}/{number}")).expect("the root dir is writable");
    }
    output_of("sync", &["--file-system", paths::ROOT_DIR]);
    write_objects("claim", &[claim("large")]);
    let victims = start_victims(2 * options.repetitions(contender).min(MAX_WALKS));

    for (round, [without, with]) in victims.as_chunks().0.iter().enumerate() {
        // A new group each time, so that every file has to change.
        let walker = manifest(&format!("walker-{round}"))
            .with(json!({"securityContext": {"fsGroup": 1000 + round}}))
            .volume("data", json!({"persistentVolumeClaim": {"claimName": "large"}}))
            .app(quiet("app").mounting(&["data"]));
        let pod = Pod::named(walker.name());
        write_manifests(&[walker]);
        let_pass(0.1);
        results.add_growth(Subject::RestartAmidEdits, Side::Base, time_restart(without));
        for edit in 1..=EDITS {
            write_objects("unused", &[config_map("unused", json!({"text": format!("{round} {edit}")}))]);
            if edit == EDITS * 3 / 4 {
                with.exit("app", 1);
            }
            let_pass(0.02);
        }
        results.add_growth(Subject::RestartAmidEdits, Side::Loaded, restart_time(with));
        assert!(pod.wait_for("app start") > with.time("app exit"), "the walk ended before the crash: raise --files");
        pod.delete_and_wait();
    }
}
