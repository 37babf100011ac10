//! Imports each archive that is copied to `<root>/images/`, once.

mod importer;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
pub use importer::ImportOutcome;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use watch::{Stamp, Watch};

use super::Agent;
use crate::blocking::blocking;
use crate::disk::{FORMAT, is_disk_failure};
use crate::host::DISK;
use crate::pod::{Input, Stage};
use crate::problem::Problem;

/// The kernel tells of a close just before it forgets the writer. The delay doubles while nothing happens.
const FIRST_DELAY: Duration = Duration::from_millis(5);
/// A copy that comes in pieces is torn between them, so a refusal is told only once it has stood this long.
const REPORT_DELAY: Duration = Duration::from_secs(2);
/// The archive itself may be what ends containerd.
const MAX_INTERRUPTIONS: u32 = 3;

/// The archives that were imported. It is stored, so that a start brings back no image that was removed since.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Ledger {
    format: u32,
    /// Another containerd has none of them.
    socket: PathBuf,
    archives: BTreeMap<String, Stamp>,
}

struct Setback {
    stamp: Stamp,
    state: SetbackState,
}

enum SetbackState {
    Interrupted { times: u32 },
    Refused { cause: String, since: Instant },
}

struct Folder {
    agent: Rc<Agent>,
    path: PathBuf,
    watch: Watch,
    ledger: Ledger,
    /// The ledger as it is on disk.
    saved: Ledger,
    setbacks: BTreeMap<String, Setback>,
    /// The archives that were seen to be written since the last look.
    written: BTreeSet<String>,
}

impl Agent {
    pub async fn follow_image_folder(self: Rc<Self>) {
        let (file, socket) = (self.host.layout.imported_archives(), self.runtime().socket().to_owned());
        let saved = blocking(move || DISK.load::<Ledger>(&file).ok()).await.filter(|saved| saved.socket == socket);
        let saved = saved.unwrap_or(Ledger { format: FORMAT, socket, archives: BTreeMap::new() });
        let (path, longest_delay) = (self.host.layout.image_folder(), self.host.config.file_check_interval);
        let (watch, ledger, (setbacks, written)) = (Watch::new(), saved.clone(), Default::default());
        let mut folder = Folder { agent: self, path, watch, ledger, saved, setbacks, written };
        let mut delay = FIRST_DELAY;
        loop {
            let is_settled = folder.look().await;
            let next_look = [folder.report(), (!is_settled).then_some(delay)].into_iter().flatten().min();
            let changes = match next_look {
                Some(delay) => timeout(delay, folder.watch.changes()).await.ok(),
                None => Some(folder.watch.changes().await),
            };
            delay = if changes.is_some() { FIRST_DELAY } else { longest_delay.min(delay * 2) };
            folder.written.extend(changes.into_iter().flatten());
        }
    }

    /// Has each pod that waits for an image look for it now.
    pub async fn take_imported_images(self: &Rc<Self>) {
        let active = self.pods().into_iter().filter(|pod| pod.machine().stage() == Stage::Active);
        active.for_each(|pod| self.send(&pod, Input::Retry));
        self.update(|core, _| core.controller.images_changed());
        self.connection().note_import().await;
    }
}

impl Folder {
    /// Returns whether nothing is left to do until the next change.
    async fn look(&mut self) -> bool {
        let listed = self.watch.list(&self.path).await;
        // A failing disk is reported by whatever cannot store a record on it.
        let problem = listed.as_ref().err().filter(|error| !is_disk_failure(error)).map(|error| {
            let message = format!("no archive in {} is imported", self.path.display());
            Problem::new("import_failed", message, format!("{error:#}"))
        });
        self.agent.set_problem("image folder", problem);
        let Ok(listing) = listed else { return false };
        self.forget_all_but(&listing.archives);
        let is_refused = |it: &Setback| matches!(it.state, SetbackState::Refused { .. });
        let mut due = Vec::from_iter(listing.archives);
        due.retain(|(name, _)| {
            !self.ledger.archives.contains_key(name) && !self.setbacks.get(name).is_some_and(is_refused)
        });
        // Of two that give one name to different images, the newer wins.
        due.sort_by_key(|(_, stamp)| stamp.modified);
        let mut is_settled = listing.is_watched;
        for (name, stamp) in due {
            is_settled &= self.import(name, stamp).await;
        }
        self.save().await.is_ok() && is_settled
    }

