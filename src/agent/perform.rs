//! Carries out one call of a pod's machine.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::record::Record;
use super::redact::redact;
use super::{Node, PodHandle, blocking};
use crate::handler::Target;
use crate::host::{PodHost, has_oom_kill_in};
use crate::metrics;
use crate::pod::{Answer, Call, Failure, FailureKind, Id, Image, Listing, Reply, Sandbox, Seen, SeenSandbox, Verdict};
use crate::runtime::{ContainerPlan, Credentials, PodPlan, kubelet_using};
use crate::spec::{Kind, Object, ObjectKey, Pod, ProbeKind};
use crate::text::excerpt;

/// A probe that has not answered by now makes us check on containerd, which must answer within as long again.
const STALL_TIMEOUT: Duration = Duration::from_millis(400);

/// A sandbox that takes longer is waiting for something, and must not hold up the others.
const MAX_TURN: Duration = Duration::from_secs(2);

const SUPPLY_TIMEOUT: Duration = Duration::from_secs(2);

fn of_host(error: anyhow::Error) -> Failure {
    Failure::new(FailureKind::Config, format!("{error:#}"))
}

async fn on_host<T: Send + 'static>(
    pod: &PodHandle,
    work: impl FnOnce(&PodHost) -> Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let host = pod.host.clone();
    blocking(move || work(&host)).await.map_err(of_host)
}

impl Node {
    pub(super) async fn perform(self: &Rc<Self>, pod: &PodHandle, call: Call) -> Result<Reply, Failure> {
        // Probes are the only frequent call, so the rest do not add to the size of their tasks.
        let result = match call {
            Call::Probe { container, id, kind, early, minds_runtime } => {
                self.probe(pod, container, &id, kind, early, minds_runtime).await.map(Reply::Answer)
            }
            call => Box::pin(self.perform_rare(pod, call)).await,
        };
        // Both may quote what a container was given, and both end up in the log.
        match result {
            Ok(Reply::Answer(Answer { verdict, summary, output })) => Ok(Reply::Answer(Answer {
                verdict,
                summary: redact(&pod.host, summary),
                output: excerpt(redact(&pod.host, output).as_bytes()),
            })),
            Err(Failure { kind, message }) if kind != FailureKind::Config => {
                Err(Failure { kind, message: redact(&pod.host, message) })
            }
            other => other,
        }
    }

