//! A pod's record on disk. docs/guarantees.md describes the format.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::disk::{Disk, Unreadable};
use crate::pod::{Machine, Now, Settings, State, Wall};
use crate::spec::Pod;
use crate::store::Origin;

const LATEST: &str = "record.json";
/// A copy of the last version that was flushed, in case a power cut tears the latest.
const FLUSHED: &str = "record.flushed.json";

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

pub enum Found {
    Whole(Record),
    /// The latest version is unreadable, so this is an earlier one.
    Earlier(Record, Unreadable),
    Unreadable(Unreadable),
    /// The folder was being made or removed.
    Nothing,
}

impl Record {
    pub fn load(disk: &dyn Disk, folder: &Path) -> Found {
        let read = |name| {
            let record: Self = disk.load(&folder.join(name))?;
            let fits = record.state.fits(&record.pod.spec);
            if fits { Ok(record) } else { Err(Unreadable::Damaged("its state does not fit its spec".into())) }
        };
        match read(LATEST) {
            Ok(record) => Found::Whole(record),
            Err(why @ Unreadable::Newer(_)) => Found::Unreadable(why),
            Err(_) if ![LATEST, FLUSHED, "files"].iter().any(|name| disk.exists(&folder.join(name))) => Found::Nothing,
            Err(why) => match read(FLUSHED) {
                Ok(record) => Found::Earlier(record, why),
                Err(_) => Found::Unreadable(why),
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

    pub fn save(&self, disk: &dyn Disk, folder: &Path) -> Result<()> {
        disk.make_dir(folder)?;
        disk.replace(&folder.join(LATEST), &serde_json::to_vec(self)?)
    }

    /// Makes the latest version survive a power cut.
    pub fn flush(disk: &dyn Disk, folder: &Path) -> Result<()> {
        // A copy, not a link: damage to the one must not reach the other.
        let latest = disk.read(&folder.join(LATEST));
        let latest = latest.with_context(|| format!("cannot flush the record in {}", folder.display()))?;
        disk.replace_durably(&folder.join(FLUSHED), &latest)?;
        disk.sync_parents(folder, 2)
    }

    /// Moves what is unreadable out of the way, into `damaged`.
    pub fn set_aside(disk: &dyn Disk, folder: &Path, damaged: &Path, with_flushed: bool, now: Wall) -> Result<()> {
        disk.make_dir(damaged)?;
        let prefix = format!("{}-{:.200}", now.0, folder.file_name().unwrap_or_default().to_string_lossy());
        let names = [LATEST, FLUSHED].into_iter().take(1 + usize::from(with_flushed));
        (names.filter(|name| disk.exists(&folder.join(name))))
            .try_for_each(|name| disk.rename(&folder.join(name), &damaged.join(format!("{prefix}.{name}"))))
            .context("cannot move the damaged record aside")
    }

    /// The earlier version goes first, so that a crash in between cannot bring it back. Nor can a power cut afterwards,
    /// when a successor may have the same name.
    pub fn remove(disk: &dyn Disk, folder: &Path) -> Result<()> {
        let _ = disk.remove(&folder.join(FLUSHED));
        disk.remove_tree(folder)?;
        disk.sync_parents(folder, 1)
    }
}
