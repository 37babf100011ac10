//! `apply` and `delete`. An edit is drafted here, written elsewhere, and in use only once it would survive a power cut.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{Source, Store, Stored, files};
use crate::disk::Disk;
use crate::manifest::{Document, Release};
use crate::spec::{AnyKey, Kind};

/// No other may be drafted until this one is committed.
pub struct Edit {
    steps: Vec<Step>,
    /// Of the first step that could not be written. The steps that were not written are dropped.
    error: Option<anyhow::Error>,
}

struct Step {
    key: AnyKey,
    file: PathBuf,
    operation: Operation,
    outcome: Outcome,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Created,
    Configured,
    Unchanged,
    Pruned,
    Deleted,
}

impl Outcome {
    pub fn line(self, key: &AnyKey) -> String {
        let words = match (self, key.known().map(|key| key.kind)) {
            (Self::Created | Self::Configured, None) => "stored; podward does not act on it",
            (Self::Created, _) => "created",
            (Self::Configured, _) => "configured",
            (Self::Unchanged, _) => "unchanged",
            (Self::Pruned, Some(Kind::PersistentVolumeClaim)) => "pruned; its data stays",
            (Self::Pruned, _) => "pruned",
            (Self::Deleted, _) => "deleted",
        };
        format!("{} {words}", key.short())
    }
}

/// What an edit would do to one object.
#[derive(Serialize, Deserialize)]
pub struct Preview {
    pub key: AnyKey,
    pub outcome: Outcome,
    /// The applied version that it would replace or remove.
    pub before: Option<Arc<RawValue>>,
}

enum Operation {
    Keep,
    Put(Vec<Arc<Stored>>),
    Remove,
}

impl Store {
    /// Whether the applied objects would weigh at most `quota` with these changes, or no more than they do.
    pub fn has_room_for(&self, documents: &[Document], pruned: &[AnyKey], quota: usize) -> bool {
        let replaced = documents.iter().map(|it| &it.key).chain(pruned).filter_map(|key| self.applied(key));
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
                (Some(before), after) if after.is_none_or(|after| after == before) => Outcome::Unchanged,
                (Some(_), _) => Outcome::Configured,
                (None, _) => Outcome::Created,
            };
            Step { key, file: self.file_of(&source), operation: draft.map_or(Operation::Keep, Operation::Put), outcome }
        };
        Ok(Edit { steps: documents.into_iter().map(step).collect(), error: None })
    }

    /// A key that was never applied stands for a pod, or for a claim's data.
    pub fn draft_delete(&self, keys: Vec<AnyKey>) -> Edit {
        Edit { steps: keys.into_iter().map(|key| self.removal(key, Outcome::Deleted)).collect(), error: None }
    }

    /// The applied objects that the release has no more.
    pub fn dropped_from(&self, release: &Release) -> Vec<AnyKey> {
        let applied = self.sources.iter().filter(|(source, _)| matches!(source, Source::Applied(_)));
        let is_dropped =
            |it: &&Arc<Stored>| release.has_dropped(&it.key, it.json.as_deref(), it.object().map(Arc::as_ref));
        applied.flat_map(|(_, objects)| objects).filter(is_dropped).map(|it| it.key.clone()).collect()
    }

    /// Only the objects go. Their pods follow, as when a file is removed, and a claim's data stays.
    pub fn and_prune(&self, mut edit: Edit, keys: Vec<AnyKey>) -> Edit {
        edit.steps.extend(keys.into_iter().map(|key| self.removal(key, Outcome::Pruned)));
        edit
    }

    fn removal(&self, key: AnyKey, outcome: Outcome) -> Step {
        let operation = if self.is_applied(&key) { Operation::Remove } else { Operation::Keep };
        Step { file: self.file_of(&Source::Applied(key.clone())), key, operation, outcome }
    }

    /// In place of writing and committing it.
    pub fn preview(&self, edit: Edit) -> Vec<Preview> {
        let json =
            |stored: &Arc<Stored>| stored.json.clone().or_else(|| Some(to_raw_value(stored.object()?).ok()?.into()));
        let preview = |Step { key, outcome, .. }| {
            let before = self.applied(&key).filter(|_| outcome != Outcome::Unchanged).and_then(json);
            Preview { key, outcome, before }
        };
        edit.steps.into_iter().map(preview).collect()
    }

    fn applied(&self, key: &AnyKey) -> Option<&Arc<Stored>> {
        self.sources.get(&Source::Applied(key.clone()))?.first()
    }

    pub fn is_applied(&self, key: &AnyKey) -> bool {
        self.sources.contains_key(&Source::Applied(key.clone()))
    }

    /// What was written comes into use together, even if the rest failed. Returns a line for each object.
    pub fn commit_edit(&mut self, Edit { steps, error }: Edit) -> Result<Vec<String>> {
        let lines = steps.iter().map(|step| step.outcome.line(&step.key)).collect();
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
        let mut order: Vec<&Step> = self.steps.iter().collect();
        order.sort_by_key(|step| step.turn());
        let failure = order.iter().enumerate().find_map(|(index, step)| Some((index, step.write(disk).err()?)));
        if let Some((written, error)) = failure {
            self.steps.sort_by_key(Step::turn);
            self.steps.truncate(written);
            self.error = Some(error);
        }
        self
    }
}

