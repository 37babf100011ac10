//! The user, and the three ways in which their objects reach the agent: the folder, `apply`, and a cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use fastrand::Rng;

use super::faults::Upgrade;
use super::objects::{APPS, App, EACH_MINUTE, EACH_NIGHT, Strategy, Variant, Version};
use super::runtime::Labels;
use super::{CALM_MILLIS, Kind, World};
use crate::controller::OnDisk;
use crate::manifest::{FileState, FolderUpdate};
use crate::pod::{Grace, Stage};
use crate::spec::{self, AnyKey, Object, ObjectKey, PodKey};
use crate::store::{BoundPod, Edit, derive_uid};
use crate::worker::SharedWorker;

pub struct User {
    /// What they want of each.
    pub apps: BTreeMap<App, Desired>,
    pub variant: Variant,
    templates_written: u32,
    /// The name and content of each file. `None` is a file with a typo.
    files: BTreeMap<PathBuf, Option<Version>>,
    is_folder_readable: bool,
    /// What the agent's watcher has reported. `None` for a file that it has yet to read, or that has just gone.
    told: BTreeMap<PathBuf, Option<Option<Version>>>,
    is_editing: bool,
    bound: Option<BoundPod>,
}

pub struct Desired {
    pub version: Option<Version>,
    /// `None` if it is given to `apply`, or to the cluster.
    file: Option<PathBuf>,
    /// Whether the last command has said that it worked.
    is_confirmed: bool,
    earlier_template: Option<u32>,
}

fn bound_key() -> PodKey {
    PodKey { namespace: "default".into(), name: "bound".into() }
}

impl User {
    pub fn draw(random: &mut Rng) -> Self {
        let mut apps: Vec<App> = (0..3).map(|_| APPS[random.usize(..APPS.len())]).collect();
        apps.extend((!apps.contains(&App::Bound) && random.bool()).then_some(App::Service));
        let desired = |app| {
            let file = (app != App::Bound && random.u8(..3) > 0).then(|| format!("/{app:?}").into());
            (app, Desired { version: None, file, is_confirmed: true, earlier_template: None })
        };
        let apps = apps.into_iter().map(desired).collect();
        let (templates_written, files, told, is_editing, bound) = Default::default();
        let variant = Variant {
            strategy: [Strategy::Default, Strategy::Default, Strategy::Both, Strategy::Recreate, Strategy::Writer]
                [random.usize(..5)],
            restarts_on_change: random.bool(),
            concurrency: ["Allow", "Forbid", "Replace"][random.usize(..3)],
            schedule: if random.bool() { EACH_MINUTE } else { EACH_NIGHT },
            jobs_expire: random.bool(),
            has_devices: random.u8(..3) == 0,
        };
        Self { apps, variant, templates_written, files, is_folder_readable: true, told, is_editing, bound }
    }

    pub fn has_cluster(&self) -> bool {
        self.apps.contains_key(&App::Bound)
    }

    fn desired(&mut self, app: App) -> &mut Desired {
        self.apps.get_mut(&app).expect("it is one of theirs")
    }
}

impl World {
    pub(super) fn edit(&mut self) {
        self.look_at_workloads();
        let (&app, desired) = self.random.choice(&self.user.apps).expect("they have some");
        let count = match app {
            App::Job | App::JobWithoutRetries => self.random.u32(1..6),
            App::Deployment | App::StatefulSet => self.random.u32(1..4),
            _ => 1,
        };
        let (is_scalable, earlier) = (app.is_workload(), desired.earlier_template);
        // Most updates leave the number of replicas as it is.
        let count = desired
            .version
            .filter(|it| is_scalable && it.count > 0 && self.random.u8(..4) > 0)
            .map_or(count, |it| it.count);
        match (desired.version, desired.file.clone(), self.random.u8(..if is_scalable { 20 } else { 14 })) {
            // A CronJob that is added anew may meet the same ticks anew.
            (Some(_), _, 0 | 1) if app == App::CronJob => {}
            (Some(version), _, 14 | 15) if let Some(template) = earlier => {
                // Its pods may be on their way out already.
                self.judge.excuse(app);
                self.submit(app, Some(Version { template, ..version }));
            }
            (Some(version), _, 16) => {
                self.judge.excuse(app);
                let key = version.document().key.known().cloned().expect("it is a workload");
                let result = self.update(|core, _| core.restart(&key).is_ok());
                self.trace(format_args!("the user restarts {app:?}: {result:?}"));
            }
            (Some(_), _, 0 | 1) => self.submit(app, None),
            (Some(_), ..) if app == App::Bound => {}
            (Some(version), _, 2 | 3) if is_scalable => self.submit(app, Some(Version { count: count - 1, ..version })),
            // After an upgrade, an edit of the template may bring in what the new version honours.
            (Some(version), _, 2..6) if self.rates.upgrade == Upgrade::None => {
                self.submit(app, Some(Version { zone: (version.zone + 1) % 2, ..version }));
            }
            (Some(_), Some(file), 6 | 7) => {
                // Renamed and spoiled before the agent could keep a copy, it is a new file and the old one is gone.
                if !self.core.as_ref().is_some_and(|core| core.store.is_written() && core.store.files().contains(&file))
                {
                    self.judge.excuse(app);
                    self.rollouts.disturb(Some(app));
                }
                self.change_folder(|files| _ = files.insert(file, None));
            }
            (Some(_), Some(file), 8) if self.user.files[&file].is_some() => {
                let renamed = PathBuf::from(format!("{}+", file.display()));
                self.user.desired(app).file = Some(renamed.clone());
                self.change_folder(|files| _ = files.remove(&file).map(|content| files.insert(renamed, content)));
            }
            (Some(version), _, 9) => self.submit(app, Some(version)),
            _ => self.write_template(app, count),
        }
    }

