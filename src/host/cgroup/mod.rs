//! The pod's cgroup, on cgroup v1 and v2 under either driver. The runtime makes the containers' inside it.

mod alarm;
mod huge_pages;
mod parents;
mod resize;
mod usage;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use alarm::Alarm;
use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;
pub use parents::Parents;
pub use usage::{CgroupReader, CgroupUse};

use super::files::{if_there, names_in};
use crate::config::CgroupDriver;
use crate::metrics::{Timed, count_timed};
use crate::spec::{Container, PodSpec, QosClass, Quantity, Resource};

const MOUNT: &str = "/sys/fs/cgroup";

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CgroupLimits {
    pub shares: u64,
    /// Microseconds of CPU in each period.
    pub quota: Option<u64>,
    pub memory: Option<u64>,
}

impl CgroupLimits {
    pub const PERIOD: u64 = 100_000;

    pub fn new(cpu_request: u64, cpu_limit: Option<u64>, memory: Option<u64>) -> Self {
        Self {
            shares: (cpu_request.saturating_mul(1024) / 1000).clamp(2, 262_144),
            quota: cpu_limit.map(|millicores| millicores.saturating_mul(Self::PERIOD / 1000).max(1000)),
            memory,
        }
    }

    pub fn of_pod(spec: &PodSpec) -> Self {
        // Not even its overhead gives a pod without requests a share.
        let request = if spec.qos_class() == QosClass::BestEffort { 0 } else { spec.request(Resource::Cpu) };
        Self::new(request, spec.limit(Resource::Cpu), spec.limit(Resource::Memory))
    }

    pub fn of_container(spec: &PodSpec, container: &Container) -> Self {
        let [cpu, memory] = [Resource::Cpu, Resource::Memory].map(|it| spec.container_limit(container, it));
        // As with a limit of its own, the pod's stands in for a missing request.
        let request = container.resources.requests.cpu.as_ref().map(Quantity::milli).or(cpu);
        Self::new(request.unwrap_or(0), cpu, memory)
    }

    /// The shares on cgroup v2's scale.
    fn weight(self) -> u64 {
        1 + (self.shares - 2) * 9999 / 262_142
    }
}

pub struct PodCgroup {
    driver: CgroupDriver,
    /// Such as `kubepods`, `burstable`, `pod<uid>`.
    names: Vec<String>,
    qos: QosClass,
    mount: PathBuf,
}

impl PodCgroup {
    pub fn new(driver: CgroupDriver, root: &str, qos: QosClass, uid: &str) -> Self {
        let class = match qos {
            QosClass::Guaranteed => "",
            QosClass::Burstable => "burstable",
            QosClass::BestEffort => "besteffort",
        };
        let pod = format!("pod{uid}");
        let names = root.split('/').chain(["kubepods", class, &pod]).filter(|name| !name.is_empty()).map(str::to_owned);
        Self { driver, names: names.collect(), qos, mount: MOUNT.into() }
    }

    /// One beside `kubepods`, which leaves no parent behind.
    pub fn apart(driver: CgroupDriver, name: &str) -> Self {
        Self { driver, names: vec![name.to_owned()], qos: QosClass::Guaranteed, mount: MOUNT.into() }
    }

    pub fn is_unified(&self) -> bool {
        self.mount.join("cgroup.controllers").exists()
    }

    pub fn can_limit_swap(&self) -> bool {
        if self.is_unified() {
            self.mount.join(self.path(self.names.len())).join("memory.swap.max").exists()
        } else {
            self.mount.join("memory/memory.memsw.limit_in_bytes").exists()
        }
    }

    /// The slice made of the first `depth` names. In systemd's names a dash means nesting.
    fn slice(&self, depth: usize) -> String {
        self.names[..depth].iter().map(|name| name.replace('-', "_")).collect::<Vec<_>>().join("-") + ".slice"
    }

    fn path(&self, depth: usize) -> PathBuf {
        match self.driver {
            CgroupDriver::Cgroupfs => self.names[..depth].iter().collect(),
            CgroupDriver::Systemd => (1..=depth).map(|depth| self.slice(depth)).collect(),
        }
    }

    /// As the runtime wants it for `cgroup_parent`.
    pub fn parent(&self) -> String {
        format!("/{}", self.path(self.names.len()).display())
    }

    pub fn create(&self, limits: CgroupLimits) -> Result<()> {
        let (began, depth) = (Instant::now(), self.names.len());
        if self.qos == QosClass::BestEffort {
            // All pods without requests together get only what the others leave.
            self.limit(depth - 1, CgroupLimits::new(0, None, None))?;
        }
        self.limit(depth, limits).inspect(|()| count_timed(Timed::Cgroup, "create", true, began.elapsed()))
    }

