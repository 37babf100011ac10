//! A `run`'s own corner of the root dir, and collecting the pods of one that was killed.

use std::fs::File;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::Agent;
use crate::blocking::blocking;
use crate::config::Config;
use crate::host::{Host, Layout, make_private_dir, remove_tree};
use crate::manifest::Document;
use crate::pod::{Grace, Input};
use crate::runtime::{Choice, Connection};

/// The folder is locked for as long as a process looks after its pods.
pub struct Run {
    pub layout: Layout,
    _lock: File,
}

impl Run {
    pub fn begin(root: &Layout) -> Result<Self> {
        let layout = root.of_new_run();
        // Held meanwhile, so that no collector sees the folder before it is locked.
        let _turn = take_turn(root)?;
        make_private_dir(layout.home())?;
        Self::claim(layout).context("cannot lock the run's folder")
    }

    fn claim(layout: Layout) -> Option<Self> {
        let lock = File::open(layout.home()).ok()?;
        lock.try_lock().ok().map(|()| Self { layout, _lock: lock })
    }

    /// Removes the folder, unless pods are left for the next podward to collect.
    pub fn end(self) -> Result<()> {
        if self.layout.has_pods() { Ok(()) } else { remove_tree(self.layout.home()) }
    }
}

fn take_turn(root: &Layout) -> Result<File> {
    make_private_dir(&root.runs())?;
    let turn = File::open(root.runs())?;
    turn.lock()?;
    Ok(turn)
}

impl Agent {
    /// Makes these objects all that a `run` asks for.
    pub fn set_run(self: &Rc<Self>, documents: Vec<Document>) {
        self.update(|core, _| {
            core.store.set_no_folder();
            core.store.set_run(documents);
        });
    }

    /// Deletes every pod of a `run`, and waits until nothing of them is left.
    pub async fn clear(self: &Rc<Self>, grace: Grace) {
        self.update(|core, _| {
            core.store.set_no_folder();
            core.store.wind_down_run();
        });
        self.pods().iter().for_each(|pod| self.send(pod, Input::Delete(grace)));
        self.until(|| self.pods.borrow().is_empty().then_some(())).await;
        self.set_run(Vec::new());
        self.update(|core, _| core.runtime_state.list_now());
        self.until(|| (!self.core().is_removing_orphans()).then_some(())).await;
        // A write that came later would make the run's folder anew.
        let is_written = || self.core().store.is_written() || self.core().store.are_statuses_failing();
        self.until(|| (self.core().is_settled() && is_written()).then_some(())).await;
        self.performer.network.settle().await;
    }
}

/// Stops, in order, the pods of every run on this containerd whose process has died.
pub async fn collect_dead_runs(root: &Layout, config: &Config, connection: &Rc<Connection>) -> Result<()> {
    let (root, choice) = (root.clone(), connection.choice.clone());
    for run in blocking(move || claim_dead_runs(&root, &choice)).await? {
        let (layout, config) = (run.layout.clone(), config.clone());
        if let Some(host) =
            blocking(move || (layout.has_pods() || layout.addresses().exists()).then(|| Host::new(layout, config)))
                .await
        {
            let home = run.layout.home().display();
            tracing::warn!(event = "run_collected", "stopping the pods that a killed `podward run` left in {home}");
            let agent = Agent::open(host?, connection.clone()).await;
            tokio::select! {
                () = agent.clear(Grace::FromSpec) => {}
                never = agent.run() => never,
            }
            agent.leave_network().await;
            agent.until_written().await;
        }
        blocking(move || run.end()).await?;
    }
    Ok(())
}

fn claim_dead_runs(root: &Layout, choice: &Choice) -> Result<Vec<Run>> {
    let runs = &root.owners()[1..];
    let _turn = (!runs.is_empty()).then(|| take_turn(root)).transpose()?;
    let is_here = |layout: &&Layout| Choice::recorded(layout).is_none_or(|recorded| recorded == *choice);
    Ok(runs.iter().filter(is_here).cloned().filter_map(Run::claim).collect())
}
