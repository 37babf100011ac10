//! What is expected here is what the kubelet does. With `PODWARD_TEST_AGENT=kubelet` the real one takes these tests.

mod devices;
mod eviction;
mod resizing;
mod user_namespaces;

use serde_json::{Value, json};

use crate::harness::*;

const NODE_ADDRESS_6: &str = "2001:db8::1";

struct Joined {
    /// Kills the agent, and starts it again.
    restart: Box<dyn FnMut()>,
}

fn join(plane: &ControlPlane, address: &str, flags: &[&str]) -> Joined {
    join_with(plane, address, json!({}), flags)
}

fn join_with(plane: &ControlPlane, address: &str, more: Value, flags: &[&str]) -> Joined {
    let (kube, kubeconfig) = (&plane.kube, plane.kubeconfig_of_node(NODE_NAME));
    kube.grant("system:kubelet-api-admin", "--user=kube-apiserver-kubelet-client");
    kube.apply(&[object("ServiceAccount", "default", json!({"automountServiceAccountToken": false}))]);
    let serving = plane.authority.issue("serving", "test", &[address]);
    let mut settings = json!({
        "tlsCertFile": serving.certificate, "tlsPrivateKeyFile": serving.key, "evictionHard": {"memory.available": "1Mi"},
    });
    merge(&mut settings, more);
    let flags = [&["--kubeconfig", &kubeconfig], flags].concat();
    let restart: Box<dyn FnMut()> = if is_kubelet() {
        let mut kubelet = spawn_kubelet(plane.node_settings(NODE_NAME, address, settings), &flags);
        Box::new(move || kubelet.respawn())
    } else {
        let mut agent = plane.spawn_node(settings, &flags);
        Box::new(move || agent.restart())
    };
    wait_until("a Ready Node", || Status(kube.get("node node")).condition("Ready").starts_with("True"));
    Joined { restart }
}

fn bound(name: &str, fields: Value) -> Manifest {
    manifest(name).with(json!({"nodeName": NODE_NAME})).with(fields)
}

fn addresses(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(kind, address)| json!({"type": kind, "address": address})).collect()
}

#[test]
fn an_earlier_agents_node_is_put_right_and_judges_the_pods_that_name_it() {
    on_node(|_| {
        let plane = ControlPlane::start_api_server("");
        let (kube, devices) = (&plane.kube, json!({"example.com/gpu": "4"}));
        let stale = addresses(&[("InternalIP", "192.0.2.8"), ("InternalIP", "192.0.2.9"), ("ExternalIP", "192.0.2.7")]);
        let earlier = json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE_NAME, "labels": {"rack": "7"}},
            "status": {"addresses": stale, "capacity": devices, "allocatable": devices},
        });
        kube.feed("create -f -", &earlier.to_string()).unwrap();
        join(&plane, NODE_ADDRESS, &["--node-ip=0.0.0.0"]);
        let status = kube.get("node node")["status"].take();
        assert_eq!(status["addresses"], addresses(&[("InternalIP", NODE_ADDRESS), ("Hostname", NODE_NAME)]));
        // No plugin is known to stand behind it, so it may be anyone's.
        assert_eq!([&status["capacity"]["example.com/gpu"], &status["allocatable"]["example.com/gpu"]], ["4"; 2]);
        let tells_more = status["nodeInfo"]["containerRuntimeVersion"].as_str().unwrap().starts_with("containerd://2");
        let handlers = status["runtimeHandlers"].as_array().cloned().unwrap_or_default();
        assert_eq!(handlers.iter().any(|handler| handler["name"] == "runc"), tells_more, "{status}");
        assert_eq!(status["features"]["supplementalGroupsPolicy"].is_boolean(), tells_more, "{status}");

        let app = workload("app").mounting(&["odd"]).with(json!({
            "securityContext": {"runAsUser": 7, "runAsGroup": 8, "capabilities": {"drop": ["SYS_FOO", "NET_RAW"]}},
            "resources": {"requests": {"cpu": "100m"}, "limits": {"memory": "64Mi"}},
        }));
        let fields = json!({
            "nodeSelector": {"rack": "7", "beta.kubernetes.io/os": "linux"},
            "dnsConfig": {"options": [{"name": "ndots:2 edns0"}]},
        });
        let source = json!({"secretName": "My_Secret", "optional": true, "items": [{"key": "a b", "path": "a"}]});
        let odd = kube.start(bound("odd", fields).volume("odd", json!({"secret": source})).app(app));
        assert_contains(kube.sh("odd", "cat /etc/resolv.conf"), &["ndots:2 edns0"]);
        let app = odd.status().0["status"]["containerStatuses"][0].take();
        assert_eq!(app["volumeMounts"][0], json!({"name": "odd", "mountPath": "/odd"}));
        let requests = json!({"cpu": "100m", "memory": "64Mi"});
        assert_eq!(app["resources"], json!({"requests": requests, "limits": {"memory": "64Mi"}}));
        assert_eq!(app["allocatedResources"], requests);
        let user = json!({"linux": {"uid": 7, "gid": 8, "supplementalGroups": [8]}});
        assert_eq!(app["user"], if tells_more { user } else { Value::Null });
        assert_contains(kube.wait_for_event("odd", "Pulled", 1), &["already present"]);
        assert_contains(kube.wait_for_event("odd", "Created", 1), &["app"]);

        let add = |name, fields| {
            kube.apply(&[bound(name, fields).app(workload("app")).object()]);
            kube.pod(name)
        };
        let assert_refused = |name, fields, reason: &str| {
            let pod = add(name, fields);
            assert_eq!(pod.wait_for_phase("Failed").field("reason"), reason);
            kube.wait_for_event(name, reason, 1);
            pod.assert_never("app start");
        };
        assert_refused("elsewhere", json!({"nodeSelector": {"rack": "8"}}), "NodeAffinity");
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
        assert_refused("zoned", json!({"affinity": affinity}), "NodeAffinity");
        let sysctls = json!({"sysctls": [{"name": "vm.swappiness", "value": "1"}]});
        assert_refused("tuning", json!({"securityContext": sysctls}), "SysctlForbidden");

        kube.ask("label node node rack=9 --overwrite");
        kube.ask("taint node node edge=yes:NoExecute");
        kube.ask("annotate pod odd seen=again");
        let toleration = json!({"key": "edge", "operator": "Exists"});
        add("tolerant", json!({"nodeSelector": {"rack": "9"}, "tolerations": [toleration]})).wait_until_ready();
        assert_refused("intolerant", json!({}), "TaintToleration");
        assert!(odd.status().is_ready());
        odd.assert_never("app signal");
    });
}

