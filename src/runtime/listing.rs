//! Reading what containerd holds.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use super::kubelet_pods::is_kubelets;
use super::starter::Note;
use super::translate::{OWNER_LABEL, STOP_SIGNAL_ANNOTATION, UID_LABEL};
use super::{Runtime, blocking, cri};
use crate::controller::{self, PodResources};
use crate::pod::{Failure, FailureKind, Id, Listing, Sandbox, Seen, SeenContainer, SeenExit, SeenSandbox, Wall};
use crate::spec::PodKey;

/// How long a status waits for a start that is under way, or for the starter to note an exit.
const NOTE_TIMEOUT: Duration = Duration::from_secs(2);
const NOTE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Everything on the containerd, in brief.
#[derive(Default)]
pub struct Inventory {
    /// This owner's pods, by UID.
    pub pods: controller::Inventory,
    /// The pods that a kubelet made, likewise.
    pub kubelet_pods: controller::Inventory,
    /// Sandboxes of any owner.
    pub sandbox_count: usize,
}

impl Inventory {
    /// As `namespace/name`.
    pub fn kubelet_pod_names(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.kubelet_pods.values().map(|pod| pod.key.to_string()).collect();
        names.into_iter().collect()
    }
}

type Selector = HashMap<String, String>;

pub(super) fn selector(labels: &[(&str, &str)]) -> Selector {
    labels.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// `None` for what was removed since it was listed.
pub(super) fn if_present<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.kind == FailureKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Runtime {
    pub(super) async fn list_sandboxes(&self, label_selector: Selector) -> Result<Vec<cri::PodSandbox>, Failure> {
        let request = cri::ListPodSandboxRequest { filter: Some(cri::PodSandboxFilter { label_selector }) };
        Ok(self.call("ListPodSandbox", self.cri().list_pod_sandbox(request)).await?.items)
    }

    pub(super) async fn list(
        &self,
        sandboxes: Selector,
        containers: Selector,
    ) -> Result<(Vec<cri::PodSandbox>, Vec<cri::Container>), Failure> {
        let sandboxes = self.list_sandboxes(sandboxes).await?;
        let filter = Some(cri::ContainerFilter { label_selector: containers });
        let containers =
            self.call("ListContainers", self.cri().list_containers(cri::ListContainersRequest { filter })).await?;
        Ok((sandboxes, containers.containers))
    }

    pub async fn inventory(&self, owner: &str) -> Result<Inventory, Failure> {
        let (sandboxes, containers) = self.list(Selector::new(), Selector::new()).await?;
        let mut by_sandbox: HashMap<String, Vec<(Id, bool)>> = HashMap::new();
        for container in containers {
            let is_up = container.state() == cri::ContainerState::ContainerRunning;
            by_sandbox.entry(container.pod_sandbox_id).or_default().push((container.id.as_str().into(), is_up));
        }
        let mut inventory = Inventory { sandbox_count: sandboxes.len(), ..Inventory::default() };
        for sandbox in sandboxes {
            let is_up = sandbox.state() == cri::PodSandboxState::SandboxReady;
            let pods = match sandbox.labels.get(OWNER_LABEL) {
                Some(label) if label == owner => &mut inventory.pods,
                _ if is_kubelets(&sandbox) => &mut inventory.kubelet_pods,
                _ => continue,
            };
            let cri::PodSandboxMetadata { name, uid, namespace, .. } = sandbox.metadata.unwrap_or_default();
            let resources = pods.entry(uid).or_insert(PodResources::none(PodKey { namespace, name }));
            resources.sandboxes.push((sandbox.id.as_str().into(), is_up));
            resources.containers.extend(by_sandbox.remove(&sandbox.id).unwrap_or_default());
        }
        Ok(inventory)
    }

    /// Also what a kubelet has made under `kubelet_uid`. Each can have made containers in the other's sandbox.
    async fn list_pod(
        &self,
        owner: &str,
        uid: &str,
        kubelet_uid: Option<&str>,
    ) -> Result<(Vec<cri::PodSandbox>, Vec<cri::Container>), Failure> {
        let ours = selector(&[(OWNER_LABEL, owner), (UID_LABEL, uid)]);
        let (mut sandboxes, mut containers) =
            if kubelet_uid == Some(uid) { Default::default() } else { self.list(ours.clone(), ours).await? };
        if let Some(anyones) = kubelet_uid.map(|uid| selector(&[(UID_LABEL, uid)])) {
            let (listed, inside) = self.list(anyones.clone(), anyones).await?;
            let (usable, foreign): (Vec<_>, Vec<_>) =
                listed.into_iter().partition(|it| it.labels.get(OWNER_LABEL).is_none_or(|label| label == owner));
            sandboxes.extend(usable);
            containers
                .extend(inside.into_iter().filter(|it| foreign.iter().all(|other| other.id != it.pod_sandbox_id)));
        }
        Ok((sandboxes, containers))
    }

    /// One pod's sandboxes and containers, in full.
    pub async fn survey(&self, owner: &str, uid: &str, kubelet_uid: Option<&str>) -> Result<Listing, Failure> {
        let (sandboxes, containers) = self.list_pod(owner, uid, kubelet_uid).await?;
        let sandboxes =
            try_join_all(sandboxes.iter().map(|listed| async { if_present(self.sandbox(&listed.id).await) }));
        let containers = try_join_all(containers.iter().map(|listed| async {
            let Some((status, state)) = self.container_state(uid, &listed.id).await? else { return Ok(None) };
            let mut stop_signal = status.annotations.get(STOP_SIGNAL_ANNOTATION).and_then(|name| name.parse().ok());
            // The kubelet does not note it.
            if stop_signal.is_none() && kubelet_uid.is_some() && !matches!(state, Seen::Exited(_)) {
                stop_signal = self.find_image(status.image_ref.clone()).await?.and_then(|image| image.stop_signal);
            }
            let metadata = status.metadata.unwrap_or_default();
            Ok::<_, Failure>(Some(SeenContainer {
                id: listed.id.as_str().into(),
                sandbox: listed.pod_sandbox_id.as_str().into(),
                name: metadata.name,
                attempt: metadata.attempt,
                image: status.image_ref,
                stop_signal,
                state,
            }))
        }));
        let (sandboxes, containers) = tokio::try_join!(sandboxes, containers)?;
        Ok(Listing {
            sandboxes: sandboxes.into_iter().flatten().collect(),
            containers: containers.into_iter().flatten().collect(),
        })
    }

    pub(super) async fn sandbox(&self, id: &str) -> Result<SeenSandbox, Failure> {
        let request = cri::PodSandboxStatusRequest { pod_sandbox_id: id.to_owned() };
        let status =
            self.call("PodSandboxStatus", self.cri().pod_sandbox_status(request)).await?.status.unwrap_or_default();
        let ready = status.state() == cri::PodSandboxState::SandboxReady;
        let network = status.network.unwrap_or_default();
        let ips = std::iter::once(network.ip).chain(network.additional_ips.into_iter().map(|extra| extra.ip));
        let attempt = status.metadata.map_or(0, |metadata| metadata.attempt);
        Ok(SeenSandbox {
            sandbox: Sandbox { id: id.into(), attempt, ips: ips.filter_map(|ip| ip.parse().ok()).collect() },
            ready,
        })
    }

    /// The state of a container, and its attempt number.
    pub async fn inspect(&self, uid: &str, id: &Id) -> Result<(Seen, u32), Failure> {
        let Some((status, seen)) = self.container_state(uid, &id.0).await? else { return Ok((Seen::Absent, 0)) };
        Ok((seen, status.metadata.map_or(0, |metadata| metadata.attempt)))
    }

    /// containerd's word, and the state once the starter's note has corrected that.
    async fn container_state(&self, uid: &str, id: &str) -> Result<Option<(cri::ContainerStatus, Seen)>, Failure> {
        let began = Instant::now();
        while let Some(status) = self.container_status(id).await? {
            let mut state = seen(&status);
            if Note::bears_on(&state) {
                let note = Note::of(uid, status.metadata.as_ref().map_or("", |it| &it.name), &id.into());
                let correction = blocking(move || note.correct(state, crate::clock::now().wall)).await;
                if correction.is_provisional && began.elapsed() < NOTE_TIMEOUT {
                    tokio::time::sleep(NOTE_POLL_INTERVAL).await;
                    continue;
                }
                state = correction.seen;
            }
            return Ok(Some((status, state)));
        }
        Ok(None)
    }

    pub(super) async fn container_status(&self, id: &str) -> Result<Option<cri::ContainerStatus>, Failure> {
        let request = cri::ContainerStatusRequest { container_id: id.to_owned() };
        Ok(if_present(self.call("ContainerStatus", self.cri().container_status(request)).await)?
            .and_then(|reply| reply.status))
    }
}

fn seen(status: &cri::ContainerStatus) -> Seen {
    let wall = |nanos: i64| (nanos > 0).then_some(Wall(nanos / 1_000_000));
    let or_now = |nanos| wall(nanos).unwrap_or_else(|| crate::clock::now().wall);
    match status.state() {
        cri::ContainerState::ContainerCreated => Seen::Created,
        cri::ContainerState::ContainerRunning => Seen::Running { started: or_now(status.started_at) },
        cri::ContainerState::ContainerUnknown => Seen::Unknown,
        cri::ContainerState::ContainerExited => Seen::Exited(SeenExit {
            code: status.exit_code,
            reason: status.reason.clone().into(),
            message: status.message.clone(),
            started: wall(status.started_at),
            finished: or_now(status.finished_at),
        }),
    }
}
