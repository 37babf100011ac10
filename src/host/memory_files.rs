//! Bounds the files that podward writes into tmpfs volumes. The kernel counts them as the writer's memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, ensure};

use super::node::locked;
use crate::heap;

const PAGE_BYTES: usize = 4096;

/// Of all pods.
static USED_BYTES: Mutex<usize> = Mutex::new(0);

/// One pod's share, by folder.
#[derive(Default)]
pub struct MemoryFiles(Mutex<BTreeMap<PathBuf, usize>>);

impl MemoryFiles {
    /// For files of these sizes, in place of what the folder had.
    pub fn reserve(&self, folder: &Path, sizes: impl IntoIterator<Item = usize>) -> Result<()> {
        let wanted: usize = sizes.into_iter().map(|size| size.max(1).next_multiple_of(PAGE_BYTES)).sum();
        let (most, mut own, mut used) = (4 * heap::quota(), locked(&self.0), locked(&USED_BYTES));
        let before = own.get(folder).copied().unwrap_or(0);
        ensure!(
            wanted <= before || *used - before + wanted <= most,
            "all pods' Secret, projected and subPath files would take more than {} MiB, a quarter of the agent's \
             memory; mount fewer, or give the agent more memory",
            most >> 20
        );
        *used = *used - before + wanted;
        own.insert(folder.to_owned(), wanted);
        Ok(())
    }

    pub fn release(&self) {
        let bytes: usize = std::mem::take(&mut *locked(&self.0)).values().sum();
        *locked(&USED_BYTES) -= bytes;
    }
}
