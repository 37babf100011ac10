//! Watches the manifest folder on a thread of its own, and reads the files that change.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify};

use super::files::is_manifest_name;
use super::quota::FolderQuota;
use super::writers::has_writer;
use super::{Diagnostic, Document, Loaded, Severity};

/// An editor or git takes a file away for less than this when it rewrites it.
const VANISH_DELAY: Duration = Duration::from_millis(200);
/// A file that was written to is looked at when it is closed, or after this long without a write.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// A file that stays open for writing for this long is reported.
const MAX_QUIET_WAIT: Duration = Duration::from_secs(10);
/// The kernel tells of a close just before it forgets the writer.
const CLOSE_DELAY: Duration = Duration::from_millis(5);
/// For a folder that cannot be watched, and a file that stays open for writing.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_FAULTS_SHOWN: usize = 10;

#[derive(Debug, Clone, Default)]
pub struct FolderUpdate {
    /// Only those that have changed.
    pub files: Vec<(PathBuf, FileState)>,
    /// Why the folder cannot be listed.
    pub error: Option<String>,
    /// It has a file with another ending, which a kubelet would read.
    pub skips_a_file: bool,
}

#[derive(Debug, Clone)]
pub enum FileState {
    /// With its warnings and notices.
    Valid(Vec<Document>, Vec<Diagnostic>),
    Refused(String),
    /// It has just gone and may be back in a moment, or is being written for the first time.
    Changing,
    Gone,
}

/// Tells of the whole folder once, and then of each change, until `tell` returns false. `known` are the files that
/// were there when it was last watched. Each update comes with the number of the last [question](FolderWatch::ask)
/// that it answers.
pub fn watch_folder(
    path: PathBuf,
    interval: Duration,
    known: Vec<PathBuf>,
    mut tell: impl FnMut(FolderUpdate, u64) -> bool + Send + 'static,
) -> FolderWatch {
    let wake = UnixDatagram::pair().ok().filter(|(a, b)| a.set_nonblocking(true).and(b.set_nonblocking(true)).is_ok());
    let questions = Arc::new(Questions { count: AtomicU64::new(0), wake });
    let watch = FolderWatch(questions.clone());
    std::thread::spawn(move || {
        let mut folder = Folder {
            files: known.into_iter().map(|file| (file, Seen::Unread)).collect(),
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok(),
            watched: path.clone(),
            only: None,
            path,
            interval,
            next_listing: Instant::now(),
            error: None,
            skips_a_file: false,
            links: BTreeSet::new(),
            due: BTreeMap::new(),
            quota: FolderQuota::new(crate::heap::quota()),
            open_since: BTreeMap::new(),
        };
        let (mut told, mut listed_for, mut answered) = (None, 0, 0);
        loop {
            while questions.wake.as_ref().is_some_and(|(_, inner)| inner.recv(&mut [0]).is_ok()) {}
            let asked = questions.count.load(Ordering::SeqCst);
            if std::mem::replace(&mut listed_for, asked) != asked {
                folder.next_listing = Instant::now();
            }
            let files = folder.scan();
            // A file that has just been closed, or has just gone, is settled in a moment.
            let is_answer = answered != asked && folder.due.values().all(|at| *at > Instant::now() + VANISH_DELAY);
            answered = if is_answer { asked } else { answered };
            let (error, skips_a_file) = (folder.error.clone(), folder.skips_a_file);
            let has_changed = told.replace((error.clone(), skips_a_file)) != told || !files.is_empty();
            if (has_changed || is_answer) && !tell(FolderUpdate { files, error, skips_a_file }, answered) {
                return;
            }
            folder.wait(questions.wake.as_ref().map(|(_, inner)| inner));
        }
    });
    watch
}

struct Questions {
    count: AtomicU64,
    wake: Option<(UnixDatagram, UnixDatagram)>,
}

pub struct FolderWatch(Arc<Questions>);

impl FolderWatch {
    /// Asks what the folder holds now, and returns the question's number.
    pub fn ask(&self) -> u64 {
        let number = self.0.count.fetch_add(1, Ordering::SeqCst) + 1;
        let _ = self.0.wake.as_ref().map(|(outer, _)| outer.send(&[0]));
        number
    }
}

/// Changes whenever a file does.
type Version = (u64, u64, i64, i64);

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    Unread,
    Read(Version),
    Missing { until: Instant },
}

struct Folder {
    /// As configured: a folder, or a single file.
    path: PathBuf,
    watched: PathBuf,
    only: Option<OsString>,
    inotify: Option<Inotify>,
    interval: Duration,
    /// A listing finds what inotify cannot see.
    next_listing: Instant,
    error: Option<String>,
    skips_a_file: bool,
    files: BTreeMap<PathBuf, Seen>,
    links: BTreeSet<PathBuf>,
    /// When to look at a file. One that is being written is put off.
    due: BTreeMap<PathBuf, Instant>,
    quota: FolderQuota,
    open_since: BTreeMap<PathBuf, Instant>,
}