#[test]
fn a_dual_stack_nodes_pods_have_one_address_of_each_family_with_the_nodes_first() {
    on_node(|_| {
        PodNetwork::ThreeAddresses.configure();
        output_of("ip", &["address", "add", &format!("{NODE_ADDRESS_6}/64"), "dev", "eth0", "nodad"]);
        let (plane, both) = (ControlPlane::start_api_server(""), format!("{NODE_ADDRESS_6},{NODE_ADDRESS}"));
        join(&plane, NODE_ADDRESS_6, &["--node-ip", &both]);
        let kube = &plane.kube;
        let expected = [("InternalIP", NODE_ADDRESS_6), ("InternalIP", NODE_ADDRESS), ("Hostname", NODE_NAME)];
        assert_eq!(kube.get("node node")["status"]["addresses"], addresses(&expected));
        let from = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let app = workload("app").with(json!({"env": [from("HOST", "status.hostIPs"), from("POD", "status.podIPs")]}));
        for (name, own) in [("own", "fd00:244::2,10.244.0.2"), ("shared", &both)] {
            let status = kube.start(bound(name, json!({"hostNetwork": name == "shared"})).app(app.clone())).status();
            let list = |ips: &str| ips.split(',').map(|ip| json!({"ip": ip})).collect::<Value>();
            assert_eq!([&status.0["status"]["hostIPs"], &status.0["status"]["podIPs"]], [&list(&both), &list(own)]);
            assert_eq!(kube.sh(name, "echo $HOST $POD"), format!("{both} {own}\n"));
        }
    });
}

#[test]
fn a_cloud_provider_is_left_to_initialize_the_node_and_to_name_its_addresses() {
    on_node(|_| {
        let plane = ControlPlane::start_api_server("");
        join(&plane, NODE_ADDRESS, &["--cloud-provider=external", "--node-ip", NODE_ADDRESS]);
        let kube = &plane.kube;
        let node = kube.get("node node");
        let taint =
            json!({"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"});
        assert!(node["spec"]["taints"].as_array().unwrap().contains(&taint), "{node}");
        assert_eq!(node["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"], NODE_ADDRESS);
        assert_eq!(node["status"]["addresses"], addresses(&[("InternalIP", NODE_ADDRESS), ("Hostname", NODE_NAME)]));
        let pod = kube.start(bound("early", json!({})).app(workload("app")));

        // The Node is made to report again, and must leave the list alone.
        let provided = [("InternalIP", NODE_ADDRESS), ("InternalIP", NODE_ADDRESS_6), ("ExternalDNS", "a.example")];
        let status = json!({"addresses": addresses(&provided), "conditions": [{"type": "Ready", "status": "Unknown"}]});
        kube.ask(&format!("patch node node --subresource=status --type=merge -p {}", json!({"status": status})));
        wait_until("a new report", || Status(kube.get("node node")).condition("Ready").starts_with("True"));
        assert_eq!(kube.get("node node")["status"]["addresses"], addresses(&provided));
        kube.ask("annotate pod early seen=again");
        pod.wait_until("the provider's addresses", |status| status.0["status"]["hostIPs"][1]["ip"] == NODE_ADDRESS_6);
    });
}
