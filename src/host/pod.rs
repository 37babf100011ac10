//! One pod's share of the machine, from preparation to purge.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use super::budget::Turn;
use super::cgroup::PodCgroup;
use super::env::Environment;
use super::files::{if_there, make_private_dir};
use super::memory_files::MemoryFiles;
use super::mounts::mount_tmpfs;
use super::node::locked;
use super::resolved::Delivery;
use super::{CgroupLimits, DataSource, Host, Mount, SecretHistory, remove_tree};
use crate::config::CgroupDriver;
use crate::devices::{Grant, HostMount};
use crate::spec::{Pod, PodKey, QosClass, Resource};

/// What a pod's containers can write to their files in [`Place::Memory`], in all.
const MAX_BYTES_IN_MEMORY: u64 = 4 << 20;

/// Where the files are made that one run of a container needs: its hosts file, its termination message and the mount
/// points of its subpaths.
#[derive(Clone, Copy)]
pub enum Place {
    RootDir,
    /// For when the root dir's disk fails or hangs.
    Memory,
}

/// What a container is given.
pub struct ContainerInputs {
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub mounts: Vec<Mount>,
    /// Its variables and mounts are among those above.
    pub grant: Grant,
    /// Bytes by the kernel's name for a size.
    pub huge_pages: Vec<(String, u64)>,
    pub turn: Turn,
}

pub struct PodHost {
    pub host: Arc<Host>,
    pub uid: String,
    /// The UID under which a kubelet may have run it.
    pub kubelet_uid: Option<String>,
    pub dir: PathBuf,
    pub log_dir: PathBuf,
    pod: Mutex<Arc<Pod>>,
    /// By the index of their container.
    grants: Mutex<BTreeMap<usize, Grant>>,
    pub(super) secret_history: Mutex<SecretHistory>,
    pub(super) memory_files: MemoryFiles,
    pub data_source: DataSource,
    pub(super) resolved: Mutex<Delivery>,
}

fn message_name(container: &str, attempt: u32) -> String {
    format!("message.{container}.{attempt}")
}

/// What changes the pod's folder must not run twice at once. The caller sees to that.
impl PodHost {
    /// Touches nothing on disk.
    pub fn new(host: Arc<Host>, pod: Arc<Pod>, uid: String, log_dir: Option<PathBuf>, data_source: DataSource) -> Self {
        let folder = PodKey::of(&pod).folder_name(&uid);
        let (dir, log_dir) =
            (host.layout.pods().join(&folder), log_dir.unwrap_or_else(|| host.config.logs.dir.join(folder)));
        let (pod, resolved) = (Mutex::new(pod), Mutex::new(data_source.at_first()));
        let (grants, secret_history, memory_files) = Default::default();
        Self {
            host,
            uid,
            kubelet_uid: None,
            dir,
            log_dir,
            pod,
            grants,
            secret_history,
            memory_files,
            data_source,
            resolved,
        }
    }

    pub fn pod(&self) -> Arc<Pod> {
        locked(&self.pod).clone()
    }

    pub fn edit(&self, pod: Arc<Pod>) {
        *locked(&self.pod) = pod;
    }

    pub fn set_grant(&self, container: usize, grant: Grant) {
        locked(&self.grants).insert(container, grant);
    }

    pub fn cgroup(&self, driver: CgroupDriver) -> PodCgroup {
        // A kubelet's static pod stays in the cgroup that the kubelet named.
        let uid = self.kubelet_uid.as_ref().unwrap_or(&self.uid);
        PodCgroup::new(driver, &self.host.config.cgroup_root, self.pod().spec.qos_class(), uid)
    }

    /// Everything that ends with the pod's last container lives in here.
    pub(super) fn scratch(&self, name: &str) -> PathBuf {
        self.dir.join("files").join(name)
    }

    pub(super) fn in_memory(&self) -> PathBuf {
        self.host.layout.run_dir().join("pods").join(&self.uid)
    }

    fn make_folder(&self, place: Place) -> Result<PathBuf> {
        let folder = match place {
            Place::RootDir => self.scratch(""),
            Place::Memory => self.in_memory(),
        };
        make_private_dir(&folder)?;
        if let Place::Memory = place {
            // Or else a container could fill /run.
            mount_tmpfs(&folder, MAX_BYTES_IN_MEMORY)?;
        }
        Ok(folder)
    }

    /// Harmless on a pod that is running, whose claims keep the modes that its containers have given them.
    pub fn prepare(&self, driver: CgroupDriver, is_running: bool) -> Result<()> {
        let pod = self.pod();
        if self.data_source == DataSource::Cluster {
            self.store_resolved()?;
        }
        self.save_secret_history();
        self.keep_kubelet_out()?;
        if !is_running {
            self.check_size_of_volumes()?;
        }
        for volume in pod.spec.mounted_volumes() {
            self.prepare_volume(volume, is_running).with_context(|| format!("volume {}", volume.name))?;
        }
        self.claim_user_ids()?;
        // It may have been resized while its volumes took their time.
        let (cgroup, pod) = (self.cgroup(driver), self.pod());
        if is_running {
            return self.grow_cgroup(driver, &pod.spec);
        }
        cgroup.create(CgroupLimits::of_pod(&pod.spec))?;
        cgroup.limit_huge_pages(&self.host.huge_page_limits(&pod.spec, &pod.spec.huge_pages()))?;
        cgroup.balance(&self.host, Some(pod.spec.request(Resource::Cpu)));
        Ok(())
    }