enum Look {
    Absent,
    Unchanged,
    /// It is open for writing, or has changed while it was read.
    Unfinished,
    Read(Version, Loaded),
}

impl Folder {
    fn wait(&mut self, wake: Option<&UnixDatagram>) {
        let due = self.due.values().copied();
        let timeout = due.fold(self.next_listing, Instant::min).saturating_duration_since(Instant::now());
        let files = self.inotify.iter().map(AsFd::as_fd).chain(wake.map(AsFd::as_fd));
        let mut watched: Vec<_> = files.map(|file| PollFd::new(file, PollFlags::POLLIN)).collect();
        // Rounded up, since poll counts whole milliseconds.
        let _ =
            poll(&mut watched, PollTimeout::try_from(timeout + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX));
        self.take_events();
    }

    fn wants(&self, name: &OsStr) -> bool {
        self.only.as_ref().map_or_else(|| is_manifest_name(name), |only| only == name)
    }

    fn take_events(&mut self) {
        while let Some(events) = self.inotify.as_ref().and_then(|inotify| inotify.read_events().ok()) {
            let now = Instant::now();
            for event in events {
                match event.name {
                    // The folder itself has changed, or events were lost.
                    None => self.next_listing = now,
                    Some(name) if self.wants(&name) => self.note_change(self.watched.join(name), event.mask, now),
                    // It may be where a link leads, as in a mounted ConfigMap.
                    Some(_) if !event.mask.contains(Flags::IN_MODIFY) => {
                        self.links.iter().for_each(|link| _ = self.due.entry(link.clone()).or_insert(now));
                    }
                    Some(_) => {}
                }
            }
        }
    }

    fn note_change(&mut self, file: PathBuf, mask: Flags, now: Instant) {
        // A link is complete as soon as it is made. A new file is not.
        let is_new_file = || file.symlink_metadata().is_ok_and(|found| found.is_file() && found.nlink() == 1);
        if mask.contains(Flags::IN_MODIFY) || (mask.contains(Flags::IN_CREATE) && is_new_file()) {
            self.due.insert(file, now + WRITE_TIMEOUT);
        } else if mask.contains(Flags::IN_ATTRIB) {
            self.due.entry(file).or_insert(now);
        } else {
            self.due.insert(file, now);
        }
    }

    fn scan(&mut self) -> Vec<(PathBuf, FileState)> {
        if self.next_listing <= Instant::now() || self.files.len() + self.due.len() > self.quota.max_files() {
            self.error = self.list().err().map(|error| error.to_string());
        }
        if self.error.is_some() {
            self.due.clear();
            return Vec::new();
        }
        let now = Instant::now();
        let mut due: Vec<PathBuf> = self.due.extract_if(.., |_, at| *at <= now).map(|(file, _)| file).collect();
        // Those that have their room keep it, or give it up, before a new one asks.
        due.sort_by_key(|file| !self.files.contains_key(file));
        let looks: Vec<_> = due.into_iter().map(|file| (self.look(&file), file)).collect();
        self.take_events();
        // The files of a folder that has itself gone are not deleted.
        let can_miss =
            looks.iter().any(|(look, _)| matches!(look, Look::Absent)) && fs::read_dir(&self.watched).is_ok();
        let judge = |(look, file): (Look, PathBuf)| {
            let open_since = self.open_since.remove(&file);
            let state = match look {
                Look::Unfinished => self.wait_for_writer(&file, open_since.unwrap_or(now), now),
                // Whatever was touched during the look may have been read half-written.
                _ if self.due.contains_key(&file) => self.put_off(&file),
                Look::Unchanged => None,
                Look::Read(version, loaded) => Some(self.accept(&file, version, loaded)),
                Look::Absent if can_miss => self.miss(&file, now),
                Look::Absent => {
                    self.next_listing = now;
                    None
                }
            };
            Some((file, state?))
        };
        looks.into_iter().filter_map(judge).collect()
    }

    fn put_off(&mut self, file: &Path) -> Option<FileState> {
        (!self.files.contains_key(file)).then(|| {
            self.files.insert(file.to_owned(), Seen::Unread);
            FileState::Changing
        })
    }

    /// Its close may come without an event, as when the file is reached through a link.
    fn wait_for_writer(&mut self, file: &Path, since: Instant, now: Instant) -> Option<FileState> {
        self.open_since.insert(file.to_owned(), since);
        self.due.entry(file.to_owned()).or_insert(now + (now - since).clamp(CLOSE_DELAY, POLL_INTERVAL));
        let why = "a program keeps it open for writing; it is read once that has closed it";
        self.put_off(file).or((now - since >= MAX_QUIET_WAIT).then(|| FileState::Refused(why.into())))
    }

