//! `podward hand-over`: the step between stopping the agent and starting a kubelet.

use std::fs::File;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};

use super::{Globals, StopSignals};
use crate::agent::{Agent, Purpose, unfinished_pods};
use crate::host::{Host, Layout, require_root};
use crate::runtime::{Connection, kubelet_using};

/// Stop every pod in its order and unmount its volumes, so that a kubelet can take the agent's place
#[derive(clap::Args)]
#[command(after_help = "Example:
  systemctl stop kubelet
  podward hand-over --root-dir /var/lib/kubelet")]
pub struct Args {
    /// Also stop pods that run to an end, such as a Job's, before they have reached it
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let mut signals = StopSignals::listen()?;
    require_root()?;
    let root_dir = globals.root_dir();
    let root = root_dir.display();
    ensure!(root_dir.join("owner").exists(), "no agent has used {root}; name its folder with --root-dir");
    let (mut config, layout) = (globals.config()?, Layout::create(root_dir)?);
    let unfinished: Vec<_> = unfinished_pods(&layout).iter().map(ToString::to_string).collect();
    ensure!(
        unfinished.is_empty() || args.force,
        "these pods have not finished, and a kubelet would run them again or take them for done: {}; \
         let the agent see them to their end, drain the Node, or pass --force",
        unfinished.join(", ")
    );
    let lock = File::open(layout.root())?;
    ensure!(lock.try_lock().is_ok(), "an agent is using {root}; stop it first, which leaves its pods running");
    let count = layout.pod_folders().len();
    if count > 0 {
        config.enable_local_services = false;
        let connection = signals.unless_stopped(Connection::open(&config, &layout)).await?;
        if let Some(conflict) = kubelet_using(connection.runtime.socket()) {
            bail!(conflict);
        }
        connection.require().await?;
        let agent = Agent::open_for(Purpose::HandOver, Host::new(layout.clone(), config)?, Rc::new(connection)).await;
        tokio::select! {
            biased;
            () = agent.hand_over() => {}
            never = agent.run() => never,
            () = signals.next() => bail!("interrupted; run it again to go on, before a kubelet starts"),
        }
        agent.until_written().await;
        agent.connection().close().await;
    }
    let left = layout.pod_folders().join(", ");
    ensure!(left.is_empty(), "the records of {left} cannot be read; start the agent, and `podward delete` those pods");
    println!("{count} {} stopped; a kubelet can start now", if count == 1 { "pod" } else { "pods" });
    Ok(ExitCode::SUCCESS)
}
