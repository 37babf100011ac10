//! Carries out one call of a pod's machine.

use std::cell::{Cell, OnceCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Notify, Semaphore};

use super::handle::DISK_TIMEOUT;
use super::{PodHandle, redact};
use crate::blocking::{blocking, in_turn};
use crate::config::CgroupDriver;
use crate::csi::Csi;
use crate::handler::Target;
use crate::host::{DISK, Place, PodHost, has_oom_kill_in};
use crate::network;
use crate::pod::{
    Answer, Call, ExitReason, Failure, FailureKind, Id, Image, Listing, ProbeAttempt, Reply, Sandbox, Seen,
    SeenSandbox, Verdict, one_per_family,
};
use crate::runtime::{Connection, ContainerPlan, Credentials, PodPlan, Runtime, Start, kubelet_using, remove_notes};
use crate::spec::{Container, Kind, Object, ObjectKey, ProbeKind, Resource};
use crate::text::clipped;
use crate::worker::Record;

/// A probe that has not answered by now makes us check on containerd, which must answer within as long again.
const STALL_TIMEOUT: Duration = Duration::from_millis(400);

/// A sandbox that takes longer is waiting for something, and must not hold up the others.
const MAX_TURN: Duration = Duration::from_secs(2);

/// A cluster usually resolves a pod's references at once, and that wait is nothing to warn of.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);

const NETWORK_TIMEOUT: Duration = Duration::from_secs(10);

/// What a cluster has an Event for, though it is too slight for the log.
#[derive(Clone, Copy)]
pub enum LaunchStep {
    ImagePresent,
    Created,
}

/// It is given the container's index.
type StepListener = Box<dyn Fn(&PodHandle, usize, LaunchStep)>;

/// What the calls of one owner's pods share.
pub struct Performer {
    pub connection: Rc<Connection>,
    /// The value of the owner label.
    pub owner_id: String,
    /// As containerd last reported it.
    pub cgroup_driver: Cell<CgroupDriver>,
    /// containerd may have forgotten a shim.
    pub shims_to_check: Notify,
    pub image_pulled: Notify,
    pub network: network::Requests,
    pub step_listener: OnceCell<StepListener>,
    /// Only where a cluster's pods may run.
    pub csi: OnceCell<Rc<Csi>>,
    /// A kubelet is to follow, and reads exits and restart counts from the stopped sandboxes and their logs.
    pub is_handing_over: bool,
    /// Places for sandboxes that are being made.
    sandbox_places: Semaphore,
}

/// For a container's termination message, which a busy machine can take a while to read.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(5);

fn of_host(error: anyhow::Error) -> Failure {
    Failure::new(FailureKind::Config, format!("{error:#}"))
}

/// For work that only reads, and so need not wait its turn.
pub(super) async fn on_host<T: Send + 'static>(
    host: &Arc<PodHost>,
    work: impl FnOnce(&PodHost) -> Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let host = host.clone();
    blocking(move || work(&host)).await.map_err(of_host)
}

impl Performer {
    pub fn new(connection: Rc<Connection>, owner_id: String, cores: usize) -> Self {
        let (cgroup_driver, sandbox_places) = (Cell::new(CgroupDriver::Cgroupfs), Semaphore::new(cores.max(2)));
        Self {
            connection,
            owner_id,
            cgroup_driver,
            shims_to_check: Notify::new(),
            image_pulled: Notify::new(),
            network: Default::default(),
            step_listener: OnceCell::new(),
            csi: OnceCell::new(),
            is_handing_over: false,
            sandbox_places,
        }
    }

    pub fn runtime(&self) -> &Runtime {
        &self.connection.runtime
    }

