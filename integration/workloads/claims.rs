//! Claims and claim templates: folders that outlive their pods.

use serde_json::json;

use crate::harness::*;

fn claimed(name: &str) -> String {
    paths::read(format!("{}/claims/default/{name}/names", paths::ROOT_DIR))
}

#[test]
fn a_claim_is_waited_for_and_its_data_outlives_pods_and_manifests() {
    on_node(|node| {
        let agent = node.agent();
        let signing = shell("sign", "hostname >> /data/names").mounting(&["data"]);
        let templates = json!([{"metadata": {"name": "data"}, "spec": claim_spec()}]);
        let spec = json!({"replicas": 2, "podManagementPolicy": "Parallel", "volumeClaimTemplates": templates});
        let set = manifest("db").init(signing.clone()).app(workload("app")).template_of("StatefulSet", spec);
        let writer = manifest("writer")
            .restart("Never")
            .with(json!({"securityContext": {"runAsUser": 1000, "fsGroup": 2000}}))
            .volume("data", json!({"persistentVolumeClaim": {"claimName": "store"}}))
            .app(signing);
        agent.put("pods", &[set, writer.object()]);
        let waiting = Pod::named("writer");
        waiting.wait_until("the cause", |pod| pod.container("sign").waiting_message().contains("default/store"));
        agent.put("store", &[object("PersistentVolumeClaim", "store", json!({"spec": claim_spec()}))]);
        waiting.wait_for_phase("Succeeded");
        pods_of::<2>("db").iter().for_each(|pod| drop(pod.wait_until_ready()));

        ["pods", "store"].iter().for_each(|file| agent.remove(file));
        wait_until("no pods", || agent.pods().is_empty());
        assert_eq!(["store", "data-db-0", "data-db-1"].map(claimed), ["writer\n", "db-0\n", "db-1\n"]);

        let checks = [
            ("cat /kept/names /regrouped/names", "writer db-1"),
            ("touch /kept/new", "*Read-only file system"),
            ("stat -c %g /kept/names", "2000"),
            ("stat -c '%g %a' /regrouped /regrouped/names", "3000 2777 3000 664"),
        ];
        let reader = manifest("reader")
            .restart("Never")
            .with(json!({"securityContext": {"fsGroup": 3000}}))
            .volume("kept", json!({"persistentVolumeClaim": {"claimName": "store", "readOnly": true}}))
            .volume("regrouped", json!({"persistentVolumeClaim": {"claimName": "data-db-1"}}))
            .app(checking("app", &checks).mounting(&["kept", "regrouped"]));
        node.assert_all_succeed(&[reader.object()]);
        assert_eq!(claimed("store"), "writer\n");
    });
}
