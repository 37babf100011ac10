//! What a pod is given from the API server.

use serde_json::{Value, json};

use crate::harness::*;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[test]
fn config_maps_and_secrets_are_awaited_kept_fresh_and_never_on_disk() {
    on_cluster(|_, plane, agent| {
        let kube = &plane.kube;
        // The machine's own object of that name is not the cluster's.
        agent.put("own", &[secret("keys", json!({"PASSWORD": "local"}))]);
        let app =
            workload("app").mounting(&["settings", "keys"]).with(json!({"envFrom": [{"secretRef": {"name": "keys"}}]}));
        let app = app.readiness(exec(&["sh", "-c", "cat /keys/PASSWORD; test -e /settings/ready"]));
        let pod = manifest("fed").volume("settings", json!({"configMap": {"name": "settings", "optional": true}}));
        let pod = kube.add(pod.volume("keys", json!({"secret": {"secretName": "keys"}})).app(app));
        let missing = "Secret default/keys does not exist; create it in the cluster";
        pod.wait_until("the cause", |status| status.container("app").waiting_message().contains(missing));
        kube.wait_for_event("fed", "FailedMount", 1);

        kube.apply(&[secret("keys", json!({"PASSWORD": "hunter2hunter2"}))]);
        assert_contains(kube.wait_for_event("fed", "Unhealthy", 1), &["[secret]"]);
        assert_eq!(kube.sh("fed", "echo $PASSWORD"), "hunter2hunter2\n");
        kube.apply(&[
            config_map("settings", json!({"ready": "1"})),
            secret("keys", json!({"PASSWORD": "swordfish99"})),
        ]);
        pod.wait_until_ready();
        wait_until("the edit", || kube.sh("fed", "cat /keys/PASSWORD") == "swordfish99");

        ["hunter2hunter2", "swordfish99"].iter().for_each(|value| assert_nowhere(agent, value));
        // Each tmpfs is a file system of its own, so this searches only what would be on disk.
        let on_disk = output_of("find", &[paths::ROOT_DIR, "-xdev", "-type", "f", "-exec", "cat", "{}", "+"]);
        assert!(on_disk.contains("fed") && !on_disk.contains("swordfish99") && !on_disk.contains("c3dvcmRmaXNoOTk"));
    });
}

#[test]
fn a_pod_finds_the_cluster_and_its_token_is_renewed() {
    on_cluster(|_, plane, agent| {
        let kube = &plane.kube;
        kube.ask("create service clusterip my-db --tcp=5432 --clusterip=10.96.0.77");
        let token = json!({"serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": 600}});
        let pod = manifest("member").volume("vault", json!({"projected": {"sources": [token]}}));
        let pod = pod.with(json!({"securityContext": {"runAsUser": 1000}})).app(workload("app").mounting(&["vault"]));
        let pod = kube.start(pod);
        let seen =
            kube.sh("member", &format!("env; cat /etc/resolv.conf {ACCOUNT}/ca.crt; stat -Lc '%u %a' /vault/token"));
        assert_contains(&seen, &["KUBERNETES_SERVICE_HOST=10.96.0.1\n", "MY_DB_PORT=tcp://10.96.0.77:5432\n"]);
        assert_contains(&seen, &[CLUSTER_DNS, "default.svc.cluster.local", "BEGIN CERTIFICATE", "1000 600"]);
        kube.start(plain_manifest("unlinked").with(json!({"enableServiceLinks": false})));
        assert_eq!(kube.sh("unlinked", "echo $KUBERNETES_SERVICE_PORT $MY_DB_PORT"), "443\n");

        let owner_of = |token: &str, audiences: &[&str]| {
            let spec = json!({"token": token, "audiences": audiences});
            let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec});
            let answer =
                kube.feed("create --validate=false -o json -f -", &review.to_string()).expect("it is reviewed");
            serde_json::from_str::<Value>(&answer).unwrap()["status"]["user"].to_string()
        };
        let read = |file: &str| kube.sh("member", &format!("cat {file}"));
        let (first, uid) = (read("/vault/token"), pod.status().uid().to_owned());
        assert_contains(owner_of(&first, &["vault"]), &["system:serviceaccount:default:default", &uid]);
        assert_contains(owner_of(&read(&format!("{ACCOUNT}/token")), &[]), &[&uid]);

        // No token lives for less than ten minutes, so this one is aged by hand.
        agent.kill();
        let file = pod.folder().unwrap().join("files/supplies/supplies.json");
        let mut supplies: Value = serde_json::from_str(&paths::read(&file)).unwrap();
        let soon = jiff::Timestamp::now() + std::time::Duration::from_secs(5);
        supplies["tokens"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|token| token["renewAt"] = json!(soon.to_string()));
        std::fs::write(file, supplies.to_string()).unwrap();
        agent.restart();
        let second = wait_for("a new token", || Some(read("/vault/token")).filter(|token| *token != first));
        assert_contains(owner_of(&second, &["vault"]), &[&uid]);
        assert_nowhere(agent, &second);
    });
}

