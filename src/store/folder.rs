//! The manifest folder as a source: the store keeps the last good version of each file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{Change, Source, Store};
use crate::disk::Unreadable;
use crate::manifest::{self, FileState, FolderUpdate};
use crate::problem::Problem;

#[derive(Default)]
pub(super) struct FolderState {
    listing: Listing,
    skips_a_file: bool,
    /// Files whose present contents are not in use.
    unsettled: BTreeMap<PathBuf, Unsettled>,
    /// Files that are known only by the copy that an earlier agent left. It may have acted on a later version that a
    /// slow or failing disk never stored.
    pub(super) unconfirmed: BTreeSet<PathBuf>,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Listing {
    #[default]
    Awaited,
    Failed,
    Complete,
}

#[derive(Clone, Copy, PartialEq)]
enum Unsettled {
    Refused,
    Changing,
}

impl FolderState {
    pub fn lacks(&self, file: &Path) -> bool {
        self.listing == Listing::Complete && !self.unsettled.contains_key(file)
    }

    pub fn is_whole(&self) -> bool {
        self.listing == Listing::Complete && self.unsettled.is_empty()
    }
}

impl Store {
    /// The manifest files that have a last good version.
    pub fn files(&self) -> Vec<PathBuf> {
        self.sources
            .keys()
            .filter_map(|it| if let Source::File(file) = it { Some(file.clone()) } else { None })
            .collect()
    }

    /// Whether the source's stored version may be about to be superseded, so that nothing should be made of it yet.
    pub fn is_changing(&self, source: &Source) -> bool {
        let Source::File(file) = source else { return false };
        match self.folder.listing {
            Listing::Awaited => true,
            Listing::Failed => false,
            Listing::Complete => self.folder.unsettled.get(file) == Some(&Unsettled::Changing),
        }
    }

    /// Whether its present contents are refused, so that an earlier version is in use.
    pub fn is_refused(&self, source: &Source) -> bool {
        matches!(source, Source::File(file) if self.folder.unsettled.get(file) == Some(&Unsettled::Refused))
    }

    /// Whether the folder has a file that a kubelet would read, and podward does not.
    pub fn skips_a_file(&self) -> bool {
        self.folder.skips_a_file
    }

    pub fn has_read_folder(&self) -> bool {
        self.folder.listing != Listing::Awaited
    }

    /// For an owner that has no folder.
    pub fn set_no_folder(&mut self) {
        let message = "the pods of the manifest folder are left running; name an empty folder to remove them";
        let problem = Problem::new("manifest_refused", message.into(), "no staticPodPath is configured any more");
        self.set_listing((!self.files().is_empty()).then_some(problem));
    }

    pub fn update_folder(&mut self, folder: &Path, FolderUpdate { mut files, error, skips_a_file }: FolderUpdate) {
        self.folder.skips_a_file = skips_a_file;
        // A renamed file is missed before it is found.
        files.sort_by_key(|(_, state)| !matches!(state, FileState::Changing));
        let was_complete = self.folder.listing == Listing::Complete;
        self.set_listing(error.map(|error| {
            let message = format!("cannot read the manifest folder {}; its pods are left running", folder.display());
            Problem::new("manifest_refused", message, format!("{error}; create it or correct staticPodPath"))
        }));
        files.into_iter().for_each(|(file, state)| self.update_file(file, state));
        if !was_complete && self.folder.listing == Listing::Complete {
            self.drop_damaged_copies();
        }
    }

    fn set_listing(&mut self, problem: Option<Problem>) {
        let listing = if problem.is_some() { Listing::Failed } else { Listing::Complete };
        if std::mem::replace(&mut self.folder.listing, listing) == Listing::Awaited {
            let clashes: Vec<_> = self.by_key.iter().filter(|it| it.1.len() > 1).map(|it| it.0.clone()).collect();
            clashes.iter().for_each(|key| self.report_object(key));
        }
        self.changes.extend([Change::Sources, Change::Problems("folder".into(), Vec::from_iter(problem))]);
    }

    fn update_file(&mut self, file: PathBuf, state: FileState) {
        let (source, mut problems) = (Source::File(file.clone()), Vec::new());
        let before = self.folder.unsettled.remove(&file);
        if matches!(state, FileState::Valid(..) | FileState::Gone) {
            self.folder.unconfirmed.remove(&file);
        }
        match state {
            FileState::Valid(documents, remarks) => {
                if let Some(objects) = self.draft(&source, documents) {
                    remarks.iter().for_each(manifest::log_remark);
                    self.commit_file(source.clone(), Some(objects));
                }
            }
            FileState::Gone => self.commit_file(source.clone(), None),
            FileState::Changing => drop(self.folder.unsettled.insert(file.clone(), Unsettled::Changing)),
            FileState::Refused(faults) => {
                let kept = if self.sources.contains_key(&source) { "; its last good version stays in use" } else { "" };
                problems.push(Problem::new("manifest_refused", format!("{source} is refused{kept}"), faults));
                self.folder.unsettled.insert(file.clone(), Unsettled::Refused);
            }
        }
        if before == Some(Unsettled::Changing) {
            // It was not being renamed after all, so a second file with its objects is a clash.
            self.sources.get(&source).cloned().iter().flatten().for_each(|object| self.report_object(&object.key));
        }
        self.changes.push(Change::Problems(format!("file {}", file.display()), problems));
    }

    fn commit_file(&mut self, source: Source, objects: Option<Vec<std::sync::Arc<super::Stored>>>) {
        if !self.is_newer(&source) {
            self.writes.sources.add(self.file_of(&source), Some(source.clone()));
        }
        self.commit(source, objects);
    }

    /// A power cut can tear the copy of a file. If the file is gone too, nothing would ever replace that copy.
    fn drop_damaged_copies(&mut self) {
        let awaited: BTreeSet<_> =
            self.folder.unsettled.keys().map(|it| self.file_of(&Source::File(it.clone()))).collect();
        let damaged = self.unreadable.iter().filter(|(_, why)| matches!(why, Unreadable::Damaged(_))).map(|it| it.0);
        let stale: Vec<_> = damaged.filter(|it| super::files::is_copy(it) && !awaited.contains(*it)).cloned().collect();
        for copy in stale {
            self.queue_removal(copy.clone());
            self.set_unreadable(copy, None);
        }
    }
}
