//! The heartbeat. It also tells, for all the other parts, whether the API server can be reached.

use std::rc::Rc;

use super::Cluster;
use super::api::{Api, Error, Outcome};
use super::objects::{Lease, LeaseSpec, Metadata, OwnerReference};
use super::retry::Retry;
use crate::clock;
use crate::problem::Problem;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

impl Cluster {
    pub(super) async fn keep_lease(self: Rc<Self>) {
        let (api, mut retry, mut was_up) = (self.api.with_own_queue(), Retry::default(), false);
        let owner = self.as_owner().await;
        loop {
            let outcome = self.renew_lease(&api, &owner).await;
            self.track_reachability(&outcome);
            if outcome.is_ok() && !was_up {
                tracing::info!(event = "cluster_available", "the API server answers, and this is Node {}", self.name());
            }
            was_up = outcome.is_ok();
            let interval = self.agent.host.config.cluster.lease_duration / 4;
            tokio::time::sleep(retry.after(&outcome).unwrap_or(interval)).await;
        }
    }

    pub(super) fn track_reachability<T>(&self, outcome: &Result<T, Error>) {
        let problem = outcome.as_ref().err().map(|error| {
            let message = "the API server does not answer for this Node; its pods run on".to_owned();
            Problem::new("cluster_unavailable", message, error)
        });
        self.agent.set_problem("reach", problem);
        // A watch on a connection that has died in silence would wait for minutes.
        if outcome.as_ref().is_err_and(|error| matches!(error.code, None | Some(401))) {
            self.api.wants_reconnect.notify_one();
        }
    }

    async fn renew_lease(&self, api: &Api, owner: &OwnerReference) -> Result<(), Error> {
        let spec = LeaseSpec {
            holder_identity: self.name(),
            lease_duration_seconds: self.agent.host.config.cluster.lease_duration.as_secs(),
            renew_time: format!("{:.6}", clock::now().wall.timestamp()),
        };
        let metadata = Metadata { owner_references: vec![owner.clone()], ..Metadata::named(self.name()) };
        let lease = Lease { metadata, spec };
        match api.patch(&format!("{LEASES}/{}", self.name()), &lease).await.unless(404)? {
            Some(_) => Ok(()),
            None => api.create(LEASES, &lease).await.map(drop),
        }
    }
}
