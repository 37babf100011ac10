//! `apply` and `delete`: changes to the agent's own store of objects.

use std::collections::BTreeMap;
use std::fs;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::record::Record;
use super::unreadable::Unreadable;
use super::{Node, PodHandle, PodKey, Source, blocking};
use crate::host::{remove_tree, sync_with_folder};
use crate::pod::{Grace, Input};
use crate::spec::{Kind, Object, ObjectKey, Pod, VolumeSource};
use crate::text::fingerprint;
use crate::workload::{self, Members};

#[derive(Default)]
pub struct Deletion {
    pub lines: Vec<String>,
    /// The pods that are now on their way out.
    pub pods: Vec<Rc<PodHandle>>,
}

fn uses_claim(pod: &Pod, claim: &ObjectKey) -> bool {
    let is_it = |source: &VolumeSource| matches!(source, VolumeSource::PersistentVolumeClaim(used) if used.claim_name == claim.name);
    !pod.spec.is_of_cluster()
        && pod.metadata.namespace == claim.namespace
        && pod.spec.volumes.iter().any(|volume| is_it(&volume.source))
}

impl Node {
    fn holders(&self) -> BTreeMap<ObjectKey, Source> {
        self.catalog.borrow().resolve().0.into_iter().map(|(source, object)| (object.key(), source.clone())).collect()
    }

    /// Every object in use and every claim that has data, each with where it is from.
    pub fn objects(&self) -> BTreeMap<ObjectKey, String> {
        let claims = self.host.layout.claims().into_iter().map(|(namespace, name)| {
            (
                ObjectKey::new(Kind::PersistentVolumeClaim, &namespace, &name),
                self.host.layout.claim(&namespace, &name).display().to_string(),
            )
        });
        claims.chain(self.holders().into_iter().map(|(key, source)| (key, source.to_string()))).collect()
    }

    /// Each object is on disk before it is acted on.
    pub async fn apply(self: &Rc<Self>, objects: Vec<Object>) -> Result<Vec<String>> {
        let _turn = self.editing.lock().await;
        let holders = self.holders();
        for key in objects.iter().map(Object::key) {
            if let Some(Source::File(file)) = holders.get(&key) {
                bail!("{key} comes from {}; edit that file instead. Nothing was applied", file.display());
            }
            ensure!(
                !self.catalog.borrow().is_newer(&Source::Applied(key.clone())),
                "{key} was stored by a newer podward; use that one. Nothing was applied"
            );
        }
        let drafts: Vec<_> = (objects.into_iter())
            .map(|object| {
                let (key, mut catalog) = (object.key(), self.catalog.borrow_mut());
                let source = Source::Applied(key.clone());
                (key, catalog.file_of(&source), catalog.draft(source, vec![object]))
            })
            .collect();
        let stored = blocking(move || {
            let store = |(key, file, entry): (ObjectKey, std::path::PathBuf, Option<super::catalog::Entry>)| {
                entry
                    .iter()
                    .try_for_each(|entry| entry.store(&file, true))
                    .with_context(|| format!("{key} was not applied"))
                    .map(|()| (key, entry))
            };
            drafts.into_iter().map(store).collect::<Vec<_>>()
        });
        // All come into use together, and those that were stored do so even if others failed.
        let lines: Vec<Result<String>> = (stored.await.into_iter())
            .map(|stored| {
                let (key, entry) = stored?;
                let outcome = if entry.is_none() {
                    "unchanged"
                } else if holders.contains_key(&key) {
                    "configured"
                } else {
                    "created"
                };
                entry.into_iter().for_each(|entry| self.catalog.borrow_mut().insert(entry));
                Ok(format!("{} {outcome}", key.short()))
            })
            .collect();
        self.reconcile();
        self.review.notify_one();
        lines.into_iter().collect()
    }

    pub async fn delete(self: &Rc<Self>, keys: Vec<ObjectKey>, grace: Grace, ignore_missing: bool) -> Result<Deletion> {
        let turn = self.editing.lock().await;
        let holders = self.holders();
        let mut doomed = Vec::new();
        for key in &keys {
            match self.pods_to_delete(key, &holders, &keys)? {
                Some(pods) => doomed.push((key, pods)),
                None => ensure!(ignore_missing, "there is no {key}; `podward get all -A` lists what there is"),
            }
        }
        let (mut deletion, mut claims, mut gave_up) = (Deletion::default(), Vec::new(), false);
        for (key, pods) in doomed {
            if let Some(Source::Applied(_)) = holders.get(key) {
                let source = Source::Applied(key.clone());
                let file = self.catalog.borrow().file_of(&source);
                blocking(move || {
                    fs::remove_file(&file)
                        .with_context(|| format!("cannot delete {}", file.display()))
                        .and_then(|()| sync_with_folder(&file))
                })
                .await?;
                self.catalog.borrow_mut().remove(&source);
            }
            // A Job or Deployment may have made more of them meanwhile.
            let owned = self.pods().into_iter().filter(|pod| pod.origin().owner == *key && !pod.is_of_cluster());
            for pod in pods.into_iter().chain(owned) {
                pod.send(Input::Delete(grace));
                deletion.pods.push(pod);
            }
            self.review.notify_one();
            gave_up |= key.kind == Kind::Pod && self.doom_unreadable(&PodKey::named(key));
            claims.extend((key.kind == Kind::PersistentVolumeClaim).then_some(key));
            deletion.lines.push(format!("{} deleted", key.short()));
        }
        // What follows waits for pods to stop, and another `delete` must be able to hurry them.
        drop(turn);
        if gave_up {
            self.collect_given_up().await;
        }
        for claim in claims {
            self.delete_claim(claim).await?;
        }
        Ok(deletion)
    }

