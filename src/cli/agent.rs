//! `podward agent`: the daemon.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::kubelet::FieldFlags;
use super::{Globals, StopSignals, with_log};
use crate::agent::Agent;
use crate::agent::collect_dead_runs;
use crate::blocking::blocking;
use crate::cluster::{Membership, note_cluster};
use crate::config::{Config, KUBELET_VERSION, NodeIps, Sources, Taint};
use crate::disk::STALL_TIMEOUT;
use crate::host::{Host, KUBELET_ROOT_DIR, Layout, ROOT_DIR, require_root};
use crate::problem::Problem;
use crate::runtime::{Connection, SYSTEM_SOCKET, kubelet_using};
use crate::server::{Ports, Socket};
use crate::{log, systemd};

/// How long recovery may keep clients waiting for a containerd that is slow to answer.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(5);
const LISTEN_TIMEOUT: Duration = Duration::from_secs(1);
const COLLECTION_INTERVAL: Duration = Duration::from_secs(30);
/// For the last writes, which a crash would lose without harm.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Keep the pods of a manifest folder, or of a cluster, running. SIGTERM leaves them running
#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "It takes every other flag of the kubelet too. They beat the config file.

Examples:
  podward agent --pod-manifest-path /etc/podward/manifests
  podward agent --config /var/lib/kubelet/config.yaml
  podward agent --config config.yaml --kubeconfig /etc/kubernetes/kubelet.conf"
)]
pub struct Args {
    /// The folder, or file, of manifests to follow
    #[arg(long, value_name = "PATH")]
    pod_manifest_path: Option<OsString>,
    /// A folder whose *.conf files are merged over the config file, by name
    #[arg(long, value_name = "DIR")]
    config_dir: Option<OsString>,
    /// The node's name [default: the host name]
    #[arg(long, value_name = "NAME")]
    hostname_override: Option<String>,
    /// The node's address, or one of each family [default: that of the default route's interface]
    #[arg(long, value_name = "IP[,IP]")]
    node_ip: Option<NodeIps>,
    /// Be a Node of the cluster that this file names
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<OsString>,
    /// Without a usable --kubeconfig, get a certificate with this one's token, and write --kubeconfig
    #[arg(long, value_name = "FILE", requires = "kubeconfig")]
    bootstrap_kubeconfig: Option<OsString>,
    /// Where the Node's certificates are kept [default: pki in the root dir]
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<OsString>,
    /// Labels for the Node
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    node_labels: Vec<Option<(String, String)>>,
    /// Taints that the Node is created with
    #[arg(long, value_name = "KEY=VALUE:EFFECT", value_delimiter = ',', value_parser = parse_taint)]
    register_with_taints: Vec<Option<Taint>>,
    /// `external` leaves the Node's initialization to a cloud controller
    #[arg(long, value_name = "NAME", value_parser = parse_cloud_provider)]
    cloud_provider: Option<bool>,
    /// A CredentialProviderConfig, or a folder of them
    #[arg(long, value_name = "PATH")]
    image_credential_provider_config: Option<OsString>,
    /// Where the credential providers' programs are
    #[arg(long, value_name = "DIR")]
    image_credential_provider_bin_dir: Option<OsString>,
    /// From 4 on, the same as --log-level debug
    #[arg(short, long, value_name = "NUMBER")]
    v: Option<u32>,
    /// The same as --log-format
    #[arg(long, value_name = "FORMAT", hide = true)]
    logging_format: Option<log::Format>,
    /// Print the version of Kubernetes that podward is tested against
    #[arg(long, value_name = "raw", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    version: Option<String>,
    #[command(flatten)]
    pub(super) fields: FieldFlags,
}

fn parse_taint(text: &str) -> Result<Option<Taint>, &'static str> {
    (!text.is_empty()).then(|| text.parse()).transpose()
}

fn parse_cloud_provider(text: &str) -> Result<bool, &'static str> {
    match text {
        "" | "external" => Ok(!text.is_empty()),
        _ => Err("no provider is built in; write `external`, and run the cloud's controller manager"),
    }
}

/// To the kubelet an empty path is none.
fn absolute(path: Option<OsString>) -> std::io::Result<Option<PathBuf>> {
    path.filter(|path| !path.is_empty()).map(std::path::absolute).transpose()
}

/// kubeadm passes the flag with nothing in it.
fn parse_label(text: &str) -> Result<Option<(String, String)>, &'static str> {
    match text.split_once('=') {
        Some((key, value)) => Ok(Some((key.to_owned(), value.to_owned()))),
        None if text.is_empty() => Ok(None),
        None => Err("write KEY=VALUE"),
    }
}

