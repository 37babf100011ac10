//! One owner's pods on one containerd: what the agent and `run` both are.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify, Semaphore, watch};

use super::assignments::Assignments;
use super::catalog::Catalog;
use super::disk::Disk;
use super::history::{self, PodEvent};
use super::supervisor::Conclusions;
use super::unreadable::Unreadable;
use super::{PodHandle, blocking};
use crate::config::CgroupDriver;
use crate::host::Host;
use crate::pod::{Event, Id, Input, Moment};
use crate::runtime::{Connection, Runtime, RuntimeEvent};
use crate::spec::{Kind, Meta, ObjectKey, Pod};
use crate::{clock, metrics};

/// Exits of containers that no pod knows yet, or that are someone else's.
const MAX_UNCLAIMED: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodKey {
    pub namespace: String,
    pub name: String,
}

impl PodKey {
    pub fn of(pod: &Pod) -> Self {
        Self::of_meta(&pod.metadata)
    }

    pub fn of_meta(meta: &Meta) -> Self {
        Self { namespace: meta.namespace.clone(), name: meta.name.clone() }
    }

    pub(super) fn named(key: &ObjectKey) -> Self {
        Self { namespace: key.namespace.clone(), name: key.name.clone() }
    }

    pub fn not_found(&self) -> String {
        format!("there is no pod {:?} in namespace {}; `podward get -A` lists the pods", self.name, self.namespace)
    }
}

impl fmt::Display for PodKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Something wrong that is not one pod's state, such as a refused file. It is logged once and shown while it lasts.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub event: String,
    pub message: String,
    pub cause: String,
}

