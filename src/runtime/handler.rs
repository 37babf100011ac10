//! Which of containerd's runtime handlers a pod gets.
//!
//! A containerd may offer a handler with a lighter shim and OCI runtime. Its default stays as it is, so a sandbox that
//! was made without that handler keeps its shim for all its containers.

use std::path::PathBuf;

use serde_json::Value;

use super::PodPlan;
use crate::config::RuntimeParts;

pub const LIGHT_HANDLER: &str = "podward-light";

/// The programs behind a handler. `None` is the usual one: containerd's own shim, or runc.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Parts {
    pub shim: Option<PathBuf>,
    pub runtime: Option<PathBuf>,
}

impl Parts {
    /// Those of the light handler, if the config that containerd tells has one.
    pub(super) fn offered_in(config: &Value) -> Option<Self> {
        let handler = config["containerd"]["runtimes"].get(LIGHT_HANDLER)?;
        let path = |value: &Value| value.as_str().filter(|path| !path.is_empty()).map(PathBuf::from);
        Some(Self { shim: path(&handler["runtimePath"]), runtime: path(&handler["options"]["BinaryName"]) })
    }
}

/// The handler for a pod that has no special need. The default's name is empty.
pub(super) fn plain_handler(wanted: RuntimeParts, offered: Option<&Parts>) -> &'static str {
    if wanted == RuntimeParts::Light && offered.is_some() { LIGHT_HANDLER } else { "" }
}

impl PodPlan {
    pub(super) fn handler(&self, offered: Option<&Parts>) -> &str {
        let spec = &self.pod.spec;
        match &self.runtime_handler {
            Some(named) => named,
            // The light shim loses the exit of a process that a real-time signal kills. None can kill a namespace's first.
            None if spec.host_pid || spec.share_process_namespace => "",
            // Whether these can be had is asked of the default.
            None if spec.has_user_namespace() => "",
            None => plain_handler(self.runtime_parts, offered),
        }
    }
}
