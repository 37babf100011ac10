//! CSI volumes, with the driver of `integration/programs/csi_driver.rs`. The test is the driver's controller.

mod crashes;
mod faults;
mod like_a_kubelet;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

/// Its volumes are attached and staged.
const DISK: &str = "disk.example.com";
/// Its volumes are only published.
const SHARE: &str = "share.example.com";
const STAGE: &str = "STAGE_UNSTAGE_VOLUME";

struct Driver {
    name: &'static str,
    /// None if it runs as a pod.
    process: Option<Process>,
}

impl Driver {
    /// `spec` is that of its CSIDriver object.
    fn start(kube: &Kube, name: &'static str, spec: Value, capabilities: &[&str]) -> Self {
        kube.apply(&[driver_object(name, spec)]);
        let mut command = Command::new(paths::workload_program("csi-driver"));
        command.args([name, paths::ROOT_DIR, &home(name)]).args(capabilities);
        Self { name, process: Some(Process::spawn("csi-driver", command)) }
    }

    /// As real drivers run, with mounts that have to reach the node.
    fn start_as_pod(kube: &Kube, name: &'static str, spec: Value) -> Self {
        let app = container("app", WORKLOAD_IMAGE)
            .with(json!({"command": ["/driver", name, paths::ROOT_DIR, home(name)], "securityContext": {"privileged": true}}))
            .mount("node", paths::SCRATCH, json!({"mountPropagation": "Bidirectional"}))
            .mounting(&["driver"]);
        let pod = (claiming("driver", &[], app).with(json!({"hostPID": true, "automountServiceAccountToken": false})))
            .volume("node", json!({"hostPath": {"path": paths::SCRATCH}}))
            .volume("driver", json!({"hostPath": {"path": paths::workload_program("csi-driver")}}));
        let mut system = kube.clone();
        system.namespace = "kube-system".into();
        system.apply(&[driver_object(name, spec), pod.object()]);
        Self { name, process: None }
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the driver is no pod")
    }

    fn wait_until_listed(&self, kube: &Kube) -> Value {
        wait_for(&format!("{} in the CSINode", self.name), || {
            let drivers = kube.get("csinode node")["spec"]["drivers"].take();
            drivers.as_array()?.iter().find(|driver| driver["name"] == self.name).cloned()
        })
    }

    /// An empty fault mends the method.
    fn set(&self, method: &str, fault: &str) {
        paths::write(format!("{}/{method}", home(self.name)), fault);
    }

    fn folder(&self, volume: &str) -> String {
        format!("{}/volumes/{volume}", home(self.name))
    }

    /// Without their method and volume. An empty `volume` is any.
    fn calls(&self, method: &str, volume: &str) -> Vec<Value> {
        let log = paths::read(format!("{}/calls", home(self.name)));
        let calls = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let calls = calls.filter(|call| call["method"] == method && (volume.is_empty() || call["volume"] == volume));
        let strip = |mut call: Value| {
            call.as_object_mut().unwrap().retain(|key, _| key != "method" && key != "volume");
            call
        };
        calls.map(strip).collect()
    }

    #[track_caller]
    fn wait_for_call(&self, method: &str, volume: &str) -> Value {
        wait_for(&format!("{method} of {volume}"), || self.calls(method, volume).pop())
    }

    #[track_caller]
    fn assert_no_violation(&self) {
        assert_eq!(paths::read(format!("{}/violations", home(self.name))), "");
    }
}

fn driver_object(name: &str, spec: Value) -> Value {
    object("CSIDriver", name, json!({"apiVersion": "storage.k8s.io/v1", "spec": spec}))
}

fn home(driver: &str) -> String {
    format!("{}/{driver}", paths::SCRATCH)
}

/// A PersistentVolume whose handle is its name too, with `more` in its spec.
fn volume(driver: &str, name: &str, more: Value) -> Value {
    let mut spec = json!({"capacity": {"storage": "1Mi"}, "csi": {"driver": driver, "volumeHandle": name}});
    merge(&mut spec, more);
    if spec["accessModes"].is_null() {
        spec["accessModes"] = json!(["ReadWriteOnce"]);
    }
    object("PersistentVolume", name, json!({"spec": spec}))
}

