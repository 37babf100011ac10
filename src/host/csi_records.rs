//! Where CSI volumes are mounted, and the records that name their drivers. Both are the kubelet's: drivers and backup
//! tools rely on the paths, and either agent can take down what the other has set up.
//!
//! Nothing here deletes a tree that a driver has had. A mount point goes only once it is empty and no mount.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::files::{DISK, if_there, names_in};
use super::{Layout, remove_tree};
use crate::disk::DRAFT_EXTENSION;
use crate::spec::{CsiIdentity, CsiKind, VolumeId, is_driver_name};
use crate::text::fingerprint;

const RECORD: &str = "vol_data.json";
const IN_POD: &str = "volumes/kubernetes.io~csi";
const PLUGIN: &str = "plugins/kubernetes.io/csi";
const BLOCK: &str = "volumeDevices";
const EPHEMERAL: &str = "Ephemeral";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    driver_name: String,
    volume_handle: String,
    #[serde(rename = "specVolID")]
    name: String,
    node_name: String,
    #[serde(rename = "attachmentID")]
    attachment: String,
    volume_lifecycle_mode: String,
}

/// The name of the VolumeAttachment.
pub fn attachment_name(id: &VolumeId, node: &str) -> String {
    format!("csi-{}", fingerprint(format!("{}{}{node}", id.handle, id.driver), 64))
}

/// Where a volume is staged for the node, or published for one pod.
pub struct CsiPlace {
    pub path: PathBuf,
    record: PathBuf,
    is_staging: bool,
    /// How many of the folders above `path` and `record` are there for such places alone.
    own_folders: (usize, usize),
    /// Where a kubelet holds a block device for the pod.
    kubelets_binding: Option<PathBuf>,
}

/// What an earlier agent may have set up.
#[derive(Default)]
pub struct CsiRecords {
    /// Each with the UID of the pod that it is published for, or none if it is staged.
    pub found: Vec<(CsiIdentity, Option<String>)>,
    /// The places whose record cannot be read, each with its volume's name if the path tells that.
    pub damaged: Vec<(PathBuf, String)>,
}

impl Layout {
    /// For the pod with that UID, or without one for the node.
    pub fn csi_place(&self, volume: &CsiIdentity, pod: Option<&str>) -> CsiPlace {
        let (plugin, name) = (self.root().join(PLUGIN), &volume.name);
        let (block, is_staging) = (plugin.join(BLOCK), pod.is_none());
        let data = block.join(name).join("data");
        let (path, record, own_folders) = match (volume.kind, pod) {
            (CsiKind::Block, None) => (block.join("staging").join(name), data.join(RECORD), (0, 2)),
            (CsiKind::Block, Some(pod)) => {
                (block.join("publish").join(name).join(pod), data.join(format!("{pod}.json")), (1, 0))
            }
            (_, None) => {
                let folder = plugin.join(&volume.id.driver).join(fingerprint(&volume.id.handle, 64));
                (folder.join("globalmount"), folder.join(RECORD), (0, 1))
            }
            (_, Some(pod)) => {
                let folder = self.root().join("pods").join(pod).join(IN_POD).join(name);
                (folder.join("mount"), folder.join(RECORD), (0, 4))
            }
        };
        let binding = pod.filter(|_| volume.kind == CsiKind::Block).map(|pod| block.join(name).join("dev").join(pod));
        CsiPlace { path, record, is_staging, own_folders, kubelets_binding: binding }
    }

