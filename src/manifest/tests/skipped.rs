//! What podward goes without: a warning if that changes how the application works, and otherwise a notice.

use super::file_sets::read_folder;
use super::{assert_says, loaded, messages, pod};

fn object(version: &str, kind: &str, fields: &str) -> String {
    format!("---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: o}}, {fields}}}\n")
}

#[test]
fn a_kind_is_a_warning_unless_it_is_known_to_change_nothing() {
    for (version, kind, fields, severity) in [
        ("networking.k8s.io/v1", "Ingress", "", "warning"),
        ("networking.k8s.io/v1", "NetworkPolicy", "", "warning"),
        ("gateway.networking.k8s.io/v1", "HTTPRoute", "", "warning"),
        ("autoscaling/v2", "HorizontalPodAutoscaler", "", "warning"),
        ("cert-manager.io/v1", "Certificate", "", "warning"),
        ("iam.example.com/v1", "Role", "", "warning"),
        ("rbac.authorization.k8s.io/v1", "Role", "", "notice"),
        ("policy/v1", "PodDisruptionBudget", "", "notice"),
        ("v1", "ServiceAccount", "", "notice"),
        ("v1", "LimitRange", "spec: {limits: [{default: {cpu: 1}}]}", "warning"),
        ("v1", "LimitRange", "spec: {limits: [{type: PersistentVolumeClaim, min: {storage: 1}}]}", "notice"),
        ("node.k8s.io/v1", "RuntimeClass", "handler: runsc", "warning"),
        ("node.k8s.io/v1", "RuntimeClass", "handler: o", "notice"),
    ] {
        let messages = messages(&loaded(object(version, kind, fields)));
        let expected = format!("{severity}: kind: skipped {kind} \"o\": ");
        assert!(messages.len() == 1 && messages[0].contains(&expected), "{version} {kind} {fields}: {messages:?}");
    }
}

#[test]
fn kinds_that_lose_the_same_share_a_warning() {
    let messages =
        messages(&loaded(["Issuer", "Ingress", "Widget"].map(|kind| object("a.k8s.io/v1", kind, "")).concat()));
    let [custom, ingress] = &messages[..] else { panic!("{messages:#?}") };
    assert!(custom.contains("Issuer \"o\", Widget \"o\"") && ingress.contains("no request is routed"), "{messages:#?}");
}

#[test]
fn a_field_whose_loss_shows_is_a_warning() {
    for (kind, spec, path) in [
        ("PersistentVolumeClaim", "selector: {matchLabels: {a: b}}", "selector"),
        ("PersistentVolumeClaim", "accessModes: [ReadWriteOncePod]", "accessModes[0]"),
        ("PersistentVolume", "hostPath: {path: /a}, mountOptions: [ro]", "mountOptions"),
        ("Service", "type: LoadBalancer, ports: [{port: 80}], loadBalancerIP: 192.0.2.9", "loadBalancerIP"),
    ] {
        let said = messages(&loaded(object("v1", kind, &format!("spec: {{{spec}}}")))).concat();
        assert!(said.contains(&format!("warning: spec.{path}: ")), "{said}");
    }
}

#[test]
fn helms_annotations_are_said_to_have_no_effect() {
    let annotated = |annotation| pod("", "").replace("name: p", &format!("name: p, annotations: {{{annotation}}}"));
    for (annotation, expected) in [
        ("helm.sh/hook: test", "--skip-tests"),
        ("helm.sh/hook: test-success", "--skip-tests"),
        ("helm.sh/hook: 'pre-install, pre-delete'", "in no order"),
        ("helm.sh/hook: 'pre-delete, post-delete'", "applied now"),
        ("helm.sh/resource-policy: keep", "with a claim its data"),
    ] {
        assert_says(&annotated(annotation), expected);
    }
}

#[test]
fn replicas_that_share_a_host_port_are_a_warning() {
    let said = |version, kind, spec: &str, pod_spec: &str, port: &str| {
        let pod_spec =
            format!("{{containers: [{{name: c, image: i, ports: [{{containerPort: 80, {port}}}]}}], {pod_spec}}}");
        let spec = format!("spec: {{template: {{metadata: {{labels: {{a: b}}}}, spec: {pod_spec}}}, {spec}}}");
        messages(&read_folder(&[("f.yaml", &object(version, kind, &spec))], None)).concat()
    };
    let replicas = |spec, pod_spec, port| said("v1", "ReplicationController", spec, pod_spec, port);
    let job = |spec| said("batch/v1", "Job", spec, "restartPolicy: Never", "hostPort: 81");
    assert!(replicas("replicas: 2", "", "hostPort: 81").contains("warning: spec.replicas: only one of the 2 pods"));
    assert!(replicas("replicas: 2", "hostNetwork: true", "").contains("host port 80"));
    assert!(job("parallelism: 3").contains("warning: spec.parallelism"));
    let fine =
        [replicas("", "", "hostPort: 81"), replicas("replicas: 2", "", ""), job("parallelism: 3, completions: 1")];
    assert_eq!(fine, [""; 3]);
}
