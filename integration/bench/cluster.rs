//! The figures of an agent that is a Node.

use serde_json::{Value, json};

use crate::agent;
use crate::crowd::{SETTLING, crowd, wait_for_crowd, watch};
use crate::figures::{Figure, Results};
use crate::harness::*;
use crate::options::{Contender, Options};
use crate::turn::{Turn, quiet_pod};

/// The control plane would slow every other figure, so it starts only for the last.
pub fn with_plane(act: impl FnOnce(&ControlPlane)) {
    // At the default rate, a thousand Services would wait minutes for their endpoints.
    thread_local!(static PLANE: ControlPlane = ControlPlane::start_with("--kube-api-qps=500 --kube-api-burst=1000"));
    PLANE.with(act);
}

pub fn node(contender: Contender, options: &Options, results: &mut Results) {
    with_plane(|plane| measure(plane, contender, options, results));
}

/// Past the scheduler, whose time is not the Node's.
pub fn bound(manifest: Manifest) -> Value {
    manifest.with(json!({"nodeName": NODE_NAME})).object()
}

fn measure(plane: &ControlPlane, contender: Contender, options: &Options, results: &mut Results) {
    let (kube, size) = (&plane.kube, options.pods.get());
    let mut turn = join(plane, contender);

    let template = r#"{.metadata.name}={.status.conditions[?(@.type=="Ready")].status}{"\n"}"#;
    let watcher = kube.spawn(&format!("get pods --watch -o jsonpath={template}"));
    let shown = |line: String| {
        let began = now();
        while !watcher.output().contains(&line) {
            assert!(now() - began < 60.0, "the watch never showed {line}");
            let_pass(0.002);
        }
        now()
    };
    let count = options.repetitions(contender);
    for number in 0..=count {
        let_pass(1.0 + number as f64 / count as f64);
        let name = format!("single-{number}");
        let took = std::thread::scope(|scope| {
            scope.spawn(|| kube.apply(&[bound(quiet_pod(&name))]));
            let created = shown(format!("{name}="));
            shown(format!("{name}=True")) - created
        });
        results.add(Figure::NodeReady, contender, (number > 0).then_some(took));
    }
    drop(watcher);
    kube.ask("delete pods --all --timeout=5m");

    start_crowd(kube, size);
    let (cpu, memory) = watch(turn.agent(), options.window.get() as f64);
    results.add(Figure::NodeCpu, contender, cpu);
    results.add(Figure::NodeMemory, contender, memory);
    leave(kube, turn);
}

pub fn join(plane: &ControlPlane, contender: Contender) -> Turn {
    let flags = ["--kubeconfig".to_owned(), plane.kubeconfig_of_node(NODE_NAME)];
    // The root dir is on the build folder's disk, which would taint the Node if it were 90% full.
    let thresholds = json!({"evictionHard": {"memory.available": "100Mi", "nodefs.available": "1%"}});
    let settings = plane.node_settings(NODE_NAME, NODE_ADDRESS, thresholds);
    let turn = Turn::of(Some(agent::as_node(contender, settings, &flags)));
    plane.kube.wait_for_node(NODE_NAME);
    turn
}

pub fn start_crowd(kube: &Kube, size: usize) {
    kube.apply(&crowd(size, quiet_pod).into_iter().map(bound).collect::<Vec<_>>());
    wait_for_crowd(size);
    kube.ask("wait pods --all --for=condition=Ready --timeout=5m");
    let_pass(SETTLING);
}

pub fn leave(kube: &Kube, turn: Turn) {
    kube.ask("delete pods --all --timeout=5m");
    drop(turn);
    kube.ask(&format!("delete node {NODE_NAME}"));
}
