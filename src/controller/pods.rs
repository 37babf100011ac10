//! The pods that exist, as far as the controller needs to know them: by name, by owner and by the objects they use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::data;
use crate::pod::{Moment, Now, Progress, Stage};
use crate::spec::{ObjectKey, Pod, PodKey};
use crate::store::Origin;

#[derive(Debug, Clone)]
pub struct PodInfo {
    pub uid: String,
    pub pod: Arc<Pod>,
    pub origin: Origin,
    /// The node had no room for it. It has no record, and holds nothing but its name.
    pub is_refused: bool,
    pub is_deleted: bool,
    pub stage: Stage,
    pub progress: Progress,
}

/// An edit makes a new `Arc`, so a pod's spec need not be compared.
impl PartialEq for PodInfo {
    fn eq(&self, other: &Self) -> bool {
        let flags = |it: &Self| (it.is_refused, it.is_deleted, it.stage);
        flags(self) == flags(other)
            && (&self.progress, &self.uid, &self.origin) == (&other.progress, &other.uid, &other.origin)
            && Arc::ptr_eq(&self.pod, &other.pod)
    }
}

pub struct Known {
    pub info: PodInfo,
    /// On the boot clock, so that a step of the wall clock hurries no rollout.
    pub ready_since: Option<Moment>,
    /// Whether it is what its owner's template calls for. `None` if the owner has changed since that was checked.
    pub fits_template: Option<bool>,
}

type Index = BTreeMap<ObjectKey, BTreeSet<PodKey>>;

#[derive(Default)]
pub struct Pods {
    by_name: BTreeMap<PodKey, Known>,
    /// The local pods. A CronJob has those of its Jobs.
    by_owner: Index,
    by_reference: Index,
    /// Those that have yet to be given their ConfigMaps, Secrets and claims as they are now.
    stale_data: BTreeSet<PodKey>,
}

fn unlist(index: &mut Index, object: &ObjectKey, pod: &PodKey) {
    if index.get_mut(object).is_some_and(|pods| pods.remove(pod) && pods.is_empty()) {
        index.remove(object);
    }
}

impl Pods {
    pub fn get(&self, key: &PodKey) -> Option<&Known> {
        self.by_name.get(key)
    }

    pub fn get_mut(&mut self, key: &PodKey) -> Option<&mut Known> {
        self.by_name.get_mut(key)
    }

    pub fn all(&self) -> impl Iterator<Item = &PodInfo> {
        self.by_name.values().map(|pod| &pod.info)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&PodKey, &PodInfo)> {
        self.by_name.iter().map(|(key, pod)| (key, &pod.info))
    }

    pub fn of_owner(&self, owner: &ObjectKey) -> impl Iterator<Item = (&PodKey, &Known)> {
        self.listed(self.by_owner.get(owner))
    }

    pub fn using(&self, object: &ObjectKey) -> impl Iterator<Item = (&PodKey, &Known)> {
        self.listed(self.by_reference.get(object))
    }

    fn listed(&self, keys: Option<&BTreeSet<PodKey>>) -> impl Iterator<Item = (&PodKey, &Known)> {
        keys.into_iter().flatten().filter_map(|key| self.by_name.get_key_value(key))
    }

    pub fn object_changed(&mut self, object: &ObjectKey) {
        for key in self.by_owner.get(object).into_iter().flatten() {
            self.by_name.entry(key.clone()).and_modify(|pod| pod.fits_template = None);
        }
        self.stale_data.extend(self.by_reference.get(&data::dependency_on(object)).into_iter().flatten().cloned());
    }

    pub fn has_stale_data(&self) -> bool {
        !self.stale_data.is_empty()
    }

    pub fn mark_stale_data(&mut self, keys: BTreeSet<PodKey>) {
        self.stale_data.extend(keys);
    }

    pub fn take_stale_data(&mut self) -> BTreeSet<PodKey> {
        std::mem::take(&mut self.stale_data)
    }

    pub fn set(&mut self, key: &PodKey, info: Option<PodInfo>, now: Now) {
        let identity = |info: &PodInfo| (info.is_refused, info.origin.is_bound());
        let is_same = |known: &Known| {
            info.as_ref().is_some_and(|info| info.uid == known.info.uid && identity(info) == identity(&known.info))
        };
        let before = self.by_name.remove(key);
        let same = match before {
            Some(before) if is_same(&before) => Some(before),
            other => {
                other.into_iter().for_each(|gone| self.unindex(key, &gone.info));
                info.iter().for_each(|new| self.index(key, new));
                None
            }
        };
        let Some(info) = info else { return };
        let ready_since = match &same {
            Some(same) if same.info.progress.ready_since == info.progress.ready_since => same.ready_since,
            _ => info
                .progress
                .ready_since
                .map(|since| now.boot.minus(now.wall.since(since)).max(info.progress.running_since)),
        };
        self.by_name
            .insert(key.clone(), Known { info, ready_since, fits_template: same.and_then(|it| it.fits_template) });
    }

    fn index(&mut self, key: &PodKey, info: &PodInfo) {
        if info.origin.is_bound() {
            return;
        }
        info.origin.owners().for_each(|owner| _ = self.by_owner.entry(owner.clone()).or_default().insert(key.clone()));
        for object in data::dependencies(&info.pod).into_iter().filter(|_| !info.is_refused) {
            self.by_reference.entry(object).or_default().insert(key.clone());
            self.stale_data.insert(key.clone());
        }
    }

    fn unindex(&mut self, key: &PodKey, info: &PodInfo) {
        info.origin.owners().for_each(|owner| unlist(&mut self.by_owner, owner, key));
        data::dependencies(&info.pod).iter().for_each(|object| unlist(&mut self.by_reference, object, key));
        self.stale_data.remove(key);
    }
}
