//! Root dirs on unusual file systems and paths, each with a private containerd.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use super::workload_tar;
use crate::harness::*;

fn assert_pods_run_in(node: &Node, root: &str) {
    let podward = |args: &[&str]| node.podward(&[args, &["--root-dir", root]].concat()).finish();
    let doctor = podward(&["doctor"]);
    assert_eq!(doctor.code, Some(0), "{}", doctor.stdout);
    let (program, tar) = (paths::podward().display().to_string(), workload_tar());
    let import = r#"cd "$3"; cat "$2" | "$0" --root-dir "$1" image import -"#;
    output_of("sh", &["-c", import, &program, root, &tar, paths::SCRATCH]);
    let script = |folder| format!("printf '#!/bin/sh\\necho ran' > {folder}/x; chmod +x {folder}/x; {folder}/x");
    let checks = [(&*script("/empty"), "ran"), (&script("/claim"), "ran"), ("/config/x; /part", "ran ran")];
    let app = checking("app", &checks).mounting(&["empty", "claim", "config"]);
    let pod = manifest("odd")
        .restart("Never")
        .with(json!({"securityContext": {"runAsUser": 1000}}))
        .volume("empty", json!({"emptyDir": {}}))
        .volume("claim", json!({"persistentVolumeClaim": {"claimName": "data"}}))
        .volume("config", json!({"configMap": {"name": "scripts", "defaultMode": 0o755}}))
        .app(app.mount("config", "/part", json!({"subPath": "x"})));
    let objects = [pod.object(), claim("data"), config_map("scripts", json!({"x": "#!/bin/sh\necho ran"}))];
    let run = podward(&["run", &paths::write("all.json", json!({"kind": "List", "items": objects}).to_string())]);
    assert_eq!(run.code, Some(0), "{}{}", run.stdout, run.stderr);
    assert_eq!(run.events("container_exited").len(), 1);
}

#[test]
fn on_overlayfs() {
    on_bare_node(|node| {
        let [lower, upper, work, merged] = ["lower", "upper", "work", "merged"].map(|it| format!("/run/layers/{it}"));
        [&lower, &upper, &work].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        mount("overlay", &merged, &format!("lowerdir={lower},upperdir={upper},workdir={work}"));
        assert_pods_run_in(node, &format!("{merged}/podward"));
    });
}

#[test]
fn on_a_noexec_mount() {
    on_bare_node(|node| {
        mount("tmpfs", "/run/hardened", "");
        output_of("mount", &["-o", "remount,noexec,nosuid,nodev", "/run/hardened"]);
        assert_pods_run_in(node, "/run/hardened/podward");
    });
}

#[test]
fn through_a_link_to_a_long_path_with_odd_characters() {
    on_bare_node(|node| {
        let long = format!("/run/a b,c:d\"é/{}", "long".repeat(40));
        fs::create_dir_all(&long).unwrap();
        std::os::unix::fs::symlink(long, format!("{}/link", paths::SCRATCH)).unwrap();
        assert_pods_run_in(node, "link/podward");
    });
}

#[test]
fn a_path_that_is_not_text_is_refused() {
    on_bare_node(|node| {
        for args in [&["doctor"][..], &["agent"]] {
            let mut command = node.podward_command(args);
            command.arg("--root-dir").arg(OsStr::from_bytes(b"/run/\xff/podward"));
            let output = Process::spawn("podward", command).finish().assert_code(1);
            assert_contains(output.stdout + &output.stderr, &["not UTF-8"]);
        }
    });
}
