//! The kernel's own word on an OOM kill.
//!
//! containerd learns of one from the container's cgroup, which systemd removes as soon as it is empty, so that news
//! is sometimes lost.

use std::fs::OpenOptions;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;

/// False also where the log cannot be read, or has moved on.
pub fn has_oom_kill_in(container_id: &str) -> bool {
    // Reading ends with an error at the newest record, instead of waiting for another.
    let log = OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open("/dev/kmsg");
    log.is_ok_and(|log| {
        // A broken pipe says only that the oldest records were overwritten meanwhile.
        let goes_on =
            |read: &std::io::Result<_>| read.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::BrokenPipe);
        let mut records = BufReader::new(log).split(b'\n').take_while(goes_on).flatten();
        records
            .any(|record| victims_cgroup(&String::from_utf8_lossy(&record)).is_some_and(|it| it.contains(container_id)))
    })
}

pub(super) fn victims_cgroup(record: &str) -> Option<&str> {
    // A higher number has a facility in it, as has all that a program writes.
    const KERNELS_OWN: std::ops::Range<u16> = 0..8;
    let (priority, rest) = record.split_once(',')?;
    priority.parse().ok().filter(|priority| KERNELS_OWN.contains(priority))?;
    // Other records quote names and paths that a container has chosen.
    rest.split_once(';')?.1.strip_prefix("oom-kill:constraint=")?.split_once(",task_memcg=")?.1.split(',').next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_record_names_a_victim_and_not_the_container_that_asked_for_memory() {
        let text = "812,9041,-;oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=asker,mems_allowed=0,\
                    oom_memcg=/kubepods/pod1,task_memcg=/kubepods/pod1/victim,task=asker,pid=7,uid=0";
        assert_eq!(victims_cgroup(&format!("6,{text}")), Some("/kubepods/pod1/victim"));
        assert_eq!(victims_cgroup(&format!("14,{text}")), None);
        assert_eq!(victims_cgroup("6,813,9042,-;eth0: renamed from veth1"), None);
    }
}
