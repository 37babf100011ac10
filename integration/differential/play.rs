//! Plays cases on one agent, and records what happens without judging it.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::case::{Case, Goal, Step};
use super::generate::CGROUP_FILES;
use super::venue::Venue;
use crate::harness::*;

const STEP_TIMEOUT: Duration = Duration::from_secs(120);
/// Each costs that long, so an agent that runs nothing is not given every case.
const MAX_STUCK: usize = 8;

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Record {
    /// Of the case and its image, so that a record is not taken for that of another.
    digest: String,
    pub uid: String,
    pub statuses: Vec<Value>,
    /// How many statuses there were as each goal was met, and once the deleted pod was gone.
    pub checkpoints: Vec<usize>,
    /// Each with the container and its run, in the order in which they were made.
    pub reports: Vec<(String, String)>,
    /// What was seen from the node.
    pub outside: BTreeMap<String, String>,
    pub node_namespaces: Vec<String>,
    pub journal: String,
    /// The step that never came to pass.
    pub stuck_at: Option<String>,
}

fn digest(case: &Case) -> String {
    static IMAGE: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| Image::workload().id());
    format!("{:x}", Sha256::digest(json!([case, *IMAGE]).to_string()))
}

fn file(folder: &Path, case: &Case) -> PathBuf {
    folder.join(format!("{}.json", case.name))
}

impl Record {
    pub fn unplayed() -> Self {
        Self { stuck_at: Some("this case, as too many were stuck".into()), ..Self::default() }
    }

    pub fn load(folder: &Path, case: &Case) -> Option<Self> {
        let record: Self = serde_json::from_slice(&fs::read(file(folder, case)).ok()?).ok()?;
        (record.digest == digest(case)).then_some(record)
    }
}

pub fn play_all(venue: &Venue, mut cases: Vec<&Case>, width: usize, folder: &Path) {
    cases.iter().for_each(|case| drop(fs::remove_file(file(folder, case))));
    // On a busy machine, a pod that requests next to nothing gets next to nothing beside one that requests more.
    cases.sort_by_key(|case| case.millicores());
    let (light, heavy) = cases.split_at(cases.partition_point(|case| case.millicores() < 10));
    let stuck = AtomicUsize::new(0);
    for wave in [light, heavy] {
        in_parallel(wave, width, |case| {
            if stuck.load(Ordering::Relaxed) < MAX_STUCK {
                let record = Play::new(venue, case).run();
                stuck.fetch_add(record.stuck_at.is_some().into(), Ordering::Relaxed);
                fs::write(file(folder, case), json!(record).to_string()).expect("the records' folder is writable");
            }
        });
    }
}

/// Takes `width` cases at a time, and never so many that their requests exceed the node.
fn in_parallel(cases: &[&Case], width: usize, play: impl Fn(&Case) + Sync) {
    const UNPOISONED: &str = "no holder panics";
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let (queue, free, freed) = (Mutex::new(cases.iter()), Mutex::new(cores * 1000), Condvar::new());
    let next = || queue.lock().expect(UNPOISONED).next();
    let work = || {
        while let Some(case) = next() {
            let needed = case.millicores();
            *freed.wait_while(free.lock().expect(UNPOISONED), |free| *free < needed).expect(UNPOISONED) -= needed;
            play(case);
            *free.lock().expect(UNPOISONED) += needed;
            freed.notify_all();
        }
    };
    std::thread::scope(|scope| (0..width).for_each(|_| drop(scope.spawn(work))));
}

struct Play<'a> {
    venue: &'a Venue,
    case: &'a Case,
    shared: String,
    record: Record,
    is_deleted: bool,
}

fn patiently(mut is_met: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !is_met() {
        if began.elapsed() > STEP_TIMEOUT {
            return false;
        }
        let_pass(0.1);
    }
    true
}

impl<'a> Play<'a> {
    fn new(venue: &'a Venue, case: &'a Case) -> Self {
        let folder = Case::folder_of(&case.name);
        for file in ["shared/journal", "folder/file", "claimed/file"] {
            paths::write(format!("{folder}/{file}"), "");
        }
        for (path, mode) in [("shared", 0o777), ("shared/journal", 0o666), ("folder", 0o775)] {
            fs::set_permissions(format!("{folder}/{path}"), Permissions::from_mode(mode)).expect("it was just made");
        }
        let namespaces = paths::entries("/proc/self/ns").into_iter().filter_map(|link| fs::read_link(link).ok());
        let node_namespaces = namespaces.map(|target| target.display().to_string()).collect();
        let record = Record { digest: digest(case), node_namespaces, ..Record::default() };
        Self { venue, case, shared: folder + "/shared", record, is_deleted: false }
    }

