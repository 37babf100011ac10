//! What can go wrong with a node: a daemon that goes away, a power cut, a disk that takes no more.

use std::fs;
use std::path::Path;

use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};

use super::agent::Agent;
use super::leftovers::leftovers;
use super::node::Node;
use super::paths::{self, ROOT_DIR};
use super::pod::Pod;
use super::process::output_of;
use super::residue::processes;
use super::wait::wait_until;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outage {
    AgentKilled,
    ContainerdKilled,
    ContainerdFrozen,
}

impl Node {
    /// Takes a daemon away, calls `meanwhile`, and brings it back.
    pub fn suffer<T>(&mut self, outage: Outage, agent: &mut Agent, meanwhile: impl FnOnce() -> T) -> T {
        match outage {
            Outage::AgentKilled => agent.kill(),
            Outage::ContainerdKilled => self.containerd().kill(),
            Outage::ContainerdFrozen => self.containerd().freeze(),
        }
        let result = meanwhile();
        match outage {
            Outage::AgentKilled => agent.restart(),
            Outage::ContainerdKilled => self.containerd().restart(),
            Outage::ContainerdFrozen => self.containerd().thaw(),
        }
        result
    }

    /// Leaves what a reboot would: files, but no process, mount, cgroup or bridge, and a new boot id. The boot clock
    /// runs on. The caller starts the daemons again.
    pub fn cut_power(&mut self, agent: &mut Agent) {
        agent.kill();
        self.containerd().kill();
        lose_memory();
    }
}

/// Ends all that a reboot would.
pub(super) fn lose_memory() {
    assert_eq!(getppid().as_raw(), 1, "these are the real machine's processes");
    // All stop before any dies, so that no shim notes its container's end.
    signal_all(Signal::SIGSTOP);
    wait_until("the end of every process", || signal_all(Signal::SIGKILL) == 0);

    for leftover in leftovers().iter().rev() {
        if let Some(point) = leftover.strip_prefix("mount ") {
            umount2(point, MntFlags::MNT_DETACH).expect("the mount is the node's");
        } else if let Some(cgroup) = leftover.strip_prefix("cgroup ") {
            let all = paths::descendants(cgroup).into_iter().chain([cgroup.into()]);
            for folder in all.filter(|path| path.is_dir()) {
                wait_until("an empty cgroup", || fs::remove_dir(&folder).is_ok());
            }
        }
    }
    let folders = ["/run/containerd", paths::RUN_DIRS].into_iter().filter(|folder| Path::new(folder).exists());
    folders.for_each(|folder| fs::remove_dir_all(folder).expect("nothing is mounted there"));
    paths::entries("/run/netns").iter().try_for_each(fs::remove_file).expect("nothing is mounted there");
    for bridge in output_of("ip", &["-brief", "link", "show", "type", "bridge"]).lines() {
        output_of("ip", &["link", "delete", bridge.split(' ').next().expect("a link has a name")]);
    }
    output_of("iptables-restore", &[&paths::write("no-rules", "*filter\nCOMMIT\n*nat\nCOMMIT\n")]);
    let boot_id = paths::write("boot-id", paths::read("/proc/sys/kernel/random/uuid"));
    // The one that an earlier cut has mounted is deleted by now, and takes no mount on top.
    let _ = umount2(BOOT_ID, MntFlags::MNT_DETACH);
    bind(boot_id, BOOT_ID);
}

fn signal_all(signal: Signal) -> usize {
    processes().into_iter().filter(|(pid, _)| kill(Pid::from_raw(*pid), signal).is_ok()).count()
}

impl Pod {
    /// Removes the manifest, and the agent's copies of all manifests.
    pub fn lose_manifest(&self) {
        self.delete();
        fs::remove_dir_all(format!("{ROOT_DIR}/sources")).expect("the agent keeps copies");
    }
}

/// Mounts `source` on `target`, for this node only.
pub fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) {
    nix::mount::mount(Some(source.as_ref()), target.as_ref(), None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .expect("both paths exist");
}

/// A file system of its own for the root dir.
pub struct SmallDisk(());

impl SmallDisk {
    pub fn mount() -> Self {
        super::machine::mount("tmpfs", ROOT_DIR, "size=1m,mode=700");
        Self(())
    }

    pub fn fill(&self) {
        let error = fs::write(Self::ballast(), vec![1; 2 << 20]).expect_err("the disk is smaller");
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    pub fn make_read_only(&self) {
        remount(ROOT_DIR, true);
    }

    pub fn repair(&self) {
        remount(ROOT_DIR, false);
        let _ = fs::remove_file(Self::ballast());
    }

    /// Or else it would count as a leftover.
    pub fn unmount(self) {
        umount2(ROOT_DIR, MntFlags::MNT_DETACH).expect("the disk is mounted");
    }

    fn ballast() -> String {
        format!("{ROOT_DIR}/ballast")
    }
}

pub(super) fn remount(point: &str, is_read_only: bool) {
    let (none, flags) = (None::<&str>, if is_read_only { MsFlags::MS_RDONLY } else { MsFlags::empty() });
    wait_until("a moment when no file is being written", || {
        nix::mount::mount(none, point, none, MsFlags::MS_REMOUNT | flags, none).is_ok()
    });
}