    /// It looks into no volume, since one may hang.
    pub fn csi_records(&self) -> CsiRecords {
        let (mut records, plugin) = (CsiRecords::default(), self.root().join(PLUGIN));
        let below = |folder: PathBuf| names_in(&folder).into_iter().map(move |name| (folder.join(&name), name));
        for (pod, uid) in below(self.root().join("pods")) {
            for (folder, name) in below(pod.join(IN_POD)) {
                let found = records.read(&folder, &name, CsiKind::Filesystem, 4);
                records.found.extend(found.map(|volume| (volume, Some(uid.clone()))));
            }
        }
        for (folder, _) in below(plugin.clone()).filter(|(_, name)| name != BLOCK).flat_map(|it| below(it.0)) {
            let found = records.read(&folder, "", CsiKind::Filesystem, 1);
            // Before 1.24 a kubelet staged elsewhere, and only that path would unstage it.
            let is_in_place = |it: &CsiIdentity| self.csi_place(it, None).path.starts_with(&folder);
            records.found.extend(found.filter(is_in_place).map(|volume| (volume, None)));
        }
        let is_volume = |(_, name): &(PathBuf, String)| name != "staging" && name != "publish";
        for (folder, name) in below(plugin.join(BLOCK)).filter(is_volume) {
            let Some(volume) = records.read(&folder.join("data"), &name, CsiKind::Block, 2) else { continue };
            let recorded = names_in(&folder.join("data")).into_iter().filter(|file| file != RECORD);
            let recorded = recorded.filter_map(|file| file.strip_suffix(".json").map(str::to_owned));
            // A kubelet has no record for each pod.
            let pods = recorded.chain(names_in(&plugin.join(BLOCK).join("publish").join(&name)));
            records.found.extend(pods.map(Some).chain([None]).map(|pod| (volume.clone(), pod)));
        }
        records
    }
}

impl CsiRecords {
    fn read(&mut self, folder: &Path, name: &str, kind: CsiKind, own_folders: usize) -> Option<CsiIdentity> {
        let file = folder.join(RECORD);
        let record = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
        let Some(record) = record.filter(|it| is_driver_name(&it.driver_name) && !it.volume_handle.is_empty()) else {
            // A crash can leave a folder whose record was not whole yet, or is gone already.
            let _ = fs::remove_file(file.with_extension(DRAFT_EXTENSION));
            remove_empty_folders(&file, own_folders);
            self.damaged.extend(folder.exists().then(|| (folder.to_owned(), name.to_owned())));
            return None;
        };
        Some(CsiIdentity {
            id: VolumeId { driver: record.driver_name, handle: record.volume_handle },
            name: if name.is_empty() { record.name } else { name.to_owned() },
            kind: if record.volume_lifecycle_mode == EPHEMERAL { CsiKind::Inline } else { kind },
        })
    }
}

impl CsiPlace {
    /// It survives a power cut, since a driver may hold more than a mount, such as an inline volume's data.
    pub fn record(&self, volume: &CsiIdentity, node: &str) -> Result<()> {
        let record = Record {
            driver_name: volume.id.driver.clone(),
            volume_handle: volume.id.handle.clone(),
            name: volume.name.clone(),
            node_name: node.to_owned(),
            attachment: attachment_name(&volume.id, node),
            volume_lifecycle_mode: if volume.kind == CsiKind::Inline { EPHEMERAL } else { "Persistent" }.to_owned(),
        };
        make_folder(self.record.parent().unwrap_or(&self.record))?;
        DISK.replace_durably(&self.record, &serde_json::to_vec(&record)?)?;
        DISK.sync_parents(&self.record, 6)
    }

    /// Makes what a driver expects to find.
    pub fn make_way(&self) -> Result<()> {
        make_folder(self.path.parent().filter(|_| !self.is_staging).unwrap_or(&self.path))
    }

    /// Fails, and keeps the record, if the driver has left a mount or a file.
    pub fn forget(&self) -> Result<()> {
        let removed = fs::remove_dir(&self.path).or_else(|error| match error.kind() {
            ErrorKind::NotADirectory => fs::remove_file(&self.path),
            _ => Err(error),
        });
        if_there(removed).map_err(explain).with_context(|| format!("{} is not deleted", self.path.display()))?;
        remove_empty_folders(&self.path, self.own_folders.0);
        for file in [self.record.with_extension(DRAFT_EXTENSION), self.record.clone()] {
            DISK.remove_if_there(&file)?;
        }
        remove_empty_folders(&self.record, self.own_folders.1);
        Ok(())
    }

