//! Joins the device plugins to the core, and does for a pod's calls what its devices need first.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::UnixListener;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::Agent;
use crate::blocking::blocking;
use crate::devices::io::{Plugin, Registration, add_kubelets, pod_resources, server, sockets};
use crate::devices::{Assignment, File, Grant, Paths, Saved, Standing, Work, Write};
use crate::disk::Disk;
use crate::host::{DISK, Host};
use crate::pod::{Call, Failure, FailureKind, Stage};
use crate::problem::Problem;
use crate::text::excerpt;
use crate::worker::io::PodHandle;

/// A plugin usually answers at once, and registers again within a second. Neither wait is anything to warn of.
const QUIET_WAIT: Duration = Duration::from_secs(2);
const WRITE_RETRY_DELAY: Duration = Duration::from_secs(5);
const FACTS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct DevicePlugins {
    paths: Paths,
    /// By resource, each with the task that follows its devices.
    connected: RefCell<BTreeMap<String, (Plugin, AbortHandle)>>,
    /// The UID, container and resource of each `PreStartContainer` that is under way.
    pre_starts: RefCell<BTreeSet<(String, String, String)>>,
}

impl DevicePlugins {
    /// Blocks.
    pub fn load(host: &Host, disk: &dyn Disk) -> (Self, Saved) {
        let paths = sockets::paths(host);
        let mut saved = Saved::load(disk, &paths);
        if host.succeeds_kubelet() {
            add_kubelets(&mut saved);
        }
        (Self { paths, connected: RefCell::default(), pre_starts: RefCell::default() }, saved)
    }
}

fn of_plugin(message: String) -> Failure {
    Failure::new(FailureKind::Config, message)
}

impl Agent {
    /// Spawns the tasks that serve the two sockets.
    pub fn serve_devices(self: &Rc<Self>) {
        spawn_local(self.clone().serve_registrations());
        spawn_local(self.clone().serve_pod_resources());
    }

    async fn serve_registrations(self: Rc<Self>) {
        let host = self.host.clone();
        let bound = blocking(move || sockets::bind_registration(&host)).await;
        let (listener, _lock) = match bound.and_then(|(it, lock)| Ok((UnixListener::from_std(it)?, lock))) {
            Ok(bound) => bound,
            Err(error) => {
                let (message, cause) =
                    ("no device plugin can register until the agent is restarted", format!("{error:#}"));
                // Beside a kubelet or another agent, this is as it should be.
                return match self.host.succeeds_kubelet() {
                    true => tracing::warn!(event = "device_plugins_off", cause, message),
                    false => tracing::info!(event = "device_plugins_off", cause, message),
                };
            }
        };
        let service = move |method, request| self.clone().register(method, request).boxed_local();
        server::serve(listener, Rc::new(service)).await
    }

    async fn register(self: Rc<Self>, method: String, request: Vec<u8>) -> Result<Vec<u8>, Status> {
        if method != Registration::METHOD {
            return Err(Status::unimplemented("this socket serves v1beta1.Registration"));
        }
        let added =
            async { self.add_device_plugin(Registration::decode(&request)?).await.map_err(Status::unavailable) };
        added.await.map(|()| Vec::new()).inspect_err(|status| {
            tracing::warn!(event = "device_plugin_refused", cause = status.message(), "a device plugin cannot register")
        })
    }

    /// It takes the place of an earlier plugin of its resource, but only once it answers.
    pub async fn add_device_plugin(
        self: &Rc<Self>,
        Registration { resource, socket }: Registration,
    ) -> Result<(), String> {
        let named = |cause| format!("the device plugin of {resource}: {cause}");
        let plugin = Plugin::connect(&socket).await.map_err(named)?;
        self.update(|core, _| core.devices.plugin_registered(&resource)).map_err(named)?;
        tracing::info!(event = "device_plugin_registered", resource, "the device plugin of {resource} has registered");
        let task = spawn_local(self.clone().follow_plugin(resource.clone(), plugin.clone())).abort_handle();
        let earlier = self.devices.connected.borrow_mut().insert(resource, (plugin, task));
        earlier.into_iter().for_each(|(_, task)| task.abort());
        Ok(())
    }

