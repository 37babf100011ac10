//! Kinds, metadata, and the kinds other than Pod.

use serde_json::json;

use super::pods::assert_cases;
use super::{SHOP, assert_says, clean, loaded, messages, pod};
use crate::spec::{Blob, Object};

fn workload(version: &str, kind: &str, spec: &str, pod_spec: &str) -> String {
    let template =
        format!("{{metadata: {{labels: {{app: a}}}}, spec: {{containers: [{{name: c, image: i}}], {pod_spec}}}}}");
    format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: w}}, spec: {{template: {template}, {spec}}}}}")
}

fn apps(kind: &str, spec: &str) -> String {
    workload("apps/v1", kind, &format!("selector: {{matchLabels: {{app: a}}}}, {spec}"), "")
}

fn job(spec: &str) -> String {
    workload("batch/v1", "Job", spec, "restartPolicy: Never")
}

fn core(kind: &str, fields: &str) -> String {
    format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: o}}, {fields}}}")
}

#[test]
fn every_workload_kind_runs_its_template_once_by_default() {
    let mut texts =
        ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"].map(|kind| (kind, apps(kind, ""))).to_vec();
    texts.push(("ReplicationController", workload("v1", "ReplicationController", "", "")));
    for (kind, text) in texts {
        let object = clean(text).remove(0);
        let spec = &object.workload().unwrap().spec;
        assert_eq!((object.key().to_string(), spec.replicas), (format!("{kind} default/w"), 1));
        assert_eq!(spec.pod_management_policy.is_some(), kind == "StatefulSet");
    }
}

#[test]
fn a_jobs_counts_default_as_in_kubernetes() {
    for (spec, completions, parallelism) in
        [("", Some(1), 1), ("completions: 5", Some(5), 1), ("parallelism: 3", None, 3)]
    {
        let Object::Job(job) = clean(job(spec)).remove(0) else { panic!("not a Job") };
        assert_eq!((job.spec.completions, job.spec.parallelism, job.spec.backoff_limit), (completions, parallelism, 6));
    }
}

#[test]
fn a_claim_template_replaces_a_volume_of_its_name() {
    let with_volume = SHOP.replace(
        "      containers:\n      - name: db",
        "      volumes: [{name: data}]\n      containers:\n      - name: db",
    );
    assert_ne!(with_volume, SHOP);
    assert_eq!(clean(with_volume), clean(SHOP));
}

#[test]
fn string_data_wins_over_data() {
    let Object::Secret(secret) = clean(core("Secret", "data: {a: eA==, b: eA==}, stringData: {b: z, c: }")).remove(0)
    else {
        panic!("not a Secret")
    };
    assert_eq!(secret.data.into_values().map(|Blob(bytes)| bytes).collect::<Vec<_>>(), [&b"x"[..], b"z", b""]);
}

#[test]
fn items_of_a_typed_list_need_no_kind() {
    let item = pod("", "").replace("apiVersion: v1, kind: Pod, ", "");
    assert_eq!(clean(format!("{{apiVersion: v1, kind: PodList, items: [{item}]}}")), clean(pod("", "")));
    assert_says(&format!("{{apiVersion: v1, kind: List, items: [{item}]}}"), "items[0].kind: the document has no kind");
}

