//! The certificate of port 10250, and the authority behind its callers.

use std::fs;

use serde_json::json;

use crate::harness::*;

/// Whether the port shows a certificate of that authority, and lets the caller in.
fn answers(authority: &Authority, caller: &KeyFiles) -> bool {
    let mut curl = std::process::Command::new(paths::program("curl"));
    curl.args(["--silent", "--fail", "--noproxy", "*", "--cacert", &authority.files.certificate]);
    curl.args(["--cert", &caller.certificate, "--key", &caller.key, &format!("https://{NODE_ADDRESS}:10250/healthz")]);
    curl.output().expect("curl starts").status.success()
}

#[test]
fn changed_files_count_at_once_and_a_bad_one_leaves_the_last_good_one() {
    on_node(|node| {
        let (old, new) = (Authority::new("old"), Authority::new("new"));
        let (old_caller, new_caller) = (old.issue("old-caller", "test", &[]), new.issue("new-caller", "test", &[]));
        let (serving, next) =
            (old.issue("serving", "test", &[NODE_ADDRESS]), new.issue("next", "test", &[NODE_ADDRESS]));
        let callers = paths::write("callers.crt", paths::read(&old.files.certificate));
        let settings = json!({
            "tlsCertFile": serving.certificate, "tlsPrivateKeyFile": serving.key,
            "authentication": {"x509": {"clientCAFile": callers}}, "authorization": {"mode": "AlwaysAllow"},
        });
        let (config, kubeconfig) =
            (paths::write("node.json", settings.to_string()), old.kubeconfig_for("node", "test"));
        let agent = node.podward(&["agent", "--config", &config, "--kubeconfig", &kubeconfig]);
        wait_until("the port", || answers(&old, &old_caller));
        assert!(!answers(&old, &new_caller));

        // A certificate without its key holds up no change of the authority.
        fs::copy(&next.certificate, &serving.certificate).unwrap();
        fs::copy(&new.files.certificate, &callers).unwrap();
        wait_until("the new authority", || answers(&old, &new_caller));
        assert!(!answers(&old, &old_caller));
        assert_contains(agent.wait_for_event("certificate_refused"), &["cannot serve", &serving.certificate]);
        assert_eq!(agent.output().events("certificate_refused").len(), 1);

        fs::copy(&next.key, &serving.key).unwrap();
        fs::write(&callers, "nonsense").unwrap();
        wait_until("the second refusal", || {
            answers(&new, &new_caller) && agent.output().events("certificate_refused").len() == 2
        });
        assert!(!answers(&new, &old_caller));
    });
}

#[test]
fn the_cluster_signs_a_certificate_for_the_addresses_that_a_cloud_provider_gives() {
    on_node(|_| {
        let plane = ControlPlane::start();
        let (kube, kubeconfig) = (&plane.kube, plane.kubeconfig_of_node(NODE_NAME));
        let settings = json!({"serverTLSBootstrap": true, "tlsCertFile": "", "tlsPrivateKeyFile": ""});
        let mut agent = plane.spawn_node(settings, &["--kubeconfig", &kubeconfig, "--cloud-provider=external"]);
        kube.start(plain_manifest("web").with(json!({"nodeName": NODE_NAME})));
        assert_eq!(kube.get("node node")["status"]["addresses"], json!([{"type": "Hostname", "address": NODE_NAME}]));
        assert_eq!(kube.get("csr")["items"], json!([]));

        for (count, kind, address) in [(1, "InternalIP", NODE_ADDRESS), (2, "ExternalDNS", "node.example")] {
            let patch = json!({"status": {"addresses": [{"type": kind, "address": address}]}});
            kube.ask(&format!("patch node node --subresource=status -p {patch}"));
            let hint = wait_for("a request", || agent.events("certificate_requested").into_iter().nth(count - 1));
            let command = hint["message"].as_str().and_then(|text| text.split('`').nth(1)?.strip_prefix("kubectl "));
            assert_eq!(kube.attempt("logs web").is_ok(), count > 1);
            kube.ask(command.expect("the log says how to approve it"));
            wait_until("its issue", || agent.events("certificate_issued").len() == count);
            wait_until("logs through it", || kube.attempt("logs web").is_ok());
        }
        agent.restart();
        wait_until("logs after a restart", || kube.attempt("logs web").is_ok());
        kube.start(plain_manifest("later").with(json!({"nodeName": NODE_NAME})));
        assert_eq!(kube.get("csr")["items"].as_array().map(Vec::len), Some(2));
    });
}
