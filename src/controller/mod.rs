//! Which pods there should be: changes and the time go in, and actions come out. Pure, like `pod/`.
//!
//! A change marks the owners that it bears on, and only those are looked at. Each kind's rule is a function from an
//! object and its pods to a [`Plan`](plan::Plan); `local.rs` chooses the function and carries the plan out.

mod admission;
mod bare_pod;
mod bound;
mod create;
mod cron_job;
mod cron_runs;
mod data;
mod delete;
pub mod eviction;
mod job;
mod kubelet;
mod local;
mod members;
mod named_resources;
mod names;
mod orphans;
mod plan;
mod pods;
mod preflight;
mod queue;
mod replicas;
mod report;
mod resize;
mod rollout;
mod services;
mod template;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use admission::{Capacity, Refusal};
pub use delete::OnDisk;
pub use kubelet::{KubeletPod, KubeletPods};
pub use orphans::{Inventory, Orphan, PodResources};
pub use pods::PodInfo;
pub use preflight::Fetch;
pub use replicas::limits;
pub use report::{CronReport, Obstacle, Report, Rollout, RolloutStage};
pub use services::{SavedAddresses, ServiceReport, Services};

use crate::pod::{Event, Grace, Input, Moment, Now, Values};
use crate::problem::Problem;
use crate::spec::{Object, ObjectKey, Pod, PodKey, TimeZone};
pub use crate::store::JobVerdict;
use crate::store::{Change, CronStatus, KubeletCopy, Origin, Source, Status, Store};
use admission::Admission;
use orphans::Orphans;
use pods::Pods;
use queue::{Owner, Queue, Wait};

/// After this many owners, the pods get their turn.
const MAX_BATCH: usize = 128;

#[derive(Debug, Clone)]
pub struct Settings {
    /// The value of the owner label.
    pub owner_id: String,
    /// The Node's name, if the agent is one.
    pub node_name: Option<String>,
    pub capacity: Capacity,
    /// It also caps the wait before a Job's failed pod is tried again.
    pub max_restart_delay: Duration,
    /// Of the finished pods of a Job that goes on.
    pub max_finished_pods: usize,
    /// How long a new pod with neither a readiness nor a startup probe runs before it replaces another.
    pub min_ready_without_probe: Duration,
    /// Of a CronJob that names none.
    pub time_zone: TimeZone,
}

#[derive(Debug)]
pub enum Action {
    Create(NewPod),
    /// An edit that needs no new pod.
    Update {
        key: PodKey,
        pod: Arc<Pod>,
        origin: Origin,
    },
    Send(PodKey, Input),
    /// Those of a local pod's ConfigMaps, Secrets and claims that exist.
    Provide {
        key: PodKey,
        objects: Vec<Arc<Object>>,
        /// For each container.
        values: Vec<Vec<Values>>,
    },
    /// It is listed under another name. Its own, and its host name, stay.
    Rename {
        from: PodKey,
        to: PodKey,
    },
    SetStatus(ObjectKey, Option<Status>),
    Event(ObjectKey, Box<Event>),
    EndpointsChanged(ObjectKey, EndpointChange),
    /// All the problems that this subject has now.
    Problems(String, Vec<Problem>),
    Request(Request),
}

#[derive(Debug)]
pub struct EndpointChange {
    /// `None` for an address that an Endpoints or EndpointSlice lists.
    pub pod: Option<String>,
    pub address: std::net::Ipv4Addr,
    pub is_added: bool,
    pub cause: &'static str,
}

/// Work that takes time. Each names the method that takes its result.
#[derive(Debug)]
pub enum Request {
    /// The pods of the root dir's other owners: [`Controller::others_read`].
    ReadOthers,
    /// Move its damaged record aside: [`Controller::record_set_aside`].
    SetAside(Orphan),
    /// Stop it, and remove all of it: [`Controller::orphan_removed`].
    Remove(Orphan),
    /// Have the images and claims that a pod would need: [`Controller::fetched`].
    Fetch(Fetch),
}

