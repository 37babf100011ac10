//! Which pod goes under pressure.

use serde_json::{Value, json};

use super::{bound, join_with};
use crate::harness::*;

/// The kubelet looks every 10 s, and would keep its figures of pods for up to a minute.
fn start_node(mut settings: Value) -> ControlPlane {
    let plane = ControlPlane::start_api_server("");
    let flags: &[&str] = if is_kubelet() { &["--housekeeping-interval=1s"] } else { &[] };
    if is_kubelet() {
        settings["volumeStatsAggPeriod"] = json!("1s");
    }
    join_with(&plane, NODE_ADDRESS, settings, flags);
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000});
    plane.kube.feed("create -f -", &class.to_string()).unwrap();
    plane
}

fn add(kube: &Kube, name: &str, fields: Value, app: Container) -> Pod {
    // The kubelet may report an evicted pod as Succeeded if its containers exit with 0.
    let app = app.option("--signal-code", 143);
    kube.apply(&[bound(name, fields).volume("data", json!({"emptyDir": {}})).app(app.mounting(&["data"])).object()]);
    kube.pod(name)
}

fn requesting(requests: Value) -> Container {
    workload("app").with(json!({"resources": {"requests": requests}}))
}

#[track_caller]
fn assert_ended(pod: &Pod, reason: &str, is_disruption: bool) -> String {
    let status = pod.wait_for_phase("Failed");
    let is_marked = status.condition("DisruptionTarget") == "True TerminationByKubelet";
    assert_eq!((status.field("reason"), is_marked), (reason, is_disruption), "{}", status.0);
    status.field("message").to_owned()
}

fn wait_for_condition(kube: &Kube, name: &str) {
    wait_until(name, || Status(kube.get("node node")).condition(name).starts_with("True"));
}

#[test]
fn for_memory_the_pod_furthest_over_its_request_goes_and_a_critical_pod_takes_anothers_room() {
    on_node(|_| {
        let plane =
            start_node(json!({"systemReserved": all_memory_but(520), "evictionHard": {"memory.available": "160Mi"}}));
        let kube = &plane.kube;
        let allocatable = kube.get("node node")["status"]["allocatable"]["memory"].take();
        assert!(["368640Ki", "360Mi", "377487360"].contains(&allocatable.as_str().unwrap()), "{allocatable}");
        let local = Pod::named("static");
        paths::write(
            local.manifest_path(),
            manifest("static").app(workload("app").option("--allocate", 70)).to_string(),
        );
        let holding =
            |name, fields, requests, mib| add(kube, name, fields, requesting(requests).option("--allocate", mib));
        let within = holding("within", json!({}), json!({"memory": "150Mi"}), 100);
        let important = holding("important", json!({"priorityClassName": "high"}), json!({}), 40);
        let small = holding("small", json!({}), json!({}), 20);
        let greedy = holding("greedy", json!({}), json!({"memory": "10Mi"}), 60);
        for pod in [&local, &within, &important, &small, &greedy] {
            pod.wait_for("app allocated");
        }
        // The kubelet would begin with a pod that it has no figures of yet.
        wait_until("figures of every pod", || {
            let summary = kube.ask("get --raw /api/v1/nodes/node/proxy/stats/summary");
            let pods = serde_json::from_str::<Value>(&summary).unwrap()["pods"].take();
            let used =
                pods.as_array().into_iter().flatten().filter_map(|pod| pod["memory"]["workingSetBytes"].as_u64());
            used.sum::<u64>() >= 290 << 20
        });
        assert_eq!(limit_of_all_pods(), 520 << 20);

        important.set("app", "allocate", "90");
        assert_contains(assert_ended(&greedy, "Evicted", true), &["The node was low on resource: memory."]);
        greedy.assert_order(&["app signal SIGTERM", "app exit 143"]);
        kube.wait_for_event("greedy", "Evicted", 1);
        wait_for_condition(kube, "MemoryPressure");

        let refused = add(kube, "refused", json!({}), workload("app"));
        assert_contains(assert_ended(&refused, "Evicted", false), &["The node had condition: [MemoryPressure]."]);
        let toleration =
            json!({"key": "node.kubernetes.io/memory-pressure", "operator": "Exists", "effect": "NoSchedule"});
        let tolerant = add(kube, "tolerant", json!({"tolerations": [toleration]}), workload("app"));
        let asking = add(kube, "asking", json!({}), requesting(json!({"memory": "20Mi"})));
        for pod in [&tolerant, &asking] {
            pod.wait_until_ready();
        }
        within.assert_never("app signal");

        let class = json!({"priorityClassName": "system-node-critical"});
        let critical = add(kube, "critical", class, requesting(json!({"memory": "300Mi"})));
        assert_contains(assert_ended(&within, "Preempting", true), &["Preempted in order to admit critical pod"]);
        assert!(critical.wait_for("app start") > within.time("app exit"));
        [local, important, small, tolerant, asking].iter().for_each(|pod| pod.assert_never("app signal"));
    });
}

