//! The lease that keeps an import's blobs and layers from being collected until a name refers to them.

use std::collections::HashMap;
use std::path::Path;

use containerd_client::services::v1 as api;
use containerd_client::services::v1::leases_client::LeasesClient;
use tonic::Request;
use tonic::metadata::AsciiMetadataValue;

use crate::pod::Failure;
use crate::runtime::client::native;
use crate::runtime::{Runtime, blocking};

const PREFIX: &str = "podward-import-";

pub struct Lease {
    pub id: String,
}

impl Lease {
    /// What this request makes is held by the lease.
    pub fn on<T>(&self, message: T) -> Request<T> {
        let (mut request, id) = (native(message), AsciiMetadataValue::try_from(&self.id));
        request.metadata_mut().insert("containerd-lease", id.expect("the id is letters, digits and dashes"));
        request
    }
}

fn is_abandoned(id: &str) -> bool {
    let process = id.strip_prefix(PREFIX).and_then(|rest| rest.split('-').next());
    process.is_some_and(|process| !Path::new("/proc").join(process).exists())
}

impl Runtime {
    /// It expires if we die.
    pub(super) async fn take_lease(&self) -> Result<Lease, Failure> {
        let now = crate::clock::now().wall;
        let id = format!("{PREFIX}{}-{}", std::process::id(), now.0);
        let expiry = now.whole_seconds().timestamp() + jiff::SignedDuration::from_hours(24);
        let labels = HashMap::from([("containerd.io/gc.expire".to_owned(), expiry.to_string())]);
        let request = native(api::CreateRequest { id: id.clone(), labels });
        self.call("CreateLease", LeasesClient::new(self.channel.clone()).create(request)).await?;
        Ok(Lease { id })
    }

    pub(super) async fn hold_layer(&self, lease: &Lease, snapshotter: &str, layer: &str) -> Result<(), Failure> {
        let resource = Some(api::Resource { id: layer.to_owned(), r#type: format!("snapshots/{snapshotter}") });
        let request = native(api::AddResourceRequest { id: lease.id.clone(), resource });
        self.call("AddLeaseResource", LeasesClient::new(self.channel.clone()).add_resource(request)).await
    }

    /// Frees what imports that were killed still hold.
    pub async fn end_abandoned_imports(&self) -> Result<(), Failure> {
        let request = native(api::ListRequest::default());
        let mut leases = self.call("ListLeases", LeasesClient::new(self.channel.clone()).list(request)).await?.leases;
        for lease in blocking(move || Vec::from_iter(leases.extract_if(.., |lease| is_abandoned(&lease.id)))).await {
            self.delete_lease(lease.id, true).await?;
        }
        Ok(())
    }
}
