//! Kills and freezes at random moments, and remembers when.

use std::fmt;

use fastrand::Rng;

use crate::harness::Outage::{AgentKilled, ContainerdFrozen, ContainerdKilled};
use crate::harness::*;

pub struct Faults {
    rng: Rng,
    next: f64,
    struck: Vec<(Outage, f64)>,
}

impl Faults {
    pub fn new(rng: Rng) -> Self {
        Self { rng, next: now(), struck: Vec::new() }
    }

    /// Returns once the victim has been started or thawed again.
    pub fn strike_if_due(&mut self, node: &mut Node, agent: &mut Agent, spares_agent: bool) {
        if now() < self.next {
            return;
        }
        // Some outages are longer than the 5 s after which the agent calls containerd silent.
        let length = if self.rng.u8(..8) == 0 { 6.0 } else { self.rng.f64() };
        let outages = [ContainerdFrozen, ContainerdKilled, AgentKilled, AgentKilled, AgentKilled];
        let outage = outages[self.rng.usize(..if spares_agent { 2 } else { outages.len() })];
        self.struck.push((outage, now()));
        node.suffer(outage, agent, || let_pass(length));
        self.next = now() + self.rng.f64() * if spares_agent { 24.0 } else { 12.0 };
    }

    /// Each with its time.
    pub fn latest(&self) -> &[(Outage, f64)] {
        &self.struck[self.struck.len().saturating_sub(8)..]
    }

    /// Whether a kill may have cut off the call behind a journal entry. A freeze loses nothing, so it excuses nothing.
    pub fn killed_around(&self, time: f64) -> bool {
        // On a busy machine a call, its effect and its record lie this far apart.
        const REACH: f64 = 3.0;
        self.struck.iter().any(|&(outage, at)| outage != ContainerdFrozen && (at - time).abs() < REACH)
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let count = |wanted| self.struck.iter().filter(|(outage, _)| *outage == wanted).count();
        let [agent, containerd, freezes] = [AgentKilled, ContainerdKilled, ContainerdFrozen].map(count);
        write!(formatter, "{agent} kills of the agent, {containerd} kills and {freezes} freezes of containerd")
    }
}
