//! The device plugin of `integration/programs`, and containers that say what they were given.

use std::process::Command;

use serde_json::json;

use super::manifest::{Container, shell};
use super::paths;
use super::process::{Process, output_of};
use super::wait::wait_for;

pub struct DevicePlugin {
    folder: String,
    pub process: Process,
}

impl DevicePlugin {
    /// Offers `example.com/NAME`, with that many healthy devices: `NAME0`, `NAME1` and so on.
    pub fn start(name: &str, count: usize, mode: &str) -> Self {
        let folder = Self::furnish(name, count, mode);
        let mut program = Command::new(paths::workload_program("device-plugin"));
        program.args(["serve", name, &folder]);
        Self { process: Process::spawn("device-plugin", program), folder }
    }

    /// Returns the folder for a plugin that is started some other way.
    pub fn furnish(name: &str, count: usize, mode: &str) -> String {
        let folder = format!("{}/plugins/{name}", paths::SHARED);
        paths::write(
            format!("{folder}/devices"),
            String::from_iter((0..count).map(|n| format!("{name}{n} Healthy\n"))),
        );
        paths::write(format!("{folder}/library/driver"), "driver");
        paths::write(format!("{folder}/mode"), mode);
        folder
    }

    pub fn set_mode(&self, mode: &str) {
        paths::write(format!("{}/mode", self.folder), mode);
    }

    pub fn set_health(&self, id: &str, health: &str) {
        let file = format!("{}/devices", self.folder);
        let line =
            |old: &str| if old.split(' ').next() == Some(id) { format!("{id} {health}\n") } else { format!("{old}\n") };
        paths::write(&file, String::from_iter(paths::read(&file).lines().map(line)));
    }

    /// The ids that each call of the method has named.
    pub fn calls(&self, method: &str) -> Vec<String> {
        let calls = paths::read(format!("{}/calls", self.folder));
        calls.lines().filter_map(|line| Some(line.strip_prefix(method)?.strip_prefix(' ')?.to_owned())).collect()
    }
}

/// A workload that asks for devices of `example.com/gpu`. Each run first notes what it has, for [`devices_seen`].
pub fn with_gpus(pod: &str, name: &str, count: usize) -> Container {
    let script = format!(
        r#"for id in $(echo $GPU | tr , ' '); do test -c /dev/$id && head -c 1 /dev/$id > /dev/null || GPU=no-$id; done
        test "$(cat /opt/gpu/driver)" = driver && ! touch /opt/gpu/new || GPU=no-library
        echo $GPU $SET_BY $FROM_CDI >> /shared/seen.{pod}.{name}; exec /workload run "$@""#
    );
    shell(name, &script).with(json!({"command": ["sh"], "resources": {"limits": {"example.com/gpu": count}}}))
}

/// Waits for that run of a container, the first being 1. Such as `gpu0,gpu1 plugin`.
#[track_caller]
pub fn devices_seen(pod: &str, container: &str, run: usize) -> String {
    let line =
        || Some(paths::read(format!("{}/seen.{pod}.{container}", paths::SHARED)).lines().nth(run - 1)?.to_owned());
    wait_for(&format!("run {run} of {container} in {pod}"), line)
}

/// What the pod resources socket says, in order.
pub fn pod_resources() -> Vec<String> {
    let (program, socket) =
        (paths::workload_program("device-plugin"), format!("{}/pod-resources/kubelet.sock", paths::ROOT_DIR));
    let mut lines: Vec<_> =
        output_of(&program.display().to_string(), &["list", &socket]).lines().map(|it| it.trim().to_owned()).collect();
    lines.sort();
    lines
}
