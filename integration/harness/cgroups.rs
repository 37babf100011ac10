//! A node's own branch of every cgroup hierarchy: made and removed outside its namespaces, and mounted inside them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::machine::mount;
use super::paths;
use super::process::Process;

pub const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "podward-test-";

struct Hierarchy {
    mount_point: PathBuf,
    /// As `/proc/self/cgroup` lists them; empty for cgroup v2.
    controllers: String,
    own_cgroup: String,
}

fn is_pure_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

fn hierarchies() -> Vec<Hierarchy> {
    let mounts = paths::read("/proc/self/mounts");
    let mount_point = |controllers: &str| {
        mounts.lines().find_map(|line| {
            let [_, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            let holds = |controller| options.split(',').any(|option| option == controller);
            let fits = if controllers.is_empty() { kind == "cgroup2" } else { controllers.split(',').all(holds) };
            (fits && point.starts_with(ROOT)).then(|| PathBuf::from(point))
        })
    };
    let hierarchy = |line: &str| {
        let (controllers, own_cgroup) = line.split_once(':')?.1.split_once(":/")?;
        let mount_point = mount_point(controllers)?;
        Some(Hierarchy { mount_point, controllers: controllers.into(), own_cgroup: own_cgroup.into() })
    };
    paths::read("/proc/self/cgroup").lines().filter_map(hierarchy).collect()
}

/// The cgroups under which a node's are made.
fn parents() -> Vec<PathBuf> {
    if is_pure_v2() {
        // Only the root can both hold processes and hand controllers down.
        return vec![ROOT.into()];
    }
    hierarchies().into_iter().map(|hierarchy| hierarchy.mount_point.join(hierarchy.own_cgroup)).collect()
}

/// Removed, with everything below, when dropped.
pub struct NodeCgroups(Vec<PathBuf>);

impl NodeCgroups {
    pub fn create() -> Self {
        static CREATED: AtomicUsize = AtomicUsize::new(0);
        static PREPARED: Once = Once::new();
        PREPARED.call_once(|| {
            remove_those_of_killed_runs();
            if is_pure_v2() {
                hand_controllers_down();
            }
        });
        let name = format!("{PREFIX}{}-{}", std::process::id(), CREATED.fetch_add(1, Ordering::Relaxed));
        let cgroups = Self(parents().iter().map(|parent| parent.join(&name)).collect());
        for cgroup in &cgroups.0 {
            fs::create_dir(cgroup).unwrap_or_else(|error| panic!("creating {}: {error}", cgroup.display()));
            // A v1 cpuset takes no process until it has processors and memory nodes.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if let Ok(inherited) = fs::read(cgroup.with_file_name(file)) {
                    fs::write(cgroup.join(file), inherited).expect("a new cpuset is writable");
                }
            }
        }
        cgroups
    }

    /// A shell command that moves the shell into these cgroups.
    pub fn join_command(&self) -> String {
        self.0.iter().map(|cgroup| format!("echo 0 > '{}/cgroup.procs'; ", cgroup.display())).collect()
    }
}

impl Drop for NodeCgroups {
    fn drop(&mut self) {
        // The kernel may still be ending the node's processes.
        let deadline = Instant::now() + Duration::from_secs(20);
        while !self.0.iter().all(|cgroup| remove(cgroup)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn remove(cgroup: &Path) -> bool {
    for folder in paths::descendants(cgroup).iter().map(PathBuf::as_path).chain([cgroup]).filter(|path| path.is_dir()) {
        let _ = fs::remove_dir(folder);
    }
    !cgroup.exists()
}

/// Removes `kubepods` from the node's hierarchies, and with it the limits that an agent has set there.
pub fn remove_pod_cgroups() -> bool {
    paths::entries(ROOT).into_iter().chain([ROOT.into()]).all(|hierarchy| remove(&hierarchy.join("kubepods")))
}

/// A cgroup of the node in which processes are killed beyond this much memory.
pub struct MemoryCap(PathBuf);

impl MemoryCap {
    pub fn of_mib(mib: u64) -> Self {
        let (folder, limit, swap) = match is_pure_v2() {
            true => (Path::new(ROOT).join("capped"), "memory.max", "memory.swap.max"),
            false => (Path::new(ROOT).join("memory/capped"), "memory.limit_in_bytes", "memory.swappiness"),
        };
        fs::create_dir(&folder).and_then(|()| fs::write(folder.join(limit), (mib << 20).to_string())).expect("a cap");
        // A kernel without swap lacks the file.
        let _ = fs::write(folder.join(swap), "0");
        Self(folder.join("cgroup.procs"))
    }

    /// Runs the program under the cap from its first instruction.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo 0 > "$0" && exec "$@""#]).arg(&self.0).arg(program);
        command
    }

    pub fn add(&self, process: &Process) {
        fs::write(&self.0, process.pid().to_string()).expect("a process can be moved");
    }
}

fn remove_those_of_killed_runs() {
    for cgroup in parents().iter().flat_map(paths::entries) {
        let owner = paths::file_name(&cgroup).strip_prefix(PREFIX).and_then(|rest| rest.split('-').next());
        if owner.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            remove(&cgroup);
        }
    }
}

fn hand_controllers_down() {
    for controller in paths::read(format!("{ROOT}/cgroup.controllers")).split_whitespace() {
        // A controller that cannot be had only matters to a test that needs it, and runc then names it.
        let _ = fs::write(format!("{ROOT}/cgroup.subtree_control"), format!("+{controller}"));
    }
}

/// Mounts the hierarchies again, so that they show the node's branch as their root.
pub fn mount_own_view() {
    let (hierarchies, pure_v2) = (hierarchies(), is_pure_v2());
    let aliases: Vec<_> =
        paths::entries(ROOT).into_iter().filter_map(|link| Some((fs::read_link(&link).ok()?, link))).collect();
    nix::mount::umount2(ROOT, nix::mount::MntFlags::MNT_DETACH).expect("cgroups are mounted");
    if pure_v2 {
        mount("cgroup2", ROOT, "");
        return vacate_root();
    }
    mount("tmpfs", ROOT, "");
    for Hierarchy { mount_point, controllers, .. } in hierarchies {
        mount(if controllers.is_empty() { "cgroup2" } else { "cgroup" }, mount_point, &controllers);
    }
    for (target, link) in aliases {
        std::os::unix::fs::symlink(target, link).expect("the tmpfs is writable");
    }
}

/// The node's root is no true root, so it hands controllers down only once it holds no process.
fn vacate_root() {
    fs::create_dir(format!("{ROOT}/init")).expect("the node's cgroup is writable");
    for pid in paths::read(format!("{ROOT}/cgroup.procs")).lines() {
        fs::write(format!("{ROOT}/init/cgroup.procs"), pid).expect("the node's processes can be moved");
    }
    hand_controllers_down();
}
