//! Changing the limits of a cgroup in which processes run.

use std::fs;

use anyhow::{Result, ensure};

use super::{CgroupLimits, PodCgroup};
use crate::config::CgroupDriver;
use crate::host::PodHost;
use crate::pod::Id;
use crate::spec::{PodSpec, Resource};

/// A file's hierarchy and name on cgroup v1, and its name on v2.
type File = (&'static str, &'static str, &'static str);

const QUOTA: File = ("cpu", "cpu.cfs_quota_us", "cpu.max");
const MEMORY_LIMIT: File = ("memory", "memory.limit_in_bytes", "memory.max");
const MEMORY_USAGE: File = ("memory", "memory.usage_in_bytes", "memory.current");

impl PodCgroup {
    /// `u64::MAX` for no limit, and `None` if there is no such cgroup.
    fn read(&self, cgroup: &str, (hierarchy, v1, v2): File) -> Option<u64> {
        let (hierarchy, file) = if self.is_unified() { ("", v2) } else { (hierarchy, v1) };
        let text =
            fs::read_to_string(self.mount.join(hierarchy).join(cgroup.trim_start_matches('/')).join(file)).ok()?;
        Some(text.split_whitespace().next()?.parse().unwrap_or(u64::MAX))
    }

    /// Like [`Self::create`], but it lowers no limit: containers may still have their old ones.
    pub fn grow(&self, mut limits: CgroupLimits) -> Result<()> {
        let grows = |file, limit: &u64| self.read(&self.parent(), file).is_none_or(|present| *limit > present);
        limits.quota = limits.quota.filter(|quota| grows(QUOTA, quota));
        limits.memory = limits.memory.filter(|memory| grows(MEMORY_LIMIT, memory));
        self.create(limits)
    }

    /// On cgroup v2 the kernel would kill to meet such a limit.
    fn check_memory(&self, cgroup: &str, limit: Option<u64>, whose: &str) -> Result<()> {
        let Some(limit) = limit else { return Ok(()) };
        let shrinks = self.read(cgroup, MEMORY_LIMIT).is_some_and(|present| limit < present);
        ensure!(
            !shrinks || self.read(cgroup, MEMORY_USAGE).is_none_or(|usage| usage < limit),
            "{whose} uses more memory than its new limit of {limit} bytes, which is set once it uses less"
        );
        Ok(())
    }
}

impl PodHost {
    pub fn grow_cgroup(&self, driver: CgroupDriver, spec: &PodSpec) -> Result<()> {
        let cgroup = self.cgroup(driver);
        cgroup.grow(CgroupLimits::of_pod(spec)).map(|()| cgroup.balance(&self.host, Some(spec.request(Resource::Cpu))))
    }

    pub fn fit_cgroup(&self, driver: CgroupDriver, spec: &PodSpec) -> Result<()> {
        let (cgroup, limits) = (self.cgroup(driver), CgroupLimits::of_pod(spec));
        cgroup.check_memory(&cgroup.parent(), limits.memory, "the pod")?;
        cgroup.limit(cgroup.names.len(), limits)
    }

    /// Whether that instance would survive the memory limit that it has in `spec`.
    pub fn check_container_memory(&self, driver: CgroupDriver, spec: &PodSpec, index: usize, id: &Id) -> Result<()> {
        let (cgroup, container) = (self.cgroup(driver), spec.container(index));
        let limit = spec.container_limit(container, Resource::Memory);
        cgroup.check_memory(&cgroup.child(&id.0), limit, &format!("container {}", container.name))
    }
}
