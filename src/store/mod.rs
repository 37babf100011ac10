//! The objects that are asked for, as they were submitted, and a feed of their changes.
//!
//! The store does no I/O. It hands out [`WriteBatch`]s, which run on another thread against a [`Disk`](crate::disk::Disk).

mod apply;
mod binding;
mod cron_status;
mod files;
mod folder;
pub mod format1;
mod history;
mod identity;
mod job_status;
mod object;
mod status;
mod writes;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use apply::{Edit, Outcome, Preview};
pub use binding::{BoundPod, Placement};
pub use cron_status::{CronStatus, Run};
pub use files::WriteBatch;
pub use history::History;
pub use identity::{KubeletCopy, Origin, Revision, Slot, derive_uid};
pub use job_status::{Expired, JobFailure, JobStatus, JobSummary, JobVerdict};
pub use object::{Source, Stored};
pub use status::{Json, Status};

use crate::disk::Unreadable;
use crate::manifest::Document;
use crate::pod::Wall;
use crate::problem::Problem;
use crate::spec::{AnyKey, Kind, ObjectKey, PodKey};
use folder::FolderState;
use writes::Writes;

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// The object in use under this key is another, or has a new status, or is gone.
    Object(ObjectKey),
    Binding(PodKey),
    /// With the grace of the delete that took the pod away.
    Unbound {
        key: PodKey,
        uid: String,
        grace: u32,
    },
    /// More may be known of what a source holds.
    Sources,
    /// All the problems that this subject has now.
    Problems(String, Vec<Problem>),
}

pub struct Store {
    home: PathBuf,
    sources: BTreeMap<Source, Vec<Arc<Stored>>>,
    /// The same objects by key, oldest first. The first is in use.
    by_key: BTreeMap<AnyKey, Vec<Arc<Stored>>>,
    last_number: u64,
    applied_weight: usize,
    /// Stored sources that cannot be read, by file.
    unreadable: BTreeMap<PathBuf, Unreadable>,
    folder: FolderState,
    /// As they are on disk.
    statuses: BTreeMap<ObjectKey, Status>,
    bindings: binding::Bindings,
    writes: Writes,
    changes: Vec<Change>,
    /// For the age of new objects.
    pub time: Option<Wall>,
}

impl Store {
    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Stored>> {
        self.holder(&AnyKey::Known(key.clone()))
    }

    pub fn holder(&self, key: &AnyKey) -> Option<&Arc<Stored>> {
        self.by_key.get(key)?.first()
    }

