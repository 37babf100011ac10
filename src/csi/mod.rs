//! CSI volumes. `ledger.rs` decides, and a task for each volume carries its steps out. A pod only asks how far they are,
//! so no driver holds up a pod's machine, or a pod that has none of its volumes.

mod driver;
pub mod ledger;
mod published;
mod registry;
mod steps;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::future::LocalBoxFuture;
use tokio::sync::{Mutex, Notify, SetOnce, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::blocking::blocking;
use crate::clock;
use crate::host::{Host, PodHost};
use crate::pod::Moment;
use crate::problem::Problem;
use crate::spec::{AccessMode, CsiVolume, FsGroupPolicy, VolumeId};
pub use driver::Driver;
use ledger::{Ledger, Next, Pending, Target, Terms};
pub use published::Published;
use registry::Registry;

#[allow(clippy::enum_variant_names, reason = "the names are the wire format's")]
mod wire {
    tonic::include_proto!("csi.v1");
}

mod registration {
    tonic::include_proto!("pluginregistration");
}

/// How long a pod waits for its volumes before it says what for.
const REPORT_DELAY: Duration = Duration::from_secs(2);
/// A try that has taken this long explains more than the failure of the one before.
const SLOW_STEP: Duration = Duration::from_secs(1);

/// A pod's wish for one volume.
pub struct Request {
    pub pod: Arc<PodHost>,
    pub volume: CsiVolume,
}

impl Request {
    fn target(&self) -> Target {
        Target { pod: self.pod.uid.clone(), name: self.volume.identity.name.clone() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Only to know that the volume may be used here, and is attached.
    Check,
    Stage,
    Publish,
}

/// What the cluster adds to a call. It is asked for each time, and never stored.
#[derive(Default)]
pub struct Inputs {
    pub publish_context: BTreeMap<String, String>,
    /// Joins the volume's attributes.
    pub pod_context: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, String>,
    /// Those in `pod_context`.
    pub tokens: Vec<String>,
    pub fs_group_policy: FsGroupPolicy,
}

/// Needed to set a volume up, and never to take it down.
pub trait ControlPlane {
    fn inputs<'a>(&'a self, request: &'a Request, purpose: Purpose) -> LocalBoxFuture<'a, Result<Inputs>>;
    /// Grows the file system if its claim waits for that.
    fn expand<'a>(&'a self, volume: &'a Published<'a>) -> LocalBoxFuture<'a, ()>;
}

/// The agent.
pub trait Owner {
    /// The volumes of the pod with this UID are as it has asked.
    fn wake_pod(&self, uid: &str);
    fn set_problem(&self, subject: &str, problem: Option<Problem>);
}

/// What the task of one volume shares.
#[derive(Default)]
struct Lane {
    wake: Notify,
    /// Held for each call that changes the volume.
    turn: Mutex<()>,
    /// What is being waited for, and since when.
    activity: RefCell<Option<(String, Moment)>>,
}

impl Lane {
    fn note(&self, activity: String) {
        self.activity.replace(Some((activity, clock::now().boot)));
    }
}

pub struct Csi {
    host: Arc<Host>,
    owner: Box<dyn Owner>,
    pub control_plane: SetOnce<Rc<dyn ControlPlane>>,
    ledger: RefCell<Ledger>,
    has_read_records: SetOnce<()>,
    requests: RefCell<BTreeMap<Target, Rc<Request>>>,
    lanes: RefCell<BTreeMap<VolumeId, Rc<Lane>>>,
    registry: RefCell<Registry>,
    pub volumes_changed: watch::Sender<()>,
    pub drivers_changed: watch::Sender<()>,
}

impl Csi {
    pub fn start(host: Arc<Host>, owner: Box<dyn Owner>) -> Rc<Self> {
        let (control_plane, ledger, has_read_records, requests, lanes, registry) = Default::default();
        let (volumes_changed, drivers_changed) = Default::default();
        let csi = Rc::new(Self {
            host,
            owner,
            control_plane,
            ledger,
            has_read_records,
            requests,
            lanes,
            registry,
            volumes_changed,
            drivers_changed,
        });
        spawn_local(csi.clone().read_records());
        spawn_local(csi.clone().follow_registry());
        csi
    }

    async fn read_records(self: Rc<Self>) {
        let layout = self.host.layout.clone();
        let records = blocking(move || layout.csi_records()).await;
        for (folder, name) in records.damaged {
            let message = format!("the CSI volume in {} is left as it is", folder.display());
            let cause = "its record cannot be read; once no pod needs it, unmount it, remove the folder and restart";
            let subject = format!("volume {}", folder.display());
            self.owner.set_problem(&subject, Some(Problem::new("record_unreadable", message, cause)));
            self.ledger.borrow_mut().recall_damaged(name);
        }
        for (volume, pod) in records.found {
            self.ledger.borrow_mut().recall(&volume, pod);
            self.wake(&volume.id);
        }
        let _ = self.has_read_records.set(());
    }

    pub async fn until_records_read(&self) {
        self.has_read_records.wait().await;
    }

    pub fn ledger(&self) -> std::cell::Ref<'_, Ledger> {
        self.ledger.borrow()
    }

    pub fn drivers(&self) -> BTreeMap<String, Rc<Driver>> {
        self.registry.borrow().drivers()
    }

    pub fn knows_all_drivers(&self) -> bool {
        self.registry.borrow().is_settled()
    }

    /// Has the pod's volumes published. If that takes long it fails with the cause, and the work goes on.
    pub async fn publish(self: &Rc<Self>, pod: &Arc<PodHost>, is_running: bool) -> Result<()> {
        let (resolved, spec) = (pod.resolved()?, pod.pod());
        self.until_records_read().await;
        // A claim that the pod has twice is published once, and writable if either is. Each mount has its own flag.
        let mut volumes: Vec<_> = resolved.csi.iter().collect();
        volumes.sort_by_key(|(_, volume)| volume.read_only);
        for (name, volume) in volumes {
            // An ephemeral container can ask for a volume that no other has.
            let mut first = spec.spec.init_containers.iter().chain(&spec.spec.containers);
            let terms = Terms {
                is_in_use: is_running && first.any(|container| container.uses_volume(name)),
                is_exclusive: volume.access_modes.contains(&AccessMode::ReadWriteOncePod),
            };
            let wanted = self.ledger.borrow_mut().want(&volume.identity, &pod.uid, terms);
            wanted.map_err(|cause| anyhow!("volume {name}: {cause}"))?;
            let request = Request { pod: pod.clone(), volume: volume.clone() };
            self.requests.borrow_mut().entry(request.target()).or_insert(request.into());
            self.wake(&volume.identity.id);
        }
        self.until_settled(&pod.uid).await
    }

    pub async fn has_pod(&self, uid: &str) -> bool {
        self.until_records_read().await;
        self.ledger().has_pod(uid)
    }

    /// The same for the way down, once nothing of the pod runs.
    pub async fn release(self: &Rc<Self>, uid: &str) -> Result<()> {
        self.until_records_read().await;
        let released = self.ledger.borrow_mut().release(uid);
        self.requests.borrow_mut().retain(|target, _| target.pod != uid);
        released.iter().for_each(|id| self.wake(id));
        self.until_settled(uid).await
    }

    async fn until_settled(&self, uid: &str) -> Result<()> {
        let mut changes = self.volumes_changed.subscribe();
        let _ = timeout(REPORT_DELAY, changes.wait_for(|()| self.ledger().pending(uid).is_none())).await;
        let Some(Pending { id, name, cause }) = self.ledger().pending(uid) else { return Ok(()) };
        let activity = self.lanes.borrow().get(&id).and_then(|lane| lane.activity.borrow().clone());
        let activity = activity.filter(|(_, since)| cause.is_none() || clock::now().boot.since(*since) >= SLOW_STEP);
        let cause = activity.map(|(activity, _)| activity).or(cause);
        bail!("volume {name}: {}", cause.unwrap_or_else(|| format!("it waits for CSI driver {}", id.driver)))
    }

    pub fn unclaimed_pods(&self) -> BTreeSet<String> {
        self.ledger().unclaimed_pods().map(str::to_owned).collect()
    }

    /// Tries again now whatever has failed for this driver, or for any.
    pub fn end_pauses(&self, driver: Option<&str>) {
        self.ledger.borrow_mut().end_pauses(driver);
        self.lanes.borrow().values().for_each(|lane| lane.wake.notify_one());
    }

    fn wake(self: &Rc<Self>, id: &VolumeId) {
        let start = || {
            let lane = Rc::<Lane>::default();
            spawn_local(self.clone().drive(id.clone(), lane.clone()));
            lane
        };
        self.lanes.borrow_mut().entry(id.clone()).or_insert_with(start).wake.notify_one();
    }

    /// Runs for as long as the node has anything of the volume.
    async fn drive(self: Rc<Self>, id: VolumeId, lane: Rc<Lane>) {
        let (subject, mut served) = (format!("volume {}", id.unique_name()), None::<Target>);
        loop {
            let turn = lane.turn.lock().await;
            let next = self.ledger.borrow_mut().next(&id, clock::now().boot);
            self.volumes_changed.send_replace(());
            // A pod tells of its own trouble, and this has no pod any more.
            let failure = self.ledger().unstaging_failure(&id).map(str::to_owned);
            let message = || format!("volume {} cannot be unstaged, so it stays attached; trying again", id.handle);
            self.owner.set_problem(&subject, failure.map(|cause| Problem::new("cleanup_failed", message(), cause)));
            if let Some(target) = served.take().filter(|target| self.ledger().pending(&target.pod).is_none()) {
                self.owner.wake_pod(&target.pod);
            }
            match next {
                Next::Gone => return drop(self.lanes.borrow_mut().remove(&id)),
                Next::Wait(until) => {
                    drop(turn);
                    tokio::select! { () = clock::sleep_until(until) => {}, () = lane.wake.notified() => {} }
                }
                Next::Step(step) => {
                    let outcome = Box::pin(self.take_step(&step, &lane)).await;
                    lane.activity.take();
                    self.ledger.borrow_mut().finish(&step, outcome, clock::now().boot);
                    served = step.target;
                }
            }
        }
    }
}
