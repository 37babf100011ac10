//! Registers the Node, and keeps its status true.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::Cluster;
use super::api::{Change, Error, Outcome, Watched};
use super::node_status::NodeStatus;
use super::objects::{
    Conditions, Document, EventType, Metadata, MetadataPatch, NewNode, NewNodeSpec, Node, StatusPatch,
};
use super::retry::Retry;
use crate::clock;
use crate::host::architecture;
use crate::pod::Moment;

/// A status that has not changed is sent again after this long.
const REPORT_INTERVAL: Duration = Duration::from_secs(300);
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const NOT_READY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What the API server has last taken.
struct Sent {
    status: NodeStatus,
    at: Moment,
    node: Node,
}

fn read(document: Document) -> Node {
    document.parse().unwrap_or_default()
}

impl Cluster {
    pub(super) async fn keep_node(self: Rc<Self>) {
        self.api.client().await;
        let (mut status, mut retry) = (NodeStatus::default(), Retry::default());
        let registered = loop {
            status.update(&self.agent).await;
            let outcome = self.register(&status).await;
            self.track_reachability(&outcome);
            match outcome {
                Ok(node) => break read(node),
                Err(_) => retry.pause().await,
            }
        };
        self.uid.send_replace(Some(registered.metadata.uid.clone()));
        self.node_event(EventType::Normal, "Starting", format!("podward {} has started", env!("CARGO_PKG_VERSION")));
        let (sender, seen) = watch::channel(registered);
        let on_change = |change| match change {
            Change::Listed(mut found) => found.pop().into_iter().for_each(|node| drop(sender.send(node))),
            Change::Applied(node) => drop(sender.send(node)),
            Change::Deleted(_) => {
                let deleted = Err::<(), _>("restart the agent to register it again");
                self.track("node", "the Node was deleted from the cluster", &deleted);
            }
            Change::Failed(_) => {}
        };
        tokio::select! {
            never = self.api.watch(Watched::one("v1", "nodes", None, self.name()), read, on_change) => never,
            never = self.report_node(status, seen) => never,
        }
    }

    async fn register(&self, status: &NodeStatus) -> Result<Document, Error> {
        let config = &self.agent.host.config.cluster;
        let own = [("hostname", self.name()), ("os", "linux"), ("arch", architecture())];
        let mut labels = config.labels.clone();
        labels.extend(own.map(|(key, value)| (format!("kubernetes.io/{key}"), value.to_owned())));
        let node = NewNode {
            metadata: Metadata { labels: labels.clone(), ..Metadata::named(self.name()) },
            spec: NewNodeSpec { taints: &config.taints, provider_id: config.provider_id.as_deref() },
            status: status.to_patch(&self.agent.host, &Conditions::default()).await,
        };
        let relabel = MetadataPatch { metadata: Metadata { labels, ..Metadata::default() } };
        match self.api.create("/api/v1/nodes", &node).await.unless(409)? {
            Some(node) => Ok(node),
            // Only the control plane may change the taints of a Node that exists.
            None => self.api.patch(&self.node_path(), &relabel).await,
        }
    }

    pub(super) fn node_path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name())
    }

    async fn report_node(&self, mut status: NodeStatus, mut seen: watch::Receiver<Node>) -> ! {
        let (api, mut retry, mut sent) = (self.api.with_own_queue(), Retry::default(), None::<Sent>);
        let mut pod_network = String::new();
        loop {
            let readiness = || (self.agent.is_runtime_up(), self.agent.is_shutting_down());
            let before = readiness();
            let watched = seen.borrow_and_update().clone();
            let answered = sent
                .as_ref()
                .map(|sent| &sent.node)
                .filter(|node| node.metadata.version() > watched.metadata.version());
            let theirs = answered.cloned().unwrap_or(watched);
            self.update_pod_network(&theirs, &mut pod_network).await;
            status.update(&self.agent).await;

            let now = clock::now().boot;
            // After an outage the control plane has written `Unknown` over what was sent.
            let is_up_to_date = status.conditions_are_in(&theirs.status.conditions)
                && sent.as_ref().is_some_and(|sent| sent.status == status && now.since(sent.at) < REPORT_INTERVAL);
            let mut pause = if status.is_ready() { CHECK_INTERVAL } else { NOT_READY_CHECK_INTERVAL };
            if !is_up_to_date {
                let ours = status.to_patch(&self.agent.host, &theirs.status.conditions).await;
                let patch = StatusPatch { metadata: Metadata::default(), status: &ours };
                let outcome = api.patch(&format!("{}/status", self.node_path()), &patch).await;
                self.track_request("node status", "the Node's status cannot be updated", &outcome);
                pause = retry.after(&outcome).unwrap_or(pause);
                if let Ok(node) = outcome {
                    self.announce_readiness(&status, sent.as_ref().map(|sent| &sent.status));
                    sent = Some(Sent { status: status.clone(), at: now, node: read(node) });
                }
            }
            tokio::select! {
                () = sleep(if self.agent.is_runtime_up() { pause } else { pause.min(NOT_READY_CHECK_INTERVAL) }) => {}
                () = self.agent.until(|| (readiness() != before).then_some(())) => {}
                _ = seen.changed() => {}
            }
        }
    }

    fn announce_readiness(&self, status: &NodeStatus, before: Option<&NodeStatus>) {
        if before.map(NodeStatus::is_ready) == Some(status.is_ready()) {
            return;
        }
        match &status.not_ready {
            None => {
                tracing::info!(event = "node_ready", "the Node is Ready");
                self.node_event(EventType::Normal, "NodeReady", "the Node is Ready".into());
            }
            Some(cause) => {
                tracing::warn!(event = "node_not_ready", cause, "the Node is NotReady");
                self.node_event(EventType::Warning, "NodeNotReady", cause.clone());
            }
        }
    }

    /// Some pod networks are configured by containerd, from the ranges that the control plane gives the Node.
    async fn update_pod_network(&self, node: &Node, applied: &mut String) {
        let ranges = node.spec.pod_cidrs.join(",");
        if ranges != *applied
            && self.agent.is_runtime_up()
            && self.agent.runtime().set_pod_network(ranges.clone()).await.is_ok()
        {
            *applied = ranges;
        }
    }
}