    fn write_template(&mut self, app: App, count: u32) {
        self.user.templates_written += 1;
        let (template, variant) = (self.user.templates_written, self.user.variant);
        self.submit(app, Some(Version { app, template, count, zone: 0, variant }));
    }

    fn submit(&mut self, app: App, version: Option<Version>) {
        self.trace(format_args!("the user wants {app:?}: {version:?}"));
        self.judge.note_desired(app, version, self.time);
        if app == App::Service {
            self.network.disturbed = self.time;
        }
        let before = self.user.apps[&app].version;
        if before.map(|it| it.count) != version.map(|it| it.count) {
            self.rollouts.disturb(Some(app));
        }
        let desired = self.user.desired(app);
        desired.earlier_template = before.map(|it| it.template).or(desired.earlier_template);
        desired.version = version;
        match (desired.file.clone(), version) {
            (Some(file), Some(_)) => self.change_folder(|files| _ = files.insert(file, version)),
            (Some(file), None) => self.change_folder(|files| _ = files.remove(&file)),
            (None, _) if app == App::Bound => self.change_cluster(version),
            (None, _) => {
                desired.is_confirmed = false;
                self.run_command(app, version);
            }
        }
    }

    /// `apply` or `delete`.
    fn run_command(&mut self, app: App, version: Option<Version>) {
        let document =
            version.unwrap_or(Version { app, template: 0, count: 1, zone: 0, variant: self.user.variant }).document();
        let draft = |core: &mut crate::agent::Core, _| match version {
            Some(_) => core.store.draft_apply(vec![document]),
            None => core.draft_delete(&[document.key], &OnDisk::default(), true),
        };
        let edit = if self.user.is_editing { None } else { self.update(draft).and_then(Result::ok) };
        if let Some(edit) = edit {
            self.commit(edit, version.is_none(), move |world| {
                let desired = world.user.desired(app);
                desired.is_confirmed = desired.version == version;
            });
        }
    }

    fn commit(&mut self, edit: Edit, is_delete: bool, confirm: impl FnOnce(&mut Self) + 'static) {
        self.user.is_editing = true;
        self.on_disk_then(
            |disk| edit.write(disk),
            move |world, edit| {
                world.user.is_editing = false;
                let has_worked = world.update(|core, _| match is_delete {
                    true => core.commit_delete(edit, Grace::FromSpec).is_ok(),
                    false => core.store.commit_edit(edit).is_ok(),
                });
                world.trace(format_args!("the command has worked: {has_worked:?}"));
                (has_worked == Some(true)).then(|| confirm(world));
            },
        );
    }

    fn change_folder(&mut self, change: impl FnOnce(&mut BTreeMap<PathBuf, Option<Version>>)) {
        change(&mut self.user.files);
        self.trace(format_args!("the folder holds {:?}", self.user.files));
        self.judge.disturbed = self.time;
        let delay = self.delay();
        self.schedule(Kind::Agent, delay, |world| world.scan_folder(false));
    }

    pub(super) fn set_folder_readable(&mut self, is_readable: bool) {
        self.user.is_folder_readable = is_readable;
        self.change_folder(|_| {});
    }

    /// As `manifest/watch.rs` does. A missing file is gone only at a second look, a moment later.
    fn scan_folder(&mut self, is_second_look: bool) {
        let User { files, told, is_folder_readable, .. } = &mut self.user;
        let mut update =
            FolderUpdate { error: (!*is_folder_readable).then(|| "unreadable".into()), ..Default::default() };
        if *is_folder_readable {
            told.retain(|file, last| {
                let is_gone = !files.contains_key(file) && is_second_look && last.is_none();
                let is_missed = !files.contains_key(file) && !is_gone;
                last.take_if(|_| is_missed);
                let state = if is_gone { FileState::Gone } else { FileState::Changing };
                update.files.extend((is_gone || is_missed).then(|| (file.clone(), state)));
                !is_gone
            });
            for (file, content) in
                files.iter().filter(|(file, it)| told.insert((*file).clone(), Some(**it)) != Some(Some(**it)))
            {
                let valid = |version: Version| FileState::Valid(vec![version.document()], Vec::new());
                update.files.push((file.clone(), content.map_or(FileState::Refused("a typo".into()), valid)));
            }
        }
        if update.files.iter().any(|(_, state)| matches!(state, FileState::Changing)) {
            self.schedule(Kind::Agent, 200, |world| world.scan_folder(true));
        }
        self.update(|core, _| core.store.update_folder("/".as_ref(), update));
    }