    fn run(mut self) -> Record {
        let stuck_at = self.case.steps.iter().find(|step| !self.take(step));
        self.record.stuck_at = stuck_at.map(|step| format!("{step:?}\n{}", self.agents_words()));
        self.record.journal = self.journal();
        (self.record.uid, self.record.statuses) =
            self.venue.published(self.case, |it| (it.uid.clone(), it.statuses.clone()));
        if !self.is_deleted && !self.delete() {
            self.record.stuck_at.get_or_insert("its removal".into());
        }
        self.record
    }

    /// The last lines of any log that name the pod.
    fn agents_words(&self) -> String {
        let logs: String = paths::entries(paths::OUTPUT).into_iter().map(paths::read).collect();
        let names = ['"', '.', '_'].map(|after| format!("{}{after}", self.case.name));
        let lines: Vec<&str> = logs.lines().filter(|line| names.iter().any(|name| line.contains(name))).collect();
        lines[lines.len().saturating_sub(8)..].iter().map(|line| format!("    {line:.700}\n")).collect()
    }

    fn journal(&self) -> String {
        paths::read(format!("{}/journal", self.shared))
    }

    fn switch(&self, container: &str, switch: &str) -> String {
        format!("{}/{} {container} {switch}", self.shared, self.case.name)
    }

    /// Returns whether it came to pass.
    fn take(&mut self, step: &Step) -> bool {
        match step {
            Step::Create => self.venue.create(self.case),
            Step::Expire => self.venue.expire(self.case),
            Step::Set { container, switch, answer } => drop(paths::write(self.switch(container, switch), answer)),
            Step::Hear { container, event, times } => {
                return patiently(|| self.journal().matches(&format!(" {container} {event}\n")).count() >= *times);
            }
            Step::Collect { container, report } => {
                let file = self.switch(container, report);
                if !patiently(|| Path::new(&file).exists()) {
                    return false;
                }
                self.record.reports.push((format!("{container} {report}"), paths::read(file)));
            }
            Step::Knock { port } => {
                let opens = TcpStream::connect((NODE_ADDRESS, *port)).is_ok();
                self.record.outside.insert(format!("host port {port} opens"), opens.to_string());
            }
            Step::Until(goal) => {
                let (venue, case, mut seen) = (self.venue, self.case, 0);
                let is_met = patiently(|| {
                    let news = venue.published(case, |it| {
                        let is_new = std::mem::replace(&mut seen, it.statuses.len()) < seen;
                        it.statuses.last().filter(|_| is_new).cloned()
                    });
                    news.is_some_and(|status| goal.is_met(&Status(json!({"status": status}))))
                });
                self.record.checkpoints.extend(is_met.then_some(seen));
                if is_met && matches!(goal, Goal::Containers(_)) {
                    self.read_pod_cgroup();
                }
                return is_met;
            }
            Step::Delete => {
                let is_gone = self.delete();
                self.record.checkpoints.push(self.venue.published(self.case, |it| it.statuses.len()));
                return is_gone;
            }
        }
        true
    }

    fn delete(&mut self) -> bool {
        self.is_deleted = true;
        self.venue.delete(self.case);
        patiently(|| self.venue.published(self.case, |it| it.is_gone))
    }

    /// A container sees only its own.
    fn read_pod_cgroup(&mut self) {
        let uid = self.venue.published(self.case, |it| it.uid.clone());
        for file in CGROUP_FILES.split(' ') {
            let (hierarchy, name) = file.split_once('/').unwrap_or(("", file));
            for class in ["", "burstable/", "besteffort/"] {
                if let Ok(value) =
                    fs::read_to_string(format!("/sys/fs/cgroup/{hierarchy}/kubepods/{class}pod{uid}/{name}"))
                {
                    self.record.outside.insert(format!("pod cgroup {class}{name}"), value.trim_end().into());
                }
            }
        }
    }
}
