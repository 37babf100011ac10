//! The CPU weights of `kubepods` and `burstable`, and the limit on the memory of all pods.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, ensure};

use super::{CgroupLimits, CgroupReader, PodCgroup, children};
use crate::config::CgroupDriver;
use crate::host::Host;
use crate::host::node::locked;
use crate::spec::{QosClass, Resource};

/// What this process knows of the cgroups above its pods'.
#[derive(Default)]
pub struct Parents(Mutex<Known>);

#[derive(Default)]
struct Known {
    has_weighed_all_pods: bool,
    /// The millicores of each of its burstable pods, by cgroup. A weight read back from cgroup v2 is only near that.
    requests: BTreeMap<PathBuf, u64>,
}

impl PodCgroup {
    /// `kubepods` itself.
    pub fn of_all_pods(driver: CgroupDriver, root: &str) -> Self {
        let mut cgroup = Self::new(driver, root, QosClass::Guaranteed, "");
        cgroup.names.pop();
        cgroup
    }

    /// Refuses a limit that the pods are over, for which cgroup v2 would kill some.
    pub fn limit_all_pods(&self, host: &Host, memory: u64) -> Result<()> {
        let used = CgroupReader::of_machine().memory(&self.parent()).working_set.unwrap_or(0.0);
        ensure!(used <= memory as f64, "they use more than the {}Mi that is not reserved", memory >> 20);
        self.limit(self.names.len(), CgroupLimits::new(host.allocatable(Resource::Cpu), None, Some(memory)))
    }

    /// Gives the cgroups above their share, after this one was created for `millicores`, or removed. The pods run
    /// without that too, so a failure is only logged.
    pub fn balance(&self, host: &Host, millicores: Option<u64>) {
        let mut known = locked(&host.cgroup_parents.0);
        let mut result = self.weigh_class(&mut known, millicores);
        if millicores.is_some() && !known.has_weighed_all_pods {
            known.has_weighed_all_pods = true;
            // A `run` beside the agent may have another config file, or none.
            if host.layout.home() == host.layout.root() || !host.layout.has_agent() {
                result = result.and(self.weigh_all_pods(host));
            }
        }
        if let Err(error) = result {
            let message = "cannot set the CPU weight that pods have together";
            tracing::warn!(event = "cgroup_failed", cause = format!("{error:#}"), message);
        }
    }

    /// For a pod that an earlier process has made, so that the next sum need not guess its request.
    pub fn adopt(&self, host: &Host, millicores: u64) {
        let (mut known, own) = (locked(&host.cgroup_parents.0), self.cpu_folder(self.names.len()));
        if self.qos == QosClass::Burstable && own.exists() {
            known.requests.entry(own).or_insert(millicores);
        }
    }

    fn cpu_folder(&self, depth: usize) -> PathBuf {
        self.mount.join(if self.is_unified() { "" } else { "cpu" }).join(self.path(depth))
    }

    /// `kubepods` weighs what is allocatable. Only an agent that evicts limits its memory, or that would kill at random.
    fn weigh_all_pods(&self, host: &Host) -> Result<()> {
        let depth = self.names.len() - if self.qos == QosClass::Guaranteed { 1 } else { 2 };
        self.limit(depth, CgroupLimits::new(host.allocatable(Resource::Cpu), None, None))
    }

    /// `burstable` gets the sum of its pods' requests, whoever made them.
    fn weigh_class(&self, known: &mut Known, millicores: Option<u64>) -> Result<()> {
        if self.qos != QosClass::Burstable {
            return Ok(());
        }
        let (depth, is_unified) = (self.names.len(), self.is_unified());
        let file = if is_unified { "cpu.weight" } else { "cpu.shares" };
        let [class, own] = [depth - 1, depth].map(|depth| self.cpu_folder(depth));
        match millicores {
            Some(millicores) => known.requests.insert(own, millicores),
            None => known.requests.remove(&own),
        };
        // Another podward may be adding up too.
        let Ok(turn) = fs::File::open(&class) else { return Ok(()) };
        turn.lock()?;
        let read = |cgroup: &Path| fs::read_to_string(cgroup.join(file)).ok()?.trim().parse::<u64>().ok();
        let request = |cgroup: PathBuf| {
            let shares = |value: u64| if is_unified { (value.max(1) - 1) * 262_142 / 9999 + 2 } else { value };
            let guess = || read(&cgroup).map(|value| (shares(value) * 1000).div_ceil(1024));
            known.requests.get(&cgroup).copied().or_else(guess)
        };
        let sum = children(&class).filter_map(request).fold(0, u64::saturating_add);
        let limits = CgroupLimits::new(sum, None, None);
        let is_set = read(&class) == Some(if is_unified { limits.weight() } else { limits.shares });
        if is_set { Ok(()) } else { self.limit(depth - 1, limits) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::host::Layout;

    #[test]
    fn the_parents_on_cgroup_v2_weigh_what_their_pods_may_use() {
        let mount = tempfile::tempdir().unwrap();
        fs::write(mount.path().join("cgroup.controllers"), "cpu memory").unwrap();
        let host = || {
            let mut host = Host::new(Layout::at(mount.path()), Config::load(None).unwrap()).unwrap();
            host.millicores = 2000;
            host
        };
        let cgroup = |uid| PodCgroup {
            mount: mount.path().into(),
            ..PodCgroup::new(CgroupDriver::Cgroupfs, "", QosClass::Burstable, uid)
        };
        let start = |host: &Host, uid, millicores| {
            cgroup(uid).create(CgroupLimits::new(millicores, None, None)).unwrap();
            cgroup(uid).balance(host, Some(millicores));
        };
        let read = |file| fs::read_to_string(mount.path().join("kubepods").join(file)).unwrap();
        let agent = host();
        // Alone, each has the least weight there is.
        let small: Vec<String> = (0..35).map(|number| number.to_string()).collect();
        small.iter().for_each(|uid| start(&agent, uid, 20));
        let agent = host();
        small.iter().for_each(|uid| cgroup(uid).adopt(&agent, 20));
        start(&agent, "large", 1000);
        assert_eq!([read("burstable/cpu.weight"), read("cpu.weight")], ["67", "79"]);

        start(&host(), "of another owner", 500);
        fs::remove_dir_all(mount.path().join("kubepods/burstable/podlarge")).unwrap();
        cgroup("large").balance(&agent, None);
        assert_eq!(read("burstable/cpu.weight"), "47");
    }
}
