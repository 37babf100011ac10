//! Where things are under the root dir. These paths are part of the stored format.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::files::{make_private_dir, names_in};
use crate::disk::Disk;
use crate::spec::PodKey;
use crate::text::fingerprint;

pub const ROOT_DIR: &str = "/var/lib/podward";
pub const KUBELET_ROOT_DIR: &str = "/var/lib/kubelet";
pub const RUN_DIRS: &str = "/run/podward";

/// The root dir, as one owner of pods sees it: the agent, or one `run`.
#[derive(Debug, Clone)]
pub struct Layout {
    root: PathBuf,
    /// The root dir for the agent, and a folder under `runs` for a `run`.
    home: PathBuf,
}

fn is_run_id(name: &str) -> bool {
    name.strip_prefix("run-")
        .and_then(|id| id.split_once('-'))
        .is_some_and(|(time, pid)| time.parse::<u64>().is_ok() && pid.parse::<u32>().is_ok())
}

impl Layout {
    /// Touches nothing on disk.
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), home: root.to_owned() }
    }

    /// Creates the root dir if need be, and closes it to other users.
    pub fn create(root: &Path) -> Result<Self> {
        make_private_dir(root)?;
        let layout = Self::at(&root.canonicalize()?);
        layout.check_root()?;
        if fs::metadata(&layout.root)?.mode() & 0o077 != 0 {
            fs::set_permissions(&layout.root, Permissions::from_mode(0o700))
                .with_context(|| format!("cannot close {} to other users", layout.root.display()))?;
        }
        Ok(layout)
    }

    /// The root dir of a podward that runs as the kubelet, or has left its pods, unless the usual one is in use too.
    pub fn of_kubelet() -> Option<Self> {
        let (kubelets, usual) = (Self::at(KUBELET_ROOT_DIR.as_ref()), Self::at(ROOT_DIR.as_ref()));
        let is_meant = match kubelets.connect() {
            Ok(_) => !usual.has_agent(),
            // Whoever is not root is then told to use sudo, and not to start an agent.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => !usual.root.exists(),
            Err(_) => kubelets.has_pods() && !usual.has_pods() && !usual.has_agent(),
        };
        is_meant.then_some(kubelets)
    }

    /// DaemonSets mount these, and do not start without them. Nothing reads them, so a bad disk stops no agent here.
    pub fn add_kubelets_folders(&self) {
        for name in ["pods", "plugins", "plugins_registry", "device-plugins", "pod-resources"] {
            let _ = make_private_dir(&self.root.join(name));
        }
    }

    /// Whether the path can be a root dir.
    pub fn check_root(&self) -> Result<()> {
        let (root, mode) = (&self.root, fs::metadata(&self.root).map_or(0, |found| found.mode()));
        ensure!(root.to_str().is_some(), "{root:?} is not UTF-8, which containerd needs; use another --root-dir");
        ensure!(
            mode & 0o077 == 0 || (mode & 0o1000 == 0 && root.components().count() > 2),
            "{} is shared with other users, and a root dir is closed to them; give --root-dir a folder of its own",
            root.display()
        );
        Ok(())
    }

    pub fn of_new_run(&self) -> Self {
        self.of_run(&format!("run-{}-{}", crate::clock::now().wall.0, std::process::id()))
    }

    fn of_run(&self, id: &str) -> Self {
        Self { root: self.root.clone(), home: self.runs().join(id) }
    }

    /// The pod folders of every owner but this one.
    pub fn others_pods(&self) -> Vec<PathBuf> {
        let others = self.owners().into_iter().filter(|owner| owner.home != self.home);
        others.flat_map(|owner| owner.pod_folders().into_iter().map(move |name| owner.pods().join(name))).collect()
    }

    /// The agent's layout, then each run's.
    pub fn owners(&self) -> Vec<Self> {
        [Self::at(&self.root)]
            .into_iter()
            .chain(names_in(&self.runs()).iter().filter(|id| is_run_id(id)).map(|id| self.of_run(id)))
            .collect()
    }

    /// The value of the owner label. It derives from the folder itself, so that it is the same if the file is lost,
    /// but not for another folder that has the same path.
    pub fn owner_id(&self, disk: &dyn Disk) -> String {
        let file = self.home.join("owner");
        let stored = fs::read_to_string(&file)
            .ok()
            .filter(|id| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        stored.unwrap_or_else(|| {
            let folder = fs::metadata(&self.home).ok().map(|folder| (folder.ino(), folder.created().ok()));
            let id = fingerprint(format!("{:?} {folder:?}", self.home), 16);
            // The file only matters once the root dir is moved.
            let _ = disk.replace_durably(&file, id.as_bytes());
            id
        })
    }

    /// The least of writes: it takes no space.
    pub fn touch(&self) -> io::Result<()> {
        fs::File::open(&self.home)?.set_modified(std::time::SystemTime::now())
    }

    /// In memory, for what must work whatever the root dir's disk does. A root dir that is made anew has another.
    pub fn run_dir(&self) -> PathBuf {
        let folder = fs::metadata(&self.root).ok().map(|folder| (folder.dev(), folder.ino(), folder.created().ok()));
        Path::new(RUN_DIRS).join(fingerprint(format!("{folder:?}"), 12))
    }

    pub fn has_pods(&self) -> bool {
        !self.pod_folders().is_empty()
    }

    pub fn pod_folders(&self) -> Vec<String> {
        names_in(&self.pods()).into_iter().filter(|name| PodKey::of_folder(name).is_some()).collect()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn pods(&self) -> PathBuf {
        self.home.join("pods")
    }

    pub fn history(&self) -> PathBuf {
        self.home.join("history")
    }

    pub fn addresses(&self) -> PathBuf {
        self.home.join("services.json")
    }

    pub fn runtime_choice(&self) -> PathBuf {
        self.home.join("runtime.json")
    }

    /// A digest of the authority of the cluster that the pods came from.
    pub fn cluster(&self) -> PathBuf {
        self.root.join("cluster")
    }

    pub fn runs(&self) -> PathBuf {
        self.root.join("runs")
    }

    /// Unreadable records are moved here, never deleted.
    pub fn damaged(&self) -> PathBuf {
        self.root.join("damaged")
    }

    pub fn claim(&self, namespace: &str, name: &str) -> PathBuf {
        self.root.join("claims").join(namespace).join(name)
    }

    /// The private containerd's. It is beside the [run dir](Self::run_dir), which is closed to all but root. One that
    /// an earlier podward has made in there may hold mounts, and is used until the next boot.
    pub fn containerd_run_dir(&self) -> PathBuf {
        let run_dir = self.run_dir();
        Some(run_dir.join("containerd"))
            .filter(|it| it.exists())
            .unwrap_or_else(|| run_dir.with_extension("containerd"))
    }

    pub fn exec_pipes(&self, process: u32) -> PathBuf {
        self.run_dir().join("exec").join(process.to_string())
    }

    pub fn certificates(&self) -> PathBuf {
        self.root.join("pki")
    }

    pub fn seccomp(&self) -> PathBuf {
        self.root.join("seccomp")
    }

    pub fn private_containerd(&self) -> PathBuf {
        self.root.join("containerd")
    }

    /// The agent imports the archives that are copied there.
    pub fn image_folder(&self) -> PathBuf {
        self.root.join("images")
    }

    /// Which of those it has imported.
    pub fn imported_archives(&self) -> PathBuf {
        self.root.join("imported.json")
    }

    pub fn socket(&self) -> PathBuf {
        self.root.join("podward.sock")
    }

    /// A socket's path may have only 107 bytes, so it is reached through a handle on the root dir.
    pub fn with_socket_path<T>(&self, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
        let root = fs::File::open(&self.root)?;
        act(Self::at(format!("/proc/self/fd/{}", root.as_raw_fd()).as_ref()).socket())
    }

    /// Where an agent listens that has started on a disk which takes no socket.
    pub fn spare_socket(&self) -> PathBuf {
        self.run_dir().join("podward.sock")
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        let or_spare = |error| UnixStream::connect(self.spare_socket()).map_err(|_| error);
        self.with_socket_path(UnixStream::connect).or_else(or_spare)
    }

    pub fn has_agent(&self) -> bool {
        self.connect().is_ok()
    }
}
