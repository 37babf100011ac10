//! The proof of the verdict: a sandbox is started, and the pod network's plugins are run. Nothing of either stays.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::Finding::{self, Fault, Fine};
use super::Findings;
use super::machine::Scratch;
use crate::cli::StopSignals;
use crate::config::Config;
use crate::host::{Layout, remove_tree};
use crate::runtime::{Choice, Connection, Facts, Private, Runtime, StoredImage};

/// For a private containerd that is not running. Its twin is started, on the same file system, and removed.
pub async fn on_private(config: &Config, layout: &Layout, signals: &mut StopSignals) -> Findings {
    let tried = async {
        let network = Private::network(layout).transpose()?;
        let scratch = Scratch::near(layout.root())?;
        let (twin, mut config) = (Layout::create(&scratch.0)?, config.clone());
        config.runtime_socket = Some(Choice::Private.socket(&twin));
        // A signal waits for the boot to end, or the daemon would stay.
        let connection = Connection::open(&config, &twin).await?;
        let findings =
            async { Ok(on(&config, &connection.runtime, &connection.require().await?, network, signals).await) }.await;
        connection.close().await;
        let _ = [twin.containerd_run_dir(), twin.run_dir()].map(|folder| remove_tree(&folder));
        findings
    };
    tried.await.unwrap_or_else(|error: anyhow::Error| vec![("sandbox", Fault(format!("{error:#}")))])
}

/// `network` is tried in place of the one that this containerd has.
pub async fn on(
    config: &Config,
    runtime: &Runtime,
    facts: &Facts,
    network: Option<Value>,
    signals: &mut StopSignals,
) -> Findings {
    let verdict = |tried: Result<String>| -> Finding { tried.map_or_else(|error| Fault(format!("{error:#}")), Fine) };
    let network = match &facts.network_trouble {
        Some(trouble) => Fault(format!(
            "{trouble}; only hostNetwork pods can run. Put a CNI configuration in /etc/cni/net.d, or outside a cluster \
             configure no endpoint so that podward runs a private containerd"
        )),
        None => verdict(pod_network(runtime, network).await),
    };
    vec![("CNI", network), ("sandbox", verdict(sandbox(config, runtime, facts, signals).await))]
}

async fn pod_network(runtime: &Runtime, instead: Option<Value>) -> Result<String> {
    let mut cni = runtime.cni().await?;
    if let Some(network) = instead {
        cni.networks = vec![network];
    }
    anyhow::ensure!(!cni.networks.is_empty(), "containerd does not say which pod network it has; see its log");
    let scratch = Scratch::near(Path::new("/run"))?;
    Ok(match &cni.try_out(&scratch.0)?[..] {
        [] => "its plugins connected a pod, in a network of their own".into(),
        untried => format!("its plugins are installed; {} cannot be tried without a trace", untried.join(", ")),
    })
}

async fn sandbox(config: &Config, runtime: &Runtime, facts: &Facts, signals: &mut StopSignals) -> Result<String> {
    let (before, (_, has_pause_image)) = (runtime.images().await?, runtime.pause_image(facts).await?);
    let started = signals.unless_stopped(runtime.start_trial(facts, config.runtime_parts)).await;
    let is_alone = runtime.clear_trials(facts).await;
    let fix = match has_pause_image {
        true => "containerd's log has more, and its config.toml is the likeliest place for the fix",
        false => "let containerd reach the registry of its pause image, or load that with `podward image import`",
    };
    started.map_err(|error| anyhow::anyhow!("{error:#}; {fix}"))?;
    if is_alone? && !has_pause_image {
        let is_new = |image: &StoredImage| image.may_be_pause() && before.iter().all(|old| old.id != image.id);
        for pulled in runtime.images().await?.into_iter().filter(is_new) {
            runtime.remove_image(&pulled.id).await?;
        }
    }
    Ok("one was started and removed".into())
}
