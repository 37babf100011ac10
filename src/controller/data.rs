//! ConfigMaps, Secrets and claims: each goes to the local pods that use it, and to no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Action, Controller, template};
use crate::pod::Values;
use crate::spec::{Claim, DataUse, Delivery, Kind, Meta, Object, ObjectKey, Pod};
use crate::store::Store;
use crate::text::fingerprint;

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

/// Those of the pod's ConfigMaps, Secrets, claims and volumes that exist.
pub fn objects_of(store: &Store, pod: &Pod) -> Vec<Arc<Object>> {
    let find = |key: ObjectKey| {
        store.get(&key).and_then(|stored| stored.object().cloned()).or_else(|| templated_claim(store, &key))
    };
    let objects = references(pod).into_iter().filter_map(find);
    objects.flat_map(|object| volume_of(store, &object).into_iter().chain([object])).collect()
}

/// A ConfigMap's binaryData is for volumes only.
fn entries(object: &Object, delivery: Delivery) -> BTreeMap<&str, &[u8]> {
    let (texts, blobs) = match object {
        Object::ConfigMap(map) => (Some(&map.data), (delivery != Delivery::Variables).then_some(&map.binary_data)),
        Object::Secret(secret) => (None, Some(&secret.data)),
        _ => (None, None),
    };
    let texts = texts.into_iter().flatten().map(|(key, text)| (key.as_str(), text.as_bytes()));
    texts.chain(blobs.into_iter().flatten().map(|(key, blob)| (key.as_str(), &blob.0[..]))).collect()
}

/// The first ConfigMap or Secret that keeps the pod from starting, and how.
pub fn lack(store: &Store, Pod { metadata, spec }: &Pod) -> Option<(ObjectKey, String)> {
    let uses: BTreeSet<_> = spec.all_containers().flat_map(|container| spec.data_uses(container)).collect();
    uses.into_iter().filter(|it| !it.is_optional).find_map(|DataUse { kind, name, required, delivery, .. }| {
        let key = ObjectKey::new(kind, &metadata.namespace, name);
        let why = match store.get(&key).and_then(|stored| stored.object()).map(|object| entries(object, delivery)) {
            None => format!("{key} does not exist; add it to the manifests or with `podward apply`"),
            Some(all) => format!("{key} has no key {:?}; add it", required.iter().find(|key| !all.contains_key(*key))?),
        };
        Some((key, why))
    })
}

/// A digest of each value, so that many pods and keys cost one reading of an object.
type Digests = BTreeMap<(ObjectKey, bool), Option<BTreeMap<String, String>>>;

/// `salt` keeps a record from showing that two Secrets are equal.
fn values(store: &Store, namespace: &str, uses: BTreeSet<DataUse>, salt: &str, known: &mut Digests) -> Vec<Values> {
    let mut seen = BTreeMap::<_, BTreeMap<String, String>>::new();
    for DataUse { kind, name, seen: keys, is_optional, delivery, .. } in uses {
        let key = ObjectKey::new(kind, namespace, name);
        let read = || {
            let all = entries(store.get(&key)?.object()?, delivery).into_iter();
            Some(all.map(|(key, value)| (key.to_owned(), fingerprint(value, 32))).collect())
        };
        let all = known.entry((key.clone(), delivery == Delivery::Variables)).or_insert_with(read);
        if all.is_some() || is_optional {
            let used =
                all.iter().flatten().filter(|(key, _)| keys.as_ref().is_none_or(|keys| keys.contains(&key.as_str())));
            seen.entry((key, delivery)).or_default().extend(used.map(|(a, b)| (a.clone(), b.clone())));
        }
    }
    let digest = |all| fingerprint(serde_json::to_vec(&(salt, all)).unwrap_or_default(), 16);
    // A stored copy may be older than what the containers were given, and an absence may be no absence.
    let is_certain = |key: &ObjectKey| store.get(key).map_or(store.is_whole(), |it| store.is_certain_of(&it.source));
    let values = |((key, delivery), all): ((ObjectKey, _), _)| Values {
        source: key.short(),
        delivery,
        digest: digest(all),
        is_in_doubt: !is_certain(&key),
    };
    seen.into_iter().map(values).collect()
}

impl Controller {
    pub(super) fn provide_data(&mut self, store: &Store) {
        let mut known = Digests::new();
        for key in self.pods.take_stale_data() {
            let Some(info) = self.pods.get(&key).map(|pod| &pod.info) else { continue };
            let (Pod { metadata, spec }, objects) = (&*info.pod, objects_of(store, &info.pod));
            let of = |container| values(store, &metadata.namespace, spec.data_uses(container), &info.uid, &mut known);
            let values: Vec<_> = spec.all_containers().map(of).collect();
            self.unsure_data.extend(values.iter().flatten().any(|it| it.is_in_doubt).then(|| key.clone()));
            self.actions.push(Action::Provide { key, objects, values });
        }
    }
}
