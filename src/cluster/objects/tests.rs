//! Holds our types against k8s-openapi's, which drop any field that Kubernetes does not have.

use k8s_openapi::api::{authentication, authorization, certificates, coordination, core::v1 as core, node, storage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::pod::{Phase, Wall};
use crate::spec::{self, Blob};

const TIME: &str = "1970-01-01T00:00:01Z";
const WALL: Wall = Wall(1000);

/// The paths of what `ours` has and `theirs` lacks. A null counts as lacking, so every field needs a value.
fn lost(ours: &Value, theirs: &Value, path: &str) -> Vec<String> {
    match ours {
        Value::Object(fields) if fields.contains_key("$patch") => Vec::new(),
        Value::Object(fields) if theirs.is_object() => {
            fields.iter().flat_map(|(name, value)| lost(value, &theirs[name], &format!("{path}.{name}"))).collect()
        }
        Value::Array(items) if theirs.is_array() => {
            items.iter().enumerate().flat_map(|(index, item)| lost(item, &theirs[index], path)).collect()
        }
        _ if !ours.is_null() && ours == theirs => Vec::new(),
        _ => vec![path.to_owned()],
    }
}

fn lost_in<Theirs: Serialize + DeserializeOwned>(ours: impl Serialize) -> Vec<String> {
    let ours = json!(ours);
    lost(&ours, &json!(serde_json::from_value::<Theirs>(ours.clone()).unwrap()), "")
}

#[track_caller]
fn assert_writes<Theirs: Serialize + DeserializeOwned>(ours: impl Serialize) {
    assert_eq!(lost_in::<Theirs>(ours), [""; 0]);
}

/// The sample must have every field of ours, and no other.
#[track_caller]
fn assert_reads<Theirs: Serialize + DeserializeOwned, Ours: Serialize + DeserializeOwned>(sample: Value) {
    assert_eq!(json!(document(&sample).parse::<Ours>().unwrap()), sample);
    assert_writes::<Theirs>(sample);
}

fn document(json: &Value) -> Document {
    Document::from_text(&json.to_string()).unwrap()
}

fn x() -> String {
    "x".into()
}

fn condition() -> Condition {
    Condition { last_transition_time: Some(WALL), ..Condition::new(ConditionType::Ready, true, Some(x()), Some(x())) }
}

fn reference() -> ObjectReference {
    ObjectReference { api_version: "v1", kind: "Pod", namespace: x(), name: x(), uid: x(), field_path: Some(x()) }
}

#[test]
fn a_misspelt_field_is_found() {
    let status = json!({"podIp": "x", "hostIps": [], "reason": null, "conditions": [{"typ": "x"}], "message": "x"});
    let mut lost = lost_in::<core::PodStatus>(status);
    lost.sort();
    assert_eq!(lost, [".conditions.typ", ".hostIps", ".podIp", ".reason"]);
}

#[test]
fn metadata_has_kubernetes_names() {
    let metadata = Metadata {
        name: x(),
        generate_name: x(),
        namespace: x(),
        uid: x(),
        resource_version: x(),
        generation: 1,
        labels: [(x(), x())].into(),
        annotations: [(x(), x())].into(),
        owner_references: vec![OwnerReference {
            api_version: "v1",
            kind: "Node",
            name: x(),
            uid: x(),
            controller: true,
        }],
        creation_timestamp: Some(WALL),
        deletion_timestamp: Some(TIME.into()),
        deletion_grace_period_seconds: 1,
    };
    let read = document(&json!({"metadata": metadata})).metadata();
    assert_eq!(read, Metadata { generate_name: String::new(), owner_references: Vec::new(), ..metadata.clone() });
    assert_writes::<meta::ObjectMeta>(&metadata);
    let annotations = [("x", Some(x()))].into();
    assert_writes::<core::Node>(NodePatch { metadata: NodeMetadataPatch { labels: &metadata.labels, annotations } });
    assert_writes::<meta::DeleteOptions>(DeleteOptions {
        grace_period_seconds: 0,
        preconditions: Preconditions { uid: "x" },
    });
}

#[test]
fn pods_have_kubernetes_names() {
    let conditions = vec![Condition { observed_generation: Some(1), ..condition() }];
    let ended = json!({
        "exitCode": 1, "reason": "x", "message": "x", "startedAt": TIME, "finishedAt": TIME, "containerID": "x",
    });
    let containers = json!([{
        "name": "x", "state": {"running": {"startedAt": TIME}}, "lastState": {"terminated": ended},
        "ready": true, "started": true, "restartCount": 1, "image": "x", "imageID": "x", "containerID": "x",
        "volumeMounts": [{"name": "x", "mountPath": "x", "readOnly": true, "recursiveReadOnly": "Disabled"}],
        "resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "1"}}, "allocatedResources": {"cpu": "1"},
        "user": {"linux": {"uid": 1, "gid": 1, "supplementalGroups": [1]}},
    }]);
    let terms = json!({"nodeSelectorTerms": []});
    assert_reads::<core::Pod, Pod>(json!({
        "metadata": {"name": "x"},
        "spec": {
            "readinessGates": [{"conditionType": "example.com/gate"}], "nodeSelector": {"x": "x"},
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
            "tolerations": [{"key": "x", "operator": "Exists", "value": "x", "effect": "NoExecute"}],
        },
        "status": {
            "phase": "Running", "reason": "x", "message": "x", "observedGeneration": 1, "conditions": conditions,
            "hostIP": "x", "hostIPs": [{"ip": "x"}], "podIP": "x", "podIPs": [{"ip": "x"}], "startTime": TIME,
            "initContainerStatuses": containers, "containerStatuses": containers,
            "ephemeralContainerStatuses": containers,
        },
    }));
    let (containers, ips) =
        (|| Some(document(&containers).parse().unwrap()), || Edit::Set(Replace(vec![Ip { ip: x() }])));
    let status = PodStatusPatch {
        phase: Some(Phase::Running),
        reason: Edit::Set(x()),
        message: Edit::Set(x()),
        observed_generation: Some(1),
        conditions,
        host_ip: Some(x()),
        host_ips: ips(),
        pod_ip: Edit::Set(x()),
        pod_ips: ips(),
        start_time: Some(WALL),
        init_container_statuses: containers(),
        container_statuses: containers(),
        ephemeral_container_statuses: containers(),
    };
    assert_writes::<core::Pod>(StatusPatch { metadata: Metadata::named("x"), status: &status });
    let tolerations = &[Toleration { operator: "x", effect: "x" }];
    let spec = MirrorPodSpec { local: spec::PodSpec { node_name: Some(x()), ..Default::default() }, tolerations };
    assert_writes::<core::Pod>(MirrorPod { metadata: Metadata::named("x"), spec });
    assert_reads::<node::v1::RuntimeClass, RuntimeClass>(json!({"handler": "x"}));
}

#[test]
fn nodes_and_leases_have_kubernetes_names() {
    let resources = || NodeResources::from([(x(), x())]);
    let addresses = ["InternalIP", "ExternalIP", "Hostname", "InternalDNS", "ExternalDNS"];
    let addresses = json!(addresses.map(|kind| json!({"type": kind, "address": "x"})));
    assert_reads::<core::Node, Node>(json!({
        "metadata": {"name": "x"},
        "spec": {"podCIDRs": ["x"], "taints": [{"key": "x", "value": "x", "effect": "NoExecute"}]},
        "status": {
            "conditions": [condition()], "addresses": addresses, "capacity": resources(), "allocatable": resources(),
            "volumesInUse": ["x"], "volumesAttached": [{"name": "x"}],
        },
    }));
    let images = [ContainerImage { names: vec![x()], size_bytes: 1 }];
    let status = NodeStatusPatch {
        capacity: resources(),
        allocatable: resources(),
        conditions: vec![Condition { last_heartbeat_time: Some(WALL), ..condition() }],
        addresses: Some(Addresses::OfNewNode(document(&addresses).parse().unwrap())),
        daemon_endpoints: DaemonEndpoints { kubelet_endpoint: DaemonEndpoint { port: 1 } },
        node_info: NodeSystemInfo {
            machine_id: x(),
            system_uuid: x(),
            boot_id: "x",
            kernel_version: x(),
            os_image: x(),
            container_runtime_version: "x",
            kubelet_version: "x",
            operating_system: "x",
            architecture: "x",
        },
        images: Some(&images),
        runtime_handlers: vec![RuntimeHandler { name: "x", features: Default::default() }],
        features: Some(Default::default()),
    };
    let taints = ["x=x:NoSchedule".parse().unwrap()];
    let spec = NewNodeSpec { taints: &taints, provider_id: Some("x") };
    assert_writes::<core::Node>(NewNode { metadata: Metadata::named("x"), spec, status });
    let spec =
        LeaseSpec { holder_identity: "x", lease_duration_seconds: 1, renew_time: "1970-01-01T00:00:01.123456Z".into() };
    assert_writes::<coordination::v1::Lease>(Lease { metadata: Metadata::named("x"), spec });
}

#[test]
fn events_have_kubernetes_names() {
    assert_writes::<core::Event>(NewEvent {
        metadata: Metadata::named("x"),
        involved_object: &reference(),
        r#type: EventType::Normal,
        reason: "x",
        message: "x",
        source: EventSource { component: "x", host: "x" },
        reporting_component: "x",
        reporting_instance: "x",
        first_timestamp: WALL,
        last_timestamp: WALL,
        count: 1,
    });
    assert_writes::<core::Event>(EventPatch { count: 1, last_timestamp: WALL });
}

#[test]
fn services_and_volumes_have_kubernetes_names() {
    let ports = json!([{"name": "x", "port": 1, "protocol": "x"}]);
    assert_reads::<core::Service, Service>(json!({"spec": {"clusterIP": "x", "ports": ports}}));
    let (size, secret) = (json!({"storage": "1Gi"}), json!({"namespace": "x", "name": "x"}));
    assert_reads::<core::PersistentVolumeClaim, PersistentVolumeClaim>(json!({
        "metadata": {"uid": "x", "resourceVersion": "x", "ownerReferences": [{"uid": "x", "controller": true}]},
        "spec": {"volumeName": "x"},
        "status": {
            "phase": "Bound", "capacity": size, "allocatedResources": size, "conditions": [{"type": "x"}],
            "allocatedResourceStatuses": {"storage": "NodeResizePending"},
        },
    }));
    let requirements = json!([{"key": "x", "operator": "In", "values": ["x"]}]);
    let term = json!({"matchExpressions": requirements, "matchFields": requirements});
    assert_reads::<core::PersistentVolume, PersistentVolume>(json!({"spec": {
        "claimRef": {"uid": "x"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}, "volumeMode": "Block",
        "local": {"path": "x"}, "hostPath": {"path": "x", "type": "x"}, "capacity": size,
        "accessModes": ["ReadWriteOnce"], "mountOptions": ["x"],
        "csi": {
            "driver": "x", "volumeHandle": "x", "fsType": "x", "volumeAttributes": {"x": "x"},
            "nodeStageSecretRef": secret, "nodePublishSecretRef": secret, "nodeExpandSecretRef": secret,
        },
    }}));
}

#[test]
fn csis_objects_have_kubernetes_names() {
    assert_reads::<storage::v1::CSIDriver, CsiDriver>(json!({"spec": {
        "attachRequired": true, "podInfoOnMount": true, "requiresRepublish": true, "fsGroupPolicy": "File",
        "volumeLifecycleModes": ["Ephemeral"], "tokenRequests": [{"audience": "x", "expirationSeconds": 1}],
    }}));
    assert_reads::<storage::v1::VolumeAttachment, VolumeAttachment>(json!({
        "metadata": {"name": "x"},
        "status": {"attached": true, "attachmentMetadata": {"x": "x"}, "attachError": {"message": "x"}},
    }));
    let driver = json!({"name": "x", "nodeID": "x", "topologyKeys": ["x"], "allocatable": {"count": 1}});
    assert_reads::<storage::v1::CSINode, CsiNode>(json!({"metadata": {"name": "x"}, "spec": {"drivers": [driver]}}));
    assert_writes::<core::NodeStatus>(VolumesInUsePatch { volumes_in_use: vec!["x"] });
}

#[test]
fn certificates_tokens_and_reviews_have_kubernetes_names() {
    type Csr = certificates::v1::CertificateSigningRequest;
    let spec = CertificateRequestSpec { request: Blob(x().into()), signer_name: "x", usages: &["x"] };
    assert_writes::<Csr>(NewCertificateRequest { metadata: Metadata::named("x"), spec });
    assert_reads::<Csr, CertificateRequest>(json!({"status": {"conditions": [condition()], "certificate": "eA=="}}));

    let bound_object_ref = ObjectReference::new("Pod", "", "x", "x");
    let spec = TokenRequestSpec { audiences: vec![x()], expiration_seconds: 1, bound_object_ref };
    assert_writes::<authentication::v1::TokenRequest>(NewTokenRequest { spec });
    let mut granted = json!({"spec": {"expirationSeconds": 1}, "status": {"token": "x"}});
    assert_eq!(json!(document(&granted).parse::<TokenRequest>().unwrap()), granted);
    // k8s-openapi requires this one, which podward does not read.
    granted["status"]["expirationTimestamp"] = json!(TIME);
    assert_writes::<authentication::v1::TokenRequest>(granted);

    assert_writes::<authentication::v1::TokenReview>(NewTokenReview { spec: TokenReviewSpec { token: "x" } });
    let user = json!({"username": "x", "uid": "x", "groups": ["x"], "extra": {"x": ["x"]}});
    assert_reads::<authentication::v1::TokenReview, TokenReview>(
        json!({"status": {"authenticated": true, "user": user}}),
    );

    let resource_attributes =
        ResourceAttributes { verb: "x", version: "x", resource: "x", subresource: "x", name: "x" };
    let (groups, extra) = (&[x()], &[(x(), vec![x()])].into());
    let spec = AccessReviewSpec { user: "x", uid: "x", groups, extra, resource_attributes };
    assert_writes::<authorization::v1::SubjectAccessReview>(NewAccessReview { spec });
    assert_reads::<authorization::v1::SubjectAccessReview, AccessReview>(json!({"status": {"allowed": true}}));
}

#[test]
fn a_parse_error_quotes_no_secret() {
    let secret = json!({"metadata": {"name": "x", "namespace": "x"}, "type": "Opaque", "data": "hunter2"});
    let errors = [document(&secret).parse::<spec::Secret>().err(), Document::from_text("hunter2").err()];
    assert!(errors.map(Option::unwrap).iter().all(|error| !format!("{error} {error:?}").contains("hunter2")));
}
