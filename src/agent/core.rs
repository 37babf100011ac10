//! The store, the controller and the workers, joined. It does no I/O: inputs and the time go in, and effects come out.
//!
//! ```text
//!  store ── changes ─▶ controller ── actions ─▶ workers ── effects ─▶
//!    ▲──── status ──────────┘ ▲────── how each pod fares ───┘
//! ```

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::recovery::Saved;
use super::runtime_state::RuntimeState;
use crate::controller::{self, Action, Controller, EndpointChange, Entry, Inventory, NewPod, Orphan, PodInfo, Request};
use crate::devices::{self, Devices, Life};
use crate::pod::{self, Event, Grace, Machine, Moment, Now, Stage};
use crate::problem::Problems;
use crate::spec::{AnyKey, Kind, ObjectKey, PodKey};
use crate::store::{Edit, Origin, Store, WriteBatch};
use crate::worker::{self, RecordOnDisk, SharedWorker, Worker, Workers};

/// The two clocks are read one after the other.
const MIN_CLOCK_STEP_MILLIS: u64 = 50;

pub struct Settings {
    pub controller: controller::Settings,
    pub boot_id: Arc<str>,
    pub logs_dir: PathBuf,
    /// `None` where Services are off.
    pub addresses: Option<controller::SavedAddresses>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    RunPods,
    /// Only to stop the pods on record, for a kubelet to follow. The controller has no say.
    HandOver,
}

pub enum Effect {
    Pod(SharedWorker, worker::Effect),
    /// Answered by [`Store::finish_batch`].
    Store(WriteBatch),
    Request(Request),
    Devices(devices::Work),
    /// List the runtime. Answered by [`Core::listed`].
    List,
    /// The controller's Services have changes to be taken.
    Routes,
    /// Of an object that has pods.
    Event(ObjectKey, Box<Event>),
    /// Something other than one pod has changed.
    Changed,
}

pub struct Core {
    pub store: Store,
    pub controller: Controller,
    pub workers: Workers,
    pub devices: Devices,
    pub problems: Problems,
    pub runtime_state: RuntimeState,
    settings: Settings,
    effects: Vec<Effect>,
    /// What the wall clock read at the boot, as of the last tick.
    clock_offset: i64,
}

impl Core {
    /// Takes over the pods on record.
    pub fn open(Saved { store, records, orphans, devices }: Saved, mut settings: Settings, now: Now) -> Self {
        let mut controller = Controller::new(settings.controller.clone());
        if let Some(saved) = settings.addresses.take() {
            controller.services = controller::Services::new(&settings.controller.owner_id, saved);
        }
        let (workers, problems, runtime_state, effects) = Default::default();
        let devices = Devices::open(devices);
        controller.set_extended_resources(devices.supplies());
        let mut core =
            Self { store, controller, workers, devices, problems, runtime_state, settings, effects, clock_offset: 0 };
        orphans.into_iter().for_each(|orphan| core.controller.add_orphan(orphan));
        for (name, record, is_latest) in records {
            let (origin, logs) = (record.origin.clone(), record.log_dir.clone());
            let machine = record.into_machine(core.pod_settings(&origin), &core.settings.boot_id, now);
            let machine = if is_latest { machine } else { machine.salvaging() };
            core.devices.pod_found(machine.uid(), origin.kubelet_uid(machine.uid()), machine.pod());
            core.add_worker(name, machine, origin, Some(logs), RecordOnDisk::Record, now);
        }
        core
    }

