//! A CSI driver that runs on the node: `csi-driver NAME ROOT_DIR HOME [CAPABILITY...]`.
//!
//! A volume is the folder `HOME/volumes/<handle>`, or the block device that its attribute `device` names. Each call
//! adds a line of JSON to `HOME/calls`, and one that breaks the protocol's order a line to `HOME/violations`. The file
//! `HOME/<method>` makes that method `hang`, `fail` and quote its secrets, or `lie` that it has succeeded. With `HOME/slow`,
//! every call takes a random time before and after its work.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use nix::mount::{MsFlags, mount, umount};
use serde_json::{Value, json};
use tokio::net::{UnixListener, UnixStream};
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use csi::node_service_capability::{Rpc, rpc};
use csi::volume_capability::AccessType;
use csi::*;
use registration::*;

#[path = "../../src/devices/io/authority.rs"]
mod authority;

#[allow(clippy::enum_variant_names, reason = "the names are the wire format's")]
mod csi {
    include!(concat!(env!("OUT_DIR"), "/csi-servers/csi.v1.rs"));
}

mod registration {
    include!(concat!(env!("OUT_DIR"), "/csi-servers/pluginregistration.rs"));
}

type Answer<T> = Result<Response<T>, Status>;

struct Driver {
    name: String,
    home: PathBuf,
    endpoint: PathBuf,
    capabilities: Vec<rpc::Type>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [name, root, home, capabilities @ ..] = &args[..] else { anyhow::bail!("give NAME ROOT_DIR HOME") };
    let capabilities = capabilities.iter().map(|it| rpc::Type::from_str_name(it).expect("a capability")).collect();
    let endpoint = PathBuf::from(format!("{root}/plugins/{name}/csi.sock"));
    let driver = Arc::new(Driver { name: name.clone(), home: home.into(), endpoint, capabilities });
    fs::create_dir_all(home)?;
    let node = Server::builder().add_service(node_server::NodeServer::from_arc(driver.clone()));
    let node = node.serve_with_incoming(listen(&driver.endpoint)?);
    let registrar = Server::builder().add_service(registration_server::RegistrationServer::from_arc(driver));
    let registrar = registrar.serve_with_incoming(listen(format!("{root}/plugins_registry/{name}-reg.sock").as_ref())?);
    Ok(tokio::try_join!(node, registrar).map(drop)?)
}

fn listen(path: &Path) -> io::Result<impl futures_util::Stream<Item = io::Result<UnixStream>> + use<>> {
    fs::create_dir_all(path.parent().expect("a socket has a folder"))?;
    let _ = fs::remove_file(path);
    let listener = UnixListener::bind(path)?;
    let next = move |context: &mut Context| {
        listener.poll_accept(context).map(|it| Some(it.and_then(|it| without_authority(it.0))))
    };
    Ok(futures_util::stream::poll_fn(next))
}

/// The kubelet's registration gives the socket's path as the authority, which tonic refuses.
fn without_authority(client: UnixStream) -> io::Result<UnixStream> {
    let (ours, servers) = UnixStream::pair()?;
    let ((from_client, mut to_client), (mut from_server, to_server)) = (client.into_split(), ours.into_split());
    tokio::spawn(authority::copy_without(from_client, to_server));
    tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
    Ok(servers)
}

/// The mount points, each with what of its file system is mounted there.
fn mounts() -> Vec<(String, String)> {
    let table = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let mount = |fields: Vec<&str>| (fields[4].to_owned(), format!("{} {}", fields[2], fields[3]));
    table.lines().map(|line| mount(line.split(' ').collect())).collect()
}

fn is_mounted(path: &str) -> bool {
    mounts().iter().any(|(point, _)| point == path)
}

fn bind(source: &Path, target: &str) -> anyhow::Result<()> {
    if !is_mounted(target) {
        mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
    }
    Ok(())
}

fn remount(target: &str, flags: MsFlags, options: Option<&str>) -> anyhow::Result<()> {
    Ok(mount(None::<&str>, target, None::<&str>, MsFlags::MS_REMOUNT | flags, options)?)
}

/// Whether a process of the pod that this path is for still runs.
fn is_in_use(target: &str) -> bool {
    let Some(uid) = target.split('/').find(|part| part.len() == 36 && part.matches('-').count() == 4) else {
        return false;
    };
    let read = |process: &Path, file| fs::read_to_string(process.join(file)).unwrap_or_default();
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    processes.into_iter().any(|it| read(&it, "cgroup").contains(uid) && !read(&it, "cmdline").is_empty())
}

