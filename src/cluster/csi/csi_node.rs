//! Tells the cluster which drivers the node has: in its CSINode, and in the Node's labels and an annotation.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::timeout;

use super::STORAGE;
use crate::cluster::Cluster;
use crate::cluster::api::{Error, Outcome};
use crate::cluster::objects::{
    CsiNode, CsiNodeDriver, CsiNodeSpec, Metadata, NodeMetadataPatch, NodePatch, OwnerReference, VolumeCount,
};
use crate::cluster::retry::{Retry, sleep_for};
use crate::csi::{Csi, Driver};

/// Older attachers read the drivers' node ids from here.
const NODE_ID_ANNOTATION: &str = "csi.volume.kubernetes.io/nodeid";
/// A driver that is registering is not taken off the list meanwhile, unless it hangs.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(3);

fn entry_of(driver: &Driver) -> CsiNodeDriver {
    CsiNodeDriver {
        name: driver.name.clone(),
        node_id: driver.node_id.clone(),
        topology_keys: driver.topology.keys().cloned().collect(),
        allocatable: driver.max_volumes.map(|count| VolumeCount { count }),
    }
}

impl Cluster {
    pub(super) async fn keep_csi_node(self: Rc<Self>, csi: Rc<Csi>) {
        let (owner, mut retry, mut changes) =
            (self.as_owner().await, Retry::patient(), csi.drivers_changed.subscribe());
        loop {
            let _ = timeout(SETTLE_TIMEOUT, changes.wait_for(|()| csi.knows_all_drivers())).await;
            changes.mark_unchanged();
            let outcome = Box::pin(self.list_drivers(&owner, &csi.drivers())).await;
            if !outcome.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(Error::is_outage)) {
                self.track("CSINode", "the cluster cannot be told of the node's CSI drivers", &outcome);
            }
            tokio::select! { _ = changes.changed() => {}, () = sleep_for(retry.after(&outcome)) => {} }
        }
    }

    async fn list_drivers(&self, owner: &OwnerReference, drivers: &BTreeMap<String, Rc<Driver>>) -> Result<()> {
        let path = format!("{STORAGE}/csinodes/{}", self.name());
        let mut listed = match self.api.get(&path).await.unless(404)? {
            Some(found) => found.parse::<CsiNode>()?.spec.drivers,
            None => {
                let metadata = Metadata { owner_references: vec![owner.clone()], ..Metadata::named(self.name()) };
                self.api.create(&format!("{STORAGE}/csinodes"), &CsiNode { metadata, ..CsiNode::default() }).await?;
                Vec::new()
            }
        };
        // An entry cannot be edited, so one that has changed goes first.
        listed.iter_mut().for_each(|entry| entry.topology_keys.sort());
        let is_stale = |it: &mut CsiNodeDriver| drivers.get(&it.name).is_none_or(|driver| entry_of(driver) != *it);
        let removal = |entry: CsiNodeDriver| serde_json::json!({"name": entry.name, "$patch": "delete"});
        let removals: Vec<_> = listed.extract_if(.., is_stale).map(removal).collect();
        if !removals.is_empty() {
            self.api.patch(&path, &serde_json::json!({"spec": {"drivers": removals}})).await?;
        }
        // One by one, so that a driver whose labels are refused keeps no other off the list.
        let mut outcome = Ok(());
        for driver in drivers.values() {
            let entry = entry_of(driver);
            let add = async {
                self.label_node(driver).await?;
                if !listed.contains(&entry) {
                    let spec = CsiNodeSpec { drivers: vec![entry.clone()] };
                    self.api.patch(&path, &CsiNode { spec, ..CsiNode::default() }).await?;
                    listed.push(entry);
                }
                anyhow::Ok(())
            };
            outcome =
                outcome.and(add.await.map_err(|error| match error.downcast_ref().is_some_and(Error::is_outage) {
                    true => error,
                    false => anyhow::anyhow!("CSI driver {}: {error}", driver.name),
                }));
        }
        let ids: BTreeMap<_, _> = listed.iter().map(|entry| (&entry.name, &entry.node_id)).collect();
        let annotation = (!ids.is_empty()).then(|| serde_json::json!(ids).to_string());
        // The watch may not have caught up with the last round.
        let is_there = self.node.borrow().metadata.annotations.get(NODE_ID_ANNOTATION) == annotation.as_ref();
        if !is_there || !removals.is_empty() || annotation.is_some() {
            self.patch_node(&BTreeMap::new(), [(NODE_ID_ANNOTATION, annotation)].into()).await?;
        }
        outcome
    }

    async fn label_node(&self, driver: &Driver) -> Result<()> {
        let labels = self.node.borrow().metadata.labels.clone();
        let differs = |(key, value): &(&String, &String)| labels.get(*key).is_some_and(|present| present != *value);
        if let Some((key, value)) = driver.topology.iter().find(differs) {
            bail!("its topology has {key}={value:.64}, and the Node's label has another value; correct one of them");
        }
        if driver.topology.keys().any(|key| !labels.contains_key(key)) {
            self.patch_node(&driver.topology, BTreeMap::new()).await?;
        }
        Ok(())
    }

    async fn patch_node(
        &self,
        labels: &BTreeMap<String, String>,
        annotations: BTreeMap<&str, Option<String>>,
    ) -> Result<(), Error> {
        let patch = NodePatch { metadata: NodeMetadataPatch { labels, annotations } };
        self.api.patch(&self.node_path(), &patch).await.map(drop)
    }
}
