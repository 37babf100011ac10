//! What is watched, and how little of it is too little.

use std::fmt;
use std::time::Duration;

#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    /// In the order in which they are acted on: the hard ones first.
    pub thresholds: Vec<Threshold>,
    /// How long the node stays under pressure after a threshold was last crossed.
    pub transition_period: Duration,
    /// For a soft threshold. `None` leaves a pod its own grace period.
    pub max_pod_grace: Option<Duration>,
    /// `localStorageCapacityIsolation`.
    pub enforces_storage_limits: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Threshold {
    pub signal: Signal,
    pub least: Amount,
    /// How long a soft threshold may be crossed. A hard one has no such time.
    pub grace: Option<Duration>,
    /// Once crossed, it stays so until this much more is free.
    pub min_reclaim: Amount,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Amount {
    Count(u64),
    Percent(f64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    Memory,
    /// What `kubepods` has left of its own limit.
    AllocatableMemory,
    NodeDisk,
    NodeInodes,
    ImageDisk,
    ImageInodes,
    ProcessIds,
}

/// The Node's conditions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Memory,
    Disk,
    ProcessIds,
}

impl Policy {
    /// What the hard threshold keeps back from pods, out of `all`.
    pub fn kept_back(&self, signal: Signal, all: u64) -> u64 {
        let hard = self.thresholds.iter().find(|it| it.signal == signal && it.grace.is_none());
        hard.map_or(0, |threshold| threshold.least.of(all))
    }

    pub fn of(&self, pressure: Pressure) -> impl Iterator<Item = &Threshold> {
        self.thresholds.iter().filter(move |threshold| threshold.signal.pressure() == pressure)
    }
}

impl Threshold {
    pub fn kind(&self) -> &'static str {
        if self.grace.is_some() { "soft" } else { "hard" }
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.least {
            Amount::Count(count) => write!(f, "{}<{}", self.signal.name(), self.signal.show(count))?,
            Amount::Percent(percent) => write!(f, "{}<{percent}%", self.signal.name())?,
        }
        self.grace.iter().try_for_each(|grace| write!(f, " for {}", crate::pod::human(*grace)))
    }
}

impl Amount {
    pub fn of(self, all: u64) -> u64 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (all as f64 * percent / 100.0) as u64,
        }
    }
}

impl Signal {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory.available",
            Self::AllocatableMemory => "allocatableMemory.available",
            Self::NodeDisk => "nodefs.available",
            Self::NodeInodes => "nodefs.inodesFree",
            Self::ImageDisk => "imagefs.available",
            Self::ImageInodes => "imagefs.inodesFree",
            Self::ProcessIds => "pid.available",
        }
    }

    /// As the kubelet's messages name it.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Memory | Self::AllocatableMemory => "memory",
            Self::NodeDisk | Self::ImageDisk => "ephemeral-storage",
            Self::NodeInodes | Self::ImageInodes => "inodes",
            Self::ProcessIds => "pids",
        }
    }

    pub fn pressure(self) -> Pressure {
        match self {
            Self::Memory | Self::AllocatableMemory => Pressure::Memory,
            Self::NodeDisk | Self::NodeInodes | Self::ImageDisk | Self::ImageInodes => Pressure::Disk,
            Self::ProcessIds => Pressure::ProcessIds,
        }
    }

    pub fn show(self, amount: u64) -> String {
        match self {
            Self::NodeInodes | Self::ImageInodes | Self::ProcessIds => amount.to_string(),
            _ => show_bytes(amount),
        }
    }
}

/// With three digits or more, so that a figure can be told from the threshold beside it.
pub fn show_bytes(count: u64) -> String {
    let fits = |&(_, size): &(&str, u64)| count >= size && (count.is_multiple_of(size) || count >= 100 * size);
    let (unit, size) = [("Mi", 1 << 20), ("Ki", 1 << 10)].into_iter().find(fits).unwrap_or(("", 1));
    format!("{}{unit}", count / size)
}

impl Pressure {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Disk, Self::ProcessIds];
}

impl fmt::Display for Pressure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "MemoryPressure",
            Self::Disk => "DiskPressure",
            Self::ProcessIds => "PIDPressure",
        })
    }
}