impl Args {
    fn into_config(mut self, globals: &Globals) -> Result<Config> {
        let (drop_ins, flags) = (absolute(self.config_dir.take())?, std::mem::take(&mut self.fields.0));
        globals.config_with(Sources { drop_ins, flags, ..Sources::default() }, |config| self.apply(config))
    }

    fn apply(self, config: &mut Config) -> Result<()> {
        if self.pod_manifest_path.is_some() {
            config.manifest_path = absolute(self.pod_manifest_path)?;
        }
        config.node_name = self.hostname_override.filter(|name| !name.is_empty());
        config.node_ips = self.node_ip.unwrap_or_default();
        // Any other value would set the version that the Node reports.
        config.ignored.extend(self.version.filter(|it| it != "false").map(|_| "--version".to_owned()));
        let cluster = &mut config.cluster;
        cluster.kubeconfig = absolute(self.kubeconfig)?;
        // A new Node has no pod network until its DaemonSet has run, and a private one would lead nowhere.
        if cluster.kubeconfig.is_some() {
            config.runtime_socket.get_or_insert_with(|| SYSTEM_SOCKET.into());
        }
        cluster.bootstrap_kubeconfig = absolute(self.bootstrap_kubeconfig)?;
        // The kubelet's does not follow its root dir, and kubeadm looks there.
        let kubelets = || config.is_kubelet.then(|| Layout::at(KUBELET_ROOT_DIR.as_ref()).certificates());
        cluster.cert_dir = absolute(self.cert_dir)?.or_else(kubelets);
        cluster.labels = self.node_labels.into_iter().flatten().collect();
        if !self.register_with_taints.is_empty() {
            cluster.taints = self.register_with_taints.into_iter().flatten().collect();
        }
        cluster.has_cloud_provider = self.cloud_provider == Some(true);
        cluster.credential_provider_config = absolute(self.image_credential_provider_config)?;
        cluster.credential_provider_bin_dir = absolute(self.image_credential_provider_bin_dir)?;
        Ok(())
    }
}

/// All that an agent has before it talks to containerd.
struct Prepared {
    host: Host,
    ports: Ports,
    membership: Option<Membership>,
    _lock: File,
}