    /// Makes due the files that differ from what was read. A listing that fails halfway is an error.
    fn list(&mut self) -> io::Result<()> {
        let is_file = self.path.is_file() || (!self.path.exists() && self.files.contains_key(&self.path));
        self.only = self.path.file_name().filter(|_| is_file).map(OsString::from);
        self.watched = self.path.parent().filter(|_| is_file).unwrap_or(&self.path).to_owned();
        let flags = Flags::IN_CREATE | Flags::IN_MODIFY | Flags::IN_CLOSE_WRITE | Flags::IN_ATTRIB | Flags::IN_MOVE;
        let flags = flags | Flags::IN_DELETE | Flags::IN_DELETE_SELF | Flags::IN_MOVE_SELF;
        let is_watched = self.inotify.as_ref().is_some_and(|inotify| inotify.add_watch(&self.watched, flags).is_ok());
        let now = Instant::now();
        self.next_listing = now + if is_watched { self.interval } else { POLL_INTERVAL };

        let (mut unchanged, mut changed) = (0, Vec::new());
        self.skips_a_file = false;
        for entry in fs::read_dir(&self.watched)? {
            let entry = entry?;
            if self.wants(&entry.file_name()) {
                let file = entry.path();
                let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
                let found = if is_link { fs::metadata(&file) } else { entry.metadata() };
                match found.is_ok_and(|found| self.files.get(&file) == Some(&Seen::Read(version_of(&found)))) {
                    true => unchanged += 1,
                    false => changed.push(file),
                }
                if let most = self.quota.max_files()
                    && unchanged + changed.len() > most
                {
                    return Err(io::Error::other(format!("it has more than {most} manifests, so join or remove some")));
                }
            } else if self.only.is_none() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
                self.skips_a_file = self.skips_a_file || entry.path().is_file();
            }
        }
        // Some of those that were known may have gone.
        if unchanged < self.files.len() {
            changed.extend(self.files.keys().cloned());
        }
        changed.into_iter().for_each(|file| _ = self.due.entry(file).or_insert(now));
        Ok(())
    }

    fn look(&mut self, file: &Path) -> Look {
        self.links.remove(file);
        if file.parent() != Some(&self.watched) || !file.file_name().is_some_and(|name| self.wants(name)) {
            return Look::Absent;
        }
        let is_link = file.is_symlink() && self.links.insert(file.to_owned());
        let version = match fs::metadata(file) {
            Ok(found) if found.is_file() => version_of(&found),
            // Reading it says what is wrong.
            Err(error) if is_link || error.kind() != io::ErrorKind::NotFound => Version::default(),
            // Opening a pipe or a device could block for ever.
            Ok(_) | Err(_) => {
                self.quota.forget(file);
                return Look::Absent;
            }
        };
        if self.files.get(file) == Some(&Seen::Read(version)) {
            return Look::Unchanged;
        }
        let is_finished = || !has_writer(file) && fs::metadata(file).ok().is_none_or(|now| version_of(&now) == version);
        let loaded = is_finished().then(|| self.quota.read(file)).filter(|_| is_finished());
        loaded.map_or(Look::Unfinished, |loaded| Look::Read(version, loaded))
    }

    fn accept(&mut self, file: &Path, version: Version, mut loaded: Loaded) -> FileState {
        let (errors, remarks): (Vec<_>, _) =
            std::mem::take(&mut loaded.diagnostics).into_iter().partition(|found| found.severity == Severity::Error);
        // A fault of the whole file may be a failed read, which is worth another try.
        let seen = if errors.iter().any(|error| error.line == 0) { Seen::Unread } else { Seen::Read(version) };
        self.files.insert(file.to_owned(), seen);
        let mut faults: Vec<String> = errors.iter().take(MAX_FAULTS_SHOWN).map(ToString::to_string).collect();
        if errors.len() > MAX_FAULTS_SHOWN {
            faults.push("`podward check` lists the rest".into());
        } else if errors.is_empty() && loaded.documents == 0 {
            faults.push("it is empty; delete the file to remove its pods".into());
        }
        match faults.is_empty() {
            true => FileState::Valid(loaded.into_documents(), remarks),
            false => FileState::Refused(faults.join(" | ")),
        }
    }

    fn miss(&mut self, file: &Path, now: Instant) -> Option<FileState> {
        let (until, news) = match *self.files.get(file)? {
            Seen::Missing { until } if until <= now => return self.files.remove(file).map(|_| FileState::Gone),
            Seen::Missing { until } => (until, None),
            Seen::Unread | Seen::Read(_) => (now + VANISH_DELAY, Some(FileState::Changing)),
        };
        self.files.insert(file.to_owned(), Seen::Missing { until });
        self.due.insert(file.to_owned(), until);
        news
    }
}

fn version_of(found: &fs::Metadata) -> Version {
    (found.ino(), found.len(), found.ctime(), found.ctime_nsec())
}