    /// A driver cannot take down a device that is still bound elsewhere.
    pub fn remove_kubelets_binding(&self) -> Result<()> {
        let Some(binding) = self.kubelets_binding.as_ref().filter(|it| it.exists()) else { return Ok(()) };
        super::mounts::unmount_below(binding)?;
        DISK.remove_if_there(binding)?;
        remove_empty_folders(binding, 1);
        Ok(())
    }
}

/// A driver cannot take down a volume while a kubelet's bindings of its subpaths stand.
pub fn remove_kubelets_subpaths(pod_folder: &Path) -> Result<()> {
    remove_tree(&pod_folder.join("volume-subpaths"))
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::ResourceBusy => io::Error::other("it is still mounted"),
        ErrorKind::DirectoryNotEmpty => io::Error::other("it still holds files; move them away if they are not needed"),
        _ => error,
    }
}

fn make_folder(folder: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o750).create(folder);
    // A broken mount is there too, and is the driver's to mend.
    let made = made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) });
    made.with_context(|| format!("cannot create {}", folder.display()))
}

fn remove_empty_folders(below: &Path, levels: usize) {
    let _ = below.ancestors().skip(1).take(levels).try_for_each(|folder| if_there(fs::remove_dir(folder)));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volume(kind: CsiKind) -> CsiIdentity {
        CsiIdentity { id: VolumeId { driver: "d".into(), handle: "../h".into() }, name: "pv".into(), kind }
    }

    #[test]
    fn what_is_recorded_is_found_until_it_is_forgotten() {
        let places = [CsiKind::Filesystem, CsiKind::Block].map(|kind| (kind, &[Some("uid"), None][..]));
        for (kind, pods) in places.into_iter().chain([(CsiKind::Inline, &[Some("uid")][..])]) {
            let (root, volume) = (tempfile::tempdir().unwrap(), volume(kind));
            let layout = Layout::at(root.path());
            let places: Vec<_> = pods.iter().map(|pod| layout.csi_place(&volume, *pod)).collect();
            places.iter().for_each(|it| it.record(&volume, "node").and_then(|()| it.make_way()).unwrap());
            let expected: Vec<_> = pods.iter().map(|pod| (volume.clone(), pod.map(str::to_owned))).collect();
            assert_eq!(layout.csi_records().found, expected);
            places.iter().for_each(|place| place.forget().unwrap());
            let left = layout.csi_records();
            assert!(left.found.is_empty() && left.damaged.is_empty() && names_in(&layout.pods()).is_empty());
        }
    }

    #[test]
    fn files_that_a_driver_leaves_stay_and_so_does_their_record() {
        let (root, volume) = (tempfile::tempdir().unwrap(), volume(CsiKind::Filesystem));
        let layout = Layout::at(root.path());
        let place = layout.csi_place(&volume, Some("uid"));
        place.record(&volume, "node").unwrap();
        fs::create_dir_all(place.path.join("data")).unwrap();
        assert!(format!("{:#}", place.forget().unwrap_err()).contains("still holds files"));
        assert_eq!(layout.csi_records().found.len(), 1);

        fs::write(&place.record, "{").unwrap();
        assert_eq!(layout.csi_records().damaged, [(place.path.parent().unwrap().to_owned(), "pv".to_owned())]);
        assert!(place.path.join("data").exists());
    }

    #[test]
    fn a_folder_that_a_crash_left_without_a_record_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let (layout, folder) = (Layout::at(root.path()), root.path().join("pods/uid").join(IN_POD).join("pv"));
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("vol_data.tmp"), "{")).unwrap();
        assert!(layout.csi_records().damaged.is_empty() && names_in(&layout.pods()).is_empty());
    }
}
