//! The objects that are asked for, by source, and their last good versions on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Problem;
use super::record::{self, FORMAT, Fault};
use crate::host::{make_private_dir, replace, replace_durably};
use crate::spec::{Object, ObjectKey};
use crate::text::fingerprint;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    File(PathBuf),
    Applied(ObjectKey),
    /// The files given to `run`.
    Run,
    /// The API server. What it lists is in `assignments.rs`, and never in the catalog.
    Cluster,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Applied(_) => f.write_str("`podward apply`"),
            Self::Run => f.write_str("`podward run`"),
            Self::Cluster => f.write_str("the cluster"),
        }
    }
}

/// What one source holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    format: u32,
    pub source: Source,
    objects: Vec<Held>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    /// Objects are numbered as they first appear. Of two with one name, the lower number is in use.
    pub number: u64,
    pub object: Arc<Object>,
}

pub struct Catalog {
    folder: PathBuf,
    entries: BTreeMap<Source, Entry>,
    last_number: u64,
    /// Stored files that cannot be read. They are never deleted.
    unreadable: BTreeMap<PathBuf, Fault>,
    /// Manifest files whose present contents are refused, and why.
    pub refused: BTreeMap<PathBuf, String>,
    /// Manifest files that have just gone, and may be back in a moment.
    pub vanishing: BTreeSet<PathBuf>,
    /// Whether the manifest folder has been listed, or why it cannot be.
    pub listing: Option<Result<(), Problem>>,
}

impl Entry {
    pub fn store(&self, file: &Path, durably: bool) -> Result<()> {
        make_private_dir(file.parent().unwrap_or(file))?;
        (if durably { replace_durably } else { replace })(file, &serde_json::to_vec(self)?)
    }
}

impl Catalog {
    pub fn load(folder: PathBuf) -> Self {
        let (mut entries, mut unreadable) = (BTreeMap::new(), BTreeMap::new());
        let files = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "json")) {
            match record::read::<Entry>(&file) {
                Ok(entry) => drop(entries.insert(entry.source.clone(), entry)),
                Err(fault) => drop(unreadable.insert(file, fault)),
            }
        }
        let last_number = entries.values().flat_map(|entry| &entry.objects).map(|held| held.number).max().unwrap_or(0);
        Self {
            folder,
            entries,
            last_number,
            unreadable,
            refused: BTreeMap::new(),
            vanishing: BTreeSet::new(),
            listing: None,
        }
    }

    /// Where a source's last good version is stored.
    pub fn file_of(&self, source: &Source) -> PathBuf {
        let name = match source {
            Source::File(path) => format!("file-{}", fingerprint(path.as_os_str().as_encoded_bytes(), 32)),
            Source::Applied(key) => format!("applied-{}", fingerprint(key.to_string(), 32)),
            Source::Run => "run".to_owned(),
            Source::Cluster => "cluster".to_owned(),
        };
        self.folder.join(name + ".json")
    }

    /// Whether storing this source would overwrite what a newer podward wrote.
    pub fn is_newer(&self, source: &Source) -> bool {
        matches!(self.unreadable.get(&self.file_of(source)), Some(Fault::Newer(_)))
    }

    /// The entry that these objects would make. `None` if the source holds just these already.
    pub fn draft(&mut self, source: Source, objects: Vec<Object>) -> Option<Entry> {
        let before = self.entries.get(&source).map(|entry| &entry.objects);
        let known: BTreeMap<ObjectKey, &Held> =
            before.into_iter().flatten().map(|held| (held.object.key(), held)).collect();
        let hold = |object: Object| match known.get(&object.key()) {
            Some(&held) if *held.object == object => held.clone(),
            Some(held) => Held { number: held.number, object: Arc::new(object) },
            None => {
                self.last_number += 1;
                Held { number: self.last_number, object: Arc::new(object) }
            }
        };
        let objects: Vec<Held> = objects.into_iter().map(hold).collect();
        (before != Some(&objects)).then_some(Entry { format: FORMAT, source, objects })
    }

    pub fn insert(&mut self, entry: Entry) {
        if !self.is_newer(&entry.source) {
            self.unreadable.remove(&self.file_of(&entry.source));
        }
        self.entries.insert(entry.source.clone(), entry);
    }

    pub fn remove(&mut self, source: &Source) {
        self.unreadable.remove(&self.file_of(source));
        self.entries.remove(source);
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.entries
            .keys()
            .filter_map(|source| if let Source::File(path) = source { Some(path.as_path()) } else { None })
    }

    pub fn has(&self, source: &Source) -> bool {
        self.entries.contains_key(source)
    }

    /// Whether it is known what the source holds. Only then does an object's absence from it mean anything.
    pub fn is_certain_of(&self, source: &Source) -> bool {
        match source {
            _ if self.has(source) => true,
            Source::File(path) => {
                self.listing == Some(Ok(())) && !self.refused.contains_key(path) && !self.vanishing.contains(path)
            }
            Source::Applied(_) | Source::Run => !self.unreadable.contains_key(&self.file_of(source)),
            Source::Cluster => false,
        }
    }

    /// The objects in use, oldest first, and what is wrong with the sources.
    pub fn resolve(&self) -> (Vec<(&Source, &Arc<Object>)>, Vec<Problem>) {
        let mut all: Vec<_> =
            self.entries.values().flat_map(|entry| entry.objects.iter().map(|held| (held, &entry.source))).collect();
        all.sort_by_key(|(held, _)| held.number);
        let (mut holders, mut in_use, mut problems) = (BTreeMap::new(), Vec::new(), self.problems());
        for (Held { object, .. }, source) in all {
            match *holders.entry(object.key()).or_insert(source) {
                holder if holder == source => in_use.push((source, object)),
                // The file is being renamed.
                Source::File(path) if self.vanishing.contains(path) => {}
                holder => problems.push(Problem::new(
                    "manifest_clash",
                    format!("{} in {source} is not used", object.key()),
                    format!("{holder} has it too, and had it first; remove or rename one of them"),
                )),
            }
        }
        (in_use, problems)
    }

    pub fn problems(&self) -> Vec<Problem> {
        let refused = self.refused.iter().map(|(path, why)| {
            let outcome =
                if self.has(&Source::File(path.clone())) { "; its last good version stays in use" } else { "" };
            Problem::new("manifest_refused", format!("{} is refused{outcome}", path.display()), why)
        });
        let unreadable = self.unreadable.iter().map(|(file, fault)| {
            let message = format!("the stored objects in {} are unreadable, and their pods are left running; apply them again, or delete that file", file.display());
            Problem::new("record_unreadable", message, fault)
        });
        self.listing.clone().and_then(Result::err).into_iter().chain(refused).chain(unreadable).collect()
    }
}
