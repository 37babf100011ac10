//! How much memory the agent has, and keeping glibc's allocator from holding on to what a burst of work has freed.
#![allow(unsafe_code)]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// What each of the manifest folder, the applied objects and a server's clients may take: a sixteenth of the machine's
/// memory, or of the limit on the agent's cgroup. Each costs a few times its size at its peak.
pub fn quota() -> usize {
    static QUOTA: LazyLock<usize> = LazyLock::new(|| {
        let machine = nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |it| it.ram_total());
        let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limit = cgroup_limit(Path::new("/sys/fs/cgroup"), &cgroups).map_or(machine, |limit| limit.min(machine));
        usize::try_from(limit / 16).unwrap_or(usize::MAX)
    });
    *QUOTA
}

/// The lowest of the cgroup's and its ancestors'.
fn cgroup_limit(mount: &Path, cgroups: &str) -> Option<u64> {
    let lowest = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (hierarchy, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |cgroup| fs::read_to_string(hierarchy.join(cgroup).join(file)).ok()?.trim().parse::<u64>().ok();
        Path::new(path).ancestors().filter_map(limit).min()
    };
    cgroups.lines().filter_map(lowest).min()
}

/// Each thread would get an arena of its own, and the threads here come and go and allocate little.
pub fn share_between_threads() {
    // SAFETY: it only sets a parameter of the allocator.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Gives free pages back to the kernel.
pub fn trim() {
    // SAFETY: it touches only memory that is free, under the allocator's own locks.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_cgroup_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in
            [("a/memory.max", "900"), ("a/b/memory.max", "max"), ("memory/memory.limit_in_bytes", "70")]
        {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(&file, format!("{limit}\n"))).unwrap();
        }
        let limits = ["0::/a/b\n", "4:memory:/c\n1:cpu:/a\n0::/\n", "0::/c\n"].map(|it| cgroup_limit(mount.path(), it));
        assert_eq!(limits, [Some(900), Some(70), None]);
    }
}
