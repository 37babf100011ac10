//! The pod network as containerd has loaded it, and a try of its plugins that leaves nothing behind.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};

use super::{Runtime, cri};
use crate::network::PodNetwork;
use crate::pod::Failure;
use crate::process::{command, leave_network};

/// These touch nothing but the network they run in, and the folder of addresses.
const SELF_CONTAINED: [&str; 8] =
    ["loopback", "bridge", "ptp", "portmap", "firewall", "bandwidth", "host-local", "static"];

/// Keys of the private network's bridge, which CNI ignores: podward's own rules do the work of `ipMasq`, or of `firewall`.
pub(super) const OWN_MASQUERADE: &str = "podwardMasquerade";
pub(super) const OWN_FORWARDING: &str = "podwardForwarding";

pub struct Cni {
    plugin_dirs: Vec<PathBuf>,
    /// Each is what a `.conflist` holds.
    pub networks: Vec<Value>,
}

impl Runtime {
    pub async fn cni(&self) -> Result<Cni, Failure> {
        let status = self.call("Status", self.cri().status(cri::StatusRequest { verbose: true })).await?;
        let parse = |json: &str| serde_json::from_str::<Value>(json).ok();
        let mut config = status.info.get("cniconfig").and_then(|json| parse(json)).unwrap_or_default();
        let networks = config["Networks"].as_array().into_iter().flatten();
        let networks = networks.filter_map(|network| parse(network["Config"]["Source"].as_str()?)).collect();
        let plugin_dirs = config.get_mut("PluginDirs").and_then(|dirs| serde_json::from_value(dirs.take()).ok());
        Ok(Cni { plugin_dirs: plugin_dirs.unwrap_or_default(), networks })
    }

    /// `None` while containerd has none.
    pub async fn pod_network(&self) -> Option<PodNetwork> {
        let networks = self.cni().await.ok()?.networks;
        let all = || networks.iter().flat_map(plugins);
        all().any(|plugin| plugin["type"] != "loopback").then(|| PodNetwork {
            masqueraded: all()
                .filter(|it| masquerades(it))
                .flat_map(subnets_of)
                .filter_map(|it| it.parse().ok())
                .collect(),
            passes_firewall: all().any(|plugin| plugin["type"] == "firewall" || plugin[OWN_FORWARDING] == true),
            without_hairpin: (all().filter(|it| it["type"] == "bridge" && it["hairpinMode"] != true))
                .filter(|bridge| bridge["promiscMode"] != true)
                .map(|bridge| bridge["bridge"].as_str().unwrap_or("cni0").to_owned())
                .collect(),
        })
    }
}

fn plugins(network: &Value) -> impl Iterator<Item = &Value> {
    network["plugins"].as_array().into_iter().flatten()
}

fn masquerades(plugin: &Value) -> bool {
    plugin["ipMasq"] == true || plugin[OWN_MASQUERADE] == true
}

pub(super) fn subnets_of(plugin: &Value) -> impl Iterator<Item = &str> {
    let ranges = plugin["ipam"]["ranges"].as_array().into_iter().flatten().filter_map(Value::as_array).flatten();
    ranges.chain([&plugin["ipam"]]).filter_map(|range| range["subnet"].as_str())
}

fn programs(network: &Value) -> impl Iterator<Item = &str> {
    plugins(network).flat_map(|plugin| [&plugin["type"], &plugin["ipam"]["type"]]).filter_map(Value::as_str)
}

impl Cni {
    pub fn has(&self, network: &Value) -> bool {
        self.networks.contains(network)
    }

    fn find(&self, program: &str) -> Result<PathBuf> {
        self.plugin_dirs.iter().map(|dir| dir.join(program)).find(|file| file.is_file()).with_context(|| {
            format!(
                "the CNI plugin {program} is not in {:?}; install it there, or correct bin_dir in containerd's config.toml",
                self.plugin_dirs
            )
        })
    }

    /// Connects a pod, in networks that end with this call. It blocks. Returns the plugins that cannot be tried so.
    pub fn try_out(&self, scratch: &Path) -> Result<Vec<&str>> {
        self.networks.iter().flat_map(programs).try_for_each(|program| self.find(program).map(drop))?;
        let is_foreign = |program: &&str| !SELF_CONTAINED.contains(program);
        let connect = || {
            leave_network().context("cannot make a network namespace; the kernel needs CONFIG_NET_NS")?;
            let pod = File::open("/proc/thread-self/ns/net")?;
            leave_network()?;
            let pod = format!("/proc/{}/fd/{}", std::process::id(), pod.as_raw_fd());
            let mut networks = self.networks.iter().filter(|network| !programs(network).any(|it| is_foreign(&it)));
            networks.try_for_each(|network| self.connect(network, &pod, scratch))
        };
        std::thread::scope(|scope| scope.spawn(connect).join()).map_err(|_| anyhow!("the try was cut off"))??;
        Ok(self.networks.iter().flat_map(programs).filter(is_foreign).collect())
    }

    fn connect(&self, network: &Value, pod: &str, scratch: &Path) -> Result<()> {
        let mut result = Value::Null;
        for plugin in plugins(network) {
            let Some(name) = plugin["type"].as_str() else { continue };
            let mut config = plugin.clone();
            (config["name"], config["cniVersion"]) = (network["name"].clone(), network["cniVersion"].clone());
            config["prevResult"] = result;
            let port = json!({ "hostPort": 80, "containerPort": 80, "protocol": "tcp" });
            config["runtimeConfig"] = json!({ "portMappings": [port] });
            if masquerades(plugin) {
                // podward's own rules need the same of the kernel.
                config["ipMasq"] = json!(true);
            }
            if name == "firewall" {
                // Left to choose, it would tell the machine's firewalld.
                config["backend"] = json!("iptables");
            }
            if let Some(Value::Object(ipam)) = config.get_mut("ipam") {
                ipam.insert("dataDir".into(), json!(scratch.to_string_lossy()));
            }
            let mut plugin = command(self.find(name)?);
            plugin.env("CNI_COMMAND", "ADD").env("CNI_CONTAINERID", "doctor").env("CNI_NETNS", pod);
            plugin.env("CNI_IFNAME", if name == "loopback" { "lo" } else { "eth0" });
            plugin.env("CNI_PATH", std::env::join_paths(&self.plugin_dirs)?);
            let child = plugin.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
            let mut child = child.with_context(|| format!("cannot run the CNI plugin {name}; install it again"))?;
            // One that does not read says why in its output.
            let _ = child.stdin.take().map(|mut stdin| stdin.write_all(config.to_string().as_bytes()));
            let output = child.wait_with_output()?;
            result = serde_json::from_slice(&output.stdout).unwrap_or_default();
            if !output.status.success() {
                let said = [&result["msg"], &result["details"]].into_iter().filter_map(Value::as_str);
                let said = said.collect::<Vec<_>>().join(": ") + &crate::text::excerpt(&output.stderr);
                bail!(
                    "the CNI plugin {name} fails: {}; correct the network {}, or install what that names",
                    said.trim(),
                    network["name"]
                );
            }
        }
        Ok(())
    }
}