    pub async fn perform(&self, pod: &PodHandle, call: Call) -> Result<Reply, Failure> {
        // Probes are the only frequent call, so the rest do not add to the size of their tasks.
        let result = match call {
            Call::Probe { container, id, address, kind, early, watch_runtime } => {
                let spec = pod.host.pod();
                let count = (!early).then_some(|verdict, took| pod.counts.count_probe(container, kind, verdict, took));
                probe(self.target(pod, spec.spec.container(container), &id, address), kind, count, watch_runtime)
                    .await
                    .map(Reply::Probe)
            }
            call => {
                let result = Box::pin(self.perform_rare(pod, call)).await;
                if result.as_ref().is_err_and(|failure| !failure.is_transient()) {
                    Box::pin(self.connection.make_room()).await;
                }
                result
            }
        };
        // Both may quote what a container was given, and both end up in the log.
        let redacted = |Answer { verdict, summary, output }| Answer {
            verdict,
            summary: redact::message(&pod.host, &summary),
            output: redact::output(&pod.host, &output),
        };
        match result {
            Ok(Reply::Answer(answer)) => Ok(Reply::Answer(redacted(answer))),
            Ok(Reply::Probe(attempt)) => Ok(Reply::Probe(ProbeAttempt { answer: redacted(attempt.answer), ..attempt })),
            Err(Failure { kind, message }) if kind != FailureKind::Config => {
                Err(Failure { kind, message: redact::message(&pod.host, &message) })
            }
            Err(Failure { kind, message }) => Err(Failure { kind, message: clipped(&message).into_owned() }),
            other => other,
        }
    }

    async fn perform_rare(&self, pod: &PodHandle, call: Call) -> Result<Reply, Failure> {
        let (runtime, spec, driver) = (self.runtime(), pod.host.pod(), self.cgroup_driver.get());
        let done = |()| Reply::Done;
        let tell = |container, step| self.step_listener.get().into_iter().for_each(|it| it(pod, container, step));
        let leaves_traces = self.is_handing_over && pod.host.kubelet_uid.is_some();
        match call {
            Call::List => self.list_pod(pod).await.map(Reply::Listing),
            Call::Prepare { is_running } => {
                let resolved = pod.until(|| pod.host.resolved().is_ok() || pod.is_deleted());
                let _ = tokio::time::timeout(RESOLVE_TIMEOUT, resolved).await;
                self.publish_volumes(pod, is_running).await?;
                let prepare = move |host: &PodHost| host.prepare(driver, is_running);
                let prepared = match is_running {
                    // An earlier agent has prepared all that it needs to go on.
                    true => pod.change_files_or(prepare, |host| host.resolved().map(drop)).await,
                    false => pod.change_files(prepare).await,
                };
                prepared.map_err(of_host)?;
                // Another volume may have been resolved meanwhile.
                self.publish_volumes(pod, is_running).await.map(done)
            }
            Call::RunSandbox { attempt } => {
                // A kubelet that has joined us would remove each new sandbox too.
                let socket = runtime.socket().to_owned();
                if attempt > 0
                    && let Some(conflict) = blocking(move || kubelet_using(&socket)).await
                {
                    return Err(Failure::new(FailureKind::Config, conflict));
                }
                // It can have come while podward was away, and the pod has a record that knows nothing of it.
                if pod.host.host.succeeds_kubelet()
                    && runtime.has_kubelet_namesake(pod.host.kubelet_name(), pod.host.kubelet_uid.as_deref()).await?
                {
                    return Err(Failure::new(FailureKind::Config, "the kubelet's pod of this name has to stop first"));
                }
                self.run_sandbox(pod, attempt).await.map(Reply::Sandbox)
            }
            Call::StopSandbox { id, has_died } => {
                runtime.stop_sandbox(&id).await?;
                if has_died {
                    // When their shim is killed, containerd 2 reports the containers as exited but leaves them running.
                    on_host(&pod.host, move |host| host.cgroup(driver).empty()).await?;
                }
                Ok(Reply::Done)
            }
            Call::RemoveSandbox { id, .. } if leaves_traces => runtime.stop_sandbox(&id).await.map(done),
            Call::RemoveSandbox { id, stopped_cleanly: true } => runtime.remove_sandbox(&id).await.map(done),
            Call::RemoveSandbox { id, stopped_cleanly: false } => self.remove_broken_sandbox(id).await.map(done),
            Call::FindImage { container } => {
                let found = runtime.look_up(&spec.spec.container(container).image).await?;
                Ok(Reply::Image(found.inspect(|_| tell(container, LaunchStep::ImagePresent))))
            }
            Call::PullImage { container } => {
                let (container, credentials) =
                    (spec.spec.container(container), on_host(&pod.host, |host| Ok(credentials(host))).await?);
                let plan = self.plan(&pod.host).await?;
                let pulled = runtime.pull(&container.image, container.image_pull_policy, &credentials, &plan).await;
                // One that failed may have done so for want of space.
                self.image_pulled.notify_one();
                pulled.map(Reply::Image)
            }
            Call::Create { container, attempt, sandbox, image, target } => {
                let id = self.create(pod, container, attempt, sandbox, image, target).await?;
                tell(container, LaunchStep::Created);
                Ok(Reply::Created(id))
            }
            Call::Start { container, id, sandbox, runs_count } => {
                let (pod_uid, name) = (pod.host.uid.clone(), spec.spec.container(container).name.clone());
                runtime.start(Start { pod_uid, name, sandbox, id, runs_count }).await.map(done)
            }
            Call::Inspect { container, id, code } => {
                let (mut seen, attempt) = runtime.inspect(&pod.host.uid, &id).await?;
                explain_exit(pod, container, attempt, &id, code, &mut seen).await?;
                Ok(Reply::Seen(seen))
            }
            Call::FindOomKill(id) => Ok(Reply::OomKilled(blocking(move || has_oom_kill_in(&id.0)).await)),
            Call::Hook { container, id, address, kind } => match spec.spec.container(container).lifecycle.hook(kind) {
                Some(hook) => {
                    self.target(pod, spec.spec.container(container), &id, address).hook(hook).await.map(Reply::Answer)
                }
                None => unreachable!("the machine runs only hooks that exist"),
            },
            Call::Signal { id, signal, .. } => runtime.signal(&id, signal).await.map(done),
            Call::Kill { id, .. } => runtime.stop(&id, Duration::ZERO).await.map(done),
            Call::LeaveServices => {
                self.network.settle().await;
                let failure = self.network.failure.borrow().clone();
                failure.map_or(Ok(Reply::Done), |why| Err(Failure::new(FailureKind::Other, why)))
            }
            Call::Resize { pod: to, step } => self.resize(pod, to, step).await.map(done),
            Call::RemoveContainer(id) => runtime.remove(&id).await.map(done),
            Call::Release => {
                self.unpublish_volumes(&pod.host.uid, pod.change_files(PodHost::release_files))
                    .await
                    .map_err(of_host)?;
                let is_inherited = pod.origin().inherited.is_some();
                pod.change_files(move |host| host.release(driver, is_inherited)).await.map_err(of_host)?;
                let uid = pod.host.uid.clone();
                blocking(move || remove_notes(&uid)).await;
                // With its cgroup went the last process that a forgotten shim could have had.
                self.shims_to_check.notify_one();
                Ok(Reply::Done)
            }
            Call::Purge => {
                let purge = move |host: &PodHost| {
                    if !leaves_traces {
                        host.purge_logs()?;
                    }
                    Record::remove(DISK, &host.dir)
                };
                pod.change_files(purge).await.map(done).map_err(of_host)
            }
            Call::Probe { .. } => unreachable!("probes take the short way"),
            Call::Record(_) => unreachable!("the worker keeps the record"),
        }
    }