    async fn perform_rare(self: &Rc<Self>, pod: &PodHandle, call: Call) -> Result<Reply, Failure> {
        let (runtime, spec, driver) = (self.runtime(), pod.host.pod(), self.cgroup_driver());
        let done = |()| Reply::Done;
        match call {
            Call::List => self.survey(pod).await.map(Reply::Listing),
            Call::Prepare => {
                // A pod that never had a record could not be stopped in order after a crash.
                if let Some(trouble) = pod.record_trouble().filter(|_| !Record::exists(&pod.host.dir)) {
                    return Err(Failure::new(FailureKind::Config, format!("{trouble}; free or repair the disk")));
                }
                // A cluster usually answers at once, and that wait is nothing to warn of.
                let is_settled = || (pod.host.supplies().is_ok() || pod.is_leaving()).then_some(());
                let _ = tokio::time::timeout(SUPPLY_TIMEOUT, self.until(is_settled)).await;
                let is_running = pod.machine().has_sandbox();
                on_host(pod, move |host| host.prepare(driver, is_running)).await.map(done)
            }
            Call::RunSandbox { attempt } => {
                // A kubelet that has joined us would remove each new sandbox too.
                let socket = runtime.socket().to_owned();
                if attempt > 0
                    && let Some(conflict) = blocking(move || kubelet_using(&socket)).await
                {
                    return Err(Failure::new(FailureKind::Config, conflict));
                }
                self.run_sandbox(pod, attempt).await.map(Reply::Sandbox)
            }
            Call::StopSandbox(id) => {
                let has_died = !pod.machine().has_sandbox();
                runtime.stop_sandbox(&id).await?;
                if has_died {
                    // When their shim is killed, containerd 2 reports the containers as exited but leaves them running.
                    on_host(pod, move |host| host.cgroup(driver).empty()).await?;
                }
                pod.stopped_whole.replace((!has_died).then_some(id));
                Ok(Reply::Done)
            }
            Call::RemoveSandbox(id) => {
                // With the sandbox goes the runtime's proof that the pod has run.
                if !pod.is_leaving() {
                    let flushed = pod.flush(self).await;
                    // Only a final result is worth keeping a dead sandbox for.
                    flushed.or_else(
                        |error| if pod.machine().state().has_ended() { Err(of_host(error)) } else { Ok(()) },
                    )?;
                }
                let is_whole = pod.stopped_whole.borrow().as_ref() == Some(&id);
                if is_whole { runtime.remove_sandbox(&id).await } else { self.remove_broken_sandbox(id).await }
                    .map(done)
            }
            Call::FindImage { container } => {
                runtime.find_image(spec.spec.container(container).image.qualified()).await.map(Reply::Image)
            }
            Call::PullImage { container } => {
                let (container, credentials) =
                    (spec.spec.container(container), on_host(pod, |host| Ok(credentials(host))).await?);
                let pulled = runtime.pull(&container.image, container.image_pull_policy, &credentials).await;
                // One that failed may have done so for want of space.
                self.image_pulled.notify_one();
                pulled.map(Reply::Image)
            }
            Call::Create { container, attempt, sandbox, image } => {
                self.create(pod, container, attempt, sandbox, image).await.map(Reply::Created)
            }
            Call::Start { id, .. } => runtime.start(&id).await.map(done),
            Call::Inspect { container, id } => {
                let (mut seen, attempt) = runtime.inspect(&id).await?;
                explain_exit(pod, container, attempt, &id, &mut seen).await?;
                Ok(Reply::Seen(seen))
            }
            Call::Hook { container, id, kind } => match spec.spec.container(container).lifecycle.hook(kind) {
                Some(hook) => self.target(pod, &spec, container, &id).hook(hook).await.map(Reply::Answer),
                None => unreachable!("the machine runs only hooks that exist"),
            },
            Call::Signal { id, signal, .. } => runtime.signal(&id, signal).await.map(done),
            Call::Kill { id, .. } => runtime.stop(&id, Duration::ZERO).await.map(done),
            Call::RemoveContainer(id) => runtime.remove(&id).await.map(done),
            Call::Release => {
                on_host(pod, move |host| host.release(driver)).await?;
                // With its cgroup went the last process that a forgotten shim could have had.
                self.shims_in_doubt.notify_one();
                Ok(Reply::Done)
            }
            Call::Purge => {
                // With the record goes the only knowledge of how the pod ended.
                self.until(|| (!self.owes_status(pod)).then_some(())).await;
                let _turn = pod.flushing.lock().await;
                // A write that is still in the queue would bring the folder back.
                self.disk_caught_up().await;
                on_host(pod, |host| host.purge_logs().and_then(|()| Record::remove(&host.dir))).await.map(done)
            }
            Call::Probe { .. } => unreachable!("probes take the short way"),
        }
    }

    /// Sandboxes are made a few at a time. More would finish no sooner, and would leave no processor for another
    /// pod's restart or stop.
    async fn run_sandbox(&self, pod: &PodHandle, attempt: u32) -> Result<SeenSandbox, Failure> {
        let place = self.building.acquire().await;
        if pod.is_leaving() {
            return Err(Failure::new(FailureKind::Interrupted, "the pod was deleted while it waited"));
        }
        let plan = self.plan(pod).await?;
        let give_way = async {
            tokio::time::sleep(MAX_TURN).await;
            drop(place);
            std::future::pending().await
        };
        tokio::select! { made = self.runtime().run_sandbox(&plan, attempt) => made, never = give_way => never }
    }

    /// For one that may have died, or been half made.
    pub(super) async fn remove_broken_sandbox(&self, id: Id) -> Result<(), Failure> {
        self.runtime().remove_sandbox(&id).await?;
        self.runtime().end_forgotten_shims().await;
        Ok(())
    }

    async fn survey(&self, pod: &PodHandle) -> Result<Listing, Failure> {
        let mut listing = self.runtime().survey(&self.owner, &pod.host.uid).await?;
        for seen in &mut listing.containers {
            if let Some(index) = pod.host.pod().spec.index_of(&seen.name) {
                explain_exit(pod, index, seen.attempt, &seen.id, &mut seen.state).await?;
            }
        }
        Ok(listing)
    }

