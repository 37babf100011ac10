//! The images and objects that generated pods refer to.

use serde_json::{Value, json};

use crate::harness::*;

pub const IMAGES: [&str; 4] = ["podward.test/plain:1", "podward.test/numbered:1", "podward.test/named:1", "short:1"];

pub fn images() -> Vec<Image> {
    let base = Image::workload().with(json!({
        "Entrypoint": ["/workload", "run"], "Cmd": ["--note", "of the image"], "Env": ["OF_IMAGE=1", "FIRST=image"],
    }));
    let with_accounts = (base.clone())
        .with_file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n")
        .with_file("etc/group", "root:x:0:\napp:x:1001:\nextra:x:1002:app\n");
    let images = [
        base.clone(),
        base.clone().with(json!({"User": "1234:5678", "WorkingDir": "/tmp"})),
        with_accounts.with(json!({"User": "app", "StopSignal": "SIGUSR1", "Volumes": {"/v/of-image": {}}})),
        base.with(json!({"Env": ["SHORT=1"]})),
    ];
    let named = |(mut image, name): (Image, &str)| {
        image.name = name.into();
        image
    };
    images.into_iter().zip(IMAGES).map(named).collect()
}

pub fn objects() -> Vec<Value> {
    let data = json!({"FIRST": "of the map", "app.conf": "a=1\nb=$(POD)\n", "1-odd": "é", "empty": ""});
    vec![
        object("ConfigMap", "settings", json!({"data": data, "binaryData": {"blob": "AP8Q"}})),
        secret("login", json!({"FIRST": "of-the-secret", "password": "hunter2\n", ".hidden": "dotted"})),
    ]
}

/// What only a cluster has, with the path that each is posted to.
pub fn cluster_objects() -> Vec<(&'static str, Value)> {
    let class = |name, overhead: Value| {
        let fields = json!({"apiVersion": "node.k8s.io/v1", "handler": "runc", "overhead": overhead});
        ("/apis/node.k8s.io/v1/runtimeclasses", object("RuntimeClass", name, fields))
    };
    let account = |name| ("/api/v1/namespaces/default/serviceaccounts", object("ServiceAccount", name, json!({})));
    let ports = json!([{"name": "web-ui", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let shop = object("Service", "the-shop", json!({"spec": {"clusterIP": "10.96.0.20", "ports": ports}}));
    vec![
        class("runc", Value::Null),
        class("heavy", json!({"podFixed": {"cpu": "20m", "memory": "30Mi"}})),
        account("default"),
        account("robot"),
        ("/api/v1/namespaces/default/configmaps", config_map("kube-root-ca.crt", json!({"ca.crt": "an authority"}))),
        ("/api/v1/namespaces/default/services", shop),
    ]
}
