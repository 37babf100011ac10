//! The watch on this Node's pods. Each gets a task that reports its status, and one that fetches what it needs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;

use super::api::{Change, Watched, path_in};
use super::mirror::Mirror;
use super::objects::{self, Document, EventType, ObjectReference, PodStatus};
use super::{Cluster, resize};
use crate::manifest;
use crate::problem::Problem;
use crate::spec::Pod;
use crate::spec::PodKey;
use crate::store::{BoundPod, Placement};
use crate::worker::io::PodHandle;

/// The API server's copy of a pod, as far as it matters here.
pub struct Binding {
    pub key: PodKey,
    pub uid: String,
    pub content: Content,
    pub generation: i64,
    pub version: u64,
    pub is_deleted: bool,
    pub status: PodStatus,
}

pub enum Content {
    Runnable(Arc<Pod>),
    /// With the cause and the fix.
    Unsupported(String),
    Mirror(Mirror),
}

impl Binding {
    pub fn path(&self) -> String {
        format!("{}/{}", path_in(&self.key.namespace, "pods"), self.key.name)
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference::new("Pod", &self.key.namespace, &self.key.name, &self.uid)
    }
}

#[derive(Default)]
pub struct Bindings {
    /// A pod's tasks end when its sender is dropped.
    by_name: RefCell<BTreeMap<PodKey, watch::Sender<Rc<Binding>>>>,
    pub mirrors_changed: Notify,
}

impl Bindings {
    pub fn all(&self) -> Vec<Rc<Binding>> {
        self.by_name.borrow().values().map(|sender| sender.borrow().clone()).collect()
    }

    /// For a change that is in every pod's status.
    pub fn report_again(&self) {
        self.by_name.borrow().values().for_each(|sender| sender.send_modify(|_| {}));
    }
}

/// One version of a pod, with what the supervisor is to make of it and what podward will not honour.
struct Observed {
    binding: Binding,
    bound: Option<BoundPod>,
    warnings: Vec<String>,
    /// What it asks of a Node, unless this one has taken it on already.
    unjudged: Option<objects::PodSpec>,
}

/// A version that cannot be understood is still bound here, and an earlier one runs on.
fn read(document: Document) -> Observed {
    let parsed = document.parse::<objects::Pod>();
    let is_understood = parsed.is_ok();
    let objects::Pod { metadata, spec, status } =
        parsed.unwrap_or_else(|_| objects::Pod { metadata: document.metadata(), ..Default::default() });
    // It becomes part of paths and of cgroups' names.
    let is_uuid = metadata.uid.len() == 36 && metadata.uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let (content, warnings) = match Mirror::of(&metadata) {
        Some(mirror) => (Content::Mirror(mirror), Vec::new()),
        None if !is_uuid => (Content::Unsupported("metadata.uid is not a UUID".into()), Vec::new()),
        None if !is_understood => {
            (Content::Unsupported("its status or its readiness gates cannot be understood".into()), Vec::new())
        }
        None => {
            let (pod, warnings) = manifest::read_bound_pod(&document.into_pod_manifest());
            (pod.map_or_else(Content::Unsupported, |pod| Content::Runnable(Arc::new(pod))), warnings)
        }
    };
    let is_deleted = metadata.deletion_timestamp.is_some();
    let gates = spec.readiness_gates.iter().map(|gate| &gate.condition_type);
    let bound = (!matches!(content, Content::Mirror(_))).then(|| BoundPod {
        uid: metadata.uid.clone(),
        pod: if let Content::Runnable(pod) = &content { Some(pod.clone()) } else { None },
        before_resize: if let Content::Runnable(pod) = &content {
            resize::before(pod, metadata.generation, &status)
        } else {
            None
        },
        closed_gates: gates.filter(|gate| !status.conditions.is_true(gate)).map(ToString::to_string).collect(),
        deletion: is_deleted.then(|| metadata.deletion_grace_period_seconds.try_into().unwrap_or(u32::MAX)),
        has_ended: status.has_ended(),
        created: metadata.creation_timestamp.unwrap_or_default().0,
        placement: Placement::Fits,
        tolerates_memory_pressure: super::placement::tolerates_memory_pressure(&spec),
    });
    let unjudged = status.start_time.is_none().then_some(spec);
    let binding = Binding {
        version: metadata.version(),
        key: PodKey { namespace: metadata.namespace, name: metadata.name },
        uid: metadata.uid,
        content,
        generation: metadata.generation,
        is_deleted,
        status,
    };
    Observed { binding, bound, warnings, unjudged }
}

impl Cluster {
    pub(super) async fn follow_pods(self: Rc<Self>) {
        // The API server lets a Node list only when it exists.
        self.as_owner().await;
        let selector = format!("spec.nodeName={}", self.name());
        let track =
            |outcome| self.track_request("pods", "the Node's pods cannot be listed; those it has run on", &outcome);
        let on_change = |change: Change<Observed>| match change {
            Change::Listed(listed) => {
                let keys: BTreeSet<_> = listed.iter().map(|seen| &seen.binding.key).collect();
                self.bindings
                    .all()
                    .iter()
                    .filter(|known| !keys.contains(&known.key))
                    .for_each(|gone| self.unbind(&gone.key));
                listed.into_iter().for_each(|seen| self.bind(seen));
                self.agent.mark_listed();
                self.bindings.mirrors_changed.notify_one();
                track(Ok(()));
            }
            Change::Applied(seen) => self.bind(seen),
            Change::Deleted(Observed { binding, bound, .. }) => {
                // Its last version may be the first to hold the grace of a forced delete.
                self.agent.bind(&binding.key, bound.map(|bound| BoundPod { placement: Placement::InDoubt, ..bound }));
                self.unbind(&binding.key);
            }
            Change::Failed(error) => track(Err(error)),
        };
        self.api.watch(Watched { api_version: "v1", plural: "pods", namespace: None, selector }, read, on_change).await
    }

