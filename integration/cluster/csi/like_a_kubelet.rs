//! What is expected here is what the kubelet does. With `PODWARD_TEST_AGENT=kubelet` the real one takes these tests.

use std::fs::File;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::*;

fn on_either_agent(test: impl FnOnce(&Kube)) {
    on_bare_node_for(Duration::from_secs(if is_kubelet() { 600 } else { 240 }), |node| {
        node.start_containerd(PodNetwork::Ipv4);
        let plane = ControlPlane::start();
        let settings = json!({"evictionHard": {"memory.available": "1Mi"}});
        if is_kubelet() {
            let mut settings = plane.node_settings(NODE_NAME, NODE_ADDRESS, settings);
            merge(&mut settings, json!({"volumeStatsAggPeriod": "2s", "nodeStatusUpdateFrequency": "2s"}));
            spawn_kubelet(settings, &["--kubeconfig", &plane.kubeconfig_of_node(NODE_NAME)]);
            plane.kube.wait_for_node(NODE_NAME);
        } else {
            plane.join(settings);
        }
        test(&plane.kube);
    });
}

fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn target(uid: &str, volume: &str) -> String {
    format!("{}/pods/{uid}/volumes/kubernetes.io~csi/{volume}/mount", paths::ROOT_DIR)
}

fn pod_information(name: &str, uid: &str, is_inline: bool, mut attributes: Value) -> Value {
    let (is_inline, default) = (is_inline.to_string(), "default");
    let own = [("pod.name", name), ("pod.namespace", default), ("pod.uid", uid), ("serviceAccount.name", default)];
    for (key, value) in own.into_iter().chain([("ephemeral", is_inline.as_str())]) {
        attributes[format!("csi.storage.k8s.io/{key}")] = json!(value);
    }
    attributes
}