    /// The pods that are deleted by name, or why the object cannot be. `None` if there is no such object.
    fn pods_to_delete(
        &self,
        key: &ObjectKey,
        holders: &BTreeMap<ObjectKey, Source>,
        all: &[ObjectKey],
    ) -> Result<Option<Vec<Rc<PodHandle>>>> {
        let pod = self.pod(&PodKey::named(key)).filter(|_| key.kind == Kind::Pod);
        let owner = pod.as_ref().map_or(key.clone(), |pod| pod.origin().owner.clone());
        // A stop that an edit of the folder began may be hurried.
        let is_leaving = pod.as_ref().is_some_and(|pod| pod.is_leaving());
        let is_damaged = |held: &Unreadable| held.is_damaged() && held.is_named(&PodKey::named(key));
        if key.kind == Kind::Pod && self.unreadable.borrow().iter().any(is_damaged) {
            return Ok(Some(Vec::new()));
        }
        let is_of_cluster = pod.as_ref().is_some_and(|pod| pod.is_of_cluster());
        match holders.get(&owner) {
            // A local pod that was applied under this name has the node's name at its end.
            Some(Source::Applied(_)) if is_of_cluster => return Ok(Some(Vec::new())),
            _ if is_of_cluster && self.is_joined() && !is_leaving => {
                bail!("{key} belongs to the cluster; delete it with kubectl");
            }
            Some(Source::File(file)) if !is_leaving => {
                bail!("{key} comes from {}, which podward never edits; remove it there", file.display());
            }
            Some(_) if owner.kind == Kind::Job && pod.as_ref().is_some_and(|pod| pod.machine().state().has_ended()) => {
                bail!("{key} is the record of its Job's progress; delete the Job instead");
            }
            _ => {}
        }
        if key.kind == Kind::PersistentVolumeClaim {
            self.ensure_unused(key, all)?;
            return Ok((holders.contains_key(key)
                || self.host.layout.claims().contains(&(key.namespace.clone(), key.name.clone())))
            .then(Vec::new));
        }
        let has_pods = self.pods().iter().any(|pod| pod.origin().owner == *key);
        Ok((pod.is_some() || holders.contains_key(key) || has_pods).then(|| pod.into_iter().collect()))
    }

    /// A pod that is leaving is no user, unless its owner would replace it.
    fn ensure_unused(&self, claim: &ObjectKey, leaving: &[ObjectKey]) -> Result<()> {
        let stays = |pod: &Rc<PodHandle>| {
            !pod.is_leaving() && !leaving.contains(&pod.origin().owner) && !pod.machine().is_released()
        };
        if let Some(user) = self.pods().into_iter().find(|pod| stays(pod) && uses_claim(&pod.host.pod(), claim)) {
            bail!("{claim} is in use by pod {}; delete that first", user.key);
        }
        for (_, object) in
            self.catalog.borrow().resolve().0.into_iter().filter(|(_, object)| !leaving.contains(&object.key()))
        {
            let plan = workload::plan(object, &Members::new(), Duration::ZERO);
            let is_its_own = plan
                .claims
                .iter()
                .any(|own| ObjectKey::new(claim.kind, &own.metadata.namespace, &own.metadata.name) == *claim);
            let is_needed = is_its_own || plan.pods.iter().any(|pod| uses_claim(pod, claim));
            ensure!(!is_needed, "{claim} is in use by {}; delete that first", object.key());
        }
        let is_used_by_run = Record::of_others(&self.host.layout).any(|pod| uses_claim(&pod, claim));
        ensure!(!is_used_by_run, "{claim} is in use by a `podward run`; stop that first");
        Ok(())
    }

    async fn delete_claim(&self, claim: &ObjectKey) -> Result<()> {
        let is_draining = |pod: &Rc<PodHandle>| {
            pod.is_leaving() && !pod.machine().is_released() && uses_claim(&pod.host.pod(), claim)
        };
        self.until(|| (!self.pods().iter().any(is_draining)).then_some(())).await;
        // Checked and moved aside in one step, so that no new user can come in between.
        self.ensure_unused(claim, &[])?;
        let folder = self.host.layout.claim(&claim.namespace, &claim.name);
        let aside = folder.with_file_name(format!(".deleted-{}", fingerprint(&claim.name, 16)));
        if aside.exists() {
            remove_tree(&aside)?;
        }
        if folder.exists() {
            fs::rename(&folder, &aside).with_context(|| format!("cannot delete {}", folder.display()))?;
        }
        blocking(move || remove_tree(&aside)).await
    }
}
