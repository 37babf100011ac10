//! What a container finds when it starts: its command, environment, volumes and isolation.

use serde_json::json;

use crate::harness::*;

/// Runs the pod to its successful end and returns what its containers printed.
#[track_caller]
fn printed_by(node: &Node, pod: Manifest) -> String {
    node.run(pod.restart("Never")).finish().assert_code(0).stdout
}

#[test]
fn command_replaces_the_entrypoint_and_args_replace_the_cmd() {
    on_node(|node| {
        let image = Image::named("podward.test/echo:1").with(json!({"Entrypoint": ["echo", "entry"], "Cmd": ["cmd"]}));
        let echo = |name, fields| container(name, "podward.test/echo:1").with(fields);
        let pod = manifest("commands")
            .init(echo("neither", json!({})))
            .init(echo("args", json!({"args": ["args"]})))
            .init(echo("command", json!({"command": ["echo", "command"]})))
            .app(echo("both", json!({"command": ["echo", "command"], "args": ["args"]})));
        node.containerd().import(&[image]);
        let expected = "[neither] entry cmd\n[args] entry args\n[command] command\n[both] command args\n";
        assert_eq!(printed_by(node, pod), expected);
    });
}

#[test]
fn env_and_working_dir_override_the_images_whose_user_is_kept() {
    on_node(|node| {
        let settings = json!({"User": "1234", "WorkingDir": "/bin", "Env": ["KEPT=image", "REPLACED=image"]});
        node.containerd().import(&[Image::named("podward.test/user:1").with(settings)]);
        let app = shell("app", "echo $KEPT $REPLACED $PWD `id -u` `hostname`")
            .image("podward.test/user:1")
            .with(json!({"workingDir": "/tmp", "env": [{"name": "REPLACED", "value": "pod"}]}));
        assert_eq!(printed_by(node, manifest("named").app(app)), "[app] image pod /tmp 1234 named\n");
    });
}

#[test]
fn variables_are_expanded_in_env_and_args() {
    on_node(|node| {
        let app = container("app", WORKLOAD_IMAGE).with(json!({
            "command": ["echo", "$(B)", "$$(A)", "$(UNSET)"],
            "env": [{"name": "A", "value": "a"}, {"name": "B", "value": "$(A)b"}],
        }));
        assert_eq!(printed_by(node, manifest("expanded").app(app)), "[app] ab $(A) $(UNSET)\n");
    });
}

#[test]
fn an_empty_dir_is_shared_within_its_pod_and_goes_with_it() {
    on_node(|node| {
        let mount = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        let pod = manifest("scratch")
            .with(json!({"volumes": [{"name": "data", "emptyDir": {}}]}))
            .init(shell("writer", "echo note >> /data/scribble").with(mount.clone()))
            .app(shell("reader", "cat /data/scribble").with(mount));
        assert_eq!(printed_by(node, pod), "[reader] note\n");
        assert!(!paths::descendants(paths::ROOT_DIR).iter().any(|path| path.ends_with("scribble")));
    });
}

#[test]
fn a_read_only_host_path_can_be_read_but_not_written() {
    on_node(|node| {
        let file = paths::write("host/file", "from the host\n");
        let mount = json!({"volumeMounts": [{"name": "host", "mountPath": "/file", "readOnly": true}]});
        let pod = manifest("reader")
            .with(json!({"volumes": [{"name": "host", "hostPath": {"path": file, "type": "File"}}]}))
            .app(shell("app", "cat /file; ! echo changed > /file").with(mount));
        assert_contains(printed_by(node, pod), &["[app] from the host", "Read-only file system"]);
    });
}

#[test]
fn by_default_a_container_has_its_own_pids_and_no_way_into_the_kernels_settings() {
    on_node(|node| {
        let script = "echo pid $$$$; grep -E ' /(proc/sys|sys/firmware) ' /proc/mounts | cut -d' ' -f2-4";
        let output = printed_by(node, manifest("boxed").app(shell("app", script)));
        assert_contains(output, &["[app] pid 1\n", "/proc/sys proc ro,", "/sys/firmware tmpfs ro,"]);
    });
}