#[test]
fn a_disk_is_attached_staged_shared_grown_and_taken_down_after_its_last_pod() {
    on_either_agent(|kube| {
        let capabilities = [STAGE, "GET_VOLUME_STATS", "EXPAND_VOLUME", "SINGLE_NODE_MULTI_WRITER"];
        let mut driver = Driver::start(kube, DISK, json!({"podInfoOnMount": true}), &capabilities);
        let rack = format!("{DISK}/rack");
        let listed = json!({"name": DISK, "nodeID": "id-7", "topologyKeys": [rack], "allocatable": {"count": 40}});
        assert_eq!(driver.wait_until_listed(kube), listed);
        assert_eq!(driver.wait_for_call("NotifyRegistrationStatus", ""), json!({"registered": true, "error": ""}));
        wait_until("the node's id", || {
            let ids = kube.get("node node")["metadata"]["annotations"]["csi.volume.kubernetes.io/nodeid"].take();
            ids.as_str() == Some(&format!(r#"{{"{DISK}":"id-7"}}"#))
        });
        assert_eq!(kube.get("node node")["metadata"]["labels"][&rack], "7");

        kube.apply(&[growing_class("disks")]);
        kube.apply(&["stage", "publish", "expand"].map(|name| secret(name, json!({"key": format!("for-{name}")}))));
        let named = |name| json!({"namespace": "default", "name": name});
        let more = json!({"storageClassName": "disks", "mountOptions": ["noatime"], "csi": {
            "fsType": "ext4", "volumeAttributes": {"tier": "gold"}, "nodeStageSecretRef": named("stage"),
            "nodePublishSecretRef": named("publish"), "nodeExpandSecretRef": named("expand"),
        }});
        provide(kube, &[volume(DISK, "data", more)]);
        mount("tmpfs", driver.folder(""), "size=1M");
        std::fs::create_dir(driver.folder("data")).unwrap();
        std::fs::write(driver.folder("data") + "/seed", "seed").unwrap();

        // Nothing is staged until it is attached, and it is in use by then.
        let first = kube.add(mounting("first", &["data"]).with(json!({"securityContext": {"fsGroup": 2000}})));
        wait_until("the volume in use", || volumes_in_use(kube) == [format!("kubernetes.io/csi/{DISK}^data")]);
        holds_for(1.0, "no staging", || driver.calls("NodeStageVolume", "data").is_empty());
        wait_until("the attachment", || attach_all(kube) == ["data"]);
        let uid = first.wait_until_ready().uid().to_owned();
        let staging = format!("{}/plugins/kubernetes.io/csi/{DISK}/{}/globalmount", paths::ROOT_DIR, sha256("data"));
        let capability =
            json!({"mode": "SINGLE_NODE_MULTI_WRITER", "fsType": "ext4", "flags": ["noatime"], "group": ""});
        let staged = json!({
            "staging": staging, "publishContext": {"lun": "3"}, "capability": capability,
            "secrets": {"key": "for-stage"}, "context": {"tier": "gold"},
        });
        assert_eq!(driver.calls("NodeStageVolume", "data"), [staged]);
        let published = json!({
            "staging": staging, "target": target(&uid, "data"), "publishContext": {"lun": "3"}, "capability": capability,
            "secrets": {"key": "for-publish"}, "readOnly": false,
            "context": pod_information("first", &uid, false, json!({"tier": "gold"})),
        });
        assert_eq!(driver.calls("NodePublishVolume", "data"), [published]);
        assert_eq!(kube.sh("first", "stat -c '%g %a' /data /data/seed"), "2000 2775\n2000 664\n");
        kube.sh("first", "mkdir /data/part; echo written > /data/part/file");

        let app = workload("app").mount("data", "/part", json!({"subPath": "part"}));
        let read_only = json!({"persistentVolumeClaim": {"claimName": "data", "readOnly": true}});
        kube.start(claiming("second", &[], app).volume("data", read_only));
        assert_eq!(
            kube.sh("second", "cat /part/file; touch /part/file 2>/dev/null || echo refused"),
            "written\nrefused\n"
        );
        assert_eq!(driver.wait_for_call("NodePublishVolume", "data")["readOnly"], true);
        assert_eq!(driver.calls("NodeStageVolume", "data").len(), 1);

        let figures = wait_for("the volume's figures", || {
            let summary = kube.attempt("get --raw /api/v1/nodes/node/proxy/stats/summary").ok()?;
            let summary: Value = serde_json::from_str(&summary).ok()?;
            let pod = summary["pods"].as_array()?.iter().find(|pod| pod["podRef"]["name"] == "first")?;
            pod["volume"].as_array()?.iter().find(|volume| volume["pvcRef"]["name"] == "data").cloned()
        });
        let names = ["capacityBytes", "availableBytes", "usedBytes", "inodes", "inodesFree", "inodesUsed"];
        assert_eq!(names.map(|name| figures[name].as_u64().unwrap()), [1000, 700, 300, 1000, 960, 40]);
        let series = r#"kubelet_volume_stats_used_bytes{namespace="default",persistentvolumeclaim="data"} 300"#;
        wait_until("the series", || kube.ask("get --raw /api/v1/nodes/node/proxy/metrics").contains(series));

        // While it is in use. Either agent looks each minute, and after an edit of the pod.
        let size_in = |pod| kube.sh(pod, "echo $(($(stat -f -c '%b * %S' /data) >> 20))");
        grow(kube, "data", "2Mi");
        kube.ask("annotate pod first look=now");
        wait_for_size(kube, "data", "2Mi");
        assert_eq!(size_in("first"), "2\n");
        let expanded = json!({
            "staging": staging, "target": target(&uid, "data"), "bytes": 2 << 20, "capability": capability,
            "secrets": {"key": "for-expand"},
        });
        assert_eq!(driver.calls("NodeExpandVolume", "data"), [expanded]);
        kube.wait_for_event("first", "FileSystemResizeSuccessful", 1);

        kube.ask("delete pod first");
        assert_eq!(driver.wait_for_call("NodeUnpublishVolume", "data"), json!({"target": target(&uid, "data")}));
        assert_eq!(kube.sh("second", "cat /part/file"), "written\n");
        assert!(driver.calls("NodeUnstageVolume", "data").is_empty() && volumes_in_use(kube).len() == 1);
        kube.ask("delete pod second");
        wait_until_all_is_down(kube);
        assert_eq!(driver.calls("NodeUnstageVolume", "data"), [json!({"staging": staging})]);

        // While it is not, and by a driver that has restarted.
        grow(kube, "data", "3Mi");
        driver.process().respawn();
        let third = kube.add(mounting("third", &["data"]));
        wait_until("the attachment", || attach_all(kube) == ["data"]);
        third.wait_until_ready();
        assert_eq!(size_in("third") + &kube.sh("third", "cat /data/part/file"), "3\nwritten\n");
        wait_for_size(kube, "data", "3Mi");
        kube.ask("delete pod third");
        wait_until_all_is_down(kube);
        driver.assert_no_violation();

        std::fs::remove_file(format!("{}/plugins_registry/{DISK}-reg.sock", paths::ROOT_DIR)).unwrap();
        wait_until("no driver in the CSINode", || kube.get("csinode node")["spec"]["drivers"][0].is_null());
    });
}

/// A loop device that goes when the file is closed, and so with the test.
fn loop_device(file: &str) -> (String, File) {
    let device = output_of("losetup", &["--find", "--show", &paths::write(file, vec![0; 1 << 20])]);
    let held = File::open(device.trim()).unwrap();
    output_of("losetup", &["--detach", device.trim()]);
    (device.trim().to_owned(), held)
}

#[test]
fn inline_ephemeral_block_and_exclusive_volumes_are_served() {
    on_either_agent(|kube| {
        let spec = json!({
            "attachRequired": false, "podInfoOnMount": true, "requiresRepublish": true, "fsGroupPolicy": "File",
            "volumeLifecycleModes": ["Persistent", "Ephemeral"], "tokenRequests": [{"audience": "vault"}],
        });
        let share = Driver::start_as_pod(kube, SHARE, spec);
        let disk = Driver::start(kube, DISK, json!({"attachRequired": false}), &[STAGE, "VOLUME_MOUNT_GROUP"]);
        let _listed = [&share, &disk].map(|driver| driver.wait_until_listed(kube));
        let [(device, _held), (local, _held_too)] = ["block.img", "local.img"].map(loop_device);
        let here = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
        let local = json!({
            "csi": null, "local": {"path": local}, "volumeMode": "Block",
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        });
        let scratch = volume(SHARE, "scratch", json!({}));
        kube.apply(&[secret("login", json!({"key": "one"})), scratch.clone()]);
        provide(
            kube,
            &[
                volume(DISK, "raw", json!({"volumeMode": "Block", "csi": {"volumeAttributes": {"device": device}}})),
                volume("", "local", local),
                volume(DISK, "own", json!({"accessModes": ["ReadWriteOncePod"], "csi": {"fsType": "xfs"}})),
                volume(DISK, "marked", json!({"accessModes": ["ReadWriteMany"], "csi": {"readOnly": true}})),
            ],
        );

        let posing = json!({"csi.storage.k8s.io/pod.name": "another", "path": "a"});
        let inline = json!({"driver": SHARE, "volumeAttributes": posing, "nodePublishSecretRef": {"name": "login"}});
        let app = workload("app").mounting(&["inline", "generic", "own", "marked"]);
        let devices = ["raw", "local"].map(|name| json!({"name": name, "devicePath": format!("/dev/{name}")}));
        let app = app.with(json!({"volumeDevices": devices}));
        let pod = claiming("all", &["raw", "local", "own", "marked"], app)
            .with(json!({"securityContext": {"fsGroup": 2000}}));
        let generic = json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim_spec_for(&scratch)}}});
        let uid = kube
            .start(pod.volume("inline", json!({"csi": inline})).volume("generic", generic))
            .status()
            .uid()
            .to_owned();

        let handle = format!("csi-{}", sha256(&format!("{uid}inline")));
        let mut call = share.wait_for_call("NodePublishVolume", &handle);
        let tokens =
            call["context"].as_object_mut().unwrap().remove("csi.storage.k8s.io/serviceAccount.tokens").unwrap();
        let expected = json!({
            "staging": "", "target": target(&uid, "inline"), "publishContext": {}, "secrets": {"key": "one"},
            "capability": {"mode": "SINGLE_NODE_WRITER", "fsType": "", "flags": [], "group": ""}, "readOnly": false,
            "context": pod_information("all", &uid, true, json!({"path": "a"})),
        });
        assert_eq!(call, expected);
        let token = serde_json::from_str::<Value>(tokens.as_str().unwrap()).unwrap()["vault"].take();
        let review = json!({
            "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview",
            "spec": {"token": token["token"], "audiences": ["vault"]},
        });
        assert_contains(
            kube.feed("create -o json -f -", &review.to_string()).unwrap(),
            &["\"authenticated\": true", &uid],
        );
        assert!(token["expirationTimestamp"].is_string());
        kube.apply(&[secret("login", json!({"key": "two"}))]);
        kube.ask("annotate pod all look=now");
        wait_until("the new Secret", || share.wait_for_call("NodePublishVolume", &handle)["secrets"]["key"] == "two");

        // The node applies fsGroup by the driver's policy, unless the driver does that itself.
        assert_eq!(kube.sh("all", "stat -c %g /inline /generic /own"), "2000\n2000\n0\n");
        let capability = json!({"mode": "SINGLE_NODE_WRITER", "fsType": "xfs", "flags": [], "group": "2000"});
        assert_eq!(disk.wait_for_call("NodeStageVolume", "own")["capability"], capability);
        let own = disk.wait_for_call("NodePublishVolume", "own");
        assert_eq!((&own["capability"], &own["context"]), (&capability, &json!({})));
        let marked = disk.wait_for_call("NodePublishVolume", "marked");
        assert_eq!(
            (&marked["capability"]["mode"], &marked["readOnly"]),
            (&json!("MULTI_NODE_MULTI_WRITER"), &json!(false))
        );

        kube.sh(
            "all",
            "echo generic > /generic/file; for to in raw local; do echo $to | dd of=/dev/$to conv=fsync; done",
        );
        assert_eq!(paths::read(share.folder("scratch") + "/file"), "generic\n");
        assert!(paths::read(format!("{}/block.img", paths::SCRATCH)).starts_with("raw\n"));
        assert!(paths::read(format!("{}/local.img", paths::SCRATCH)).starts_with("local\n"));
        let (raw, devices) =
            (disk.wait_for_call("NodePublishVolume", "raw"), "plugins/kubernetes.io/csi/volumeDevices");
        assert_eq!(raw["target"], format!("{}/{devices}/publish/raw/{uid}", paths::ROOT_DIR));
        assert_eq!(raw["staging"], format!("{}/{devices}/staging/raw", paths::ROOT_DIR));
        assert_eq!(raw["capability"], json!({"mode": "SINGLE_NODE_WRITER", "block": true}));
        assert!(volumes_in_use(kube).is_empty());

        // A driver has to allow inline volumes, and an ephemeral volume's claim has to be the pod's own.
        let with = |name, source| claiming(name, &[], workload("app").mounting(&["data"])).volume("data", source);
        kube.add(with("forbidden", json!({"csi": {"driver": DISK}})));
        assert_contains(kube.wait_for_event("forbidden", "FailedMount", 1), &[DISK, "Ephemeral"]);
        provide(kube, &[volume(SHARE, "thief-data", json!({}))]);
        kube.add(with("thief", json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}})));
        let rival = kube.add(mounting("rival", &["own"]));
        holds_for(3.0, "no other pod's volume is published", || {
            disk.calls("NodePublishVolume", "own").len() == 1
                && share.calls("NodePublishVolume", "thief-data").is_empty()
        });
        kube.ask("delete pod all forbidden thief");
        rival.wait_until_ready();
        kube.ask("delete pod rival");
        wait_until_all_is_down(kube);
        assert!(
            !share.calls("NodeUnpublishVolume", &handle).is_empty() && share.calls("NodeStageVolume", "").is_empty()
        );
        assert_eq!(disk.calls("NodeUnstageVolume", "raw").len(), 1);
        [share, disk].iter().for_each(Driver::assert_no_violation);
    });
}
