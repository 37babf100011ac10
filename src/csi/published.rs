//! The calls about a volume as one pod has it: to publish it, again if need be, to grow it, and for its figures.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::driver::{CallError, Connection};
use super::ledger::Target;
use super::wire::node_service_capability::rpc::Type as Capability;
use super::wire::volume_capability::access_mode::Mode;
use super::wire::volume_capability::{self, AccessType, BlockVolume, MountVolume};
use super::wire::volume_usage::Unit;
use super::wire::{self, VolumeCapability};
use super::{Csi, Inputs, Lane, Purpose, Request};
use crate::host::{Filesystem, PodHost, VolumeUse};
use crate::spec::{AccessMode, CsiIdentity, CsiKind, CsiVolume};

/// After this, an answer goes without the volume's figures.
const STATS_TIMEOUT: Duration = Duration::from_secs(2);

/// Whoever has one has the volume's turn.
pub struct Published<'a> {
    pub request: &'a Request,
    csi: &'a Csi,
    pub(super) lane: &'a Lane,
    pub(super) connection: Connection,
    /// Empty if there is no staging.
    pub(super) staging_path: String,
    path: String,
}

impl<'a> Published<'a> {
    pub(super) fn new(
        csi: &'a Csi,
        lane: &'a Lane,
        request: &'a Request,
        connection: Connection,
        staged: &CsiIdentity,
    ) -> Self {
        let path_of = |volume, pod| csi.host.layout.csi_place(volume, pod).path.display().to_string();
        let is_staged = staged.kind != CsiKind::Inline && connection.can(Capability::StageUnstageVolume);
        let staging_path = if is_staged { path_of(staged, None) } else { String::new() };
        let path = path_of(&request.volume.identity, Some(&request.pod.uid));
        Self { request, csi, lane, connection, staging_path, path }
    }

    pub(super) fn capability(&self) -> VolumeCapability {
        let (volume, can) = (&self.request.volume, |capability| self.connection.can(capability));
        let mode = match volume.access_modes.first().unwrap_or(&AccessMode::ReadWriteOnce) {
            AccessMode::ReadOnlyMany => Mode::MultiNodeReaderOnly,
            AccessMode::ReadWriteMany => Mode::MultiNodeMultiWriter,
            _ if !can(Capability::SingleNodeMultiWriter) => Mode::SingleNodeWriter,
            AccessMode::ReadWriteOnce => Mode::SingleNodeMultiWriter,
            AccessMode::ReadWriteOncePod => Mode::SingleNodeSingleWriter,
        };
        let group = self.request.pod.pod().spec.security_context.fs_group.filter(|_| can(Capability::VolumeMountGroup));
        let access_type = match volume.identity.kind {
            CsiKind::Block => AccessType::Block(BlockVolume {}),
            CsiKind::Filesystem | CsiKind::Inline => AccessType::Mount(MountVolume {
                fs_type: volume.fs_type.clone(),
                mount_flags: volume.mount_options.clone(),
                volume_mount_group: group.map(|group| group.to_string()).unwrap_or_default(),
            }),
        };
        let access_mode = Some(volume_capability::AccessMode { mode: mode.into() });
        VolumeCapability { access_type: Some(access_type), access_mode }
    }

    pub(super) async fn publish(&self, inputs: Inputs) -> Result<(), CallError> {
        let volume = &self.request.volume;
        let secrets: Vec<_> = inputs.secrets.values().cloned().chain(inputs.tokens).collect();
        let message = wire::NodePublishVolumeRequest {
            volume_id: volume.identity.id.handle.clone(),
            publish_context: inputs.publish_context.into_iter().collect(),
            staging_target_path: self.staging_path.clone(),
            target_path: self.path.clone(),
            volume_capability: Some(self.capability()),
            readonly: volume.read_only,
            secrets: inputs.secrets.into_iter().collect(),
            // The node's word comes last, so that a pod's own attributes cannot pose as another pod.
            volume_context: volume.attributes.clone().into_iter().chain(inputs.pod_context).collect(),
        };
        let (peer, method) = (&self.connection.peer, self.lane.begin_call(&self.connection, "NodePublishVolume"));
        peer.call(method, message, &secrets, async |it| peer.node().node_publish_volume(it).await).await.map(drop)
    }

