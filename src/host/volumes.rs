//! Making each kind of volume ready, and turning a container's mounts into host paths.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::env::Environment;
use super::files::make_private_dir;
use super::mounts::{mount_tmpfs, remove_tree};
use super::ownership::give_to_group;
use super::{BoundVolume, DataSource, PodHost, projection, subpath, subpath_copy};
use crate::spec::*;
use crate::text::fingerprint;

const COPIES: &str = "subpath-copies";

pub struct Mount {
    pub source: PathBuf,
    pub inside: String,
    pub read_only: bool,
    pub propagation: Propagation,
    /// Whether podward made it for this pod alone, so that SELinux may relabel it.
    pub is_ours: bool,
}

impl Mount {
    pub(super) fn of_ours(source: PathBuf, inside: &str) -> Self {
        Self { source, inside: inside.to_owned(), read_only: false, propagation: Propagation::None, is_ours: true }
    }
}

impl PodHost {
    /// The PersistentVolume behind a claim.
    fn bound_volume(&self, volume: &Volume) -> Option<BoundVolume> {
        let claim = self.pod().claim_of(volume)?;
        match self.data_source {
            DataSource::Cluster => self.resolved().ok()?.volumes.get(&claim.claim_name).cloned(),
            DataSource::Store => self.local_binding(&claim.claim_name),
        }
    }

    pub(super) fn volume_path(&self, volume: &Volume) -> PathBuf {
        match &volume.source {
            _ if let Some(csi) = self.csi_volume(volume) => self.csi_path(&csi.identity),
            _ if let Some(bound) = self.bound_volume(volume) => bound.source.path.into(),
            VolumeSource::HostPath(host_path) => host_path.path.clone().into(),
            VolumeSource::PersistentVolumeClaim(claim) => {
                self.host.layout.claim(&self.pod().metadata.namespace, &claim.claim_name)
            }
            _ => self.kubelet_volume(volume).unwrap_or_else(|| self.scratch("volumes").join(&volume.name)),
        }
    }

    /// Whatever a container's mount says.
    pub(super) fn is_read_only(&self, volume: &Volume) -> bool {
        volume.source.is_projection()
            || self.pod().claim_of(volume).is_some_and(|claim| claim.read_only)
            || self.csi_volume(volume).is_some_and(|csi| csi.read_only)
    }

    pub(super) fn prepare_volume(&self, volume: &Volume, is_running: bool) -> Result<()> {
        if let (VolumeSource::PersistentVolumeClaim(claim), DataSource::Store) = (&volume.source, self.data_source) {
            self.bind_claim(&claim.claim_name, is_running)?;
        }
        let (pod, path) = (self.pod(), self.volume_path(volume));
        let security = &pod.spec.security_context;
        let memory = pod.spec.limit(Resource::Memory).unwrap_or(u64::MAX).min(self.host.allocatable(Resource::Memory));
        match &volume.source {
            _ if self.csi_volume(volume).is_some() => Ok(()),
            VolumeSource::Csi(_) => bail!("it is not known yet"),
            VolumeSource::HostPath(host_path) => check_host_path(host_path),
            VolumeSource::EmptyDir(empty) => {
                let limit = empty.size_limit.as_ref().map(Quantity::value).filter(|&limit| limit > 0);
                match empty.medium {
                    None => open_to_all(&path, None)?,
                    Some(Medium::Memory) => open_to_all(&path, Some(limit.unwrap_or(u64::MAX).min(memory)))?,
                    Some(Medium::HugePages) => super::huge_pages::mount_volume(&path, None, &pod.spec)?,
                    Some(Medium::HugePages2Mi) => super::huge_pages::mount_volume(&path, Some(2 << 20), &pod.spec)?,
                    Some(Medium::HugePages1Gi) => super::huge_pages::mount_volume(&path, Some(1 << 30), &pod.spec)?,
                }
                security
                    .fs_group
                    .map_or(Ok(()), |group| give_to_group(&path, group, FsGroupChangePolicy::OnRootMismatch))
            }
            _ if let Some(claim) = pod.claim_of(volume) => {
                let (key, bound) = (
                    ObjectKey::new(Kind::PersistentVolumeClaim, &pod.metadata.namespace, &claim.claim_name),
                    self.bound_volume(volume),
                );
                if let Some(bound) = &bound {
                    check_host_path(&bound.source)?;
                } else {
                    ensure!(self.data_source == DataSource::Store, "the volume of {key} is not known yet");
                    ensure!(
                        path.exists() || self.objects().contains_key(&key),
                        "{key} does not exist; {}",
                        self.how_to_add()
                    );
                    let is_new = !path.exists();
                    open_to_all(&path, None)?;
                    if is_new {
                        // What a container flushes there must not be lost with the folder's name.
                        super::DISK.sync_parents(&path, 3)?;
                    }
                }
                let takes_group = !is_running && !claim.read_only && bound.is_none_or(|bound| bound.is_local);
                let group = security.fs_group.filter(|_| takes_group);
                group.map_or(Ok(()), |group| give_to_group(&path, group, security.fs_group_change_policy))
            }
            // What was mounted once stays usable if its source has gone since.
            _ if projection::is_written(&path) => self.refresh_volume(volume).or(Ok(())),
            source => {
                let (_turn, files) = (self.turn_for(source)?, self.projected_files(source)?);
                open_to_all(&path, is_in_memory(source).then_some(memory))?;
                self.write_projection(volume, &files)
            }
        }
    }

