//! Wiring and recovery. `core.rs` joins the store, the controller and the workers without I/O. An [`Agent`] feeds that
//! from the real world, and `effects.rs` carries out what it asks for. All of it runs on one thread.

mod bad_disk;
mod core;
mod csi;
mod devices;
mod disk_pressure;
mod edit;
mod effects;
#[cfg(test)]
mod format_tests;
mod hand_over;
mod host_ports;
mod housekeeping;
mod image_folder;
mod image_users;
mod images;
mod network;
mod objects;
mod pressure;
mod recovery;
mod runs;
mod runtime_state;
mod shutdown;
mod sources;
mod why;

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use edit::ObjectSummary;
pub use hand_over::unfinished_pods;
pub use image_folder::ImportOutcome;
pub use image_users::ImageDemand;
pub use runs::{Run, collect_dead_runs};
use tokio::sync::{Mutex, Notify, watch};

use self::bad_disk::UnrecordedChoice;
pub use self::core::{Core, Purpose};
#[cfg(test)]
pub use self::core::{Effect, Settings};
#[cfg(test)]
pub use self::recovery::Saved;
use crate::blocking::blocking;
use crate::controller::{self, Capacity};
use crate::disk::{Disk, ReadOnly};
use crate::host::{DISK, Host, Resolved, SecretHistory};
use crate::pod::{self, Now};
use crate::problem::Problem;
use crate::runtime::{Connection, Runtime};
use crate::spec::{PodKey, Resource, TimeZone};
use crate::worker::io::{History, Performer, PodEvent, PodHandle, rotate_logs_regularly};
use crate::{clock, worker};

/// A Job that goes on keeps this many, besides its first.
const MAX_FINISHED_PODS: usize = 100;
const MIN_READY_WITHOUT_PROBE: Duration = Duration::from_secs(2);

/// Hears of each event, and returns whether it wants the next.
type Listener = Box<dyn FnMut(Option<&PodHandle>, &PodEvent) -> bool>;

/// One owner's pods on one containerd: what the daemon and `run` both are.
pub struct Agent {
    pub host: Arc<Host>,
    pub history: Rc<History>,
    core: RefCell<Core>,
    performer: Performer,
    /// By their own names and their UIDs, which no renaming changes.
    pods: RefCell<BTreeMap<(PodKey, String), Rc<PodHandle>>>,
    folder: OnceCell<sources::Folder>,
    listeners: RefCell<Vec<Listener>>,
    changes: watch::Sender<()>,
    /// The core's deadline may have moved.
    wake: Notify,
    /// One `apply` or `delete` at a time.
    editing: Mutex<()>,
    network: network::Network,
    devices: devices::DevicePlugins,
    hung_writes: Cell<usize>,
    unrecorded_choice: Arc<UnrecordedChoice>,
}

impl Agent {
    /// Takes over the pods on record. Nothing is done to them until the agent [runs](Self::run).
    pub async fn open(host: Host, connection: Rc<Connection>) -> Rc<Self> {
        Self::open_for(Purpose::RunPods, host, connection).await
    }

