//! The private containerd's programs, configuration, network and pause image.

use std::ffi::OsString;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::config::CgroupDriver;
use crate::host::{has_capability, make_private_dir, replace_durably};
use crate::runtime::Runtime;
use crate::text::fingerprint;

const PAUSE_PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pause"));
const PLUGIN_DIRS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
const PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];
/// containerd adds a suffix to its socket's path, and the kernel takes 107 bytes in all.
const MAX_DIR_LENGTH: usize = 80;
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
    /// The daemon finds its shim, runc and iptables here.
    pub path: OsString,
    plugins: &'static str,
}

fn search_path() -> OsString {
    let mut path = std::env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or_else(|| "/usr/bin".into());
    path.push(":/usr/local/sbin:/usr/sbin:/sbin");
    path
}

/// Names the bridge and the network, apart from those of any other root dir.
fn network_name(dir: &Path) -> String {
    format!("podward{}", fingerprint(dir.as_os_str().as_encoded_bytes(), 8))
}

pub fn remove_bridge(dir: &Path) {
    // An empty bridge does no harm, so a machine without `ip` keeps it.
    let mut ip = Command::new("ip");
    let _ = ip.env("PATH", search_path()).args(["link", "delete", &network_name(dir)]).stderr(Stdio::null()).status();
}

impl Setup {
    pub fn find(dir: &Path) -> Result<Self> {
        ensure!(
            dir.as_os_str().len() <= MAX_DIR_LENGTH,
            "{} is too long a path for a private containerd's socket; use a shorter --root-dir",
            dir.display()
        );
        let path = search_path();
        let find =
            |name: &str| std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
        let plugins =
            PLUGIN_DIRS.into_iter().find(|dir| PLUGINS.iter().all(|name| Path::new(dir).join(name).is_file()));
        let programs = ["containerd", "runc", "iptables"].into_iter().filter(|name| find(name).is_none());
        let missing: Vec<&str> = programs.chain(plugins.is_none().then_some("containernetworking-plugins")).collect();
        let found = find("containerd").zip(plugins).filter(|_| missing.is_empty());
        let (containerd, plugins) = found.with_context(|| {
            format!(
                "no containerd is usable, and a private one needs what is not installed: {}; \
                 on Debian or Ubuntu run `apt-get install {}`",
                missing.join(", "),
                missing.join(" ")
            )
        })?;
        Ok(Self { dir: dir.to_owned(), containerd, path, plugins })
    }

    /// `volatile` is for what lasts only as long as the processes do.
    pub fn write(&self, driver: CgroupDriver, volatile: &Path) -> Result<()> {
        // JSON's string syntax is also TOML's.
        let at = |name: &str| json!(self.dir.join(name));
        let config = format!(
            r#"# Written by podward each time it starts this containerd.
version = 2
root = {root}
state = {state}
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
[grpc]
address = {socket}
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = {restricted}
netns_mounts_under_state_dir = true
enable_selinux = {selinux}
cni = {{ bin_dir = "{plugins}", conf_dir = {cni} }}
registry = {{ config_path = "/etc/containerd/certs.d" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ Root = {runc}, SystemdCgroup = {systemd} }}
"#,
            root = at("root"),
            state = json!(volatile.join("state")),
            socket = at("containerd.sock"),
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
        self.write_network()
    }

    /// Written once, because pods keep their addresses and users may change it.
    fn write_network(&self) -> Result<()> {
        let file = self.dir.join("cni/10-podward.conflist");
        match fs::read(&file) {
            Ok(bytes) if is_torn(&bytes) => fs::rename(&file, file.with_extension("torn"))?,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            _ => return Ok(()),
        }
        let name = network_name(&self.dir);
        let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
        let start = u8::from_str_radix(&name[name.len() - 2..], 16)?;
        let ipam = json!({
            "type": "host-local",
            "dataDir": self.dir.join("addresses"),
            "ranges": [[{ "subnet": format!("{}/22", free_subnet(&routes, start)) }]],
            "routes": [{ "dst": "0.0.0.0/0" }],
        });
        let mut plugins = vec![
            json!({ "type": "bridge", "bridge": name, "isGateway": true, "ipMasq": true, "hairpinMode": true, "ipam": ipam }),
            json!({ "type": "portmap", "capabilities": { "portMappings": true } }),
        ];
        // Docker and ufw make the host drop forwarded packets unless a rule lets them through.
        if Path::new(self.plugins).join("firewall").is_file() {
            plugins.push(json!({ "type": "firewall" }));
        }
        make_private_dir(&self.dir.join("cni"))?;
        replace_durably(
            &file,
            &serde_json::to_vec_pretty(&json!({ "cniVersion": "0.4.0", "name": name, "plugins": plugins }))?,
        )
    }
}

/// Cut short or zeroed, as a power cut leaves a file. Any other fault is a user's, for containerd to report.
fn is_torn(json: &[u8]) -> bool {
    json.contains(&0) || serde_json::from_slice::<serde::de::IgnoredAny>(json).is_err_and(|error| error.is_eof())
}

/// A /22 of 10.213.0.0/16 that no route of the machine leads into, searched from `start`.
fn free_subnet(route_table: &str, start: u8) -> Ipv4Addr {
    const MASK: u32 = u32::MAX << 10;
    let routes: Vec<(u32, u32)> = (route_table.lines().skip(1))
        .filter_map(|line| {
            let column = |index| u32::from_str_radix(line.split_whitespace().nth(index)?, 16).ok().map(u32::from_be);
            Some((column(1)?, column(7)?))
        })
        // A default route, whole or in halves, leads everywhere.
        .filter(|(_, mask)| mask.count_ones() >= 8)
        .collect();
    let subnet = |step: u8| Ipv4Addr::new(10, 213, start.wrapping_add(step) << 2, 0);
    let is_free = |subnet: &Ipv4Addr| routes.iter().all(|(to, mask)| (subnet.to_bits() ^ to) & mask & MASK != 0);
    (0..64).map(subnet).find(is_free).unwrap_or(subnet(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_that_is_routed_already_is_passed_over() {
        let hex = |address: [u8; 4]| format!("{:08X}", u32::from_ne_bytes(address));
        let table = format!(
            "Iface\neth0 00000000 0 0 0 0 0 00000000\nbr0 {} 0 0 0 0 0 {}\n",
            hex([10, 213, 5, 0]),
            hex([255, 255, 255, 0])
        );
        assert_eq!(free_subnet(&table, 0), Ipv4Addr::new(10, 213, 0, 0));
        assert_eq!(free_subnet(&table, 1), Ipv4Addr::new(10, 213, 8, 0));
    }
}
