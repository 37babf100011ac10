//! Finding root's processes by name.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

/// Each process's folder in `/proc`.
pub fn all() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit()).map(|entry| entry.path())
}

pub fn named(name: &str) -> impl Iterator<Item = PathBuf> {
    all().filter(move |process| has_name(process, name))
}

/// The kernel keeps 15 bytes of a name. Any user can give a process any name, so only root's count.
fn has_name(process: &Path, name: &str) -> bool {
    let mut found = [0; 17];
    let length = fs::File::open(process.join("comm")).and_then(|mut file| file.read(&mut found)).unwrap_or(0);
    found[..length].strip_suffix(b"\n") == Some(name.as_bytes())
        && fs::metadata(process).is_ok_and(|process| process.uid() == 0)
}

pub fn id(process: &Path) -> Option<i32> {
    process.file_name()?.to_str()?.parse().ok()
}

/// The kernel flags a process from its fork until its first exec. False for one that is gone.
pub fn has_executed(process: Pid) -> bool {
    const PF_FORKNOEXEC: u32 = 0x40;
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let flags = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(6)?.parse::<u32>().ok());
    flags.is_some_and(|flags| flags & PF_FORKNOEXEC == 0)
}

/// The value of the last `FLAG VALUE` or `FLAG=VALUE` on a process's command line.
pub fn flag(process: &Path, name: &str) -> Option<String> {
    let command = fs::read_to_string(process.join("cmdline")).ok()?;
    let words: Vec<&str> = command.split('\0').flat_map(|word| word.splitn(2, '=')).collect();
    words.windows(2).rev().find(|pair| pair[0] == name).map(|pair| pair[1].to_owned())
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// A path as that process's mount namespace and working folder make it.
pub fn seen_by(process: &Path, path: &Path) -> PathBuf {
    path.strip_prefix("/").map_or_else(|_| process.join("cwd").join(path), |path| process.join("root").join(path))
}
