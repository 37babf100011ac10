//! The store on disk: a file for each source, and one for each status. docs/guarantees.md describes the format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Source, Status, Store, Stored};
use crate::disk::{DRAFT_EXTENSION, Disk, FORMAT, Unreadable};
use crate::pod::Wall;
use crate::spec::{AnyKey, Object, ObjectKey, is_default};
use crate::text::fingerprint;

const SOURCES: &str = "sources";
const STATUSES: &str = "status";
/// Flushing it flushes its folder.
const ANY_FILE: &str = "any";
const COPY_PREFIX: &str = "file-";

#[derive(Serialize, Deserialize)]
struct SourceFile {
    format: u32,
    source: Source,
    objects: Vec<Entry>,
}

/// Format 1 has only `number` and `object`, and format 2 all but `object`.
#[derive(Serialize, Deserialize)]
struct Entry {
    number: u64,
    #[serde(default)]
    generation: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    created: Option<Wall>,
    key: Option<AnyKey>,
    document: Option<Box<RawValue>>,
    #[serde(skip_serializing)]
    object: Option<Object>,
}

#[derive(Serialize, Deserialize)]
struct StatusFile<S> {
    format: u32,
    key: ObjectKey,
    status: S,
}

impl Store {
    /// `home` is the owner's folder in the root dir. Every object comes as a change.
    pub fn load(disk: &dyn Disk, home: &Path) -> Self {
        let mut store = Self {
            home: home.to_owned(),
            sources: BTreeMap::new(),
            by_key: BTreeMap::new(),
            last_number: 0,
            applied_weight: 0,
            unreadable: BTreeMap::new(),
            folder: Default::default(),
            statuses: BTreeMap::new(),
            bindings: Default::default(),
            writes: Default::default(),
            changes: Vec::new(),
            time: None,
        };
        for file in store.whole_files(disk, &home.join(SOURCES)) {
            match disk.load(&file).and_then(decode) {
                Ok((source, objects)) => {
                    store.last_number = objects.iter().map(|object| object.number).fold(store.last_number, u64::max);
                    if let Source::File(path) = &source {
                        store.folder.unconfirmed.insert(path.clone());
                        store.writes.flushes.add(file, ());
                    }
                    store.commit(source, Some(objects));
                }
                Err(why) => store.set_unreadable(file, Some(why)),
            }
        }
        for file in store.whole_files(disk, &home.join(STATUSES)) {
            let decode = |StatusFile::<Box<RawValue>> { key, status, .. }| match Status::decode(key.kind, &status) {
                Ok(status) => Ok((key, status)),
                // The parser's own message may quote a template.
                Err(_) => Err(Unreadable::Damaged(format!("it holds no status of a {:?}", key.kind))),
            };
            match disk.load(&file).and_then(decode) {
                Ok((key, status)) => store.take_status(key, Some(status)),
                Err(why) => store.set_unreadable(file, Some(why)),
            }
        }
        store
    }

    /// A draft that a crash left is removed, since it may hold a Secret that is deleted by now.
    fn whole_files(&mut self, disk: &dyn Disk, folder: &Path) -> Vec<PathBuf> {
        let with = |extension: &'static str| move |file: &PathBuf| file.extension().is_some_and(|it| it == extension);
        let files: Vec<_> = disk.list(folder).iter().map(|name| folder.join(name)).collect();
        for draft in files.iter().filter(|file| with(DRAFT_EXTENSION)(file) && disk.remove(file).is_err()) {
            self.queue_removal(draft.clone());
        }
        // The last agent may have died before it had flushed what is acted on from here on.
        if disk.exists(folder) && disk.flush(folder).is_err() {
            self.writes.flushes.add(folder.join(ANY_FILE), ());
        }
        files.into_iter().filter(with("json")).collect()
    }

    /// Whether the statuses that were found at the start would survive a power cut. [`Change::Sources`] follows.
    pub fn are_statuses_flushed(&self) -> bool {
        self.writes.flushes.latest(&self.home.join(STATUSES).join(ANY_FILE)).is_none()
    }

    /// For a file that stands for no source.
    pub(super) fn queue_removal(&mut self, file: PathBuf) {
        self.writes.sources.add(file, None);
    }

    pub(super) fn file_of(&self, source: &Source) -> PathBuf {
        let name = match source {
            Source::File(path) => format!("{COPY_PREFIX}{}", fingerprint(path.as_os_str().as_encoded_bytes(), 32)),
            Source::Applied(key) => format!("applied-{}", fingerprint(key.to_string(), 32)),
            Source::Run => "run".to_owned(),
            Source::Cluster => "cluster".to_owned(),
            Source::CronJob(key) => return self.status_file(key),
        };
        self.home.join(SOURCES).join(name + ".json")
    }