    /// Brings the files of ConfigMaps, Secrets and the downward API up to date.
    pub fn refresh(&self) -> Result<()> {
        self.save_secret_history();
        // A pod that was adopted has not been prepared. Its volumes matter more than this.
        let _ = self.keep_kubelet_out();
        self.check_size_of_volumes()?;
        // One volume's trouble must not keep the others stale.
        let pod = self.pod();
        let results = pod
            .spec
            .mounted_volumes()
            .map(|volume| self.refresh_volume(volume).with_context(|| format!("volume {}", volume.name)));
        results.fold(self.refresh_resolved(), Result::and)
    }

    pub fn container_inputs(
        &self,
        index: usize,
        attempt: u32,
        ips: &[IpAddr],
        place: Place,
    ) -> Result<ContainerInputs> {
        let pod = self.pod();
        let container = pod.spec.container(index);
        // First, so that a disk that hangs does so before the environment has taken a turn that other pods wait for.
        let folder = self.make_folder(place)?;
        let message = folder.join(message_name(&container.name, attempt));
        (fs::write(&message, "").and_then(|()| fs::set_permissions(&message, Permissions::from_mode(0o666))))
            .with_context(|| format!("cannot create {}", message.display()))?;
        self.check_host_paths(container)?;
        let mut env = Environment::of(self, container, ips)?;
        let (command, args) =
            (env.expand_all("command", &container.command)?, env.expand_all("args", &container.args)?);
        let mut mounts = self.volume_mounts(&folder, container, &env)?;
        let is_free = |mounts: &[Mount], path: &str| mounts.iter().all(|mount| mount.inside != path);
        let mut grant = locked(&self.grants).get(&index).cloned().unwrap_or_default();
        for HostMount { host_path, container_path, read_only } in &grant.mounts {
            if is_free(&mounts, container_path) {
                let mount = Mount::of_ours(host_path.into(), container_path);
                mounts.push(Mount { read_only: *read_only, is_ours: false, ..mount });
            }
        }
        if is_free(&mounts, "/etc/hosts") {
            mounts.push(Mount::of_ours(self.write_hosts_file(&folder, ips)?, "/etc/hosts"));
        }
        if is_free(&mounts, "/etc/resolv.conf")
            && let Some(file) = self.write_resolv_conf(&folder, ips)?
        {
            // As containerd mounts its own.
            let read_only = container.security_context.read_only_root_filesystem;
            mounts.push(Mount { read_only, ..Mount::of_ours(file, "/etc/resolv.conf") });
        }
        if is_free(&mounts, &container.termination_message_path) {
            mounts.push(Mount::of_ours(message, &container.termination_message_path));
        }
        self.make_way_for_log(&container.name, attempt)?;
        if let Some(stale) = attempt.checked_sub(2) {
            if_there(fs::remove_file(folder.join(message_name(&container.name, stale))))?;
        }
        grant.nodes.extend(self.block_devices(container)?);
        let (env, turn) = env.into_pairs();
        // As under the kubelet, the container's own win, and cannot refer to a plugin's.
        let granted = grant.env.iter().filter(|(name, _)| env.iter().all(|(own, _)| own != *name));
        let granted: Vec<_> = granted.map(|(name, value)| (name.clone(), value.clone())).collect();
        let env = granted.into_iter().chain(env).collect();
        let huge_pages = self.host.huge_page_limits(&pod.spec, &container.resources.requests.huge_pages().collect());
        Ok(ContainerInputs { command, args, env, mounts, grant, huge_pages, turn })
    }

    /// Both places can have one, and the container has written to the one that it was given.
    pub(super) fn message_file(&self, container: &str, attempt: u32) -> PathBuf {
        let name = message_name(container, attempt);
        let in_memory = self.in_memory().join(&name);
        if in_memory.metadata().is_ok_and(|found| found.len() > 0) {
            return in_memory;
        }
        let own = self.scratch(&name);
        if own.exists() || in_memory.exists() { own } else { self.kubelet_message(container).unwrap_or(own) }
    }

    fn remove_files(&self) -> Result<()> {
        remove_tree(&self.in_memory())?;
        remove_tree(&self.scratch("")).map(|()| self.memory_files.release())
    }

    /// Among them are the bindings of subpaths, which would keep a CSI driver from taking its volume down.
    pub fn release_files(&self) -> Result<()> {
        self.remove_files()?;
        super::remove_kubelets_subpaths(&self.host.layout.pods().join(&self.uid))
    }

    /// Removes the volumes and the cgroup. A claim's data stays.
    pub fn release(&self, driver: CgroupDriver, is_inherited: bool) -> Result<()> {
        self.remove_files()?;
        self.release_kubelets(driver, is_inherited)?;
        self.remove_cgroup(&self.cgroup(driver))?;
        self.release_user_ids()
    }

    fn remove_cgroup(&self, cgroup: &PodCgroup) -> Result<()> {
        cgroup.remove().map(|()| cgroup.balance(&self.host, None))
    }

    /// The same for a pod whose spec is lost, so that its cgroup may be under any class.
    pub fn release_unknown(&self, driver: CgroupDriver) -> Result<()> {
        self.remove_files()?;
        let cgroup = |qos| PodCgroup::new(driver, &self.host.config.cgroup_root, qos, &self.uid);
        [QosClass::Guaranteed, QosClass::Burstable, QosClass::BestEffort]
            .into_iter()
            .try_for_each(|qos| self.remove_cgroup(&cgroup(qos)))?;
        self.release_user_ids()
    }
}
