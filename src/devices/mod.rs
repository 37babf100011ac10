//! Which pod has which device. Pure, like `pod/`: inputs go in, and effects come out. `io/` speaks the protocols.
//!
//! ```text
//!  asked for ─▶ waiting ─▶ GetPreferredAllocation ─▶ Allocate ─▶ being saved ─▶ held ─▶ released
//!                  ▲                └─ for each container and resource ─┘ │
//!                  └──────────────────── any failure gives all back ──────┘
//! ```
//!
//! A pod's devices are saved before its first container is made, and are free again only when its cgroup has gone.

mod allocation;
mod files;
mod grant;
mod holders;
pub mod io;
mod plugins;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use allocation::{Answer, Question, Standing, Ticket};
pub use files::{File, Paths, Saved, Write};
pub use grant::{Assignment, DeviceNode, Grant, HostMount};
pub use holders::Life;
pub use plugins::{Device, Options, Supply};

#[derive(Debug)]
pub enum Effect {
    Work(Work),
    /// The pod with this UID has its devices.
    Allocated(String),
    /// [`Devices::supplies`] may be different.
    SuppliesChanged,
}

#[derive(Debug)]
pub enum Work {
    /// Of the plugin of that resource. Answered by [`Devices::answered`].
    Ask(Ticket, String, Question),
    /// Answered by [`Devices::written`].
    Write(Write),
}

/// Pods go by their UIDs here, and plugins by their resources.
#[derive(Default)]
pub struct Devices {
    plugins: BTreeMap<String, plugins::Plugin>,
    /// The extended resources of the Node. Someone may have put one there that no plugin stands behind.
    advertised: BTreeMap<String, u64>,
    requests: BTreeMap<String, allocation::Request>,
    held: BTreeMap<String, Vec<Assignment>>,
    /// Pods that ask for devices, were there before this agent, and have none on record.
    unaccounted: BTreeMap<String, holders::Unaccounted>,
    /// What a kubelet has given out, by its own UIDs.
    kubelets: BTreeMap<String, Vec<Assignment>>,
    /// Numbers the requests and the questions.
    counter: u64,
    files: files::Files,
    effects: Vec<Effect>,
}

impl Devices {
    pub fn open(saved: Saved) -> Self {
        let Saved { resources, held, kubelets } = saved;
        let plugins = resources.into_iter().map(|(name, healthy)| (name, plugins::Plugin::remembered(healthy)));
        Self { plugins: plugins.collect(), held, kubelets, ..Self::default() }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.start_writes();
        std::mem::take(&mut self.effects)
    }
}
