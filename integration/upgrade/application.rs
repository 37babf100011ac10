//! What the release runs, and what must be true of it afterwards.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::*;

/// The containers that keep running, by pod.
const RUNNING: [(&str, &[&str]); 5] = [
    ("web-0", &["app"]),
    ("web-1", &["app"]),
    ("db-0", &["app"]),
    ("api-0", &["app"]),
    ("shop", &["logger", "proxy", "app"]),
];
const FINISHED: [&str; 3] = ["migrate-0", "seed-0", "seed-1"];
/// The pods that have a claim at `/data`, and a Secret or ConfigMap at `/given`.
const WITH_DATA: [(&str, &str); 2] = [("db-0", "hunter2"), ("shop", "welcome")];

/// Fields that the first release skips, and that a later one may honour.
fn with_skipped_fields(pod: Manifest) -> Manifest {
    pod.with(json!({
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        "enableServiceLinks": false,
    }))
}

pub fn deployment(name: &str, replicas: u32, version: &str) -> Value {
    let app = workload("app").with(json!({"env": [{"name": "VERSION", "value": version}]}));
    let spec = json!({"replicas": replicas, "revisionHistoryLimit": 3});
    with_skipped_fields(manifest(name).app(app)).template_of("Deployment", spec)
}

fn job(name: &str, spec: Value) -> Value {
    with_skipped_fields(manifest(name).restart("Never").app(workload("app").exits(0))).template_of("Job", spec)
}

/// `version` is that of the Deployment `web`.
pub fn put_files(agent: &Agent, version: &str) {
    let db = manifest("db").volume("given", json!({"secret": {"secretName": "password"}}));
    let templates = json!([{"metadata": {"name": "data"}, "spec": claim_spec()}]);
    let spec = json!({"serviceName": "db", "volumeClaimTemplates": templates});
    let db = db.app(workload("app").mounting(&["data", "given"])).template_of("StatefulSet", spec);
    agent.put("db", &[db, secret("password", json!({"text": "hunter2"}))]);
    agent.put("web", &[service("web"), deployment("web", 2, version), job("migrate", json!({}))]);
}

fn applied() -> Vec<Value> {
    let shop = with_skipped_fields(manifest("shop"))
        .volume("data", json!({"persistentVolumeClaim": {"claimName": "stock"}}))
        .volume("given", json!({"configMap": {"name": "page"}}))
        .init(workload("setup").exits(0))
        .sidecar(workload("logger"))
        .sidecar(workload("proxy").post_start(exec_hook("up")))
        .app(workload("app").listening().readiness(http("ready")).mounting(&["data", "given"]));
    vec![
        shop.object(),
        claim("stock"),
        config_map("page", json!({"text": "welcome"})),
        secret("token", json!({"text": "sesame"})),
        service("api"),
        deployment("api", 1, "1"),
        job("seed", json!({"completions": 2, "parallelism": 2, "completionMode": "Indexed"})),
    ]
}

/// A pod as the release left it.
struct Known {
    uid: String,
    container_ids: Vec<String>,
    history: Vec<Value>,
}

pub struct Application(BTreeMap<&'static str, Known>);

fn all_pods() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    RUNNING.into_iter().chain(FINISHED.map(|name| (name, &[][..])))
}

fn container_ids(status: &Status, containers: &[&str]) -> Vec<String> {
    containers.iter().map(|name| status.container(name).id().to_owned()).collect()
}

fn history(node: &Node, pod: &str) -> Vec<Value> {
    let lines = node.ask(&format!("events {pod} -o json"));
    lines.lines().map(|line| serde_json::from_str(line).expect("an event is JSON")).collect()
}

impl Application {
    pub fn start(node: &mut Node, agent: &Agent) -> Self {
        put_files(agent, "1");
        node.apply(&applied());
        wait_until_up(1);
        for (name, _) in WITH_DATA {
            Pod::named(name).inside("app", "hostname > /data/owner");
        }
        for name in FINISHED {
            wait_until("a finished pod's sandbox goes", || node.containerd().sandboxes(name).is_empty());
        }
        let know = |(name, containers): (&'static str, &[&str])| {
            let (status, history) = (Pod::named(name).status(), history(node, name));
            assert!(history.iter().any(|event| event["event"] == "container_started"), "{name}: {history:?}");
            (name, Known { uid: status.uid().into(), container_ids: container_ids(&status, containers), history })
        };
        Self(all_pods().map(know).collect())
    }

