//! The cluster's side of CSI: what the Node says of its drivers and volumes, and what a driver needs of the API server.

mod attachment;
mod csi_node;
mod expansion;
mod inputs;
mod upkeep;

use std::rc::Rc;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use tokio::task::spawn_local;

use super::Cluster;
use crate::csi::{ControlPlane, Inputs, Published, Purpose, Request};
pub use attachment::{ATTACH_ANNOTATION, Attachments};

const STORAGE: &str = "/apis/storage.k8s.io/v1";

impl Cluster {
    pub(super) fn serve_csi(self: &Rc<Self>) {
        let Some(csi) = self.agent.csi() else { return };
        let _ = csi.control_plane.set(self.clone());
        spawn_local(self.clone().keep_csi_node(csi.clone()));
        spawn_local(self.clone().keep_volumes_in_use(csi.clone()));
    }
}

impl ControlPlane for Cluster {
    fn inputs<'a>(&'a self, request: &'a Request, purpose: Purpose) -> LocalBoxFuture<'a, Result<Inputs>> {
        Box::pin(self.csi_inputs(request, purpose))
    }

    fn expand<'a>(&'a self, volume: &'a Published<'a>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async { self.expand_volume(volume, &mut None).await })
    }
}
