//! The mistakes of a first day: each gives one message, with the cause and the fix.

use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::harness::*;

/// `subject` is what went wrong, and only one line may speak of it.
#[track_caller]
fn assert_one_message(stderr: &str, subject: &str, cause_and_fix: &[&str]) {
    assert_eq!(stderr.lines().filter(|line| line.contains(subject)).count(), 1, "lines with {subject:?}: {stderr}");
    assert_contains(stderr, cause_and_fix);
}

fn commands_that_need_containerd() -> [Vec<String>; 2] {
    let tar = paths::write("image.tar", Image::workload().oci_tar());
    [vec!["run".into(), plain_manifest("unlucky").save()], vec!["image".into(), "import".into(), tar]]
}

#[track_caller]
fn assert_endpoint_is_blamed(node: &Node, socket: &str, cause: &str) {
    for args in commands_that_need_containerd() {
        let mut command = node.podward_command(&["--container-runtime-endpoint", &format!("unix://{socket}")]);
        command.args(args);
        let output = Process::spawn("podward", command).finish().assert_code(1);
        assert_one_message(&output.stderr, socket, &[cause, "start containerd"]);
    }
}

#[test]
fn a_containerd_socket_that_is_missing() {
    on_bare_node(|node| assert_endpoint_is_blamed(node, "/run/absent.sock", "No such file"));
}

#[test]
fn a_containerd_socket_that_refuses() {
    on_bare_node(|node| {
        drop(UnixListener::bind("/run/stale.sock").unwrap());
        assert_endpoint_is_blamed(node, "/run/stale.sock", "refused");
    });
}

#[test]
fn a_containerd_socket_that_never_answers() {
    on_bare_node(|node| {
        let _mute = UnixListener::bind("/run/mute.sock").unwrap();
        assert_endpoint_is_blamed(node, "/run/mute.sock", "answer");
    });
}

#[test]
fn no_containerd_installed() {
    on_bare_node(|node| {
        // podward looks there whatever `PATH` says.
        let usual = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"].map(|it| format!("{it}/containerd"));
        usual.iter().filter(|file| std::path::Path::new(file).exists()).for_each(|file| bind("/dev/null", file));
        for args in commands_that_need_containerd() {
            let mut command = node.podward_command(&[]);
            command.args(args).env("PATH", "/run/empty");
            let output = Process::spawn("podward", command).finish().assert_code(1);
            assert_one_message(&output.stderr.to_lowercase(), "install", &["containerd"]);
        }
    });
}

#[test]
fn no_privileges() {
    on_node(|_| {
        // The build folder may be closed to other users.
        let program = format!("{}/podward-for-all", paths::SCRATCH);
        std::fs::copy(paths::podward(), &program).unwrap();
        for args in commands_that_need_containerd().into_iter().chain([vec!["agent".into()]]) {
            let mut command = Command::new(&program);
            command.args(["--root-dir", paths::ROOT_DIR]).args(args).uid(65534).gid(65534).current_dir("/");
            let output = Process::spawn("podward", command).finish().assert_code(1);
            assert_one_message(&output.stderr, "sudo", &["root"]);
        }
    });
}

#[test]
fn a_broken_manifest() {
    on_node(|node| {
        let text = "apiVersion: v1\nkind: Pod\nmetadata: {name: typo}\nspec:\n  containers:\n  - name: app\n    \
                    image: app\n    comand: [sh]\n";
        let output = node.podward(&["run", &paths::write("typo.yaml", text)]).finish().assert_code(1);
        assert_one_message(&output.stderr, "typo.yaml:8", &["comand", "command"]);
        node.assert_nothing_left();
    });
}

#[test]
fn a_manifest_that_does_not_exist() {
    on_node(|node| {
        let output = node.podward(&["run", "absent.yaml"]).finish().assert_code(1);
        assert_one_message(&output.stderr, "absent.yaml", &["No such file"]);
    });
}

#[test]
fn a_missing_image() {
    on_node(|node| {
        let unpullable = workload("app").image(&Registry::reference("absent:1"));
        for (app, cause) in [(never_starting("app"), "Never"), (unpullable, "refused")] {
            let run = node.run(manifest("imageless").app(app));
            wait_until("the advice", || run.output().stderr.contains("image import"));
            let_pass(2.0);
            assert_one_message(&run.output().stderr, "image import", &["absent:1", cause]);
        }
    });
}

#[test]
fn wrong_usage() {
    on_bare_node(|node| assert_contains(node.podward(&["run"]).finish().assert_code(2).stderr, &["Usage", "FILE"]));
}
