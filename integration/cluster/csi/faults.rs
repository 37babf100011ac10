//! Drivers that hang, die and lie, outages, and a change of agent.

use super::*;

const PASSWORD: &str = "correct-horse-battery";

fn wait_for_cause(node: &Node, pod: &str, parts: &[&str]) {
    wait_until(&format!("{parts:?} in the description of {pod}"), || {
        let description = node.podward(&["describe", pod]).finish().stdout;
        // Only what it says of the present, which comes before its events.
        let present = description.split("\nEvents").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        parts.iter().all(|part| present.contains(part))
    });
}

#[test]
fn a_bad_driver_holds_up_only_its_own_pods_and_is_named() {
    on_bare_node_for(std::time::Duration::from_secs(600), |node| {
        node.start_containerd(PodNetwork::Ipv4);
        let plane = &mut ControlPlane::start();
        let agent = &mut plane.join(json!({"crashLoopBackOff": {"maxContainerRestartPeriod": "1s"}}));
        let kube = plane.kube.clone();
        let (kube, unattached) = (&kube, || json!({"attachRequired": false}));
        let login = json!({"storageClassName": "disks", "csi": {"nodePublishSecretRef": {"namespace": "default", "name": "login"}}});
        kube.apply(&[secret("login", json!({"password": PASSWORD})), growing_class("disks")]);
        kube.apply(&[driver_object(DISK, unattached())]);
        mount("tmpfs", format!("{}/volumes", home(DISK)), "size=1M");
        provide(kube, &[volume(DISK, "data", login), volume(SHARE, "other", json!({}))]);
        kube.add(mounting("early", &["data"]));
        wait_for_cause(node, "early", &[DISK, "not registered"]);
        kube.ask("delete pod early --timeout=60s");

        paths::write(format!("{}/GetInfo", home("mute.example.com")), "hang");
        paths::write(format!("{}/NodeGetInfo", home("nameless.example.com")), "lie");
        let [_, nameless] =
            ["mute.example.com", "nameless.example.com"].map(|it| Driver::start(kube, it, json!({}), &[]));
        assert_contains(&nameless.wait_for_call("NotifyRegistrationStatus", "")["error"], &["no node id"]);
        assert_contains(agent.wait_for_event("csi_driver_refused"), &["nameless.example.com", "no node id"]);

        let mut disk = Driver::start(kube, DISK, unattached(), &[STAGE, "GET_VOLUME_STATS", "EXPAND_VOLUME"]);
        let mut share = Driver::start(kube, SHARE, unattached(), &[]);
        share.wait_until_listed(kube);
        disk.set("NodeStageVolume", "hang");
        let pod = kube.add(mounting("victim", &["data"]));
        wait_for_cause(node, "victim", &[DISK, "has not answered NodeStageVolume"]);
        kube.start(mounting("bystander", &["other"]));
        kube.ask("delete pod bystander --timeout=60s");

        disk.set("NodePublishVolume", "fail");
        disk.set("NodeStageVolume", "");
        wait_for_cause(node, "victim", &[DISK, "failed NodePublishVolume", "the array is down and was given", "***"]);
        disk.set("NodePublishVolume", "lie");
        wait_for_cause(node, "victim", &[DISK, "says that it is published", "No such file"]);
        pod.assert_never("app start");
        disk.set("NodePublishVolume", "");
        pod.wait_until_ready();
        kube.sh("victim", "echo precious > /data/file");
        assert_nowhere(agent, PASSWORD);
        assert!(!kube.get("events").to_string().contains(PASSWORD));
        disk.set("NodeGetVolumeStats", "hang");
        assert_contains(kube.ask("get --raw /api/v1/nodes/node/proxy/stats/summary"), &["victim"]);

        disk.set("NodeExpandVolume", "fail");
        grow(kube, "data", "2Mi");
        kube.ask("annotate pod victim look=now");
        assert_contains(kube.wait_for_event("victim", "VolumeResizeFailed", 1), &[DISK, "the array is down"]);
        assert_contains(&kube.get("pvc data")["status"], &["NodeResizeError", "NodeResizeInProgress"]);
        disk.set("NodeExpandVolume", "");
        kube.ask("annotate pod victim again=now");
        wait_for_size(kube, "data", "2Mi");

        // A container restarts under a new agent that has neither the driver nor the API server.
        disk.process().kill();
        plane.api_server.freeze();
        agent.restart();
        pod.exit("app", 1);
        Pod::named("victim").wait_for_restart("app", 1);
        plane.api_server.thaw();
        assert_eq!(kube.sh("victim", "cat /data/file"), "precious\n");

        kube.ask("delete pod victim --wait=false");
        wait_for_cause(node, "victim", &[DISK, "not registered"]);
        disk.set("NodeUnpublishVolume", "lie");
        disk.process().respawn();
        wait_for_cause(node, "victim", &[DISK, "has not taken it down", "still mounted"]);
        assert!(pod.is_listed() && disk.calls("NodeUnstageVolume", "data").is_empty());
        disk.set("NodeUnstageVolume", "fail");
        disk.set("NodeUnpublishVolume", "");
        pod.wait_until_gone();
        wait_until("the volume's trouble in the log", || {
            agent.events("cleanup_failed").iter().any(|it| it["cause"].to_string().contains("failed NodeUnstageVolume"))
        });
        disk.set("NodeUnstageVolume", "");
        wait_until_all_is_down(kube);
        assert_eq!(paths::read(disk.folder("data") + "/file"), "precious\n");

        // One pod loses its record, and one all that the runtime had of it too. Both are deleted while no agent runs.
        let pods = ["lost", "vanished"].map(|name| kube.start(mounting(name, &["data"])));
        agent.kill();
        for pod in &pods {
            let records = paths::entries(pod.folder().unwrap()).into_iter().filter(|path| path.is_file());
            records.for_each(|record| std::fs::remove_file(record).unwrap());
        }
        let folder = pods[1].folder().unwrap();
        node.containerd().remove_pod("vanished");
        for mount in leftovers().iter().filter_map(|it| it.strip_prefix("mount ")) {
            if std::path::Path::new(mount).starts_with(&folder) {
                nix::mount::umount(mount).unwrap();
            }
        }
        std::fs::remove_dir_all(folder).unwrap();
        kube.ask("delete pod lost vanished --force");
        agent.restart();
        // A pod whose record is damaged runs on until the user stops it, and so keeps its volume.
        let published = || traces().iter().filter(|it| it.starts_with("mount ") && it.contains("~csi")).count();
        wait_until("one publication less", || published() == 1);
        node.ask("delete lost");
        wait_until_all_is_down(kube);
        assert_eq!(paths::read(disk.folder("data") + "/file"), "precious\n");

        // A reboot takes the mounts. One pod gets its volume again, and the driver hears that the other has gone.
        let [stays, moved] = ["stays", "moved"].map(|name| kube.start(mounting(name, &["other"])));
        let gone = moved.status().uid().to_owned();
        kube.sh("stays", "echo precious > /other/file");
        agent.kill();
        kube.ask("delete pod moved --force");
        node.cut_power(agent);
        node.containerd().restart();
        plane.restart_after_power_cut();
        agent.restart();
        share.process().respawn();
        stays.wait_for_restart("app", 1);
        assert_eq!(kube.sh("stays", "cat /other/file"), "precious\n");
        kube.ask("delete pod stays");
        wait_until_all_is_down(kube);
        assert!(share.calls("NodeUnpublishVolume", "other").iter().any(|call| call.to_string().contains(&gone)));
        [disk, share].iter().for_each(Driver::assert_no_violation);
    });
}

