//! A device plugin, and extended resources that have none.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::bound;
use crate::harness::*;

fn start_plane() -> ControlPlane {
    let plane = ControlPlane::start_api_server("");
    plane.kube.apply(&[object("ServiceAccount", "default", json!({"automountServiceAccountToken": false}))]);
    plane
}

fn settings() -> Value {
    json!({"evictionHard": {"memory.available": "1Mi"}, "nodeStatusUpdateFrequency": "1s"})
}

fn start_kubelet(plane: &ControlPlane) -> Process {
    let settings = plane.node_settings(NODE_NAME, NODE_ADDRESS, settings());
    spawn_kubelet(settings, &["--kubeconfig", &plane.kubeconfig_of_node(NODE_NAME)])
}

fn start_podward(plane: &ControlPlane) -> Agent {
    plane.spawn_node(settings(), &["--kubeconfig", &plane.kubeconfig_of_node(NODE_NAME)])
}

/// `expected` is the capacity and what is allocatable.
#[track_caller]
fn wait_for_amounts(kube: &Kube, name: &str, expected: [&str; 2]) {
    wait_until(&format!("{expected:?} of {name} on a Ready Node"), || {
        let node = Status(kube.get("node node"));
        ["capacity", "allocatable"].map(|list| node.0["status"][list][format!("example.com/{name}")].as_str())
            == expected.map(Some)
            && node.condition("Ready").starts_with("True")
    });
}

fn user(name: &str, count: usize) -> Manifest {
    bound(name, json!({})).grace(1).app(with_gpus(name, "app", count))
}

