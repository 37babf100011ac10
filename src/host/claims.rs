//! The folders that hold local claims' data.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::files::{DISK, if_there, names_in};
use super::{Layout, remove_tree};
use crate::spec::{Kind, ObjectKey};
use crate::text::fingerprint;

/// No claim's name begins with a dot.
const DELETED: &str = ".deleted-";

impl Layout {
    /// Each namespace and name under `claims`.
    fn claim_folders(&self) -> impl Iterator<Item = (String, String)> {
        names_in(&self.root().join("claims")).into_iter().flat_map(|namespace| {
            names_in(&self.claim(&namespace, "")).into_iter().map(move |name| (namespace.clone(), name))
        })
    }

    /// Those that have a folder.
    pub fn claims(&self) -> BTreeSet<ObjectKey> {
        let claims = self.claim_folders().filter(|(_, name)| !name.starts_with('.'));
        claims.map(|(namespace, name)| ObjectKey::new(Kind::PersistentVolumeClaim, &namespace, &name)).collect()
    }

    /// It is there for a claim that has had a PersistentVolume.
    pub(super) fn binding_mark(&self, claim: &ObjectKey) -> PathBuf {
        self.claim(&claim.namespace, &format!(".bound-{}", fingerprint(&claim.name, 32)))
    }

    /// Takes the data from its claim in one step, so that no crash leaves a claim with half of it. Returns where it is.
    pub fn detach_claim(&self, claim: &ObjectKey) -> Result<PathBuf> {
        let folder = self.claim(&claim.namespace, &claim.name);
        let aside = folder.with_file_name(format!("{DELETED}{}-{:x}", fingerprint(&claim.name, 16), fastrand::u64(..)));
        if_there(fs::rename(&folder, &aside)).with_context(|| format!("cannot delete {}", folder.display()))?;
        DISK.remove_if_there(&self.binding_mark(claim))?;
        // On a failing disk the removal says what is wrong.
        let _ = DISK.sync_parents(&aside, 1);
        Ok(aside)
    }

    /// Finishes the deletes that a crash cut off.
    pub fn remove_detached_claims(&self) -> Result<()> {
        let detached = self.claim_folders().filter(|(_, name)| name.starts_with(DELETED));
        detached.map(|(namespace, name)| remove_tree(&self.claim(&namespace, &name))).fold(Ok(()), Result::and)
    }
}
