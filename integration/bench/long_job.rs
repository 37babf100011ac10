//! What each pod of a Job costs, early and late in the Job's life.

use serde_json::json;

use crate::agent::{self, cpu_seconds};
use crate::crowd::crowd_starts;
use crate::figures::{Figure, Results, Side, Subject};
use crate::harness::*;
use crate::options::{Contender, Options};
use crate::stand_in;
use crate::turn::{Turn, quiet, write_objects};

/// The run is cut into this many slices. The first is left out, as the Job's kept pods pile up in it.
const SLICES: usize = 10;
/// Those that make up the early samples, and as many the late.
const COMPARED: usize = 3;

struct Reading {
    pods: f64,
    cpu: f64,
    heap: f64,
}

pub fn early_and_late(contender: Contender, options: &Options, results: &mut Results) {
    let endpoint = stand_in::serve(&format!("{}/stand-in-job.sock", paths::SCRATCH));
    let mut turn = Turn::of(Some(agent::podward(&endpoint)));
    let template = manifest("crowd").restart("Never").app(quiet("app").exits(0));
    write_objects("job", &[template.template_of("Job", json!({"completions": 2_000_000_000, "parallelism": 4}))]);

    let mut pods = 0;
    let read_after = |slice| {
        loop {
            pods = wait_for("another pod's start", || Some(crowd_starts().len()).filter(|more| *more > pods));
            if pods >= options.job_pods.get() * slice / SLICES {
                let agent = turn.agent();
                return Reading { pods: pods as f64, cpu: cpu_seconds(agent), heap: agent.heap_kib() as f64 * 1024.0 };
            }
            let_pass(0.05);
        }
    };
    let readings: Vec<Reading> = (1..=SLICES).map(read_after).collect();
    let per_pod =
        |from: &Reading, to: &Reading, cost: fn(&Reading) -> f64| (cost(to) - cost(from)) / (to.pods - from.pods);
    for (side, readings) in [(Side::Base, &readings[..=COMPARED]), (Side::Loaded, &readings[SLICES - 1 - COMPARED..])] {
        for pair in readings.windows(2) {
            results.add_growth(Subject::JobPod, side, per_pod(&pair[0], &pair[1], |reading| reading.cpu));
        }
    }
    results.add(Figure::JobHeap, contender, [per_pod(&readings[1], &readings[SLICES - 1], |reading| reading.heap)]);
}
