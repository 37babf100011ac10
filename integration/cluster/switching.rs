//! From the real kubelet to podward and back, on one containerd and one root dir.

use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::*;

/// The hook is in the journal before the signal, and the app's exit before the sidecar's signal.
fn ordered(name: &str) -> Manifest {
    manifest(name).grace(300).sidecar(workload("proxy")).app(workload("app").lingers(0.3).pre_stop(exec_hook("down")))
}

#[track_caller]
fn assert_stopped_in_order(pod: &Pod) {
    pod.wait_for("proxy exit");
    pod.assert_order(&["app hook-done down", "app signal SIGTERM", "app exit 0", "proxy signal SIGTERM"]);
}

/// Waits for that run of the app. Each began only after the one before it had exited.
#[track_caller]
fn assert_runs(pod: &Pod, count: usize) {
    pod.wait_for_nth(count, "app start");
    let (starts, exits) = (pod.times("app start"), pod.times("app exit"));
    assert!(starts.len() == count && exits.len() + 1 >= count, "started at {starts:?}, and exited at {exits:?}");
    assert!(exits.iter().zip(&starts[1..]).all(|(exit, start)| exit < start), "{starts:?} overlap {exits:?}");
}

fn stop(process: &mut Process) {
    process.signal(Signal::SIGTERM);
    process.finish();
}

fn mounts_in_root_dir() -> Vec<String> {
    leftovers().into_iter().filter(|it| it.starts_with(&format!("mount {}", paths::ROOT_DIR))).collect()
}

fn add_static(manifest: Manifest) -> Pod {
    let pod = Pod::named(manifest.name());
    paths::write(pod.manifest_path(), manifest.to_string());
    pod
}

fn only_pod_of(kube: &Kube, app: &str) -> Pod {
    let name = |items: Vec<Value>| Some(Status(items.first()?.clone()).name().to_owned());
    kube.pod(&kube.wait_for_items(&format!("pods -l app={app}"), name))
}

#[test]
fn a_live_node_goes_from_the_kubelet_to_podward_and_back_and_never_runs_two_of_one_pod() {
    on_node(|node| {
        let plane = ControlPlane::start();
        let (kube, kubeconfig) = (&plane.kube, plane.kubeconfig_of_node(NODE_NAME));
        let start_kubelet = || {
            let settings = json!({"evictionHard": {"memory.available": "0%"}});
            spawn_kubelet(plane.node_settings(NODE_NAME, NODE_ADDRESS, settings), &["--kubeconfig", &kubeconfig])
        };
        let port = json!({"ports": [{"containerPort": 80, "hostPort": 8099}]});
        let slow = workload("app").ignores_signals().pre_stop(exec_hook("down"));
        let base = add_static(manifest("base").grace(300).sidecar(workload("proxy")).app(slow));
        let old_name = workload("app").lingers(1.0).pre_stop(exec_hook("down")).with(port.clone());
        let old_name = add_static(manifest("old-name").app(old_name));
        let once = add_static(manifest("once").restart("Never").app(workload("app").exits(0)));
        let mut kubelet = start_kubelet();
        kube.wait_for_node(NODE_NAME);
        let job = |name| plain_manifest(name).restart("Never").template_of("Job", json!({"backoffLimit": 0}));
        let shop = manifest("shop").init(workload("setup").exits(0)).sidecar(workload("proxy"));
        let shop = (shop.volume("cache", json!({"emptyDir": {}})))
            .volume("conf", json!({"configMap": {"name": "conf"}}))
            .app(workload("app").lingers(0.3).pre_stop(exec_hook("down")).mounting(&["cache", "conf"]));
        kube.apply(&[
            config_map("conf", json!({"key": "one"})),
            shop.object(),
            ordered("deleted").object(),
            plain_manifest("web").template_of("Deployment", json!({})),
            job("long"),
            job("short"),
        ]);
        let [web, long, short] = ["web", "long", "short"].map(|app| only_pod_of(kube, app));
        let (shop, deleted) = (kube.pod("shop"), kube.pod("deleted"));
        [&base, &old_name, &once, &shop, &deleted, &web, &long, &short].iter().for_each(|pod| assert_runs(pod, 1));
        let running = shop.wait_until_ready();
        kube.sh("shop", "echo kept > /cache/data");
        kube.sh(long.status().name(), "echo all done > /dev/termination-log");

        // With no agent, a Job fails, a pod is deleted and a manifest is renamed.
        stop(&mut kubelet);
        short.exit("app", 3);
        short.wait_for("app exit 3");
        kube.ask("delete pod deleted --wait=false");
        old_name.delete();
        let new_name = add_static(manifest("new-name").app(workload("app").with(port)));
        let mut agent = plane.join(json!({}));
        base.wait_for("app signal");
        wait_until("the signal's record", || agent.events("signal_sent").iter().any(|it| it["pod"] == "base-node"));
        agent.restart();
        assert_contains(node.ask("describe base-node"), &["taken over from the kubelet", "SIGTERM"]);
        base.exit("app", 0);
        assert_stopped_in_order(&base);
        assert_runs(&base, 2);
        base.assert_count("app signal", 1);
        assert!(old_name.wait_for("app exit") < new_name.wait_for("app start"));
        old_name.assert_order(&["app hook-done down", "app signal SIGTERM"]);
        assert_stopped_in_order(&deleted);
        deleted.wait_until_gone();
        assert_eq!(short.wait_for_phase("Failed").container("app").state(), "terminated Error 3");
        kube.pod("once-node").wait_for_phase("Succeeded");

        // The cluster's pods have run on, and podward looks after them and their volumes.
        [&shop, &web, &long].iter().for_each(|pod| pod.assert_never("app signal"));
        kube.apply(&[config_map("conf", json!({"key": "two"}))]);
        wait_until("the edit", || kube.sh("shop", "cat /conf/key") == "two");
        shop.exit("app", 1);
        assert_eq!(shop.wait_for_restart("app", 1).ip(), running.ip());
        assert_runs(&shop, 2);
        assert_eq!(kube.sh("shop", "cat /cache/data"), "kept\n");
        assert_contains(kube.ask("logs shop -c app --previous"), &["exit 1"]);
        shop.assert_count("setup start", 1);

        // The way back.
        assert_contains(node.refused("hand-over"), &[long.status().name(), "--force"]);
        long.exit("app", 0);
        assert_contains(&long.wait_for_phase("Succeeded").0, &["all done"]);
        assert_contains(node.refused("hand-over"), &["stop it first"]);
        let late = kube.start(ordered("late"));
        stop(&mut agent);
        let mut hand_over = node.podward(&["hand-over"]);
        base.wait_for_nth(2, "app signal");
        base.exit("app", 0);
        hand_over.finish().assert_code(0);
        assert_stopped_in_order(&late);
        assert_eq!((mounts_in_root_dir(), live_workloads()), (vec![], 0));
        [&base, &once].iter().for_each(|pod| _ = pod.delete());
        let mut kubelet = start_kubelet();
        for (pod, runs) in [(&shop, 3), (&web, 2), (&late, 2), (&new_name, 2)] {
            assert_runs(pod, runs);
        }
        shop.wait_for_restart("app", 2);

        // And once more to podward, whose stopped sandboxes may still be there, to drain the Node.
        stop(&mut kubelet);
        let _agent = plane.join(json!({}));
        assert_runs(&new_name, 3);
        assert_eq!([&shop, &web, &late].map(|pod| pod.count("app signal")), [1, 1, 1]);
        kube.ask("drain node --force --delete-emptydir-data --timeout=60s");
        new_name.delete();
        node.assert_nothing_left();
        [&once, &long, &short, &deleted, &old_name].iter().for_each(|pod| assert_runs(pod, 1));
        let has_files = |uid: &str| pod_files().iter().any(|file| file.to_string_lossy().contains(uid));
        wait_until("the end of a drained pod's folders and logs", || !has_files(running.uid()));
    });
}

