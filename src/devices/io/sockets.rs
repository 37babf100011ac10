//! The folder where plugins look for a kubelet. A machine has one, so only one agent can have its devices.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr};

use super::checkpoint;
use crate::blocking::blocking;
use crate::devices::{Paths, Saved};
use crate::disk::if_there;
use crate::host::{DISK, Host, make_private_dir};

/// Plugins have this path built in, whatever the root dir is.
pub const PLUGIN_DIR: &str = "/var/lib/kubelet/device-plugins";
const SOCKET: &str = "kubelet.sock";

/// Blocks.
pub fn paths(host: &Host) -> Paths {
    let (layout, boot_id) = (&host.layout, host.boot_id.clone());
    // A `run` has no devices, and must not take the agent's for its own.
    let in_memory = if layout.home() == layout.root() { layout.run_dir() } else { layout.home().to_owned() };
    Paths { allocations: in_memory.join("devices.json"), resources: layout.home().join("device-plugins.json"), boot_id }
}

/// Blocks. Plugins register again when they see their sockets go, or this one come. The file is the folder's lock.
pub fn bind_registration(host: &Host) -> Result<(UnixListener, File)> {
    let folder = Path::new(PLUGIN_DIR);
    make_private_dir(folder)?;
    let lock = File::open(folder).with_context(|| format!("cannot open {PLUGIN_DIR}"))?;
    ensure!(lock.try_lock().is_ok(), "another podward agent has {PLUGIN_DIR}");
    ensure!(connect_now(&folder.join(SOCKET)).is_err(), "a kubelet listens in {PLUGIN_DIR}");
    if !host.succeeds_kubelet() && checkpoint::path().exists() {
        bail!("a kubelet keeps its devices in {}; if it has gone for good, delete that", checkpoint::path().display());
    }
    if let Some(file) = allocations_of_another(&paths(host)) {
        bail!("the pods of another root dir have devices; if those pods have gone, delete {}", file.display());
    }
    for entry in fs::read_dir(folder)?.flatten().filter(|entry| entry.file_type().is_ok_and(|it| it.is_socket())) {
        if_there(fs::remove_file(entry.path())).with_context(|| format!("cannot delete {:?}", entry.path()))?;
    }
    Ok((bind_in(folder)?, lock))
}

/// Blocks.
pub fn bind_pod_resources(host: &Host) -> Result<UnixListener> {
    let folder = host.layout.root().join("pod-resources");
    make_private_dir(&folder)?;
    bind_in(&folder)
}

/// An agent that is down still has its pods.
fn allocations_of_another(Paths { allocations: own, boot_id, .. }: &Paths) -> Option<PathBuf> {
    let (name, run_dirs) = (own.file_name()?, own.parent()?.parent()?);
    let mut files = DISK.list(run_dirs).into_iter().map(|run_dir| run_dirs.join(run_dir).join(name));
    files.find(|file| file != own && Saved::held_in(DISK, file, boot_id).values().any(|it| !it.is_empty()))
}

fn bind_in(folder: &Path) -> Result<UnixListener> {
    let bind = |path: &Path| {
        if_there(fs::remove_file(path))?;
        let listener = UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    let socket = folder.join(SOCKET);
    by_short_path(&socket, bind).with_context(|| format!("cannot listen on {}", socket.display()))
}

/// A socket's path may have only 107 bytes.
fn by_short_path<T>(socket: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = socket.parent().zip(socket.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    act(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}

/// It does not wait for a listener whose queue is full.
fn connect_now(socket: &Path) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let stream = nix::sys::socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    by_short_path(socket, |path| Ok(nix::sys::socket::connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?))?;
    Ok(stream.into())
}

pub(super) async fn connect(socket: PathBuf) -> io::Result<UnixStream> {
    blocking(move || connect_now(&socket)).await
}
