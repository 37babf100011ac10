//! From a pod's crossing of the hard memory threshold to its signal, on a Node: the kubelet evicts no static pod.

use serde_json::json;

use crate::agent;
use crate::cluster::{bound, leave, with_plane};
use crate::figures::{Figure, Results};
use crate::harness::*;
use crate::options::{Contender, Options};
use crate::turn::Turn;

/// The kubelet looks this often, so crossings are spread over that time.
const CYCLE: f64 = 10.0;

pub fn node(contender: Contender, options: &Options, results: &mut Results) {
    with_plane(|plane| {
        let (kube, flags) = (&plane.kube, ["--kubeconfig".to_owned(), plane.kubeconfig_of_node(NODE_NAME)]);
        // Pods may use 200 MiB before the threshold, and as much again before the kernel kills one.
        let settings = json!({"systemReserved": all_memory_but(400), "evictionHard": {"memory.available": "200Mi"}});
        let settings = plane.node_settings(NODE_NAME, NODE_ADDRESS, settings);
        let turn = Turn::of(Some(agent::as_node(contender, settings, &flags)));
        kube.wait_for_node(NODE_NAME);
        let count = options.repetitions(contender);
        let mut last_signal = now();
        for number in 0..=count {
            let requests = json!({"resources": {"requests": {"memory": "10Mi"}}});
            let name = format!("hog-{number}");
            // The kubelet may report an evicted pod as Succeeded if it exits with 0.
            let app = workload("app").option("--allocate", 185).option("--signal-code", 143);
            kube.apply(&[bound(manifest(&name).app(app.with(requests)))]);
            let pod = kube.pod(&name);
            pod.wait_for("app allocated");
            pod.wait_until_ready();
            let phase = CYCLE * (number as f64 - 0.5) / count as f64;
            let_pass(1.0 + (last_signal + phase - now() - 1.0).rem_euclid(CYCLE));
            pod.assert_never("app signal");
            pod.set("app", "allocate", "40");
            last_signal = pod.wait_for("app signal");
            results.add(Figure::Eviction, contender, (number > 0).then_some(last_signal - pod.time("app allocating")));
            pod.wait_for_phase("Failed");
        }
        leave(kube, turn);
    });
}