/// As on a drained Node of a control plane, there are only static pods, and the API server is away.
#[test]
fn a_kubelet_that_comes_without_a_hand_over_deletes_no_data_and_podward_recovers_from_it() {
    on_node(|node| {
        let kubeconfig = Authority::new("ca").kubeconfig_for("system:node:node", "system:nodes");
        let start_kubelet = || {
            let open =
                json!({"authentication": {"webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"}});
            spawn_kubelet(open, &[])
        };
        let data = paths::write("data/part/precious", "data");
        let volume = json!({"hostPath": {"path": format!("{}/data", paths::SCRATCH)}});
        let app = workload("app").mount("data", "/data", json!({"subPath": "part"}));
        let pod = add_static(manifest("base").volume("data", volume).app(app));
        let mut agent = node.spawn_agent_with_flags(&["--kubeconfig", &kubeconfig]);
        assert_runs(&pod, 1);
        let pods = Path::new(paths::ROOT_DIR).join("pods");
        let folder = paths::entries(&pods).remove(0);
        stop(&mut agent);

        // The kubelet sweeps its folders in the order of their names.
        let bait = pods.join("zzz");
        std::fs::create_dir(&bait).unwrap();
        let mut kubelet = start_kubelet();
        pod.wait_for_nth(2, "app start");
        // It starts its own copy first, and does not always signal podward's before it kills that.
        wait_until("the end of podward's copy", || live_workloads() == 1);
        wait_until("the kubelet's sweep", || !bait.exists());
        assert!(Path::new(&data).exists(), "the kubelet has deleted through the subpath's mount");
        assert!(folder.join("record.json").exists());
        assert_contains(node.refused("hand-over"), &["a kubelet (process"]);
        stop(&mut kubelet);

        let exits = pod.count("app exit");
        let mut agent = node.spawn_agent_with_flags(&["--kubeconfig", &kubeconfig]);
        assert!(pod.wait_for_nth(exits + 1, "app exit") < pod.wait_for_nth(3, "app start"));
        wait_until("the kubelet's folder goes", || paths::entries(&pods) == [folder.clone()]);
        stop(&mut agent);
        node.ask("hand-over");
        node.assert_nothing_left();
        assert!(Path::new(&data).exists());
        let _kubelet = start_kubelet();
        assert!(pod.wait_for_nth(exits + 2, "app exit") < pod.wait_for_nth(4, "app start"));
    });
}