    fn write_projection(&self, volume: &Volume, files: &projection::Files) -> Result<()> {
        let path = self.volume_path(volume);
        if is_in_memory(&volume.source) {
            self.memory_files.reserve(&path, files.values().map(projection::File::size))?;
        }
        projection::write(&path, files, self.pod().spec.security_context.fs_group)
    }

    /// Touches every path of the host that the container mounts.
    pub(super) fn check_host_paths(&self, container: &Container) -> Result<()> {
        let pod = self.pod();
        pod.spec.volumes.iter().filter(|volume| container.uses_volume(&volume.name)).try_for_each(|volume| {
            // containerd would make a folder in place of whatever has gone missing.
            let checked = match &volume.source {
                _ if let Some(csi) = self.csi_volume(volume) => self.check_csi_volume(&csi.identity),
                VolumeSource::HostPath(host_path) => check_host_path(host_path),
                _ => self.bound_volume(volume).map_or(Ok(()), |bound| check_host_path(&bound.source)),
            };
            checked.with_context(|| format!("volume {}", volume.name))
        })
    }

    pub(super) fn refresh_volume(&self, volume: &Volume) -> Result<()> {
        let path = self.volume_path(volume);
        if volume.source.is_projection() && projection::is_written(&path) {
            let _turn = self.turn_for(&volume.source)?;
            self.write_projection(volume, &self.projected_files(&volume.source)?)?;
        }
        Ok(())
    }

    pub(super) fn volume_mounts(&self, folder: &Path, container: &Container, env: &Environment) -> Result<Vec<Mount>> {
        let pod = self.pod();
        // Each instance resolves its subpaths anew. A running one is not affected by the unmount.
        let bindings = folder.join("subpaths").join(&container.name);
        remove_tree(&bindings)?;
        let copies = Some(self.scratch(COPIES)).filter(|made| made.exists()).unwrap_or_else(|| folder.join(COPIES));
        let mount = |(position, wanted): (usize, &VolumeMount)| {
            let volume =
                pod.spec.volumes.iter().find(|volume| volume.name == wanted.name).context("there is no such volume")?;
            let is_ours = volume.source.is_projection() || matches!(volume.source, VolumeSource::EmptyDir(_));
            let read_only = self.is_read_only(volume);
            let inner = match &wanted.sub_path {
                None => String::new(),
                Some(SubPath::Literal(path)) => path.clone(),
                Some(SubPath::Expression(expression)) => expand_sub_path(expression, env)?,
            };
            let mut source = self.volume_path(volume);
            // How the root dir is mounted is not a pod's business. The runtime lifts this from a read-only mount itself.
            let is_noexec = matches!(volume.source, VolumeSource::EmptyDir(_) | VolumeSource::PersistentVolumeClaim(_))
                && self.csi_volume(volume).is_none()
                && source.starts_with(self.host.layout.root())
                && subpath::is_noexec(&source);
            if !inner.is_empty() && volume.source.is_projection() {
                open_to_all(&copies, Some(subpath_copy::MAX_BYTES))?;
                let own = copies.join(fingerprint(format!("{} {} {inner}", container.name, volume.name), 32));
                source = subpath_copy::provide(&source, Path::new(&inner), &own, &self.memory_files)?;
            } else if !inner.is_empty() || is_noexec {
                let binding = bindings.join(position.to_string());
                subpath::bind(&source, Path::new(&inner), &binding)?;
                if is_noexec {
                    subpath::allow_programs(&binding)?;
                }
                source = binding;
            }
            let inside = if wanted.mount_path.starts_with('/') {
                wanted.mount_path.clone()
            } else {
                format!("/{}", wanted.mount_path)
            };
            anyhow::Ok(Mount {
                source,
                inside,
                read_only: read_only || wanted.read_only,
                propagation: wanted.mount_propagation,
                is_ours,
            })
        };
        let mounts = container.volume_mounts.iter().enumerate();
        let mounts: Vec<Mount> = mounts
            .map(|entry| mount(entry).with_context(|| format!("volume {}", entry.1.name)))
            .collect::<Result<_>>()?;
        // Only these are safe to write into by name: no container can have put a link there.
        let projections = pod.spec.volumes.iter().filter(|volume| volume.source.is_projection());
        let projections: Vec<PathBuf> = projections.map(|volume| self.volume_path(volume)).collect();
        for outer in mounts.iter().filter(|it| projections.contains(&it.source) || it.source.starts_with(&copies)) {
            mounts.iter().try_for_each(|inner| make_mount_point(outer, inner))?;
        }
        Ok(mounts)
    }
}

