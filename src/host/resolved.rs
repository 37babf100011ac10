//! What a pod's references resolve to: its ConfigMaps, Secrets and claims, and in a cluster its tokens and Services.
//!
//! For a cluster's pod a copy lies on a tmpfs, so that containers can restart while the API server is away, across restarts of the agent.
//! A reboot takes it, and with it the pod's leave to start: the pod may run elsewhere by then.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::PodHost;
use super::files::{DISK, make_private_dir};
use super::mounts::mount_tmpfs;
use super::node::locked;
use crate::pod::Wall;
use crate::spec::{Blob, CsiVolume, HostPath, Object, ObjectKey, TokenKind};

/// Only what is written takes memory.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolved {
    /// Those of the pod's ConfigMaps and Secrets that exist.
    pub objects: Vec<Arc<Object>>,
    pub tokens: Vec<Token>,
    /// By the name of the claim.
    pub volumes: BTreeMap<String, BoundVolume>,
    /// By the name of the pod's volume.
    #[serde(default)]
    pub csi: BTreeMap<String, CsiVolume>,
    pub runtime_handler: Option<String>,
    pub service_variables: Vec<(String, String)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub kind: TokenKind,
    pub value: Blob,
    pub renew_at: Wall,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BoundVolume {
    pub source: HostPath,
    /// `fsGroup` applies to a local volume, and not to a hostPath.
    pub is_local: bool,
}

pub type Objects = BTreeMap<ObjectKey, Arc<Object>>;

/// Where a pod's references are looked up. A cluster's objects and the machine's own never mix.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DataSource {
    Store,
    Cluster,
}

/// Or why they are not resolved yet.
pub(super) type Delivery = Result<Arc<Resolved>, String>;

impl DataSource {
    pub(super) fn at_first(self) -> Delivery {
        match self {
            Self::Store => Ok(Arc::default()),
            Self::Cluster => Err("the API server has not confirmed yet that the pod is this node's".to_owned()),
        }
    }
}

/// A running pod has its copy there, so the names are part of the stored format.
fn copy_in(pod_dir: &Path) -> PathBuf {
    pod_dir.join("files/supplies/supplies.json")
}

impl Resolved {
    /// The copy that an earlier agent made.
    pub fn recall(pod_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(copy_in(pod_dir)).ok()?).ok()
    }

    pub fn forget(pod_dir: &Path) -> std::io::Result<()> {
        super::files::if_there(fs::remove_file(copy_in(pod_dir)))
    }
}

impl PodHost {
    /// For an object that the pod lacks.
    pub(super) fn how_to_add(&self) -> &'static str {
        let is_of_run = self.host.layout.home() != self.host.layout.root();
        match self.data_source {
            DataSource::Store if is_of_run => {
                "`podward run` sees only its own files, so run again with one that has it"
            }
            DataSource::Store => "add it to the manifests or with `podward apply`",
            DataSource::Cluster => "create it in the cluster",
        }
    }

    pub fn resolved(&self) -> Result<Arc<Resolved>> {
        locked(&self.resolved).clone().map_err(|why| anyhow!(why))
    }

    /// What the pod has is never taken away by a failure. Returns whether anything changed.
    pub fn set_resolved(&self, delivery: Result<Resolved, String>) -> bool {
        let (delivery, mut present) = (delivery.map(Arc::new), locked(&self.resolved));
        let has_changed = *present != delivery && (delivery.is_ok() || present.is_err());
        if has_changed {
            *present = delivery;
        }
        has_changed
    }

    pub fn objects(&self) -> Objects {
        self.resolved().unwrap_or_default().objects.iter().map(|object| (object.key(), object.clone())).collect()
    }

    pub(super) fn store_resolved(&self) -> Result<()> {
        let (resolved, file) = (self.resolved()?, copy_in(&self.dir));
        let folder = file.parent().unwrap_or(&file);
        make_private_dir(folder)?;
        mount_tmpfs(folder, MAX_BYTES)?;
        DISK.replace(&file, &serde_json::to_vec(&resolved)?)
    }

    /// A pod that is not prepared, or is released, has no copy to keep up.
    pub(super) fn refresh_resolved(&self) -> Result<()> {
        let has_copy = self.data_source == DataSource::Cluster && copy_in(&self.dir).exists();
        if has_copy { self.store_resolved() } else { Ok(()) }
    }
}
