//! What is counted of one pod. It goes with the pod, and so do its series.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use super::kubelet::{Timed, count_timed};
use super::page::Histogram;
use crate::pod::{Event, EventKind, Phase, Verdict};
use crate::spec::ProbeKind;

#[derive(Default)]
pub struct PodCounts {
    probes: RefCell<Vec<ProbeCounts>>,
    /// When it was accepted, until it is Running. A pod that was adopted has no start to time.
    accepted: Cell<Option<Instant>>,
    has_started_container: Cell<bool>,
}

#[derive(Clone)]
pub struct ProbeCounts {
    pub container: usize,
    pub kind: ProbeKind,
    /// In the order of [`RESULTS`](Self::RESULTS).
    pub results: [u64; 3],
    pub durations: Histogram,
}

impl ProbeCounts {
    pub const RESULTS: [&str; 3] = ["successful", "failed", "unknown"];
}

impl PodCounts {
    pub fn count_probe(&self, container: usize, kind: ProbeKind, verdict: Verdict, took: Duration) {
        super::count_probe(kind, verdict, took);
        let mut all = self.probes.borrow_mut();
        let position = all.iter().position(|it| it.container == container && it.kind == kind).unwrap_or_else(|| {
            all.push(ProbeCounts { container, kind, results: [0; 3], durations: Histogram::new(Histogram::USUAL) });
            all.len() - 1
        });
        let result = match verdict {
            Verdict::Passed | Verdict::Warning => 0,
            Verdict::Failed => 1,
            Verdict::Error => 2,
        };
        all[position].results[result] += 1;
        all[position].durations.observe(took);
    }

    pub fn probes(&self) -> Vec<ProbeCounts> {
        self.probes.borrow().clone()
    }

    pub fn count_event(&self, event: &Event) {
        match (event.event, self.accepted.get()) {
            (EventKind::PodAdded, _) => self.accepted.set(Some(Instant::now())),
            (EventKind::ContainerStarted, Some(accepted)) if !self.has_started_container.replace(true) => {
                count_timed(Timed::PodWorker, "create", true, accepted.elapsed());
            }
            (EventKind::PhaseChanged, Some(accepted)) if event.phase == Some(Phase::Running) => {
                count_timed(Timed::PodStart, "", true, accepted.elapsed());
                self.accepted.set(None);
            }
            _ => {}
        }
    }
}
