//! `apply`, `delete` and `get all`: the steps that wait for the disk, between those of the store and the controller.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;

use super::Agent;
use crate::blocking::blocking;
use crate::controller::OnDisk;
use crate::heap;
use crate::host::{DISK, remove_tree};
use crate::manifest::{Document, Release, applied_objects_exceed};
use crate::pod::Grace;
use crate::spec::{AnyKey, Kind, ObjectKey, PodKey};
use crate::store::{Edit, Preview};
use crate::worker::io::PodHandle;

pub struct Deletion {
    pub lines: Vec<String>,
    /// The pods that are now on their way out.
    pub pods: Vec<Rc<PodHandle>>,
}

pub struct ObjectSummary {
    pub source: String,
    /// With the generation. `None` for a claim that is only a folder.
    pub uid: Option<(String, u64)>,
}

impl Agent {
    /// Every object in use, and every claim that has data.
    pub async fn objects(&self) -> BTreeMap<AnyKey, ObjectSummary> {
        let layout = self.host.layout.clone();
        let claims = blocking(move || layout.claims()).await.into_iter().map(|claim| {
            let source = self.host.layout.claim(&claim.namespace, &claim.name).display().to_string();
            (AnyKey::Known(claim), ObjectSummary { source, uid: None })
        });
        let core = self.core();
        let stored = core.store.objects().map(|it| {
            let uid = Some((it.uid(&self.performer.owner_id), it.generation));
            (it.key.clone(), ObjectSummary { source: it.source.to_string(), uid })
        });
        claims.chain(stored).collect()
    }

    /// Each object is on disk before it is acted on.
    pub async fn apply(self: &Rc<Self>, documents: Vec<Document>) -> Result<Vec<String>> {
        self.apply_and_prune(documents, None).await
    }

    /// Removes what the release has dropped, in the same edit.
    pub async fn apply_and_prune(
        self: &Rc<Self>,
        documents: Vec<Document>,
        release: Option<Release>,
    ) -> Result<Vec<String>> {
        let _turn = self.editing.lock().await;
        let edit = self.draft_apply(documents, release)?;
        let edit = self.write_to_disk(move || edit.write(DISK)).await;
        let lines = self.update(|core, _| core.store.commit_edit(edit));
        self.until_settled().await;
        lines
    }

    /// What [`Self::apply_and_prune`] would do, or why it would refuse.
    pub async fn preview(self: &Rc<Self>, documents: Vec<Document>, release: Option<Release>) -> Result<Vec<Preview>> {
        let _turn = self.editing.lock().await;
        let edit = self.draft_apply(documents, release)?;
        Ok(self.core().store.preview(edit))
    }

    fn draft_apply(self: &Rc<Self>, documents: Vec<Document>, release: Option<Release>) -> Result<Edit> {
        self.update(|core, _| {
            let pruned = release.map(|release| core.store.dropped_from(&release)).unwrap_or_default();
            let has_room = core.store.has_room_for(&documents, &pruned, heap::quota());
            anyhow::ensure!(has_room, "nothing was applied: {}", applied_objects_exceed(heap::quota()));
            let edit = core.store.draft_apply(documents)?;
            Ok(core.store.and_prune(edit, pruned))
        })
    }

    /// So that a command which follows finds the pods as the edit leaves them.
    pub async fn until_settled(&self) {
        self.until(|| self.core().is_settled().then_some(())).await;
    }

    pub async fn delete(self: &Rc<Self>, keys: Vec<AnyKey>, grace: Grace, ignore_missing: bool) -> Result<Deletion> {
        let turn = self.editing.lock().await;
        let is_claim = |key: &&ObjectKey| key.kind == Kind::PersistentVolumeClaim;
        let has_claims = keys.iter().filter_map(AnyKey::known).any(|key| is_claim(&key));
        let on_disk = if has_claims { self.claims_on_disk().await } else { OnDisk::default() };
        let edit = self.core().draft_delete(&keys, &on_disk, ignore_missing)?;
        let edit = self.write_to_disk(move || edit.write(DISK)).await;
        let claims: Vec<ObjectKey> = edit.keys().filter_map(AnyKey::known).filter(is_claim).cloned().collect();
        let names: Vec<_> =
            edit.keys().filter_map(AnyKey::known).filter(|key| key.kind == Kind::Pod).map(PodKey::named).collect();
        let crons: Vec<_> = edit.keys().filter_map(|key| self.core().store.cron_job_of(key.known()?)).collect();
        let (lines, pods) = self.update(|core, _| core.commit_delete(edit, grace))?;
        let pods = pods.iter().filter_map(|key| self.pod(key)).collect();
        // What follows waits for pods to stop, and another `delete` must be able to hurry them.
        drop(turn);
        self.until_settled().await;
        for cron in &crons {
            self.until_status_written(cron).await?;
        }
        let is_awaited =
            |name: &PodKey| self.core().controller.has_orphan_named(name) && self.core().is_removing_orphans();
        self.until(|| (!names.iter().any(is_awaited)).then_some(())).await;
        for claim in claims {
            self.delete_claim(claim).await?;
        }
        Ok(Deletion { lines, pods })
    }

    async fn claims_on_disk(&self) -> OnDisk {
        let layout = self.host.layout.clone();
        OnDisk { claims: blocking(move || layout.claims()).await, others_pods: self.others_pods().await }
    }

    async fn delete_claim(self: &Rc<Self>, claim: ObjectKey) -> Result<()> {
        self.until(|| (!self.core().controller.is_claim_draining(&claim)).then_some(())).await;
        let on_disk = self.claims_on_disk().await;
        self.update(|core, _| core.controller.begin_claim_removal(&core.store, &claim, &on_disk))?;
        let (layout, key) = (self.host.layout.clone(), claim.clone());
        let data = self.write_to_disk(move || layout.detach_claim(&key)).await;
        self.update(|core, _| core.controller.end_claim_removal(&claim));
        blocking(move || remove_tree(&data?)).await
    }
}
