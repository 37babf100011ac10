//! The control plane attaches volumes, and detaches none that the Node lists in `volumesInUse`. So a volume is listed
//! before it is staged, and until it is unstaged.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::watch;
use tokio::time::timeout;

use super::STORAGE;
use crate::cluster::Cluster;
use crate::cluster::api::Outcome;
use crate::cluster::objects::{Metadata, Node, StatusPatch, VolumeAttachment, VolumesInUsePatch};
use crate::cluster::retry::{Retry, sleep_for};
use crate::csi::Csi;
use crate::host::attachment_name;
use crate::spec::VolumeId;

/// Without it the control plane attaches nothing to the Node.
pub const ATTACH_ANNOTATION: &str = "volumes.kubernetes.io/controller-managed-attach-detach";
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

type Names = BTreeSet<String>;

#[derive(Default)]
pub struct Attachments {
    /// The volumes that are known to need attaching.
    needed: watch::Sender<Names>,
    /// Those that the API server has as in use, and that no patch under way takes back.
    reported: watch::Sender<Names>,
}

/// What the Node should list. Of a volume that an earlier agent set up, only the Node tells whether it was attached.
fn in_use(on_node: &Names, needed: &Names, node: &Node, knows_all: bool) -> Names {
    let (listed, attached) = (&node.status.volumes_in_use, &node.status.volumes_attached);
    let is_kept = |name: &&String| on_node.contains(*name) || !knows_all || !name.starts_with(VolumeId::PREFIX);
    let is_attachable = |name: &&String| needed.contains(*name) || attached.iter().any(|it| it.name == **name);
    listed.iter().filter(is_kept).chain(on_node.iter().filter(is_attachable)).cloned().collect()
}

impl Cluster {
    pub(super) async fn keep_volumes_in_use(self: Rc<Self>, csi: Rc<Csi>) {
        tokio::join!(self.as_owner(), csi.until_records_read());
        let Attachments { needed, reported } = &self.attachments;
        let (mut volumes, mut needs, mut seen) =
            (csi.volumes_changed.subscribe(), needed.subscribe(), self.node.subscribe());
        // After a patch that had no answer, the list may be either.
        let (mut retry, mut node, mut is_in_doubt) = (Retry::default(), Node::default(), false);
        let mut attached = Vec::new();
        loop {
            let watched = seen.borrow_and_update().clone();
            if std::mem::replace(&mut attached, watched.status.volumes_attached.clone()) != attached {
                csi.end_pauses(None);
            }
            if watched.metadata.version() >= node.metadata.version() {
                node = watched;
            }
            let on_node: Names = csi.ledger().ids().map(VolumeId::unique_name).collect();
            needed.send_if_modified(|needed| {
                needed.retain(|name| on_node.contains(name));
                false
            });
            let wanted = in_use(&on_node, &needs.borrow_and_update(), &node, csi.ledger().is_whole());
            let mut outcome = Ok(());
            if is_in_doubt || wanted != node.status.volumes_in_use.iter().cloned().collect() {
                reported.send_modify(|reported| reported.retain(|name| wanted.contains(name)));
                let status = VolumesInUsePatch { volumes_in_use: wanted.iter().map(String::as_str).collect() };
                let patch = StatusPatch { metadata: Metadata::default(), status: &status };
                let answer = Box::pin(self.api.patch(&format!("{}/status", self.node_path()), &patch)).await;
                outcome = answer.map(|answer| node = answer.parse().unwrap_or_default());
                self.track_request("volumes in use", "the Node's volumesInUse cannot be updated", &outcome);
                is_in_doubt = outcome.is_err();
            }
            match retry.after(&outcome) {
                pause @ Some(_) => sleep_for(pause).await,
                None => {
                    reported.send_replace(wanted);
                    tokio::select! { _ = volumes.changed() => {}, _ = needs.changed() => {}, _ = seen.changed() => {} }
                }
            }
        }
    }

    /// What the driver's controller has said for the node's plugin, once the volume is attached and safe to use.
    pub(super) async fn publish_context(&self, id: &VolumeId) -> Result<BTreeMap<String, String>> {
        let (name, driver) = (id.unique_name(), &id.driver);
        self.attachments.needed.send_if_modified(|needed| needed.insert(name.clone()));
        // The control plane withdraws `volumesAttached` before it detaches, so both must be seen in one version.
        let (mut reported, mut node) = (self.attachments.reported.subscribe(), self.node.subscribe());
        let is_attached = async {
            reported.wait_for(|names| names.contains(&name)).await.ok()?;
            let node = node.wait_for(|node| node.status.volumes_in_use.contains(&name)).await.ok()?;
            Some(node.status.volumes_attached.iter().any(|volume| volume.name == name))
        };
        let is_attached = timeout(REPORT_TIMEOUT, is_attached).await.ok().flatten();
        let is_attached = is_attached.context("the API server has not taken it into the Node's volumesInUse yet")?;

        let object = attachment_name(id, self.name());
        let found = self.api.get(&format!("{STORAGE}/volumeattachments/{object}")).await;
        // A Node may not ask for one that does not exist.
        let Some(found) = found.unless(404).unless(403)?.flatten() else {
            bail!(
                "the control plane has not asked CSI driver {driver} to attach it yet; another node may still have it"
            );
        };
        let VolumeAttachment { metadata, status } = found.parse()?;
        if let Some(error) = status.attach_error.filter(|_| !status.attached) {
            bail!("CSI driver {driver} cannot attach it: {}", error.message);
        }
        ensure!(
            is_attached && status.attached && metadata.deletion_timestamp.is_none(),
            "CSI driver {driver} has not attached it yet; see VolumeAttachment {object}"
        );
        Ok(status.attachment_metadata)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::objects::AttachedVolume;

    #[test]
    fn a_volume_is_listed_while_the_node_has_it_and_other_plugins_volumes_stay() {
        let names = |names: &[&str]| names.iter().map(|it| format!("{}{it}", VolumeId::PREFIX)).collect::<Names>();
        let (mut node, foreign) = (Node::default(), "kubernetes.io/iscsi/x".to_owned());
        node.status.volumes_in_use = names(&["kept", "gone"]).into_iter().chain([foreign.clone()]).collect();
        let attached = names(&["found", "unused"]).into_iter().map(|name| AttachedVolume { name });
        node.status.volumes_attached = attached.collect();
        let (on_node, needed) = (names(&["kept", "new", "found", "never attached"]), names(&["new"]));
        let with_foreign = |own: &[&str]| &names(own) | &Names::from([foreign.clone()]);
        assert_eq!(in_use(&on_node, &needed, &node, true), with_foreign(&["kept", "new", "found"]));
        assert_eq!(in_use(&on_node, &needed, &node, false), with_foreign(&["kept", "new", "found", "gone"]));
    }
}
