//! A `subPath` of a ConfigMap's, Secret's or the downward API's volume.
//!
//! An edit deletes the files of such a volume, and a mount of them would be left empty. So a container gets a copy.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::files::{if_there, make_private_dir, names_in};
use super::memory_files::MemoryFiles;
use super::{projection, subpath};

/// Of all of a pod's copies, which are in the agent's memory.
pub const MAX_BYTES: u64 = 64 << 20;

/// Returns a copy of `inner` as the volume has it now. If an edit has taken it away, that is the last copy, and if it
/// was never there, an empty folder. `copies` is a folder in memory for this subPath of this container alone.
pub fn provide(volume: &Path, inner: &Path, copies: &Path, budget: &MemoryFiles) -> Result<PathBuf> {
    let volume = volume.canonicalize()?;
    let within = subpath::resolve(&volume, inner)?;
    if within.as_os_str().is_empty() {
        return Ok(volume);
    }
    make_private_dir(copies)?;
    let (original, copy) = (volume.join(within), copies.join(format!("{:020}", projection::version(&volume))));
    let mut earlier = names_in(copies);
    earlier.retain(|name| name != "draft");
    // The latest may be that of an instance which still runs.
    match earlier.pop().map(|latest| copies.join(latest)) {
        Some(latest) if latest == copy || !original.exists() => return Ok(latest),
        _ => earlier.iter().map(String::as_str).chain(["draft"]).try_for_each(|name| remove(&copies.join(name)))?,
    }
    budget.reserve(copies, sizes_in(&original))?;
    let draft = copies.join("draft");
    let made = match original.exists() {
        true => duplicate(&original, &draft),
        false => fs::create_dir(&draft).and_then(|()| fs::set_permissions(&draft, Permissions::from_mode(0o755))),
    };
    made.and_then(|()| fs::rename(&draft, &copy)).context("cannot copy the subPath; a pod has 64 MiB for those")?;
    Ok(copy)
}

fn sizes_in(path: &Path) -> Vec<usize> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => names_in(path).iter().flat_map(|name| sizes_in(&path.join(name))).collect(),
        found => Vec::from_iter(found.map(|found| found.len() as usize)),
    }
}

fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { if_there(fs::remove_file(path)) }
}

fn duplicate(from: &Path, to: &Path) -> io::Result<()> {
    let found = from.symlink_metadata()?;
    if found.is_dir() {
        fs::create_dir(to)?;
        names_in(from).iter().try_for_each(|name| duplicate(&from.join(name), &to.join(name)))?;
    } else if found.is_file() {
        fs::copy(from, to)?;
    } else {
        return Ok(());
    }
    chown(to, Some(found.uid()), Some(found.gid()))?;
    fs::set_permissions(to, found.permissions())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_outlasts_edits_and_leaves_the_volume_as_it_is() {
        let [volume, copies] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let budget = MemoryFiles::default();
        let write = |path: &str, text: &str| {
            projection::write(volume.path(), &[(path.into(), projection::File::new(text, 0o640))].into(), None).unwrap()
        };
        let provide = || provide(volume.path(), Path::new("tls"), copies.path(), &budget).unwrap();
        let cert = |copy: &Path| fs::read_to_string(copy.join("cert")).unwrap();
        write("other", "");
        assert_eq!(names_in(&provide()), [""; 0]);

        write("tls/cert", "1");
        let first = provide();
        write("tls/cert", "2");
        let second = provide();
        assert_eq!([cert(&first), cert(&second)], ["1", "2"]);
        assert_eq!(second.join("cert").metadata().unwrap().mode() & 0o777, 0o640);

        write("other", "");
        assert_eq!(provide(), second);
        assert_eq!(names_in(copies.path()).len(), 2);

        let file = super::provide(volume.path(), Path::new("other"), &copies.path().join("file"), &budget).unwrap();
        assert!(file.is_file());
    }
}