    async fn publish_volumes(&self, pod: &PodHandle, is_running: bool) -> Result<(), Failure> {
        let has_any = !pod.host.resolved().map_err(of_host)?.csi.is_empty();
        let Some(csi) = self.csi.get().filter(|_| has_any) else { return Ok(()) };
        tokio::select! {
            biased;
            () = pod.until(|| !is_running && pod.is_deleted()) => {
                Err(Failure::new(FailureKind::Interrupted, "the pod was deleted while it waited"))
            }
            published = csi.publish(&pod.host, is_running) => published.map_err(of_host),
        }
    }

    /// Takes down the pod's CSI volumes, if it has any, after `first`.
    pub async fn unpublish_volumes(&self, uid: &str, first: impl Future<Output = Result<()>>) -> Result<()> {
        match self.csi.get() {
            Some(csi) if csi.has_pod(uid).await => {
                first.await?;
                csi.release(uid).await
            }
            _ => Ok(()),
        }
    }

    /// Sandboxes are made a few at a time. More would finish no sooner, and would leave no processor for another
    /// pod's restart or stop.
    async fn run_sandbox(&self, pod: &PodHandle, attempt: u32) -> Result<SeenSandbox, Failure> {
        let run = async {
            // The machine cannot tell a call that queues from one that has begun, and cancels neither at once.
            if pod.is_deleted() {
                return Err(Failure::new(FailureKind::Interrupted, "the pod was deleted while it waited"));
            }
            if !pod.host.pod().spec.host_network {
                self.connection.fit_network().await?;
            }
            let mut seen = self.connection.run_sandbox(&self.plan(&pod.host).await?, attempt).await?;
            order_addresses(pod, &mut seen);
            Ok(seen)
        };
        in_turn(&self.sandbox_places, MAX_TURN, run).await
    }