#[test]
fn a_pull_secret_and_a_runtime_class_come_from_the_cluster() {
    on_cluster(|_, plane, _| {
        let (kube, registry, image) = (&plane.kube, Registry::start_with_password(), Registry::reference("private:1"));
        registry.push(&Image::named(&image).with_file("mark", "private"));
        let (server, user, password) = (Registry::reference(""), Registry::USER, Registry::PASSWORD);
        kube.ask(&format!(
            "create secret docker-registry login --docker-server={server} --docker-username={user} --docker-password={password}"
        ));
        let class = |name, handler| json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": handler});
        kube.apply(&[class("usual", "runc"), class("exotic", "absent")]);
        let pod =
            manifest("private").with(json!({"imagePullSecrets": [{"name": "login"}], "runtimeClassName": "usual"}));
        kube.start(pod.app(workload("app").image(&image)));
        kube.wait_for_event("private", "Pulled", 1);
        kube.add(plain_manifest("exotic").with(json!({"runtimeClassName": "exotic"})));
        assert_contains(kube.wait_for_event("exotic", "FailedCreatePodSandBox", 1), &["no runtime for \"absent\""]);
    });
}

#[test]
fn host_path_and_local_volumes_are_mounted_and_an_nfs_volume_says_why_not() {
    on_cluster(|_, plane, _| {
        let kube = &plane.kube;
        let folder = |name| format!("{}/{name}", paths::SCRATCH);
        paths::write("local/seed", "local");
        let local_to = |node| {
            let term =
                json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
            json!({"local": {"path": folder("local")}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
        };
        let provide = |name, mut volume: Value| {
            (volume["capacity"], volume["accessModes"]) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
            kube.apply(&[object("PersistentVolume", name, json!({"spec": volume}))]);
        };
        provide("host", json!({"hostPath": {"path": folder("host"), "type": "DirectoryOrCreate"}}));
        provide("local", local_to(NODE_NAME));
        provide("nfs", json!({"nfs": {"server": "files.example.com", "path": "/"}}));
        kube.apply(&["host", "local", "elsewhere", "nfs"].map(|name| {
            let mut claim = claim_spec();
            claim["volumeName"] = json!(name);
            object("PersistentVolumeClaim", name, json!({"spec": claim}))
        }));
        let claiming = |pod, names: &[&str]| {
            let pod =
                manifest(pod).with(json!({"securityContext": {"fsGroup": 2000}})).app(workload("app").mounting(names));
            names.iter().fold(pod, |pod, name| pod.volume(name, json!({"persistentVolumeClaim": {"claimName": name}})))
        };
        kube.start(claiming("stateful", &["host", "local"]));
        assert_eq!(kube.sh("stateful", "cp /local/seed /host; stat -c %g /local /host"), "2000\n0\n");
        kube.sh("stateful", "chmod 600 /local/seed");
        kube.ask(&format!("debug stateful --profile=general --image={WORKLOAD_IMAGE} -c helper -- true"));
        kube.pod("stateful").wait_for_state("helper", "terminated Completed 0");
        assert_eq!(kube.sh("stateful", "stat -c %a /local/seed"), "600\n");
        kube.ask("delete pod stateful");
        assert_eq!(["host", "local"].map(|name| paths::read(folder(name) + "/seed")), ["local", "local"]);

        // Bound past the scheduler, a pod must not get this machine's folder of the same name.
        kube.add(claiming("stray", &["elsewhere"]).with(json!({"nodeName": NODE_NAME})));
        assert_contains(kube.wait_for_event("stray", "FailedMount", 1), &["claim elsewhere", "not bound"]);
        provide("elsewhere", local_to("other"));
        kube.wait_for_items("events --field-selector involvedObject.name=stray,reason=FailedMount", |events| {
            events.into_iter().find(|event| event["message"].to_string().contains("belongs to another node"))
        });
        let pod = kube.add(claiming("attached", &["nfs"]));
        pod.wait_until("the cause", |status| {
            status.container("app").waiting_message().contains("PersistentVolume nfs")
        });
        assert_contains(kube.wait_for_event("attached", "FailedMount", 1), &["only csi, local and hostPath"]);
        kube.ask("delete pod attached --timeout=60s");
    });
}
