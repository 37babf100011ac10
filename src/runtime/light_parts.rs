//! Which of containerd's runtime handlers a pod gets.
//!
//! A containerd may offer a handler with a lighter shim and OCI runtime. Its default stays as it is, so a sandbox that
//! was made without that handler keeps its shim for all its containers.

use std::path::PathBuf;

use serde_json::Value;

use super::PodPlan;
use super::client::has_systemd_driver;
use crate::config::RuntimeParts;

pub const LIGHT_HANDLER: &str = "podward-light";

/// The one runtime type that takes runc's options and is not the usual shim's. See [`ignores_runtime_path`].
pub(super) const RUNC_V1_TYPE: &str = "io.containerd.runc.v1";

/// Such a containerd finds a shim only in `PATH`, by the name of its runtime type.
pub(super) fn ignores_runtime_path(containerd: &[u32]) -> bool {
    containerd < &[1, 6, 21][..] || containerd.starts_with(&[1, 7, 0])
}

/// The first word that is a version, such as `1.8.1`, `v2.1.9` or `1.6.20~ds1`.
pub fn version_in(text: &str) -> Option<Vec<u32>> {
    let numbers =
        |word: &str| word.trim_start_matches('v').split(['.', '-', '~', '+']).map_while(|it| it.parse().ok()).collect();
    text.split_whitespace().map(numbers).find(|numbers: &Vec<u32>| numbers.len() >= 2)
}

/// The programs behind a handler. `None` is the usual one: containerd's own shim, or runc.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Parts {
    pub shim: Option<PathBuf>,
    pub runtime: Option<PathBuf>,
}

impl Parts {
    /// Those of the light handler, if the config that containerd tells has one.
    pub(super) fn offered_in(config: &Value, version: &str) -> Option<Self> {
        let handler = light_handler_in(config)?;
        let path = |value: &Value| value.as_str().filter(|path| !path.is_empty()).map(PathBuf::from);
        let is_ignored =
            version_in(version).is_some_and(|it| ignores_runtime_path(&it)) && handler["runtimeType"] != RUNC_V1_TYPE;
        Some(Self {
            shim: path(&handler["runtimePath"]).filter(|_| !is_ignored),
            runtime: path(&handler["options"]["BinaryName"]),
        })
    }

    /// Whether neither has been removed since containerd started. This reads files.
    pub fn exist(&self) -> bool {
        [&self.shim, &self.runtime].into_iter().flatten().all(|path| !path.is_absolute() || path.exists())
    }
}

/// With the systemd driver there is none. Its parts are not tested there, and would take a pod's slice for a folder.
fn light_handler_in(config: &Value) -> Option<&Value> {
    config["containerd"]["runtimes"].get(LIGHT_HANDLER).filter(|_| !has_systemd_driver(config))
}

/// Whether containerd has the handler and its programs. This reads files.
pub(super) fn is_usable_in(config: &Value) -> bool {
    Parts::offered_in(config, "").is_some_and(|parts| parts.exist())
}

/// The handler for a pod that has no special need. The default's name is empty.
pub(super) fn plain_handler(wanted: RuntimeParts, is_offered: bool) -> &'static str {
    if wanted == RuntimeParts::Light && is_offered { LIGHT_HANDLER } else { "" }
}

impl PodPlan {
    pub(super) fn handler(&self, is_offered: bool) -> &str {
        match &self.runtime_handler {
            Some(named) => named,
            // Whether these can be had is asked of the default.
            None if self.pod.spec.has_user_namespace() => "",
            None => plain_handler(self.runtime_parts, is_offered),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_version_is_found_among_other_words() {
        let banners = [
            "crun version 1.27\nspec: 1.0.0",
            "containerd github.com/containerd/containerd/v2 v2.1.9 12ab",
            "1.6.20~ds1",
            "crun",
        ];
        assert_eq!(banners.map(version_in), [Some(vec![1, 27]), Some(vec![2, 1, 9]), Some(vec![1, 6, 20]), None]);
    }

    #[test]
    fn only_parts_that_containerd_will_really_run_are_named() {
        let offered = |version, is_systemd: bool| {
            let light = json!({"runtimeType": "io.containerd.runc.v2", "runtimePath": "/shim", "options": {"BinaryName": "/crun"}});
            let runtimes = json!({"runc": {"options": {"SystemdCgroup": is_systemd}}, LIGHT_HANDLER: light});
            Parts::offered_in(&json!({"containerd": {"runtimes": runtimes}}), version)
        };
        let parts = |shim: Option<&str>| Some(Parts { shim: shim.map(PathBuf::from), runtime: Some("/crun".into()) });
        assert_eq!(offered("v2.1.9", false), parts(Some("/shim")));
        assert_eq!(offered("1.6.20~ds1", false), parts(None));
        assert_eq!(offered("v2.1.9", true), None);
    }
}
