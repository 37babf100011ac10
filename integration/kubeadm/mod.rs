//! The real kubeadm, with podward as the only kubelet.

mod command_line;
pub mod images;
pub mod machine;

use std::time::Duration;

use machine::{Machine, Shell};
use serde_json::{Value, json};

use crate::harness::*;

/// `init` and `cluster` are more fields for kubeadm's two documents of those names.
pub fn config(mut init: Value, mut cluster: Value) -> String {
    const API: &str = "kubeadm.k8s.io/v1beta4";
    merge(&mut init, json!({"apiVersion": API, "kind": "InitConfiguration", "nodeRegistration": {"taints": []}}));
    merge(&mut cluster, json!({"apiVersion": API, "kind": "ClusterConfiguration"}));
    merge(&mut cluster, json!({"networking": {"podSubnet": "10.244.0.0/16"}}));
    merge(&mut cluster, json!({"etcd": {"local": {"imageTag": images::ETCD_TAG}}}));
    // So that it sets nothing outside the node's namespaces.
    let conntrack = json!({"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"});
    let proxy = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
        "conntrack": conntrack, "oomScoreAdj": 0,
    });
    format!("{init}\n---\n{cluster}\n---\n{proxy}\n")
}

fn init(first: &Machine, version: &str) {
    let file = paths::write("kubeadm.yaml", config(json!({}), json!({"kubernetesVersion": version})));
    first.sh(&format!("kubeadm init --config {file}"));
    wait_until("the namespace's account", || first.attempt("kubectl get sa/default cm/kube-root-ca.crt").is_ok());
}

fn apply(shell: &impl Shell, objects: &[Value]) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    shell.sh(&format!("kubectl apply --validate=false -f - <<'END'\n{list}\nEND"));
}

/// A Deployment behind the Service `web`, whose pod answers with its name. It prefers the Node `worker`.
pub fn add_web(shell: &impl Shell) {
    let labels = json!({"app": "web"});
    let app = workload("app").option("--quiet", true).option("--echo", 7000);
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["worker"]}]});
    let preference = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]});
    let pod = manifest("web").app(app).with(json!({"affinity": {"nodeAffinity": preference}})).object();
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
    let service = json!({"spec": {"selector": labels, "ports": [{"port": 80, "targetPort": 7000}]}});
    let client = plain_manifest("client").with(json!({"nodeName": shell.sh("uname -n").trim()}));
    apply(shell, &[deployment, object("Service", "web", service), client.object()]);
}

/// Through CoreDNS and kube-proxy's rules.
pub const ASK_WEB: &str = "kubectl exec client -- timeout 20 nc web 80";

/// Returns the Node of the Service's one pod.
#[track_caller]
fn reach_web(first: &Machine) -> String {
    first.sh("kubectl rollout status deploy/web --timeout 2m; kubectl -n kube-system rollout status deploy/coredns --timeout 2m");
    wait_until("an answer", || first.attempt(ASK_WEB).is_ok_and(|answer| answer.starts_with("web ")));
    first.sh("kubectl get pods -l app=web -o jsonpath='{..spec.nodeName}'")
}

fn starts_of_client() -> usize {
    paths::read(paths::JOURNAL).matches("client app start").count()
}

/// The new cluster has a pod run before the judgement, by when the old one's would have started.
fn reset_and_init_again(first: &Machine) {
    let starts = starts_of_client();
    assert!(starts > 0);
    first.sh("kubeadm reset --force");
    assert_eq!(live_workloads(), 0);
    init(first, images::VERSION);
    apply(first, &[plain_manifest("new").object()]);
    first.sh("kubectl wait pod/new --for condition=Ready --timeout 2m");
    assert_eq!(starts_of_client(), starts);
}

#[test]
fn init_leads_to_a_service_and_no_pod_outlives_a_reset() {
    on_bare_node_for(Duration::from_secs(480), |node| {
        let first = Machine::first(node);
        init(&first, images::VERSION);
        add_web(&first);
        assert_eq!(reach_web(&first), "node");
        assert_contains(first.sh("podward describe -n kube-system etcd-node"), &["Running"]);
        let version = first.sh("kubectl get node node -o jsonpath='Kubernetes {.status.nodeInfo.kubeletVersion}'");
        assert_eq!(first.sh("kubelet --version").trim(), version);
        reset_and_init_again(&first);
        assert!(!first.sh("podward get -A").contains("client"));
    });
}

#[test]
#[ignore = "scripts/kubeadm-test runs this"]
fn long_no_pod_outlives_a_reset_in_a_root_dir_that_it_does_not_empty() {
    on_bare_node_for(Duration::from_secs(480), |node| {
        let first = Machine::first(node);
        first.sh("echo KUBELET_EXTRA_ARGS=--root-dir=/var/lib/podward > /etc/default/kubelet");
        init(&first, images::VERSION);
        add_web(&first);
        reach_web(&first);
        reset_and_init_again(&first);
        wait_until("the old pods' removal", || !first.sh("podward get -A").contains("client"));
    });
}

#[test]
#[ignore = "scripts/kubeadm-test runs this"]
fn long_two_nodes_through_join_drain_upgrade_and_reset() {
    on_bare_node_for(Duration::from_secs(1800), |node| {
        const EARLIER: &str = "v1.34.2";
        let worker = Machine::worker(node);
        let first = Machine::first(node);
        let tag = |name| {
            let image = format!("registry.k8s.io/{name}");
            format!("ctr -n k8s.io images tag {image}:{} {image}:{EARLIER}\n", images::VERSION)
        };
        first.sh(&(images::CONTROL_PLANE.map(tag).concat() + &tag("kube-proxy")));
        worker.sh(&tag("kube-proxy"));
        let began = now();
        let tell = |step| println!("{:4.0} s  {step}", now() - began);
        let join = || {
            worker.sh(&first.sh("kubeadm token create --print-join-command 2>/dev/null"));
            first.sh("kubectl wait node/worker --for condition=Ready --timeout 2m");
            wait_until("a Node without taints", || !first.sh("kubectl get node worker -o json").contains("NoSchedule"));
        };

        init(&first, EARLIER);
        tell("init");
        join();
        tell("join");
        add_web(&first);
        assert_eq!(reach_web(&first), "worker");
        tell("a Service by name, across the Nodes");

        first.sh("kubectl drain worker --ignore-daemonsets --timeout 2m");
        assert_eq!(reach_web(&first), "node");
        assert!(!worker.sh("podward get -A").contains("web"));
        tell("drain");

        first.sh(&format!("kubeadm upgrade apply {} --yes", images::VERSION));
        worker.sh("kubeadm upgrade node");
        for machine in [&first, &worker] {
            machine.sh("systemctl restart kubelet");
        }
        first.sh("kubectl uncordon worker; kubectl -n kube-system rollout status daemonset/kube-proxy --timeout 2m");
        assert_eq!((reach_web(&first), starts_of_client()), ("node".into(), 1));
        assert!(!first.sh("kubectl -n kube-system get pods -o jsonpath='{..containers[*].image}'").contains(EARLIER));
        tell("upgrade");

        worker.sh("kubeadm reset --force");
        reset_and_init_again(&first);
        join();
        add_web(&first);
        assert_eq!(reach_web(&first), "worker");
        tell("reset, init and join again");
    });
}
