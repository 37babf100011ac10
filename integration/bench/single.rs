//! The figures of one pod at a time.

use std::thread;

use serde_json::json;

use crate::agent;
use crate::figures::{Figure, Results};
use crate::harness::*;
use crate::options::{Contender, Options};
use crate::turn::{Turn, quiet, quiet_pod, write_manifests};

const SIDECARS: [&str; 3] = ["first", "second", "third"];
const APPS: [&str; 2] = ["app", "other"];
/// Longer than a prompt agent needs from a manifest to Ready, so that only the kubelet's long waits overlap.
const READY_STAGGER: f64 = 2.5;
/// A kubelet younger than a probe's period delays that probe at random.
const DEFAULT_PROBE_PERIOD: f64 = 10.0;

/// A pod's name, and a fraction of a second. The kubelet looks at its containers once a second, so the fractions
/// spread the samples evenly over that cycle. The first of these is the warm-up.
fn trials(contender: Contender, options: &Options) -> impl Iterator<Item = (Pod, f64)> {
    let count = options.repetitions(contender);
    (0..=count).map(move |number| (Pod::named(&format!("pod-{number}")), (number as f64 - 0.5).abs() / count as f64))
}

fn series<const N: usize>(
    contender: Contender,
    options: &Options,
    results: &mut Results,
    figures: [Figure; N],
    measure: impl Fn(&mut Turn, &Pod, f64) -> [f64; N],
) {
    let mut turn = Turn::begin(contender);
    for (number, (pod, fraction)) in trials(contender, options).enumerate() {
        let samples = measure(&mut turn, &pod, fraction);
        if number > 0 {
            figures.into_iter().zip(samples).for_each(|(figure, sample)| results.add(figure, contender, [sample]));
        }
        // What follows the timed part must not run into the next sample.
        let_pass(0.3);
    }
}

pub fn start(contender: Contender, options: &Options, results: &mut Results) {
    series(contender, options, results, [Figure::StartOne], |turn, pod, fraction| {
        let_pass(fraction);
        let began = turn.start(&[quiet_pod(&pod.name)], 1);
        [pod.wait_for("app start") - began]
    });
}

pub fn five_containers(contender: Contender, options: &Options, results: &mut Results) {
    series(contender, options, results, [Figure::StartFive, Figure::StopFive], |turn, pod, fraction| {
        let times = |event: &'static str| {
            SIDECARS.into_iter().chain(APPS).map(move |name| pod.wait_for(&format!("{name} {event}")))
        };
        let manifest = SIDECARS.map(quiet).into_iter().fold(manifest(&pod.name), Manifest::sidecar);
        let manifest = APPS.map(quiet).into_iter().fold(manifest, Manifest::app);
        let_pass(fraction);
        let began = turn.start(&[manifest], 1);
        let running = times("start").fold(0.0, f64::max);
        let_pass(0.3);
        turn.stop_only_pod(pod);
        [running - began, times("exit").fold(0.0, f64::max) - times("signal").fold(f64::MAX, f64::min)]
    });
}

pub fn restart(contender: Contender, options: &Options, results: &mut Results) {
    series(contender, options, results, [Figure::Restart], |turn, pod, fraction| {
        turn.start(&[manifest(&pod.name).app(quiet("app").exits_after(1.0 + fraction, "1,stay"))], 1);
        [pod.wait_for_nth(2, "app start") - pod.time("app exit")]
    });
}

pub fn sidecar(contender: Contender, options: &Options, results: &mut Results) {
    series(contender, options, results, [Figure::SidecarSignal], |turn, pod, fraction| {
        let app = quiet("app").exits_after(1.0 + fraction, 0);
        turn.start(&[manifest(&pod.name).restart("Never").sidecar(quiet("proxy")).app(app)], 1);
        [pod.wait_for("proxy signal") - pod.time("app exit")]
    });
}

pub fn ready(contender: Contender, options: &Options, results: &mut Results) {
    let began = now();
    let _turn = Turn::begin(contender);
    if contender == Contender::Kubelet {
        let_pass((began + DEFAULT_PROBE_PERIOD - now()).max(0.0));
    }
    thread::scope(|scope| {
        let begin = |(pod, fraction)| {
            let trial = scope.spawn(move || time_to_ready(&pod, 1.0 + fraction));
            let_pass(READY_STAGGER);
            trial
        };
        let trials: Vec<_> = trials(contender, options).map(begin).collect();
        let samples = trials.into_iter().skip(1).map(|trial| trial.join().expect("the pod gets ready"));
        results.add(Figure::Ready, contender, samples);
    });
}

/// Ready cannot be seen from inside, and its own timestamp is in whole seconds, so this polls `/pods`.
fn time_to_ready(pod: &Pod, delay: f64) -> f64 {
    let probe = json!({"readinessProbe": {"httpGet": {"path": "/", "port": HTTP_PORT}}});
    write_manifests(&[manifest(&pod.name).app(quiet("app").listening().option("--listen-after", delay).with(probe))]);
    let_pass((pod.wait_for("app start") + delay - now()).max(0.0));
    let listening = pod.wait_for("app listen");
    while !agent::ready_pods().contains(&pod.name) {
        let waited = now() - listening;
        assert!(waited < 60.0, "{} did not get ready", pod.name);
        let_pass(0.002 + waited / 100.0);
    }
    now() - listening
}
