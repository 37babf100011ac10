//! Where things are. Every node has a `/run` of its own, in memory, so these paths are the same in every test.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

pub const SCRATCH: &str = "/run/node";
pub const ROOT_DIR: &str = "/run/node/podward";
/// What podward keeps in memory for each root dir.
pub const RUN_DIRS: &str = "/run/podward";
pub const MANIFESTS: &str = "/run/node/manifests";
pub const POD_LOGS: &str = "/run/node/pod-logs";
/// The stdout and stderr of every process that the test started.
pub const OUTPUT: &str = "/run/node/output";
/// Mounted in every workload container.
pub const SHARED: &str = "/run/node/shared";
pub const JOURNAL: &str = "/run/node/shared/journal";
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
pub const CONTAINERD_ENDPOINT: &str = "unix:///run/containerd/containerd.sock";

/// The podward under test.
pub fn podward() -> PathBuf {
    env::var_os("PODWARD_TEST_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_podward").into()).into()
}

/// The podward of an earlier release.
pub fn release(commit: &str) -> PathBuf {
    let path = PathBuf::from(format!("{}/releases/{commit}/podward", cache()));
    assert!(path.exists(), "{} is missing: scripts/test builds it", path.display());
    path
}

pub fn repository(file: &str) -> String {
    format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))
}

/// A statically linked program of `integration/programs`.
pub fn workload_program(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("workloads").join(name);
    assert!(path.exists(), "{} is missing: scripts/test builds it", path.display());
    path
}

/// Where the scripts keep what they have fetched.
pub fn cache() -> String {
    env::var("XDG_CACHE_HOME").unwrap_or_else(|_| env::var("HOME").unwrap_or_default() + "/.cache") + "/podward"
}

/// `PATH`, preceded by what `scripts/test` has unpacked: its tools, and the containerd of the given version.
pub(super) fn search_path(containerd_version: Option<&str>) -> String {
    let (cache, path) = (cache(), env::var("PATH").unwrap_or_default());
    let containerd = containerd_version.map(|version| format!("{cache}/containerd-{version}/usr/bin:"));
    let parts: String = super::parts::folders().into_iter().map(|folder| folder + ":").collect();
    format!(
        "{}{parts}{cache}/tools/usr/bin:{cache}/tools/bin:{cache}/kubernetes/bin:{path}:/usr/sbin:/sbin",
        containerd.unwrap_or_default()
    )
}

pub fn program(name: &str) -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not in PATH: scripts/test installs it"))
}

/// Creates or replaces a file in one step, with its folder, and returns its path. A relative path is in [`SCRATCH`].
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> String {
    let path = Path::new(SCRATCH).join(path);
    let draft = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))
        .tempfile_in(SCRATCH)
        .expect("the scratch folder is writable");
    fs::write(&draft, content)
        .and_then(|()| fs::create_dir_all(path.parent().expect("a file has a folder")))
        .and_then(|()| Ok(draft.persist(&path)?))
        .unwrap_or_else(|error| panic!("writing {}: {error}", path.display()));
    path.display().to_string()
}

/// A file's text, empty if there is no such file.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// What a folder holds, in order; nothing if there is no such folder.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Everything below a folder, deepest first, without following links.
pub fn descendants(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let with_descendants = |path: PathBuf| {
        let mut below = if path.is_dir() && !path.is_symlink() { descendants(&path) } else { Vec::new() };
        below.push(path);
        below
    };
    entries(folder).into_iter().flat_map(with_descendants).collect()
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
