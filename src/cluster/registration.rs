//! Registers the Node, and keeps its status true.

use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Cluster;
use super::api::{Change, Error, Outcome, Retry, Watched, items, text, version_of};
use super::events::Severity;
use super::node_status::NodeStatus;
use crate::clock;
use crate::host::architecture;
use crate::pod::Moment;

/// A status that has not changed is sent again after this long.
const REPORT_INTERVAL: Duration = Duration::from_secs(300);
const LOOK_INTERVAL: Duration = Duration::from_secs(10);
const LOOK_INTERVAL_IN_TROUBLE: Duration = Duration::from_secs(1);

/// What the API server has last taken.
struct Sent {
    status: NodeStatus,
    at: Moment,
    node: Value,
}

impl Cluster {
    pub(super) async fn keep_node(self: Rc<Self>) {
        self.api.client().await;
        let (mut status, mut retry) = (NodeStatus::default(), Retry::default());
        let registered = loop {
            status.update(&self.node).await;
            let outcome = self.register(&status).await;
            self.note_reach(&outcome);
            match outcome {
                Ok(node) => break node,
                Err(_) => retry.pause().await,
            }
        };
        self.uid.send_replace(Some(text(&registered["metadata"]["uid"]).to_owned()));
        self.node_event(Severity::Normal, "Starting", format!("podward {} has started", env!("CARGO_PKG_VERSION")));
        let (sender, seen) = watch::channel(registered);
        let tell = |change| match change {
            Change::Listed(mut found) => found.pop().into_iter().for_each(|node| drop(sender.send(node))),
            Change::Applied(node) => drop(sender.send(node)),
            Change::Deleted(_) => {
                let deleted = Err::<(), _>("restart the agent to register it again");
                self.note("node", "the Node was deleted from the cluster", &deleted);
            }
            Change::Trouble(_) => {}
        };
        tokio::select! {
            never = self.api.watch(Watched::one("v1", "nodes", None, self.name()), |node| node, tell) => never,
            never = self.report_node(status, seen) => never,
        }
    }

    async fn register(&self, status: &NodeStatus) -> Result<Value, Error> {
        let config = &self.node.host.config.cluster;
        let own = [("hostname", self.name()), ("os", "linux"), ("arch", architecture())];
        let mut labels = config.labels.clone();
        labels.extend(own.map(|(key, value)| (format!("kubernetes.io/{key}"), value.to_owned())));
        let node = json!({
            "metadata": {"name": self.name(), "labels": labels},
            "spec": {"taints": config.taints, "providerID": config.provider_id},
            "status": status.to_json(&self.node.host, &Value::Null),
        });
        match self.api.create("/api/v1/nodes", &node).await.unless(409)? {
            Some(node) => Ok(node),
            // Only the control plane may change the taints of a Node that exists.
            None => self.api.patch(&self.node_path(), &json!({"metadata": {"labels": labels}})).await,
        }
    }

    pub(super) fn node_path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name())
    }

    async fn report_node(&self, mut status: NodeStatus, mut seen: watch::Receiver<Value>) -> ! {
        let (api, mut retry, mut sent) = (self.api.own_lane(), Retry::default(), None::<Sent>);
        let mut pod_network = String::new();
        loop {
            let look = || (self.node.is_runtime_up(), self.node.is_shutting_down());
            let standing = look();
            let watched = seen.borrow_and_update().clone();
            let answered = sent.as_ref().map(|sent| &sent.node).filter(|node| version_of(node) > version_of(&watched));
            let theirs = answered.cloned().unwrap_or(watched);
            self.pass_on_pod_network(&theirs, &mut pod_network).await;
            status.update(&self.node).await;

            let now = clock::now().boot;
            // After an outage the control plane has written `Unknown` over what was sent.
            let is_up_to_date = status.conditions_are_in(&theirs["status"])
                && sent.as_ref().is_some_and(|sent| sent.status == status && now.since(sent.at) < REPORT_INTERVAL);
            let mut pause = if status.is_ready() { LOOK_INTERVAL } else { LOOK_INTERVAL_IN_TROUBLE };
            if !is_up_to_date {
                let patch = json!({"status": status.to_json(&self.node.host, &theirs["status"])});
                let outcome = api.patch(&format!("{}/status", self.node_path()), &patch).await;
                self.note_answer("node status", "the Node's status cannot be updated", &outcome);
                pause = retry.after(&outcome).unwrap_or(pause);
                if let Ok(node) = outcome {
                    self.announce_readiness(&status, sent.as_ref().map(|sent| &sent.status));
                    sent = Some(Sent { status: status.clone(), at: now, node });
                }
            }
            tokio::select! {
                () = sleep(if self.node.is_runtime_up() { pause } else { pause.min(LOOK_INTERVAL_IN_TROUBLE) }) => {}
                () = self.node.until(|| (look() != standing).then_some(())) => {}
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
                self.node_event(Severity::Normal, "NodeReady", "the Node is Ready".into());
            }
            Some(cause) => {
                tracing::warn!(event = "node_not_ready", cause, "the Node is NotReady");
                self.node_event(Severity::Warning, "NodeNotReady", cause.clone());
            }
        }
    }

    /// Some pod networks are configured by containerd, from the ranges that the control plane gives the Node.
    async fn pass_on_pod_network(&self, node: &Value, passed_on: &mut String) {
        let ranges = items(&node["spec"]["podCIDRs"]).iter().map(text).collect::<Vec<_>>().join(",");
        if ranges != *passed_on
            && self.node.is_runtime_up()
            && self.node.runtime().set_pod_network(ranges.clone()).await.is_ok()
        {
            *passed_on = ranges;
        }
    }
}