impl Step {
    /// What pods need comes before their owners and goes after them, and nothing goes until all has come. So an edit
    /// that is cut off anywhere leaves each workload, old or new, the objects that it names.
    fn turn(&self) -> i8 {
        let depth = match self.key.known().map(|key| key.kind) {
            Some(Kind::PersistentVolume) => 3,
            Some(Kind::ConfigMap | Kind::Secret | Kind::PersistentVolumeClaim) => 2,
            Some(kind) if kind.is_for_services() => 2,
            _ => 1,
        };
        if matches!(self.outcome, Outcome::Pruned | Outcome::Deleted) { depth } else { -depth }
    }

    fn write(&self, disk: &dyn Disk) -> Result<()> {
        match &self.operation {
            Operation::Keep => Ok(()),
            Operation::Put(objects) => {
                files::save_durably(disk, &self.file, &files::encode(&Source::Applied(self.key.clone()), objects))
                    .with_context(|| format!("{} was not applied, and others may not be; try again", self.key))
            }
            Operation::Remove => (disk.remove_if_there(&self.file).and_then(|()| disk.sync_parents(&self.file, 1)))
                .with_context(|| format!("{} was not removed, and others may not be; try again", self.key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::manifest;
    use crate::simulation::agent::disk::ModelDisk;

    const HOME: &str = "/root";

    /// Each is `KIND NAMESPACE/NAME APP`.
    fn documents(objects: &[&str]) -> Vec<Document> {
        let read = |object: &&str| {
            let [kind, namespace, name, app] = object.split([' ', '/']).collect::<Vec<_>>()[..] else {
                panic!("{object}")
            };
            let spec = if kind == "Pod" { "spec: {containers: [{name: c, image: i}]}" } else { "" };
            let metadata = format!("{{name: {name}, namespace: {namespace}, labels: {{app: {app}}}}}");
            let text = format!("{{apiVersion: v1, kind: {kind}, metadata: {metadata}, {spec}}}");
            manifest::load("f", text.as_bytes()).into_documents().remove(0)
        };
        objects.iter().map(read).collect()
    }

    fn store_of(disk: &ModelDisk, objects: &[&str]) -> Store {
        let mut store = Store::load(disk, Path::new(HOME));
        let edit = store.draft_apply(documents(objects)).unwrap().write(disk);
        store.commit_edit(edit).unwrap();
        store
    }

    fn dropped(store: &Store, given: &[&str]) -> Vec<AnyKey> {
        store.dropped_from(&Release::of("app=shop".parse().unwrap(), &documents(given)))
    }

    #[test]
    fn a_release_drops_only_what_has_its_labels_in_its_namespaces() {
        let ours = ["ConfigMap default/old shop", "PersistentVolume default/old shop", "Ingress default/old shop"];
        let others = ["ConfigMap default/blog blog", "Ingress default/blog blog", "ConfigMap prod/old shop"];
        let store = store_of(&ModelDisk::default(), &[ours, others].concat());
        let keys = |objects: &[&str]| Vec::from_iter(documents(objects).into_iter().map(|it| it.key));
        assert_eq!(dropped(&store, &["Secret default/new shop"]), keys(&ours));
        assert_eq!(dropped(&store, &["Secret default/new shop", "ConfigMap default/old none"]), keys(&ours[1..]));
        assert_eq!(dropped(&store, &["Namespace default/prod shop", "Secret prod/new shop"]), keys(&others[2..]));
        assert_eq!(dropped(&store, &["Secret default/new blog"]), []);
        assert_eq!(dropped(&store, &[]), []);
    }

    #[test]
    fn an_edit_that_is_cut_off_anywhere_leaves_each_pod_its_config_map() {
        // In the order in which they would do harm.
        let new = ["Pod default/new shop", "ConfigMap default/new shop"];
        let mut seen = Vec::new();
        for changes in 0.. {
            let disk = ModelDisk::default();
            let mut store = store_of(&disk, &["ConfigMap default/old shop", "Pod default/old shop"]);
            let edit = store.draft_apply(documents(&new)).unwrap();
            let edit = store.and_prune(edit, dropped(&store, &new));
            disk.changes_left.set(Some(changes));
            let lines = store.commit_edit(edit.write(&disk));
            disk.changes_left.set(None);
            let held = |store: &Store| store.objects().map(|it| it.key.short()).collect::<Vec<_>>().join(" ");
            seen.push([held(&store), held(&Store::load(&disk, Path::new(HOME)))]);
            if let Ok(lines) = lines {
                assert_eq!(
                    lines,
                    ["pod/new created", "configmap/new created", "pod/old pruned", "configmap/old pruned"]
                );
                break;
            }
        }
        let expected = [
            "pod/old configmap/old",
            "pod/old configmap/new configmap/old",
            "pod/new pod/old configmap/new configmap/old",
            "pod/new configmap/new configmap/old",
            "pod/new configmap/new",
        ];
        for place in [0, 1] {
            let mut states: Vec<_> = seen.iter().map(|in_use_and_on_disk| &in_use_and_on_disk[place]).collect();
            states.dedup();
            assert_eq!(states, expected);
        }
    }

    #[test]
    fn what_is_pruned_makes_room() {
        let (store, new) = (store_of(&ModelDisk::default(), &["Secret default/old shop"]), ["Secret default/new shop"]);
        assert!(!store.has_room_for(&documents(&new), &[], 0));
        assert!(store.has_room_for(&documents(&new), &dropped(&store, &new), 0));
    }
}