    async fn follow_plugin(self: Rc<Self>, resource: String, plugin: Plugin) {
        let mut last = None;
        let cause = plugin.watch(|listed| {
            let counts @ (healthy, all) = (listed.iter().filter(|(_, it)| it.is_healthy).count(), listed.len());
            if last.replace(counts) != Some(counts) {
                tracing::info!(
                    event = "devices_changed",
                    resource,
                    "{healthy} of {all} devices of {resource} are healthy"
                );
            }
            self.update(|core, _| core.devices.plugin_listed(&resource, plugin.options, listed));
            self.changes.send_replace(());
        });
        let cause = cause.await;
        let message = format!("the device plugin of {resource} is gone; pods keep their devices, and new ones wait");
        tracing::warn!(event = "device_plugin_lost", resource, cause, message);
        self.devices.connected.borrow_mut().remove(&resource);
        self.update(|core, now| core.devices.plugin_lost(&resource, cause, now.boot));
        self.changes.send_replace(());
    }

    async fn serve_pod_resources(self: Rc<Self>) {
        let host = self.host.clone();
        let listener = match blocking(move || sockets::bind_pod_resources(&host))
            .await
            .and_then(|it| Ok(UnixListener::from_std(it)?))
        {
            Ok(listener) => listener,
            Err(error) => {
                let message = "the pod resources socket is not served until the agent is restarted";
                return tracing::warn!(event = "device_plugins_off", cause = format!("{error:#}"), message);
            }
        };
        let service = move |method: String, request: Vec<u8>| {
            let pods = self.pods().into_iter().filter(|pod| pod.machine().stage() < Stage::Stopped);
            let pods: Vec<_> = pods.map(|pod| (pod.host.uid.clone(), pod.host.pod())).collect();
            let pods: Vec<_> = pods.iter().map(|(uid, pod)| (uid.as_str(), &**pod)).collect();
            std::future::ready(pod_resources::answer(&method, &request, &self.core().devices, &pods)).boxed_local()
        };
        server::serve(listener, Rc::new(service)).await
    }

    fn plugin_of(&self, resource: &str) -> Option<Plugin> {
        self.devices.connected.borrow().get(resource).map(|(plugin, _)| plugin.clone())
    }

    pub(super) async fn do_device_work(self: Rc<Self>, work: Work) {
        match work {
            Work::Ask(ticket, resource, question) => {
                let answer = async { self.plugin_of(&resource).ok_or("it is gone")?.ask(question).await }.await;
                self.update(|core, _| core.devices.answered(ticket, answer));
                self.changes.send_replace(());
            }
            Work::Write(write) => self.write_device_file(write).await,
        }
    }

    async fn write_device_file(self: &Rc<Self>, write: Write) {
        let (file, paths) = (write.file(), self.devices.paths.clone());
        let result = blocking(move || write.run(DISK, &paths)).await.map_err(|error| format!("{error:#}"));
        let failure = result.clone().err();
        self.update(|core, _| core.devices.written(file, result));
        self.changes.send_replace(());
        let message = "cannot note which resources have device plugins; trying again. Free or repair the disk";
        if file == File::Resources {
            let problem = failure.as_ref().map(|cause| Problem::new("record_failed", message.into(), cause));
            self.set_problem("device plugins", problem);
        }
        if failure.is_some() {
            sleep(WRITE_RETRY_DELAY).await;
            self.update(|core, _| core.devices.write_again(file));
        }
    }

    /// A pod is prepared only once it has its devices, and a container is made with those that are its own.
    pub(super) async fn provide_devices(self: &Rc<Self>, pod: &PodHandle, call: &Call) -> Result<(), Failure> {
        let wants_some = || pod.host.pod().spec.extended_resources().next().is_some();
        match call {
            Call::Prepare { .. } if wants_some() => Box::pin(self.allocate(pod)).await,
            Call::Create { container, .. } if wants_some() => Box::pin(self.ready_devices(pod, *container)).await,
            _ => Ok(()),
        }
    }

