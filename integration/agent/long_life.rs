//! What is dead is collected, logs rotate, and clean-up takes only what is podward's.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use crate::harness::*;

fn with_volumes(pod: Manifest, app: Container) -> Manifest {
    let volumes = json!([{"name": "fast", "emptyDir": {"medium": "Memory"}}, {"name": "slow", "emptyDir": {}}]);
    let mounts = json!([{"name": "fast", "mountPath": "/fast"}, {"name": "slow", "mountPath": "/slow"}]);
    pod.with(json!({"volumes": volumes})).app(app.with(json!({"volumeMounts": mounts})))
}

#[test]
fn a_crash_loop_keeps_only_its_last_dead_container_and_log() {
    on_node(|node| {
        let pod = node.agent_with_short_back_off().add(manifest("looping").app(workload("app").exits("1,1,1,1,stay")));
        pod.wait_for_restart("app", 4);
        wait_until("a sandbox and two containers", || {
            node.containerd().ctr(&["containers", "list", "--quiet"]).lines().count() == 3
        });
        let logs = paths::entries(pod.folder_in(paths::POD_LOGS).unwrap().join("app"));
        assert_eq!(logs.iter().map(|log| paths::file_name(log)).collect::<Vec<_>>(), ["3.log", "4.log"]);
        wait_until("two links to logs", || paths::entries("/var/log/containers").len() == 2);
    });
}

#[test]
fn a_finished_pod_keeps_only_its_record_and_logs_and_a_deleted_one_nothing() {
    on_node(|node| {
        let pod = node.agent().start(with_volumes(manifest("job").restart("Never"), workload("app")));
        let volumes = pod.folder().unwrap().join("files/volumes");
        assert_eq!(paths::entries(&volumes).len(), 2);
        pod.exit("app", 0);
        node.assert_nothing_left();
        wait_until("the volumes go", || !volumes.exists());
        assert_contains(paths::read(pod.folder_in(paths::POD_LOGS).unwrap().join("app/0.log")), &["exit 0"]);

        pod.delete_and_wait();
        wait_until("no file is left", || pod_files().is_empty());
    });
}

#[test]
fn a_pod_with_neither_folder_nor_manifest_is_collected() {
    on_node(|node| {
        let mut agent = node.agent();
        let pod = agent.start(plain_manifest("orphan"));
        node.suffer(Outage::AgentKilled, &mut agent, || {
            pod.lose_manifest();
            fs::remove_dir_all(pod.folder().unwrap()).unwrap();
        });
        assert_eq!(agent.wait_for_event("orphan_removed")["pod"], "orphan");
        pod.assert_order(&["app signal SIGTERM", "app exit 0"]);
        node.assert_nothing_left();
        wait_until("no file is left", || pod_files().is_empty());
    });
}

#[test]
fn logs_rotate_by_size_keep_their_number_and_lose_no_line() {
    on_node(|node| {
        let limits =
            json!({"containerLogMaxSize": "20Ki", "containerLogMaxFiles": 3, "containerLogMonitorInterval": "1s"});
        let mut agent = node.agent_with(limits);
        let pod = manifest("chatty").restart("Never").app(workload("app").option("--chatter", 1));
        let pod = agent.start(pod);
        let folder = pod.folder_in(paths::POD_LOGS).unwrap().join("app");
        let mut seen = BTreeSet::new();
        wait_until("four rotations", || {
            seen.extend(paths::entries(&folder));
            seen.len() > 4
        });
        pod.exit("app", 0);
        pod.wait_for_phase("Succeeded");
        agent.kill();

        let mut files = paths::entries(&folder);
        assert!(files.len() <= 3, "{files:?}");
        // The live file sorts first, and is the newest.
        files.sort_by_key(|file| file.ends_with("0.log"));
        assert!(paths::read(&files[0]).len() >= 20 << 10);
        let text: String = files.iter().map(paths::read).collect();
        let numbers: Vec<u64> = text.lines().filter_map(|line| line.split_once(" chatter ")?.1.parse().ok()).collect();
        assert!(numbers[0] > 1 && numbers.windows(2).all(|pair| pair[1] == pair[0] + 1), "{numbers:?}");
    });
}

#[test]
fn clean_up_deletes_through_no_mount_or_link() {
    on_node(|node| {
        let treasure = paths::write("precious/inner/treasure", "gold");
        let precious = format!("{}/precious", paths::SCRATCH);
        let part = json!({"volumeMounts": [{"name": "precious", "mountPath": "/part", "subPath": "inner"}]});
        let pod = manifest("careful").with(json!({"volumes": [{"name": "precious", "hostPath": {"path": precious}}]}));
        let pod = node.agent().start(with_volumes(pod, workload("app").with(part)));

        let (folder, logs) = (pod.folder().unwrap(), pod.folder_in(paths::POD_LOGS).unwrap());
        let mut in_use = Vec::new();
        for place in [folder.join("files/volumes/fast"), folder.join("files/volumes/slow"), folder, logs] {
            std::os::unix::fs::symlink(&precious, place.join("link")).unwrap();
            let point = place.join("mount point");
            fs::create_dir(&point).unwrap();
            bind(&precious, &point);
            // An open file makes a plain unmount fail.
            in_use.push(fs::File::open(point.join("inner/treasure")).unwrap());
        }

        pod.delete_and_wait();
        assert_eq!(paths::read(treasure), "gold");
        node.assert_nothing_left();
        wait_until("no file is left", || pod_files().is_empty());
    });
}
