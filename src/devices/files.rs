//! The two files. Each is written whole, one write at a time, and always of the latest state.
//!
//! Allocations are kept in memory, under `/run`. They end with the boot, as the containers do, so neither a power cut
//! nor a bad disk nor a lost record can make them wrong. The names of the plugins' resources are in the root dir.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::allocation::Step;
use super::{Assignment, Devices, Effect, Work};
use crate::disk::{Disk, FORMAT};

type Allocations = BTreeMap<String, Vec<Assignment>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum File {
    Allocations,
    Resources,
}

#[derive(Clone)]
pub struct Paths {
    pub allocations: PathBuf,
    pub resources: PathBuf,
    pub boot_id: String,
}

#[derive(Default)]
pub struct Saved {
    /// Each with how many healthy devices it had.
    pub resources: BTreeMap<String, u64>,
    pub held: Allocations,
    pub kubelets: Allocations,
}

#[derive(Debug)]
pub enum Write {
    Allocations(Allocations),
    Resources(BTreeMap<String, u64>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AllocationsFile {
    format: u32,
    boot_id: String,
    pods: Allocations,
}

#[derive(Serialize, Deserialize)]
struct ResourcesFile {
    format: u32,
    resources: BTreeMap<String, u64>,
}

#[derive(Default)]
pub(super) struct Files {
    versions: [Versions; 2],
    /// The names in the write that is under way.
    names: Vec<String>,
}

#[derive(Default)]
struct Versions {
    latest: u64,
    started: u64,
    ended: u64,
}

impl Files {
    /// Returns the version that has the change.
    pub fn note_change(&mut self, file: File) -> u64 {
        let versions = &mut self.versions[file as usize];
        versions.latest += 1;
        versions.latest
    }

    fn start(&mut self, file: File) -> bool {
        let versions = &mut self.versions[file as usize];
        let is_due = versions.started == versions.ended && versions.started < versions.latest;
        if is_due {
            versions.started = versions.latest;
        }
        is_due
    }
}

impl Saved {
    pub fn load(disk: &dyn Disk, paths: &Paths) -> Self {
        let held = Self::held_in(disk, &paths.allocations, &paths.boot_id);
        let mut resources = read::<ResourcesFile>(disk, &paths.resources).map(|it| it.resources).unwrap_or_default();
        held.values().flatten().for_each(|it| _ = resources.entry(it.resource.clone()).or_default());
        Self { resources, held, kubelets: BTreeMap::new() }
    }

    /// It may be another agent's file.
    pub fn held_in(disk: &dyn Disk, file: &Path, boot_id: &str) -> Allocations {
        read::<AllocationsFile>(disk, file).filter(|it| it.boot_id == boot_id).map(|it| it.pods).unwrap_or_default()
    }
}

/// Without its allocations, a pod that runs holds up the others of its resource, so nothing is doubled.
fn read<T: DeserializeOwned>(disk: &dyn Disk, file: &Path) -> Option<T> {
    let read = disk.exists(file).then(|| disk.load(file))?;
    let message = || format!("{} is unreadable, and is passed over", file.display());
    read.inspect_err(|why| tracing::warn!(event = "record_unreadable", cause = %why, message = message())).ok()
}

impl Write {
    pub fn file(&self) -> File {
        match self {
            Self::Allocations(_) => File::Allocations,
            Self::Resources(_) => File::Resources,
        }
    }

    pub fn run(self, disk: &dyn Disk, paths: &Paths) -> Result<()> {
        match self {
            Self::Allocations(pods) if pods.is_empty() => disk.remove_if_there(&paths.allocations),
            Self::Allocations(pods) => {
                paths.allocations.parent().map_or(Ok(()), |folder| disk.make_dir(folder))?;
                let file = AllocationsFile { format: FORMAT, boot_id: paths.boot_id.clone(), pods };
                disk.replace(&paths.allocations, &serde_json::to_vec(&file)?)
            }
            Self::Resources(resources) => disk
                .replace_durably(&paths.resources, &serde_json::to_vec(&ResourcesFile { format: FORMAT, resources })?),
        }
    }
}

impl Devices {
    pub(super) fn start_writes(&mut self) {
        if self.files.start(File::Allocations) {
            self.effects.push(Effect::Work(Work::Write(Write::Allocations(self.held.clone()))));
        }
        if self.files.start(File::Resources) {
            self.files.names = self.plugins.keys().cloned().collect();
            let resources = self.plugins.iter().map(|(name, plugin)| (name.clone(), plugin.healthy));
            self.effects.push(Effect::Work(Work::Write(Write::Resources(resources.collect()))));
        }
    }

    pub fn is_written(&self) -> bool {
        self.files.versions.iter().all(|it| it.ended == it.latest)
    }

    pub fn write_again(&mut self, file: File) {
        self.files.note_change(file);
    }

    /// A bad disk keeps no plugin's devices from pods.
    pub fn written(&mut self, file: File, result: Result<(), String>) {
        let versions = &mut self.files.versions[file as usize];
        versions.ended = versions.started;
        let version = versions.ended;
        if file == File::Resources {
            for name in std::mem::take(&mut self.files.names) {
                self.plugins.entry(name).and_modify(|plugin| plugin.is_recorded = true);
            }
            return self.effects.push(Effect::SuppliesChanged);
        }
        self.requests.retain(|uid, request| match (&request.step, &result) {
            (Step::Saving(awaited), Ok(())) if *awaited <= version => {
                self.effects.push(Effect::Allocated(uid.clone()));
                false
            }
            (Step::Saving(awaited), Err(cause)) if *awaited <= version => {
                self.held.remove(uid);
                request.fail(format!("its devices cannot be put on record: {cause}"));
                true
            }
            _ => true,
        });
        self.advance();
    }
}
