//! Asks what a user would: how often a Job's process ran, which pods run, and what is left over. It looks at the
//! models and at what the agent shows, never inside it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::effects::{DAMAGED, HOME, PODS, folder_of};
use super::objects::{App, Place, Version};
use super::runtime::Labels;
use super::{Kind, World};
use crate::controller::JobVerdict;
use crate::disk::Disk;
use crate::spec::Object;

/// A second of back-off, and the delays of a restart's calls and writes.
const MAX_RESTART_MILLIS: i64 = 5000;

#[derive(Default)]
pub struct Judge {
    /// Each app's template, with the fewest replicas that were asked for with it.
    wanted: BTreeMap<App, (u32, u32)>,
    /// The templates of which the agent may have lost track through no fault of its own.
    excused: BTreeSet<(App, u32)>,
    written: BTreeSet<(App, u32)>,
    runs: BTreeMap<Place, Runs>,
    /// The template of the ConfigMap that each pod was last given.
    data: BTreeMap<String, Option<u32>>,
    pub lost_records: BTreeSet<String>,
    pub refused_bound_pod: Option<String>,
    /// When the agent, the runtime or an object last changed.
    pub disturbed: i64,
}

/// Of one completion of a Job.
#[derive(Default)]
struct Runs {
    started: u32,
    /// Those that failed, or whose exit code the runtime lost.
    doubtful: u32,
    succeeded: u32,
}

impl Judge {
    pub fn note_desired(&mut self, app: App, version: Option<Version>, time: i64) {
        let before = self.wanted.remove(&app);
        if let Some(Version { template, count, .. }) = version {
            let fewest = before.filter(|(same, _)| *same == template).map_or(count, |(_, fewest)| fewest.min(count));
            self.wanted.insert(app, (template, fewest));
            self.written.insert((app, template));
        }
        self.disturbed = time;
    }

    pub fn excuse(&mut self, app: App) {
        self.excused.extend(self.written.range((app, 0)..=(app, u32::MAX)));
    }

    pub fn note_data(&mut self, uid: String, objects: &[Arc<Object>]) {
        let template = objects
            .iter()
            .find_map(|it| if let Object::ConfigMap(map) = &**it { map.data["template"].parse().ok() } else { None });
        self.data.insert(uid, template);
    }

    pub fn data_of(&self, uid: &str) -> Option<Option<u32>> {
        self.data.get(uid).copied()
    }

    pub fn is_to_stay(&self, Labels { uid, place, .. }: &Labels) -> bool {
        self.is_wanted(*place) && !place.app.is_job() && !self.is_excused(*place) && !self.lost_records.contains(uid)
    }

    pub fn is_excused(&self, place: Place) -> bool {
        self.excused.contains(&(place.app, place.template))
    }

    fn failures(&self, app: App, template: u32) -> u32 {
        self.runs.iter().filter(|(it, _)| (it.app, it.template) == (app, template)).map(|(_, runs)| runs.doubtful).sum()
    }

    fn is_wanted(&self, Place { app, template, index }: Place) -> bool {
        self.wanted.get(&app).is_some_and(|&(wanted, fewest)| wanted == template && index < fewest)
    }
}

impl World {
    pub(super) fn judge_start(&mut self, labels @ Labels { key, place, uid }: &Labels) {
        self.trace(format_args!("{} starts: {place:?}", key.name));
        self.judge_devices(labels);
        let lost = &self.judge.lost_records;
        let recorded = || self.runtime.running().map(|it| &it.labels).filter(|it| !lost.contains(&it.uid));
        let is_twin = |it: &&Labels| it.uid == *uid || (!lost.contains(uid) && !self.may_overlap(it.place, *place));
        assert!(recorded().filter(is_twin).count() <= 1, "{key} runs twice at once");
        assert!(recorded().count() <= self.rates.max_pods, "{key} starts on a full node");
        if place.app == App::CronJob {
            self.judge_tick(labels);
        }
        let judge = &mut self.judge;
        if place.app.is_job() && !judge.is_excused(*place) {
            let runs = judge.runs.entry(*place).or_default();
            assert!(runs.started == runs.doubtful, "the process of {key} runs again after it has succeeded");
            runs.started += 1;
            assert!(
                runs.started <= place.app.backoff_limit().unwrap_or(0) + 1,
                "{key} runs more often than its backoffLimit allows"
            );
        }
    }

    pub(super) fn judge_exit(&mut self, Labels { key, place, .. }: &Labels, code: i32, is_code_lost: bool) {
        self.trace(format_args!("{} exits with {code}", key.name));
        let runs = self.judge.runs.entry(*place).or_default();
        runs.succeeded += u32::from(code == 0);
        runs.doubtful += u32::from(code != 0 || is_code_lost);
    }

    /// If so, a pod of the template that is wanted may be a predecessor.
    pub(super) fn may_be_restarted(&self, app: App) -> bool {
        app.is_workload() && self.user.variant.restarts_on_change && self.user.apps.contains_key(&App::ConfigMap)
    }

    /// The agent signals or kills a process.
    pub(super) fn judge_stop(&self, Labels { key, uid, place }: &Labels) {
        let judge = &self.judge;
        let has_failed =
            place.app.backoff_limit().is_some_and(|limit| judge.failures(place.app, place.template) > limit);
        // A record that is only damaged still protects its pod.
        let is_unrecorded =
            judge.lost_records.contains(uid) && !self.disk.exists(&folder_of(key, uid).join("record.json"));
        let is_wanted = match place.app {
            App::CronJob => judge.wanted.contains_key(&App::CronJob) && self.user.variant.concurrency != "Replace",
            _ => judge.is_wanted(*place),
        };
        let has_cause =
            !is_wanted || self.may_be_restarted(place.app) || has_failed || judge.is_excused(*place) || is_unrecorded;
        assert!(has_cause, "{key} is stopped, though the user still wants it");
    }

