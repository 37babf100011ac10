//! Bounds what references multiply: a few lines of a manifest can name one large value again and again.

use anyhow::{Result, ensure};
use tokio::sync::{Mutex, MutexGuard};

use super::PodHost;
use super::env::{Purpose, data_of};
use crate::spec::*;

/// Whatever is larger is built for one pod at a time, so that replicas do not multiply it either.
const SMALL_BYTES: usize = 128 << 10;
/// Linux takes 2 MiB by default.
const MAX_PROCESS_BYTES: usize = 4 << 20;
const MAX_FILES_BYTES: usize = 32 << 20;
/// What a variable or argument costs besides its text.
const WORD_OVERHEAD: usize = 48;
const FILE_OVERHEAD: usize = 256;

static LARGE_PROCESS: Mutex<()> = Mutex::const_new(());
static LARGE_VOLUME: Mutex<()> = Mutex::const_new(());

/// To be kept for as long as what was built is in memory.
pub type Turn = Option<MutexGuard<'static, ()>>;

/// For one container's variables and command line.
#[derive(Default)]
pub struct ProcessBudget {
    spent: usize,
    pub turn: Turn,
}

impl ProcessBudget {
    /// May block. A variable that is set again counts again, which bounds the time too.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes + WORD_OVERHEAD;
        ensure!(
            self.spent <= MAX_PROCESS_BYTES,
            "the variables, command and args come to more than {} MiB; mount large values as files",
            MAX_PROCESS_BYTES >> 20
        );
        if self.spent > SMALL_BYTES && self.turn.is_none() {
            self.turn = Some(LARGE_PROCESS.blocking_lock());
        }
        Ok(())
    }
}

impl PodHost {
    pub(super) fn check_size_of_volumes(&self) -> Result<()> {
        let mut spent = 0;
        self.pod().spec.mounted_volumes().try_for_each(|volume| self.add_size(&volume.source, &mut spent))
    }

    /// Blocks until the volume's files may be gathered.
    pub(super) fn turn_for(&self, source: &VolumeSource) -> Result<Turn> {
        let mut spent = 0;
        self.add_size(source, &mut spent)?;
        Ok((spent > SMALL_BYTES).then(|| LARGE_VOLUME.blocking_lock()))
    }

    /// Copies no value. What is missing counts as empty, and is reported when the files are gathered.
    fn add_size(&self, source: &VolumeSource, spent: &mut usize) -> Result<()> {
        let (pod, objects) = (self.pod(), self.objects());
        let mut spend = |bytes: usize| {
            *spent += bytes + FILE_OVERHEAD;
            ensure!(
                *spent <= MAX_FILES_BYTES,
                "the pod's ConfigMap, Secret and downward API files come to more than {} MiB; \
                 mount fewer, or use a hostPath volume",
                MAX_FILES_BYTES >> 20
            );
            Ok(())
        };
        let (mut keys, mut fields): (Vec<(_, _, &[KeyToPath])>, Vec<&DownwardItem>) = Default::default();
        match source {
            VolumeSource::ConfigMap(map) => keys.push((Kind::ConfigMap, &map.name, &map.items)),
            VolumeSource::Secret(secret) => keys.push((Kind::Secret, &secret.secret_name, &secret.items)),
            VolumeSource::DownwardApi(downward) => fields.extend(&downward.items),
            VolumeSource::Projected(projected) => {
                for projection in &projected.sources {
                    match projection {
                        Projection::ConfigMap(map) => keys.push((Kind::ConfigMap, &map.name, &map.items)),
                        Projection::Secret(secret) => keys.push((Kind::Secret, &secret.name, &secret.items)),
                        Projection::DownwardApi { items } => fields.extend(items),
                        Projection::ServiceAccountToken { .. } => spend(0)?,
                    }
                }
            }
            VolumeSource::EmptyDir(_)
            | VolumeSource::HostPath(_)
            | VolumeSource::PersistentVolumeClaim(_)
            | VolumeSource::Csi(_)
            | VolumeSource::Ephemeral {} => {}
        }
        for (kind, name, items) in keys {
            let data = data_of(self, &objects, &ObjectKey::new(kind, &pod.metadata.namespace, name), true)?;
            if items.is_empty() {
                data.entries(Purpose::Files).try_for_each(|(_, value)| spend(value.len()))?;
            }
            items.iter().try_for_each(|item| spend(data.get(&item.key, Purpose::Files).map_or(0, <[u8]>::len)))?;
        }
        fields.into_iter().try_for_each(|item| match &item.source {
            DownwardSource::FieldRef(field) => spend(self.field(&field.field_path, &[]).len()),
            DownwardSource::ResourceFieldRef(_) => spend(0),
        })
    }
}
