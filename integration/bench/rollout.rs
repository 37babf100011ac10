//! A Deployment of three replicas goes from one version to the next, from `apply` until `rollout status` returns.

use std::process::Command;

use serde_json::{Value, json};

use crate::agent;
use crate::cluster::with_plane;
use crate::figures::{Figure, Results};
use crate::harness::*;
use crate::options::{Contender, Options};
use crate::turn::{Turn, list_of, quiet};

/// It is probed every second, which favours the kubelet: its default of ten would be most of its time.
fn version(number: usize) -> Value {
    let probe = json!({"readinessProbe": {"httpGet": {"path": "/", "port": HTTP_PORT}, "periodSeconds": 1}});
    let app = quiet("app").listening().option("--note", number).with(probe);
    manifest("web").app(app).template_of("Deployment", json!({"replicas": 3}))
}

/// `ask` runs kubectl or podward, which take the same words.
fn measure(contender: Contender, options: &Options, results: &mut Results, ask: &dyn Fn(&str)) {
    let count = options.repetitions(contender);
    for number in 0..=count + 1 {
        let file = paths::write("web.json", list_of(&[version(number)]));
        let_pass(2.0 + number as f64 / count as f64);
        let began = now();
        ask(&format!("apply -f {file}"));
        ask("rollout status deploy/web --timeout=5m");
        // The first is no rollout, and the second is the warm-up.
        results.add(Figure::Rollout, contender, (number > 1).then_some(now() - began));
        let starts =
            paths::read(paths::JOURNAL).lines().filter(|it| it.contains("web-") && it.ends_with("start")).count();
        assert_eq!(starts, 3 * (number + 1), "`rollout status` has returned too early");
    }
    ask("delete deploy/web");
}

pub fn alone(contender: Contender, options: &Options, results: &mut Results) {
    let _turn = Turn::begin(contender);
    measure(contender, options, results, &|words| {
        let output =
            Command::new(paths::podward()).args(["--root-dir", paths::ROOT_DIR]).args(words.split(' ')).output();
        assert!(output.as_ref().is_ok_and(|output| output.status.success()), "{output:?}");
    });
}

pub fn in_a_cluster(contender: Contender, options: &Options, results: &mut Results) {
    with_plane(|plane| {
        let flags = ["--kubeconfig".to_owned(), plane.kubeconfig_of_node(NODE_NAME)];
        let turn =
            Turn::of(Some(agent::as_node(contender, plane.node_settings(NODE_NAME, NODE_ADDRESS, json!({})), &flags)));
        plane.kube.wait_for_node(NODE_NAME);
        measure(contender, options, results, &|words| drop(plane.kube.ask(words)));
        plane.kube.ask("delete pods --all --timeout=5m");
        drop(turn);
        plane.kube.ask(&format!("delete node {NODE_NAME}"));
    });
}
