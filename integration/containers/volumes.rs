//! Each kind of volume and each option of a mount, as a container sees them.

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use crate::harness::*;

const READ_ONLY: &str = "*Read-only file system";

fn once(name: &str) -> Manifest {
    manifest(name).restart("Never")
}

fn host_path(path: &str, kind: &str) -> Value {
    json!({"hostPath": {"path": path, "type": kind}})
}

fn settings() -> Value {
    object("ConfigMap", "settings", json!({"data": {"a": "one", "b": "two"}, "binaryData": {"raw": "AP8="}}))
}

#[test]
fn objects_become_read_only_files_with_their_items_and_modes() {
    on_node(|node| {
        let items = json!([{"key": "a", "path": "deep/er/a", "mode": 0o400}, {"key": "b", "path": "b"}]);
        let memory = json!({"containerName": "app", "resource": "limits.memory"});
        let fields = json!([
            {"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}},
            {"path": "memory", "mode": 0o600, "resourceFieldRef": memory},
        ]);
        let sources = json!([
            {"configMap": {"name": "settings", "items": [{"key": "a", "path": "a"}]}},
            {"secret": {"name": "login"}},
            {"secret": {"name": "absent", "optional": true}},
            {"downwardAPI": {"items": [{"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}]}},
        ]);
        let some = json!([{"key": "absent", "path": "absent"}, {"key": "a", "path": "a"}]);
        let checks = [
            ("ls /whole; cat /whole/a; od -An -tx1 /whole/raw; stat -Lc %a /whole/a", "a b raw one 00 ff 644"),
            ("ls /picked; cat /picked/deep/er/a; stat -Lc ' %a' /picked/deep/er/a /picked/b", "b deep one 400 755"),
            ("ls /none; ls /some", "a"),
            ("cat /login/password; stat -Lc ' %a' /login/password", "sesame 440"),
            ("cat /pod/labels; echo; cat /pod/memory; stat -Lc ' %a' /pod/memory", "a=\"1\" b=\"2\" 67108864 600"),
            ("ls /mixed; cat /mixed/*; stat -Lc ' %a' /mixed/name", "a name password onefilessesame 444"),
            ("grep -E ' /(login|mixed) ' /proc/mounts | cut -d' ' -f1,3", "tmpfs tmpfs tmpfs tmpfs"),
            ("touch /whole/new", READ_ONLY),
            ("touch /login/new", READ_ONLY),
            ("touch /pod/new", READ_ONLY),
            ("touch /mixed/new", READ_ONLY),
        ];
        let app = checking("app", &checks)
            .mounting(&["whole", "picked", "none", "some", "login", "pod", "mixed"])
            .with(json!({"resources": {"limits": {"memory": "64Mi"}}}));
        let pod = once("files")
            .metadata(json!({"labels": {"b": "2", "a": "1"}}))
            .volume("whole", json!({"configMap": {"name": "settings"}}))
            .volume("picked", json!({"configMap": {"name": "settings", "items": items, "defaultMode": 0o755}}))
            .volume("none", json!({"secret": {"secretName": "absent", "optional": true}}))
            .volume("some", json!({"configMap": {"name": "settings", "items": some, "optional": true}}))
            .volume("unmounted", json!({"configMap": {"name": "absent"}}))
            .volume("login", json!({"secret": {"secretName": "login", "defaultMode": 0o440}}))
            .volume("pod", json!({"downwardAPI": {"items": fields}}))
            .volume("mixed", json!({"projected": {"sources": sources, "defaultMode": 0o444}}))
            .app(app);
        node.assert_all_succeed(&[pod.object(), settings(), secret("login", json!({"password": "sesame"}))]);
        node.assert_nothing_left();
    });
}

#[test]
fn a_volume_can_be_mounted_inside_a_read_only_one() {
    on_node(|node| {
        let checks =
            [("cat /app/a /app/keys/tls/password /app/password", "onesesamesesame"), ("touch /app/cache/new", "")];
        let app = checking("app", &checks)
            .mount("login", "/app/keys/tls", json!({}))
            .mount("login", "/app/password", json!({"subPath": "password"}))
            .mount("settings", "/app/", json!({}))
            .mount("cache", "/app/cache", json!({}));
        let pod = once("nested")
            .volume("settings", json!({"configMap": {"name": "settings"}}))
            .volume("login", json!({"secret": {"secretName": "login"}}))
            .volume("cache", json!({"emptyDir": {}}))
            .app(app);
        node.assert_all_succeed(&[pod.object(), settings(), secret("login", json!({"password": "sesame"}))]);
    });
}

#[test]
fn empty_dirs_and_host_paths_have_their_medium_type_and_group() {
    on_node(|node| {
        let at = |name: &str| format!("{}/host/{name}", paths::SCRATCH);
        paths::write(at("folder/file"), "from the host");
        // A number set aside for local use. Nothing opens it.
        output_of("mknod", &[&at("block"), "b", "60", "0"]);
        let _listener = UnixListener::bind(at("socket")).unwrap();
        let checks = [
            ("touch /disk/new /memory/new; stat -c %u:%g /disk/new /memory/new", "1000:2000 1000:2000"),
            ("head -c 2000000 /dev/zero > /memory/big 2> /dev/null; stat -c %s /memory/big", "1048576"),
            ("stat -Lc '%g %a' /login/password; cat /login/password", "2000 440 sesame"),
            ("stat -c %F /block", "block special file"),
            ("ls /view; touch /view/other", "new *Read-only file system"),
            ("stat -c '%F %a %g' /made /touched", "directory 755 0 regular empty file 644 0"),
            ("cat /folder/file; stat -c ' %F' /socket /device", "from the host socket character special file"),
        ];
        let app = checking("app", &checks)
            .mounting(&["disk", "memory", "login", "made", "touched", "folder", "socket", "device", "block"])
            .mount("disk", "/view", json!({"readOnly": true}));
        let pod = once("kinds")
            .with(json!({"securityContext": {"runAsUser": 1000, "fsGroup": 2000}}))
            .volume("disk", json!({"emptyDir": {}}))
            .volume("memory", json!({"emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}))
            .volume("login", json!({"secret": {"secretName": "login", "defaultMode": 0o400}}))
            .volume("made", host_path(&at("new/folder"), "DirectoryOrCreate"))
            .volume("touched", host_path(&at("new-file"), "FileOrCreate"))
            .volume("folder", host_path(&at("folder"), "Directory"))
            .volume("socket", host_path(&at("socket"), "Socket"))
            .volume("block", host_path(&at("block"), "BlockDevice"))
            .volume("device", host_path("/dev/null", "CharDevice"))
            .app(app);
        node.assert_all_succeed(&[pod.object(), secret("login", json!({"password": "sesame"}))]);

        let agent = node.agent();
        let misfits = [
            ("absent", "Directory", "does not exist"),
            ("folder", "File", "is not what"),
            ("socket", "BlockDevice", "is not what"),
        ];
        for (name, kind, cause) in misfits {
            let pod = manifest(name).volume("host", host_path(&at(name), kind));
            let pod = agent.add(pod.app(workload("app").mounting(&["host"])));
            pod.wait_until(cause, |status| status.container("app").waiting_message().contains(cause));
        }
        std::fs::create_dir(at("absent")).unwrap();
        Pod::named("absent").wait_until_ready();
    });
}

#[test]
fn a_sub_path_mounts_a_part_and_no_link_leads_it_out() {
    on_node(|node| {
        let agent = node.agent();
        let outside = paths::write("outside/file", "not for pods").replace("/file", "");
        let prepare = format!("cd /data; mkdir real; echo inside > real/file; ln -s real in; ln -s {outside} out");
        let sub_path = |path| json!({"subPath": path});
        let checks = [
            ("cat /linked/file /bin/a; ls /bin/sh", "inside one/bin/sh"),
            ("touch /named/log; ls /data/logs/parts; stat -c %a /data/logs/parts", "log 777"),
            ("touch /linked/new", READ_ONLY),
        ];
        let good = checking("good", &checks)
            .mounting(&["data"])
            .mount("data", "/linked", json!({"subPath": "in", "readOnly": true}))
            .mount("data", "/named", json!({"subPathExpr": "logs/$(POD)"}))
            .mount("settings", "/bin/a", sub_path("a"))
            .with(json!({"env": [field_variable("POD", "metadata.name")]}));
        let expression = |name, path| workload(name).mount("data", "/part", json!({"subPathExpr": path}));
        let pod = once("parts")
            .volume("data", json!({"emptyDir": {}}))
            .volume("settings", json!({"configMap": {"name": "settings"}}))
            .init(shell("prepare", &prepare).mounting(&["data"]))
            .app(workload("link").mount("data", "/part", sub_path("out")))
            .app(workload("below").mount("data", "/part", sub_path("out/new")))
            .app(expression("dots", "$(UP)/x").with(json!({"env": [{"name": "UP", "value": ".."}]})))
            .app(expression("unset", "$(UNSET)"))
            .app(good);
        agent.put("parts", &[pod.object(), settings()]);
        let status = Pod::named("parts").wait_for_state("good", "terminated Completed 0");
        for (name, cause) in [("link", "leads out"), ("below", "leads out"), ("dots", "\"..\""), ("unset", "UNSET")] {
            assert_eq!(status.container(name).state(), "waiting CreateContainerConfigError");
            assert_contains(status.container(name).waiting_message(), &[cause]);
        }
        agent.remove("parts");
        Pod::named("parts").wait_until_gone();
        node.assert_nothing_left();
        assert_eq!(paths::entries(&outside).len(), 1);
    });
}

#[test]
fn an_edit_reaches_mounted_files_whole_and_restarts_nothing() {
    on_node(|node| {
        let agent = node.agent();
        let labels = json!([{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]);
        let app = workload("app").mounting(&["settings", "login", "late", "pod"]);
        // Writes down each change that it sees, and so also a file that is missing or half written.
        let watch = r#"while usleep 500; do
            read -r now < /settings/a || now=torn
            [ "$now" = "$last" ] || echo $now >> /shared/seen
            last=$now
        done"#;
        let live = manifest("live")
            .grace(0)
            .volume("settings", json!({"configMap": {"name": "settings"}}))
            .volume("login", json!({"secret": {"secretName": "login"}}))
            .volume("late", json!({"configMap": {"name": "late", "optional": true}}))
            .volume("pod", json!({"downwardAPI": {"items": labels}}))
            .app(app.mount("settings", "/frozen", json!({"subPath": "a"})))
            .app(shell("watcher", watch).mounting(&["settings"]));
        let put = |version: u32| {
            let map = config_map("settings", json!({"a": format!("{version}\n"), format!("only-{version}"): ""}));
            agent.put("data", &[map, secret("login", json!({"password": format!("word-{version}\n")}))]);
        };
        let seen = || paths::read(format!("{}/seen", paths::SHARED));
        put(1);
        let pod = agent.start(live.clone());
        for version in 1..=5 {
            put(version);
            wait_until("the new content", || seen().ends_with(&format!("{version}\n")));
        }
        assert_eq!(seen(), "1\n2\n3\n4\n5\n");

        agent.put("late", &[config_map("late", json!({"file": "here\n"}))]);
        agent.add(live.metadata(json!({"labels": {"new": "label"}})));
        let look = "ls /settings; cat /frozen /login/password /late/file /pod/labels; true";
        wait_until("every edit", || pod.inside("app", look) == "a\nonly-5\n1\nword-5\nhere\nnew=\"label\"");
        pod.assert_count("app start", 1);
    });
}

#[test]
fn a_later_mount_on_the_host_shows_only_with_propagation() {
    on_node(|node| {
        let folder = format!("{}/media", paths::SCRATCH);
        let disk = format!("{folder}/disk");
        std::fs::create_dir_all(&disk).unwrap();
        let mode = |mode| json!({"mountPropagation": mode});
        let app =
            workload("app").mount("media", "/private", json!({})).mount("media", "/follows", mode("HostToContainer"));
        let both = workload("both").mount("media", "/both", mode("Bidirectional"));
        let pod = manifest("mounts").volume("media", host_path(&folder, "Directory")).app(app);
        let pod = node.agent().start(pod.app(both.with(json!({"securityContext": {"privileged": true}}))));
        output_of("mount", &["-t", "tmpfs", "tmpfs", &disk]);
        std::fs::write(format!("{disk}/file"), "").unwrap();
        assert_eq!(pod.inside("app", "find /private /follows -type f"), "/follows/disk/file");

        // Mounts of one peer group pass events both ways.
        let peer_group = |table: &str, point: &str| {
            let line = table.lines().rfind(|line| line.split(' ').nth(4) == Some(point));
            line.and_then(|line| line.split(' ').find(|field| field.starts_with("shared:"))).map(str::to_owned)
        };
        let nodes = peer_group(&paths::read("/proc/self/mountinfo"), "/run").expect("the node's /run is shared");
        assert_eq!(peer_group(&pod.inside("both", "cat /proc/self/mountinfo"), "/both").as_ref(), Some(&nodes));
        assert_ne!(peer_group(&pod.inside("app", "cat /proc/self/mountinfo"), "/follows"), Some(nodes));
    });
}