    /// With fresh secrets and tokens. A failure leaves the volume as it is.
    pub async fn republish(&self) -> Result<()> {
        Ok(self.publish(self.csi.inputs(self.request, Purpose::Publish, self.lane).await?).await?)
    }

    pub fn can_expand(&self) -> bool {
        self.connection.can(Capability::ExpandVolume)
    }

    pub async fn expand(&self, bytes: u64, secrets: BTreeMap<String, String>) -> Result<(), CallError> {
        let values: Vec<_> = secrets.values().cloned().collect();
        let message = wire::NodeExpandVolumeRequest {
            volume_id: self.request.volume.identity.id.handle.clone(),
            volume_path: self.path.clone(),
            capacity_range: Some(wire::CapacityRange { required_bytes: bytes.try_into().unwrap_or(i64::MAX) }),
            staging_target_path: self.staging_path.clone(),
            volume_capability: Some(self.capability()),
            secrets: secrets.into_iter().collect(),
        };
        let (peer, method) = (&self.connection.peer, self.lane.begin_call(&self.connection, "NodeExpandVolume"));
        peer.call(method, message, &values, async |it| peer.node().node_expand_volume(it).await).await.map(drop)
    }
}

impl Csi {
    /// Works on a running pod's volume in its turn, unless the pod has let go of it by then.
    pub async fn with_published(
        &self,
        request: &Request,
        work: impl AsyncFnOnce(&Published) -> Result<()>,
    ) -> Result<()> {
        let (id, target) = (&request.volume.identity.id, request.target());
        let Some(lane) = self.lanes.borrow().get(id).cloned() else { return Ok(()) };
        let _turn = lane.turn.lock().await;
        let Some(staged) = self.ledger().held(id, &target).cloned() else { return Ok(()) };
        // It was published with these terms.
        let own = self.requests.borrow().get(&target).cloned();
        let outcome = async {
            let connection = self.connect(&id.driver, &lane).await?;
            work(&Published::new(self, &lane, own.as_deref().unwrap_or(request), connection, &staged)).await
        };
        let outcome = outcome.await;
        lane.activity.take();
        outcome
    }

    /// Of those volumes whose drivers tell, and do so in time.
    pub async fn volume_use(&self, pod: &PodHost) -> Vec<VolumeUse> {
        let resolved = pod.resolved().unwrap_or_default();
        let asked = resolved.csi.iter().map(async |(name, volume)| {
            let space = timeout(STATS_TIMEOUT, Box::pin(self.space_of(&pod.uid, volume))).await.ok()??;
            Some(VolumeUse { name: name.clone(), claim: volume.claim.clone(), is_ephemeral: false, space })
        });
        join_all(asked).await.into_iter().flatten().collect()
    }

    async fn space_of(&self, pod: &str, CsiVolume { identity, .. }: &CsiVolume) -> Option<Filesystem> {
        self.ledger().held(&identity.id, &Target { pod: pod.to_owned(), name: identity.name.clone() })?;
        let connection = self.driver(&identity.id.driver).ok()?.connect().await.ok()?;
        let peer = connection.can(Capability::GetVolumeStats).then_some(&connection.peer)?;
        let volume_path = self.host.layout.csi_place(identity, Some(pod)).path.display().to_string();
        let message = wire::NodeGetVolumeStatsRequest { volume_id: identity.id.handle.clone(), volume_path };
        let send = async |request| peer.node().node_get_volume_stats(request).await;
        let answer: wire::NodeGetVolumeStatsResponse =
            peer.call(("NodeGetVolumeStats", STATS_TIMEOUT), message, &[], send).await.ok()?;
        let figures = |unit| {
            let usage = answer.usage.iter().find(|usage| usage.unit() == unit)?;
            Some([usage.total, usage.available, usage.used].map(|figure| figure.try_into().unwrap_or(0)))
        };
        let ([all, available, used], inodes) = (figures(Unit::Bytes)?, figures(Unit::Inodes));
        let [inodes, inodes_free, inodes_used] = inodes.unwrap_or_default();
        Some(Filesystem { all, available, used, inodes, inodes_free, inodes_used })
    }
}
