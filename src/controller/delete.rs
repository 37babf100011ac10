//! What `delete` may remove, and which pods go with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::queue::Wait;
use super::{Controller, PodInfo, template};
use crate::pod::{Grace, Stage};
use crate::spec::{AnyKey, Kind, Object, ObjectKey, Pod, PodKey, PodSpec, VolumeSource};
use crate::store::{Source, Store, Stored};

/// What a claim's delete must know of the root dir.
#[derive(Default)]
pub struct OnDisk {
    /// Those that have a folder.
    pub claims: BTreeSet<ObjectKey>,
    pub others_pods: Vec<Arc<Pod>>,
}

/// The claims whose data is being removed. A pod that would use one waits.
#[derive(Default)]
pub struct DeletedClaims(Vec<ObjectKey>);

impl DeletedClaims {
    pub fn are_used_by(&self, pod: &Pod) -> bool {
        self.0.iter().any(|claim| uses_claim(&pod.metadata.namespace, &pod.spec, claim))
    }
}

fn uses_claim(namespace: &str, spec: &PodSpec, claim: &ObjectKey) -> bool {
    let is_it = |source: &VolumeSource| matches!(source, VolumeSource::PersistentVolumeClaim(it) if it.claim_name == claim.name);
    namespace == claim.namespace && spec.volumes.iter().any(|volume| is_it(&volume.source))
}

/// Whether the object would make a pod that uses the claim.
fn needs_claim(object: &Object, claim: &ObjectKey) -> bool {
    let makes_pods = match object {
        Object::Job(job) => !job.spec.suspend && job.spec.parallelism > 0,
        other => other.workload().is_none_or(|workload| workload.spec.replicas > 0),
    };
    template::makes_claim(object, claim)
        || object.pod_spec().is_some_and(|spec| makes_pods && uses_claim(&object.key().namespace, spec, claim))
}

impl Controller {
    /// Those of the keys that there is something of, or why one of them cannot be deleted.
    pub fn check_delete(
        &self,
        store: &Store,
        keys: &[AnyKey],
        disk: &OnDisk,
        ignore_missing: bool,
    ) -> Result<Vec<AnyKey>> {
        let mut found = Vec::new();
        for key in keys {
            // An earlier version did not store a skipped kind, so a file that has one must still be deletable.
            let exists =
                key.known().map_or(Ok(store.is_applied(key)), |known| self.exists(store, known, keys, disk))?;
            let is_excused = ignore_missing || key.known().is_none();
            ensure!(exists || is_excused, "there is no {key}; `podward get all -A` lists what there is");
            found.extend(exists.then(|| key.clone()));
        }
        Ok(found)
    }

    fn named_pod(&self, key: &ObjectKey) -> Option<&PodInfo> {
        self.pods.get(&PodKey::named(key)).filter(|_| key.kind == Kind::Pod).map(|pod| &pod.info)
    }

    fn exists(&self, store: &Store, key: &ObjectKey, all: &[AnyKey], disk: &OnDisk) -> Result<bool> {
        if key.kind == Kind::Pod && self.has_damaged_record(&PodKey::named(key)) {
            return Ok(true);
        }
        let pod = self.named_pod(key);
        let owner = pod.map_or(key, |pod| &pod.origin.owner);
        // A stop that an edit of the folder began may be hurried.
        let (is_bound, is_leaving) = pod.map_or((false, false), |pod| (pod.origin.is_bound(), pod.is_deleted));
        match store.get(owner).map(|stored| &stored.source) {
            // A local pod that was applied under this name has the node's name at its end.
            Some(Source::Applied(_)) if is_bound => return Ok(true),
            _ if is_bound && self.settings.node_name.is_some() && !is_leaving => {
                bail!("{key} belongs to the cluster; delete it with kubectl");
            }
            Some(Source::File(file)) if !is_leaving => {
                bail!("{key} comes from {}, which podward never edits; remove it there", file.display());
            }
            Some(_) if owner.kind == Kind::Job && pod.is_some_and(|pod| pod.progress.end.is_some()) => {
                bail!("{key} is the record of its Job's progress; delete the Job instead");
            }
            _ => {}
        }
        if key.kind == Kind::PersistentVolumeClaim {
            self.ensure_unused(store, key, all, disk)?;
        }
        Ok(pod.is_some()
            || store.get(key).is_some()
            || self.pods.of_owner(key).next().is_some()
            || disk.claims.contains(key))
    }

    /// Deletes the pods that go with an object which has just left the store, and returns them.
    pub fn delete_pods_of(&mut self, store: &Store, key: &ObjectKey, grace: Grace) -> Vec<PodKey> {
        let was_applied = store.is_applied(&AnyKey::Known(key.clone()));
        let is_meant = |pod: &&PodInfo| !(was_applied && pod.origin.is_bound());
        let named = self.named_pod(key).filter(is_meant).map(|_| PodKey::named(key));
        let pods: BTreeSet<_> = self.pods.of_owner(key).map(|(key, _)| key.clone()).chain(named).collect();
        if !self.delete_runs(store, key, grace) {
            pods.iter().for_each(|pod| self.delete_pod(pod, grace));
        }
        pods.into_iter().collect()
    }

    /// A pod that is leaving is no user, unless its owner would replace it.
    fn ensure_unused(&self, store: &Store, claim: &ObjectKey, leaving: &[AnyKey], disk: &OnDisk) -> Result<()> {
        let is_leaving = |owner: &ObjectKey| leaving.iter().any(|key| key.known() == Some(owner));
        let stays =
            |pod: &PodInfo| !pod.is_deleted && !pod.origin.owners().any(is_leaving) && pod.stage < Stage::Released;
        if let Some((user, _)) = self.pods.using(claim).find(|(_, pod)| stays(&pod.info)) {
            bail!("{claim} is in use by pod {user}; delete that first");
        }
        let stays = |stored: &&Arc<Stored>| !matches!(&stored.source, Source::CronJob(cron) if is_leaving(cron));
        let mut objects = store.objects().filter(stays).filter_map(|stored| stored.object());
        if let Some(user) = objects.find(|object| needs_claim(object, claim) && !is_leaving(&object.key())) {
            bail!("{claim} is in use by {}; delete that first", user.key());
        }
        let is_used_by_run = disk.others_pods.iter().any(|pod| uses_claim(&pod.metadata.namespace, &pod.spec, claim));
        ensure!(!is_used_by_run, "{claim} is in use by a `podward run`; stop that first");
        Ok(())
    }

    /// Whether a pod that is on its way out still has the claim mounted.
    pub fn is_claim_draining(&self, claim: &ObjectKey) -> bool {
        self.pods.using(claim).any(|(_, pod)| pod.info.is_deleted && pod.info.stage < Stage::Released)
    }

    /// From here until [`Self::end_claim_removal`], no new user can come.
    pub fn begin_claim_removal(&mut self, store: &Store, claim: &ObjectKey, disk: &OnDisk) -> Result<()> {
        self.ensure_unused(store, claim, &[], disk)?;
        self.claims.0.push(claim.clone());
        Ok(())
    }

    pub fn end_claim_removal(&mut self, claim: &ObjectKey) {
        self.claims.0.iter().position(|it| it == claim).map(|position| self.claims.0.remove(position));
        self.queue.wake(&Wait::DeletedClaims);
    }
}