#[test]
fn each_agent_takes_down_what_the_other_has_published() {
    on_node(|node| {
        let plane = ControlPlane::start();
        let (kube, kubeconfig) = (&plane.kube, plane.kubeconfig_of_node(NODE_NAME));
        let start_kubelet = || {
            let settings = json!({"evictionHard": {"memory.available": "1Mi"}, "nodeStatusUpdateFrequency": "1s"});
            spawn_kubelet(plane.node_settings(NODE_NAME, NODE_ADDRESS, settings), &["--kubeconfig", &kubeconfig])
        };
        let mut kubelet = start_kubelet();
        kube.wait_for_node(NODE_NAME);
        let driver = Driver::start(kube, DISK, json!({}), &[STAGE]);
        driver.wait_until_listed(kube);
        provide(kube, &["old", "new"].map(|name| volume(DISK, name, json!({}))));
        let old =
            kube.add(claiming("old", &["old"], workload("app").mount("old", "/data", json!({"subPath": "part"}))));
        wait_until("the attachment", || attach_all(kube) == ["old"]);
        old.wait_until_ready();
        kube.sh("old", "echo kept > /data/file");

        kubelet.kill();
        let mut agent = plane.join(json!({}));
        agent.wait_for_event("pod_adopted");
        old.exit("app", 1);
        old.wait_for_restart("app", 1);
        assert_eq!(kube.sh("old", "cat /data/file"), "kept\n");
        assert_eq!((driver.calls("NodePublishVolume", "old").len(), volumes_in_use(kube).len()), (1, 1));
        kube.ask("delete pod old --timeout=60s");
        wait_until_all_is_down(kube);
        assert_eq!(paths::read(driver.folder("old") + "/part/file"), "kept\n");

        let new = kube.add(mounting("new", &["new"]));
        wait_until("the attachment", || attach_all(kube) == ["new"]);
        new.wait_until_ready();
        kube.sh("new", "echo kept > /new/file");
        agent.kill();
        node.ask(&format!("hand-over --config {}/kubelet.json", paths::SCRATCH));
        kube.ask("delete pod new --force");
        start_kubelet();
        wait_until_all_is_down(kube);
        assert_eq!(paths::read(driver.folder("new") + "/file"), "kept\n");
        driver.assert_no_violation();
    });
}
