//! A pod's task: it ferries inputs to the machine, puts the state on record, and sets the machine's calls going.

use std::cell::{Cell, Ref, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::task::{AbortHandle, spawn_local};

use super::record::{FORMAT, Origin, Record};
use super::{Node, PodKey, Source, blocking};
use crate::clock;
use crate::host::{PodHost, has_oom_kill_in};
use crate::pod::{Action, Call, CallId, Id, Input, Machine, Reply, SIGKILL_CODE, State, doubled};
use crate::spec::Pod;

/// How long a slow disk may hold up the pod. After that it goes on ahead of its record.
const WRITE_TIMEOUT: Duration = Duration::from_millis(250);
const WRITE_RETRY: Duration = Duration::from_secs(1);
const MAX_REFRESH_RETRY: Duration = Duration::from_secs(30);

pub struct PodHandle {
    pub key: PodKey,
    pub host: Arc<PodHost>,
    /// False for a pod that the node has no room for. Such a pod has no record.
    pub is_admitted: bool,
    /// For the one task that reports the pod's status to a cluster.
    pub changed: Notify,
    origin: RefCell<Origin>,
    machine: RefCell<Machine>,
    inbox: mpsc::UnboundedSender<Input>,
    /// Set as a delete is sent, which is before the machine has taken it in.
    is_leaving: Cell<bool>,
    /// The state that is on record. `None` if the record must be written whatever the state.
    recorded: RefCell<Option<State>>,
    record_trouble: RefCell<Option<String>>,
    awaits_retry: Cell<bool>,
    refreshing: Cell<Option<AbortHandle>>,
    /// The last sandbox that was stopped without having died, so that containerd has surely ended its shim.
    pub(super) stopped_whole: RefCell<Option<Id>>,
    /// One flush or purge at a time.
    pub(super) flushing: Mutex<()>,
}

impl PodHandle {
    /// Starts the pod's task, which removes the pod from the node when it is gone.
    pub(super) fn spawn(
        node: &Rc<Node>,
        machine: Machine,
        origin: Origin,
        log_dir: Option<PathBuf>,
        is_admitted: bool,
    ) {
        let (inbox, inputs) = mpsc::unbounded_channel();
        let mut host = PodHost::new(node.host.clone(), machine.pod().clone(), machine.uid().to_owned());
        // The runtime keeps writing where it was told to, whatever `podLogsDir` says now.
        host.log_dir = log_dir.unwrap_or(host.log_dir);
        let pod = Rc::new(Self {
            key: PodKey::of(machine.pod()),
            host: Arc::new(host),
            is_admitted,
            changed: Notify::new(),
            origin: RefCell::new(origin),
            is_leaving: Cell::new(machine.is_deleted()),
            machine: RefCell::new(machine),
            inbox,
            recorded: RefCell::default(),
            record_trouble: RefCell::default(),
            awaits_retry: Cell::new(false),
            refreshing: Cell::default(),
            stopped_whole: RefCell::default(),
            flushing: Mutex::new(()),
        });
        pod.host.secrets();
        pod.send(node.link_as_input());
        node.pods.borrow_mut().insert(pod.key.clone(), pod.clone());
        spawn_local(Driver { node: node.clone(), pod, calls: HashMap::new(), is_purging: false }.run(inputs));
    }

    pub fn machine(&self) -> Ref<'_, Machine> {
        self.machine.borrow()
    }

    pub fn origin(&self) -> Ref<'_, Origin> {
        self.origin.borrow()
    }

    pub fn is_of_cluster(&self) -> bool {
        self.origin().source == Source::Cluster
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving.get()
    }

    pub fn record_trouble(&self) -> Option<String> {
        self.record_trouble.borrow().clone()
    }

    pub fn send(&self, input: Input) {
        self.is_leaving.set(self.is_leaving() || matches!(input, Input::Delete(_)));
        // The task is gone only when the pod is.
        let _ = self.inbox.send(input);
    }

    /// Takes an edit that needs no new pod, or a new origin.
    pub(super) fn update(&self, pod: Arc<Pod>, origin: Origin) {
        self.machine.borrow_mut().edit(pod.clone());
        self.host.edit(pod);
        self.origin.replace(origin);
        self.recorded.replace(None);
        self.send(Input::Tick);
        self.refresh_volumes();
    }

    /// For when a ConfigMap, Secret or token has changed.
    pub(super) fn take_new_data(&self) {
        // Noted now, a Secret is still known after its next edit.
        self.host.secrets();
        self.refresh_volumes();
        self.send(Input::Retry);
    }

    fn refresh_volumes(&self) {
        let spec = &self.host.pod().spec;
        if spec.is_of_cluster() || spec.volumes.iter().any(|volume| volume.source.is_projection()) {
            let task = spawn_local(refresh_until_done(self.host.clone(), self.key.clone()));
            self.refreshing.replace(Some(task.abort_handle())).iter().for_each(AbortHandle::abort);
        }
    }

    /// Makes the record survive a power cut.
    pub(super) async fn flush(&self, node: &Node) -> Result<()> {
        node.disk_caught_up().await;
        let _turn = self.flushing.lock().await;
        let folder = self.host.dir.clone();
        match self.record_trouble() {
            Some(trouble) => Err(anyhow::Error::msg(trouble)),
            None => blocking(move || Record::flush(&folder)).await,
        }
    }
}