    /// When [`Self::tick`] is next due.
    pub fn deadline(&self) -> Option<Moment> {
        let controller = if self.is_settled() { self.controller.deadline() } else { Some(Moment::default()) };
        let controller = controller.filter(|_| self.may_reconcile());
        let services = self.controller.services.is_due().then(Moment::default);
        [controller, services, self.store.deadline(), self.workers.deadline(), self.runtime_state.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    fn may_reconcile(&self) -> bool {
        self.store.held_until().is_none() && self.settings.purpose == Purpose::RunPods
    }

    /// Whether the controller has seen every change.
    pub fn is_settled(&self) -> bool {
        !self.store.has_changes() && self.controller.is_idle()
    }

    pub fn tick(&mut self, now: Now) {
        let offset = now.wall.0 - now.boot.0;
        if std::mem::replace(&mut self.clock_offset, offset).abs_diff(offset) > MIN_CLOCK_STEP_MILLIS {
            self.controller.clock_stepped();
        }
        self.workers.tick(now);
        self.start_writes(now);
        if self.runtime_state.start_listing(now.boot) {
            self.controller.listing_began();
            self.effects.push(Effect::List);
        }
        self.report_pods(now);
        let is_due = !self.is_settled() || self.controller.deadline().is_some_and(|at| at <= now.boot);
        let is_due = is_due && self.may_reconcile();
        if is_due {
            self.store.take_changes().into_iter().for_each(|change| self.controller.store_changed(change));
        }
        // First, so that a pod knows its Services before it is told to stop.
        self.update_services(now);
        if is_due {
            self.controller.reconcile(&self.store, now).into_iter().for_each(|action| self.act(action, now));
            self.effects.push(Effect::Changed);
        }
    }

    pub fn update_services(&mut self, now: Now) {
        let was_due = self.controller.services.is_due();
        self.controller.update_services(&self.store, now).into_iter().for_each(|action| self.act(action, now));
        if was_due || self.controller.services.has_changes() {
            self.effects.push(Effect::Routes);
        }
    }

    pub fn start_writes(&mut self, now: Now) {
        self.effects.extend(self.store.start_batches(now.boot).into_iter().map(Effect::Store));
    }

    /// What is to be done about the inputs so far.
    pub fn take_effects(&mut self, now: Now) -> impl Iterator<Item = Effect> + use<> {
        self.report_pods(now);
        self.follow_devices(now);
        let of_pods = self.workers.take_effects().into_iter().map(|(worker, effect)| Effect::Pod(worker, effect));
        of_pods.chain(std::mem::take(&mut self.effects))
    }

    fn follow_devices(&mut self, now: Now) {
        for effect in self.devices.take_effects() {
            match effect {
                devices::Effect::Work(work) => self.effects.push(Effect::Devices(work)),
                devices::Effect::SuppliesChanged => self.controller.set_extended_resources(self.devices.supplies()),
                devices::Effect::Allocated(uid) => {
                    let pod = self.workers.all().find(|worker| worker.borrow().machine().uid() == uid).cloned();
                    pod.inspect(|pod| self.workers.send(pod, worker::Input::Pod(pod::Input::Retry), now));
                    self.effects.push(Effect::Changed);
                }
            }
        }
    }

    fn report_pods(&mut self, now: Now) {
        for key in self.workers.take_changed() {
            let info = self.workers.get(&key).map(|worker| info_of(&worker.borrow()));
            if let Some(worker) = self.workers.get(&key).map(|it| it.borrow()).filter(|it| !it.is_refused) {
                self.devices.pod_changed(worker.machine().uid(), life_of(worker.machine()));
            }
            self.controller.pod_changed(&key, info, now);
        }
    }

    pub fn send(&mut self, key: &PodKey, input: worker::Input, now: Now) {
        if let Some(worker) = self.workers.get(key).cloned() {
            self.workers.send(&worker, input, now);
        }
    }

    pub fn runtime_back(&mut self, now: Now) {
        self.runtime_state.set_up();
        self.tell_pods_of_runtime(now);
    }

    pub fn runtime_lost(&mut self, silent_for: Duration, now: Now) {
        self.runtime_state.set_down(now.boot.minus(silent_for));
        self.controller.listed(None);
        self.tell_pods_of_runtime(now);
    }

    fn tell_pods_of_runtime(&mut self, now: Now) {
        for worker in self.workers.all().cloned().collect::<Vec<_>>() {
            self.workers.send(&worker, worker::Input::Pod(self.runtime_state.as_input(now.boot)), now);
        }
        self.effects.push(Effect::Changed);
    }

    /// A listing is the safety net under the runtime's events. `None` if it has failed.
    pub fn listed(&mut self, inventory: Option<Inventory>, now: Now) {
        self.runtime_state.listing_ended(now.boot);
        for worker in self.workers.all().filter(|_| inventory.is_some()).cloned().collect::<Vec<_>>() {
            let differs = {
                let (worker, inventory) = (worker.borrow(), inventory.as_ref());
                let listed = inventory.and_then(|all| all.get(worker.machine().uid())).filter(|_| !worker.is_refused);
                let inherited = worker.origin().kubelet_uid(worker.machine().uid()).filter(|_| !worker.is_refused);
                let inherited = inherited.and_then(|uid| self.controller.kubelet_pod(uid)).map(|it| &it.resources);
                let all = listed.into_iter().chain(inherited);
                let ids: Vec<_> = all.flat_map(|it| it.sandboxes.iter().chain(&it.containers)).cloned().collect();
                worker.machine().is_current() && !worker.machine().agrees_with(&ids)
            };
            if differs {
                self.workers.send(&worker, worker::Input::Pod(pod::Input::ListingDiffers), now);
            }
        }
        if let Some(inventory) = inventory.as_ref().filter(|_| self.devices.has_holders()) {
            let has_worker =
                |uid: &str| self.workers.all().any(|it| it.borrow().machine().uid() == uid && !it.borrow().is_refused);
            let is_kubelets =
                |uid: &str| self.controller.may_inherit(uid) || self.controller.kubelet_pod(uid).is_some();
            self.devices.sweep(|uid| inventory.contains_key(uid) || is_kubelets(uid) || has_worker(uid), is_kubelets);
        }
        self.controller.listed(inventory);
        self.effects.push(Effect::Changed);
    }

    pub fn draft_delete(&self, keys: &[AnyKey], on_disk: &controller::OnDisk, ignore_missing: bool) -> Result<Edit> {
        Ok(self.store.draft_delete(self.controller.check_delete(&self.store, keys, on_disk, ignore_missing)?))
    }

    /// Returns a line for each object, and the pods that go.
    pub fn commit_delete(&mut self, edit: Edit, grace: Grace) -> Result<(Vec<String>, Vec<PodKey>)> {
        let mut pods = Vec::new();
        for key in edit.keys().filter_map(AnyKey::known) {
            pods.extend(self.controller.delete_pods_of(&self.store, key, grace));
            if key.kind == Kind::Pod {
                self.remove_orphans(|orphan| orphan.is_named(&PodKey::named(key)));
            }
        }
        Ok((self.store.commit_edit(edit)?, pods))
    }

    /// `rollout restart`.
    pub fn restart(&mut self, key: &ObjectKey) -> Result<()> {
        let status = self.controller.restart(&self.store, key)?;
        self.store.set_status(key.clone(), Some(status));
        Ok(())
    }

    /// Returns whether there are any.
    pub fn remove_orphans(&mut self, is_meant: impl Fn(&Orphan) -> bool) -> bool {
        let are_any = self.controller.mark_orphans(is_meant);
        if are_any {
            self.runtime_state.list_now();
        }
        are_any
    }

    pub fn is_removing_orphans(&self) -> bool {
        self.runtime_state.owes_listing() || self.controller.is_removing_orphans()
    }

    fn act(&mut self, action: Action, now: Now) {
        match action {
            Action::Create(new) => self.create(new, now),
            Action::Update { key, pod, origin } => self.send(&key, worker::Input::Edit(pod, origin), now),
            Action::Send(key, input) => self.send(&key, worker::Input::Pod(input), now),
            Action::Rename { from, to } => self.workers.rename(&from, to),
            Action::Provide { key, objects, values } => {
                if let Some(worker) = self.workers.get(&key).cloned() {
                    self.workers.emit(&worker, worker::Effect::Data(objects));
                    self.workers.send(&worker, worker::Input::Pod(pod::Input::Values(values)), now);
                }
            }
            Action::SetStatus(key, status) => self.store.set_status(key, status),
            Action::Event(key, event) => self.effects.push(Effect::Event(key, event)),
            Action::EndpointsChanged(service, EndpointChange { pod, address, is_added, cause }) => {
                let (namespace, name) = (&service.namespace, &service.name);
                let message = format!("{address} {} endpoint of {service}", if is_added { "is an" } else { "is no" });
                tracing::info!(event = "endpoints_changed", namespace, service = name, pod, cause, message);
            }
            Action::Problems(subject, problems) => drop(self.problems.set(subject, problems)),
            Action::Request(request) => self.effects.push(Effect::Request(request)),
        }
    }

    fn create(&mut self, NewPod { uid, pod, origin, entry }: NewPod, now: Now) {
        let name = PodKey::of(&pod);
        let machine = Machine::new(pod, uid, self.pod_settings(&origin), now);
        let kubelets_logs = origin.inherited.as_ref().map(|copy| {
            let key = PodKey { namespace: name.namespace.clone(), name: copy.name.clone() };
            self.settings.logs_dir.join(key.folder_name(&copy.uid))
        });
        if let Entry::Inherited(_) = entry {
            // What podward gave it before the kubelet had it is void.
            self.devices.forget(machine.uid());
        }
        if let Entry::Inherited(_) | Entry::Salvaged = entry {
            self.devices.pod_found(machine.uid(), origin.kubelet_uid(machine.uid()), machine.pod());
        }
        let (machine, on_disk) = match entry {
            Entry::Admitted => (machine, RecordOnDisk::Nothing),
            Entry::Salvaged => (machine.salvaging(), RecordOnDisk::Nothing),
            Entry::Inherited(_) => (machine.inheriting(), RecordOnDisk::Nothing),
            Entry::Refused(refusal) => (machine.refused(&refusal.reason, refusal.message), RecordOnDisk::Never),
        };
        self.add_worker(name, machine, origin, kubelets_logs, on_disk, now);
    }

    fn pod_settings(&self, origin: &Origin) -> pod::Settings {
        pod::Settings {
            max_restart_delay: self.settings.controller.max_restart_delay,
            is_replaced_elsewhere: origin.is_bound(),
        }
    }

    fn add_worker(
        &mut self,
        name: PodKey,
        machine: Machine,
        origin: Origin,
        logs: Option<PathBuf>,
        on_disk: RecordOnDisk,
        now: Now,
    ) {
        let usual = || self.settings.logs_dir.join(PodKey::of(machine.pod()).folder_name(machine.uid()));
        let log_dir = logs.unwrap_or_else(usual);
        let worker = Worker::new(name, machine, origin, log_dir, self.settings.boot_id.clone(), on_disk);
        self.workers.add(worker, self.runtime_state.as_input(now.boot), now);
    }

    /// Whether the pods' states have been checked against the runtime, or cannot be.
    pub fn has_recovered(&self) -> bool {
        let are_current = || self.workers.all().all(|worker| worker.borrow().machine().is_current());
        self.is_settled()
            && self.store.has_read_folder()
            && (self.runtime_state.down_since().is_some() || (self.runtime_state.was_listed() && are_current()))
    }
}

fn life_of(machine: &Machine) -> Life {
    match machine.live_instances().next() {
        _ if machine.stage() >= Stage::Released => Life::Released,
        _ if !machine.is_current() => Life::Unlisted,
        Some(_) => Life::HasContainers,
        None => Life::HasNone,
    }
}

fn info_of(worker: &Worker) -> PodInfo {
    let machine = worker.machine();
    PodInfo {
        uid: machine.uid().to_owned(),
        pod: machine.pod().clone(),
        origin: worker.origin().clone(),
        is_refused: worker.is_refused,
        is_deleted: machine.deletion().is_some(),
        stage: machine.stage(),
        progress: machine.progress(),
    }
}
