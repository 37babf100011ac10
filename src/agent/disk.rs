//! One thread that writes records and histories in the order in which they were handed in.

use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

/// Beyond this many waiting writes the disk counts as failed.
const BACKLOG: usize = 4096;

pub struct Disk(SyncSender<Box<dyn FnOnce() + Send>>);

impl Disk {
    pub fn start() -> Self {
        let (sender, jobs) = sync_channel::<Box<dyn FnOnce() + Send>>(BACKLOG);
        std::thread::spawn(move || jobs.into_iter().for_each(|job| job()));
        Self(sender)
    }

    /// Queues the work at once, whether or not the result is awaited.
    pub fn submit<T: Send + 'static, W: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, W> {
        let (done, result) = oneshot::channel();
        let _ = self.0.try_send(Box::new(move || drop(done.send(work()))));
        async { result.await.ok().context("the disk does not keep up")? }
    }
}