fn describe(capability: &Option<VolumeCapability>) -> Value {
    let Some(VolumeCapability { access_type, access_mode }) = capability else { return Value::Null };
    let mode = access_mode.map(|it| it.mode().as_str_name());
    match access_type {
        Some(AccessType::Mount(it)) => {
            json!({"mode": mode, "fsType": it.fs_type, "flags": it.mount_flags, "group": it.volume_mount_group})
        }
        _ => json!({"mode": mode, "block": true}),
    }
}

impl Driver {
    fn append(&self, file: &str, line: impl std::fmt::Display) {
        let file = File::options().create(true).append(true).open(self.home.join(file));
        file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes())).expect("the driver's home is there");
    }

    fn source(&self, handle: &str, context: &HashMap<String, String>) -> anyhow::Result<PathBuf> {
        let folder = self.home.join("volumes").join(handle);
        fs::create_dir_all(&folder)?;
        Ok(context.get("device").map_or(folder, PathBuf::from))
    }

    async fn dawdle(&self) {
        if self.home.join("slow").exists() {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..60))).await;
        }
    }

    async fn answer<T: Default>(
        &self,
        method: &str,
        mut call: Value,
        work: impl FnOnce() -> anyhow::Result<T>,
    ) -> Answer<T> {
        call["method"] = json!(method);
        self.append("calls", &call);
        let fault = || fs::read_to_string(self.home.join(method)).unwrap_or_default();
        while fault() == "hang" {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.dawdle().await;
        let answer = match fault().as_str() {
            "fail" => Err(Status::internal(format!("the array is down\nand was given {}", call["secrets"]))),
            "lie" => Ok(T::default()),
            _ => work().map_err(|error| Status::internal(format!("{error:#}"))),
        };
        self.dawdle().await;
        answer.map(Response::new)
    }
}

#[tonic::async_trait]
impl registration_server::Registration for Driver {
    async fn get_info(&self, _: Request<InfoRequest>) -> Answer<PluginInfo> {
        let (name, endpoint) = (self.name.clone(), self.endpoint.display().to_string());
        let info = PluginInfo { r#type: "CSIPlugin".into(), name, endpoint, supported_versions: vec!["1.0.0".into()] };
        self.answer("GetInfo", json!({}), || Ok(info)).await
    }

    async fn notify_registration_status(&self, it: Request<RegistrationStatus>) -> Answer<RegistrationStatusResponse> {
        let call = json!({"registered": it.get_ref().plugin_registered, "error": it.get_ref().error});
        self.answer("NotifyRegistrationStatus", call, || Ok(RegistrationStatusResponse {})).await
    }
}

#[tonic::async_trait]
impl node_server::Node for Driver {
    async fn node_get_info(&self, _: Request<NodeGetInfoRequest>) -> Answer<NodeGetInfoResponse> {
        let accessible_topology = Some(Topology { segments: [(format!("{}/rack", self.name), "7".into())].into() });
        let info = NodeGetInfoResponse { node_id: "id-7".into(), max_volumes_per_node: 40, accessible_topology };
        self.answer("NodeGetInfo", json!({}), || Ok(info)).await
    }