    /// Whatever the disk does, a container that has crashed comes back.
    pub(super) fn expect_restart(&mut self, Labels { key, uid, place }: Labels) {
        let (crashed, rates) = (self.time, &self.rates);
        // A pod that has lost its record waits for a new one, like a new pod.
        if place.app.is_job()
            || place.app == App::CronJob
            || self.flaw(place.app, place.template).is_some()
            || rates.call_faults + rates.lost_events > 0
            || self.judge.lost_records.contains(&uid)
        {
            return;
        }
        self.schedule(Kind::Agent, MAX_RESTART_MILLIS, move |world| {
            let judge = &world.judge;
            let are_both_up = world.core.is_some() && !world.runtime.is_down;
            let is_due = judge.disturbed < crashed && judge.is_wanted(place) && are_both_up;
            let has_restarted =
                judge.runs[&place].doubtful > 1 || world.runtime.running().any(|it| it.labels.uid == uid);
            assert!(!is_due || has_restarted, "{key} is not restarted");
        });
    }

    /// After the calm, all that is asked for runs or has run, as far as there is room.
    pub(super) fn judge_outcome(&self) {
        let running = self.runtime.running().map(|container| &container.labels);
        let running: Vec<&Labels> = running.filter(|it| it.place.app != App::CronJob).collect();
        let is_full = running.len() >= self.rates.max_pods;
        for Labels { key, place, .. } in &running {
            let wanted = self.user.apps[&place.app].version.filter(|it| place.index < it.count && !place.app.is_job());
            // A replica that has no room holds up a rollout.
            assert!(
                wanted.is_some_and(|it| it.template == place.template || is_full),
                "{key} runs, though nobody wants it"
            );
        }
        let settings = self.user.apps.get(&App::ConfigMap).and_then(|desired| desired.version).map(|it| it.template);
        for Labels { key, uid, .. } in running.iter().filter(|it| it.place.app == App::StatefulSet) {
            assert_eq!(self.judge.data.get(uid), Some(&settings), "{key} has an old ConfigMap");
            let is_due = self.user.variant.restarts_on_change && !is_full && !self.judge.lost_records.contains(uid);
            assert!(!is_due || self.rollouts.started_with[uid] == settings, "{key} is not restarted for its ConfigMap");
        }
        for version @ Version { app, template, count, .. } in
            self.user.apps.values().filter_map(|desired| desired.version)
        {
            let runs = |index| running.iter().any(|it| it.place == Place { app, template, index });
            match app {
                App::ConfigMap | App::Service | App::CronJob => {}
                App::Job | App::JobWithoutRetries => self.judge_job(version, is_full),
                App::Bound if self.judge.refused_bound_pod == Some(crate::store::derive_uid(&template)) => {}
                _ => {
                    assert!(is_full || (0..count).all(runs), "not all of {version:?} runs");
                    let names = running.iter().filter(|it| it.place.app == app).map(|it| {
                        let worker = self.core.as_ref().and_then(|core| core.workers.get(&it.key));
                        worker.is_some_and(|worker| worker.borrow().machine().uid() == it.uid)
                    });
                    assert!(
                        names.clone().count() <= count as usize && names.clone().all(|it| it),
                        "{app:?} has a predecessor left"
                    );
                }
            }
        }
    }

    fn judge_job(&self, version @ Version { app, template, count, .. }: Version, is_full: bool) {
        let key = version.document().key;
        let verdict = self.core.as_ref().and_then(|core| core.controller.jobs().get(key.known()?)?.clone());
        let place = |index| Place { app, template, index };
        let has_succeeded = |index| self.judge.runs.get(&place(index)).is_some_and(|runs| runs.succeeded > 0);
        match verdict {
            None => assert!(is_full, "{key} never finishes"),
            Some(JobVerdict::Complete) => {
                assert!((0..count).all(has_succeeded), "{key} is complete, though not all of it has run")
            }
            Some(JobVerdict::Failed { .. }) => {
                let has_cause = self.judge.failures(app, template) > app.backoff_limit().unwrap_or(0);
                assert!(
                    has_cause || self.judge.is_excused(place(0)),
                    "{key} has failed, though its processes have not"
                );
            }
        }
    }

    /// After the user has removed everything.
    pub(super) fn judge_leftovers(&self) {
        let (core, runtime) = (self.core.as_ref().expect("the agent is up"), &self.runtime);
        let mut left: Vec<String> = core.workers.all().map(|worker| format!("pod {}", worker.borrow().key)).collect();
        left.extend(runtime.sandboxes.iter().map(|(labels, _)| format!("sandbox of {}", labels.key)));
        left.extend(
            runtime
                .cgroups
                .iter()
                .filter(|uid| !self.judge.lost_records.contains(*uid))
                .map(|uid| format!("cgroup of {uid}")),
        );
        left.extend(core.problems.list().iter().map(|problem| format!("{problem:?}")));
        let folders = [PODS, DAMAGED, "/home/sources", "/home/status"];
        left.extend(
            self.disk
                .all_below(HOME)
                .into_iter()
                .filter(|it| !folders.contains(&it.as_str()) && !it.starts_with(DAMAGED)),
        );
        assert!(left.is_empty(), "left over: {left:?}");
        assert!(core.deadline() == core.runtime_state.deadline(), "an idle agent has a timer");
    }
}