pub fn main(args: Args, mut globals: Globals) -> Result<ExitCode> {
    match args.version.as_deref() {
        Some("true") => writeln!(std::io::stdout(), "Kubernetes {KUBELET_VERSION}")?,
        Some("raw") => writeln!(std::io::stdout(), "version.Info{{GitVersion:\"{KUBELET_VERSION}\"}}")?,
        _ => {
            globals.log_format = globals.log_format.or(args.logging_format);
            if args.v >= Some(4) {
                globals.log_level = log::Level::Debug;
            }
            return with_log(&globals, run(args, &globals));
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let mut signals = StopSignals::listen()?;
    spawn_local(systemd::feed_watchdog());
    let globals = globals.clone();
    let prepared = telling_if_slow("its configuration and root dir", blocking(move || prepare(args, &globals)));
    let Prepared { host, ports, membership, _lock } = tokio::select! {
        prepared = prepared => prepared?,
        () = signals.next() => return Ok(ExitCode::SUCCESS),
    };
    let (config, layout) = (&host.config, &host.layout);
    let opening = telling_if_slow("containerd, or the root dir's disk", Connection::open_for_agent(config, layout));
    let Some(connection) = signals.connect_with(opening, config, layout).await? else { return Ok(ExitCode::SUCCESS) };
    let agent = tokio::select! {
        agent = open(host, connection) => agent?,
        () = signals.next() => return Ok(ExitCode::SUCCESS),
    };
    agent.start_evicting();
    spawn_local(agent.clone().follow_shutdowns());
    agent.start_csi();
    agent.follow_folder();
    agent.serve_devices();
    spawn_local(agent.clone().remove_detached_claims());
    tokio::select! {
        never = agent.run() => never,
        never = serve(&agent, ports, membership) => never,
        () = signals.next() => {}
    }
    tracing::info!(event = "agent_stopped", "exiting; pods are left running");
    let _ = timeout(EXIT_TIMEOUT, async { tokio::join!(agent.leave_network(), agent.until_written()) }).await;
    if agent.pods().is_empty() {
        agent.connection().close().await;
    }
    Ok(ExitCode::SUCCESS)
}

fn prepare(args: Args, globals: &Globals) -> Result<Prepared> {
    let config = args.into_config(globals)?;
    require_root()?;
    if config.is_kubelet {
        require_no_other_node(globals.root_dir())?;
    }
    let layout = Layout::create(globals.root_dir())?;
    let _lock = lock(&layout)?;
    if config.is_kubelet {
        layout.add_kubelets_folders();
    }
    // Every path is absolute by now, and a daemon must not keep its caller's file system busy.
    std::env::set_current_dir("/")?;
    let host = Host::new(layout, config)?;
    let membership = Membership::prepare(&host)?;
    let ports = Ports::bind(&host, membership.as_ref().map(Membership::cert_dir))?;
    if let Err(error) = note_cluster(&host) {
        tracing::error!(event = "record_failed", cause = format!("{error:#}"), "cannot note which cluster this is");
    }
    Ok(Prepared { host, ports, membership, _lock })
}

/// A root dir knows only its own pods, so a new one would start a second copy of each static pod.
fn require_no_other_node(root_dir: &Path) -> Result<()> {
    let usual = Layout::at(ROOT_DIR.as_ref());
    if usual.cluster().exists() && usual.has_pods() && !Layout::at(root_dir).has_pods() {
        bail!(
            "this Node's pods are on record in {ROOT_DIR}; to adopt them, put \
             KUBELET_EXTRA_ARGS=--root-dir={ROOT_DIR} in /etc/default/kubelet"
        );
    }
    Ok(())
}

async fn open(host: Host, connection: Connection) -> Result<Rc<Agent>> {
    let socket = connection.runtime.socket().to_owned();
    if let Some(conflict) = blocking(move || kubelet_using(&socket)).await {
        bail!(conflict);
    }
    let root = host.layout.root().display();
    tracing::info!(
        event = "agent_started",
        "podward {} is starting, with its state in {root}",
        env!("CARGO_PKG_VERSION")
    );
    Ok(telling_if_slow("the root dir's disk", Agent::open(host, Rc::new(connection))).await)
}

/// The folder itself is locked, which works on a full or read-only disk too.
fn lock(layout: &Layout) -> Result<File> {
    let lock = File::open(layout.root())?;
    if lock.try_lock().is_err() {
        bail!(
            "another agent is already using {}; stop it, or give this one its own --root-dir",
            layout.root().display()
        );
    }
    Ok(lock)
}

async fn telling_if_slow<T>(awaited: &str, step: impl Future<Output = T>) -> T {
    let mut step = pin!(step);
    if let Ok(result) = timeout(STALL_TIMEOUT, &mut step).await {
        return result;
    }
    tracing::warn!(event = "agent_waiting", "the agent has not started yet: it is waiting for {awaited}");
    step.await
}

/// Makes the agent known in its root dir. Until the disk takes that, commands reach it through a socket in memory.
async fn listen(agent: &Rc<Agent>) {
    let layout = agent.host.layout.clone();
    let mut announced = spawn_local(announce(agent.clone()));
    if timeout(LISTEN_TIMEOUT, &mut announced).await.is_err()
        && let Err(error) = blocking(move || Socket::bind_spare(&layout)).await.and_then(|socket| socket.serve(agent))
    {
        tracing::error!(event = "record_failed", cause = format!("{error:#}"), "commands cannot reach this agent yet");
    }
}

async fn announce(agent: Rc<Agent>) {
    let bind = async || {
        agent.record_choice().await?;
        let layout = agent.host.layout.clone();
        agent.write_to_disk(move || Socket::bind(&layout)).await?.serve(&agent)
    };
    while let Err(error) = bind().await {
        let message = "cannot write to the root dir; trying again. Free or repair the disk".to_owned();
        agent.set_problem("socket", Some(Problem::new("record_failed", message, format!("{error:#}"))));
        sleep(LISTEN_TIMEOUT).await;
    }
    agent.set_problem("socket", None);
}

async fn serve(agent: &Rc<Agent>, ports: Ports, membership: Option<Membership>) -> ! {
    let _ = timeout(RECOVERY_TIMEOUT, agent.until(|| agent.core().has_recovered().then_some(()))).await;
    listen(agent).await;
    ports.serve(agent, membership.and_then(|membership| membership.join(agent.clone())));
    spawn_local(agent.clone().collect_images_regularly());
    spawn_local(agent.clone().follow_image_folder());
    systemd::announce_ready();
    loop {
        agent.until(|| agent.is_runtime_up().then_some(())).await;
        if let Err(error) = collect_dead_runs(&agent.host.layout, &agent.host.config, agent.connection()).await {
            tracing::warn!(
                event = "cleanup_failed",
                cause = format!("{error:#}"),
                "cannot collect the pods of a killed run"
            );
        }
        sleep(COLLECTION_INTERVAL).await;
    }
}
