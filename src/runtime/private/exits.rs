//! Saves the exit codes that the private containerd would drop as it boots.
//!
//! They go to a file, since whoever starts it need not be the owner of those pods, who may not even run.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

use crate::host::DISK;
use crate::runtime::blocking;
use crate::runtime::client::NAMESPACE;
use crate::runtime::shim::{self, Exit, Task};

/// A stuck shim must not keep containerd down.
const SHIM_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SAVED: usize = 1024;

fn file_in(dir: &Path) -> PathBuf {
    dir.join("exits.json")
}

fn read(file: &Path) -> Vec<Exit> {
    fs::read(file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

pub async fn saved(dir: &Path) -> Vec<Exit> {
    let file = file_in(dir);
    blocking(move || read(&file)).await
}

async fn save(dir: &Path, new: Vec<Exit>) {
    if new.is_empty() {
        return;
    }
    let file = file_in(dir);
    blocking(move || {
        let mut exits = read(&file);
        exits.retain(|old| new.iter().all(|new| new.id != old.id));
        exits.extend(new);
        // A failing disk must not keep containerd down, and is reported through the records.
        let _ =
            serde_json::to_vec(&exits[exits.len().saturating_sub(MAX_SAVED)..]).map(|json| DISK.replace(&file, &json));
    })
    .await;
}

/// Runs `boot` once every shim has been asked, and saves the exits from before and during it.
pub async fn saving_them<T>(dir: &Path, boot: impl Future<Output = T>) -> T {
    let bundles = dir.join("state/io.containerd.runtime.v2.task").join(NAMESPACE);
    let sockets = blocking(move || shim::all_in(&bundles)).await;
    let ask =
        |(id, socket): (_, PathBuf)| async move { timeout(SHIM_TIMEOUT, shim::ask(id, &socket)).await.ok()?.ok() };
    let mut answers: FuturesUnordered<_> = sockets.into_iter().map(ask).collect();
    let (mut exits, mut waits) = (Vec::new(), FuturesUnordered::new());
    while let Some(answer) = answers.next().await {
        match answer {
            Some(Task::Exited(exit)) => exits.push(exit),
            task => waits.extend(task.map(Task::exit)),
        }
    }
    save(dir, exits).await;
    let mut boot = std::pin::pin!(boot);
    loop {
        tokio::select! {
            biased;
            Some(exit) = waits.next() => save(dir, exit.into_iter().flatten().collect()).await,
            booted = &mut boot => return booted,
        }
    }
}
