//! Variables from ConfigMaps, Secrets and the downward API.

use serde_json::{Value, json};

use crate::harness::*;

fn from(name: &str, source: &str, reference: Value) -> Value {
    json!({"name": name, "valueFrom": {source: reference}})
}

#[test]
fn every_source_reaches_the_container_and_the_later_one_wins() {
    on_node(|node| {
        let resource = |name, reference| from(name, "resourceFieldRef", reference);
        let env = json!([
            {"name": "EARLY", "value": "$(LATE) $(PATH) $(COLOUR)"},
            {"name": "LATE", "value": "late"},
            {"name": "SIZE", "value": "own"},
            from("RAW", "configMapKeyRef", json!({"name": "settings", "key": "TEMPLATE"})),
            from("PASSWORD", "secretKeyRef", json!({"name": "login", "key": "password"})),
            from("NO_KEY", "secretKeyRef", json!({"name": "login", "key": "absent", "optional": true})),
            from("NO_MAP", "configMapKeyRef", json!({"name": "absent", "key": "a", "optional": true})),
            {"name": "URL", "value": "db://$(db_user):$(PASSWORD)"},
            field_variable("NAME", "metadata.name"),
            field_variable("SPACE", "metadata.namespace"),
            field_variable("ID", "metadata.uid"),
            field_variable("LABEL", "metadata.labels['tier']"),
            field_variable("NOTE", "metadata.annotations['note']"),
            field_variable("NODE", "spec.nodeName"),
            field_variable("ACCOUNT", "spec.serviceAccountName"),
            field_variable("HOST_IP", "status.hostIP"),
            field_variable("HOST_IPS", "status.hostIPs"),
            field_variable("POD_IP", "status.podIP"),
            field_variable("POD_IPS", "status.podIPs"),
            resource("CORES", json!({"resource": "requests.cpu"})),
            resource("MILLIS", json!({"resource": "requests.cpu", "divisor": "1m"})),
            resource("MEBIS", json!({"resource": "limits.memory", "divisor": "1Mi"})),
            resource("BYTES", json!({"resource": "requests.memory"})),
            resource("ALL_CORES", json!({"resource": "limits.cpu"})),
            resource("OTHERS", json!({"resource": "limits.memory", "containerName": "first", "divisor": "1Mi"})),
        ]);
        let env_from = json!([
            {"configMapRef": {"name": "settings"}},
            {"configMapRef": {"name": "overrides"}},
            {"secretRef": {"name": "login"}, "prefix": "db_"},
            {"secretRef": {"name": "absent", "optional": true}},
        ]);
        let (node_addresses, cores) =
            (format!("{NODE_ADDRESS} {NODE_ADDRESS}"), output_of("getconf", &["_NPROCESSORS_ONLN"]));
        let checks = [
            ("echo $COLOUR $SHAPE $SIZE $db_user $URL", "red square own ann db://ann:sesame"),
            ("echo $EARLY $RAW", "$(LATE) $(PATH) red $(COLOUR)"),
            ("echo ${NO_KEY-unset} ${NO_MAP-unset} ${BINARY-unset}", "unset unset unset"),
            ("echo $NAME $SPACE $LABEL $NOTE $NODE $ACCOUNT", "env shop back hello node robot"),
            ("echo $ID", "????????-????-????-????-????????????"),
            ("echo $HOST_IP $HOST_IPS", &node_addresses),
            ("ip -o address show eth0 | grep -c \" $POD_IP/\"; [ $POD_IP = $POD_IPS ] && echo same", "1 same"),
            ("echo $CORES $MILLIS $MEBIS $BYTES $OTHERS", "1 250 64 67108864 48"),
            ("echo $ALL_CORES", cores.trim()),
        ];
        let resources = json!({"requests": {"cpu": "250m"}, "limits": {"memory": "64Mi"}});
        let first = shell("first", "[ '$(SHAPE)' = round ]")
            .with(json!({"envFrom": [env_from[0]], "resources": {"limits": {"memory": "48Mi"}}}));
        let pod = manifest("env")
            .restart("Never")
            .metadata(json!({"labels": {"tier": "back"}, "annotations": {"note": "hello"}}))
            .with(json!({"serviceAccountName": "robot"}))
            .init(first)
            .app(checking("app", &checks).with(json!({"env": env, "envFrom": env_from, "resources": resources})));
        let data = json!({"COLOUR": "red", "SHAPE": "round", "SIZE": "big", "TEMPLATE": "$(COLOUR)"});
        let mut objects = vec![
            pod.object(),
            object("ConfigMap", "settings", json!({"data": data, "binaryData": {"BINARY": "AAE="}})),
            config_map("overrides", json!({"SHAPE": "square"})),
            secret("login", json!({"user": "ann", "password": "sesame"})),
        ];
        objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = json!("shop"));
        objects.insert(0, secret("login", json!({"user": "of another namespace"})));
        node.assert_all_succeed(&objects);
    });
}

#[test]
fn a_pod_says_which_object_or_key_it_lacks_and_starts_when_that_appears() {
    on_node(|node| {
        let agent = node.agent();
        let env = json!({"env": [from("MODE", "configMapKeyRef", json!({"name": "settings", "key": "mode"}))]});
        let pod = manifest("patient").volume("login", json!({"secret": {"secretName": "login"}}));
        let pod = agent.add(pod.app(workload("app").with(env).mounting(&["login"])));
        let wait_for_cause = |state: &str, cause: &str| {
            let status = pod.wait_until(cause, |pod| pod.container("app").waiting_message().contains(cause));
            assert_eq!((status.phase(), &*status.container("app").state()), ("Pending", state));
        };
        wait_for_cause("waiting ContainerCreating", "Secret default/login does not exist");
        agent.put("login", &[secret("login", json!({"user": "ann"}))]);
        wait_for_cause("waiting CreateContainerConfigError", "ConfigMap default/settings does not exist");
        agent.put("settings", &[config_map("settings", json!({"other": "1"}))]);
        wait_for_cause("waiting CreateContainerConfigError", "has no key \"mode\"");
        agent.put("settings", &[config_map("settings", json!({"mode": "old"}))]);
        pod.wait_until_ready();
        assert_eq!(pod.inside("app", "echo $MODE `cat /login/user`"), "old ann");

        // A variable changes only with its container, and a mounted file outlasts its Secret.
        agent.put("settings", &[config_map("settings", json!({"mode": "new"}))]);
        agent.remove("login");
        agent.wait_for_event("volume_stale");
        pod.assert_never("app signal");
        pod.exit("app", 1);
        pod.wait_for_restart("app", 1);
        assert_eq!(pod.inside("app", "echo $MODE `cat /login/user`"), "new ann");
    });
}
