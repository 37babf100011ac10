//! Has the kernel tell when memory may be running short.
//!
//! cgroup v1 tells when usage passes a level, and when it reclaims. cgroup v2 has no levels but `memory.high`, which would
//! go on throttling every pod if the agent died, so it tells only of the stalls that reclaim causes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::MOUNT;

/// A millisecond of stall within the shortest window that there is.
const STALL: &[u8] = b"some 1000 500000\n";

/// It is set for as long as it is open, and becomes readable, or has urgent data, when it goes off.
pub enum Alarm {
    Readable(OwnedFd),
    Urgent(OwnedFd),
}

fn on_v1(cgroup: &str) -> PathBuf {
    format!("{MOUNT}/memory{cgroup}").into()
}

fn register(folder: &Path, file: &str, arguments: &[String]) -> io::Result<Alarm> {
    let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
    let watched = File::open(folder.join(file))?;
    for argument in arguments {
        let line = format!("{} {} {argument}", event.as_raw_fd(), watched.as_raw_fd());
        fs::write(folder.join("cgroup.event_control"), line)?;
    }
    Ok(Alarm::Readable(event.into()))
}

impl Alarm {
    pub fn has_levels() -> bool {
        on_v1("/memory.usage_in_bytes").exists()
    }

    /// Anywhere on the machine.
    pub fn at_reclaim() -> io::Result<Self> {
        if Self::has_levels() {
            return register(&on_v1(""), "memory.pressure_level", &["low,hierarchy".into()]);
        }
        let mut file = File::options().read(true).write(true).open(format!("{MOUNT}/memory.pressure"))?;
        file.write_all(STALL)?;
        Ok(Self::Urgent(file.into()))
    }

    /// When the cgroup's usage passes one of these, in either direction.
    pub fn at_levels(cgroup: &str, levels: &[u64]) -> io::Result<Self> {
        register(&on_v1(cgroup), "memory.usage_in_bytes", &Vec::from_iter(levels.iter().map(u64::to_string)))
    }
}
