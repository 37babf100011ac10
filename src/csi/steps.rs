//! Carries out one step of the ledger.

use std::rc::Rc;

use anyhow::{Context, Result};
use tonic::Code;

use super::driver::{CallError, Connection, Driver, WORK_TIMEOUT};
use super::ledger::{Action, Failure, Step};
use super::wire::node_service_capability::rpc::Type as Capability;
use super::wire::{NodeStageVolumeRequest, NodeUnpublishVolumeRequest, NodeUnstageVolumeRequest};
use super::{Csi, Inputs, Lane, Published, Purpose, Request};
use crate::blocking::blocking;
use crate::host::CsiPlace;
use crate::spec::CsiIdentity;

/// For what fails before the driver is asked to do anything.
fn before(error: impl Into<anyhow::Error>) -> Failure {
    Failure { message: format!("{:#}", error.into()), may_have_acted: false }
}

fn after(error: anyhow::Error) -> Failure {
    Failure { may_have_acted: true, ..before(error) }
}

fn of_call(error: CallError) -> Failure {
    Failure { may_have_acted: !error.is_refusal(), ..before(error) }
}

impl Csi {
    pub(super) async fn take_step(&self, step: &Step, lane: &Lane) -> Result<(), Failure> {
        // Two PersistentVolumes can have one handle.
        let own = step.target.as_ref().filter(|_| !step.is_staging);
        let volume = CsiIdentity { name: own.map_or(&step.volume.name, |it| &it.name).clone(), ..step.volume.clone() };
        let place = self.host.layout.csi_place(&volume, own.map(|target| target.pod.as_str()));
        let request = step.target.as_ref().and_then(|target| self.requests.borrow().get(target).cloned());
        let request = request.context("its pod has gone").map_err(before);
        match step.action {
            Action::Record => {
                // After a crash only the driver can say that nothing was done, so there must be one.
                self.driver(&volume.id.driver).map_err(before)?;
                self.inputs(&*request?, Purpose::Check, lane).await.map_err(before)?;
                lane.note("its record is being written to the root dir's disk".to_owned());
                let host = self.host.clone();
                blocking(move || place.record(&volume, &host.name)).await.map_err(after)
            }
            Action::SetUp => {
                let request = request?;
                let connection = self.connect(&volume.id.driver, lane).await.map_err(before)?;
                let published = Published::new(self, lane, &request, connection, &step.volume);
                if step.is_staging { self.stage(&published, place).await } else { self.set_up(&published, place).await }
            }
            Action::TearDown => self.tear_down(step, place, lane).await.map_err(after),
            Action::Forget => {
                let forgotten = blocking(move || place.forget()).await;
                let driver = &volume.id.driver;
                forgotten.with_context(|| format!("CSI driver {driver} has not taken it down")).map_err(after)
            }
        }
    }

    pub(super) fn driver(&self, name: &str) -> Result<Rc<Driver>> {
        self.drivers().remove(name).with_context(|| {
            let folder = self.host.layout.root().join("plugins_registry");
            format!("CSI driver {name} is not registered; run its node plugin with a socket in {}", folder.display())
        })
    }

    pub(super) async fn connect(&self, driver: &str, lane: &Lane) -> Result<Connection> {
        lane.note(format!("CSI driver {driver} has not answered NodeGetCapabilities yet"));
        Ok(self.driver(driver)?.connect().await?)
    }

    pub(super) async fn inputs(&self, request: &Request, purpose: Purpose, lane: &Lane) -> Result<Inputs> {
        let driver = &request.volume.identity.id.driver;
        lane.note(format!("the API server has not told yet what CSI driver {driver} needs"));
        self.control_plane.get().context("the agent is not in a cluster")?.inputs(request, purpose).await
    }

    async fn stage(&self, volume: &Published<'_>, place: CsiPlace) -> Result<(), Failure> {
        let Published { request, connection, lane, .. } = volume;
        if !connection.can(Capability::StageUnstageVolume) {
            return Ok(());
        }
        let inputs = self.inputs(request, Purpose::Stage, lane).await.map_err(before)?;
        blocking(move || place.make_way()).await.map_err(before)?;
        let secrets: Vec<_> = inputs.secrets.values().cloned().collect();
        let message = NodeStageVolumeRequest {
            volume_id: request.volume.identity.id.handle.clone(),
            publish_context: inputs.publish_context.into_iter().collect(),
            staging_target_path: volume.staging_path.clone(),
            volume_capability: Some(volume.capability()),
            secrets: inputs.secrets.into_iter().collect(),
            volume_context: request.volume.attributes.clone().into_iter().collect(),
        };
        let (peer, method) = (&connection.peer, lane.begin_call(connection, "NodeStageVolume"));
        let staged = peer.call(method, message, &secrets, async |it| peer.node().node_stage_volume(it).await).await;
        staged.map(drop).map_err(of_call)
    }

    /// Publishes the volume, and makes it fit for the pod.
    async fn set_up(&self, volume: &Published<'_>, place: CsiPlace) -> Result<(), Failure> {
        let inputs = self.inputs(volume.request, Purpose::Publish, volume.lane).await.map_err(before)?;
        blocking(move || place.make_way()).await.map_err(before)?;
        let takes_group = volume.request.volume.takes_fs_group(inputs.fs_group_policy)
            && !volume.connection.can(Capability::VolumeMountGroup);
        volume.publish(inputs).await.map_err(of_call)?;

        let (pod, identity) = (volume.request.pod.clone(), volume.request.volume.identity.clone());
        let title = &volume.connection.peer.title;
        volume.lane.note(match takes_group && pod.pod().spec.security_context.fs_group.is_some() {
            true => "its files are being given to the fsGroup, which fsGroupChangePolicy: OnRootMismatch spares".into(),
            false => format!("what {title} has mounted does not answer"),
        });
        blocking(move || pod.take_csi_volume(&identity, takes_group)).await.map_err(after)?;
        if let Some(control_plane) = self.control_plane.get() {
            control_plane.expand(volume).await;
        }
        Ok(())
    }

    async fn tear_down(&self, step: &Step, place: CsiPlace, lane: &Lane) -> Result<()> {
        let (volume_id, path) = (step.volume.id.handle.clone(), place.path.display().to_string());
        let connection = self.connect(&step.volume.id.driver, lane).await?;
        let peer = &connection.peer;
        let outcome = if !step.is_staging {
            blocking(move || place.remove_kubelets_binding()).await?;
            let message = NodeUnpublishVolumeRequest { volume_id, target_path: path };
            let method = lane.begin_call(&connection, "NodeUnpublishVolume");
            peer.call(method, message, &[], async |it| peer.node().node_unpublish_volume(it).await).await.map(drop)
        } else if connection.can(Capability::StageUnstageVolume) {
            let message = NodeUnstageVolumeRequest { volume_id, staging_target_path: path };
            let method = lane.begin_call(&connection, "NodeUnstageVolume");
            peer.call(method, message, &[], async |it| peer.node().node_unstage_volume(it).await).await.map(drop)
        } else {
            Ok(())
        };
        // The next step finds out whether a volume that the driver does not know is mounted all the same.
        Ok(outcome.or_else(|error| if error.code == Some(Code::NotFound) { Ok(()) } else { Err(error) })?)
    }
}

impl Lane {
    /// Returns the method with its time limit.
    pub(super) fn begin_call(&self, connection: &Connection, method: &'static str) -> (&str, std::time::Duration) {
        self.note(format!("{} has not answered {method} yet", connection.peer.title));
        (method, WORK_TIMEOUT)
    }
}