async fn refresh_until_done(host: Arc<PodHost>, key: PodKey) {
    let refresh = || {
        let host = host.clone();
        blocking(move || host.refresh())
    };
    let Err(error) = refresh().await else { return };
    let (namespace, pod, cause) = (key.namespace, key.name, format!("{error:#}"));
    tracing::warn!(event = "volume_stale", namespace, pod, cause, "a volume keeps its last contents");
    for tries in 0.. {
        tokio::time::sleep(doubled(WRITE_RETRY, tries, MAX_REFRESH_RETRY)).await;
        if refresh().await.is_ok() {
            return;
        }
    }
}

struct Driver {
    node: Rc<Node>,
    pod: Rc<PodHandle>,
    calls: HashMap<CallId, AbortHandle>,
    /// From here on a write would bring the pod's folder back.
    is_purging: bool,
}

impl Driver {
    async fn run(mut self, mut inputs: mpsc::UnboundedReceiver<Input>) {
        while !self.pod.machine().is_gone() {
            let deadline = self.pod.machine().deadline();
            let input = tokio::select! {
                biased;
                Some(input) = inputs.recv() => input,
                () = clock::sleep_until(deadline) => Input::Tick,
            };
            self.take(input).await;
        }
        // A successor may get the same folder.
        self.pod.refreshing.take().iter().for_each(AbortHandle::abort);
        self.node.forget(&self.pod.key);
    }

    async fn take(&mut self, input: Input) {
        let mut brings_ids = false;
        if let Input::Reply(call, reply) = &input {
            self.calls.remove(call);
            brings_ids = matches!(reply, Ok(Reply::Listing(_) | Reply::Sandbox(_)));
        }
        if let Input::Exited { id, code: SIGKILL_CODE, .. } = &input {
            self.ask_kernel_about(id.clone());
        }
        let (was_current, was_released) = (self.pod.machine().is_current(), self.pod.machine().is_released());
        let actions = self.pod.machine.borrow_mut().step(input, clock::now());
        if brings_ids {
            self.node.hand_over_unclaimed(&self.pod);
        }
        let has_changed = self.pod.recorded.borrow().as_ref() != Some(self.pod.machine().state());
        if has_changed {
            self.write_record().await;
        }
        let mut events = Vec::new();
        for action in actions {
            match action {
                Action::Call(id, call) => self.begin(id, call),
                Action::Cancel(id) => self.calls.remove(&id).iter().for_each(AbortHandle::abort),
                Action::Emit(event) => events.push(event),
            }
        }
        let machine = self.pod.machine();
        if has_changed
            || !events.is_empty()
            || (was_current, was_released) != (machine.is_current(), machine.is_released())
        {
            drop(machine);
            self.node.announce(&self.pod, events);
        }
    }

    /// A busy containerd's status, which is checked in the same way, can come too late to be waited for.
    fn ask_kernel_about(&self, id: Id) {
        let pod = self.pod.clone();
        spawn_local(async move {
            if let Some(id) = blocking(move || has_oom_kill_in(&id.0).then_some(id)).await {
                pod.send(Input::OutOfMemory { id });
            }
        });
    }

    fn begin(&mut self, id: CallId, call: Call) {
        self.is_purging |= call == Call::Purge;
        let (node, pod) = (self.node.clone(), self.pod.clone());
        let task = spawn_local(async move { pod.send(Input::Reply(id, node.perform(&pod, call).await)) });
        self.calls.insert(id, task.abort_handle());
    }

    /// A failure is logged and tried again later. It never keeps the pod from going on.
    async fn write_record(&mut self) {
        let pod = self.pod.clone();
        let record = Record {
            format: FORMAT,
            uid: pod.host.uid.clone(),
            origin: pod.origin().clone(),
            log_dir: pod.host.log_dir.clone(),
            boot_id: self.node.host.boot_id.clone(),
            written: clock::now(),
            pod: pod.machine().pod().clone(),
            state: pod.machine().state().clone(),
        };
        let needs_flush = pod
            .recorded
            .replace(Some(record.state.clone()))
            .is_none_or(|before| before.has_ended() != record.state.has_ended());
        if !pod.is_admitted || self.is_purging {
            return;
        }
        let folder = pod.host.dir.clone();
        let (node, write) = (self.node.clone(), self.node.disk.submit(move || record.save(&folder)));
        // In a task of its own, the outcome is heard however late it comes.
        let outcome = spawn_local(async move {
            match write.await {
                Ok(()) => pod.record_written(&node, needs_flush),
                Err(error) => pod.record_failed(format!("{error:#}")),
            }
        });
        let _ = tokio::time::timeout(WRITE_TIMEOUT, outcome).await;
    }
}

impl PodHandle {
    fn record_written(self: Rc<Self>, node: &Rc<Node>, needs_flush: bool) {
        if self.record_trouble.take().is_some() {
            let (namespace, pod) = (&self.key.namespace, &self.key.name);
            tracing::info!(event = "record_restored", namespace, pod, "the pod's record is up to date again");
            self.send(Input::Retry);
        }
        if needs_flush {
            let node = node.clone();
            // A flush that fails is made up for before anything depends on it.
            spawn_local(async move { drop(self.flush(&node).await) });
        }
    }

    fn record_failed(self: Rc<Self>, cause: String) {
        self.recorded.replace(None);
        if self.record_trouble.replace(Some(cause.clone())).is_none() {
            let (namespace, pod) = (&self.key.namespace, &self.key.name);
            let message = "cannot update the pod's record; the pod goes on, but a crash now could repeat a hook or \
                           signal. Free or repair the disk";
            tracing::error!(event = "record_failed", namespace, pod, cause, message);
        }
        if !self.awaits_retry.replace(true) {
            spawn_local(async move {
                tokio::time::sleep(WRITE_RETRY).await;
                self.awaits_retry.set(false);
                self.send(Input::Tick);
            });
        }
    }
}
