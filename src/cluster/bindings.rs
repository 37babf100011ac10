//! The watch on this Node's pods. Each gets a task that reports its status, and one that fetches what it needs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;

use super::Cluster;
use super::api::{Change, Watched, condition, path_in, text, version_of};
use super::events::{Severity, Subject};
use super::mirror::Mirror;
use crate::agent::{Assignment, PodHandle, PodKey, Problem};
use crate::manifest;
use crate::pod::Wall;
use crate::spec::Pod;

/// The API server's copy of a pod, as far as it matters here.
pub struct Binding {
    pub key: PodKey,
    pub uid: String,
    pub content: Content,
    pub generation: i64,
    pub version: u64,
    pub is_deleted: bool,
    /// As text, which is a quarter of the size.
    status: Box<str>,
}

pub enum Content {
    Runnable(Arc<Pod>),
    /// With the cause and the fix.
    Unsupported(String),
    Mirror(Mirror),
}

impl Binding {
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.status).unwrap_or_default()
    }

    pub fn path(&self) -> String {
        format!("{}/{}", path_in(&self.key.namespace, "pods"), self.key.name)
    }

    pub fn subject(&self) -> Subject {
        Subject::pod(&self.key, &self.uid, None)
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
}

/// One version of a pod, with what the supervisor is to make of it and what podward will not honour.
struct Observed {
    binding: Binding,
    assignment: Option<Assignment>,
    warnings: Vec<String>,
}

fn read(mut object: Value) -> Observed {
    // The items of a list do not state their kind.
    (object["apiVersion"], object["kind"]) = (json!("v1"), json!("Pod"));
    let (status, meta) = (object["status"].take(), &object["metadata"]);
    let uid = text(&meta["uid"]).to_owned();
    // It becomes part of paths and of cgroups' names.
    let is_uuid = uid.len() == 36 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let (content, warnings) = match Mirror::of(meta) {
        Some(mirror) => (Content::Mirror(mirror), Vec::new()),
        None if !is_uuid => (Content::Unsupported("metadata.uid is not a UUID".into()), Vec::new()),
        None => {
            let (pod, warnings) = manifest::read_bound_pod(&object);
            (pod.map_or_else(Content::Unsupported, |pod| Content::Runnable(Arc::new(pod))), warnings)
        }
    };
    let is_deleted = !meta["deletionTimestamp"].is_null();
    let grace = meta["deletionGracePeriodSeconds"].as_u64().map_or(0, |seconds| seconds.try_into().unwrap_or(u32::MAX));
    let gates = super::api::items(&object["spec"]["readinessGates"]).iter().map(|gate| text(&gate["conditionType"]));
    let assignment = (!matches!(content, Content::Mirror(_))).then(|| Assignment {
        uid: uid.clone(),
        pod: if let Content::Runnable(pod) = &content { Some(pod.clone()) } else { None },
        closed_gates: gates.filter(|gate| condition(&status, gate)["status"] != "True").map(str::to_owned).collect(),
        deletion: is_deleted.then_some(grace),
        has_ended: super::pod_status::has_ended(&status),
        created: Wall::try_from(text(&meta["creationTimestamp"]).to_owned()).unwrap_or_default().0,
    });
    let binding = Binding {
        key: PodKey { namespace: text(&meta["namespace"]).into(), name: text(&meta["name"]).into() },
        uid,
        content,
        generation: meta["generation"].as_i64().unwrap_or(0),
        version: version_of(&object),
        is_deleted,
        status: status.to_string().into(),
    };
    Observed { binding, assignment, warnings }
}

impl Cluster {
    pub(super) async fn follow_pods(self: Rc<Self>) {
        // The API server lets a Node list only when it exists.
        self.as_owner().await;
        let selector = format!("spec.nodeName={}", self.name());
        let note =
            |outcome| self.note_answer("pods", "the Node's pods cannot be listed; those it has run on", &outcome);
        let tell = |change: Change<Observed>| match change {
            Change::Listed(listed) => {
                let is_listed = |known: &Binding| listed.iter().any(|seen| seen.binding.key == known.key);
                self.bindings.all().iter().filter(|known| !is_listed(known)).for_each(|gone| self.unbind(&gone.key));
                listed.into_iter().for_each(|seen| self.bind(seen));
                self.node.mark_listed();
                self.bindings.mirrors_changed.notify_one();
                note(Ok(()));
            }
            Change::Applied(seen) => self.bind(seen),
            Change::Deleted(Observed { binding, assignment, .. }) => {
                // Its last version may be the first to hold the grace of a forced delete.
                self.node.assign(&binding.key, assignment);
                self.unbind(&binding.key);
            }
            Change::Trouble(error) => note(Err(error)),
        };
        self.api.watch(Watched { api_version: "v1", plural: "pods", namespace: None, selector }, read, tell).await
    }

    fn bind(self: &Rc<Self>, Observed { mut binding, assignment, warnings }: Observed) {
        let key = binding.key.clone();
        self.node.assign(&key, assignment);
        let known = self.bindings.by_name.borrow().get(&key).filter(|known| known.borrow().uid == binding.uid).cloned();
        let before = known.as_ref().map(|known| known.borrow().clone());
        match (&mut binding.content, before.as_ref().map(|before| &before.content)) {
            (Content::Mirror(_), _) => self.bindings.mirrors_changed.notify_one(),
            // Most versions differ in their status alone, and then all holders share one copy of the spec.
            (Content::Runnable(pod), Some(Content::Runnable(same))) if pod == same => *pod = same.clone(),
            _ => {}
        }
        if before.is_none_or(|before| before.generation != binding.generation) {
            self.warn_of_shortcomings(&binding, warnings);
        }
        match known {
            Some(known) => drop(known.send_replace(Rc::new(binding))),
            None => {
                let needs_supplies = !matches!(binding.content, Content::Mirror(_));
                let (sender, versions) = watch::channel(Rc::new(binding));
                self.bindings.by_name.borrow_mut().insert(key, sender);
                needs_supplies.then(|| spawn_local(self.clone().supply_pod(versions.clone())));
                spawn_local(self.clone().report_pod(versions));
            }
        }
    }

    fn unbind(&self, key: &PodKey) {
        self.bindings.by_name.borrow_mut().remove(key);
        self.bindings.mirrors_changed.notify_one();
        self.node.assign(key, None);
        self.node.set_problem(&key.to_string(), None);
    }

    fn warn_of_shortcomings(&self, binding: &Binding, warnings: Vec<String>) {
        let (key, mut problem) = (&binding.key, None);
        let warn = |reason, message| self.events.add(binding.subject(), Severity::Warning, reason, message);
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
        self.node.set_problem(&key.to_string(), problem);
        for message in warnings {
            tracing::warn!(event = "manifest_warning", namespace = key.namespace, pod = key.name, message);
            warn("FieldIgnored", message);
        }
    }

    fn lacks_cluster_dns(&self, pod: &Pod) -> bool {
        pod.spec.wants_cluster_dns() && self.node.host.config.dns.cluster_servers.is_empty()
    }

    /// The pod on this machine that the API server's stands for.
    pub(super) fn local_pod(&self, binding: &Binding) -> Option<Rc<PodHandle>> {
        let uid = if let Content::Mirror(mirror) = &binding.content { &mirror.local_uid } else { &binding.uid };
        self.node.pod(&binding.key).filter(|pod| pod.host.uid == *uid)
    }
}
