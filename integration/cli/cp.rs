//! `cp`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use serde_json::json;

use crate::harness::*;

/// Commands run in the scratch folder.
fn local(name: &str) -> std::path::PathBuf {
    Path::new(paths::SCRATCH).join(name)
}

#[test]
fn files_go_both_ways_with_the_rights_of_the_containers_user() {
    on_node(|node| {
        let agent = node.agent();
        let app = workload("app").mounting(&["data"]).mount("data", "/view", json!({"readOnly": true}));
        let security = json!({"securityContext": {"runAsUser": 1000, "runAsGroup": 2000, "fsGroup": 3000}});
        let pod = manifest("web").with(security).volume("data", json!({"emptyDir": {}}));
        let pod = agent.start(pod.app(app.with(json!({"workingDir": "/data"}))).app(workload("other")));

        paths::write("site/inner/run", "#!/bin/sh\necho ran");
        fs::set_permissions(local("site/inner/run"), Permissions::from_mode(0o700)).unwrap();
        symlink("/data/site/inner/run", local("site/link")).unwrap();
        node.ask("cp site default/web:/data");
        let script = "/data/site/link; touch /data/site/inner/new; stat -c '%u %g %a' /data/site/inner/run";
        assert_eq!(pod.inside("app", script), "ran\n1000 3000 700");
        node.ask("cp site/inner/run web:/tmp/renamed -c other");
        assert_eq!(pod.inside("other", "stat -c '%u %g' /tmp/renamed"), "1000 2000");
        assert_contains(node.refused("cp web:/tmp/renamed ."), &["/tmp/renamed in the container does not exist"]);

        assert_contains(node.refused("cp site web:/view/new"), &["Read-only file system"]);
        assert_contains(node.refused("cp site web:/bin"), &["Permission denied", "user, 1000"]);
        for (name, group) in [("for-group", 3000), ("for-root", 0)] {
            let file = paths::write(format!("{}/closed/{name}", paths::SHARED), name);
            std::os::unix::fs::chown(&file, None, Some(group)).unwrap();
            fs::set_permissions(file, Permissions::from_mode(0o640)).unwrap();
        }
        assert_contains(node.refused("cp web:/shared/closed part"), &["for-root in the container: Permission denied"]);
        assert_eq!(paths::entries(local("part")), [local("part/for-group")]);

        // The file is larger than all the memory that the command may have.
        let sum = pod.inside("app", "head -c 100000000 /dev/urandom | tee /data/large | md5sum");
        for words in [["web:large", "large"], ["large", "web:back"]] {
            let mut command = std::process::Command::new(paths::program("prlimit"));
            command.arg("--data=50000000").arg(paths::podward()).current_dir(paths::SCRATCH);
            command.args(["cp", "--root-dir", paths::ROOT_DIR]).args(words);
            Process::spawn("podward", command).finish().assert_code(0);
        }
        assert_eq!(pod.inside("app", "md5sum < /data/back"), sum);
        assert_eq!(fs::metadata(local("large")).unwrap().uid(), 0);

        agent.add(manifest("never").app(never_starting("app"))).wait_for_state("app", "waiting ErrImageNeverPull");
        assert_contains(node.refused("cp site never:/"), &["not running", "imagePullPolicy is Never"]);
        assert_contains(node.refused("cp site deploy/web:/"), &["default/deploy/web:PATH"]);
        for words in [["cp", "a", "b"], ["cp", "web:/a", "web:/b"], ["cp", "a", "web:"]] {
            assert_contains(node.podward(&words).finish().assert_code(2).stderr, &["POD:PATH"]);
        }
    });
}

#[test]
fn what_a_container_plants_stays_off_the_machine() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("web"));
        let kept = paths::write("host/kept", "the machine's");
        let script = "mkdir /tree; cd /tree; echo plain > setuid; chmod 6755 setuid; mkfifo pipe; mknod device c 1 3
            ln -s setuid near; ln -s /run/node/host absolute; ln -s ../host relative; ln -s /proc/1/root magic
            mkfifo \"$(printf 'odd\\033[2J')\"; rm /bin/*";
        pod.inside("app", script);

        let copied = node.podward(&["cp", "web:/tree", "out"]).finish().assert_code(0);
        assert_eq!(paths::entries(local("out")).len(), 2);
        assert_eq!(paths::read(local("out/near")), "plain\n");
        assert_eq!(fs::metadata(local("out/setuid")).unwrap().mode() & 0o7100, 0o100);
        let skipped = ["pipe", "device", "absolute", "relative", "magic", "odd\\u{1b}[2J"];
        skipped.iter().for_each(|name| assert_contains(&copied.stderr, &[&format!("skipped /tree/{name}: ")]));

        for source in ["/tree/absolute/kept", "/../../run/node/host/kept", "/tree/magic/tree/setuid", "/tree/pipe"] {
            node.refused(&format!("cp web:{source} leaked"));
        }
        assert_contains(node.refused("cp web:/proc/1/status leaked"), &["the kernel's"]);
        assert!(!local("leaked").exists());
        node.refused("cp out/setuid web:/tree/absolute/kept");
        assert_eq!((paths::read(&kept), paths::entries(local("host")).len()), ("the machine's".into(), 1));

        assert_contains(node.podward(&["cp", "web:/", "all"]).finish().assert_code(0).stderr, &["skipped /proc: "]);
        assert!(local("all/workload").is_file() && local("all/shared/journal").is_file());
    });
}
