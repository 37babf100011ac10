//! What a pod refers to outside itself.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::*;

/// One way in which a container sees a ConfigMap or Secret.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataUse<'a> {
    pub kind: Kind,
    pub name: &'a str,
    /// The keys without which the container cannot start.
    pub required: Vec<&'a str>,
    /// The keys whose values it gets. `None` for all.
    pub seen: Option<Vec<&'a str>>,
    pub is_optional: bool,
    pub delivery: Delivery,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Delivery {
    Variables,
    /// Like variables, it keeps what it had when the container started.
    SubPath,
    /// Its files follow an edit.
    Volume,
}

impl VolumeSource {
    fn data_uses<'a>(&'a self, sub_path: Option<&'a SubPath>) -> Vec<DataUse<'a>> {
        let of = |(kind, name, items, is_optional): (Kind, &'a String, &'a [KeyToPath], bool)| {
            let required: Vec<_> = items.iter().map(|item| item.key.as_str()).collect();
            let seen = match sub_path {
                // One that begins with a dot may name the whole folder.
                Some(SubPath::Literal(path)) if !path.starts_with('.') && items.is_empty() => Some(vec![path.as_str()]),
                Some(SubPath::Literal(path)) if !path.starts_with('.') => {
                    let below = items.iter().filter(|item| Path::new(&item.path).starts_with(path));
                    Some(below.map(|item| item.key.as_str()).collect())
                }
                _ => (!items.is_empty()).then(|| required.clone()),
            };
            let delivery = if sub_path.is_some() { Delivery::SubPath } else { Delivery::Volume };
            DataUse { kind, name, required, seen, is_optional, delivery }
        };
        let sources = match self {
            Self::Secret(it) => vec![(Kind::Secret, &it.secret_name, &it.items[..], it.optional)],
            Self::ConfigMap(it) => vec![(Kind::ConfigMap, &it.name, &it.items[..], it.optional)],
            Self::Projected(projected) => (projected.sources.iter())
                .filter_map(|source| match source {
                    Projection::Secret(it) => Some((Kind::Secret, &it.name, &it.items[..], it.optional)),
                    Projection::ConfigMap(it) => Some((Kind::ConfigMap, &it.name, &it.items[..], it.optional)),
                    _ => None,
                })
                .collect(),
            _ => Vec::new(),
        };
        sources.into_iter().map(of).collect()
    }
}

impl Pod {
    /// A generic ephemeral volume has one too, which is named after the pod.
    pub fn claim_of(&self, volume: &Volume) -> Option<ClaimRef> {
        match &volume.source {
            VolumeSource::PersistentVolumeClaim(claim) => Some(claim.clone()),
            VolumeSource::Ephemeral {} => {
                Some(ClaimRef { claim_name: format!("{}-{}", self.metadata.name, volume.name), read_only: false })
            }
            _ => None,
        }
    }
}

impl PodSpec {
    pub fn data_uses<'a>(&'a self, container: &'a Container) -> BTreeSet<DataUse<'a>> {
        let variables = |kind, name, required: Vec<&'a str>, is_optional| {
            let seen = (!required.is_empty()).then(|| required.clone());
            DataUse { kind, name, required, seen, is_optional, delivery: Delivery::Variables }
        };
        let whole = container.env_from.iter().map(|from| match &from.source {
            EnvFromSource::SecretRef(it) => variables(Kind::Secret, &it.name, Vec::new(), it.optional),
            EnvFromSource::ConfigMapRef(it) => variables(Kind::ConfigMap, &it.name, Vec::new(), it.optional),
        });
        let single = container.env.iter().filter_map(|variable| {
            let (kind, it) = match &variable.source {
                EnvValue::ValueFrom(EnvSource::SecretKey(it)) => (Kind::Secret, it),
                EnvValue::ValueFrom(EnvSource::ConfigMapKey(it)) => (Kind::ConfigMap, it),
                _ => return None,
            };
            Some(variables(kind, &it.name, vec![it.key.as_str()], it.optional))
        });
        let mounted = container.volume_mounts.iter().flat_map(|mount| {
            let volume = self.volumes.iter().find(|volume| volume.name == mount.name);
            volume.map(|volume| volume.source.data_uses(mount.sub_path.as_ref())).unwrap_or_default()
        });
        whole.chain(single).chain(mounted).collect()
    }

    /// The ConfigMaps and Secrets whose values the containers can see.
    pub fn data_sources(&self) -> BTreeSet<(Kind, &str)> {
        self.all_containers().flat_map(|container| self.data_uses(container)).map(|it| (it.kind, it.name)).collect()
    }

    pub fn tokens(&self) -> impl Iterator<Item = &TokenKind> {
        self.projections().filter_map(|source| match source {
            Projection::ServiceAccountToken { kind, .. } => Some(kind),
            _ => None,
        })
    }

    pub fn claim_names(&self) -> impl Iterator<Item = &str> {
        self.mounted_volumes().filter_map(|volume| match &volume.source {
            VolumeSource::PersistentVolumeClaim(claim) => Some(claim.claim_name.as_str()),
            _ => None,
        })
    }

    fn projections(&self) -> impl Iterator<Item = &Projection> {
        self.mounted_volumes().flat_map(|volume| match &volume.source {
            VolumeSource::Projected(projected) => &projected.sources[..],
            _ => &[],
        })
    }
}
