//! Where pods are played: a node with one agent, a way to hand it pods, and every status that it publishes.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::{Value, json};

use super::case::{Case, items, text};
use super::generate;
use crate::harness::*;

/// `kubectl proxy` listens here, which spares a process for each request.
const PROXY: &str = "127.0.0.1:8001";
const NAMESPACE: &str = "/api/v1/namespaces/default";
const GATE: &str = "ContainerRestartRules";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Contender {
    Kubelet,
    Node,
    Alone,
    /// podward alone, with settings that the others lack. The comparison must find it out.
    Altered,
}

#[derive(Default, Clone)]
pub struct Published {
    pub uid: String,
    /// No two neighbours are the same.
    pub statuses: Vec<Value>,
    pub is_gone: bool,
}

#[derive(Clone, Default)]
struct Board(Arc<Mutex<HashMap<String, Published>>>);

#[derive(Deserialize)]
struct Listed {
    metadata: Names,
    status: Value,
}

#[derive(Deserialize)]
struct Names {
    name: String,
    uid: String,
}

pub struct Venue {
    has_api_server: bool,
    board: Board,
}

impl Venue {
    pub fn open(node: &mut Node, contender: Contender) -> Self {
        // A machine's init does this. Otherwise the first pod on the host network decides whether sysfs is writable.
        std::fs::create_dir("/run/sysfs").expect("/run is the node's own");
        output_of("mount", &["-t", "sysfs", "sysfs", "/run/sysfs"]);
        node.start_containerd(PodNetwork::Ipv4);
        node.containerd().import(&generate::images());
        let denied = json!([{"names": ["swapon"], "action": "SCMP_ACT_ERRNO"}]);
        let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": denied});
        paths::write(format!("{}/seccomp/own/profile.json", paths::ROOT_DIR), profile.to_string());
        let resolver =
            format!("nameserver {NEIGHBOUR_ADDRESS}\nsearch lan.test dotted.test.\noptions timeout:1 attempts:1\n");
        let mut settings = json!({
            "resolvConf": paths::write("resolv.conf", resolver),
            "allowedUnsafeSysctls": ["net.core.somaxconn"], "systemReserved": {"memory": "256Mi"},
            "evictionHard": {"memory.available": "100Mi", "nodefs.available": "1Mi"},
        });
        if contender != Contender::Kubelet {
            // It is the agents that are compared. crun sets up a container's mounts otherwise than runc.
            settings["runtimeParts"] = json!("usual");
        }
        let venue =
            Self { has_api_server: matches!(contender, Contender::Kubelet | Contender::Node), board: Board::default() };
        let board = venue.board.clone();
        if venue.has_api_server {
            start_cluster(contender, settings);
            std::thread::spawn(move || board.watch());
        } else {
            merge(&mut settings, json!({"clusterDNS": [CLUSTER_DNS], "clusterDomain": "cluster.local"}));
            if contender == Contender::Altered {
                merge(&mut settings, json!({"seccompDefault": true, "clusterDomain": "other.test"}));
            }
            node.agent_with(settings).put("data", &generate::objects());
            std::thread::spawn(move || board.poll());
        }
        venue
    }

    pub fn create(&self, case: &Case) {
        if !self.has_api_server {
            return drop(paths::write(Pod::named(&case.name).manifest_path(), case.pod.to_string()));
        }
        if items(&case.pod["spec"]["volumes"]).iter().any(|volume| volume["name"] == "claim") {
            bind_claim(case);
        }
        ask("POST", &format!("{NAMESPACE}/pods"), &case.pod);
    }

    pub fn expire(&self, case: &Case) {
        ask("PATCH", &format!("{NAMESPACE}/pods/{}", case.name), &json!({"spec": {"activeDeadlineSeconds": 1}}));
    }

    pub fn delete(&self, case: &Case) {
        if self.has_api_server {
            ask("DELETE", &format!("{NAMESPACE}/pods/{}", case.name), &json!({}));
        } else {
            Pod::named(&case.name).delete();
        }
    }

    pub fn published<T>(&self, case: &Case, read: impl FnOnce(&Published) -> T) -> T {
        read(self.board.0.lock().expect("no holder panics").entry(case.name.clone()).or_default())
    }
}