    /// For one that may have died, or been half made.
    pub async fn remove_broken_sandbox(&self, id: Id) -> Result<(), Failure> {
        self.runtime().remove_sandbox(&id).await?;
        self.runtime().end_forgotten_shims().await;
        Ok(())
    }

    async fn list_pod(&self, pod: &PodHandle) -> Result<Listing, Failure> {
        let mut listing = self.runtime().survey(&self.owner_id, &pod.host.uid, pod.host.kubelet_uid.as_deref()).await?;
        let (driver, millicores) = (self.cgroup_driver.get(), pod.host.pod().spec.request(Resource::Cpu));
        if millicores > 0 && !listing.sandboxes.is_empty() {
            let host = pod.host.clone();
            blocking(move || host.cgroup(driver).adopt(&host.host, millicores)).await;
        }
        listing.sandboxes.iter_mut().for_each(|seen| order_addresses(pod, seen));
        for seen in &mut listing.containers {
            if let Some(index) = pod.host.pod().spec.index_of(&seen.name) {
                explain_exit(pod, index, seen.attempt, &seen.id, None, &mut seen.state).await?;
            }
        }
        Ok(listing)
    }

    pub(super) async fn plan(&self, pod: &Arc<PodHost>) -> Result<PodPlan, Failure> {
        let (owner, driver) = (self.owner_id.clone(), self.cgroup_driver.get());
        on_host(pod, move |pod| {
            let (cgroup, config) = (pod.cgroup(driver), &pod.host.config);
            Ok(PodPlan {
                pod: pod.pod(),
                uid: pod.uid.clone(),
                owner,
                runtime_handler: pod.resolved()?.runtime_handler.clone().or(pod.pod().spec.runtime_class_name.clone()),
                runtime_parts: config.runtime_parts,
                hostname: pod.hostname()?,
                dns: pod.dns()?,
                log_dir: pod.log_dir.clone(),
                cgroup_parent: cgroup.parent(),
                user_ids: pod.user_ids(),
                node_memory: pod.host.memory,
                can_limit_swap: cgroup.can_limit_swap(),
                kill_together: cgroup.is_unified() && !config.single_process_oom_kill,
                seccomp_dir: pod.host.layout.seccomp(),
                seccomp_default: config.seccomp_default,
            })
        })
        .await
    }

    async fn create(
        &self,
        pod: &PodHandle,
        index: usize,
        attempt: u32,
        sandbox: Sandbox,
        image: Image,
        target: Option<Id>,
    ) -> Result<Id, Failure> {
        let is_known = pod.last_sandbox.replace(Some(sandbox.id.clone())).is_some_and(|last| last == sandbox.id);
        let is_known = is_known && attempt > 0 && pod.host.host.names.server().is_some();
        if pod.host.host.config.has_local_services() && !is_known {
            // Its first lookup must find the pod known, and its variables the Services that came with it.
            let _ = tokio::time::timeout(NETWORK_TIMEOUT, self.network.settle()).await;
        }
        let inputs_in = |place| {
            let ips = sandbox.ips.clone();
            move |host: &PodHost| host.container_inputs(index, attempt, &ips, place)
        };
        let inputs = pod.change_files_or(inputs_in(Place::RootDir), inputs_in(Place::Memory));
        let inputs = async { inputs.await.map_err(of_host) };
        let (plan, mut inputs) = tokio::try_join!(self.plan(&pod.host), inputs)?;
        let turn = inputs.turn.take();
        let image_id = image.id.clone();
        let create = self.runtime().create(&plan, ContainerPlan { index, attempt, sandbox, image, target, inputs });
        // Other pods wait for the turn, so it ends before any flush.
        let create = Box::pin(async move { (create.await, drop(turn)).0 });
        let id = match attempt > 0 && plan.runtime_handler.is_some() {
            // Its layers may be in another snapshotter, where they would always seem to need a flush.
            true => create.await?,
            false => self.runtime().using_image(Some(&image_id), attempt > 0, create).await?,
        };
        let (host, linked) = (pod.host.clone(), id.clone());
        tokio::spawn(blocking(move || host.link_log(&host.pod().spec.container(index).name, attempt, &linked)));
        Ok(id)
    }

