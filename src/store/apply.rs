//! `apply` and `delete`. An edit is drafted here, written elsewhere, and in use only once it would survive a power cut.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::{Source, Store, Stored, files};
use crate::disk::Disk;
use crate::manifest::Document;
use crate::spec::AnyKey;

/// No other may be drafted until this one is committed.
pub struct Edit {
    steps: Vec<Step>,
    /// Of the first step that could not be written. That step and the rest are dropped.
    error: Option<anyhow::Error>,
}

struct Step {
    key: AnyKey,
    file: PathBuf,
    operation: Operation,
    /// For the user.
    outcome: &'static str,
}

enum Operation {
    Keep,
    Put(Vec<Arc<Stored>>),
    Remove,
}

impl Store {
    /// Whether the applied objects would weigh at most `quota` with these, or no more than they do.
    pub fn has_room_for(&self, documents: &[Document], quota: usize) -> bool {
        let replaced = documents.iter().filter_map(|it| self.sources.get(&Source::Applied(it.key.clone()))).flatten();
        let freed: usize = replaced.map(|it| it.weight()).sum();
        let added: usize = documents.iter().map(Document::weight).sum();
        added <= freed || self.applied_weight + added - freed <= quota
    }

    pub fn draft_apply(&mut self, documents: Vec<Document>) -> Result<Edit> {
        let mut seen = BTreeSet::new();
        for Document { key, .. } in &documents {
            ensure!(seen.insert(key), "{key} is given twice. Nothing was applied");
            if let Some(Source::File(file)) = key.known().and_then(|key| self.get(key)).map(|holder| &holder.source) {
                bail!("{key} comes from {}; edit that file instead. Nothing was applied", file.display());
            }
            let is_newer = self.is_newer(&Source::Applied(key.clone()));
            ensure!(!is_newer, "{key} was stored by a newer podward; use that one. Nothing was applied");
        }
        let step = |document: Document| {
            let (key, source) = (document.key.clone(), Source::Applied(document.key.clone()));
            let generation = |objects: &Vec<Arc<Stored>>| objects.first().map(|object| object.generation);
            let (before, draft) = (self.sources.get(&source).and_then(generation), self.draft(&source, vec![document]));
            let outcome = match (before, draft.as_ref().and_then(generation)) {
                (Some(before), after) if after.is_none_or(|after| after == before) => "unchanged",
                _ if key.known().is_none() => "stored; podward does not act on it",
                (Some(_), _) => "configured",
                (None, _) => "created",
            };
            Step { key, file: self.file_of(&source), operation: draft.map_or(Operation::Keep, Operation::Put), outcome }
        };
        Ok(Edit { steps: documents.into_iter().map(step).collect(), error: None })
    }

    /// A key that was never applied stands for a pod, or for a claim's data.
    pub fn draft_delete(&self, keys: Vec<AnyKey>) -> Edit {
        let step = |key: AnyKey| {
            let source = Source::Applied(key.clone());
            let operation = if self.is_applied(&key) { Operation::Remove } else { Operation::Keep };
            Step { key, file: self.file_of(&source), operation, outcome: "deleted" }
        };
        Edit { steps: keys.into_iter().map(step).collect(), error: None }
    }

    pub fn is_applied(&self, key: &AnyKey) -> bool {
        self.sources.contains_key(&Source::Applied(key.clone()))
    }

    /// What was written comes into use together, even if the rest failed. Returns a line for each object.
    pub fn commit_edit(&mut self, Edit { steps, error }: Edit) -> Result<Vec<String>> {
        let lines = steps.iter().map(|step| format!("{} {}", step.key.short(), step.outcome)).collect();
        for Step { key, operation, .. } in steps {
            match operation {
                Operation::Keep => {}
                Operation::Put(objects) => self.commit(Source::Applied(key), Some(objects)),
                Operation::Remove => self.commit(Source::Applied(key), None),
            }
        }
        error.map_or(Ok(lines), Err)
    }
}

impl Edit {
    pub fn keys(&self) -> impl Iterator<Item = &AnyKey> {
        self.steps.iter().map(|step| &step.key)
    }

    pub fn write(mut self, disk: &dyn Disk) -> Self {
        let failure = self.steps.iter().enumerate().find_map(|(index, step)| Some((index, step.write(disk).err()?)));
        if let Some((index, error)) = failure {
            self.steps.truncate(index);
            self.error = Some(error);
        }
        self
    }
}

impl Step {
    fn write(&self, disk: &dyn Disk) -> Result<()> {
        match &self.operation {
            Operation::Keep => Ok(()),
            Operation::Put(objects) => {
                files::save_durably(disk, &self.file, &files::encode(&Source::Applied(self.key.clone()), objects))
                    .with_context(|| format!("{} and what follows it was not applied", self.key))
            }
            Operation::Remove => disk.remove_if_there(&self.file).and_then(|()| disk.sync_parents(&self.file, 1)),
        }
    }
}