fn start_cluster(contender: Contender, settings: Value) {
    let plane = ControlPlane::start_api_server(&format!("--feature-gates={GATE}=true"));
    Process::spawn("proxy", plane.kube.command("proxy"));
    wait_until("the API server's own Service", || {
        http_get(PROXY, &format!("{NAMESPACE}/services/kubernetes")).is_some_and(|answer| answer.status == 200)
    });
    for object in generate::objects() {
        ask("POST", &format!("{NAMESPACE}/{}s", text(&object["kind"]).to_lowercase()), &object);
    }
    generate::cluster_objects().iter().for_each(|(path, object)| drop(ask("POST", path, object)));
    let kubeconfig = plane.kubeconfig_of_node(NODE_NAME);
    if contender == Contender::Kubelet {
        let mut settings = plane.node_settings(NODE_NAME, NODE_ADDRESS, settings);
        // On a busy machine its cache of Secrets can be late, and a container then shows an error for a while.
        merge(&mut settings, json!({"featureGates": {GATE: true}, "configMapAndSecretChangeDetectionStrategy": "Get"}));
        spawn_kubelet(settings, &["--kubeconfig", &kubeconfig, "--housekeeping-interval=1h"]);
    } else {
        plane.spawn_node(settings, &["--kubeconfig", &kubeconfig]);
    }
    wait_until("a Ready Node", || {
        let node =
            http_get(PROXY, &format!("/api/v1/nodes/{NODE_NAME}")).and_then(|it| serde_json::from_str(&it.body).ok());
        node.is_some_and(|node| Status(node).condition("Ready").starts_with("True"))
    });
}

#[track_caller]
fn ask(method: &str, path: &str, body: &Value) -> Value {
    let header = format!("Content-Type: application/{}json\r\n", if method == "PATCH" { "merge-patch+" } else { "" });
    let answer = http_request(PROXY, &format!("{method} {path}"), &header, body.to_string().as_bytes());
    let answer = answer.unwrap_or_else(|| panic!("{method} {path} has no answer"));
    assert!(answer.status < 300, "{method} {path}: {}\n{body}", answer.body);
    serde_json::from_str(&answer.body).expect("the API server answers in JSON")
}

/// Does the controller manager's work, which would cost more to start than all the claims.
fn bind_claim(case: &Case) {
    let (name, claims) = (&case.name, format!("{NAMESPACE}/persistentvolumeclaims"));
    let mut claim = claim(name);
    claim["spec"]["volumeName"] = json!(name);
    let mut claim = ask("POST", &claims, &claim);
    let own_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]});
    let spec = json!({
        if case.seed.is_multiple_of(4) { "local" } else { "hostPath" }: {"path": Case::folder_of(name) + "/claimed"},
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": "default", "name": name, "uid": claim["metadata"]["uid"]},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [own_node]}]}},
    });
    ask("POST", "/api/v1/persistentvolumes", &object("PersistentVolume", name, json!({"spec": spec})));
    claim["status"] = json!({"phase": "Bound", "capacity": {"storage": "1Gi"}});
    ask("PUT", &format!("{claims}/{name}/status"), &claim);
}

impl Board {
    fn note(&self, Listed { metadata, status }: Listed, is_gone: bool) {
        let mut board = self.0.lock().expect("no holder panics");
        let published = board.entry(metadata.name).or_default();
        (published.uid, published.is_gone) = (metadata.uid, is_gone);
        if published.statuses.last() != Some(&status) {
            published.statuses.push(status);
        }
    }

    /// Misses no status.
    fn watch(&self) {
        #[derive(Deserialize)]
        struct Change {
            r#type: String,
            object: Listed,
        }
        let mut stream = TcpStream::connect(PROXY).expect("the proxy listens");
        let path = format!("{NAMESPACE}/pods?watch=1&timeoutSeconds=86400");
        write!(stream, "GET {path} HTTP/1.0\r\nHost: {PROXY}\r\n\r\n").expect("the proxy reads");
        for line in BufReader::new(stream).lines().map_while(Result::ok).filter(|line| line.starts_with('{')) {
            let change: Change = serde_json::from_str(&line).expect("a watch yields pods");
            self.note(change.object, change.r#type == "DELETED");
        }
    }

    /// Sees a sample of the statuses, as any client of `/pods` does.
    fn poll(&self) {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Listed>,
        }
        loop {
            let_pass(0.1);
            let Some(answer) = http_get(&format!("127.0.0.1:{API_PORT}"), "/pods") else { continue };
            let List { items } = serde_json::from_str(&answer.body).expect("/pods lists pods");
            for (name, published) in self.0.lock().expect("no holder panics").iter_mut() {
                published.is_gone = !published.uid.is_empty() && items.iter().all(|pod| pod.metadata.name != *name);
            }
            items.into_iter().for_each(|pod| self.note(pod, false));
        }
    }
}
