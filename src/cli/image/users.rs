//! Joins containerd's images with those who use them.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;

use super::Root;
use crate::agent::ImageDemand;
use crate::blocking::blocking;
use crate::runtime::{Facts, ListedImage};
use crate::server::Client;
use crate::server::protocol::WantedImages;
use crate::spec::{ImageRef, Kind, ObjectKey};

/// In the order in which they are shown.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum User {
    /// It is the pause image, or containerd has pinned it as it does that.
    Sandboxes,
    Workload(ObjectKey),
    Pod(ObjectKey),
}

impl User {
    fn of(key: ObjectKey) -> Self {
        if key.kind == Kind::Pod { Self::Pod(key) } else { Self::Workload(key) }
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sandboxes => f.write_str("pod sandboxes"),
            Self::Workload(key) | Self::Pod(key) if key.namespace == "default" => f.write_str(&key.short()),
            Self::Workload(key) | Self::Pod(key) => write!(f, "{} in {}", key.short(), key.namespace),
        }
    }
}

pub struct Users {
    demand: ImageDemand,
    pause_image: Option<ImageRef>,
}

impl Users {
    pub(super) async fn find(root: &Root, facts: &Facts) -> Result<Self> {
        let (layout, manifests) = (root.layout.clone(), root.config.manifest_path.clone());
        let demand = blocking(move || {
            let mut demand = match layout.has_agent() {
                true => Client::ask(&layout, &WantedImages)?.one()?,
                false => ImageDemand::without_agent(&layout, manifests.as_deref()),
            };
            demand.add_records(&layout);
            anyhow::Ok(demand)
        });
        Ok(Self { demand: demand.await?, pause_image: facts.pause_image.as_ref().and_then(|name| name.parse().ok()) })
    }

    pub fn may_be_more(&self) -> bool {
        self.demand.is_partial
    }

    pub fn of(&self, listed: &ListedImage) -> BTreeSet<User> {
        let is_pause = listed.image.may_be_pause() || self.pause_image.as_ref().is_some_and(|it| listed.answers_to(it));
        let asking = self.demand.wanted.iter().filter(|(_, name)| listed.answers_to(name)).map(|(key, _)| key.clone());
        let having = listed.pods.iter().map(|pod| ObjectKey::new(Kind::Pod, &pod.namespace, &pod.name));
        asking.chain(having).map(User::of).chain(is_pause.then_some(User::Sandboxes)).collect()
    }
}

/// The first few, and how many more there are.
pub fn summary(users: &BTreeSet<User>, most: usize) -> String {
    let shown = Vec::from_iter(users.iter().take(most).map(User::to_string)).join(", ");
    if users.len() > most { format!("{shown} +{}", users.len() - most) } else { shown }
}
