//! What a cluster supplies to one of its pods.
//!
//! A copy lies on a tmpfs, so that containers can restart while the API server is away, across restarts of the agent.
//! A reboot takes it, and with it the pod's leave to start: the pod may run elsewhere by then.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::files::{make_private_dir, replace};
use super::mounts::mount_tmpfs;
use super::node::locked;
use super::{Objects, PodHost};
use crate::pod::Wall;
use crate::spec::{Blob, HostPath, Object, TokenKind};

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

/// The supplies, or why the pod has none yet. A local pod needs none.
pub(super) type Delivery = Result<Arc<Resolved>, String>;

impl PodHost {
    fn supplies_file(&self) -> PathBuf {
        self.scratch("supplies").join("supplies.json")
    }

    pub(super) fn recall_supplies(&self) -> Delivery {
        let stored = fs::read(self.supplies_file()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        stored.ok_or_else(|| "the API server has not confirmed yet that the pod is this node's".to_owned())
    }

    pub fn supplies(&self) -> Result<Arc<Resolved>> {
        locked(&self.supplies).clone().map_err(|why| anyhow!(why))
    }

    /// Resolved that the pod has are never taken away. Returns whether anything changed.
    pub fn supply(&self, delivery: Result<Resolved, String>) -> bool {
        let (delivery, mut present) = (delivery.map(Arc::new), locked(&self.supplies));
        let is_news = *present != delivery && (delivery.is_ok() || present.is_err());
        if is_news {
            *present = delivery;
        }
        is_news
    }

    /// The ConfigMaps, Secrets and claims that the pod can refer to. A cluster's and the machine's own never mix.
    pub fn objects(&self) -> Arc<Objects> {
        if !self.pod().spec.is_of_cluster() {
            return self.host.objects();
        }
        let supplies = self.supplies().unwrap_or_default();
        Arc::new(supplies.objects.iter().map(|object| (object.key(), object.clone())).collect())
    }

    pub(super) fn store_supplies(&self) -> Result<()> {
        let supplies = self.supplies()?;
        make_private_dir(&self.scratch("supplies"))?;
        mount_tmpfs(&self.scratch("supplies"), MAX_BYTES)?;
        replace(&self.supplies_file(), &serde_json::to_vec(&supplies)?)
    }

    /// A pod that is not prepared, or is released, has no copy to keep up.
    pub(super) fn refresh_supplies(&self) -> Result<()> {
        if self.supplies_file().exists() { self.store_supplies() } else { Ok(()) }
    }
}