    async fn plan(&self, pod: &PodHandle) -> Result<PodPlan, Failure> {
        let (owner, driver) = (self.owner.clone(), self.cgroup_driver());
        on_host(pod, move |pod| {
            let (cgroup, config) = (pod.cgroup(driver), &pod.host.config);
            Ok(PodPlan {
                pod: pod.pod(),
                uid: pod.uid.clone(),
                owner,
                runtime_handler: pod.supplies()?.runtime_handler.clone().or(pod.pod().spec.runtime_class_name.clone()),
                hostname: pod.hostname()?,
                dns: pod.dns()?,
                log_dir: pod.log_dir.clone(),
                cgroup_parent: cgroup.parent(),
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
    ) -> Result<Id, Failure> {
        let (ips, target) = (sandbox.ips.clone(), target_of(pod, index)?);
        let (plan, inputs) =
            tokio::try_join!(self.plan(pod), on_host(pod, move |host| host.container_inputs(index, attempt, &ips)))?;
        let id = self.runtime().create(&plan, ContainerPlan { index, attempt, sandbox, image, target, inputs }).await?;
        let (host, linked) = (pod.host.clone(), id.clone());
        tokio::task::spawn_blocking(move || host.link_log(&host.pod().spec.container(index).name, attempt, &linked));
        Ok(id)
    }

    fn target<'a>(&'a self, pod: &PodHandle, spec: &'a Arc<Pod>, index: usize, id: &'a Id) -> Target<'a> {
        let address = pod.machine().ips().first().copied().unwrap_or_else(|| self.host.ip());
        Target { runtime: self.runtime(), id, spec: spec.spec.container(index), address }
    }

    async fn probe(
        &self,
        pod: &PodHandle,
        index: usize,
        id: &Id,
        kind: ProbeKind,
        early: bool,
        minds_runtime: bool,
    ) -> Result<Answer, Failure> {
        let spec = pod.host.pod();
        let target = self.target(pod, &spec, index, id);
        let Some(probe) = target.spec.probe(kind) else { unreachable!("the machine runs only probes that exist") };
        if early {
            return target.probe(probe).await;
        }
        let began = Instant::now();
        let is_stalled = || async { Box::pin(self.runtime().ping(STALL_TIMEOUT)).await.is_err() };
        let mut was_stalled = false;
        let watch = async {
            while minds_runtime && !was_stalled {
                tokio::time::sleep(STALL_TIMEOUT).await;
                was_stalled = is_stalled().await;
            }
            std::future::pending().await
        };
        let mut attempt = tokio::select! { biased; attempt = target.probe(probe) => attempt, never = watch => never };
        let took = began.elapsed();
        if minds_runtime
            && attempt.as_ref().is_ok_and(|answer| answer.verdict == Verdict::Failed)
            && (was_stalled || is_stalled().await)
        {
            attempt =
                Err(Failure::new(FailureKind::Stalled, "containerd was not answering, which can block a container"));
        }
        metrics::count_probe(kind, attempt.as_ref().map_or(Verdict::Error, |answer| answer.verdict), took);
        attempt
    }
}

fn target_of(pod: &PodHandle, index: usize) -> Result<Option<Id>, Failure> {
    let spec = &pod.host.pod().spec;
    let Some(name) = &spec.container(index).target_container_name else { return Ok(None) };
    let target = spec.index_of(name).and_then(|index| pod.machine().running_id(index).cloned());
    target.map(Some).ok_or_else(|| Failure::new(FailureKind::Config, format!("its target {name} is not running")))
}

fn credentials(pod: &PodHost) -> Credentials {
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
    credentials
}

/// Joins the kernel's reason and the container's own last words to the runtime's.
async fn explain_exit(pod: &PodHandle, index: usize, attempt: u32, id: &Id, seen: &mut Seen) -> Result<(), Failure> {
    let Seen::Exited(exit) = seen else { return Ok(()) };
    let id = id.clone();
    if exit.is_unexplained_kill() && blocking(move || has_oom_kill_in(&id.0)).await {
        exit.blame_memory();
    }
    exit.message = redact(&pod.host, std::mem::take(&mut exit.message));
    if exit.started.is_some() {
        let code = exit.code;
        let own = on_host(pod, move |host| Ok(redact(host, host.termination_message(index, attempt, code)))).await?;
        exit.message = [std::mem::take(&mut exit.message), own]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(": ");
    }
    Ok(())
}