    pub(super) fn status_file(&self, key: &ObjectKey) -> PathBuf {
        self.home.join(STATUSES).join(fingerprint(key.to_string(), 32) + ".json")
    }
}

/// Whether this is the copy of a manifest file.
pub(super) fn is_copy(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(COPY_PREFIX.as_bytes()))
}

pub(super) fn is_status(file: &Path) -> bool {
    file.parent().is_some_and(|folder| folder.ends_with(STATUSES))
}

fn decode(SourceFile { source, objects, .. }: SourceFile) -> Result<(Source, Vec<Arc<Stored>>), Unreadable> {
    let recover = |Entry { number, generation, created, key, document, object }| match (key, document, object) {
        (Some(key), Some(json), _) => {
            let mut stored = Stored::recover(source.clone(), number, generation, key, json.into());
            stored.created = created;
            Ok(stored)
        }
        (_, _, Some(object)) => Ok(Stored::of_format_1(source.clone(), number, object)),
        _ => Err(Unreadable::Damaged("an entry holds no object".into())),
    };
    let objects = objects.into_iter().map(|entry| recover(entry).map(Arc::new)).collect::<Result<_, _>>()?;
    Ok((source, objects))
}

pub(super) fn encode(source: &Source, objects: &[Arc<Stored>]) -> Vec<u8> {
    let entry = |stored: &Arc<Stored>| Entry {
        number: stored.number,
        generation: stored.generation,
        created: stored.created,
        key: Some(stored.key.clone()),
        document: stored.json.as_deref().map(ToOwned::to_owned),
        object: None,
    };
    // Only a path that is not UTF-8 cannot be written. Such a file has no last good version.
    serde_json::to_vec(&SourceFile {
        format: FORMAT,
        source: source.clone(),
        objects: objects.iter().map(entry).collect(),
    })
    .unwrap_or_default()
}

pub(super) fn save_durably(disk: &dyn Disk, file: &Path, bytes: &[u8]) -> Result<()> {
    let folder = file.parent().unwrap_or(file);
    disk.make_dir(folder)?;
    disk.replace_durably(file, bytes)?;
    disk.sync_parents(folder, 1)
}

pub struct WriteBatch(pub(super) Work);

pub struct BatchResult {
    pub(super) work: Work,
    pub(super) failures: Vec<(PathBuf, String)>,
}

/// By file. `None` removes it.
pub(super) enum Work {
    Sources(BTreeMap<PathBuf, Option<SourceContent>>),
    Flushes(Vec<PathBuf>),
    Statuses(BTreeMap<PathBuf, (ObjectKey, Option<Status>)>),
}

type SourceContent = (Source, Vec<Arc<Stored>>);

impl WriteBatch {
    pub fn run(self, disk: &dyn Disk) -> BatchResult {
        let mut failures = Vec::new();
        let mut note = |file: &Path, result: Result<()>| {
            failures.extend(result.err().map(|error| (file.to_owned(), format!("{error:#}"))));
        };
        match &self.0 {
            Work::Sources(files) => files.iter().for_each(|(file, content)| note(file, save_copy(disk, file, content))),
            Work::Flushes(files) => {
                files.iter().for_each(|file| note(file, disk.sync_if_there(file)));
                for in_one_folder in files.chunk_by(|a, b| a.parent() == b.parent()) {
                    note(&in_one_folder[0], disk.sync_parents(&in_one_folder[0], 2));
                }
            }
            Work::Statuses(files) => {
                files.iter().for_each(|(file, (key, it))| note(file, save_status(disk, file, key, it)))
            }
        }
        BatchResult { work: self.0, failures }
    }
}

fn save_copy(disk: &dyn Disk, file: &Path, content: &Option<SourceContent>) -> Result<()> {
    match content.as_ref().map(|(source, objects)| encode(source, objects)).filter(|bytes| !bytes.is_empty()) {
        Some(bytes) => disk.make_dir(file.parent().unwrap_or(file)).and_then(|()| disk.replace(file, &bytes)),
        None => disk.remove_if_there(file),
    }
}

fn save_status(disk: &dyn Disk, file: &Path, key: &ObjectKey, status: &Option<Status>) -> Result<()> {
    match status {
        Some(status) => {
            save_durably(disk, file, &serde_json::to_vec(&StatusFile { format: FORMAT, key: key.clone(), status })?)
        }
        None => disk.remove_if_there(file).and_then(|()| disk.sync_parents(file, 1)),
    }
}