    fn target<'a>(&'a self, pod: &PodHandle, spec: &'a Container, id: &'a Id, address: Option<IpAddr>) -> Target<'a> {
        Target { runtime: self.runtime(), id, spec, address: address.unwrap_or_else(|| pod.host.host.ip()) }
    }
}

/// Probes, hooks and the pod's own variables use the address that its status shows.
fn order_addresses(pod: &PodHandle, SeenSandbox { sandbox, .. }: &mut SeenSandbox) {
    sandbox.ips = one_per_family(&sandbox.ips, Some(pod.host.host.ip()));
}

async fn probe(
    target: Target<'_>,
    kind: ProbeKind,
    count: Option<impl Fn(Verdict, Duration)>,
    watch_runtime: bool,
) -> Result<ProbeAttempt, Failure> {
    let Some(probe) = target.spec.probe(kind) else { unreachable!("the machine runs only probes that exist") };
    let began = Instant::now();
    let is_stalled = || async { Box::pin(target.runtime.ping(STALL_TIMEOUT)).await.is_err() };
    let mut runtime_stalled = false;
    let watch = async {
        while watch_runtime && !runtime_stalled {
            tokio::time::sleep(STALL_TIMEOUT).await;
            runtime_stalled = is_stalled().await;
        }
        std::future::pending().await
    };
    let answer = tokio::select! { biased; answer = target.probe(probe) => answer, never = watch => never };
    let took = began.elapsed();
    // A ping after every probe would double their cost.
    if watch_runtime && !runtime_stalled && answer.as_ref().is_ok_and(|answer| answer.verdict == Verdict::Failed) {
        runtime_stalled = is_stalled().await;
    }
    let attempt = answer.map(|answer| ProbeAttempt { answer, runtime_stalled });
    if let Some(count) = count {
        count(attempt.as_ref().map_or(Verdict::Error, ProbeAttempt::verdict), took);
    }
    attempt
}

pub(super) fn credentials(pod: &PodHost) -> Credentials {
    let (spec, objects, mut credentials) = (pod.pod(), pod.objects(), Credentials::default());
    for wanted in &spec.spec.image_pull_secrets {
        let secret = match objects
            .get(&ObjectKey::new(Kind::Secret, &spec.metadata.namespace, &wanted.name))
            .map(|object| &**object)
        {
            Some(Object::Secret(secret)) => Some(secret),
            _ => None,
        };
        credentials.add_secret(&wanted.name, secret);
    }
    credentials.add_files(pod.host.layout.root());
    credentials.providers = pod.host.credential_providers.clone();
    credentials
}

/// Joins the kernel's reason and the container's own last words to the runtime's.
async fn explain_exit(
    pod: &PodHandle,
    index: usize,
    attempt: u32,
    id: &Id,
    code: Option<i32>,
    seen: &mut Seen,
) -> Result<(), Failure> {
    let Seen::Exited(exit) = seen else { return Ok(()) };
    let id = id.clone();
    if exit.is_unexplained_kill() && blocking(move || has_oom_kill_in(&id.0)).await {
        exit.reason = ExitReason::OomKilled;
    }
    exit.message = redact::message(&pod.host, &exit.message);
    if exit.started.is_some() {
        // A stop waits for a listing, and a restart for news of the exit. Nothing waits long for the rest of a known one.
        let patience = if code.is_some() { MESSAGE_TIMEOUT } else { DISK_TIMEOUT };
        let code = code.unwrap_or(exit.code);
        let own = on_host(&pod.host, move |host| {
            let (text, shown) = host.termination_message(index, attempt, code);
            Ok(redact::part(host, &text, shown))
        });
        let own = tokio::time::timeout(patience, own).await.unwrap_or(Ok(String::new()))?;
        exit.message = [std::mem::take(&mut exit.message), own]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(": ");
    }
    Ok(())
}