#[derive(Debug)]
pub struct NewPod {
    pub uid: String,
    pub pod: Arc<Pod>,
    pub origin: Origin,
    pub entry: Entry,
}

#[derive(Debug)]
pub enum Entry {
    Admitted,
    /// Its record is lost, so the runtime has to tell how far it has come.
    Salvaged,
    /// The same for one that a kubelet has begun.
    Inherited(KubeletCopy),
    Refused(Refusal),
}

pub struct Controller {
    /// Off until it is replaced.
    pub services: Services,
    settings: Settings,
    pods: Pods,
    queue: Queue,
    admission: Admission,
    /// `None` where eviction is off.
    evictions: Option<eviction::Evictions>,
    orphans: Orphans,
    kubelet: kubelet::Inheritance,
    jobs: BTreeMap<ObjectKey, Option<JobVerdict>>,
    tracked: BTreeMap<ObjectKey, local::Tracked>,
    /// The stopping pods that have no successor yet, by owner. No other owner takes their room.
    promised: BTreeMap<ObjectKey, Vec<Arc<Pod>>>,
    /// They reach the store at the end of a pass, so each change builds on the last.
    unsent_crons: BTreeMap<ObjectKey, CronStatus>,
    /// The pods whose values could not be told for certain.
    unsure_data: BTreeSet<PodKey>,
    claims: delete::DeletedClaims,
    is_shutting_down: bool,
    actions: Vec<Action>,
}

impl Controller {
    pub fn new(settings: Settings) -> Self {
        Self {
            admission: Admission::new(settings.capacity.clone()),
            settings,
            services: Services::default(),
            pods: Pods::default(),
            queue: Queue::default(),
            evictions: None,
            orphans: Orphans::default(),
            kubelet: Default::default(),
            jobs: BTreeMap::new(),
            tracked: BTreeMap::new(),
            promised: BTreeMap::new(),
            unsent_crons: BTreeMap::new(),
            unsure_data: BTreeSet::new(),
            claims: Default::default(),
            is_shutting_down: false,
            actions: Vec::new(),
        }
    }

    pub fn store_changed(&mut self, change: Change) {
        match change {
            Change::Object(key) => {
                self.pods.object_changed(&key);
                self.services.object_changed(&key);
                self.queue.wake(&Wait::Object(key.clone()));
                self.queue.add(Owner::Local(key));
            }
            Change::Binding(key) => self.queue.add(Owner::Bound(key)),
            Change::Unbound { key, uid, grace } => {
                if self.pods.get(&key).is_some_and(|pod| pod.info.uid == uid) {
                    self.delete_pod(&key, Grace::Seconds(grace));
                }
            }
            Change::Sources => {
                self.pods.mark_stale_data(std::mem::take(&mut self.unsure_data));
                self.queue.wake(&Wait::Sources);
            }
            Change::Problems(subject, problems) => self.actions.push(Action::Problems(subject, problems)),
        }
    }

    /// Takes what there is under this name now.
    pub fn pod_changed(&mut self, key: &PodKey, info: Option<PodInfo>, now: Now) {
        let before = self.pods.get(key).map(|pod| &pod.info);
        if before == info.as_ref() {
            return;
        }
        for PodInfo { origin, .. } in before.into_iter().chain(&info) {
            self.queue.add(Owner::of(key, origin));
            if let Source::CronJob(cron) = &origin.source {
                self.queue.add(Owner::Local(cron.clone()));
            }
        }
        if let Some(gone) = before.filter(|before| info.as_ref().is_none_or(|info| info.uid != before.uid)) {
            self.orphans.pod_gone(&gone.uid);
            self.queue.wake(&Wait::Name(key.clone()));
        }
        if self.admission.pod_changed(key, before, info.as_ref()) {
            self.queue.wake(&Wait::LeavingPods);
            self.queue.wake(&Wait::Room);
        }
        self.evictions.iter_mut().for_each(|it| it.pod_changed(before, info.as_ref(), now.boot));
        self.services.pod_changed(key, info.as_ref());
        self.pods.set(key, info, now);
    }