#[test]
fn harmless_kinds_share_one_notice_and_a_fault_costs_only_its_object() {
    let others = ["ServiceAccount", "LimitRange", "Node"].map(|kind| core(kind, "spec: {any: thing}")).join("\n---\n");
    let foreign = workload("batch.volcano.sh/v1alpha1", "Job", "", "");
    let loaded = loaded([others, pod("", ""), core("ConfigMap", "date: {}"), foreign].join("\n---\n"));
    assert_eq!((loaded.objects.len(), loaded.documents), (1, 6));
    let [notice, error, warning] = &messages(&loaded)[..] else { panic!("{:#?}", messages(&loaded)) };
    assert!(notice.contains(r#"notice: kind: skipped ServiceAccount "o", LimitRange "o", Node "o""#), "{notice}");
    assert!(warning.contains(r#"warning: kind: skipped Job "w""#), "{warning}");
    assert!(error.ends_with("did you mean \"data\"?"), "{error}");
}

#[test]
fn faults_of_kind_and_metadata() {
    assert_says(&apps("Deployment", "").replace("apps/v1", "extensions/v1beta1"), "retired extensions/v1beta1; write");
    assert_says(&apps("Deployment", "").replace("apps/v1", "v1"), "write apiVersion: apps/v1");
    assert_says(&apps("Deploymnet", ""), "did you mean \"Deployment\"?");
    assert_says(&pod("", "").replace("Pod", "pod"), "did you mean \"Pod\"?");
    assert_says(&pod("", "").replace("apiVersion: v1,", ""), "no apiVersion");
    let cases = r#"
        namespace: a => metadata.name: a required field
        name: ../p => not a valid name
        name: p, namespace: a.b => not a valid name
        name: p, labels: {a: 1} => put the value in quotes
        name: p, labels: {a: "b c"} => not a valid label value
        name: p, annotations: {a/b/c: d} => metadata.annotations["a/b/c"]: the key is not a valid key
        name: p, annotations: {container.apparmor.security.beta.kubernetes.io/x: unconfined} => no container "x"
        generateName: web- => notice: metadata.generateName: no suffix is generated, so the name is "web"
    "#;
    assert_cases(|metadata| pod("", "").replace("name: p", metadata), cases);
}

#[test]
fn faults_of_workloads() {
    let deployments = "
        replicas: 1001 => use 0 to 1000
        strategy: {type: OnDelete} => not a supported value
        strategy: {type: Recreate, rollingUpdate: {maxSurge: 1}} => the type is Recreate
        strategy: {rollingUpdate: {maxSurge: 0%, maxUnavailable: 0}} => could never begin
        strategy: {rollingUpdate: {maxUnavailable: 101%}} => at most 100%
        strategy: {rollingUpdate: {maxSurge: '1'}} => without quotes
        strategy: {rollingUpdate: {maxSurge: -1}} => out of range
        minReadySeconds: 5, progressDeadlineSeconds: 5 => greater than minReadySeconds
        serviceName: a => unknown field
    ";
    assert_cases(|spec| apps("Deployment", spec), deployments);
    assert_eq!(clean(apps("DaemonSet", "updateStrategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}")).len(), 1);
    let stateful_sets = "
        updateStrategy: {rollingUpdate: {maxUnavailable: 0}} => could never begin
        ordinals: {start: 1} => numbers a StatefulSet's pods from 0
        persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete} => data stays
        volumeClaimTemplates: [{metadata: {name: a}}, {metadata: {name: a}}] => is used twice
    ";
    assert_cases(|spec| apps("StatefulSet", spec), stateful_sets);
    let selectors = "
        replicas: 1 => spec.selector: a required field
        selector: {matchLabels: {}} => selects nothing in particular
        selector: {matchLabels: {app: b}} => does not match the template's labels
        selector: {matchExpressions: [{key: app, operator: NotIn, values: [a]}]} => does not match
        selector: {matchExpressions: [{key: tier, operator: Exists}]} => does not match
        selector: {matchExpressions: [{key: app, operator: In}]} => do not suit the operator
    ";
    assert_cases(|spec| workload("apps/v1", "ReplicaSet", spec, ""), selectors);
    let templates = "restartPolicy: Never => always restart\nactiveDeadlineSeconds: 5 => cannot have a deadline";
    assert_cases(|pod_spec| workload("v1", "ReplicationController", "selector: {app: a}", pod_spec), templates);
    let jobs = "
        parallelism: 1001 => use 0 to 1000
        parallelism: 2, completionMode: Indexed => set completions
        podFailurePolicy: {rules: [{action: Ignore}]} => needs onExitCodes or onPodConditions
        podFailurePolicy: {rules: [{action: Count, onExitCodes: {operator: In, values: [0]}}]} => 0 is no failure
        podFailurePolicy: {rules: [{action: Count, onExitCodes: {containerName: x, operator: In, values: [1]}}]} => no container
        podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: ConfigIssue}]}]} => notice
        ttlSecondsAfterFinished: -1 => out of range
    ";
    assert_cases(job, jobs);
    assert_says(&workload("batch/v1", "Job", "", ""), "restartPolicy: a Job's pods must be able to end");
}

#[test]
fn faults_of_cron_jobs() {
    let cases = "
        suspend: true => spec.schedule: a required field
        schedule: '61 * * * *' => spec.schedule: \"61 * * * *\" is not a schedule
        schedule: '@daily', timeZone: Mars/Olympus => is not a time zone
        schedule: '@daily', timeZone: ../../etc/passwd => is not a time zone
        schedule: '@daily', timeZone: Local => is not a time zone
        schedule: '@daily', concurrencyPolicy: forbid => did you mean
        schedule: '@daily', failedJobsHistoryLimit: 101 => use 0 to 100
    ";
    let template = "jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}";
    let cron_job = |spec: &str| {
        format!("{{apiVersion: batch/v1, kind: CronJob, metadata: {{name: c}}, spec: {{{template}, {spec}}}}}")
    };
    assert_cases(cron_job, cases);
    assert_says(
        &cron_job("schedule: '@daily'").replace("{name: c}", &format!("{{name: {}}}", "c".repeat(53))),
        "at most 52",
    );
}

#[test]
fn faults_of_data_and_claims() {
    let config_maps = "
        data: {..data: x} => not a valid data key
        data: {.: x} => not a valid data key
        data: {a/b: x} => not a valid data key
        data: {port: 80} => put the value in quotes
        data: {a: x}, binaryData: {a: eA==} => also in data
    ";
    assert_cases(|fields| core("ConfigMap", fields), config_maps);
    assert_says(
        &core("ConfigMap", &format!("data: {}", json!({ "a": "x".repeat((1 << 20) + 1) }))),
        "larger than 1 MiB",
    );
    let secrets = "
        data: {a: plain text} => data.a: the value is not base64; encode it, or put plain text under stringData
        type: kubernetes.io/tls, stringData: {tls.crt: x} => needs the key tls.key
        type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: x} => not a JSON object
    ";
    assert_cases(|fields| core("Secret", fields), secrets);
    let claims = "
        storageClassName: fast, resources: {requests: {storage: 1Gi}} => notice: spec.resources: skipped resources, storageClassName
        volumeMode: Block => error: spec.volumeMode: podward has no block volumes
        dataSource: {name: a} => warning: spec.dataSource
    ";
    assert_cases(|spec| core("PersistentVolumeClaim", &format!("spec: {{{spec}}}")), claims);
}

#[test]
fn a_persistent_volume_is_never_an_error() {
    let folder = |spec: &str| {
        let loaded = loaded(core("PersistentVolume", spec));
        assert!(!loaded.has_errors(), "{:?}", messages(&loaded));
        loaded.objects[0].persistent_volume().unwrap().folder.clone().map(|folder| folder.path)
    };
    assert_eq!(folder("spec: {hostPath: {path: /a, type: Directory}, misspelt: 1}").unwrap(), "/a");
    assert_eq!(folder("spec: {local: {path: /b}}").unwrap(), "/b");
    for spec in ["7", "{nfs: {}}", "{hostPath: {path: /a/..}}", "{hostPath: {path: /a, type: Folder}}"] {
        assert_eq!(folder(&format!("spec: {spec}")), None, "{spec}");
    }
}
