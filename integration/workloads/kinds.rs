//! The kinds that keep a template running: their pods, rollouts and scaling.

use serde_json::{Value, json};

use crate::harness::*;

fn versioned(name: &str, version: &str, app: Container) -> Manifest {
    manifest(name).app(app.with(json!({"env": [{"name": "VERSION", "value": version}]})))
}

fn deployment(replicas: u32, version: &str, app: Container) -> [Value; 1] {
    [versioned("web", version, app).template_of("Deployment", json!({"replicas": replicas}))]
}

#[track_caller]
fn wait_until_all_run(pods: &[Pod], times: usize) {
    for pod in pods {
        pod.wait_for_nth(times, "app start");
        pod.wait_until_ready();
    }
}

#[test]
fn each_kind_runs_its_template_and_an_agent_restart_replaces_nothing() {
    on_node(|node| {
        let mut agent = node.agent();
        let app = || workload("app").with(json!({"resources": {"requests": {"cpu": 0.01, "memory": "1e6"}}}));
        let of = |kind, name, spec| manifest(name).app(app()).template_of(kind, spec);
        let items = [of("ReplicaSet", "set", json!({})), of("ReplicationController", "old", json!({}))];
        let objects = [
            object("LimitRange", "web", json!({})),
            of("Deployment", "web", json!({"replicas": 2})),
            of("Deployment", "idle", json!({"replicas": 0})),
            json!({"apiVersion": "v1", "kind": "List", "items": items}),
            of("DaemonSet", "daemon", json!({})),
            object("ServiceAccount", "web", json!({})),
        ];
        agent.put("all", &objects);
        let names = ["daemon-0", "old-0", "set-0", "web-0", "web-1"];
        let pods = names.map(Pod::named);
        wait_until_all_run(&pods, 1);
        assert_eq!(agent.pod_names(), names);
        assert_eq!(pods[4].inside("app", "hostname"), "web-1");
        assert_eq!(pods[4].status().0["metadata"]["labels"], json!({"app": "web"}));
        let [notice] = &agent.events("manifest_notice")[..] else { panic!("not one notice") };
        assert_contains(notice, &["LimitRange", "ServiceAccount"]);

        agent.restart();
        holds_for(1.0, "no pod is replaced", || agent.pods().iter().all(|pod| !pod.is_being_deleted()));
        pods.iter().for_each(|pod| pod.assert_never("app signal"));
        agent.remove("all");
        wait_until("no pods", || agent.pods().is_empty());
        node.assert_nothing_left();
    });
}

#[test]
fn an_edit_replaces_one_pod_at_a_time_and_scaling_replaces_none() {
    on_node(|node| {
        let (agent, pods) = (node.agent(), pods_of::<3>("web"));
        let app = || workload("app").listening().readiness(http("ready"));
        pods[1].set("app", "ready", "fail");
        agent.put("web", &deployment(2, "1", workload("app")));
        wait_until_all_run(&pods[..2], 1);

        agent.put("web", &deployment(2, "2", app()));
        pods[1].wait_for_nth(2, "app http ready fail");
        pods[0].assert_never("app signal");
        pods[1].set("app", "ready", "pass");
        wait_until_all_run(&pods[..2], 2);
        assert_eq!(pods[0].inside("app", "echo $VERSION"), "2");

        agent.put("web", &deployment(3, "2", app()));
        pods[2].wait_until_ready();
        agent.put("web", &deployment(1, "2", app()));
        wait_until("one pod", || agent.pod_names() == ["web-0"]);
        pods[0].assert_count("app signal", 1);
        pods[1].assert_count("app start", 2);
    });
}

#[test]
fn a_broken_rollout_stops_at_one_pod_and_a_fix_gets_past_it() {
    on_node(|node| {
        let (agent, pods) = (node.agent(), pods_of::<2>("web"));
        agent.put("web", &deployment(2, "1", workload("app")));
        wait_until_all_run(&pods, 1);
        agent.put("web", &deployment(2, "2", never_starting("app")));
        pods[1].wait_for_state("app", "waiting ErrImageNeverPull");
        assert_eq!(pods[0].inside("app", "echo $VERSION"), "1");

        agent.put("web", &deployment(2, "3", workload("app")));
        wait_until_all_run(&pods, 2);
        assert_eq!(pods.each_ref().map(|pod| pod.inside("app", "echo $VERSION")), ["3", "3"]);
    });
}

#[test]
fn a_stateful_set_starts_in_order_and_shrinks_in_reverse() {
    on_node(|node| {
        let (agent, [first, second]) = (node.agent(), pods_of("db"));
        let template = manifest("db").app(workload("app").lingers(0.5).listening().readiness(http("ready")));
        let set = |replicas| [template.template_of("StatefulSet", json!({"replicas": replicas, "serviceName": "dbs"}))];
        first.set("app", "ready", "fail");
        agent.put("db", &set(2));
        first.wait_for_nth(2, "app http ready");
        assert_eq!(agent.pod_names(), ["db-0"]);
        first.set("app", "ready", "pass");
        let labels = second.wait_until_ready().0["metadata"]["labels"].take();
        assert_eq!(labels["statefulset.kubernetes.io/pod-name"], "db-1");
        assert_eq!(labels["apps.kubernetes.io/pod-index"], "1");
        assert_eq!(second.inside("app", "hostname; hostname -f"), "db-1\ndb-1.dbs.default.svc.cluster.local");

        agent.put("db", &set(0));
        assert!(first.wait_for("app signal") > second.time("app exit"));
    });
}
