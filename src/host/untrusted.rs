//! Files and folders that a container can write, or swap for something else. Nothing here depends on their size.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::libc::{O_NONBLOCK, O_PATH};

use super::files::if_there;
use super::ownership::Pinned;

/// Each level costs a descriptor, a buffer and some stack.
const MAX_OPEN_FOLDERS: usize = 32;

/// Opens no pipe, which would block, and no device, which could act on being opened. Nor does it wait for a lease.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let handle = File::options().read(true).custom_flags(O_PATH).open(path)?;
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::options().read(true).custom_flags(O_NONBLOCK).open(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}

/// A longer file is an error.
pub fn read_bounded(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(path)?.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

pub fn has_content(path: &Path, bytes: &[u8]) -> bool {
    read_bounded(path, bytes.len()).is_ok_and(|found| found == bytes)
}

/// Deletes all that a folder holds, and follows no link. `fs::remove_dir_all` recurses as deep as the folders go.
pub fn empty_folder(path: &Path) -> io::Result<()> {
    let top = Pinned::open(path)?;
    while empty_down_to(&top, MAX_OPEN_FOLDERS, &top)? {}
    Ok(())
}

/// A folder that lies deeper than `depth` is moved up into `top`. Returns whether there was one.
fn empty_down_to(folder: &Pinned, depth: usize, top: &Pinned) -> io::Result<bool> {
    let mut has_moved = false;
    if !folder.metadata()?.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    for entry in fs::read_dir(folder.path())? {
        let entry = entry?;
        let path = entry.path();
        let mut remove = || match depth.checked_sub(1) {
            _ if !entry.file_type()?.is_dir() => fs::remove_file(&path),
            Some(below) => {
                has_moved |= empty_down_to(&Pinned::open(&path)?, below, top)?;
                fs::remove_dir(&path)
            }
            None => {
                has_moved = true;
                fs::rename(&path, top.path().join(format!("{:x}", fastrand::u128(..))))
            }
        };
        if_there(remove())?;
    }
    Ok(has_moved)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_a_regular_file_within_the_bound_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("short"), "four").unwrap();
        File::create(path("sparse")).unwrap().set_len(40 << 30).unwrap();
        nix::unistd::mkfifo(&path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        symlink("/dev/zero", path("device")).unwrap();
        assert_eq!(read_bounded(&path("short"), 4).unwrap(), b"four");
        assert!(has_content(&path("short"), b"four") && !has_content(&path("short"), b"fou"));
        for name in ["short", "sparse", "pipe", "device", "."] {
            assert!(read_bounded(&path(name), 3).is_err(), "{name}");
        }
    }

    #[test]
    fn folders_of_any_depth_are_deleted_on_a_small_stack_and_links_are_not_followed() {
        let (folder, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join("kept"), "").unwrap();
        let mut deepest = Pinned::open(folder.path()).unwrap();
        for level in 0..3000 {
            fs::create_dir(deepest.path().join("d")).unwrap();
            if level % 31 == 0 {
                symlink(outside.path(), deepest.path().join("link")).unwrap();
            }
            deepest = Pinned::open(&deepest.path().join("d")).unwrap();
        }
        drop(deepest);
        let top = folder.path().to_owned();
        let thread = std::thread::Builder::new().stack_size(128 << 10).spawn(move || empty_folder(&top));
        thread.unwrap().join().unwrap().unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
        assert!(outside.path().join("kept").exists());
    }
}
