//! Reading the pods that a kubelet has made.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::listing::{if_present, selector};
use super::translate::{OWNER_LABEL, UID_LABEL};
use super::{Runtime, cri};
use crate::controller::{KubeletPod, PodResources};
use crate::manifest::read_bound_pod;
use crate::pod::Failure;
use crate::spec::{Pod, PodKey};

pub(super) fn is_kubelets(sandbox: &cri::PodSandbox) -> bool {
    sandbox.labels.contains_key(UID_LABEL) && !sandbox.labels.contains_key(OWNER_LABEL)
}

/// They become part of the names of folders and cgroups that are removed.
fn has_plain_names(uid: &str, key: &PodKey) -> bool {
    let is_plain = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    [uid, &key.namespace, &key.name].into_iter().all(is_plain) && uid.len() <= 36
}

impl Runtime {
    /// `None` for what no kubelet would have made so.
    pub async fn kubelet_pod(&self, uid: &str, resources: PodResources) -> Result<Option<KubeletPod>, Failure> {
        if !has_plain_names(uid, &resources.key) {
            return Ok(None);
        }
        let (mut statuses, mut is_on_host_network) = (Vec::new(), false);
        for (id, _) in resources.containers.iter().filter(|(_, is_up)| *is_up) {
            statuses.extend(self.container_status(&id.0).await?);
        }
        for (id, _) in resources.sandboxes.iter().filter(|(_, is_up)| *is_up) {
            is_on_host_network |= if_present(self.sandbox(&id.0).await)?.is_some_and(|it| it.sandbox.ips.is_empty());
        }
        Ok(outline(&statuses, is_on_host_network).map(|outline| KubeletPod { outline: Arc::new(outline), resources }))
    }

    /// Whether a kubelet's pod of that name is up, other than the one with that UID.
    pub async fn has_kubelet_namesake(&self, key: PodKey, but: Option<&str>) -> Result<bool, Failure> {
        let named = selector(&[("io.kubernetes.pod.namespace", &key.namespace), ("io.kubernetes.pod.name", &key.name)]);
        let is_up = |sandbox: &cri::PodSandbox| sandbox.state() == cri::PodSandboxState::SandboxReady;
        let is_other = |sandbox: &cri::PodSandbox| sandbox.labels.get(UID_LABEL).map(String::as_str) != but;
        Ok(self.list_sandboxes(named).await?.iter().any(|it| is_kubelets(it) && is_up(it) && is_other(it)))
    }
}

/// The kubelet notes on each container what it needs to stop a pod whose spec it has lost. Sidecars are not marked.
fn outline(running: &[cri::ContainerStatus], is_on_host_network: bool) -> Option<Pod> {
    if running.is_empty() {
        return Some(Pod { metadata: Default::default(), spec: Default::default() });
    }
    let note = |status: &cri::ContainerStatus, name: &str| -> Value {
        let text = status.annotations.get(&format!("io.kubernetes.{name}"));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    };
    let by_name: BTreeMap<_, _> = running.iter().filter_map(|it| Some((&it.metadata.as_ref()?.name, it))).collect();
    let grace = running.iter().find_map(|it| note(it, "pod.terminationGracePeriod").as_u64());
    let read = |containers: Vec<Value>| {
        let spec = json!({
            "nodeName": "unknown", "containers": containers,
            "terminationGracePeriodSeconds": grace, "hostNetwork": is_on_host_network,
        });
        read_bound_pod(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "outline"}, "spec": spec})).0
    };
    let whole = by_name.iter().map(|(name, status)| {
        let (ports, hook) = (note(status, "container.ports"), note(status, "container.preStopHandler"));
        json!({"name": name, "image": "unknown", "ports": ports, "lifecycle": {"preStop": hook}})
    });
    let bare = || by_name.keys().map(|name| json!({"name": name, "image": "unknown"})).collect();
    read(whole.collect()).or_else(|_| read(bare())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Hook;

    fn status(name: &str, hook: &str) -> cri::ContainerStatus {
        let notes = [
            ("container.preStopHandler", hook),
            ("container.ports", r#"[{"hostPort":80,"containerPort":8080,"protocol":"TCP"}]"#),
            ("pod.terminationGracePeriod", "77"),
        ];
        cri::ContainerStatus {
            metadata: Some(cri::ContainerMetadata { name: name.into(), attempt: 0 }),
            annotations: notes.map(|(key, value)| (format!("io.kubernetes.{key}"), value.to_owned())).into(),
            ..Default::default()
        }
    }

    #[test]
    fn an_outline_has_the_hook_the_ports_and_the_grace() {
        let Pod { spec, .. } = outline(&[status("app", r#"{"sleep":{"seconds":3}}"#)], false).unwrap();
        assert_eq!(spec.containers[0].lifecycle.pre_stop.as_deref(), Some(&Hook::Sleep { seconds: 3 }));
        assert_eq!((spec.containers[0].ports[0].host_port, spec.termination_grace_period_seconds), (Some(80), 77));
    }

    #[test]
    fn a_hook_that_cannot_be_read_still_leaves_a_signal_and_the_grace() {
        let Pod { spec, .. } = outline(&[status("app", r#"{"exec":7}"#)], false).unwrap();
        assert_eq!((spec.containers[0].name.as_str(), spec.termination_grace_period_seconds), ("app", 77));
    }

    #[test]
    fn a_name_that_leads_out_of_its_folder_is_not_a_kubelets() {
        let key = |name: &str| PodKey { namespace: "default".into(), name: name.into() };
        assert!(has_plain_names("0a1b", &key("web.v2-node")));
        assert!(
            !["..", "", "a/b"].iter().any(|bad| has_plain_names(bad, &key("web")) || has_plain_names("a", &key(bad)))
        );
    }
}