    /// No container has been replaced or signalled, but in the pods that are left out.
    pub fn assert_untouched_but(&self, node: &Node, left_out: &[&str]) {
        for (name, containers) in all_pods().filter(|(name, _)| !left_out.contains(name)) {
            let status = self.assert_same_pod(node, name, containers, 1);
            assert_eq!(container_ids(&status, containers), self.0[name].container_ids, "{name}");
        }
        assert_whole(1);
    }

    /// Every container that was running has started once more, in the same pod.
    pub fn assert_rebooted(&self, node: &Node) {
        wait_until_up(2);
        all_pods().for_each(|(name, containers)| drop(self.assert_same_pod(node, name, containers, 2)));
        assert_whole(2);
    }

    fn assert_same_pod(&self, node: &Node, name: &str, containers: &[&str], boots: usize) -> Status {
        let (pod, known) = (Pod::named(name), &self.0[name]);
        let status = pod.status();
        assert_eq!(status.uid(), known.uid, "{name}");
        assert!(!status.is_being_deleted(), "{name} is being deleted");
        if FINISHED.contains(&name) {
            assert_eq!(status.phase(), "Succeeded", "{name}");
            pod.assert_count("app start", 1);
        } else {
            assert!(status.is_ready(), "{status:?}");
        }
        for container in containers {
            assert_eq!(status.container(container).restarts(), boots as u64 - 1, "{name} {container}");
            pod.assert_count(&format!("{container} start"), boots);
            pod.assert_never(&format!("{container} signal"));
        }
        let history = history(node, name);
        assert!(history.starts_with(&known.history), "{name} had {:#?} and has {history:#?}", known.history);
        status
    }
}

fn wait_until_up(boots: usize) {
    for (name, containers) in RUNNING {
        let pod = Pod::named(name);
        for container in containers {
            pod.wait_for_nth(boots, &format!("{container} start"));
            pod.wait_for_restart(container, boots as u64 - 1);
        }
        pod.wait_until_ready();
    }
    FINISHED.iter().for_each(|name| drop(Pod::named(name).wait_for_phase("Succeeded")));
}

/// No pod has come or gone, the data is there, and what runs once in a boot has.
fn assert_whole(boots: usize) {
    let mut expected: Vec<_> = all_pods().map(|(name, _)| name).collect();
    expected.sort_unstable();
    assert_eq!(listed_pods().expect("the agent answers").iter().map(Status::name).collect::<Vec<_>>(), expected);
    for (name, given) in WITH_DATA {
        assert_eq!(Pod::named(name).inside("app", "cat /data/owner /given/text"), format!("{name}\n{given}"));
    }
    ["setup start", "proxy hook up"].iter().for_each(|once| Pod::named("shop").assert_count(once, boots));
}

/// Gives the agent the same objects again, and returns once it has read them.
pub fn submit_again(node: &Node, agent: &Agent, version: &str) {
    let lines = node.apply(&applied());
    let acted_on =
        ["pod/shop", "persistentvolumeclaim/stock", "configmap/page", "secret/token", "deployment/api", "job/seed"];
    let others: Vec<_> = lines.lines().filter(|line| !line.starts_with("service/")).collect();
    assert_eq!(others, acted_on.map(|name| format!("{name} unchanged")));
    put_files(agent, version);
    agent.start(plain_manifest("witness")).delete_and_wait();
}

pub fn delete_everything(node: &Node, agent: &Agent) {
    node.ask("delete -f applied.yaml");
    Pod::named("shop").assert_order(&["app signal", "app exit", "proxy signal", "proxy exit", "logger signal"]);
    ["web", "db"].iter().for_each(|file| agent.remove(file));
    wait_until("no pods", || agent.pods().is_empty());
    RUNNING.iter().for_each(|(name, _)| assert_ne!(Pod::named(name).count("app signal SIGTERM"), 0, "{name}"));
    node.ask("delete pvc data-db-0");
    node.assert_nothing_left();
    wait_until("no file of a pod or an object", || pod_files().is_empty());
    let claims = paths::entries(format!("{}/claims/default", paths::ROOT_DIR));
    assert!(claims.is_empty(), "{claims:?}");
    FINISHED.iter().for_each(|name| Pod::named(name).assert_count("app start", 1));
}