    /// The objects in use.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Stored>> {
        self.by_key.values().filter_map(|copies| copies.first())
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Arc<Stored>> {
        let from = self.by_key.range(AnyKey::Known(ObjectKey::new(kind, "", ""))..);
        from.take_while(move |(key, _)| key.known().is_some_and(|key| key.kind == kind)).filter_map(|it| it.1.first())
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Whether it is known what the source holds. Only then does an object's absence from it mean anything.
    pub fn is_certain_of(&self, source: &Source) -> bool {
        match source {
            Source::Cluster => self.bindings.is_listed,
            Source::File(file) if self.folder.unconfirmed.contains(file) => false,
            _ if self.sources.contains_key(source) => true,
            Source::File(file) => self.folder.lacks(file),
            Source::Applied(_) | Source::Run | Source::CronJob(_) => {
                !self.unreadable.contains_key(&self.file_of(source))
            }
        }
    }

    /// Whether every local source could be read. One that cannot may be the one that asks for a pod that runs.
    pub fn is_whole(&self) -> bool {
        self.unreadable.is_empty() && self.folder.is_whole()
    }

    /// Makes these all that a `run` asks for. They are not written, since they end with the process.
    pub fn set_run(&mut self, documents: Vec<Document>) {
        if let Some(objects) = self.draft(&Source::Run, documents) {
            self.commit(Source::Run, Some(objects));
        }
    }

    /// Leaves a `run` only its Services, which its pods need until they have stopped.
    pub fn wind_down_run(&mut self) {
        let stays = |stored: &&Arc<Stored>| stored.key.known().is_some_and(|key| key.kind.is_for_services());
        let kept = self.sources.get(&Source::Run).into_iter().flatten().filter(stays).cloned().collect();
        self.commit(Source::Run, Some(kept));
    }

    /// What the source would hold. `None` if it holds just that already.
    fn draft(&mut self, source: &Source, documents: Vec<Document>) -> Option<Vec<Arc<Stored>>> {
        let objects: Vec<_> = documents.into_iter().map(|document| self.draft_one(source, document)).collect();
        let is_same = |before: &Vec<Arc<Stored>>| before.iter().map(Arc::as_ptr).eq(objects.iter().map(Arc::as_ptr));
        (!self.sources.get(source).is_some_and(is_same)).then_some(objects)
    }

    fn draft_one(&mut self, source: &Source, document: Document) -> Arc<Stored> {
        let mut copies = self.by_key.get(&document.key).into_iter().flatten();
        // An object whose file is being renamed is still the same object.
        match copies.clone().find(|it| it.source == *source).or_else(|| copies.find(|it| self.is_changing(&it.source)))
        {
            Some(before) if before.source == *source && before.is_from(&document) => before.clone(),
            Some(before) => Arc::new(before.followed_by(source.clone(), document)),
            None => {
                self.last_number += 1;
                let mut stored = Stored::new(source.clone(), self.last_number, document);
                stored.created = self.time;
                Arc::new(stored)
            }
        }
    }

    /// Puts what a source holds into use. `None` removes the source.
    fn commit(&mut self, source: Source, objects: Option<Vec<Arc<Stored>>>) {
        let before = self.sources.remove(&source).unwrap_or_default();
        if let Source::Applied(_) = source {
            self.applied_weight += objects.iter().flatten().map(|it| it.weight()).sum::<usize>();
            self.applied_weight -= before.iter().map(|it| it.weight()).sum::<usize>();
        }
        let mut touched: BTreeMap<&AnyKey, Option<&Arc<Stored>>> = before.iter().map(|old| (&old.key, None)).collect();
        touched.extend(objects.iter().flatten().map(|new| (&new.key, Some(new))));
        touched.into_iter().for_each(|(key, new)| self.index(&source, key, new));
        if !self.is_newer(&source) {
            self.set_unreadable(self.file_of(&source), None);
        }
        self.sources.extend(objects.map(|objects| (source, objects)));
        self.changes.push(Change::Sources);
    }

    fn index(&mut self, source: &Source, key: &AnyKey, new: Option<&Arc<Stored>>) {
        let mut copies = self.by_key.remove(key).unwrap_or_default();
        let in_use = |copies: &[Arc<Stored>]| copies.first().map(Arc::as_ptr);
        let (before, had_copies) = (in_use(&copies), copies.len() > 1);
        copies.retain(|copy| copy.source != *source);
        copies.extend(new.cloned());
        copies.sort_by_key(|copy| copy.number);
        let (has_changed, has_copies) = (before != in_use(&copies), copies.len() > 1);
        if !copies.is_empty() {
            self.by_key.insert(key.clone(), copies);
        }
        if has_changed {
            self.changes.extend(key.known().cloned().map(Change::Object));
        }
        if has_changed || had_copies || has_copies {
            self.report_object(key);
        }
    }

    fn report_object(&mut self, key: &AnyKey) {
        let copies = self.by_key.get(key).filter(|_| key.known().is_some()).map_or(&[][..], Vec::as_slice);
        let mut problems = Vec::from_iter(copies.first().and_then(|holder| holder.problem()));
        if let [holder, others @ ..] = copies
            && !self.is_changing(&holder.source)
        {
            let cause = || format!("{} has it too, and had it first; remove or rename one of them", holder.source);
            let clash = |other: &Arc<Stored>| format!("{key} in {} is not used", other.source);
            problems.extend(others.iter().map(|other| Problem::new("manifest_clash", clash(other), cause())));
        }
        self.changes.push(Change::Problems(format!("object {key}"), problems));
    }

    /// Whether storing this source would overwrite what a newer podward wrote.
    fn is_newer(&self, source: &Source) -> bool {
        !self.unreadable.is_empty() && matches!(self.unreadable.get(&self.file_of(source)), Some(Unreadable::Newer(_)))
    }

    fn set_unreadable(&mut self, file: PathBuf, why: Option<Unreadable>) {
        let problem = why.as_ref().map(|why| {
            let (what, fix) = match files::is_status(&file) {
                true => ("an object's status", "if that is a Job it starts no further pod; remove it and add it again"),
                false => ("the stored objects", "their pods are left running; apply them again, or delete that file"),
            };
            let message = format!("cannot read {what} in {}, so {fix}", file.display());
            Problem::new("record_unreadable", message, why)
        });
        if self.unreadable.remove(&file).is_some() || why.is_some() {
            self.changes.push(Change::Problems(format!("stored {}", file.display()), Vec::from_iter(problem)));
            self.unreadable.extend(why.map(|why| (file, why)));
        }
    }
}
