//! Finds drivers by their sockets in `plugins_registry`. Each socket has a task, so one that hangs holds up no other.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify};
use tokio::net::unix::pipe::Receiver;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::sleep;

use super::Csi;
use super::driver::{CallError, Driver, Peer, QUESTION_TIMEOUT};
use super::registration::registration_client::RegistrationClient;
use super::registration::{InfoRequest, PluginInfo, RegistrationStatus};
use super::wire::{NodeGetInfoRequest, NodeGetInfoResponse};
use crate::blocking::blocking;
use crate::host::make_private_dir;
use crate::pod::doubled;
use crate::problem::Problem;
use crate::spec::is_driver_name;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// A socket exists a moment before it is served, which is nothing to report.
const QUIET_PERIOD: Duration = Duration::from_millis(700);
/// Only for a folder that cannot be watched.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const MAX_SOCKETS: usize = 256;
const MAX_NODE_ID_BYTES: usize = 256;
const MAX_TOPOLOGY_KEYS: usize = 64;
const CHANGES: Flags = (Flags::IN_CREATE.union(Flags::IN_DELETE).union(Flags::IN_MOVE))
    .union(Flags::IN_DELETE_SELF)
    .union(Flags::IN_MOVE_SELF);

/// When the file was made, and its inode. A driver that restarts makes a new one under the same name.
type Stamp = (i64, i64, u64);

#[derive(Default)]
pub struct Registry {
    sockets: BTreeMap<PathBuf, Socket>,
    is_listed: bool,
}

struct Socket {
    stamp: Stamp,
    task: AbortHandle,
    is_tried: bool,
    driver: Option<Rc<Driver>>,
}

impl Registry {
    /// By name. During an update a driver may have two sockets, and the newer counts.
    pub fn drivers(&self) -> BTreeMap<String, Rc<Driver>> {
        let mut sockets: Vec<_> = self.sockets.values().collect();
        sockets.sort_by_key(|socket| socket.stamp);
        sockets.into_iter().filter_map(|it| it.driver.clone()).map(|driver| (driver.name.clone(), driver)).collect()
    }

    /// Whether a driver that is not known is not there either.
    pub fn is_settled(&self) -> bool {
        self.is_listed && self.sockets.values().all(|socket| socket.is_tried)
    }
}