/// Of the volumes whose files podward writes.
fn is_in_memory(source: &VolumeSource) -> bool {
    !matches!(source, VolumeSource::ConfigMap(_))
}

/// The runtime cannot do this for a mount that lies inside a read-only one.
fn make_mount_point(outer: &Mount, inner: &Mount) -> Result<()> {
    let Ok(below) = Path::new(&inner.inside).strip_prefix(&outer.inside) else { return Ok(()) };
    let point = outer.source.join(below);
    if below.as_os_str().is_empty() || below.components().any(|part| part == Component::ParentDir) || point.exists() {
        return Ok(());
    }
    ensure!(
        !below.iter().next().is_some_and(|top| outer.source.join(top).is_symlink()),
        "the mount at {} lies among a volume's items, where an edit would remove it; mount it elsewhere",
        inner.inside
    );
    let is_folder = inner.source.is_dir();
    let folder = point.parent().filter(|_| !is_folder).unwrap_or(&point);
    (DirBuilder::new().recursive(true).mode(0o755).create(folder))
        .and_then(|()| if is_folder { Ok(()) } else { fs::write(&point, "") })
        .with_context(|| format!("cannot make a place for the mount at {}", inner.inside))
}

fn expand_sub_path(expression: &str, env: &Environment) -> Result<String> {
    let missing = std::cell::RefCell::new(Vec::new());
    let path = expand(expression, subpath::MAX_PATH_BYTES, |name| {
        let value = env.get(name).filter(|value| !value.is_empty());
        missing.borrow_mut().extend(value.is_none().then(|| name.to_owned()));
        value
    });
    let missing = missing.into_inner();
    ensure!(missing.is_empty(), "subPathExpr uses {}, which the container's env does not set", missing.join(", "));
    path.context("subPathExpr expands to more than the 4,096 bytes that Linux allows; shorten it")
}

/// Makes a folder that any user of the pod can write, in memory if it has a size. The root dir keeps others out.
fn open_to_all(path: &Path, tmpfs_size: Option<u64>) -> Result<()> {
    if !path.exists() {
        // Made aside, so that a crash cannot leave it with the wrong mode.
        let draft = path.with_file_name(format!(".{:?}", std::thread::current().id()));
        make_private_dir(&draft)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o777))?;
        fs::rename(&draft, path)?;
    }
    tmpfs_size.map_or(Ok(()), |size| mount_tmpfs(path, size))
}

fn check_host_path(HostPath { path, kind }: &HostPath) -> Result<()> {
    use HostPathKind::*;
    let found = match (fs::metadata(path), kind) {
        (Ok(found), _) => found.file_type(),
        (Err(error), _) if error.kind() != std::io::ErrorKind::NotFound => bail!("cannot use hostPath {path}: {error}"),
        (Err(_), None | Some(DirectoryOrCreate)) => {
            return DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(path)
                .with_context(|| format!("cannot create hostPath {path}"));
        }
        (Err(_), Some(FileOrCreate)) => {
            let created = std::fs::File::options().append(true).create(true).mode(0o644).open(path);
            return created.map(drop).with_context(|| format!("cannot create hostPath {path}; its folder must exist"));
        }
        (Err(_), Some(kind @ (Directory | File))) => {
            bail!("hostPath {path} does not exist; create it, or use type {kind:?}OrCreate")
        }
        (Err(_), Some(kind)) => bail!("hostPath {path} does not exist; its type says that a {kind:?} must be there"),
    };
    let Some(kind) = kind else { return Ok(()) };
    let fits = match kind {
        Directory | DirectoryOrCreate => found.is_dir(),
        File | FileOrCreate => found.is_file(),
        Socket => found.is_socket(),
        CharDevice => found.is_char_device(),
        BlockDevice => found.is_block_device(),
    };
    ensure!(fits, "hostPath {path} is not what its type {kind:?} asks for; correct the path or the type");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_is_made_only_where_it_outlasts_an_edit() {
        let volume = tempfile::tempdir().unwrap();
        let write = |text: &str| {
            projection::write(volume.path(), &[("dir/a".into(), projection::File::new(text, 0o644))].into(), None)
        };
        let outer = Mount::of_ours(volume.path().into(), "/app");
        let make = |inside| make_mount_point(&outer, &Mount::of_ours("/".into(), inside));
        write("1").unwrap();
        make("/app/keys").unwrap();
        assert!(make("/app/dir/keys").unwrap_err().to_string().contains("among a volume's items"));
        write("2").unwrap();
        assert!(volume.path().join("keys").is_dir());
    }
}