    fn limit(&self, depth: usize, limits: CgroupLimits) -> Result<()> {
        let text = |value: Option<u64>| value.map(|value| value.to_string());
        let settings = match (self.driver, self.is_unified()) {
            (CgroupDriver::Systemd, unified) => return self.limit_slice(depth, limits, unified),
            (CgroupDriver::Cgroupfs, true) => {
                self.delegate(depth)?;
                let quota = limits.quota.map(|quota| format!("{quota} {}", CgroupLimits::PERIOD));
                [
                    ("", "cpu.weight", text(Some(limits.weight()))),
                    ("", "cpu.max", quota),
                    ("", "memory.max", text(limits.memory)),
                ]
            }
            (CgroupDriver::Cgroupfs, false) => [
                ("cpu", "cpu.shares", text(Some(limits.shares))),
                ("cpu", "cpu.cfs_quota_us", text(limits.quota)),
                ("memory", "memory.limit_in_bytes", text(limits.memory)),
            ],
        };
        for (hierarchy, file, value) in settings {
            let Some(value) = value else { continue };
            let folder = self.mount.join(hierarchy).join(self.path(depth));
            (fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(file), &value))).with_context(|| {
                format!("cannot set {file} to {value} in {}; is its cgroup controller enabled?", folder.display())
            })?;
        }
        Ok(())
    }

    /// On cgroup v2 a cgroup has only the controllers that each of its ancestors hands down.
    fn delegate(&self, depth: usize) -> Result<()> {
        fs::create_dir_all(self.mount.join(self.path(depth))).context("cannot create the pod's cgroup")?;
        for ancestor in (0..depth).map(|depth| self.mount.join(self.path(depth))) {
            for controller in ["+cpu", "+memory"] {
                // One that is missing shows when a limit needs it.
                let _ = fs::write(ancestor.join("cgroup.subtree_control"), controller);
            }
        }
        Ok(())
    }

    fn limit_slice(&self, depth: usize, limits: CgroupLimits, unified: bool) -> Result<()> {
        let share =
            if unified { format!("CPUWeight={}", limits.weight()) } else { format!("CPUShares={}", limits.shares) };
        let quota = limits.quota.map(|quota| format!("CPUQuota={}.{}%", quota / 1000, quota / 100 % 10));
        let memory =
            limits.memory.map(|bytes| format!("{}={bytes}", if unified { "MemoryMax" } else { "MemoryLimit" }));
        let slice = self.slice(depth);
        let properties = [Some(share), quota, memory];
        systemctl(
            ["set-property", "--runtime", &slice].into_iter().chain(properties.iter().flatten().map(String::as_str)),
        )?;
        systemctl(["start", &slice])
    }

    pub fn remove(&self) -> Result<()> {
        let (began, depth) = (Instant::now(), self.names.len());
        if self.driver == CgroupDriver::Systemd {
            systemctl(["stop", &self.slice(depth)])?;
            // `systemctl revert` would do this too, but reloads every unit of the machine.
            if_there(fs::remove_dir_all(format!("/run/systemd/system.control/{}.d", self.slice(depth))))?;
        }
        self.folders().try_for_each(|folder| remove_cgroup(&folder))?;
        count_timed(Timed::Cgroup, "destroy", true, began.elapsed());
        Ok(())
    }

    /// Ends whatever still runs in the containers' cgroups, and removes those.
    pub fn empty(&self) -> Result<()> {
        self.folders().try_for_each(|folder| remove_children(&folder))
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let hierarchies = if self.is_unified() { vec![String::new()] } else { names_in(&self.mount) };
        hierarchies.into_iter().map(|hierarchy| self.mount.join(hierarchy).join(self.path(self.names.len())))
    }
}

fn systemctl<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let output = crate::process::command("systemctl").args(arguments).output();
    let output = output.context("containerd uses the systemd cgroup driver, but systemctl cannot be run")?;
    ensure!(output.status.success(), "systemctl failed: {}", crate::text::excerpt(&output.stderr));
    Ok(())
}

fn children(cgroup: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn remove_children(path: &Path) -> Result<()> {
    children(path).try_for_each(|child| remove_cgroup(&child))
}

/// A killed shim, or a start that was cut off, can leave a process behind that nothing else would ever end.
fn remove_cgroup(path: &Path) -> Result<()> {
    const TRIES: u32 = 100;
    if !path.is_dir() {
        return Ok(());
    }
    remove_children(path)?;
    let mut tries = 0;
    while let Err(error) = if_there(fs::remove_dir(path)) {
        tries += 1;
        if tries == TRIES || error.kind() != std::io::ErrorKind::ResourceBusy {
            return Err(error).with_context(|| format!("cannot remove the cgroup {}", path.display()));
        }
        let processes = fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
        // A process of another PID namespace is listed as 0, which to `kill` means our own group.
        for pid in processes.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid > 1) {
            let _ = kill(Pid::from_raw(pid), SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_driver_has_the_kubelets_names() {
        let parent = |driver, qos| PodCgroup::new(driver, "", qos, "a-b").parent();
        assert_eq!(parent(CgroupDriver::Cgroupfs, QosClass::Guaranteed), "/kubepods/poda-b");
        assert_eq!(
            parent(CgroupDriver::Systemd, QosClass::Burstable),
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice"
        );
    }

    #[test]
    fn limits_land_in_the_files_of_cgroup_v2() {
        let mount = tempfile::tempdir().unwrap();
        fs::write(mount.path().join("cgroup.controllers"), "cpu memory").unwrap();
        let cgroup = PodCgroup {
            mount: mount.path().into(),
            ..PodCgroup::new(CgroupDriver::Cgroupfs, "", QosClass::Burstable, "u")
        };
        cgroup.create(CgroupLimits::new(250, Some(500), Some(1 << 20))).unwrap();
        let read = |file| fs::read_to_string(mount.path().join("kubepods/burstable/podu").join(file)).unwrap();
        assert_eq!([read("cpu.weight"), read("cpu.max"), read("memory.max")], ["10", "50000 100000", "1048576"]);
    }
}
