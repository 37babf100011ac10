//! Registers the Node, and keeps its status true.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::Cluster;
use super::addresses::{self, PROVIDED_IP_ANNOTATION, UNINITIALIZED_TAINT};
use super::api::{Change, Error, Outcome, Watched};
use super::csi::ATTACH_ANNOTATION;
use super::node_status::{NodeStatus, withdraw_other_resources};
use super::objects::{
    Document, EventType, Metadata, NewNode, NewNodeSpec, Node, NodeMetadataPatch, NodePatch, StatusPatch,
};
use super::retry::Retry;
use crate::clock;
use crate::controller::eviction::Pressure;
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
        let uid = registered.metadata.uid.clone();
        self.see_node(registered);
        self.uid.send_replace(Some(uid));
        self.node_event(EventType::Normal, "Starting", format!("podward {} has started", env!("CARGO_PKG_VERSION")));
        let on_change = |change| match change {
            Change::Listed(mut found) => found.pop().into_iter().for_each(|node| self.see_node(node)),
            Change::Applied(node) => self.see_node(node),
            Change::Deleted(_) => {
                let deleted = Err::<(), _>("restart the agent to register it again");
                self.track("node", "the Node was deleted from the cluster", &deleted);
            }
            Change::Failed(_) => {}
        };
        tokio::select! {
            never = self.api.watch(Watched::one("v1", "nodes", None, self.name()), read, on_change) => never,
            never = self.report_node(status) => never,
        }
    }

    fn see_node(&self, node: Node) {
        if self.agent.host.config.cluster.has_cloud_provider {
            self.agent.host.set_provided_ips(addresses::host_ips(&node.status.addresses));
        }
        self.agent.update(|core, _| core.devices.node_seen(super::named_resources::extended_in(&node.status.capacity)));
        self.node.send_replace(node);
    }

    async fn register(&self, status: &NodeStatus) -> Result<Document, Error> {
        let config = &self.agent.host.config.cluster;
        let own = [("hostname", self.name()), ("os", "linux"), ("arch", architecture())];
        let mut labels = config.labels.clone();
        labels.extend(own.map(|(key, value)| (format!("kubernetes.io/{key}"), value.to_owned())));
        // Old charts still select by these.
        labels.extend(own[1..].iter().map(|(key, value)| (format!("beta.kubernetes.io/{key}"), (*value).to_owned())));
        let mut taints = config.taints.clone();
        let uninitialized = UNINITIALIZED_TAINT.parse().ok();
        taints.extend(uninitialized.filter(|taint| config.has_cloud_provider && !config.taints.contains(taint)));
        let provided_ip = addresses::provided_ip(&self.agent.host);
        let own = [(PROVIDED_IP_ANNOTATION, provided_ip), (ATTACH_ANNOTATION, Some("true".to_owned()))];
        let annotations = own.iter().filter_map(|(key, value)| Some(((*key).to_owned(), value.clone()?))).collect();
        let node = NewNode {
            metadata: Metadata { labels: labels.clone(), annotations, ..Metadata::named(self.name()) },
            spec: NewNodeSpec { taints: &taints, provider_id: config.provider_id.as_deref() },
            status: status.to_patch(&self.agent.host, None).await,
        };
        let annotations = own.into();
        let relabel = NodePatch { metadata: NodeMetadataPatch { labels: &labels, annotations } };
        match self.api.create("/api/v1/nodes", &node).await.unless(409)? {
            Some(node) => Ok(node),
            // Only the control plane may change the taints of a Node that exists.
            None => self.api.patch(&self.node_path(), &relabel).await,
        }
    }

    pub(super) fn node_path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name())
    }

    async fn report_node(&self, mut status: NodeStatus) -> ! {
        let (api, mut retry, mut sent) = (self.api.with_own_queue(), Retry::default(), None::<Sent>);
        let (host, mut seen) = (&self.agent.host, self.node.subscribe());
        let (mut pod_network, mut host_ips) = (String::new(), host.ips());
        loop {
            let pressures = || self.agent.core().controller.pressures();
            let devices = || self.agent.core().devices.capacities(clock::now().boot);
            let readiness = || (self.agent.is_runtime_up(), self.agent.is_shutting_down(), pressures(), devices());
            let before = readiness();
            let watched = seen.borrow_and_update().clone();
            let answered = sent
                .as_ref()
                .map(|sent| &sent.node)
                .filter(|node| node.metadata.version() > watched.metadata.version());
            let theirs = answered.cloned().unwrap_or(watched);
            self.update_pod_network(&theirs, &mut pod_network).await;
            status.update(&self.agent).await;
            if std::mem::replace(&mut host_ips, host.ips()) != host_ips {
                self.bindings.report_again();
            }

            let now = clock::now().boot;
            // After an outage the control plane has written `Unknown` over what was sent.
            let is_up_to_date = status.agrees_with(host, &theirs.status)
                && sent.as_ref().is_some_and(|sent| sent.status == status && now.since(sent.at) < REPORT_INTERVAL);
            let mut pause = if status.is_ready() { CHECK_INTERVAL } else { NOT_READY_CHECK_INTERVAL };
            if !is_up_to_date {
                let mut ours = status.to_patch(host, Some(&theirs.status)).await;
                if sent.is_none() {
                    withdraw_other_resources(&mut ours, &theirs.status);
                }
                let patch = StatusPatch { metadata: Metadata::default(), status: &ours };
                let outcome = api.patch(&format!("{}/status", self.node_path()), &patch).await;
                self.track_request("node status", "the Node's status cannot be updated", &outcome);
                pause = retry.after(&outcome).unwrap_or(pause);
                if let Ok(node) = outcome {
                    self.announce_readiness(&status, sent.as_ref().map(|sent| &sent.status));
                    self.announce_pressures(&status, sent.as_ref().map_or(&[], |sent| &sent.status.pressures));
                    sent = Some(Sent { status: status.clone(), at: now, node: read(node) });
                }
            }
            let gap = if is_up_to_date { Duration::ZERO } else { NOT_READY_CHECK_INTERVAL };
            tokio::select! {
                () = sleep(if self.agent.is_runtime_up() { pause } else { pause.min(NOT_READY_CHECK_INTERVAL) }) => {}
                () = self.agent.until(|| (readiness() != before).then_some(())) => {}
                // Another writer that disagrees must not draw this into a race.
                _ = async { tokio::join!(seen.changed(), sleep(gap)) } => {}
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

    fn announce_pressures(&self, status: &NodeStatus, before: &[Pressure]) {
        for pressure in Pressure::ALL.into_iter().filter(|it| status.pressures.contains(it) != before.contains(it)) {
            let (short, enough) = match pressure {
                Pressure::Memory => ("NodeHasInsufficientMemory", "NodeHasSufficientMemory"),
                Pressure::Disk => ("NodeHasDiskPressure", "NodeHasNoDiskPressure"),
                Pressure::ProcessIds => ("NodeHasInsufficientPID", "NodeHasSufficientPID"),
            };
            match status.pressures.contains(&pressure) {
                true => self.node_event(EventType::Warning, short, format!("the Node is under {pressure}")),
                false => self.node_event(EventType::Normal, enough, format!("the Node is no longer under {pressure}")),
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
