//! What the starter knows of a container, for whichever agent asks next, and how that corrects containerd's word.
//!
//! A note is made before the start, so no container is started twice. Its last line of JSON counts, and it is locked
//! while the starter may add another. Notes are in memory: they work on any disk, and mean nothing after a reboot.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::host::DISK;
use crate::pod::{ExitReason, Id, Seen, SeenExit, Wall};
use crate::text::fingerprint;

const NOTES: &str = "/run/podward-starts";
/// containerd's words for a start that failed before the process could begin.
const NO_TASK: &str = "failed to create containerd task";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Fate {
    NotStarted,
    Running { started: Wall },
    Exited { started: Wall, code: i32, finished: Wall },
}

/// A pod has one for each container's name.
#[derive(Clone)]
pub struct Note(PathBuf);

pub(super) struct OpenNote(File, PathBuf);

pub struct Correction {
    pub seen: Seen,
    /// The starter is about to know more.
    pub is_provisional: bool,
}

fn folder_of(pod_uid: &str) -> PathBuf {
    Path::new(NOTES).join(fingerprint(pod_uid, 32))
}

/// Blocks.
pub fn remove_notes(pod_uid: &str) {
    let _ = fs::remove_dir_all(folder_of(pod_uid));
}

impl Note {
    pub fn of(pod_uid: &str, name: &str, id: &Id) -> Self {
        Self(folder_of(pod_uid).join(fingerprint(name, 16)).with_extension(fingerprint(&*id.0, 16)))
    }

    pub(super) fn exists(&self) -> bool {
        self.0.exists()
    }

    /// Replaces that of the container's last instance.
    pub(super) fn create(self) -> io::Result<OpenNote> {
        let folder = self.0.parent().unwrap_or(&self.0);
        DISK.create_dir(folder)?;
        let file = File::create_new(&self.0)?;
        file.lock()?;
        let others = DISK.list(folder).into_iter().map(|name| folder.join(name)).filter(|other| *other != self.0);
        others.filter(|other| other.file_stem() == self.0.file_stem()).for_each(|old| drop(fs::remove_file(old)));
        Ok(OpenNote(file, self.0))
    }

    /// Whether containerd may have missed the start or the exit.
    pub fn bears_on(seen: &Seen) -> bool {
        match seen {
            Seen::Created | Seen::Unknown => true,
            Seen::Exited(exit) => exit.started.is_none() || exit.reason == ExitReason::Unknown,
            Seen::Running { .. } | Seen::Absent => false,
        }
    }

    /// Blocks.
    pub fn correct(&self, seen: Seen, now: Wall) -> Correction {
        let Ok(file) = File::open(&self.0) else { return Correction { seen, is_provisional: false } };
        // In this order, a note that was not locked is read whole.
        let is_open = file.try_lock_shared().is_err();
        let text = io::read_to_string(file).unwrap_or_default();
        correct(seen, text.lines().rev().find_map(|line| serde_json::from_str(line).ok()), is_open, now)
    }
}

impl OpenNote {
    pub fn add(&mut self, fate: Fate) {
        let _ = serde_json::to_string(&fate).map(|line| self.0.write_all((line + "\n").as_bytes()));
    }

    pub fn remove(self) {
        let _ = fs::remove_file(&self.1);
    }
}

fn correct(seen: Seen, fate: Option<Fate>, is_open: bool, now: Wall) -> Correction {
    let exited = |code, reason, message: &str, started, finished| {
        Seen::Exited(SeenExit { code, reason, message: message.to_owned(), started, finished })
    };
    let exit = if let Seen::Exited(exit) = &seen { Some(exit) } else { None };
    let has_ended = exit.is_some_and(|exit| exit.reason != ExitReason::StartError);
    let (seen, is_provisional) = match (fate, is_open) {
        (Some(Fate::Exited { started, code, finished }), _) => {
            (exited(code, ExitReason::of_code(code), "", Some(started), finished), false)
        }
        (Some(Fate::NotStarted), _) => {
            (exited(128, ExitReason::StartError, "containerd went away during the start", None, now), false)
        }
        (Some(Fate::Running { .. }) | None, _) if has_ended => (seen, is_open),
        (Some(Fate::Running { started }), true) => (Seen::Running { started }, false),
        (None, true) => (Seen::Created, true),
        // The starter or the shim was killed.
        (Some(Fate::Running { .. }), false) if matches!(seen, Seen::Unknown) => (seen, false),
        (Some(Fate::Running { started }), false) => (Seen::Exited(SeenExit::lost("", Some(started), now)), false),
        (None, false) if exit.is_some_and(|exit| exit.message.contains(NO_TASK)) => (seen, false),
        (None, false) => {
            let message = "its start was cut off, and it is not known whether its process ran";
            (Seen::Exited(SeenExit::lost(message, None, now)), true)
        }
    };
    Correction { seen, is_provisional }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_never_began_is_a_start_error() {
        let at = Wall(1);
        let failed = |message: &str| {
            let (reason, message) = (ExitReason::StartError, message.to_owned());
            Seen::Exited(SeenExit { code: 128, reason, message, started: None, finished: at })
        };
        let lost = || Seen::Exited(SeenExit::lost("", Some(at), at));
        let (running, exited) =
            (Some(Fate::Running { started: at }), Some(Fate::Exited { started: at, code: 3, finished: at }));
        for (seen, fate, is_open, expected) in [
            (Seen::Created, exited, false, "Error 3"),
            (lost(), exited, false, "Error 3"),
            (Seen::Created, Some(Fate::NotStarted), false, "StartError 128"),
            (failed("context canceled"), running, true, "running"),
            (lost(), running, true, "Unknown 255, so far"),
            (Seen::Created, running, false, "Unknown 255"),
            (failed("context canceled"), None, true, "created, so far"),
            (failed("context canceled"), None, false, "Unknown 255, so far"),
            (failed(NO_TASK), None, false, "StartError 128"),
        ] {
            let Correction { seen: corrected, is_provisional } = correct(seen.clone(), fate, is_open, at);
            let state = match corrected {
                Seen::Exited(exit) => format!("{} {}", exit.reason, exit.code),
                Seen::Running { .. } => "running".to_owned(),
                other => format!("{other:?}").to_lowercase(),
            };
            assert_eq!(state + if is_provisional { ", so far" } else { "" }, expected, "{seen:?} {fate:?} {is_open}");
        }
    }
}