    fn bind(self: &Rc<Self>, Observed { mut binding, mut bound, warnings, unjudged }: Observed) {
        let key = binding.key.clone();
        if let Some(bound) = &mut bound {
            bound.placement = self.place(&key, &bound.uid, unjudged);
        }
        self.agent.bind(&key, bound);
        let known = self.bindings.by_name.borrow().get(&key).filter(|known| known.borrow().uid == binding.uid).cloned();
        let before = known.as_ref().map(|known| known.borrow().clone());
        match (&mut binding.content, before.as_ref().map(|before| &before.content)) {
            (Content::Mirror(_), _) => self.bindings.mirrors_changed.notify_one(),
            // Most versions differ in their status alone, and then all holders share one copy of the spec.
            (Content::Runnable(pod), Some(Content::Runnable(same))) if pod == same => *pod = same.clone(),
            _ => {}
        }
        if before.is_none_or(|before| before.generation != binding.generation) {
            self.warn_of_unsupported(&binding, warnings);
        }
        match known {
            Some(known) => drop(known.send_replace(Rc::new(binding))),
            None => {
                let has_references = !matches!(binding.content, Content::Mirror(_));
                let (sender, versions) = watch::channel(Rc::new(binding));
                self.bindings.by_name.borrow_mut().insert(key, sender);
                has_references.then(|| spawn_local(self.clone().resolve_references(versions.clone())));
                spawn_local(self.clone().report_pod(versions));
            }
        }
    }

    fn unbind(&self, key: &PodKey) {
        self.bindings.by_name.borrow_mut().remove(key);
        self.bindings.mirrors_changed.notify_one();
        self.agent.bind(key, None);
        self.agent.set_problem(&key.to_string(), None);
    }

    fn warn_of_unsupported(&self, binding: &Binding, warnings: Vec<String>) {
        let (key, mut problem) = (&binding.key, None);
        let warn = |reason, message| self.events.add(binding.reference(), EventType::Warning, reason, message);
        match &binding.content {
            Content::Unsupported(why) => {
                let is_running = self.local_pod(binding).is_some();
                let outcome = if is_running { "runs on without its last edit" } else { "is not started" };
                problem = Some(Problem::new("manifest_refused", format!("the cluster's pod {key} {outcome}"), why));
                warn("Unsupported", format!("the pod {outcome}: {why}"));
            }
            Content::Runnable(pod) if self.lacks_cluster_dns(pod) && !binding.is_deleted => {
                warn("MissingClusterDNS", "the node has no clusterDNS, so the pod gets the node's resolver".into());
            }
            Content::Runnable(_) | Content::Mirror(_) => {}
        }
        self.agent.set_problem(&key.to_string(), problem);
        for message in warnings {
            tracing::warn!(event = "manifest_warning", namespace = key.namespace, pod = key.name, message);
            warn("FieldIgnored", message);
        }
    }

    fn lacks_cluster_dns(&self, pod: &Pod) -> bool {
        pod.spec.wants_cluster_dns() && self.agent.host.config.dns.cluster_servers.is_empty()
    }

    /// The pod on this machine that the API server's stands for.
    pub(super) fn local_pod(&self, binding: &Binding) -> Option<Rc<PodHandle>> {
        let uid = if let Content::Mirror(mirror) = &binding.content { &mirror.local_uid } else { &binding.uid };
        self.agent.pod(&binding.key).filter(|pod| pod.host.uid == *uid)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const UID: &str = "39031039-bc17-d54f-db9d-c2ca0893cdf3";

    fn observe(status: Value) -> (Binding, BoundPod) {
        let gates = ["example.com/a", "example.com/b", "Initialized"].map(|gate| json!({"conditionType": gate}));
        let pod = json!({
            "metadata": {"name": "web", "namespace": "shop", "uid": UID, "resourceVersion": "7"},
            "spec": {"nodeName": "a", "containers": [{"name": "app", "image": "app:1"}], "readinessGates": gates},
            "status": status,
        });
        let Observed { binding, bound, .. } = read(Document::from_text(&pod.to_string()).unwrap());
        (binding, bound.unwrap())
    }

    #[test]
    fn a_pod_runs_whatever_a_newer_api_server_adds_to_its_status() {
        let (_, bound) = observe(json!({
            "phase": "Hibernating", "novelty": 1, "containerStatuses": [{"name": "app", "state": {"frozen": {}}}],
            "conditions": [{"type": "example.com/a", "status": "True"}, {"type": "example.com/b", "status": "Maybe"}],
        }));
        assert!(bound.pod.is_some() && !bound.has_ended);
        assert_eq!(bound.closed_gates, ["example.com/b", "Initialized"]);
    }

    #[test]
    fn a_pod_that_cannot_be_understood_stays_bound() {
        let (binding, bound) = observe(json!({"conditions": 3}));
        assert_eq!((binding.key.name.as_str(), binding.version, bound.uid.as_str()), ("web", 7, UID));
        assert!(matches!(binding.content, Content::Unsupported(_)) && bound.deletion.is_none() && !bound.has_ended);
    }
}
