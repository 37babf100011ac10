//! What the machine as a whole has free and has used, read when asked.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::pod::Moment;

/// In nanoseconds. Every architecture that containerd runs on counts in hundredths of a second.
const TICK: u64 = 10_000_000;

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
    pub fn of_disk(path: &Path) -> Option<Self> {
        Filesystem::at(path).map(|disk| Self { all: disk.all, free: disk.available })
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
    let table = fs::read_to_string("/proc/stat").ok()?;
    let ticks: Vec<u64> = table.lines().next()?.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    let [user, nice, system, _idle, _waiting, interrupts, soft_interrupts, ..] = ticks[..] else { return None };
    Some((user + nice + system + interrupts + soft_interrupts) * TICK)
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Filesystem {
    pub all: u64,
    /// Without what is kept for root.
    pub available: u64,
    pub used: u64,
    pub inodes: u64,
    pub inodes_free: u64,
    pub inodes_used: u64,
}

impl Filesystem {
    #[allow(clippy::unnecessary_cast, reason = "these types are narrower on 32-bit machines")]
    pub fn at(path: &Path) -> Option<Self> {
        let disk = nix::sys::statvfs::statvfs(path).ok()?;
        let bytes = |blocks| (blocks as u64).saturating_mul(disk.fragment_size() as u64);
        let (inodes, inodes_free) = (disk.files() as u64, disk.files_free() as u64);
        Some(Self {
            all: bytes(disk.blocks()),
            available: bytes(disk.blocks_available()),
            used: bytes(disk.blocks().saturating_sub(disk.blocks_free())),
            inodes,
            inodes_free,
            inodes_used: inodes.saturating_sub(inodes_free),
        })
    }
}

/// The block devices' numbers, such as `8:0`, and their paths.
pub struct Devices(Vec<(String, String)>);

impl Devices {
    pub fn of_machine() -> Self {
        let device = |line: &str| {
            let mut words = line.split_ascii_whitespace();
            Some((format!("{}:{}", words.next()?, words.next()?), format!("/dev/{}", words.next()?)))
        };
        Self(fs::read_to_string("/proc/diskstats").unwrap_or_default().lines().filter_map(device).collect())
    }

    /// One that has been removed keeps its number.
    pub fn name<'a>(&'a self, number: &'a str) -> &'a str {
        self.0.iter().find(|(known, _)| known == number).map_or(number, |(_, path)| path)
    }
}

/// Of this process.
pub struct OwnUse {
    pub cpu_seconds: f64,
    pub resident: u64,
    pub started: Moment,
}

impl OwnUse {
    pub fn now() -> Option<Self> {
        let stat = fs::read_to_string("/proc/self/stat").ok()?;
        // By its number in proc(5). The second is the name, which may hold spaces.
        let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<u64>().ok();
        let page = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok()??;
        Some(Self {
            cpu_seconds: ((field(14)? + field(15)?) * TICK) as f64 / 1e9,
            resident: field(24)? * page as u64,
            started: Moment((field(22)? * (TICK / 1_000_000)) as i64),
        })
    }
}
