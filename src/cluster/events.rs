//! Lifecycle events as Kubernetes' Events. They are a courtesy: when too many wait, new ones are dropped.

use std::collections::VecDeque;
use std::rc::Rc;

use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;

use super::Cluster;
use super::api::{Error, Outcome, Retry, path_in, text};
use crate::agent::{PodEvent, PodHandle, PodKey};
use crate::clock;
use crate::log::with_cause;
use crate::pod::{EventKind, Level, Wall};
use crate::spec::{HookKind, Role};

const BACKLOG: usize = 1024;
/// How many Events are remembered, so that a repeat only raises a count.
const MAX_REMEMBERED: usize = 256;
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    api_version: &'static str,
    kind: &'static str,
    namespace: String,
    name: String,
    uid: String,
    field_path: Option<String>,
}

impl Subject {
    pub fn pod(key: &PodKey, uid: &str, field_path: Option<String>) -> Self {
        let PodKey { namespace, name } = key.clone();
        Self { api_version: "v1", kind: "Pod", namespace, name, uid: uid.to_owned(), field_path }
    }
}

#[derive(PartialEq)]
pub struct Event {
    subject: Subject,
    severity: Severity,
    reason: String,
    message: String,
}

pub struct Events(mpsc::Sender<(Event, Wall)>);

impl Events {
    pub fn new() -> (Self, mpsc::Receiver<(Event, Wall)>) {
        let (sender, queue) = mpsc::channel(BACKLOG);
        (Self(sender), queue)
    }

    pub fn add(&self, subject: Subject, severity: Severity, reason: &str, mut message: String) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let event = Event { subject, severity, reason: reason.to_owned(), message };
        let _ = self.0.try_send((event, clock::now().wall.whole_seconds()));
    }

    fn add_lifecycle(&self, pod: &PodHandle, PodEvent { event, uid, .. }: &PodEvent) {
        use EventKind::*;
        let reason = match event.event {
            PodRefused => event.cause.as_deref().unwrap_or("Failed"),
            PodBlocked => "FailedMount",
            SandboxFailed => "FailedCreatePodSandBox",
            SandboxLost => "SandboxChanged",
            Pulling => "Pulling",
            Pulled => "Pulled",
            PullFailed | ContainerFailed => "Failed",
            ContainerStarted => "Started",
            PodStopping | ContainerStopping | ContainerKilled => "Killing",
            GraceExpired => "ExceededGracePeriod",
            SignalFailed | CleanupFailed => "FailedKillPod",
            OomKilled => "OOMKilled",
            BackOff => "BackOff",
            HookFailed if event.hook == Some(HookKind::PostStart) => "FailedPostStartHook",
            HookFailed => "FailedPreStopHook",
            ProbeFailed | ProbeError => "Unhealthy",
            ProbeWarning => "ProbeWarning",
            _ => return,
        };
        let list = match event.role {
            Some(Role::Init | Role::Sidecar) => "initContainers",
            Some(Role::Ephemeral) => "ephemeralContainers",
            Some(Role::App) | None => "containers",
        };
        let field_path = event.container.as_ref().map(|name| format!("spec.{list}{{{name}}}"));
        // Without its restart count or its delay, each turn of a crash loop is a repeat of the last.
        let message = match (event.event, &event.container) {
            (ContainerStarted, Some(name)) => format!("started container {name}"),
            (BackOff, Some(name)) => {
                with_cause(&format!("container {name} is in a crash loop"), event.cause.as_deref())
            }
            _ => with_cause(&event.message, event.cause.as_deref()),
        };
        let severity = if event.level == Level::Warn { Severity::Warning } else { Severity::Normal };
        self.add(Subject::pod(&pod.key, uid, field_path), severity, reason, message);
    }
}

/// An Event at the API server.
struct Known {
    event: Event,
    name: String,
    count: u32,
}

impl Cluster {
    pub(super) fn node_event(&self, severity: Severity, reason: &str, message: String) {
        // kubectl looks for a Node's Events under its name as the UID.
        let (name, uid) = (self.name().to_owned(), self.name().to_owned());
        let subject =
            Subject { api_version: "v1", kind: "Node", namespace: String::new(), name, uid, field_path: None };
        self.events.add(subject, severity, reason, message);
    }

    pub(super) async fn send_events(self: Rc<Self>, mut queue: mpsc::Receiver<(Event, Wall)>) {
        let cluster = self.clone();
        self.node.listen(move |pod, event| {
            cluster.events.add_lifecycle(pod, event);
            true
        });
        let mut known = VecDeque::<Known>::new();
        while let Some((event, at)) = queue.recv().await {
            let earlier = known.iter().position(|known| known.event == event).and_then(|place| known.remove(place));
            let (mut entry, mut retry) =
                (earlier.unwrap_or(Known { event, name: String::new(), count: 0 }), Retry::default());
            entry.count += 1;
            // One that is refused, as in a namespace that is being deleted, is dropped.
            while self.send_event(&mut entry, at).await.is_err_and(|error| error.is_outage()) {
                retry.pause().await;
            }
            known.push_front(entry);
            known.truncate(MAX_REMEMBERED);
        }
    }

    async fn send_event(&self, Known { event, name, count }: &mut Known, at: Wall) -> Result<(), Error> {
        let namespace = Some(event.subject.namespace.as_str()).filter(|it| !it.is_empty()).unwrap_or("default");
        let (path, repeat) = (path_in(namespace, "events"), json!({"count": count, "lastTimestamp": at}));
        // An Event expires after an hour.
        if !name.is_empty() && self.api.patch(&format!("{path}/{name}"), &repeat).await.unless(404)?.is_some() {
            return Ok(());
        }
        let stem = format!("{:.200}", event.subject.name);
        let new = json!({
            "metadata": {"name": format!("{}.{:016x}", stem.trim_end_matches(['-', '.']), fastrand::u64(..))},
            "involvedObject": event.subject,
            "type": event.severity, "reason": event.reason, "message": event.message,
            "source": {"component": "podward", "host": self.name()},
            "reportingComponent": "podward", "reportingInstance": self.name(),
            "firstTimestamp": at, "lastTimestamp": at, "count": count,
        });
        *name = text(&self.api.create(&path, &new).await?["metadata"]["name"]).to_owned();
        Ok(())
    }
}