    /// Apart from [`Self::reconcile`], since endpoints wait for no queue and no disk.
    pub fn update_services(&mut self, store: &Store, now: Now) -> Vec<Action> {
        let mut actions = Vec::new();
        self.services.update(store, now.wall, &mut actions);
        actions
    }

    /// Looks at the owners that are due, oldest first.
    pub fn reconcile(&mut self, store: &Store, now: Now) -> Vec<Action> {
        for _ in 0..MAX_BATCH {
            match self.queue.next(store, now.boot).or_else(|| self.admission.next_with_room()) {
                Some(Owner::Local(key)) => self.reconcile_local(store, &key, now),
                Some(Owner::Bound(key)) => self.reconcile_bound(store, &key, now),
                None => {
                    self.admission.forget_others();
                    self.stop_unwanted_kubelet_pods(store, now);
                    self.remove_orphans(store);
                    break;
                }
            }
        }
        self.provide_data(store);
        let crons = std::mem::take(&mut self.unsent_crons).into_iter();
        self.actions.extend(crons.map(|(key, status)| Action::SetStatus(key, Some(Status::CronJob(status)))));
        std::mem::take(&mut self.actions)
    }

    /// Whether [`Self::reconcile`] has nothing to do right now.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
            && self.actions.is_empty()
            && self.unsent_crons.is_empty()
            && !self.admission.has_pending()
            && !self.orphans.is_due()
            && !self.kubelet.is_due()
            && !self.pods.has_stale_data()
    }

    /// Whether a pod is held back by something that passes by itself.
    pub fn is_about_to_create(&self) -> bool {
        [Wait::Orphans, Wait::OtherOwners, Wait::LeavingPods].iter().any(|what| self.queue.is_awaited(what))
            || (self.queue.is_awaited(&Wait::Room) && !self.promised.is_empty())
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.queue.deadline()
    }

    /// Each Job, with its verdict if it has one.
    pub fn jobs(&self) -> &BTreeMap<ObjectKey, Option<JobVerdict>> {
        &self.jobs
    }

    pub fn report(&self, key: &ObjectKey) -> Option<&Report> {
        self.tracked.get(key)?.report.as_ref()
    }

    /// Of a CronJob, those of its Jobs.
    pub fn pods_of(&self, key: &ObjectKey) -> impl Iterator<Item = &PodKey> {
        self.pods.of_owner(key).map(|(key, _)| key)
    }

    /// The rollout that has yet to replace this pod, or the predecessor beside it.
    pub fn rollout_of(&self, pod: &PodKey) -> Option<&Rollout> {
        let info = &self.pods.get(pod)?.info;
        let Report::Rollout(rollout) = self.report(&info.origin.owner).filter(|_| !info.origin.is_bound())? else {
            return None;
        };
        rollout.outdated.contains(&self.slot_of(info)?.index).then_some(rollout)
    }

    /// The wall clock has jumped.
    pub fn clock_stepped(&mut self) {
        self.queue.wake(&Wait::ClockStep);
    }

    fn emit(&mut self, key: &ObjectKey, event: &mut Event) {
        self.actions.push(Action::Event(key.clone(), Box::new(event.clone())));
    }

    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    /// While the host shuts down, local pods wait and a cluster's are refused.
    pub fn set_shutting_down(&mut self, is_shutting_down: bool) {
        self.is_shutting_down = is_shutting_down;
        self.queue.wake(&Wait::Shutdown);
    }

    pub fn delete_pod(&mut self, key: &PodKey, grace: Grace) {
        self.actions.push(Action::Send(key.clone(), Input::Delete(grace)));
    }

    /// In a cluster, a local pod's name ends in the Node's, since its mirror must be unique there.
    fn name_suffix(&self) -> String {
        self.settings.node_name.as_ref().map(|name| format!("-{name}")).unwrap_or_default()
    }

    fn set_problems(&mut self, owner: &Owner, problems: Vec<Problem>) {
        if self.queue.note_problems(owner, !problems.is_empty()) {
            self.actions.push(Action::Problems(format!("{owner:?}"), problems));
        }
    }
}
