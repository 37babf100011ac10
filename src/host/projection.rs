//! The files of configMap, secret, downwardAPI and projected volumes.
//!
//! Each name is a link through `..data` into a numbered folder. One rename of `..data` changes all files at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::PodHost;
use super::env::{Purpose, data_of};
use super::files::{if_there, names_in};
use super::untrusted::has_content;
use crate::spec::*;

const DATA: &str = "..data";
/// With `fsGroup` every folder has this bit, so that links and mount points get the group too.
const SET_GROUP: u32 = 0o2000;

/// By relative path.
pub type Files = BTreeMap<PathBuf, File>;

pub struct File {
    bytes: Vec<u8>,
    mode: u32,
    owner: Option<u32>,
}

impl File {
    pub fn new(bytes: impl Into<Vec<u8>>, mode: u32) -> Self {
        Self { bytes: bytes.into(), mode, owner: None }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

fn plain(path: &str) -> PathBuf {
    Path::new(path).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

impl PodHost {
    pub(super) fn projected_files(&self, source: &VolumeSource) -> Result<Files> {
        let mut files = Files::new();
        let (pod, objects) = (self.pod(), self.objects());
        let keys = |kind, name: &str, items: &[KeyToPath], optional, mode: u32, files: &mut Files| {
            let object = ObjectKey::new(kind, &pod.metadata.namespace, name);
            let data = data_of(self, &objects, &object, optional)?;
            if items.is_empty() {
                files.extend(data.entries(Purpose::Files).map(|(key, value)| (plain(key), File::new(value, mode))));
            }
            for item in items {
                match data.get(&item.key, Purpose::Files) {
                    Some(value) => drop(files.insert(plain(&item.path), File::new(value, item.mode.unwrap_or(mode)))),
                    None if optional => {}
                    None => bail!("{object} has no key {:?}; add the key, or mark the volume optional", item.key),
                }
            }
            Ok(())
        };
        let fields = |items: &[DownwardItem], mode: u32, files: &mut Files| {
            items.iter().try_for_each(|item| {
                let value = match &item.source {
                    DownwardSource::FieldRef(field) => self.field(&field.field_path, &[]),
                    DownwardSource::ResourceFieldRef(field) => self.resource(field, None)?,
                };
                files.insert(plain(&item.path), File::new(value, item.mode.unwrap_or(mode)));
                anyhow::Ok(())
            })
        };
        match source {
            VolumeSource::ConfigMap(map) => {
                keys(Kind::ConfigMap, &map.name, &map.items, map.optional, map.default_mode, &mut files)?
            }
            VolumeSource::Secret(secret) => {
                keys(
                    Kind::Secret,
                    &secret.secret_name,
                    &secret.items,
                    secret.optional,
                    secret.default_mode,
                    &mut files,
                )?;
            }
            VolumeSource::DownwardApi(downward) => fields(&downward.items, downward.default_mode, &mut files)?,
            VolumeSource::Projected(ProjectedVolume { sources, default_mode: mode }) => {
                for projection in sources {
                    match projection {
                        Projection::ConfigMap(map) => {
                            keys(Kind::ConfigMap, &map.name, &map.items, map.optional, *mode, &mut files)?
                        }
                        Projection::Secret(secret) => {
                            keys(Kind::Secret, &secret.name, &secret.items, secret.optional, *mode, &mut files)?
                        }
                        Projection::DownwardApi { items } => fields(items, *mode, &mut files)?,
                        Projection::ServiceAccountToken { path, kind } => {
                            drop(files.insert(plain(path), self.token_file(kind, *mode)?))
                        }
                    }
                }
            }
            VolumeSource::EmptyDir(_)
            | VolumeSource::HostPath(_)
            | VolumeSource::PersistentVolumeClaim(_)
            | VolumeSource::Csi(_)
            | VolumeSource::Ephemeral {} => {}
        }
        Ok(files)
    }

    /// As with the kubelet, a token is its user's alone if all containers have the same one, or there is an `fsGroup`.
    fn token_file(&self, kind: &TokenKind, mode: u32) -> Result<File> {
        let (resolved, pod) = (self.resolved()?, self.pod());
        let token = resolved.tokens.iter().find(|token| token.kind == *kind).context("its token has not come yet")?;
        let security = &pod.spec.security_context;
        let mut users =
            pod.spec.own_containers().map(|own| own.security_context.shared.over(&security.shared).run_as_user);
        let owner = users.next().flatten().filter(|&first| users.all(|user| user == Some(first)));
        let mode = if owner.or(security.fs_group).is_some() { 0o600 } else { mode };
        Ok(File { bytes: token.value.0.clone(), mode, owner })
    }
}

pub fn is_written(volume: &Path) -> bool {
    volume.join(DATA).exists()
}

/// Makes the volume hold exactly these files. Cut off at any point, it leaves the old set or the new.
pub fn write(volume: &Path, files: &Files, group: Option<u32>) -> Result<()> {
    let mut current = fs::read_link(volume.join(DATA)).unwrap_or_default();
    if !holds(&volume.join(DATA), files) {
        current = format!("..{}", crate::clock::now().wall.0.max(number_of(&current) + 1)).into();
        if_there(fs::remove_dir_all(volume.join(&current)))?;
        if group.is_some() {
            chown(volume, None, group)?;
            fs::set_permissions(
                volume,
                Permissions::from_mode(fs::metadata(volume)?.permissions().mode() | SET_GROUP),
            )?;
        }
        fill(&volume.join(&current), files, group)
            // Each try has a new name, so the halves would pile up.
            .inspect_err(|_| drop(fs::remove_dir_all(volume.join(&current))))
            .with_context(|| format!("cannot write into {}", volume.display()))?;
        let draft = volume.join("..data_tmp");
        if_there(fs::remove_file(&draft))?;
        symlink(&current, &draft)?;
        fs::rename(&draft, volume.join(DATA))?;
    }
    let mut unlinked: BTreeSet<&OsStr> = files.keys().filter_map(|path| path.iter().next()).collect();
    let mut unwanted = names_in(volume);
    unwanted.retain(|name| !unlinked.remove(OsStr::new(name)) && name != DATA && current != Path::new(name));
    for top in unlinked {
        symlink(Path::new(DATA).join(top), volume.join(top))?;
    }
    for name in unwanted {
        // Anything else is the mount point of another volume.
        if name.starts_with("..") || volume.join(&name).is_symlink() {
            fs::remove_dir_all(volume.join(name))?;
        }
    }
    Ok(())
}

/// It rises with each edit.
pub fn version(volume: &Path) -> i64 {
    number_of(&fs::read_link(volume.join(DATA)).unwrap_or_default())
}

fn number_of(folder: &Path) -> i64 {
    folder.to_str().and_then(|name| name.trim_start_matches('.').parse().ok()).unwrap_or(0)
}

fn holds(folder: &Path, files: &Files) -> bool {
    fn count(path: &Path) -> usize {
        if path.is_dir() { names_in(path).iter().map(|name| count(&path.join(name))).sum() } else { 1 }
    }
    folder.is_dir()
        && files.iter().all(|(path, File { bytes, .. })| has_content(&folder.join(path), bytes))
        && count(folder) == files.len()
}

fn fill(folder: &Path, files: &Files, group: Option<u32>) -> std::io::Result<()> {
    let grant = |path: &Path, owner: Option<u32>, mode: u32| {
        if owner.or(group).is_some() {
            chown(path, owner, group)?;
        }
        fs::set_permissions(path, Permissions::from_mode(if group.is_some() { mode | 0o440 } else { mode }))
    };
    // A folder sorts before what it holds, and the empty path is the top.
    let parents = files.keys().flat_map(|path| path.ancestors().skip(1)).chain([Path::new("")]);
    for parent in parents.collect::<BTreeSet<_>>() {
        fs::create_dir(folder.join(parent))?;
        grant(&folder.join(parent), None, if group.is_some() { 0o755 | SET_GROUP } else { 0o755 })?;
    }
    for (path, File { bytes, mode, owner }) in files {
        let path = folder.join(path);
        fs::write(&path, bytes)?;
        grant(&path, *owner, *mode)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_swaps_the_whole_set_and_no_edit_touches_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let volume = scratch.path();
        let files =
            |pairs: &[(&str, &str)]| pairs.iter().map(|(path, text)| (plain(path), File::new(*text, 0o640))).collect();
        write(volume, &files(&[("a", "1"), ("./dir/b", "2")]), None).unwrap();
        let first = fs::read_link(volume.join(DATA)).unwrap();
        write(volume, &files(&[("a", "1"), ("dir/b", "2")]), None).unwrap();
        assert_eq!(fs::read_link(volume.join(DATA)).unwrap(), first);

        write(volume, &files(&[("a", "3")]), None).unwrap();
        assert_eq!(fs::read(volume.join("a")).unwrap(), b"3");
        assert_eq!(fs::metadata(volume.join("a")).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(names_in(volume)[1..], [DATA, "a"]);
        assert!(!volume.join(first).exists());

        let before = names_in(volume);
        write(volume, &files(&[("a", "4"), ("a/inside a file", "5")]), None).unwrap_err();
        assert_eq!((names_in(volume), fs::read(volume.join("a")).unwrap()), (before, b"3".to_vec()));
    }

    #[test]
    fn folders_of_any_depth_are_open_to_all_and_a_volume_may_be_empty() {
        let scratch = tempfile::tempdir().unwrap();
        let volume = scratch.path();
        let files = ["a/b/c", "a/b.txt", "a/d", "a-z"].map(|path| (plain(path), File::new(path, 0o400)));
        write(volume, &files.into(), None).unwrap();
        let mode = |path| fs::metadata(volume.join(path)).unwrap().permissions().mode() & 0o777;
        assert_eq!([DATA, "a", "a/b", "a/b/c", "a-z"].map(mode), [0o755, 0o755, 0o755, 0o400, 0o400]);

        fs::create_dir(volume.join("mount point")).unwrap();
        write(volume, &Files::new(), None).unwrap();
        assert!(is_written(volume));
        assert_eq!(names_in(volume)[1..], [DATA, "mount point"]);
    }
}