impl Problem {
    pub fn new(event: &str, message: String, cause: impl ToString) -> Self {
        Self { event: event.to_owned(), message, cause: cause.to_string() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Link {
    Untried,
    Up,
    Down { since: Moment },
}

/// Hears of each event, and returns whether it wants the next.
type Listener = Box<dyn FnMut(&PodHandle, &PodEvent) -> bool>;

pub struct Node {
    pub host: Arc<Host>,
    pub connection: Rc<Connection>,
    pub(super) owner: String,
    pub(super) disk: Disk,
    pub(super) pods: RefCell<BTreeMap<PodKey, Rc<PodHandle>>>,
    pub(super) catalog: RefCell<Catalog>,
    pub(super) assignments: RefCell<Assignments>,
    pub(super) unreadable: RefCell<Vec<Unreadable>>,
    pub(super) conclusions: RefCell<Conclusions>,
    /// What other tasks have found wrong, by whom it concerns.
    pub(super) reported: RefCell<BTreeMap<String, Problem>>,
    /// The UIDs of pods without a record that are being removed.
    pub(super) collecting: RefCell<BTreeSet<String>>,
    /// One `apply` or `delete` at a time.
    pub(super) editing: Mutex<()>,
    /// Places for sandboxes that are being made.
    pub(super) building: Semaphore,
    /// Asks the supervisor for another pass.
    pub(super) review: Notify,
    pub(super) runtime_returned: Notify,
    pub(super) shims_in_doubt: Notify,
    /// Since the histories were last pruned.
    pub(super) has_lost_a_pod: Cell<bool>,
    pub(super) image_pulled: Notify,
    pub(super) is_shutting_down: Cell<bool>,
    changes: watch::Sender<()>,
    link: Cell<Link>,
    driver: Cell<CgroupDriver>,
    unclaimed: RefCell<VecDeque<(Id, Input)>>,
    listeners: RefCell<Vec<Listener>>,
}

impl Node {
    /// Takes over the pods on record. Nothing is deleted until the node [runs](Self::run).
    pub fn open(host: Host, connection: Rc<Connection>) -> Rc<Self> {
        let node = Rc::new(Self {
            owner: host.layout.owner_id(),
            catalog: RefCell::new(Catalog::load(host.layout.sources())),
            host: Arc::new(host),
            connection,
            disk: Disk::start(),
            pods: RefCell::default(),
            assignments: RefCell::default(),
            unreadable: RefCell::default(),
            conclusions: RefCell::default(),
            reported: RefCell::default(),
            collecting: RefCell::default(),
            editing: Mutex::new(()),
            building: Semaphore::new(std::thread::available_parallelism().map_or(2, usize::from).max(2)),
            review: Notify::new(),
            runtime_returned: Notify::new(),
            shims_in_doubt: Notify::new(),
            has_lost_a_pod: Cell::new(true),
            image_pulled: Notify::new(),
            is_shutting_down: Cell::new(false),
            changes: watch::Sender::new(()),
            link: Cell::new(Link::Untried),
            driver: Cell::new(CgroupDriver::Cgroupfs),
            unclaimed: RefCell::default(),
            listeners: RefCell::default(),
        });
        node.recover_pods();
        node
    }

    /// Keeps the pods in step with the catalog and the runtime, for ever.
    pub async fn run(self: &Rc<Self>) -> ! {
        tokio::select! {
            never = self.connection.monitor(|news| self.hear(news)) => never,
            never = self.supervise() => never,
            never = self.relist_regularly() => never,
            never = self.end_shims_when_in_doubt() => never,
            never = self.rotate_logs_regularly() => never,
        }
    }

    pub fn runtime(&self) -> &Runtime {
        &self.connection.runtime
    }

    pub fn is_runtime_up(&self) -> bool {
        self.link.get() == Link::Up
    }

    /// How long containerd has not answered.
    pub fn runtime_silence(&self) -> Option<Duration> {
        if let Link::Down { since } = self.link.get() { Some(clock::now().boot.since(since)) } else { None }
    }

    /// Whether the pods' states have been checked against the runtime, or cannot be.
    pub fn has_recovered(&self) -> bool {
        match self.link.get() {
            Link::Untried => false,
            Link::Up => self.pods.borrow().values().all(|pod| pod.machine().is_current()),
            Link::Down { .. } => true,
        }
    }

    pub(super) fn cgroup_driver(&self) -> CgroupDriver {
        self.driver.get()
    }

    pub fn pods(&self) -> Vec<Rc<PodHandle>> {
        self.pods.borrow().values().cloned().collect()
    }

    pub fn pod(&self, key: &PodKey) -> Option<Rc<PodHandle>> {
        self.pods.borrow().get(key).cloned()
    }

    /// Waits until `found` gives something. It is asked again after every change.
    pub async fn until<T>(&self, mut found: impl FnMut() -> Option<T>) -> T {
        let mut changes = self.changes();
        loop {
            if let Some(found) = found() {
                return found;
            }
            // The sender lives as long as `self`.
            let _ = changes.changed().await;
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(super) fn note_change(&self) {
        self.changes.send_replace(());
    }

    pub fn listen(&self, listener: impl FnMut(&PodHandle, &PodEvent) -> bool + 'static) {
        self.listeners.borrow_mut().push(Box::new(listener));
    }

    /// Waits for the writes that have been handed in so far.
    pub async fn disk_caught_up(&self) {
        // A write that failed has been reported by whoever asked for it.
        let _ = self.disk.submit(|| Ok(())).await;
    }

    /// The events on disk, of one pod or of all, up to this instant.
    pub fn history(&self, key: Option<&PodKey>) -> impl Future<Output = Vec<PodEvent>> + use<> {
        let folder = self.host.layout.history();
        let (file, written) = (key.map(|key| history::file_of(&folder, key)), self.disk.submit(|| Ok(())));
        async move {
            let _ = written.await;
            blocking(move || {
                file.map_or_else(|| history::files_in(&folder), |file| vec![file])
                    .iter()
                    .flat_map(|file| history::read(file))
                    .collect()
            })
            .await
        }
    }

    /// Tells everyone that a pod has changed, and how.
    pub(super) fn announce(&self, pod: &PodHandle, events: Vec<Event>) {
        let PodKey { namespace, name } = &pod.key;
        let stamp =
            |event| PodEvent { event, namespace: namespace.clone(), pod: name.clone(), uid: pod.host.uid.clone() };
        let events: Vec<PodEvent> = events.into_iter().map(stamp).collect();
        for event in &events {
            event.log();
            metrics::count_event(&event.event);
            self.listeners.borrow_mut().retain_mut(|listener| listener(pod, event));
        }
        if !events.is_empty() {
            let file = history::file_of(&self.host.layout.history(), &pod.key);
            // A failing disk is reported through the record.
            drop(self.disk.submit(move || history::append(&file, &events)));
        }
        // Only a workload, or a pod that waits for room, depends on how another pod fares.
        if pod.origin().owner.kind != Kind::Pod || pod.machine().state().has_ended() {
            self.review.notify_one();
        }
        pod.changed.notify_one();
        self.note_change();
    }

    /// Shows a problem until it is set to `None`.
    pub fn set_problem(&self, subject: &str, problem: Option<Problem>) {
        let mut problems = self.reported.borrow_mut();
        let before = match problem.clone() {
            Some(problem) => problems.insert(subject.to_owned(), problem),
            None => problems.remove(subject),
        };
        if before != problem {
            self.review.notify_one();
        }
    }

    pub(super) fn forget(&self, key: &PodKey) {
        self.pods.borrow_mut().remove(key);
        self.has_lost_a_pod.set(true);
        self.review.notify_one();
        self.note_change();
    }

    pub(super) fn link_as_input(&self) -> Input {
        match self.link.get() {
            Link::Untried => Input::Tick,
            Link::Up => Input::RuntimeBack,
            Link::Down { since } => Input::RuntimeLost { silent_for: clock::now().boot.since(since) },
        }
    }

    fn set_link(&self, link: Link) {
        self.link.set(link);
        self.pods.borrow().values().for_each(|pod| pod.send(self.link_as_input()));
        self.note_change();
    }

    fn hear(&self, news: RuntimeEvent) {
        let now = clock::now();
        match news {
            RuntimeEvent::Back(facts) => {
                let away = match self.link.get() {
                    Link::Down { since } => Some(now.boot.since(since)),
                    _ => None,
                };
                let elapsed_ms = away.map(|away: Duration| away.as_millis() as u64);
                tracing::info!(event = "runtime_available", elapsed_ms, "connected to {}", facts.version);
                if self.host.config.cgroup_driver.is_some_and(|configured| configured != facts.cgroup_driver) {
                    let message = format!(
                        "cgroupDriver is overruled: containerd uses {}, and so does podward",
                        facts.cgroup_driver
                    );
                    tracing::warn!(event = "config_ignored", message);
                }
                self.driver.set(facts.cgroup_driver);
                self.set_link(Link::Up);
                self.runtime_returned.notify_one();
            }
            RuntimeEvent::Lost { silent_for, why } => {
                tracing::error!(
                    event = "runtime_unavailable",
                    cause = why,
                    "waiting for containerd; running pods are left alone"
                );
                self.set_link(Link::Down { since: now.boot.minus(silent_for) });
            }
            RuntimeEvent::Exited { id, code, at } => {
                metrics::count_event_lag(now.wall.since(at));
                self.route(id.clone(), Input::Exited { id, code, at });
            }
            RuntimeEvent::OutOfMemory { id } => self.route(id.clone(), Input::OutOfMemory { id }),
        }
    }

    fn route(&self, id: Id, input: Input) {
        if let Some(pod) = self.pods.borrow().values().find(|pod| pod.machine().knows(&id)) {
            return pod.send(input);
        }
        let mut unclaimed = self.unclaimed.borrow_mut();
        if unclaimed.len() == MAX_UNCLAIMED {
            unclaimed.pop_front();
        }
        unclaimed.push_back((id, input));
    }

    /// An event can come before the listing that tells a pod of its container.
    pub(super) fn hand_over_unclaimed(&self, pod: &PodHandle) {
        self.unclaimed.borrow_mut().retain(|(id, input)| {
            let is_claimed = pod.machine().knows(id);
            if is_claimed {
                pod.send(input.clone());
            }
            !is_claimed
        });
    }
}
