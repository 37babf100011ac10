//! ConfigMaps, Secrets and claims: each goes to the local pods that use it, and to no other.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Action, Controller, template};
use crate::spec::{Claim, Kind, Meta, Object, ObjectKey, Pod};
use crate::store::Store;

fn references(Pod { metadata, spec }: &Pod) -> BTreeSet<ObjectKey> {
    let pull_secrets = spec.image_pull_secrets.iter().map(|secret| (Kind::Secret, secret.name.as_str()));
    let claims = spec.claim_names().map(|name| (Kind::PersistentVolumeClaim, name));
    let all = spec.data_sources().into_iter().chain(pull_secrets).chain(claims);
    all.map(|(kind, name)| ObjectKey::new(kind, &metadata.namespace, name)).collect()
}

/// The StatefulSets that a claim of this name may belong to. It is `<template>-<set>-<index>`, and each has dashes.
fn possible_sets(claim: &ObjectKey) -> impl Iterator<Item = ObjectKey> {
    let stem = claim.name.rsplit_once('-').filter(|_| claim.kind == Kind::PersistentVolumeClaim).map_or("", |it| it.0);
    stem.match_indices('-').map(|(dash, _)| ObjectKey::new(Kind::StatefulSet, &claim.namespace, &stem[dash + 1..]))
}

/// The objects whose change may change the pod's data.
pub fn dependencies(pod: &Pod) -> BTreeSet<ObjectKey> {
    references(pod).iter().flat_map(|key| possible_sets(key).chain([key.clone()])).collect()
}

impl Controller {
    pub(super) fn provide_data(&mut self, store: &Store) {
        for key in self.pods.take_stale_data() {
            let Some(info) = self.pods.get(&key).map(|pod| &pod.info) else { continue };
            let get = |key: &ObjectKey| store.get(key).and_then(|stored| stored.object());
            let find = |key: ObjectKey| {
                get(&key).cloned().or_else(|| {
                    possible_sets(&key).find(|set| get(set).is_some_and(|set| template::makes_claim(set, &key)))?;
                    let metadata = Meta { name: key.name, namespace: key.namespace, ..Meta::default() };
                    Some(Arc::new(Object::PersistentVolumeClaim(Claim { metadata })))
                })
            };
            let objects = references(&info.pod).into_iter().filter_map(find).collect();
            self.actions.push(Action::Provide(key, objects));
        }
    }
}
