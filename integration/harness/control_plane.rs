//! A real Kubernetes control plane on the test's node, with `Node,RBAC` and `NodeRestriction`.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::agent::Agent;
use super::kube::Kube;
use super::machine::NODE_ADDRESS;
use super::manifest::merge;
use super::node::Node;
use super::paths::{self, SCRATCH};
use super::pki::Authority;
use super::process::{Process, command};
use super::wait::wait_until;

pub const API_SERVER: &str = "192.0.2.1:6443";
/// The node's host name.
pub const NODE_NAME: &str = "node";
pub const CLUSTER_DNS: &str = "10.96.0.10";

pub struct ControlPlane {
    pub authority: Authority,
    pub api_server: Process,
    etcd: Process,
    /// With an administrator's rights.
    pub kube: Kube,
}

fn start(program: &str, flags: &str) -> Process {
    Process::spawn(program, command(program, &flags.split_whitespace().collect::<Vec<_>>()))
}

impl ControlPlane {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// With more flags for the controller manager.
    pub fn start_with(controller_flags: &str) -> Self {
        let plane = Self::start_api_server("");
        let (kube, ca, admin) = (&plane.kube, &plane.authority.files, plane.kube.kubeconfig().display());
        let common = format!("--kubeconfig={admin} --leader-elect=false --secure-port=0");
        start("kube-scheduler", &common);
        // A claim that the binder sees before its volume waits for the next round, by default 15 s.
        let own = format!(
            "--root-ca-file={0} --cluster-signing-cert-file={0} --cluster-signing-key-file={1}
             --flex-volume-plugin-dir={SCRATCH}/flex --pvclaimbinder-sync-period=1s",
            ca.certificate, ca.key
        );
        start("kube-controller-manager", &format!("{common} {own} {controller_flags}"));
        kube.grant("system:kubelet-api-admin", "--user=kube-apiserver-kubelet-client");
        kube.wait_until_namespace_is_usable();
        plane
    }

    /// With no scheduler and no controllers, so pods name their Node, and nothing makes service accounts.
    pub fn start_api_server(more_flags: &str) -> Self {
        let authority = Authority::new("ca");
        let (ca, serving) = (&authority.files, authority.issue("api-server", "test", &[NODE_ADDRESS]));
        let caller = authority.issue("kube-apiserver-kubelet-client", "test", &[]);
        let accounts = authority.issue("service-accounts", "test", &[]);
        let etcd = start("etcd", &format!("--data-dir={SCRATCH}/etcd"));
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:2379 --advertise-address={NODE_ADDRESS} --allow-privileged
             --service-cluster-ip-range=10.96.0.0/16 --authorization-mode=Node,RBAC
             --enable-admission-plugins=NodeRestriction --enable-bootstrap-token-auth --client-ca-file={ca}
             --tls-cert-file={} --tls-private-key-file={} --kubelet-preferred-address-types=InternalIP
             --kubelet-client-certificate={} --kubelet-client-key={} --kubelet-certificate-authority={ca}
             --service-account-key-file={} --service-account-signing-key-file={}
             --service-account-issuer=https://{API_SERVER} {more_flags}",
            serving.certificate,
            serving.key,
            caller.certificate,
            caller.key,
            accounts.certificate,
            accounts.key,
            ca = ca.certificate,
        );
        let admin = authority.kubeconfig_for("admin", "system:masters");
        let api_server = start("kube-apiserver", &flags);
        let kube = Kube::new(PathBuf::from(&admin), "default", NODE_NAME);
        wait_until("the API server", || kube.attempt("get --raw /readyz").is_ok());

        Self { authority, api_server, etcd, kube }
    }

    pub fn restart_api_server(&mut self) {
        self.api_server.respawn();
        wait_until("the API server", || self.kube.attempt("get --raw /readyz").is_ok());
    }

    /// The scheduler and the controllers stay down.
    pub fn restart_after_power_cut(&mut self) {
        self.etcd.respawn();
        self.restart_api_server();
    }

    /// The fields of a `KubeletConfiguration` for a Node at that address, with `more` merged in.
    pub fn node_settings(&self, name: &str, address: &str, more: Value) -> Value {
        let serving = self.authority.issue(&format!("{name}-serving"), "test", &[address]);
        let mut settings = json!({
            "tlsCertFile": serving.certificate, "tlsPrivateKeyFile": serving.key,
            "authentication": {"x509": {"clientCAFile": self.authority.files.certificate}},
            "clusterDNS": [CLUSTER_DNS], "clusterDomain": "cluster.local",
        });
        merge(&mut settings, more);
        settings
    }

    pub fn kubeconfig_of_node(&self, name: &str) -> String {
        self.authority.kubeconfig_for(&format!("system:node:{name}"), "system:nodes")
    }

    /// Starts the agent as a Node, and waits until that takes pods.
    pub fn join(&self, settings: Value) -> Agent {
        let agent = self.spawn_node(settings, &["--kubeconfig", &self.kubeconfig_of_node(NODE_NAME)]);
        self.kube.wait_for_node(NODE_NAME);
        agent
    }

    pub fn spawn_node(&self, settings: Value, flags: &[&str]) -> Agent {
        Agent::spawn(Command::new(paths::podward()), true, self.node_settings(NODE_NAME, NODE_ADDRESS, settings), flags)
    }

    /// A second Node, named `neighbour`, with a network namespace, a containerd and a root dir of its own.
    pub fn join_neighbour(&self) {
        let site = super::neighbour::start_second_containerd();
        let settings = json!({"containerRuntimeEndpoint": site.socket, "podLogsDir": format!("{}/logs", site.folder)});
        let settings = self.node_settings("neighbour", super::machine::NEIGHBOUR_ADDRESS, settings);
        let mut agent = site.command(paths::podward());
        agent.args(["agent", "--hostname-override=neighbour", "--root-dir", &format!("{}/podward", site.folder)]);
        agent.args(["--config", &paths::write("neighbour.json", settings.to_string())]);
        agent.args(["--kubeconfig", &self.kubeconfig_of_node("neighbour")]);
        Process::spawn("podward-neighbour", agent);
        self.kube.wait_for_node("neighbour");
    }
}

/// Runs the calling test on a node whose agent is the one Node of a cluster.
pub fn on_cluster(test: impl FnOnce(&mut Node, &mut ControlPlane, &mut Agent)) {
    super::on_node(|node| {
        let mut plane = ControlPlane::start();
        let mut agent = plane.join(json!({"crashLoopBackOff": {"maxContainerRestartPeriod": "1s"}}));
        test(node, &mut plane, &mut agent);
    });
}
