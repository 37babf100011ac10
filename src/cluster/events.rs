//! Lifecycle events as Kubernetes' Events. They are best effort: when too many wait, new ones are dropped.

use std::collections::VecDeque;
use std::rc::Rc;

use tokio::sync::mpsc;

use super::Cluster;
use super::api::{Error, Outcome, path_in};
use super::objects::{EventPatch, EventSource, EventType, Metadata, NewEvent, ObjectReference};
use super::retry::Retry;
use crate::clock;
use crate::log::with_cause;
use crate::pod::{EventKind, Level, Wall};
use crate::spec::{Container, HookKind, Role};
use crate::worker::io::{LaunchStep, PodEvent, PodHandle};

const BACKLOG: usize = 1024;
/// How many Events are cached, so that a repeat only raises a count.
const MAX_CACHED: usize = 256;
const MAX_MESSAGE_BYTES: usize = 1024;
const COMPONENT: &str = "podward";

#[derive(PartialEq)]
pub struct Event {
    object: ObjectReference,
    event_type: EventType,
    reason: String,
    message: String,
}

pub struct Events(mpsc::Sender<(Event, Wall)>);

impl Events {
    pub fn new() -> (Self, mpsc::Receiver<(Event, Wall)>) {
        let (sender, queue) = mpsc::channel(BACKLOG);
        (Self(sender), queue)
    }

    pub fn add(&self, object: ObjectReference, event_type: EventType, reason: &str, mut message: String) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let event = Event { object, event_type, reason: reason.to_owned(), message };
        let _ = self.0.try_send((event, clock::now().wall.whole_seconds()));
    }

    fn add_lifecycle(&self, pod: &PodHandle, PodEvent { event, uid, .. }: &PodEvent) {
        use EventKind::*;
        let reason = match event.event {
            PodRefused | PodEvicted => event.cause.as_deref().unwrap_or("Failed"),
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
            ResizeStarted => "ResizeStarted",
            ResizeCompleted => "ResizeCompleted",
            ResizeDeferred => "ResizeDeferred",
            ResizeInfeasible => "ResizeInfeasible",
            ResizeFailed => "ResizeError",
            _ => return,
        };
        let field_path = event.container.as_ref().map(|name| field_path(event.role.unwrap_or(Role::App), name));
        // Without its restart count or its delay, each turn of a crash loop is a repeat of the last.
        let message = match (event.event, &event.container) {
            (ContainerStarted, Some(name)) => format!("started container {name}"),
            (BackOff, Some(name)) => {
                with_cause(&format!("container {name} is in a crash loop"), event.cause.as_deref())
            }
            _ => with_cause(&event.message, event.cause.as_deref()),
        };
        let event_type = if event.level == Level::Warn { EventType::Warning } else { EventType::Normal };
        let object = ObjectReference::new("Pod", &pod.key.namespace, &pod.key.name, uid);
        self.add(ObjectReference { field_path, ..object }, event_type, reason, message);
    }

    fn add_step(&self, pod: &PodHandle, index: usize, step: LaunchStep) {
        let spec = &pod.host.pod().spec;
        let Container { name, image, .. } = spec.container(index);
        let (reason, message) = match step {
            LaunchStep::ImagePresent => ("Pulled", format!("image {image} is already present on the machine")),
            LaunchStep::Created => ("Created", format!("created container {name}")),
        };
        let object = ObjectReference::new("Pod", &pod.key.namespace, &pod.key.name, &pod.host.uid);
        let field_path = Some(field_path(spec.role(index), name));
        self.add(ObjectReference { field_path, ..object }, EventType::Normal, reason, message);
    }
}

fn field_path(role: Role, container: &str) -> String {
    let list = match role {
        Role::Init | Role::Sidecar => "initContainers",
        Role::Ephemeral => "ephemeralContainers",
        Role::App => "containers",
    };
    format!("spec.{list}{{{container}}}")
}

/// An Event at the API server.
struct Recorded {
    event: Event,
    name: String,
    count: u32,
}

impl Cluster {
    pub(super) fn node_event(&self, event_type: EventType, reason: &str, message: String) {
        // kubectl looks for a Node's Events under its name as the UID.
        self.events.add(ObjectReference::new("Node", "", self.name(), self.name()), event_type, reason, message);
    }

    pub(super) async fn send_events(self: Rc<Self>, mut queue: mpsc::Receiver<(Event, Wall)>) {
        let cluster = self.clone();
        self.agent.listen(move |pod, event| {
            cluster.events.add_lifecycle(pod, event);
            true
        });
        let cluster = self.clone();
        self.agent.listen_to_steps(move |pod, index, step| cluster.events.add_step(pod, index, step));
        let mut recorded = VecDeque::<Recorded>::new();
        while let Some((event, at)) = queue.recv().await {
            let earlier =
                recorded.iter().position(|recorded| recorded.event == event).and_then(|place| recorded.remove(place));
            let (mut entry, mut retry) =
                (earlier.unwrap_or(Recorded { event, name: String::new(), count: 0 }), Retry::default());
            entry.count += 1;
            // One that is refused, as in a namespace that is being deleted, is dropped.
            while self.send_event(&mut entry, at).await.is_err_and(|error| error.is_outage()) {
                retry.pause().await;
            }
            recorded.push_front(entry);
            recorded.truncate(MAX_CACHED);
        }
    }

    async fn send_event(&self, Recorded { event, name, count }: &mut Recorded, at: Wall) -> Result<(), Error> {
        let namespace = Some(event.object.namespace.as_str()).filter(|it| !it.is_empty()).unwrap_or("default");
        let (path, repeat) = (path_in(namespace, "events"), EventPatch { count: *count, last_timestamp: at });
        // An Event expires after an hour.
        if !name.is_empty() && self.api.patch(&format!("{path}/{name}"), &repeat).await.unless(404)?.is_some() {
            return Ok(());
        }
        let stem = format!("{:.200}", event.object.name);
        let new = NewEvent {
            metadata: Metadata::named(&format!("{}.{:016x}", stem.trim_end_matches(['-', '.']), fastrand::u64(..))),
            involved_object: &event.object,
            r#type: event.event_type,
            reason: &event.reason,
            message: &event.message,
            source: EventSource { component: COMPONENT, host: self.name() },
            reporting_component: COMPONENT,
            reporting_instance: self.name(),
            first_timestamp: at,
            last_timestamp: at,
            count: *count,
        };
        *name = self.api.create(&path, &new).await?.metadata().name;
        Ok(())
    }
}