fn claim_spec_for(volume: &Value) -> Value {
    let spec = &volume["spec"];
    json!({
        "volumeName": volume["metadata"]["name"], "resources": {"requests": spec["capacity"]},
        "accessModes": spec["accessModes"], "volumeMode": spec["volumeMode"], "storageClassName": spec["storageClassName"],
    })
}

/// Creates the volumes, each with a claim of its name, and waits until those are bound.
fn provide(kube: &Kube, volumes: &[Value]) {
    let claim = |volume: &Value| {
        let name = volume["metadata"]["name"].as_str().unwrap();
        object("PersistentVolumeClaim", name, json!({"spec": claim_spec_for(volume)}))
    };
    kube.apply(&volumes.iter().cloned().chain(volumes.iter().map(claim)).collect::<Vec<_>>());
    kube.wait_for_items("pvc", |claims| claims.iter().all(|claim| claim["status"]["phase"] == "Bound").then_some(()));
}

/// A pod on the node, with a volume for each claim under its name.
fn claiming(name: &str, claims: &[&str], app: Container) -> Manifest {
    let pod = manifest(name).with(json!({"nodeName": NODE_NAME})).app(app);
    claims.iter().fold(pod, |pod, name| pod.volume(name, json!({"persistentVolumeClaim": {"claimName": name}})))
}

fn mounting(name: &str, claims: &[&str]) -> Manifest {
    claiming(name, claims, workload("app").mounting(claims))
}

/// Does an attacher's work, and returns the volumes that have a VolumeAttachment.
fn attach_all(kube: &Kube) -> Vec<String> {
    let attachments = kube.get("volumeattachments")["items"].take();
    let attach = |attachment: &Value| {
        if attachment["status"]["attached"] != true {
            let status = json!({"status": {"attached": true, "attachmentMetadata": {"lun": "3"}}});
            let name = attachment["metadata"]["name"].as_str().unwrap();
            let _ =
                kube.attempt(&format!("patch volumeattachment {name} --subresource=status --type=merge -p {status}"));
        }
        attachment["spec"]["source"]["persistentVolumeName"].as_str().unwrap().to_owned()
    };
    attachments.as_array().into_iter().flatten().map(attach).collect()
}

fn growing_class(name: &str) -> Value {
    let class = json!({"apiVersion": "storage.k8s.io/v1", "provisioner": DISK, "allowVolumeExpansion": true});
    object("StorageClass", name, class)
}

/// Does a resizer's work, up to where the node takes over.
fn grow(kube: &Kube, name: &str, size: &str) {
    let size = json!({"storage": size});
    kube.ask(&format!("patch pvc {name} -p {}", json!({"spec": {"resources": {"requests": size}}})));
    let status = json!({"status": {
        "allocatedResources": size, "allocatedResourceStatuses": {"storage": "NodeResizePending"},
        "conditions": [{"type": "FileSystemResizePending", "status": "True"}],
    }});
    kube.ask(&format!("patch pvc {name} --subresource=status -p {status}"));
    kube.ask(&format!("patch pv {name} -p {}", json!({"spec": {"capacity": size}})));
}

fn wait_for_size(kube: &Kube, name: &str, size: &str) {
    let grown =
        || Some(kube.get(&format!("pvc {name}"))["status"].take()).filter(|it| it["capacity"]["storage"] == size);
    let status = wait_for("the claim's new size", grown);
    assert!(status["conditions"].is_null() && status["allocatedResourceStatuses"].is_null(), "{status}");
}

fn volumes_in_use(kube: &Kube) -> Vec<String> {
    serde_json::from_value(kube.get("node node")["status"]["volumesInUse"].take()).unwrap_or_default()
}

/// The mounts of volumes, and the records that name their drivers.
fn traces() -> Vec<String> {
    let mounts =
        leftovers().into_iter().filter(|it| it.contains("kubernetes.io~csi") || it.contains("kubernetes.io/csi"));
    let files =
        paths::descendants(paths::ROOT_DIR).into_iter().filter(|path| paths::file_name(path) == "vol_data.json");
    mounts.chain(files.map(|path| path.display().to_string())).collect()
}

#[track_caller]
fn wait_until_all_is_down(kube: &Kube) {
    wait_until("no pod", || kube.get("pods")["items"] == json!([]));
    wait_until("no volume in use", || volumes_in_use(kube).is_empty());
    wait_until("no mount and no record", || traces().is_empty());
    wait_until("no attachment", || kube.get("volumeattachments")["items"] == json!([]));
}
