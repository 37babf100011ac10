//! Imports one archive in a process of its own, so that no archive can cost the agent its memory, its thread or its life.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::watch::Stamp;
use crate::manifest::has_writer;
use crate::pod::Failure;
use crate::text::{clipped, excerpt};

/// What the process writes to its stdout.
#[derive(Serialize, Deserialize)]
pub enum ImportOutcome {
    Imported(Vec<String>),
    /// containerd went away.
    Interrupted(String),
    Refused(String),
}

impl ImportOutcome {
    /// The hidden command of `podward image` that reads the archive on its stdin.
    pub const COMMAND: &str = "import-for-agent";

    pub fn of(result: Result<Vec<String>>) -> Self {
        result.map_or_else(Self::of_error, Self::Imported)
    }

    fn of_error(error: anyhow::Error) -> Self {
        let cause = clipped(&format!("{error:#}")).into_owned();
        match error.downcast_ref::<Failure>().is_some_and(Failure::is_transient) {
            true => Self::Interrupted(cause),
            false => Self::Refused(cause),
        }
    }
}

/// Whether the file is still that version, and nobody has it open for writing.
pub fn is_whole(file: &Path, stamp: Stamp) -> bool {
    !has_writer(file) && fs::metadata(file).is_ok_and(|found| Stamp::of(&found) == stamp)
}

/// Blocks until the process has ended, which ends with this thread at the latest.
pub fn import(file: &Path, root: &Path, socket: &Path) -> ImportOutcome {
    let run = || {
        let archive = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(file)?;
        let mut command = crate::process::command("/proc/self/exe");
        command.arg0("podward").args(["image", ImportOutcome::COMMAND, "--log-level=error", "--root-dir"]);
        let output =
            command.arg(root).arg("--").arg(socket).stdin(archive).output().context("cannot start the import")?;
        let death = || format!("the import ended with {} {}", output.status, excerpt(&output.stderr));
        serde_json::from_slice(&output.stdout).ok().with_context(|| death().trim_end().to_owned())
    };
    run().unwrap_or_else(ImportOutcome::of_error)
}