#[test]
fn for_disk_the_pod_furthest_over_its_request_goes_and_so_does_one_over_its_own_limit() {
    on_node(|_| {
        let _disk = LoopDisk::mount(paths::ROOT_DIR);
        let plane = start_node(json!({"evictionHard": {"nodefs.available": "100Mi"}}));
        let kube = &plane.kube;
        let storage = |amount| requesting(json!({"ephemeral-storage": amount}));
        let within = add(kube, "within", json!({}), storage("80Mi"));
        let important = add(kube, "important", json!({"priorityClassName": "high"}), workload("app"));
        let small = add(kube, "small", json!({}), workload("app"));
        let greedy = add(kube, "greedy", json!({}), storage("5Mi"));
        let limits = json!({"resources": {"limits": {"ephemeral-storage": "2Mi"}}});
        let layer = add(kube, "layer", json!({}), workload("app").with(limits));
        let volumes = json!({"volumes": [{"name": "capped", "emptyDir": {"sizeLimit": "2Mi"}}]});
        let capped = add(kube, "capped", volumes, workload("app").mounting(&["capped"]));
        for pod in [&within, &important, &small, &greedy, &layer, &capped] {
            pod.wait_until_ready();
        }
        let too_large = add(kube, "too-large", json!({}), storage("60Mi"));
        assert_ended(&too_large, "OutOfephemeral-storage", false);

        let write =
            |pod, file, mib| drop(kube.sh(pod, &format!("dd if=/dev/zero of={file} bs=1M count={mib} conv=fsync")));
        write("layer", "/file", 3);
        write("capped", "/capped/file", 3);
        for (pod, mib) in [("within", 50), ("important", 10), ("small", 5), ("greedy", 40)] {
            write(pod, "/data/first", mib);
        }
        for pod in [&layer, &capped] {
            assert_ended(pod, "Evicted", false);
        }
        greedy.assert_never("app signal");

        let free = nix::sys::statvfs::statvfs(paths::ROOT_DIR).map(|it| it.blocks_available() * it.fragment_size());
        write("important", "/data/second", (free.unwrap() >> 20) - 85);
        assert_contains(assert_ended(&greedy, "Evicted", true), &["The node was low on resource: ephemeral-storage."]);
        wait_for_condition(kube, "DiskPressure");
        let refused = add(kube, "refused", json!({}), requesting(json!({"memory": "20Mi"})));
        assert_contains(assert_ended(&refused, "Evicted", false), &["The node had condition: [DiskPressure]."]);
        let_pass(if is_kubelet() { 15.0 } else { 5.0 });
        [within, important, small].iter().for_each(|pod| pod.assert_never("app signal"));
    });
}

#[test]
fn images_that_an_earlier_agent_has_pulled_go_before_a_pod_does() {
    on_bare_node(|node| {
        let disk = format!("{}/containerd/root", paths::SCRATCH);
        mount("tmpfs", &disk, "size=200m");
        node.start_containerd(PodNetwork::Ipv4);
        let (registry, image) = (Registry::start(), Image::named(&Registry::reference("unused:1")));
        let image = image.with_file("bulk", "unused".repeat(2 << 20));
        registry.push(&image);
        let mut agent = node.agent();
        agent.start(manifest("puller").app(workload("app").image(&image.name).pull("Always"))).delete_and_wait();
        agent.kill();
        // Without its marks, it is as a kubelet leaves it.
        for name in node.containerd().ctr(&["images", "list", "--quiet"]).lines().filter(|it| it.contains("/unused")) {
            node.containerd().ctr(&["images", "label", name, "podward.io/pulled="]);
        }
        let plane = start_node(json!({"evictionHard": {"imagefs.available": "10Mi"}, "imageMinimumGCAge": "1s"}));
        let pod = add(&plane.kube, "bystander", json!({}), workload("app"));
        pod.wait_until_ready();
        let free = nix::sys::statvfs::statvfs(disk.as_str()).map(|it| it.blocks_available() * it.fragment_size());
        std::fs::write(format!("{disk}/ballast"), vec![1; free.unwrap() as usize - (5 << 20)]).unwrap();
        wait_until("its removal", || !node.containerd().ctr(&["images", "list", "--quiet"]).contains("/unused"));
        holds_for(3.0, "that is enough", || pod.count("app signal") == 0);
    });
}
