//! What a user expects of a rollout: bad versions, how many replicas serve throughout, and which pods never overlap.

use std::collections::{BTreeMap, BTreeSet};

use super::World;
use super::objects::{App, Place, Strategy, Version};
use super::runtime::Labels;
use crate::pod::Id;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flaw {
    Crashes,
    NoImage,
}

#[derive(Default)]
pub struct Rollouts {
    /// The workloads whose replicas have all served, with their number, until something other than a rollout takes one.
    whole: BTreeMap<App, u32>,
    signalled: BTreeSet<Id>,
    /// The template of the ConfigMap with which each pod's container was made.
    pub started_with: BTreeMap<String, Option<u32>>,
}

impl Rollouts {
    pub fn disturb(&mut self, app: Option<App>) {
        self.whole.retain(|whole, _| app.is_some_and(|app| app != *whole));
    }
}

impl World {
    pub(super) fn flaw(&self, app: App, template: u32) -> Option<Flaw> {
        // A crash that is not heard of for half a minute looks like a good version to anyone.
        let flaws = [None, Some(Flaw::Crashes).filter(|_| self.rates.hears_of_crashes), None, Some(Flaw::NoImage)];
        flaws[template as usize % flaws.len()].filter(|_| self.rates.has_bad_versions && app.is_workload())
    }

    fn serving(&self, app: App, count: u32) -> u32 {
        let serves = |id, Place { app: own, template, index }| {
            own == app && index < count && self.flaw(app, template).is_none() && !self.rollouts.signalled.contains(id)
        };
        let serving = self.runtime.running().filter(|it| serves(&it.seen.id, it.labels.place));
        serving.map(|it| it.labels.place.index).collect::<BTreeSet<_>>().len() as u32
    }

    /// Before each edit, the user looks whether all is up and at rest.
    pub(super) fn look_at_workloads(&mut self) {
        for version @ Version { app, template, count, .. } in self.user.apps.values().filter_map(|it| it.version) {
            let Some(core) = self.core.as_ref().filter(|core| core.is_settled() && app.is_workload()) else { continue };
            let is_stored = core
                .store
                .holder(&version.document().key)
                .is_some_and(|it| it.json().is_some_and(|json| json.get() == version.document().json.get()));
            let is_at_rest = core
                .workers
                .all()
                .map(|it| it.borrow())
                .filter(|it| Place::of(it.machine().pod()).app == app)
                .all(|it| {
                    let progress = it.machine().progress();
                    let is_ready = progress.ready_since.is_some() && !progress.is_in_doubt;
                    is_ready && it.machine().deletion().is_none() && Place::of(it.machine().pod()).template == template
                });
            if is_stored && is_at_rest && core.store.is_written() && self.serving(app, count) == count {
                self.rollouts.whole.insert(app, count);
            }
        }
    }

    /// The agent signals or kills a process.
    pub(super) fn judge_availability(&mut self, id: &Id, Labels { key, place, .. }: &Labels) {
        self.rollouts.signalled.insert(id.clone());
        let Some(&count) = self.rollouts.whole.get(&place.app) else { return };
        let allowed = match (place.app, self.user.variant.strategy) {
            (App::Deployment, Strategy::Recreate) => count,
            (App::Deployment, Strategy::Default) if self.rates.max_pods > 20 && !self.user.has_cluster() => 0,
            _ => 1,
        };
        let serving = self.serving(place.app, count);
        assert!(serving + allowed >= count, "{key} is stopped, which leaves {serving} of {count} replicas");
    }

    /// Whether the two may run at one time.
    pub(super) fn may_overlap(&self, one: Place, other: Place) -> bool {
        let variant = self.user.variant;
        match (one.app, variant.strategy) {
            _ if one.app != other.app => true,
            (App::CronJob, _) => variant.concurrency == "Allow",
            (App::Deployment, Strategy::Recreate) if one.template != other.template => false,
            (App::Deployment, Strategy::Default | Strategy::Both) => true,
            _ => one.index != other.index,
        }
    }
}
