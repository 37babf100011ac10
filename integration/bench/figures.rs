//! What is measured, and the samples so far.

use std::collections::HashMap;

use crate::options::Contender;

/// Times are in seconds, CPU in seconds or seconds per second, and memory in bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Figure {
    StartOne,
    StartFive,
    Restart,
    SidecarSignal,
    Ready,
    StopFive,
    StartCrowd,
    IdleCpu,
    ProbingCpu,
    Memory,
    ProbeRate,
    Recovery,
    RestartAmid(Load),
    StopAmid(Load),
    PerPod(Cost, Fleet),
    RefusedCpu,
    JobHeap,
    Growth(Subject, Side),
    Rollout,
    NodeReady,
    NodeCpu,
    NodeMemory,
    Eviction,
    ScrapedCpu,
    ScrapedMemory,
    TrafficMoved(Side),
    /// As a share of that to the pod's own address.
    ServiceThroughput,
    Lookups,
    NameServerMemory,
    /// What no other process shares.
    NameServerOwnMemory,
    NetworkCpu,
    /// With this many pods.
    Machine(Whole, usize),
}

/// Of all processes but the workloads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Whole {
    Memory,
    FurtherPod,
    Start,
    ExecProbe,
    IdleCpu,
    /// Bytes a second, when idle.
    Written,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Load {
    Idle,
    Burst,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cost {
    StartTime,
    StartCpu,
    Memory,
    IdleCpu,
}

/// A cost that must not grow with something else, or no faster than that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    RestartAsRefusedArrive,
    RestartAmidRefused,
    RestartAmidEdits,
    FolderEdit,
    AppliedEdit,
    MountKeys,
    EditBesideKeys,
    JobPod,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    Base,
    Loaded,
}

/// A number of pods.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fleet {
    Real(usize),
    StandIn(usize),
}

#[derive(Default)]
pub struct Results {
    samples: HashMap<(Figure, Contender), Vec<f64>>,
    pub notes: Vec<String>,
}

pub struct Summary {
    pub middle: f64,
    pub least: f64,
    pub most: f64,
    pub count: usize,
}

impl Results {
    pub fn add(&mut self, figure: Figure, contender: Contender, samples: impl IntoIterator<Item = f64>) {
        self.samples.entry((figure, contender)).or_default().extend(samples);
    }

    pub fn add_growth(&mut self, subject: Subject, side: Side, sample: f64) {
        self.add(Figure::Growth(subject, side), Contender::Podward, [sample]);
    }

    pub fn summary(&self, figure: Figure, contender: Contender) -> Option<Summary> {
        let mut samples = self.samples.get(&(figure, contender))?.clone();
        samples.sort_by(f64::total_cmp);
        let (least, most, count) = (*samples.first()?, *samples.last()?, samples.len());
        let middle = match figure {
            // These are slices of one window, and a median would hide periodic work.
            Figure::IdleCpu
            | Figure::ProbingCpu
            | Figure::NodeCpu
            | Figure::ScrapedCpu
            | Figure::PerPod(Cost::IdleCpu, _) => samples.iter().sum::<f64>() / count as f64,
            _ => samples[(count - 1) / 2].midpoint(samples[count / 2]),
        };
        Some(Summary { middle, least, most, count })
    }
}
