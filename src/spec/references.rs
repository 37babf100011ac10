//! What a pod refers to outside itself.

use std::collections::BTreeSet;

use super::*;

impl PodSpec {
    /// The ConfigMaps and Secrets whose values the containers can see.
    pub fn data_sources(&self) -> BTreeSet<(Kind, &str)> {
        let mut found = BTreeSet::new();
        for container in self.all_containers() {
            found.extend(container.env_from.iter().map(|from| match &from.source {
                EnvFromSource::SecretRef(secret) => (Kind::Secret, secret.name.as_str()),
                EnvFromSource::ConfigMapRef(map) => (Kind::ConfigMap, map.name.as_str()),
            }));
            found.extend(container.env.iter().filter_map(|variable| match &variable.source {
                EnvValue::ValueFrom(EnvSource::SecretKey(secret)) => Some((Kind::Secret, secret.name.as_str())),
                EnvValue::ValueFrom(EnvSource::ConfigMapKey(map)) => Some((Kind::ConfigMap, map.name.as_str())),
                _ => None,
            }));
        }
        found.extend(self.mounted_volumes().filter_map(|volume| match &volume.source {
            VolumeSource::Secret(secret) => Some((Kind::Secret, secret.secret_name.as_str())),
            VolumeSource::ConfigMap(map) => Some((Kind::ConfigMap, map.name.as_str())),
            _ => None,
        }));
        found.extend(self.projections().filter_map(|source| match source {
            Projection::Secret(secret) => Some((Kind::Secret, secret.name.as_str())),
            Projection::ConfigMap(map) => Some((Kind::ConfigMap, map.name.as_str())),
            _ => None,
        }));
        found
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
