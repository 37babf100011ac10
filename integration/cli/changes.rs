//! `apply`, `delete`, `restart` and `wait`.

use serde_json::{Value, json};

use crate::harness::*;

fn file(objects: &[Value]) -> String {
    paths::write("applied.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
}

#[test]
fn applied_objects_are_changed_in_place_kept_through_a_crash_and_deleted_in_order() {
    on_node(|node| {
        let mut agent = node.agent();
        let mut waiting = node.podward(&["wait", "web", "--for", "ready", "--timeout", "60s"]);
        let web = manifest("web").volume("page", json!({"configMap": {"name": "page"}}));
        let web = web.sidecar(workload("proxy")).app(workload("app").lingers(1.0).mounting(&["page"]));
        let apply =
            |text| node.ask(&format!("apply -f {}", file(&[web.object(), config_map("page", json!({"index": text}))])));
        assert_eq!(apply("one"), "pod/web created\nconfigmap/page created\n");
        waiting.finish().assert_code(0);
        assert_eq!(apply("two"), "pod/web unchanged\nconfigmap/page configured\n");
        wait_until("the edit is mounted", || node.ask("exec web -c app -- cat /page/index") == "two");

        agent.restart();
        assert_contains(node.ask("get all"), &["pod/web", "configmap/page", "`podward apply`"]);
        assert_eq!(node.ask("delete -f applied.json"), "pod/web deleted\nconfigmap/page deleted\n");
        let pod = Pod::named("web");
        assert!(!pod.is_listed());
        pod.assert_count("app start", 1);
        pod.assert_order(&["app signal", "app exit", "proxy signal"]);
        node.assert_nothing_left();
        node.ask("wait web --for deleted");
        assert_contains(node.refused("delete web"), &["there is no Pod default/web"]);
        node.ask("delete web --ignore-not-found");
    });
}

#[test]
fn the_folder_is_never_overruled_and_a_broken_apply_changes_nothing() {
    on_node(|node| {
        let agent = node.agent();
        let pod = agent.start(plain_manifest("fixed"));
        assert_contains(node.refused("delete fixed"), &[&pod.manifest_path(), "never edits"]);
        let both = file(&[plain_manifest("new").object(), plain_manifest("fixed").grace(1).object()]);
        assert_contains(node.refused(&format!("apply -f {both}")), &[&pod.manifest_path(), "Nothing was applied"]);
        let broken = file(&[plain_manifest("new").object(), plain_manifest("bad").with(json!({"grace": 1})).object()]);
        assert_contains(node.refused(&format!("apply -f {broken}")), &["unknown field"]);
        assert_eq!(agent.pod_names(), ["fixed"]);
        pod.assert_never("app signal");
    });
}

#[test]
fn a_second_delete_shortens_the_grace_and_force_kills() {
    on_node(|node| {
        let agent = node.agent();
        let [hurried, forced] = ["hurried", "forced"]
            .map(|name| agent.start(manifest(name).grace(300).app(workload("app").ignores_signals())));
        for pod in [&hurried, &forced] {
            pod.delete();
            pod.wait_for("app signal");
        }
        let asked = now();
        node.ask("delete hurried --grace-period 3");
        assert_between("the shortened grace", now() - asked, 3.0..);
        node.ask("delete forced --force");
        assert!(agent.pods().is_empty());
        hurried.assert_count("app signal", 1);
    });
}

#[test]
fn a_claims_data_goes_only_by_an_explicit_delete_and_not_while_in_use() {
    on_node(|node| {
        let _agent = node.agent();
        let claim = object("PersistentVolumeClaim", "data", json!({"spec": claim_spec()}));
        let keeper = manifest("keeper").volume("data", json!({"persistentVolumeClaim": {"claimName": "data"}}));
        let keeper = keeper.app(workload("app").mounting(&["data"])).template_of("Deployment", json!({}));
        node.ask(&format!("apply -f {}", file(&[claim, keeper])));
        node.ask("wait keeper-0 --for ready --timeout 60s");
        node.ask("exec keeper-0 -- touch /data/precious");
        assert_contains(node.refused("delete pvc data"), &["in use by pod default/keeper-0"]);

        // A workload's pod comes back.
        node.ask("delete keeper-0 --wait=false");
        assert_contains(node.refused("delete pvc data"), &["is in use by"]);
        node.ask("wait keeper-0 --for ready --timeout 60s");
        node.ask("delete deploy/keeper");
        let data = std::path::Path::new(paths::ROOT_DIR).join("claims/default/data");
        assert!(data.join("precious").exists());
        assert_contains(node.refused("delete pvc/../../sources"), &["there is no"]);
        node.ask("delete pvc data");
        assert!(!data.exists());
    });
}

#[test]
fn restart_is_graceful_in_the_same_sandbox_and_never_backs_off() {
    on_node(|node| {
        let agent = node.agent();
        let pod = manifest("web").restart("Never").init(workload("setup").exits(0)).sidecar(workload("proxy"));
        let pod = agent.start(pod.app(workload("app").pre_stop(exec_hook("down"))));
        let sandbox = node.containerd().sandboxes("web");
        for count in 1..=3 {
            node.ask("restart web -c app");
            pod.wait_for_nth(count + 1, "app start");
            pod.wait_for_restart("app", count as u64);
        }
        pod.assert_never("proxy signal");
        node.ask("restart web");
        pod.wait_for_nth(5, "app start");
        assert!(pod.wait_for_nth(4, "app exit") < pod.time("proxy signal"));
        pod.assert_count("app hook down", 4);
        pod.assert_count("setup start", 1);
        assert!(agent.events("back_off").is_empty());
        assert_eq!(node.containerd().sandboxes("web"), sandbox);
        assert_contains(node.refused("restart web -c ap"), &["no container \"ap\"", "setup, proxy, app"]);
    });
}

#[test]
fn wait_says_why_when_it_gives_up_or_can_never_succeed() {
    on_node(|node| {
        let agent = node.agent();
        agent.add(manifest("good").restart("Never").app(workload("app").exits(0)));
        agent.add(manifest("bad").restart("Never").app(workload("app").exits(4)));
        agent.add(manifest("never").app(never_starting("app"))).wait_for_state("app", "waiting ErrImageNeverPull");
        node.ask("wait good --for succeeded --timeout 60s");
        assert_contains(node.refused("wait bad --for succeeded --timeout 300s"), &["has failed", "code 4"]);
        assert_contains(
            node.refused("wait never --for ready --timeout 1s"),
            &["timed out after 1s", "imagePullPolicy is Never"],
        );
    });
}
