//! The agent as a Node. The API server is one more source of pods, and one more reader of their status.
//!
//! Each part is a task that compares what is with what should be, and tries again after any failure. So an outage
//! needs no path of its own, and no pod ever waits for a request.

mod api;
mod auth;
mod bindings;
mod credentials;
mod events;
mod lease;
mod mirror;
mod node_status;
mod objects;
mod pod_status;
mod registration;
mod report;
mod server;
mod services;
mod supply;
mod volumes;

use std::rc::Rc;

use anyhow::{Result, ensure};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::spawn_local;

use crate::agent::{Node, Problem};
use crate::host::Host;
use api::Api;
use bindings::Bindings;
use credentials::Credentials;
use events::Events;
use objects::Objects;
use server::Server;
use services::Services;

/// All that a mistake in the configuration can spoil, made before any pod is touched.
pub struct Membership {
    credentials: Credentials,
    server: Option<Server>,
    healthz: Option<TcpListener>,
}

struct Cluster {
    node: Rc<Node>,
    api: Api,
    /// The Node's UID, once it is registered.
    uid: watch::Sender<Option<String>>,
    bindings: Bindings,
    objects: Objects,
    services: Services,
    events: Events,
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
        Ok(Some(Self {
            credentials: Credentials::check(host, kubeconfig, &cert_dir)?,
            server: config.server.as_ref().map(|server| Server::bind(server, host, &cert_dir)).transpose()?,
            healthz: config
                .healthz_address
                .map(|address| crate::api::listen_on(address, "healthzPort or healthzBindAddress"))
                .transpose()?,
        }))
    }

    pub fn join(self, node: Rc<Node>) {
        let (events, event_queue) = Events::new();
        let cluster = Rc::new(Cluster {
            node: node.clone(),
            api: Api::new(),
            uid: watch::Sender::new(None),
            bindings: Bindings::default(),
            objects: Objects::default(),
            services: Services::default(),
            events,
        });
        spawn_local(self.credentials.maintain(cluster.clone()));
        spawn_local(cluster.clone().send_events(event_queue));
        spawn_local(cluster.clone().keep_node());
        spawn_local(cluster.clone().keep_lease());
        spawn_local(cluster.clone().follow_pods());
        spawn_local(cluster.clone().follow_services());
        spawn_local(cluster.clone().keep_mirrors());
        self.server.map(|server| spawn_local(server.serve(cluster)));
        self.healthz.map(|listener| spawn_local(crate::api::serve_healthz(listener, node)));
    }
}

impl Cluster {
    fn name(&self) -> &str {
        &self.node.host.name
    }

    /// Waits until the Node is registered, and returns it as an owner of other objects.
    async fn as_owner(&self) -> serde_json::Value {
        let uid = self.uid.subscribe().wait_for(Option::is_some).await.ok().and_then(|uid| uid.clone());
        serde_json::json!({"apiVersion": "v1", "kind": "Node", "name": self.name(), "uid": uid})
    }

    /// Shows a failure as a problem of `subject`, until a success takes it away.
    fn note<T, E: ToString>(&self, subject: &str, consequence: &str, outcome: &Result<T, E>) {
        let problem = |error: &E| Problem::new("cluster_refused", consequence.to_owned(), error.to_string());
        self.node.set_problem(subject, outcome.as_ref().err().map(problem));
    }

    /// The same for a request, but an outage is left to the heartbeat, which tells of it once for all.
    fn note_answer<T>(&self, subject: &str, consequence: &str, outcome: &Result<T, api::Error>) {
        if !outcome.as_ref().is_err_and(api::Error::is_outage) {
            self.note(subject, consequence, outcome);
        }
    }
}
