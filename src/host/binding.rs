//! Gives a local claim the folder of its PersistentVolume.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::{BoundVolume, DISK, PodHost};
use crate::spec::{Kind, Object, ObjectKey};
use crate::text::fingerprint;

impl PodHost {
    fn binding_file(&self, claim: &str) -> PathBuf {
        self.scratch("bindings").join(fingerprint(claim, 32))
    }

    /// The PersistentVolume that this pod has for a local claim. Without one it has the claim's own folder.
    pub(super) fn local_binding(&self, claim: &str) -> Option<BoundVolume> {
        serde_json::from_slice(&DISK.read(&self.binding_file(claim)).ok()?).ok()
    }

    /// Chooses the folder before any container has it, and once: no edit moves a pod's containers apart.
    pub(super) fn bind_claim(&self, name: &str, is_running: bool) -> Result<()> {
        let (pod, objects) = (self.pod(), self.objects());
        let key = ObjectKey::new(Kind::PersistentVolumeClaim, &pod.metadata.namespace, name);
        let Some(Object::PersistentVolumeClaim(claim)) = objects.get(&key).map(|object| &**object) else {
            return Ok(());
        };
        let (own, mark) = (self.host.layout.claim(&key.namespace, name), self.host.layout.binding_mark(&key));
        // A running pod that has no binding has the claim's own folder, unless its files were lost.
        if self.local_binding(name).is_some() || (is_running && own.exists()) {
            return Ok(());
        }
        let volume = objects.values().find_map(|object| object.persistent_volume().filter(|it| it.is_meant_by(claim)));
        let Some(volume) = volume else {
            if let Some(wanted) = claim.written_volume().filter(|_| !own.exists()) {
                bail!("PersistentVolume {wanted} of {key} does not exist; add it, or remove volumeName");
            }
            ensure!(
                !mark.exists(),
                "the PersistentVolume that {key} has had does not exist; add it, or delete {} to get an empty folder",
                mark.display()
            );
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
        if !mark.exists() {
            DISK.make_dir(mark.parent().unwrap_or(&mark))?;
            DISK.replace_durably(&mark, label.as_bytes())?;
        }
        DISK.make_dir(&self.scratch("bindings"))?;
        DISK.replace(&file, &serde_json::to_vec(&binding)?)
    }
}
