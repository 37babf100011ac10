//! Makes images survive a power cut.
//!
//! containerd flushes its database, but not the files that it unpacks, so a cut can leave an image that it takes for
//! whole and whose files are empty. Whatever may write an image therefore runs between two steps: a lease is made in
//! that database first, and it is deleted once the file system is flushed. A lease of an earlier boot tells from when
//! on nothing can be trusted, and `repair.rs` deals with that.

mod blobs;
mod layers;
mod repair;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::path::Path;

pub use blobs::{CHILD_LABEL, SNAPSHOT_LABEL};
use containerd_client::services::v1 as api;
use containerd_client::services::v1::leases_client::LeasesClient;
use layers::LayerState;
use tokio::sync::{Mutex, OnceCell};
use tonic::Code;

use super::client::{counted, failure, native, or_gone};
use super::{Runtime, blocking};
use crate::pod::{Failure, FailureKind};

/// On a lease. Its value is the boot id.
const BOOT_LABEL: &str = "podward.io/unflushed";
const LEASE_PREFIX: &str = "podward-unflushed-";

/// The writes of this process, which share one lease.
#[derive(Default)]
pub struct Writes {
    under_way: Cell<usize>,
    /// How many have ended, and how many of those a flush has covered.
    ended: Cell<u64>,
    flushed: Cell<u64>,
    /// Whether the lease may exist. Locked while it is made or deleted.
    has_lease: Mutex<bool>,
    /// The boot id, once what earlier boots have left is repaired.
    repaired: OnceCell<String>,
}

/// One that is dropped is flushed by the next [`Runtime::flush_images`].
pub struct Write<'a> {
    writes: &'a Writes,
    pub has_changed_nothing: bool,
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        self.writes.under_way.update(|count| count - 1);
        self.writes.ended.update(|count| count + u64::from(!self.has_changed_nothing));
    }
}

fn lease_of(process: u32, boot_id: &str) -> String {
    format!("{LEASE_PREFIX}{process}-{boot_id:.8}")
}

impl Runtime {
    pub(super) async fn begin_write(&self) -> Result<Write<'_>, Failure> {
        let (writes, boot_id) = (&self.writes, self.repair_images().await?);
        let mut has_lease = writes.has_lease.lock().await;
        *has_lease = true;
        match self.create_lease(lease_of(std::process::id(), boot_id), boot_id).await {
            Err(failure) if failure.is_transient() => return Err(failure),
            // If containerd can write nothing, the write itself says so.
            Ok(()) | Err(_) => writes.under_way.update(|count| count + 1),
        }
        Ok(Write { writes, has_changed_nothing: false })
    }

    /// Makes all writes that have ended survive a power cut. Without any, it makes no call.
    pub(super) async fn flush_images(&self) -> Result<(), Failure> {
        let (writes, ended) = (&self.writes, self.writes.ended.get());
        if writes.flushed.get() < ended {
            self.flush_file_system().await?;
            writes.flushed.update(|flushed| flushed.max(ended));
        }
        let mut has_lease = writes.has_lease.lock().await;
        let is_over = *has_lease && writes.under_way.get() == 0 && writes.flushed.get() == writes.ended.get();
        if let Some(boot_id) = writes.repaired.get().filter(|_| is_over) {
            self.delete_lease(lease_of(std::process::id(), boot_id), false).await?;
            *has_lease = false;
        }
        Ok(())
    }

    /// Grows whenever this process may have added an image.
    pub(super) fn image_writes(&self) -> u64 {
        self.writes.ended.get()
    }

    /// For a call that makes a container of `image`, and pulls or unpacks it if need be. A restart waits for no flush
    /// unless it has to unpack.
    pub async fn using_image<T>(
        &self,
        image: Option<&str>,
        is_restart: bool,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.repair_images().await?;
        let needs_flush = match self.state_of_layers(image).await {
            Ok(LayerState::Absent) => true,
            Ok(LayerState::Unflushed) => !is_restart,
            Err(failure) if failure.is_transient() => return Err(failure),
            // Some snapshotters cannot be asked.
            Ok(LayerState::Flushed) | Err(_) => false,
        };
        if !needs_flush {
            return call.await;
        }
        let write = self.begin_write().await?;
        let result = call.await;
        drop(write);
        // After a failure the lease stays, and the container need not wait for the next try.
        if self.flush_images().await.is_ok()
            && let (Some(image), Ok(_)) = (image, &result)
        {
            let _ = self.mark_flushed(image).await;
        }
        result
    }

    async fn flush_file_system(&self) -> Result<(), Failure> {
        let Some(folder) = self.image_folder().await? else { return Ok(()) };
        blocking(move || {
            sync_around(&folder).map_err(|error| {
                Failure::new(FailureKind::Other, format!("cannot flush {} to disk: {error}", folder.display()))
            })
        })
        .await
    }

    async fn create_lease(&self, id: String, boot_id: &str) -> Result<(), Failure> {
        let request = api::CreateRequest { id, labels: [(BOOT_LABEL.to_owned(), boot_id.to_owned())].into() };
        match counted("CreateLease", LeasesClient::new(self.channel.clone()).create(native(request))).await {
            Err(status) if status.code() != Code::AlreadyExists => Err(failure(&status)),
            _ => Ok(()),
        }
    }

    pub(super) async fn delete_lease(&self, id: String, collects_garbage: bool) -> Result<(), Failure> {
        let request = native(api::DeleteRequest { id, sync: collects_garbage });
        or_gone(self.call("DeleteLease", LeasesClient::new(self.channel.clone()).delete(request)).await)
    }
}

/// The snapshotter's folder can be a mount of its own, and the blobs are beside it.
fn sync_around(folder: &Path) -> io::Result<()> {
    let mut folders = folder.ancestors().take(2).filter_map(|folder| File::open(folder).ok());
    folders.try_for_each(|folder| Ok(nix::unistd::syncfs(folder)?))
}