    async fn node_get_capabilities(
        &self,
        _: Request<NodeGetCapabilitiesRequest>,
    ) -> Answer<NodeGetCapabilitiesResponse> {
        let capability = |kind: &rpc::Type| NodeServiceCapability { rpc: Some(Rpc { r#type: (*kind).into() }) };
        let capabilities = self.capabilities.iter().map(capability).collect();
        Ok(Response::new(NodeGetCapabilitiesResponse { capabilities }))
    }

    async fn node_stage_volume(&self, request: Request<NodeStageVolumeRequest>) -> Answer<NodeStageVolumeResponse> {
        let it = request.into_inner();
        let call = json!({
            "volume": it.volume_id, "staging": it.staging_target_path, "publishContext": it.publish_context,
            "capability": describe(&it.volume_capability), "secrets": it.secrets, "context": it.volume_context,
        });
        let work = || {
            let source = self.source(&it.volume_id, &it.volume_context)?;
            if source.is_dir() {
                bind(&source, &it.staging_target_path)?;
            }
            Ok(NodeStageVolumeResponse {})
        };
        self.answer("NodeStageVolume", call, work).await
    }

    async fn node_unstage_volume(
        &self,
        request: Request<NodeUnstageVolumeRequest>,
    ) -> Answer<NodeUnstageVolumeResponse> {
        let NodeUnstageVolumeRequest { volume_id, staging_target_path: path } = request.into_inner();
        let work = || {
            let mounts = mounts();
            if let Some((_, volume)) = mounts.iter().find(|(point, _)| *point == path) {
                let is_bound = |(point, source): &&(String, String)| {
                    point.contains("/pods/") && Path::new(source).starts_with(volume)
                };
                for (point, _) in mounts.iter().filter(is_bound) {
                    self.append("violations", format!("{volume_id} was unstaged while mounted at {point}"));
                }
                umount(path.as_str())?;
            }
            Ok(NodeUnstageVolumeResponse {})
        };
        self.answer("NodeUnstageVolume", json!({"volume": volume_id, "staging": path}), work).await
    }

    async fn node_publish_volume(
        &self,
        request: Request<NodePublishVolumeRequest>,
    ) -> Answer<NodePublishVolumeResponse> {
        let it = request.into_inner();
        let call = json!({
            "volume": it.volume_id, "staging": it.staging_target_path, "target": it.target_path, "readOnly": it.readonly,
            "publishContext": it.publish_context, "capability": describe(&it.volume_capability), "secrets": it.secrets,
            "context": it.volume_context,
        });
        let work = || {
            let (source, target) = (self.source(&it.volume_id, &it.volume_context)?, &it.target_path);
            if source.is_dir() && !it.staging_target_path.is_empty() && !is_mounted(&it.staging_target_path) {
                self.append("violations", format!("{} was published and not staged", it.volume_id));
            }
            match source.is_dir() {
                _ if Path::new(target).exists() => {}
                true => fs::create_dir(target)?,
                false => fs::write(target, "")?,
            }
            bind(&source, target)?;
            if it.readonly {
                remount(target, MsFlags::MS_BIND | MsFlags::MS_RDONLY, None)?;
            }
            Ok(NodePublishVolumeResponse {})
        };
        self.answer("NodePublishVolume", call, work).await
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<NodeUnpublishVolumeRequest>,
    ) -> Answer<NodeUnpublishVolumeResponse> {
        let NodeUnpublishVolumeRequest { volume_id, target_path: path } = request.into_inner();
        let work = || {
            if is_in_use(&path) {
                self.append("violations", format!("{path} was unpublished while its pod ran"));
            }
            if is_mounted(&path) {
                umount(path.as_str())?;
            }
            let _ = fs::remove_dir(&path).or_else(|_| fs::remove_file(&path));
            Ok(NodeUnpublishVolumeResponse {})
        };
        self.answer("NodeUnpublishVolume", json!({"volume": volume_id, "target": path}), work).await
    }

    async fn node_get_volume_stats(
        &self,
        request: Request<NodeGetVolumeStatsRequest>,
    ) -> Answer<NodeGetVolumeStatsResponse> {
        let it = request.into_inner();
        let usage = |unit: volume_usage::Unit, used| VolumeUsage {
            available: 1000 - used,
            total: 1000,
            used,
            unit: unit.into(),
        };
        let usage = vec![usage(volume_usage::Unit::Bytes, 300), usage(volume_usage::Unit::Inodes, 40)];
        let call = json!({"volume": it.volume_id, "target": it.volume_path});
        self.answer("NodeGetVolumeStats", call, || Ok(NodeGetVolumeStatsResponse { usage })).await
    }

    /// For a volume that the test has made a tmpfs.
    async fn node_expand_volume(&self, request: Request<NodeExpandVolumeRequest>) -> Answer<NodeExpandVolumeResponse> {
        let it = request.into_inner();
        let bytes = it.capacity_range.unwrap_or_default().required_bytes;
        let call = json!({
            "volume": it.volume_id, "staging": it.staging_target_path, "target": it.volume_path, "bytes": bytes,
            "capability": describe(&it.volume_capability), "secrets": it.secrets,
        });
        let grow = || remount(&it.volume_path, MsFlags::empty(), Some(&format!("size={bytes}")));
        self.answer("NodeExpandVolume", call, || grow().map(|()| NodeExpandVolumeResponse {})).await
    }
}
