//! Where local claims' data is: in a folder under the root dir, or in that of a PersistentVolume.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::files::{DISK, if_there, names_in};
use super::{BoundVolume, Layout, PodHost, remove_tree};
use crate::spec::{Kind, Object, ObjectKey};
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

    /// Takes the data from its claim in one step, so that no crash leaves a claim with half of it. Returns where it is.
    pub fn detach_claim(&self, claim: &ObjectKey) -> Result<PathBuf> {
        let folder = self.claim(&claim.namespace, &claim.name);
        let aside = folder.with_file_name(format!("{DELETED}{}-{:x}", fingerprint(&claim.name, 16), fastrand::u64(..)));
        if_there(fs::rename(&folder, &aside)).with_context(|| format!("cannot delete {}", folder.display()))?;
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

impl PodHost {
    fn binding_file(&self, claim: &str) -> PathBuf {
        self.scratch("bindings").join(fingerprint(claim, 32))
    }

    /// The PersistentVolume that this pod has for a local claim. Without one it has the claim's own folder.
    pub(super) fn local_binding(&self, claim: &str) -> Option<BoundVolume> {
        serde_json::from_slice(&DISK.read(&self.binding_file(claim)).ok()?).ok()
    }

    /// Chooses the folder before any container has it, and once: no edit moves a pod's containers apart.
    pub(super) fn bind_claim(&self, name: &str) -> Result<()> {
        let (pod, objects) = (self.pod(), self.objects());
        let key = ObjectKey::new(Kind::PersistentVolumeClaim, &pod.metadata.namespace, name);
        let Some(Object::PersistentVolumeClaim(claim)) = objects.get(&key).map(|object| &**object) else {
            return Ok(());
        };
        if self.local_binding(name).is_some() {
            return Ok(());
        }
        let own = self.host.layout.claim(&key.namespace, name);
        let volume = objects.values().find_map(|object| object.persistent_volume().filter(|it| it.is_meant_by(claim)));
        let Some(volume) = volume else {
            if let Some(wanted) = claim.written_volume().filter(|_| !own.exists()) {
                bail!("PersistentVolume {wanted} of {key} does not exist; add it, or remove volumeName");
            }
            return Ok(());
        };
        let (Some(source), label) = (volume.folder.clone(), &volume.metadata.name) else { return Ok(()) };
        if fs::read_dir(&own).is_ok_and(|mut entries| entries.next().is_some()) {
            let (namespace, pod, own) = (&key.namespace, &pod.metadata.name, own.display());
            let message = format!("{key} keeps its data in {own}, and PersistentVolume {label} is not used");
            let cause = format!("to use it, stop the claim's pods and move the data to {}", source.path);
            tracing::warn!(event = "volume_unused", namespace, pod, cause, message);
            return Ok(());
        }
        ensure!(
            volume.claim.as_ref().is_none_or(|owner| *owner == key),
            "PersistentVolume {label} is reserved for another claim than {key}; correct its claimRef"
        );
        let (file, binding) = (self.binding_file(name), BoundVolume { source, is_local: volume.is_local });
        DISK.make_dir(&self.scratch("bindings"))?;
        DISK.replace(&file, &serde_json::to_vec(&binding)?)
    }
}