    /// What is known of an archive holds only while it stays as it was.
    fn forget_all_but(&mut self, archives: &BTreeMap<String, Stamp>) {
        let written = std::mem::take(&mut self.written);
        let stays = |name: &String, earlier: Stamp| {
            archives.get(name).is_some_and(|stamp| stamp.has_content_of(earlier, written.contains(name)))
        };
        self.ledger.archives.retain(|name, stamp| stays(name, *stamp));
        for (name, _) in self.setbacks.extract_if(.., |name, setback| !stays(name, setback.stamp)) {
            self.agent.set_problem(&subject(&name), None);
        }
    }

    /// Returns whether that version of the archive is dealt with.
    async fn import(&mut self, name: String, stamp: Stamp) -> bool {
        let (agent, file) = (self.agent.clone(), self.path.join(&name));
        let is_whole = async || {
            let file = file.clone();
            blocking(move || importer::is_whole(&file, stamp)).await
        };
        agent.until(|| agent.is_runtime_up().then_some(())).await;
        // The agent repairs first, since the importer's log goes nowhere.
        if agent.runtime().repair_images().await.is_err() || !is_whole().await {
            return false;
        }
        let (began, shown) = (Instant::now(), file.display());
        tracing::info!(event = "importing", "importing {shown}");
        let (archive, root, socket) = (file.clone(), agent.host.layout.root().to_owned(), self.ledger.socket.clone());
        let outcome = blocking(move || importer::import(&archive, &root, &socket)).await;
        let interruptions = match self.setbacks.remove(&name) {
            Some(Setback { state: SetbackState::Interrupted { times }, .. }) => times,
            _ => 0,
        };
        let state = match outcome {
            ImportOutcome::Imported(names) => {
                self.ledger.archives.insert(name, stamp);
                // It is stored before it is told, but no pod waits for that.
                let _ = tokio::join!(agent.take_imported_images(), self.save());
                let (names, elapsed_ms) = (names.join(", "), began.elapsed().as_millis() as u64);
                tracing::info!(
                    event = "imported",
                    elapsed_ms,
                    "imported {} from {shown}",
                    crate::text::clipped(&names)
                );
                return true;
            }
            _ if !is_whole().await => return false,
            ImportOutcome::Interrupted(_) if interruptions < MAX_INTERRUPTIONS => {
                // Long enough for the agent to notice that containerd is away.
                tokio::time::sleep(REPORT_DELAY).await;
                SetbackState::Interrupted { times: interruptions + 1 }
            }
            ImportOutcome::Interrupted(cause) | ImportOutcome::Refused(cause) => {
                SetbackState::Refused { cause, since: Instant::now() }
            }
        };
        let is_over = matches!(state, SetbackState::Refused { .. });
        self.setbacks.insert(name, Setback { stamp, state });
        is_over
    }

    async fn save(&mut self) -> Result<()> {
        if self.ledger != self.saved {
            let (file, bytes) = (self.agent.host.layout.imported_archives(), serde_json::to_vec(&self.ledger)?);
            self.agent.write_to_disk(move || DISK.replace_durably(&file, &bytes)).await?;
            self.saved = self.ledger.clone();
        }
        Ok(())
    }

    /// Shows the refusals that have stood, and returns how long it is until the next has.
    fn report(&self) -> Option<Duration> {
        let waits = self.setbacks.iter().filter_map(|(name, setback)| {
            let SetbackState::Refused { cause, since } = &setback.state else { return None };
            let wait = REPORT_DELAY.checked_sub(since.elapsed());
            let file = self.path.join(name);
            let message = format!("cannot import {}; it is tried again when it changes", file.display());
            let problem = wait.is_none().then(|| Problem::new("import_failed", message, cause));
            self.agent.set_problem(&subject(name), problem);
            wait
        });
        waits.min()
    }
}

fn subject(name: &str) -> String {
    format!("image archive {name}")
}