    pub async fn open_for(purpose: Purpose, host: Host, connection: Rc<Connection>) -> Rc<Self> {
        let (layout, host) = (host.layout.clone(), Arc::new(host));
        let (choice, do_writes_hang) = (connection.choice.clone(), bad_disk::do_writes_hang(&layout).await);
        let own = host.clone();
        let (owner_id, (saved, devices), addresses, recalled, secrets, (cores, zone), choice) = blocking(move || {
            let disk: &dyn Disk = if do_writes_hang { &ReadOnly(DISK) } else { DISK };
            let mut saved =
                recovery::Saved::load(disk, layout.home(), &layout.pods(), &layout.damaged(), clock::now().wall);
            let devices;
            (devices, saved.devices) = devices::DevicePlugins::load(&own, disk);
            let recalled =
                saved.records.iter().filter(|(_, record, _)| record.origin.is_bound()).filter_map(|(_, record, _)| {
                    let key = PodKey::of(&record.pod);
                    Resolved::recall(&layout.pods().join(key.folder_name(&record.uid))).map(|resolved| (key, resolved))
                });
            let recalled: Vec<_> = recalled.collect();
            let secrets = saved.records.iter().filter_map(|(name, record, _)| {
                let key = PodKey::of(&record.pod);
                SecretHistory::recall(&layout.pods().join(key.folder_name(&record.uid))).map(|it| (name.clone(), it))
            });
            let secrets: Vec<_> = secrets.collect();
            let cores = std::thread::available_parallelism().map_or(2, usize::from);
            let addresses = network::saved_addresses(&own, disk);
            (
                layout.owner_id(disk),
                (saved, devices),
                addresses,
                recalled,
                secrets,
                (cores, clock::zone()),
                UnrecordedChoice::new(choice, layout),
            )
        })
        .await;
        let mut core = Core::open(saved, settings(&host, &owner_id, zone, addresses, purpose), clock::now());
        core.controller.set_huge_pages(host.huge_pages.clone());
        if host.succeeds_kubelet() {
            core.controller.expect_kubelet_pods(&host.name);
        }
        let mut performer = Performer::new(connection, owner_id, cores);
        performer.is_handing_over = purpose == Purpose::HandOver;
        let agent = Rc::new(Self {
            core: RefCell::new(core),
            history: History::new(host.layout.history()),
            performer,
            host,
            pods: RefCell::default(),
            folder: OnceCell::new(),
            listeners: RefCell::default(),
            changes: watch::Sender::new(()),
            wake: Notify::new(),
            editing: Mutex::new(()),
            network: Default::default(),
            devices,
            hung_writes: Cell::new(0),
            unrecorded_choice: Arc::new(choice),
        });
        agent.update(Core::tick);
        secrets.into_iter().for_each(|(key, it)| _ = agent.pod(&key).map(|pod| pod.host.restore_secret_history(it)));
        recalled.into_iter().for_each(|(key, resolved)| _ = agent.pod(&key).map(|pod| pod.take_data(Ok(resolved))));
        // The last agent may have died between a change and the files that follow from it.
        agent.pods().iter().for_each(PodHandle::refresh_volumes);
        agent
    }

    /// Keeps the pods in step with the store and the runtime, for ever.
    pub async fn run(self: &Rc<Self>) -> ! {
        let reachable_pods = || if self.is_runtime_up() { self.pods() } else { Vec::new() };
        tokio::select! {
            never = self.follow_runtime() => never,
            never = self.run_timers() => never,
            never = clock::on_each_step(|| self.update(Core::tick)) => never,
            never = self.end_forgotten_shims() => never,
            never = self.prune_histories() => never,
            never = self.connection().keep_up() => never,
            never = self.watch_host_ports() => never,
            never = Box::pin(self.follow_services()) => never,
            never = rotate_logs_regularly(self.runtime(), &self.host.config.logs, reachable_pods) => never,
        }
    }

    async fn run_timers(self: &Rc<Self>) -> ! {
        loop {
            let deadline = self.core().deadline();
            tokio::select! {
                biased;
                () = clock::sleep_until(deadline) => {
                    self.update(Core::tick);
                    // A burst of changes becomes one look, and a long one lets the pods' calls in between.
                    tokio::task::yield_now().await;
                }
                () = self.wake.notified() => {}
            }
        }
    }

    /// The one way to change the core.
    pub fn update<T>(self: &Rc<Self>, change: impl FnOnce(&mut Core, Now) -> T) -> T {
        let (now, mut core) = (clock::now(), self.core.borrow_mut());
        core.store.time = Some(now.wall);
        let (before, result, effects) = (core.deadline(), change(&mut core, now), core.take_effects(now));
        if core.deadline() != before {
            self.wake.notify_one();
        }
        drop(core);
        effects.for_each(|effect| self.carry_out(effect));
        result
    }