    /// For an agent that has just started.
    pub(super) fn connect_sources(&mut self) {
        let unconfirmed = self.user.apps.iter().filter(|(_, desired)| !desired.is_confirmed);
        unconfirmed.for_each(|(&app, _)| self.judge.excuse(app));
        let known = self.core.iter().flat_map(|core| core.store.files());
        (self.user.told, self.user.is_editing) = (known.map(|file| (file, None)).collect(), false);
        self.change_folder(|_| {});
        if self.user.has_cluster() {
            self.tell_of_cluster();
        }
    }

    fn change_cluster(&mut self, version: Option<Version>) {
        let bound = |version: Version| {
            let Some(Object::Pod(pod)) = version.document().object.as_deref().cloned() else {
                unreachable!("it is a Pod")
            };
            let (uid, pod) = (derive_uid(&version.template), Some(Arc::new(pod)));
            BoundPod {
                uid,
                pod,
                before_resize: None,
                closed_gates: Vec::new(),
                deletion: None,
                has_ended: false,
                created: 0,
                tolerates_memory_pressure: false,
                placement: crate::store::Placement::Fits,
            }
        };
        let is_forced = self.random.bool();
        let deleted = |pod| BoundPod { deletion: Some(2), ..pod };
        self.user.bound = version.map(bound).or(self.user.bound.take().filter(|_| !is_forced).map(deleted));
        self.tell_of_cluster();
    }

    fn tell_of_cluster(&mut self) {
        let delay = self.delay();
        self.schedule(Kind::Agent, delay, |world| {
            let bound = world.user.bound.clone();
            world.update(|core, _| (core.store.bind(&bound_key(), bound), core.store.mark_listed()));
        });
    }

    /// The API server hears how its pod has ended.
    pub(super) fn report_to_cluster(&mut self, worker: &SharedWorker) {
        let worker = worker.borrow();
        let has_ended = worker.machine().stage() >= Stage::Stopped && worker.machine().state().outcome().is_some();
        if let Some(bound) = self.user.bound.as_mut().filter(|it| has_ended && it.uid == worker.machine().uid()) {
            bound.has_ended = true;
            self.judge.refused_bound_pod = worker.is_refused.then_some(bound.uid.clone());
            self.tell_of_cluster();
        }
    }

    /// Mends the typos and the bad versions, and repeats the commands that have failed.
    pub(super) fn tidy_up(&mut self) {
        for app in self.user.apps.keys().copied().collect::<Vec<_>>() {
            self.pass(1000);
            while let Some(bad) = self.user.apps[&app].version.filter(|it| self.flaw(app, it.template).is_some()) {
                self.write_template(app, bad.count);
                self.pass(1000);
            }
            let Desired { version, file, is_confirmed, .. } = &self.user.apps[&app];
            if !is_confirmed || file.as_ref().is_some_and(|file| self.user.files.get(file) == Some(&None)) {
                self.submit(app, *version);
            }
        }
    }

    /// The next agent has only its copies of the files to go by.
    pub(super) fn restart_without_folder(&mut self) {
        self.crash();
        self.set_folder_readable(false);
        self.pass(5000);
    }

    pub(super) fn remove_everything(&mut self) {
        for app in self.user.apps.keys().copied().collect::<Vec<_>>() {
            self.submit(app, None);
            self.pass(1000);
        }
    }

    /// A pod whose record is damaged and whose manifest has changed waits for this, and says so.
    pub(super) fn delete_what_is_left_running(&mut self) {
        let problems = self.core.iter().flat_map(|core| core.problems.list()).map(|it| it.message).collect::<String>();
        let up = self.runtime.sandboxes.iter().filter(|(_, seen)| seen.ready).map(|(labels, _)| labels);
        let named = up.filter(|it| self.judge.lost_records.contains(&it.uid) && problems.contains(&it.uid));
        for Labels { key: PodKey { namespace, name }, place, .. } in named.cloned().collect::<Vec<_>>() {
            self.judge.excuse(place.app);
            self.rollouts.disturb(Some(place.app));
            let key = AnyKey::Known(ObjectKey { kind: spec::Kind::Pod, namespace, name });
            if let Some(Ok(edit)) = self.update(|core, _| core.draft_delete(&[key], &OnDisk::default(), false)) {
                self.commit(edit, true, |_| {});
            }
            self.pass(1000);
            // A Pod that was applied goes with its pod.
            if let Some(Desired { version: version @ Some(_), file: None, .. }) = self.user.apps.get(&App::Pod) {
                self.submit(App::Pod, *version);
            }
            self.pass(CALM_MILLIS);
        }
    }
}
