//! Objects other than a lone Pod, and files that hold several.

use serde_json::{Value, json};

use super::agent::Agent;
use super::manifest::{Manifest, merge};
use super::node::Node;
use super::paths;
use super::pod::Pod;
use super::process::Process;

pub fn object(kind: &str, name: &str, fields: Value) -> Value {
    let version = match kind {
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        _ => "v1",
    };
    let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    merge(&mut object, fields);
    object
}

pub fn config_map(name: &str, data: Value) -> Value {
    object("ConfigMap", name, json!({"data": data}))
}

pub fn secret(name: &str, data: Value) -> Value {
    object("Secret", name, json!({"stringData": data}))
}

pub fn service(name: &str) -> Value {
    object("Service", name, json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}))
}

pub fn claim(name: &str) -> Value {
    object("PersistentVolumeClaim", name, json!({"spec": claim_spec()}))
}

/// What a claim and a claim template ask for.
pub fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

impl Manifest {
    pub fn object(&self) -> Value {
        serde_json::from_str(&self.to_string()).expect("a manifest is JSON")
    }

    /// Makes the pod the template of a Deployment, Job or the like. Each pod writes the journal under its own name.
    pub fn template_of(&self, kind: &str, spec: Value) -> Value {
        let mut pod = self.object();
        for container in pod["spec"]["containers"].as_array_mut().expect("a pod has containers") {
            let journal_name = format!("$(POD) {}", container["name"].as_str().expect("a container has a name"));
            let env = container["env"].as_array_mut().expect("the builder has set env");
            env.retain(|variable| variable["name"] != "WORKLOAD_NAME");
            env.extend([
                field_variable("POD", "metadata.name"),
                json!({"name": "WORKLOAD_NAME", "value": journal_name}),
            ]);
        }
        let labels = json!({"app": self.name()});
        let metadata = json!({"labels": labels, "annotations": pod["metadata"]["annotations"]});
        let mut fields = json!({"spec": {"template": {"metadata": metadata, "spec": pod["spec"]}}});
        if !["Job", "ReplicationController"].contains(&kind) {
            fields["spec"]["selector"] = json!({"matchLabels": labels});
        }
        merge(&mut fields["spec"], spec);
        object(kind, self.name(), fields)
    }

    /// Adds a volume, such as `{"emptyDir": {}}`.
    pub fn volume(self, name: &str, mut source: Value) -> Self {
        source["name"] = json!(name);
        self.with(json!({"volumes": [source]}))
    }
}

impl super::manifest::Container {
    /// Mounts each volume at `/<its name>`.
    pub fn mounting(self, volumes: &[&str]) -> Self {
        volumes.iter().fold(self, |container, name| container.mount(name, &format!("/{name}"), json!({})))
    }

    pub fn mount(self, volume: &str, path: &str, mut options: Value) -> Self {
        merge(&mut options, json!({"name": volume, "mountPath": path}));
        self.with(json!({"volumeMounts": [options]}))
    }
}

pub fn field_variable(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// The first pods of a workload.
pub fn pods_of<const COUNT: usize>(name: &str) -> [Pod; COUNT] {
    std::array::from_fn(|ordinal| Pod::named(&format!("{name}-{ordinal}")))
}

fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

fn manifest_file(name: &str) -> String {
    format!("{}/{name}.yaml", paths::MANIFESTS)
}

impl Agent {
    /// Creates or replaces a file in the agent's folder.
    pub fn put(&self, file: &str, objects: &[Value]) {
        paths::write(manifest_file(file), documents(objects));
    }

    pub fn remove(&self, file: &str) {
        std::fs::remove_file(manifest_file(file)).expect("the file was put there");
    }

    pub fn pod_names(&self) -> Vec<String> {
        self.pods().iter().map(|status| status.name().to_owned()).collect()
    }
}

impl Node {
    /// Applies the objects as the file `applied.yaml`, and returns what `apply` prints.
    #[track_caller]
    pub fn apply(&self, objects: &[Value]) -> String {
        self.ask(&format!("apply -f {}", paths::write("applied.yaml", documents(objects))))
    }

    /// Starts `podward run` on one file of objects.
    pub fn run_all(&self, objects: &[Value]) -> Process {
        self.podward(&["run", &paths::write("objects.yaml", documents(objects))])
    }
}
