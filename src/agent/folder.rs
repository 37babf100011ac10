//! Watches the manifest folder, and keeps the catalog at the last good version of each file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify};
use tokio::io::unix::AsyncFd;

use super::catalog::Entry;
use super::{Node, Problem, Source, blocking};
use crate::clock;
use crate::host::sync_with_folder;
use crate::manifest::{self, Loaded, Severity};
use crate::pod::Moment;

/// An editor or git takes a file away for less than this when it rewrites it.
const VANISH_DELAY: Duration = Duration::from_millis(200);
/// A file that is open for writing is read when it is closed, or after this long without a write.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// For a folder that cannot be watched.
const BLIND_INTERVAL: Duration = Duration::from_secs(1);
const MAX_FAULTS_SHOWN: usize = 10;

/// Changes whenever a file does.
type Version = (u64, u64, i64, i64);

/// Each manifest's name and version, sorted by name.
type Listing = Vec<(OsString, Version)>;

struct Watch(Inotify);

impl Watch {
    #[expect(unsafe_code)]
    fn new() -> Option<AsyncFd<Self>> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?;
        // SAFETY: `Inotify` owns its descriptor, and keeps it open and the same until it is dropped.
        unsafe { AsyncFd::register(Self(inotify)) }.ok()
    }
}

