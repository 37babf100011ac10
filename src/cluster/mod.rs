//! The agent as a Node. The API server is one more source of pods, and one more reader of their status.
//!
//! Each part is a task that compares what is with what should be, and tries again after any failure. So an outage
//! needs no path of its own, and no pod ever waits for a request.

mod addresses;
mod api;
mod auth;
mod bindings;
mod credentials;
mod csi;
mod events;
mod identity;
mod lease;
mod mirror;
mod named_resources;
mod node_status;
mod object_cache;
mod objects;
mod placement;
mod pod_status;
mod refusal;
mod registration;
mod report;
mod resize;
mod resolver;
mod retry;
mod services;
mod users;
mod volumes;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, ensure};
use tokio::sync::watch;
use tokio::task::spawn_local;

use crate::agent::Agent;
use crate::host::Host;
use crate::problem::Problem;
use api::Api;
pub use auth::{Guard, Permission, User};
use bindings::Bindings;
use credentials::Credentials;
pub use credentials::serving_certificate;
use events::Events;
pub use identity::note_cluster;
use object_cache::ObjectCache;
use objects::{Node, OwnerReference};
pub use refusal::Refusal;
use services::Services;

/// All that a mistake in the configuration can spoil, made before any pod is touched.
pub struct Membership {
    credentials: Credentials,
    cert_dir: PathBuf,
}

struct Cluster {
    agent: Rc<Agent>,
    api: Api,
    /// The Node's UID, once it is registered.
    uid: watch::Sender<Option<String>>,
    /// As it was last seen.
    node: watch::Sender<Node>,
    bindings: Bindings,
    objects: ObjectCache,
    services: Services,
    events: Events,
    attachments: csi::Attachments,
}

impl Membership {
    /// `None` for an agent without a kubeconfig.
    pub fn prepare(host: &Host) -> Result<Option<Self>> {
        let config = &host.config.cluster;
        let Some(kubeconfig) = &config.kubeconfig else { return Ok(None) };
        ensure!(
            crate::manifest::is_object_name(&host.name),
            "{:?} cannot be a Node's name; choose one of lower-case letters, digits, '-' and '.' with --hostname-override",
            host.name
        );
        let cert_dir = config.cert_dir.clone().unwrap_or_else(|| host.layout.certificates());
        Ok(Some(Self { credentials: Credentials::check(host, kubeconfig, &cert_dir)?, cert_dir }))
    }

    pub fn cert_dir(&self) -> &Path {
        &self.cert_dir
    }

    /// Returns the guard for port 10250, unless that is turned off.
    pub fn join(self, agent: Rc<Agent>) -> Option<Guard> {
        let (events, event_queue) = Events::new();
        let cluster = Rc::new(Cluster {
            agent: agent.clone(),
            api: Api::new(),
            uid: watch::Sender::new(None),
            node: watch::Sender::default(),
            bindings: Bindings::default(),
            objects: ObjectCache::default(),
            services: Services::default(),
            events,
            attachments: csi::Attachments::default(),
        });
        if agent.host.config.cluster.server.as_ref().is_some_and(|server| server.bootstraps_tls) {
            spawn_local(cluster.clone().keep_serving_certificate(self.cert_dir));
        }
        spawn_local(self.credentials.maintain(cluster.clone()));
        spawn_local(cluster.clone().send_events(event_queue));
        spawn_local(cluster.clone().keep_node());
        spawn_local(cluster.clone().keep_lease());
        spawn_local(cluster.clone().follow_pods());
        spawn_local(cluster.clone().follow_services());
        spawn_local(cluster.clone().keep_mirrors());
        cluster.serve_csi();
        agent
            .host
            .config
            .cluster
            .server
            .clone()
            .map(|config| Guard::new(config, cluster.api.with_own_queue(), cluster.name()))
    }
}

impl Cluster {
    fn name(&self) -> &str {
        &self.agent.host.name
    }

    /// Waits until the Node is registered, and returns it as an owner of other objects.
    async fn as_owner(&self) -> OwnerReference {
        let uid = self.uid.subscribe().wait_for(Option::is_some).await.ok().and_then(|uid| uid.clone());
        let (name, uid) = (self.name().to_owned(), uid.unwrap_or_default());
        OwnerReference { api_version: "v1", kind: "Node", name, uid, controller: false }
    }

    /// Shows a failure as a problem of `subject`, until a success takes it away.
    fn track<T, E: ToString>(&self, subject: &str, consequence: &str, outcome: &Result<T, E>) {
        let problem = |error: &E| Problem::new("cluster_refused", consequence.to_owned(), error.to_string());
        self.agent.set_problem(subject, outcome.as_ref().err().map(problem));
    }

    /// The same for a request, but an outage is left to the heartbeat, which tells of it once for all.
    fn track_request<T>(&self, subject: &str, consequence: &str, outcome: &Result<T, api::Error>) {
        if !outcome.as_ref().is_err_and(api::Error::is_outage) {
            self.track(subject, consequence, outcome);
        }
    }
}