impl Csi {
    pub(super) async fn follow_registry(self: Rc<Self>) {
        let watch = open_watch().ok();
        loop {
            let (root, inotify) = (self.host.layout.root().to_owned(), watch.as_ref().map(|it| it.0.clone()));
            let (is_watched, found) = blocking(move || {
                let folder = root.join("plugins_registry");
                // A driver's pod mounts both.
                let _ = (make_private_dir(&folder), make_private_dir(&root.join("plugins")));
                (inotify.is_some_and(|it| it.add_watch(&folder, CHANGES).is_ok()), sockets_in(&folder))
            })
            .await;
            self.take_sockets(found);
            match &watch {
                Some((inotify, readiness)) if is_watched => next_change(inotify, readiness).await,
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    fn take_sockets(self: &Rc<Self>, found: BTreeMap<PathBuf, Stamp>) {
        let mut registry = self.registry.borrow_mut();
        let gone: Vec<_> = registry.sockets.extract_if(.., |path, it| found.get(path) != Some(&it.stamp)).collect();
        for (path, stamp) in found {
            registry.sockets.entry(path).or_insert_with_key(|path| {
                let task = spawn_local(self.clone().register(path.clone())).abort_handle();
                Socket { stamp, task, is_tried: false, driver: None }
            });
        }
        registry.is_listed = true;
        drop(registry);
        for (path, socket) in gone {
            socket.task.abort();
            self.owner.set_problem(&subject(&path), None);
            if let Some(driver) = socket.driver {
                tracing::info!(event = "csi_driver_gone", "CSI driver {} has removed its socket", driver.name);
            }
        }
        self.drivers_changed.send_replace(());
    }

    async fn register(self: Rc<Self>, socket: PathBuf) {
        let began = Instant::now();
        for failures in 0.. {
            let outcome = Box::pin(introduce(&socket)).await.map(Rc::new);
            // What a plugin says of itself does not change.
            let is_final = !outcome.as_ref().is_err_and(|error| error.is::<CallError>());
            if is_final || began.elapsed() >= QUIET_PERIOD {
                let message = format!("the plugin at {} is not registered", socket.display());
                let problem = |error| Problem::new("csi_driver_refused", message, format!("{error:#}"));
                self.owner.set_problem(&subject(&socket), outcome.as_ref().err().map(problem));
                if let Some(entry) = self.registry.borrow_mut().sockets.get_mut(&socket) {
                    (entry.is_tried, entry.driver) = (true, outcome.as_ref().ok().cloned());
                }
                self.drivers_changed.send_replace(());
            }
            if let Ok(driver) = outcome {
                tracing::info!(event = "csi_driver_registered", "CSI driver {} is registered", driver.name);
                self.end_pauses(Some(&driver.name));
            }
            if is_final {
                return;
            }
            sleep(doubled(FIRST_RETRY_DELAY, failures, MAX_RETRY_DELAY)).await;
        }
    }
}

fn subject(socket: &Path) -> String {
    format!("plugin {}", socket.display())
}

/// Asks the plugin who it is, and tells it the verdict.
async fn introduce(socket: &Path) -> Result<Driver> {
    let peer = Peer::connect("it".to_owned(), socket).await?;
    let client = || RegistrationClient::new(peer.channel.clone());
    let send = async |request| client().get_info(request).await;
    let info: PluginInfo = peer.call(("GetInfo", QUESTION_TIMEOUT), InfoRequest {}, &[], send).await?;
    let driver = async {
        let endpoint = endpoint_of(&info, socket)?;
        let driver = Peer::connect(format!("CSI driver {}", info.name), &endpoint).await?;
        let send = async |request| driver.node().node_get_info(request).await;
        let node = driver.call(("NodeGetInfo", QUESTION_TIMEOUT), NodeGetInfoRequest {}, &[], send).await?;
        driver_of(info.name, endpoint, node)
    };
    let driver = driver.await;
    let error = driver.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
    let status = RegistrationStatus { plugin_registered: driver.is_ok(), error };
    let send = async |request| client().notify_registration_status(request).await;
    let told = peer.call(("NotifyRegistrationStatus", QUESTION_TIMEOUT), status, &[], send).await;
    driver.and_then(|driver| Ok(told.map(|_| driver)?))
}

fn endpoint_of(info: &PluginInfo, socket: &Path) -> Result<PathBuf> {
    let PluginInfo { r#type: kind, name, endpoint, supported_versions } = info;
    ensure!(kind == "CSIPlugin", "its type is \"{kind:.64}\", and podward registers only CSI drivers here");
    ensure!(is_driver_name(name), "\"{name:.64}\" is no name for a CSI driver");
    let is_known = |version: &String| version.trim_start_matches('v').split('.').next() == Some("1");
    ensure!(supported_versions.iter().any(is_known), "CSI driver {name} does not support CSI 1.x");
    let path = Path::new(endpoint.strip_prefix("unix://").unwrap_or(endpoint));
    let is_usable = endpoint.is_empty() || (path.is_absolute() && endpoint.len() < 256);
    ensure!(is_usable, "the endpoint of CSI driver {name} is not the absolute path of a socket");
    Ok(if endpoint.is_empty() { socket } else { path }.to_owned())
}

fn driver_of(name: String, endpoint: PathBuf, node: NodeGetInfoResponse) -> Result<Driver> {
    let NodeGetInfoResponse { node_id, max_volumes_per_node, accessible_topology } = node;
    let topology = BTreeMap::from_iter(accessible_topology.unwrap_or_default().segments);
    ensure!((1..=MAX_NODE_ID_BYTES).contains(&node_id.len()), "CSI driver {name} gives no node id of 1 to 256 bytes");
    ensure!(topology.len() <= MAX_TOPOLOGY_KEYS, "CSI driver {name} has more than {MAX_TOPOLOGY_KEYS} topology keys");
    let max_volumes = (max_volumes_per_node > 0).then(|| i32::try_from(max_volumes_per_node).unwrap_or(i32::MAX));
    Ok(Driver { name, endpoint, node_id, max_volumes, topology })
}

fn sockets_in(folder: &Path) -> BTreeMap<PathBuf, Stamp> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let socket = |entry: fs::DirEntry| {
        let found = fs::metadata(entry.path()).ok().filter(|found| found.file_type().is_socket())?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        (!is_hidden).then(|| (entry.path(), (found.mtime(), found.mtime_nsec(), found.ino())))
    };
    entries.filter_map(socket).take(MAX_SOCKETS).collect()
}

/// The receiver only tells when the other is readable.
fn open_watch() -> Result<(Arc<Inotify>, Receiver)> {
    let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).context("no inotify")?;
    let readiness = Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned()?)?;
    Ok((Arc::new(inotify), readiness))
}

async fn next_change(inotify: &Inotify, readiness: &Receiver) {
    // It fails only when tokio is shutting down.
    while readiness.readable().await.is_ok()
        && readiness.try_io(|| Ok(inotify.read_events()?)).is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock)
    {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_that_talks_nonsense_is_refused_with_the_cause() {
        let info = |kind: &str, name: &str, endpoint: &str, version: &str| {
            let (r#type, name, endpoint) = (kind.into(), name.into(), endpoint.into());
            let info = PluginInfo { r#type, name, endpoint, supported_versions: vec![version.into()] };
            endpoint_of(&info, "/own".as_ref()).map_or_else(|it| it.to_string(), |it| it.display().to_string())
        };
        assert_eq!(info("CSIPlugin", "d", "", "1.0.0"), "/own");
        assert_eq!(info("CSIPlugin", "d", "unix:///d.sock", "v1.9"), "/d.sock");
        assert!(info("DRAPlugin", "d", "", "1").contains("only CSI drivers"));
        assert!(info("CSIPlugin", "../d", "", "1").contains("no name"));
        assert!(info("CSIPlugin", "d", "", "10.0").contains("CSI 1.x"));
        assert!(info("CSIPlugin", "d", "d.sock", "1").contains("absolute"));

        let node = |id: &str, max_volumes_per_node| {
            let node = NodeGetInfoResponse { node_id: id.into(), max_volumes_per_node, accessible_topology: None };
            driver_of("d".into(), "/d".into(), node).map(|driver| driver.max_volumes).ok()
        };
        assert_eq!([node("", 1), node("n", -1), node("n", i64::MAX)], [None, Some(None), Some(Some(i32::MAX))]);
    }
}
