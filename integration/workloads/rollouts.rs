//! The order of a rollout as the containers see it, and the commands around it.

use serde_json::{Value, json};

use crate::harness::*;

fn app(version: &str) -> Container {
    workload("app").option("--note", version).listening().readiness(http("ready"))
}

fn web(app: Container, spec: Value) -> Value {
    manifest("web").app(app).template_of("Deployment", spec)
}

fn get(node: &Node, what: &str) -> Value {
    serde_json::from_str(&node.ask(&format!("get {what} -o json"))).unwrap()
}

#[test]
fn the_new_pod_has_the_name_while_its_predecessor_is_listed_under_another() {
    on_node(|node| {
        let (agent, [pod]) = (node.agent(), pods_of("web"));
        let version = |number: &str| {
            let app = shell("app", &format!("echo version {number}; trap exit TERM; sleep 999 & wait"));
            web(app.readiness(exec(&["test", "-e", &format!("/shared/{number}")])), json!({}))
        };
        paths::write(format!("{}/1", paths::SHARED), "");
        agent.put("web", &[version("1")]);
        node.ask("wait deploy/web --for ready");
        let old = format!("web-0-old-{:.5}", pod.status().uid());
        agent.put("web", &[version("2")]);
        // At once, so that it would meet the old pod if it did not read the file first.
        assert_contains(node.refused("wait web-0 --for ready --timeout 1s"), &["timed out", "being rolled out"]);
        pod.wait_for_state("app", "running");
        assert_eq!(agent.pod_names(), ["web-0", &old]);
        assert_eq!([node.ask("exec web-0 -- hostname"), node.ask(&format!("exec {old} -- hostname"))], ["web-0\n"; 2]);
        wait_until("both logs", || {
            node.ask("logs -l app=web") == format!("[{old}/app] version 1\n[web-0/app] version 2\n")
        });
        assert_eq!(node.ask("logs deploy/web"), "version 1\n");
        assert_contains(node.ask(&format!("describe {old}")), &["is Ready", "Update:", "accepted"]);
        assert_contains(node.ask("get deploy"), &["READY", "UP-TO-DATE", "web    1/1     1            1"]);
        let status = &get(node, "deploy/web")["status"];
        assert_eq!([&status["replicas"], &status["updatedReplicas"], &status["observedGeneration"]], [2, 1, 2]);
        assert_contains(node.refused("rollout undo deploy/web"), &["web.yaml", "never edits"]);

        paths::write(format!("{}/2", paths::SHARED), "");
        assert_eq!(node.ask("rollout status deploy/web"), "deployment/web successfully rolled out\n");
        node.ask(&format!("wait {old} --for deleted"));
        assert_contains(node.ask("events deploy/web"), &["begins", "is complete", &old]);
        assert_contains(node.ask("timeline deploy/web"), &["Rollout at", "web-0 old", "web-0 new", "SIGTERM"]);
        assert!(!node.ask("timeline web-0").contains("SIGTERM"));
        assert_contains(node.ask("rollout history deploy/web --revision 1"), &["echo version 1"]);
        agent.remove("web");
        node.ask("wait deploy/web --for deleted");
        node.assert_nothing_left();
    });
}

#[test]
fn a_pod_that_has_to_stop_first_waits_for_the_image_and_the_secret_of_its_successor() {
    on_node(|node| {
        let agent = node.agent();
        let with_port = |app: Container| app.with(json!({"ports": [{"containerPort": 8080, "hostPort": 8080}]}));
        let objects = |app: fn() -> Container| {
            let (writer, bare) = (manifest("db").app(app()), manifest("bare").app(app()));
            [web(with_port(app()), json!({})), writer.template_of("StatefulSet", json!({})), bare.object()]
        };
        let pods = ["web-0", "db-0", "bare"].map(Pod::named);
        agent.put("all", &objects(|| app("1")));
        node.ask("wait deploy/web sts/db pod/bare --for ready");
        let next = || {
            app("2")
                .image("podward.test/next:1")
                .pull("Never")
                .with(json!({"envFrom": [{"secretRef": {"name": "keys"}}]}))
        };
        agent.put("all", &objects(next));
        assert_contains(node.refused("rollout status sts/db --timeout 1s"), &["Secret default/keys does not exist"]);
        node.apply(&[secret("keys", json!({"a": "b"}))]);
        wait_until("the next cause", || {
            node.refused("wait bare --for ready --timeout 0").contains("podward.test/next:1")
        });
        pods.iter().for_each(|pod| pod.assert_never("app signal"));

        let archive = paths::write("next.tar", Image::named("podward.test/next:1").oci_tar());
        node.ask(&format!("image import {archive}"));
        node.ask("wait deploy/web sts/db pod/bare --for ready");
        pods.iter().for_each(|pod| assert!(pod.time("app exit") < pod.wait_for_nth(2, "app start")));
    });
}

