//! Which pod goes first: one that uses more than it has requested, then the lowest priority, then the largest excess.

use std::cmp::Reverse;

use super::policy::Signal;
use super::thresholds::Shortage;
use crate::spec::{PodKey, PodSpec, Resource};

pub struct Candidate<'a> {
    pub key: &'a PodKey,
    pub uid: &'a str,
    used: u64,
    /// Inodes and process ids cannot be requested.
    requested: Option<u64>,
    priority: i32,
}

impl<'a> Candidate<'a> {
    pub fn new(key: &'a PodKey, uid: &'a str, spec: &PodSpec, signal: Signal, used: u64) -> Self {
        let requested = match signal {
            Signal::Memory | Signal::AllocatableMemory => Some(spec.request(Resource::Memory)),
            Signal::NodeDisk | Signal::ImageDisk => Some(spec.request(Resource::EphemeralStorage)),
            Signal::NodeInodes | Signal::ImageInodes | Signal::ProcessIds => None,
        };
        Self { key, uid, used, requested, priority: spec.effective_priority() }
    }

    /// The lowest goes first.
    pub fn rank(&self) -> impl Ord + use<> {
        let excess = i128::from(self.used) - i128::from(self.requested.unwrap_or(0));
        (excess <= 0, self.priority, Reverse(excess))
    }

    fn figures(&self, signal: Signal) -> String {
        let request = self.requested.map(|amount| format!("a request of {} and ", signal.show(amount)));
        format!("used {}, with {}priority {}", signal.show(self.used), request.unwrap_or_default(), self.priority)
    }
}

/// It opens as the kubelet's does, since alerts and scripts look for those words.
pub fn message(shortage: &Shortage, chosen: &Candidate, next: Option<&Candidate>) -> String {
    let signal = shortage.threshold.signal;
    let next = match next {
        Some(next) => format!("Next in line was {}, which {}.", next.key, next.figures(signal)),
        None => "No other pod could be evicted.".into(),
    };
    let (resource, shortage, own) = (signal.resource(), shortage.describe(), chosen.figures(signal));
    format!("The node was low on resource: {resource}. {shortage}. This pod {own}. {next}")
}
