//! The folder that a test shares with its containers: the journal that they write and the switches that they read.
//!
//! A journal line is `<seconds since boot> <pod> <container> <event...>`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// `<pod> <container>`. It comes from the environment, which hooks and exec probes inherit.
static NAME: LazyLock<String> = LazyLock::new(|| std::env::var("WORKLOAD_NAME").expect("WORKLOAD_NAME is set"));

fn shared(file: &str) -> PathBuf {
    PathBuf::from(std::env::var("WORKLOAD_DIR").unwrap_or_else(|_| "/shared".into())).join(file)
}

/// Writes the event to the journal and to stdout, and returns how often this container had it before, in any run.
pub fn record(event: &str) -> usize {
    let now = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).expect("the boot clock is readable"));
    let entry = format!(" {} {event}\n", *NAME);
    let mut journal = OpenOptions::new().append(true).open(shared("journal")).expect("the journal is mounted");
    // One write, so that the lines of different containers never mix.
    journal.write_all(format!("{:.6}{entry}", now.as_secs_f64()).as_bytes()).expect("the journal is writable");
    // A closed stdout must not end the process: tests take containerd away.
    let _ = writeln!(std::io::stdout(), "{event}");
    occurrences(&entry) - 1
}

fn occurrences(text: &str) -> usize {
    fs::read_to_string(shared("journal")).expect("the journal is readable").matches(text).count()
}

pub fn switch_path(switch: &str) -> PathBuf {
    shared(&format!("{} {switch}", *NAME))
}

pub fn read_switch(switch: &str) -> Option<String> {
    fs::read_to_string(switch_path(switch)).ok()
}
