//! What the machine as a whole has free and has used, read when asked.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Space {
    pub all: u64,
    pub free: u64,
}

impl Space {
    pub fn used(self) -> u64 {
        self.all.saturating_sub(self.free)
    }

    /// Of the file system that holds `path`.
    #[allow(clippy::unnecessary_cast, reason = "these types are narrower on 32-bit machines")]
    pub fn of_disk(path: &Path) -> Option<Self> {
        let disk = nix::sys::statvfs::statvfs(path).ok()?;
        let bytes = |blocks| blocks as u64 * disk.fragment_size() as u64;
        Some(Self { all: bytes(disk.blocks()), free: bytes(disk.blocks_available()) })
    }

    /// What the kernel can reclaim counts as free.
    pub fn of_memory() -> Option<Self> {
        let table = fs::read_to_string("/proc/meminfo").ok()?;
        let bytes = |label| {
            let kib = table.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next())?;
            kib.parse::<u64>().ok().map(|kib| kib << 10)
        };
        Some(Self { all: bytes("MemTotal:")?, free: bytes("MemAvailable:")? })
    }

    pub fn of_process_ids() -> Option<Self> {
        let all: u64 = fs::read_to_string("/proc/sys/kernel/pid_max").ok()?.trim().parse().ok()?;
        let used: u64 = fs::read_to_string("/proc/loadavg").ok()?.split(['/', ' ']).nth(4)?.parse().ok()?;
        Some(Self { all, free: all.saturating_sub(used) })
    }
}

/// The time that all processors have spent working since boot.
pub fn cpu_nanoseconds() -> Option<u64> {
    // Every architecture that containerd runs on counts in hundredths of a second.
    const TICK: u64 = 10_000_000;
    let table = fs::read_to_string("/proc/stat").ok()?;
    let ticks: Vec<u64> = table.lines().next()?.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    let [user, nice, system, _idle, _waiting, interrupts, soft_interrupts, ..] = ticks[..] else { return None };
    Some((user + nice + system + interrupts + soft_interrupts) * TICK)
}
