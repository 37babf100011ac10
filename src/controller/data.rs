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

/// The key under which a pod waits for every PersistentVolume: a claim, not the pod, says which one it has.
pub fn dependency_on(key: &ObjectKey) -> ObjectKey {
    if key.kind == Kind::PersistentVolume { ObjectKey::new(key.kind, "", "") } else { key.clone() }
}

/// The objects whose change may change the pod's data.
pub fn dependencies(pod: &Pod) -> BTreeSet<ObjectKey> {
    let volumes = pod.spec.claim_names().map(|_| ObjectKey::new(Kind::PersistentVolume, "", ""));
    references(pod).iter().flat_map(|key| possible_sets(key).chain([key.clone()])).chain(volumes).collect()
}

/// The claim that a StatefulSet's template stands for.
fn templated_claim(store: &Store, key: &ObjectKey) -> Option<Arc<Object>> {
    let template = possible_sets(key).find_map(|set| template::claim_template(store.get(&set)?.object()?, key))?;
    let metadata = Meta { name: key.name.clone(), namespace: key.namespace.clone(), ..Meta::default() };
    Some(Arc::new(Object::PersistentVolumeClaim(Claim { metadata, ..template.clone() })))
}

fn volume_of(store: &Store, object: &Object) -> Option<Arc<Object>> {
    let Object::PersistentVolumeClaim(claim) = object else { return None };
    let mut volumes = store.of_kind(Kind::PersistentVolume).filter_map(|stored| stored.object());
    volumes.find(|object| object.persistent_volume().is_some_and(|volume| volume.is_meant_by(claim))).cloned()
}

impl Controller {
    pub(super) fn provide_data(&mut self, store: &Store) {
        for key in self.pods.take_stale_data() {
            let Some(info) = self.pods.get(&key).map(|pod| &pod.info) else { continue };
            let find = |key: ObjectKey| {
                store.get(&key).and_then(|stored| stored.object().cloned()).or_else(|| templated_claim(store, &key))
            };
            let objects = references(&info.pod).into_iter().filter_map(find);
            let objects = objects.flat_map(|object| volume_of(store, &object).into_iter().chain([object])).collect();
            self.actions.push(Action::Provide(key, objects));
        }
    }
}
