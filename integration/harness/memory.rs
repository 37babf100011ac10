//! The node's memory, as eviction counts it.

use std::path::Path;

use serde_json::{Value, json};

use super::cgroups::ROOT;
use super::paths;

fn total() -> u64 {
    nix::sys::sysinfo::sysinfo().expect("the kernel answers").ram_total()
}

/// A file of the memory controller, by its names on cgroup v1 and v2.
fn read(cgroup: &str, [v1, v2]: [&str; 2]) -> String {
    let old = format!("{ROOT}/memory/{cgroup}/{v1}");
    paths::read(if Path::new(&old).exists() { old } else { format!("{ROOT}/{cgroup}/{v2}") })
}

fn number(text: &str) -> u64 {
    text.trim().parse().unwrap_or_else(|_| panic!("{text:?} is no number"))
}

/// The machine's, less the working set of this node alone.
pub fn available_memory() -> u64 {
    let table = read("", ["memory.stat"; 2]);
    let field = |key| table.lines().find_map(|line| line.strip_prefix(key));
    let idle = field("total_inactive_file ").or(field("inactive_file ")).map_or(0, number);
    total() - number(&read("", ["memory.usage_in_bytes", "memory.current"])) + idle
}

/// A `systemReserved` that leaves pods this many MiB.
pub fn all_memory_but(mib: u64) -> Value {
    json!({"memory": (total() - (mib << 20)).to_string()})
}

pub fn limit_of_all_pods() -> u64 {
    number(&read("kubepods", ["memory.limit_in_bytes", "memory.max"]))
}