    pub fn core(&self) -> Ref<'_, Core> {
        self.core.borrow()
    }

    pub fn send(self: &Rc<Self>, pod: &PodHandle, input: pod::Input) {
        self.update(|core, now| core.workers.send(&pod.worker, worker::Input::Pod(input), now));
    }

    pub fn connection(&self) -> &Rc<Connection> {
        &self.performer.connection
    }

    pub fn runtime(&self) -> &Runtime {
        self.performer.runtime()
    }

    pub fn cgroup_driver(&self) -> crate::config::CgroupDriver {
        self.performer.cgroup_driver.get()
    }

    pub fn is_runtime_up(&self) -> bool {
        self.core().runtime_state.is_up()
    }

    /// How long containerd has not answered.
    pub fn runtime_silence(&self) -> Option<Duration> {
        self.core().runtime_state.down_since().map(|since| clock::now().boot.since(since))
    }

    pub fn pods(&self) -> Vec<Rc<PodHandle>> {
        let mut pods: Vec<_> = self.pods.borrow().values().cloned().collect();
        pods.sort_by(|a, b| a.worker.borrow().key.cmp(&b.worker.borrow().key));
        pods
    }

    pub fn pod(&self, key: &PodKey) -> Option<Rc<PodHandle>> {
        self.handle_of(self.core().workers.get(key)?)
    }

    fn handle_of(&self, worker: &worker::SharedWorker) -> Option<Rc<PodHandle>> {
        let worker = worker.borrow();
        self.pods.borrow().get(&(PodKey::of(worker.machine().pod()), worker.machine().uid().to_owned())).cloned()
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.core().problems.list()
    }

    /// Shows a problem until it is set to `None`.
    pub fn set_problem(&self, subject: &str, problem: Option<Problem>) {
        if self.core.borrow_mut().problems.set(subject.to_owned(), Vec::from_iter(problem)) {
            self.changes.send_replace(());
        }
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

    pub fn listen(&self, mut listener: impl FnMut(&PodHandle, &PodEvent) -> bool + 'static) {
        self.listen_to_all(move |pod, event| pod.is_none_or(|pod| listener(pod, event)));
    }

    /// Only the first listener is heard.
    pub fn listen_to_steps(&self, listener: impl Fn(&PodHandle, usize, crate::worker::io::LaunchStep) + 'static) {
        self.performer.step_listener.get_or_init(|| Box::new(listener));
    }

    /// To the events of the pods' owners too.
    pub fn listen_to_all(&self, listener: impl FnMut(Option<&PodHandle>, &PodEvent) -> bool + 'static) {
        self.listeners.borrow_mut().push(Box::new(listener));
    }

    /// Waits until the pods' states as of this call are on record, so that no crash takes back what a reader is told of
    /// them. A slow disk holds this up no longer than it holds up a pod.
    pub async fn until_recorded(&self, pods: &[Rc<PodHandle>]) {
        let states: Vec<_> =
            pods.iter().filter_map(|pod| Some((pod, pod.worker.borrow().unrecorded_state()?))).collect();
        self.until(|| states.iter().all(|(pod, state)| pod.worker.borrow().has_acted_on(*state)).then_some(())).await;
    }

    /// Waits until a restart of the agent would lose nothing. On a failing disk that is never.
    pub async fn until_written(self: &Rc<Self>) {
        const POLL_INTERVAL: Duration = Duration::from_millis(5);
        while !(self.core().store.is_written()
            && self.core().devices.is_written()
            && self.core().workers.all().all(|it| it.borrow().is_recorded()))
        {
            // At the exit, nothing else does this any more.
            self.update(Core::start_writes);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let _ = self.history.catch_up().await;
    }
}

fn settings(
    host: &Host,
    owner_id: &str,
    time_zone: TimeZone,
    addresses: Option<controller::SavedAddresses>,
    purpose: Purpose,
) -> core::Settings {
    let config = &host.config;
    let capacity = Capacity {
        pods: config.max_pods,
        millicores: host.allocatable(Resource::Cpu),
        memory: host.allocatable(Resource::Memory),
        storage: match config.eviction_policy() {
            Some(policy) if policy.enforces_storage_limits => host.allocatable(Resource::EphemeralStorage),
            _ => u64::MAX,
        },
        allowed_unsafe_sysctls: config.allowed_unsafe_sysctls.clone(),
    };
    let controller = controller::Settings {
        owner_id: owner_id.to_owned(),
        node_name: config.cluster.kubeconfig.as_ref().map(|_| host.name.clone()),
        capacity,
        max_restart_delay: config.pods.max_restart_delay,
        max_finished_pods: MAX_FINISHED_PODS,
        min_ready_without_probe: MIN_READY_WITHOUT_PROBE,
        time_zone,
    };
    core::Settings {
        controller,
        boot_id: host.boot_id.as_str().into(),
        logs_dir: config.logs.dir.clone(),
        addresses,
        purpose,
    }
}