    async fn allocate(self: &Rc<Self>, pod: &PodHandle) -> Result<(), Failure> {
        let (uid, is_bound) = (&pod.host.uid, pod.origin().is_bound());
        self.update(|core, _| core.devices.request(uid, &pod.host.pod(), is_bound));
        let standing = || self.core().devices.standing(uid);
        let is_over = || (!matches!(standing(), Standing::Waiting(_)) || pod.is_deleted()).then_some(());
        let _ = timeout(QUIET_WAIT, self.until(is_over)).await;
        match standing() {
            Standing::Allocated => Ok(()),
            _ if pod.is_deleted() => Err(Failure::new(FailureKind::Interrupted, "the pod was deleted while it waited")),
            Standing::Waiting(cause) | Standing::Failed(cause) => Err(of_plugin(cause)),
        }
    }

    fn assignments_of(&self, pod: &PodHandle, container: &str) -> Vec<Assignment> {
        self.core().devices.assignments(&pod.host.uid).iter().filter(|it| it.container == container).cloned().collect()
    }

    async fn ready_devices(&self, pod: &PodHandle, index: usize) -> Result<(), Failure> {
        let assignments = self.assignments_of(pod, &pod.host.pod().spec.container(index).name);
        for assignment in &assignments {
            let key = (pod.host.uid.clone(), assignment.container.clone(), assignment.resource.clone());
            self.devices.pre_starts.borrow_mut().insert(key.clone());
            // The machine never cancels the making of a container, so a stop would wait for the plugin.
            let result = tokio::select! {
                biased;
                result = self.pre_start(assignment) => result.map_err(of_plugin),
                () = pod.until(|| pod.machine().stage() >= Stage::Terminating) => {
                    Err(Failure::new(FailureKind::Interrupted, "the pod has ended while it waited"))
                }
            };
            self.devices.pre_starts.borrow_mut().remove(&key);
            result?;
        }
        let grant = Grant::merged(assignments.iter().map(|it| &it.grant));
        if let Some(name) = grant.cdi_devices.first()
            && self.runtime().facts(FACTS_TIMEOUT).await.is_ok_and(|facts| !facts.has_cdi)
        {
            // The kubelet starts it too, and the plugin may have given it the device in another way as well.
            let message = format!("containerd passes over the CDI device {}", excerpt(name.as_bytes()));
            let (namespace, pod, cause) = (&pod.key.namespace, &pod.key.name, "it needs 1.7.2 with enable_cdi, or 2");
            tracing::warn!(event = "cdi_ignored", namespace, pod, cause, message);
        }
        pod.host.set_grant(index, grant);
        Ok(())
    }

    async fn pre_start(&self, Assignment { resource, ids, needs_pre_start, .. }: &Assignment) -> Result<(), String> {
        let options = || self.core().devices.options(resource);
        if !options().map_or(*needs_pre_start, |options| options.needs_pre_start) {
            return Ok(());
        }
        let _ = timeout(QUIET_WAIT, self.until(|| options().ok())).await;
        options()?;
        let called = async { self.plugin_of(resource).ok_or("it is gone")?.pre_start(ids.clone()).await };
        called.await.map_err(|cause| format!("the device plugin of {resource} has failed PreStartContainer: {cause}"))
    }

    /// A line for each resource of which the container has devices.
    pub fn describe_devices(&self, pod: &PodHandle, container: &str) -> Vec<String> {
        let core = self.core();
        let line = |Assignment { container, resource, ids, .. }| {
            let plugin = core.devices.options(&resource);
            let shown = |id: &String| match core.devices.device(&resource, id).map(|it| it.is_healthy) {
                Some(false) if plugin.is_ok() => format!("{id:.64} (unhealthy)"),
                None if plugin.is_ok() => format!("{id:.64} (no longer listed)"),
                _ => format!("{id:.64}"),
            };
            let line = format!("{resource}: {}", ids.iter().map(shown).collect::<Vec<_>>().join(", "));
            let is_asked = self.devices.pre_starts.borrow().contains(&(pod.host.uid.clone(), container, resource));
            match plugin {
                Err(trouble) => format!("{line}; {trouble}"),
                Ok(_) if is_asked => format!("{line}; their device plugin has not answered PreStartContainer yet"),
                Ok(_) => line,
            }
        };
        self.assignments_of(pod, container).into_iter().map(line).collect()
    }
}
