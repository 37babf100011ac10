//! Kills and freezes at random moments, and remembers when.

use std::fmt;

use fastrand::Rng;

use crate::excuses::{Kill, Outages};
use crate::harness::Outage::{AgentKilled, ContainerdFrozen, ContainerdKilled};
use crate::harness::*;
use crate::records::Records;

pub struct Faults {
    rng: Rng,
    next: f64,
    struck: Vec<(Outage, f64)>,
    pub outages: Outages,
}

impl Faults {
    pub fn new(rng: Rng) -> Self {
        Self { rng, next: now(), struck: Vec::new(), outages: Outages::default() }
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
        let began = now();
        self.struck.push((outage, began));
        node.suffer(outage, agent, || {
            if outage != ContainerdFrozen {
                let is_of_containerd = outage == ContainerdKilled;
                self.outages.kills.push(Kill { is_of_containerd, during: began..now(), records: Records::read() });
            }
            let_pass(length);
        });
        self.outages.freezes.extend((outage == ContainerdFrozen).then(|| began..now()));
        self.next = now() + self.rng.f64() * if spares_agent { 24.0 } else { 12.0 };
    }

    /// Each with its time.
    pub fn latest(&self) -> &[(Outage, f64)] {
        &self.struck[self.struck.len().saturating_sub(8)..]
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let count = |wanted| self.struck.iter().filter(|(outage, _)| *outage == wanted).count();
        let [agent, containerd, freezes] = [AgentKilled, ContainerdKilled, ContainerdFrozen].map(count);
        write!(formatter, "{agent} kills of the agent, {containerd} kills and {freezes} freezes of containerd")
    }
}
