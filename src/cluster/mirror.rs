//! Mirror pods: the cluster's read-only copies of the pods that this machine runs of its own accord.

use std::rc::Rc;
use std::time::Duration;

use super::Cluster;
use super::api::{Error, Outcome, path_in};
use super::bindings::{Binding, Content};
use super::objects::{Metadata, MirrorPod, MirrorPodSpec, OwnerReference, Toleration};
use super::retry::{Retry, sleep_for};
use crate::spec::{Container, EnvSource, EnvValue, Pod, Role, VolumeSource};
use crate::text::fingerprint;
use crate::worker::io::PodHandle;

const MIRROR: &str = "kubernetes.io/config.mirror";
/// A Node may not relabel a pod, so a mirror whose labels are out of date is made anew.
const METADATA: &str = "podward.io/metadata";
/// Leaves the watch time to show what a pass did, and makes a burst of changes one pass.
const PASS_GAP: Duration = Duration::from_millis(200);

#[derive(PartialEq)]
pub struct Mirror {
    pub local_uid: String,
    metadata: String,
}

impl Mirror {
    pub fn of(Metadata { annotations, .. }: &Metadata) -> Option<Self> {
        let metadata = annotations.get(METADATA).cloned().unwrap_or_default();
        Some(Self { local_uid: annotations.get(MIRROR)?.clone(), metadata })
    }

    fn for_local(pod: &PodHandle) -> Self {
        // A `Value` sorts the fields. Another order would make every mirror look out of date.
        let sorted = serde_json::to_value(&pod.host.pod().metadata).unwrap_or_default();
        let metadata = fingerprint(sorted.to_string(), 16);
        Self { local_uid: pod.host.uid.clone(), metadata }
    }
}

impl Cluster {
    pub(super) async fn keep_mirrors(self: Rc<Self>) {
        let (mut owner, mut retry) = (self.as_owner().await, Retry::default());
        owner.controller = true;
        self.agent.until(|| self.agent.is_listed().then_some(())).await;
        loop {
            let mut changes = self.agent.changes();
            let outcome = self.sync_mirrors(&owner).await;
            self.track_request("mirrors", "a local pod cannot be shown in the cluster; it runs all the same", &outcome);
            let pause = retry.after(&outcome);
            tokio::time::sleep(PASS_GAP).await;
            tokio::select! {
                _ = changes.changed(), if pause.is_none() => {}
                () = self.bindings.mirrors_changed.notified(), if pause.is_none() => {}
                () = sleep_for(pause) => {}
            }
        }
    }

    /// One pod's trouble holds up no other's mirror.
    async fn sync_mirrors(&self, owner: &OwnerReference) -> Result<(), Error> {
        let (bindings, mut outcome) = (self.bindings.all(), Ok(()));
        for stale in bindings.iter().filter(|binding| self.is_stale_mirror(binding)) {
            outcome = outcome.and(self.api.delete(&stale.path(), &stale.uid).await);
        }
        let has_mirror = |pod: &PodHandle| bindings.binary_search_by(|binding| binding.key.cmp(&pod.key)).is_ok();
        for pod in
            self.agent.pods().iter().filter(|pod| !pod.origin().is_bound() && !pod.is_deleted() && !has_mirror(pod))
        {
            let mirror = self.mirror_of(pod, owner);
            outcome =
                outcome.and(self.api.create(&path_in(&pod.key.namespace, "pods"), &mirror).await.unless(409).map(drop));
        }
        outcome
    }

    fn is_stale_mirror(&self, binding: &Binding) -> bool {
        let Content::Mirror(mirror) = &binding.content else { return false };
        // A pod that waited for room starts under the same UID, but no phase can follow the mirror's Failed.
        let has_begun_anew = |pod: &PodHandle| pod.machine().state().outcome().is_none() && binding.status.has_ended();
        binding.is_deleted
            || self.local_pod(binding).is_none_or(|pod| Mirror::for_local(&pod) != *mirror || has_begun_anew(&pod))
    }

    fn mirror_of(&self, pod: &PodHandle, owner: &OwnerReference) -> MirrorPod {
        let (Pod { metadata: local, mut spec }, mirror) = (presentable(&pod.host.pod()), Mirror::for_local(pod));
        let annotations = [
            (MIRROR, mirror.local_uid.as_str()),
            ("kubernetes.io/config.hash", &mirror.local_uid),
            ("kubernetes.io/config.source", "file"),
            ("kubernetes.io/config.seen", &pod.machine().accepted().to_string()),
            (METADATA, &mirror.metadata),
        ];
        let mut metadata = Metadata {
            name: local.name,
            namespace: local.namespace,
            labels: local.labels,
            annotations: local.annotations,
            owner_references: vec![owner.clone()],
            ..Metadata::default()
        };
        metadata.annotations.extend(annotations.map(|(key, value)| (key.to_owned(), value.to_owned())));
        spec.node_name = Some(self.name().to_owned());
        let tolerations = &[Toleration { operator: "Exists", effect: "NoExecute" }];
        MirrorPod { metadata, spec: MirrorPodSpec { local: spec, tolerations } }
    }
}

/// The API server refuses a mirror that refers to any other object, or that has what only podward allows.
fn presentable(pod: &Pod) -> Pod {
    let mut shown = pod.clone();
    let spec = &mut shown.spec;
    (spec.service_account_name, spec.runtime_class_name, spec.image_pull_secrets) = (None, None, Vec::new());
    // The API server derives this from the class.
    spec.priority = 0;
    spec.priority_class_name.take_if(|name| !name.starts_with("system-"));
    spec.volumes.retain(|volume| {
        matches!(volume.source, VolumeSource::EmptyDir(_) | VolumeSource::HostPath(_) | VolumeSource::DownwardApi(_))
    });
    for (index, container) in spec.init_containers.iter_mut().chain(&mut spec.containers).enumerate() {
        let Container { env, env_from, volume_mounts, restart_policy, restart_policy_rules, lifecycle, .. } = container;
        env_from.clear();
        env.retain(|variable| {
            !matches!(variable.source, EnvValue::ValueFrom(EnvSource::SecretKey(_) | EnvSource::ConfigMapKey(_)))
        });
        volume_mounts.retain(|mount| spec.volumes.iter().any(|volume| volume.name == mount.name));
        restart_policy.take_if(|_| pod.spec.role(index) != Role::Sidecar);
        (*restart_policy_rules, lifecycle.stop_signal) = (Vec::new(), None);
        container.startup_probe.take_if(|_| pod.spec.role(index) == Role::Init);
    }
    shown
}
