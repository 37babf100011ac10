//! Holds the pure code to having no clock and no I/O, and its imports to one direction. A lint cannot ban a thing for
//! some folders only.

use std::path::{Path, PathBuf};

const BANNED: [&str; 17] = [
    "tokio",
    "async ",
    "Instant",
    "SystemTime",
    "::now(",
    "std::fs",
    "std::io",
    "std::env",
    "std::thread",
    "std::process",
    "TcpStream",
    "nix::",
    "prost",
    "tonic",
    "fastrand",
    "DISK",
    "tracing",
];

/// Each file or folder, with the modules that it may use. Those that may use `tracing` write to the log themselves.
const PURE: [(&str, &[&str]); 10] = [
    ("spec", &["spec"]),
    ("pod", &["spec", "pod"]),
    ("store", &["spec", "pod", "disk", "manifest", "problem", "text", "tracing"]),
    ("devices", &["spec", "pod", "disk", "text", "tracing"]),
    ("controller", &["spec", "pod", "devices", "disk", "problem", "store", "text"]),
    ("worker", &["spec", "pod", "disk", "store", "tracing"]),
    ("csi/ledger.rs", &["spec", "pod"]),
    ("agent/core.rs", &["spec", "pod", "devices", "problem", "store", "controller", "worker", "tracing"]),
    ("agent/runtime_state.rs", &["pod"]),
    ("agent/recovery.rs", &["spec", "pod", "devices", "disk", "store", "controller", "worker", "tracing"]),
];

fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        _ if ["tests", "tests.rs", "worker/io", "devices/io"].iter().any(|name| path.ends_with(name)) => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn faults(file: &Path, allowed: &[&str]) -> Vec<String> {
    let is_impure = |line: &&str| {
        let is_foreign = |rest: &str| !allowed.iter().any(|module| rest.starts_with(&format!("{module}::")));
        BANNED.iter().any(|word| line.contains(word) && !allowed.contains(word))
            || line.split("crate::").skip(1).any(is_foreign)
            || line.contains("::io::")
    };
    let text = std::fs::read_to_string(file).unwrap();
    let code = text.lines().take_while(|line| *line != "mod tests {").filter(|it| !it.trim_start().starts_with("//"));
    code.filter(is_impure).map(|line| format!("{}: {line}", file.display())).collect()
}

#[test]
fn the_pure_modules_use_no_clock_io_runtime_or_protobuf() {
    for (path, allowed) in PURE {
        let files = files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path));
        assert!(!files.is_empty());
        assert_eq!(files.iter().flat_map(|file| faults(file, allowed)).collect::<Vec<_>>(), [""; 0]);
    }
}

#[test]
fn an_impurity_in_a_subfolder_is_found() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("a/b")).unwrap();
    let code = "use crate::spec::Pod;\nuse crate::host::Host;\n// std::fs\nfn f() { std::fs::read(\"x\"); }";
    std::fs::write(folder.path().join("a/b/c.rs"), code).unwrap();
    assert_eq!(files_under(folder.path()).iter().flat_map(|file| faults(file, &["spec"])).count(), 2);
}
