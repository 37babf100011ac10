//! Files and folders on disk, and objects held against each other.

use std::fs;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use super::{SHOP, clean, messages, pod};
use crate::manifest::{Loaded, Severity, read, read_all};

pub fn read_folder(files: &[(&str, &str)], namespace: Option<&str>) -> Loaded {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    read_all(&[folder.path().to_owned()], namespace)
}

#[test]
fn kubeadms_static_pods_pass() {
    let loaded = read_all(&[Path::new(env!("CARGO_MANIFEST_DIR")).join("src/manifest/tests/kubeadm")], None);
    assert_eq!(loaded.objects.len(), 4);
    assert!(loaded.diagnostics.iter().all(|found| found.severity == Severity::Notice), "{:#?}", messages(&loaded));
}

#[test]
fn a_folder_gives_only_its_own_manifests_in_order() {
    let (first, second) = (pod("", "").replace("name: p", "name: a"), pod("", ""));
    let mut files = vec![("b.YML", second.as_str()), ("a.json", &first)];
    files.extend([".a.yaml", "a.yaml.bak", "README", "sub.yaml/c.yaml"].map(|name| (name, "[")));
    let loaded = read_folder(&files, Some("shop"));
    assert_eq!(messages(&loaded), [""; 0]);
    let keys: Vec<_> = loaded.objects.iter().map(|object| object.key().to_string()).collect();
    assert_eq!(keys, ["Pod shop/a", "Pod shop/p"]);
}

#[test]
fn nothing_to_read_is_an_error() {
    assert!(messages(&read_folder(&[("a.yaml", "# soon")], None))[0].contains("error: no manifest found"));
    assert!(messages(&read_folder(&[("a.yaml", SHOP)], Some("../x")))[0].contains("not a valid namespace"));
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path(), &folder.path().join("missing.yaml")] {
        assert!(messages(&read(path))[0].starts_with(&format!("{}: error: cannot read it", path.display())));
    }
}

#[test]
fn a_pipe_is_read_and_an_endless_stream_is_cut_off() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(SHOP.as_bytes()).unwrap();
    drop(writer);
    assert_eq!(read(Path::new(&format!("/proc/self/fd/{}", reader.as_raw_fd()))).objects, clean(SHOP));
    assert!(messages(&read(Path::new("/dev/zero")))[0].contains("larger than 16 MiB"));
}

#[test]
fn an_object_defined_twice_is_an_error() {
    let loaded = read_folder(&[("a.yaml", &pod("", "")), ("b.yaml", &pod("", ""))], None);
    let [error] = &loaded.diagnostics[..] else { panic!("{:#?}", messages(&loaded)) };
    assert!(error.file.ends_with("b.yaml") && error.cause.ends_with("a.yaml:1"), "{error}");
    assert_eq!((error.severity, loaded.objects.len()), (Severity::Error, 1));
}

#[test]
fn what_a_pod_needs_and_the_files_lack_is_warned_of_once() {
    let user = pod(
        "imagePullSecrets: [{name: registry}], volumes: [{name: a, persistentVolumeClaim: {claimName: uploads}},
            {name: b, persistentVolumeClaim: {claimName: logs}}, {name: c, secret: {secretName: x, optional: true}}]",
        "envFrom: [{configMapRef: {name: gone}}, {configMapRef: {name: gone}}, {configMapRef: {name: site}}],
            env: [{name: A, valueFrom: {secretKeyRef: {name: db, key: token}}}]",
    );
    let loaded = read_folder(&[("a.yaml", &user), ("b.yaml", SHOP)], None);
    let found: Vec<_> = loaded.diagnostics.iter().map(|found| (found.line, found.cause.as_str())).collect();
    let expected = [
        (1, "ConfigMap default/gone is not in the given files"),
        (2, "Secret default/db has no key \"token\""),
        (2, "Secret default/registry is not in the given files"),
        (3, "PersistentVolumeClaim default/logs is not in the given files"),
    ];
    assert_eq!(found, expected);
    assert!(loaded.diagnostics.iter().all(|found| found.severity == Severity::Warning && !found.trap));
    assert_eq!(clean(user).len(), 1, "one file alone is not all there is");
}