#[test]
fn a_version_without_a_probe_that_crashes_at_once_leaves_the_old_one_running() {
    on_node(|node| {
        let (agent, [pod]) = (node.agent(), pods_of("web"));
        agent.put("web", &[web(workload("app"), json!({}))]);
        node.ask("wait web-0 --for ready");
        agent.put("web", &[web(workload("app").exits(1), json!({}))]);
        assert_contains(node.refused("wait web-0 --for ready --timeout 3s"), &["timed out"]);
        pod.wait_for_nth(2, "app exit");
        pod.assert_never("app signal");
    });
}

#[test]
fn a_change_of_a_used_key_rolls_a_workload_that_asks_for_it_and_is_told_of_another() {
    on_node(|node| {
        let mut agent = node.agent();
        let variable = json!({"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "used"}}});
        let user = |name| {
            manifest(name)
                .app(app("1").with(json!({"env": [variable]})).mount("keys", "/key", json!({"subPath": "used"})))
                .volume("keys", json!({"secret": {"secretName": "keys"}}))
                .template_of("Deployment", json!({}))
        };
        let mut rolling = user("rolling");
        rolling["metadata"]["annotations"] = json!({"podward.io/restart-on-change": "true"});
        let keys = |used: &str, other: &str| [secret("keys", json!({"used": used, "other": other}))];
        node.apply(&[keys("first-password", "a")[0].clone(), rolling, user("plain")]);
        node.ask("wait deploy/rolling deploy/plain --for ready");
        let ([rolling], [plain]) = (pods_of("rolling"), pods_of("plain"));
        let uid = rolling.status().uid().to_owned();
        node.apply(&keys("first-password", "b"));
        node.ask("rollout status deploy/rolling");
        assert_eq!((rolling.status().uid(), agent.events("values_changed").len()), (&*uid, 0));

        node.apply(&keys("second-password", "b"));
        // Asking writes the history out. A kill may take the last instant's events with it, but not what `describe` says.
        wait_until("the event", || node.ask("events plain-0").contains("older values"));
        agent.restart();
        node.ask("rollout status deploy/rolling");
        assert_eq!(rolling.inside("app", "echo $PASSWORD").trim(), "second-password");
        assert!(rolling.wait_for_nth(2, "app listen") < rolling.wait_for("app signal"));
        plain.assert_never("app signal");
        for command in ["describe plain-0", "describe deploy/plain", "events plain-0"] {
            assert_contains(node.ask(command), &["older values of secret/keys"]);
        }
        for command in ["get secret keys -o json", "get secrets -o yaml", "describe secret/keys", "get secrets"] {
            let shown = node.ask(command);
            assert!(shown.contains("keys") && !shown.contains("-password") && !shown.contains("c2Vjb25k"), "{shown}");
        }

        assert_eq!(node.ask("rollout restart deploy/plain"), "deployment/plain restarted\n");
        agent.restart();
        node.ask("rollout status deploy/plain");
        assert_eq!(plain.inside("app", "echo $PASSWORD").trim(), "second-password");
        assert_contains(node.refused("rollout undo deploy/plain"), &["was a restart"]);
        assert!(!node.ask("describe plain-0").contains("older values"));
        [rolling, plain].iter().for_each(|pod| pod.assert_count("app start", 2));
    });
}

#[test]
fn a_bad_strategy_is_refused_with_its_line_and_a_partition_keeps_the_earlier_version() {
    on_node(|node| {
        let agent = node.agent();
        let db = |version: &str, strategy: Value| {
            let app = app("").with(json!({"env": [{"name": "VERSION", "value": version}]}));
            [manifest("db").app(app).template_of("StatefulSet", json!({"replicas": 2, "updateStrategy": strategy}))]
        };
        agent.put("db", &db("1", json!({})));
        node.ask("rollout status sts/db");
        agent.put("db", &db("2", json!({"rollingUpdate": {"maxUnavailable": 0}})));
        assert_contains(node.refused("rollout status sts/db"), &["db.yaml is refused"]);
        assert_contains(node.podward(&["get", "sts"]).finish().stderr, &["db.yaml:2:", "could never begin"]);
        assert_contains(node.refused("wait db-0 --for ready"), &["is refused now"]);
        agent.put("db", &db("1", json!({})));
        agent.remove("db");
        node.ask("wait sts/db --for deleted");

        node.apply(&db("1", json!({})));
        node.ask("rollout status sts/db");
        node.apply(&db("2", json!({"rollingUpdate": {"partition": 1}})));
        node.ask("rollout status sts/db");
        node.ask("delete db-0");
        node.ask("wait pods -l app=db --for ready");
        assert_eq!(pods_of("db").map(|pod| pod.inside("app", "echo $VERSION").trim().to_owned()), ["1", "2"]);
    });
}
