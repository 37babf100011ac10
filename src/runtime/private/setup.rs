//! The private containerd's programs, configuration and pause image.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::{network, place};
use crate::config::CgroupDriver;
use crate::host::{has_capability, make_private_dir, replace_durably};
use crate::process::find_program;
use crate::runtime::Runtime;

const PAUSE_PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pause"));
const PLUGIN_DIRS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
const PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];
/// The first two would share files with the system's containerd, and the rest cost memory or time. Names differ by version.
const UNUSED_PLUGINS: [&str; 9] = [
    "io.containerd.internal.v1.opt",
    "io.containerd.nri.v1.nri",
    "io.containerd.internal.v1.restart",
    "io.containerd.monitor.container.v1.restart",
    "io.containerd.monitor.v1.cgroups",
    "io.containerd.monitor.task.v1.cgroups",
    "io.containerd.internal.v1.tracing",
    "io.containerd.tracing.processor.v1.otlp",
    "io.containerd.ttrpc.v1.otelttrpc",
];
const CAP_SYS_RESOURCE: u32 = 24;

/// Where podward was built without a pause program, containerd pulls Kubernetes' own.
pub fn pause_image() -> &'static str {
    if PAUSE_PROGRAM.is_empty() { "registry.k8s.io/pause:3.10" } else { "podward.local/pause:1" }
}

pub async fn provide_pause_image(runtime: &Runtime) -> Result<()> {
    runtime.repair_images().await?;
    if !PAUSE_PROGRAM.is_empty() && runtime.find_image(pause_image().into()).await?.is_none() {
        runtime.import_program(pause_image(), "pause", PAUSE_PROGRAM).await?;
    }
    Ok(())
}

pub struct Setup {
    dir: PathBuf,
    pub containerd: PathBuf,
    plugins: &'static str,
}

impl Setup {
    pub fn find(dir: &Path) -> Result<Self> {
        let plugins =
            PLUGIN_DIRS.into_iter().find(|dir| PLUGINS.iter().all(|name| Path::new(dir).join(name).is_file()));
        let programs = ["containerd", "runc", "iptables"].into_iter().filter(|name| find_program(name).is_none());
        let missing: Vec<&str> = programs.chain(plugins.is_none().then_some("containernetworking-plugins")).collect();
        let found = find_program("containerd").zip(plugins).filter(|_| missing.is_empty());
        let (containerd, plugins) = found.with_context(|| {
            format!(
                "no containerd is usable, and a private one needs what is not installed: {}; \
                 on Debian or Ubuntu run `apt-get install {}`",
                missing.join(", "),
                missing.join(" ")
            )
        })?;
        Ok(Self { dir: dir.to_owned(), containerd, plugins })
    }

    /// `volatile` is for what lasts only as long as the processes do.
    pub fn write(&self, driver: CgroupDriver, volatile: &Path, light_handler: &str) -> Result<()> {
        // JSON's string syntax is also TOML's.
        let at = |name: &str| json!(self.dir.join(name));
        let socket = place::socket(&self.dir);
        make_private_dir(socket.parent().unwrap_or(&socket))?;
        let config = format!(
            r#"# Written by podward each time it starts this containerd.
version = 2
root = {root}
state = {state}
disabled_plugins = {UNUSED_PLUGINS:?}
[grpc]
address = {socket}
[plugins."io.containerd.gc.v1.scheduler"]
# It collects right after a deletion, instead of looking four times a second. On containerd 2 a collection that meets
# a hanging disk holds up signals and hooks too, so none may be left waiting.
deletion_threshold = 1
schedule_delay = "50ms"
pause_threshold = 0.001
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = {restricted}
netns_mounts_under_state_dir = true
enable_selinux = {selinux}
# It would walk all containers' files every 10 s. podward asks when it needs a size.
stats_collect_period = 86400
cni = {{ bin_dir = "{plugins}", conf_dir = {cni}, use_internal_loopback = true }}
registry = {{ config_path = "/etc/containerd/certs.d" }}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "{snapshotter}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ Root = {runc}, SystemdCgroup = {systemd} }}
{light_handler}"#,
            root = at("root"),
            state = json!(volatile.join("state")),
            socket = json!(socket),
            snapshotter = place::snapshotter(&self.dir),
            cni = at("cni"),
            runc = json!(volatile.join("runc")),
            pause = pause_image(),
            restricted = !has_capability(CAP_SYS_RESOURCE),
            selinux = Path::new("/sys/fs/selinux/enforce").exists(),
            plugins = self.plugins,
            systemd = driver == CgroupDriver::Systemd,
        );
        let file = self.dir.join("config.toml");
        if fs::read_to_string(&file).ok().as_ref() != Some(&config) {
            replace_durably(&file, config.as_bytes())?;
        }
        network::write(&self.dir, Path::new(self.plugins))
    }
}
