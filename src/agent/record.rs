//! A pod's record on disk. docs/guarantees.md describes the format.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Source;
use crate::host::{Layout, make_private_dir, remove_tree, replace, sync_with_folder};
use crate::pod::{Machine, Now, Settings, State};
use crate::spec::{Kind, ObjectKey, Pod};

/// The version of everything stored under the root dir.
pub const FORMAT: u32 = 1;
const LATEST: &str = "record.json";
/// A second name for the last version that was flushed, in case a power cut tears the latest.
const FLUSHED: &str = "record.flushed.json";

/// What asked for a pod.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub source: Source,
    pub owner: ObjectKey,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    pub uid: String,
    pub origin: Origin,
    pub log_dir: PathBuf,
    pub boot_id: String,
    pub written: Now,
    pub pod: Arc<Pod>,
    pub state: State,
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.owner.kind {
            Kind::Pod => self.source.fmt(f),
            _ => write!(f, "{} in {}", self.owner.short(), self.source),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Fault {
    Newer(u64),
    Damaged(String),
}

/// Reads a stored file, minding its format version first.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    // The parser's own message may quote a stored Secret.
    let damaged = |error: serde_json::Error| Fault::Damaged(format!("it is damaged at byte {}", error.column()));
    match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.format {
        format if format > FORMAT.into() => Err(Fault::Newer(format)),
        _ => serde_json::from_slice(bytes).map_err(damaged),
    }
}

pub fn read<T: DeserializeOwned>(file: &Path) -> Result<T, Fault> {
    decode(&fs::read(file).map_err(|error| Fault::Damaged(format!("it cannot be read: {error}")))?)
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Newer(format) => {
                write!(f, "it has format {format}, from a newer podward than this one, which reads up to {FORMAT}")
            }
            Self::Damaged(how) => f.write_str(how),
        }
    }
}

pub enum Found {
    Whole(Record),
    /// The latest version is unreadable, so this is an earlier one.
    Earlier(Record, Fault),
    Unreadable(Fault),
    /// The folder was being made or removed.
    Nothing,
}

impl Record {
    pub fn load(folder: &Path) -> Found {
        let read = |name| {
            let record: Self = read(&folder.join(name))?;
            if record.state.fits(&record.pod.spec) {
                Ok(record)
            } else {
                Err(Fault::Damaged("its state does not fit its spec".into()))
            }
        };
        match read(LATEST) {
            Ok(record) => Found::Whole(record),
            Err(fault @ Fault::Newer(_)) => Found::Unreadable(fault),
            Err(_) if [LATEST, FLUSHED, "files"].iter().all(|name| folder.join(name).symlink_metadata().is_err()) => {
                Found::Nothing
            }
            Err(fault) => match read(FLUSHED) {
                Ok(record) => Found::Earlier(record, fault),
                Err(_) => Found::Unreadable(fault),
            },
        }
    }

    /// The one way from a record to a machine, after a crash, an upgrade or a reboot.
    pub fn into_machine(mut self, settings: Settings, boot_id: &str, now: Now) -> Machine {
        if self.boot_id != boot_id {
            self.state.after_reboot(self.written, now);
        }
        Machine::recover(self.pod, self.uid, settings, self.state, now)
    }

    /// The unfinished pods of the agent or of runs that share the root dir with this owner.
    pub fn of_others(layout: &Layout) -> impl Iterator<Item = Arc<Pod>> + use<> {
        layout.others_pods().into_iter().filter_map(|folder| match Self::load(&folder) {
            Found::Whole(record) if !record.state.has_ended() => Some(record.pod),
            _ => None,
        })
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(LATEST).exists()
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        make_private_dir(folder)?;
        replace(&folder.join(LATEST), &serde_json::to_vec(self)?)
    }

    /// Makes the latest version survive a power cut.
    pub fn flush(folder: &Path) -> Result<()> {
        let draft = folder.join("record.flushing");
        let _ = fs::remove_file(&draft);
        // A copy, not a link: damage to the one must not reach the other.
        (fs::copy(folder.join(LATEST), &draft).and_then(|_| fs::File::open(&draft)?.sync_all()))
            .and_then(|()| fs::rename(&draft, folder.join(FLUSHED)))
            .with_context(|| format!("cannot flush the record in {}", folder.display()))?;
        sync_with_folder(folder)
    }

    /// Moves what is unreadable out of the way, into `damaged`.
    pub fn set_aside(folder: &Path, damaged: &Path, with_flushed: bool) -> Result<()> {
        make_private_dir(damaged)?;
        let prefix =
            format!("{}-{:.200}", crate::clock::now().wall.0, folder.file_name().unwrap_or_default().to_string_lossy());
        for name in
            [LATEST, FLUSHED].into_iter().take(1 + usize::from(with_flushed)).filter(|name| folder.join(name).exists())
        {
            fs::rename(folder.join(name), damaged.join(format!("{prefix}.{name}")))
                .context("cannot move the damaged record aside")?;
        }
        Ok(())
    }

    /// The earlier version goes first, so that a crash in between cannot bring it back.
    pub fn remove(folder: &Path) -> Result<()> {
        let _ = fs::remove_file(folder.join(FLUSHED));
        remove_tree(folder)
    }
}
