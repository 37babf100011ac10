//! Which images the pods and the stored objects may yet ask for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Agent;
use crate::disk::ReadOnly;
use crate::host::{DISK, Layout};
use crate::manifest::{self, FolderUpdate};
use crate::spec::{ImageRef, Kind, Object, ObjectKey, Pod, PodSpec};
use crate::store::Store;
use crate::worker::{Found, Record};

#[derive(Default, Serialize, Deserialize)]
pub struct ImageDemand {
    /// Each pod or workload, with an image as it names it.
    pub wanted: Vec<(ObjectKey, ImageRef)>,
    /// Some manifest or stored object cannot be read, and may name others.
    pub is_partial: bool,
}

impl ImageDemand {
    /// What the next agent would find. `manifests` is its folder, if that is known.
    pub fn without_agent(layout: &Layout, manifests: Option<&Path>) -> Self {
        let (mut store, mut demand) = (Store::load(&ReadOnly(DISK), layout.root()), Self::default());
        // The folder is read here, so only what the store itself lacks is left to count.
        store.update_folder(layout.root(), FolderUpdate::default());
        demand.add_store(&store);
        // A file may have come or changed since the last agent saw it.
        let folders: BTreeSet<PathBuf> = match manifests {
            Some(path) => [path.to_owned()].into(),
            None => store.files().iter().filter_map(|file| Some(file.parent()?.to_owned())).collect(),
        };
        for folder in folders {
            let loaded = manifest::read_all(&[folder], None);
            loaded.objects.iter().for_each(|object| demand.add_object(object));
            // To `read_all` an empty folder is an error too, but one without a line.
            let is_fault = |it: &manifest::Diagnostic| it.severity == manifest::Severity::Error && it.line > 0;
            demand.is_partial |= loaded.diagnostics.iter().any(is_fault);
        }
        demand
    }

    /// Adds the pods that are on record, those of every `run` too.
    pub fn add_records(&mut self, layout: &Layout) {
        for owner in layout.owners() {
            for folder in owner.pod_folders() {
                if let Found::Whole(record) | Found::Earlier(record, _) = Record::load(DISK, &owner.pods().join(folder))
                {
                    self.add_pod(&record.pod);
                }
            }
        }
    }

    fn add_store(&mut self, store: &Store) {
        store.objects().filter_map(|stored| stored.object()).for_each(|object| self.add_object(object));
        let is_any_refused = store.objects().any(|stored| stored.key.known().is_some() && stored.object().is_none());
        self.is_partial |= is_any_refused || !store.is_whole();
    }

    fn add_object(&mut self, object: &Object) {
        object.pod_spec().into_iter().for_each(|spec| self.add(object.key(), spec));
    }

    fn add_pod(&mut self, Pod { metadata, spec }: &Pod) {
        self.add(ObjectKey::new(Kind::Pod, &metadata.namespace, &metadata.name), spec);
    }

    fn add(&mut self, user: ObjectKey, spec: &PodSpec) {
        self.wanted.extend(spec.all_containers().map(|container| (user.clone(), container.image.clone())));
    }
}

impl Agent {
    pub fn image_demand(&self) -> ImageDemand {
        let mut demand = ImageDemand::default();
        demand.add_store(&self.core().store);
        self.pods().iter().for_each(|pod| demand.add_pod(&pod.host.pod()));
        demand
    }
}