impl AsRawFd for Watch {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

pub struct Folder {
    node: Rc<Node>,
    path: PathBuf,
    watch: Option<AsyncFd<Watch>>,
    is_watched: bool,
    versions: BTreeMap<PathBuf, Version>,
    /// Files that someone is writing, and files that have gone, each until it is acted on.
    being_written: BTreeMap<OsString, Moment>,
    vanishing: BTreeMap<PathBuf, Moment>,
    /// The last listing, if all of it has been acted on.
    settled: Option<Listing>,
}

impl Node {
    /// Reads the manifest folder once, and then follows it in a task of its own.
    pub async fn follow_folder(self: &Rc<Self>) {
        let Some(path) = self.host.config.manifest_path.clone() else {
            let mut catalog = self.catalog.borrow_mut();
            if catalog.files().next().is_some() {
                let message =
                    "the pods of the manifest folder are left running; name an empty folder to remove them".to_owned();
                catalog.listing =
                    Some(Err(Problem::new("manifest_refused", message, "no staticPodPath is configured any more")));
            }
            return;
        };
        let mut folder = Folder {
            node: self.clone(),
            path,
            watch: Watch::new(),
            is_watched: false,
            versions: BTreeMap::new(),
            being_written: BTreeMap::new(),
            vanishing: BTreeMap::new(),
            settled: None,
        };
        folder.scan().await;
        tokio::task::spawn_local(async move {
            loop {
                folder.wait().await;
                folder.scan().await;
            }
        });
    }
}

impl Folder {
    async fn wait(&mut self) {
        let interval = if self.is_watched { self.node.host.config.file_check_interval } else { BLIND_INTERVAL };
        let regular = clock::now().boot + interval;
        loop {
            let deadline = self.being_written.values().chain(self.vanishing.values()).copied().chain([regular]).min();
            let readable = async {
                match &self.watch {
                    Some(watch) => watch.readable().await.iter_mut().for_each(|ready| ready.clear_ready()),
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = readable => if self.take_events() { return },
                () = clock::sleep_until(deadline) => return,
            }
        }
    }

    /// Returns whether anything happened that is worth a scan.
    fn take_events(&mut self) -> bool {
        let mut is_news = false;
        while let Some(events) = self.watch.as_ref().and_then(|watch| watch.get_ref().0.read_events().ok()) {
            for event in events {
                let name = event.name.unwrap_or_default();
                // A link is complete as soon as it is made. A new file is not.
                let is_new_file = || {
                    self.path.join(&name).symlink_metadata().is_ok_and(|found| found.is_file() && found.nlink() == 1)
                };
                if event.mask.contains(Flags::IN_MODIFY) || (event.mask.contains(Flags::IN_CREATE) && is_new_file()) {
                    self.being_written.insert(name, clock::now().boot + WRITE_TIMEOUT);
                } else {
                    if !event.mask.contains(Flags::IN_ATTRIB) {
                        self.being_written.remove(&name);
                    }
                    is_news = true;
                }
            }
        }
        is_news
    }

    async fn scan(&mut self) {
        loop {
            let is_single_file = self.path.is_file()
                || (!self.path.exists() && self.node.catalog.borrow().has(&Source::File(self.path.clone())));
            let watched = if is_single_file { self.path.parent().unwrap_or(&self.path) } else { &self.path };
            let flags = Flags::IN_CREATE
                | Flags::IN_MODIFY
                | Flags::IN_CLOSE_WRITE
                | Flags::IN_ATTRIB
                | Flags::IN_MOVE
                | Flags::IN_DELETE;
            let flags = flags | Flags::IN_DELETE_SELF | Flags::IN_MOVE_SELF;
            self.is_watched =
                self.watch.as_ref().is_some_and(|watch| watch.get_ref().0.add_watch(watched, flags).is_ok());

            let (folder, only) =
                (watched.to_owned(), self.path.file_name().filter(|_| is_single_file).map(OsString::from));
            let (listing, folder) = blocking(move || (list(&folder, only.as_deref()), folder)).await;
            if self.being_written.is_empty() && listing.as_ref().is_ok_and(|now| self.settled.as_ref() == Some(now)) {
                return;
            }
            let (versions, listed) = (self.versions.clone(), listing.as_ref().ok().cloned());
            let (found, folder) =
                blocking(move || (listing.map(|listing| read_changed(&folder, listing, &versions)), folder)).await;
            // Whatever was touched during the look may have been read half-written.
            let is_stale = self.take_events();
            let now = clock::now().boot;
            self.being_written.retain(|_, until| *until > now);
            match found {
                Ok(files) => self.accept(files, now).await,
                Err(error) => self.lose_sight(&error),
            }
            let is_taken =
                |(name, version): &(OsString, Version)| self.versions.get(&folder.join(name)) == Some(version);
            self.settled = listed.filter(|listed| self.vanishing.is_empty() && listed.iter().all(is_taken));
            if !is_stale {
                return;
            }
        }
    }

    fn lose_sight(&mut self, error: &io::Error) {
        self.vanishing.clear();
        let message = format!("cannot read the manifest folder {}; its pods are left running", self.path.display());
        let mut catalog = self.node.catalog.borrow_mut();
        catalog.vanishing.clear();
        catalog.listing = Some(Err(Problem::new(
            "manifest_refused",
            message,
            format!("{error}; create it or correct staticPodPath"),
        )));
        self.node.review.notify_one();
    }

    async fn accept(&mut self, files: Vec<Observed>, now: Moment) {
        let present: BTreeSet<PathBuf> = files.iter().map(|file| file.path.clone()).collect();
        let (mut drafts, mut has_changed) = (Vec::new(), false);
        for Observed { path, contents } in files {
            let is_being_written = path.file_name().is_some_and(|name| self.being_written.contains_key(name));
            if let Some((version, loaded)) =
                contents.filter(|(version, _)| !is_being_written && version_of(&path) == *version)
            {
                // A fault of the whole file may be a failed read, which is worth another try.
                if loaded.diagnostics.iter().all(|found| found.line > 0 || found.severity != Severity::Error) {
                    self.versions.insert(path.clone(), version);
                } else {
                    self.versions.remove(&path);
                }
                drafts.extend(self.judge(path, loaded));
                has_changed = true;
            }
        }
        self.versions.retain(|path, _| present.contains(path));
        let gone = self.expire(&present, now);
        let stale: Vec<PathBuf> = gone.iter().map(|source| self.node.catalog.borrow().file_of(source)).collect();

        // Stored before they are acted on, so that no crash goes back to an older version. Flushed afterwards.
        let mut touched = stale.clone();
        touched.extend(drafts.iter().filter_map(|(_, file)| file.clone()));
        if !touched.is_empty() {
            drafts = blocking(move || store(drafts, &stale)).await;
            tokio::task::spawn_blocking(move || touched.iter().try_for_each(|file| sync_with_folder(file)));
        }
        let mut catalog = self.node.catalog.borrow_mut();
        gone.iter().for_each(|source| catalog.remove(source));
        drafts.into_iter().for_each(|(entry, _)| catalog.insert(entry));
        let refused_before = catalog.refused.len();
        catalog.refused.retain(|path, _| present.contains(path));
        catalog.vanishing = self.vanishing.keys().cloned().collect();
        has_changed |= catalog.listing.replace(Ok(())) != Some(Ok(())) || refused_before != catalog.refused.len();
        if has_changed || !gone.is_empty() {
            self.node.review.notify_one();
        }
    }

    /// The sources whose files have been gone for long enough.
    fn expire(&mut self, present: &BTreeSet<PathBuf>, now: Moment) -> Vec<Source> {
        let catalog = self.node.catalog.borrow();
        let missing = catalog.files().filter(|path| !present.contains(*path));
        let until = |path: &Path| self.vanishing.get(path).copied().unwrap_or(now + VANISH_DELAY);
        let (gone, vanishing): (BTreeMap<_, _>, _) =
            missing.map(|path| (path.to_owned(), until(path))).partition(|(_, until)| *until <= now);
        self.vanishing = vanishing;
        gone.into_keys().map(Source::File).collect()
    }

    /// The file's new entry and where to store it, if it is good and differs.
    fn judge(&self, path: PathBuf, loaded: Loaded) -> Option<Draft> {
        let mut catalog = self.node.catalog.borrow_mut();
        let (errors, remarks): (Vec<_>, Vec<_>) =
            loaded.diagnostics.iter().partition(|found| found.severity == Severity::Error);
        let mut faults: Vec<String> = errors.iter().take(MAX_FAULTS_SHOWN).map(ToString::to_string).collect();
        if errors.len() > MAX_FAULTS_SHOWN {
            faults.push("`podward check` lists the rest".into());
        } else if errors.is_empty() && loaded.documents == 0 {
            faults.push("it is empty; delete the file to remove its pods".into());
        }
        if !faults.is_empty() {
            catalog.refused.insert(path, faults.join(" | "));
            return None;
        }
        catalog.refused.remove(&path);
        let source = Source::File(path);
        let file = (!catalog.is_newer(&source)).then(|| catalog.file_of(&source));
        let entry = catalog.draft(source, loaded.objects)?;
        remarks.into_iter().for_each(manifest::log_remark);
        Some((entry, file))
    }
}

type Draft = (Entry, Option<PathBuf>);

fn store(drafts: Vec<Draft>, stale: &[PathBuf]) -> Vec<Draft> {
    stale.iter().for_each(|file| drop(fs::remove_file(file)));
    for (entry, file) in &drafts {
        if let Some(Err(error)) = file.as_ref().map(|file| entry.store(file, false)) {
            let message = format!("cannot store the last good version of {}; it is used all the same", entry.source);
            tracing::error!(event = "record_failed", cause = format!("{error:#}"), message);
        }
    }
    drafts
}

struct Observed {
    path: PathBuf,
    /// Only for a file that has changed.
    contents: Option<(Version, Loaded)>,
}

fn version_from(found: &fs::Metadata) -> Version {
    (found.ino(), found.len(), found.ctime(), found.ctime_nsec())
}

/// A link that leads nowhere has a version too, so that its error is reported once.
fn version_of(path: &Path) -> Version {
    fs::metadata(path).as_ref().map(version_from).unwrap_or_default()
}

/// A listing that fails halfway is an error, never a shorter list.
fn list(folder: &Path, only: Option<&OsStr>) -> io::Result<Listing> {
    let mut listing = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if !only.map_or_else(|| manifest::is_manifest_name(&name), |only| only == name) {
            continue;
        }
        let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
        match if is_link { fs::metadata(entry.path()) } else { entry.metadata() } {
            Ok(found) if found.is_file() => listing.push((name, version_from(&found))),
            Err(error) if is_link || error.kind() != io::ErrorKind::NotFound => {
                listing.push((name, Version::default()))
            }
            // Opening a pipe or a device could block for ever.
            Ok(_) | Err(_) => {}
        }
    }
    listing.sort();
    Ok(listing)
}

fn read_changed(folder: &Path, listing: Listing, versions: &BTreeMap<PathBuf, Version>) -> Vec<Observed> {
    let sight = |(name, version)| {
        let path = folder.join(name);
        Observed { contents: (versions.get(&path) != Some(&version)).then(|| (version, manifest::read(&path))), path }
    };
    listing.into_iter().map(sight).collect()
}
