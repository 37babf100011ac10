//! A `run`'s own corner of the root dir, and collecting the pods of one that was killed.

use std::fs::File;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::{Node, Source};
use crate::config::Config;
use crate::host::{Host, Layout, make_private_dir, remove_tree};
use crate::pod::Grace;
use crate::runtime::{Choice, Connection};
use crate::spec::Object;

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

impl Node {
    /// Makes these objects all that a `run` asks for.
    pub fn want(self: &Rc<Self>, objects: Vec<Object>) {
        let entry = self.catalog.borrow_mut().draft(Source::Run, objects);
        entry.into_iter().for_each(|entry| self.catalog.borrow_mut().insert(entry));
        self.reconcile();
        self.review.notify_one();
    }

    /// Deletes every pod of a `run`, and waits until nothing of them is left.
    pub async fn clear(self: &Rc<Self>, grace: Grace) {
        self.want(Vec::new());
        self.pods().iter().for_each(|pod| pod.send(crate::pod::Input::Delete(grace)));
        self.until(|| self.pods.borrow().is_empty().then_some(())).await;
        self.collect_given_up().await;
    }
}

/// Stops, in order, the pods of every run on this containerd whose process has died.
pub async fn collect_dead_runs(root: &Layout, config: &Config, connection: &Rc<Connection>) -> Result<()> {
    let runs = &root.owners()[1..];
    if runs.is_empty() {
        return Ok(());
    }
    let is_here = |layout: &&Layout| Choice::recorded(layout).is_none_or(|choice| choice == connection.choice);
    let dead: Vec<Run> = {
        let _turn = take_turn(root)?;
        runs.iter().filter(is_here).cloned().filter_map(Run::claim).collect()
    };
    for run in dead {
        if run.layout.has_pods() {
            tracing::warn!(
                event = "run_collected",
                "stopping the pods that a killed `podward run` left in {}",
                run.layout.home().display()
            );
            let node = Node::open(Host::new(run.layout.clone(), config.clone())?, connection.clone());
            tokio::select! {
                () = node.clear(Grace::FromSpec) => {}
                never = node.run() => never,
            }
            node.disk_caught_up().await;
        }
        run.end()?;
    }
    Ok(())
}