#[test]
fn a_plugins_devices_go_to_one_pod_each_through_crashes_of_both() {
    on_node(|node| {
        let plane = start_plane();
        let kube = &plane.kube;
        let (mut kubelet, mut podward) =
            (is_kubelet().then(|| start_kubelet(&plane)), (!is_kubelet()).then(|| start_podward(&plane)));
        let agent: &mut Process = kubelet.as_mut().or(podward.as_deref_mut()).unwrap();
        let mut plugin = DevicePlugin::start("gpu", 5, "pre-start cdi");
        let edits = |n| json!({"name": format!("gpu{n}"), "containerEdits": {"env": ["FROM_CDI=cdi"]}});
        let cdi =
            json!({"cdiVersion": "0.5.0", "kind": "example.com/gpu", "devices": Vec::from_iter((0..5).map(edits))});
        paths::write("/run/cdi/gpu.json", cdi.to_string());
        wait_for_amounts(kube, "gpu", ["5", "5"]);
        plugin.set_health("gpu4", "Unhealthy");
        wait_for_amounts(kube, "gpu", ["5", "4"]);
        let version = kube.get("node node")["status"]["nodeInfo"]["containerRuntimeVersion"].take();
        let has_cdi = version.as_str().unwrap().starts_with("containerd://2");
        let given = |text: &str| format!("{text}{}", if has_cdi { " cdi" } else { "" });

        // A sidecar keeps its device, and an init hands its own on. A container's variable beats the plugin's.
        let app = with_gpus("shop", "app", 2).with(json!({"env": [{"name": "SET_BY", "value": "pod"}]}));
        let shop = bound("shop", json!({})).grace(1).sidecar(with_gpus("shop", "proxy", 1));
        let shop = kube.start(shop.init(with_gpus("shop", "setup", 1).exits(0)).app(app).app(workload("plain")));
        assert_eq!(devices_seen("shop", "proxy", 1), given("gpu3 plugin"));
        assert_eq!(devices_seen("shop", "setup", 1), given("gpu2 plugin"));
        assert_eq!(devices_seen("shop", "app", 1), given("gpu1,gpu2 pod"));
        for method in ["Allocate", "PreStartContainer"] {
            assert_eq!(plugin.calls(method), ["gpu3", "gpu2", "gpu1,gpu2"]);
        }
        let made = node.containerd().ctr(&["containers", "info", shop.container("proxy").id()]);
        assert_contains(made, &["/dev/gpu3"]);
        let of = |ids: &[u8]| ids.iter().map(|n| format!("example.com/gpu=gpu{n}[0]")).collect::<Vec<_>>().join(",");
        let holders = [
            format!("allocatable {}", of(&[0, 1, 2, 3])),
            format!("default/shop app {}", of(&[1, 2])),
            "default/shop plain".into(),
            format!("default/shop proxy {}", of(&[3])),
        ];
        assert_eq!(pod_resources(), holders);
        let greedy = kube.add(user("greedy", 2)).wait_for_phase("Failed");
        assert_eq!(greedy.field("reason"), "UnexpectedAdmissionError");
        assert_eq!(agent.output().events("cdi_ignored").is_empty(), has_cdi || is_kubelet());

        plugin.process.kill();
        wait_for_amounts(kube, "gpu", ["5", "0"]);
        agent.respawn();
        plugin.process.respawn();
        wait_for_amounts(kube, "gpu", ["5", "4"]);
        shop.exit("app", 1);
        assert_eq!(devices_seen("shop", "app", 2), given("gpu1,gpu2 pod"));
        assert_eq!(plugin.calls("PreStartContainer")[3..], ["gpu1,gpu2"]);
        kube.start(user("late", 1));
        assert_eq!(devices_seen("late", "app", 1), given("gpu0 plugin"));
        assert_eq!(plugin.calls("Allocate")[3..], ["gpu0"]);
        assert_eq!(shop.container("proxy").restarts(), 0);

        // A device that fails stays with its pod. Those of a pod that has gone or ended are free.
        plugin.set_health("gpu0", "Unhealthy");
        plugin.set_health("gpu4", "Healthy");
        kube.ask("delete pod shop");
        let once = bound("once", json!({})).restart("Never").app(with_gpus("once", "app", 3).exits(0));
        kube.add(once).wait_for_phase("Succeeded");
        assert_eq!(devices_seen("once", "app", 1), given("gpu2,gpu3,gpu4 plugin"));
        kube.start(user("next", 3));
        assert_eq!(devices_seen("next", "app", 1), given("gpu2,gpu3,gpu4 plugin"));
        assert_eq!(kube.pod("late").container("app").state(), "running");

        // Someone else puts a resource on the Node. One that is not there at all is a scheduler's to count.
        kube.ask(r#"patch node node --subresource=status -p {"status":{"capacity":{"example.com/dongle":"2"}}}"#);
        wait_for_amounts(kube, "dongle", ["2", "2"]);
        let asking =
            |name, limits| bound(name, json!({})).app(workload("app").with(json!({"resources": {"limits": limits}})));
        kube.start(asking("dongles", json!({"example.com/dongle": 2, "example.com/licence": 1})));
        let one_more = kube.add(asking("one-more", json!({"example.com/dongle": 1}))).wait_for_phase("Failed");
        assert_eq!(one_more.field("reason"), "OutOfexample.com/dongle");
        let pages = kube.add(asking("pages", json!({"hugepages-2Mi": "4Ti", "memory": "64Mi"})));
        assert_eq!(pages.wait_for_phase("Failed").field("reason"), "OutOfhugepages-2Mi");
    });
}

#[test]
fn a_pod_that_is_taken_over_from_the_kubelet_keeps_its_devices() {
    on_node(|_| {
        let plane = start_plane();
        let (kube, mut kubelet) = (&plane.kube, start_kubelet(&plane));
        let plugin = DevicePlugin::start("gpu", 3, "");
        wait_for_amounts(kube, "gpu", ["3", "3"]);
        let old = kube.start(user("old", 1));
        let from_file = manifest("file").restart("OnFailure").grace(1).app(with_gpus("file", "app", 1));
        paths::write(Pod::named("file").manifest_path(), from_file.to_string());
        assert_eq!([devices_seen("old", "app", 1), devices_seen("file", "app", 1)], ["gpu2 plugin", "gpu1 plugin"]);
        kubelet.signal(Signal::SIGTERM);
        kubelet.finish();

        let mut agent = start_podward(&plane);
        kube.start(user("new", 1));
        assert_eq!(devices_seen("new", "app", 1), "gpu0 plugin");
        agent.restart();
        for (pod, seen) in [(old, "gpu2 plugin"), (Pod::named("file"), "gpu1 plugin")] {
            pod.exit("app", 1);
            assert_eq!(devices_seen(&pod.name, "app", 2), seen);
        }
        assert_eq!(plugin.calls("Allocate"), ["gpu2", "gpu1", "gpu0"]);
    });
}
